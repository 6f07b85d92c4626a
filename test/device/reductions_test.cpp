// Sums, maxima and running sums along an axis.
#include <cstdint>
#include <vector>

#include "device/primitive_reference.hpp"
#include "device/subjects.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

/// Shapes [outer, n, inner], with lines that are short or long, and few or many.
std::vector<Shape> reduced_shapes() {
  return {{1, 1, 1},     {5, 1, 1},    {1, 1, 37},    {300, 7, 1}, {3, 7, 16},
          {1, 64, 10},   {41, 403, 1}, {2, 20011, 1}, {9, 100, 3}, {1, 5003, 3},
          {1, 4200, 16}, {7, 45, 37},  {1, 67, 1031}, {70, 20, 64}};
}

Tensor any_integers(const Shape& shape) {
  return random_integers(shape, 1, {INT32_MIN, INT32_MAX});
}

}  // namespace

TEST_CASE("SumAxis adds up floats and integers along any axis", "[reduce]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape = GENERATE(from_range(reduced_shapes()));
  const auto check = [&](const Tensor& x, float scale, DType result) {
    const Output y{.shape = {shape[0], shape[2]}, .dtype = result};
    const Expected expected = reference::sum_axis(x, scale);
    CAPTURE(to_string(shape), to_string(x.dtype()), scale);
    for (const auto& device : subjects.devices)
      CHECK(mismatch(run(*device, kernels::SumAxis{shape[2], scale}, {{x}}, {y})[0], expected) ==
            "");
  };
  const Tensor x = random_tensor(shape, 1);
  check(x.to(subjects.activations()), 1, DType::f32);
  check(with_element(x, -1, not_a_number).to(subjects.activations()), -0.3F, DType::f32);
  if (subjects.activations() == DType::f32) check(any_integers(shape), 1, DType::i32);
}

TEST_CASE("MaxAxis finds the first maximum, or the first NaN", "[reduce]") {
  const Subjects subjects(Differ::not_at_all);
  const Shape shape = GENERATE(from_range(reduced_shapes()));
  const auto check = [&](const Tensor& x) {
    const Shape reduced{shape[0], shape[2]};
    const reference::Maxima expected = reference::max_axis(x);
    CAPTURE(to_string(shape), to_string(x.dtype()));
    for (const auto& device : subjects.devices) {
      const auto y = run(*device, kernels::MaxAxis{shape[2]}, {{x}},
                         {{reduced, {}, x.dtype()}, {reduced, {}, DType::i32}});
      CHECK(mismatch(y[0], expected.values) == "");
      CHECK(mismatch(y[1], expected.indices) == "");
    }
  };
  const std::int64_t middle_of_last = -1 - shape[1] / 2 * shape[2];
  check(with_element(with_element(random_tensor(shape, 1), -1, not_a_number), middle_of_last,
                     -not_a_number));
  // The maxima are now zeros of either sign, which are equal.
  Tensor tied = tied_tensor(shape, 1);
  for (float& value : tied.values<float>()) value = value > 0 ? -value : value;
  check(tied);
  check(Tensor(shape, std::vector(shape.elements(), -infinity)));
  check(any_integers(shape));
}

TEST_CASE("CumulativeSum runs either way, in place or not", "[reduce]") {
  const Subjects subjects(Differ::not_at_all);
  const Shape shape = GENERATE(from_range(reduced_shapes()));
  const auto check = [&](const Tensor& x, bool reverse, bool in_place) {
    const kernels::CumulativeSum spec{shape[1], shape[2], reverse};
    const Output y{shape, {}, x.dtype(), input_if(in_place, 0)};
    const Expected expected = reference::cumulative_sum(x, reverse);
    CAPTURE(to_string(shape), to_string(x.dtype()), reverse, in_place);
    for (const auto& device : subjects.devices)
      CHECK(mismatch(run(*device, spec, {{x}}, {y})[0], expected) == "");
  };
  const Tensor x = with_element(random_tensor(shape, 1), shape.elements() / 2, not_a_number);
  check(x, false, false);
  check(x, true, true);
  check(any_integers(shape), false, true);
}

}  // namespace lockstep::test
