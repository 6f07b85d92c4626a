// Convolution by Winograd's minimal filtering. The output is divided into square tiles. Once they
// are transformed ("spread") to the evaluation points of winograd.hpp, a convolution is one GEMM
// per point, which sums over the channels:
//
//   x ─spread─► [tiles, in] ─┐
//                            ├─ times ─► [tiles, out] ─gather─► y
//   w ─spread─► [in, out] ───┘
//
// dx is the same convolution of dy, with the weights flipped. For dw, the arrows of w and y turn
// round, and the GEMM sums over the tiles.
//
// The work goes by blocks of tiles and slices of output channels. Spread weights are four times the
// size of plain ones. If they are small, they are resident: each thread keeps all slices, and
// passes its own small blocks through the caches. If not, there is one large block at a time, the
// threads share its slices, and each slice of weights is spread when it is needed.
#include "cpu/conv/winograd.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "cpu/amx/gemm.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/gemm/microkernel.hpp"
#include "cpu/kernels.hpp"

namespace lockstep::cpu::winograd {
namespace {

/// The most floats that resident weights, and a large block's inputs, may take.
constexpr std::int64_t resident_floats = 700'000;
constexpr std::int64_t large_block_floats = 1'300'000;
/// The number of tiles in a small block.
constexpr std::int64_t small_block = 48;

/// A convolution in two dimensions with a square window.
struct ConvShape {
  explicit ConvShape(const Convolution& conv)
      : batch(conv.x[0]),
        x{conv.x[2], conv.x[3], conv.x[1]},
        y{conv.y[2], conv.y[3], conv.y[1]},
        window{conv.window.axes[0].size, 1, conv.window.axes[0].padding},
        dtype(conv.dtype) {}

  std::int64_t taps() const { return window.size * window.size; }

  std::int64_t batch;
  ImageShape x, y;
  kernels::Window window;
  DType dtype;
};

bool is_resident(const ConvShape& shape, const Transforms& transforms) {
  return transforms.points * shape.x.channels * shape.y.channels <= resident_floats;
}

/// Equal arrays in scratch memory, each of which holds a Spread.
struct Spreads {
  ScratchArrays arrays;
  std::int64_t point_stride;
  std::int64_t row_stride;

  Spread in(const Launch& launch, std::int64_t index) const {
    return {arrays.in(launch, index), point_stride, row_stride};
  }
};

/// One slice of one block.
struct Job {
  Range tiles;
  Range channels;
  Spread inputs, weights, outputs;
  /// Whether `weights` is new with this job, and whether it is dropped after it.
  bool opens, closes;
  /// The thread's share of the tiles, and whether this is its first block.
  int share;
  bool first;
};

/// The base of the passes, which loops over blocks and slices, and transforms the first input.
class Pass : public KernelWithScratch {
 protected:
  Pass(const ConvShape& shape, const Transforms& transforms, Threads threads)
      : shape_(shape),
        transforms_(transforms),
        zeros_(static_cast<std::size_t>(
            std::max(shape.x.width * shape.x.channels, shape.y.width * shape.y.channels))),
        down_(ceil_div(shape.y.height, transforms.tile)),
        across_(ceil_div(shape.y.width, transforms.tile)),
        tiles_(shape.batch * down_ * across_),
        resident_(is_resident(shape, transforms)),
        over_tiles_(resident_ ? threads : Threads(1)),
        over_slices_(resident_ ? Threads(1) : threads),
        block_(std::min(
            tiles_, resident_ ? small_block
                              : std::max(small_block, large_block_floats /
                                                          (transforms.points * shape.x.channels)))),
        slice_(
            std::min(shape.y.channels, std::max(panel_width, std::int64_t{resident_ ? 64 : 32}))),
        slices_(ceil_div(shape.y.channels, slice_)),
        workers_(resident_ ? shares() : threads.shares_for(slices_, 1)),
        inputs_(reserve_spreads(block_, shape.x.channels, shares())),
        weights_(
            reserve_spreads(shape.x.channels, slice_, resident_ ? workers_ * slices_ : workers_)),
        outputs_(reserve_spreads(block_, slice_, workers_)) {}

