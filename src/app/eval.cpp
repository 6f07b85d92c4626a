#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/trained_model.hpp"

namespace lockstep::app {

void eval(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const data::Dataset dataset =
      open_for_evaluation(model.resolved(), !model.resolved().was_given("data"));
  if (!dataset) {
    throw InputError(
        fmt::format("the run {} had no validation set.\nGive one with --data.", line.run.string()));
  }
  Predictor predictor = model.load(dataset->fields().front().shape);
  const Evaluation evaluation = predictor.evaluate(dataset, model.settings().batch_size);

  nlohmann::ordered_json result{{"examples", evaluation.examples}, {"loss", nullptr}};
  for (const auto& [name, value] : evaluation.metrics) result[name] = value;
  if (communicator.rank() == 0) print_result(result.dump() + '\n');
}

}  // namespace lockstep::app
