#include "optim/update.hpp"

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <variant>

#include "graph/map.hpp"
#include "optim/recorded_rule.hpp"
#include "optim/rules.hpp"

namespace lockstep::optim {
namespace {

/// A kernel's operand begins on a cache line, which has this many floats.
constexpr std::int64_t floats_per_line = Buffer::alignment / sizeof(float);

Range overlap(Range a, Range b) {
  const std::int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

/// A range, counted from `origin`.
Range relative_to(std::int64_t origin, Range range) {
  return range.empty() ? Range{} : Range{range.begin - origin, range.end - origin};
}

/// Gives each parameter of a recorded rule to a rank: the largest first, to the one that has least.
void choose_owners(const std::vector<Assignment>& assignments, const UpdateOperands& operands,
                   std::vector<Ownership>& ownership) {
  std::vector<std::size_t> parameters;
  for (const Assignment& one : assignments) {
    if (!one.is_recorded()) continue;
    parameters.insert(parameters.end(), one.parameters.begin(), one.parameters.end());
  }
  const auto size_of = [&](std::size_t index) { return operands.segments[index].elements.size(); };
  std::ranges::stable_sort(parameters, std::greater(), size_of);
  std::vector<std::int64_t> loads(operands.shard.count);
  for (const std::size_t index : parameters) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += size_of(index);
    const bool owns = lightest - loads.begin() == operands.shard.index;
    ownership[index] = {owns ? operands.segments[index].elements : Range{}, true};
  }
}

}  // namespace

/// Lists the kernels of an update, once: those of `decide`, and then each rule's. `Update::run`
/// launches them in each step. A rule with fused kernels is one overload of `optimize`.
class Update::Builder {
 public:
  Builder(Update& update, Device& device, const UpdateOperands& operands)
      : update_(update),
        device_(device),
        operands_(operands),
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

  void optimize(const Assignment& assignment) {
    if (assignment.parameters.empty()) return;
    parameters_ = assignment.parameters;
    settings_ = {record_type<StepSettings>(), settings_with_rate(assignment.rate_factor)};
    windows_ = cut_windows();
    std::visit([&](const auto& rule) { optimize(rule); }, assignment.rule);
  }

  void track_statistics() {
    kernels::TrackStatistics tracking = operands_.tracking;
    if (tracking.averages.empty() && tracking.counters.empty()) return;
    for (kernels::Average& average : tracking.averages) {
      average.elements = update_.share_of(average.elements);
    }
    const TensorRef sums{{DType::f32, {operands_.gradient_arena}}, operands_.gradient};
    const TensorRef examples{{DType::f64, {2}}, operands_.examples};
    const TensorRef variables{{DType::f32, {operands_.variable_arena}}, operands_.weights};
    add(tracking, {sums, examples, decision_}, {variables});
  }

  /// Step t has a weight of at least 10 / (t + 9), so the average spans about the last tenth of a
  /// young run, and the first weights leave no trace. Every device rounds this arithmetic alike.
  void average_weights() {
    require_fraction("`TrainerOptions::ema`", operands_.average_decay);
    if (operands_.average == nullptr) return;
    UpdateDecision* const decision = update_.decision();
    // A map reads no i64, so it gets the count's low half.
    static_assert(std::endian::native == std::endian::little);
    const TensorRef steps{{DType::i32, {1}}, &decision->commits};
    const TensorRef commit{{DType::u8, {1}}, &decision->commit};
    const TensorRef gain{{DType::f32, {1}}, temporary<float>(1)};
    const TensorType all{DType::f32, {operands_.gradient_arena}};
    const TensorRef average{all, operands_.average};
    update_.averaging_ = {
        map({steps}, gain,
            [least = static_cast<float>(1 - operands_.average_decay)](auto x) {
              using enum kernels::Opcode;
              return compute(maximum, 10.0F / (compute(to_float, x[0]) + 9.0F), least);
            }),
        map({average, {all, operands_.weights}, gain, commit}, average,
            [](auto x) { return choose(x[3], x[0] + x[2] * (x[1] - x[0]), x[0]); })};
  }

