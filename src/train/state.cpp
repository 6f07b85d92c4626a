#include "train/state.hpp"

#include <array>
#include <map>

#include "core/fail.hpp"
#include "train/agreement.hpp"
#include "train/mirror.hpp"

namespace lockstep {
namespace {

constexpr const char* steps_name = "optimizer/steps";

std::string name_of(const optim::State& array, const Slot& slot) {
  return fmt::format("optimizer/{}/{}", array.name, slot.variable->name);
}

/// What this rank holds of an array of state for one variable.
struct Held {
  Held(const optim::Update& update, const optim::State& array, const Slot& slot, Tensor& whole) {
    const auto [elements, offset] = update.holding(slot.elements);
    if (elements.empty()) return;
    on_device = array.values.as<float>() + offset;
    on_host = whole.values<float>().subspan(elements.begin - slot.elements.begin, elements.size());
  }

  float* on_device = nullptr;
  std::span<float> on_host;
};

void copy_now(Stream& stream, void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) stream.copy(to, from, bytes);
  stream.synchronize();
}

void check_fits(const TensorMap& state, const Variables& variables, const optim::Update& update) {
  std::map<std::string, TensorType, std::less<>> wanted{{steps_name, {DType::i64, {}}}};
  for (const Slot& slot : variables.slots()) wanted[slot.variable->name] = slot.type;
  for (const optim::State& array : update.state()) {
    for (const Slot& slot : variables.trained()) wanted[name_of(array, slot)] = slot.type;
  }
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

}  // namespace

TensorMap collect_state(Replica& replica, const optim::Update& update, bool sharded) {
  Communicator& communicator = replica.strategy().communicator();
  const bool keeps = communicator.rank() == 0;
  if (!keeps && !sharded) return {};

  TensorMap state;
  const Variables& variables = replica.variables();
  for (const optim::State& array : update.state()) {
    for (const Slot& slot : variables.trained()) {
      Tensor whole(DType::f32, slot.type.shape);
      const Held held(update, array, slot, whole);
      copy_now(replica.stream(), held.on_host.data(), held.on_device, held.on_host.size_bytes());
      // The others' zeros leave an integer as it is, whichever float it stands for.
      if (sharded)
        communicator.all_reduce({whole.bytes().data(), whole.shape().elements(), DType::i32});
      if (keeps) state[name_of(array, slot)] = std::move(whole);
    }
  }
  if (!keeps) return {};

  for (const Slot& slot : variables.slots()) state[slot.variable->name] = variables.read(slot);
  UpdateDecision decision;
  copy_now(replica.stream(), &decision, update.decision(), sizeof(decision));
  state[steps_name] = Tensor({}, std::vector{decision.commits});
  return state;
}

void distribute_state(Replica& replica, const optim::Update& update, const TensorMap& state) {
  Communicator& communicator = replica.strategy().communicator();
  const bool has_state = communicator.rank() == 0;
  Variables& variables = replica.variables();
  std::array<std::int64_t, 1> steps{};
  on_rank_0(communicator, [&] {
    check_fits(state, variables, update);
    for (const Slot& slot : variables.slots()) variables.write(slot, state.at(slot.variable->name));
    steps[0] = state.at(steps_name).values<std::int64_t>()[0];
    return std::string();
  });
  broadcast_variables(communicator, variables);
  communicator.broadcast(steps);
  const UpdateDecision decision{.commits = steps[0]};
  copy_now(replica.stream(), update.decision(), &decision, sizeof(decision));

  for (const optim::State& array : update.state()) {
    for (const Slot& slot : variables.trained()) {
      Tensor whole =
          has_state ? state.at(name_of(array, slot)) : Tensor(DType::f32, slot.type.shape);
      communicator.broadcast(whole.values<float>());
      const Held held(update, array, slot, whole);
      copy_now(replica.stream(), held.on_device, held.on_host.data(), held.on_host.size_bytes());
    }
  }
}

}  // namespace lockstep
