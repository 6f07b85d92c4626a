#include "data/array_source.hpp"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/labels.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

/// A data set's sample of values has at most so many examples and bytes, but one of each file.
constexpr std::int64_t sample_examples = 256;
constexpr std::int64_t sample_bytes = 4 << 20;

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

ValueRange sample_values(const ArrayInputs& inputs, std::int64_t files) {
  const std::int64_t examples = inputs.shape[0];
  const auto row_bytes =
      static_cast<std::int64_t>(size_of(inputs.dtype)) * (inputs.shape.elements() / examples);
  const std::int64_t count = std::clamp<std::int64_t>(
      std::min(sample_examples, sample_bytes / row_bytes) / files, 1, examples);
  ValueRange range;
  for (std::int64_t i = 0; i < count; ++i) {
    range.add(inputs.row(examples * i / count), inputs.row_type());
  }
  return range;
}

/// Reorders each example in place, so that no second copy is needed.
void move_each_channels_first(Tensor& images, std::int64_t channels) {
  std::vector<std::byte> image(images.bytes().size() / images.shape()[0]);
  for (std::span rest = images.bytes(); !rest.empty(); rest = rest.subspan(image.size())) {
    std::copy_n(rest.begin(), image.size(), image.begin());
    move_channels_first(image, size_of(images.dtype()), channels, rest.data());
  }
}

/// Makes floats of the inputs as they are read.
class ArraySource final : public Source {
 public:
  ArraySource(ArrayInputs inputs, const InputFormat& format, std::optional<Labels> labels)
      : inputs_(std::move(inputs)),
        format_(format),
        labels_(std::move(labels)),
        fields_{{"input", DType::f32, format.shape}} {
    if (labels_) fields_.push_back(labels_->field);
    if (inputs_.values) {
      if (format.interleaved) move_each_channels_first(*inputs_.values, format.shape[0]);
      format_.interleaved = false;
      inputs_.fingerprint = hash_bytes(inputs_.values->bytes());
    }
    inputs_.fingerprint = format.fingerprint(inputs_.fingerprint);
  }

  std::string name() const override { return inputs_.name; }
  std::int64_t size() const override { return inputs_.shape[0]; }
  const std::vector<Field>& fields() const override { return fields_; }
  Encoding encoding() const override {
    return {.input = format_.shape, .storage = format_.storage};
  }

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
    const std::span<const std::byte> row = inputs_.row(id);
    try {
      format_.write(row, inputs_.row_type(), to);
    } catch (const InputError& error) {
      throw BadExample(fmt::format("{}, example {}: {}", name(), id, error.what()));
    }
  }

  ArrayInputs inputs_;
  InputFormat format_;
  std::optional<Labels> labels_;
  std::vector<Field> fields_;
};

std::shared_ptr<ArraySource> make_source(Arrays arrays, const InputFormat& format,
                                         const std::optional<ClassNumbers>& classes,
                                         const OpenOptions& options) {
  std::optional<Labels> labels;
  if (const std::optional<NamedArray>& stored = arrays.labels) {
    labels = classes ? to_classes(stored->values, stored->name, *classes)
                     : to_values(stored->values, stored->name, options.unit_targets,
                                 format.storage.target_channels);
  }
  return std::make_shared<ArraySource>(std::move(arrays.inputs), format, std::move(labels));
}

}  // namespace

std::span<const std::byte> ArrayInputs::row(std::int64_t id) const {
  if (!values) return read_row(id);
  const std::size_t bytes = values->bytes().size() / shape[0];
  return values->bytes().subspan(id * bytes, bytes);
}

ArrayInputs in_memory(NamedArray array) {
  const DType dtype = array.values.dtype();
  const Shape shape = array.values.shape();
  if (size_of(dtype) > sizeof(float)) array.values = array.values.to(DType::f32);
  return {std::move(array.name), dtype, shape, std::move(array.values)};
}

ArraySummary summarize(const Arrays& arrays, std::size_t files, const OpenOptions& options,
                       std::set<std::int64_t>& found) {
  const auto& [inputs, labels] = arrays;
  check_not_empty(inputs);
  if (labels) check_pair(inputs, *labels);
  check_has_features(inputs);
  ArraySummary summary{{InputKind::array, inputs.dtype, inputs.shape.slice(1, inputs.shape.rank()),
                        sample_values(inputs, static_cast<std::int64_t>(files))}};
  if (!labels) return summary;
  summary.label_width = label_width(labels->values, labels->name, options.targets);
  if (options.targets == Targets::classes) find_class_numbers(labels->values, found);
  return summary;
}

InputFormat settle_format(const ArraySummary& summary, const OpenOptions& options) {
  InputFormat format = settle_inputs(summary.inputs, options);
  if (options.labelled && options.targets == Targets::values) {
    settle_targets(format, summary.label_width, options);
  }
  return format;
}

Dataset array_source(Arrays arrays, const InputFormat& format,
                     const std::optional<ClassNumbers>& classes, const OpenOptions& options) {
  return make_source(std::move(arrays), format, classes, options);
}

Dataset from_tensors(Tensor inputs, Tensor labels, std::int64_t classes) {
  return from_tensors(std::move(inputs), std::move(labels), LabelOptions{.classes = classes});
}

Dataset from_tensors(Tensor inputs, Tensor labels, const LabelOptions& options) {
  // A program numbers its classes as its model does.
  const OpenOptions reading{.classes = options.classes,
                            .targets = options.targets,
                            .unit_targets = options.unit_targets,
                            .layout = options.layout,
                            .pixels = options.pixels,
                            .first_label = 0};
  Arrays arrays{in_memory({"the input tensor", std::move(inputs)}),
                NamedArray{"the label tensor", std::move(labels)}};
  std::set<std::int64_t> found;
  const ArraySummary summary = summarize(arrays, 1, reading, found);
  const InputFormat format =
      io::naming(arrays.inputs.name, [&] { return settle_format(summary, reading); });
  std::optional<ClassNumbers> classes;
  if (options.targets == Targets::classes) classes.emplace(found, summary.label_width, reading);
  const auto source = make_source(std::move(arrays), format, classes, reading);
  source->check_all();
  return source;
}

}  // namespace lockstep::data
