// Says which of an array's labels count.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "data/array_labels.hpp"

namespace lockstep::data {

/// The labels' mask, broadcast to their stored shape. Without a mask, all labels count.
class Mask {
 public:
  /// The mask may lack `channel_axis`, which is an axis of one example's labels. Throws InputError
  /// if it does not fit the labels, or holds other than whole numbers from 0.
  Mask(const StoredLabels& labels, std::optional<int> channel_axis, bool hides_nan);

  /// `place` counts within the example's stored labels.
  bool counts(std::int64_t example, std::size_t place, double label) const {
    if (hides_nan_ && std::isnan(label)) return false;
    return flags_.empty() || flags_[example * example_stride_ + places_[place]];
  }

 private:
  bool hides_nan_;
  std::vector<bool> flags_;
  /// It is 0 if all examples share one mask.
  std::int64_t example_stride_ = 0;
  /// For each label of an example, where its flag is among the example's.
  std::vector<std::int64_t> places_;
};

}  // namespace lockstep::data
