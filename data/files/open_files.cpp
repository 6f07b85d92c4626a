#include "data/files/open_files.hpp"

#include <algorithm>
#include <deque>
#include <filesystem>
#include <iterator>
#include <system_error>
#include <utility>

#include <sys/resource.h>

#include "core/fail.hpp"

namespace lockstep::data {
namespace {

/// Refuses a file whose bytes have changed. If there is no hash of every byte to compare, a new
/// modification time counts as a change.
void require_same(const io::RandomFile& file, const Snapshot& was) {
  constexpr const char* remedy = "Do not change it during a run.";
  const FileDigest& digest = was.digest;
  if (file.size() < digest.bytes) reject("the file has shrunk since it was opened. {}", remedy);
  file.wait_for_next_tick();
  if (sample_hash(file) != digest.sampled ||
      (digest.whole != 0 && whole_hash(file) != digest.whole)) {
    reject("the file has changed since it was opened. {}", remedy);
  }
  if (digest.whole == 0 && file.stamp().modified != was.stamp.modified) {
    reject("the file has been written to or touched since it was opened. {}", remedy);
  }
}

/// Keeps files open for all data sets, since the limit on open files is the whole process's. When
/// it is full, it closes the file that was opened first.
class DescriptorPool {
 public:
  /// It is never destroyed, since a static data set may outlive any other static.
  static DescriptorPool& of_process() {
    static auto* const pool = new DescriptorPool;
    return *pool;
  }

  /// Takes what the limit has room for now, but leaves a quarter of it for sockets and other files.
  void fit_to_limit(std::size_t new_files) {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    const std::lock_guard lock(mutex_);
    // Counting the descriptors for each of many single files would take quadratic time.
    if (std::exchange(limit_, limit.rlim_cur) == limit.rlim_cur && new_files == 1) return;
    std::error_code no_proc;
    const std::int64_t of_others =
        std::distance(std::filesystem::directory_iterator("/proc/self/fd", no_proc), {}) -
        std::ssize(kept_);
    const auto usable = static_cast<std::int64_t>(limit.rlim_cur / 4 * 3);
    capacity_ = std::max(usable - std::max<std::int64_t>(of_others, 0), least_capacity);
  }

  void keep(const OpenFiles* owner, std::shared_ptr<const io::RandomFile> file,
            const io::RandomFile* replaced) {
    const std::lock_guard lock(mutex_);
    if (replaced != nullptr) {
      std::erase_if(kept_, [&](const Kept& kept) { return kept.file.get() == replaced; });
    }
    kept_.push_back({owner, std::move(file)});
    while (std::ssize(kept_) > capacity_) kept_.pop_front();
  }

  void close_all_of(const OpenFiles* owner) {
    const std::lock_guard lock(mutex_);
    std::erase_if(kept_, [&](const Kept& kept) { return kept.owner == owner; });
  }

 private:
  static constexpr std::int64_t least_capacity = 16;

  struct Kept {
    const OpenFiles* owner;
    std::shared_ptr<const io::RandomFile> file;
  };

  std::mutex mutex_;
  std::deque<Kept> kept_;
  rlim_t limit_ = 0;
  std::int64_t capacity_ = least_capacity;
};

}  // namespace

Reading reading_of(const std::vector<DataFile>& files, std::int64_t examples) {
  std::int64_t bytes = 0;
  for (const DataFile& file : files) bytes += file.bytes;
  return {.announce = std::ranges::any_of(files, io::is_url, &DataFile::path),
          .stored_bytes = examples > 0 ? bytes / examples : 0};
}

OpenFiles::OpenFiles(std::vector<DataFile> files)
    : files_(std::move(files)), slots_(files_.size()) {
  DescriptorPool::of_process().fit_to_limit(files_.size());
}

OpenFiles::~OpenFiles() {
  DescriptorPool::of_process().close_all_of(this);
}

void OpenFiles::read(std::size_t file, std::int64_t offset, std::span<std::byte> to) const {
  // Some file systems never give the same stamp twice.
  constexpr int most_tries = 20;
  try {
    std::shared_ptr<const io::RandomFile> opened;
    for (int tries = 0; tries < most_tries; ++tries) {
      opened = open(file, opened.get());
      try {
        opened->read(offset, to);
        if (opened->is_unchanged()) return;
      } catch (const InputError&) {
        if (opened->is_unchanged()) throw;
      }
    }
    reject("the file keeps changing. Do not change it during a run.");
  } catch (const InputError& error) {
    fail("{}: {}", files_[file].name, error.what());
  }
}

void OpenFiles::will_read(std::size_t file, Range bytes) const {
  try {
    open(file)->will_read(bytes.begin, bytes.size());
  } catch (const InputError&) {
    // The read itself will say what is wrong.
  }
}

std::shared_ptr<const io::RandomFile> OpenFiles::open(std::size_t file,
                                                      const io::RandomFile* stale) const {
  Slot& slot = slots_[file];
  const std::lock_guard lock(slot.mutex);
  std::shared_ptr<const io::RandomFile> earlier = slot.open.lock();
  if (earlier && earlier.get() != stale) return earlier;
  if (files_[file].path.empty()) reject("it is on another host.");
  auto opened = std::make_shared<const io::RandomFile>(files_[file].path, stores_);
  const Snapshot& was = files_[file].snapshot;
  if (opened->stamp() != was.stamp && opened->stamp() != slot.stamp) {
    require_same(*opened, was);
    slot.stamp = opened->stamp();
  }
  slot.open = opened;
  DescriptorPool::of_process().keep(this, opened, earlier.get());
  return opened;
}

OpenFile open_alone(const std::filesystem::path& path, std::shared_ptr<const Cache> cache) {
  const Snapshot snapshot = take_snapshot(io::RandomFile(path));
  return {std::make_shared<const OpenFiles>(std::vector{DataFile{
      .name = path,
      .path = path,
      .bytes = snapshot.digest.bytes,
      .fingerprint = hash_value(snapshot.digest),
      .snapshot = snapshot,
      .cache = std::move(cache),
  }})};
}

}  // namespace lockstep::data
