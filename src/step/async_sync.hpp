// What the two asynchronous forms share. A rank takes each step alone, and then sends a *transfer*:
// some floats to be summed over the ranks, and a report of the step. With a staleness of S,
//
//   step t       the transfer departs from the device to host memory, and its all-reduce starts
//   meanwhile    it travels, while the ranks compute
//   step t + S   the sum lands: it is waited for, if need be, and applied
//
// A step's result is its summed report, so no count or request needs a collective of its own.
// Asking for the result earlier waits for the sum but does not apply it. So neither the network's
// timing nor an evaluation or a checkpoint changes any arithmetic.
//
// Transfers go through host memory on every device: a link that is slow enough to need them is far
// slower than that copy, and the communicator can wait for one all-reduce of many.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "step/gradient_sync.hpp"
#include "step/losses.hpp"

namespace lockstep {

class AsyncSync : public GradientSync {
 public:
  DeviceCollectives& collectives() const final { return *own_collectives_; }
  void before_step(TrainStep& step) override;
  void all_reduce_counts(Elements /*counts*/) final {}
  void after_step(TrainStep& step, std::int64_t examples, const StepOptions& options) final;
  StepResult finish(TrainStep& step) final;
  std::int64_t unfinished(const TrainStep& /*step*/) const final { return departed_ - finished_; }
  void discard_unfinished(TrainStep& step) final;

 protected:
  /// One rank's numbers for a step, and after the all-reduce their sums.
  struct Report {
    double examples = 0;
    double targets = 0;
    /// The examples that the transfer's floats stand for.
    double weight = 0;
    /// The norm of the rank's gradient, times its examples.
    double gradient_norms = 0;
    // These count ranks.
    double vetoes = 0;
    double non_finite = 0;
    std::array<double, 16> flags{};
    LossTallies losses;
  };

  struct Transfer {
    /// The number of its step, from 0.
    std::int64_t number = 0;
    /// Room for its floats in host memory, and how many it has.
    float* values = nullptr;
    std::int64_t count = 0;
    /// How many of the first ones may be compressed.
    std::int64_t compressible = 0;
    Report report;
    bool is_own_gradient_finite = true;
    std::unique_ptr<Event> departed;
    std::vector<Request> requests;
  };

  AsyncSync(Context& context, const TrainerOptions& options);

  /// Enqueues the copy of what this rank sends after a step, and sets the transfer's counts.
  virtual void depart(TrainStep& step, Transfer& transfer, std::int64_t examples,
                      const StepOptions& options) = 0;
  /// The norm of this rank's own gradient, once the device has run the transfer's step.
  virtual double own_gradient_norm(const Transfer& transfer, const StepResult& own) const = 0;
  /// The gradient norm that the step's result gives. It is not finite if any rank's was not.
  virtual double gradient_norm(const Transfer& summed) const = 0;
  /// Enqueues the work that applies the sum.
  virtual void land(TrainStep& step, const Transfer& summed) = 0;
  /// Whether a step's landing comes before its departure.
  virtual bool lands_first() const { return false; }
  /// Whether all that is under way lands in this step.
  virtual bool lands_all(const StepOptions& /*options*/) const { return false; }

  /// All ranks: makes room for transfers of up to `floats`.
  void allocate_transfers(std::int64_t floats);
  /// The part of that room that counts as the device's memory.
  std::size_t transfer_bytes() const;
  /// Transfer n uses slot n % slots(), whose last transfer has landed and been finished by then.
  std::size_t slots() const { return transfers_.size(); }
  std::size_t slot_of(std::int64_t number) const { return number % std::ssize(transfers_); }
  Transfer& transfer_of(std::int64_t number) { return transfers_[slot_of(number)]; }

  /// The numbers of the transfers that have departed and not landed. Its end counts the steps.
  Range under_way() const { return {landed_, departed_}; }
  /// Goes on from a saved state. The caller fills in those transfers, with their sums.
  void resume(Range under_way);

 private:
  void start_all_reduces(TrainStep& step, std::int64_t end);
  void await_sums(TrainStep& step, std::int64_t end);

  std::unique_ptr<DeviceCollectives> own_collectives_;
  Compression compression_;
  Buffer host_memory_;
  std::vector<Transfer> transfers_;
  // These count the transfers that have passed each stage.
  std::int64_t departed_ = 0;
  std::int64_t started_ = 0;
  std::int64_t summed_ = 0;
  std::int64_t landed_ = 0;
  std::int64_t finished_ = 0;
};

}  // namespace lockstep
