// The norms, batched matmul and attention.
#include <cstdint>
#include <optional>
#include <vector>

#include "device/expected.hpp"
#include "device/norm_reference.hpp"
#include "device/reference.hpp"
#include "device/subjects.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

constexpr float epsilon = 1e-3F;
const std::vector<bool> both{false, true};

Tensor around(float centre, const Shape& shape, std::uint64_t seed) {
  Tensor tensor = random_tensor(shape, seed);
  for (float& value : tensor.values<float>()) value += centre;
  return tensor;
}

/// A mean far above the standard deviation of `around`, beside which the precision still sees that.
float far_for(const Subjects& subjects) {
  return subjects.precision == Precision::bf16 ? 30 : 1000;
}

Layout layout_of(const Tensor& x) {
  return x.shape().rank() == 4 ? Layout::image : Layout::plain;
}

Output sums_of(const Tensor& x) {
  return {.shape = {1 + 2 * x.shape()[1]}, .dtype = DType::f64};
}

Tensor moments(Device& device, const Tensor& x) {
  return run(device, kernels::BatchMoments{}, {{x, layout_of(x)}}, {sums_of(x)})[0];
}

constexpr float running_mean = -7;
constexpr float running_variance = 11;

std::vector<Tensor> statistics(Device& device, const Tensor& sums, const Tensor& own,
                               std::int64_t positions) {
  const std::int64_t channels = sums.shape()[0] / 2;
  const auto all = [&](float value) { return Tensor({channels}, std::vector(channels, value)); };
  return run(device, kernels::BatchStatistics{positions},
             {{sums}, {own}, {all(running_mean)}, {all(running_variance)}},
             std::vector<Output>(4, {{channels}}));
}

/// The last two are large enough for three threads.
std::vector<Shape> batches() {
  return {{1, 1},          {1, 1, 1, 1},    {1, 37},       {5, 3},
          {67, 130},       {3, 1, 19, 17},  {2, 20, 7, 5}, {2, 64, 3, 5},
          {3, 2051, 2, 1}, {7, 16, 31, 29}, {9, 7, 41, 39}};
}

struct BatchNormOperands : reference::Normalized {
  BatchNormOperands(const Subjects& subjects, const Shape& shape, float centre = 0)
      : Normalized{subjects.rounded(around(centre, shape, 1)),
                   around(centre, {shape[1]}, 2),
                   around(1, {shape[1]}, 3),
                   random_tensor({shape[1]}, 4),
                   random_tensor({shape[1]}, 5),
                   test::epsilon},
        dy(subjects.random(shape, 6)) {}

  std::vector<Input> inputs() const {
    return {{x, layout_of(x)}, {mean}, {variance}, {weight}, {bias}};
  }
  std::vector<Input> backward_inputs() const {
    std::vector<Input> all = inputs();
    all.insert(all.begin(), {dy, layout_of(x)});
    return all;
  }
  Output like_x(std::optional<std::size_t> over) const {
    return {.shape = x.shape(), .layout = layout_of(x), .over = over};
  }

  /// `dy` also serves as the residual.
  Tensor forward(Device& device, bool residual, bool relu,
                 std::optional<std::size_t> over = {}) const {
    std::vector<Input> all = inputs();
    if (residual) all.push_back({dy, layout_of(x)});
    return run(device, kernels::BatchNorm{test::epsilon, residual, relu}, all, {like_x(over)})[0];
  }

  std::vector<Tensor> sums(Device& device, bool relu) const {
    return run(device, kernels::BatchNormBackwardSums{test::epsilon, relu}, backward_inputs(),
               {sums_of(x), {mean.shape()}, {mean.shape()}});
  }

  Tensor backward(Device& device, bool relu, const Tensor* sums,
                  std::optional<std::size_t> over = {}) const {
    std::vector<Input> all = backward_inputs();
    if (sums != nullptr) all.push_back({*sums});
    return run(device, kernels::BatchNormBackward{test::epsilon, relu, sums != nullptr}, all,
               {like_x(over)})[0];
  }

