#include "runtime/cpu_choice.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "runtime/modules.hpp"

namespace lockstep {
namespace {

std::vector<BuiltModule> built_cpu_modules() {
  std::vector<BuiltModule> modules = built_modules();
  std::erase_if(modules, [](const BuiltModule& module) { return module.name == "cuda"; });
  return modules;
}

std::string list_modules(const std::vector<BuiltModule>& modules) {
  std::vector<std::string> names;
  names.reserve(modules.size());
  for (const BuiltModule& module : modules) names.emplace_back(module.name);
  return format_list(names);
}

bool is_supported(const BuiltModule& module) {
  return module.missing.empty();
}

/// The modules that this process may use, the fastest first. There is at least one.
std::vector<BuiltModule> usable_cpu_modules() {
  std::vector<BuiltModule> modules = built_cpu_modules();
  const char* const forced = std::getenv("LOCKSTEP_CPU_MODULE");  // NOLINT(concurrency-mt-unsafe)
  if (forced != nullptr && *forced != '\0') {
    const auto module = std::ranges::find(modules, std::string_view(forced), &BuiltModule::name);
    if (module == modules.end()) {
      reject(
          "LOCKSTEP_CPU_MODULE is \"{}\", and this build has only {}.\nName one of those, or unset "
          "it. "
          "For every CPU module, build with: scripts/setup -Dcpu_arch=all",
          forced, list_modules(modules));
    }
    if (!is_supported(*module)) {
      reject("LOCKSTEP_CPU_MODULE is {}, and this processor lacks {}.\nUnset it.", forced,
             module->missing.front());
    }
    return {*module};
  }
  if (std::ranges::none_of(modules, is_supported)) {
    reject(
        "this program was built for a processor with {}, which this host lacks.\nBuild it here, or "
        "for every processor: scripts/setup -Dcpu_arch=all",
        modules.back().missing.front());
  }
  std::erase_if(modules, std::not_fn(is_supported));
  return modules;
}

/// A rank that passes over a faster module computes as a processor without that one would.
const CpuModule& load_chosen(const BuiltModule& chosen) {
  const CpuModule& module = load_cpu_module(chosen);
  const std::vector<BuiltModule> built = built_cpu_modules();
  if (std::ranges::find_if(built, is_supported)->name != chosen.name) module.forgo_extensions();
  return module;
}

}  // namespace

const CpuModule& own_cpu_module() {
  return load_chosen(usable_cpu_modules().front());
}

const CpuModule& common_cpu_module(Communicator& communicator) {
  const std::vector<BuiltModule> usable = usable_cpu_modules();
  const std::vector<std::string> lists = communicator.all_gather_text(list_modules(usable));
  // No module's name is part of another's, and all builds order them alike.
  const auto first_without = [&](const BuiltModule& module) {
    return std::ranges::find_if(
        lists, [&](const std::string& list) { return list.find(module.name) == list.npos; });
  };
  const auto common = std::ranges::find_if(
      usable, [&](const BuiltModule& module) { return first_without(module) == lists.end(); });
  if (common == usable.end()) {
    const auto other = first_without(usable.back());
    reject(
        "`StrategyOptions::same_kernels` needs a CPU module that all ranks have. {} can use {}, "
        "and {} can use {}.\nUse one kind of processor, or one build with -Dcpu_arch=all, and the "
        "same LOCKSTEP_CPU_MODULE on all ranks.",
        name_of_rank(communicator.hosts(), communicator.rank()), list_modules(usable),
        name_of_rank(communicator.hosts(), other - lists.begin()), *other);
  }
  const CpuModule& module = load_chosen(*common);
  const std::vector<std::string> extensions = communicator.all_gather_text(module.extensions());
  if (std::ranges::count(extensions, extensions.front()) < std::ssize(extensions)) {
    module.forgo_extensions();
  }
  return module;
}

}  // namespace lockstep
