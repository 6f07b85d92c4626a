// Decides which rank reads which example in each step, as PyTorch's DistributedSampler does, but
// without padding or dropping an example, and from a position that holds for any rank count.
#include <algorithm>
#include <functional>
#include <numeric>

#include <lockstep/data/sampler.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/permutation.hpp"
#include "data/sampling/sharding.hpp"

namespace lockstep::data {
namespace {

/// One stream of all examples. Ranks take slices of each batch, which is the same for any count.
class ByExample final : public Sharding {
 public:
  ByExample(std::int64_t examples, const SamplerOptions& options)
      : examples_(examples),
        batch_size_(std::min(options.batch_size, examples)),
        shuffle_(options.shuffle && examples != Source::endless),
        options_(options) {}

  std::span<const std::int64_t> streams() const override { return {&examples_, 1}; }

  std::int64_t draw(const Draw& draw) const override {
    const std::int64_t first = draw.used[0];
    const std::int64_t count = std::min(batch_size_, examples_ - first);
    draw.used[0] += count;
    if (draw.ids == nullptr) return count;

    constexpr Purpose shuffling = Purpose::named("shuffle");
    const Permutation order(examples_, Random(options_.seed, shuffling, draw.epoch));
    const Range grains = grains_of(ceil_div(count, options_.grain), draw.rank);
    const std::int64_t end = first + std::min(grains.end * options_.grain, count);
    for (std::int64_t index = first + grains.begin * options_.grain; index < end; ++index) {
      draw.ids->push_back(shuffle_ ? order[index] : index);
    }
    return count;
  }

  std::int64_t steps_left(std::span<const std::int64_t> used) const override {
    return (examples_ - used[0] - 1) / batch_size_ + 1;
  }

  std::int64_t largest_share() const override {
    const std::int64_t grains = ceil_div(batch_size_, options_.grain);
    const std::int64_t most =
        options_.weights.empty()
            ? ceil_div(grains, options_.ranks)
            : ceil_div(grains * std::ranges::max(options_.weights), weight_before(options_.ranks));
    return std::min(most * options_.grain, batch_size_);
  }

 private:
  /// A rank's slice of a batch, in units of `SamplerOptions::grain` examples.
  Range grains_of(std::int64_t grains, int rank) const {
    if (options_.weights.empty()) return share_of(grains, rank, options_.ranks);
    const std::int64_t total = weight_before(options_.ranks);
    return {ceil_div(grains * weight_before(rank), total),
            ceil_div(grains * weight_before(rank + 1), total)};
  }

  std::int64_t weight_before(int rank) const {
    return std::accumulate(options_.weights.begin(), options_.weights.begin() + rank,
                           std::int64_t{0});
  }

