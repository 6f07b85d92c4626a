#include "step/state.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"
#include "step/train_step.hpp"

namespace lockstep {
namespace {

constexpr const char* steps_name = "optimizer/steps";

std::string state_name(const optim::State& state) {
  return fmt::format("optimizer/{}/{}", state.key, state.parameter);
}

std::string latest_name(std::string_view variable) {
  return fmt::format("optimizer/ema/latest/{}", variable);
}

/// The part of a whole tensor of state that this rank holds.
std::span<float> held_part(const optim::State& state, Tensor& whole) {
  return whole.values<float>().subspan(state.held.begin, state.held.size());
}

/// Returns rank 0's tensor of that name on every rank.
Tensor broadcast_floats(Communicator& communicator, const TensorMap& state, const std::string& name,
                        const Shape& shape) {
  Tensor whole = communicator.rank() == 0 ? state.at(name) : Tensor(DType::f32, shape);
  communicator.broadcast(whole.values<float>());
  return whole;
}

void check_fits(const TensorMap& state, TrainStep& step) {
  const ParameterArena& arena = step.replica().parameters();
  const optim::Update& update = step.update();
  StateTypes wanted = step.sync().expected_state(step, state);
  wanted[steps_name] = {DType::i64, {}};
  for (const ParameterSlot& slot : arena.saved()) {
    wanted[slot.variable->name] = slot.type;
    for (const std::string& alias : slot.variable->aliases) wanted[alias] = slot.type;
    if (arena.is_averaged(slot)) wanted[latest_name(slot.variable->name)] = slot.type;
  }
  for (const optim::State& one : update.state()) wanted[state_name(one)] = {DType::f32, one.shape};
  constexpr const char* remedy = "Use the model and the optimizer that it was saved from.";
  for (const auto& [name, type] : wanted) {
    const auto found = state.find(name);
    if (found == state.end()) reject("the saved state lacks {}.\n{}", name, remedy);
    const Tensor& tensor = found->second;
    if (tensor.dtype() == type.dtype && tensor.shape() == type.shape) continue;
    reject("{} was saved as {} {}, and is {} {} here.\n{}", name, to_string(tensor.dtype()),
           to_string(tensor.shape()), to_string(type.dtype), to_string(type.shape), remedy);
  }
  for (const auto& [name, tensor] : state) {
    if (!wanted.contains(name))
      reject("the saved state has {}, which has no use here.\n{}", name, remedy);
  }
}

/// Reads through a small piece of host memory, so that a check does not raise the peak.
std::uint64_t hash_on_device(Stream& stream, std::span<const float> values,
                             std::span<float> piece) {
  std::uint64_t hash = 0;
  while (!values.empty()) {
    const std::span<float> part = piece.first(std::min(piece.size(), values.size()));
    copy_and_wait(stream, part.data(), values.data(), part.size_bytes());
    hash = hash_bytes(std::as_bytes(part), hash);
    values = values.subspan(part.size());
  }
  return hash;
}

/// Turns "optimizer/mean/fc.weight" into "the optimizer's mean of fc.weight".
std::string describe_state(std::string_view name) {
  name.remove_prefix(name.find('/') + 1);
  const std::size_t slash = name.find('/');
  return fmt::format("the optimizer's {} of {}", name.substr(0, slash), name.substr(slash + 1));
}

bool all_equal(const std::vector<std::uint64_t>& hashes) {
  return std::ranges::count(hashes, hashes[0]) == std::ssize(hashes);
}

[[noreturn]] void fail_for_difference(const Communicator& communicator, const std::string& name,
                                      const std::vector<std::uint64_t>& hashes) {
  std::map<std::uint64_t, int> votes;
  for (const std::uint64_t hash : hashes) ++votes[hash];
  const auto majority =
      std::ranges::max_element(hashes, {}, [&](auto hash) { return votes[hash]; });

  std::vector<std::string> dissenters;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (hashes[rank] == *majority) continue;
    dissenters.push_back(name_of_rank(communicator.hosts(), rank));
  }
  fail(
      "the replicas have come apart: {} on {} differs from that on rank {}.\n"
      "Look for faulty memory there, or for a build or processor unlike the others'.",
      name, format_list(dissenters), majority - hashes.begin());
}

/// A rank that `keeps` nothing only gives its share of the optimizer's state.
TensorMap read_replica(TrainStep& step, Stream& stream, bool keeps) {
  const ParameterArena& arena = step.replica().parameters();
  TensorMap state;
  for (const optim::State& one : step.update().state()) {
    Tensor whole(DType::f32, one.shape);
    const std::span<float> held = held_part(one, whole);
    copy_and_wait(stream, held.data(), one.values, held.size_bytes());
    step.sync().gather_state(whole);
    if (keeps) state[state_name(one)] = std::move(whole);
  }
  if (!keeps) return {};
  state.merge(arena.read_model(stream));
  for (const ParameterSlot& slot : arena.slots()) {
    if (arena.is_averaged(slot)) state[latest_name(slot.variable->name)] = arena.read(slot, stream);
  }
  state[steps_name] = Tensor({}, std::vector{count_updates(step, stream)});
  return state;
}

}  // namespace

