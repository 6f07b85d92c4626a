// Layers and operations on signals [channels, length], images [channels, height, width] and volumes
// [channels, depth, height, width]. The axes after the channels are the spatial ones.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/graph/graph.hpp>

namespace lockstep::nn {

/// ops.hpp lists the modes. The first, which `{}` gives, pads with zeros.
enum class PadMode : std::uint8_t;

// NOLINTBEGIN(*-explicit-*): options are written as numbers and lists.

/// One number for all spatial axes, or one for each, as in `{3, 5}`.
template <class Number>
struct PerAxis {
  PerAxis() = default;
  PerAxis(Number all) : list{all} {}
  PerAxis(std::initializer_list<Number> each) : list(each) {}
  PerAxis(std::vector<Number> each) : list(std::move(each)) {}

  /// The number for all axes. Throws InputError if each has its own.
  operator Number() const {
    if (list.size() != 1) throw InputError("expected one number for all axes, found a list");
    return list[0];
  }

  std::vector<Number> list;
};

/// What is added at the ends of the spatial axes: `1` at all of them, `{1, 2}` by axis, or
/// `{{0, 1}, {2, 3}}` before and after each axis.
struct Padding {
  struct Ends {
    Ends(std::int64_t both) : Ends(both, both) {}
    Ends(std::int64_t first, std::int64_t last) : before(first), after(last) {}

    std::int64_t before;
    std::int64_t after;
  };

  Padding(std::int64_t all = 0) : list{Ends(all)} {}
  Padding(std::initializer_list<Ends> each) : list(each) {}
  Padding(std::vector<Ends> each) : list(std::move(each)) {}

  /// The padding that keeps the size at a stride of 1. If its sum is odd, the end gets the larger
  /// half. Another stride gets the same padding, and so divides the size, rounding up.
  static Padding same() {
    Padding padding;
    padding.is_same = true;
    return padding;
  }

  /// The amount at all ends. Throws InputError if it was given in another way.
  operator std::int64_t() const {
    if (is_same || list.size() != 1 || list[0].before != list[0].after) {
      throw InputError("expected one amount of padding for all axes and both ends");
    }
    return list[0].before;
  }

  std::vector<Ends> list;
  bool is_same = false;
};

// NOLINTEND(*-explicit-*)

// Convolution

struct ConvOptions {
  std::int64_t channels = 0;
  PerAxis<std::int64_t> kernel = 3;
  PerAxis<std::int64_t> stride = 1;
  /// A transposed convolution takes this much off its result.
  Padding padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  /// Without an initializer, the layer uses PyTorch's default.
  Initializer weight_init;
  PerAxis<std::int64_t> dilation = 1;
  /// A transposed convolution has only the default.
  PadMode padding_mode{};
  /// A transposed convolution lengthens each axis by this much, at its end. It must be below the
  /// stride or the dilation.
  PerAxis<std::int64_t> output_padding = 0;
};

using Conv2dOptions = ConvOptions;

/// The weight is [channels, input channels / groups, kernel...].
LOCKSTEP_API Value conv1d(std::string_view name, Value x, const ConvOptions& options);
LOCKSTEP_API Value conv2d(std::string_view name, Value x, const ConvOptions& options);
LOCKSTEP_API Value conv3d(std::string_view name, Value x, const ConvOptions& options);

/// The weight is [input channels, channels / groups, kernel...].
LOCKSTEP_API Value conv_transpose1d(std::string_view name, Value x, const ConvOptions& options);
LOCKSTEP_API Value conv_transpose2d(std::string_view name, Value x, const ConvOptions& options);
LOCKSTEP_API Value conv_transpose3d(std::string_view name, Value x, const ConvOptions& options);

/// The options that do not follow from the weight's shape. ConvOptions describes them.
struct ConvSettings {
  PerAxis<std::int64_t> stride = 1;
  Padding padding = 0;
  std::int64_t groups = 1;
  PerAxis<std::int64_t> dilation = 1;
  PadMode padding_mode{};
  PerAxis<std::int64_t> output_padding = 0;
};

/// The layers above, in 1 to 3 dimensions, with a given weight and bias. These may be computed,
/// but not from the example. A bias of `{}` is none.
LOCKSTEP_API Value conv(Value x, Value weight, Value bias = {}, const ConvSettings& settings = {});
LOCKSTEP_API Value conv_transpose(Value x, Value weight, Value bias = {},
                                  const ConvSettings& settings = {});

// Pooling and resizing, in as many dimensions as `x` has spatial axes

struct PoolOptions {
  /// A stride of 0 stands for the window's size.
  PerAxis<std::int64_t> stride = 0;
  /// At most half of the window.
  Padding padding = 0;
  /// Keeps a last window that reaches beyond the padding.
  bool ceil_mode = false;
  /// Whether padding counts in an average, as zeros.
  bool count_include_pad = true;
  /// Only max_pool takes a dilation.
  PerAxis<std::int64_t> dilation = 1;
};

/// The largest element of each window. The first of equal ones gets the gradient.
LOCKSTEP_API Value max_pool(Value x, const PerAxis<std::int64_t>& size,
                            const PoolOptions& options = {});
/// The mean of each window.
LOCKSTEP_API Value average_pool(Value x, const PerAxis<std::int64_t>& size,
                                const PoolOptions& options = {});

/// These choose the windows so that the spatial axes of the result have the given sizes.
LOCKSTEP_API Value adaptive_max_pool(Value x, const PerAxis<std::int64_t>& output_size);
LOCKSTEP_API Value adaptive_average_pool(Value x, const PerAxis<std::int64_t>& output_size);

/// The mean of each channel: [channels].
LOCKSTEP_API Value global_pool(Value x);

enum class Interpolation : std::uint8_t {
  /// The element at or before the position, as PyTorch's "nearest".
  nearest,
  /// The element whose centre is nearest.
  nearest_exact,
  /// Linear along each axis, which is bilinear for an image and trilinear for a volume.
  linear,
};

/// Give either `size` or `scale_factor`.
struct InterpolateOptions {
  PerAxis<std::int64_t> size;
  /// The sizes that it gives are rounded down.
  PerAxis<double> scale_factor;
  Interpolation mode = Interpolation::nearest;
  /// For Interpolation::linear: the first and the last element of each axis stay where they are.
  bool align_corners = false;
};

/// Resizes the spatial axes, as torch.nn.functional.interpolate does.
LOCKSTEP_API Value interpolate(Value x, const InterpolateOptions& options);

}  // namespace lockstep::nn
