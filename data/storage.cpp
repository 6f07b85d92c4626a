// Decides whether stored numbers are pixels, which are divided by 255, and converts them to floats.
// A wrong guess would train in silence, so ambiguous data is refused with the option that decides.
#include "data/storage.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/tables/columns.hpp"

namespace lockstep::data {
namespace {

/// Bytes that all stay below this are flags, counts or codes, whatever their shape.
constexpr float least_pixel_peak = 32;
/// A row of bytes must reach this to pass for a flattened image, since percentages do not.
constexpr float least_row_peak = 128;
/// A sample of images that are scaled from -1 to 1 has some value below this.
constexpr float nearly_black = -0.98F;
/// A row with fewer values than 8 by 8 pixels is no image.
constexpr std::int64_t fewest_pixels = 64;

bool is_square(std::int64_t count) {
  const std::int64_t side = std::llround(std::sqrt(static_cast<double>(count)));
  return side * side == count;
}

/// Whether the shape is an image's, or that of a flattened square image in grey or in color.
bool has_shape_of_image(const Shape& shape) {
  const std::int64_t count = shape.elements();
  return shape.rank() > 1 ||
         (count >= fewest_pixels && (is_square(count) || (count % 3 == 0 && is_square(count / 3))));
}

/// Whether a training set's values of type u8 are pixels. Returns nothing if that is ambiguous.
std::optional<bool> are_pixels(const Shape& shape, float most) {
  if (most == 0) return has_shape_of_image(shape);
  if (most < least_pixel_peak) return false;
  if (shape.rank() > 1 || (has_shape_of_image(shape) && most >= least_row_peak)) return true;
  return shape.elements() < fewest_pixels ? std::optional(false) : std::nullopt;
}

/// Whether values of any type have the range of pixels from 0 to 255.
bool holds_pixels(const ValueRange& values) {
  return values.least == 0 && values.most <= 255 &&
         (values.most == 0 || values.most >= (values.whole ? 2 : least_pixel_peak));
}

/// Whether the model's inputs were from 0 to 1, or only a little beyond, as resampling leaves them.
bool had_unit_range(const Storage& trained) {
  return trained.pixels || (trained.least > -0.5F && trained.most < 2);
}

[[noreturn]] void reject_scale(const StoredInputs& inputs, const std::optional<Storage>& trained) {
  std::string cause = "may or may not be pixels";
  if (trained) {
    cause = trained->pixels
                ? "the model was trained on pixels from 0 to 255"
                : fmt::format("the model was trained on unscaled values from about {:g} to {:g}",
                              trained->least, trained->most);
  }
  reject(
      "the inputs are {} from {:g} to {:g}, and {}. Give `OpenOptions::pixels = true` to divide "
      "them by 255, or `OpenOptions::pixels = false` to take them as they are.",
      to_string(inputs.dtype), inputs.values.least, inputs.values.most, cause);
}

/// Nothing multiplies fractions by 255, so a model of unscaled pixels cannot take them.
void refuse_fractions(const std::optional<Storage>& trained, const Shape& shape) {
  if (!trained || trained->pixels || !has_shape_of_image(shape)) return;
  if (trained->least < 0 || trained->most < least_row_peak || trained->most > 255) return;
  reject(
      "the inputs are fractions from 0 to 1, and the model was trained on unscaled values from 0 "
      "to {:g}. Scale them as those were, or give `OpenOptions::pixels = false` to take them as "
      "they are.",
      trained->most);
}

/// Images are commonly scaled to 0 to 1 or to -1 to 1, and only the sign of black tells which.
void refuse_other_sign(const ValueRange& values, const Shape& shape, const OpenOptions& options) {
  // A run that starts from other weights is free to learn another scale.
  if (options.pixels || options.resumes || options.start_from) return;
  if (!options.like || !options.like->storage) return;
  const Storage& trained = *options.like->storage;
  if (trained.pixels || values.whole || !has_shape_of_image(shape) ||
      std::max(trained.most, values.most) > 1)
    return;
  const auto [lower, higher] = std::minmax(trained.least, values.least);
  if (lower < -1 || lower > nearly_black || higher != 0) return;
  reject(
      "the inputs run from {:g} to {:g}, and the model was trained on values from {:g} to {:g}. "
      "Scale them as those were, or give `OpenOptions::pixels = false` to take them as they are.",
      values.least, values.most, trained.least, trained.most);
}

bool resolve_pixels(const StoredInputs& inputs, const Shape& shape, const OpenOptions& options) {
  const ValueRange& values = inputs.values;
  refuse_other_sign(values, shape, options);
  // Fractions from 0 to 1 have been divided already.
  if (!values.whole && values.least == 0 && values.most <= 1) {
    if (!options.pixels) refuse_fractions(trained_storage(options), shape);
    return false;
  }
  if (options.pixels) return *options.pixels;
  const bool are_bytes = inputs.dtype == DType::u8;
  if (is_legacy_encoding(trained_encoding(options))) return are_bytes;

  const std::optional<Storage> trained = trained_storage(options);
  std::optional<bool> pixels = false;
  if (!trained) {
    if (are_bytes)
      pixels = inputs.kind == InputKind::cifar10 ? true : are_pixels(shape, values.most);
  } else if (trained_encoding(options)->storage && look_unscaled(*trained, values)) {
    pixels = values.whole && has_shape_of_image(shape) ? std::optional(true) : std::nullopt;
  } else if (trained_encoding(options)->storage && look_like_bytes(*trained, values)) {
    pixels = are_pixels_to(*trained, shape, values.most);
  } else if (inputs.dtype == trained->input_type || (are_bytes && trained->pixels)) {
    pixels = trained->pixels;
  } else if (trained->pixels) {
    pixels = holds_pixels(values) ? std::optional(true) : std::nullopt;
  } else if (are_bytes) {
    pixels = are_pixels_to(*trained, shape, values.most);
  }
  if (!pixels) reject_scale(inputs, trained);
  return *pixels;
}

/// Image files always become values from 0 to 1.
void check_scale_of_images(const OpenOptions& options) {
  if (options.pixels == false) {
    reject("image files are always scaled to 0 to 1. Leave out `OpenOptions::pixels = false`.");
  }
  const std::optional<Storage> trained = trained_storage(options);
  if (options.pixels || !trained || had_unit_range(*trained)) return;
  reject(
      "image files are scaled to 0 to 1, and the model was trained on unscaled values from {:g} to "
      "{:g}. Give arrays like those, or confirm with `OpenOptions::pixels = true`.",
      trained->least, trained->most);
}

void check_raw_type(const StoredInputs& inputs, const OpenOptions& options) {
  const std::int64_t bytes = inputs.shape.elements();
  if (options.input_type || options.input_shape.rank() > 0 || bytes % 2 != 0) return;
  if (trained_encoding(options) != nullptr) return;
  reject(
      "an input is {} without a type or a shape. Give the type, as in `OpenOptions::input_type = "
      "DType::u8` or `OpenOptions::input_type = DType::f32`, and for an image its shape too, as in "
      "`OpenOptions::input_shape = {{3, 32, 32}}`.",
      plural(bytes, "byte"));
}

void to_floats(const std::byte* from, DType dtype, bool pixels, std::span<float> to) {
  if (dtype != DType::u8 || !pixels) {
    convert(from, dtype, to.data(), DType::f32, std::ssize(to));
    if (pixels) std::ranges::for_each(to, [](float& value) { value /= 255; });
    return;
  }
  // This gives the bits of value / 255 for every byte, which value * (1 / 255) does not, and it is
  // faster than dividing.
  for (std::size_t i = 0; i < to.size(); ++i) {
    to[i] = static_cast<float>(std::to_integer<int>(from[i]) * 3) * (1.0F / 765);
  }
}

void check_finite(std::span<const float> input) {
  const auto is_bad = [](float x) { return !std::isfinite(x); };
  // Counting has no early exit, so it is vectorized.
  if (std::ranges::count_if(input, is_bad) == 0) return;
  const auto bad = std::ranges::find_if(input, is_bad);
  reject("element {} is {} as an f32. Fill it in, or remove the example.", bad - input.begin(),
         *bad);
}

}  // namespace

void ValueRange::add(std::span<const std::byte> elements, DType dtype) {
  const std::size_t size = size_of(dtype);
  std::array<float, 256> values{};
  while (elements.size() >= size) {
    const std::span some = std::span(values).first(std::min(values.size(), elements.size() / size));
    convert(elements.data(), dtype, some.data(), DType::f32, std::ssize(some));
    elements = elements.subspan(some.size() * size);
    for (const float value : some) {
      if (std::isfinite(value)) add({value, value, value == std::trunc(value)});
    }
  }
}

void ValueRange::add(const ValueRange& other) {
  least = std::min(least, other.least);
  most = std::max(most, other.most);
  whole = whole && other.whole;
}

std::uint64_t InputFormat::fingerprint(std::uint64_t of_bytes) const {
  if (matches_legacy && storage.first_label == 0 && storage.target_channels == 1) return of_bytes;
  const std::array<std::int64_t, 5> reading{static_cast<std::int64_t>(storage.input_type),
                                            storage.pixels, interleaved, storage.first_label,
                                            storage.target_channels};
  return hash_bytes(std::as_bytes(std::span(reading)), of_bytes);
}

void InputFormat::write(std::span<const std::byte> elements, DType dtype, float* to) const {
  const std::int64_t count = shape.elements();
  if (interleaved) {
    thread_local std::vector<float> values;
    values.resize(count);
    to_floats(elements.data(), dtype, storage.pixels, values);
    const std::int64_t channels = shape[0];
    float* next = to;
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      for (std::int64_t i = channel; i < count; i += channels) *next++ = values[i];
    }
  } else {
    to_floats(elements.data(), dtype, storage.pixels, std::span(to, count));
  }
  if (is_floating(dtype)) check_finite(std::span(to, count));
}