  std::size_t workspace_bytes() const { return workspace_bytes_; }

 private:
  using Action = Actions::value_type;

  /// Neighbouring parameters of one rule, as far as they lie in one share. Kernels get them as one
  /// range, which is extended down to a cache line.
  struct Window {
    Range elements;
    /// Where it begins in each array of the rule's state.
    std::int64_t offset = 0;
    /// Every segment, most of them empty, so that all kernels number the parameters alike. They
    /// count from the window's start.
    std::vector<kernels::Segment> segments;

    TensorRef of_arena(float* arena) const { return at(arena + elements.begin); }
    TensorRef of_state(float* array) const { return at(array + offset); }
    TensorRef at(float* address) const { return {{DType::f32, {elements.size()}}, address}; }
  };

  void optimize(const Sgd& sgd) {
    float* const velocity = sgd.momentum > 0 ? add_state("velocity") : nullptr;
    for (const Window& in : windows_) {
      std::vector outputs{weights(in)};
      if (sgd.momentum > 0) outputs.push_back(in.of_state(velocity));
      add(kernels::SgdUpdate{sgd, in.segments}, {gradient(in), settings_, decision_}, outputs);
    }
  }

  void optimize(const Adam& adam) {
    optimize(AdamW{adam.lr, adam.beta1, adam.beta2, adam.epsilon, adam.weight_decay}, true);
  }

  void optimize(const AdamW& adam, bool l2_penalty = false) {
    float* const mean = add_state("mean");
    float* const square = add_state("square");
    for (const Window& in : windows_) {
      add(kernels::AdamWUpdate{adam, in.segments, l2_penalty}, {gradient(in), settings_, decision_},
          {weights(in), in.of_state(mean), in.of_state(square)});
    }
  }

  void optimize(const Lars& lars) {
    float* const velocity = add_state("velocity");
    const TensorRef weight_squares = sum_squares(operands_.weights);
    for (const Window& in : windows_) {
      add(kernels::LarsUpdate{lars, in.segments},
          {gradient(in), settings_, decision_, gradient_squares_, weight_squares},
          {weights(in), in.of_state(velocity)});
    }
  }

  /// A copy of the gradient becomes the direction, so that the gradient can still be read.
  void optimize(const Lamb& lamb) {
    float* const mean = add_state("mean");
    float* const square = add_state("square");
    const std::int64_t floats = std::max(state_floats(), floats_per_line);
    auto* const direction = temporary<float>(floats);
    for (const Window& in : windows_) {
      update_.actions_.emplace_back(
          [from = gradient(in), to = in.of_state(direction)](Stream& stream) {
            stream.copy(to.address, from.address, from.type.bytes());
          });
      add(kernels::LambDirection{lamb, in.segments}, {weights(in), decision_},
          {in.of_state(direction), in.of_state(mean), in.of_state(square)});
    }
    std::vector<kernels::Segment> held(operands_.segments.size());
    for (const std::size_t index : parameters_) held[index].elements = place_in_state(index);
    const TensorRef direction_squares = sum_squares({{DType::f32, {floats}}, direction}, held);
    const TensorRef weight_squares = sum_squares(operands_.weights);
    for (const Window& in : windows_) {
      add(kernels::LambUpdate{in.segments},
          {in.of_state(direction), settings_, decision_, direction_squares, weight_squares},
          {weights(in)});
    }
  }

