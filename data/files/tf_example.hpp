#pragma once

#include <string>
#include <string_view>

#include "data/files/record.hpp"

namespace lockstep::data {

/// What the options say of each record.
struct ExampleOptions {
  /// An empty key stands for the usual names.
  std::string input_key;
  std::string label_key;
  /// Of an input that is raw bytes.
  DType bare_type = DType::u8;
  /// Its channels count where a record states only a height and a width.
  Shape input_shape;
  /// Whether raw bytes are expected, even in the feature "image/encoded".
  bool expects_raw = false;
  /// Of a label that is text.
  std::string text_encoding;
};

/// Finds the input and the label among the features of a serialized tf.train.Example. The record's
/// input may point into `example`.
void parse_tf_example(std::string_view example, const ExampleOptions& options, Wanted wanted,
                      Record& to);

}  // namespace lockstep::data
