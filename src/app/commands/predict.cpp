// The command `predict`, which writes a row for each example: the model's outputs to a .npy file,
// or classes, probabilities and values to a .csv file.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <lockstep/io/arrays.hpp>
#include <lockstep/io/atomic_file.hpp>

#include "app/commands.hpp"
#include "app/data/data.hpp"
#include "core/fail.hpp"
#include "data/preprocessor.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// Whether the text is a number with a sign, such as -5, +1.5e3 or -1,5.
bool is_signed_number(std::string_view text) {
  std::string digits(text.substr(1));
  std::ranges::replace(digits, ',', '.');
  double value = 0;
  const char* const last = digits.data() + digits.size();
  return (text[0] == '-' || text[0] == '+') && digits.find_first_of("0123456789.") == 0 &&
         std::from_chars(digits.data(), last, value).ptr == last;
}

/// An f32 is too coarse for labels whose mean is much larger than their spread, such as timestamps.
DType prediction_type(const OutputSchema& schema) {
  const auto is_large = [](const data::Target& target) {
    return std::abs(target.offset) > 256 * target.scale;
  };
  return std::ranges::any_of(schema.encoding.targets, is_large) ? DType::f64 : DType::f32;
}

/// A logit of minus infinity just rules its class out. Any other value that is not finite makes the
/// row useless.
bool is_valid_prediction(std::span<const float> row, models::Loss loss) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (loss != models::Loss::cross_entropy) return std::ranges::all_of(row, is_finite);
  return std::ranges::any_of(row, is_finite) &&
         std::ranges::all_of(row, [](float logit) { return logit < INFINITY; });
}

/// Returns the shape of these outputs in the file. A field of values gets the stored targets'
/// shape.
Shape shape_as_stored(const Shape& logits, const OutputSchema& schema) {
  const std::optional<data::LabelField>& field = schema.encoding.field;
  if (!field || schema.loss == models::Loss::cross_entropy) return logits;
  // A model of the user's may have outputs that mean something else.
  const Shape stored = field->stored.prepend(logits[0]);
  return stored.elements() == logits.elements() ? stored : logits;
}

/// Returns a batch's outputs in the labels' own units and layout. `first` counts the examples
/// before it.
Tensor checked_rows(const Tensor& logits, const OutputSchema& schema, std::int64_t first) {
  const Tensor outputs = logits.to(DType::f32);
  Tensor answers(DType::f64, shape_as_stored(logits.shape(), schema));
  const std::int64_t count = logits.shape()[0];
  const std::size_t width = logits.shape().elements() / count;
  for (std::int64_t row = 0; row < count; ++row) {
    data::restore_targets(schema.encoding, outputs.values<float>().subspan(row * width, width),
                          answers.values<double>().subspan(row * width, width));
  }
  Tensor rows = answers.to(DType::f32);
  for (std::int64_t row = 0; row < count; ++row) {
    if (is_valid_prediction(rows.values<float>().subspan(row * width, width), schema.loss))
      continue;
    reject(
        "the model's output for row {} is not finite, so no file was written.\nLook in that "
        "example for a number far outside the range of the training data.",
        first + row + 1);
  }
  return prediction_type(schema) == DType::f64 ? std::move(answers) : std::move(rows);
}

/// Writes predictions as CSV, to a file that appears whole or not at all.
class CsvWriter {
 public:
  /// `whole` is the shape of the outputs for all examples together.
  CsvWriter(const fs::path& path, const Shape& whole, OutputSchema schema)
      : file_(path), schema_(std::move(schema)), width_(whole.elements() / whole[0]) {
    if (schema_.loss == models::Loss::cross_entropy && whole.rank() != 2) {
      reject(
          "this model gives several answers an example, which a CSV row cannot hold.\nGive --to a "
          ".npy file.");
    }
    std::vector<std::string> names;
    if (schema_.annotated) names = schema_.annotated->annotation_names();
    std::set<std::string> taken(names.begin(), names.end());
    for (std::string& name : column_names()) {
      // The true label may be among the kept columns.
      while (!taken.insert(name).second) name.insert(0, "predicted_");
      names.push_back(name);
    }
    std::ranges::transform(names, names.begin(), csv_cell);
    file_.write(fmt::format("{}\n", fmt::join(names, ",")));
  }

  void append(const Tensor& rows) {
    const std::size_t count = rows.shape().elements();
    std::string text;
    for (std::size_t first = 0; first < count; first += width_, ++example_) {
      if (schema_.annotated) {
        for (const std::string& kept : schema_.annotated->annotations(example_))
          text += csv_cell(kept) + ',';
      }
      text +=
          rows.dtype() == DType::f64
              ? fmt::format("{}\n", fmt::join(rows.values<double>().subspan(first, width_), ","))
              : format_row(rows.values<float>().subspan(first, width_));
    }
    file_.write(text);
  }

