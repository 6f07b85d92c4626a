// Convolution, pooling and resizing, over random shapes and settings. Each reference lists which
// element of the input meets which of the result along one axis, and then combines the axes.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/nn/ops.hpp>

#include "device/rig.hpp"
#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using Index = std::int64_t;
using nn::PadMode;

/// A pixel of the input reaches one of the result, through a tap of the window.
struct Link {
  Index from = 0;
  Index tap = 0;
  Index to = 0;
  double share = 1;
};

/// The links along some axes. Those to one pixel are in the order of their taps.
struct Links {
  Shape from;
  Shape taps;
  Shape to;
  std::vector<Link> list;

  /// Adds an axis after the others.
  void extend(Index length, Index size, Index outputs, const std::vector<Link>& along) {
    if (from.rank() == 0) list = {Link{}};
    for (const Link& outer : std::exchange(list, {})) {
      for (const Link& link : along) {
        list.push_back({outer.from * length + link.from, outer.tap * size + link.tap,
                        outer.to * outputs + link.to, outer.share * link.share});
      }
    }
    from = from.append(length);
    taps = taps.append(size);
    to = to.append(outputs);
  }
};

/// The element that padding shows at an index, unless it shows a zero.
std::optional<Index> padded_index(Index index, Index length, PadMode mode) {
  if (index >= 0 && index < length) return index;
  if (mode == PadMode::reflect) return index < 0 ? -index : 2 * (length - 1) - index;
  if (mode == PadMode::replicate) return index < 0 ? 0 : length - 1;
  if (mode == PadMode::circular) return (index + length) % length;
  return std::nullopt;
}

/// A window along one axis.
struct Slide {
  Index reach() const { return (size - 1) * dilation + 1; }

  /// The links to `outputs` places of the window over `length` elements.
  std::vector<Link> links(Index length, Index outputs, PadMode mode = PadMode::constant) const {
    std::vector<Link> list;
    for (Index to = 0; to < outputs; ++to) {
      for (Index tap = 0; tap < size; ++tap) {
        const auto from = padded_index(to * stride - before + tap * dilation, length, mode);
        if (from) list.push_back({*from, tap, to});
      }
    }
    return list;
  }

  Index size = 1;
  Index stride = 1;
  Index dilation = 1;
  Index before = 0;
  Index after = 0;
};

/// Appends one axis to the options of a convolution or of pooling.
template <class Options>
void add_slide(Options& options, const Slide& slide, int axis) {
  options.stride.list.resize(axis + 1, slide.stride);
  options.dilation.list.resize(axis + 1, slide.dilation);
  options.padding.list.resize(axis + 1, {slide.before, slide.after});
}

template <class Options>
Options without_axes(Options options) {
  options.stride.list.clear();
  options.dilation.list.clear();
  options.padding.list.clear();
  return options;
}

/// The links of a transposed convolution run from its result to its input.
Array convolved(const Array& x, const Array& weight, const Array& bias, const Links& links,
                Index groups, bool transposed) {
  const Index ins = x.shape[0] / groups;
  const Index outs = transposed ? weight.shape[1] : weight.shape[0] / groups;
  Array y = Array::zeros((transposed ? links.from : links.to).prepend(outs * groups));
  const Index x_pixels = std::ssize(x.values) / x.shape[0];
  const Index y_pixels = std::ssize(y.values) / y.shape[0];
  for (Index out = 0; out < outs * groups; ++out) {
    double* to = &y.values[out * y_pixels];
    std::fill_n(to, y_pixels, bias.at({out}));
    for (Index in = out / outs * ins; in < (out / outs + 1) * ins; ++in) {
      const Index filter = transposed ? in * outs + out % outs : out * ins + in % ins;
      const double* taps = &weight.values[filter * links.taps.elements()];
      const double* from = &x.values[in * x_pixels];
      for (const Link& link : links.list) {
        to[transposed ? link.from : link.to] +=
            taps[link.tap] * from[transposed ? link.to : link.from];
      }
    }
  }
  return y;
}

