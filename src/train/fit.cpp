// The training loop. It alone decides the order of things, and when the run stops: its parts only
// return what they have found. All ranks run it with the same values, and so decide alike.
#include "train/fit.hpp"

#include <lockstep/train/stopping.hpp>

#include "checkpoint/run.hpp"
#include "collectives/timeout_scope.hpp"
#include "profile/run_profiler.hpp"
#include "runtime/process.hpp"
#include "train/balancer.hpp"
#include "train/callbacks.hpp"
#include "train/divergence.hpp"
#include "train/evaluator.hpp"
#include "train/reports.hpp"
#include "train/step_queue.hpp"
#include "train/stop_conditions.hpp"

namespace lockstep {
namespace {

class TrainingLoop {
 public:
  TrainingLoop(Trainer& trainer, TrainStep& step, const data::Dataset& dataset,
               const data::Sampler& sampler, const FitOptions& options, Run& run,
               InputErrors& input_errors)
      : trainer_(trainer),
        train_step_(step),
        options_(options),
        run_(run),
        queue_(step, dataset, sampler, options.schedule, optim::learning_rate(trainer.optimizer()),
               input_errors, state_),
        evaluator_(trainer, options, input_errors, state_.evaluations) {}

  /// Takes steps until something stops the run.
  Stop train() {
    MaybeStop stop = resume();
    while (!stop || !queue_.drained()) {
      profiler_.begin_step();
      // With these bits this rank asks all to stop or save. They are all-reduced with the step.
      const std::uint16_t requests = stops_.requests() | run_.requests();
      if (queue_.drained()) queue_.start(requests);
      // A GPU gets the next step before this one's result is in, so that it never idles. With a
      // staleness, any device gets that many.
      while (!stop && queue_.may_run_ahead() && !needs_idle_replica(queue_.newest())) {
        if (rescue_) rescue_->offer_in_flight(queue_.newest(), queue_.started_position());
        queue_.start(requests);
      }
      const FinishedStep step = queue_.finish();
      stop = first_of(stop, step.input_error);
      // A veto means that a rank had unusable data, so the step changed nothing.
      if (step.result.vetoed) continue;

      profiler_.end_step(step.number, step.span, step.result.examples, step.own_examples);
      state_.count(step, step.result, queue_.position());
      stop = first_of(stop, divergence_.check_step());
      // From here on a survivor can save this step, if a rank is lost.
      if (rescue_) rescue_->offer(state_, /*postponed=*/true);
      balancer_.observe(step);
      if (queue_.drained()) {
        stop = first_of(stop, stops_.decide(step, step.requests, evaluator_.is_due(step)));
      }
      stop = after_step(stop, step.requests);
    }
    return *stop;
  }

  /// Checks, saves and reports what the job has done. It throws the error that stopped it, if any.
  FitResult finish(Stop stop) {
    // This frees the activations, to make room for the checkpoint's copy of the state.
    train_step_.replica().workspace().release(train_step_.replica().stream());
    state_.speed = profiler_.finish().value_or(state_.speed);
    train_step_.settle();
    if (stop.finishes_run()) stop = divergence_.check_model().value_or(stop);
    std::vector<std::uint64_t> hashes;
    if (stop.finishes_run()) hashes = trainer_.check_replicas();
    state_.failure = stop.failure;
    {
      const ScopedTimer timer = profiler_.time_checkpoint();
      run_.save_last(stop.finishes_run());
    }
    // The best weights come back only now, so that the checkpoint keeps those of the last step, and
    // more patience can extend the run.
    if (stop.finishes_run() && options_.monitor.patience > 0 && !state_.is_at_best()) {
      stop = evaluator_.restore_best(run_.folder()).value_or(stop);
      hashes = trainer_.check_replicas();
    }

    FitResult result = result_of(run_, stop.ending, hashes);
    if (!stop.error) {
      std::optional<std::int64_t> replays = train_step_.graph_replays();
      if (replays) *replays -= earlier_replays_;
      write_outcome(trainer_, run_, options_, result, stop, evaluator_.model_step(), replays);
    }
    profiler_.save_trace(run_.path());
    if (!stop.error) {
      profiler_.report({.may_balance = balancer_.could_be_turned_on(),
                        .could_send_less = train_step_.sync().traits().could_send_less},
                       run_.path());
    }
    progress_bar_.finish(stop, run_.path(), run_.failures());
    // Outside a step, the watchdog does not take idle ranks for stalled ones.
    context_.communicator.set_step(-1);
    if (stop.error) std::rethrow_exception(stop.error);
    return result;
  }

