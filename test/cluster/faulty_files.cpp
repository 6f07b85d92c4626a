// A library for LD_PRELOAD that stands in for a failing file system. FILE_FAULT applies to the
// reads of each file whose path contains FAULTY_FILE:
//   hang    they never return, from when a file named `hang` exists in the working folder
//   slow    each takes a tenth of a second, and gives at most 1 KiB
//   stale   the first fails with ESTALE
//   broken  all fail with EIO
#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include <sys/syscall.h>
#include <unistd.h>

namespace {

std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

bool is_faulty(int file) {
  std::array<char, 64> link{};
  std::array<char, 4096> path{};
  std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", file);
  return readlink(link.data(), path.data(), path.size() - 1) > 0 &&
         std::string_view(path.data()).find(variable("FAULTY_FILE")) != std::string_view::npos;
}

ssize_t faulty_read(long call, int file, void* to, std::size_t bytes, off_t offset) {
  static std::atomic<bool> was_stale = false;
  const std::string_view fault = is_faulty(file) ? variable("FILE_FAULT") : "";
  while (fault == "hang" && access("hang", F_OK) == 0) sleep(1);
  if (fault == "slow") {
    usleep(100'000);
    bytes = std::min<std::size_t>(bytes, 1024);
  }
  if (fault == "broken" || (fault == "stale" && !was_stale.exchange(true))) {
    errno = fault == "broken" ? EIO : ESTALE;
    return -1;
  }
  return syscall(call, file, to, bytes, offset);
}

}  // namespace

// Under other names, since a fortified unistd.h defines these two itself.
extern "C" ssize_t our_read(int file, void* to, std::size_t bytes) __asm__("read");
extern "C" ssize_t our_pread(int file, void* to, std::size_t bytes, off_t offset) __asm__("pread");
extern "C" [[gnu::alias("pread")]] ssize_t our_pread64(int, void*, std::size_t,
                                                       off_t) __asm__("pread64");

ssize_t our_read(int file, void* to, std::size_t bytes) {
  return faulty_read(SYS_read, file, to, bytes, 0);
}

ssize_t our_pread(int file, void* to, std::size_t bytes, off_t offset) {
  return faulty_read(SYS_pread64, file, to, bytes, offset);
}
