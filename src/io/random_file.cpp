#include "io/random_file.hpp"

#include <algorithm>
#include <cerrno>

#include <fcntl.h>
#include <sys/stat.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::io {

void read_at(const Descriptor& file, std::int64_t offset, std::span<std::byte> to) {
  while (!to.empty()) {
    const ssize_t got = ::pread(file.get(), to.data(), to.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) reject("cannot read it: {}.", describe_errno());
    if (got == 0) reject("the file has shrunk since it was opened. Do not change it during a run.");
    offset += got;
    to = to.subspan(static_cast<std::size_t>(got));
  }
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
RandomFile::RandomFile(const std::filesystem::path& path)
    : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (!file_ || ::fstat(file_.get(), &status) != 0) reject("cannot read it: {}.", describe_errno());
  if (S_ISDIR(status.st_mode)) reject("this is a folder. Name a file in it.");
  if (!S_ISREG(status.st_mode)) reject("this is a pipe or a device. Save the data to a file.");
  size_ = status.st_size;
  changed_ = static_cast<std::uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 +
             static_cast<std::uint64_t>(status.st_mtim.tv_nsec);
}

void RandomFile::will_read(std::int64_t offset, std::int64_t count) const {
  // The kernel cuts each piece of advice to its read-ahead, which may be this small.
  constexpr std::int64_t piece = 128 << 10;
  for (std::int64_t done = 0; done < count; done += piece) {
    // It is only advice, so a failure loses nothing but time.
    static_cast<void>(::posix_fadvise(file_.get(), offset + done, std::min(piece, count - done),
                                      POSIX_FADV_WILLNEED));
  }
}

}  // namespace lockstep::io
