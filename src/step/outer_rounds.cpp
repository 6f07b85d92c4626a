// Rounds with an outer optimizer, whose formula is in outer_weights.hpp. The ranks' weights differ
// all the time, and the inner optimizer's state, the running statistics and any moving average stay
// at home. The *model*, which is evaluated and saved, is the ranks' average, weighted by their
// examples. `settle` computes it when it is needed, and the next step takes the rank's own again.
//
// In a saved state the usual tensors are that average, so any number of ranks can go on from it:
//
//   optimizer/outer-velocity/NAME     v
//   optimizer/outer-steps             i64 []: the steps taken, which say whose turn it is
//
// The same ranks go on exactly, from these:
//
//   optimizer/async/layout            i64 [2]: the rank count, and a hash of how fragments are cut
//   optimizer/async/oldest            i64 []: the number of the oldest step that is under way
//   optimizer/async/weights/NAME      w
//   optimizer/async/sum/I             the sum for the I-th oldest step that is under way
//   optimizer/async/sum/I/examples    f64 []: the examples behind it
//   optimizer/async/rank/R/...        rank R's own variables and optimizer state, its count of
//                                     "examples", and its weights at each "departure/I"
#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"
#include "step/async_sync.hpp"
#include "step/outer_weights.hpp"
#include "step/rank_states.hpp"
#include "step/state.hpp"
#include "step/train_step.hpp"

