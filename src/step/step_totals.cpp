#include "step/step_totals.hpp"

#include <algorithm>
#include <limits>

namespace lockstep {
namespace {

/// It is exact for losses that add up to 8e9. It has no limit, since a larger one is worth
/// reporting.
constexpr kernels::Grid tally_grid{0x1p-20, std::numeric_limits<double>::infinity()};

BoundKernel adder(Device& device, const TensorRef& partial, const TensorRef& totals, bool exact) {
  if (exact) return {device, kernels::AddOnGrid{tally_grid}, {partial}, {totals}};
  return {device, kernels::Add{}, {totals, partial}, {totals}};
}

}  // namespace

StepTotals::Summary StepTotals::Summary::of_rank(std::int64_t examples, std::uint16_t flags,
                                                 bool veto) {
  Summary summary;
  summary.head.examples.count = static_cast<double>(examples);
  for (std::size_t bit = 0; bit < summary.head.flags.size(); ++bit)
    summary.head.flags[bit] = flags >> bit & 1;
  // The sum over the ranks is then negative too, and a step without targets commits nothing.
  if (veto) summary.loss.count = -std::numeric_limits<double>::infinity();
  return summary;
}

std::uint16_t StepTotals::Summary::flags() const {
  std::uint16_t flags = 0;
  for (std::size_t bit = 0; bit < head.flags.size(); ++bit) {
    if (head.flags[bit] > 0) flags |= 1U << bit;
  }
  return flags;
}

StepTotals::StepTotals(Device& device, const Program& program, bool exact)
    : program_(program),
      bytes_(sizeof(Head) + std::max<std::size_t>(program.tallies.size(), 1) * sizeof(Entry)),
      partial_(device.allocate(bytes_)),
      totals_(device.allocate(bytes_)),
      add_(adder(device, as_operand(partial_.data()), as_operand(totals_.data()), exact)) {}

FixedAddresses StepTotals::add_addresses(FixedAddresses addresses) const {
  for (std::size_t index = 0; index < program_.tallies.size(); ++index) {
    addresses[program_.tallies[index].value] = tally_in(partial_, index);
  }
  return addresses;
}

Elements StepTotals::elements() const {
  return {totals_.data(), as_operand(nullptr).type.shape.elements(), DType::f64};
}

Tally* StepTotals::tally_in(const Buffer& record, std::size_t tally) {
  return static_cast<Tally*>(
      static_cast<void*>(record.data() + sizeof(Head) + tally * sizeof(Entry)));
}

TensorRef StepTotals::as_operand(void* entries) const {
  const auto doubles = static_cast<std::int64_t>(bytes_ / sizeof(double));
  return {{DType::f64, {doubles}}, entries};
}

double mean_of(const Tally& tally) {
  return tally.count > 0 ? tally.sum / tally.count : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace lockstep
