// Cuts the time series of one file into windows, which are its examples.
#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/arrays/array.hpp"
#include "data/files/paths.hpp"

namespace lockstep::data {

/// Refuses `options.windows` if they contradict themselves or the other options.
void check_windows(const OpenOptions& options);

/// Every step that leaves room for a window starts one. They are numbered by series, then by time.
class Windows {
 public:
  /// `first` is the first array of the first input, whose shape gives the series and their steps.
  /// Without labels, a window needs no later state, so there are more.
  Windows(Array first, Subset subset, const OpenOptions& options);

  /// Whether an array has a state for each step. Otherwise it is constant in time.
  bool follows_time(const Array& array) const;
  /// Returns the channels of an input: the earliest states of all arrays, then the next, and so on.
  /// A constant array comes once, among the last states.
  std::vector<Array> inputs(const std::vector<Array>& arrays) const;
  /// Returns the states of an array at the time of the labels.
  Array later(const Array& array) const;

 private:
  /// Whether the array's axis has the name of another of `first_`'s, whatever its length suggests.
  bool names_other_axis(const Array& array, int axis) const;
  /// Returns an array with a row for each window: the state `delay` steps after the window's first.
  Array states(const Array& array, std::int64_t delay) const;
  Array constants(const Array& array) const;
  std::int64_t count() const { return series_.size() * per_series_; }

  Array first_;
  TimeWindows options_;
  int axis_;
  /// The part of the file that the subset has.
  Range series_;
  Range steps_;
  std::int64_t per_series_ = 0;
};

}  // namespace lockstep::data