  /// The mask is that of the device's own forward pass.
  void check_backward(Device& device, bool relu) const {
    Tensor masked = dy;
    if (relu) {
      const Expected kept =
          reference::relu_backward(dy, forward(device, false, true).to(DType::f32));
      auto next = kept.begin();
      for (float& value : masked.values<float>()) value = static_cast<float>(next++->value);
    }
    const auto expected = reference::batch_norm_backward(*this, masked, true);
    Expected expected_sums{reference::batch_moments(x)[0]};
    expected_sums.insert(expected_sums.end(), expected.dbias.begin(), expected.dbias.end());
    expected_sums.insert(expected_sums.end(), expected.dweight.begin(), expected.dweight.end());
    const auto got = sums(device, relu);
    CHECK(mismatch(got[0], expected_sums) == "");
    CHECK(mismatch(got[1], expected.dweight) == "");
    CHECK(mismatch(got[2], expected.dbias) == "");
    CHECK(mismatch(backward(device, relu, got.data(), relu ? 0 : 1), expected.dx) == "");
    CHECK(mismatch(backward(device, relu, nullptr),
                   reference::batch_norm_backward(*this, masked, false).dx) == "");
  }

  Tensor dy;
};

void check_layer_norm(Device& device, const Tensor& x, const Tensor& dy, bool in_place) {
  const Tensor weight = random_tensor({x.shape()[-1]}, 3);
  const Tensor bias = random_tensor(weight.shape(), 4);
  const auto forward = run(device, kernels::LayerNorm{epsilon}, {{x}, {weight}, {bias}},
                           {{x.shape()}, {x.shape().with(-1, 2)}});
  const auto expected = reference::layer_norm(x, weight, bias, epsilon);
  CHECK(mismatch(forward[0], expected[0]) == "");
  CHECK(mismatch(forward[1], expected[1]) == "");

  const auto backward =
      run(device, kernels::LayerNormBackward{}, {{dy}, {x}, {weight}, {forward[1]}},
          {{.shape = x.shape(), .over = input_if(in_place, 0)}, {bias.shape()}, {bias.shape()}});
  const auto gradients = reference::layer_norm_backward(dy, x, weight, forward[1]);
  CHECK(mismatch(backward[0], gradients.dx) == "");
  CHECK(mismatch(backward[1], gradients.dweight) == "");
  CHECK(mismatch(backward[2], gradients.dbias) == "");

  // The CPU's composition rounds a bf16 result twice.
  const kernels::LayerNormBackward adding{.accumulates = true};
  if (!device.offers(adding) && backward[0].dtype() == DType::bf16) return;
  const Tensor addend = random_tensor(x.shape(), 5).to(backward[0].dtype());
  const auto sums =
      run(device, adding, {{dy}, {x}, {weight}, {forward[1]}, {addend}},
          {{.shape = x.shape(), .over = input_if(in_place, 4)}, {bias.shape()}, {bias.shape()}});
  CHECK(mismatch(sums[0], reference::add(gradients.dx, addend.to(DType::f32))) == "");
  CHECK(mismatch(sums[1], gradients.dweight) == "");
  CHECK(mismatch(sums[2], gradients.dbias) == "");
}

/// The probabilities, y and the scores' gradients are factors of further GEMMs.
Tolerance for_attention(Precision precision) {
  if (precision == Precision::fp32) return {};
  return {3 * (precision == Precision::tf32 ? tf32_error : bf16_error)};
}

/// y, log_sum_exp and dqkv.
std::vector<Tensor> attend(Device& device, kernels::Attention spec, const Tensor& qkv,
                           const Tensor& dy, const std::vector<Input>& optional = {}) {
  const auto with_optional = [&](std::vector<Input> inputs) {
    for (const Input& input : optional) inputs.push_back(input);
    return inputs;
  };
  std::vector<Tensor> got = run(device, spec, with_optional({{qkv}}),
                                {{dy.shape()}, {{dy.shape()[0], spec.heads, dy.shape()[1]}}});
  got.push_back(run(device, kernels::AttentionBackward{spec},
                    with_optional({{dy}, {qkv}, {got[0]}, {got[1]}}), {{qkv.shape()}})[0]);
  return got;
}

}  // namespace

