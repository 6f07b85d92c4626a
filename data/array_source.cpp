#include "data/array_source.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/files/record.hpp"
#include "data/labels.hpp"

namespace lockstep::data {
namespace {

void check_not_empty(const ArrayInputs& inputs) {
  const Shape& shape = inputs.shape;
  if (shape.elements() == 0) {
    reject("{} holds no examples: its shape is {}.", inputs.name, to_string(shape));
  }
}

void check_has_features(const ArrayInputs& inputs) {
  if (inputs.shape.rank() < 2) {
    reject(
        "{} has the shape {}, like labels. Give the inputs with --data; a single feature needs the "
        "shape [N, 1].",
        inputs.name, to_string(inputs.shape));
  }
}

void check_pair(const ArrayInputs& inputs, const NamedArray& labels) {
  const Shape& x = inputs.shape;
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

/// Makes floats of the inputs as they are read.
class ArraySource final : public Source {
 public:
  ArraySource(ArrayInputs inputs, std::optional<Labels> labels)
      : inputs_(std::move(inputs)),
        labels_(std::move(labels)),
        fields_{{"input", DType::f32, example_shape(inputs_.shape)}} {
    if (labels_) fields_.push_back(labels_->field);
  }

  std::string name() const override { return inputs_.name; }
  std::int64_t size() const override { return inputs_.shape[0]; }
  const std::vector<Field>& fields() const override { return fields_; }

  std::uint64_t fingerprint() const override {
    return labels_ ? hash_bytes(labels_->rows.bytes(), inputs_.fingerprint) : inputs_.fingerprint;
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
    std::vector<float> input(fields_[0].shape.elements());
    std::vector<std::byte> label(fields_.back().bytes());
    for (std::int64_t id = 0; id < size(); ++id) {
      if (is_floating(inputs_.dtype)) read_input(id, input.data());
      if (labels_) labels_->read(id, label.data());
    }
  }

 private:
  void check_id(std::int64_t id) const {
    if (id < 0 || id >= size()) fail("{} has no example {}", name(), id);
  }

  void read_input(std::int64_t id, float* to) const {
    check_id(id);
    using Kind = RecordInput::Kind;
    try {
      write_array({inputs_.interleaved ? Kind::interleaved : Kind::array, inputs_.row(id),
                   inputs_.dtype, fields_[0].shape},
                  to);
    } catch (const InputError& error) {
      throw BadExample(fmt::format("{}, example {}: {}", name(), id, error.what()));
    }
  }

  ArrayInputs inputs_;
  std::optional<Labels> labels_;
  std::vector<Field> fields_;
};

std::shared_ptr<ArraySource> make_source(ArrayInputs inputs,
                                         const std::optional<NamedArray>& labels,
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

ArrayInputs in_memory(NamedArray array) {
  const auto values = std::make_shared<Tensor>(std::move(array.values));
  const Shape shape = values->shape();
  if (size_of(values->dtype()) > sizeof(float)) *values = values->to(DType::f32);
  if (has_channels_last(shape) && shape.elements() > 0) move_channels_first(*values);
  return {.name = std::move(array.name),
          .dtype = values->dtype(),
          .shape = shape,
          .fingerprint = hash_bytes(values->bytes()),
          .row = [values](std::int64_t id) {
            const std::size_t bytes = values->bytes().size() / values->shape()[0];
            return values->bytes().subspan(id * bytes, bytes);
          }};
}

Dataset array_source(ArrayInputs inputs, const std::optional<NamedArray>& labels,
                     const OpenOptions& options) {
  return make_source(std::move(inputs), labels, options);
}

Dataset from_tensors(Tensor inputs, Tensor labels, std::int64_t classes) {
  return from_tensors(std::move(inputs), std::move(labels), LabelOptions{.classes = classes});
}

Dataset from_tensors(Tensor inputs, Tensor labels, const LabelOptions& options) {
  const auto source = make_source(in_memory({"the input tensor", std::move(inputs)}),
                                  NamedArray{"the label tensor", std::move(labels)},
                                  {.classes = options.classes,
                                   .targets = options.targets,
                                   .unit_targets = options.unit_targets});
  source->check_all();
  return source;
}

}  // namespace lockstep::data
