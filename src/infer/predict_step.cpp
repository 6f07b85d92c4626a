#include "infer/predict_step.hpp"

#include "step/inputs.hpp"

namespace lockstep {

void PredictStep::run(const data::Batch& batch, std::span<std::byte* const> outputs) {
  check_batch(program_, batch);
  gpu_check_.run_alone(batch);
  Stream& stream = replica_.stream();
  replica_.for_micro_batches(batch, [&](Range part) {
    const Plan& plan = executor_.run(batch, part, stream);
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      const ValueId value = program_.outputs[index].value;
      const ValueType& type = program_.types[value];
      stream.copy(outputs[index] + part.begin * type.in_batch(1).bytes(), plan.address_of(value),
                  type.in_batch(part.size()).bytes());
    }
  });
  stream.synchronize();
}

}  // namespace lockstep
