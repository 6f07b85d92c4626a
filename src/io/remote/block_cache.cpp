// Each block is a file, which appears whole or not at all, so reading takes no lock and removing a
// file harms no reader. The file "lock" holds the count of all their bytes. Its byte 0 is locked to
// change the count, and a byte that stands for a block is locked while that block is fetched.
#include "io/remote/block_cache.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <random>
#include <system_error>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <lockstep/core/range.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"

namespace lockstep::io::remote {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* lock_file = "lock";
constexpr std::int64_t largest_default_limit = std::int64_t{64} << 30;

/// A file takes up whole pages of its disk.
std::int64_t on_disk(std::int64_t bytes) {
  return round_up(bytes, 4 << 10);
}

/// Such as "3f/3f0c5e0a9d1b7c22.17". A folder for each first byte keeps the folders small.
std::array<char, 48> file_of(BlockId id) {
  std::array<char, 48> name{};
  fmt::format_to(name.data(), "{:02x}/{:016x}.{}", id.key >> 56U, id.key, id.block);
  return name;
}

Descriptor open_lock_file(const Descriptor& folder) {
  return Descriptor(::openat(folder.get(), lock_file, O_RDWR | O_CREAT | O_CLOEXEC, 0600));
}

/// Returns false if another holds the byte. A file system without locks grants them all.
bool try_lock(const Descriptor& file, std::int64_t byte, short type) {
  struct flock range {};
  range.l_type = type;
  range.l_start = byte;
  range.l_len = 1;
  return TEMP_FAILURE_RETRY(::fcntl(file.get(), F_OFD_SETLK, &range)) == 0 ||
         (errno != EAGAIN && errno != EACCES);
}

bool write_whole(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(file.get(), bytes.data(), bytes.size()));
    if (count <= 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

}  // namespace

/// The count of the cache's bytes, which no other process changes while this lives. If the file
/// system has no locks, or a write fails, the count drifts until the next `take_stock`.
class BlockCache::Usage {
 public:
  explicit Usage(BlockCache& cache) : cache_(cache) {
    // The holder may be a suspended job. This one then goes on without writing to the cache.
    const auto deadline = std::chrono::steady_clock::now() + (cache.is_locked_out_ ? 0s : 5s);
    while (!(is_locked = try_lock(cache.locks_, 0, F_WRLCK)) &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(200us);
    }
    cache.is_locked_out_ = !is_locked;
    is_new = ::pread(cache.locks_.get(), &used, sizeof used, 0) != sizeof used || used < 0 ||
             used > std::int64_t{1} << 60;
  }
  Usage(const Usage&) = delete;
  Usage& operator=(const Usage&) = delete;
  ~Usage() {
    const bool is_saved =
        is_locked && ::pwrite(cache_.locks_.get(), &used, sizeof used, 0) == sizeof used;
    static_cast<void>(try_lock(cache_.locks_, 0, F_UNLCK));
    cache_.room_ =
        is_saved && !is_disk_full ? cache_.limit_of_blocks() - used + cache_.removable_bytes_ : 0;
  }

  /// Without the lock, nothing in the cache may be changed.
  bool is_locked = false;
  std::int64_t used = 0;
  bool is_new = false;
  bool is_disk_full = false;

