// Shares a product among threads, and runs it on AMX or on vectors.
#include "cpu/products/matmul.hpp"

#include "cpu/amx/matmul.hpp"
#include "cpu/amx/self_check.hpp"
#include "cpu/products/blocks.hpp"
#include "cpu/products/microkernel.hpp"
#include "cpu/products/vectors.hpp"
#include "cpu/threads.hpp"

namespace lockstep::cpu {
namespace {

struct Method {
  void (*multiply)(const Product&, void* scratch);
  /// Threads' shares start at multiples of these.
  std::int64_t rows, columns;
};

Method method_for(const Product& product) {
  const auto readable = [](const Matrix<const float>& operand) {
    return operand.rows.list == nullptr && operand.columns.list == nullptr &&
           (operand.rows.stride == 1 || operand.columns.stride == 1);
  };
  if (readable(product.a) && readable(product.b) && amx::pays(product.m, product.n, product.k) &&
      !amx::fault()) {
    return {amx::multiply, amx::piece_side, amx::piece_side};
  }
  return {multiply_on_vectors, register_rows, panel_width};
}

/// Into how many shares `count` threads cut the rows. Each thread reads its rows of `a` and packs
/// its columns of `b`, which costs about as much as some more columns and rows.
int row_shares(const Product& product, Method method, int count) {
  const auto cost = [&](int shares) {
    const std::int64_t rows = round_up(ceil_div(product.m, shares), method.rows);
    const std::int64_t columns = round_up(ceil_div(product.n, count / shares), method.columns);
    return (rows + 8) * (columns + 4);
  };
  int best = 1;
  for (int shares = 2; shares <= count; ++shares) {
    if (cost(shares) < cost(best)) best = shares;
  }
  return best;
}

}  // namespace

Product Product::part(Range rows, Range columns) const {
  Product part = *this;
  part.m = rows.size();
  part.n = columns.size();
  part.a = a.from(rows.begin, 0);
  part.b = b.from(0, columns.begin);
  part.c = c.from(rows.begin, columns.begin);
  if (addend != nullptr) part.addend += part.c.data - c.data;
  if (bias != nullptr) part.bias += columns.begin;
  return part;
}

void multiply(const Product& product, void* scratch) {
  method_for(product).multiply(product, scratch);
}

void multiply(const Product& product, void* scratch, Threads threads) {
  constexpr std::int64_t work_worth_a_thread = 1 << 17;
  const int count =
      threads.shares_for(product.m * product.n * (product.k + 1), work_worth_a_thread);
  const Method method = method_for(product);
  const int down = row_shares(product, method, count);
  const int across = count / down;
  threads.split(std::int64_t{down} * across, 1, [&](Range, int thread) {
    const Range rows = share_in_units(product.m, method.rows, thread / across, down);
    const Range columns = share_in_units(product.n, method.columns, thread % across, across);
    if (rows.empty() || columns.empty()) return;
    method.multiply(product.part(rows, columns),
                    static_cast<std::byte*>(scratch) + thread * multiply_scratch_bytes);
  });
}

}  // namespace lockstep::cpu
