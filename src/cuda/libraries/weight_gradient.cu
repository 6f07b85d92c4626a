#include <algorithm>

#include "cuda/columns.cuh"
#include "cuda/libraries/weight_gradient.hpp"

namespace lockstep::cuda {
namespace {

/// With 64 sums a thread, this many fill an H100's registers. They also fit its L2 cache.
constexpr std::int64_t most_slice_sums = std::int64_t{1} << 22;
/// Fewer pixels would not repay a thread's start and the stores at its end.
constexpr std::int64_t least_slice_pixels = 32;

SplitK::Axis axis_from_end(const Convolution& of, std::size_t place) {
  if (place > of.window.size()) return {};
  return {of.window[of.window.size() - place], of.x[of.x.size() - place],
          of.y[of.y.size() - place]};
}

/// The slices' gradients are the rows of a matrix, whose columns the second kernel adds up.
Tiling tiling_of(const SplitK& split) {
  return {1, split.slices, split.weights()};
}

/// They come first in the workspace, and keep what follows aligned.
std::size_t slice_sum_bytes(const SplitK& split) {
  return round_up(split.slices * split.weights(), 16) * sizeof(float);
}

/// Calls `visit(pixel of x, pixel of y, count)` for each row of y in the slice, with the part of
/// the row at which the tap lies on the image and not on padding.
template <class Visit>
__device__ void for_rows_under_tap(const SplitK& of, std::int64_t slice, std::int64_t tap,
                                   Visit visit) {
  const auto offset = [](const SplitK::Axis& axis, std::int64_t index) {
    return index % axis.size * axis.dilation - axis.padding;
  };
  const std::int64_t left = offset(of.width, tap);
  const std::int64_t top = offset(of.height, tap / of.width.size);
  const std::int64_t front = offset(of.depth, tap / of.width.size / of.height.size);
  // How many columns of y have their tap to the left of a column of x.
  const auto columns_before = [&](std::int64_t x_column) {
    return std::min(ceil_div(std::max<std::int64_t>(x_column - left, 0), of.width.stride),
                    of.width.y_length);
  };
  const Range columns{columns_before(0), columns_before(of.width.x_length)};
  const Range own{slice * of.slice_pixels, std::min((slice + 1) * of.slice_pixels, of.y_pixels)};

  const std::int64_t rows_before = own.begin / of.width.y_length;
  std::int64_t row = rows_before % of.height.y_length;
  std::int64_t plane = rows_before / of.height.y_length % of.depth.y_length;
  std::int64_t example = rows_before / of.height.y_length / of.depth.y_length;
  for (std::int64_t start = rows_before * of.width.y_length; start < own.end;
       start += of.width.y_length) {
    const std::int64_t x_row = row * of.height.stride + top;
    const std::int64_t x_plane = plane * of.depth.stride + front;
    if (x_row >= 0 && x_row < of.height.x_length && x_plane >= 0 && x_plane < of.depth.x_length) {
      const std::int64_t begin = std::max(columns.begin, own.begin - start);
      const std::int64_t end = std::min(columns.end, own.end - start);
      const std::int64_t x_start =
          ((example * of.depth.x_length + x_plane) * of.height.x_length + x_row) *
          of.width.x_length;
      visit(x_start + begin * of.width.stride + left, start + begin, end - begin);
    }
    if (++row < of.height.y_length) continue;
    row = 0;
    if (++plane < of.depth.y_length) continue;
    plane = 0;
    ++example;
  }
}

/// A thread keeps the sums of `outs` x `ins` channels in registers, for one tap and one slice.
/// Neighbouring threads take neighbouring channels of the same pixels, and share them in the cache.
template <class T, int outs, int ins>
void sum_each_slice(const Launch& launch, const SplitK& of, const void* x, const void* dy,
                    float* slice_sums) {
  using XPack = Pack<T, ins>;
  using YPack = Pack<T, outs>;
  const std::int64_t x_packs = of.x_channels / ins;
  const std::int64_t y_packs = of.y_channels / outs;
  const std::int64_t group_x_packs = of.group_x_channels / ins;
  const std::int64_t group_y_packs = of.group_y_channels / outs;
  const std::int64_t taps = of.taps();

  for_each(launch, of.slices * taps * group_y_packs * x_packs, [=] __device__(std::int64_t item) {
    const std::int64_t x_pack = item % x_packs;
    const std::int64_t y_pack =
        x_pack / group_x_packs * group_y_packs + item / x_packs % group_y_packs;
    const std::int64_t tap = item / x_packs / group_y_packs % taps;
    const std::int64_t slice = item / x_packs / group_y_packs / taps;

    Lanes<float, ins> sums[outs] = {};
    for_rows_under_tap(
        of, slice, tap, [&](std::int64_t x_pixel, std::int64_t y_pixel, std::int64_t count) {
          // Several pixels are loaded before any is used. Those beyond the row count as zeros.
          constexpr int depth = 4;
          for (std::int64_t done = 0; done < count; done += depth) {
            Lanes<float, ins> xs[depth] = {};
            Lanes<float, outs> dys[depth] = {};
            for_lanes<depth>([&](int next) {
              const std::int64_t at = done + next;
              if (at >= count) return;
              xs[next] = XPack::load(x, (x_pixel + at * of.width.stride) * x_packs + x_pack);
              dys[next] = YPack::load(dy, (y_pixel + at) * y_packs + y_pack);
            });
            for_lanes<depth>([&](int next) {
              for_lanes<outs>([&](int out) {
                for_lanes<ins>([&](int in) { sums[out][in] += dys[next][out] * xs[next][in]; });
              });
            });
          }
        });
    for_lanes<outs>([&](int out) {
      const std::int64_t row = (slice * of.y_channels + y_pack * outs + out) * taps + tap;
      Pack<float, ins>::store(slice_sums, row * group_x_packs + x_pack % group_x_packs, sums[out]);
    });
  });
}

struct SliceKernel {
  int outs;
  int ins;
  void (*run)(const Launch&, const SplitK&, const void*, const void*, float*);
};

template <class T, int outs, int ins>
SliceKernel kernel() {
  return {outs, ins, &sum_each_slice<T, outs, ins>};
}

/// The kernel with the most sums a thread that divide a group's channels.
template <class T>
SliceKernel kernel_for(const SplitK& of) {
  for (const SliceKernel wide : {kernel<T, 8, 8>(), kernel<T, 8, 3>(), kernel<T, 4, 4>(),
                                 kernel<T, 8, 1>(), kernel<T, 1, 8>()}) {
    if (of.group_y_channels % wide.outs == 0 && of.group_x_channels % wide.ins == 0) return wide;
  }
  return kernel<T, 1, 1>();
}

void add_up_slices(const Launch& launch, const SplitK& split, const float* slice_sums,
                   std::int64_t channels, float* dw) {
  using One = Pack<float, 1>;
  const std::int64_t taps = split.taps();
  const std::int64_t padded = split.group_x_channels;
  sum_columns<One, Totals<1>>(
      launch, tiling_of(split),
      [=] __device__(Strip strip) {
        Lanes<float, 1> sum{};
        sweep<One, 1>(strip, {{slice_sums}},
                      [&](std::int64_t, const auto& terms) { sum[0] += terms[0][0]; });
        return totals_of(sum);
      },
      [=] __device__(std::int64_t weight, Totals<1> total) {
        const std::int64_t channel = weight % padded;
        const std::int64_t tap = weight / padded % taps;
        const std::int64_t filter = weight / padded / taps;
        if (channel < channels)
          dw[(filter * channels + channel) * taps + tap] = static_cast<float>(total[0]);
      });
}

}  // namespace

SplitK::SplitK(const Convolution& convolution)
    : dtype(convolution.dtype),
      depth(axis_from_end(convolution, 3)),
      height(axis_from_end(convolution, 2)),
      width(axis_from_end(convolution, 1)),
      x_channels(convolution.x[1]),
      y_channels(convolution.y[1]),
      group_x_channels(convolution.w[1]),
      group_y_channels(y_channels / (x_channels / group_x_channels)),
      y_pixels(convolution.y[0] * spatial_size(convolution.y)) {
  const std::int64_t most_slices = std::max<std::int64_t>(most_slice_sums / weights(), 1);
  slice_pixels = std::max(ceil_div(y_pixels, most_slices), least_slice_pixels);
  // With whole rows, the threads of a warp keep in step even if they are in different slices.
  if (slice_pixels > width.y_length) slice_pixels = round_up(slice_pixels, width.y_length);
  slices = ceil_div(y_pixels, slice_pixels);
}

std::size_t SplitK::workspace_bytes() const {
  return slice_sum_bytes(*this) + column_scratch<Pack<float, 1>, Totals<1>>(tiling_of(*this));
}

int SplitK::thread_sums() const {
  const SliceKernel chosen = kernel_for<float>(*this);
  return chosen.outs * chosen.ins;
}

void sum_weight_gradient(const Launch& launch, const SplitK& split, const void* x, const void* dy,
                         void* workspace, std::int64_t channels, float* dw) {
  auto* slice_sums = static_cast<float*>(workspace);
  const SliceKernel sum_slices =
      split.dtype == DType::bf16 ? kernel_for<Bf16>(split) : kernel_for<float>(split);
  sum_slices.run(launch, split, x, dy, slice_sums);

  Launch with_scratch = launch;
  with_scratch.scratch = static_cast<std::byte*>(workspace) + slice_sum_bytes(split);
  add_up_slices(with_scratch, split, slice_sums, channels, dw);
}

}  // namespace lockstep::cuda
