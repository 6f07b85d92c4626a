#pragma once

#include <set>
#include <span>
#include <string>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/class_numbers.hpp"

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

// These take an array of labels, which messages call `name`.

/// How many numbers one label has. Throws InputError unless the array's shape is that of labels.
std::int64_t label_width(const Tensor& array, const std::string& name, Targets targets);
/// Adds the class numbers that it holds. Other labels are reported by `to_classes`.
void find_class_numbers(const Tensor& array, std::set<std::int64_t>& found);
Labels to_classes(const Tensor& array, const std::string& name, const ClassNumbers& classes);
/// A row that is a field with several `channels` gets them first.
Labels to_values(const Tensor& array, const std::string& name, bool unit, std::int64_t channels);

/// Values must be finite and, with `unit`, from 0 to 1. Throws InputError with the cause alone.
void check_targets(std::span<const float> targets, bool unit);

}  // namespace lockstep::data
