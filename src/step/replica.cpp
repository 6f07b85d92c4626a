#include "step/replica.hpp"

#include "core/fail.hpp"

namespace lockstep {

Replica::Replica(Device& device, const Program& layout, const ReplicaOptions& options)
    : micro_batch_(options.micro_batch),
      stream_(device.make_stream()),
      settings_(device),
      parameters_(layout, device, *stream_, options.allocate, options.keeps_average),
      workspace_(device) {
  if (micro_batch_ < 0) reject("the micro-batch cannot be {}", micro_batch_);
  settings_.host() = {.seed = options.seed};
  settings_.upload(*stream_);
  stream_->synchronize();
}

FixedAddresses Replica::addresses_of(const Program& program, Mode pass) const {
  FixedAddresses addresses{{program.step_settings, settings()}};
  for (const Variable& variable : program.variables) {
    const ParameterSlot* slot = parameters_.find(variable.name);
    if (slot == nullptr || slot->type != program.types[variable.value].in_batch(0)) {
      reject("the model's variable {} is not the same in evaluation as in training", variable.name);
    }
    addresses[variable.value] =
        pass == Mode::training ? parameters_.address(*slot) : parameters_.model_address(*slot);
  }
  return addresses;
}

}  // namespace lockstep
