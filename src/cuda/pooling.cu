// Max and average pooling. A thread takes a pack of channels of one pixel that it writes, so the
// backward kernels gather too. Max pooling saves its argmax as the code 16 * row + column within
// the window.
#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"

namespace lockstep::cuda {
namespace {

constexpr int no_winner = 0xFF;

struct Pooling {
  /// Calls `visit(index in x, code)` for the pixels of a window, in reading order.
  template <class Visit>
  __device__ void for_pixels(Pixel window, Visit visit) const {
    const Slide::Span rows = slide.pixels_in(window.row, x.height);
    const Slide::Span columns = slide.pixels_in(window.column, x.width);
    for (Pixel pixel{window.example, rows.begin, 0, window.pack}; pixel.row < rows.end;
         ++pixel.row) {
      for (pixel.column = columns.begin; pixel.column < columns.end; ++pixel.column)
        visit(x.index_of(pixel), code_of(pixel, window));
    }
  }

  /// Calls `visit(index in y, code)` for the windows that hold a pixel.
  template <class Visit>
  __device__ void for_windows(Pixel pixel, Visit visit) const {
    const Slide::Span rows = slide.windows_over(pixel.row, y.height);
    const Slide::Span columns = slide.windows_over(pixel.column, y.width);
    for (Pixel window{pixel.example, rows.begin, 0, pixel.pack}; window.row < rows.end;
         ++window.row) {
      for (window.column = columns.begin; window.column < columns.end; ++window.column)
        visit(y.index_of(window), code_of(pixel, window));
    }
  }

  __device__ int code_of(Pixel pixel, Pixel window) const {
    return 16 * (pixel.row - slide.start_of(window.row)) + pixel.column -
           slide.start_of(window.column);
  }

  Slide slide;
  Images x;
  Images y;
};

template <class P>
using Winners = Lanes<std::uint8_t, P::size>;

template <class P>
std::unique_ptr<Kernel> max_pool(Pooling pooling, bool relu) {
  return make_kernel([=](const Launch& launch) {
    const void* x = launch.inputs[0];
    void* y = launch.outputs[0];
    auto* winners = launch.output<Winners<P>>(1);
    for_each(launch, pooling.y.count(), [=] __device__(std::int64_t index) {
      typename P::Floats best{};
      auto winner = make_lanes<P::size>([](int) { return no_winner; });
      // With a ReLU, the first pixel has a 0 to beat.
      bool unopposed = !relu;
      pooling.for_pixels(pooling.y.at(index), [&](std::int64_t pixel, int code) {
        const auto values = P::load(x, pixel);
        for_lanes<P::size>([&](int lane) {
          if (!(unopposed || values[lane] > best[lane] || std::isnan(values[lane]))) return;
          best[lane] = values[lane];
          winner[lane] = code;
        });
        unopposed = false;
      });
      P::store(y, index, best);
      winners[index] =
          make_lanes<P::size>([&](int lane) { return static_cast<std::uint8_t>(winner[lane]); });
    });
  });
}

template <class P>
std::unique_ptr<Kernel> max_pool_backward(Pooling pooling) {
  return make_kernel([=](const Launch& launch) {
    const void* dy = launch.inputs[0];
    const auto* winners = launch.input<Winners<P>>(1);
    void* dx = launch.outputs[0];
    for_each(launch, pooling.x.count(), [=] __device__(std::int64_t index) {
      typename P::Floats sums{};
      pooling.for_windows(pooling.x.at(index), [&](std::int64_t window, int code) {
        const auto terms = P::load(dy, window);
        const Winners<P> winner = winners[window];
        for_lanes<P::size>([&](int lane) { sums[lane] += winner[lane] == code ? terms[lane] : 0; });
      });
      P::store(dx, index, sums);
    });
  });
}

/// Both directions add up what shares a window.
template <class P>
std::unique_ptr<Kernel> average_pool(Pooling pooling, bool backward) {
  const auto side = static_cast<float>(pooling.slide.size);
  const float share = 1 / (side * side);
  const Images written = backward ? pooling.x : pooling.y;
  return make_kernel([=](const Launch& launch) {
    const void* from = launch.inputs[0];
    void* to = launch.outputs[0];
    for_each(launch, written.count(), [=] __device__(std::int64_t index) {
      typename P::Floats sums{};
      const auto add = [&](std::int64_t other, int) {
        const auto terms = P::load(from, other);
        for_lanes<P::size>([&](int lane) { sums[lane] += terms[lane]; });
      };
      if (backward) {
        pooling.for_windows(written.at(index), add);
      } else {
        pooling.for_pixels(written.at(index), add);
      }
      P::store(to, index, make_lanes<P::size>([&](int lane) { return share * sums[lane]; }));
    });
  });
}

/// Returns `make(Pack, Pooling)`.
template <class Make>
std::unique_ptr<Kernel> with_pooling(kernels::Window window, const TensorType& x,
                                     const TensorType& y, const Make& make) {
  return with_pack(x.dtype, x.shape[1], [&]<class P>(P pack) {
    return make(pack, Pooling{Slide(window), {x.shape, P::size}, {y.shape, P::size}});
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::MaxPool& spec, const Operands& operands) {
  return with_pooling(spec.window, operands.inputs[0], operands.outputs[0],
                      [&]<class P>(P, Pooling pooling) { return max_pool<P>(pooling, spec.relu); });
}

std::unique_ptr<Kernel> prepare(const kernels::MaxPoolBackward& spec, const Operands& operands) {
  return with_pooling(spec.window, operands.outputs[0], operands.inputs[0],
                      []<class P>(P, Pooling pooling) { return max_pool_backward<P>(pooling); });
}

std::unique_ptr<Kernel> prepare(const kernels::AveragePool& spec, const Operands& operands) {
  return with_pooling(spec.window, operands.inputs[0], operands.outputs[0],
                      []<class P>(P, Pooling pooling) { return average_pool<P>(pooling, false); });
}

std::unique_ptr<Kernel> prepare(const kernels::AveragePoolBackward& spec,
                                const Operands& operands) {
  return with_pooling(spec.window, operands.outputs[0], operands.inputs[0],
                      []<class P>(P, Pooling pooling) { return average_pool<P>(pooling, true); });
}

}  // namespace lockstep::cuda
