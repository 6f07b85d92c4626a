#include "app/runs/origin.hpp"

#include <algorithm>
#include <map>
#include <string>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include "app/catalog.hpp"
#include "app/pretrained.hpp"
#include "app/runs/finding.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

/// Empty if the layer lacks the option.
std::string text_in(const Layer& layer, std::string_view name) {
  const auto found = layer.find(find_option(name));
  return found != layer.end() ? std::get<std::string>(found->second) : "";
}

/// `fit` writes model.json after config.toml and encoding.json, so a run that has it has those.
fs::path run_to_resume(const fs::path& out) {
  std::error_code ignored;
  const bool has_begun = !out.empty() && fs::exists(out / "run.json", ignored) &&
                         fs::exists(out / "model.json", ignored);
  return has_begun ? out : fs::path();
}

bool names_no_input(const CommandLine& line) {
  return std::ranges::none_of(line.options, [](const auto& entry) {
    const std::string_view name = entry.first->name;
    return name == "data" || name == "model" || name == "init" || name == "config";
  });
}

/// What a run's weights depend on, as far as the user has not given it.
Layer inherit(const SavedRun& run, const Layer& training, const Layer& given) {
  const auto gives = [&](std::string_view name) { return given.contains(find_option(name)); };
  std::vector<std::string_view> names{"model", "tokenizer", "augment"};
  if (!gives("augment")) names.emplace_back("val-transform");
  // The seed decides which examples are held out.
  if (gives("val-split")) names.emplace_back("seed");
  if (run.find("context") != nullptr) names.emplace_back("classes");
  if (run.encoding.table && !gives("label-key")) names.emplace_back("loss");
  Layer layer;
  for (const std::string_view name : names) {
    const auto found = training.find(find_option(name));
    if (found != training.end() && !gives(name)) layer.insert(*found);
  }
  // A run of `fit` has recorded only what validation did.
  if (training.empty() && !run.encoding.transforms.empty()) {
    layer[find_option("augment")] = run.encoding.transforms;
  }
  return layer;
}

/// The user's lists of transforms get the size and the normalization that the run's weights expect.
void complete_transforms(Resolved& resolved, const SavedRun& run) {
  const std::string trained = text_in(run.model, "val-transform");
  for (const std::string_view name : {"augment", "val-transform"}) {
    const std::string list = text_in(resolved.given, name);
    if (list.empty() || !resolved.has(name)) continue;
    resolved.settle(name, completed_transforms(list, trained));
  }
}

/// The file that --init stands for. A run's folder stands for its newest weights. When a run
/// resumes, it stands for those that the run started from, which may have been pruned since.
std::string weights_of(const RunPath& init, const SharedRun& resumed) {
  if (resumed) {
    std::string started_from = text_in(read_training_options(resumed.path()), "init");
    const std::optional<RunPath> run = find_run(started_from);
    if (std::error_code ignored; !started_from.empty() && !fs::exists(started_from, ignored)) {
      return started_from;
    }
    if (run && !init.names_weights() && fs::equivalent(run->folder, init.folder))
      return started_from;
  }
  return init.read_weights().file.string();
}

/// What a model's outputs are called. Empty where they only have numbers.
Names output_names(const data::Encoding& encoding) {
  Names names = encoding.classes;
  for (const data::Target& target : encoding.targets) names.push_back(target.name);
  return names;
}

}  // namespace

std::vector<std::int64_t> Origin::init_classes(const data::Encoding& encoding,
                                               std::int64_t outputs) const {
  const Names names = output_names(encoding);
  if (!init || names.empty()) return {};
  Names old_names = output_names(init->encoding);
  if (const Value* count = init->find("classes"); count != nullptr && old_names.empty()) {
    while (std::ssize(old_names) < std::get<std::int64_t>(*count)) {
      old_names.push_back(std::to_string(old_names.size()));
    }
  }
  if (old_names.empty() || old_names == names) return {};
  std::map<std::string_view, std::int64_t> old_numbers;
  for (const std::string& name : old_names) old_numbers.emplace(name, std::ssize(old_numbers));
  std::vector<std::int64_t> numbers;
  for (const std::string& name : names) {
    const auto found = old_numbers.find(name);
    numbers.push_back(found != old_numbers.end() ? found->second : -1);
  }
  numbers.resize(outputs, -1);
  return numbers;
}

Origin find_origin(Communicator& communicator, CommandLine line) {
  const bool is_root = communicator.rank() == 0;
  const bool trains = line.command->id == in_train;
  line = with_config_read(std::move(line));
  const Layer& given = line.options;
  const SharedRun resumed(communicator,
                          is_root && trains ? run_to_resume(text_in(given, "out")) : fs::path());
  if (resumed && names_no_input(line)) {
    line.options[find_option("config")] = (resumed.path() / "config.toml").string();
    line = with_config_read(std::move(line));
  }

  const std::optional<RunPath> init = is_root ? find_run(text_in(given, "init")) : std::nullopt;
  const SharedRun parent(communicator, init ? init->folder : fs::path());
  std::optional<SavedRun> parent_run;
  if (parent) parent_run = read_run(parent.path());
  // A checkpoint that a run has long since started from may have been pruned.
  if (std::error_code ignored; init && (!resumed || fs::exists(text_in(given, "init"), ignored))) {
    line.options[find_option("init")] = weights_of(*init, resumed);
  }

  History history;
  Layer inherited;
  // A run that resumes has kept what it took from its parent, which may be gone by now.
  if (const SharedRun& source = resumed ? resumed : parent) {
    const SavedRun run = resumed ? read_run(resumed.path()) : *parent_run;
    history = {.encoding = run.encoding,
               .resumes = static_cast<bool>(resumed),
               .is_from_first_release = resumed && !run.split_digest};
    if (given.contains(find_option("init")) && !history.is_from_first_release) {
      inherited = inherit(run, read_training_options(source.path()), given);
    }
  }
  Resolved resolved = resolve(line, inherited);
  if (parent && !history.is_from_first_release) complete_transforms(resolved, *parent_run);
  std::optional<ParentData> parent_data;
  if (parent_run && !resumed) parent_data = find_parent_data(line.program, parent, *parent_run);
  if (parent_data && !resolved.was_given("data") &&
      find_dataset(parent_data->resolved.settings) == nullptr) {
    throw InputError(
        fmt::format("--init takes the weights of {}, but not its examples.\nGive --data.",
                    parent.name().string()));
  }
  if (resumed || !parent) settle_pretrained(communicator, line, resolved);
  return {std::move(resolved), std::move(history), std::move(parent_run), std::move(parent_data)};
}

}  // namespace lockstep::app
