// The paths and edges of the CPU's GEMMs and convolutions, which the conformance suite cannot know
// of.
#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include <lockstep/core/random.hpp>

#include "cpu/conv/winograd.hpp"
#include "cpu/cpu_device.hpp"
#include "device/expected.hpp"
#include "device/rig.hpp"
#include "device/window_reference.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

struct ConvCase {
  Shape x;
  std::int64_t out;
  kernels::ConvWindow window;
  std::int64_t groups = 1;
};

/// Checks all three passes on each thread count, and that a second run gives the same bits.
void check_convolution(const ConvCase& conv, const std::vector<int>& thread_counts,
                       Precision precision) {
  const auto operand = [&](const Shape& shape, std::uint64_t seed) {
    const Tensor values = random_tensor(shape, seed);
    return precision == Precision::bf16 ? values.to(DType::bf16).to(DType::f32) : values;
  };
  const kernels::ConvWindow& window = conv.window;
  INFO(to_string(conv.x));
  CAPTURE(conv.out, reference::describe(window), conv.groups, precision == Precision::bf16);
  const Tensor x = operand(conv.x, 1);
  const Tensor w = operand(reference::filters(window, conv.out, conv.x[1] / conv.groups), 2);
  const Tensor bias = random_tensor({conv.out}, 3);
  const Tensor dy = operand(reference::slide(window, conv.x, conv.out), 4);
  const reference::Convolution expected = reference::convolve(window, x, w, bias, dy);
  for (const int threads : thread_counts) {
    CAPTURE(threads);
    const auto device = cpu::make_device(threads, precision);
    const auto passes = [&] {
      auto results = run(*device, kernels::ConvBackwardWeights{window, conv.groups, true},
                         {{x, image}, {dy, image}}, {{w.shape()}, {bias.shape()}});
      results.push_back(run(*device, kernels::ConvBackwardData{window, conv.groups},
                            {{dy, image}, {w}}, {{x.shape(), image}})[0]);
      results.push_back(run(*device, kernels::Conv{window, conv.groups, true},
                            {{x, image}, {w}, {bias}}, {{dy.shape(), image}})[0]);
      return results;
    };
    const auto results = passes();
    CHECK(mismatch(results[0], expected.dw, {.of_largest = 3e-5}) == "");
    CHECK(mismatch(results[1], expected.dbias) == "");
    CHECK(mismatch(results[2], expected.dx, {.of_largest = 3e-5}) == "");
    // The forward pass decides ReLUs and maxima, so it is held closer.
    CHECK(mismatch(results[3], expected.y_with_bias, {.of_largest = 2e-6}) == "");
    if (threads > 1) CHECK((passes() == results));
  }
}

void check_convolution(const ConvCase& conv, const std::vector<int>& thread_counts) {
  for (const Precision precision : {Precision::fp32, Precision::bf16})
    check_convolution(conv, thread_counts, precision);
}

/// Any convolution that a layer may ask for. The groups and channels decide which kernel runs.
ConvCase random_convolution(std::uint64_t seed) {
  const Random random(seed, Purpose::named("convolution"));
  std::int64_t drawn = 0;
  const auto below = [&](std::int64_t end) { return random.below(end, drawn++); };
  constexpr std::array<std::int64_t, 8> channels{1, 1, 3, 4, 8, 16, 20, 32};
  const std::int64_t groups = below(2) == 0 ? 1 : channels.at(below(7));
  const std::int64_t choices = groups > 4 ? 3 : 8;
  Shape x{1 + below(3), groups * channels.at(below(choices))};
  std::vector<kernels::ConvAxis> axes(1 + seed % 3);
  for (kernels::ConvAxis& axis : axes) {
    axis = {.size = 1 + below(6 - std::ssize(axes)),
            .stride = below(2) == 0 ? 1 : 1 + below(4),
            .dilation = below(2) == 0 ? 1 : 1 + below(4)};
    const std::int64_t reach = (axis.size - 1) * axis.dilation + 1;
    axis.padding = below(reach);
    const std::int64_t least = std::max<std::int64_t>(reach - 2 * axis.padding, 1);
    x = x.append(least + below(48 / std::ssize(axes) / std::ssize(axes)));
  }
  return {x, groups * channels.at(below(choices)), kernels::ConvWindow(axes), groups};
}

/// Whether each product of an input and a weight reaches just the output that it should.
template <int Tile, int Window>
void check_matrices() {
  using F = cpu::winograd::Matrices<Tile, Window>;
  for (int output = 0; output < Tile; ++output) {
    for (int tap = 0; tap < Window; ++tap) {
      for (int input = 0; input < F::points; ++input) {
        double factor = 0;
        for (int p = 0; p < F::points; ++p) {
          factor += double{F::outputs.rows[p][output]} * F::weights.rows[p][tap] *
                    F::inputs.rows[p][input];
        }
        CAPTURE(Tile, Window, output, tap, input);
        CHECK(factor == Approx(input == output + tap ? 1 : 0).margin(1e-5));
      }
    }
  }
}

}  // namespace

TEST_CASE("Winograd's matrices make a correlation", "[gemm]") {
  check_matrices<4, 3>();
  check_matrices<7, 3>();
  check_matrices<2, 5>();
  check_matrices<4, 5>();
  check_matrices<5, 5>();
}