TensorMap collect_state(TrainStep& step) {
  step.settle();
  const bool keeps = step.context().rank() == 0;
  if (!keeps && step.sync().traits().replicates_optimizer) return {};
  TensorMap state = read_replica(step, step.replica().stream(), keeps);
  step.sync().save_state(step, state);
  return state;
}

TensorMap copy_state(TrainStep& step, Stream& stream) {
  return read_replica(step, stream, true);
}

std::int64_t count_updates(TrainStep& step, Stream& stream) {
  UpdateDecision decision;
  copy_and_wait(stream, &decision, step.update().decision(), sizeof(decision));
  return decision.commits;
}

std::int64_t count_updates(const TensorMap& state) {
  return state.at(steps_name).values<std::int64_t>()[0];
}

std::vector<StateTensor> variable_tensors(TrainStep& step) {
  const ParameterArena& arena = step.replica().parameters();
  std::vector<StateTensor> tensors;
  for (const ParameterSlot& slot : arena.saved()) {
    if (!arena.is_trained_or_tracked(slot)) continue;
    const std::string& name = slot.variable->name;
    tensors.push_back({name, slot.type, arena.model_address(slot)});
    if (!arena.is_averaged(slot)) continue;
    tensors.push_back({latest_name(name), slot.type, arena.address(slot)});
  }
  return tensors;
}

std::vector<StateTensor> optimizer_tensors(TrainStep& step) {
  std::vector<StateTensor> tensors{
      {steps_name, {DType::i64, {}}, &step.update().decision()->commits}};
  for (const optim::State& one : step.update().state()) {
    const bool is_whole = one.held.size() == one.shape.elements();
    tensors.push_back(
        {state_name(one), {DType::f32, is_whole ? one.shape : Shape{one.held.size()}}, one.values});
  }
  return tensors;
}

std::vector<StateTensor> tensors_like(std::span<const ParameterSlot> slots, float* array,
                                      std::string_view prefix) {
  std::vector<StateTensor> tensors;
  for (const ParameterSlot& slot : slots) {
    tensors.push_back(
        {fmt::format("{}{}", prefix, slot.variable->name), slot.type, array + slot.elements.begin});
  }
  return tensors;
}

void download(Stream& stream, std::span<const StateTensor> tensors, TensorMap& to) {
  for (const auto& [name, type, address] : tensors) {
    Tensor& value = to[name] = Tensor(type.dtype, type.shape);
    copy_and_wait(stream, value.bytes().data(), address, type.bytes());
  }
}

void upload(Stream& stream, std::span<const StateTensor> tensors, const TensorMap& from) {
  for (const auto& [name, type, address] : tensors) {
    copy_and_wait(stream, address, from.at(name).bytes().data(), type.bytes());
  }
}

