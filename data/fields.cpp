#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace lockstep::data {
namespace {

/// Makes the array f32 or i32, and describes it.
Field adopt(const std::string& name, Tensor& array) {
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

class Arrays final : public Source {
 public:
  explicit Arrays(std::vector<std::pair<std::string, Tensor>> arrays) {
    for (auto& [name, array] : arrays) {
      fields_.push_back(adopt(name, array));
      fingerprint_ = hash_bytes(array.bytes(), fingerprint_);
      const std::int64_t examples = arrays_.emplace_back(std::move(array)).shape()[0];
      if (examples == size()) continue;
      reject("the array \"{}\" has {}, but \"{}\" has {}. Check that the two belong together.",
             fields_[0].name, plural(size(), "example"), name, examples);
    }
  }

  std::string name() const override { return "the data set"; }
  std::int64_t size() const override { return arrays_[0].shape()[0]; }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override { return fingerprint_; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    if (key.id < 0 || key.id >= size()) fail("{} has no example {}", name(), key.id);
    for (std::size_t index = 0; index < fields_.size(); ++index) {
      const std::size_t bytes = fields_[index].bytes();
      std::memcpy(to[index], &arrays_[index].bytes()[key.id * bytes], bytes);
    }
  }

 private:
  std::vector<Field> fields_;
  std::vector<Tensor> arrays_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace

Dataset from_fields(std::vector<std::pair<std::string, Tensor>> arrays) {
  if (arrays.empty()) reject("a data set needs at least one array");
  return std::make_shared<Arrays>(std::move(arrays));
}

}  // namespace lockstep::data
