// What a pass over the rows learns of a column. Each part is bounded in size, and the tallies of
// two stretches of rows can be joined.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/packing.hpp"

namespace lockstep::data::tables {

struct Place {
  std::size_t file = 0;
  std::int64_t line = 0;

  auto operator<=>(const Place&) const = default;
};

struct Occurrences {
  Place first;
  std::int64_t count = 0;
  /// Those of them in rows that are held out for validation.
  std::int64_t held_out = 0;

  std::int64_t in_training() const { return count - held_out; }
  void add(const Occurrences& more);
};

using Names = std::map<std::string, Occurrences, std::less<>>;

/// Counts a name, unless it is new and there are `most` names already.
void count_name(Names& names, std::string_view name, const Occurrences& more, std::size_t most);

/// With the spellings of each word counted together, under the one that is commonest in training.
Names merge_spellings(const Names& names);

struct Moments {
  std::int64_t count = 0;
  double mean = 0;
  /// Of the differences from the mean.
  double squares = 0;
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();

  void add(double value) { add({1, value, 0, value, value}); }
  void add(const Moments& more);
};

/// The smallest values of a column, for as long as it might be one that numbers the rows. They are
/// the same in any order of the rows, so sorting or shuffling hides nothing.
struct SerialNumbers {
  /// In order, and no further than it takes to see many repeats. Empty if there is a fraction.
  std::vector<double> smallest;
  /// Among those.
  std::int64_t repeats = 0;
  bool has_fraction = false;

  void add(double value);
  void add(const SerialNumbers& more);
  /// How many of the smallest are followed by a value that is greater by `step`.
  std::int64_t count_steps(double step) const;
};

struct ColumnTally {
  /// The most texts in `refused`.
  static constexpr std::size_t most_refused = 5;

  /// The cells of each kind, bad rows included.
  std::int64_t numbers = 0;
  std::int64_t numerals = 0;
  std::int64_t words = 0;
  /// The first few texts that made their rows bad.
  Names refused;

  /// The rest is of the good rows.
  std::int64_t missing = 0;
  /// Cells with a category that training did not have.
  std::int64_t unseen = 0;
  /// Of the rows that are not held out.
  Moments moments;
  SerialNumbers serials;
  /// Classes and new categories. Past their limit, some are left out.
  Names names;

  /// Adds the rows that begin at `start`, from which their places count.
  void add(const ColumnTally& more, Place start, std::size_t most_names);
  void pack(Packer& to) const;
  static ColumnTally unpack(Unpacker& from);
};

}  // namespace lockstep::data::tables
