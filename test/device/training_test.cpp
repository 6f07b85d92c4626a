// The kernels that score a batch, judge its gradient and update the weights.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include <lockstep/core/random.hpp>

#include "device/expected.hpp"
#include "device/reference.hpp"
#include "device/subjects.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

std::vector<Shape> logit_shapes() {
  return {{1, 1}, {1, 2}, {64, 10}, {3, 5, 16}, {2, 9, 65}, {131, 1000}, {5, 50257}};
}

/// Random labels. The first is the last class, and every fourth is ignored.
Tensor labels_for(const Shape& logits) {
  const Random random(7, Purpose::named("labels"));
  Tensor labels(DType::i32, logits.slice(0, logits.rank() - 1));
  int row = 0;
  for (std::int32_t& label : labels.values<std::int32_t>()) {
    const std::int64_t drawn = row == 0 ? logits[-1] - 1 : random.below(logits[-1], row);
    label = row % 4 == 3 ? -row : static_cast<std::int32_t>(drawn);
    ++row;
  }
  return labels;
}

Output tally() {
  return {.shape = {2}, .dtype = DType::f64};
}

void check_cross_entropy(const Subjects& subjects, const Tensor& logits, const Tensor& labels,
                         float smoothing) {
  const Tensor seed(Shape{}, std::vector{-0.75F});
  const auto expected = reference::cross_entropy(smoothing, logits, labels, -0.75);
  CAPTURE(to_string(logits.shape()), smoothing);
  for (const auto& device : subjects.devices) {
    const auto forward = run(*device, kernels::CrossEntropy{smoothing}, {{logits}, {labels}},
                             {tally(), {labels.shape()}});
    CHECK(mismatch(forward[0], expected.tally) == "");
    CHECK(mismatch(forward[1], expected.log_sum_exp) == "");
    for (const bool in_place : {false, true}) {
      const auto backward = run(*device, kernels::CrossEntropyBackward{smoothing},
                                {{logits}, {labels}, {forward[1]}, {seed}},
                                {{.shape = logits.shape(), .over = input_if(in_place, 0)}});
      CHECK(mismatch(backward[0], expected.dlogits) == "");
    }
  }
}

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

void check_scores(const Subjects& subjects, kernels::Score score, const Tensor& x,
                  const Tensor& targets) {
  const Tensor seed(Shape{}, std::vector{-0.75F});
  const auto expected = reference::score(score, x, targets, -0.75);
  CAPTURE(score, to_string(x.shape()));
  for (const auto& device : subjects.devices) {
    const auto sum = run(*device, kernels::SumScores{score}, {{x}, {targets}}, {tally()});
    CHECK(mismatch(sum[0], expected.tally) == "");
    if (score == kernels::Score::binary_match) continue;
    for (const bool in_place : {false, true}) {
      const auto dx = run(*device, kernels::SumScoresBackward{score}, {{x}, {targets}, {seed}},
                          {{.shape = x.shape(), .over = input_if(in_place, 0)}});
      CHECK(mismatch(dx[0], expected.dx) == "");
    }
  }
}

/// From 0 to 1 in quarters.
Tensor targets_for(const Shape& shape) {
  Tensor targets = tied_tensor(shape, 2);
  for (float& target : targets.values<float>()) target = (target + 2) / 4;
  return targets;
}

// Variables for LARS and LAMB in which a norm is 0 at the first step.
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

TEST_CASE("Cross-entropy and its gradient match the reference", "[loss]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape = GENERATE(from_range(logit_shapes()));
  const float scale = GENERATE(4.0F, 200.0F, 1e30F);
  CAPTURE(scale);
  check_cross_entropy(subjects, subjects.random(shape, 1, scale), labels_for(shape),
                      GENERATE(0.0F, 0.1F));
}

TEST_CASE("Cross-entropy copes with unusual rows", "[loss]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape{4, 21};
  const Tensor logits = subjects.random(shape, 1);
  const Tensor labels = labels_for(shape);
  SECTION("a NaN spoils its row and the sum") {
    check_cross_entropy(subjects, with_element(logits, GENERATE(0, 5, 20), not_a_number), labels,
                        0);
  }
  SECTION("a NaN in an ignored row spoils no sum and no gradient") {
    check_cross_entropy(subjects, with_element(logits, -1, not_a_number), labels, 0.1F);
  }
  SECTION("a class may be ruled out") {
    check_cross_entropy(subjects, with_element(logits, 2, -infinity), labels, 0);
  }
  SECTION("all logits may lie far below zero") {
    Tensor shifted = logits;
    for (float& logit : shifted.values<float>()) logit -= 5000;
    check_cross_entropy(subjects, subjects.rounded(shifted), labels, 0.1F);
  }
  SECTION("all labels may be ignored") {
    check_cross_entropy(subjects, logits, Tensor({4}, std::vector<std::int32_t>(4, -1)), 0);
  }
}

