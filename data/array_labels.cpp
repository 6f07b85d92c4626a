#include "data/array_labels.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "data/masks.hpp"

namespace lockstep::data {
namespace {

/// Calls `visit(example)` for each example, and adds the example's number to any InputError.
template <class Visit>
void for_each_example(const NamedArray& array, const Visit& visit) {
  std::int64_t example = 0;
  try {
    for (; example < array.values.shape()[0]; ++example) visit(example);
  } catch (const InputError& error) {
    reject("{}, example {}: {}", array.name, example, error.what());
  }
}

std::int64_t width_of(const Tensor& array) {
  return array.shape().slice(1, array.shape().rank()).elements();
}

template <class Number>
void read_row(const Tensor& array, std::int64_t example, std::vector<Number>& to) {
  convert(&array.bytes()[example * to.size() * size_of(array.dtype())], array.dtype(), to.data(),
          dtype_of<Number>(), std::ssize(to));
}

/// A few faulty rows must not make one-hot labels pass for something else.
bool are_mostly_one_hot(const Tensor& array) {
  const std::int64_t rows = std::min<std::int64_t>(array.shape()[0], 64);
  std::vector<double> row(width_of(array));
  std::int64_t hot = 0;
  for (std::int64_t example = 0; example < rows; ++example) {
    read_row(array, example, row);
    if (std::ranges::count(row, 0.0) == std::ssize(row) - 1) ++hot;
  }
  return 2 * hot > rows;
}

/// Labels of the shape [N, L] are a field if they have a value for each step of a signal.
bool follow_signal(const Tensor& array, const Shape& input, const OpenOptions& options) {
  if (array.shape().rank() != 2 || array.shape()[1] == 1) return false;
  if (options.like) return options.like->field.has_value();
  if (options.targets == Targets::classes && squeezed(options.model_output).rank() > 1) return true;
  const std::int64_t steps = array.shape()[1];
  if (options.targets == Targets::classes && are_mostly_one_hot(array)) return false;
  if (options.targets == Targets::values && options.start_from && !options.start_from->field)
    return false;
  if (input.rank() <= 2 && (options.input_shape.rank() == 2 || options.grid_axes == 1)) {
    return resolve_layout({InputKind::array, DType::f32, input, {}}, options).shape[-1] == steps;
  }
  // A sequence may have a class for each step. A row of values beside an image is no field.
  return options.targets == Targets::classes && input.rank() == 2 &&
         std::ranges::count(input, steps) > 0;
}

bool is_ignored_class(double label) {
  return label < 0 && label == std::trunc(label);
}

/// Adds the class numbers to `found`. `Labels` reports the labels that are none.
void find_class_numbers(const StoredLabels& labels, bool is_field, std::set<std::int64_t>& found) {
  const Mask mask(labels, std::nullopt, /*hides_nan=*/false);
  std::vector<double> row(width_of(labels.values));
  double last = std::numeric_limits<double>::quiet_NaN();
  for (std::int64_t example = 0; example < labels.values.shape()[0]; ++example) {
    read_row(labels.values, example, row);
    for (std::size_t place = 0; place < row.size(); ++place) {
      const double label = row[place];
      if (label == last || !mask.counts(example, place, label)) continue;
      last = label;
      if (label >= 0 && label <= std::numeric_limits<std::int32_t>::max() &&
          label == std::trunc(label)) {
        found.insert(static_cast<std::int64_t>(label));
      }
      // A negative label has its own error, which the one about labels from 1 must not hide.
      if (label < 0 && !is_field) found.insert(0);
    }
    // One class over the limit is enough for ClassNumbers to refuse them.
    if (std::ssize(found) > most_inferred_classes) return;
  }
}

/// The axis of the channels in one example's stored targets, if they have one.
std::optional<int> channel_axis(const InputFormat& format) {
  if (!format.field || format.field->channels == 1) return std::nullopt;
  return format.storage.target_channels > 1 ? format.field->stored.rank() - 1 : 0;
}

}  // namespace

LabelSummary summarize_labels(const StoredLabels& labels, const Shape& input,
                              const OpenOptions& options, std::set<std::int64_t>& found) {
  const Shape& shape = labels.values.shape();
  const bool are_classes = options.targets == Targets::classes;
  if (shape.rank() == 0 || shape.elements() == 0) {
    reject("{} has the shape {}. {}, or a field such as [N, H, W].", labels.name, to_string(shape),
           are_classes ? "Labels must be [N] or [N, 1], or [N, classes] if one-hot"
                       : "Targets must be [N] or [N, K]");
  }
  const bool is_field = shape.rank() > 2 || follow_signal(labels.values, input, options);
  if (are_classes && !is_field && (labels.mask || options.mask_nan)) {
    reject("{} has one class an example, so it takes no mask. Remove those examples instead.",
           labels.name);
  }
  const LabelSummary summary = is_field ? LabelSummary{shape.slice(1, shape.rank()), 1}
                                        : LabelSummary{{}, width_of(labels.values)};
  if (are_classes && summary.width == 1) find_class_numbers(labels, is_field, found);
  return summary;
}

Labels::Labels(const StoredLabels& stored, const InputFormat& format,
               const std::optional<ClassNumbers>& classes, const OpenOptions& options)
    : name_(stored.name),
      field_(classes ? Field{"label", DType::i32, {}, classes->count()}
                     : Field{"label", DType::f32, {width_of(stored.values)}}) {
  if (format.field) field_.shape = format.field->shape;
  rows_ = Tensor(field_.dtype, field_.shape.prepend(stored.values.shape()[0]));
  if (!classes) {
    fill_values(stored, format, options);
  } else if (format.field) {
    fill_class_fields(stored, *classes, options);
  } else {
    fill_classes(stored, *classes);
  }
}

void Labels::fill_classes(const StoredLabels& stored, const ClassNumbers& classes) {
  const std::span<std::int32_t> labels = rows_.values<std::int32_t>();
  std::vector<double> row(width_of(stored.values));
  for_each_example(stored, [&](std::int64_t example) {
    read_row(stored.values, example, row);
    labels[example] = std::isnan(row[0]) ? -1 : classes.number_of(row);
    if (labels[example] >= 0) return;
    faults_[example] = "the label nan is not a class. Fill it in, or remove the example.";
  });
}

void Labels::fill_class_fields(const StoredLabels& stored, const ClassNumbers& classes,
                               const OpenOptions& options) {
  const Mask mask(stored, std::nullopt, options.mask_nan);
  std::vector<double> row(width_of(stored.values));
  auto next = rows_.values<std::int32_t>().begin();
  for_each_example(stored, [&](std::int64_t example) {
    read_row(stored.values, example, row);
    for (std::size_t place = 0; place < row.size(); ++place, ++next) {
      const double label = row[place];
      *next = -1;
      if (!mask.counts(example, place, label) || is_ignored_class(label)) continue;
      if (std::isnan(label)) {
        faults_.try_emplace(example,
                            "the label nan is not a class. Fill it in, or leave it out with "
                            "`OpenOptions::mask_nan = true`.");
      } else if (label != std::trunc(label)) {
        reject(
            "the label {:g} is not a class. For a field of numbers, give `OpenOptions::targets = "
            "Targets::values`.",
            label);
      } else {
        *next = classes.number_of({&label, 1});
      }
    }
  });
}

void Labels::fill_values(const StoredLabels& stored, const InputFormat& format,
                         const OpenOptions& options) {
  const Mask mask(stored, channel_axis(format), options.mask_nan);
  std::vector<float> row(width_of(stored.values));
  for_each_example(stored, [&](std::int64_t example) {
    read_row(stored.values, example, row);
    for (std::size_t place = 0; place < row.size(); ++place) {
      float& target = row[place];
      if (!mask.counts(example, place, target)) {
        target = std::numeric_limits<float>::quiet_NaN();
      } else if (std::isfinite(target)) {
        if (options.unit_targets) check_unit_target(place, target);
      } else if (!faults_.contains(example)) {
        faults_[example] = fmt::format(
            "target {} is {} as an f32. Fill it in, {}or remove the example.", place, target,
            std::isnan(target) ? "leave it out with `OpenOptions::mask_nan = true`, " : "");
      }
    }
    move_channels_first(std::as_bytes(std::span(row)), sizeof(float),
                        format.storage.target_channels, &rows_.bytes()[example * field_.bytes()]);
  });
}

std::uint64_t Labels::hash(std::uint64_t seed) const {
  return hash_bytes(rows_.bytes(), seed);
}

void Labels::read(std::int64_t example, void* to) const {
  if (const auto fault = faults_.find(example); fault != faults_.end()) {
    throw BadExample(fmt::format("{}, example {}: {}", name_, example, fault->second));
  }
  std::memcpy(to, &rows_.bytes()[example * field_.bytes()], field_.bytes());
}

}  // namespace lockstep::data
