#include "app/data/answers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <lockstep/core/error.hpp>
#include <lockstep/io/arrays.hpp>

#include "data/preprocessor.hpp"
#include "io/atomic_file.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// Such as -5, +1.5e3 or -1,5.
bool is_signed_number(std::string_view text) {
  std::string digits(text.substr(1));
  std::ranges::replace(digits, ',', '.');
  double value = 0;
  const char* const last = digits.data() + digits.size();
  return (text[0] == '-' || text[0] == '+') && digits.find_first_of("0123456789.") == 0 &&
         std::from_chars(digits.data(), last, value).ptr == last;
}

/// An f32 is too coarse for labels that are large beside their spread, such as times.
DType answer_type(const Meaning& meaning) {
  const auto is_large = [](const data::Target& target) {
    return std::abs(target.offset) > 256 * target.scale;
  };
  return std::ranges::any_of(meaning.encoding.targets, is_large) ? DType::f64 : DType::f32;
}

/// Rows of outputs in the labels' own units.
Tensor in_units(const Tensor& outputs, const Meaning& meaning) {
  const std::vector<data::Target>& targets = meaning.encoding.targets;
  if (targets.empty()) return outputs.to(DType::f32);
  Tensor wide = outputs.to(DType::f64);
  const std::span<double> values = wide.values<double>();
  for (std::size_t index = 0; index < values.size(); ++index) {
    const data::Target& target = targets[index % targets.size()];
    values[index] = target.offset + target.scale * values[index];
  }
  return wide.to(answer_type(meaning));
}

/// Minus infinity rules a class out. Any other number that is not finite leaves no answer.
bool is_answer(std::span<const float> row, models::Loss loss) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (loss != models::Loss::cross_entropy) return std::ranges::all_of(row, is_finite);
  return std::ranges::any_of(row, is_finite) &&
         std::ranges::all_of(row, [](float logit) { return logit < INFINITY; });
}

/// A batch's outputs in the labels' own units and layout. `first` counts the examples before it.
Tensor checked_rows(const Tensor& logits, const Meaning& meaning, std::int64_t first) {
  Tensor answers = in_units(logits, meaning);
  Tensor outputs = answers.to(DType::f32);
  Tensor rows(DType::f32, logits.shape());
  const std::int64_t count = rows.shape()[0];
  const std::size_t width = rows.shape().elements() / count;
  for (std::int64_t row = 0; row < count; ++row) {
    const std::span<float> values = rows.values<float>().subspan(row * width, width);
    data::restore_layout(meaning.encoding, outputs.values<float>().subspan(row * width, width),
                         values);
    if (is_answer(values, meaning.loss)) continue;
    throw InputError(
        fmt::format("the model's output for row {} is not finite, so no file was written.\nLook in "
                    "that example "
                    "for a number far outside the range of the training data.",
                    first + row + 1));
  }
  // Only a table's labels have units, and those have no layout.
  return answers.dtype() == DType::f64 ? std::move(answers) : std::move(rows);
}

class ArrayWriter final : public AnswerWriter {
 public:
  ArrayWriter(const fs::path& path, const Shape& whole, Meaning meaning)
      : file_(path, answer_type(meaning), whole), meaning_(std::move(meaning)) {}

  void append(const Tensor& logits) override {
    file_.append(checked_rows(logits, meaning_, example_).view());
    example_ += logits.shape()[0];
  }

  void commit() override { file_.commit(); }

 private:
  io::NpyWriter file_;
  Meaning meaning_;
  std::int64_t example_ = 0;
};

