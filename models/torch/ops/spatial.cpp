// Convolution, pooling and resizing.
#include <algorithm>
#include <cmath>

#include <lockstep/nn/layers.hpp>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

/// The number of spatial axes, from a name such as "max_pool2d_with_indices".
int spatial_axes_of(const Call& call) {
  return call.name()[call.name().find_first_of("123")] - '0';
}

/// One number for each spatial axis. PyTorch may give one for all, or none.
Dims per_axis(Call& call, std::string_view name, int axes, std::int64_t otherwise) {
  const Dims given = call.integers(name);
  return std::ssize(given) > 1 ? given : Dims(axes, given.empty() ? otherwise : given[0]);
}

Padding padding_of(const Dims& amounts) {
  return std::vector<Padding::Ends>(amounts.begin(), amounts.end());
}

/// The tensor as [channels, spatial axes...], with all axes before those as its channels.
Value planes_of(Call& call, int axes) {
  const Traced x = call.tensor();
  for (int dim = -axes; dim < 0; ++dim) x.along(dim);
  Dims sizes(x.sizes().end() - axes, x.sizes().end());
  sizes.insert(sizes.begin(),
               elements_of(x.sizes()) / std::max<std::int64_t>(elements_of(sizes), 1));
  return expand_batch(call.read(x, Shape(sizes)));
}

Results convolve(Call& call) {
  const Traced x = call.tensor();
  Value weight = call.weight("weight");
  const int axes = weight.shape().rank() - 2;
  if (axes < 1 || axes > 3) reject("has a weight of {}", to_string(weight.shape()));
  x.along(-1 - axes);
  // The frames of batch × frames become one more spatial axis, along which the kernel is 1.
  const bool has_frames = x.rank() == axes + 2 && x.size(0) > 1;
  if (has_frames && axes == 3) reject("convolves several volumes for each example");
  const auto setting = [&](std::string_view name, std::int64_t otherwise) {
    Dims list = per_axis(call, name, axes, otherwise);
    if (has_frames) list.insert(list.begin(), otherwise);
    return list;
  };
  const std::string padding = call.text("padding");
  const bool is_named = padding == "same" || padding == "valid";
  const ConvSettings settings{.stride = setting("stride", 1),
                              .padding = padding == "same" ? Padding::same()
                                         : is_named        ? Padding(0)
                                                           : padding_of(setting("padding", 0)),
                              .groups = call.integer("groups", 1),
                              .dilation = setting("dilation", 1),
                              .output_padding = setting("output_padding", 0)};
  const bool transposed = call.flag("transposed", call.name().starts_with("conv_transpose"));
  const auto function = transposed ? conv_transpose : conv;
  const Value bias = call.weight("bias");
  if (!has_frames) return function(planes_of(call, axes), weight, bias, settings);
  for (int dim = -axes; dim < 0; ++dim) x.along(dim);
  const Value y =
      function(expand_batch(call.whole(x.moved(0, 1))), unsqueeze(weight, 2), bias, settings);
  return Traced(y, dims_of(y.shape())).moved(0, 1);
}

Value pool(Call& call) {
  const int axes = spatial_axes_of(call);
  if (call.has("divisor_override")) reject("has the argument divisor_override");
  const PoolOptions options{.stride = per_axis(call, "stride", axes, 0),
                            .padding = padding_of(per_axis(call, "padding", axes, 0)),
                            .ceil_mode = call.flag("ceil_mode"),
                            .count_include_pad = call.flag("count_include_pad", true),
                            .dilation = per_axis(call, "dilation", axes, 1)};
  const auto function = call.name().starts_with("max") ? max_pool : average_pool;
  return function(planes_of(call, axes), per_axis(call, "kernel_size", axes, 1), options);
}

Dims output_size_of(Call& call, int axes) {
  call.ignore({"output_size"});
  const Dims sizes = call.result().sizes;
  if (std::ssize(sizes) < axes) reject("has shapes that do not fit each other");
  return {sizes.end() - axes, sizes.end()};
}

Value pool_adaptively(Call& call) {
  const int axes = spatial_axes_of(call);
  const Dims sizes = output_size_of(call, axes);
  const Value x = planes_of(call, axes);
  if (call.name().starts_with("adaptive_max")) return adaptive_max_pool(x, sizes);
  return elements_of(sizes) == 1 ? global_pool(x) : adaptive_average_pool(x, sizes);
}

/// The factors that the caller gave, which PyTorch uses in place of the ratios of the sizes.
std::vector<double> scale_factors_of(Call& call) {
  std::vector<double> factors = call.numbers("scale_factors");
  for (const std::string_view name : {"scales", "scales_d", "scales_h", "scales_w"}) {
    if (call.has(name)) factors.push_back(call.number(name));
  }
  return factors;
}

Value resize(Call& call) {
  const int axes = spatial_axes_of(call);
  const auto is = [&](std::string_view word) {
    return call.name().find(word) != std::string::npos;
  };
  InterpolateOptions options{.size = output_size_of(call, axes),
                             .mode = is("exact")     ? Interpolation::nearest_exact
                                     : is("nearest") ? Interpolation::nearest
                                                     : Interpolation::linear,
                             .align_corners = call.flag("align_corners")};
  if (const std::vector<double> factors = scale_factors_of(call); !factors.empty()) {
    options.size = {};
    options.scale_factor = factors;
  }
  return interpolate(planes_of(call, axes), options);
}

