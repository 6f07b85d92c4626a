// Every later release must read these keys. One may be added, if its absence has a meaning.
#include "train/fit/saved_state.hpp"

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "train/losses.hpp"

namespace lockstep {
namespace {

/// The one list of the plain members, for both directions.
template <class State, class Visit>
void for_each_member(State& state, Visit visit) {
  visit("step", state.step.number);
  visit("epoch", state.step.epoch);
  visit("ends_epoch", state.step.ends_epoch);
  visit("lr", state.step.lr);
  visit("loss", state.last.loss);
  visit("gradient_norm", state.last.gradient_norm);
  visit("skipped", state.last.skipped);
  visit("postponed", state.postponed);
  visit("examples_seen", state.result.examples_seen);
  visit("train_loss", state.result.train_loss);
  visit("epoch_loss", state.epoch_loss);
  visit("epoch_targets", state.epoch_targets);
  visit("non_finite_in_a_row", state.non_finite_in_a_row);
  visit("bad_examples", state.bad_examples);
  visit("evaluated_at", state.evaluated_at);
  visit("evaluations_since_best", state.evaluations_since_best);
  visit("median_step_ms", state.result.median_step_ms);
  visit("examples_per_second", state.result.examples_per_second);
}

/// Those that a checkpoint may lack, which then are 0.
template <class State, class Visit>
void for_each_optional_member(State& state, Visit visit) {
  visit("examples", state.last.examples);
  visit("targets", state.last.targets);
  visit("skipped_steps", state.result.skipped_steps);
  visit("non_finite_steps", state.non_finite_steps);
  visit("input_ms", state.result.step_split_ms.input);
  visit("compute_ms", state.result.step_split_ms.compute);
  visit("communication_ms", state.result.step_split_ms.communication);
  visit("waiting_ms", state.result.step_split_ms.waiting);
}

void read(const Json& from, double& to) {
  to = from.is_null() ? std::nan("") : from.get<double>();
}

template <class T>
void read(const Json& from, T& to) {
  to = from.get<T>();
}

NamedLosses read_losses(const Json& from) {
  std::vector<std::string> names;
  std::vector<double> means;
  for (const auto& loss : from.items()) {
    names.push_back(loss.key());
    read(loss.value(), means.emplace_back());
  }
  return Losses::restore(std::move(names), means);
}

Json write_evaluation(const Evaluation& evaluation) {
  return {{"examples", evaluation.examples}, {"metrics", evaluation.metrics}};
}

Evaluation read_evaluation(const Json& from) {
  Evaluation evaluation{.examples = from.at("examples")};
  for (const auto& metric : from.at("metrics").items()) {
    read(metric.value(), evaluation.metrics[metric.key()]);
  }
  return evaluation;
}

}  // namespace

Json save_state(const FitState& state) {
  Json saved;
  const auto save = [&](const char* key, const auto& value) { saved[key] = value; };
  for_each_member(state, save);
  for_each_optional_member(state, save);
  const NamedLosses& losses = state.last.losses;
  for (const std::string& name : losses.names()) saved["losses"][name] = losses.at(name);
  if (state.step.span > 1) saved["span"] = state.step.span;
  if (!state.failure.empty()) saved["failure"] = state.failure;
  saved["position"] = state.position.numbers();
  if (const std::optional<Evaluation>& validation = state.result.validation) {
    saved["validation"] = write_evaluation(*validation);
  }
  if (const std::optional<Best>& best = state.result.best) {
    saved["best"] = {{"step", best->step},
                     {"value", best->value},
                     {"evaluation", write_evaluation(state.best_evaluation)}};
  }
  return saved;
}

void restore_state(const Json& saved, const data::Sampler& sampler, FitState& state) {
  for_each_member(state, [&](const char* key, auto& value) { read(saved.at(key), value); });
  for_each_optional_member(state, [&](const char* key, auto& value) {
    if (saved.contains(key)) read(saved.at(key), value);
  });
  if (saved.contains("losses")) state.last.losses = read_losses(saved.at("losses"));
  state.step.span = saved.value("span", 1);
  state.result.steps = state.step.number;
  state.position = sampler.position_from(saved.at("position").get<std::vector<std::int64_t>>());
  if (const auto found = saved.find("validation"); found != saved.end()) {
    state.result.validation = read_evaluation(*found);
  }
  if (const auto found = saved.find("best"); found != saved.end()) {
    state.result.best = Best{found->at("step"), found->at("value")};
    if (found->contains("evaluation")) {
      state.best_evaluation = read_evaluation(found->at("evaluation"));
    }
  }
}

}  // namespace lockstep