/// Each pixel of each channel starts as `first`, and `add` takes in the links to it.
Array folded(const Array& x, const Links& links, double first,
             double (*add)(double so_far, double term)) {
  Array y = Array::zeros(links.to.prepend(x.shape[0]));
  std::ranges::fill(y.values, first);
  for (Index channel = 0; channel < x.shape[0]; ++channel) {
    const double* from = &x.values[channel * links.from.elements()];
    double* to = &y.values[channel * links.to.elements()];
    for (const Link& link : links.list)
      to[link.to] = add(to[link.to], link.share * from[link.from]);
  }
  return y;
}

Array weighted_sums(const Array& x, const Links& links) {
  return folded(x, links, 0, [](double sum, double term) { return sum + term; });
}

Array maxima(const Array& x, const Links& links) {
  return folded(x, links, -std::numeric_limits<double>::infinity(), [](double most, double term) {
    return term > most || std::isnan(term) ? term : most;
  });
}

Array rectified(const Array& x) {
  return each(x, [](double value) { return std::max(value, 0.0); });
}

/// An input in either layout. A few are shared by the examples.
Operand spatial_input(Choices& choices, const Links& links, Index channels) {
  return {.shape = links.from.prepend(channels),
          .shared = choices.between(0, 7) == 0,
          .image = choices.flip()};
}

struct RandomConv {
  RandomConv(std::uint64_t seed, bool is_transposed)
      : choices(seed), transposed(is_transposed), axes(1 + static_cast<int>(seed % 3)) {
    options.groups = choices.one_of({1, 1, 2, 3});
    options.channels = options.groups * choices.between(1, 3);
    options.bias = choices.flip();
    options.kernel.list.clear();
    if (transposed) options.output_padding.list.clear();
    if (!transposed && choices.flip()) {
      options.padding_mode =
          choices.one_of({PadMode::reflect, PadMode::replicate, PadMode::circular});
    }
    options.padding.is_same = !transposed && choices.between(0, 3) == 0;

    // Equal axes reach the kernels for square windows.
    const bool is_square = choices.between(0, 2) == 0;
    Slide slide;
    for (int axis = 0; axis < axes; ++axis) {
      if (axis == 0 || !is_square) slide = draw_slide();
      options.kernel.list.push_back(slide.size);
      add_slide(options, slide, axis);
      transposed ? add_transposed_axis(slide) : add_axis(slide);
    }
    input = {
        .shape =
            (transposed ? links.to : links.from).prepend(options.groups * choices.between(1, 3)),
        .image = choices.flip()};
  }

  Slide draw_slide() {
    Slide slide{choices.between(1, axes == 3 ? 3 : 4), choices.one_of({1, 1, 2, 3}),
                choices.one_of({1, 1, 2, 3}), choices.between(0, 3)};
    slide.after = choices.flip() ? slide.before : choices.between(0, 3);
    if (options.padding.is_same) {
      slide.before = (slide.reach() - 1) / 2;
      slide.after = slide.reach() - 1 - slide.before;
    }
    return slide;
  }

  void add_axis(const Slide& slide) {
    const Index added = slide.before + slide.after;
    const Index least =
        options.padding_mode == PadMode::constant ? 1 : 1 + std::max(slide.before, slide.after);
    const Index length = std::max(slide.reach() - added, least) + choices.between(0, 8 / axes);
    const Index outputs = (length + added - slide.reach()) / slide.stride + 1;
    links.extend(length, slide.size, outputs, slide.links(length, outputs, options.padding_mode));
  }

  void add_transposed_axis(const Slide& slide) {
    const Index extra = choices.between(0, std::max(slide.stride, slide.dilation) - 1);
    options.output_padding.list.push_back(extra);
    const Index rest = slide.reach() - slide.before - slide.after;
    Index length = choices.between(1, 8 / axes);
    while ((length - 1) * slide.stride + rest < 1) ++length;
    const Index outputs = (length - 1) * slide.stride + rest + extra;
    links.extend(outputs, slide.size, length, slide.links(outputs, length));
  }

  Value layer(Value x) const {
    if (axes == 1) return (transposed ? nn::conv_transpose1d : nn::conv1d)("conv", x, options);
    if (axes == 2) return (transposed ? nn::conv_transpose2d : nn::conv2d)("conv", x, options);
    return (transposed ? nn::conv_transpose3d : nn::conv3d)("conv", x, options);
  }

