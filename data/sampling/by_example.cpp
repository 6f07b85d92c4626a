#include <algorithm>
#include <numeric>

#include "data/sampling/permutation.hpp"
#include "data/sampling/sharding.hpp"

namespace lockstep::data {
namespace {

/// How a global batch is divided among the ranks. The examples of a step do not depend on it.
struct Division {
  int ranks = 1;
  std::int64_t grain = 1;
  std::vector<std::int64_t> weights;

  Range share(std::int64_t examples, int rank) const {
    const Range own = share_of_grains(ceil_div(examples, grain), rank);
    return {std::min(own.begin * grain, examples), std::min(own.end * grain, examples)};
  }

  /// No share of up to this many examples is larger. It sizes the loaders' buffers.
  std::int64_t largest_share(std::int64_t examples) const {
    const std::int64_t grains = ceil_div(examples, grain);
    const std::int64_t most =
        weights.empty() ? ceil_div(grains, ranks)
                        : ceil_div(grains * std::ranges::max(weights), weight_before(ranks));
    return std::min(most * grain, examples);
  }

  Range share_of_grains(std::int64_t grains, int rank) const {
    if (weights.empty()) return share_of(grains, rank, ranks);
    const std::int64_t total = weight_before(ranks);
    return {ceil_div(grains * weight_before(rank), total),
            ceil_div(grains * weight_before(rank + 1), total)};
  }

  std::int64_t weight_before(int rank) const {
    return std::accumulate(weights.begin(), weights.begin() + rank, std::int64_t{0});
  }
};

class ByExample final : public Sharding {
 public:
  ByExample(std::int64_t examples, const SamplerOptions& options)
      : examples_(examples),
        batch_size_(std::min(options.batch_size, examples)),
        shuffle_(options.shuffle && examples != Source::endless),
        seed_(options.seed),
        division_{options.ranks, options.grain, options.weights} {}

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
