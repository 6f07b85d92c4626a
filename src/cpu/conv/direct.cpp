// Convolution as an implicit GEMM, without an im2col copy. A group of bands is staged, and two
// lists of offsets then make its patches a matrix (patches.hpp):
//
//   y  [pixels, out]  =  patches of x [pixels, taps * in]    times  w transposed
//   dx [pixels, in]   =  patches of dy [pixels, taps * out]  times  w, for each phase
//   dw transposed     =  patches of x, transposed            times  dy [pixels, out]
//
// In bf16, the first two pair neighbouring channels. The third sums over pixels, and pairs those of
// two bands.
#include <algorithm>
#include <vector>

#include "cpu/conv/conv.hpp"
#include "cpu/conv/patches.hpp"
#include "cpu/gemm/gemm.hpp"
#include "cpu/gemm/pairs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"

namespace lockstep::cpu::direct {
namespace {

/// How many pixels a GEMM has for each thread: enough to pay for packing the weights, and few
/// enough to stay in the caches.
constexpr std::int64_t group_pixels = 768;

Axis listed(const Offsets& list) {
  return {.list = list.data()};
}

/// The base of the passes, which loops over groups of staged bands. The stage is counted in words,
/// and has a slot for each band, or for each two that are paired.
class Pass : public KernelWithScratch {
 protected:
  Pass(const Convolution& conv, Patches::Pass pass, std::int64_t pixel_words,
       std::int64_t bands_per_slot, Threads threads)
      : patches_(conv, pass),
        threads_(threads),
        // Pixels that are a power of two apart would evict each other.
        pitch_(pixel_words % 64 == 0 ? staggered(pixel_words) : pixel_words),
        slot_(patches_.staged_pixels() * pitch_),
        bands_per_slot_(bands_per_slot) {}

  /// Calls `body(Range bands, const T* stage)` for each group, after `fill(band, line, T* to)` for
  /// the first band and each line of each slot.
  template <class T, class Fill, class Body>
  void for_each_group(const Launch& launch, const Fill& fill, const Body& body) const {
    float* const stage = stage_.in(launch);
    std::fill_n(stage, slots_ * slot_, 0.F);
    const std::int64_t lines = patches_.lines();
    const std::int64_t line_words = patches_.line_pixels() * pitch_;
    for (std::int64_t first = 0; first < patches_.bands(); first += slots_ * bands_per_slot_) {
      const Range bands{first, std::min(first + slots_ * bands_per_slot_, patches_.bands())};
      for_items(threads_, ceil_div(bands.size(), bands_per_slot_) * lines, 4 * line_words,
                [&](std::int64_t at) {
                  float* to = stage + at * line_words + patches_.inside().begin * pitch_;
                  fill(first + at / lines * bands_per_slot_, at % lines, reinterpret_cast<T*>(to));
                });
      body(bands, reinterpret_cast<const T*>(stage));
    }
  }

  /// The first pixel of a line in `batch`, or null for zeros.
  template <class T>
  const T* line_of(const T* batch, std::int64_t channels, std::int64_t band,
                   std::int64_t line) const {
    const std::int64_t pixel = band < patches_.bands() ? patches_.source_of(band, line) : -1;
    return pixel < 0 ? nullptr : batch + pixel * channels;
  }

  /// Copies a line of pixels of `channels` elements each.
  template <class T>
  void copy_line(const T* from, std::int64_t channels, T* to) const {
    const std::int64_t pitch = pitch_ * terms_per_word<T>;
    const std::int64_t pixels = patches_.inside().size();
    const std::int64_t stride = patches_.step() * channels;
    if (from == nullptr) {
      std::fill_n(to, pixels * pitch, T{});
    } else if (pitch == channels && stride == channels) {
      std::copy_n(from, pixels * channels, to);
    } else {
      for (std::int64_t i = 0; i < pixels; ++i)
        copy_numbers(from + i * stride, channels, to + i * pitch);
    }
  }

  /// The words at which a phase's patches begin, in all slots.
  Offsets origins_of(const Patches::Phase& phase) const {
    return sums_of(multiples(slots_, slot_), times(phase.origins, pitch_));
  }

