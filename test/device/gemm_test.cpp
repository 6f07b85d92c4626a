#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "device/expected.hpp"
#include "device/reference.hpp"
#include "device/subjects.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

struct GemmCase {
  Shape rows;
  std::int64_t in;
  std::int64_t out;
};

std::vector<GemmCase> gemm_cases() {
  return {{{1}, 1, 1},       {{1}, 37, 19},   {{5}, 1, 33},     {{7}, 13, 1},
          {{3, 5}, 17, 10},  {{64}, 100, 10}, {{64}, 784, 48},  {{13}, 256, 100},
          {{2, 48}, 64, 96}, {{1031}, 9, 21}, {{16}, 45, 37},   {{11}, 3137, 35},
          {{9}, 33, 1543},   {{2}, 520, 530}, {{149}, 531, 277}};
}

}  // namespace

TEST_CASE("Linear multiplies, adds and rectifies", "[linear]") {
  const Subjects subjects(Differ::in_gemms);
  const auto [rows, in, out] = GENERATE(from_range(gemm_cases()));
  const bool inputs_first = GENERATE(false, true);
  const bool with_nans = GENERATE(false, true);
  Tensor x = subjects.random(rows.append(in), 1);
  Tensor w = subjects.random(inputs_first ? Shape{in, out} : Shape{out, in}, 2);
  if (with_nans) {
    x = with_element(x, -1, not_a_number);
    w = with_element(w, 0, not_a_number);
  }
  const Tensor bias = subjects.random({out}, 3);
  const Tensor residual = subjects.random(rows.append(out), 4);
  const Expected product = reference::product(x, w, inputs_first);

  const auto check = [&](kernels::Linear spec, bool in_place) {
    spec.inputs_first = inputs_first;
    INFO(to_string(x.shape()) << " times " << to_string(w.shape()));
    CAPTURE(inputs_first, spec.bias, spec.residual, spec.relu, spec.accumulates, in_place);
    std::vector<Input> inputs{{x}, {w}};
    if (spec.bias) inputs.push_back({bias});
    if (spec.residual || spec.accumulates) inputs.push_back({residual});
    Expected y = product;
    for (std::size_t term = 2; term < inputs.size(); ++term)
      y = reference::add(y, inputs[term].value);
    if (spec.relu) y = reference::relu(y);
    const Output output{.shape = residual.shape(), .over = input_if(in_place, inputs.size() - 1)};
    for (const auto& device : subjects.devices)
      CHECK(mismatch(run(*device, spec, inputs, {output})[0], y, for_gemms(subjects.precision)) ==
            "");
  };
  check({.bias = true, .relu = true}, false);
  if (with_nans) return;
  check({}, false);
  check({.bias = true}, false);
  check({.relu = true}, false);
  check({.residual = true}, true);
  check({.accumulates = true}, inputs_first);
  check({.bias = true, .residual = true}, false);
  check({.bias = true, .residual = true, .relu = true}, true);
}

TEST_CASE("GEMMs round their weights no more than the precision says", "[linear]") {
  const Subjects subjects(Differ::in_gemms);
  const Tensor one({1, 1, 1, 1}, std::vector{1.0F});
  const Tensor w = random_tensor({200, 1, 1, 1}, 1);
  const Tensor matrix = random_tensor({200, 1}, 1);
  const Tolerance tolerance =
      subjects.precision == Precision::tf32 ? Tolerance{tf32_error} : Tolerance{};
  for (const auto& device : subjects.devices) {
    const auto row = run(*device, kernels::Linear{}, {{one}, {matrix}}, {{{1, 1, 1, 200}}});
    CHECK(mismatch(row[0], expect(matrix), tolerance) == "");
    const auto pixel =
        run(*device, kernels::Conv{}, {{one, image}, {w}}, {{{1, 200, 1, 1}, image}});
    CHECK(mismatch(pixel[0], expect(w), tolerance) == "");
  }
}

TEST_CASE("Linear takes packed weights, whose padding gives zeros", "[linear]") {
  const Subjects subjects(Differ::in_gemms);
  const std::int64_t in = GENERATE(1, 13, 24);
  const std::int64_t rows = GENERATE(19, 64);
  const Tensor x = subjects.random({5, in}, 1);
  const Tensor w = random_tensor({19, in}, 2);
  const Tensor rounded = w.to(subjects.activations()).to(DType::f32);
  Tensor padded(DType::f32, {rows, in});
  std::ranges::copy(rounded.values<float>(), padded.values<float>().begin());
  for (const auto& device : subjects.devices) {
    const Tensor packed = run(*device, kernels::PackWeights{}, {{w}},
                              {{.shape = padded.shape(), .dtype = subjects.activations()}})[0];
    CHECK(mismatch(packed, expect(padded), exact) == "");
    const Tolerance tolerance = subjects.precision == Precision::tf32
                                    ? Tolerance{tf32_error}
                                    : for_gemms(subjects.precision);
    CHECK(mismatch(run(*device, kernels::Linear{}, {{x}, {packed}}, {{{5, rows}}})[0],
                   reference::product(x, padded, false), tolerance) == "");
  }
}

TEST_CASE("SumOuterProducts multiplies a transposed matrix", "[linear]") {
  const Subjects subjects(Differ::in_gemms);
  const auto [rows, m, n] = GENERATE(from_range(gemm_cases()));
  const float last = GENERATE(0.5F, not_a_number);
  const Tensor a = with_element(subjects.random(rows.append(m), 1), -1, last);
  const Tensor b = with_element(subjects.random(rows.append(n), 2), 0, last);
  const Expected y = reference::sum_outer_products(a, b);
  const Output output{{m, n}};
  INFO(to_string(a.shape()) << " and " << to_string(b.shape()));
  for (const auto& device : subjects.devices)
    CHECK(mismatch(run(*device, kernels::SumOuterProducts{}, {{a}, {b}}, {output})[0], y,
                   for_sums(subjects.precision)) == "");
  if (std::isnan(last)) return;

  const Tensor addend = random_tensor({m, n}, 3);
  for (const auto& device : subjects.devices) {
    const auto sums = run(*device, kernels::SumOuterProducts{.accumulates = true},
                          {{a}, {b}, {.value = addend, .has_batch = false}},
                          {{.shape = {m, n}, .over = input_if(m < n, 2)}});
    CHECK(mismatch(sums[0], reference::add(y, addend), for_sums(subjects.precision)) == "");
  }
}

TEST_CASE("A fused backward kernel refuses a last input of another type", "[linear]") {
  const Subjects subjects(Differ::not_at_all);
  const kernels::Spec spec =
      GENERATE(as<kernels::Spec>{}, kernels::Linear{.accumulates = true},
               kernels::SumOuterProducts{.accumulates = true},
               kernels::ConvBackwardData{.accumulates = true},
               kernels::LayerNormBackward{.accumulates = true}, kernels::ReluAndBatchNormSums{});
  const TensorType narrow{DType::bf16, {8, 8}};
  for (const auto& device : subjects.devices) {
    CHECK_THROWS_WITH(device->prepare(spec, {{narrow, narrow, {DType::f32, {8, 8}}}, {narrow}}),
                      mentions("must have the type of its first output"));
  }
}

}  // namespace lockstep::test
