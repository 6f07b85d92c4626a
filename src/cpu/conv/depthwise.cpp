// Depthwise convolutions, in which each channel has a window of its own. A vector of channels is
// staged as one plane of floats (patches.hpp), and all passes are the same sum of products:
//
//   y or dx, at a pixel  =  the sum over the taps    of  plane[pixel + tap] times w[tap]
//   dw, at a tap         =  the sum over the pixels  of  plane[pixel + tap] times dy[pixel]
#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "cpu/conv/conv.hpp"
#include "cpu/conv/patches.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"

namespace lockstep::cpu::depthwise {
namespace {

/// So many channels are staged together, so that whole cache lines of the source are read.
constexpr std::int64_t block_channels = 64;

/// Calls `write(i, sum)` with the sum over j of plane[outer[i] + inner[j]] times vector j of
/// `factors`.
template <class Write>
[[gnu::noinline, gnu::flatten]] void sum_products(const float* plane, const Offsets& outer,
                                                  const Offsets& inner, const float* factors,
                                                  Write write) {
  // Nine sums fill the pipelines, and divide the taps of the usual windows with little left over.
  constexpr int at_once = 9;
  const std::int64_t count = std::ssize(outer);
  for (std::int64_t first = 0; first < count; first += at_once) {
    std::array<const float*, at_once> starts;  // NOLINT(*-member-init)
    unrolled<at_once>([&](int i) { starts[i] = plane + outer[std::min(first + i, count - 1)]; });
    std::array<Floats, at_once> sums{};
    const float* factor = factors;
    for (const std::int64_t offset : inner) {
      unrolled<at_once>([&](int i) { sums[i] += load(starts[i] + offset) * load(factor); });
      factor += lanes;
    }
    unrolled<at_once>([&](int i) {
      if (first + i < count) write(first + i, sums[i]);
    });
  }
}

/// The base of the passes. A job is one band of one block of channels.
class Pass : public KernelWithScratch {
 protected:
  Pass(const Convolution& conv, Patches::Pass pass, Threads threads)
      : patches_(conv, pass), channels_(conv.x[1]), taps_(conv.taps()), threads_(threads) {
    for (const Patches::Phase& phase : patches_.phases()) {
      phases_.push_back({times(phase.targets, channels_), times(phase.origins, lanes), phase.taps,
                         times(phase.sources, lanes)});
    }
  }

  /// Calls `body(thread, band, channel, count, plane)` for each vector of `count` channels of each
  /// band of the first input.
  template <class T, class Body>
  void for_each_plane(const Launch& launch, const Body& body) const {
    threads_.split(jobs_, grain_, [&](Range jobs, int thread) {
      float* const planes = planes_.in(launch, thread);
      std::fill_n(planes, block_planes_ * plane_, 0.F);
      for (std::int64_t job = jobs.begin; job < jobs.end; ++job) {
        const std::int64_t band = job / blocks_;
        const std::int64_t first = job % blocks_ * block_channels;
        const std::int64_t width = std::min(block_channels, channels_ - first);
        for (std::int64_t line = 0; line < patches_.lines(); ++line) {
          const std::int64_t pixel = patches_.source_of(band, line);
          stage(pixel < 0 ? nullptr : launch.input<T>(0) + pixel * channels_ + first,
                {patches_.inside().size(), patches_.step() * channels_, width},
                planes + (line * patches_.line_pixels() + patches_.inside().begin) * lanes, plane_);
        }
        for_lanes(width, [&](std::int64_t at, int count) {
          body(thread, band, first + at, count, planes + at / lanes * plane_);
        });
      }
    });
  }

  struct Pixels {
    std::int64_t count, stride, channels;
  };

  /// Spreads pixels over planes that are `plane` floats apart. Null stands for zeros.
  template <class T>
  [[gnu::flatten]] static void stage(const T* from, Pixels pixels, float* to, std::int64_t plane) {
    for (std::int64_t i = 0; i < pixels.count; ++i) {
      for_lanes(pixels.channels, [=](std::int64_t at, int count) {
        store(to + at / lanes * plane + i * lanes,
              from != nullptr ? load(from + i * pixels.stride + at, count) : Floats{});
      });
    }
  }

  Patches patches_;
  std::int64_t channels_, taps_;
  Threads threads_;
  /// Their offsets are in elements.
  std::vector<Patches::Phase> phases_;
  std::int64_t blocks_ = ceil_div(channels_, block_channels);
  std::int64_t block_planes_ = ceil_div(std::min(channels_, block_channels), lanes);
  std::int64_t jobs_ = patches_.bands() * blocks_;
  std::int64_t grain_ =
      grain_for(patches_.band_pixels() * std::min(channels_, block_channels) * taps_);
  int shares_ = threads_.shares_for(jobs_, grain_);
  /// The floats of a row of a matrix [taps, channels].
  std::int64_t row_ = round_up(channels_, floats_per_line);

