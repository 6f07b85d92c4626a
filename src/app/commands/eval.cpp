// The command `eval`, which prints the model's own metrics and the scores of each class or label.
#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "app/commands.hpp"
#include "app/data/data.hpp"

namespace lockstep::app {
namespace {

using OrderedJson = nlohmann::ordered_json;

/// Sums over the examples, for each of a model's outputs.
class Totals {
 public:
  enum Kind : std::uint8_t { labelled, predicted, correct, absolute_error, kinds };

  explicit Totals(std::int64_t outputs) : sums_(outputs * kinds) {}

  double& at(std::size_t output, Kind kind) { return sums_.at(output * kinds + kind); }
  void all_reduce(Communicator& communicator) { communicator.all_reduce(sums_); }

  void add_class(std::span<const float> logits, std::int32_t label) {
    if (label < 0) return;
    ++at(label, labelled);
    if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) return;
    const std::int64_t best = std::ranges::max_element(logits) - logits.begin();
    ++at(best, predicted);
    if (best == label) ++at(best, correct);
  }

  /// With --loss bce, each output is a yes or no for one class.
  void add_flags(std::span<const float> logits, const float* labels) {
    for (std::size_t output = 0; output < logits.size(); ++output) {
      const bool is_member = labels[output] > 0.5F;
      if (is_member) ++at(output, labelled);
      if (logits[output] > 0) ++at(output, predicted);
      if (logits[output] > 0 && is_member) ++at(output, correct);
    }
  }

  void add_values(std::span<const float> values, const float* labels) {
    for (std::size_t output = 0; output < values.size(); ++output) {
      ++at(output, labelled);
      at(output, absolute_error) += std::abs(values[output] - labels[output]);
    }
  }

 private:
  std::vector<double> sums_;
};

/// Counts the outputs of an example that can be scored one by one. A language model has none.
std::int64_t count_outputs(const data::Field& label, const OutputSchema& schema) {
  if (schema.loss == models::Loss::cross_entropy) {
    return label.dtype == DType::i32 && label.shape.rank() == 0 ? label.classes : 0;
  }
  if (label.dtype != DType::f32 || label.shape.rank() != 1) return 0;
  return schema.loss == models::Loss::bce || schema.encoding.targets.size() > 1 ? label.shape[0]
                                                                                : 0;
}

void add_batch(Totals& totals, models::Loss loss, std::span<const float> logits,
               const data::Batch& batch) {
  const std::size_t width = logits.size() / batch.ids.size();
  const void* const labels = batch.fields.back().data;
  for (std::size_t example = 0; example < batch.ids.size(); ++example) {
    const std::span<const float> row = logits.subspan(example * width, width);
    if (loss == models::Loss::cross_entropy) {
      totals.add_class(row, static_cast<const std::int32_t*>(labels)[example]);
    } else if (loss == models::Loss::bce) {
      totals.add_flags(row, static_cast<const float*>(labels) + example * width);
    } else {
      totals.add_values(row, static_cast<const float*>(labels) + example * width);
    }
  }
}

/// A ratio over zero examples is NaN, which JSON shows as null.
OrderedJson scores_of(Totals& totals, std::size_t output, const OutputSchema& schema) {
  const double examples = totals.at(output, Totals::labelled);
  if (schema.loss == models::Loss::mse) {
    const double scale = schema.encoding.targets[output].scale;
    return {{"mae", scale * totals.at(output, Totals::absolute_error) / examples}};
  }
  const double correct = totals.at(output, Totals::correct);
  return {{"examples", static_cast<std::int64_t>(examples)},
          {"recall", correct / examples},
          {"precision", correct / totals.at(output, Totals::predicted)}};
}

/// Returns an object with "classes", which has the examples, recall and precision of each class.
/// With --loss mse and several label columns it has "labels", with the mae of each. For other
/// models it is empty. All ranks call it together.
OrderedJson score_outputs(Communicator& communicator, Predictor& predictor,
                          const data::Dataset& dataset, std::int64_t batch_size,
                          const OutputSchema& schema) {
  const data::Field& label = dataset->fields().back();
  // A model of the user's may have a loss of its own, and outputs that mean something else.
  const std::int64_t outputs = predictor.output_shape("logits").value_or(Shape{0}).elements();
  const std::int64_t labels = count_outputs(label, schema);
  const bool has_classes = schema.loss == models::Loss::cross_entropy;
  if (labels == 0 || (has_classes ? outputs < labels : outputs != labels))
    return OrderedJson::object();

  Totals totals(outputs);
  predictor.for_each_batch(
      dataset, batch_size, [&](const data::Batch& batch, const TensorMap& results) {
        add_batch(totals, schema.loss, results.at("logits").values<float>(), batch);
      });
  totals.all_reduce(communicator);
  // Inserting by key would search all earlier names, which is slow with many classes.
  OrderedJson::object_t scores;
  scores.reserve(outputs);
  for (std::int64_t output = 0; output < outputs; ++output) {
    scores.emplace_back(schema.name_of(output), scores_of(totals, output, schema));
  }
  return {{schema.loss == models::Loss::mse ? "labels" : "classes", std::move(scores)}};
}

/// Opens the examples to score. Throws InputError if they should be the run's validation set, and
/// are not.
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

  OrderedJson result{{"examples", evaluation.examples}, {"loss", nullptr}};
  for (const auto& [name, value] : evaluation.metrics) result[name] = value;
  result.update(
      score_outputs(communicator, predictor, dataset, batch_size, model.schema(*dataset)));
  if (communicator.rank() != 0) return;
  // The JSON is ASCII, so that no class name can send control characters to a terminal.
  print_result(result.dump(-1, ' ', /*ensure_ascii=*/true, OrderedJson::error_handler_t::replace) +
               '\n');
}

}  // namespace lockstep::app
