// What samplers and the sources that are made of others have in common.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// Consecutive ranges of ids, such as those of a data set's files.
class IdRanges {
 public:
  void add(std::int64_t size) { bounds_.push_back(total() + size); }

  std::int64_t total() const { return bounds_.back(); }
  Range operator[](std::size_t index) const { return {bounds_[index], bounds_[index + 1]}; }
  /// The index of the range that holds an id, which must be below the total.
  std::size_t index_of(std::int64_t id) const {
    return std::ranges::upper_bound(bounds_, id) - bounds_.begin() - 1;
  }

 private:
  std::vector<std::int64_t> bounds_{0};
};

/// Binary search: the least number from `low` to below `high` that passes a test, or else `high`.
/// Above a number that passes, all must.
template <class Test>
std::int64_t bisect(std::int64_t low, std::int64_t high, const Test& passes) {
  while (low < high) {
    const std::int64_t middle = std::midpoint(low, high);
    if (passes(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// Memory for `Source::read` to write one example to. It may be moved, but not copied.
struct ExampleBuffer {
  explicit ExampleBuffer(std::span<const Field> fields) {
    for (const Field& field : fields) addresses.push_back(bytes.emplace_back(field.bytes()).data());
  }

  std::vector<std::vector<std::byte>> bytes;
  std::vector<void*> addresses;
};

/// Joins neighbours that have the same readers, and leaves empty parts out.
std::vector<Part> join_by_readers(const std::vector<Part>& parts);

/// The fields' types and shapes, such as "f32 [3, 32, 32] and i32 []".
std::string describe(const std::vector<Field>& fields);

/// The ids that `hold_out` takes from `size` examples, in order. `name` is for the messages.
std::vector<std::int64_t> held_out_ids(const std::string& name, std::int64_t size,
                                       const HeldOut& share);

/// The examples with these ids, which must rise. `note` tells the user why the others are left out.
Dataset select(Dataset dataset, std::vector<std::int64_t> ids, std::string note);

/// Dereferences a data set. Throws InputError if it is null.
const Source& required(const Dataset& dataset);

/// Throws unless the source has this example.
void require_example(const Source& source, std::int64_t id);

}  // namespace lockstep::data
