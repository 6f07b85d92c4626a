#include <algorithm>
#include <cstring>
#include <utility>

#include <lockstep/core/random.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "data/sampling/fingerprint.hpp"

namespace lockstep::data {
namespace {

// The pool is small, so that a benchmark measures the model's memory and not the data's.
constexpr std::size_t pool_bytes = 16U << 20U;
constexpr std::size_t least_examples = 8;
constexpr std::size_t most_examples = 256;

std::int64_t pool_size(const std::vector<Field>& fields) {
  std::size_t bytes = 0;
  for (const Field& field : fields) bytes += field.bytes();
  if (bytes == 0) reject("synthetic data needs a field with at least one element");
  return static_cast<std::int64_t>(std::clamp(pool_bytes / bytes, least_examples, most_examples));
}

/// Sets each value to `make(bits)`.
template <class T, class Make>
void fill(std::span<T> values, const Random& random, Make make) {
  RandomBlock block{};
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (i % 4 == 0) block = random.block(i / 4);
    values[i] = make(block.word[i % 4]);
  }
}

Tensor draw(const Field& field, std::int64_t examples, const Random& random) {
  if (field.dtype != DType::f32 && (field.dtype != DType::i32 || field.classes < 1)) {
    reject("synthetic data cannot fill \"{}\": a field must be f32, or i32 with a class count",
           field.name);
  }
  Tensor pool(field.dtype, field.shape.prepend(examples));
  if (field.dtype == DType::f32) {
    fill(pool.values<float>(), random, Random::to_uniform);
  } else {
    fill(pool.values<std::int32_t>(), random, [&](std::uint64_t bits) {
      return static_cast<std::int32_t>(bits * static_cast<std::uint64_t>(field.classes) >> 32U);
    });
  }
  return pool;
}

class Synthetic final : public Source {
 public:
  Synthetic(std::vector<Field> fields, std::uint64_t seed)
      : fields_(std::move(fields)), seed_(seed), pool_size_(pool_size(fields_)) {
    for (const Field& field : fields_) {
      const Purpose purpose = Purpose::named(fmt::format("synthetic {}", pools_.size()));
      pools_.push_back(draw(field, pool_size_, Random(seed, purpose)));
    }
  }

  std::string name() const override { return "synthetic"; }
  std::int64_t size() const override { return endless; }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override { return fingerprint_of("synthetic", seed_); }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    const std::size_t example = static_cast<std::size_t>(key.id) % pool_size_;
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      const std::size_t bytes = fields_[i].bytes();
      if (bytes > 0) std::memcpy(to[i], &pools_[i].bytes()[example * bytes], bytes);
    }
  }

 private:
  std::vector<Field> fields_;
  std::uint64_t seed_;
  std::int64_t pool_size_;
  /// A tensor per field.
  std::vector<Tensor> pools_;
};

}  // namespace

Dataset synthetic(std::vector<Field> fields, std::uint64_t seed) {
  return std::make_shared<Synthetic>(std::move(fields), seed);
}

}  // namespace lockstep::data
