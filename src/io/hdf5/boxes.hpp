// The geometry of chunked arrays: boxes of elements, and how to copy between them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <lockstep/core/range.hpp>
#include <lockstep/core/shape.hpp>

namespace lockstep::io::hdf5 {

using Index = std::array<std::int64_t, Shape::max_rank>;

/// The elements from `start` on, `size` along each of the first `rank` axes.
struct Box {
  int rank = 0;
  Index start{};
  Index size{};

  std::int64_t elements() const {
    std::int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= size[axis];
    return count;
  }

  /// Where an element lies, if the box is stored in row-major order.
  std::int64_t offset_of(const Index& index) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < rank; ++axis)
      offset = offset * size[axis] + index[axis] - start[axis];
    return offset;
  }

  /// The offsets from the first element of a box inside this one to beyond its last.
  Range span_of(const Box& inner) const {
    Index last = inner.start;
    for (int axis = 0; axis < rank; ++axis) last[axis] += inner.size[axis] - 1;
    return {offset_of(inner.start), offset_of(last) + 1};
  }
};

inline Box box_of(const Shape& shape) {
  Box box{shape.rank()};
  std::ranges::copy(shape, box.size.begin());
  return box;
}

inline Box intersection(Box box, const Box& other) {
  for (int axis = 0; axis < box.rank; ++axis) {
    const std::int64_t end =
        std::min(box.start[axis] + box.size[axis], other.start[axis] + other.size[axis]);
    box.start[axis] = std::max(box.start[axis], other.start[axis]);
    box.size[axis] = end - box.start[axis];
  }
  return box;
}

/// Cuts consecutive elements of an array into the fewest boxes, and visits those in order.
template <class Visit>
void for_each_box(const Shape& shape, Range elements, const Visit& visit) {
  while (!elements.empty()) {
    Box box = box_of(shape);
    std::int64_t stride = shape.elements();
    for (int axis = 0; axis < box.rank; ++axis) {
      stride /= shape[axis];
      box.start[axis] = elements.begin / stride % shape[axis];
      box.size[axis] = 1;
      if (elements.begin % stride != 0 || elements.size() < stride) continue;
      box.size[axis] = std::min(elements.size() / stride, shape[axis] - box.start[axis]);
      break;
    }
    visit(box);
    elements.begin += box.elements();
  }
}

/// Visits the chunks of this shape that a box touches, which must not be empty.
template <class Visit>
void for_each_chunk(const Box& box, const Shape& shape, const Visit& visit) {
  Box chunk = box_of(shape);
  for (int axis = 0; axis < box.rank; ++axis) {
    chunk.start[axis] = box.start[axis] - box.start[axis] % chunk.size[axis];
  }
  const Index first = chunk.start;
  for (int axis = 0; axis >= 0;) {
    visit(chunk);
    for (axis = box.rank - 1; axis >= 0; --axis) {
      chunk.start[axis] += chunk.size[axis];
      if (chunk.start[axis] < box.start[axis] + box.size[axis]) break;
      chunk.start[axis] = first[axis];
    }
  }
}

/// Copies the elements of `part`, of `width` bytes each, between two boxes that hold it. Both
/// pointers are at the part's first element.
inline void copy_part(const Box& part, std::size_t width, const Box& source, const std::byte* from,
                      const Box& target, std::byte* to) {
  // A run spans the last axes as far as it is contiguous in both.
  int outer = std::max(part.rank - 1, 0);
  while (outer > 0 && part.size[outer] == source.size[outer] &&
         part.size[outer] == target.size[outer]) {
    --outer;
  }
  Index run{};
  std::ranges::fill_n(run.begin(), outer, 1);
  std::copy(part.size.begin() + outer, part.size.end(), run.begin() + outer);
  const std::size_t bytes = Box{part.rank, {}, run}.elements() * width;
  const std::int64_t from_first = source.offset_of(part.start);
  const std::int64_t to_first = target.offset_of(part.start);
  Index at = part.start;
  for (int axis = 0; axis >= 0;) {
    std::memcpy(to + (target.offset_of(at) - to_first) * width,
                from + (source.offset_of(at) - from_first) * width, bytes);
    for (axis = outer - 1; axis >= 0; --axis) {
      if (++at[axis] < part.start[axis] + part.size[axis]) break;
      at[axis] = part.start[axis];
    }
  }
}

}  // namespace lockstep::io::hdf5
