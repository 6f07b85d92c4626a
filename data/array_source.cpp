#include "data/array_source.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/storage.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

/// The field "label" of every example.
struct Labels {
  /// What messages call them.
  std::string name;
  Field field;
  /// One row for each example, of the field's type. A class that was stored as NaN is -1.
  Tensor rows;

  /// Throws BadExample for a label that is not finite.
  void read(std::int64_t example, void* to) const {
    const std::size_t bytes = field.bytes();
    std::memcpy(to, &rows.bytes()[example * bytes], bytes);
    try {
      if (field.dtype == DType::f32) {
        check_targets(rows.values<float>().subspan(example * field.shape[0], field.shape[0]),
                      false);
      } else if (rows.values<std::int32_t>()[example] < 0) {
        reject("the label nan is not a class. Fill it in, or remove the example.");
      }
    } catch (const InputError& error) {
      throw BadExample(fmt::format("{}, example {}: {}", name, example, error.what()));
    }
  }
};

/// Calls `check(example)` for each example, and adds the example's number to any InputError.
template <class Check>
void for_each_example(const Labels& labels, const Check& check) {
  std::int64_t example = 0;
  try {
    for (; example < labels.rows.shape()[0]; ++example) check(example);
  } catch (const InputError& error) {
    reject("{}, example {}: {}", labels.name, example, error.what());
  }
}

std::int64_t width_of(const Tensor& array) {
  return array.shape().rank() == 2 ? array.shape()[1] : 1;
}

void read_row(const Tensor& array, std::int64_t example, std::span<double> to) {
  convert(&array.bytes()[example * to.size() * size_of(array.dtype())], array.dtype(), to.data(),
          DType::f64, std::ssize(to));
}

/// Returns how many numbers one label has. It refuses an array whose shape is not that of labels.
std::int64_t label_width(const Tensor& array, const std::string& name, Targets targets) {
  const Shape& shape = array.shape();
  if (shape.rank() >= 1 && shape.rank() <= 2 && shape.elements() > 0) return width_of(array);
  reject("{} has the shape {}. {}", name, to_string(shape),
         targets == Targets::classes
             ? "Labels must be [N] or [N, 1], or [N, classes] if one-hot."
             : "Targets must be [N] or [N, K]. Flatten a field with reshape(N, -1).");
}

/// Adds the array's class numbers to `found`. `to_classes` reports the labels that are none.
void find_class_numbers(const Tensor& array, std::set<std::int64_t>& found) {
  if (width_of(array) != 1) return;
  for (std::int64_t example = 0; example < array.shape()[0]; ++example) {
    double label = 0;
    read_row(array, example, {&label, 1});
    if (label >= 0 && label <= std::numeric_limits<std::int32_t>::max() &&
        label == std::trunc(label)) {
      found.insert(static_cast<std::int64_t>(label));
    }
    // A negative label has its own error. The 0 keeps the error about labels from 1 from hiding it.
    if (label < 0) found.insert(0);
    // One class over the limit is enough for ClassNumbers to refuse them.
    if (std::ssize(found) > most_inferred_classes) return;
  }
}

Labels to_classes(const Tensor& array, const std::string& name, const ClassNumbers& classes) {
  Labels labels{
      name, {"label", DType::i32, {}, classes.count()}, Tensor(DType::i32, {array.shape()[0]})};
  const std::span<std::int32_t> values = labels.rows.values<std::int32_t>();
  std::vector<double> row(width_of(array));
  for_each_example(labels, [&](std::int64_t example) {
    read_row(array, example, row);
    values[example] = std::isnan(row[0]) ? -1 : classes.number_of(row);
  });
  return labels;
}

/// Targets that are flattened fields with several `channels` get their channels first.
Labels to_values(const Tensor& array, const std::string& name, bool unit, std::int64_t channels) {
  const std::int64_t width = width_of(array);
  Labels labels{name, {"label", DType::f32, {width}}, array.to(DType::f32)};
  std::vector<float> stored;
  for_each_example(labels, [&](std::int64_t example) {
    const auto row = labels.rows.values<float>().subspan(example * width, width);
    if (std::ranges::all_of(row, [](float x) { return std::isfinite(x); })) {
      check_targets(row, unit);
    }
    if (channels == 1) return;
    stored.assign(row.begin(), row.end());
    move_channels_first(std::as_bytes(std::span(stored)), sizeof(float), channels,
                        std::as_writable_bytes(row).data());
  });
  return labels;
}

/// Limits on the sample of a data set's values. Every file adds at least one example even so.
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
        "{} has the shape {}, like labels. Give it as the labels; a single feature needs the shape "
        "[N, 1].",
        inputs.name, to_string(inputs.shape));
  }
}

void check_pair(const ArrayInputs& inputs, const NamedArray& labels) {
  const Shape& x = inputs.shape;
  const Shape& y = labels.values.shape();
  if (y.rank() > x.rank() && y.elements() > x.elements()) {
    reject("the inputs and the labels seem to be swapped: {} has the shape {}, and {} has {}.",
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

/// Converts the inputs to floats as they are read.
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

InputFormat resolve_format(const ArraySummary& summary, const OpenOptions& options) {
  InputFormat format = resolve_inputs(summary.inputs, options);
  if (options.labelled && options.targets == Targets::values) {
    resolve_targets(format, summary.label_width, options);
  }
  return format;
}

Dataset array_source(Arrays arrays, const InputFormat& format,
                     const std::optional<ClassNumbers>& classes, const OpenOptions& options) {
  std::optional<Labels> labels;
  if (const std::optional<NamedArray>& stored = arrays.labels) {
    labels = classes ? to_classes(stored->values, stored->name, *classes)
                     : to_values(stored->values, stored->name, options.unit_targets,
                                 format.storage.target_channels);
  }
  return std::make_shared<ArraySource>(std::move(arrays.inputs), format, std::move(labels));
}

Dataset from_tensors(Tensor inputs, Tensor labels, std::int64_t classes) {
  return from_tensors(std::move(inputs), std::move(labels), LabelOptions{.classes = classes});
}

Dataset from_tensors(Tensor inputs, Tensor labels, const LabelOptions& options) {
  // A program's own labels count from 0, as its model's classes do.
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
      io::naming(arrays.inputs.name, [&] { return resolve_format(summary, reading); });
  std::optional<ClassNumbers> classes;
  if (options.targets == Targets::classes) classes.emplace(found, summary.label_width, reading);
  Dataset source = array_source(std::move(arrays), format, classes, reading);
  static_cast<const ArraySource&>(*source).check_all();
  return source;
}

}  // namespace lockstep::data
