// Convolution as an implicit GEMM, without an im2col copy. A tap is a position in the window, and a
// patch is all that the window covers at one output pixel. A group of examples is staged: copied
// into one plane per channel, with zeros around it. There, each element of a patch lies at an
// offset for the pixel plus one for the channel and tap, so two lists make the patches a matrix:
//
//   y  [pixels, out]  =  patches of x [pixels, in * taps]  times  w transposed
//   dw transposed     =  patches of x, transposed          times  dy [pixels, out]
//   dx [pixels, in]   =  patches of dy [pixels, out * taps] times w, rearranged
//
// With a stride, only some taps reach a pixel of dx. The pixels that share their taps form a phase,
// and each of the stride x stride phases is a GEMM of its own.
#include <algorithm>
#include <initializer_list>
#include <vector>

#include "cpu/conv/conv.hpp"
#include "cpu/gemm/gemm.hpp"
#include "cpu/kernels.hpp"

namespace lockstep::cpu::direct {
namespace {

/// How many output pixels a group has for each thread: enough to pay for packing the weights, and
/// few enough to stay in the caches.
constexpr std::int64_t group_pixels = 768;

using Offsets = std::vector<std::int64_t>;

struct Loop {
  std::int64_t count;
  std::int64_t stride;
};

/// The offsets that nested loops visit, the outermost given first.
Offsets offsets(std::int64_t start, std::initializer_list<Loop> loops) {
  Offsets outer{start};
  for (const Loop& loop : loops) {
    Offsets inner;
    inner.reserve(outer.size() * static_cast<std::size_t>(loop.count));
    for (const std::int64_t offset : outer) {
      for (std::int64_t i = 0; i < loop.count; ++i) inner.push_back(offset + i * loop.stride);
    }
    outer = std::move(inner);
  }
  return outer;
}

Axis listed(const Offsets& list) {
  return {.list = list.data()};
}

/// The layout of staged examples. An image that needs neither zeros nor more than one tap is read
/// where it lies.
struct Stage {
  Stage(const ImageShape& shape, std::int64_t zeros, std::int64_t taps)
      : image(shape),
        border(zeros),
        copies(zeros > 0 || taps > 1),
        column(copies ? 1 : image.channels),
        row((image.width + 2 * border) * column),
        channel(copies ? staggered((image.height + 2 * border) * row) : 1),
        example(copies ? image.channels * channel : image.elements()) {}

  std::int64_t floats(std::int64_t examples) const { return copies ? examples * example : 0; }

  /// Writes the zeros, which then serve all groups.
  void clear(float* planes, std::int64_t examples) const {
    std::fill_n(planes, floats(examples), 0.F);
  }

  /// Returns where the examples of `batch` are staged.
  const float* fill(float* planes, const float* batch, Range examples, Threads threads) const {
    const float* first = batch + examples.begin * image.elements();
    if (!copies) return first;
    const std::int64_t line = image.width * image.channels;
    threads.split(examples.size() * image.height, ceil_div(1 << 13, line), [&](Range rows, int) {
      for (std::int64_t i = rows.begin; i < rows.end; ++i) {
        float* to =
            planes + i / image.height * example + (i % image.height + border) * row + border;
        copy(row_major(first + i * line, image.channels).transposed(), row_major(to, channel),
             image.channels, image.width);
      }
    });
    return planes;
  }

  ImageShape image;
  std::int64_t border;
  bool copies;
  /// The strides between staged columns, rows, channels and examples.
  std::int64_t column, row, channel, example;
};

/// The base of the three passes, which loops over groups of staged examples.
class Pass : public KernelWithScratch {
 protected:
  Pass(const ConvShape& shape, const ImageShape& staged, std::int64_t border, Threads threads)
      : shape_(shape),
        stage_(staged, border, shape.taps()),
        group_(group_size(shape, threads)),
        threads_(threads),
        planes_(reserve(stage_.floats(group_))),
        packing_(reserve(gemm_scratch_bytes / sizeof(float), threads.count())) {}

  /// Calls `body(Range examples, const float* staged)` for each group of the first input.
  template <class Body>
  void for_each_group(const Launch& launch, const Body& body) const {
    stage_.clear(planes_.in(launch), group_);
    for (std::int64_t first = 0; first < shape_.batch; first += group_) {
      const Range examples{first, std::min(first + group_, shape_.batch)};
      body(examples, stage_.fill(planes_.in(launch), launch.input(0), examples, threads_));
    }
  }