  /// Calls `body(const Job&)` for each job, with its inputs spread.
  template <class Body>
  void for_each_job(const Launch& launch, const Body& body) const {
    over_tiles_.split(tiles_, least_share, [&](Range own, int share) {
      const Spread inputs = inputs_.in(launch, share);
      for (std::int64_t first = own.begin; first < own.end; first += block_) {
        const Range tiles{first, std::min(first + block_, own.end)};
        over_slices_.split(tiles.size(), 1, [&](Range part, int) {
          const Tiles source{shape_.x,
                             down_,
                             across_,
                             shape_.window.padding,
                             {first + part.begin, first + part.end},
                             {0, shape_.x.channels}};
          transforms_.spread_inputs(image(launch, 0), source, zeros_.data(),
                                    inputs.from(part.begin));
        });
        over_slices_.split(slices_, 1, [&](Range slices, int thread) {
          for (std::int64_t slice = slices.begin; slice < slices.end; ++slice) {
            body(
                Job{.tiles = tiles,
                    .channels = {slice * slice_, std::min((slice + 1) * slice_, shape_.y.channels)},
                    .inputs = inputs,
                    .weights = weights_.in(launch, resident_ ? share * slices_ + slice : thread),
                    .outputs = outputs_.in(launch, resident_ ? share : thread),
                    .opens = !resident_ || first == own.begin,
                    .closes = !resident_ || tiles.end == own.end,
                    .share = share,
                    .first = first == own.begin});
          }
        });
      }
    });
  }

  /// Multiplies at each point. The transforms would wait for memory, which is idle meanwhile, so
  /// this prefetches the next block of the first input and the tiles `coming` of `y`.
  template <class GemmAt>
  void multiply_points(const Launch& launch, const Job& job, ConstReals y, Range coming,
                       const GemmAt& gemm_at) const {
    std::array<Prefetcher, 2> prefetchers;
    if (resident_ && job.channels.begin == 0) {
      prefetchers = {prefetcher(image(launch, 0), shape_.x, next_block(job)),
                     prefetcher(y, shape_.y, coming)};
    }
    for (std::int64_t point = 0; point < transforms_.points; ++point) {
      for (Prefetcher& ahead : prefetchers) ahead.step();
      multiply_panels(gemm_at(point));
    }
  }

  ConstReals image(const Launch& launch, std::size_t input) const {
    return {launch.inputs[input], shape_.dtype};
  }
  Range next_block(const Job& job) const {
    return {job.tiles.end, std::min(job.tiles.end + block_, tiles_)};
  }
  int shares() const { return over_tiles_.shares_for(tiles_, least_share); }
  Tiles outputs_of(const Job& job) const {
    return {shape_.y, down_, across_, 0, job.tiles, job.channels};
  }

  /// The weights of a job, in a tensor [out, in, taps].
  Windows windows_of(const Job& job) const {
    return {shape_.x.channels, job.channels, shape_.taps(), shape_.x.channels * shape_.taps(),
            false};
  }

  ConvShape shape_;
  Transforms transforms_;
  std::vector<float> zeros_;

 private:
  static constexpr std::int64_t least_share = std::int64_t{2} * register_rows;

  /// For the rows of tiles that start within `tiles`.
  Prefetcher prefetcher(ConstReals batch, const ImageShape& image, Range tiles) const {
    const auto offset_of = [&](std::int64_t tile) {
      const std::int64_t row = ceil_div(tile, across_);
      return row / down_ * image.elements() +
             std::min(row % down_ * transforms_.tile, image.height) * image.width * image.channels;
    };
    return {row_major(batch + offset_of(tiles.begin), 0), 1,
            offset_of(tiles.end) - offset_of(tiles.begin), transforms_.points};
  }

  Spreads reserve_spreads(std::int64_t rows, std::int64_t columns, std::int64_t count) {
    const std::int64_t row_stride = columns > 64 ? staggered(columns) : columns;
    const std::int64_t point_stride = staggered(rows * row_stride);
    return {reserve(transforms_.points * point_stride, count), point_stride, row_stride};
  }

  std::int64_t down_, across_, tiles_;
  bool resident_;
  /// One of these is a single thread.
  Threads over_tiles_, over_slices_;
  std::int64_t block_, slice_, slices_, workers_;
  Spreads inputs_, weights_, outputs_;
};

struct Settings {
  bool bias = false;
  bool relu = false;
  /// The weights are those of the convolution in the other direction.
  bool backward = false;
};

class Convolve final : public Pass {
 public:
  Convolve(const ConvShape& shape, const Transforms& transforms, Settings settings, Threads threads)
      : Pass(shape, transforms, threads), settings_(settings) {}

  void run(const Launch& launch) override {
    const float* bias = settings_.bias ? launch.input(2) : nullptr;
    const Reals y(launch.outputs[0], shape_.dtype);
    for_each_job(launch, [&](const Job& job) {
      if (job.opens) {
        const Windows flipped{shape_.x.channels, job.channels, shape_.y.channels * shape_.taps(),
                              shape_.taps(), true};
        transforms_.spread_weights(launch.input(1), settings_.backward ? flipped : windows_of(job),
                                   job.weights);
      }
      multiply_points(launch, job, y, job.tiles, [&](std::int64_t point) {
        return Gemm{.m = job.tiles.size(),
                    .n = job.channels.size(),
                    .k = shape_.x.channels,
                    .a = job.inputs.at(point),
                    .b = job.weights.at(point),
                    .c = job.outputs.at<float>(point)};
      });
      transforms_.gather_outputs(job.outputs, y, outputs_of(job), bias, settings_.relu);
    });
  }

