// Announces reads ahead of time, for storage that is slow to answer but answers many at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include <lockstep/data/loader.hpp>

namespace lockstep::data {

/// Calls `announce` for each item of a loop, some items before the loop reaches it.
class Lookahead {
 public:
  Lookahead(std::size_t items, std::size_t lead, std::function<void(std::size_t)> announce)
      : items_(items), lead_(lead), announce_(std::move(announce)) {}

  void reach(std::size_t item) {
    for (; next_ < items_ && next_ <= item + lead_; ++next_) announce_(next_);
  }

 private:
  std::size_t items_;
  std::size_t lead_;
  std::function<void(std::size_t)> announce_;
  std::size_t next_ = 0;
};

/// Calls `read` for each of the ids, which it announces ahead if the source asks for that.
void for_each_example(const Source& source, std::span<const std::int64_t> ids,
                      const std::function<void(std::int64_t id)>& read);

/// Runs ahead of a loader's batches, and tells the source which examples will follow. It borrows
/// its arguments. Several threads may use it at once.
class Announcer {
 public:
  Announcer(const Source& source, const Sampler& sampler, Position position,
            const LoaderOptions& options);

  /// Announces all that should be on its way when batch number `step` is begun.
  void begin(std::int64_t step);

 private:
  const Source& source_;
  const Sampler& sampler_;
  const LoaderOptions& options_;
  /// By how many batches it leads.
  const std::int64_t lead_;

  std::mutex mutex_;
  Position position_;
  std::int64_t announced_ = 0;
  std::vector<std::int64_t> ids_;
  Range last_;
};

}  // namespace lockstep::data
