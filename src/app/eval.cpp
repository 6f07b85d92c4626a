#include <nlohmann/json.hpp>

#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/data/outputs.hpp"
#include "app/data/scores.hpp"
#include "app/trained_model.hpp"

namespace lockstep::app {
namespace {

using Json = nlohmann::ordered_json;

/// Throws InputError if they are meant to be the run's validation set, and are not.
data::Dataset open_examples(Communicator& communicator, const ModelChoice& choice) {
  const Resolved& resolved = choice.resolved;
  data::Dataset dataset = open_for_evaluation(resolved, communicator, choice.history);
  if (!choice.split) return dataset;
  // Another --context cuts the same text into other examples.
  Resolved as_trained = resolved;
  if (resolved.settings.language_model) {
    as_trained.language.context = choice.history.encoding->input.elements();
  }
  const bool is_as_trained = as_trained.language.context == resolved.language.context;
  choice.split->require_same(
      communicator, resolved.settings,
      is_as_trained ? *dataset : *open_for_evaluation(as_trained, communicator, choice.history));
  return dataset;
}

}  // namespace

void eval(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const data::Dataset dataset = open_examples(communicator, model.choice());
  Predictor predictor = model.load(*dataset);
  const std::int64_t batch_size = model.settings().batch_size;
  const Evaluation evaluation = predictor.evaluate(dataset, batch_size);

  Json result{{"examples", evaluation.examples}, {"loss", nullptr}};
  for (const auto& [name, value] : evaluation.metrics) result[name] = value;
  result.update(
      score_outputs(communicator, predictor, dataset, batch_size, model.meaning(*dataset)));
  if (communicator.rank() != 0) return;
  // In ASCII, no character of a class's name can command a terminal.
  print_result(result.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n');
}

}  // namespace lockstep::app
