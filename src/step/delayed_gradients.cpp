// Delayed gradients. With a staleness of S, step t computes the gradient g(t) of its batch, and
//
//   w(t) = update(w(t - 1), g(t - S), lr(t - S)).
//
// The first S steps update nothing, and the last applies all that is still under way. Every rank
// applies the same sums, so the replicas stay identical, and no state depends on the rank count:
//
//   optimizer/async/gradient/I/NAME   the sum of the I-th oldest step that is under way
//   optimizer/async/gradient/I        f64 [3]: its targets (0 after a veto), examples and rate
#include <array>
#include <cmath>

#include "device/bound_kernel.hpp"
#include "device/formulas/updates.hpp"
#include "runtime/agreement.hpp"
#include "step/async_sync.hpp"
#include "step/state.hpp"
#include "step/train_step.hpp"

namespace lockstep {
namespace {

/// Separate sums let the additions overlap. The count is a whole number of cache lines.
double sum_of_squares(std::span<const float> values) {
  const auto square = [&](std::size_t index) { return double{values[index]} * values[index]; };
  std::array<double, 4> sums{};
  for (std::size_t index = 0; index < values.size(); index += sums.size()) {
    sums = {sums[0] + square(index), sums[1] + square(index + 1), sums[2] + square(index + 2),
            sums[3] + square(index + 3)};
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}

std::string gradient_name(std::int64_t index) {
  return fmt::format("{}gradient/{}", async_prefix, index);
}

class DelayedGradients final : public AsyncSync {
 public:
  DelayedGradients(Context& context, const TrainerOptions& options)
      : AsyncSync(context, options),
        squares_(context.device->allocate(sizeof(double))),
        notes_(context.device->allocate_staging(slots() * sizeof(Notes))) {}

  void attach(TrainStep& step) override {
    const ParameterArena& arena = step.replica().parameters();
    floats_ = padded_end(arena.reduced());
    weights_ = padded_end(arena.trained());
    allocate_transfers(floats_);
    sum_squares_.emplace(
        *context_.device, kernels::SumSquares{{{.elements = {0, floats_}}}},
        std::vector<TensorRef>{{{DType::f32, {floats_}}, step.accumulator().gradient()}},
        std::vector<TensorRef>{{{DType::f64, {1}}, squares_.data()}});
  }

  std::size_t bytes() const override { return transfer_bytes(); }
  void update(TrainStep& /*step*/) override {}
  std::vector<StateTensor> replicated_state(TrainStep& step) override {
    return optimizer_tensors(step);
  }

  void save_state(TrainStep& step, TensorMap& state) override {
    if (context_.rank() != 0) return;
    for (std::int64_t index = 0; index < under_way().size(); ++index) {
      const Transfer& transfer = transfer_of(under_way().begin + index);
      const auto [divisor, examples, lr] = inputs_of(transfer);
      state[gradient_name(index)] = Tensor({3}, std::vector{divisor, examples, lr});
      for (const auto& [name, type, address] : tensors_of(step, index, transfer)) {
        state[name] = Tensor(TensorView{type.dtype, type.shape, address});
      }
    }
  }

  StateTypes expected_state(TrainStep& step, const TensorMap& state) override {
    StateTypes types;
    for (std::int64_t index = 0; index < count_saved(state); ++index) {
      types[gradient_name(index)] = {DType::f64, {3}};
      for (const StateTensor& tensor : tensors_of(step, index, transfer_of(index))) {
        types[tensor.name] = tensor.type;
      }
    }
    return types;
  }

  void load_state(TrainStep& step, const TensorMap& state) override {
    Communicator& communicator = context_.communicator;
    const bool has_state = context_.rank() == 0;
    std::array count{has_state ? count_saved(state) : 0};
    communicator.broadcast(count);
    resume({0, count[0]});
    for (std::int64_t index = 0; index < count[0]; ++index) {
      Transfer& transfer = transfer_of(index);
      std::array<double, 3> inputs{};
      if (has_state) {
        std::ranges::copy(state.at(gradient_name(index)).values<double>(), inputs.begin());
        for (const auto& [name, type, address] : tensors_of(step, index, transfer)) {
          std::ranges::copy(state.at(name).bytes(), static_cast<std::byte*>(address));
        }
      }
      communicator.broadcast(inputs);
      communicator.broadcast(std::span(transfer.values, floats_));
      transfer.report = {.examples = inputs[1], .targets = inputs[0]};
      notes_of(transfer).lr = inputs[2];
    }
  }

 private:
  /// What a slot keeps in staging memory, besides the gradient.
  struct Notes {
    double lr = 0;
    double own_squares = 0;
    TrainStep::UpdateInputs inputs;
  };

  void depart(TrainStep& step, Transfer& transfer, std::int64_t /*examples*/,
              const StepOptions& options) override {
    Stream& stream = step.replica().stream();
    transfer.count = floats_;
    transfer.compressible = weights_;
    notes_of(transfer).lr = options.lr.value();
    sum_squares_->run(stream);
    stream.copy(&notes_of(transfer).own_squares, squares_.data(), sizeof(double));
    stream.copy(transfer.values, step.accumulator().gradient(), floats_ * sizeof(float));
  }

  /// It is not divided by the targets, since only whether it is finite matters.
  double own_gradient_norm(const Transfer& transfer, const StepResult& /*own*/) const override {
    return std::sqrt(notes_of(transfer).own_squares);
  }

  /// The result may be asked for before the update has run, so the host finds the norm too.
  double gradient_norm(const Transfer& summed) const override {
    const std::span<const float> all(summed.values, floats_);
    return formulas::decide({}, sum_of_squares(all.first(weights_)),
                            sum_of_squares(all.subspan(weights_)), summed.report.targets, 0)
        .gradient_norm;
  }

  void land(TrainStep& step, const Transfer& summed) override {
    context_.timeline.enter(Phase::optimizer);
    step.replica().stream().copy(step.accumulator().gradient(), summed.values,
                                 floats_ * sizeof(float));
    step.enqueue_update(notes_of(summed).inputs = inputs_of(summed));
    context_.timeline.enter(Phase::none);
  }

  bool lands_all(const StepOptions& options) const override { return options.is_last; }

  Notes& notes_of(const Transfer& transfer) const {
    return notes_.as<Notes>()[slot_of(transfer.number)];
  }

  TrainStep::UpdateInputs inputs_of(const Transfer& summed) const {
    const Report& all = summed.report;
    return {all.vetoes > 0 ? 0 : all.targets, all.examples, notes_of(summed).lr};
  }

  /// These lie in host memory.
  static std::vector<StateTensor> tensors_of(TrainStep& step, std::int64_t index,
                                             const Transfer& transfer) {
    return tensors_like(step.replica().parameters().reduced(), transfer.values,
                        gradient_name(index) + '/');
  }

  std::int64_t count_saved(const TensorMap& state) const {
    std::int64_t count = 0;
    while (count < traits().staleness && state.contains(gradient_name(count))) ++count;
    return count;
  }

  /// The length of the gradient arena, and of its part before the running statistics.
  std::int64_t floats_ = 0;
  std::int64_t weights_ = 0;
  Buffer squares_;
  std::optional<BoundKernel> sum_squares_;
  Buffer notes_;
};

}  // namespace

std::unique_ptr<GradientSync> make_delayed_gradients(Context& context,
                                                     const TrainerOptions& options) {
  return std::make_unique<DelayedGradients>(context, options);
}

}  // namespace lockstep
