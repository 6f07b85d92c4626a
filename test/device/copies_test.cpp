// The kernels that rearrange, pick and scatter elements.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <vector>

#include <fmt/ranges.h>

#include "device/primitive_reference.hpp"
#include "device/subjects.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

/// Random bits, among which are NaNs of every kind. A copy must keep them.
Tensor random_bits(DType dtype, const Shape& shape) {
  const Tensor words = random_integers(shape, 1, {INT32_MIN, INT32_MAX});
  return Tensor(TensorView{dtype, shape, words.bytes().data()});
}

DType each_element_size() {
  return GENERATE(DType::u8, DType::bf16, DType::f32);
}

Output shaped_like(const Tensor& tensor) {
  return {.shape = tensor.shape(), .dtype = tensor.dtype()};
}

struct IndexCase {
  Shape table;
  Shape indices;
};

std::vector<IndexCase> index_cases() {
  return {{{1, 1, 1}, {1, 1, 1}},     {{1, 7, 16}, {1, 832, 1}}, {{1, 1009, 131}, {1, 90, 1}},
          {{3, 11, 264}, {3, 40, 1}}, {{4, 5, 6}, {1, 50, 1}},   {{70, 10, 1}, {70, 35, 1}},
          {{3, 9, 20}, {3, 14, 20}},  {{3, 9, 5}, {1, 40, 5}},   {{2, 30, 8}, {2, 3, 1}}};
}

/// Some indices repeat, and others never occur.
Tensor indices_of(const IndexCase& of, bool out_of_range) {
  Tensor indices = random_integers(of.indices, 2, {0, of.table[1]});
  const auto values = indices.values<std::int32_t>();
  values.front() = static_cast<std::int32_t>(of.table[1] - 1);
  if (!out_of_range) return indices;
  values[values.size() / 2] = -1;
  values.back() = static_cast<std::int32_t>(of.table[1]);
  return indices;
}

}  // namespace

TEST_CASE("Permute puts the axes of each array of a stack in any order", "[copy]") {
  const Subjects subjects(Differ::not_at_all);
  const DType dtype = each_element_size();
  const Shape shape = GENERATE(Shape{1, 1, 1}, Shape{3, 9, 21}, Shape{2, 3, 1, 5, 4},
                               Shape{2, 33, 3, 37}, Shape{1, 10, 35, 16});
  const Tensor x = random_bits(dtype, shape);
  std::vector<int> axes(shape.rank());
  std::iota(axes.begin(), axes.end(), 0);
  do {
    kernels::Permute spec{.shape = shape.slice(1, shape.rank())};
    for (int axis = 1; axis < shape.rank(); ++axis) spec.axes.push_back(axes[axis] - 1);
    const Tensor y = reference::permute(x, axes);
    INFO(fmt::format("{} {}, axes {}", to_string(dtype), to_string(shape), fmt::join(axes, " ")));
    for (const auto& device : subjects.devices)
      CHECK(run(*device, spec, {{x}}, {shaped_like(y)})[0] == y);
  } while (std::next_permutation(axes.begin() + 1, axes.end()));
}

TEST_CASE("Slice and Split cut parts, which Concat joins and SliceBackward pads", "[copy]") {
  const Subjects subjects(Differ::not_at_all);
  const DType dtype = each_element_size();
  const Shape shape = GENERATE(Shape{4, 5, 6}, Shape{11, 19, 48});
  const int axis = GENERATE(-3, -2, -1);
  const Tensor whole = random_bits(dtype, shape);
  const std::vector<Range> ranges{{0, 1}, {1, 3}, {3, shape[axis]}};
  std::vector<Tensor> parts;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  for (const Range range : ranges) {
    parts.push_back(reference::slice(whole, axis, range));
    inputs.push_back({parts.back()});
    outputs.push_back(shaped_like(parts.back()));
  }
  CAPTURE(to_string(dtype), to_string(shape), axis);
  for (const auto& device : subjects.devices) {
    CHECK(run(*device, kernels::Concat{axis}, inputs, {shaped_like(whole)})[0] == whole);
    CHECK(run(*device, kernels::Split{axis}, {{whole}}, outputs) == parts);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const std::int64_t begin = ranges[part].begin;
      CHECK(run(*device, kernels::Slice{axis, begin}, {{whole}}, {outputs[part]})[0] ==
            parts[part]);
      const Tensor padded = run(*device, kernels::SliceBackward{axis, begin}, {inputs[part]},
                                {shaped_like(whole)})[0];
      for (const Range range : ranges) {
        const Tensor found = reference::slice(padded, axis, range);
        CHECK(found == (range.begin == begin ? parts[part] : Tensor(dtype, found.shape())));
      }
    }
  }
}

TEST_CASE("Constant gives its values in every run", "[copy]") {
  const Subjects subjects(Differ::not_at_all);
  const DType dtype = each_element_size();
  const Shape shape = GENERATE(Shape{}, Shape{3, 5}, Shape{1024});
  const auto values = std::make_shared<const Tensor>(random_bits(dtype, shape));
  for (const auto& device : subjects.devices)
    CHECK(run(*device, kernels::Constant{values}, {}, {shaped_like(*values)})[0] == *values);
}

TEST_CASE("Gather picks rows or elements, and sets all bits for an index out of range", "[copy]") {
  const Subjects subjects(Differ::not_at_all);
  const DType dtype = each_element_size();
  const IndexCase of = GENERATE(from_range(index_cases()));
  const Tensor x = random_bits(dtype, of.table);
  const Tensor indices = indices_of(of, GENERATE(false, true));
  const Tensor y = reference::gather(x, indices);
  CAPTURE(to_string(dtype), to_string(of.table), to_string(of.indices));
  for (const auto& device : subjects.devices)
    CHECK(run(*device, kernels::Gather{}, {{x}, {indices}}, {shaped_like(y)})[0] == y);
}

TEST_CASE("ScatterAdd adds up the terms of each index, with the same bits each time", "[copy]") {
  const Subjects subjects(Differ::in_activations);
  const IndexCase of = GENERATE(from_range(index_cases()));
  const bool out_of_range = GENERATE(false, true);
  const Tensor x = random_tensor(of.table.with(1, of.indices[1]), 1).to(subjects.activations());
  const Tensor indices = indices_of(of, out_of_range);
  const Expected expected = reference::scatter_add(x, indices, of.table[1]);
  const auto scatter = [&](Device& device) {
    return run(device, kernels::ScatterAdd{}, {{x}, {indices}}, {{of.table}})[0];
  };
  CAPTURE(to_string(of.table), to_string(of.indices), out_of_range);
  const Tensor first = scatter(*subjects.devices[0]);
  CHECK(mismatch(first, expected) == "");
  for (const auto& device : subjects.devices) CHECK(scatter(*device) == first);
}

}  // namespace lockstep::test