 private:
  Settings settings_;
};

class BackwardWeights final : public Pass {
 public:
  BackwardWeights(const ConvShape& shape, const Transforms& transforms, Threads threads)
      : Pass(shape, transforms, threads) {}

  void run(const Launch& launch) override {
    float* dw = launch.output(0);
    for_each_job(launch, [&](const Job& job) {
      transforms_.spread_outputs(image(launch, 1), outputs_of(job), zeros_.data(), job.outputs);
      multiply_points(launch, job, image(launch, 1), next_block(job), [&](std::int64_t point) {
        const Matrix<float> sums = job.weights.at<float>(point);
        return Gemm{.m = shape_.x.channels,
                    .n = job.channels.size(),
                    .k = job.tiles.size(),
                    .a = job.inputs.at(point).transposed(),
                    .b = job.outputs.at(point),
                    .c = sums,
                    .addend = job.opens ? nullptr : sums.data};
      });
      if (job.closes) {
        float* to = job.share == 0 ? dw : partial_sums_.in(launch, job.share - 1);
        transforms_.gather_weights(job.weights, to, windows_of(job), job.opens && !job.first);
      }
    });
    for (int share = 1; share < shares(); ++share) {
      const float* partial = partial_sums_.in(launch, share - 1);
      for (std::int64_t i = 0; i < elements_; ++i) dw[i] += partial[i];
    }
  }

 private:
  std::int64_t elements_ = shape_.y.channels * shape_.x.channels * shape_.taps();
  ScratchArrays partial_sums_ = reserve(elements_, shares() - 1);
};

std::int64_t multiplications(const ImageShape& image, const Transforms& transforms) {
  return ceil_div(image.height, transforms.tile) * ceil_div(image.width, transforms.tile) *
         transforms.points;
}

/// The transform with nine points is chosen if it saves a fifth of the multiplications, the
/// channels are enough to pay for its longer transforms, and its weights still fit the caches.
Transforms gradient_transforms(const ConvShape& shape) {
  const Transforms usual = shape.window.size == 3 ? transforms<4, 3>() : transforms<4, 5>();
  const Transforms large = shape.window.size == 3 ? transforms<7, 3>() : transforms<5, 5>();
  const bool pays = 5 * multiplications(shape.y, large) <= 4 * multiplications(shape.y, usual) &&
                    std::min(shape.x.channels, shape.y.channels) >= 32 && is_resident(shape, large);
  return pays ? large : usual;
}

/// A transform with six points each way is about as accurate as a direct sum. More points have up
/// to ten times the rounding error. A gradient can afford that, since it decides no ReLU and no
/// maximum. So can a result in bf16, for which F(2, 5) would be no faster than the direct method.
Transforms forward_transforms(const ConvShape& shape) {
  if (shape.window.size == 3) return transforms<4, 3>();
  return shape.dtype == DType::bf16 ? gradient_transforms(shape) : transforms<2, 5>();
}

}  // namespace

bool suits(const Convolution& conv) {
  const std::optional<kernels::Window> window = conv.window.square();
  if (!window || window->stride != 1 || (window->size != 3 && window->size != 5) ||
      conv.x[1] % 16 != 0 || conv.y[1] % 16 != 0) {
    return false;
  }
  if (conv.dtype == DType::f32) return true;
  // In bf16 only the direct method multiplies faster. It then wins on AMX, and where the weights
  // would be spread for few pixels.
  return !amx::trusted() && conv.y.elements() / conv.y[1] >= 4 * std::min(conv.x[1], conv.y[1]);
}

std::unique_ptr<Kernel> forward(const Convolution& conv, Epilogue epilogue, Threads threads) {
  const ConvShape shape(conv);
  return std::make_unique<Convolve>(shape, forward_transforms(shape),
                                    Settings{epilogue.bias, epilogue.relu}, threads);
}

std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads) {
  ConvShape reversed(conv);
  std::swap(reversed.x, reversed.y);
  reversed.window.padding = reversed.window.size - 1 - reversed.window.padding;
  return std::make_unique<Convolve>(reversed, gradient_transforms(reversed),
                                    Settings{.backward = true}, threads);
}

std::unique_ptr<Kernel> backward_weights(const Convolution& conv, Threads threads) {
  const ConvShape shape(conv);
  return std::make_unique<BackwardWeights>(shape, gradient_transforms(shape), threads);
}

}  // namespace lockstep::cpu::winograd
