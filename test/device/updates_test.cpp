// The optimizers' kernels, and those that accumulate gradients.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "device/expected.hpp"
#include "device/subjects.hpp"
#include "device/update_reference.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

constexpr std::int64_t arena = 130000;

/// With gaps, an empty one, unaligned ends, and enough for three threads.
std::vector<kernels::Segment> segments() {
  return {{{0, 1}, true},      {{1, 11}, false},       {{16, 16}, true},
          {{19, 70001}, true}, {{70003, 70131}, true}, {{70144, arena - 3}, false}};
}

/// The outputs of an update that starts from `state`.
std::vector<Tensor> run_update(Device& device, const kernels::Spec& spec, const Tensor& gradient,
                               double lr, const UpdateDecision& decision,
                               const std::vector<Tensor>& state) {
  std::vector<Output> outputs;
  outputs.reserve(state.size());
  for (const Tensor& array : state) outputs.push_back(updated(array));
  const StepSettings step{.lr = lr};
  return run(device, spec, {{gradient}, {to_operand(step)}, {to_operand(decision)}}, outputs);
}

/// Takes several steps with an optimizer that has `arrays` outputs.
template <class Spec>
void check_updates(const Subjects& subjects, const Spec& spec, std::size_t arrays) {
  // As when ranks share the update.
  Spec recut = spec;
  recut.segments.clear();
  for (const auto& [elements, decays] : spec.segments) {
    for (int part = 0; part < 7; ++part) {
      const Range share = share_of(elements.size(), part, 7);
      recut.segments.push_back(
          {{elements.begin + share.begin, elements.begin + share.end}, decays});
    }
  }

  const auto& devices = subjects.devices;
  std::vector<Tensor> state(arrays, Tensor(DType::f32, {arena}));
  state[0] = random_tensor({arena}, 1);
  for (const std::int64_t commits : {1, 2, 3, 1000, 3000000}) {
    CAPTURE(commits);
    const double lr = 0.1 / static_cast<double>(1 + commits % 7);
    const UpdateDecision decision{.gradient_scale = 0.03, .commits = commits, .commit = true};
    // One gradient is zero, and one so small that epsilon matters. A NaN must stay in its place.
    Tensor gradient = random_tensor({arena}, 1 + commits, 20);
    gradient = with_element(with_element(gradient, 20, 0), 21, 1e-7F);
    if (commits > 2) gradient = with_element(gradient, 22, not_a_number);

    const auto expected = reference::update(spec, gradient, lr, decision, state);
    const auto next = run_update(*devices[0], spec, gradient, lr, decision, state);
    for (std::size_t array = 0; array < arrays; ++array)
      CHECK(mismatch(next[array], expected[array]) == "");
    for (const auto& device : devices) {
      CHECK((run_update(*device, spec, gradient, lr, decision, state) == next));
      CHECK((run_update(*device, spec, gradient, lr, {1, 1, commits, false}, state) == state));
      // A NaN's bits are not promised.
      if (commits <= 2) CHECK((run_update(*device, recut, gradient, lr, decision, state) == next));
    }
    state = next;
  }
}

// Parameters for LARS and LAMB in which a norm is 0 at the first step.
constexpr Range no_weights{100, 140};
constexpr Range no_gradient{140, 190};
constexpr Range neither{190, 200};

std::vector<kernels::Segment> layers() {
  return {{{0, 1}, true},      {{1, 90}, false}, {{96, 96}, true},     {no_weights, true},
          {no_gradient, true}, {neither, true},  {{203, 70001}, true}, {{70144, arena - 3}, false}};
}

Tensor with_zeros(Tensor tensor, Range elements) {
  std::ranges::fill(tensor.values<float>().subspan(elements.begin, elements.size()), 0.0F);
  return tensor;
}

Tensor squares_of(Device& device, const Tensor& values) {
  const Output sums{.shape = {std::ssize(layers())}, .dtype = DType::f64};
  return run(device, kernels::SumSquares{layers()}, {{values}}, {sums})[0];
}

/// Takes several steps with an optimizer that has `arrays` arrays of state, the weights first.
/// Both functions take the gradient, the rate, the decision and the state; `step` a device before.
template <class Step, class Reference>
void check_layerwise_updates(const Subjects& subjects, std::size_t arrays, Step step,
                             Reference expected_of) {
  const auto& devices = subjects.devices;
  std::vector<Tensor> state(arrays, Tensor(DType::f32, {arena}));
  state[0] = with_zeros(with_zeros(random_tensor({arena}, 1), no_weights), neither);
  for (const std::int64_t commits : {1, 2, 3, 1000}) {
    CAPTURE(commits);
    const double lr = 0.1 / static_cast<double>(1 + commits % 7);
    const UpdateDecision decision{.gradient_scale = 0.03, .commits = commits, .commit = true};
    const Tensor gradient =
        with_zeros(with_zeros(random_tensor({arena}, 1 + commits, 20), no_gradient), neither);
    const std::vector<Expected> expected = expected_of(gradient, lr, decision, state);
    const std::vector<Tensor> next = step(*devices[0], gradient, lr, decision, state);
    for (std::size_t array = 0; array < arrays; ++array)
      CHECK(mismatch(next[array], expected[array]) == "");
    for (const auto& device : devices) {
      CHECK((step(*device, gradient, lr, decision, state) == next));
      CHECK((step(*device, gradient, lr, UpdateDecision{1, 1, commits, false}, state) == state));
    }
    state = next;
  }
}

}  // namespace