TEST_CASE("TopK counts the right rows, and breaks ties by class", "[metric]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape = GENERATE(from_range(logit_shapes()));
  const std::int64_t k = GENERATE_COPY(as<std::int64_t>{}, 1, 5, (shape[-1] + 1) / 2, shape[-1]);
  const Tensor labels = labels_for(shape);
  const Tensor distinct = subjects.random(shape, 1);
  CAPTURE(to_string(shape), k);
  for (const Tensor& logits :
       {distinct, tied_tensor(shape, 1), with_element(distinct, shape[-1] - 1, not_a_number)}) {
    for (const auto& device : subjects.devices) {
      const auto got = run(*device, kernels::TopK{k}, {{logits}, {labels}}, {tally()});
      CHECK(mismatch(got[0], reference::top_k(k, logits, labels), exact) == "");
    }
  }
}

TEST_CASE("Scores and their gradients match the reference", "[loss]") {
  const Subjects subjects(Differ::not_at_all);
  using enum kernels::Score;
  const auto score = GENERATE(squared_error, absolute_error, binary_cross_entropy, binary_match);
  const Shape shape = GENERATE(Shape{1, 1}, Shape{3, 16}, Shape{5, 7}, Shape{7, 15013});
  const Tensor targets = targets_for(shape);
  check_scores(subjects, score, random_tensor(shape, 1, 20), targets);
  // Many are 0, or hit their target.
  check_scores(subjects, score, tied_tensor(shape, 1), targets);
  check_scores(subjects, score, with_element(random_tensor(shape, 1), -1, not_a_number), targets);
  check_scores(subjects, score, random_tensor(shape, 1, score == squared_error ? 1e19F : 3e38F),
               targets);
}

TEST_CASE("Binary cross-entropy is accurate for a confident prediction", "[loss]") {
  const Subjects subjects(Differ::not_at_all);
  const float logit = GENERATE(-60.0F, -17.0F, -9.0F, -0.1F, 3.0F, 16.0F, 40.0F);
  check_scores(subjects, kernels::Score::binary_cross_entropy, Tensor({1}, std::vector{logit}),
               Tensor({1}, std::vector{logit > 0 ? 1.0F : 0.0F}));
}

TEST_CASE("SumValues and its gradient leave out the elements that are ignored", "[loss]") {
  const Subjects subjects(Differ::not_at_all);
  const Shape shape = GENERATE(Shape{1}, Shape{7, 5}, Shape{3, 9001});
  const bool labelled = GENERATE(false, true);
  const Tensor labels = labels_for(shape.append(3));
  Tensor x = random_tensor(shape, 1);
  Expected total(2);
  Expected dx(shape.elements());
  for (std::size_t at = 0; at < dx.size(); ++at) {
    if (labelled && labels.values<std::int32_t>()[at] < 0) {
      x.values<float>()[at] = not_a_number;
      continue;
    }
    total[0] += x.values<float>()[at];
    total[1] += 1;
    dx[at] += -0.75;
  }
  std::vector<Input> forward{{x}, {labels}};
  std::vector<Input> backward{{Tensor(Shape{}, std::vector{-0.75F})}, {labels}};
  if (!labelled) {
    forward.pop_back();
    backward.pop_back();
  }
  for (const auto& device : subjects.devices) {
    CHECK(mismatch(run(*device, kernels::SumValues{labelled}, forward, {tally()})[0], total) == "");
    const auto slopes = run(*device, kernels::SumValuesBackward{labelled}, backward, {{shape}});
    CHECK(mismatch(slopes[0], dx, exact) == "");
  }
}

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

TEST_CASE("AddOnGrid rounds to the grid, and refuses what lies beyond it", "[combining]") {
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

TEST_CASE("RoundToFloat and Scale round once", "[combining]") {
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
