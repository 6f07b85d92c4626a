#include "data/preprocessor.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/images/images.hpp"
#include "data/tables/columns.hpp"

namespace lockstep::data {
namespace {

using tables::Cell;
using tables::Column;
using tables::Content;

/// Writes a number as the name of a category, into `letters`.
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
                 : input),
      trained_{.input = image_, .storage = encoding.storage},
      scales_(encoding.input_scales) {
  if (!table_) return;
  for (const Column& column : table_->columns) {
    if (column.use == tables::Use::input) names_.push_back(column.name);
  }
  set_stored_shape(table_->shape);
}

void Preprocessor::set_stored_shape(const Shape& stored) {
  const Shape result = images::transformed_shape(stored, transforms_);
  if (squeezed(result) != squeezed(input_)) {
    reject("each example is {}{}, and the model takes {}.", to_string(result),
           transforms_.empty() ? "" : " after " + transforms_.to_string(), to_string(input_));
  }
  raw_.shape = stored;
  if (!transforms_.empty()) untransformed_.resize(stored.elements());
}

void Preprocessor::prepare_for(DType dtype, const Shape& array) {
  const Shape example = array.slice(1, array.rank());
  dtype_ = dtype;
  if (table_ && example.elements() != width()) {
    reject("each example has {}, and the model takes those of {}: {}.",
           plural(example.elements(), "number"), plural(width(), "column"), format_list(names_));
  }
  if (table_) return;
  const bool as_input = example.rank() <= 1 && example.elements() == width();
  raw_ = as_input ? InputFormat{image_} : arrange_like(example, trained_);
  set_stored_shape(raw_.shape);
}

bool Preprocessor::holds_pixels(std::span<const std::byte> example) const {
  const std::optional<Storage>& trained = trained_.storage;
  if (!trained) return dtype_ == DType::u8;
  if (trained->pixels && !is_floating(dtype_)) return true;
  const bool is_unscaled =
      !trained->pixels && (dtype_ != DType::u8 || trained->input_type == DType::u8);
  // A single row may have an outlier, so only an image is judged by its values.
  if (is_unscaled && raw_.shape.rank() < 2) return false;
  ValueRange values;
  values.add(example, dtype_);
  if (is_unscaled && !look_like_bytes(*trained, values))
    return values.whole && look_unscaled(*trained, values);
  if (trained->pixels) {
    if (values.most < 2) return false;
    reject(
        "it has the value {:g}, and the model was trained on pixels. Give them as u8, or as floats "
        "from 0 to 1.",
        values.most);
  }
  if (const auto pixels = are_pixels_to(*trained, raw_.shape, values.most)) return *pixels;
  reject(
      "it has whole numbers up to {:g}, and the model was trained on unscaled values from {:g} to "
      "{:g}. Give floats, scaled as those were.",
      values.most, trained->least, trained->most);
}

void Preprocessor::from_numbers(const std::byte* example, float* to) {
  if (!table_) {
    const std::span elements(example, raw_.shape.elements() * size_of(dtype_));
    raw_.storage.pixels = holds_pixels(elements);
    raw_.write(elements, dtype_, staging(to));
    apply_scales(scales_, std::span(staging(to), raw_.shape.elements()));
    return transform(to);
  }
  std::array<char, 64> letters{};
  const auto read = [&](const Column& column, std::size_t index, float* place) {
    double number = 0;
    convert(example + index * size_of(dtype_), dtype_, &number, DType::f64, 1);
    const auto is_it = [&](double mark) {
      return number == (dtype_ == DType::f32 ? static_cast<float>(mark) : mark);
    };
    if (std::isnan(number) || std::ranges::any_of(table_->missing_numbers, is_it))
      return column.write({}, {}, place);
    if (column.content == Content::names) {
      reject("the column {} holds text. Give the rows as cells.", tables::shown(column.name));
    }
    if (std::abs(number) > std::numeric_limits<float>::max()) {
      reject("the column {} has {}, which no f32 holds.", tables::shown(column.name), number);
    }
    const bool is_name = column.content == Content::declared_names;
    column.write({Cell::Kind::number, number}, is_name ? spell(number, dtype_, letters) : "",
                 place);
  };
  from_row(read, to);
}

void Preprocessor::from_cells(const std::string_view* cells, float* to) {
  const auto read = [&](const Column& column, std::size_t index, float* place) {
    const std::string_view text = stripped(cells[index]);
    const Cell cell = column.classify(text, {.decimal = '.'}, *table_);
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
  if (!scales_.empty() || (trained_.storage && !trained_.storage->pixels &&
                           are_pixels_to(*trained_.storage, image_, 255) == false)) {
    reject(
        "the model was trained on values that were not scaled to 0 to 1, as an image file's are.");
  }
  images::load(file, transforms_, {}, image_, to);
}

template <class Read>
void Preprocessor::from_row(const Read& read, float* to) {
  float* place = staging(to);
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
