#include "step/executor.hpp"

#include <lockstep/core/error.hpp>

namespace lockstep {

void drain(Stream& stream) noexcept {
  try {
    stream.synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed stream runs nothing more
  }
}

void copy_and_wait(Stream& stream, void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) stream.copy(to, from, bytes);
  stream.synchronize();
}

std::byte* Workspace::reserve(std::size_t bytes, Stream& stream) {
  if (bytes > buffer_.bytes()) {
    release(stream);  // First, so that the two never exist together.
    buffer_ = device_.allocate(bytes);
  }
  return buffer_.data();
}

void Workspace::release(Stream& stream) {
  stream.synchronize();
  buffer_ = {};
  ++generation_;
}

std::size_t Executor::estimate_workspace(std::int64_t examples) const {
  Blocks memory = find_blocks(program_, examples, addresses_);
  return place_blocks(memory.blocks);
}

Plan& Executor::plan_for(std::int64_t examples) {
  return plans_.try_emplace(examples, program_, examples, workspace_.device(), addresses_)
      .first->second;
}

const Plan& Executor::run(const data::Batch& batch, Range examples, Stream& stream) {
  Plan& plan = plan_for(examples.size());
  plan.bind(workspace_.reserve(plan.workspace_bytes(), stream));

  const auto upload = [&](ValueId value, const void* all) {
    const std::size_t each = program_.types[value].in_batch(1).bytes();
    stream.copy(plan.address_of(value), static_cast<const std::byte*>(all) + examples.begin * each,
                examples.size() * each);
  };
  if (!examples.empty()) {
    upload(program_.example_ids, batch.ids.data());
    for (std::size_t index = 0; index < program_.inputs.size(); ++index) {
      upload(program_.inputs[index].value, batch.fields[index].data);
    }
  }
  // A workspace that has grown for a shorter micro-batch has lost the packed weights.
  const bool reuse_packed_weights = examples.begin > 0 && generation_ == workspace_.generation();
  generation_ = workspace_.generation();
  NoCollectives alone;
  plan.run(stream, collectives_ != nullptr ? *collectives_ : alone, watcher_, reuse_packed_weights);
  return plan;
}

}  // namespace lockstep
