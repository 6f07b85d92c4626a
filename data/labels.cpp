#include "data/labels.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/fail.hpp"
#include "data/storage.hpp"

namespace lockstep::data {
namespace {

/// Calls `check(example)` for each, and puts its place before the cause of an error.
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

}  // namespace

void Labels::read(std::int64_t example, void* to) const {
  const std::size_t bytes = field.bytes();
  std::memcpy(to, &rows.bytes()[example * bytes], bytes);
  try {
    if (field.dtype == DType::f32) {
      check_targets(rows.values<float>().subspan(example * field.shape[0], field.shape[0]), false);
    } else if (rows.values<std::int32_t>()[example] < 0) {
      reject("the label nan is not a class. Fill it in, or remove the example.");
    }
  } catch (const InputError& error) {
    throw BadExample(fmt::format("{}, example {}: {}", name, example, error.what()));
  }
}

std::int64_t label_width(const Tensor& array, const std::string& name, Targets targets) {
  const Shape& shape = array.shape();
  if (shape.rank() >= 1 && shape.rank() <= 2 && shape.elements() > 0) return width_of(array);
  reject("{} has the shape {}. {}", name, to_string(shape),
         targets == Targets::classes
             ? "Labels must be [N] or [N, 1], or [N, classes] if one-hot."
             : "Targets must be [N] or [N, K]. Flatten a field with reshape(N, -1).");
}

void find_class_numbers(const Tensor& array, std::set<std::int64_t>& found) {
  if (width_of(array) != 1) return;
  for (std::int64_t example = 0; example < array.shape()[0]; ++example) {
    double label = 0;
    read_row(array, example, {&label, 1});
    if (label >= 0 && label <= std::numeric_limits<std::int32_t>::max() &&
        label == std::trunc(label)) {
      found.insert(static_cast<std::int64_t>(label));
    }
    // A negative label has its own error, which a question about the first label would hide.
    if (label < 0) found.insert(0);
    // One too many is enough to refuse them, unless their count is given.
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

void check_targets(std::span<const float> targets, bool unit) {
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (!std::isfinite(targets[i])) {
      reject("target {} is {} as an f32. Fill it in, or remove the example.", i, targets[i]);
    }
    if (unit && (targets[i] < 0 || targets[i] > 1)) {
      reject(
          "target {} is {}, and --loss bce needs 0 to 1. Rescale the targets, or choose another "
          "loss.",
          i, targets[i]);
    }
  }
}

}  // namespace lockstep::data
