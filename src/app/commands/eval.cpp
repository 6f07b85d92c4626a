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
  void add_flag(std::size_t output, float logit, float label) {
    const bool is_member = label > 0.5F;
    if (is_member) ++at(output, labelled);
    if (logit > 0) ++at(output, predicted);
    if (logit > 0 && is_member) ++at(output, correct);
  }

  void add_value(std::size_t output, float value, float label) {
    ++at(output, labelled);
    at(output, absolute_error) += std::abs(value - label);
  }

 private:
  std::vector<double> sums_;
};

/// How the numbers that a model gives for an example belong to the classes, labels or channels.
struct OutputGrid {
  /// It is 0 if they cannot be scored one by one, as a language model's cannot.
  std::int64_t outputs = 0;
  /// The points of a field, or else 1.
  std::int64_t points = 1;
  bool has_outputs_last = false;

  std::int64_t index(std::int64_t output, std::int64_t point) const {
    return has_outputs_last ? point * outputs + output : output * points + point;
  }
};

OutputGrid grid_of_classes(const Shape& logits, const data::Field& label, bool is_field) {
  if (label.dtype != DType::i32 || (label.shape.rank() > 0 && !is_field)) return {};
  const std::int64_t points = label.shape.elements();
  const std::int64_t outputs = logits.elements() / points;
  if (label.classes == 0 || outputs < label.classes || outputs * points != logits.elements())
    return {};
  const bool has_classes_first =
      logits[0] == outputs && squeezed(logits.slice(1, logits.rank())) == squeezed(label.shape);
  return {outputs, points, is_field && !has_classes_first};
}

/// A model of the user's may have a loss of its own, and outputs that mean something else.
OutputGrid grid_of(const Shape& logits, const data::Field& label, const OutputSchema& schema) {
  const std::optional<data::LabelField>& field = schema.encoding.field;
  if (schema.loss == models::Loss::cross_entropy) {
    return grid_of_classes(logits, label, field.has_value());
  }
  const std::int64_t elements = label.shape.elements();
  if (label.dtype != DType::f32 || logits.elements() != elements) return {};
  const bool is_bce = schema.loss == models::Loss::bce;
  if (!field) {
    return {label.shape.rank() == 1 && (is_bce || schema.encoding.targets.size() > 1) ? elements
                                                                                      : 0};
  }
  if (field->channels == elements || (field->channels == 1 && !is_bce)) return {};
  return {field->channels, elements / field->channels};
}

void add_classes(Totals& totals, const OutputGrid& grid, std::span<const float> logits,
                 const std::int32_t* labels) {
  std::vector<float> of_point(grid.outputs);
  for (std::int64_t point = 0; point < grid.points; ++point) {
    for (std::int64_t output = 0; output < grid.outputs; ++output) {
      of_point[output] = logits[grid.index(output, point)];
    }
    totals.add_class(of_point, labels[point]);
  }
}

void add_batch(Totals& totals, models::Loss loss, const OutputGrid& grid,
               std::span<const float> logits, const data::Batch& batch) {
  const std::size_t width = grid.outputs * grid.points;
  const void* const labels = batch.fields.back().data;
  if (loss == models::Loss::cross_entropy) {
    for (std::size_t example = 0; example < batch.ids.size(); ++example) {
      add_classes(totals, grid, logits.subspan(example * width, width),
                  static_cast<const std::int32_t*>(labels) + example * grid.points);
    }
    return;
  }
  for (std::size_t index = 0; index < logits.size(); ++index) {
    const float label = static_cast<const float*>(labels)[index];
    // A mask has left it out.
    if (std::isnan(label)) continue;
    const std::size_t output = index % width / grid.points;
    if (loss == models::Loss::bce) {
      totals.add_flag(output, logits[index], label);
    } else {
      totals.add_value(output, logits[index], label);
    }
  }
}

/// A ratio over zero examples is NaN, which JSON shows as null.
OrderedJson scores_of(Totals& totals, std::size_t output, const OutputSchema& schema) {
  const double examples = totals.at(output, Totals::labelled);
  if (is_regression(schema.loss)) {
    const std::vector<data::Target>& units = schema.encoding.targets;
    const double scale = units.empty() ? 1 : units[std::min(output, units.size() - 1)].scale;
    return {{"mae", scale * totals.at(output, Totals::absolute_error) / examples}};
  }
  const double correct = totals.at(output, Totals::correct);
  const double predicted = totals.at(output, Totals::predicted);
  OrderedJson scores{{"examples", static_cast<std::int64_t>(examples)},
                     {"recall", correct / examples},
                     {"precision", correct / predicted}};
  if (schema.encoding.field) scores["iou"] = correct / (examples + predicted - correct);
  return scores;
}

/// Returns an object with "classes", which has the examples, recall and precision of each class.
/// For several label columns or channels of values it has "labels", with the mae of each. For other
/// models it is empty. All ranks call it together.
OrderedJson score_outputs(Communicator& communicator, Predictor& predictor,
                          const data::Dataset& dataset, std::int64_t batch_size,
                          const OutputSchema& schema) {
  const OutputGrid grid = grid_of(predictor.output_shape("logits").value_or(Shape{0}),
                                  dataset->fields().back(), schema);
  const std::int64_t outputs = grid.outputs;
  if (outputs == 0) return OrderedJson::object();

  Totals totals(outputs);
  predictor.for_each_batch(
      dataset, batch_size, [&](const data::Batch& batch, const TensorMap& results) {
        add_batch(totals, schema.loss, grid, results.at("logits").values<float>(), batch);
      });
  totals.all_reduce(communicator);
  // Inserting by key would search all earlier names, which is slow with many classes.
  OrderedJson::object_t scores;
  scores.reserve(outputs);
  for (std::int64_t output = 0; output < outputs; ++output) {
    scores.emplace_back(schema.name_of(output), scores_of(totals, output, schema));
  }
  return {{is_regression(schema.loss) ? "labels" : "classes", std::move(scores)}};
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
  give_result(
      line,
      result.dump(-1, ' ', /*ensure_ascii=*/true, OrderedJson::error_handler_t::replace) + '\n');
}

}  // namespace lockstep::app
