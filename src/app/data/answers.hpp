// The files that `predict` writes.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/annotated.hpp>
#include <lockstep/data/encoding.hpp>
#include <lockstep/models/objective.hpp>

namespace lockstep::app {

/// Takes a model's outputs, and writes a file that appears whole or not at all.
class AnswerWriter {
 public:
  virtual ~AnswerWriter() = default;
  /// The rows of the next examples. Throws InputError for a row that holds no answer, such as NaN.
  virtual void append(const Tensor& logits) = 0;
  virtual void commit() = 0;
};

/// What the outputs stand for.
struct Meaning {
  models::Loss loss = models::Loss::cross_entropy;
  data::Encoding encoding;
  /// May be null.
  std::shared_ptr<const data::Annotated> annotated;

  /// That of an output's class or label, or else its number.
  std::string name_of(std::size_t output) const;
};

/// For a .npy or .csv file. `whole` is the shape of all examples' outputs together.
std::unique_ptr<AnswerWriter> make_writer(const std::filesystem::path& path, const Shape& whole,
                                          Meaning meaning);

/// A CSV cell that a spreadsheet shows as this text or number, and never runs as a formula.
std::string csv_cell(std::string_view text);

}  // namespace lockstep::app
