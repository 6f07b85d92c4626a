#include "data/array_labels.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/sampling/lookahead.hpp"

namespace lockstep::data {
namespace {

/// Calls `visit(example)` for these examples, and adds the example's number to any InputError.
template <class Visit>
void naming_examples(const std::string& name, Range examples, const Visit& visit) {
  std::int64_t example = examples.begin;
  try {
    for (; example < examples.end; ++example) visit(example);
  } catch (const InputError& error) {
    reject("{}, example {}: {}", name, example, error.what());
  }
}

std::int64_t width_of(const Array& array) {
  return array.row_shape().elements();
}

template <class Number>
void read_row(const Array& array, std::int64_t example, std::vector<Number>& to) {
  array.read_as(dtype_of<Number>(), example * std::ssize(to), std::ssize(to), to.data());
}

/// A few faulty rows must not make one-hot labels pass for something else.
bool are_mostly_one_hot(const Array& array) {
  const std::int64_t rows = std::min<std::int64_t>(array.shape[0], 64);
  std::vector<double> row(width_of(array));
  std::int64_t hot = 0;
  naming_examples(array.name, {0, rows}, [&](std::int64_t example) {
    read_row(array, example, row);
    if (std::ranges::count(row, 0.0) == std::ssize(row) - 1) ++hot;
  });
  return 2 * hot > rows;
}

/// Labels of the shape [N, L] are a field if they have a value for each step of a signal.
bool follow_signal(const Array& array, const Shape& input, const OpenOptions& options) {
  if (array.shape.rank() != 2 || array.shape[1] == 1) return false;
  if (options.like) return options.like->field.has_value();
  if (options.targets == Targets::classes && squeezed(options.model_output).rank() > 1) return true;
  const std::int64_t steps = array.shape[1];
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

/// The axis of the channels in one example's stored targets, if they have one.
std::optional<int> channel_axis(const InputFormat& format) {
  if (!format.field || format.field->channels == 1) return std::nullopt;
  return format.storage.target_channels > 1 ? format.field->stored.rank() - 1 : 0;
}

}  // namespace

LabelSummary summarize_labels(const StoredLabels& labels, const Shape& input,
                              const OpenOptions& options) {
  const Shape& shape = labels.shape;
  const bool are_classes = options.targets == Targets::classes;
  if (shape.rank() == 0 || shape.elements() == 0) {
    reject("{} has the shape {}. {}, or a field such as [N, H, W].", labels.name, to_string(shape),
           are_classes ? "Labels must be [N] or [N, 1], or [N, classes] if one-hot"
                       : "Targets must be [N] or [N, K]");
  }
  const bool is_field = shape.rank() > 2 || follow_signal(labels, input, options);
  if (are_classes && !is_field && (labels.mask || options.mask_nan)) {
    reject("{} has one class an example, so it takes no mask. Remove those examples instead.",
           labels.name);
  }
  if (!is_field) return {{}, width_of(labels)};
  return {labels.row_shape(), 1, labels.stacked_from.has_value()};
}

void find_class_numbers(const StoredLabels& labels, bool is_field, Range examples,
                        std::set<std::int64_t>& found, const Heartbeat& heartbeat) {
  const Mask mask(labels, std::nullopt, /*hides_nan=*/false);
  std::vector<double> row(width_of(labels));
  double last = std::numeric_limits<double>::quiet_NaN();
  constexpr std::int64_t bytes_ahead = 32 << 20;
  Lookahead ahead(labels.values ? 0 : examples.size(),
                  std::min<std::size_t>(bytes_ahead / (row.size() * size_of(labels.dtype)), 8192),
                  [&](std::size_t i) {
                    const std::int64_t example = examples.begin + static_cast<std::int64_t>(i);
                    labels.will_read_rows({example, example + 1});
                    mask.will_read({example, example + 1});
                  });
  // One class over the limit is enough for ClassNumbers to refuse them.
  for (std::int64_t example = examples.begin;
       example < examples.end && std::ssize(found) <= most_inferred_classes; ++example) {
    ahead.reach(example - examples.begin);
    Mask::Flags flags;
    naming_examples(labels.name, {example, example + 1}, [&](std::int64_t) {
      read_row(labels, example, row);
      flags = mask.of(example);
    });
    for (std::size_t place = 0; place < row.size(); ++place) {
      const double label = row[place];
      if (label == last || !flags.counts(place, label)) continue;
      last = label;
      if (label >= 0 && label <= std::numeric_limits<std::int32_t>::max() &&
          label == std::trunc(label)) {
        found.insert(static_cast<std::int64_t>(label));
      }
      // A negative label has its own error, which the one about labels from 1 must not hide.
      if (label < 0 && !is_field) found.insert(0);
    }
    if (!labels.values) heartbeat();
  }
}

/// Turns one example's stored labels into the field's.
class Labels::Converter {
 public:
  Converter(const StoredLabels& labels, const InputFormat& format,
            const std::optional<ClassNumbers>& classes, const OpenOptions& options)
      : stored(labels),
        mask_(labels, classes ? std::nullopt : channel_axis(format), options.mask_nan),
        classes_(classes),
        is_field_(format.field.has_value()),
        are_unit_targets_(options.unit_targets),
        channels_last_(format.storage.target_channels) {}

