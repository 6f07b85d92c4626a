#include <algorithm>
#include <cmath>
#include <optional>
#include <system_error>

#include <fmt/format.h>

#include <lockstep/io/arrays.hpp>
#include <lockstep/io/atomic_file.hpp>

#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/trained_model.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// Writes the answers that logits stand for, as a table that appears whole or not at all.
class CsvWriter {
 public:
  CsvWriter(const fs::path& path, models::Loss loss, const Shape& whole)
      : file_(path), loss_(loss), width_(whole.elements() / whole[0]) {
    if (loss == models::Loss::cross_entropy && whole.rank() != 2) {
      throw InputError(
          "this model gives several answers an example, which a CSV row cannot "
          "hold.\nGive --to a .npy file.");
    }
    file_.write(header());
  }

  void append(const TensorView& logits) {
    const std::span all(static_cast<const float*>(logits.data), logits.shape.elements());
    std::string text;
    for (std::size_t first = 0; first < all.size(); first += width_) {
      text += row(all.subspan(first, width_));
    }
    file_.write(text);
  }

  void commit() { file_.commit(); }

 private:
  std::string header() const {
    if (loss_ == models::Loss::cross_entropy) return "class,probability\n";
    const std::string name = loss_ == models::Loss::mse ? "value" : "probability";
    if (width_ == 1) return name + '\n';
    std::string text;
    for (std::size_t column = 0; column < width_; ++column) {
      text += fmt::format("{}_{}{}", name, column, column + 1 < width_ ? ',' : '\n');
    }
    return text;
  }

  std::string row(std::span<const float> logits) const {
    if (loss_ == models::Loss::cross_entropy) {
      const auto best = std::ranges::max_element(logits);
      double sum = 0;
      for (const float logit : logits) sum += std::exp(logit - *best);
      return fmt::format("{},{}\n", best - logits.begin(), static_cast<float>(1 / sum));
    }
    std::vector<float> values(logits.begin(), logits.end());
    if (loss_ == models::Loss::bce) {
      for (float& value : values) value = 1 / (1 + std::exp(-value));
    }
    return fmt::format("{}\n", fmt::join(values, ","));
  }

  io::AtomicFile file_;
  models::Loss loss_;
  std::size_t width_;
};

void check_destination(const Settings& settings) {
  const fs::path& to = settings.to;
  if (to.extension() != ".npy" && to.extension() != ".csv") {
    throw InputError(
        fmt::format("{}.\nGive --to FILE.npy for the logits, or FILE.csv for the answers.",
                    to.empty() ? "predict has no file to write"
                               : "predict cannot write the format of " + to.string()));
  }
  data::Paths inputs = settings.data;
  inputs.insert(inputs.end(), {settings.labels, settings.init, settings.model});
  for (const fs::path& input : inputs) {
    if (std::error_code ignored; fs::equivalent(to, input, ignored)) {
      throw InputError(fmt::format("--to {} would overwrite the input {}.\nGive --to another file.",
                                   to.string(), input.string()));
    }
  }
}

/// Rank 0 makes the writer once the first rows tell the shape of the whole.
template <class Writer, class Kind>
void predict_into(Predictor& predictor, const data::Dataset& dataset, const Settings& settings,
                  Kind kind) {
  std::optional<Writer> writer;
  predictor.predict(dataset, settings.batch_size, [&](const TensorMap& outputs) {
    const Tensor& logits = outputs.at("logits");
    if (!writer) writer.emplace(settings.to, kind, logits.shape().with(0, dataset->size()));
    writer->append(logits.view());
  });
  if (writer) writer->commit();
}

}  // namespace

void predict(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const Settings& settings = model.settings();
  check_destination(settings);
  const data::Dataset dataset = open_for_prediction(model.resolved());
  Predictor predictor = model.load(dataset->fields().front().shape);
  if (settings.to.extension() == ".npy") {
    predict_into<io::NpyWriter>(predictor, dataset, settings, DType::f32);
  } else {
    predict_into<CsvWriter>(predictor, dataset, settings, named(losses, settings.loss).value);
  }
  if (communicator.rank() == 0) {
    print_result(fmt::format("wrote {} row{} to {}\n", dataset->size(),
                             dataset->size() == 1 ? "" : "s", settings.to.string()));
  }
}

}  // namespace lockstep::app