 private:
  BlockCache& cache_;
};

BlockCache::Claims::Claims(const BlockCache& cache)
    : locks_(cache.folder_ ? open_lock_file(cache.folder_) : Descriptor()) {}

bool BlockCache::Claims::take(BlockId id) const {
  // An object's blocks get neighbouring bytes, whose locks the kernel joins.
  const auto byte = static_cast<std::int64_t>(id.key >> 3U) + 1 + id.block;
  return try_lock(locks_, byte, F_WRLCK);
}

BlockCache::BlockCache(const std::optional<fs::path>& parent, std::optional<std::int64_t> limit) {
  if (limit == 0) return;
  constexpr const char* remedy = "Set LOCKSTEP_CACHE to a folder with room.";
  if (!parent) reject("there is no folder for the cache. {}", remedy);
  path_ = *parent / fmt::format("objects-{}", ::geteuid());
  std::error_code error;
  fs::create_directories(*parent, error);
  if (::mkdir(path_.c_str(), 0700) == 0 || errno == EEXIST) {
    folder_ = Descriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  }
  if (folder_) locks_ = open_lock_file(folder_);
  if (!locks_) {
    const std::string cause = error ? error.message() : describe_errno();
    reject("cannot write to the cache {}: {}. {}", path_.string(), cause, remedy);
  }

  const std::lock_guard lock(mutex_);
  Usage usage(*this);
  limit_ = limit.value_or(largest_default_limit);
  if (usage.is_new) list_files(usage);
  if (const fs::space_info disk = fs::space(path_, error); !limit && !error) {
    limit_ = std::min(limit_, (static_cast<std::int64_t>(disk.available) + usage.used) / 2);
  }
}

void BlockCache::protect(std::uint64_t key) {
  const std::lock_guard lock(mutex_);
  protected_.insert(key);
}

bool BlockCache::has_room(std::int64_t bytes) {
  if (folder_ && on_disk(bytes) > room_ && (!has_taken_stock_ || is_locked_out_)) {
    const std::lock_guard lock(mutex_);
    Usage usage(*this);
    if (usage.is_locked && !removable_) take_stock(usage);
  }
  return on_disk(bytes) <= room_;
}

bool BlockCache::has(BlockId id, std::int64_t size) const {
  struct stat status {};
  // After a crash of the host, a file may be shorter than it was written.
  return folder_ && ::fstatat(folder_.get(), file_of(id).data(), &status, 0) == 0 &&
         status.st_size == size;
}

bool BlockCache::read(BlockId id, std::int64_t offset, std::span<std::byte> to) const {
  if (!folder_) return false;
  const Descriptor file(::openat(folder_.get(), file_of(id).data(), O_RDONLY | O_CLOEXEC));
  return file && ::pread(file.get(), to.data(), to.size(), offset) == std::ssize(to);
}

bool BlockCache::write(BlockId id, std::string_view bytes) {
  if (!folder_) return false;
  const std::int64_t size = on_disk(std::ssize(bytes));
  const std::string name = file_of(id).data();
  // What a killed job leaves under this name has no key, and so is never protected.
  const Stored partial{
      fmt::format("{}/partial-{:x}", name.substr(0, name.find('/')), std::random_device()()), 0,
      size};
  Descriptor file;
  {
    const std::lock_guard lock(mutex_);
    Usage usage(*this);
    if (has(id, std::ssize(bytes)) && id.block != BlockId::note) return true;
    const std::int64_t limit = id.block == BlockId::note ? limit_ : limit_of_blocks();
    if (!usage.is_locked || size > limit || !make_room(usage, limit - size)) return false;
    file = create(partial.name, bytes);
    usage.is_disk_full = !file;
    if (!file) return false;
    usage.used += size;
  }
  // A crash of the host must not leave a file with the right name and size, and other bytes.
  const bool is_durable = ::fdatasync(file.get()) == 0 && ::close(file.release()) == 0;
  const std::lock_guard lock(mutex_);
  Usage usage(*this);
  if (is_durable &&
      ::renameat(folder_.get(), partial.name.c_str(), folder_.get(), name.c_str()) == 0) {
    return true;
  }
  remove(partial, usage);
  return false;
}

std::optional<std::string> BlockCache::recall(std::uint64_t key) {
  const BlockId id{key, BlockId::note};
  struct stat status {};
  std::uint64_t hash = 0;
  if (!folder_ || ::fstatat(folder_.get(), file_of(id).data(), &status, 0) != 0 ||
      !read(id, 0, std::as_writable_bytes(std::span(&hash, 1)))) {
    return std::nullopt;
  }
  std::string note(std::max<std::size_t>(status.st_size, sizeof hash) - sizeof hash, '\0');
  const std::span bytes = std::as_writable_bytes(std::span(note));
  if (!read(id, sizeof hash, bytes) || hash_bytes(bytes, key) != hash) return std::nullopt;
  return note;
}

void BlockCache::remember(std::uint64_t key, std::string_view note) {
  const std::uint64_t hash = hash_bytes(std::as_bytes(std::span(note)), key);
  // A note that does not fit is worked out again.
  static_cast<void>(write({key, BlockId::note}, Packer().put(hash).take().append(note)));
}

std::vector<BlockCache::Stored> BlockCache::list_files(Usage& usage) const {
  std::vector<Stored> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path_, error), end; entry != end;
       entry.increment(error)) {
    struct stat status {};
    if (entry.depth() != 1 || ::stat(entry->path().c_str(), &status) != 0) continue;
    const std::string name = entry->path().filename();
    std::uint64_t key = 0;
    std::from_chars(name.data(), name.data() + name.size(), key, 16);
    files.push_back({entry->path().parent_path().filename() / name, key, on_disk(status.st_size),
                     std::max(status.st_atime, status.st_mtime),
                     name.ends_with(fmt::format(".{}", BlockId::note))});
  }
  usage.used = 0;
  for (const Stored& file : files) usage.used += file.bytes;
  return files;
}

void BlockCache::take_stock(Usage& usage) {
  std::vector<Stored> files = list_files(usage);
  std::ranges::sort(files, std::greater(), &Stored::last_used);
  // Only one rank of a host knows which notes its job needs, so the newest of all jobs stay.
  std::int64_t room_for_notes = limit_ - limit_of_blocks();
  for (const Stored& file : files) {
    if (file.is_note && (room_for_notes -= file.bytes) >= 0) protected_.insert(file.key);
  }
  const auto is_protected = [&](const Stored& file) { return protected_.contains(file.key); };
  std::ranges::stable_partition(files, is_protected);
  // If the limit has been lowered, even this job's own blocks must go.
  for (; usage.used > limit_ && !files.empty(); files.pop_back()) remove(files.back(), usage);
  std::erase_if(files, is_protected);
  for (const Stored& file : files) removable_bytes_ += file.bytes;
  removable_ = std::move(files);
  has_taken_stock_ = true;
}

bool BlockCache::make_room(Usage& usage, std::int64_t most_used) {
  if (usage.used > most_used && !removable_) take_stock(usage);
  for (; usage.used > most_used && removable_ && !removable_->empty(); removable_->pop_back()) {
    const Stored& oldest = removable_->back();
    removable_bytes_ -= oldest.bytes;
    if (!protected_.contains(oldest.key)) remove(oldest, usage);
  }
  return usage.used <= most_used;
}

void BlockCache::remove(const Stored& file, Usage& usage) const {
  // Another process may have been quicker, and has then counted it.
  if (::unlinkat(folder_.get(), file.name.c_str(), 0) == 0) usage.used -= file.bytes;
}

Descriptor BlockCache::create(const std::string& name, std::string_view bytes) const {
  const std::string folder = name.substr(0, name.find('/'));
  if (::mkdirat(folder_.get(), folder.c_str(), 0700) != 0 && errno != EEXIST) return Descriptor();
  Descriptor file(
      ::openat(folder_.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file || write_whole(file, bytes)) return file;
  static_cast<void>(::unlinkat(folder_.get(), name.c_str(), 0));
  return Descriptor();
}

}  // namespace lockstep::io::remote
