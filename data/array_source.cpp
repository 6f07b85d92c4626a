#include "data/array_source.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/storage.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

/// Limits on the sample of a data set's values. Every file adds at least one example even so.
constexpr std::int64_t sample_examples = 256;
constexpr std::int64_t sample_bytes = 4 << 20;

void check_not_empty(const Array& inputs) {
  const Shape& shape = inputs.shape;
  if (shape.elements() == 0) {
    reject("{} holds no examples: its shape is {}.", inputs.name, to_string(shape));
  }
}

void check_has_features(const Array& inputs) {
  if (inputs.shape.rank() < 2) {
    reject(
        "{} has the shape {}, like labels. Give it as the labels; a single feature needs the shape "
        "[N, 1].",
        inputs.name, to_string(inputs.shape));
  }
}

void check_pair(const Array& inputs, const Array& labels, Targets targets) {
  const Shape& x = inputs.shape;
  const Shape& y = labels.shape;
  // A few numbers may well give a field of values, as the parameters of a simulation do.
  const bool may_be_field = y.rank() > 2 && x.rank() > (targets == Targets::values ? 1 : 2);
  if (y.rank() > x.rank() && y.elements() > x.elements() && !may_be_field) {
    reject("the inputs and the labels seem to be swapped: {} has the shape {}, and {} has {}.",
           inputs.name, to_string(x), labels.name, to_string(y));
  }
  check_has_features(inputs);
  if (y.rank() > 0 && y[0] != x[0]) {
    reject("{} has {}, but {} has {}. Check that the two belong together.", inputs.name,
           plural(x[0], "example"), labels.name, plural(y[0], "label"));
  }
}

ValueRange sample_values(const Array& inputs, std::int64_t files, const Heartbeat& heartbeat) {
  const std::int64_t examples = inputs.shape[0];
  const auto row_bytes =
      static_cast<std::int64_t>(size_of(inputs.dtype)) * (inputs.shape.elements() / examples);
  const std::int64_t count = std::clamp<std::int64_t>(
      std::min(sample_examples, sample_bytes / row_bytes) / files, 1, examples);
  const auto example = [&](std::int64_t i) { return examples * i / count; };
  for (std::int64_t i = 1; i < count; ++i) inputs.will_read_rows({example(i), example(i) + 1});
  ValueRange range;
  std::vector<std::byte> buffer;
  for (std::int64_t i = 0; i < count; ++i) {
    heartbeat();
    try {
      range.add(inputs.row(example(i), buffer), inputs.element_type());
    } catch (const InputError&) {
      // Training reports a bad example, or is told to skip it.
    }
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
  ArraySource(Array inputs, const InputFormat& format, std::optional<Labels> labels)
      : inputs_(std::move(inputs)),
        format_(format),
        labels_(std::move(labels)),
        fields_{{"input", DType::f32, format.shape}} {
    if (labels_) fields_.push_back(labels_->field());
    if (inputs_.values) {
      if (format.interleaved) move_each_channels_first(*inputs_.values, format.shape[0]);
      format_.interleaved = false;
    }
    fingerprint_ = format.fingerprint(inputs_.fingerprint());
    if (labels_) fingerprint_ = labels_->hash(fingerprint_);
  }

  std::string name() const override { return inputs_.name; }
  std::int64_t size() const override { return inputs_.shape[0]; }
  const std::vector<Field>& fields() const override { return fields_; }
  Encoding encoding() const override {
    return {.input = format_.shape, .storage = format_.storage, .field = format_.field};
  }

  std::uint64_t fingerprint() const override { return fingerprint_; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    read_input(key.id, static_cast<float*>(to[0]));
    if (labels_) read_label(key, to[1]);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    if (!labels_) return read_input(key.id, static_cast<float*>(to));
    check_id(key.id);
    labels_->read(key.id, to);
  }

  void will_read(Range ids) const override {
    inputs_.will_read_rows(ids);
    if (labels_) labels_->will_read(ids);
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
    thread_local std::vector<std::byte> buffer;
    bool is_read = false;
    try {
      const std::span<const std::byte> row = inputs_.row(id, buffer);
      is_read = true;
      format_.write(row, inputs_.element_type(), to);
    } catch (const InputError& error) {
      constexpr std::string_view advice =
          " The file's fill values read as nan: give a number for them with "
          "`OpenOptions::fill_inputs`, or keep them with `OpenOptions::raw_values = true`.";
      throw BadExample(fmt::format("{}, example {}: {}{}", name(), id, error.what(),
                                   is_read && inputs_.marks_missing ? advice : ""));
    }
  }

  Array inputs_;
  InputFormat format_;
  std::optional<Labels> labels_;
  std::vector<Field> fields_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace

Array narrowed(Array inputs) {
  if (inputs.values && size_of(inputs.dtype) > sizeof(float)) {
    inputs.values = std::make_shared<Tensor>(inputs.values->to(DType::f32));
  }
  return inputs;
}

ArraySummary summarize(const Arrays& arrays, std::size_t files, const OpenOptions& options,
                       const Heartbeat& heartbeat) {
  const auto& [inputs, labels] = arrays;
  check_not_empty(inputs);
  if (labels) check_pair(inputs, *labels, options.targets);
  check_has_features(inputs);
  ArraySummary summary{{InputKind::array, inputs.dtype, inputs.row_shape(),
                        sample_values(inputs, static_cast<std::int64_t>(files), heartbeat),
                        inputs.stacked_from}};
  if (labels) summary.labels = summarize_labels(*labels, summary.inputs.shape, options);
  return summary;
}

bool has_class_numbers(const ArraySummary& summary, const OpenOptions& options) {
  return options.targets == Targets::classes && summary.labels.width == 1;
}

InputFormat resolve_format(const ArraySummary& summary, const OpenOptions& options) {
  InputFormat format = resolve_inputs(summary.inputs, options);
  if (summary.labels.field.rank() > 0) {
    resolve_field(format, summary.inputs, summary.labels.field, summary.labels.are_stacked,
                  options);
  } else if (options.labelled && options.targets == Targets::values) {
    resolve_targets(format, summary.labels.width, options);
  } else if (options.autoencoder) {
    format.field = LabelField{format.shape, summary.inputs.shape, format.shape[0]};
    format.storage.target_channels = format.interleaved ? format.shape[0] : 1;
  }
  return format;
}

Dataset array_source(Arrays arrays, const InputFormat& format,
                     const std::optional<ClassNumbers>& classes, const OpenOptions& options) {
  std::optional<Labels> labels;
  if (arrays.labels) labels.emplace(*arrays.labels, format, classes, options);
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
  Arrays arrays{narrowed(in_memory("the input tensor", std::move(inputs))),
                StoredLabels{in_memory("the label tensor", std::move(labels))}};
  const ArraySummary summary = summarize(arrays, 1, reading, [] {});
  std::set<std::int64_t> found;
  if (has_class_numbers(summary, reading)) {
    find_class_numbers(*arrays.labels, summary.labels.field.rank() > 0, {0, arrays.inputs.shape[0]},
                       found, [] {});
  }
  const InputFormat format =
      io::naming(arrays.inputs.name, [&] { return resolve_format(summary, reading); });
  std::optional<ClassNumbers> classes;
  if (options.targets == Targets::classes) classes.emplace(found, summary.labels.width, reading);
  Dataset source = array_source(std::move(arrays), format, classes, reading);
  static_cast<const ArraySource&>(*source).check_all();
  return source;
}

}  // namespace lockstep::data
