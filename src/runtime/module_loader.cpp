// Loads the modules that lie beside the library.
#include <filesystem>
#include <system_error>

#include <dlfcn.h>

#include "core/fail.hpp"
#include "runtime/build_id.hpp"
#include "runtime/modules.hpp"

namespace lockstep {
namespace {

std::filesystem::path folder_of_library() {
  Dl_info library{};
  std::error_code error;
  if (dladdr(reinterpret_cast<void*>(&folder_of_library), &library) != 0) {
    const std::filesystem::path file = std::filesystem::canonical(library.dli_fname, error);
    if (!error) return file.parent_path();
  }
  fail("cannot find the file of Lockstep's library, which has its back ends beside it.");
}

/// Returns the address of the module's table.
const void* load(const BuiltModule& module, const char* table) {
  const std::filesystem::path file =
      folder_of_library() / fmt::format("lib" LOCKSTEP_MODULE_PREFIX "{}.so", module.name);
  // Loading runs a module's constructors, and another build's may need other instructions.
  const std::optional<std::string> id = build_id_of_file(file);
  if (id != module.build_id) {
    reject(
        "the {} back end, {}, {}.\nInstall Lockstep again, or copy its library together with the "
        "lib" LOCKSTEP_MODULE_PREFIX "*.so files beside it.",
        module.name, file.string(), id ? "is from another build" : "is missing or unreadable");
  }
  // It is never closed: OpenMP's threads and CUDA's exit handlers outlive every device.
  void* const handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* const address = handle != nullptr ? dlsym(handle, table) : nullptr;
  if (address == nullptr) {
    reject("the {} back end does not load: {}.\nAdd that library's folder to LD_LIBRARY_PATH.",
           module.name, dlerror());  // NOLINT(concurrency-mt-unsafe): glibc's is per thread
  }
  return address;
}

}  // namespace

const CpuModule& load_cpu_module(const BuiltModule& module) {
  const BlockingCall call("the loading of the CPU's back end");
  return *static_cast<const CpuModule*>(load(module, "lockstep_cpu_module"));
}

const CudaModule& load_cuda_module() {
  const BuiltModule last = built_modules().back();
  if (last.name != "cuda") throw InputError(built_without_cuda);
  static const CudaModule& module = [&]() -> const CudaModule& {
    const BlockingCall call("the loading of CUDA's libraries");
    const auto& loaded = *static_cast<const CudaModule*>(load(last, "lockstep_cuda_module"));
    loaded.use_call_list(BlockingCall::list());
    return loaded;
  }();
  return module;
}

}  // namespace lockstep
