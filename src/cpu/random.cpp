// The kernels that draw random numbers: uniform ones, and dropout's.
#include <algorithm>

#include <lockstep/core/random.hpp>

#include "cpu/gemm/matrix.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "device/formulas/activations.hpp"
#include "device/step_state.hpp"

namespace lockstep::cpu {

// The compiler vectorizes over the blocks.
void draw_uniform(Random random, Range blocks, float* numbers) {
  const auto first = static_cast<std::uint32_t>(blocks.begin);
  const auto count = static_cast<int>(blocks.size());
  for (int index = 0; index < count; ++index, numbers += 4) {
    const RandomBlock block = random.block(first + index);
    for (int word = 0; word < 4; ++word) numbers[word] = Random::to_uniform(block.word[word]);
  }
}

std::unique_ptr<Kernel> prepare(const kernels::Uniform& spec, const Operands& operands,
                                Threads threads) {
  const Shape& shape = operands.outputs[0].shape;
  const std::int64_t batch = shape[0];
  const std::int64_t size = shape.elements() / batch;
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.input<std::int64_t>(0);
    const StepSettings& step = *launch.input<StepSettings>(1);
    for_items(threads, batch, 4 * size, [&](std::int64_t example) {
      const Random random(step.seed, spec.purpose, step.epoch, ids[example]);
      float* y = launch.output(0) + example * size;
      draw_uniform(random, {0, size / 4}, y);
      for (std::int64_t at = size - size % 4; at < size; ++at) y[at] = random.uniform(at);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Dropout& spec, const Operands& operands,
                                Threads threads) {
  const Shape& shape = operands.inputs[0].shape;
  const std::int64_t batch = shape[0];
  const std::int64_t size = shape.elements() / batch;
  // Numbers are drawn in PyTorch's order, so an image's must then be transposed.
  const std::int64_t channels = operands.inputs[0].layout == Layout::image ? shape[1] : 1;
  const std::int64_t room = round_up(size, 16);
  const std::int64_t room_per_thread = channels > 1 ? 2 * room : room;
  const std::int64_t grain = grain_for(4 * size);
  const formulas::Dropout drop(spec.probability);

  const auto scratch_bytes = threads.shares_for(batch, grain) * room_per_thread * sizeof(float);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return make_kernel(scratch_bytes, [=](const Launch& launch) {
      const auto* ids = launch.input<std::int64_t>(1);
      const StepSettings& step = *launch.input<StepSettings>(2);
      threads.split(batch, grain, [&](Range examples, int thread) {
        float* drawn = static_cast<float*>(launch.scratch) + thread * room_per_thread;
        float* uniform = channels > 1 ? drawn + room : drawn;
        for (std::int64_t example = examples.begin; example < examples.end; ++example) {
          const Random random(step.seed, spec.purpose, step.epoch, ids[example]);
          draw_uniform(random, {0, room / 4}, drawn);
          if (channels > 1) transpose_matrix(drawn, uniform, channels, size / channels);
          const T* x = launch.input<T>(0) + example * size;
          T* y = launch.output<T>(0) + example * size;
          for_vectors({0, size}, [=](auto at) { at.store(y, drop(at.load(x), at.load(uniform))); });
        }
      });
    });
  });
}

}  // namespace lockstep::cpu