 private:
  /// Evaluates, calls back, logs and saves, as far as each is due after the step just finished.
  MaybeStop after_step(MaybeStop stop, std::uint16_t requests) {
    const StepInfo& step = state_.step;
    // An evaluation may be long, so a job that must end leaves it to the one that resumes.
    state_.postponed = evaluator_.is_due(step) && stop && stop->is_urgent;
    if (state_.postponed) return stop;

    if (checks_replicas_after(step)) trainer_.check_replicas();
    if (evaluator_.is_due(step)) {
      if (MaybeStop error = evaluate()) return error;
      stop = first_of(evaluator_.check_patience(step), stop);
    }
    if (rescue_ && callbacks_.any_due(step)) rescue_->withdraw();
    callbacks_.call_due();
    if (!stop) stop = check_finished();
    // That may have run a last evaluation, whose data was unusable.
    if (state_.postponed) return stop;
    if (!stop && state_.just_evaluated()) stop = stops_.poll();

    metrics_log_.record(state_);
    if (rescue_) rescue_->offer(state_, /*postponed=*/false);
    progress_bar_.update();
    if (!stop && queue_.drained() && run_.checkpoint_is_due(requests)) {
      const ScopedTimer timer = profiler_.time_checkpoint();
      run_.save(requests, queue_.drain_time());
    }
    return stop;
  }

  /// Whether anything after that step uses the replica, so that no later step may be in flight.
  bool needs_idle_replica(const StepInfo& step) const {
    return step.is_last || step.includes(options_.stop_at_step) || checks_replicas_after(step) ||
           evaluator_.is_due(step) || callbacks_.any_due(step) || run_.saves_after(step) ||
           balancer_.may_rebalance_after(step);
  }

  bool checks_replicas_after(const StepInfo& step) const {
    return !step.is_last && step.is_multiple_of(options_.check_every);
  }

  /// A checkpoint does not say why its job stopped, so that is decided again.
  MaybeStop resume() {
    if (MaybeStop hopeless = divergence_.check_total()) return hopeless;
    if (state_.postponed) return after_step({}, 0);
    if (state_.step.number == 0) return {};
    if (MaybeStop stop = evaluator_.check_patience(state_.step)) return stop;
    return check_finished();
  }

  /// The run is finished at its last step, or where a callback makes a step the last.
  MaybeStop check_finished() {
    if (state_.step.is_last) return Stop{};
    if (!callbacks_.any_finishes()) return {};
    state_.step.is_last = true;
    if (options_.validation && !state_.just_evaluated()) {
      if (MaybeStop error = evaluate()) return error;
      callbacks_.call_after_evaluation();
    }
    return Stop{Ending::callback, "a callback has finished the run"};
  }

  /// An evaluation whose data cannot be read is void, and is left to the job that resumes.
  MaybeStop evaluate() {
    const ScopedTimer timer = profiler_.time_evaluation();
    MaybeStop error = evaluator_.run(state_.step.number);
    state_.postponed = error.has_value();
    return error;
  }

  Trainer& trainer_;
  TrainStep& train_step_;
  const FitOptions& options_;
  Run& run_;
  Context& context_ = train_step_.context();
  RunState& state_ = run_.state();
  Rescue* const rescue_ = run_.rescue();
  const std::int64_t earlier_replays_ = train_step_.graph_replays().value_or(0);

  StepQueue queue_;
  Evaluator evaluator_;
  StopConditions stops_{context_, options_, run_.folder()};
  DivergenceCheck divergence_{trainer_, train_step_.replica().parameters(), options_.monitor,
                              state_, state_.non_finite};
  Callbacks callbacks_{context_.communicator, options_, evaluator_, state_};
  LoadBalancer balancer_{trainer_, train_step_, queue_, options_.balance, state_.step.number};
  MetricsLog metrics_log_{options_.log_every, run_, context_.timeline, state_.step.number};
  ProgressBar progress_bar_{context_.console, state_};
  RunProfiler profiler_{context_, options_.trace, options_.profile,
                        train_step_.sync().traits().staleness == 0};
};

/// What `run` should do once the program's own code returns.
process::LastFit outcome_for_process(const Stop& stop, bool has_folder) {
  using enum process::LastFit;
  if (stop.finishes_run()) return done;
  if (stop.is_from_outside) return has_folder ? interrupted : lost;
  return has_folder ? paused : done;
}

}  // namespace

FitResult run_fit(Trainer& trainer, TrainStep& step, const data::Dataset& dataset,
                  const FitOptions& options, std::int64_t& epochs_drawn) {
  // A second phase must not start from the weights of a first that was cut short.
  process::throw_if_interrupted();
  const HeldSignals held;
  const auto [settings, sampler] = preflight(trainer, step, dataset, options);
  const collectives::TimeoutScope timeout_scope(step.context().communicator);

  Run run(step, options, settings, sampler, epochs_drawn);
  const RunState& state = run.state();
  const auto count_epochs = [&] {
    epochs_drawn = state.position.epoch() + state.step.epoch - state.step.whole_epochs();
  };
  if (run.was_finished()) {
    run.restore();
    count_epochs();
    process::set_last_fit(process::LastFit::done);
    return report_already_finished(trainer, run);
  }
  InputErrors input_errors(step.context(), options.skip_bad, run.state().bad_examples);
  run.restore();
  run.begin(files_to_keep(*dataset, options));

  TrainingLoop loop(trainer, step, dataset, sampler, options, run, input_errors);
  const Stop stop = loop.train();
  count_epochs();
  FitResult result = loop.finish(stop);
  process::set_last_fit(outcome_for_process(stop, !run.path().empty()));
  return result;
}

}  // namespace lockstep
