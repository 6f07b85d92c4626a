// The kernels of the losses and metrics.
#include <cmath>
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

TEST_CASE("Cross-entropy reads no padding, and gives it a gradient of 0", "[loss]") {
  const Subjects subjects(Differ::in_activations);
  const std::int64_t classes = GENERATE(1, 13, 2051);
  const std::int64_t padding =
      GENERATE_COPY(as<std::int64_t>{}, 1, round_up(classes, 64) - classes);
  constexpr std::int64_t rows = 5;
  const Tensor logits = subjects.random({rows, classes}, 1);
  const Tensor labels = labels_for(logits.shape());
  const auto expected = reference::cross_entropy(0.1F, logits, labels, -0.75);

  const std::int64_t stride = classes + padding;
  Tensor padded({rows, stride}, std::vector(rows * stride, not_a_number));
  Expected dlogits(rows * stride);
  for (std::int64_t at = 0; at < rows * classes; ++at) {
    const std::int64_t place = at / classes * stride + at % classes;
    padded.values<float>()[place] = logits.values<float>()[at];
    dlogits[place] = expected.dlogits[at];
  }
  CAPTURE(classes, padding);
  for (const auto& device : subjects.devices) {
    const kernels::CrossEntropy spec{0.1F, padding};
    const auto forward = run(*device, spec, {{padded}, {labels}}, {tally(), {{rows}}});
    CHECK(mismatch(forward[0], expected.tally) == "");
    CHECK(mismatch(forward[1], expected.log_sum_exp) == "");
    const auto backward =
        run(*device, kernels::CrossEntropyBackward{0.1F, padding},
            {{padded}, {labels}, {forward[1]}, {Tensor(Shape{}, std::vector{-0.75F})}},
            {{.shape = padded.shape(), .over = input_if(padding > 1, 0)}});
    CHECK(mismatch(backward[0], dlogits) == "");

    const Tensor past({rows}, std::vector(rows, static_cast<std::int32_t>(classes)));
    const Tensor zeros(DType::f32, padded.shape());
    CHECK(std::isnan(
        run(*device, spec, {{zeros}, {past}}, {tally(), {{rows}}})[0].values<double>()[0]));
  }
}

TEST_CASE("LinearCrossEntropy matches its parts, in one chunk or several", "[loss]") {
  const Subjects subjects(Differ::in_gemms);
  constexpr std::int64_t width = 3;
  const Shape shape = GENERATE(Shape{1, 1}, Shape{2, 9, 65}, Shape{270, 90001});
  const std::int64_t classes = shape[-1];
  const kernels::LinearCrossEntropy spec{0.1F, classes != 65};
  const Tensor labels = classes == 1 ? Tensor({1}, std::vector{-1}) : labels_for(shape);
  const Tensor x = subjects.random(shape.with(-1, width), 1);
  const Tensor w = subjects.random({classes, width}, 2);
  const auto for_terms = [&](const auto& visit) {
    for (std::int64_t at = 0; at < shape.elements(); ++at) {
      for (std::int64_t k = 0; k < width; ++k)
        visit(at, at / classes * width + k, at % classes * width + k);
    }
  };
  const std::span xs = x.values<float>();
  const std::span ws = w.values<float>();
  Tensor logits(DType::f32, shape);
  for_terms([&, y = logits.values<float>()](auto at, auto in_x, auto in_w) {
    y[at] += xs[in_x] * ws[in_w];
  });
  const auto expected = reference::cross_entropy(spec.smoothing, logits, labels, -0.75);
  Expected dx(xs.size());
  Expected dw(ws.size());
  const auto add = [](Sum& sum, Sum gradient, double factor) {
    sum = {sum.value + gradient.value * factor,
           sum.magnitude + gradient.magnitude * std::abs(factor)};
  };
  for_terms([&](auto at, auto in_x, auto in_w) {
    add(dx[in_x], expected.dlogits[at], ws[in_w]);
    add(dw[in_w], expected.dlogits[at], xs[in_x]);
  });

  std::vector<Output> outputs{{x.shape()}, tally()};
  if (spec.weight_gradient) outputs.push_back({w.shape()});
  for (const auto& device : subjects.devices) {
    CHECK((device->offers(spec) || device->kind() == DeviceKind::cuda));
    if (!device->offers(spec)) continue;
    const auto got =
        run(*device, spec, {{x}, {w}, {labels}, {Tensor(Shape{}, std::vector{-0.75F})}}, outputs);
    CHECK(mismatch(got[0], dx, for_gemms(subjects.precision)) == "");
    CHECK(mismatch(got[1], expected.tally) == "");
    if (spec.weight_gradient) CHECK(mismatch(got[2], dw, for_gemms(subjects.precision)) == "");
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

TEST_CASE("A label past the last class gives a NaN", "[loss]") {
  const Subjects subjects(Differ::in_activations);
  const Tensor logits = subjects.random({2, 3}, 1);
  const Tensor labels({2}, std::vector<std::int32_t>{0, GENERATE(3, INT32_MAX)});
  const Tensor seed(Shape{}, std::vector{1.0F});
  for (const auto& device : subjects.devices) {
    const auto loss = run(*device, kernels::CrossEntropy{}, {{logits}, {labels}}, {tally(), {{2}}});
    CHECK(std::isnan(loss[0].values<double>()[0]));
    const auto slopes = run(*device, kernels::CrossEntropyBackward{},
                            {{logits}, {labels}, {loss[1]}, {seed}}, {{logits.shape()}});
    CHECK(std::isfinite(expect(slopes[0])[2].value));
    CHECK(std::isnan(expect(slopes[0])[3].value));
    const auto right = run(*device, kernels::TopK{}, {{logits}, {labels}}, {tally()});
    CHECK(std::isnan(right[0].values<double>()[0]));
  }
}

TEST_CASE("SumValues adds up the elements and their counts in float64", "[loss]") {
  const Subjects subjects(Differ::not_at_all);
  const Shape shape = GENERATE(Shape{1}, Shape{7, 5}, Shape{7, 15013});
  const bool weighted = GENERATE(false, true);
  const Tensor x = random_tensor(shape, 1, GENERATE(1.0F, 3e38F));
  const Tensor counts = random_tensor(shape, 2);
  Expected total(2);
  for (const float term : x.values<float>()) total[0] += term;
  for (const float count : counts.values<float>()) total[1] += weighted ? count : 1;
  std::vector<Input> inputs{{x}};
  if (weighted) inputs.push_back({counts});
  for (const auto& device : subjects.devices) {
    CHECK(mismatch(run(*device, kernels::SumValues{weighted}, inputs, {tally()})[0], total) == "");
  }
}

}  // namespace lockstep::test