TEST_CASE("BatchMoments gives the variance even beside a large mean") {
  const Subjects subjects(Differ::in_activations);
  for (const auto& device : subjects.devices) {
    for (const Shape& shape : batches()) {
      for (const float centre : {0.F, far_for(subjects)}) {
        CAPTURE(to_string(shape), centre);
        const Tensor x = subjects.rounded(around(centre, shape, 1));
        const Tensor sums = moments(*device, x);
        CHECK(mismatch(sums, reference::batch_moments(x)) == "");
        const auto got = statistics(*device, sums, sums, 1);
        const auto expected = reference::batch_statistics(x);
        CHECK(mismatch(got[0], expected[0]) == "");
        // The sums themselves are rounded, to doubles of about the mean's square.
        Expected variance = expected[1];
        for (Sum& sum : variance) sum.magnitude += centre * centre * 0x1p-29;
        CHECK(mismatch(got[1], variance) == "");
      }
    }
  }
}

TEST_CASE("BatchStatistics weighs the shares by the rank's own examples") {
  const Subjects subjects(Differ::not_at_all);
  const auto sums = [](double count, double first, double second) {
    return Tensor({3}, std::vector{count, first, second});
  };
  for (const auto& device : subjects.devices) {
    const auto of = [&](const Tensor& all, double own_count, std::int64_t positions) {
      std::vector<float> values;
      for (const Tensor& output : statistics(*device, all, sums(own_count, 7, 7), positions))
        values.push_back(output.values<float>()[0]);
      return Tensor({4}, values);
    };
    const auto are = [](const std::vector<float>& values) { return expect(Tensor({4}, values)); };
    CHECK(mismatch(of(sums(6, 12, 54), 4, 2), are({2, 5, 4, 12})) == "");
    CHECK(mismatch(of(sums(6, 12, 54), 0, 2), are({2, 5, 0, 0})) == "");
    CHECK(mismatch(of(sums(1, 3, 9.001), 1, 1), are({3, 0, running_mean, running_variance})) == "");
    CHECK(mismatch(of(sums(2, 6, 17.999), 1, 1), are({3, 0, 3, 0})) == "");
    CHECK(mismatch(of(sums(0, 0, 0), 0, 1), are({0, 0, 0, 0})) == "");
    CHECK(mismatch(of(sums(2, 6, not_a_number), 1, 1), are({3, not_a_number, 3, not_a_number})) ==
          "");
    CHECK(moments(*device, Tensor(DType::f32, {0, 1})) == sums(0, 0, 0));
  }
}

TEST_CASE("BatchNorm normalizes, adds a residual, and applies ReLU") {
  const Subjects subjects(Differ::in_activations);
  for (const Shape& shape : batches()) {
    const BatchNormOperands operands(subjects, shape, far_for(subjects));
    const Expected y = reference::batch_norm(operands);
    const Expected sum = reference::add(y, operands.dy);
    for (const auto& device : subjects.devices) {
      CAPTURE(to_string(shape));
      CHECK(mismatch(operands.forward(*device, false, false), y) == "");
      CHECK(mismatch(operands.forward(*device, false, true, 0), reference::relu(y)) == "");
      CHECK(mismatch(operands.forward(*device, true, false, 0), sum) == "");
      CHECK(mismatch(operands.forward(*device, true, true, 5), reference::relu(sum)) == "");
    }
  }
}

TEST_CASE("Batch norm's backward kernels match the formula") {
  const Subjects subjects(Differ::in_activations);
  for (const auto& device : subjects.devices) {
    for (const Shape& shape : batches()) {
      for (const bool relu : both) {
        CAPTURE(to_string(shape), relu);
        BatchNormOperands(subjects, shape, relu ? 0 : far_for(subjects))
            .check_backward(*device, relu);
      }
    }
  }
}

