#include "io/remote/session.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "core/fail.hpp"
#include "core/system.hpp"

namespace lockstep::io::remote {

/// Notices reads that move forward through a file, as an operating system's read-ahead does.
class ReadAhead {
 public:
  /// Returns the bytes to fetch after this read. They are no more than twice what has been read.
  Range after(Range read) {
    // A reader of headers skips the contents between them.
    constexpr std::int64_t longest_skip = 1 << 20;
    constexpr std::int64_t most_ahead = 64 << 20;
    const std::lock_guard lock(mutex_);
    if (read.begin < last_.begin || read.begin > last_.end + longest_skip) {
      start_ = announced_ = read.begin;
      reads_ = 0;
    }
    // A few samples from a file's start to its end are no reason to fetch the rest.
    const bool is_sure = ++reads_ > 8 || read.begin == last_.end;
    const std::int64_t ahead = is_sure ? std::min(2 * (read.begin - start_), most_ahead) : 0;
    last_ = read;
    if (announced_ >= read.end + ahead / 2) return {};
    const std::int64_t begin = std::max(announced_, read.begin);
    announced_ = round_up(read.end + ahead, ahead > 0 ? block_bytes : 1);
    return {begin, announced_};
  }

 private:
  std::mutex mutex_;
  /// Where the reads began to move forward.
  std::int64_t start_ = 0;
  std::int64_t reads_ = 0;
  Range last_{std::int64_t{1} << 62, std::int64_t{1} << 62};
  std::int64_t announced_ = 0;
};

class ObjectFile final : public RandomFile::Backend {
 public:
  ObjectFile(const std::string& name, Stores stores)
      : stores_(std::move(stores)),
        fetcher_(stores_.session().fetcher),
        object_(stores_.session().find(name)) {}

  FileStamp stamp() const override {
    return {.identity = {object_->key, object_->info.version},
            .links = 1,
            .size = object_->info.size,
            .modified = static_cast<std::int64_t>(object_->info.version)};
  }

  /// Each response is compared with the version that was opened, so no other can be read.
  bool is_unchanged() const override { return true; }

  void read(std::int64_t offset, std::span<std::byte> to) const override {
    const Range bytes{offset, offset + std::ssize(to)};
    if (to.empty()) return;
    if (offset < 0 || bytes.end > object_->info.size) {
      reject("the file is cut off. Upload it again.");
    }
    if (!is_announced_) fetcher_.will_read(object_, read_ahead_.after(bytes));
    fetcher_.read(object_, offset, to);
  }

  void will_read(Range bytes) const override {
    is_announced_ = true;
    fetcher_.will_read(object_, bytes);
  }

 private:
  Stores stores_;
  Fetcher& fetcher_;
  SharedObject object_;
  /// A reader that announces what it needs knows better than any guess.
  mutable std::atomic<bool> is_announced_ = false;
  mutable ReadAhead read_ahead_;
};

Session::Session()
    : client(process_environment),
      cache(cache_folder(), cache_limit(process_environment)),
      catalog(client,
              [this](const std::string& name, const ObjectInfo& object) {
                cache.protect(client.key_of(name, object));
              }),
      fetcher(client, cache) {}

SharedObject Session::find(const std::string& name) {
  const Url url = parse_url(name);
  if (name.ends_with('/') || (url.is_in_bucket() && url.path.empty())) {
    reject("this is a folder. Name a file in it.");
  }
  const ObjectInfo info = catalog.describe(name);
  return std::make_shared<const Object>(name, info, client.key_of(name, info));
}

std::unique_ptr<const RandomFile::Backend> open_object(const std::string& name, Stores stores) {
  return std::make_unique<const ObjectFile>(name, std::move(stores));
}

}  // namespace lockstep::io::remote
