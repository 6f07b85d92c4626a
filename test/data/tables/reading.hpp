// Opens tables from text, and shows what comes of them.
#pragma once

#include <array>
#include <string>
#include <vector>

#include <fmt/ranges.h>

#include "data/tables/table_source.hpp"
#include "support/catch.hpp"

namespace lockstep::data {

using test::mentions;
using Texts = std::vector<std::string>;
using Rows = std::vector<std::vector<float>>;

inline const OpenOptions unscaled{.table = {.scaling = Scaling::none}};

/// The input, and then the label.
inline std::vector<float> example(const Dataset& dataset, std::int64_t id) {
  const std::vector<Field>& fields = dataset->fields();
  const std::int64_t inputs = fields[0].shape.elements();
  std::vector<float> values(inputs + (fields.size() > 1 ? fields[1].shape.elements() : 0));
  std::int32_t label = 0;
  const bool has_class = fields.back().dtype == DType::i32;
  const std::array<void*, 2> to{values.data(),
                                has_class ? static_cast<void*>(&label) : values.data() + inputs};
  dataset->read({id}, std::span(to).first(fields.size()));
  if (has_class) values.back() = static_cast<float>(label);
  return values;
}

inline Rows rows_of(const Dataset& dataset) {
  Rows rows;
  for (std::int64_t id = 0; id < dataset->size(); ++id) rows.push_back(example(dataset, id));
  return rows;
}

inline Rows rows_of(const std::string& text, const OpenOptions& options = unscaled) {
  return rows_of(open_table_text(text, options));
}

inline std::string refusal(const std::string& text, const OpenOptions& options = {}) {
  try {
    open_table_text(text, options);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

inline std::string notes_of(const Dataset& dataset) {
  return fmt::to_string(fmt::join(dataset->notes(), "\n"));
}

}  // namespace lockstep::data
