#include "data/arrays/windows.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/arrays/stack.hpp"
#include "data/sampling/fingerprint.hpp"

namespace lockstep::data {
namespace {

constexpr std::int64_t most_history = 1 << 16;
constexpr std::int64_t most_lead = 1'000'000'000;

void check_time_axis(const Array& array, int axis) {
  if (array.shape.rank() <= axis) {
    reject("{} has the shape {}, and so no axis {}. Check `TimeWindows::axis`.", array.name,
           to_string(array.shape), axis);
  }
  const auto is_time = [](const std::string& name) {
    const std::string lower = lower_case(name);
    return lower == "time" || lower == "t" || lower == "valid_time";
  };
  const auto named = std::ranges::find_if(array.axes, is_time);
  if (named == array.axes.end() || is_time(array.axes[axis])) return;
  const auto actual = named - array.axes.begin();
  reject("{} has its axis {:?} at {}, not at {}. {}", array.name, *named, actual, axis,
         actual > 1 ? "Store it with time as the first axis."
                    : fmt::format("Give `TimeWindows::axis = {}`.", actual));
}

/// Returns an array whose row `i` is the block numbered `block(i)` of those of this shape in
/// `array`. `block` must not decrease.
template <class Block>
Array blocks_of(const Array& array, const Shape& shape, std::int64_t count, Block block) {
  const std::int64_t each = shape.elements();
  Array rows = from_rows(
      array.name, array.element_type(), shape.prepend(count),
      [=](std::int64_t row, std::span<std::byte> to) { array.read(block(row) * each, to); });
  rows.will_read = [=, will_read = array.will_read](Range elements) {
    if (elements.empty()) return;
    will_read({block(elements.begin / each) * each, (block((elements.end - 1) / each) + 1) * each});
  };
  rows.origin =
      count == 0 ? 0
                 : fingerprint_of("blocks", array.fingerprint(), count, block(0), block(count - 1));
  rows.marks_missing = array.marks_missing;
  return rows;
}

}  // namespace

void check_windows(const OpenOptions& options) {
  const TimeWindows& windows = options.windows;
  if (!windows.axis) {
    if (windows.history == 1 && windows.lead == 1 && windows.validation == 0) return;
    reject("`TimeWindows::{}` needs windows. Say which axis is time with `TimeWindows::axis`.",
           windows.history != 1 ? "history"
           : windows.lead != 1  ? "lead"
                                : "validation");
  }
  if (windows.axis != 0 && windows.axis != 1) reject("`TimeWindows::axis` must be 0 or 1.");
  if (windows.history < 1 || windows.history > most_history) {
    reject("`TimeWindows::history` must be from 1 to {}.", format_count(most_history));
  }
  if (windows.lead < 0 || windows.lead > most_lead) {
    reject("`TimeWindows::lead` must be from 0 to {}.", format_count(most_lead));
  }
  if (windows.lead == 0 && options.label_key.empty() && options.labelled && !options.autoencoder) {
    reject(
        "with `TimeWindows::lead = 0`, the label would be the input. Give "
        "`OpenOptions::label_key`.");
  }
  if (std::isnan(windows.validation) || windows.validation < 0 || windows.validation >= 1) {
    reject("`TimeWindows::validation` must be a share from 0 to below 1.");
  }
  if (options.held_out.fraction > 0) {
    reject("windows share states, so a random share would leak. Give `TimeWindows::validation`.");
  }
}

Windows::Windows(Array first, Subset subset, const OpenOptions& options)
    : first_(std::move(first)), options_(options.windows), axis_(options.windows.axis.value()) {
  check_time_axis(first_, axis_);
  series_ = {0, axis_ == 0 ? 1 : first_.shape[0]};
  steps_ = {0, first_.shape[axis_]};
  if (options_.validation > 0) {
    Range& split = axis_ == 0 ? steps_ : series_;
    const std::int64_t held = std::llround(options_.validation * static_cast<double>(split.end));
    (subset == Subset::test ? split.begin : split.end) = split.end - held;
  }
  const bool has_labels = options.labelled && !options.autoencoder;
  const std::int64_t span = options_.history + (has_labels ? options_.lead : 0);
  per_series_ = std::max<std::int64_t>(steps_.size() - span + 1, 0);
  if (per_series_ > 0 || first_.shape[0] == 0) return;
  if (steps_.size() == first_.shape[axis_]) {
    reject("{} has {}, and a window spans {}. Windows do not reach across files.", first_.name,
           plural(steps_.size(), "step"), span);
  }
  reject(
      "`TimeWindows::validation = {}` leaves {} of the {} of {} for {}, and a window spans {}. "
      "Choose another share.",
      options_.validation, steps_.size(), plural(first_.shape[0], "step"), first_.name,
      subset == Subset::test ? "validation" : "training", span);
}

bool Windows::names_other_axis(const Array& array, int axis) const {
  if (array.axes.empty() || array.axes[axis].empty() || array.axes[axis] == first_.axes[axis]) {
    return false;
  }
  return std::ranges::count(first_.axes, array.axes[axis]) > 0;
}

bool Windows::follows_time(const Array& array) const {
  const int leading = axis_ + 1;
  if (array.shape.rank() < leading ||
      array.shape.slice(0, leading) != first_.shape.slice(0, leading) ||
      names_other_axis(array, axis_)) {
    return false;
  }
  const Shape state = first_.shape.slice(leading, first_.shape.rank());
  const bool may_be_grid = is_grid_of(array.shape, state) ||
                           (axis_ == 1 && state.rank() > 1 && is_grid_of(array.row_shape(), state));
  if (!may_be_grid || array.shape.rank() == first_.shape.rank()) return true;
  if (!array.axes.empty() && !array.axes[axis_].empty() && !first_.axes[axis_].empty()) {
    return array.axes[axis_] == first_.axes[axis_];
  }
  reject(
      "the shape {} of {} does not show whether it changes in time, since {} has {}. Name the axes "
      "of both, or store it for each step with the whole grid.",
      to_string(array.shape), array.name, first_.name, to_string(first_.shape));
}

std::vector<Array> Windows::inputs(const std::vector<Array>& arrays) const {
  std::vector<Array> channels;
  for (std::int64_t delay = 0; delay < options_.history; ++delay) {
    for (const Array& array : arrays) {
      if (follows_time(array)) {
        channels.push_back(states(array, delay));
      } else if (delay + 1 == options_.history) {
        channels.push_back(constants(array));
      }
    }
  }
  return channels;
}

Array Windows::later(const Array& array) const {
  return follows_time(array) ? states(array, options_.history - 1 + options_.lead)
                             : constants(array);
}

Array Windows::states(const Array& array, std::int64_t delay) const {
  const std::int64_t steps = first_.shape[axis_];
  const std::int64_t first = series_.begin * steps + steps_.begin + delay;
  return blocks_of(array, array.shape.slice(axis_ + 1, array.shape.rank()), count(),
                   [steps, first, each = per_series_](std::int64_t window) {
                     return first + window / each * steps + window % each;
                   });
}

Array Windows::constants(const Array& array) const {
  const Shape state = first_.shape.slice(axis_ + 1, first_.shape.rank());
  const int rank = array.shape.rank();
  if (axis_ == 1 && rank > 0 && array.shape[0] == first_.shape[0] && !names_other_axis(array, 0)) {
    const bool is_field = is_grid_of(array.row_shape(), state);
    if (is_field || (rank <= 2 && !is_grid_of(array.shape, state))) {
      return blocks_of(array, array.row_shape(), count(),
                       [first = series_.begin, each = per_series_](std::int64_t window) {
                         return first + window / each;
                       });
    }
  }
  if (rank == 0 || is_grid_of(array.shape, state)) return repeated(array, count());
  reject("{} has the shape {}, and so neither the steps nor the grid of {}, which has {}.",
         array.name, to_string(array.shape), first_.name, to_string(first_.shape));
}

}  // namespace lockstep::data
