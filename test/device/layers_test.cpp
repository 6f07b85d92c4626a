// Streams, and the kernels that move, add, activate, mask and pool.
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

/// For element-wise kernels: below a vector, around whole vectors, and enough for three threads.
std::vector<TensorType> elementwise_types() {
  return {{.shape = {1}},
          {.shape = {1, 7}},
          {.shape = {2, 16}},
          {.shape = {3, 5, 11}},
          {.shape = {7, 15013}},
          {.shape = {2, 1, 5, 3}, .layout = image},
          {.shape = {3, 20, 7, 5}, .layout = image}};
}

std::vector<Shape> images() {
  return {{1, 1, 7, 7},   {2, 3, 9, 12},  {3, 16, 8, 8},
          {2, 20, 11, 7}, {1, 64, 7, 10}, {4, 37, 29, 31}};
}

/// Arguments for an activation: densely where it bends, then every order of magnitude, and a NaN.
Tensor arguments() {
  std::vector<float> values{0, not_a_number};
  for (int step = -40000; step <= 40000; ++step) values.push_back(static_cast<float>(step) / 2003);
  for (int step = -149 * 64; step < 128 * 64; ++step) {
    const float size = std::exp2(static_cast<float>(step) / 64);
    values.insert(values.end(), {size, -size});
  }
  return {{1, std::ssize(values)}, values};
}

}  // namespace

TEST_CASE("Streams copy and zero in order, and wait for each other", "[stream]") {
  const Subjects subjects(Differ::not_at_all);
  const std::vector<std::uint8_t> sent{1, 2, 3, 4, 5};
  for (const auto& device : subjects.devices) {
    const Buffer first = device->allocate(8);
    const Buffer second = device->allocate(8);
    const Buffer staging = device->allocate_staging(8);
    const auto received = [&] {
      return std::vector<int>(staging.as<std::uint8_t>(), staging.as<std::uint8_t>() + 8);
    };
    CHECK(received() == std::vector<int>(8, 0));

    const auto writer = device->make_stream();
    const auto reader = device->make_stream();
    const auto written = device->make_event();
    const auto read = device->make_event();
    CHECK(read->done());
    writer->copy(first.data(), sent.data(), sent.size());
    writer->zero(first.data() + 1, 2);
    writer->copy(nullptr, nullptr, 0);
    writer->zero(nullptr, 0);
    writer->record(*written);
    reader->wait(*written);
    reader->copy(second.data(), first.data(), 8);
    reader->copy(staging.data(), second.data(), 8);
    reader->record(*read);
    reader->synchronize();
    CHECK(read->done());
    CHECK(received() == std::vector<int>{1, 0, 0, 4, 5, 0, 0, 0});
  }
}

TEST_CASE("Relayout loses nothing on the way there and back", "[relayout]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape = GENERATE(from_range(images()), Shape{2, 5, 1, 1}, Shape{1, 130, 9, 15});
  const Tensor x = with_element(subjects.random(shape, 1), -1, not_a_number);
  INFO(to_string(shape));
  for (const auto& device : subjects.devices) {
    // The rig itself does the other direction.
    CHECK(run(*device, kernels::Relayout{}, {{x}}, {{shape, image}})[0].to(DType::f32) == x);
    CHECK(run(*device, kernels::Relayout{}, {{x, image}}, {{shape}})[0].to(DType::f32) == x);
  }
}

TEST_CASE("Cast rounds to the nearest bf16, ties to even, and widens exactly", "[cast]") {
  const Subjects subjects(Differ::in_activations);
  const auto [dtype, shape, own_layout] = GENERATE(from_range(elementwise_types()));
  // Only a bf16 device can lay out a bf16 image.
  const Layout layout = subjects.precision == Precision::bf16 ? own_layout : Layout::plain;
  const float last = GENERATE(1 + 0x1p-8F, 1 + 0x3p-8F, -3.4e38F, not_a_number);
  const Tensor x = with_element(random_tensor(shape, 1), -1, last);
  const Expected expected = expect(x.to(DType::bf16));
  for (const auto& device : subjects.devices) {
    const auto y = run(*device, kernels::Cast{}, {{x, layout}}, {{shape, layout, DType::bf16}});
    CHECK(mismatch(y[0], expected, exact) == "");
    const auto back = run(*device, kernels::Cast{}, {{y[0], layout}}, {{shape, layout, dtype}});
    CHECK(mismatch(back[0], expected, exact) == "");
  }
}