class CsvWriter final : public AnswerWriter {
 public:
  CsvWriter(const fs::path& path, const Shape& whole, Meaning meaning)
      : file_(path), meaning_(std::move(meaning)), width_(whole.elements() / whole[0]) {
    if (meaning_.loss == models::Loss::cross_entropy && whole.rank() != 2) {
      throw InputError(
          "this model gives several answers an example, which a CSV row cannot "
          "hold.\nGive --to a .npy file.");
    }
    std::vector<std::string> names;
    if (meaning_.annotated) names = meaning_.annotated->annotation_names();
    std::set<std::string> taken(names.begin(), names.end());
    for (std::string& name : answer_names()) {
      // The true label may be among the kept columns.
      while (!taken.insert(name).second) name.insert(0, "predicted_");
      names.push_back(name);
    }
    std::ranges::transform(names, names.begin(), csv_cell);
    file_.write(fmt::format("{}\n", fmt::join(names, ",")));
  }

  void append(const Tensor& logits) override {
    const Tensor rows = checked_rows(logits, meaning_, example_);
    const std::size_t count = rows.shape().elements();
    std::string text;
    for (std::size_t first = 0; first < count; first += width_, ++example_) {
      if (meaning_.annotated) {
        for (const std::string& kept : meaning_.annotated->annotations(example_))
          text += csv_cell(kept) + ',';
      }
      text +=
          rows.dtype() == DType::f64
              ? fmt::format("{}\n", fmt::join(rows.values<double>().subspan(first, width_), ","))
              : answer(rows.values<float>().subspan(first, width_));
    }
    file_.write(text);
  }

  void commit() override { file_.commit(); }

 private:
  std::vector<std::string> answer_names() const {
    std::vector<std::string> names;
    if (meaning_.loss == models::Loss::cross_entropy) {
      names = {"class", "probability"};
      for (std::size_t column = 0; column < width_; ++column) {
        names.push_back("probability_" + meaning_.name_of(column));
      }
      return names;
    }
    const std::vector<data::Target>& targets = meaning_.encoding.targets;
    const std::string kind = meaning_.loss == models::Loss::mse ? "value" : "probability";
    for (std::size_t column = 0; column < width_; ++column) {
      if (targets.size() == width_) {
        names.push_back(targets[column].name);
      } else {
        names.push_back(width_ == 1 ? kind : fmt::format("{}_{}", kind, column));
      }
    }
    return names;
  }

  std::string answer(std::span<const float> row) const {
    std::vector<float> values(row.begin(), row.end());
    if (meaning_.loss == models::Loss::cross_entropy) {
      const std::size_t best = std::ranges::max_element(row) - row.begin();
      double sum = 0;
      for (float& value : values) {
        value = std::exp(value - row[best]);
        sum += value;
      }
      for (float& value : values) value = static_cast<float>(value / sum);
      return fmt::format("{},{},{}\n", csv_cell(meaning_.name_of(best)), values[best],
                         fmt::join(values, ","));
    }
    if (meaning_.loss == models::Loss::bce) {
      for (float& value : values) value = 1 / (1 + std::exp(-value));
    }
    return fmt::format("{}\n", fmt::join(values, ","));
  }

  io::AtomicFile file_;
  Meaning meaning_;
  std::size_t width_;
  std::int64_t example_ = 0;
};

}  // namespace

std::string Meaning::name_of(std::size_t output) const {
  if (output < encoding.classes.size()) return encoding.classes[output];
  return output < encoding.targets.size() ? encoding.targets[output].name : std::to_string(output);
}

std::unique_ptr<AnswerWriter> make_writer(const fs::path& path, const Shape& whole,
                                          Meaning meaning) {
  if (path.extension() == ".csv")
    return std::make_unique<CsvWriter>(path, whole, std::move(meaning));
  return std::make_unique<ArrayWriter>(path, whole, std::move(meaning));
}

std::string csv_cell(std::string_view text) {
  // A spreadsheet may trim the spaces first.
  const std::string_view word = text.substr(std::min(text.find_first_not_of(' '), text.size()));
  const bool is_formula = word.find_first_of("=+-@\t\r\n") == 0 && !is_signed_number(word);
  std::string cell = is_formula ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  // Some spreadsheets split at semicolons and tabs too.
  return text.find_first_of(",;\t\"\r\n") == std::string_view::npos ? cell : '"' + cell + '"';
}

}  // namespace lockstep::app