  std::int64_t examples_;
  std::int64_t batch_size_;
  bool shuffle_;
  SamplerOptions options_;
};

void check_sampler(std::int64_t examples, const std::vector<Part>& parts,
                   const SamplerOptions& options) {
  if (examples < 1) reject("the data set has no examples");
  if (options.batch_size < 1) {
    reject("the batch size must be at least 1, not {}", options.batch_size);
  }
  if (options.ranks < 1) reject("a sampler needs at least 1 rank, not {}", options.ranks);
  if (options.grain < 1) reject("a sampler's grain must be at least 1, not {}", options.grain);
  if (const auto& weights = options.weights; !weights.empty()) {
    constexpr std::int64_t heaviest = 1 << 24;
    const auto [least, most] = std::ranges::minmax(weights);
    if (std::ssize(weights) != options.ranks || least < 0 || most < 1 || most > heaviest) {
      reject("a sampler needs a weight from 0 to {} for each rank, and not all 0", heaviest);
    }
  }
  std::int64_t left = examples;
  for (const Part& part : parts) left = part.size < 0 || left < 0 ? -1 : left - part.size;
  if (left != 0)
    reject("the data set's parts do not add up to its {}", plural(examples, "example"));
}

ShardBy effective_sharding(ShardBy asked, std::int64_t examples, const std::vector<Part>& parts) {
  const bool all_read_all =
      std::ranges::all_of(parts, [](const Part& part) { return part.readers.empty(); });
  if (examples == Source::endless) {
    if (!all_read_all) reject("an endless data set must be one that all ranks can read");
    return ShardBy::example;
  }
  return asked == ShardBy::example && !all_read_all ? ShardBy::host : asked;
}

}  // namespace

std::vector<std::int64_t> Position::numbers() const {
  std::vector<std::int64_t> all(1 + used_.size(), epoch_);
  std::ranges::copy(used_, all.begin() + 1);
  return all;
}

Sampler::Sampler(const Source& source, const SamplerOptions& options)
    : Sampler(source.size(), source.parts(), options) {}

Sampler::Sampler(std::int64_t examples, const SamplerOptions& options)
    : Sampler(examples, {Part{.size = examples}}, options) {}

Sampler::Sampler(std::int64_t examples, const std::vector<Part>& parts,
                 const SamplerOptions& options)
    : examples_(examples), options_(options) {
  check_sampler(examples, parts, options);
  options_.shard_by = effective_sharding(options.shard_by, examples, parts);
  sharding_ = options_.shard_by == ShardBy::example
                  ? std::make_shared<ByExample>(examples, options_)
                  : shard_by_part(parts, options_);
}

std::int64_t Sampler::steps_per_epoch() const {
  return examples_ == Source::endless ? Source::endless : sharding_->steps_left(start().used_);
}

std::int64_t Sampler::steps_until(const Position& position, std::int64_t epochs) const {
  if (epochs <= position.epoch_) return 0;
  if (examples_ == Source::endless) return Source::endless;
  Position from = position;
  prepare(from);
  const std::int64_t in_this = sharding_->steps_left(from.used_);
  const std::int64_t per_epoch = steps_per_epoch();
  const std::int64_t more = epochs - from.epoch_ - 1;
  return more > (Source::endless - in_this) / per_epoch ? Source::endless
                                                        : in_this + more * per_epoch;
}

std::int64_t Sampler::largest_share() const {
  return sharding_->largest_share();
}

std::vector<std::string> Sampler::notes() const {
  return sharding_->notes();
}

Range Sampler::window_of(std::int64_t id) const {
  return sharding_->window_of(id);
}

Position Sampler::start() const {
  Position position;
  prepare(position);
  return position;
}

Position Sampler::position_from(std::span<const std::int64_t> numbers) const {
  const std::span<const std::int64_t> sizes = sharding_->streams();
  const auto within = [](std::int64_t used, std::int64_t size) {
    return 0 <= used && used <= size;
  };
  if (numbers.empty() || numbers[0] < 0 || !std::ranges::equal(numbers.subspan(1), sizes, within) ||
      std::ranges::equal(numbers.subspan(1), sizes)) {
    reject(
        "the saved position is not one in this data set.\nGive the files and the "
        "`SamplerOptions::shard_by` that it was saved with.");
  }
  Position position = start();
  position.epoch_ = numbers[0];
  std::ranges::copy(numbers.subspan(1), position.used_.begin());
  return position;
}

GlobalBatch Sampler::advance(Position& position) const {
  return step(position, 0, nullptr);
}

GlobalBatch Sampler::advance(Position& position, int rank, std::vector<std::int64_t>& ids) const {
  if (rank < 0 || rank >= options_.ranks) {
    fail("a sampler for {} has no rank {}", plural(options_.ranks, "rank"), rank);
  }
  ids.clear();
  return step(position, rank, &ids);
}

std::vector<std::int64_t> Sampler::ids(Position position, int rank) const {
  std::vector<std::int64_t> listed;
  advance(position, rank, listed);
  return listed;
}

GlobalBatch Sampler::step(Position& position, int rank, std::vector<std::int64_t>* ids) const {
  prepare(position);
  GlobalBatch batch{.epoch = position.epoch_};
  batch.examples = sharding_->draw({batch.epoch, position.used_, position.scratch_, ids, rank});
  batch.ends_epoch = std::ranges::equal(position.used_, sharding_->streams());
  if (batch.ends_epoch) {
    ++position.epoch_;
    std::ranges::fill(position.used_, 0);
  }
  return batch;
}

/// Fits a position to this sampler: a default one, or one that was saved with another rank count.
void Sampler::prepare(Position& position) const {
  const std::span<const std::int64_t> sizes = sharding_->streams();
  if (position.used_.empty()) position.used_.resize(sizes.size());
  if (!std::ranges::equal(position.used_, sizes, std::less_equal<>())) {
    fail("the position is from a sampler of other data");
  }
  position.scratch_.resize(options_.ranks);
}

}  // namespace lockstep::data