/// The weights [to, from] of bicubic resizing along one axis, by Keys' kernel with a = -0.75.
Tensor cubic_weights(std::int64_t from, std::int64_t to, double step, bool align_corners) {
  Tensor weights = table_of({to, from});
  for (std::int64_t row = 0; row < to; ++row) {
    const auto place = static_cast<double>(row);
    const double centre = align_corners ? place * step : (place + 0.5) * step - 0.5;
    for (int tap = -1; tap <= 2; ++tap) {
      constexpr double a = -0.75;
      const double source = std::floor(centre) + tap;
      const double d = std::abs(centre - source);
      const auto column =
          static_cast<std::int64_t>(std::clamp(source, 0.0, static_cast<double>(from - 1)));
      weights.values<double>()[row * from + column] +=
          d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
    }
  }
  return weights;
}

Value resize_bicubic(Call& call) {
  const Dims sizes = output_size_of(call, 2);
  const std::vector<double> factors = scale_factors_of(call);
  const bool align_corners = call.flag("align_corners");
  const Value x = planes_of(call, 2);
  const auto weights = [&](int axis) {
    const std::int64_t from = x.shape()[axis + 1];
    const std::int64_t ends = align_corners ? 1 : 0;
    double step = static_cast<double>(from - ends) /
                  static_cast<double>(std::max<std::int64_t>(sizes[axis] - ends, 1));
    if (!align_corners && factors.size() == 2 && factors[axis] > 0) step = 1 / factors[axis];
    return constant(call.graph(), cubic_weights(from, sizes[axis], step, align_corners));
  };
  return einsum("chx,yh->cyx", linear(x, weights(1)), weights(0));
}

/// F.grid_sample of images, by gathering the pixels around each point.
class GridSampler {
 public:
  explicit GridSampler(Call& call) : pads_with_zeros_(call.integer("padding_mode") == 0) {
    const Traced x = call.tensor();
    if (x.rank() != 4 || call.integer("interpolation_mode") > 1 ||
        call.integer("padding_mode") > 1) {
      reject("samples volumes, is bicubic or reflects");
    }
    for (int axis = 1; axis < 4; ++axis) x.along(axis);
    sizes_ = {x.size(3), x.size(2)};
    pixels_ = call.read(x, {x.size(0), x.size(1), x.size(2) * x.size(3)});
    const Traced grid = call.tensor("grid");
    const Value points = call.read(grid, {grid.size(0), 1, grid.size(1) * grid.size(2), 2});
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const Value share = (select(points, -1, static_cast<std::int64_t>(axis)) + 1) / 2;
      const std::int64_t size = sizes_[axis];
      const Value place = call.flag("align_corners") ? share * (size - 1) : share * size - 0.5;
      places_.push_back(pads_with_zeros_ ? place : clamp(place, 0, size - 1));
    }
  }

  Value nearest() const { return at(round(places_[0]), round(places_[1])); }

  Value bilinear() const {
    const Value left = floor(places_[0]);
    const Value top = floor(places_[1]);
    const auto row = [&](Value y) {
      return at(left, y) * (left + 1 - places_[0]) + at(left + 1, y) * (places_[0] - left);
    };
    return row(top) * (top + 1 - places_[1]) + row(top + 1) * (places_[1] - top);
  }

 private:
  Value at(Value x, Value y) const {
    const Mask inside = (x >= 0) & (x < sizes_[0]) & (y >= 0) & (y < sizes_[1]);
    const Value place = cast(y, DType::i32) * sizes_[0] + cast(x, DType::i32);
    return where(inside, gather(pixels_, 2, where(inside, place, 0)), 0);
  }

  bool pads_with_zeros_;
  /// The width and the height, and each point's place along them.
  Dims sizes_;
  std::vector<Value> places_;
  Value pixels_;
};

Value affine_grid(Call& call) {
  call.ignore({"size"});
  const Dims sizes = call.result().sizes;
  if (sizes.size() != 4) reject("makes a grid for volumes");
  const auto line = [&](std::int64_t size) {
    const Value index = arange(call.graph(), size);
    if (!call.flag("align_corners")) return (2 * index + 1) / size - 1;
    return size == 1 ? index * 0.0 : 2 * index / (size - 1) - 1;
  };
  const Value theta = call.read(call.tensor(), {sizes[0], 1, 1, 2, 3});
  return select(theta, -1, 0) * reshape(line(sizes[2]), {-1, 1}) +
         select(theta, -1, 1) * reshape(line(sizes[1]), {-1, 1, 1}) + select(theta, -1, 2);
}

}  // namespace

void add_spatial_rules(Rules& rules) {
  add(rules, "convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
      convolve);
  add(rules,
      "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
      "max_pool3d_with_indices avg_pool1d avg_pool2d avg_pool3d",
      pool);
  add(rules,
      "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
      "_adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
      pool_adaptively);
  add(rules,
      "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
      "_upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d "
      "upsample_trilinear3d",
      resize);
  add(rules, "upsample_bicubic2d", resize_bicubic);
  add(rules, "grid_sampler grid_sampler_2d", [](Call& call) {
    const GridSampler sampler(call);
    return call.integer("interpolation_mode") == 0 ? sampler.bilinear() : sampler.nearest();
  });
  add(rules, "affine_grid_generator", affine_grid);
}

}  // namespace lockstep::models::pt2
