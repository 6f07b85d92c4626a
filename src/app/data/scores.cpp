#include "app/data/scores.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

namespace lockstep::app {
namespace {

using Json = nlohmann::ordered_json;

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

  /// Under bce, each output says whether the example is in a class of its own.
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

/// How many outputs an example has that can be scored one by one. A language model has none.
std::int64_t count_outputs(const data::Field& label, const Meaning& meaning) {
  if (meaning.loss == models::Loss::cross_entropy) {
    return label.dtype == DType::i32 && label.shape.rank() == 0 ? label.classes : 0;
  }
  if (label.dtype != DType::f32 || label.shape.rank() != 1) return 0;
  return meaning.loss == models::Loss::bce || meaning.encoding.targets.size() > 1 ? label.shape[0]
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

/// A ratio of no examples is NaN, which JSON shows as null.
Json scores_of(Totals& totals, std::size_t output, const Meaning& meaning) {
  const double examples = totals.at(output, Totals::labelled);
  if (meaning.loss == models::Loss::mse) {
    const double scale = meaning.encoding.targets[output].scale;
    return {{"mae", scale * totals.at(output, Totals::absolute_error) / examples}};
  }
  const double correct = totals.at(output, Totals::correct);
  return {{"examples", static_cast<std::int64_t>(examples)},
          {"recall", correct / examples},
          {"precision", correct / totals.at(output, Totals::predicted)}};
}

}  // namespace

Json score_outputs(Communicator& communicator, Predictor& predictor, const data::Dataset& dataset,
                   std::int64_t batch_size, const Meaning& meaning) {
  const data::Field& label = dataset->fields().back();
  // A model of the user's may have a loss of its own, and outputs that mean something else.
  const std::int64_t outputs = predictor.output_shape("logits").value_or(Shape{0}).elements();
  const std::int64_t labels = count_outputs(label, meaning);
  const bool has_classes = meaning.loss == models::Loss::cross_entropy;
  if (labels == 0 || (has_classes ? outputs < labels : outputs != labels)) return Json::object();

  Totals totals(outputs);
  predictor.for_each_batch(
      dataset, batch_size, [&](const data::Batch& batch, const TensorMap& results) {
        add_batch(totals, meaning.loss, results.at("logits").values<float>(), batch);
      });
  totals.all_reduce(communicator);
  // Appending spares the search for each name among those before it.
  Json::object_t scores;
  scores.reserve(outputs);
  for (std::int64_t output = 0; output < outputs; ++output) {
    scores.emplace_back(meaning.name_of(output), scores_of(totals, output, meaning));
  }
  return {{meaning.loss == models::Loss::mse ? "labels" : "classes", std::move(scores)}};
}

}  // namespace lockstep::app
