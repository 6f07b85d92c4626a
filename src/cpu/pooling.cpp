// Max and average pooling, vectorized over the channels. Max pooling saves its argmax as the code
// 16 * row + column within the window.
#include <algorithm>
#include <limits>
#include <type_traits>

#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"

namespace lockstep::cpu {
namespace {

constexpr int no_winner = 0xFF;

constexpr int code_of(std::int64_t row, std::int64_t column) {
  return static_cast<int>(16 * row + column);
}

/// The part of one window that lies inside the image. If `whole_size` is not 0, all of it does,
/// and the loops over it unroll.
template <int whole_size>
struct Patch {
  /// Of the window's first pixel, which may be padding, within its example.
  std::int64_t offset;
  std::int64_t row_stride;
  std::int64_t pixel_stride;
  Range rows{0, whole_size};
  Range columns{0, whole_size};

  /// Calls `visit(offset, code)` for each pixel, in reading order.
  template <class Visit>
  void for_pixels(Visit visit) const {
    const Range down = whole_size > 0 ? Range{0, whole_size} : rows;
    const Range across = whole_size > 0 ? Range{0, whole_size} : columns;
    for (std::int64_t row = down.begin; row < down.end; ++row) {
      for (std::int64_t column = across.begin; column < across.end; ++column)
        visit(offset + row * row_stride + column * pixel_stride, code_of(row, column));
    }
  }
};

struct Pooling {
  Pooling(kernels::Window sliding, const Shape& x, const Shape& y)
      : window(sliding),
        batch(x[0]),
        channels(x[1]),
        height(x[2]),
        width(x[3]),
        pooled_height(y[2]),
        pooled_width(y[3]) {}

  /// The first row, or column, of window number `index`.
  std::int64_t start_of(std::int64_t index) const { return index * window.stride - window.padding; }

  /// Which of a window's rows, or columns, lie among an image's `extent`.
  Range inside(std::int64_t start, std::int64_t extent) const {
    return {std::max<std::int64_t>(0, -start), std::min(window.size, extent - start)};
  }

  /// Calls `body(Patch, offset in y)` for the windows of one row of y.
  template <class Body>
  [[gnu::flatten]] void for_windows(std::int64_t example, std::int64_t row, Body body) const {
    const Pooling self = *this;  // Stores cannot alias a copy.
    const std::int64_t top = start_of(row);
    const std::int64_t row_stride = width * channels;
    const std::int64_t first_row = top * row_stride;
    const Range rows = inside(top, height);
    std::int64_t pooled = (example * pooled_height + row) * pooled_width * channels;
    for (std::int64_t column = 0; column < self.pooled_width; ++column, pooled += self.channels) {
      const std::int64_t left = self.start_of(column);
      const std::int64_t offset = first_row + left * self.channels;
      const Range columns = self.inside(left, self.width);
      if (rows == Range{0, 2} && columns == rows) {
        body(Patch<2>{offset, row_stride, self.channels}, pooled);
      } else if (rows == Range{0, 3} && columns == rows) {
        body(Patch<3>{offset, row_stride, self.channels}, pooled);
      } else {
        body(Patch<0>{offset, row_stride, self.channels, rows, columns}, pooled);
      }
    }
  }

  std::int64_t example_size() const { return height * width * channels; }

  /// Calls `body(example of x, Patch, offset in y)` for all windows, on the threads.
  template <class T, class Body>
  void gather(Threads threads, const T* x, const Body& body) const {
    for_items(threads, batch * pooled_height, window.size * width * channels,
              [&](std::int64_t row) {
                const T* image = x + row / pooled_height * example_size();
                for_windows(row / pooled_height, row % pooled_height,
                            [=](auto patch, std::int64_t pooled) { body(image, patch, pooled); });
              });
  }

  /// The same for one example, and a body that adds to its patch of `image`, which starts as zeros.
  template <class T, class Body>
  void scatter_one(std::int64_t example, T* image, const Body& body) const {
    const std::int64_t row_size = width * channels;
    std::int64_t cleared = 0;
    const auto clear_up_to = [&](std::int64_t row) {
      const std::int64_t end = std::clamp(row, cleared, height);
      std::fill(image + cleared * row_size, image + end * row_size, T{});
      cleared = end;
    };
    // Each row is cleared just before its first window, which then finds it in the cache.
    for (std::int64_t row = 0; row < pooled_height; ++row) {
      clear_up_to(start_of(row) + window.size);
      for_windows(example, row,
                  [=](auto patch, std::int64_t pooled) { body(image, patch, pooled); });
    }
    clear_up_to(height);
  }

