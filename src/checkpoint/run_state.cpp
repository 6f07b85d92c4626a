// Every later release must read these keys. A change to them needs a migration.
#include "checkpoint/run_state.hpp"

#include <cmath>
#include <utility>

#include <nlohmann/json.hpp>

#include "step/losses.hpp"

namespace lockstep {
namespace {

/// The one list of the plain members, for both directions.
template <class State, class Visit>
void for_each_member(State& state, Visit visit) {
  visit("step", state.step.number);
  visit("epoch", state.step.epoch);
  visit("ends_epoch", state.step.ends_epoch);
  visit("lr", state.step.lr);
  visit("span", state.step.span);
  visit("loss", state.result.loss);
  visit("gradient_norm", state.result.gradient_norm);
  visit("examples", state.result.examples);
  visit("targets", state.result.targets);
  visit("skipped", state.result.skipped);
  visit("postponed", state.postponed);
  visit("examples_seen", state.examples_seen);
  visit("skipped_steps", state.skipped_steps);
  visit("train_loss", state.train_loss);
  visit("epoch_loss", state.epoch_loss);
  visit("epoch_targets", state.epoch_targets);
  visit("non_finite_steps", state.non_finite.total);
  visit("non_finite_in_a_row", state.non_finite.in_a_row);
  visit("bad_examples", state.bad_examples);
  visit("evaluated_at", state.evaluations.latest_step);
  visit("evaluations_since_best", state.evaluations.since_best);
  visit("median_step_ms", state.speed.median_step_ms);
  visit("examples_per_second", state.speed.examples_per_second);
  visit("input_ms", state.speed.split.input);
  visit("compute_ms", state.speed.split.compute);
  visit("communication_ms", state.speed.split.communication);
  visit("waiting_ms", state.speed.split.waiting);
}

void read_member(const Json& from, double& to) {
  to = from.is_null() ? std::nan("") : from.get<double>();
}

template <class T>
void read_member(const Json& from, T& to) {
  from.get_to(to);
}

NamedLosses read_losses(const Json& from) {
  std::vector<std::string> names;
  std::vector<double> means;
  for (const auto& loss : from.items()) {
    names.push_back(loss.key());
    read_member(loss.value(), means.emplace_back());
  }
  return Losses::restore(std::move(names), means);
}

Json write_evaluation(const Evaluation& evaluation) {
  return {{"examples", evaluation.examples}, {"metrics", evaluation.metrics}};
}

Evaluation read_evaluation(const Json& from) {
  Evaluation evaluation{.examples = from.at("examples")};
  for (const auto& metric : from.at("metrics").items()) {
    read_member(metric.value(), evaluation.metrics[metric.key()]);
  }
  return evaluation;
}

void read_state(const Json& saved, const data::Sampler& sampler, RunState& state) {
  for_each_member(state, [&](const char* key, auto& value) { read_member(saved.at(key), value); });
  state.position = sampler.position_from(saved.at("position").get<std::vector<std::int64_t>>());
  if (saved.contains("losses")) state.result.losses = read_losses(saved.at("losses"));
  EvaluationHistory& history = state.evaluations;
  if (saved.contains("validation")) history.latest = read_evaluation(saved.at("validation"));
  if (const auto best = saved.find("best"); best != saved.end()) {
    history.best = Best{best->at("step"), best->at("value")};
    history.of_best = read_evaluation(best->at("evaluation"));
  }
}

}  // namespace

void RunState::count(const StepInfo& info, const StepResult& outcome, const data::Position& after) {
  step = info;
  result = outcome;
  position = after;
  examples_seen += outcome.examples;
  if (outcome.skipped) {
    skipped_steps += info.span;
  } else {
    epoch_loss += outcome.loss * outcome.targets;
    epoch_targets += outcome.targets;
  }
  train_loss = epoch_targets > 0 ? epoch_loss / epoch_targets : std::nan("");
  if (info.ends_epoch) epoch_loss = epoch_targets = 0;
}

Json to_json(const RunState& state) {
  Json saved;
  for_each_member(state, [&](const char* key, const auto& value) { saved[key] = value; });
  saved["position"] = state.position.numbers();
  const NamedLosses& losses = state.result.losses;
  for (const std::string& name : losses.names()) saved["losses"][name] = losses.at(name);
  const EvaluationHistory& history = state.evaluations;
  if (history.latest) saved["validation"] = write_evaluation(*history.latest);
  if (history.best) {
    saved["best"] = {{"step", history.best->step},
                     {"value", history.best->value},
                     {"evaluation", write_evaluation(history.of_best)}};
  }
  if (!state.failure.empty()) saved["failure"] = state.failure;
  return saved;
}

RunState state_from(const Json& saved, const data::Sampler& sampler, const FitOptions& options,
                    std::int64_t first_epoch) {
  std::vector<std::int64_t> start = sampler.start().numbers();
  start.front() = first_epoch;
  RunState state{.position = sampler.position_from(start)};
  if (!saved.is_null()) read_state(saved, sampler, state);
  const std::int64_t end_epoch =
      state.position.epoch() + options.epochs - state.step.whole_epochs();
  // With whole files or hosts as shards, the steps of an epoch depend on the ranks.
  state.total_steps = options.steps > 0
                          ? options.steps
                          : state.step.number + sampler.steps_until(state.position, end_epoch);
  state.step.is_last = state.step.number >= state.total_steps;
  if (sampler.examples() != data::Source::endless) {
    state.total_epochs =
        options.steps > 0 ? ceil_div(options.steps, sampler.steps_per_epoch()) : options.epochs;
  }
  return state;
}

}  // namespace lockstep