  Array expected(const Array& x, const Array& weight, const Array& bias) const {
    return convolved(x, weight, bias, links, options.groups, transposed);
  }

  Choices choices;
  bool transposed;
  int axes;
  nn::ConvOptions options = without_axes(nn::ConvOptions{});
  Links links;
  Operand input;
};

void check_conv_layer(std::uint64_t seed, bool transposed) {
  RandomConv conv(seed, transposed);
  const bool relu = conv.choices.between(0, 3) == 0;
  check_layer(
      {.operands = {conv.input},
       .record =
           [&](const Values& x) { return relu ? nn::relu(conv.layer(x[0])) : conv.layer(x[0]); },
       .reference =
           [&](const Arrays& x) {
             const Array y =
                 conv.expected(x[0], x["conv.weight"], conv.options.bias ? x["conv.bias"] : 0.0);
             return relu ? rectified(y) : y;
           },
       .batch = seed % 20 == 19 ? 0 : 2,
       .seed = seed});
}

/// The windows of max_pool or average_pool. A link's share is that in an average.
struct RandomPool {
  RandomPool(std::uint64_t seed, bool is_max) : choices(seed) {
    options.ceil_mode = choices.flip();
    options.count_include_pad = choices.flip();
    const int axes = choices.one_of({1, 2, 2, 3});
    // Equal axes reach the fused kernels.
    const bool is_square = choices.flip();
    Slide slide;
    for (int axis = 0; axis < axes; ++axis) {
      if (axis == 0 || !is_square) {
        slide = {choices.between(1, 4), choices.between(1, 4),
                 is_max ? choices.one_of({1, 1, 1, 2}) : 1};
        slide.before = choices.between(0, slide.size / 2);
        slide.after = is_square ? slide.before : choices.between(0, slide.size / 2);
      }
      size.push_back(slide.size);
      add_slide(options, slide, axis);
      add_axis(slide, slide.reach() + choices.between(0, 12 / axes), is_max);
    }
    input = spatial_input(choices, links, choices.between(1, 3));
  }

  void add_axis(const Slide& slide, Index length, bool is_max) {
    const Index room = length + slide.before + slide.after - slide.reach();
    Index outputs = (options.ceil_mode ? ceil_div(room, slide.stride) : room / slide.stride) + 1;
    if ((outputs - 1) * slide.stride >= slide.before + length) --outputs;
    std::vector<Link> along = slide.links(length, outputs);
    for (Link& link : along) {
      const Index padded = std::min(slide.size, room + slide.size - link.to * slide.stride);
      const Index inside = std::ranges::count(along, link.to, &Link::to);
      if (!is_max)
        link.share = 1 / static_cast<double>(options.count_include_pad ? padded : inside);
    }
    links.extend(length, slide.size, outputs, along);
  }

  Choices choices;
  std::vector<Index> size;
  nn::PoolOptions options = without_axes(nn::PoolOptions{});
  Links links;
  Operand input;
};

/// The gradient if the first of equal maxima takes all of it.
Array gradient_of_first_maxima(const LayerRun& run, const Links& links) {
  const Array& x = run.arguments[0];
  Array dx = Array::zeros(x.shape);
  std::vector<bool> is_taken(run.result.values.size());
  for (Index plane = 0; plane < std::ssize(x.values) / links.from.elements(); ++plane) {
    for (const Link& link : links.list) {
      const Index from = plane * links.from.elements() + link.from;
      const Index to = plane * links.to.elements() + link.to;
      if (is_taken[to] || x.values[from] != run.result.values[to]) continue;
      is_taken[to] = true;
      dx.values[from] += run.result_gradient.values[to];
    }
  }
  return dx;
}

std::vector<Link> adaptive_links(Index length, Index outputs, bool is_max) {
  std::vector<Link> along;
  for (Index to = 0; to < outputs; ++to) {
    const Range window{to * length / outputs, ceil_div((to + 1) * length, outputs)};
    for (Index from = window.begin; from < window.end; ++from) {
      along.push_back({from, 0, to, is_max ? 1 : 1 / static_cast<double>(window.size())});
    }
  }
  return along;
}

