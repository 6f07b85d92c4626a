#include "data/array_source.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/labels.hpp"

namespace lockstep::data {
namespace {

void check_not_empty(const NamedArray& inputs) {
  const Shape& shape = inputs.values.shape();
  if (shape.elements() == 0) {
    reject("{} holds no examples: its shape is {}.", inputs.name, to_string(shape));
  }
}

void check_has_features(const NamedArray& inputs) {
  if (inputs.values.shape().rank() < 2) {
    reject(
        "{} has the shape {}, like labels. Give the inputs with --data; a single feature needs the "
        "shape [N, 1].",
        inputs.name, to_string(inputs.values.shape()));
  }
}

void check_pair(const NamedArray& inputs, const NamedArray& labels) {
  const Shape& x = inputs.values.shape();
  const Shape& y = labels.values.shape();
  if (y.rank() > x.rank() && y.elements() > x.elements()) {
    reject("--data and --labels seem to be swapped: {} has the shape {}, and {} has {}.",
           inputs.name, to_string(x), labels.name, to_string(y));
  }
  check_has_features(inputs);
  if (y.rank() > 0 && y[0] != x[0]) {
    reject("{} has {}, but {} has {}. Check that the two belong together.", inputs.name,
           plural(x[0], "example"), labels.name, plural(y[0], "label"));
  }
}

/// Reorders each example from [H, W, C] to [C, H, W] in place, so that no second copy is needed.
void move_channels_first(Tensor& images) {
  const std::size_t size = size_of(images.dtype());
  const std::size_t pixel = images.shape()[3] * size;
  std::vector<std::byte> image(images.bytes().size() / images.shape()[0]);
  std::byte* const end = images.bytes().data() + images.bytes().size();
  for (std::byte* to = images.bytes().data(); to != end;) {
    std::memcpy(image.data(), to, image.size());
    for (std::size_t channel = 0; channel < pixel; channel += size) {
      for (std::size_t from = channel; from < image.size(); from += pixel) {
        to = std::copy_n(&image[from], size, to);
      }
    }
  }
}

/// Holds inputs no wider than they came, and makes floats of them as they are read.
class ArraySource final : public Source {
 public:
  ArraySource(NamedArray inputs, std::optional<Labels> labels)
      : name_(std::move(inputs.name)),
        inputs_(std::move(inputs.values)),
        labels_(std::move(labels)),
        fields_{{"input", DType::f32, example_shape(inputs_.shape())}},
        elements_(fields_[0].shape.elements()) {
    if (labels_) fields_.push_back(labels_->field);
    if (size_of(inputs_.dtype()) > sizeof(float)) inputs_ = inputs_.to(DType::f32);
    if (has_channels_last(inputs_.shape())) move_channels_first(inputs_);
  }

  std::string name() const override { return name_; }
  std::int64_t size() const override { return inputs_.shape()[0]; }
  const std::vector<Field>& fields() const override { return fields_; }

  std::uint64_t fingerprint() const override {
    return hash_bytes(inputs_.bytes(), labels_ ? hash_bytes(labels_->rows.bytes()) : 0);
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    read_input(key.id, static_cast<float*>(to[0]));
    if (labels_) read_label(key, to[1]);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    if (!labels_) return read_input(key.id, static_cast<float*>(to));
    check_id(key.id);
    labels_->read(key.id, to);
  }

  /// Throws for the first bad example.
  void check_all() const {
    std::vector<float> input(elements_);
    std::vector<std::byte> label(fields_.back().bytes());
    for (std::int64_t id = 0; id < size(); ++id) {
      if (is_floating(inputs_.dtype())) read_input(id, input.data());
      if (labels_) labels_->read(id, label.data());
    }
  }

 private:
  void check_id(std::int64_t id) const {
    if (id < 0 || id >= size()) fail("{} has no example {}", name_, id);
  }

  void read_input(std::int64_t id, float* to) const {
    check_id(id);
    const DType stored = inputs_.dtype();
    const std::span<float> input(to, elements_);
    to_floats(&inputs_.bytes()[id * elements_ * size_of(stored)], stored, input);
    try {
      if (is_floating(stored)) check_finite(input);
    } catch (const InputError& error) {
      throw BadExample(fmt::format("{}, example {}: {}", name_, id, error.what()));
    }
  }

  std::string name_;
  Tensor inputs_;
  std::optional<Labels> labels_;
  std::vector<Field> fields_;
  /// Of one input.
  std::int64_t elements_;
};

std::shared_ptr<ArraySource> make_source(NamedArray inputs, const std::optional<NamedArray>& labels,
                                         const OpenOptions& options) {
  check_not_empty(inputs);
  if (!labels) {
    check_has_features(inputs);
    return std::make_shared<ArraySource>(std::move(inputs), std::nullopt);
  }
  check_pair(inputs, *labels);
  return std::make_shared<ArraySource>(std::move(inputs),
                                       to_labels(labels->values, labels->name, options));
}

}  // namespace

bool has_channels_last(const Shape& shape) {
  const auto is_channel_count = [](std::int64_t size) {
    return size == 1 || size == 3 || size == 4;
  };
  return shape.rank() == 4 && is_channel_count(shape[3]) && !is_channel_count(shape[1]);
}

Shape example_shape(const Shape& shape) {
  if (has_channels_last(shape)) return {shape[3], shape[1], shape[2]};
  return shape.rank() == 3 ? shape.with(0, 1) : shape.slice(1, shape.rank());
}

void to_floats(const std::byte* from, DType dtype, std::span<float> to) {
  if (dtype != DType::u8) return convert(from, dtype, to.data(), DType::f32, std::ssize(to));
  // For every byte this has the bits of value / 255, as value * (1 / 255) has not, and it is
  // quicker than dividing.
  for (std::size_t i = 0; i < to.size(); ++i) {
    to[i] = static_cast<float>(std::to_integer<int>(from[i]) * 3) * (1.0F / 765);
  }
}

void check_finite(std::span<const float> input) {
  const auto is_bad = [](float x) { return !std::isfinite(x); };
  // Counting has no early exit, so it is vectorized.
  if (std::ranges::count_if(input, is_bad) == 0) return;
  const auto bad = std::ranges::find_if(input, is_bad);
  reject("element {} is {} as an f32. Fill it in, or remove the example.", bad - input.begin(),
         *bad);
}

Dataset array_source(NamedArray inputs, const std::optional<NamedArray>& labels,
                     const OpenOptions& options) {
  return make_source(std::move(inputs), labels, options);
}

Dataset from_tensors(Tensor inputs, Tensor labels, std::int64_t classes) {
  return from_tensors(std::move(inputs), std::move(labels), LabelOptions{.classes = classes});
}

Dataset from_tensors(Tensor inputs, Tensor labels, const LabelOptions& options) {
  const auto source = make_source({"the input tensor", std::move(inputs)},
                                  NamedArray{"the label tensor", std::move(labels)},
                                  {.classes = options.classes,
                                   .targets = options.targets,
                                   .unit_targets = options.unit_targets});
  source->check_all();
  return source;
}

}  // namespace lockstep::data
