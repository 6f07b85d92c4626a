#include "data/arrays/stack.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/storage.hpp"

namespace lockstep::data {
namespace {

/// Returns how many axes the grid has. Without a word from the model or the options, an example
/// with two axes is a grey image, and one with three has channels, as for a single array.
int grid_rank(const std::vector<Array>& parts, const Shape& field, const OpenOptions& options) {
  const auto [least, most] =
      std::ranges::minmax(parts, {}, [](const Array& part) { return part.shape.rank(); });
  const int fewest = least.shape.rank() - 1;
  const int largest = most.shape.rank() - 1;
  for (const int stated : {field.rank() - 1, options.input_shape.rank() - 1, options.grid_axes}) {
    if (stated > 0 && fewest >= stated && largest <= stated + 1) return stated;
  }
  return largest <= 1 ? 0 : std::max(largest - 1, std::min(fewest, 2));
}

/// Returns the grid of one example of `part`, if its channels lie as `layout` says.
Shape grid_of(const Array& part, int rank, ChannelLayout layout) {
  const Shape example = part.row_shape();
  if (example.rank() != rank + 1) return example;
  return layout == ChannelLayout::channels_first ? example.slice(1, rank + 1)
                                                 : example.slice(0, rank);
}

ChannelLayout layout_of_parts(const std::vector<Array>& parts, int rank,
                              const OpenOptions& options) {
  using enum ChannelLayout;
  const auto misfit = [&](ChannelLayout layout) {
    return std::ranges::find_if(parts, [&](const Array& part) {
      return grid_of(part, rank, layout) != grid_of(parts[0], rank, layout);
    });
  };
  const bool fit_first = misfit(channels_first) == parts.end();
  const bool fit_last = misfit(channels_last) == parts.end();
  if (!fit_first && !fit_last) {
    const Array& other = *misfit(channels_first);
    reject("{} and {} cannot be channels of one field: their examples have the shapes {} and {}.",
           parts[0].name, other.name, to_string(parts[0].row_shape()),
           to_string(other.row_shape()));
  }
  if (fit_first != fit_last) return fit_first ? channels_first : channels_last;
  if (options.layout) return *options.layout;
  const auto part =
      std::ranges::find(parts, rank + 2, [](const Array& one) { return one.shape.rank(); });
  if (rank == 0 || part == parts.end()) return channels_first;
  if (const auto layout = evident_layout(part->row_shape())) return *layout;
  if (const auto trained = trained_storage(options)) return trained->layout;
  reject_layout(part->name, part->row_shape());
}

/// One of the arrays that are stacked.
struct Channels {
  Array array;
  std::int64_t elements = 0;
  /// If above 1, it has this many channels last.
  std::int64_t interleaved = 1;

  /// Writes one example with its channels first.
  void read(std::int64_t example, DType dtype, std::byte* to) const {
    if (interleaved == 1) return array.read_as(dtype, example * elements, elements, to);
    std::vector<std::byte> stored(elements * size_of(dtype));
    array.read_as(dtype, example * elements, elements, stored.data());
    move_channels_first(stored, size_of(dtype), interleaved, to);
  }
};

std::string name_of_stack(const std::vector<Array>& parts) {
  std::vector<std::string> names;
  for (const Array& part : parts) {
    if (std::ranges::count(names, part.name) == 0) names.push_back(part.name);
  }
  return format_list(names, 3);
}

}  // namespace

Array stack_channels(std::vector<Array> parts, const Shape& field, const OpenOptions& options) {
  if (parts.size() == 1) return std::move(parts[0]);
  const Array& first = parts[0];
  for (const Array& part : parts) {
    if (part.shape.rank() > 0 && first.shape.rank() > 0 && part.shape[0] == first.shape[0])
      continue;
    reject("{} has the shape {}, but {} has {}. Channels need the same examples.", first.name,
           to_string(first.shape), part.name, to_string(part.shape));
  }
  const int rank = grid_rank(parts, field, options);
  const ChannelLayout layout = layout_of_parts(parts, rank, options);

  const auto all = std::make_shared<std::vector<Channels>>();
  DType dtype = first.dtype;
  std::int64_t channels = 0;
  std::uint64_t origin = 0;
  for (const Array& part : parts) {
    const bool is_last = layout == ChannelLayout::channels_last;
    const std::int64_t own = part.shape.rank() == rank + 1 ? 1 : part.shape[is_last ? -1 : 1];
    all->push_back({part, part.row_shape().elements(), is_last && own > 0 ? own : 1});
    channels += own;
    if (part.dtype != dtype) dtype = DType::f32;
    origin = fingerprint_of("channels", origin, part.fingerprint(), all->back().interleaved);
  }
  const Shape shape = grid_of(first, rank, layout).prepend(channels).prepend(first.shape[0]);
  Array stack = from_rows(name_of_stack(parts), dtype, shape,
                          [all, dtype](std::int64_t example, std::span<std::byte> to) {
                            for (const Channels& part : *all) {
                              if (part.elements > 0) part.read(example, dtype, to.data());
                              to = to.subspan(part.elements * size_of(dtype));
                            }
                          });
  stack.will_read = [all, each = stack.row_shape().elements()](Range elements) {
    for (const Channels& part : *all) {
      part.array.will_read_rows({elements.begin / each, ceil_div(elements.end, each)});
    }
  };
  stack.origin = origin;
  stack.marks_missing = std::ranges::any_of(parts, &Array::marks_missing);
  if (rank > 0) stack.stacked_from = layout;
  return stack;
}

bool is_grid_of(const Shape& shape, const Shape& example) {
  const int rank = example.rank();
  return shape == example ||
         (rank > 2 && (shape == example.slice(1, rank) || shape == example.slice(0, rank - 1)));
}

Array repeated(const Array& array, std::int64_t count) {
  Array rows = from_rows(array.name, array.element_type(), array.shape.prepend(count),
                         [array](std::int64_t, std::span<std::byte> to) { array.read(0, to); });
  rows.origin = fingerprint_of("repeated", array.fingerprint());
  rows.marks_missing = array.marks_missing;
  return rows;
}

}  // namespace lockstep::data
