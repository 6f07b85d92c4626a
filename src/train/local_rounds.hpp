// Local SGD. In a *round*, each rank takes some steps by its own gradient, and talks to no other.
// Then every weight, running statistic and array of the optimizer's state becomes
//
//   sum over ranks r of (n_r / n) x_r,
//
// where n_r counts the examples that rank r has learnt from in the round, and n those of all.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/staged.hpp"
#include "train/stepper.hpp"

namespace lockstep {

class LocalRounds final : public Stepping {
 public:
  /// The replica and the stepper, whose policy must be `alone`, must outlive it.
  LocalRounds(Replica& replica, Stepper& stepper);
  ~LocalRounds() override;

  /// Takes one more step of the round. This rank alone.
  void start(const data::Batch& batch, double lr, const StepOptions& options) override;
  /// Ends the round. A rank with a veto, or a gradient that was not finite, voids it for all.
  StepResult finish() override;

  /// The copy that a void round goes back to.
  std::size_t bytes() const;

 private:
  /// What a rank's steps came to. All are doubles, so that it travels as such.
  struct Report {
    double examples = 0;
    /// Those of the steps that it committed.
    double learnt = 0;
    double commits = 0;
    Tally loss;
    /// Each step's, times its examples.
    double gradient_norms = 0;
    double flags = 0;
    double vetoes = 0;
    double non_finite = 0;
  };

  /// Device memory that steps change, and what it held when the round began.
  struct Kept {
    void* present = nullptr;
    Buffer earlier;
  };

  /// Floats that the ranks average.
  struct Averaged {
    std::span<float> values;
    BoundKernel scale;
  };

  void absorb(const StepResult& step);
  StepResult summarize() const;
  void average(double weight);
  void mirror_counters();

  Replica& replica_;
  Stepper& stepper_;
  Communicator& communicator_;
  DeviceCollectives& sums_;
  Staged<float> weight_;
  std::unique_ptr<Event> averaged_event_;
  std::vector<Kept> kept_;
  std::vector<Averaged> averaged_;
  /// By rank.
  std::vector<Report> reports_;
  /// Over the steps that this rank has committed.
  LossTallies losses_;
  bool under_way_ = false;
};

}  // namespace lockstep