  void compute(const MixedGemm& gemm, const Launch& launch) const {
    multiply(gemm, packing_.in(launch), threads_);
  }

  Patches patches_;
  Threads threads_;
  std::int64_t pitch_, slot_, bands_per_slot_;
  std::int64_t slots_ = slots_per_group();

 private:
  std::int64_t slots_per_group() const {
    const std::int64_t all = ceil_div(patches_.bands(), bands_per_slot_);
    const std::int64_t pixels = std::ssize(patches_.phases()[0].origins);
    return ceil_div(all, ceil_div(all, ceil_div(group_pixels * threads_.count(), pixels)));
  }

  ScratchArrays stage_ = reserve(slots_ * slot_);
  ScratchArrays packing_ = reserve(gemm_scratch_bytes / sizeof(float), threads_.count());
};

/// Computes y or dx.
template <class T>
class Convolve final : public Pass {
 public:
  Convolve(const Convolution& conv, Patches::Pass pass, Epilogue epilogue, Threads threads)
      : Pass(conv, pass, ceil_div(source_channels(conv, pass), terms), 1, threads),
        is_forward_(pass == Patches::Pass::forward),
        epilogue_(epilogue),
        in_(conv.x[1]),
        out_(conv.y[1]),
        taps_(conv.taps()) {
    const std::int64_t depth = round_up(source_channels(conv, pass), terms);
    for (const Patches::Phase& phase : patches_.phases()) {
      const Offsets pixels = sums_of(multiples(slots_, patches_.band_pixels()), phase.targets);
      phases_.push_back(
          {.targets = times(pixels, target_channels()),
           .origins = times(origins_of(phase), terms),
           .elements = sums_of(times(phase.sources, pitch_ * terms), multiples(depth)),
           .weights = is_forward_ ? Offsets()
                                  : sums_of(times(phase.taps, row_), multiples(depth, filter_))});
    }
  }

  void run(const Launch& launch) override {
    const float* weights = reorder_weights(launch);
    const std::int64_t channels = is_forward_ ? in_ : out_;
    const auto fill = [&](std::int64_t band, std::int64_t line, T* to) {
      copy_line(line_of(launch.input<T>(0), channels, band, line), channels, to);
    };
    for_each_group<T>(launch, fill, [&](Range bands, const T* stage) {
      T* target = launch.output<T>(0) + bands.begin * patches_.band_pixels() * target_channels();
      for (const Lists& phase : phases_) {
        compute({.m = std::ssize(phase.targets) / slots_ * bands.size(),
                 .n = target_channels(),
                 .k = std::ssize(phase.elements),
                 .a = {stage, listed(phase.origins), listed(phase.elements)},
                 .b = is_forward_ ? row_major(weights, filter_).transposed()
                                  : Matrix<const float>{weights, listed(phase.weights)},
                 .c = {target, listed(phase.targets)},
                 .bias = epilogue_.bias ? launch.input(2) : nullptr,
                 .relu = epilogue_.relu},
                launch);
      }
    });
  }

 private:
  static constexpr std::int64_t terms = terms_per_word<T>;

  /// A phase's offsets in the target, of the patches, within a patch, and in the weights.
  struct Lists {
    Offsets targets, origins, elements, weights;
  };

  static std::int64_t source_channels(const Convolution& conv, Patches::Pass pass) {
    return (pass == Patches::Pass::forward ? conv.x : conv.y)[1];
  }
  std::int64_t target_channels() const { return is_forward_ ? out_ : in_; }

  /// Returns the weights as [out, taps, in], with zeros for the channel that completes a pair.
  const float* reorder_weights(const Launch& launch) const {
    if (taps_ == 1 && in_ % terms == 0 && out_ % terms == 0) return launch.input(1);
    float* const weights = weights_.in(launch);
    if (row_ > in_ || out_ % terms != 0) std::fill_n(weights, round_up(out_, terms) * filter_, 0.F);
    for_items(threads_, out_, filter_, [&](std::int64_t channel) {
      copy(row_major(launch.input(1) + channel * in_ * taps_, taps_).transposed(),
           row_major(weights + channel * filter_, row_), taps_, in_);
    });
    return weights;
  }