  void commit() { file_.commit(); }

 private:
  std::vector<std::string> column_names() const {
    std::vector<std::string> names;
    if (schema_.loss == models::Loss::cross_entropy) {
      names = {"class", "probability"};
      for (std::size_t column = 0; column < width_; ++column) {
        names.push_back("probability_" + schema_.name_of(column));
      }
      return names;
    }
    const std::vector<data::Target>& targets = schema_.encoding.targets;
    const std::string kind = is_regression(schema_.loss) ? "value" : "probability";
    for (std::size_t column = 0; column < width_; ++column) {
      if (targets.size() == width_ && !targets[column].name.empty()) {
        names.push_back(targets[column].name);
      } else {
        names.push_back(width_ == 1 ? kind : fmt::format("{}_{}", kind, column));
      }
    }
    return names;
  }

  std::string format_row(std::span<const float> row) const {
    std::vector<float> values(row.begin(), row.end());
    if (schema_.loss == models::Loss::cross_entropy) {
      const std::size_t best = std::ranges::max_element(row) - row.begin();
      double sum = 0;
      for (float& value : values) {
        value = std::exp(value - row[best]);
        sum += value;
      }
      for (float& value : values) value = static_cast<float>(value / sum);
      return fmt::format("{},{},{}\n", csv_cell(schema_.name_of(best)), values[best],
                         fmt::join(values, ","));
    }
    if (schema_.loss == models::Loss::bce) {
      for (float& value : values) value = 1 / (1 + std::exp(-value));
    }
    return fmt::format("{}\n", fmt::join(values, ","));
  }

  io::AtomicFile file_;
  OutputSchema schema_;
  std::size_t width_;
  std::int64_t example_ = 0;
};

void check_destination(const Settings& settings) {
  const fs::path& to = settings.to;
  if (to.extension() != ".npy" && to.extension() != ".csv") {
    reject("{}.\nGive --to FILE.npy for the logits, or FILE.csv for the answers.",
           to.empty() ? "predict has no file to write"
                      : "predict cannot write the format of " + to.string());
  }
  if (to.extension() == ".npy" && !settings.keep_columns.empty()) {
    reject("a .npy file cannot hold --keep-columns.\nGive --to FILE.csv.");
  }
}

}  // namespace

std::string csv_cell(std::string_view text) {
  // A spreadsheet may trim leading spaces before it looks for a formula.
  const std::string_view word = text.substr(std::min(text.find_first_not_of(' '), text.size()));
  const bool is_formula = word.find_first_of("=+-@\t\r\n") == 0 && !is_signed_number(word);
  std::string cell = is_formula ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  // Some spreadsheets split at semicolons and tabs too.
  return text.find_first_of(",;\t\"\r\n") == std::string_view::npos ? cell : '"' + cell + '"';
}

void predict(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const Settings& settings = model.settings();
  check_destination(settings);
  if (communicator.rank() == 0) {
    refuse_to_replace_input("--to", settings.to, settings, model.choice().run_inputs);
  }
  const PredictionInputs inputs =
      open_for_prediction(model.resolved(), communicator, model.encoding());
  const std::int64_t rows = inputs.dataset->size();
  Predictor predictor = model.load(*inputs.dataset);

  OutputSchema schema = model.schema(*inputs.dataset);
  schema.annotated = inputs.annotated;

  // Only rank 0 gets outputs. It opens the file once the first rows show the shape of an output.
  std::optional<CsvWriter> csv;
  std::optional<io::NpyWriter> npy;
  std::int64_t written = 0;
  predictor.predict(inputs.dataset, settings.batch_size, [&](const TensorMap& outputs) {
    const Tensor& logits = logits_in(outputs);
    const Shape whole = shape_as_stored(logits.shape(), schema).with(0, rows);
    if (!csv && settings.to.extension() == ".csv") csv.emplace(settings.to, whole, schema);
    if (!csv && !npy) npy.emplace(settings.to, prediction_type(schema), whole);
    const Tensor checked = checked_rows(logits, schema, written);
    if (csv) csv->append(checked);
    if (npy) npy->append(checked.view());
    written += logits.shape()[0];
  });
  if (communicator.rank() != 0) return;
  if (csv) csv->commit();
  if (npy) npy->commit();
  give_result(line, fmt::format("wrote {} row{} to {}\n", rows, rows == 1 ? "" : "s",
                                settings.to.string()));
}

}  // namespace lockstep::app
