// Times the CPU's GEMMs and convolutions on the shapes of the standard models.
//
//   bench_kernels [MODEL [THREADS]]
//
// Rates count the operations of the direct method, so Winograd's can pass the peak.
#include "cpu/kernels.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <lockstep/core/buffer.hpp>

#include "cpu/cpu_device.hpp"

namespace lockstep {
namespace {

/// A convolution over a square image or, with a window of size 0, a linear layer.
struct Layer {
  std::string_view model;
  /// How often the model has it.
  int count;
  std::int64_t batch, in, out, side = 1, window = 0, stride = 1;
  /// The first layer needs no gradient for its input.
  bool first = false;
};

constexpr Layer layers[] = {
    {"mlp", 1, 64, 784, 256, 1, 0, 1, true},
    {"mlp", 1, 64, 256, 128},
    {"mlp", 1, 64, 128, 100},
    {"mlp", 1, 64, 100, 10},
    {"cnn", 1, 64, 1, 32, 28, 5, 1, true},
    {"cnn", 1, 64, 32, 64, 14, 5},
    {"cnn", 1, 64, 3136, 1024},
    {"cnn", 1, 64, 1024, 10},
    {"resnet20", 1, 64, 1, 16, 28, 3, 1, true},
    {"resnet20", 6, 64, 16, 16, 28, 3},
    {"resnet20", 1, 64, 16, 32, 28, 3, 2},
    {"resnet20", 1, 64, 16, 32, 28, 1, 2},
    {"resnet20", 5, 64, 32, 32, 14, 3},
    {"resnet20", 1, 64, 32, 64, 14, 3, 2},
    {"resnet20", 1, 64, 32, 64, 14, 1, 2},
    {"resnet20", 5, 64, 64, 64, 7, 3},
    {"gpt-nano", 4, 768, 128, 384},
    {"gpt-nano", 4, 768, 128, 128},
    {"gpt-nano", 4, 768, 128, 512},
    {"gpt-nano", 4, 768, 512, 128},
    {"gpt-nano", 1, 768, 128, 256},
    {"resnet50", 1, 8, 3, 64, 224, 7, 2, true},
    {"resnet50", 1, 8, 64, 64, 56, 1},
    {"resnet50", 3, 8, 64, 64, 56, 3},
    {"resnet50", 4, 8, 64, 256, 56, 1},
    {"resnet50", 2, 8, 256, 64, 56, 1},
    {"resnet50", 1, 8, 256, 128, 56, 1},
    {"resnet50", 1, 8, 128, 128, 56, 3, 2},
    {"resnet50", 1, 8, 256, 512, 56, 1, 2},
    {"resnet50", 4, 8, 128, 512, 28, 1},
    {"resnet50", 3, 8, 512, 128, 28, 1},
    {"resnet50", 3, 8, 128, 128, 28, 3},
    {"resnet50", 1, 8, 512, 256, 28, 1},
    {"resnet50", 1, 8, 256, 256, 28, 3, 2},
    {"resnet50", 1, 8, 512, 1024, 28, 1, 2},
    {"resnet50", 6, 8, 256, 1024, 14, 1},
    {"resnet50", 5, 8, 1024, 256, 14, 1},
    {"resnet50", 5, 8, 256, 256, 14, 3},
    {"resnet50", 1, 8, 1024, 512, 14, 1},
    {"resnet50", 1, 8, 512, 512, 14, 3, 2},
    {"resnet50", 1, 8, 1024, 2048, 14, 1, 2},
    {"resnet50", 3, 8, 512, 2048, 7, 1},
    {"resnet50", 2, 8, 2048, 512, 7, 1},
    {"resnet50", 2, 8, 512, 512, 7, 3},
    {"resnet50", 1, 8, 2048, 1000},
};

/// The median of at least three runs after a first, in seconds.
template <class Work>
double seconds_for(const Work& work) {
  using Clock = std::chrono::steady_clock;
  work();
  std::vector<double> times;
  for (double total = 0; times.size() < 3 || total < 0.02; total += times.back()) {
    const auto start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

struct Cost {
  double seconds = 0;
  std::size_t scratch_bytes = 0;
};

template <class Spec>
Cost measure(const Spec& spec, const Operands& operands, cpu::Threads threads) {
  std::vector<Buffer> buffers;
  const auto allocate = [&](const TensorType& type) {
    auto* data = buffers.emplace_back(Buffer::host(type.bytes())).as<float>();
    std::fill_n(data, type.shape.elements(), 0.5F);
    return data;
  };
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  for (const TensorType& type : operands.inputs) inputs.push_back(allocate(type));
  for (const TensorType& type : operands.outputs) outputs.push_back(allocate(type));
  const auto kernel = cpu::prepare(spec, operands, threads);
  const Buffer scratch = Buffer::host(kernel->scratch_bytes());
  return {seconds_for([&] { kernel->run({inputs, outputs, scratch.data()}); }), scratch.bytes()};
}

/// Prints a layer's row, and returns its seconds in a step.
double report(const Layer& layer, cpu::Threads threads) {
  const TensorType bias{.shape = {layer.out}};
  std::array<Cost, 3> passes;
  std::int64_t multiply_adds = layer.batch * layer.in * layer.out;
  if (layer.window == 0) {
    const TensorType x{.shape = {layer.batch, layer.in}};
    const TensorType w{.shape = {layer.out, layer.in}};
    const TensorType y{.shape = {layer.batch, layer.out}};
    passes[0] = measure(kernels::Linear{.bias = true}, {{x, w, bias}, {y}}, threads);
    if (!layer.first)
      passes[1] = measure(kernels::Linear{.inputs_first = true}, {{y, w}, {x}}, threads);
    passes[2] = measure(kernels::SumOuterProducts{}, {{y, x}, {w}}, threads);
  } else {
    const kernels::Window window{layer.window, layer.stride, layer.window / 2};
    const std::int64_t side = ceil_div(layer.side, layer.stride);
    const TensorType x{DType::f32, {layer.batch, layer.in, layer.side, layer.side}, Layout::image};
    const TensorType w{.shape = {layer.out, layer.in, layer.window, layer.window}};
    const TensorType y{DType::f32, {layer.batch, layer.out, side, side}, Layout::image};
    multiply_adds *= side * side * layer.window * layer.window;
    passes[0] = measure(kernels::Conv{window}, {{x, w}, {y}}, threads);
    if (!layer.first)
      passes[1] = measure(kernels::ConvBackwardData{window}, {{y, w}, {x}}, threads);
    passes[2] = measure(kernels::ConvBackwardWeights{window}, {{x, y}, {w}}, threads);
  }

  fmt::print("{:<9}{:>2}{:>6}{:>6}{:>5}{:>5}{:>4}/{}", layer.model, layer.count, layer.batch,
             layer.in, layer.out, layer.side, layer.window, layer.stride);
  Cost all;
  for (const Cost& pass : passes) {
    const double rate =
        pass.seconds > 0 ? 2e-9 * static_cast<double>(multiply_adds) / pass.seconds : 0;
    fmt::print("{:>9.3f}{:>5.0f}", 1e3 * pass.seconds, rate);
    all = {all.seconds + pass.seconds, std::max(all.scratch_bytes, pass.scratch_bytes)};
  }
  fmt::print("{:>9}\n", all.scratch_bytes / 1024);
  return layer.count * all.seconds;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  const std::string_view model = argc > 1 ? argv[1] : "cnn";
  const long threads = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 1;
  const auto chosen = [&](const Layer& layer) { return layer.model == model; };
  if (std::none_of(std::begin(layers), std::end(layers), chosen) || threads < 1 || threads > 1024) {
    fmt::print(stderr, "usage: bench_kernels [mlp|cnn|resnet20|gpt-nano|resnet50 [THREADS]]\n");
    return 2;
  }
  fmt::print("Peak of one core: {:.0f} GFLOP/s. Each pass: ms, GFLOP/s.\n",
             cpu::make_device(1)->measure_peak_rates().gflops);
  fmt::print(
      "model     x batch    in  out side window      forward  backward data  ... weights  scratch "
      "KiB\n");
  double seconds = 0;
  for (const Layer& layer : layers) {
    if (chosen(layer)) seconds += report(layer, cpu::Threads(static_cast<int>(threads)));
  }
  fmt::print("A step's GEMMs and convolutions: {:.3f} ms\n", 1e3 * seconds);
}
