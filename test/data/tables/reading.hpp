// Opens tables from text, and shows what comes of them.
#pragma once

#include <array>
#include <memory>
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

/// Opens a text as "table.csv", which the ranks scan in chunks of `chunk_bytes`, unless that is 0.
inline Dataset open_table_text(std::string text, const OpenOptions& options,
                               std::int64_t chunk_bytes = 0) {
  const std::int64_t size = std::ssize(text);
  const auto held = std::make_shared<const std::string>(std::move(text));
  const auto read = [held](std::int64_t offset, std::span<char> to) {
    held->copy(to.data(), to.size(), offset);
  };
  const FileSet files{"table.csv", options.format, {{.name = "table.csv", .bytes = size}}};
  return open_table(files, {{size, read, [](Range) {}}}, options, chunk_bytes);
}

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
