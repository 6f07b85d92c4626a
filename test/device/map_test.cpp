// Maps: each instruction's arithmetic, and how programs read and write their operands.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "device/bound_kernel.hpp"
#include "device/map_reference.hpp"
#include "device/primitive_reference.hpp"
#include "device/subjects.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using kernels::Opcode;

/// Appends an instruction, and returns its index.
int emit(kernels::Map& map, Opcode opcode, int a = -1, int b = -1, int c = -1) {
  map.code.push_back({opcode, {a, b, c}});
  return static_cast<int>(map.code.size()) - 1;
}

int emit_constant(kernels::Map& map, float value) {
  map.code.push_back({.opcode = Opcode::constant, .immediate = std::bit_cast<std::int32_t>(value)});
  return static_cast<int>(map.code.size()) - 1;
}

/// The start of a program, in which an input's index is also that of its load.
kernels::Map loading(int inputs) {
  kernels::Map map;
  for (int input = 0; input < inputs; ++input)
    map.code.push_back({.opcode = Opcode::load, .immediate = input});
  return map;
}

/// Runs one instruction, which takes `inputs` as its arguments.
Tensor run_instruction(Device& device, Opcode opcode, const std::vector<Input>& inputs,
                       DType result = DType::f32) {
  kernels::Map map = loading(static_cast<int>(inputs.size()));
  map.results = {emit(map, opcode, 0, inputs.size() > 1 ? 1 : -1, inputs.size() > 2 ? 2 : -1)};
  return run(device, map, inputs, {{.shape = inputs[0].value.shape(), .dtype = result}})[0];
}

/// Dense where functions bend, then every order of magnitude, and a NaN.
Tensor finite_arguments(const std::vector<float>& more = {}) {
  std::vector<float> values = more;
  values.insert(values.end(), {0, not_a_number, 0.5F, 1.5F, 2.5F, -0.5F, -1.5F, 0x1p23F - 0.5F});
  for (int step = -10000; step <= 10000; ++step) values.push_back(static_cast<float>(step) / 503);
  for (int step = -125 * 16; step < 128 * 16; ++step) {
    const float size = std::exp2(static_cast<float>(step) / 16);
    values.insert(values.end(), {size, -size});
  }
  return {{std::ssize(values)}, values};
}

/// Two operands that have each pair of the values.
template <class T>
std::vector<Input> all_pairs(const std::vector<T>& values) {
  const std::int64_t count = std::ssize(values);
  return {{reference::broadcast({{count, 1}, values}, {count, count})},
          {reference::broadcast({{1, count}, values}, {count, count})}};
}

/// `factor` times `a`, plus `b`.
Expected scaled_plus(double factor, const Tensor& a, const Tensor& b) {
  Expected y = expect(a);
  for (Sum& element : y) element = term(factor * element.value);
  return reference::add(y, b);
}

}  // namespace

TEST_CASE("Each function of one float is accurate for any argument", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  const auto check = [&](Opcode opcode, const Tensor& x, DType result = DType::f32) {
    const Expected y = reference::on_floats(opcode, x, x);
    INFO("instruction " << static_cast<int>(opcode));
    for (const auto& device : subjects.devices)
      CHECK(mismatch(run_instruction(*device, opcode, {{x}}, result), y) == "");
  };
  using enum Opcode;
  const Tensor any = finite_arguments({infinity, -infinity});
  for (const Opcode opcode :
       {abs, floor, round, sqrt, exp, expm1, log, log1p, sin, cos, erf, tanh, sigmoid, relu})
    check(opcode, any);
  check(to_integer, any, DType::i32);
  for (const Opcode opcode : {gelu, gelu_tanh, silu}) check(opcode, finite_arguments());
}

TEST_CASE("The activations' gradients are accurate for any argument", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  const Tensor x = finite_arguments();
  // Only ReLU's derivative of 0 hides a NaN, as in PyTorch.
  const Tensor dy = with_element(random_tensor(x.shape(), 2), -1, not_a_number);
  using enum Opcode;
  for (const Opcode opcode : {relu_backward, gelu_backward, gelu_tanh_backward, silu_backward}) {
    const Expected dx = reference::on_floats(opcode, dy, x);
    INFO("instruction " << static_cast<int>(opcode));
    for (const auto& device : subjects.devices)
      CHECK(mismatch(run_instruction(*device, opcode, {{dy}, {x}}), dx) == "");
  }
}

