// Sources that change how soon an example comes: cache and prefetch.
#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

/// The table of rows takes 4 bytes an example.
constexpr std::int64_t most_examples = std::int64_t{1} << 30;

/// Examples get rows as they come, so a rank spends memory only on those that it reads. None is
/// evicted: where each is read once an epoch, no other choice would be read more often.
class Cache final : public SourceWrapper {
 public:
  Cache(Dataset dataset, std::size_t most_bytes) : SourceWrapper(std::move(dataset)) {
    if (size() > most_examples) {
      reject("{} has more than {}, too many to cache. Take some of it.", name(),
             plural(most_examples, "example"));
    }
    for (const Field& field : fields()) row_bytes_ += field.bytes();
    capacity_ = std::min<std::size_t>(size(), most_bytes / std::max<std::size_t>(row_bytes_, 1));
    rows_ = std::make_unique_for_overwrite<std::byte[]>(capacity_ * row_bytes_);
    row_of_ = std::vector<std::atomic<std::uint32_t>>(size());
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    require_example(*this, key.id);
    std::atomic<std::uint32_t>& kept = row_of_[key.id];
    if (const std::uint32_t row = kept.load(std::memory_order_acquire); row > 0) {
      const std::byte* from = &rows_[(row - 1) * row_bytes_];
      for (std::size_t i = 0; i < to.size(); ++i) {
        std::copy_n(from, fields()[i].bytes(), static_cast<std::byte*>(to[i]));
        from += fields()[i].bytes();
      }
      return;
    }
    // Which epoch first brings an example to this rank depends on the rank count, so none may
    // count.
    inner().read({.id = key.id}, to);
    const std::size_t row = rows_used_++;
    if (row >= capacity_) return;
    std::byte* into = &rows_[row * row_bytes_];
    for (std::size_t i = 0; i < to.size(); ++i) {
      into = std::copy_n(static_cast<const std::byte*>(to[i]), fields()[i].bytes(), into);
    }
    kept.store(static_cast<std::uint32_t>(row + 1), std::memory_order_release);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    inner().read_label({.id = key.id}, to);
  }

  void will_read(Range ids) const override {
    const auto is_kept = [](const std::atomic<std::uint32_t>& row) { return row > 0; };
    if (!std::all_of(row_of_.begin() + ids.begin, row_of_.begin() + ids.end, is_kept))
      inner().will_read(ids);
  }

 private:
  std::size_t row_bytes_ = 0;
  std::size_t capacity_ = 0;
  /// Its pages are untouched until they are used.
  std::unique_ptr<std::byte[]> rows_;
  /// By id, its row counted from 1, or 0.
  mutable std::vector<std::atomic<std::uint32_t>> row_of_;
  mutable std::atomic<std::size_t> rows_used_ = 0;
};

class Prefetched final : public SourceWrapper {
 public:
  Prefetched(Dataset dataset, int batches, int threads)
      : SourceWrapper(std::move(dataset)), batches_(batches), threads_(threads) {}

  Reading reading() const override {
    return {.threads = threads_, .prefetch = batches_, .skip_bad = inner().reading().skip_bad};
  }

 private:
  int batches_;
  int threads_;
};

}  // namespace

Dataset cache(Dataset dataset, std::size_t most_bytes) {
  return std::make_shared<Cache>(std::move(dataset), most_bytes);
}

Dataset prefetch(Dataset dataset, int batches, int threads) {
  if (batches < 0 || threads < 0)
    reject("cannot prefetch {} batches on {} threads", batches, threads);
  return std::make_shared<Prefetched>(std::move(dataset), batches, threads);
}

}  // namespace lockstep::data