  /// A kernel that scatters to all examples of its output, with the body `body_for(launch)`.
  /// Windows may overlap, so a thread takes whole examples, and bf16 is then added up in floats.
  template <class T, class BodyFor>
  std::unique_ptr<Kernel> scatter(Threads threads, BodyFor body_for) const {
    const std::int64_t size = example_size();
    const bool widens = !std::is_same_v<T, float> && window.stride < window.size;
    const std::int64_t floats = widens ? threads.shares_for(batch, grain_for(size)) * size : 0;
    return make_kernel(floats * sizeof(float), [=, *this](const Launch& launch) {
      threads.split(batch, grain_for(size), [&](Range share, int thread) {
        for (std::int64_t example = share.begin; example < share.end; ++example) {
          T* image = launch.output<T>(0) + example * size;
          if (widens) {
            float* sums = static_cast<float*>(launch.scratch) + thread * size;
            scatter_one(example, sums, body_for(launch));
            copy_numbers(sums, size, image);
          } else {
            scatter_one(example, image, body_for(launch));
          }
        }
      });
    });
  }

  kernels::Window window;
  std::int64_t batch;
  std::int64_t channels;
  std::int64_t height;
  std::int64_t width;
  std::int64_t pooled_height;
  std::int64_t pooled_width;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::MaxPool& spec, const Operands& operands,
                                Threads threads) {
  const Pooling pooling(spec.window, operands.inputs[0].shape, operands.outputs[0].shape);
  const Range channels{0, pooling.channels};
  const bool relu = spec.relu;
  const float floor = relu ? 0 : -std::numeric_limits<float>::infinity();
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return make_kernel([=](const Launch& launch) {
      T* y = launch.output<T>(0);
      auto* winners = launch.output<std::uint8_t>(1);
      const auto pool = [=](const T* x, auto patch, std::int64_t pooled) {
        const int by_default = relu ? no_winner : code_of(patch.rows.begin, patch.columns.begin);
        for_vectors(channels, [=](auto at) {
          Floats best = splat(floor);
          Ints winner = Ints{} + by_default;
          patch.for_pixels([&](std::int64_t offset, int code) {
            const Floats value = at.load(x + offset);
            const Ints wins = (value > best) | is_nan(value);
            best = wins ? value : best;
            winner = wins ? Ints{} + code : winner;
          });
          at.store(y + pooled, best);
          at.store(winners + pooled, winner);
        });
      };
      pooling.gather(threads, launch.input<T>(0), pool);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::MaxPoolBackward& spec, const Operands& operands,
                                Threads threads) {
  const Pooling pooling(spec.window, operands.outputs[0].shape, operands.inputs[0].shape);
  const Range channels{0, pooling.channels};
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return pooling.scatter<T>(threads, [=](const Launch& launch) {
      const T* dy = launch.input<T>(0);
      const auto* winners = launch.input<std::uint8_t>(1);
      return [=](auto* dx, auto patch, std::int64_t pooled) {
        for_vectors(channels, [=](auto at) {
          const Floats gradient = at.load(dy + pooled);
          const Ints winner = at.load(winners + pooled);
          patch.for_pixels([=](std::int64_t offset, int code) {
            at.store(dx + offset, at.load(dx + offset) + (winner == code ? gradient : Floats{}));
          });
        });
      };
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::AveragePool& spec, const Operands& operands,
                                Threads threads) {
  const Pooling pooling(spec.window, operands.inputs[0].shape, operands.outputs[0].shape);
  const Range channels{0, pooling.channels};
  const float share = 1 / static_cast<float>(spec.window.size * spec.window.size);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return make_kernel([=](const Launch& launch) {
      T* y = launch.output<T>(0);
      pooling.gather(threads, launch.input<T>(0), [=](const T* x, auto patch, std::int64_t pooled) {
        for_vectors(channels, [=](auto at) {
          Floats sum{};
          patch.for_pixels([&](std::int64_t offset, int) { sum += at.load(x + offset); });
          at.store(y + pooled, share * sum);
        });
      });
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::AveragePoolBackward& spec, const Operands& operands,
                                Threads threads) {
  const Pooling pooling(spec.window, operands.outputs[0].shape, operands.inputs[0].shape);
  const Range channels{0, pooling.channels};
  const float share = 1 / static_cast<float>(spec.window.size * spec.window.size);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return pooling.scatter<T>(threads, [=](const Launch& launch) {
      const T* dy = launch.input<T>(0);
      return [=](auto* dx, auto patch, std::int64_t pooled) {
        for_vectors(channels, [=](auto at) {
          const Floats gradient = share * at.load(dy + pooled);
          patch.for_pixels([=](std::int64_t offset, int) {
            at.store(dx + offset, at.load(dx + offset) + gradient);
          });
        });
      };
    });
  });
}

}  // namespace lockstep::cpu
