#include "data/preprocessor.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/images/images.hpp"
#include "data/tables/columns.hpp"

namespace lockstep::data {
namespace {

using tables::Cell;
using tables::Column;
using tables::Content;

Shape squeezed(const Shape& shape) {
  Shape result;
  for (const std::int64_t size : shape) result = size == 1 ? result : result.append(size);
  return result;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

/// A number as the name of a category.
std::string_view spell(double number, DType dtype, std::span<char> letters) {
  const auto write = [&](auto value) {
    return std::to_chars(letters.data(), &letters.back(), value, std::chars_format::fixed);
  };
  const auto [end, error] = dtype == DType::f32 ? write(static_cast<float>(number)) : write(number);
  return {letters.data(), error == std::errc() ? end : letters.data()};
}

}  // namespace

Preprocessor::Preprocessor(const Encoding& encoding, const Shape& input)
    : table_(encoding.table),
      transforms_(encoding.transforms),
      input_(input),
      image_(squeezed(encoding.input) == squeezed(input) && encoding.input.rank() == 3
                 ? encoding.input
                 : input) {
  if (!table_) return;
  for (const Column& column : table_->columns) {
    if (column.use == tables::Use::input) names_.push_back(column.name);
  }
  expect(table_->shape);
}

void Preprocessor::expect(const Shape& stored) {
  const Shape result = images::transformed_shape(stored, transforms_);
  if (squeezed(result) != squeezed(input_)) {
    reject("each example is {}{}, and the model takes {}.", to_string(result),
           transforms_.empty() ? "" : " after " + transforms_.to_string(), to_string(input_));
  }
  raw_.shape = stored;
  if (!transforms_.empty()) untransformed_.resize(stored.elements());
}

void Preprocessor::aim(DType dtype, const Shape& array) {
  const Shape example = array.slice(1, array.rank());
  raw_.dtype = dtype;
  if (table_ && example.elements() != width()) {
    reject("each example has {}, and the model takes those of {}: {}.",
           plural(example.elements(), "number"), plural(width(), "column"), format_list(names_));
  }
  if (table_) return;
  const bool as_input = example == input_ || (example.rank() <= 1 && example.elements() == width());
  raw_.kind = !as_input && has_channels_last(array) ? RecordInput::Kind::interleaved
                                                    : RecordInput::Kind::array;
  expect(as_input ? image_ : example_shape(array));
}

void Preprocessor::from_numbers(const std::byte* example, float* to) {
  if (!table_) {
    raw_.bytes = {example, raw_.shape.elements() * size_of(raw_.dtype)};
    write_array(raw_, room(to));
    return transform(to);
  }
  std::array<char, 64> letters{};
  const auto read = [&](const Column& column, std::size_t index, float* place) {
    double number = 0;
    convert(example + index * size_of(raw_.dtype), raw_.dtype, &number, DType::f64, 1);
    if (std::isnan(number)) return column.write({}, {}, place);
    if (column.content == Content::names) {
      reject("the column {} holds text. Give the rows as cells.", tables::shown(column.name));
    }
    if (std::abs(number) > std::numeric_limits<float>::max()) {
      reject("the column {} has {}, which no f32 holds.", tables::shown(column.name), number);
    }
    const bool is_name = column.content == Content::declared_names;
    column.write({Cell::Kind::number, number}, is_name ? spell(number, raw_.dtype, letters) : "",
                 place);
  };
  from_row(read, to);
}

void Preprocessor::from_cells(const std::string_view* cells, float* to) {
  const auto read = [&](const Column& column, std::size_t index, float* place) {
    const std::string_view text = trimmed(cells[index]);
    const Cell cell = column.classify(text, {.decimal = '.'}, table_->missing);
    if (column.content == Content::numbers && cell.kind > Cell::Kind::number) {
      reject("the column {} has {}, which is no number. Leave a missing one empty.",
             tables::shown(column.name), tables::shown(text));
    }
    column.write(cell, text, place);
  };
  from_row(read, to);
}

void Preprocessor::from_image(std::span<const std::byte> file, float* to) const {
  if (table_) reject("the model was trained on a table, so it takes no image file.");
  images::load(file, transforms_, {}, image_, to);
}

template <class Read>
void Preprocessor::from_row(const Read& read, float* to) {
  float* place = room(to);
  std::size_t index = 0;
  for (const Column& column : table_->columns) {
    if (column.use == tables::Use::input) read(column, index++, place);
    place += column.width();
  }
  transform(to);
}

void Preprocessor::transform(float* to) {
  if (transforms_.empty()) return;
  images::transform(untransformed_.data(), raw_.shape, transforms_, {}, resampler_, to);
}

}  // namespace lockstep::data
