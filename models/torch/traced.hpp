// A PyTorch tensor while its graph is recorded.
//
// Lockstep's values leave the batch out, and PyTorch moves and merges that axis. So the importer
// records what PyTorch would compute for a batch of one example, and tracks where the batch lies to
// prove that no operation mixes examples.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include <lockstep/graph/value.hpp>

#include "models/torch/view.hpp"

namespace lockstep::models::pt2 {

/// The axis whose size is a multiple of the batch size.
struct BatchAxis {
  int axis = 0;
  /// Its size in a batch of one. An axis of batch × heads has the number of heads here.
  std::int64_t size = 1;
  /// How many neighbouring indices belong to one example: all heads in batch × heads, and one in
  /// time × batch.
  std::int64_t run = 1;
};

/// What the views of one tensor share, so that each sees an in-place operation on another.
struct Storage {
  Value value;
  /// Where PyTorch has a view and the importer needs a copy, the two storages share this count of
  /// writes. One that has not seen them all is out of date, and may not be read.
  std::shared_ptr<int> writes = std::make_shared<int>(0);
  int writes_seen = 0;
  /// It stands for arange(batch size), which can only be an index that picks each example's own
  /// row.
  bool is_example_index = false;
  /// It is a running mean that a batch norm updates.
  bool is_updated = false;
  /// The refused operations that it depends on, by their numbers.
  std::set<std::size_t> problems;
  /// What has been recorded for its views.
  std::map<std::pair<View, Dims>, Value> reads;
};

class Traced {
 public:
  /// A new tensor. The sizes are for a batch of one, and hold as many elements as the value. A
  /// tensor without elements has no value.
  Traced(Value value, const Dims& sizes);

  const Dims& sizes() const { return view_.sizes(); }
  int rank() const { return static_cast<int>(sizes().size()); }
  std::int64_t size(std::int64_t dim) const { return sizes()[wrap(dim)]; }
  bool is_empty() const { return elements_of(sizes()) == 0; }
  DType dtype() const { return storage_->value.type().dtype; }
  Storage& storage() const { return *storage_; }
  const View& view() const { return view_; }

  /// Counts PyTorch's `dim` from the start.
  int wrap(std::int64_t dim) const;
  /// The same for an axis that an operation works along, which may not be the batch.
  int along(std::int64_t dim) const;
  /// The shape of one example: the sizes, without an axis that is only the batch.
  Shape example_shape() const;
  /// The axis of that shape for `along(dim)`.
  int example_axis(std::int64_t dim) const;

  // Views

  /// Leaves `batch` as it is. The caller knows where it has gone.
  Traced reshaped(const Dims& sizes) const;
  Traced permuted(const std::vector<int>& axes) const;
  Traced moved(int from, int to) const;
  Traced narrowed(int axis, Range part, std::int64_t step = 1) const;
  /// Broadcasts to the sizes, which may have more axes.
  Traced expanded(const Dims& sizes) const;

  /// A tensor that no later write to this one changes.
  Traced cloned() const;
  /// Other numbers that PyTorch keeps in the same memory as these.
  Traced standing_for(Value value, const Dims& sizes) const;

  Value read(const Shape& shape) const;
  void write(Value part) const;

  std::optional<BatchAxis> batch;

 private:
  /// Applies a change to the view, or else to the view of a copy.
  template <class Change>
  Traced viewed(Change change) const;

  std::shared_ptr<Storage> storage_;
  View view_;
};

Dims dims_of(const Shape& shape);

/// Throws the InputError for an operation whose result depends on other examples of the batch.
[[noreturn]] void reject_mixing();

}  // namespace lockstep::models::pt2
