#include "train/variables.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {

Variables::Variables(const Program& program, Device& device, Stream& stream,
                     const Allocator& allocate)
    : stream_(stream),
      trained_(program.gradients.size()),
      reduced_(trained_ + program.statistics.size()) {
  for (const auto* sums : {&program.gradients, &program.statistics}) {
    for (const NamedValue& sum : *sums) {
      add(program, *std::ranges::find(program.variables, sum.name, &Variable::name));
    }
  }
  for (const Variable& variable : program.variables) {
    if (find(variable.name) == nullptr) add(program, variable);
  }
  const std::size_t bytes = padded_end(slots_) * sizeof(float);
  if (bytes > device.available_bytes()) {
    reject("the model's variables alone take {}, and {} are free.\nUse a smaller model.",
           format_bytes(bytes), format_bytes(device.available_bytes()));
  }
  arena_ = allocate(bytes);
}

void Variables::add(const Program& program, const Variable& variable) {
  const TensorType type = program.types[variable.value].in_batch(0);
  const std::int64_t begin = padded_end(slots_);
  const auto floats = static_cast<std::int64_t>(type.bytes() / sizeof(float));
  slots_.push_back({&variable, type, {begin, begin + floats}});
}

const Slot* Variables::find(std::string_view name) const {
  const auto slot =
      std::ranges::find_if(slots_, [&](const Slot& one) { return one.variable->name == name; });
  return slot == slots_.end() ? nullptr : &*slot;
}

Tensor Variables::read(const Slot& slot) const {
  Tensor value(slot.type.dtype, slot.type.shape);
  stream_.copy(value.bytes().data(), address(slot), value.bytes().size());
  stream_.synchronize();
  return value;
}

void Variables::write(const Slot& slot, const Tensor& value) {
  stream_.copy(address(slot), value.bytes().data(), slot.type.bytes());
  stream_.synchronize();
}

std::int64_t padded_end(std::span<const Slot> slots) {
  return slots.empty() ? 0 : round_up(slots.back().elements.end, 64 / sizeof(float));
}

}  // namespace lockstep