namespace lockstep {
namespace {

constexpr const char* outer_steps_name = "optimizer/outer-steps";
constexpr const char* layout_name = "optimizer/async/layout";
constexpr const char* oldest_name = "optimizer/async/oldest";
constexpr const char* examples_name = "examples";

std::string name_at_rank(int rank, std::string_view name) {
  return fmt::format("{}rank/{}/{}", async_prefix, rank, name);
}

std::int64_t count_in(const TensorMap& state, const char* name) {
  const auto found = state.find(name);
  const bool is_count = found != state.end() && found->second.dtype() == DType::i64 &&
                        !found->second.bytes().empty() &&
                        found->second.values<std::int64_t>()[0] >= 0;
  if (!is_count) reject("the saved state has no count as {}.\nUse a state as it was saved.", name);
  return found->second.values<std::int64_t>()[0];
}

void append(std::vector<StateTensor>& to, const std::vector<StateTensor>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

class OuterRounds final : public AsyncSync {
 public:
  OuterRounds(Context& context, const TrainerOptions& options, OuterOptimizer optimizer)
      : AsyncSync(context, options), optimizer_(optimizer), steps_per_round_(options.sync_every) {}

  void attach(TrainStep& step) override {
    const ParameterArena& arena = step.replica().parameters();
    outer_.emplace(*context_.device, std::span(arena.data(), padded_end(arena.trained())),
                   optimizer_, steps_per_round_, slots());
    allocate_transfers(outer_->largest_fragment());
    examples_.resize(outer_->fragments() + 1);
  }

  std::size_t bytes() const override { return outer_->bytes() + transfer_bytes(); }

  void before_step(TrainStep& step) override {
    AsyncSync::before_step(step);
    begin(step);
    if (!home_.empty()) upload(step.replica().stream(), variable_tensors(step), home_);
    home_.clear();
    are_apart_ = true;
  }

  bool are_apart() const override { return are_apart_; }

  void settle(TrainStep& step) override {
    if (!std::exchange(are_apart_, false)) return;
    Stream& stream = step.replica().stream();
    const std::vector variables = variable_tensors(step);
    download(stream, variables, home_);
    TensorMap model = home_;
    average_over_ranks(context_.communicator, model, shares()[context_.rank()]);
    upload(stream, variables, model);
  }

  std::vector<StateTensor> replicated_state(TrainStep& step) override {
    begin(step);
    std::vector tensors = velocity_tensors(step);
    append(tensors, weight_tensors(step));
    return tensors;
  }

  void save_state(TrainStep& step, TensorMap& state) override {
    begin(step);
    const std::vector optimizer = optimizer_tensors(step);
    const std::vector<float> share = shares();
    gather_from_ranks(context_.communicator, own_state(step), [&](int rank, TensorMap theirs) {
      for (const auto& [name, type, address] : optimizer) {
        if (rank == 0) state[name] = Tensor(type.dtype, type.shape);
        add_share(state[name], theirs.at(name), share[rank]);
      }
      for (auto& [name, tensor] : theirs) state[name_at_rank(rank, name)] = std::move(tensor);
    });
    if (context_.rank() != 0) return;
    download(step.replica().stream(), replicated_state(step), state);
    state[outer_steps_name] = Tensor({}, std::vector{under_way().end});
    state[oldest_name] = Tensor({}, std::vector{under_way().begin});
    state[layout_name] = layout(step);
    for (const auto& [name, type, address] : sum_tensors(under_way())) {
      state[name] = Tensor(TensorView{type.dtype, type.shape, address});
    }
  }

  StateTypes expected_state(TrainStep& step, const TensorMap& state) override {
    StateTypes types;
    if (!state.contains(outer_steps_name)) return types;
    const auto expect = [&](const std::vector<StateTensor>& tensors) {
      for (const StateTensor& tensor : tensors) types[tensor.name] = tensor.type;
    };
    for (const auto& [name, tensor] : state) {
      if (name.starts_with(async_prefix)) types[name] = {tensor.dtype(), tensor.shape()};
    }
    types[outer_steps_name] = {DType::i64, {}};
    expect(velocity_tensors(step));
    const Saved saved = inspect(step, state);
    if (!saved.is_exact) return types;
    expect(weight_tensors(step));
    expect(sum_tensors(saved.under_way));
    std::vector own = device_state(step, saved.under_way);
    append(own, variable_tensors(step));
    own.push_back({examples_name, {DType::i64, {std::ssize(examples_)}}});
    for (int rank = 0; rank < context_.ranks(); ++rank) {
      for (const StateTensor& tensor : own) types[name_at_rank(rank, tensor.name)] = tensor.type;
    }
    return types;
  }

  void load_state(TrainStep& step, const TensorMap& state) override {
    const Saved saved = all_gather_value(context_.communicator, inspect(step, state))[0];
    resume(saved.under_way);
    has_begun_ = saved.is_exact;
    are_apart_ = false;
    home_.clear();
    std::ranges::fill(examples_, 0);
    Stream& stream = step.replica().stream();
    stream.zero(outer_->velocity(),
                padded_end(step.replica().parameters().trained()) * sizeof(float));
    if (saved.has_velocity) upload_from_rank_0(stream, velocity_tensors(step), state);
    if (saved.is_exact) {
      load_exactly(step, state);
    } else if (saved.ranks > 0) {
      context_.print(fmt::format("the state is of {}{}, so training goes on from their average",
                                 plural(saved.ranks, "rank"),
                                 saved.ranks == context_.ranks() ? " with other fragments" : ""));
    }
  }

 private:
  /// What rank 0 finds in a state.
  struct Saved {
    bool has_velocity = false;
    bool is_exact = false;
    /// How many ranks have their own state in it.
    std::int64_t ranks = 0;
    Range under_way;
  };

  void depart(TrainStep& step, Transfer& transfer, std::int64_t examples,
              const StepOptions& /*options*/) override {
    const std::int64_t total = examples_.back() += examples;
    const std::optional fragment = outer_->fragment_after(transfer.number);
    transfer.count = transfer.compressible = fragment ? outer_->elements(*fragment).size() : 0;
    if (!fragment) return;
    transfer.report.weight =
        static_cast<double>(total - std::exchange(examples_[*fragment], total));
    outer_->depart(*fragment, slot_of(transfer.number), transfer.report.weight, transfer.values,
                   step.replica().stream());
  }

  double own_gradient_norm(const Transfer& /*transfer*/, const StepResult& own) const override {
    return own.gradient_norm;
  }

  double gradient_norm(const Transfer& summed) const override {
    return summed.report.gradient_norms / summed.report.examples;
  }

  void land(TrainStep& step, const Transfer& summed) override {
    if (summed.report.weight == 0) return;
    outer_->land(outer_->fragment_after(summed.number).value(), slot_of(summed.number),
                 summed.report.weight, summed.values, step.replica().stream());
  }

  bool lands_first() const override { return true; }

  /// The first weights are loaded only after `attach`.
  void begin(TrainStep& step) {
    if (!std::exchange(has_begun_, true)) outer_->start_from_own(step.replica().stream());
  }

  /// Each rank's weight in the average. Before any has had an example, all are alike.
  std::vector<float> shares() const {
    const std::vector examples = all_gather_value(context_.communicator, examples_.back());
    const auto total = static_cast<double>(std::reduce(examples.begin(), examples.end()));
    std::vector<float> shares(examples.size());
    shares[0] = 1;
    if (total == 0) return shares;
    std::ranges::transform(examples, shares.begin(), [&](std::int64_t own) {
      return static_cast<float>(static_cast<double>(own) / total);
    });
    return shares;
  }

  std::vector<StateTensor> velocity_tensors(TrainStep& step) const {
    return tensors_like(step.replica().parameters().trained(), outer_->velocity(),
                        "optimizer/outer-velocity/");
  }

  std::vector<StateTensor> weight_tensors(TrainStep& step) const {
    return tensors_like(step.replica().parameters().trained(), outer_->weights(),
                        "optimizer/async/weights/");
  }

  /// Calls `visit(number, index, type)` for each of these transfers that carries a fragment.
  template <class Visit>
  void for_fragments(Range numbers, const Visit& visit) const {
    for (std::int64_t number = numbers.begin; number < numbers.end; ++number) {
      const std::optional fragment = outer_->fragment_after(number);
      if (!fragment) continue;
      visit(number, number - numbers.begin,
            TensorType{DType::f32, {outer_->elements(*fragment).size()}});
    }
  }

  /// These lie in host memory.
  std::vector<StateTensor> sum_tensors(Range numbers) {
    std::vector<StateTensor> tensors;
    for_fragments(numbers, [&](std::int64_t number, std::int64_t index, const TensorType& type) {
      Transfer& transfer = transfer_of(number);
      const std::string name = fmt::format("{}sum/{}", async_prefix, index);
      tensors.push_back({name, type, transfer.values});
      tensors.push_back({name + "/examples", {DType::f64, {}}, &transfer.report.weight});
    });
    return tensors;
  }

  /// The rank's own state that stays on the device when the replicas settle.
  std::vector<StateTensor> device_state(TrainStep& step, Range numbers) const {
    std::vector tensors = optimizer_tensors(step);
    for_fragments(numbers, [&](std::int64_t number, std::int64_t index, const TensorType& type) {
      tensors.push_back(
          {fmt::format("departure/{}", index), type, outer_->departed(slot_of(number))});
    });
    return tensors;
  }

  /// The replicas must have settled.
  TensorMap own_state(TrainStep& step) const {
    Stream& stream = step.replica().stream();
    TensorMap own = home_;
    if (own.empty()) download(stream, variable_tensors(step), own);
    download(stream, device_state(step, under_way()), own);
    own[examples_name] = Tensor({std::ssize(examples_)}, examples_);
    return own;
  }

  /// Fragments are cut from the arena, whose order may differ with the device or the release.
  Tensor layout(TrainStep& step) const {
    std::string text =
        fmt::format("{} {} {}", steps_per_round_, traits().staleness, outer_->fragments());
    for (const ParameterSlot& slot : step.replica().parameters().trained()) {
      text += fmt::format(" {} {}", slot.variable->name, slot.elements.begin);
    }
    const auto hash = static_cast<std::int64_t>(hash_bytes(std::as_bytes(std::span(text))));
    return {{2}, std::vector<std::int64_t>{context_.ranks(), hash}};
  }

  /// Nothing, unless these ranks can go on from the state exactly.
  std::optional<Range> saved_under_way(TrainStep& step, const TensorMap& state) const {
    const auto saved_layout = state.find(layout_name);
    if (saved_layout == state.end() || saved_layout->second != layout(step)) return std::nullopt;
    const std::int64_t steps = count_in(state, outer_steps_name);
    return Range{std::clamp(count_in(state, oldest_name), steps - traits().staleness, steps),
                 steps};
  }

  Saved inspect(TrainStep& step, const TensorMap& state) const {
    if (context_.rank() != 0 || !state.contains(outer_steps_name)) return {};
    const std::optional<Range> exact = saved_under_way(step, state);
    const std::int64_t steps = count_in(state, outer_steps_name);
    return {.has_velocity = true,
            .is_exact = exact.has_value(),
            .ranks = state.contains(layout_name) ? count_in(state, layout_name) : 0,
            .under_way = exact.value_or(Range{steps, steps})};
  }

  void upload_from_rank_0(Stream& stream, std::span<const StateTensor> tensors,
                          const TensorMap& state) const {
    for (const auto& [name, type, address] : tensors) {
      Tensor value = context_.rank() == 0 ? state.at(name) : Tensor(type.dtype, type.shape);
      context_.communicator.broadcast(value.values<float>());
      copy_and_wait(stream, address, value.bytes().data(), type.bytes());
    }
  }

  /// The arena has the model by now, so the rank's own variables wait at home for the next step.
  void load_exactly(TrainStep& step, const TensorMap& state) {
    Communicator& communicator = context_.communicator;
    Stream& stream = step.replica().stream();
    upload_from_rank_0(stream, weight_tensors(step), state);
    for (const auto& [name, type, address] : sum_tensors(under_way())) {
      if (context_.rank() == 0) {
        std::ranges::copy(state.at(name).bytes(), static_cast<std::byte*>(address));
      }
      communicator.broadcast({address, type.shape.elements(), type.dtype});
    }
    TensorMap own = own_state(step);
    scatter_to_ranks(communicator, own, [&](int rank, const std::string& name) -> const Tensor& {
      return state.at(name_at_rank(rank, name));
    });
    upload(stream, device_state(step, under_way()), own);
    std::ranges::copy(own.at(examples_name).values<std::int64_t>(), examples_.begin());
    for (const StateTensor& variable : variable_tensors(step)) {
      home_.insert(own.extract(variable.name));
    }
  }

  OuterOptimizer optimizer_;
  std::int64_t steps_per_round_;
  std::optional<OuterWeights> outer_;
  bool has_begun_ = false;
  bool are_apart_ = false;
  /// This rank's own variables, while the arena holds the average.
  TensorMap home_;
  /// How many examples this rank had had at each fragment's last departure, and last how many now.
  std::vector<std::int64_t> examples_;
};

}  // namespace

std::unique_ptr<GradientSync> make_outer_rounds(Context& context, const TrainerOptions& options,
                                                OuterOptimizer outer) {
  return std::make_unique<OuterRounds>(context, options, outer);
}

}  // namespace lockstep