TEST_CASE("SumSquares neither overflows nor depends on the threads", "[update]") {
  const Subjects subjects(Differ::not_at_all);
  const float scale = GENERATE(1e-30F, 1.0F, 3e38F);
  const float odd_one = GENERATE(0.0F, infinity, not_a_number);
  // Element 12 lies between two segments.
  const Tensor values = with_element(
      with_element(random_tensor({arena}, 1, scale), 12, not_a_number), 70010, odd_one);
  const kernels::SumSquares spec{segments()};
  const Output output{.shape = {std::ssize(spec.segments)}, .dtype = DType::f64};
  const auto& devices = subjects.devices;
  const Tensor sums = run(*devices[0], spec, {{values}}, {output})[0];
  CHECK(mismatch(sums, reference::sum_squares(spec.segments, values), {1e-12}) == "");
  for (const auto& device : devices) CHECK(run(*device, spec, {{values}}, {output})[0] == sums);
}

TEST_CASE("Decide clips, and commits only a finite gradient of some targets", "[update]") {
  const Subjects subjects(Differ::not_at_all);
  for (const auto& device : subjects.devices) {
    const auto decide = [&](double clip_norm, double targets, const std::vector<double>& squares,
                            std::int64_t statistics = 0) {
      const Tensor loss({2}, std::vector{1.5, targets});
      const Tensor sums({std::ssize(squares)}, squares);
      return to_record<UpdateDecision>(
          run(*device, kernels::Decide{clip_norm, statistics}, {{loss}, {sums}},
              {updated(to_operand(UpdateDecision{9, 9, 41, true}))})[0]);
    };
    for (const double clip_norm : {0.0, 2.0, 100.0}) {
      const UpdateDecision decision = decide(clip_norm, 4, {144, 0, 256});
      const double clip = clip_norm == 2 ? 2 / (5 + 1e-6) : 1;
      CHECK(decision.commit);
      CHECK(decision.commits == 42);
      CHECK(decision.gradient_norm == 5);
      CHECK(decision.gradient_scale == Approx(clip / 4).epsilon(1e-14));
    }
    CHECK(decide(1, 4, {0}).gradient_scale == 0.25);
    CHECK(decide(0, 4, {144, 256, 1e70, 9}, 2).gradient_norm == 5);
    CHECK(std::isnan(decide(1, 4, {not_a_number}).gradient_norm));
    for (const UpdateDecision& decision :
         {decide(0, 0, {0}), decide(0, 4, {1, infinity}), decide(1, 4, {not_a_number, 1}),
          decide(0, 4, {1, 1, infinity}, 2), decide(0, 4, {1, not_a_number}, 1)}) {
      CHECK_FALSE(decision.commit);
      CHECK(decision.commits == 41);
    }
  }
}

TEST_CASE("SGD follows PyTorch's formula, to the same bits however it is split", "[update]") {
  const Subjects subjects(Differ::not_at_all);
  const optim::Sgd settings{.momentum = GENERATE(0.0, 0.9), .weight_decay = GENERATE(0.0, 0.05)};
  check_updates(subjects, kernels::SgdUpdate{settings, segments()}, settings.momentum == 0 ? 1 : 2);
}

TEST_CASE("AdamW follows PyTorch's formula, to the same bits however it is split", "[update]") {
  const Subjects subjects(Differ::not_at_all);
  const optim::AdamW settings =
      GENERATE(optim::AdamW{}, optim::AdamW{1, 0.8, 0.95, 1e-3, 0.3}, optim::AdamW{1, 0, 0.5});
  check_updates(subjects, kernels::AdamWUpdate{settings, segments()}, 3);
}

TEST_CASE("Nesterov's momentum and Adam follow PyTorch's formulas", "[update]") {
  const Subjects subjects(Differ::not_at_all);
  const optim::Sgd sgd{.momentum = 0.9, .weight_decay = 0.05, .nesterov = true};
  check_updates(subjects, kernels::SgdUpdate{sgd, segments()}, 2);
  check_updates(subjects, kernels::AdamWUpdate{{1, 0.8, 0.95, 1e-3, 0.3}, segments(), true}, 3);
}

TEST_CASE("LARS follows its paper, to the same bits on any threads", "[update]") {
  const Subjects subjects(Differ::not_at_all);
  const kernels::LarsUpdate spec{GENERATE(optim::Lars{}, optim::Lars{1, 0.5, 0.05, 0.7}), layers()};
  const auto step = [&](Device& device, const Tensor& gradient, double lr,
                        const UpdateDecision& decision, const std::vector<Tensor>& state) {
    return run(device, spec,
               {{gradient},
                {to_operand(StepSettings{.lr = lr})},
                {to_operand(decision)},
                {squares_of(device, gradient)},
                {squares_of(device, state[0])}},
               {updated(state[0]), updated(state[1])});
  };
  check_layerwise_updates(subjects, 2, step,
                          [&](const auto&... all) { return reference::lars(spec, all...); });
}

