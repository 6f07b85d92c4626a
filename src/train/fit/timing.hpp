// A run's steps by the clock: their speed, where their time goes, the trace and the profile.
#pragma once

#include <cstdint>
#include <memory>

#include "train/fit/observer.hpp"
#include "train/fit/steps.hpp"
#include "train/timeline/timeline.hpp"

namespace lockstep {

class RunFolder;

/// Steps that compile plans and touch fresh memory say nothing about a job's speed.
constexpr std::int64_t settling_steps = 2;

/// Makes the observers that do this. It must outlive them, as what it is given must outlive it.
class Timing {
 public:
  /// All ranks construct it together. What any asks for, all do. Only rank 0 has a `folder`.
  Timing(const Trainer& trainer, const FitOptions& options, const Steps& steps,
         const RunFolder* folder);
  ~Timing();
  Timing(const Timing&) = delete;
  Timing& operator=(const Timing&) = delete;

  /// Measures the steps, in bounded memory, and puts their figures into the result.
  std::unique_ptr<FitObserver> time_steps();
  /// The same observer, whose reviews count as Phase::evaluation or Phase::checkpoint.
  std::unique_ptr<FitObserver> charge(Phase phase, std::unique_ptr<FitObserver> observer);
  /// In the end, says where the time went, and writes the trace and the profile.
  std::unique_ptr<FitObserver> report();

  struct Records;

 private:
  std::unique_ptr<Records> records_;
};

}  // namespace lockstep