  void optimize(const Custom& custom) {
    for (const std::size_t index : parameters_) {
      const auto rule = std::make_shared<RecordedRule>(custom, rule_operands(index), device_);
      for (std::string& line : lockstep::describe(rule->program())) {
        update_.description_.push_back(std::move(line));
      }
      const bool owns = !update_.ownership_[index].elements.empty();
      std::vector<float*> state;
      for (const auto& [key, shape, value] : rule->state()) {
        const Range held{0, owns ? shape.elements() : 0};
        state.push_back(allocate_state(held.size()));
        update_.state_.push_back({key, name_of(index), shape, held, state.back()});
      }
      if (!owns) continue;
      workspace_bytes_ = std::max(workspace_bytes_, rule->plan(device_, state));
      update_.actions_.emplace_back([rule, &workspace = update_.workspace_](Stream& stream) {
        rule->run(workspace.data(), stream);
      });
    }
  }

  const std::string& name_of(std::size_t index) const {
    return operands_.training.gradients[index].name;
  }

  const Shape& shape_of(std::size_t index) const {
    return operands_.training.types[operands_.training.gradients[index].value].shape;
  }

  RuleOperands rule_operands(std::size_t index) const {
    const auto [elements, decays] = operands_.segments[index];
    return {.name = name_of(index),
            .shape = shape_of(index),
            .decays = decays,
            .weight = operands_.weights + elements.begin,
            .gradient = operands_.gradient + elements.begin,
            .settings = static_cast<StepSettings*>(settings_.address),
            .decision = update_.decision()};
  }

  TensorRef weights(const Window& in) const { return in.of_arena(operands_.weights); }
  TensorRef gradient(const Window& in) const { return in.of_arena(operands_.gradient); }

  std::vector<Window> cut_windows() const {
    std::vector<Window> windows;
    for (const Range share : operands_.shares) {
      bool extends = false;
      std::size_t previous = 0;
      for (const std::size_t index : parameters_) {
        const Range part = overlap(operands_.segments[index].elements, share);
        if (part.empty()) continue;
        if (!extends || index != previous + 1) {
          const std::int64_t begin = part.begin / floats_per_line * floats_per_line;
          const std::int64_t offset = windows.empty() ? 0 : end_in_state(windows.back());
          windows.push_back(
              {{begin, begin}, offset, std::vector<kernels::Segment>(operands_.segments.size())});
        }
        Window& window = windows.back();
        window.elements.end = part.end;
        window.segments[index] = {relative_to(window.elements.begin, part),
                                  operands_.segments[index].decays};
        extends = true;
        previous = index;
      }
    }
    return windows;
  }

  static std::int64_t end_in_state(const Window& window) {
    return window.offset + round_up(window.elements.size(), floats_per_line);
  }
  std::int64_t state_floats() const { return windows_.empty() ? 0 : end_in_state(windows_.back()); }

  /// Where this rank's part of a parameter lies in each array of the rule's state.
  Range place_in_state(std::size_t index) const {
    for (const Window& window : windows_) {
      const Range part = window.segments[index].elements;
      if (!part.empty()) return relative_to(-window.offset, part);
    }
    return {};
  }

  /// An array with a float for each weight in the windows.
  float* add_state(const char* key) {
    float* const array = allocate_state(state_floats());
    for (const std::size_t index : parameters_) {
      const Range held =
          relative_to(operands_.segments[index].elements.begin, update_.ownership_[index].elements);
      update_.state_.push_back(
          {key, name_of(index), shape_of(index), held, array + place_in_state(index).begin});
    }
    return array;
  }

  float* allocate_state(std::int64_t floats) {
    if (floats == 0) return nullptr;
    return update_.state_buffers_.emplace_back(device_.allocate(floats * sizeof(float)))
        .as<float>();
  }

  template <class T>
  T* temporary(std::int64_t count) {
    return update_.temporaries_.emplace_back(device_.allocate(count * sizeof(T))).template as<T>();
  }

  /// A group's rate is computed on the device, since a CUDA graph replays fixed arguments.
  StepSettings* settings_with_rate(double factor) {
    if (factor == 1) return operands_.settings;
    auto* const own = temporary<StepSettings>(1);
    const TensorType rate{DType::f64, {1}};
    update_.actions_.push_back(map({{rate, &operands_.settings->lr}}, {rate, &own->lr},
                                   [=](auto x) { return static_cast<float>(factor) * x[0]; }));
    return own;
  }