TEST_CASE("LAMB follows its paper, to the same bits on any threads", "[update]") {
  const Subjects subjects(Differ::not_at_all);
  const kernels::LambDirection spec{GENERATE(optim::Lamb{}, optim::Lamb{1, 0.8, 0.95, 1e-3, 0}),
                                    layers()};
  const auto step = [&](Device& device, const Tensor& gradient, double lr,
                        const UpdateDecision& decision, const std::vector<Tensor>& state) {
    auto next = run(device, spec, {{state[0]}, {to_operand(decision)}},
                    {updated(gradient), updated(state[1]), updated(state[2])});
    const Tensor direction = next[0];
    CHECK((direction == gradient) == !decision.commit);
    next[0] = run(device, kernels::LambUpdate{layers()},
                  {{direction},
                   {to_operand(StepSettings{.lr = lr})},
                   {to_operand(decision)},
                   {squares_of(device, direction)},
                   {squares_of(device, state[0])}},
                  {updated(state[0])})[0];
    return next;
  };
  check_layerwise_updates(subjects, 3, step,
                          [&](const auto&... all) { return reference::lamb(spec, all...); });
}

TEST_CASE("TrackStatistics moves averages and counts steps, if it may commit", "[update]") {
  const Subjects subjects(Differ::not_at_all);
  constexpr std::int64_t counter = 64;
  const kernels::TrackStatistics spec{{{{3, 40}, 0.1F}, {{48, 53}, 1}}, {counter}};
  const auto with_count = [](Tensor variables, std::int64_t count) {
    std::memcpy(&variables.values<float>()[counter], &count, sizeof(count));
    return variables;
  };
  const Tensor sums = random_tensor({56}, 1, 30);
  // The count is about to carry into its second element.
  const Tensor before = with_count(random_tensor({80}, 2), 0xFFFFFFFF);
  Expected expected = expect(with_count(before, 0));
  for (Sum& element : expected) element.magnitude = 0;
  for (const auto& [elements, momentum] : spec.averages) {
    for (std::int64_t at = elements.begin; at < elements.end; ++at) {
      expected[at] = Sum{} += (1.0 - momentum) * expected[at].value;
      expected[at] += momentum * (sums.values<float>()[at] / 24.0);
    }
  }
  for (const auto& device : subjects.devices) {
    const auto track = [&](bool commit) {
      const Tensor examples({2}, std::vector{0.0, 24.0});
      return run(*device, spec, {{sums}, {examples}, {to_operand(UpdateDecision{1, 1, 1, commit})}},
                 {updated(before)})[0];
    };
    const Tensor after = track(true);
    CHECK(mismatch(with_count(after, 0), expected) == "");
    CHECK(after == with_count(after, 0x100000000));
    CHECK(track(false) == before);
  }
}

TEST_CASE("AddOnGrid rounds to the grid, and refuses what lies beyond it", "[accumulation]") {
  const Subjects subjects(Differ::not_at_all);
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const Tensor x =
      Tensor({6}, std::vector{0.3F, -0.375F, 0.125F, 8.0F, -8.5F, not_a_number}).to(dtype);
  const Tensor before({6}, std::vector(6, 0x1p40));
  for (const auto& device : subjects.devices) {
    for (const bool begins : {false, true}) {
      const kernels::AddOnGrid spec{{.step = 0.25, .limit = 8}, begins};
      const Tensor after = run(*device, spec, {{x}}, {updated(before)})[0];
      std::vector<double> gained;
      for (const double sum : after.values<double>()) gained.push_back(sum - (begins ? 0 : 0x1p40));
      CHECK((std::isnan(gained[4]) && std::isnan(gained[5])));
      gained.resize(4);
      CHECK(gained == std::vector{0.25, -0.5, 0.0, 8.0});
    }
  }
}

TEST_CASE("RoundToFloat and Scale round once", "[accumulation]") {
  const Subjects subjects(Differ::not_at_all);
  const Tensor x = subjects.random({1003}, 1);
  Tensor thirds = x.to(DType::f64);
  for (double& value : thirds.values<double>()) value /= 3;
  Tensor scaled = x;
  for (float& value : scaled.values<float>()) value *= 0.3F;
  const Tensor factor({1}, std::vector{0.3F});
  for (const auto& device : subjects.devices) {
    CHECK(run(*device, kernels::RoundToFloat{}, {{thirds}}, {{x.shape()}})[0] ==
          thirds.to(DType::f32));
    CHECK(run(*device, kernels::Scale{}, {{x}, {factor}}, {{.shape = x.shape(), .over = 0}})[0] ==
          scaled);
  }
}

}  // namespace lockstep::test
