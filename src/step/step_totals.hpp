#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <lockstep/collectives/communicator.hpp>

#include "device/bound_kernel.hpp"
#include "device/step_state.hpp"
#include "graph/plan.hpp"

namespace lockstep {

/// The few numbers that ranks add up beside the gradient: how many examples they had, their flags,
/// and a tally for each loss and each metric. It lives on the device, and is never compressed.
class StepTotals {
 public:
  /// What precedes the tallies.
  struct alignas(64) Head {
    Tally examples;
    /// How many ranks set each of StepOptions' flags.
    std::array<double, 16> flags{};
  };
  /// Each is a kernel's operand, and aligned as such.
  struct alignas(64) Entry {
    Tally tally;
  };
  /// The start of the totals, which is all that the host writes before a step and reads after it.
  struct Summary {
    Head head;
    alignas(64) Tally loss;

    static Summary of_rank(std::int64_t examples, std::uint16_t flags, bool veto);
    std::uint16_t flags() const;
    bool vetoed() const { return loss.count < 0; }
  };

  /// With `exact`, the totals do not depend on the order of the micro-batches.
  StepTotals(Device& device, const Program& program, bool exact);

  void reset(Stream& stream) const { stream.zero(totals_.data(), totals_.bytes()); }
  /// Returns `addresses`, plus the buffers into which a plan writes each micro-batch's tallies.
  FixedAddresses add_addresses(FixedAddresses addresses) const;
  /// Adds the tallies of the micro-batch that has just run to the totals.
  void add_micro_batch(Stream& stream) const { add_.run(stream); }

  /// The totals in device memory.
  Tally* total(std::size_t tally) const { return tally_in(totals_, tally); }
  Tally* total_examples() const { return &totals_.as<Head>()->examples; }
  Summary* summary() const { return totals_.as<Summary>(); }
  Elements elements() const;

 private:
  static Tally* tally_in(const Buffer& record, std::size_t tally);
  TensorRef as_operand(void* entries) const;

  const Program& program_;
  std::size_t bytes_;
  Buffer partial_;
  Buffer totals_;
  BoundKernel add_;
};

/// NaN if nothing was counted.
double mean_of(const Tally& tally);

}  // namespace lockstep