TEST_CASE("Batch norm's sums take the backward pass of a ReLU after a residual") {
  const Subjects subjects(Differ::in_activations);
  const DType dtype = subjects.activations();
  for (std::size_t turn = 0; const Shape& shape : batches()) {
    CAPTURE(to_string(shape));
    const BatchNormOperands operands(subjects, shape, far_for(subjects));
    Tensor y = tied_tensor(shape, 7);
    if (shape[1] == 20) y = with_element(y, -1, not_a_number);
    const Expected kept = reference::relu_backward(operands.dy, y);
    Tensor masked = operands.dy;
    auto next = kept.begin();
    for (float& value : masked.values<float>()) value = static_cast<float>(next++->value);
    const auto expected = reference::batch_norm_backward(operands, masked, true);
    Expected sums{reference::batch_moments(operands.x)[0]};
    sums.insert(sums.end(), expected.dbias.begin(), expected.dbias.end());
    sums.insert(sums.end(), expected.dweight.begin(), expected.dweight.end());

    std::vector<Input> inputs = operands.backward_inputs();
    inputs.push_back({y, layout_of(y)});
    for (const int activation : {0, 1, 6})
      inputs[activation].value = inputs[activation].value.to(dtype);
    Output gradient = operands.like_x(input_if(turn % 3 > 0, turn % 3 == 1 ? 0 : 6));
    gradient.dtype = dtype;
    ++turn;
    for (const auto& device : subjects.devices) {
      const auto got = run(*device, kernels::ReluAndBatchNormSums{epsilon}, inputs,
                           {gradient, sums_of(y), {{shape[1]}}, {{shape[1]}}});
      CHECK(mismatch(got[0], kept, exact) == "");
      CHECK(mismatch(got[1], sums) == "");
      CHECK(mismatch(got[2], expected.dweight) == "");
      CHECK(mismatch(got[3], expected.dbias) == "");
    }
  }
}

TEST_CASE("Batch norm's backward mask is the forward one where rounding decides it") {
  const Subjects subjects(Differ::in_activations);
  // With this bias, the first example's results are all rounding error.
  BatchNormOperands operands(subjects, {1, 509});
  operands.bias = Tensor(DType::f32, {509});
  const Expected without_bias = reference::batch_norm(operands);
  auto next = without_bias.begin();
  for (float& bias : operands.bias.values<float>()) bias = -static_cast<float>(next++->value);
  for (const auto& device : subjects.devices) operands.check_backward(*device, true);
}

TEST_CASE("A NaN passes through batch norm, and stays in its channel") {
  const Subjects subjects(Differ::in_activations);
  for (const auto& device : subjects.devices) {
    for (const std::int64_t element : {0, -1}) {
      CAPTURE(element);
      BatchNormOperands operands(subjects, {3, 5, 9, 7});
      const Tensor x = operands.x;
      operands.x = with_element(x, element, not_a_number);
      CHECK(mismatch(moments(*device, operands.x), reference::batch_moments(operands.x)) == "");
      CHECK(mismatch(operands.forward(*device, false, true),
                     reference::relu(reference::batch_norm(operands))) == "");
      operands.check_backward(*device, true);
      operands.x = x;
      operands.dy = with_element(operands.dy, element, not_a_number);
      for (const bool relu : both) operands.check_backward(*device, relu);
    }
  }
}

TEST_CASE("LayerNorm and its backward kernel match the formula") {
  const Subjects subjects(Differ::in_activations);
  const std::vector<Shape> shapes{{1, 1}, {7, 1}, {1, 19}, {2, 35, 128}, {3, 1543}, {2711, 37}};
  for (const auto& device : subjects.devices) {
    for (const Shape& shape : shapes) {
      CAPTURE(to_string(shape));
      const Tensor x = subjects.random(shape, 1);
      const Tensor dy = subjects.random(shape, 2);
      check_layer_norm(*device, x, dy, false);
      check_layer_norm(*device, subjects.rounded(around(100, shape, 1)), dy, true);
      check_layer_norm(*device, with_element(x, -1, not_a_number),
                       with_element(dy, 0, not_a_number), false);
    }
  }
}

