// One example as a file holds it, whatever the format. What is wrong with it is an InputError with
// the cause alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "data/storage.hpp"

namespace lockstep::data {

/// The most that one record, member of a tar file or image file may take.
constexpr std::int64_t most_record_bytes = 256 << 20;

/// Refuses a record that is larger.
void check_record_size(std::int64_t bytes);

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

struct RecordInput {
  using Kind = InputKind;

  Kind kind = Kind::encoded;
  std::span<const std::byte> bytes;
  DType dtype = DType::u8;
  /// An encoded image has none yet.
  Shape shape;
};

/// Numbers, or else a name.
struct RecordLabel {
  std::vector<double> numbers;
  std::string name;
};

/// Used again for each example, so that its memory is.
struct Record {
  RecordInput input;
  RecordLabel label;

  /// What `input.bytes` may point into.
  std::string bytes;
  std::vector<float> floats;
  Tensor array;
};

/// Which parts of a record to fill in.
struct Wanted {
  bool input = true;
  bool label = true;
};

/// Makes a .npy file's array the record's input.
void set_npy_input(std::string_view npy, Record& record);

/// Makes UTF-8 text the label's name, without the space around it.
void set_name(std::string_view text, RecordLabel& label);

/// Turns a name such as "1.5 2" or "1.5,2" into numbers. False if it is something else.
bool name_to_numbers(RecordLabel& label);

}  // namespace lockstep::data
