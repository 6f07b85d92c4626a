#include "optim/update.hpp"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <memory>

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

std::string describe_one(const Sgd& sgd) {
  return fmt::format("sgd with lr {}, momentum {}, weight decay {}", sgd.lr, sgd.momentum,
                     sgd.weight_decay);
}

std::string describe_one(const AdamW& adam) {
  return fmt::format("adamw with lr {}, betas {} and {}, epsilon {}, weight decay {}", adam.lr,
                     adam.beta1, adam.beta2, adam.epsilon, adam.weight_decay);
}

std::string describe_one(const Lars& lars) {
  return fmt::format("lars with lr {}, momentum {}, weight decay {}, trust {}", lars.lr,
                     lars.momentum, lars.weight_decay, lars.trust);
}

std::string describe_one(const Lamb& lamb) {
  return fmt::format("lamb with lr {}, betas {} and {}, epsilon {}, weight decay {}", lamb.lr,
                     lamb.beta1, lamb.beta2, lamb.epsilon, lamb.weight_decay);
}

template <class Settings>
void require_moments(const Settings& settings) {
  require_fraction("beta1", settings.beta1);
  require_fraction("beta2", settings.beta2);
  require_at_least_0("epsilon", settings.epsilon);
}

}  // namespace

/// Lists an update's actions. An optimizer is one overload of `commit`.
class Update::Builder {
 public:
  Builder(Update& update, Device& device, const UpdateOperands& operands)
      : update_(update),
        device_(device),
        operands_(operands),
        settings_{record_type<StepSettings>(), operands.settings},
        verdict_{record_type<Verdict>(), update.verdict_.data()} {}

  void decide(double clip_norm) {
    require_at_least_0("the clip norm", clip_norm);
    const Placed loss{{DType::f64, {2}}, operands_.loss};
    gradient_squares_ = sum_squares(operands_.gradient);
    add(kernels::Decide{clip_norm}, {loss, gradient_squares_}, {verdict_});
  }

  void commit(const Sgd& sgd) {
    require_fraction("the momentum", sgd.momentum);
    if (sgd.momentum > 0) add_state({"velocity"});
    for (const Window& in : windows()) {
      add(kernels::SgdUpdate{sgd, in.segments}, {in.gradient, settings_, verdict_},
          in.with_state(in.weights));
    }
  }

  void commit(const AdamW& adam) {
    require_moments(adam);
    add_state({"mean", "square"});
    for (const Window& in : windows()) {
      add(kernels::AdamWUpdate{adam, in.segments}, {in.gradient, settings_, verdict_},
          in.with_state(in.weights));
    }
  }

  void commit(const Lars& lars) {
    require_fraction("the momentum", lars.momentum);
    require_at_least_0("the trust coefficient", lars.trust);
    add_state({"velocity"});
    const Placed weight_squares = sum_squares(operands_.weights);
    for (const Window& in : windows()) {
      add(kernels::LarsUpdate{lars, in.segments},
          {in.gradient, settings_, verdict_, gradient_squares_, weight_squares},
          in.with_state(in.weights));
    }
  }

  void commit(const Lamb& lamb) {
    require_moments(lamb);
    add_state({"mean", "square"});
    for (const Window& in : windows()) {
      add(kernels::LambDirection{lamb, in.segments}, {in.weights, verdict_},
          in.with_state(in.gradient));
    }
    const Placed direction_squares = sum_squares(operands_.gradient);
    const Placed weight_squares = sum_squares(operands_.weights);
    for (const Window& in : windows()) {
      add(kernels::LambUpdate{in.segments},
          {in.gradient, settings_, verdict_, direction_squares, weight_squares}, {in.weights});
    }
  }

  void track_statistics() {
    kernels::TrackStatistics tracking = operands_.tracking;
    if (tracking.averages.empty() && tracking.counters.empty()) return;
    for (kernels::Average& average : tracking.averages) {
      average.elements = update_.holding(average.elements).elements;
    }
    const Placed sums{{DType::f32, {operands_.gradient_arena}}, operands_.gradient};
    const Placed examples{{DType::f64, {2}}, operands_.examples};
    const Placed variables{{DType::f32, {operands_.variable_arena}}, operands_.weights};
    add(tracking, {sums, examples, verdict_}, {variables});
  }