TEST_CASE("Add adds, over either input or neither", "[add]") {
  const Subjects subjects(Differ::in_activations);
  const auto [dtype, shape, layout] = GENERATE(from_range(elementwise_types()));
  const auto over = GENERATE(input_if(false, 0), input_if(true, 0), input_if(true, 1));
  const float last = GENERATE(0.5F, not_a_number);
  const Tensor a = with_element(subjects.random(shape, 1), -1, last);
  const Tensor b = with_element(subjects.random(shape, 2), 0, last);
  const Expected sum = reference::add(expect(a), b);
  const std::vector<Input> inputs{{a, layout}, {b, layout}};
  const Output y{shape, layout, dtype, over};
  const std::vector<Input> wide_inputs{{a.to(DType::f64)}, {b.to(DType::f64)}};
  const Output wide_y{.shape = shape, .dtype = DType::f64, .over = over};
  INFO(to_string(shape));
  for (const auto& device : subjects.devices) {
    CHECK(mismatch(run(*device, kernels::Add{}, inputs, {y})[0], sum) == "");
    CHECK(mismatch(run(*device, kernels::Add{.relu = true}, inputs, {y})[0],
                   reference::relu(sum)) == "");
    CHECK(mismatch(run(*device, kernels::Add{}, wide_inputs, {wide_y})[0], sum, exact) == "");
  }
}

TEST_CASE("Multiply multiplies, over either input or neither", "[multiply]") {
  const Subjects subjects(Differ::in_activations);
  const auto [dtype, shape, layout] = GENERATE(from_range(elementwise_types()));
  const auto over = GENERATE(input_if(false, 0), input_if(true, 0), input_if(true, 1));
  const Tensor a = with_element(subjects.random(shape, 1), -1, not_a_number);
  const Tensor b = with_element(subjects.random(shape, 2), -1, 0);
  for (const auto& device : subjects.devices) {
    const auto y = run(*device, kernels::Multiply{}, {{a, layout}, {b, layout}},
                       {{shape, layout, dtype, over}});
    CHECK(mismatch(y[0], reference::multiply(a, b)) == "");
  }
}

TEST_CASE("SumAxis and Repeat work along any axis", "[add]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape = GENERATE(Shape{1, 1, 1}, Shape{1, 1, 37}, Shape{1, 64, 10}, Shape{3, 7, 16},
                               Shape{1, 5003, 3}, Shape{1, 131, 1031}, Shape{67, 45, 37},
                               Shape{301, 403, 1}, Shape{5, 1, 1});
  const float scale = GENERATE(1.0F, -0.3F);
  const Shape summed{shape[0], shape[2]};
  const Tensor x = with_element(subjects.random(shape, 1), -1, scale == 1 ? 0.5F : not_a_number);
  const Tensor dy = with_element(subjects.random(summed, 2), 0, scale == 1 ? 0.5F : not_a_number);
  const kernels::SumAxis sum{shape[2], scale};
  const kernels::Repeat repeat{shape[2], scale};
  // A bias has no batch dimension, nor has its gradient.
  const bool has_batch = subjects.precision != Precision::bf16 || GENERATE(true, false);
  CAPTURE(to_string(shape), scale, has_batch);
  for (const auto& device : subjects.devices) {
    CHECK(mismatch(run(*device, sum, {{x}}, {{.shape = summed, .has_batch = has_batch}})[0],
                   reference::sum_axis(sum, x, shape[1])) == "");
    CHECK(mismatch(run(*device, repeat, {{.value = dy, .has_batch = has_batch}}, {{shape}})[0],
                   reference::repeat(repeat, dy, shape[1])) == "");
  }
}

TEST_CASE("Transpose swaps any two axes", "[move]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape = GENERATE(Shape{9, 21}, Shape{2, 3, 1, 5, 4}, Shape{5, 33, 18, 37});
  const Tensor x = with_element(subjects.random(shape, 1), -2, not_a_number);
  for (int first = -shape.rank(); first < -1; ++first) {
    for (int second = first + 1; second < 0; ++second) {
      const kernels::Transpose spec{first, second};
      const Output y{shape.with(first, shape[second]).with(second, shape[first])};
      const Expected expected = reference::transpose(spec, x);
      CAPTURE(to_string(shape), first, second);
      for (const auto& device : subjects.devices)
        CHECK(mismatch(run(*device, spec, {{x}}, {y})[0], expected, exact) == "");
    }
  }
}