const Encoding* trained_encoding(const OpenOptions& options) {
  if (options.like) return &*options.like;
  return options.start_from ? &*options.start_from : nullptr;
}

bool is_legacy_encoding(const Encoding* trained) {
  return trained != nullptr && !trained->storage && !trained->table;
}

std::optional<Storage> trained_storage(const OpenOptions& options) {
  const Encoding* const trained = trained_encoding(options);
  if (trained == nullptr) return std::nullopt;
  if (!trained->table) return trained->storage;
  // Arrays may follow a table whose numbers went in as they are, or as pixels.
  Storage storage{.input_type = DType::f64};
  for (const tables::Column& column : trained->table->columns) {
    if (column.use != tables::Use::input) continue;
    storage.pixels = storage.pixels || column.scale == tables::pixel_scale;
    // The means are all that is kept of the range.
    storage.least = std::min(storage.least, static_cast<float>(column.mean));
    storage.most = std::max(storage.most, static_cast<float>(column.mean));
  }
  return storage;
}

bool uses_legacy_rules(const OpenOptions& options) {
  return is_legacy_encoding(trained_encoding(options)) && !options.pixels && !options.layout &&
         !options.input_type && options.input_shape.rank() == 0 && !options.first_label &&
         options.input_key.find(',') == std::string::npos;
}