  void compute(const Gemm& gemm, const Launch& launch) const {
    multiply(gemm, packing_.in(launch), threads_);
  }

  /// Where the patches of x start.
  Offsets patch_origins() const {
    const std::int64_t stride = shape_.window.stride;
    return offsets(0, {{group_, stage_.example},
                       {shape_.y.height, stride * stage_.row},
                       {shape_.y.width, stride * stage_.column}});
  }

  /// Where the elements of a patch of x lie, in the order of the weights.
  Offsets patch_elements() const {
    const std::int64_t size = shape_.window.size;
    return offsets(
        0, {{shape_.x.channels, stage_.channel}, {size, stage_.row}, {size, stage_.column}});
  }

  ConvShape shape_;
  Stage stage_;
  std::int64_t group_;

 private:
  static std::int64_t group_size(const ConvShape& shape, Threads threads) {
    const std::int64_t pixels = group_pixels * threads.count();
    const std::int64_t groups = ceil_div(shape.batch, ceil_div(pixels, shape.y.pixels()));
    return ceil_div(shape.batch, groups);
  }

  Threads threads_;
  ScratchArrays planes_;
  ScratchArrays packing_;
};

class Forward final : public Pass {
 public:
  Forward(const ConvShape& shape, bool bias, bool relu, Threads threads)
      : Pass(shape, shape.x, shape.window.padding, threads), bias_(bias), relu_(relu) {}

  void run(const Launch& launch) override {
    const ImageShape& y = shape_.y;
    const std::int64_t depth = std::ssize(elements_);
    for_each_group(launch, [&](Range examples, const float* x) {
      compute({.m = examples.size() * y.pixels(),
               .n = y.channels,
               .k = depth,
               .a = {x, listed(origins_), listed(elements_)},
               .b = row_major(launch.input(1), depth).transposed(),
               .c = row_major(launch.output(0) + examples.begin * y.elements(), y.channels),
               .bias = bias_ ? launch.input(2) : nullptr,
               .relu = relu_},
              launch);
    });
  }

 private:
  bool bias_;
  bool relu_;
  Offsets origins_ = patch_origins();
  Offsets elements_ = patch_elements();
};

class BackwardWeights final : public Pass {
 public:
  BackwardWeights(const ConvShape& shape, Threads threads)
      : Pass(shape, shape.x, shape.window.padding, threads) {}

  void run(const Launch& launch) override {
    const ImageShape& y = shape_.y;
    const std::int64_t patch = std::ssize(elements_);
    float* sums = sums_.in(launch);
    for_each_group(launch, [&](Range examples, const float* x) {
      compute({.m = patch,
               .n = y.channels,
               .k = examples.size() * y.pixels(),
               .a = {x, listed(elements_), listed(origins_)},
               .b = row_major(launch.input(1) + examples.begin * y.elements(), y.channels),
               .c = row_major(sums, stride_),
               .addend = examples.begin > 0 ? sums : nullptr},
              launch);
    });
    copy(row_major<const float>(sums, stride_).transposed(), row_major(launch.output(0), patch),
         y.channels, patch);
  }

 private:
  Offsets origins_ = patch_origins();
  Offsets elements_ = patch_elements();
  std::int64_t stride_ = staggered(shape_.y.channels);
  ScratchArrays sums_ = reserve(std::ssize(elements_) * stride_);
};

/// With a single tap and no padding, patches are rows of x, and packing them is a plain copy.
class BackwardWeightsOfOneTap final : public Pass {
 public:
  BackwardWeightsOfOneTap(const ConvShape& shape, Threads threads)
      : Pass(shape, shape.x, 0, threads) {}

  void run(const Launch& launch) override {
    const ImageShape& y = shape_.y;
    for_each_group(launch, [&](Range examples, const float* x) {
      compute(
          {.m = y.channels,
           .n = shape_.x.channels,
           .k = examples.size() * y.pixels(),
           .a = row_major(launch.input(1) + examples.begin * y.elements(), y.channels).transposed(),
           .b = {x, listed(origins_)},
           .c = row_major(launch.output(0), shape_.x.channels),
           .addend = examples.begin > 0 ? launch.output(0) : nullptr},
          launch);
    });
  }