TEST_CASE("Slice cuts parts, which Concat joins and SliceBackward pads", "[move]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape = GENERATE(Shape{4, 5, 6}, Shape{41, 67, 39});
  const int axis = GENERATE(-3, -2, -1);
  const Tensor whole = with_element(subjects.random(shape, 1), -1, not_a_number);
  const std::vector<Range> ranges{{0, 1}, {1, 3}, {3, shape[axis]}};
  CAPTURE(to_string(shape), axis);
  for (const auto& device : subjects.devices) {
    std::vector<Input> parts;
    for (const Range range : ranges) {
      const Tensor part = reference::slice(whole, axis, range);
      parts.push_back({part});
      CHECK(run(*device, kernels::Slice{axis, range.begin}, {{whole}}, {{part.shape()}})[0].to(
                DType::f32) == part);
      const Tensor padded =
          run(*device, kernels::SliceBackward{axis, range.begin}, {{part}}, {{shape}})[0].to(
              DType::f32);
      for (const Range other : ranges) {
        const Tensor found = reference::slice(padded, axis, other);
        CHECK(found == (other == range ? part : Tensor(DType::f32, found.shape())));
      }
    }
    CHECK(run(*device, kernels::Concat{axis}, parts, {{shape}})[0].to(DType::f32) == whole);
  }
}

TEST_CASE("Embedding looks up rows, and its gradient adds up those of one id", "[embedding]") {
  const Subjects subjects(Differ::in_activations);
  const Shape table_shape = GENERATE(Shape{1, 1}, Shape{7, 16}, Shape{1009, 131});
  const Shape rows = GENERATE(Shape{1}, Shape{13, 64});
  Tensor ids(DType::i32, rows);
  // Squares repeat some ids and leave others out. The first is the table's last.
  std::int64_t row = 0;
  for (std::int32_t& id : ids.values<std::int32_t>()) {
    id = static_cast<std::int32_t>(table_shape[0] - 1 - row * row % table_shape[0]);
    ++row;
  }
  const Tensor table = subjects.random(table_shape, 1);
  const Tensor dy = subjects.random(rows.append(table_shape[1]), 2);
  const auto expected = reference::embed(ids, table, dy);
  for (const auto& device : subjects.devices) {
    const auto y = run(*device, kernels::Embedding{}, {{ids}, {table}}, {{dy.shape()}});
    CHECK(mismatch(y[0], expected.y, exact) == "");
    const auto dtable = run(*device, kernels::EmbeddingBackward{}, {{ids}, {dy}}, {{table_shape}});
    CHECK(mismatch(dtable[0], expected.dtable) == "");
  }
}

TEST_CASE("Smooth activations and their gradients are accurate for any argument", "[activation]") {
  const Subjects subjects(Differ::in_activations);
  using enum kernels::Activation;
  const auto function = GENERATE(gelu, gelu_tanh, tanh, sigmoid, silu);
  const bool in_place = GENERATE(false, true);
  const Tensor x = subjects.rounded(arguments());
  // Not even a derivative of 0 may hide a NaN.
  const Tensor dy = with_element(subjects.random(x.shape(), 2), -1, not_a_number);
  const Output output{.shape = x.shape(), .over = input_if(in_place, 0)};
  CAPTURE(function, in_place);
  for (const auto& device : subjects.devices) {
    const Tensor y = run(*device, kernels::Activate{function}, {{x}}, {output})[0];
    CHECK(mismatch(y, reference::activate(function, x)) == "");
    const Tensor& kept = kernels::derivative_from_result(function) ? y : x;
    const Tensor dx =
        run(*device, kernels::ActivateBackward{function}, {{dy}, {kept}}, {output})[0];
    CHECK(mismatch(dx, reference::activate_backward(function, dy, kept.to(DType::f32))) == "");
  }
}

TEST_CASE("ReLU and its gradient are exact", "[activation]") {
  const Subjects subjects(Differ::in_activations);
  const auto [dtype, shape, layout] = GENERATE(from_range(elementwise_types()));
  const bool in_place = GENERATE(false, true);
  const float last = GENERATE(-0.5F, 0.0F, 0.5F, not_a_number);
  // The first output is 0, which must not hide a NaN in its gradient.
  const Tensor x = with_element(with_element(subjects.random(shape, 1), 0, -1), -1, last);
  const Tensor dy = with_element(subjects.random(shape, 2), 0, last);
  const Output output{shape, layout, dtype, input_if(in_place, 0)};
  CAPTURE(in_place, last);
  for (const auto& device : subjects.devices) {
    const Tensor y = run(*device, kernels::Activate{}, {{x, layout}}, {output})[0];
    CHECK(mismatch(y, reference::relu(expect(x)), exact) == "");
    const Tensor dx =
        run(*device, kernels::ActivateBackward{}, {{dy, layout}, {y, layout}}, {output})[0];
    CHECK(mismatch(dx, reference::relu_backward(dy, y.to(DType::f32)), exact) == "");
  }
}

