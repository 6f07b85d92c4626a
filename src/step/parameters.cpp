#include "step/parameters.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

// The last bucket has no backward pass left to overlap with, so it should be a small part of the
// whole. But each must repay a collective's latency.
constexpr std::int64_t wanted_buckets = 32;
constexpr std::int64_t smallest_bucket = (64 << 10) / sizeof(float);
constexpr std::int64_t largest_bucket = (4 << 20) / sizeof(float);

}  // namespace

ParameterArena::ParameterArena(const Program& program, Device& device, Stream& stream,
                               const Allocator& allocate, bool keeps_average)
    : stream_(stream),
      trained_(program.gradients.size()),
      reduced_(trained_ + program.statistics.size()),
      saved_(std::ranges::count(program.variables, false, &Variable::is_base)) {
  for (const auto* sums : {&program.gradients, &program.statistics}) {
    for (const NamedValue& sum : *sums) {
      add(program, *std::ranges::find(program.variables, sum.name, &Variable::name));
    }
  }
  for (const Variable& variable : program.variables) {
    if (!variable.is_base && find(variable.name) == nullptr) add(program, variable);
  }
  for (const Variable& variable : program.variables) {
    if (variable.is_base) add(program, variable);
  }
  const std::size_t bytes = padded_end(slots_) * sizeof(float);
  if (bytes > device.available_bytes()) {
    reject("the model's parameters alone take {}, and {} are free.\nUse a smaller model.",
           format_bytes(bytes), format_bytes(device.available_bytes()));
  }
  arena_ = allocate ? allocate(bytes) : device.allocate(bytes);
  if (keeps_average) average_ = device.allocate(padded_end(reduced()) * sizeof(float));
}

void ParameterArena::add(const Program& program, const Variable& variable) {
  const TensorType type = program.types[variable.value].in_batch(0);
  const std::int64_t begin = padded_end(slots_);
  const std::int64_t floats = ceil_div(static_cast<std::int64_t>(type.bytes()), sizeof(float));
  slots_.push_back({&variable, type, {begin, begin + floats}});
}

const ParameterSlot* ParameterArena::find(std::string_view name) const {
  const auto slot = std::ranges::find_if(
      slots_, [&](const ParameterSlot& one) { return one.variable->name == name; });
  return slot == slots_.end() ? nullptr : &*slot;
}

Tensor ParameterArena::read_at(const float* from, const TensorType& type, Stream& stream) {
  Tensor value(type.dtype, type.shape);
  stream.copy(value.bytes().data(), from, value.bytes().size());
  stream.synchronize();
  return value;
}

Tensor ParameterArena::read(const ParameterSlot& slot, Stream& stream) const {
  return read_at(address(slot), slot.type, stream);
}

TensorMap ParameterArena::read_model(Stream& stream) const {
  TensorMap tensors;
  for (const ParameterSlot& slot : saved()) {
    const Tensor& value = tensors[slot.variable->name] =
        read_at(model_address(slot), slot.type, stream);
    for (const std::string& alias : slot.variable->aliases) tensors[alias] = value;
  }
  return tensors;
}

void ParameterArena::write(const ParameterSlot& slot, const Tensor& value) {
  stream_.copy(address(slot), value.bytes().data(), slot.type.bytes());
  if (is_averaged(slot)) stream_.copy(model_address(slot), address(slot), slot.type.bytes());
  stream_.synchronize();
}

std::int64_t padded_end(std::span<const ParameterSlot> slots) {
  return slots.empty() ? 0 : round_up(slots.back().elements.end, 64 / sizeof(float));
}

std::vector<Bucket> cut_buckets(const ParameterArena& arena) {
  const std::span<const ParameterSlot> slots = arena.trained();
  const std::int64_t weights = padded_end(slots);
  const std::int64_t size = std::clamp(weights / wanted_buckets, smallest_bucket, largest_bucket);
  std::vector<Bucket> buckets;
  std::int64_t begin = 0;
  for (std::size_t count = 1; count <= slots.size(); ++count) {
    const std::int64_t end = padded_end(slots.first(count));
    if (end - begin < size && count < slots.size()) continue;
    buckets.push_back({{begin, end}, count});
    begin = end;
  }
  if (arena.reduced().size() > slots.size()) {
    buckets.push_back({{weights, padded_end(arena.reduced())}, arena.reduced().size(), true});
  }
  return buckets;
}

}  // namespace lockstep