  /// The squared norm of each whole parameter in an arena, and then of each of `statistics`.
  TensorRef sum_squares(float* arena, std::span<const kernels::Average> statistics = {}) {
    std::vector<kernels::Segment> held = operands_.segments;
    for (const kernels::Average& statistic : statistics) held.push_back({statistic.elements});
    for (kernels::Segment& segment : held) segment.elements = update_.share_of(segment.elements);
    return sum_squares({{DType::f32, {operands_.gradient_arena}}, arena}, held);
  }

  TensorRef sum_squares(const TensorRef& values, const std::vector<kernels::Segment>& held) {
    const std::int64_t count = std::ssize(held);
    auto* const sums = temporary<double>(count);
    const TensorRef result{{DType::f64, {count}}, sums};
    add(kernels::SumSquares{held}, {values}, {result});
    update_.actions_.emplace_back([=, all_reduce = operands_.all_reduce_norms](Stream& stream) {
      all_reduce(sums, count, stream);
    });
    return result;
  }

  Action bind(const kernels::Spec& spec, const std::vector<TensorRef>& inputs,
              const std::vector<TensorRef>& outputs) const {
    return [kernel = std::make_shared<BoundKernel>(device_, spec, inputs, outputs)](
               Stream& stream) { kernel->run(stream); };
  }

  void add(const kernels::Spec& spec, const std::vector<TensorRef>& inputs,
           const std::vector<TensorRef>& outputs) {
    update_.actions_.push_back(bind(spec, inputs, outputs));
  }

  Action map(const std::vector<TensorRef>& inputs, const TensorRef& output,
             const Formula& formula) const {
    MapWriter writer;
    std::vector<Expression> loads(inputs.size());
    for (int index = 0; Expression & load : loads) load = writer.load(index++);
    const Expression result = formula(loads);
    const WrittenMap written = writer.finish({&result, 1});
    std::vector<TensorRef> loaded;
    for (const int index : written.inputs) loaded.push_back(inputs[index]);
    return bind(written.map, loaded, {output});
  }

  Update& update_;
  Device& device_;
  const UpdateOperands& operands_;
  TensorRef decision_;
  TensorRef gradient_squares_;
  std::size_t workspace_bytes_ = 0;

  // These are of the assignment that `optimize` is working on.
  std::span<const std::size_t> parameters_;
  TensorRef settings_;
  std::vector<Window> windows_;
};

Update::Update(Device& device, const Optimizer& optimizer, double clip_norm,
               const UpdateOperands& operands)
    : shares_(operands.shares), decision_(device.allocate(sizeof(UpdateDecision))) {
  const std::vector<Assignment> assignments = assign(optimizer, operands.training);
  for (const kernels::Segment& segment : operands.segments) {
    ownership_.push_back({share_of(segment.elements)});
  }
  choose_owners(assignments, operands, ownership_);

  Builder builder(*this, device, operands);
  builder.decide(clip_norm);
  for (const Assignment& assignment : assignments) builder.optimize(assignment);
  if (assignments.size() > 1) summary_ = describe(assignments);
  builder.track_statistics();
  builder.average_weights();
  workspace_ = device.allocate(builder.workspace_bytes());
}

void Update::run(Stream& stream) const {
  for (const auto& action : actions_) action(stream);
}

void Update::average(Stream& stream) const {
  for (const auto& action : averaging_) action(stream);
}

std::size_t Update::bytes() const {
  std::size_t bytes = workspace_.bytes();
  for (const auto* buffers : {&state_buffers_, &temporaries_}) {
    for (const Buffer& buffer : *buffers) bytes += buffer.bytes();
  }
  return bytes;
}

Range Update::share_of(Range variable) const {
  for (const Range share : shares_) {
    if (const Range part = overlap(share, variable); !part.empty()) return part;
  }
  return {};
}

}  // namespace lockstep::optim
