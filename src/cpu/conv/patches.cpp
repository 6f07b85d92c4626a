#include "cpu/conv/patches.hpp"

#include <algorithm>
#include <utility>

namespace lockstep::cpu {
namespace {

/// A band has at least this many pixels, if the image does, so that the loops over them are long.
constexpr std::int64_t least_band_pixels = 256;
/// Neighbouring bands stage some rows twice. A band stages at most this many for each of its own.
constexpr std::int64_t most_overlap = 3;

/// The spatial axes as three. The first stays first, and the last of several stays last.
template <class T>
std::array<T, 3> as_three(const std::vector<T>& axes, T none) {
  return {axes[0], axes.size() == 3 ? axes[1] : none, axes.size() > 1 ? axes.back() : none};
}

std::array<std::int64_t, 3> sizes_of(const Shape& image) {
  return as_three<std::int64_t>({image.begin() + 2, image.end()}, 1);
}

}  // namespace

Offsets sums_of(const Offsets& outer, const Offsets& inner) {
  Offsets sums;
  sums.reserve(outer.size() * inner.size());
  for (const std::int64_t first : outer) {
    for (const std::int64_t second : inner) sums.push_back(first + second);
  }
  return sums;
}

Offsets times(Offsets offsets, std::int64_t factor) {
  for (std::int64_t& offset : offsets) offset *= factor;
  return offsets;
}

Offsets multiples(std::int64_t count, std::int64_t stride) {
  Offsets offsets(count);
  for (std::int64_t i = 0; i < count; ++i) offsets[i] = i * stride;
  return offsets;
}

Patches::Reach::Reach(const kernels::ConvAxis& window, Pass pass, std::int64_t source_size,
                      std::int64_t target_size, std::int64_t targets)
    : size(source_size) {
  const bool is_forward = pass == Pass::forward;
  if (is_forward && window.size == 1) {
    // A single tap skips pixels, which need not be staged.
    step = window.stride;
    first = -window.padding;
    staged = targets;
    phases = {{multiples(targets), multiples(targets)}};
    return;
  }

  // A tap that meets only padding is moved next to the source, so a dilation stages no more zeros
  // than the target needs.
  const std::int64_t last_origin =
      is_forward ? (target_size - 1) * window.stride : (target_size - 1) / window.stride;
  first = size;
  const auto add_tap = [&](Phase& phase, std::int64_t tap, std::int64_t source) {
    phase.taps.push_back(tap);
    phase.sources.push_back(std::clamp(source, -last_origin - 1, size));
    first = std::min(first, phase.sources.back());
  };
  if (is_forward) {
    phases = {{multiples(targets), multiples(targets, window.stride), {}, {}}};
    for (std::int64_t tap = 0; tap < window.size; ++tap)
      add_tap(phases[0], tap, tap * window.dilation - window.padding);
  }
  for (std::int64_t start = 0; !is_forward && start < std::min(window.stride, targets); ++start) {
    const std::int64_t count = ceil_div(targets - start, window.stride);
    phases.push_back({sums_of({start}, multiples(count, window.stride)), multiples(count), {}, {}});
    for (std::int64_t tap = window.size - 1; tap >= 0; --tap) {
      const std::int64_t place = start + window.padding - tap * window.dilation;
      if (place % window.stride == 0) add_tap(phases.back(), tap, place / window.stride);
    }
  }
  for (Phase& phase : phases) {
    phase.sources = sums_of({-first}, phase.sources);
    const std::int64_t furthest = phase.sources.empty() ? 0 : phase.sources.back();
    staged = std::max(staged, phase.origins.back() + furthest + 1);
  }
}

Patches::Patches(const Convolution& conv, Pass pass) {
  const bool is_forward = pass == Pass::forward;
  const std::array window = as_three(conv.window.axes, {});
  const std::array source = sizes_of(is_forward ? conv.x : conv.y);
  const std::array target = sizes_of(is_forward ? conv.y : conv.x);

  // All bands have the same lists, so they divide the rows evenly, and begin in the same phase.
  const std::int64_t stride = window[0].stride;
  const auto advance_of = [&](std::int64_t rows) {
    return is_forward ? rows * stride : rows / stride;
  };
  const auto suits = [&](std::int64_t rows) {
    return target[0] % rows == 0 && (is_forward || rows % stride == 0) &&
           rows * target[1] * target[2] >= least_band_pixels &&
           Reach(window[0], pass, source[0], target[0], rows).staged <=
               most_overlap * advance_of(rows);
  };
  std::int64_t rows = 1;
  while (rows < target[0] && !suits(rows)) ++rows;
  bands_per_example_ = target[0] / rows;
  bands_ = conv.x[0] * bands_per_example_;
  band_pixels_ = rows * target[1] * target[2];
  advance_ = advance_of(rows);

  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    axes_[axis] =
        Reach(window[axis], pass, source[axis], target[axis], axis == 0 ? rows : target[axis]);
    const Reach& reach = axes_[axis];
    for (const Phase& outer : std::exchange(phases_, {})) {
      for (const Phase& inner : reach.phases) {
        phases_.push_back({sums_of(times(outer.targets, target[axis]), inner.targets),
                           sums_of(times(outer.origins, reach.staged), inner.origins),
                           sums_of(times(outer.taps, window[axis].size), inner.taps),
                           sums_of(times(outer.sources, reach.staged), inner.sources)});
      }
    }
  }
  const Reach& last = axes_[2];
  const auto staged_before = [&](std::int64_t pixel) {
    return std::min(ceil_div(std::max<std::int64_t>(pixel - last.first, 0), last.step),
                    last.staged);
  };
  inside_ = {staged_before(0), staged_before(last.size)};
}

std::int64_t Patches::source_of(std::int64_t band, std::int64_t line) const {
  const auto& [outer, middle, last] = axes_;
  const std::int64_t plane =
      band % bands_per_example_ * advance_ + outer.first + line / middle.staged * outer.step;
  const std::int64_t row = middle.first + line % middle.staged * middle.step;
  if (plane < 0 || plane >= outer.size || row < 0 || row >= middle.size || inside_.empty())
    return -1;
  return ((band / bands_per_example_ * outer.size + plane) * middle.size + row) * last.size +
         last.first + inside_.begin * last.step;
}

}  // namespace lockstep::cpu
