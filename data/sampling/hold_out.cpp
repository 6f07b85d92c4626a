#include <cmath>
#include <utility>

#include <lockstep/core/range.hpp>
#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/permutation.hpp"

namespace lockstep::data {
namespace {

/// The examples at some places of a fixed random order.
class Subset final : public Source {
 public:
  Subset(Dataset whole, std::string_view part, const Permutation& order, Range places)
      : whole_(std::move(whole)), part_(part), order_(order), places_(places) {}

  std::string name() const override { return fmt::format("{} ({} part)", whole_->name(), part_); }
  std::int64_t size() const override { return places_.size(); }
  const std::vector<Field>& fields() const override { return whole_->fields(); }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    if (key.id < 0 || key.id >= size()) fail("{} has no example {}", name(), key.id);
    whole_->read({order_[places_.begin + key.id], key.epoch, key.seed}, to);
  }

 private:
  Dataset whole_;
  std::string part_;
  Permutation order_;
  Range places_;
};

}  // namespace

Split hold_out(const Dataset& dataset, double fraction, std::uint64_t seed) {
  if (fraction == 0) return {.train = dataset};
  if (std::isnan(fraction) || fraction < 0 || fraction >= 1) {
    reject("--val-split must be a share from 0 to below 1, such as 0.1, not {}", fraction);
  }
  const std::int64_t size = dataset->size();
  if (size == Source::endless) {
    reject("{} is endless, so no share of it can be held out. Leave --val-split out.",
           dataset->name());
  }
  const std::int64_t held = std::llround(fraction * static_cast<double>(size));
  if (held == 0 || held == size) {
    reject("--val-split {} leaves none of the {} in {} for {}. Choose another share.", fraction,
           plural(size, "example"), dataset->name(), held == 0 ? "validation" : "training");
  }
  const Permutation order(size, Random(seed, Purpose::named("hold out")));
  return {.train = std::make_shared<Subset>(dataset, "training", order, Range{held, size}),
          .validation = std::make_shared<Subset>(dataset, "validation", order, Range{0, held})};
}

}  // namespace lockstep::data
