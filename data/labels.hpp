#pragma once

#include <span>
#include <string>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// The field "label" of every example.
struct Labels {
  /// What messages call them.
  std::string name;
  Field field;
  /// Of the field's type, a row per example. A class that was not a number is -1.
  Tensor rows;

  /// Throws BadExample for a label that is not finite.
  void read(std::int64_t example, void* to) const;
};

/// Checks an array of labels, and makes classes or values of it.
Labels to_labels(const Tensor& array, const std::string& name, const OpenOptions& options);

// These two check one label, and throw InputError with the cause alone.

/// The class of a number or a one-hot row. It must be below `classes`, unless that is 0.
std::int32_t to_class(std::span<const double> label, std::int64_t classes);
/// Values must be finite and, with `unit`, from 0 to 1.
void check_targets(std::span<const float> targets, bool unit);

}  // namespace lockstep::data
