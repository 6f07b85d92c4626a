// A copy is named by a hash of all its source's bytes, so touching or moving the source makes no
// new one. It appears whole or not at all, and jobs that race write the same bytes. To save hashing
// at every start, a small entry for each source path remembers the copy's name, for as long as the
// source keeps its stamp. A job holds a shared lock on one byte of the file "lock" for each copy
// that it uses, and removing a copy takes that byte's exclusive lock.
#include "data/files/cache.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <fstream>
#include <optional>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/text.hpp"
#include "data/files/contents.hpp"
#include "io/atomic_file.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr std::time_t day = std::time_t{24} * 60 * 60;
constexpr std::time_t longest_unused = 30 * day;
constexpr const char* lock_name = "lock";

fs::path default_cache_folder() {
  if (const std::optional<fs::path> folder = cache_folder()) return *folder;
  reject("there is no folder to unpack it into. Set LOCKSTEP_CACHE to one.");
}

std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span(text)), seed);
}

/// What is remembered of a source.
struct CacheEntry {
  /// A hash of its times and of a sample of its bytes.
  std::uint64_t version = 0;
  std::uint64_t copy = 0;
  std::string host;
};

CacheEntry read_entry(const fs::path& path) {
  CacheEntry entry;
  std::ifstream file(path);
  return file >> entry.version >> entry.copy >> entry.host ? entry : CacheEntry();
}

std::string name_of_copy(std::uint64_t hash) {
  return fmt::format("{:016x}", hash);
}

/// For how long a file has been neither read nor written. Nothing if it is not there.
std::optional<std::time_t> time_unused(const fs::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::time(nullptr) - std::max(status.st_atime, status.st_mtime);
}

/// Sets the time of access, which many mounts do not keep by themselves. False if there is no file.
bool mark_used(const fs::path& path) {
  const std::optional<std::time_t> unused = time_unused(path);
  const std::array<timespec, 2> accessed{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  // After a failure, the file is at worst made anew some day.
  if (unused > day) static_cast<void>(::utimensat(AT_FDCWD, path.c_str(), accessed.data(), 0));
  return unused.has_value();
}

io::Descriptor open_locks(const fs::path& folder) {
  return io::Descriptor(::open((folder / lock_name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
}

/// The lock lasts until `locks` is closed. Names share bytes, since the kernel searches a list.
bool lock_byte(const io::Descriptor& locks, std::string_view name, int command, short type) {
  constexpr std::uint64_t bytes = 1U << 14U;
  struct flock range {};
  range.l_type = type;
  range.l_start = static_cast<off_t>(hash_text(name) % bytes);
  range.l_len = 1;
  return TEMP_FAILURE_RETRY(::fcntl(locks.get(), command, &range)) == 0;
}

}  // namespace

Cache::Cache(const fs::path& folder, std::string host)
    : folder_((folder.empty() ? default_cache_folder() : folder) /
              fmt::format("unpacked-{}", ::geteuid())),
      host_(std::move(host)) {
  writing([&] {
    std::error_code error;
    fs::create_directories(folder_.parent_path(), error);
    if (error) fail("cannot create {}: {}", folder_.parent_path().string(), error.message());
    if (::mkdir(folder_.c_str(), 0700) == 0 || errno == EEXIST) locks_ = open_locks(folder_);
    if (locks_) return;
    const std::string cause = describe_errno();
    fail("cannot write to {}: {}", folder_.string(), cause);
  });
}

fs::path Cache::copy_of(const fs::path& source, std::string_view form,
                        const std::function<void(const Append&)>& write,
                        const Heartbeat& heartbeat) const {
  const io::RandomFile file(source);
  const Snapshot snapshot = take_snapshot(file);
  const std::uint64_t version = hash_value(
      std::array{snapshot.stamp.modified, snapshot.stamp.changed}, snapshot.contents.sampled);
  const std::uint64_t place = hash_text(fs::absolute(source).lexically_normal().native());
  const fs::path entry_path = folder_ / fmt::format("{:016x}.source", hash_text(form, place));
  const CacheEntry earlier = read_entry(entry_path);
  const bool is_known = earlier.version == version;
  const std::uint64_t hash = is_known ? earlier.copy : hash_text(form, whole_hash(file, heartbeat));

  const std::string name = name_of_copy(hash);
  hold(name);
  if (!mark_used(folder_ / name)) {
    // Replacing the copy of a job that was quicker would break that job.
    std::optional<io::AtomicFile> copy;
    writing([&] {
      copy.emplace(folder_ / name, io::AtomicFileOptions{.is_private = true, .replaces = false});
    });
    write([&](std::span<const std::byte> bytes) { writing([&] { copy->write(bytes); }); });
    if (!file.is_unchanged()) reject("the file changed while it was unpacked. Try again.");
    writing([&] { copy->commit(); });
  }

  if (is_known) {
    mark_used(entry_path);
    return folder_ / name;
  }
  writing([&] {
    io::AtomicFile entry(entry_path, {.is_private = true});
    entry.write(fmt::format("{} {} {}\n", version, hash, host_));
    entry.commit();
  });
  // On another host, the same path may be another file.
  if (earlier.copy != hash && earlier.host == host_) remove_unless_held(name_of_copy(earlier.copy));
  return folder_ / name;
}

void Cache::prune(const Heartbeat& heartbeat) const {
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name != lock_name && time_unused(entry->path()) > longest_unused) remove_unless_held(name);
    heartbeat();
  }
}

/// Calls `write`, and gives its errors the remedy.
void Cache::writing(const std::function<void()>& write) const {
  try {
    write();
  } catch (const Error& error) {
    reject("cannot unpack it on {}: {}. Set LOCKSTEP_CACHE to a folder with room.", host_,
           error.what());
  }
}

void Cache::hold(const std::string& name) const {
  // Where the file system has no locks, no job gets the one for removing either.
  static_cast<void>(lock_byte(locks_, name, F_OFD_SETLKW, F_RDLCK));
}

void Cache::remove_unless_held(const std::string& name) const {
  // Through a descriptor of its own, the lock conflicts with this job's too.
  const io::Descriptor locks = open_locks(folder_);
  std::error_code ignored;
  if (lock_byte(locks, name, F_OFD_SETLK, F_WRLCK)) fs::remove(folder_ / name, ignored);
}

}  // namespace lockstep::data