  Fault write(std::int64_t example, void* to) const {
    if (!classes_) return write_values(example, static_cast<std::byte*>(to));
    std::vector<double> row(width_of(stored));
    read_row(stored, example, row);
    auto* const numbers = static_cast<std::int32_t*>(to);
    if (is_field_) return write_class_field(row, mask_.of(example), numbers);
    *numbers = std::isnan(row[0]) ? -1 : classes_->number_of(row);
    if (*numbers >= 0) return std::nullopt;
    return fmt::format("the label {} is not a class. Fill it in, or remove the example.", nan());
  }

  void will_read(Range examples) const {
    stored.will_read_rows(examples);
    mask_.will_read(examples);
  }

  StoredLabels stored;

 private:
  std::string_view nan() const { return stored.marks_missing ? "nan, or a fill value," : "nan"; }

  Fault write_class_field(std::span<const double> row, const Mask::Flags& flags,
                          std::int32_t* to) const {
    bool has_nan = false;
    for (std::size_t place = 0; place < row.size(); ++place) {
      const double label = row[place];
      to[place] = -1;
      if (!flags.counts(place, label) || is_ignored_class(label)) continue;
      if (std::isnan(label)) {
        has_nan = true;
      } else if (label != std::trunc(label)) {
        reject(
            "the label {:g} is not a class. For a field of numbers, give `OpenOptions::targets = "
            "Targets::values`.",
            label);
      } else {
        to[place] = classes_->number_of({&label, 1});
      }
    }
    if (!has_nan) return std::nullopt;
    return fmt::format(
        "the label {} is not a class. Fill it in, or leave it out with `OpenOptions::mask_nan = "
        "true`.",
        nan());
  }

  Fault write_values(std::int64_t example, std::byte* to) const {
    std::vector<float> row(width_of(stored));
    read_row(stored, example, row);
    const Mask::Flags flags = mask_.of(example);
    Fault fault;
    for (std::size_t place = 0; place < row.size(); ++place) {
      float& target = row[place];
      if (!flags.counts(place, target)) {
        target = std::numeric_limits<float>::quiet_NaN();
      } else if (std::isfinite(target)) {
        if (are_unit_targets_) check_unit_target(place, target);
      } else if (!fault) {
        const bool is_nan = std::isnan(target);
        fault = fmt::format("target {} is {} as an f32. Fill it in, {}or remove the example.",
                            place, is_nan ? std::string(nan()) : fmt::format("{}", target),
                            is_nan ? "leave it out with `OpenOptions::mask_nan = true`, " : "");
      }
    }
    move_channels_first(std::as_bytes(std::span(row)), sizeof(float), channels_last_, to);
    return fault;
  }

  Mask mask_;
  std::optional<ClassNumbers> classes_;
  bool is_field_;
  bool are_unit_targets_;
  std::int64_t channels_last_;
};

Labels::Labels(const StoredLabels& stored, const InputFormat& format,
               const std::optional<ClassNumbers>& classes, const OpenOptions& options)
    : name_(stored.name),
      field_(classes ? Field{"label", DType::i32, {}, classes->count()}
                     : Field{"label", DType::f32, {width_of(stored)}}),
      converter_(std::make_shared<Converter>(stored, format, classes, options)) {
  if (format.field) field_.shape = format.field->shape;
  if (!stored.values) return;
  rows_ = Tensor(field_.dtype, field_.shape.prepend(stored.shape[0]));
  const std::size_t row_bytes = field_.bytes();
  naming_examples(name_, {0, stored.shape[0]}, [&](std::int64_t example) {
    if (Fault fault = converter_->write(example, &rows_.bytes()[example * row_bytes])) {
      faults_[example] = std::move(*fault);
    }
  });
  converter_.reset();
}

std::uint64_t Labels::hash(std::uint64_t seed) const {
  if (!converter_) return hash_bytes(rows_.bytes(), seed);
  const StoredLabels& stored = converter_->stored;
  return fingerprint_of("labels", seed, stored.fingerprint(),
                        stored.mask ? stored.mask->fingerprint() : 0);
}

void Labels::read(std::int64_t example, void* to) const {
  Fault fault;
  if (converter_) {
    try {
      fault = converter_->write(example, to);
    } catch (const InputError& error) {
      fault = error.what();
    }
  } else if (const auto known = faults_.find(example); known != faults_.end()) {
    fault = known->second;
  } else {
    std::memcpy(to, &rows_.bytes()[example * field_.bytes()], field_.bytes());
  }
  if (fault) throw BadExample(fmt::format("{}, example {}: {}", name_, example, *fault));
}

void Labels::will_read(Range examples) const {
  if (converter_) converter_->will_read(examples);
}

}  // namespace lockstep::data
