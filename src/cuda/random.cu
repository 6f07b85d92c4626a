// The kernels that draw random numbers: uniform ones, and dropout's.
#include <lockstep/core/random.hpp>

#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"
#include "device/formulas/activations.hpp"
#include "device/step_state.hpp"

namespace lockstep::cuda {
namespace {

/// An example has `size` elements, and lies in memory as [size / channels, channels]. A pack of
/// several needs one channel, since it takes four numbers at a time.
template <class P>
std::unique_ptr<Kernel> dropout(kernels::Dropout spec, std::int64_t batch, std::int64_t size,
                                std::int64_t channels) {
  const formulas::Dropout drop(spec.probability);
  const std::int64_t packs = size / P::size;
  const std::int64_t pixels = size / channels;
  return make_kernel([=](const Launch& launch) {
    const void* x = launch.inputs[0];
    const auto* ids = launch.input<std::int64_t>(1);
    const auto* step = launch.input<StepSettings>(2);
    void* y = launch.outputs[0];
    for_each(launch, batch * packs, [=] __device__(std::int64_t index) {
      const Random random(step->seed, spec.purpose, step->epoch, ids[index / packs]);
      const std::int64_t at = index % packs;
      auto values = P::load(x, index);
      if (P::size == 1)
        values[0] = drop(values[0], random.uniform(at % channels * pixels + at / channels));
      for_lanes<P::size / 4>([&](int quad) {
        const RandomBlock bits = random.block(at * (P::size / 4) + quad);
        for_lanes<4>([&](int word) {
          float& value = values[4 * quad + word];
          value = drop(value, Random::to_uniform(bits.word[word]));
        });
      });
      P::store(y, index, values);
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Uniform& spec, const Operands& operands) {
  const Shape& shape = operands.outputs[0].shape;
  const std::int64_t batch = shape[0];
  const std::int64_t size = shape.elements() / batch;
  const std::int64_t quads = ceil_div(size, 4);
  const Purpose purpose = spec.purpose;
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.input<std::int64_t>(0);
    const auto* step = launch.input<StepSettings>(1);
    float* y = launch.output(0);
    for_each(launch, batch * quads, [=] __device__(std::int64_t index) {
      const std::int64_t example = index / quads;
      const std::int64_t quad = index % quads;
      const RandomBlock bits = Random(step->seed, purpose, step->epoch, ids[example]).block(quad);
      for_lanes<4>([&](int word) {
        const std::int64_t element = 4 * quad + word;
        if (element < size) y[example * size + element] = Random::to_uniform(bits.word[word]);
      });
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Dropout& spec, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  const std::int64_t size = x.shape.slice(1, x.shape.rank()).elements();
  const std::int64_t channels = x.layout == Layout::image ? x.shape[1] : 1;
  return with_pack(x.dtype, channels == 1 ? size : 1,
                   [&]<class P>(P) { return dropout<P>(spec, x.shape[0], size, channels); });
}

}  // namespace lockstep::cuda
