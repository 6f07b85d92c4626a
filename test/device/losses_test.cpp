// The kernels of the losses and metrics.
#include <cstdint>
#include <vector>

#include <lockstep/core/random.hpp>

#include "device/expected.hpp"
#include "device/loss_reference.hpp"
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

void check_losses(const Subjects& subjects, kernels::ElementLoss score, const Tensor& x,
                  const Tensor& targets) {
  const Tensor seed(Shape{}, std::vector{-0.75F});
  const auto expected = reference::score(score, x, targets, -0.75);
  CAPTURE(score, to_string(x.shape()));
  for (const auto& device : subjects.devices) {
    const auto sum = run(*device, kernels::SumLosses{score}, {{x}, {targets}}, {tally()});
    CHECK(mismatch(sum[0], expected.tally) == "");
    if (score == kernels::ElementLoss::binary_match) continue;
    for (const bool in_place : {false, true}) {
      const auto dx = run(*device, kernels::SumLossesBackward{score}, {{x}, {targets}, {seed}},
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

TEST_CASE("Element-wise losses and their gradients match the reference", "[loss]") {
  const Subjects subjects(Differ::not_at_all);
  using enum kernels::ElementLoss;
  const auto score = GENERATE(squared_error, absolute_error, binary_cross_entropy, binary_match);
  const Shape shape = GENERATE(Shape{1, 1}, Shape{3, 16}, Shape{5, 7}, Shape{7, 15013});
  const Tensor targets = targets_for(shape);
  check_losses(subjects, score, random_tensor(shape, 1, 20), targets);
  // Many are 0, or hit their target.
  check_losses(subjects, score, tied_tensor(shape, 1), targets);
  check_losses(subjects, score, with_element(random_tensor(shape, 1), -1, not_a_number), targets);
  check_losses(subjects, score, random_tensor(shape, 1, score == squared_error ? 1e19F : 3e38F),
               targets);
}

TEST_CASE("Binary cross-entropy is accurate for a confident prediction", "[loss]") {
  const Subjects subjects(Differ::not_at_all);
  const float logit = GENERATE(-60.0F, -17.0F, -9.0F, -0.1F, 3.0F, 16.0F, 40.0F);
  check_losses(subjects, kernels::ElementLoss::binary_cross_entropy,
               Tensor({1}, std::vector{logit}), Tensor({1}, std::vector{logit > 0 ? 1.0F : 0.0F}));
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

}  // namespace lockstep::test
