// Data sets that are one tensor in memory for each field: a program's own arrays, and the pool of
// random examples that synthetic data repeats.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include <lockstep/core/random.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>
#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"

namespace lockstep::data {
namespace {

/// Converts the array to f32 or i32, and returns the field that describes it.
Field convert_to_field(const std::string& name, Tensor& array) {
  const Shape shape = array.shape();
  if (shape.rank() == 0 || shape.elements() == 0) {
    reject("the array \"{}\" holds no examples: its shape is {}.", name, to_string(shape));
  }
  Field field{name, is_floating(array.dtype()) ? DType::f32 : DType::i32,
              shape.slice(1, shape.rank())};
  try {
    if (array.dtype() != field.dtype) array = array.to(field.dtype);
  } catch (const InputError& error) {
    reject("the array \"{}\": {}", name, error.what());
  }
  if (field.dtype == DType::i32) {
    field.classes = std::max(std::ranges::max(array.values<std::int32_t>()), -1) + std::int64_t{1};
    return field;
  }
  const std::span<const float> values = array.values<float>();
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (bad != values.end()) {
    reject("the array \"{}\" has {} in example {}. Use finite numbers.", name, *bad,
           (bad - values.begin()) / field.shape.elements());
  }
  return field;
}

/// A source with one tensor for each field, whose first dimension counts examples.
class TensorSource : public Source {
 public:
  const std::vector<Field>& fields() const override { return fields_; }

 protected:
  void copy_row(std::size_t row, std::span<void* const> to) const {
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      const std::size_t bytes = fields_[i].bytes();
      if (bytes > 0) std::memcpy(to[i], &tensors_[i].bytes()[row * bytes], bytes);
    }
  }

  std::vector<Field> fields_;
  std::vector<Tensor> tensors_;
};

class NamedTensors final : public TensorSource {
 public:
  explicit NamedTensors(std::vector<std::pair<std::string, Tensor>> arrays) {
    for (auto& [name, array] : arrays) {
      fields_.push_back(convert_to_field(name, array));
      fingerprint_ = hash_bytes(array.bytes(), fingerprint_);
      const std::int64_t examples = tensors_.emplace_back(std::move(array)).shape()[0];
      if (examples == size()) continue;
      reject("the array \"{}\" has {}, but \"{}\" has {}. Check that the two belong together.",
             fields_[0].name, plural(size(), "example"), name, examples);
    }
  }

  std::string name() const override { return "the data set"; }
  std::int64_t size() const override { return tensors_[0].shape()[0]; }
  std::uint64_t fingerprint() const override { return fingerprint_; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    if (key.id < 0 || key.id >= size()) fail("{} has no example {}", name(), key.id);
    copy_row(key.id, to);
  }

 private:
  std::uint64_t fingerprint_ = 0;
};

// The pool is small, so that a benchmark measures the model's memory and not the data's.
constexpr std::size_t pool_bytes = 16U << 20U;
constexpr std::size_t least_pooled = 8;
constexpr std::size_t most_pooled = 256;

std::int64_t pool_size(const std::vector<Field>& fields) {
  std::size_t bytes = 0;
  for (const Field& field : fields) bytes += field.bytes();
  if (bytes == 0) reject("synthetic data needs a field with at least one element");
  return static_cast<std::int64_t>(std::clamp(pool_bytes / bytes, least_pooled, most_pooled));
}

/// Sets each value to `make(bits)`.
template <class T, class Make>
void fill_random(std::span<T> values, const Random& random, Make make) {
  RandomBlock block{};
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (i % 4 == 0) block = random.block(i / 4);
    values[i] = make(block.word[i % 4]);
  }
}

Tensor draw_pool(const Field& field, std::int64_t examples, const Random& random) {
  if (field.dtype != DType::f32 && (field.dtype != DType::i32 || field.classes < 1)) {
    reject("synthetic data cannot fill \"{}\": a field must be f32, or i32 with a class count",
           field.name);
  }
  Tensor pool(field.dtype, field.shape.prepend(examples));
  if (field.dtype == DType::f32) {
    fill_random(pool.values<float>(), random, Random::to_uniform);
  } else {
    fill_random(pool.values<std::int32_t>(), random, [&](std::uint64_t bits) {
      return static_cast<std::int32_t>(bits * static_cast<std::uint64_t>(field.classes) >> 32U);
    });
  }
  return pool;
}

class Synthetic final : public TensorSource {
 public:
  Synthetic(std::vector<Field> fields, std::uint64_t seed)
      : seed_(seed), pool_size_(pool_size(fields)) {
    fields_ = std::move(fields);
    for (const Field& field : fields_) {
      const Purpose purpose = Purpose::named(fmt::format("synthetic {}", tensors_.size()));
      tensors_.push_back(draw_pool(field, pool_size_, Random(seed, purpose)));
    }
  }

  std::string name() const override { return "synthetic"; }
  std::int64_t size() const override { return endless; }
  std::uint64_t fingerprint() const override { return fingerprint_of("synthetic", seed_); }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    copy_row(static_cast<std::size_t>(key.id) % pool_size_, to);
  }

 private:
  std::uint64_t seed_;
  std::int64_t pool_size_;
};

}  // namespace

Dataset from_fields(std::vector<std::pair<std::string, Tensor>> arrays) {
  if (arrays.empty()) reject("a data set needs at least one array");
  return std::make_shared<NamedTensors>(std::move(arrays));
}

Dataset synthetic(std::vector<Field> fields, std::uint64_t seed) {
  return std::make_shared<Synthetic>(std::move(fields), seed);
}

}  // namespace lockstep::data