  bool is_forward_;
  Epilogue epilogue_;
  std::int64_t in_, out_, taps_;
  /// The floats that the reordered weights have for a tap, and for an output channel.
  std::int64_t row_ = round_up(in_, terms);
  std::int64_t filter_ = taps_ * row_;
  ScratchArrays weights_ = reserve(round_up(out_, terms) * filter_);
  std::vector<Lists> phases_;
};

template <class T>
class BackwardWeights final : public Pass {
 public:
  BackwardWeights(const Convolution& conv, Threads threads)
      : Pass(conv, Patches::Pass::forward, conv.x[1], terms, threads),
        in_(conv.x[1]),
        out_(conv.y[1]) {}

  void run(const Launch& launch) override {
    const std::int64_t patch = std::ssize(elements_);
    const std::int64_t pixels = patches_.band_pixels();
    const Matrix<float> sums = row_major(sums_.in(launch), staggered(out_));
    const auto fill = [&](std::int64_t band, std::int64_t line, T* to) {
      fill_line(launch.input<T>(0), band, line, to);
    };
    for_each_group<T>(launch, fill, [&](Range bands, const T* stage) {
      const Offsets& dy_rows = bands.size() % terms == 0 ? dy_rows_ : last_dy_rows_;
      compute({.m = patch,
               .n = out_,
               .k = round_up(bands.size(), terms) * pixels,
               .a = {stage, listed(elements_), listed(origins_)},
               .b = {launch.input<T>(1) + bands.begin * pixels * out_,
                     terms == 1 ? Axis{out_} : listed(dy_rows)},
               .c = sums,
               .addend = bands.begin > 0 ? sums.data : ConstReals()},
              launch);
    });
    for_shares(threads_, out_, patch, [&](Range own) {
      copy(sums.transposed().from(own.begin, 0),
           row_major(launch.output(0), patch).from(own.begin, 0), own.size(), patch);
    });
  }

 private:
  static constexpr std::int64_t terms = terms_per_word<T>;

  void fill_line(const float* x, std::int64_t band, std::int64_t line, float* to) const {
    copy_line(line_of(x, in_, band, line), in_, to);
  }

  void fill_line(const BFloat16* x, std::int64_t band, std::int64_t line, BFloat16* to) const {
    const BFloat16* first = line_of(x, in_, band, line);
    const BFloat16* second = line_of(x, in_, band + 1, line);
    const std::int64_t pixels = patches_.inside().size();
    const std::int64_t stride = patches_.step() * in_;
    if (pitch_ == in_ && stride == in_) return interleave(first, second, pixels * in_, to);
    for (std::int64_t i = 0; i < pixels; ++i) {
      interleave(first != nullptr ? first + i * stride : nullptr,
                 second != nullptr ? second + i * stride : nullptr, in_, to + 2 * i * pitch_);
    }
  }

  /// Where dy has the pixels of a group of so many bands, in pairs. A last band without a partner
  /// is paired with itself, and with zeros in the stage.
  Offsets paired_rows(std::int64_t bands) const {
    const std::int64_t band_size = patches_.band_pixels() * out_;
    Offsets rows;
    for (std::int64_t band = 0; terms == 2 && band < bands; band += 2) {
      const Offsets pair{band * band_size, std::min(band + 1, bands - 1) * band_size};
      const Offsets own = sums_of(multiples(patches_.band_pixels(), out_), pair);
      rows.insert(rows.end(), own.begin(), own.end());
    }
    return rows;
  }

  std::int64_t in_, out_;
  Offsets origins_ = sums_of(times(origins_of(patches_.phases()[0]), terms), multiples(terms));
  /// In the order of the weights.
  Offsets elements_ =
      times(sums_of(multiples(in_), times(patches_.phases()[0].sources, pitch_)), terms);
  Offsets dy_rows_ = paired_rows(slots_ * terms);
  Offsets last_dy_rows_ = paired_rows(patches_.bands() % (slots_ * terms));
  ScratchArrays sums_ = reserve(std::ssize(elements_) * staggered(out_));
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

}  // namespace lockstep::cpu::direct