std::vector<Link> resizing_links(Index length, Index outputs,
                                 const nn::InterpolateOptions& options) {
  std::vector<Link> along;
  for (Index to = 0; to < outputs; ++to) {
    if (options.mode != nn::Interpolation::linear) {
      const Index half = options.mode == nn::Interpolation::nearest ? 0 : 1;
      along.push_back({(2 * to + half) * length / (2 * outputs), 0, to});
      continue;
    }
    const auto ratio = [](Index a, Index b) {
      return static_cast<double>(a) / static_cast<double>(b);
    };
    const double at = options.align_corners
                          ? ratio(to * (length - 1), std::max<Index>(outputs - 1, 1))
                          : std::clamp(ratio((2 * to + 1) * length, 2 * outputs) - 0.5, 0.0,
                                       static_cast<double>(length - 1));
    for (Index from = 0; from < length; ++from) {
      const double distance = std::abs(at - static_cast<double>(from));
      if (distance < 1) along.push_back({from, 0, to, 1 - distance});
    }
  }
  return along;
}

}  // namespace

TEST_CASE("Convolutions match the reference in one to three dimensions", "[spatial]") {
  for (std::uint64_t seed = 0; seed < 90; ++seed) check_conv_layer(seed, false);
}

TEST_CASE("Transposed convolutions match the reference", "[spatial]") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) check_conv_layer(seed, true);
}

TEST_CASE("A convolution takes a computed weight and bias, and a shared input", "[spatial]") {
  for (std::uint64_t seed = 0; seed < 18; ++seed) {
    RandomConv conv(seed, seed % 2 == 0);
    const nn::ConvOptions& of = conv.options;
    const auto [first, second] = conv.transposed ? std::pair(conv.input.shape[0], of.channels)
                                                 : std::pair(of.channels, conv.input.shape[0]);
    conv.input.shared = conv.choices.between(0, 2) == 0;
    check_layer({.operands = {conv.input,
                              {.shape = conv.links.taps.prepend(second / of.groups).prepend(first),
                               .shared = true},
                              {.shape = {of.channels}, .shared = true}},
                 .record =
                     [&](const Values& x) {
                       return (conv.transposed ? nn::conv_transpose : nn::conv)(
                           x[0], x[1] * x[1] - 0.25, of.bias ? x[2] * 2 : Value(),
                           {of.stride, of.padding, of.groups, of.dilation, of.padding_mode,
                            of.output_padding});
                     },
                 .reference =
                     [&](const Arrays& x) {
                       return conv.expected(x[0], x[1] * x[1] - 0.25, x[2] * (of.bias ? 2 : 0));
                     },
                 .batch = 2,
                 .seed = seed});
  }
}

TEST_CASE("Pooling matches the reference, fused or composed", "[spatial]") {
  int fused = 0;
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    const bool is_max = seed % 2 == 0;
    RandomPool pool(seed, is_max);
    const bool relu = pool.choices.between(0, 3) == 0;
    const LayerRun run = check_layer(
        {.operands = {pool.input},
         .record =
             [&](const Values& x) {
               return (is_max ? nn::max_pool : nn::average_pool)(relu ? nn::relu(x[0]) : x[0],
                                                                 pool.size, pool.options);
             },
         .reference =
             [&](const Arrays& x) {
               return (is_max ? maxima : weighted_sums)(relu ? rectified(x[0]) : x[0], pool.links);
             },
         .batch = 2,
         .seed = seed});
    fused += static_cast<int>(std::ranges::count_if(run.forward, [](const std::string& name) {
      return name.find("max pool ") != std::string::npos || name.starts_with("average pool ");
    }));
  }
  CHECK(fused >= 10);
}

TEST_CASE("The first of equal maxima gets the gradient, and a NaN wins", "[spatial]") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    RandomPool pool(seed, true);
    pool.input.grid = 0.5;
    LayerCase layer{
        .operands = {pool.input},
        .record = [&](const Values& x) { return nn::max_pool(x[0], pool.size, pool.options); },
        .reference = [&](const Arrays& x) { return maxima(x[0], pool.links); },
        .smooth = false,
        .batch = 2,
        .seed = seed};
    for (const bool offers : {true, false}) {
      layer.options.offers = [=](const kernels::Spec&) { return offers; };
      const LayerRun run = check_layer(layer);
      check_close(run.gradients[0], gradient_of_first_maxima(run, pool.links));
    }

    Array odd = Array::zeros(pool.input.shape) - std::numeric_limits<double>::infinity();
    odd.values[pool.links.list.back().from] = NAN;
    layer.operands[0].values = odd;
    layer.options = {};
    check_layer(layer);
  }
}

