#include "optim/update.hpp"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <memory>
#include <span>

#include "core/fail.hpp"

namespace lockstep::optim {
namespace {

Range overlap(Range a, Range b) {
  const std::int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

void require_at_least_0(std::string_view name, double value) {
  if (!(value >= 0 && value <= std::numeric_limits<float>::max())) {
    reject("{} must be a finite number of at least 0, not {}", name, value);
  }
}

void require_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) reject("{} must be at least 0 and below 1, not {}", name, value);
}

template <class Settings>
void require_moments(const Settings& settings) {
  require_fraction("beta1", settings.beta1);
  require_fraction("beta2", settings.beta2);
  require_at_least_0("epsilon", settings.epsilon);
}

}  // namespace

/// Lists the kernels of an update, once: those of `decide`, and then the optimizer's. `Update::run`
/// launches them in each step. An optimizer is one overload of `optimize`.
class Update::Builder {
 public:
  Builder(Update& update, Device& device, const UpdateOperands& operands)
      : update_(update),
        device_(device),
        operands_(operands),
        settings_{record_type<StepSettings>(), operands.settings},
        decision_{record_type<UpdateDecision>(), update.decision_.data()} {}

  /// Computes the gradient's norm, and from it the scale (1 / count, times the clip factor) and
  /// whether to skip the step.
  void decide(double clip_norm) {
    require_at_least_0("the clip norm", clip_norm);
    const TensorRef loss{{DType::f64, {2}}, operands_.loss};
    const std::vector<kernels::Average>& statistics = operands_.tracking.averages;
    const TensorRef squares = sum_squares(operands_.gradient, statistics);
    add(kernels::Decide{clip_norm, std::ssize(statistics)}, {loss, squares}, {decision_});
    gradient_squares_ = {{DType::f64, {std::ssize(operands_.segments)}}, squares.address};
  }

  void optimize(const Sgd& sgd) {
    require_fraction("the momentum", sgd.momentum);
    if (sgd.momentum > 0) add_state({"velocity"});
    for (const Window& in : windows()) {
      add(kernels::SgdUpdate{sgd, in.segments}, {in.gradient, settings_, decision_},
          in.with_state(in.weights));
    }
  }

  void optimize(const AdamW& adam) {
    require_moments(adam);
    add_state({"mean", "square"});
    for (const Window& in : windows()) {
      add(kernels::AdamWUpdate{adam, in.segments}, {in.gradient, settings_, decision_},
          in.with_state(in.weights));
    }
  }

  void optimize(const Lars& lars) {
    require_fraction("the momentum", lars.momentum);
    require_at_least_0("the trust coefficient", lars.trust);
    add_state({"velocity"});
    const TensorRef weight_squares = sum_squares(operands_.weights);
    for (const Window& in : windows()) {
      add(kernels::LarsUpdate{lars, in.segments},
          {in.gradient, settings_, decision_, gradient_squares_, weight_squares},
          in.with_state(in.weights));
    }
  }

  void optimize(const Lamb& lamb) {
    require_moments(lamb);
    add_state({"mean", "square"});
    for (const Window& in : windows()) {
      add(kernels::LambDirection{lamb, in.segments}, {in.weights, decision_},
          in.with_state(in.gradient));
    }
    const TensorRef direction_squares = sum_squares(operands_.gradient);
    const TensorRef weight_squares = sum_squares(operands_.weights);
    for (const Window& in : windows()) {
      add(kernels::LambUpdate{in.segments},
          {in.gradient, settings_, decision_, direction_squares, weight_squares}, {in.weights});
    }
  }

  void track_statistics() {
    kernels::TrackStatistics tracking = operands_.tracking;
    if (tracking.averages.empty() && tracking.counters.empty()) return;
    for (kernels::Average& average : tracking.averages) {
      average.elements = update_.holding(average.elements).elements;
    }
    const TensorRef sums{{DType::f32, {operands_.gradient_arena}}, operands_.gradient};
    const TensorRef examples{{DType::f64, {2}}, operands_.examples};
    const TensorRef variables{{DType::f32, {operands_.variable_arena}}, operands_.weights};
    add(tracking, {sums, examples, decision_}, {variables});
  }

 private:
  /// The operands of one share. It lists every segment, most of them empty, so that all kernels
  /// number the parameters alike.
  struct Window {
    std::vector<kernels::Segment> segments;
    TensorRef weights;
    TensorRef gradient;
    std::vector<TensorRef> state;