void restore_state(TrainStep& step, const TensorMap& state) {
  step.require_idle();
  Communicator& communicator = step.context().communicator;
  const bool has_state = communicator.rank() == 0;
  Replica& replica = step.replica();
  ParameterArena& arena = replica.parameters();
  const optim::Update& update = step.update();
  on_rank_0(communicator, Wait::while_active, [&] { check_fits(state, step); });
  std::array<std::int64_t, 1> steps{};
  if (has_state) {
    for (const ParameterSlot& slot : arena.saved())
      arena.write(slot, state.at(slot.variable->name));
    steps[0] = count_updates(state);
  }
  broadcast_parameters(communicator, arena, arena.saved());
  communicator.broadcast(steps);
  const UpdateDecision decision{.commits = steps[0]};
  copy_and_wait(replica.stream(), update.decision(), &decision, sizeof(decision));

  for (const optim::State& one : update.state()) {
    Tensor whole = broadcast_floats(communicator, state, state_name(one), one.shape);
    const std::span<float> held = held_part(one, whole);
    copy_and_wait(replica.stream(), one.values, held.data(), held.size_bytes());
  }
  for (const ParameterSlot& slot : arena.slots()) {
    if (!arena.is_averaged(slot)) continue;
    const Tensor latest =
        broadcast_floats(communicator, state, latest_name(slot.variable->name), slot.type.shape);
    copy_and_wait(replica.stream(), arena.address(slot), latest.bytes().data(), slot.type.bytes());
  }
  step.sync().load_state(step, state);
}

TensorMap with_model(TensorMap state, TensorMap model) {
  std::erase_if(state, [](const auto& entry) { return entry.first.starts_with(async_prefix); });
  for (const auto& [name, value] : model) {
    if (const auto latest = state.find(latest_name(name)); latest != state.end()) {
      latest->second = value;
    }
  }
  model.merge(state);
  return model;
}

void broadcast_parameters(Communicator& communicator, ParameterArena& arena,
                          std::span<const ParameterSlot> slots) {
  if (communicator.size() == 1) return;
  for (const ParameterSlot& slot : slots) {
    Tensor value = arena.read(slot);
    communicator.broadcast({value.bytes().data(), value.shape().elements(), value.dtype()});
    arena.write(slot, value);
  }
}

std::vector<std::uint64_t> check_replicas(TrainStep& step) {
  step.require_idle();
  const ParameterArena& arena = step.replica().parameters();
  std::vector<float> piece(std::size_t{1} << 16);
  std::vector<std::string> names;
  std::vector<std::uint64_t> hashes;
  const auto add = [&](std::string name, const float* values, Range elements) {
    names.push_back(std::move(name));
    hashes.push_back(
        hash_on_device(step.replica().stream(), std::span(values, elements.size()), piece));
  };
  for (const ParameterSlot& slot : arena.slots()) {
    if (step.sync().are_apart() && arena.is_trained_or_tracked(slot)) continue;
    add(slot.variable->name, arena.address(slot), slot.elements);
    if (!arena.is_averaged(slot)) continue;
    add("the average of " + slot.variable->name, arena.model_address(slot), slot.elements);
  }
  for (const auto& [name, type, address] : step.sync().replicated_state(step)) {
    if (name == steps_name) continue;
    add(describe_state(name), static_cast<const float*>(address), {0, type.shape.elements()});
  }

  // One hash of all tensors usually settles it. Only a difference is traced to its tensor.
  Communicator& communicator = step.context().communicator;
  std::vector by_rank =
      all_gather_value(communicator, hash_bytes(std::as_bytes(std::span(hashes))));
  for (std::size_t index = 0; index < hashes.size() && !all_equal(by_rank); ++index) {
    const std::vector of_tensor = all_gather_value(communicator, hashes[index]);
    if (!all_equal(of_tensor)) fail_for_difference(communicator, names[index], of_tensor);
  }
  return by_rank;
}

}  // namespace lockstep