TEST_CASE("Adaptive and global pooling match the reference", "[spatial]") {
  for (std::uint64_t seed = 0; seed < 45; ++seed) {
    Choices choices(seed);
    const bool is_max = seed % 3 == 0;
    const bool is_global = seed % 3 == 1;
    Links links;
    for (const Index length : choices.shape(choices.between(1, 3), 7)) {
      const Index outputs = is_global ? 1 : choices.between(1, 5);
      links.extend(length, 1, outputs, adaptive_links(length, outputs, is_max));
    }
    const std::vector<Index> size(links.to.begin(), links.to.end());
    check_layer({.operands = {spatial_input(choices, links, choices.between(1, 3))},
                 .record =
                     [&](const Values& x) {
                       if (is_global) return nn::global_pool(x[0]);
                       return (is_max ? nn::adaptive_max_pool : nn::adaptive_average_pool)(x[0],
                                                                                           size);
                     },
                 .reference =
                     [&](const Arrays& x) {
                       const Array y = (is_max ? maxima : weighted_sums)(x[0], links);
                       return is_global ? y.reshaped({y.shape[0]}) : y;
                     },
                 .batch = 2,
                 .seed = seed});
  }
}

TEST_CASE("A volume keeps its channels last from one convolution to the next", "[spatial]") {
  const auto record = [](const Values& x) {
    const Value skip = nn::relu(nn::conv3d("down", x[0], {.channels = 3, .padding = 1}));
    Value y = nn::conv3d("middle", nn::max_pool(skip, 2),
                         {.channels = 3, .padding = 1, .padding_mode = PadMode::circular});
    y = nn::conv_transpose3d("up", y, {.channels = 3, .kernel = 2, .stride = 2});
    y = nn::interpolate(nn::average_pool(y, 3, {.stride = 2, .padding = 1}),
                        {.scale_factor = 2, .mode = nn::Interpolation::linear});
    y = nn::conv3d("out", nn::concatenate({skip, y}, 0), {.channels = 2, .kernel = 1});
    return nn::global_pool(y);
  };
  for (const auto& device : devices_under_test()) {
    if (device->precision() != Precision::fp32) continue;
    const LayerRun run =
        run_layer({.operands = {{.shape = {2, 4, 4, 6}}}, .record = record}, *device);
    CAPTURE(run.forward, run.backward);
    // Only the input and its gradient change their layout.
    CHECK(std::ranges::count(run.forward, "relayout") == 1);
    CHECK(std::ranges::count(run.backward, "relayout") == 1);
    CHECK(run.forward.at(1) == "conv 3x3x3 padding 1 + bias + relu");
  }
}

TEST_CASE("Resizing matches the reference", "[spatial]") {
  using enum nn::Interpolation;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    Choices choices(seed);
    nn::InterpolateOptions options{.mode =
                                       choices.one_of({nearest, nearest_exact, linear, linear})};
    options.align_corners = options.mode == linear && choices.flip();
    const bool by_factor = choices.between(0, 2) == 0;
    Links links;
    for (const Index length : choices.shape(choices.between(1, 3), 5)) {
      const Index factor = choices.between(1, 3);
      const Index outputs = by_factor ? length * factor : choices.between(1, 8);
      if (by_factor) options.scale_factor.list.push_back(static_cast<double>(factor));
      if (!by_factor) options.size.list.push_back(outputs);
      links.extend(length, 1, outputs, resizing_links(length, outputs, options));
    }
    check_layer({.operands = {spatial_input(choices, links, choices.between(1, 3))},
                 .record = [&](const Values& x) { return nn::interpolate(x[0], options); },
                 .reference = [&](const Arrays& x) { return weighted_sums(x[0], links); },
                 .batch = 2,
                 .seed = seed});
  }
}

}  // namespace lockstep::test
