#pragma once

#include <string_view>

#include "data/files/record.hpp"

namespace lockstep::data {

/// Finds the input and the label among the features of a serialized tf.train.Example. An empty key
/// stands for the usual names. The record's input may point into `example`.
void parse_tf_example(std::string_view example, std::string_view input_key,
                      std::string_view label_key, Wanted wanted, Record& to);

}  // namespace lockstep::data