    std::vector<TensorRef> with_state(const TensorRef& first) const {
      std::vector outputs{first};
      outputs.insert(outputs.end(), state.begin(), state.end());
      return outputs;
    }
  };

  std::vector<Window> windows() const {
    std::vector<Window> windows;
    for (const Share& share : update_.shares_) {
      if (share.window.empty()) continue;
      const TensorType type{DType::f32, {share.window.size()}};
      const std::int64_t begin = share.window.begin;
      Window& window = windows.emplace_back(Window{segments_of(share),
                                                   {type, operands_.weights + begin},
                                                   {type, operands_.gradient + begin}});
      for (const State& state : update_.state_) {
        window.state.push_back({type, state.values.as<float>() + share.offset});
      }
    }
    return windows;
  }

  /// The share's part of each segment, counted from where its window begins.
  std::vector<kernels::Segment> segments_of(const Share& share) const {
    std::vector<kernels::Segment> segments = operands_.segments;
    const std::int64_t origin = share.window.begin;
    for (kernels::Segment& segment : segments) {
      const Range part = overlap(segment.elements, share.elements);
      segment.elements = part.empty() ? Range{} : Range{part.begin - origin, part.end - origin};
    }
    return segments;
  }

  void add(const kernels::Spec& spec, const std::vector<TensorRef>& inputs,
           const std::vector<TensorRef>& outputs) {
    update_.actions_.emplace_back(
        [kernel = std::make_shared<BoundKernel>(device_, spec, inputs, outputs)](Stream& stream) {
          kernel->run(stream);
        });
  }

  void add_state(std::initializer_list<const char*> names) {
    std::int64_t floats = 0;
    for (const Share& share : update_.shares_) {
      if (!share.window.empty()) floats = share.offset + share.window.size();
    }
    for (const char* name : names)
      update_.state_.push_back({name, device_.allocate(floats * sizeof(float))});
  }

  /// The squared norm of each whole parameter in an arena, and then of each of `statistics`.
  TensorRef sum_squares(float* arena, std::span<const kernels::Average> statistics = {}) {
    std::vector<kernels::Segment> held = operands_.segments;
    for (const kernels::Average& statistic : statistics) held.push_back({statistic.elements});
    for (kernels::Segment& segment : held) {
      segment.elements = update_.holding(segment.elements).elements;
    }
    const std::int64_t count = std::ssize(held);
    const TensorType type{DType::f64, {count}};
    auto* const sums =
        update_.temporaries_.emplace_back(device_.allocate(type.bytes())).as<double>();
    add(kernels::SumSquares{held}, {{{DType::f32, {operands_.gradient_arena}}, arena}},
        {{type, sums}});
    update_.actions_.emplace_back([=, all_reduce = operands_.all_reduce_norms](Stream& stream) {
      all_reduce(sums, count, stream);
    });
    return {type, sums};
  }

  Update& update_;
  Device& device_;
  const UpdateOperands& operands_;
  TensorRef settings_;
  TensorRef decision_;
  TensorRef gradient_squares_;
};

Update::Update(Device& device, const Optimizer& optimizer, double clip_norm,
               const UpdateOperands& operands)
    : decision_(device.allocate(sizeof(UpdateDecision))) {
  constexpr std::int64_t line = Buffer::alignment / sizeof(float);
  std::int64_t offset = 0;
  for (const Range elements : operands.shares) {
    const Range weights = overlap(elements, {0, operands.elements});
    const Range window =
        weights.empty() ? Range{} : Range{weights.begin / line * line, weights.end};
    shares_.push_back({elements, window, offset});
    offset += round_up(window.size(), line);
  }

  Builder builder(*this, device, operands);
  builder.decide(clip_norm);
  std::visit(
      [&](const auto& settings) {
        require_at_least_0("the learning rate", settings.lr);
        require_at_least_0("the weight decay", settings.weight_decay);
        builder.optimize(settings);
      },
      optimizer);
  builder.track_statistics();
}

void Update::run(Stream& stream) const {
  for (const auto& action : actions_) action(stream);
}

Update::Holding Update::holding(Range variable) const {
  for (const Share& share : shares_) {
    const Range part = overlap(share.elements, variable);
    if (!part.empty()) return {part, share.offset + part.begin - share.window.begin};
  }
  return {};
}

}  // namespace lockstep::optim