TEST_CASE("Winograd's convolutions are right in blocks, slices and partial tiles", "[gemm]") {
  check_convolution(
      GENERATE(values<ConvCase>({
          {{7, 16, 19, 18}, 16, kernels::Window{3, 1, 1}},   // Several blocks for each thread
          {{2, 16, 5, 9}, 80, kernels::Window{3, 1, 1}},     // A narrower last slice
          {{2, 16, 4, 5}, 16, kernels::Window{3, 1, 4}},     // Tiles that lie wholly in the padding
          {{7, 32, 13, 14}, 32, kernels::Window{3, 1, 1}},   // F(7, 3)
          {{2, 16, 8, 7}, 48, kernels::Window{5, 1, 2}},     // F(4, 5)
          {{2, 32, 9, 10}, 32, kernels::Window{5, 1, 2}},    // F(5, 5)
          {{1, 160, 5, 6}, 176, kernels::Window{3, 1, 1}},   // Weights that are not resident
          {{50, 1248, 3, 3}, 16, kernels::Window{3, 1, 0}},  // The same, with two blocks
      })),
      {1, 2, 5});
}

TEST_CASE("Direct convolutions are right over several groups of examples", "[gemm]") {
  check_convolution(GENERATE(values<ConvCase>({
                        {{7, 3, 37, 40}, 24, kernels::Window{3, 2, 1}},
                        {{7, 5, 41, 37}, 17, kernels::Window{1, 2, 0}},
                        {{2, 70, 6, 5}, 70, kernels::Window{4, 2, 1}},
                    })),
                    {1, 2});
}

TEST_CASE("Direct and depthwise convolutions are right in bands of a large image", "[gemm]") {
  using kernels::ConvAxis;
  using kernels::ConvWindow;
  const ConvAxis dilated{.size = 3, .stride = 2, .padding = 2, .dilation = 3};
  check_convolution(GENERATE_COPY(values<ConvCase>({
                        {{1, 3, 36, 30}, 5, kernels::Window{3, 1, 1}},   // An odd number of bands
                        {{3, 64, 40, 30}, 2, kernels::Window{3, 2, 1}},  // Staggered pixels
                        {{1, 2, 6, 18, 16}, 3, ConvWindow(std::vector(3, ConvAxis{3, 1, 1}))},
                        {{2, 3, 1538}, 4, ConvWindow(std::vector{dilated})},
                        {{2, 70, 24, 44}, 70, kernels::Window{5, 2, 2}, 70},  // Two blocks
                        {{1, 17, 36, 30}, 17, kernels::Window{7, 1, 3}, 17},
                        {{3, 5, 4, 18, 16}, 5, ConvWindow(std::vector(3, ConvAxis{3, 1, 1})), 5},
                        {{2, 20, 1538}, 20, ConvWindow(std::vector{dilated}), 20},
                    })),
                    {1, 3});
}

TEST_CASE("A dilation far beyond the image takes no memory for its padding", "[gemm]") {
  for (const std::int64_t dilation : {7, 8, 9, 65536}) {
    for (const std::int64_t stride : {1, 2, 3}) {
      const kernels::ConvWindow window(
          std::vector(2, kernels::ConvAxis{3, stride, dilation, dilation}));
      check_convolution({{2, 3, 8, 7}, 2, window}, {1});
      check_convolution({{2, 3, 8, 7}, 3, window, 3}, {1});
    }
  }
}

TEST_CASE("Every window, stride and padding is right", "[gemm]") {
  for (std::int64_t size = 1; size <= 4; ++size) {
    for (std::int64_t stride = 1; stride <= 5; ++stride) {
      for (std::int64_t padding = 0; padding <= size + 1; ++padding) {
        check_convolution({{2, 5, size, 9}, 6, kernels::Window{size, stride, padding}}, {1});
        check_convolution({{2, 5, size, 9}, 5, kernels::Window{size, stride, padding}, 5}, {1});
      }
    }
  }
}

TEST_CASE("Convolutions in one to three dimensions are right", "[gemm]") {
  for (std::uint64_t seed = 0; seed < 90; ++seed) {
    check_convolution(random_convolution(seed), {seed % 2 == 0 ? 1 : 3});
  }
}

TEST_CASE("A strided window of one tap is right with few channels", "[gemm]") {
  // One of oneDNN's kernels for the weights' gradient writes past its scratch memory on these.
  const kernels::ConvAxis axis{.size = 1, .stride = 2};
  check_convolution({{4, 4, 600}, 8, kernels::ConvWindow(std::vector(1, axis))}, {1, 3});
  check_convolution({{4, 8, 600}, 16, kernels::ConvWindow(std::vector(1, axis)), 2}, {1, 3});
  check_convolution({{2, 1, 6, 16, 16}, 32, kernels::ConvWindow(std::vector(3, axis))}, {1, 3});
  check_convolution(
      {{2, 20, 32, 32}, 32, kernels::ConvWindow(std::vector{axis, kernels::ConvAxis{}})}, {1, 3});
}

TEST_CASE("A linear layer gives the same bits on any number of threads", "[gemm]") {
  const auto [rows, in, out] = GENERATE(table<std::int64_t, std::int64_t, std::int64_t>(
      {{150, 300, 421}, {64, 530, 200}, {400, 90, 10}}));
  const std::vector<Input> inputs{
      {random_tensor({rows, in}, 1)}, {random_tensor({out, in}, 2)}, {random_tensor({out}, 3)}};
  const Output y{{rows, out}};
  const auto on = [&](int threads) {
    return run(*cpu::make_device(threads), kernels::Linear{.bias = true}, inputs, {y});
  };
  const auto alone = on(1);
  for (const int threads : {2, 4, 7}) CHECK((on(threads) == alone));
}

}  // namespace lockstep::test
