// A row of the result is made in two passes that stay in the first-level cache: stored rows are
// blended into a line, and the line's pixels into the result. Each sample goes through the same
// operations in the same order, whatever its type and layout.

#include "data/images/resample.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/wide_vectors.hpp"

namespace lockstep::data::images {
namespace {

using Color = float __attribute__((vector_size(color_lanes * sizeof(float))));

/// For every byte this has the bits of value / 255, so that images and arrays give the same input.
float to_unit(std::uint8_t value) {
  return static_cast<float>(value * 3) * (1.0F / 765);
}

float to_unit(std::uint16_t value) {
  return static_cast<float>(value) / 65535;
}

float to_unit(float value) {
  return value;
}

/// Where a row of the result goes, and how it is normalized.
template <class Pixel>
struct Target {
  float* to;
  std::int64_t stride;
  std::int64_t plane;
  Pixel mean;
  Pixel scale;
};

template <class Pixel, class Width>
void blend_columns(const float* line, const Taps& taps, Width width, Target<Pixel> target) {
  constexpr std::int64_t lanes = std::is_same_v<Pixel, Color> ? color_lanes : 1;
  const float* weights = taps.weights.data();
  for (const std::int32_t start : taps.starts) {
    Pixel sum{};
    for (std::int64_t k = 0; k < width; ++k) {
      Pixel pixel;
      std::memcpy(&pixel, line + (start + k) * lanes, sizeof(pixel));
      sum += pixel * *weights++;
    }
    sum = (sum - target.mean) * target.scale;
    if constexpr (lanes == 1) {
      *target.to = sum;
    } else {
      for (int channel = 0; channel < 3; ++channel)
        target.to[channel * target.plane] = sum[channel];
    }
    target.to += target.stride;
  }
}

/// Unrolls the filters that shrink by up to a half, which nearly all do.
template <class Pixel, std::int64_t unrolled = 4>
void blend_columns(const float* line, const Taps& taps, const Target<Pixel>& target) {
  if constexpr (unrolled == 0) {
    blend_columns(line, taps, taps.width, target);
  } else if (taps.width == unrolled) {
    blend_columns(line, taps, std::integral_constant<std::int64_t, unrolled>(), target);
  } else {
    blend_columns<Pixel, unrolled - 1>(line, taps, target);
  }
}

}  // namespace

void Resampler::prepare(const View& view, bool transposed) {
  const Axis& across = transposed ? view.rows : view.columns;
  (transposed ? view.columns : view.rows).find_taps(rows_);
  across.find_taps(columns_);
  transposed_ = transposed;
  line_.reserve(across.stored_size() * color_lanes);
}

template <class Sample>
void Resampler::blend_rows(const Pixels& pixels, std::int64_t row) {
  line_.assign(columns_.used.size() * pixels.lanes, 0);
  const std::int64_t count = std::ssize(line_);
  float* __restrict const line = line_.data();
  for (std::int64_t k = 0; k < rows_.width; ++k) {
    const float weight = rows_.weights[row * rows_.width + k];
    if (weight == 0) continue;
    const auto* __restrict const from =
        reinterpret_cast<const Sample*>(pixels.corner + (rows_.starts[row] + k) * pixels.row_bytes);
    for (std::int64_t i = 0; i < count; ++i) line[i] += to_unit(from[i]) * weight;
  }
}

void Resampler::write(const Pixels& pixels, const Normalization& normalization,
                      std::int64_t channel, float* to) {
  const std::int64_t rows = std::ssize(rows_.starts);
  const std::int64_t columns = std::ssize(columns_.starts);
  const std::int64_t plane = rows * columns;
  const std::int64_t stride = transposed_ ? rows : 1;
  Color mean{};
  Color scale{};
  for (int lane = 0; lane < pixels.lanes; ++lane) {
    mean[lane] = normalization.mean(channel + lane);
    scale[lane] = 1 / normalization.stddev(channel + lane);
  }
  // `prepare` has reserved the line, so nothing in here throws.
  with_wide_vectors([&] {
    for (std::int64_t row = 0; row < rows; ++row) {
      if (pixels.sample == DType::u8) {
        blend_rows<std::uint8_t>(pixels, row);
      } else if (pixels.sample == DType::u16) {
        blend_rows<std::uint16_t>(pixels, row);
      } else {
        blend_rows<float>(pixels, row);
      }
      float* const first = to + channel * plane + row * (transposed_ ? 1 : columns);
      if (pixels.lanes == 1) {
        blend_columns(line_.data(), columns_,
                      Target<float>{first, stride, plane, mean[0], scale[0]});
      } else {
        blend_columns(line_.data(), columns_, Target<Color>{first, stride, plane, mean, scale});
      }
    }
  });
}

}  // namespace lockstep::data::images
