#include <algorithm>

#include "data/sampling/permutation.hpp"
#include "data/sampling/sharding.hpp"

namespace lockstep::data {
namespace {

/// How a global batch is divided among the ranks. The examples of a step do not depend on it.
struct Division {
  int ranks = 1;

  Range share(std::int64_t examples, int rank) const { return share_of(examples, rank, ranks); }
  /// No share of up to this many examples is larger. It sizes the loaders' buffers.
  std::int64_t largest_share(std::int64_t examples) const { return share(examples, 0).size(); }
};

class ByExample final : public Sharding {
 public:
  ByExample(std::int64_t examples, const SamplerOptions& options)
      : examples_(examples),
        batch_size_(std::min(options.batch_size, examples)),
        shuffle_(options.shuffle && examples != Source::endless),
        seed_(options.seed),
        division_{options.ranks} {}

  std::span<const std::int64_t> streams() const override { return {&examples_, 1}; }

  std::int64_t draw(const Draw& draw) const override {
    const std::int64_t first = draw.used[0];
    const std::int64_t count = std::min(batch_size_, examples_ - first);
    draw.used[0] += count;
    if (draw.ids == nullptr) return count;

    constexpr Purpose shuffling = Purpose::named("shuffle");
    const Permutation order(examples_, Random(seed_, shuffling, draw.epoch));
    const Range share = division_.share(count, draw.rank);
    for (std::int64_t place = first + share.begin; place < first + share.end; ++place) {
      draw.ids->push_back(shuffle_ ? order[place] : place);
    }
    return count;
  }

  std::int64_t steps_left(std::span<const std::int64_t> used) const override {
    return (examples_ - used[0] - 1) / batch_size_ + 1;
  }

  std::int64_t largest_share() const override { return division_.largest_share(batch_size_); }

 private:
  std::int64_t examples_;
  std::int64_t batch_size_;
  bool shuffle_;
  std::uint64_t seed_;
  Division division_;
};

}  // namespace

std::shared_ptr<const Sharding> shard_by_example(std::int64_t examples,
                                                 const SamplerOptions& options) {
  return std::make_shared<ByExample>(examples, options);
}

}  // namespace lockstep::data
