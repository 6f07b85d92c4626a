// Says which of an array's labels count.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "data/arrays/array.hpp"

namespace lockstep::data {

/// An array whose first dimension counts examples.
struct StoredLabels : Array {
  /// It is 0 where a label does not count.
  std::optional<Array> mask = {};
};

/// The labels' mask, broadcast to their stored shape. Without a mask, all labels count.
class Mask {
 public:
  /// Which labels of one example count.
  struct Flags {
    bool hides_nan = false;
    /// One for each label, or none if all count.
    std::vector<std::uint8_t> flags;

    /// `place` counts within the example's stored labels.
    bool counts(std::size_t place, double label) const {
      return !(hides_nan && std::isnan(label)) && (flags.empty() || flags[place] != 0);
    }
  };

  /// The mask may lack `channel_axis`, which is an axis of one example's labels. Throws InputError
  /// if it does not fit the labels.
  Mask(const StoredLabels& labels, std::optional<int> channel_axis, bool hides_nan);

  /// Throws InputError if the mask holds other than whole numbers from 0. NaN counts as 0.
  Flags of(std::int64_t example) const;
  void will_read(Range examples) const;

 private:
  bool hides_nan_;
  std::optional<Array> mask_;
  Shape labels_;
  /// The mask's shape, with as many axes as the labels have.
  Shape sizes_;
};

}  // namespace lockstep::data