 private:
  std::int64_t plane_ = staggered(patches_.staged_pixels() * lanes);
  ScratchArrays planes_ = reserve(block_planes_ * plane_, shares_);
};

/// Computes y or dx.
template <class T>
class Convolve final : public Pass {
 public:
  Convolve(const Convolution& conv, Patches::Pass pass, Epilogue epilogue, Threads threads)
      : Pass(conv, pass, threads), epilogue_(epilogue) {}

  void run(const Launch& launch) override {
    const Matrix<float> weights = row_major(weights_.in(launch), row_);
    copy(row_major(launch.input(1), taps_).transposed(), weights, taps_, channels_);
    const Floats floor = splat(epilogue_.relu ? 0 : -std::numeric_limits<float>::infinity());
    for_each_plane<T>(launch, [&](int thread, std::int64_t band, std::int64_t channel, int count,
                                  const float* plane) {
      T* target = launch.output<T>(0) + band * patches_.band_pixels() * channels_ + channel;
      const Floats bias = epilogue_.bias ? load(launch.input(2) + channel, count) : Floats{};
      float* window = window_.in(launch, thread);
      for (const Patches::Phase& phase : phases_) {
        for (std::size_t i = 0; i < phase.taps.size(); ++i)
          store(window + i * lanes, load(&weights(phase.taps[i], channel), count));
        sum_products(plane, phase.origins, phase.sources, window,
                     [=, targets = phase.targets.data()](std::int64_t pixel, Floats sum) {
                       store(target + targets[pixel], isa::larger(floor, sum + bias), count);
                     });
      }
    });
  }

 private:
  Epilogue epilogue_;
  ScratchArrays weights_ = reserve(taps_ * row_);
  ScratchArrays window_ = reserve(taps_ * lanes, shares_);
};

template <class T>
class BackwardWeights final : public Pass {
 public:
  BackwardWeights(const Convolution& conv, Threads threads)
      : Pass(conv, Patches::Pass::forward, threads) {}

  void run(const Launch& launch) override {
    const std::int64_t pixels = patches_.band_pixels();
    for (int share = 0; share < shares_; ++share)
      std::fill_n(sums_.in(launch, share), taps_ * row_, 0.F);
    for_each_plane<T>(launch, [&](int thread, std::int64_t band, std::int64_t channel,
                                  int /*count*/, const float* plane) {
      float* dy = dy_.in(launch, thread);
      const std::int64_t within = channel % block_channels;
      if (within == 0) {
        stage(launch.input<T>(1) + band * pixels * channels_ + channel,
              {pixels, channels_, std::min(block_channels, channels_ - channel)}, dy, dy_plane_);
      }
      sum_products(
          plane, phases_[0].sources, phases_[0].origins, dy + within / lanes * dy_plane_,
          [sums = sums_.in(launch, thread) + channel, row = row_](std::int64_t tap, Floats sum) {
            store(sums + tap * row, load(sums + tap * row) + sum);
          });
    });
    float* total = sums_.in(launch);
    for (int share = 1; share < shares_; ++share) {
      const float* own = sums_.in(launch, share);
      for (std::int64_t i = 0; i < taps_ * row_; ++i) total[i] += own[i];
    }
    copy(row_major(total, row_).transposed(), row_major(launch.output(0), taps_), channels_, taps_);
  }

 private:
  std::int64_t dy_plane_ = staggered(patches_.band_pixels() * lanes);
  ScratchArrays dy_ = reserve(block_planes_ * dy_plane_, shares_);
  ScratchArrays sums_ = reserve(taps_ * row_, shares_);
};

}  // namespace

std::unique_ptr<Kernel> forward(const Convolution& conv, Epilogue epilogue, Threads threads) {
  return with_type(conv.dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<Convolve<T>>(conv, Patches::Pass::forward, epilogue, threads);
  });
}

std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads) {
  return with_type(conv.dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<Convolve<T>>(conv, Patches::Pass::backward, Epilogue{}, threads);
  });
}

std::unique_ptr<Kernel> backward_weights(const Convolution& conv, Threads threads) {
  return with_type(conv.dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<BackwardWeights<T>>(conv, threads);
  });
}

}  // namespace lockstep::cpu::depthwise