TEST_CASE("MatMul multiplies stacks of matrices, transposed or not") {
  const Subjects subjects(Differ::in_gemms);
  struct Case {
    Shape stack;
    std::int64_t m, n, k;
  };
  const std::vector<Case> cases{
      {{}, 1, 1, 1}, {{}, 13, 70, 9}, {{2, 2}, 5, 1, 3}, {{7}, 33, 32, 41}, {{2}, 37, 19, 301}};
  for (const Case& sizes : cases) {
    for (const kernels::MatMul spec :
         {kernels::MatMul{}, {true, false}, {false, true}, {true, true}}) {
      CAPTURE(sizes.m, sizes.n, sizes.k, spec.transpose_a, spec.transpose_b);
      const auto stacked = [&](std::int64_t rows, std::int64_t columns, bool transposed) {
        return sizes.stack.append(transposed ? columns : rows).append(transposed ? rows : columns);
      };
      Tensor a = subjects.random(stacked(sizes.m, sizes.k, spec.transpose_a), 1);
      if (sizes.m > 1) a = with_element(a, -1, not_a_number);
      const Tensor b = subjects.random(stacked(sizes.k, sizes.n, spec.transpose_b), 2);
      const Expected y = reference::matmul(spec, a, b);
      for (const auto& device : subjects.devices) {
        const Output output{stacked(sizes.m, sizes.n, false)};
        const Tolerance tolerance = for_sums(subjects.precision);
        CHECK(mismatch(run(*device, spec, {{a}, {b}}, {output})[0], y, tolerance) == "");
        if (subjects.precision != Precision::bf16) continue;
        const Input weights{.value = b, .has_batch = false};
        CHECK(mismatch(run(*device, spec, {{a}, weights}, {output})[0], y, tolerance) == "");
      }
    }
  }
}

TEST_CASE("Attention and its backward kernel match the formula") {
  const Subjects subjects(Differ::in_gemms);
  struct Case {
    std::int64_t batch, tokens, heads, depth;
    float scale = 1;
  };
  // The scores of the last would overflow a plain exp.
  const std::vector<Case> cases{{1, 1, 1, 1},    {2, 1, 3, 5},   {3, 7, 2, 1},       {2, 17, 3, 19},
                                {2, 64, 4, 32},  {1, 65, 1, 8},  {1, 203, 2, 64},    {2, 131, 2, 7},
                                {1, 128, 1, 83}, {1, 270, 1, 3}, {1, 150, 1, 16, 12}};
  for (const Case& sizes : cases) {
    for (const bool causal : both) {
      CAPTURE(sizes.batch, sizes.tokens, sizes.heads, sizes.depth, causal);
      const kernels::Attention spec{sizes.heads, causal};
      const Tensor dy = subjects.random({sizes.batch, sizes.tokens, sizes.heads * sizes.depth}, 1);
      const Tensor qkv = subjects.random(dy.shape().with(-1, 3 * dy.shape()[-1]), 2, sizes.scale);
      const auto expected = reference::attention(spec, qkv, dy);
      for (const auto& device : subjects.devices) {
        const auto got = attend(*device, spec, qkv, dy);
        CHECK(mismatch(got[0], expected.y, for_attention(subjects.precision)) == "");
        CHECK(mismatch(got[1], expected.log_sum_exp, for_sums(subjects.precision)) == "");
        CHECK(mismatch(got[2], expected.dqkv, for_attention(subjects.precision)) == "");
      }
    }
  }
}

