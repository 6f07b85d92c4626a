// The observers that a run has. What they are given must outlive them.
#pragma once

#include <memory>

#include <lockstep/train/trainer.hpp>

#include "train/fit/observer.hpp"

namespace lockstep {

class BadExamples;
class Console;
class ReadFailures;
class RunFolder;

/// Keeps the epoch's mean loss.
std::unique_ptr<FitObserver> average_loss();

/// Counts and reports skipped steps, and fails a run that has not learnt.
std::unique_ptr<FitObserver> watch_divergence(const Trainer& trainer, const Monitor& monitor);

/// Compares the replicas every so many steps, and when the run is finished.
std::unique_ptr<FitObserver> compare_replicas(Trainer& trainer, std::int64_t every);

/// Evaluates on the validation set when the options say.
std::unique_ptr<FitObserver> validate(Trainer& trainer, const FitOptions& options,
                                      BadExamples& bad_examples, const ReadFailures& failures);

/// Keeps the best evaluation, and ends a run that has stopped improving.
std::unique_ptr<FitObserver> watch_metric(const Monitor& monitor);

// Only rank 0 has a `folder`.

/// Ends the job at one step on all ranks, when any is asked to or time is up.
std::unique_ptr<FitObserver> watch_stops(const Strategy& strategy, const FitOptions& options,
                                         const RunFolder* folder);

/// Writes metrics.jsonl, and TensorBoard's events.
std::unique_ptr<FitObserver> log_steps(const FitOptions& options, RunFolder& folder);

/// Saves checkpoints in the background, and the last one before the job ends.
std::unique_ptr<FitObserver> save_checkpoints(Trainer& trainer, const FitOptions& options,
                                              RunFolder* folder);

/// Gives the trainer the weights of the best evaluation, once the last checkpoint is saved.
std::unique_ptr<FitObserver> end_with_best(Trainer& trainer, const FitOptions& options,
                                           RunFolder* folder);

/// Writes a finished run's model and summary, or why the job stopped.
std::unique_ptr<FitObserver> record_outcome(Trainer& trainer, const FitOptions& options,
                                            RunFolder* folder);

/// Shows a bar on a terminal and plain lines in a log, and the results in the end.
std::unique_ptr<FitObserver> show_progress(Console& console);

}  // namespace lockstep
