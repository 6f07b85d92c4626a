// The cases that say what this host has: a device, the libraries, and what mpirun needs.
#include <array>
#include <filesystem>
#include <memory>
#include <set>

#include <dlfcn.h>
#include <ifaddrs.h>
#include <link.h>
#include <net/if.h>

#include <lockstep/models/models.hpp>

#include "app/commands.hpp"
#include "app/doctor/cases.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "runtime/context.hpp"

namespace lockstep::app::checks {
namespace {

/// Prints the files that this process has loaded, of those whose names begin in one of these ways.
/// The driver's has its version in its name. A host often has several copies of the others.
void print_loaded(std::initializer_list<std::string_view> prefixes) {
  std::set<std::filesystem::path> files;
  const auto note = [](dl_phdr_info* object, std::size_t /*size*/, void* found) {
    static_cast<decltype(files)*>(found)->emplace(object->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &files);
  for (const std::string_view prefix : prefixes) {
    for (const std::filesystem::path& file : files) {
      if (!file.filename().string().starts_with(prefix)) continue;
      std::error_code error;
      const std::filesystem::path real = std::filesystem::canonical(file, error);
      print_result(fmt::format("{}{}\n", found_mark, (error ? file : real).string()));
    }
  }
}

}  // namespace

std::string open_the_device(Communicator& communicator, StrategyOptions options) {
  const Strategy strategy(communicator, options);
  const Device& device = *strategy.context().device;
  strategy.print(fmt::format("{}{}", found_mark, device.description()));
  if (device.kind() != DeviceKind::cpu) {
    strategy.print(fmt::format("{}{} of its memory are free", found_mark,
                               format_bytes(device.available_bytes())));
    strategy.print(fmt::format("{}{}", found_mark, device.software()));
  }
  print_loaded({"liblockstep", "libcuda.", "libcudart.", "libmpi."});
  return device.description();
}

/// `ldd` shows neither cuBLASLt nor cuDNN's engines, which are loaded when they are first needed.
std::string load_libraries(Communicator& communicator, StrategyOptions options) {
  Strategy strategy(communicator, options);
  const Shape image{3, 8, 8};
  Trainer trainer(strategy, models::cnn({{8}, 16}, {.input = image}), optim::Sgd{});
  trainer.fit(data::synthetic({{"input", DType::f32, image}, {"label", DType::i32, {}, 10}}),
              {.steps = 1, .batch_size = 2});
  print_loaded({"libcublas", "libcudnn", "libnvrtc", "libdnnl"});
  return "a convolution and a linear layer have trained";
}

std::string load_nccl(Communicator& /*communicator*/, StrategyOptions options) {
  if (options.device == DeviceKind::cpu) throw Skipped("needs a GPU");
  // It stays loaded, as in a job.
  void* const library = dlopen("libnccl.so.2", RTLD_LAZY);
  void* const function = library != nullptr ? dlsym(library, "ncclGetVersion") : nullptr;
  if (function == nullptr) {
    fail("cannot load NCCL: {}.\nAdd its folder to LD_LIBRARY_PATH.",
         dlerror());  // NOLINT(concurrency-mt-unsafe): glibc's is per thread
  }
  int number = 0;
  if (reinterpret_cast<int (*)(int*)>(function)(&number) != 0) fail("NCCL gives no version");
  std::string version =
      fmt::format("NCCL {}.{}.{}", number / 10000, number / 100 % 100, number % 100);
  print_result(fmt::format("{}{}\n", found_mark, version));
  print_loaded({"libnccl."});
  return version;
}

bool is_loopback_up() {
  ifaddrs* first = nullptr;
  // A sandbox may refuse the question, and still let mpirun work.
  if (getifaddrs(&first) != 0) return true;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
    if ((one->ifa_flags & IFF_LOOPBACK) != 0 && (one->ifa_flags & IFF_UP) != 0) return true;
  }
  return false;
}

std::string find_loopback(Communicator& /*communicator*/, StrategyOptions /*options*/) {
  if (is_loopback_up()) return "up";
  fail("the loopback interface is down, and mpirun needs it.\nAs root, run: ip link set lo up");
}

std::string join_two_ranks(Communicator& communicator, StrategyOptions /*options*/) {
  std::array ranks{1};
  communicator.all_reduce(ranks);
  if (ranks[0] != 2) fail("expected 2 ranks, counted {}", ranks[0]);
  return "2 ranks, " + communicator.description();
}

}  // namespace lockstep::app::checks
