#include "step/gradients.hpp"

#include <utility>

#include "step/train_step.hpp"

namespace lockstep {

TensorMap read_gradients(TrainStep& step) {
  step.require_idle();
  const ParameterArena& arena = step.replica().parameters();
  Stream& stream = step.replica().stream();
  UpdateDecision decision;
  copy_and_wait(stream, &decision, step.update().decision(), sizeof(decision));

  TensorMap gradients;
  for (std::size_t index = 0; const ParameterSlot& slot : arena.trained()) {
    // With a sharded update, a rank has the sum of only the part that it updates.
    const Range own = step.update().ownership()[index++].elements;
    Tensor gradient(DType::f32, slot.type.shape);
    if (!own.empty()) {
      copy_and_wait(stream, &gradient.values<float>()[own.begin - slot.elements.begin],
                    step.accumulator().gradient() + own.begin, own.size() * sizeof(float));
    }
    step.sync().gather_state(gradient);
    for (float& sum : gradient.values<float>()) sum *= static_cast<float>(decision.gradient_scale);
    gradients[slot.variable->name] = std::move(gradient);
  }
  return gradients;
}

}  // namespace lockstep
