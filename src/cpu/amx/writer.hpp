// The second chore: to finish a piece of c from its sums.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "cpu/amx/step.hpp"
#include "cpu/intrinsics.hpp"
#include "cpu/products/matmul.hpp"

namespace lockstep::cpu::amx {

class Writer {
 public:
  /// Takes the sums out of the registers. They belong to `product` from (row, column) on.
  void take(const Registers& registers, const Product& product, std::int64_t row,
            std::int64_t column) {
    registers.store<0>(sums_[0][0]);
    registers.store<1>(sums_[0][1]);
    registers.store<2>(sums_[1][0]);
    registers.store<3>(sums_[1][1]);
    product_ = &product;
    row_ = row;
    column_ = column;
  }

  bool has_sums() const { return product_ != nullptr; }

  /// `coming` is the start of the next piece.
  template <class Beats>
  [[gnu::noinline, gnu::flatten]] void write(const float* coming, Beats step) const {
    const Product& product = *product_;
    const auto columns_from = [&](std::int64_t first) {
      return static_cast<int>(std::clamp<std::int64_t>(product.n - column_ - first, 0, side));
    };
    const int left = columns_from(0);
    const int right = columns_from(side);
    const std::int64_t first = row_;
    const std::int64_t rows = product.m - first;
    const std::int64_t stride = product.c.rows.stride;
    float* const c = product.c.data + column_;
    const float* const addend = product.addend != nullptr ? product.addend + column_ : nullptr;
    const float* const bias = product.bias != nullptr ? product.bias + column_ : nullptr;
    const Floats left_bias = bias != nullptr ? isa::load_first(bias, left) : Floats{};
    const Floats right_bias = bias != nullptr ? isa::load_first(bias + side, right) : Floats{};
    const Floats floor = splat(product.relu ? 0 : -std::numeric_limits<float>::infinity());
    const std::int64_t ahead = coming - (c + first * stride);
#pragma GCC unroll 32
    for (int i = 0; i < strip_lines; ++i) {
      step.before(i, strip_lines);
      if (i >= rows) continue;
      const std::int64_t offset = (first + i) * stride;
      const auto finish = [&](int half, int count, Floats shift) {
        const std::int64_t at = offset + std::int64_t{half} * side;
        Floats values = load(sums_[i / side][half].rows[i % side].data());
        if (addend != nullptr) {
          __builtin_prefetch(addend + at + ahead, 0, 2);
          values += isa::load_first(addend + at, count);
        }
        __builtin_prefetch(c + at + ahead, 0, 2);
        isa::store_first(c + at, isa::larger(floor, values + shift), count);
      };
      finish(0, left, left_bias);
      finish(1, right, right_bias);
    }
  }

 private:
  Sums sums_;
  const Product* product_ = nullptr;
  std::int64_t row_ = 0;
  std::int64_t column_ = 0;
};

}  // namespace lockstep::cpu::amx