TEST_CASE("Attention shares heads, keeps documents apart, masks and drops, where it is offered") {
  const Subjects subjects(Differ::in_gemms);
  const std::int64_t seed = GENERATE(range(0, 48));
  const Random random(seed, Purpose::named("attention"));
  const std::int64_t tokens = 1 + random.below(300, 0);
  const std::int64_t group = 1 + seed % 3;
  const std::int64_t depth = 1 + random.below(40, 1);
  const kernels::Attention spec{2 * group,
                                seed / 3 % 2 == 0,
                                group,
                                seed / 6 % 2 == 0,
                                {seed / 12 % 2 == 0 ? 0 : 0.3F, Purpose::named("drop")},
                                seed >= 24};
  // The first example has runs of one document, and the second goes back to earlier ones.
  std::vector<std::int32_t> documents{0};
  while (std::ssize(documents) < 2 * tokens) {
    const bool ends = random.below(50, std::ssize(documents) + 1) == 0;
    const std::int32_t next = documents.back() + (ends ? 1 : 0);
    documents.push_back(std::ssize(documents) < tokens ? next : next % 3);
  }
  std::vector<Input> optional;
  if (spec.documents) optional.push_back({Tensor({2, tokens}, documents)});
  // Whole tiles are hidden, seen and mixed, and some queries see nothing.
  std::vector<std::uint8_t> mask((seed % 2 + 1) * tokens * tokens);
  for (std::int64_t at = 0; at < std::ssize(mask); ++at) {
    const std::int64_t kind = random.below(3, 1000 + at / tokens / 64 * 8 + at % tokens / 64);
    const bool is_seen = kind == 2 && at % tokens != 5 && random.below(2, 2000 + at) == 0;
    mask[at] = kind == 1 || is_seen ? 1 : 0;
  }
  Shape mask_shape = seed % 2 == 0 ? Shape{tokens, tokens} : Shape{2, tokens, tokens};
  std::vector<std::uint8_t> given = mask;
  if (seed % 5 == 0) {
    // All queries have the same mask.
    mask_shape = mask_shape.with(-1, 1);
    given.resize(mask_shape.elements());
    for (std::size_t at = 0; at < mask.size(); ++at) mask[at] = given[at / tokens];
  }
  if (spec.mask) optional.push_back({Tensor(mask_shape, given)});
  if (spec.dropout.probability > 0) {
    optional.push_back({Tensor({2}, std::vector<std::int64_t>{0, 1})});
    optional.push_back({to_operand(StepSettings{})});
  }
  const Tensor dy = subjects.random({2, tokens, spec.heads * depth}, 1);
  const Tensor qkv = subjects.random({2, tokens, (spec.heads + 4) * depth}, 2);
  const auto expected = reference::attention(spec, qkv, dy, documents, mask);
  CAPTURE(seed, tokens, depth);
  for (const auto& device : subjects.devices) {
    CHECK((device->offers(spec) || device->kind() == DeviceKind::cuda));
    if (!device->offers(spec)) continue;
    const auto got = attend(*device, spec, qkv, dy, optional);
    CHECK(mismatch(got[0], expected.y, for_attention(subjects.precision)) == "");
    CHECK(mismatch(got[1], expected.log_sum_exp, for_sums(subjects.precision)) == "");
    CHECK(mismatch(got[2], expected.dqkv, for_attention(subjects.precision)) == "");
  }
}

TEST_CASE("Causal attention takes nothing from a later token, however large") {
  const Subjects subjects(Differ::in_gemms);
  const Tensor dy = subjects.random({1, 70, 4}, 1);
  const Tensor qkv = subjects.random({1, 70, 12}, 2);
  const Tensor changed = subjects.rounded(with_element(with_element(qkv, -1, 1e37F), -5, 1e20F));
  for (const auto& device : subjects.devices) {
    Expected before = expect(attend(*device, {1, true}, qkv, dy)[0]);
    const Tensor after = attend(*device, {1, true}, changed, dy)[0].to(DType::f32);
    before.resize(before.size() - 4);
    const Tensor earlier(TensorView{DType::f32, {69, 4}, after.view().data});
    CHECK(mismatch(earlier, before, exact) == "");
  }
}

TEST_CASE("A NaN in a query, a key or a value passes through attention") {
  const Subjects subjects(Differ::in_gemms);
  const Tensor dy = subjects.random({1, 70, 4}, 1);
  for (const auto& device : subjects.devices) {
    for (const bool causal : both) {
      for (const std::int64_t element : {12, 16, 20, -9, -5, -1}) {
        CAPTURE(causal, element);
        const Tensor qkv = with_element(subjects.random({1, 70, 12}, 2), element, not_a_number);
        const auto expected = reference::attention({1, causal}, qkv, dy);
        const auto got = attend(*device, {1, causal}, qkv, dy);
        CHECK(lost_nans(got[0], expected.y) == "");
        CHECK(lost_nans(got[2], expected.dqkv) == "");
      }
    }
  }
}

}  // namespace lockstep::test
