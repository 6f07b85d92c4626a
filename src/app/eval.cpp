#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/saved_run.hpp"
#include "app/trained_model.hpp"

namespace lockstep::app {
namespace {

/// Of more or fewer examples, --val-split draws another share, and most of that was trained on.
void require_same_share(const CommandLine& line, const Resolved& resolved, std::int64_t examples) {
  const Settings& settings = resolved.settings;
  if (line.run.empty() || settings.val_split == 0 || settings.language_model ||
      resolved.was_given("data") || resolved.was_given("val-split")) {
    return;
  }
  const std::int64_t held_out = read_run(line.run).validated.value_or(examples);
  if (examples == held_out) return;
  throw InputError(fmt::format(
      "the data of {} has changed, or some is on other hosts: the held-out examples were {}, and "
      "would now be {}.\nLaunch this where all its files are, or give other examples with --data.",
      line.run.string(), held_out, examples));
}

}  // namespace

void eval(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const data::Dataset dataset =
      open_for_evaluation(model.resolved(), communicator, model.encoding());
  Predictor predictor = model.load(*dataset);
  const Evaluation evaluation = predictor.evaluate(dataset, model.settings().batch_size);
  require_same_share(line, model.resolved(), evaluation.examples);

  nlohmann::ordered_json result{{"examples", evaluation.examples}, {"loss", nullptr}};
  for (const auto& [name, value] : evaluation.metrics) result[name] = value;
  if (communicator.rank() == 0) print_result(result.dump() + '\n');
}

}  // namespace lockstep::app
