#include "train/step_record.hpp"

#include <algorithm>
#include <limits>

namespace lockstep {
namespace {

/// Exact for losses that add up to 8e9. A larger one is still worth reporting.
constexpr kernels::Grid tally_grid{0x1p-20, std::numeric_limits<double>::infinity()};

BoundKernel adder(Device& device, const TensorRef& partial, const TensorRef& totals, bool exact) {
  if (exact) return {device, kernels::AddOnGrid{tally_grid}, {partial}, {totals}};
  return {device, kernels::Add{}, {totals, partial}, {totals}};
}

}  // namespace

StepRecord::Front StepRecord::Front::of_rank(std::int64_t examples, std::uint16_t flags,
                                             bool veto) {
  Front front;
  front.head.examples.count = static_cast<double>(examples);
  for (std::size_t bit = 0; bit < front.head.flags.size(); ++bit)
    front.head.flags[bit] = flags >> bit & 1;
  // No rank's targets make up for this, and a step without targets commits nothing.
  if (veto) front.loss.count = -std::numeric_limits<double>::infinity();
  return front;
}

std::uint16_t StepRecord::Front::flags() const {
  std::uint16_t flags = 0;
  for (std::size_t bit = 0; bit < head.flags.size(); ++bit) {
    if (head.flags[bit] > 0) flags |= 1U << bit;
  }
  return flags;
}

StepRecord::StepRecord(Device& device, std::size_t tallies, bool exact)
    : bytes_(sizeof(Head) + std::max<std::size_t>(tallies, 1) * sizeof(Entry)),
      partial_(device.allocate(bytes_)),
      totals_(device.allocate(bytes_)),
      add_(adder(device, as_operand(partial_.data()), as_operand(totals_.data()), exact)) {}

Elements StepRecord::elements() const {
  return {totals_.data(), as_operand(nullptr).type.shape.elements(), DType::f64};
}

Tally* StepRecord::tally_in(const Buffer& record, std::size_t tally) {
  return static_cast<Tally*>(
      static_cast<void*>(record.data() + sizeof(Head) + tally * sizeof(Entry)));
}

TensorRef StepRecord::as_operand(void* entries) const {
  const auto doubles = static_cast<std::int64_t>(bytes_ / sizeof(double));
  return {{DType::f64, {doubles}}, entries};
}

double mean_of(const Tally& tally) {
  return tally.count > 0 ? tally.sum / tally.count : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace lockstep