DType raw_type(const OpenOptions& options) {
  const Encoding* const trained = trained_encoding(options);
  const bool is_known = trained != nullptr && trained->storage;
  return options.input_type.value_or(is_known ? trained->storage->input_type : DType::u8);
}

InputFormat resolve_inputs(const StoredInputs& inputs, const OpenOptions& options) {
  if (inputs.kind == InputKind::raw) check_raw_type(inputs, options);
  InputFormat format = resolve_layout(inputs, options);
  Storage& storage = format.storage;
  if (inputs.kind == InputKind::encoded) {
    check_scale_of_images(options);
    storage = {.input_type = DType::u8, .pixels = true, .layout = storage.layout, .most = 255};
    return format;
  }
  storage.input_type = inputs.dtype;
  storage.pixels = resolve_pixels(inputs, format.shape, options);
  storage.least = inputs.values.least;
  storage.most = inputs.values.most;
  format.matches_legacy = format.matches_legacy && storage.pixels == (inputs.dtype == DType::u8);
  return format;
}

bool look_unscaled(const Storage& trained, const ValueRange& values) {
  return !trained.pixels && had_unit_range(trained) && holds_pixels(values) &&
         values.most >= least_pixel_peak;
}

bool look_like_bytes(const Storage& trained, const ValueRange& values) {
  return !trained.pixels && trained.input_type != DType::u8 && values.whole &&
         holds_pixels(values) && values.most >= least_pixel_peak;
}

std::optional<bool> are_pixels_to(const Storage& trained, const Shape& input, float most) {
  if (most <= 1) return false;
  if (had_unit_range(trained) && has_shape_of_image(input)) return true;
  return most < least_pixel_peak || most <= 8 * trained.most ? std::optional(false) : std::nullopt;
}

void check_targets(std::span<const float> targets, bool unit) {
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (!std::isfinite(targets[i])) {
      reject("target {} is {} as an f32. Fill it in, or remove the example.", i, targets[i]);
    }
    if (unit) check_unit_target(i, targets[i]);
  }
}

void check_unit_target(std::size_t index, float target) {
  if (target >= 0 && target <= 1) return;
  reject(
      "target {} is {}, and `OpenOptions::unit_targets = true` needs 0 to 1. Rescale the targets, "
      "or choose another loss.",
      index, target);
}

void apply_scales(std::span<const Target> scales, std::span<float> values) {
  for (std::size_t part = 0; part < scales.size(); ++part) {
    const std::size_t each = values.size() / scales.size();
    const double offset = scales[part].offset;
    const double factor = 1 / scales[part].scale;
    for (float& value : values.subspan(part * each, each)) {
      value = static_cast<float>((value - offset) * factor);
    }
  }
}

}  // namespace lockstep::data
