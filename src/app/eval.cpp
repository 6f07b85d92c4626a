#include <nlohmann/json.hpp>

#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/trained_model.hpp"

namespace lockstep::app {

void eval(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const data::Dataset dataset =
      open_for_evaluation(model.resolved(), communicator, model.encoding());
  Predictor predictor = model.load(*dataset);
  const Evaluation evaluation = predictor.evaluate(dataset, model.settings().batch_size);

  nlohmann::ordered_json result{{"examples", evaluation.examples}, {"loss", nullptr}};
  for (const auto& [name, value] : evaluation.metrics) result[name] = value;
  if (communicator.rank() == 0) print_result(result.dump() + '\n');
}

}  // namespace lockstep::app
