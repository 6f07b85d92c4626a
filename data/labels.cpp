#include "data/labels.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"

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

double from_one_hot(std::span<const double> row) {
  const auto hot = std::find(row.begin(), row.end(), 1.0);
  if (hot == row.end() || std::count(row.begin(), row.end(), 0.0) != std::ssize(row) - 1) {
    reject(
        "its {} values are not one-hot, a single 1 among zeros. Give a class number per example, "
        "and check that --data and --labels are not swapped.",
        row.size());
  }
  return static_cast<double>(hot - row.begin());
}

Labels to_classes(const Tensor& array, const std::string& name, const OpenOptions& options) {
  const std::int64_t classes = options.classes;
  if (classes < 0 || classes > std::numeric_limits<std::int32_t>::max()) {
    reject("--classes must be from 1 to 2^31 - 1, not {}", classes);
  }
  const Shape& shape = array.shape();
  if (shape.rank() < 1 || shape.rank() > 2 || shape.elements() == 0) {
    reject("{} has the shape {}. Labels must be [N] or [N, 1], or [N, classes] if one-hot.", name,
           to_string(shape));
  }
  // Where the training set's classes have names, these numbers are names too.
  std::optional<Classes> named;
  if (options.like && !options.like->classes.empty()) {
    named.emplace(std::vector<std::string>(), options);
  }
  const std::int64_t width = shape.rank() == 2 ? shape[1] : 1;
  Labels labels{name,
                {"label",
                 DType::i32,
                 {},
                 named         ? named->count()
                 : classes > 0 ? classes
                               : width},
                Tensor(DType::i32, {shape[0]})};
  const std::span<std::int32_t> values = labels.rows.values<std::int32_t>();
  std::vector<double> row(width);
  for_each_example(labels, [&](std::int64_t example) {
    convert(&array.bytes()[example * width * size_of(array.dtype())], array.dtype(), row.data(),
            DType::f64, width);
    values[example] = std::isnan(row[0]) ? -1
                      : named            ? named->number_of(std::to_string(to_class(row, 0)))
                                         : to_class(row, classes);
    labels.field.classes = std::max(labels.field.classes, std::int64_t{values[example]} + 1);
  });
  return labels;
}

Labels to_values(const Tensor& array, const std::string& name, bool unit) {
  const Shape& shape = array.shape();
  if (shape.rank() < 1 || shape.rank() > 2 || shape.elements() == 0) {
    reject("{} has the shape {}. Targets must be [N] or [N, K].", name, to_string(shape));
  }
  const std::int64_t width = shape.rank() == 2 ? shape[1] : 1;
  Labels labels{name, {"label", DType::f32, {width}}, array.to(DType::f32)};
  for_each_example(labels, [&](std::int64_t example) {
    const auto row = labels.rows.values<float>().subspan(example * width, width);
    if (std::ranges::all_of(row, [](float x) { return std::isfinite(x); })) {
      check_targets(row, unit);
    }
  });
  return labels;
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

Labels to_labels(const Tensor& array, const std::string& name, const OpenOptions& options) {
  return options.targets == Targets::values ? to_values(array, name, options.unit_targets)
                                            : to_classes(array, name, options);
}

std::int32_t to_class(std::span<const double> label, std::int64_t classes) {
  const double number = label.size() == 1 ? label[0] : from_one_hot(label);
  if (number != std::trunc(number) || number < 0) {
    reject("the label {} is not a class. Number the classes 0, 1, 2 and so on.", number);
  }
  if (classes > 0 && number >= static_cast<double>(classes)) {
    reject(
        "the label {} is out of range: the classes are 0 to {}. Fix the label, or raise --classes.",
        number, classes - 1);
  }
  if (classes == 0 && number >= most_inferred_classes) {
    reject(
        "the label {} would make more than {} classes. Number the classes 0, 1, 2 and so on, or "
        "confirm their count with --classes.",
        number, format_count(most_inferred_classes));
  }
  return static_cast<std::int32_t>(number);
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
