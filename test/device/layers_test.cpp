// Streams, sums of two arrays, and random numbers.
#include <algorithm>
#include <cstdint>
#include <vector>

#include <lockstep/core/random.hpp>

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

TEST_CASE("Add adds, over either input or neither", "[add]") {
  const Subjects subjects(Differ::not_at_all);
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
    CHECK(mismatch(run(*device, kernels::Add{}, wide_inputs, {wide_y})[0], sum, exact) == "");
  }
}

TEST_CASE("Uniform draws by the example's id", "[dropout]") {
  const Subjects subjects(Differ::not_at_all);
  const std::int64_t size = GENERATE(1, 7, 16, 15013);
  const kernels::Uniform spec{Purpose::named("noise")};
  const StepSettings step{.seed = 0x123456789A, .epoch = 3};
  const std::vector<std::int64_t> ids{485, 0, 0x1234567890};
  std::vector<float> numbers;
  for (const std::int64_t id : ids) {
    const Random random(step.seed, spec.purpose, step.epoch, id);
    for (std::int64_t at = 0; at < size; ++at) numbers.push_back(random.uniform(at));
  }
  const Tensor y({3, size}, numbers);
  for (const auto& device : subjects.devices)
    CHECK(run(*device, spec, {{Tensor({3}, ids)}, {to_operand(step)}}, {{y.shape()}})[0] == y);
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

}  // namespace lockstep::test