TEST_CASE("Dropout goes by the example's id and PyTorch's order of elements", "[dropout]") {
  const Subjects subjects(Differ::in_activations);
  const auto [dtype, shape, layout] = GENERATE(from_range(elementwise_types()));
  const kernels::Dropout spec{GENERATE(0.0F, 0.4F, 1.0F), Purpose::named("dropout")};
  const bool in_place = GENERATE(false, true);
  const StepSettings step{.seed = 0x123456789A, .epoch = 3};
  Tensor x = subjects.random(shape, 1);
  if (in_place) x = with_element(x, -1, not_a_number);
  std::vector<std::int64_t> numbers(shape[0]);
  std::ranges::generate(numbers, [id = std::int64_t{5}]() mutable { return id *= 97; });
  const Tensor ids({shape[0]}, numbers);
  const std::vector<Input> inputs{{x, layout}, {ids}, {to_operand(step)}};
  const Output y{shape, layout, dtype, input_if(in_place, 0)};
  const Expected expected = reference::dropout(spec, x, ids, step);
  CAPTURE(spec.probability, in_place);
  for (const auto& device : subjects.devices)
    CHECK(mismatch(run(*device, spec, inputs, {y})[0], expected) == "");
}

TEST_CASE("Max pooling sends each gradient to the first maximum", "[pool]") {
  const Subjects subjects(Differ::in_activations);
  using kernels::Window;
  const Shape shape = GENERATE(from_range(images()));
  const Window window = GENERATE(Window{2, 2, 0}, Window{3, 2, 1}, Window{3, 1, 0}, Window{1, 2, 0},
                                 Window{2, 3, 1}, Window{5, 2, 2}, Window{15, 4, 7});
  const kernels::MaxPool spec{window, GENERATE(false, true)};
  const Shape pooled = reference::slide(window, shape, shape[1]);
  const Tensor dy = subjects.random(pooled, 2);
  CAPTURE(to_string(shape), window.size, window.stride, window.padding, spec.relu);

  const auto check = [&](const Tensor& x) {
    const reference::Pooling expected = reference::max_pool(spec, x, dy);
    for (const auto& device : subjects.devices) {
      const auto forward =
          run(*device, spec, {{x, image}}, {{pooled, image}, {pooled, image, DType::u8}});
      CHECK(mismatch(forward[0], expected.y, exact) == "");
      const auto backward = run(*device, kernels::MaxPoolBackward{window},
                                {{dy, image}, {forward[1], image}}, {{shape, image}});
      CHECK(mismatch(backward[0], expected.dx) == "");
    }
  };
  check(with_element(subjects.random(shape, 1), 0, not_a_number));
  check(tied_tensor(shape, 1));
  // Not even now may the padding win.
  check(Tensor(shape, std::vector(shape.elements(), -infinity)));
}

TEST_CASE("Average pooling counts the padding as zeros", "[pool]") {
  const Subjects subjects(Differ::in_activations);
  using kernels::Window;
  const Shape shape = GENERATE(from_range(images()));
  const Window window = GENERATE(Window{2, 2, 0}, Window{3, 2, 1}, Window{3, 1, 0}, Window{2, 3, 1},
                                 Window{17, 4, 8});
  const Shape pooled = reference::slide(window, shape, shape[1]);
  const Tensor x = with_element(subjects.random(shape, 1), 0, not_a_number);
  const Tensor dy = with_element(subjects.random(pooled, 2), -1, not_a_number);
  const reference::Pooling expected = reference::average_pool(window, x, dy);
  CAPTURE(to_string(shape), window.size, window.stride, window.padding);
  for (const auto& device : subjects.devices) {
    const auto y = run(*device, kernels::AveragePool{window}, {{x, image}}, {{pooled, image}});
    CHECK(mismatch(y[0], expected.y) == "");
    const auto dx =
        run(*device, kernels::AveragePoolBackward{window}, {{dy, image}}, {{shape, image}});
    CHECK(mismatch(dx[0], expected.dx) == "");
  }
}

TEST_CASE("Global pooling takes each channel's mean", "[pool]") {
  const Subjects subjects(Differ::in_activations);
  const Shape shape = GENERATE(from_range(images()), Shape{2, 5, 1, 1});
  const std::int64_t pixels = shape[2] * shape[3];
  const float share = 1 / static_cast<float>(pixels);
  const Tensor x = with_element(subjects.random(shape, 1), -1, GENERATE(0.5F, not_a_number));
  const Tensor dy = subjects.random(shape.slice(0, 2), 2);
  INFO(to_string(shape));
  for (const auto& device : subjects.devices) {
    const auto y = run(*device, kernels::GlobalPool{}, {{x, image}}, {{dy.shape()}});
    CHECK(mismatch(y[0], reference::sum_axis({1, share}, x, pixels)) == "");
    const auto dx = run(*device, kernels::GlobalPoolBackward{}, {{dy}}, {{shape, image}});
    CHECK(mismatch(dx[0], reference::repeat({1, share}, dy, pixels)) == "");
  }
}

}  // namespace lockstep::test
