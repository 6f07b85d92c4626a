// Cuts a product into blocks whose part of b fits a cache. Each block adds to the one above it.
//
//              layers of k                      n
//            ┌──────┬──────┐           ┌───────┬───────┐
//            │      │      │           │   0   │   2   │
//   m        │      │      │  times  k ├───────┼───────┤
//            │      │      │           │   1   │   3   │
//            └──────┴──────┘           └───────┴───────┘
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/products/matmul.hpp"

namespace lockstep::cpu {

/// Cuts `count` items into `parts` shares at multiples of `unit`.
inline Range share_in_units(std::int64_t count, std::int64_t unit, std::int64_t part,
                            std::int64_t parts) {
  const Range units = share_of(ceil_div(count, unit), part, parts);
  return {std::min(units.begin * unit, count), std::min(units.end * unit, count)};
}

class Blocks {
 public:
  /// Blocks start at multiples of these.
  struct Units {
    std::int64_t depth, width;
  };

  /// A block is at most `depth` deep, and has at most `elements` of b, padded to whole units.
  Blocks(const Product& product, Units units, std::int64_t depth, std::int64_t elements)
      : product_(product),
        units_(units),
        // An empty sum still has its zeros to write.
        layers_(std::max<std::int64_t>(ceil_div(product.k, depth), 1)) {
    const std::int64_t deepest =
        round_up(std::max<std::int64_t>(ceil_div(product.k, layers_), 1), units.depth);
    across_ = ceil_div(product.n, elements / deepest / units.width * units.width);
  }

  std::int64_t size() const { return layers_ * across_; }

  /// Past the last, an empty one.
  Product operator[](std::int64_t index) const {
    if (index >= size()) return {};
    const std::int64_t layer = index % layers_;
    const Range depth = share_in_units(product_.k, units_.depth, layer, layers_);
    Product block = product_.part(
        {0, product_.m}, share_in_units(product_.n, units_.width, index / layers_, across_));
    block.k = depth.size();
    block.a = block.a.from(0, depth.begin);
    block.b = block.b.from(depth.begin, 0);
    if (layer > 0) block.addend = block.c.data;
    if (layer < layers_ - 1) {
      block.bias = nullptr;
      block.relu = false;
    }
    return block;
  }

 private:
  const Product& product_;
  Units units_;
  std::int64_t layers_;
  std::int64_t across_;
};

}  // namespace lockstep::cpu