TEST_CASE("Each function of two floats treats zeros, infinities and NaNs as C does", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  const auto inputs = all_pairs<float>({0, -0.0F, 1, -1, 2, -2, 3, -3, 0.5F, -0.3F, 7.7F, -13.1F,
                                        1e-9F, 1e10F, -1e25F, infinity, -infinity, not_a_number});
  const auto check = [&](Opcode opcode, DType result) {
    const Expected y = reference::on_floats(opcode, inputs[0].value, inputs[1].value);
    INFO("instruction " << static_cast<int>(opcode));
    for (const auto& device : subjects.devices)
      CHECK(mismatch(run_instruction(*device, opcode, inputs, result), y) == "");
  };
  using enum Opcode;
  for (const Opcode opcode :
       {add, subtract, multiply, divide, minimum, maximum, pow, atan2, remainder})
    check(opcode, DType::f32);
  for (const Opcode opcode : {equal, less, less_or_equal}) check(opcode, DType::u8);
}

TEST_CASE("Integers wrap around, divide downwards and select", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  // As floats, these are denormals and NaNs, whose bits a device must keep.
  const auto inputs = all_pairs<std::int32_t>(
      {0, 1, -1, 2, -2, 7, -7, 46341, 0x1000001, 0x7FA00000, INT32_MAX, INT32_MIN});
  const Tensor& a = inputs[0].value;
  const Tensor& b = inputs[1].value;
  Tensor a_or_b = a;
  std::ranges::transform(a.values<std::int32_t>(), b.values<std::int32_t>(),
                         a_or_b.values<std::int32_t>().begin(),
                         [](std::int32_t x, std::int32_t y) { return x != 0 ? x : y; });
  using enum Opcode;
  for (const auto& device : subjects.devices) {
    for (const Opcode opcode : {integer_add, integer_subtract, integer_multiply,
                                integer_floor_divide, integer_equal, integer_less}) {
      INFO("instruction " << static_cast<int>(opcode));
      CHECK(mismatch(run_instruction(*device, opcode, inputs, DType::i32),
                     reference::on_integers(opcode, a, b)) == "");
    }
    CHECK(mismatch(run_instruction(*device, to_float, {{a}}),
                   reference::on_integers(to_float, a, a)) == "");
    CHECK(run_instruction(*device, select, {{a}, {a}, {b}}, DType::i32) == a_or_b);
  }
}

TEST_CASE("A map converts what it loads and stores, and rounds bf16 to even", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  const Shape shape{GENERATE(1, 7, 4096, 5003)};
  const float last = GENERATE(1 + 0x1p-8F, 1 + 0x3p-8F, -3.4e38F, not_a_number);
  const Tensor floats = with_element(random_tensor(shape, 1), -1, last);
  const Tensor bytes = random_integers(shape, 2, {0, 256}).to(DType::u8);
  kernels::Map copy = loading(1);
  copy.results = {0};
  const auto check = [&](const Tensor& x, DType dtype) {
    CAPTURE(shape[0], last, to_string(x.dtype()), to_string(dtype));
    for (const auto& device : subjects.devices) {
      const Tensor y = run(*device, copy, {{x}}, {{.shape = shape, .dtype = dtype}})[0];
      CHECK(mismatch(y, expect(x.to(dtype)), exact) == "");
    }
  };
  for (const DType dtype : {DType::bf16, DType::f64}) {
    check(floats, dtype);
    check(floats.to(dtype), DType::f32);
  }
  check(bytes, DType::i32);
  check(bytes.to(DType::i32), DType::u8);
}

TEST_CASE("A map repeats an input along any axes, from either layout into either", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  const Shape shape = GENERATE(Shape{2, 3, 5}, Shape{3, 8, 100}, Shape{5, 37, 6, 9});
  const Layout from = GENERATE(Layout::plain, image);
  const Layout to = GENERATE(Layout::plain, image);
  kernels::Map map = loading(2);
  map.results = {emit(map, Opcode::subtract, 0, 1)};
  const Tensor whole = random_tensor(shape, 1);
  for (int repeated = 0; repeated < 1 << shape.rank(); ++repeated) {
    Shape own = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if ((repeated >> axis & 1) != 0) own = own.with(axis, 1);
    }
    const Tensor part = random_tensor(own, 2).to(repeated % 3 == 1 ? DType::bf16 : DType::f32);
    const Expected y = scaled_plus(-1, reference::broadcast(part, shape), whole);
    CAPTURE(to_string(shape), to_string(own), from, to);
    for (const auto& device : subjects.devices)
      CHECK(mismatch(run(*device, map, {{whole, to}, {part, from}}, {{shape, to}})[0], y) == "");
  }
}

