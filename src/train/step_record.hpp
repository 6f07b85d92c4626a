#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <lockstep/collectives/communicator.hpp>

#include "device/bound_kernel.hpp"
#include "device/step_state.hpp"

namespace lockstep {

/// The few numbers that ranks add up beside the gradient: how many examples they had, their flags,
/// and a tally for each loss and each metric. It lives on the device, and is never compressed.
class StepRecord {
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
  /// How the totals begin: all that the host gives a step, and takes from it.
  struct Front {
    Head head;
    alignas(64) Tally loss;

    static Front of_rank(std::int64_t examples, std::uint16_t flags, bool veto);
    std::uint16_t flags() const;
    bool vetoed() const { return loss.count < 0; }
  };

  /// With `exact`, the totals do not depend on the order of the micro-batches.
  StepRecord(Device& device, std::size_t tallies, bool exact);

  void reset(Stream& stream) const { stream.zero(totals_.data(), totals_.bytes()); }
  /// Where a plan leaves a micro-batch's tally.
  Tally* partial(std::size_t tally) const { return tally_in(partial_, tally); }
  /// Adds those to the totals.
  void add_partials(Stream& stream) const { add_.run(stream); }

  /// The totals in device memory.
  Tally* total(std::size_t tally) const { return tally_in(totals_, tally); }
  Tally* total_examples() const { return &totals_.as<Head>()->examples; }
  Front* front() const { return totals_.as<Front>(); }
  Elements elements() const;

 private:
  static Tally* tally_in(const Buffer& record, std::size_t tally);
  TensorRef as_operand(void* entries) const;

  std::size_t bytes_;
  Buffer partial_;
  Buffer totals_;
  BoundKernel add_;
};

/// NaN if nothing was counted.
double mean_of(const Tally& tally);

}  // namespace lockstep