 private:
  /// One share's operands. It has every segment, most of them empty, so that all kernels number
  /// the variables alike.
  struct Window {
    std::vector<kernels::Segment> segments;
    Placed weights;
    Placed gradient;
    std::vector<Placed> state;

    std::vector<Placed> with_state(const Placed& first) const {
      std::vector outputs{first};
      outputs.insert(outputs.end(), state.begin(), state.end());
      return outputs;
    }
  };

  std::vector<Window> windows() const {
    std::vector<Window> windows;
    for (const auto& [elements, offset] : update_.windows_) {
      const TensorType type{DType::f32, {elements.size()}};
      Window& window = windows.emplace_back(Window{segments_in(elements),
                                                   {type, operands_.weights + elements.begin},
                                                   {type, operands_.gradient + elements.begin}});
      for (const State& state : update_.state_) {
        window.state.push_back({type, state.values.as<float>() + offset});
      }
    }
    return windows;
  }

  /// This rank's part of each segment within `window`, counted from where that begins.
  std::vector<kernels::Segment> segments_in(Range window) const {
    std::vector<kernels::Segment> segments = operands_.segments;
    for (kernels::Segment& segment : segments) {
      const Range part = overlap(update_.holding(segment.elements).elements, window);
      segment.elements =
          part.empty() ? Range{} : Range{part.begin - window.begin, part.end - window.begin};
    }
    return segments;
  }

  void add(const kernels::Spec& spec, const std::vector<Placed>& inputs,
           const std::vector<Placed>& outputs) {
    update_.actions_.emplace_back(
        [kernel = std::make_shared<BoundKernel>(device_, spec, inputs, outputs)](Stream& stream) {
          kernel->run(stream);
        });
  }

  void add_state(std::initializer_list<const char*> names) {
    std::int64_t floats = 0;
    for (const auto& [elements, offset] : update_.windows_) floats = offset + elements.size();
    for (const char* name : names)
      update_.state_.push_back({name, device_.allocate(floats * sizeof(float))});
  }

  /// The squared norm of each whole variable in an arena.
  Placed sum_squares(float* arena) {
    const std::int64_t count = std::ssize(operands_.segments);
    const TensorType type{DType::f64, {count}};
    auto* const sums =
        update_.temporaries_.emplace_back(device_.allocate(type.bytes())).as<double>();
    add(kernels::SumSquares{segments_in({0, operands_.elements})},
        {{{DType::f32, {operands_.elements}}, arena}}, {{type, sums}});
    if (operands_.sum) {
      update_.actions_.emplace_back(
          [=, sum = operands_.sum](Stream& stream) { sum(sums, count, stream); });
    }
    return {type, sums};
  }

  Update& update_;
  Device& device_;
  const UpdateOperands& operands_;
  Placed settings_;
  Placed verdict_;
  Placed gradient_squares_;
};

Update::Update(Device& device, const Optimizer& optimizer, double clip_norm,
               const UpdateOperands& operands)
    : shares_(operands.shares), verdict_(device.allocate(sizeof(Verdict))) {
  constexpr std::int64_t line = Buffer::alignment / sizeof(float);
  std::int64_t offset = 0;
  for (const Range share : shares_) {
    const Range weights = overlap(share, {0, operands.elements});
    if (weights.empty()) continue;
    windows_.push_back({{weights.begin / line * line, weights.end}, offset});
    offset += round_up(windows_.back().elements.size(), line);
  }

  Builder builder(*this, device, operands);
  builder.decide(clip_norm);
  std::visit(
      [&](const auto& settings) {
        require_at_least_0("the learning rate", settings.lr);
        require_at_least_0("the weight decay", settings.weight_decay);
        builder.commit(settings);
      },
      optimizer);
  builder.track_statistics();
}

void Update::run(Stream& stream) const {
  for (const auto& action : actions_) action(stream);
}

Update::Holding Update::holding(Range variable) const {
  Holding held;
  for (const Range share : shares_) {
    if (const Range part = overlap(share, variable); !part.empty()) held.elements = part;
  }
  for (const auto& [window, offset] : windows_) {
    if (!overlap(window, held.elements).empty())
      held.offset = offset + held.elements.begin - window.begin;
  }
  return held;
}

std::string describe(const Optimizer& optimizer) {
  return std::visit([](const auto& settings) { return describe_one(settings); }, optimizer);
}

}  // namespace lockstep::optim