 private:
  Offsets origins_ = patch_origins();
};

class BackwardData final : public Pass {
 public:
  BackwardData(const ConvShape& shape, Threads threads)
      : Pass(shape, shape.y, border_of_dy(shape), threads) {
    const std::int64_t stride = shape.window.stride;
    for (std::int64_t row = 0; row < std::min(stride, shape.x.height); ++row) {
      for (std::int64_t column = 0; column < std::min(stride, shape.x.width); ++column) {
        phases_.push_back(phase_at(row, column));
      }
    }
  }

  void run(const Launch& launch) override {
    for_each_group(launch, [&](Range examples, const float* dy) {
      float* dx = launch.output(0) + examples.begin * shape_.x.elements();
      for (const Phase& phase : phases_) {
        compute({.m = std::ssize(phase.pixels) / group_ * examples.size(),
                 .n = shape_.x.channels,
                 .k = std::ssize(phase.weights),
                 .a = {dy, listed(phase.origins), listed(phase.elements)},
                 .b = {launch.input(1), listed(phase.weights), {shape_.taps()}},
                 .c = {dx, listed(phase.pixels)}},
                launch);
      }
    });
  }

 private:
  /// Offsets in dx, of the patches of dy, within such a patch, and in w.
  struct Phase {
    Offsets pixels, origins, elements, weights;
  };

  /// A phase along one axis. Its pixel i gets tap `first_tap + j * stride` from pixel
  /// `first_source + i - j` of dy.
  struct Reach {
    Reach(const kernels::Window& window, std::int64_t first_pixel, std::int64_t extent)
        : pixels(ceil_div(extent - first_pixel, window.stride)),
          first_source((first_pixel + window.padding) / window.stride),
          first_tap((first_pixel + window.padding) % window.stride),
          taps(ceil_div(window.size - first_tap, window.stride)) {}
    std::int64_t pixels, first_source, first_tap, taps;
  };

  /// How far beyond dy the phases reach.
  static std::int64_t border_of_dy(const ConvShape& shape) {
    std::int64_t border = 0;
    for (const auto& [x, y] :
         {std::pair(shape.x.height, shape.y.height), std::pair(shape.x.width, shape.y.width)}) {
      for (std::int64_t first = 0; first < std::min(shape.window.stride, x); ++first) {
        const Reach reach(shape.window, first, x);
        if (reach.taps == 0) continue;
        border = std::max(
            {border, reach.taps - 1 - reach.first_source, reach.first_source + reach.pixels - y});
      }
    }
    return border;
  }

  Phase phase_at(std::int64_t row, std::int64_t column) const {
    const ImageShape& x = shape_.x;
    const std::int64_t size = shape_.window.size;
    const std::int64_t stride = shape_.window.stride;
    const Reach down(shape_.window, row, x.height);
    const Reach across(shape_.window, column, x.width);
    const std::int64_t first_source = (down.first_source + stage_.border) * stage_.row +
                                      (across.first_source + stage_.border) * stage_.column;
    return {
        .pixels = offsets((row * x.width + column) * x.channels,
                          {{group_, x.elements()},
                           {down.pixels, stride * x.width * x.channels},
                           {across.pixels, stride * x.channels}}),
        .origins = offsets(
            0,
            {{group_, stage_.example}, {down.pixels, stage_.row}, {across.pixels, stage_.column}}),
        .elements = offsets(first_source, {{shape_.y.channels, stage_.channel},
                                           {down.taps, -stage_.row},
                                           {across.taps, -stage_.column}}),
        .weights = offsets(down.first_tap * size + across.first_tap,
                           {{shape_.y.channels, x.channels * shape_.taps()},
                            {down.taps, stride * size},
                            {across.taps, stride}}),
    };
  }

  std::vector<Phase> phases_;
};

}  // namespace

std::unique_ptr<Kernel> forward(const ConvShape& shape, bool bias, bool relu, Threads threads) {
  return std::make_unique<Forward>(shape, bias, relu, threads);
}

std::unique_ptr<Kernel> backward_data(const ConvShape& shape, Threads threads) {
  return std::make_unique<BackwardData>(shape, threads);
}

std::unique_ptr<Kernel> backward_weights(const ConvShape& shape, Threads threads) {
  if (shape.taps() == 1 && shape.window.padding == 0)
    return std::make_unique<BackwardWeightsOfOneTap>(shape, threads);
  return std::make_unique<BackwardWeights>(shape, threads);
}

}  // namespace lockstep::cpu::direct
