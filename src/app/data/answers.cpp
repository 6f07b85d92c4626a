#include "app/data/answers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <lockstep/core/error.hpp>
#include <lockstep/io/arrays.hpp>
#include <lockstep/io/atomic_file.hpp>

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

/// Puts rows of outputs back into the labels' own units.
void restore_units(std::span<float> values, std::span<const data::Target> targets) {
  for (std::size_t index = 0; !targets.empty() && index < values.size(); ++index) {
    const data::Target& target = targets[index % targets.size()];
    values[index] = static_cast<float>(target.offset + target.scale * values[index]);
  }
}

class ArrayWriter final : public AnswerWriter {
 public:
  ArrayWriter(const fs::path& path, const Shape& whole, std::vector<data::Target> targets)
      : file_(path, DType::f32, whole), targets_(std::move(targets)) {}

  void append(const Tensor& logits) override {
    Tensor rows = logits.to(DType::f32);
    restore_units(rows.values<float>(), targets_);
    file_.append(rows.view());
  }

  void commit() override { file_.commit(); }

 private:
  io::NpyWriter file_;
  std::vector<data::Target> targets_;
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
    for (std::string& name : answer_names()) {
      // The true label may be among the kept columns.
      while (std::ranges::count(names, name) > 0) name.insert(0, "predicted_");
      names.push_back(name);
    }
    std::ranges::transform(names, names.begin(), csv_cell);
    file_.write(fmt::format("{}\n", fmt::join(names, ",")));
  }

  void append(const Tensor& logits) override {
    const std::span<const float> all = logits.values<float>();
    std::string text;
    for (std::size_t first = 0; first < all.size(); first += width_, ++example_) {
      if (meaning_.annotated) {
        for (const std::string& kept : meaning_.annotated->annotations(example_))
          text += csv_cell(kept) + ',';
      }
      text += answer(all.subspan(first, width_));
    }
    file_.write(text);
  }

  void commit() override { file_.commit(); }

 private:
  std::vector<std::string> answer_names() const {
    if (meaning_.loss == models::Loss::cross_entropy) return {"class", "probability"};
    const std::vector<data::Target>& targets = meaning_.encoding.targets;
    const std::string kind = meaning_.loss == models::Loss::mse ? "value" : "probability";
    std::vector<std::string> names;
    for (std::size_t column = 0; column < width_; ++column) {
      if (targets.size() == width_) {
        names.push_back(targets[column].name);
      } else {
        names.push_back(width_ == 1 ? kind : fmt::format("{}_{}", kind, column));
      }
    }
    return names;
  }

  std::string answer(std::span<const float> logits) const {
    if (meaning_.loss == models::Loss::cross_entropy) {
      const auto best = std::ranges::max_element(logits);
      double sum = 0;
      for (const float logit : logits) sum += std::exp(logit - *best);
      const std::vector<std::string>& classes = meaning_.encoding.classes;
      const std::size_t number = best - logits.begin();
      return fmt::format(
          "{},{}\n", number < classes.size() ? csv_cell(classes[number]) : std::to_string(number),
          static_cast<float>(1 / sum));
    }
    std::vector<float> values(logits.begin(), logits.end());
    restore_units(values, meaning_.encoding.targets);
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

std::unique_ptr<AnswerWriter> make_writer(const fs::path& path, const Shape& whole,
                                          Meaning meaning) {
  if (path.extension() == ".csv")
    return std::make_unique<CsvWriter>(path, whole, std::move(meaning));
  return std::make_unique<ArrayWriter>(path, whole, meaning.encoding.targets);
}

std::string csv_cell(std::string_view text) {
  const bool is_formula = text.find_first_of("=+-@\t\r") == 0 && !is_signed_number(text);
  std::string cell = is_formula ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  // Some spreadsheets split at semicolons and tabs too.
  return text.find_first_of(",;\t\"\r\n") == std::string_view::npos ? cell : '"' + cell + '"';
}

}  // namespace lockstep::app