TEST_CASE("A map may write over an input that it has yet to read", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  const Shape shape{GENERATE(3, 2048, 70001)};
  const Tensor a = random_tensor(shape, 1);
  const Tensor b = random_tensor(shape, 2);
  kernels::Map map = loading(2);
  const int sum = emit(map, Opcode::add, 0, 1);
  const int three = emit_constant(map, 3);
  const int mixed = emit(map, Opcode::add, emit(map, Opcode::multiply, three, 0), 1);
  map.results = {sum, mixed, 0, three, sum};
  std::vector<Output> outputs(map.results.size(), {shape});
  outputs[0].over = 0;
  outputs[1].over = 1;
  CAPTURE(shape[0]);
  for (const auto& device : subjects.devices) {
    const auto y = run(*device, map, {{a}, {b}}, outputs);
    CHECK(mismatch(y[0], scaled_plus(1, a, b)) == "");
    CHECK(mismatch(y[1], scaled_plus(3, a, b)) == "");
    CHECK(y[2] == a);
    CHECK(mismatch(y[3], Expected(shape[0], {3})) == "");
    CHECK(y[4] == y[0]);
  }
}

TEST_CASE("A map holds as many results at once as its longest program has", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  const int held = GENERATE(2, 4, 5, 6, 15, 16, 17, 18, (kernels::most_instructions + 1) / 2);
  const Tensor x = random_tensor({4099}, 1);
  // The first result is x, and each next is twice the last. All are then subtracted from the last.
  kernels::Map map = loading(1);
  for (int next = 1; next < held; ++next) emit(map, Opcode::add, next - 1, next - 1);
  int rest = held - 1;
  for (int earlier = held - 2; earlier >= 0; --earlier)
    rest = emit(map, Opcode::subtract, rest, earlier);
  map.results = {rest};
  CAPTURE(held);
  for (const auto& device : subjects.devices)
    CHECK(run(*device, map, {{x}}, {{x.shape()}})[0] == x);
}

TEST_CASE("A map takes as many operands as the limit says", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  const int count = GENERATE(1, 8, kernels::most_map_operands - 1);
  const Shape shape{2500};
  std::vector<Input> inputs;
  Expected y(shape[0]);
  kernels::Map map = loading(count);
  int sum = emit_constant(map, 0);
  for (int input = 0; input < count; ++input) {
    inputs.push_back({random_tensor(shape, input)});
    y = reference::add(y, inputs.back().value);
    sum = emit(map, Opcode::add, input, sum);
  }
  map.results.assign(kernels::most_map_operands - count, sum);
  for (const auto& device : subjects.devices) {
    for (const Tensor& found : run(*device, map, inputs, {map.results.size(), Output{shape}}))
      CHECK(mismatch(found, y) == "");
  }
}

TEST_CASE("A map's operands need no alignment", "[map]") {
  const Subjects subjects(Differ::not_at_all);
  constexpr std::int64_t count = 4100;
  const Tensor before = random_tensor({2 * count + 8}, 1);
  const auto [from, to] = GENERATE(std::pair{1, count + 4}, std::pair{0, count + 3});
  Tensor expected = before;
  std::ranges::transform(before.values<float>().subspan(from, count), &expected.values<float>()[to],
                         [](float value) { return 2 * value; });
  kernels::Map map = loading(1);
  map.results = {emit(map, Opcode::add, 0, 0)};
  for (const auto& device : subjects.devices) {
    const auto stream = device->make_stream();
    const Buffer memory = device->allocate(before.bytes().size());
    const TensorType type{.shape = {count}};
    const BoundKernel kernel(*device, map, {{type, memory.as<float>() + from}},
                             {{type, memory.as<float>() + to}});
    Tensor after(DType::f32, before.shape());
    stream->copy(memory.data(), before.bytes().data(), memory.bytes());
    kernel.run(*stream);
    stream->copy(after.bytes().data(), memory.data(), memory.bytes());
    stream->synchronize();
    CHECK(after == expected);
  }
}

}  // namespace lockstep::test
