// Attention, one head of one example at a time. The scores exist only as tiles, which stay in the
// cache; the backward pass computes them again. A tile has a row for each key and a column for each
// query, so a vector holds different queries, and the softmax never adds across lanes.
//
//              queries
//          ┌─────┬─────┬─────┐     Causal attention skips the tiles below the diagonal,
//          │ ▀▀█ │ ███ │ ███ │     and on it goes down in steps of a panel's width.
//     keys ├─────┼─────┼─────┤
//          │     │ ▀▀█ │ ███ │
//          └─────┴─────┴─────┘
//
// Scratch rows are padded to whole vectors. What the padding holds is computed on and never used.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/gemm/microkernel.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "cpu/transcendental.hpp"

namespace lockstep::cpu {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The side of a tile.
constexpr std::int64_t block = 64;
/// The row stride of every array that has a column for each query of a block.
constexpr std::int64_t pitch = staggered(block);
static_assert(block % panel_width == 0);

using View = Matrix<const float>;

/// A value for each query of a block.
using PerQuery = std::array<float, block>;

/// The attention scores of a block of keys for a block of queries, and the GEMMs that involve them.
struct Tile {
  Range keys;
  Range queries;
  /// Whether each query sees only the keys up to its own column.
  bool diagonal;

  std::int64_t columns() const { return round_up(queries.size(), lanes); }

  /// How many keys the panel around `column` needs.
  std::int64_t rows_at(std::int64_t column) const {
    return diagonal ? std::min(keys.size(), round_up(column + 1, panel_width)) : keys.size();
  }

  /// tile = a [all keys, depth] times b [depth, queries]
  void fill(float* tile, View a, const float* b, std::int64_t depth) const {
    for (std::int64_t column = 0; column < columns(); column += step()) {
      multiply_panels({.m = rows_at(column),
                       .n = std::min(step(), columns() - column),
                       .k = depth,
                       .a = a.from(keys.begin, 0),
                       .b = row_major(b + column, pitch),
                       .c = row_major(tile + column, pitch)});
    }
  }

  /// Puts `filler` where a key comes after the query.
  void hide(float* tile, float filler) const {
    if (!diagonal) return;
    for (std::int64_t column = 0; column < columns(); column += lanes) {
      const Ints query = lane_numbers() + static_cast<std::int32_t>(column);
      for (std::int64_t key = column + 1; key < rows_at(column); ++key) {
        float* at = tile + key * pitch + column;
        store(at, query < static_cast<std::int32_t>(key) ? splat(filler) : load(at));
      }
    }
  }

  /// sums [depth, queries] += a' times tile, with a [all keys, depth]. The first tile starts them.
  void add_to_queries(float* sums, View a, const float* tile, std::int64_t depth) const {
    for (std::int64_t column = 0; column < columns(); column += step()) {
      multiply_panels({.m = depth,
                       .n = std::min(step(), columns() - column),
                       .k = rows_at(column),
                       .a = a.from(keys.begin, 0).transposed(),
                       .b = row_major(tile + column, pitch),
                       .c = row_major(sums + column, pitch),
                       .addend = keys.begin > 0 ? sums + column : nullptr});
    }
  }

  /// sums [all keys, depth] += tile times b [queries, depth]. The first tile starts them.
  void add_to_keys(Matrix<float> sums, const float* tile, View b, std::int64_t depth) const {
    for (std::int64_t row = 0; row < keys.size(); row += step()) {
      const Matrix<float> c = sums.from(keys.begin + row, 0);
      multiply_panels({.m = std::min(step(), keys.size() - row),
                       .n = depth,
                       .k = queries.size() - row,
                       .a = row_major(tile, pitch).from(row, row),
                       .b = b.from(row, 0),
                       .c = c,
                       .addend = diagonal || queries.begin == 0 ? nullptr : c.data});
    }
  }

  std::int64_t step() const { return diagonal ? panel_width : block; }
};

/// The base of both passes. It loops over heads and tiles, and copies a head's keys and values
/// close together: in qkv their rows are so far apart that they would evict each other.
class Heads : public KernelWithScratch {
 public:
  Heads(const Shape& qkv, std::int64_t heads, bool causal, Threads threads)
      : tokens_(qkv[1]),
        width_(qkv[2] / 3),
        depth_(width_ / heads),
        count_(qkv[0] * heads),
        heads_(heads),
        causal_(causal),
        threads_(threads) {}

  void run(const Launch& launch) final {
    threads_.split(count_, grain(), [&](Range share, int thread) {
      // Tiny weights would be denormals, and slow down the GEMMs.
      const FlushDenormals flush;
      for (std::int64_t index = share.begin; index < share.end; ++index)
        run_head(launch, index, thread);
    });
  }

 protected:
  /// `index` counts the heads of all examples.
  virtual void run_head(const Launch& launch, std::int64_t index, int thread) const = 0;

  std::int64_t tokens() const { return tokens_; }
  std::int64_t width() const { return width_; }
  std::int64_t depth() const { return depth_; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(depth_)); }

  /// A head's first [tokens, depth] in a tensor whose rows have `parts` times the width.
  template <class T>
  Matrix<T> head_of(T* tensor, std::int64_t index, std::int64_t parts = 1) const {
    return row_major(tensor, parts * width_)
        .from(index / heads_ * tokens_, index % heads_ * depth_);
  }

  Range block_at(std::int64_t token) const { return {token, std::min(token + block, tokens_)}; }

  /// Calls `body(Tile)` for the tiles that a block of queries sees.
  template <class Body>
  void for_tiles(Range queries, Body body) const {
    for (std::int64_t key = 0; key < (causal_ ? queries.end : tokens_); key += block)
      body(Tile{block_at(key), queries, causal_ && key == queries.begin});
  }

  /// An array for each thread, for `gather`.
  ScratchArrays reserve_rows(std::int64_t rows) {
    return reserve(rows * staggered(depth_), threads_.shares_for(count_, grain()));
  }
  /// An array [rows, queries of a block] for each thread.
  ScratchArrays reserve_columns(std::int64_t rows) {
    return reserve(rows * pitch, threads_.shares_for(count_, grain()));
  }

  /// Copies some rows of a head close together, times `factor`.
  View gather(View head, Range rows, float* to, float factor = 1) const {
    const std::int64_t stride = staggered(depth_);
    for (std::int64_t row = 0; row < rows.size(); ++row) {
      const float* source = &head(rows.begin + row, 0);
      float* target = to + row * stride;
      for_vectors({0, depth_},
                  [=](auto at) { store(target + at.index, at.load(source) * factor); });
    }
    return row_major<const float>(to, stride);
  }

  /// Copies the rows of a block of queries to columns, and back.
  void to_columns(View head, Range queries, float* columns) const {
    copy(head.from(queries.begin, 0).transposed(), row_major(columns, pitch), depth_,
         queries.size());
  }
  void to_rows(const float* columns, Range queries, Matrix<float> head) const {
    copy(row_major(columns, pitch).transposed(), head.from(queries.begin, 0), queries.size(),
         depth_);
  }

 private:
  std::int64_t grain() const { return grain_for(tokens_ * tokens_ * depth_); }

  std::int64_t tokens_, width_, depth_, count_, heads_;
  bool causal_;
  Threads threads_;
};

/// The online softmax of a block of queries, whose keys arrive tile by tile. Weights are relative
/// to the largest score so far. When that rises, the earlier sums are rescaled.
class RunningSoftmax {
 public:
  RunningSoftmax() { largest_.fill(-infinity); }

  /// Turns scores into weights, and rescales `sums` [depth, queries].
  void weigh(const Tile& tile, float* scores, float* sums, std::int64_t depth) {
    for (std::int64_t column = 0; column < tile.columns(); column += lanes) {
      float* const first = scores + column;
      const float* const end = first + tile.rows_at(column) * pitch;
      const Floats before = load(&largest_[column]);
      Floats top = before;
      for (const float* at = first; at < end; at += pitch) top = isa::larger(top, load(at));
      Floats total{};
      for (float* at = first; at < end; at += pitch) {
        const Floats weight = exp(load(at) - top);
        store(at, weight);
        total += weight;
      }
      if (tile.keys.begin > 0) {
        const Floats shrink = exp(before - top);
        total += shrink * load(&total_[column]);
        scale_columns(sums + column, depth, shrink);
      }
      store(&largest_[column], top);
      store(&total_[column], total);
    }
  }

  /// Divides `sums` by the weights' total.
  void finish(std::int64_t queries, float* sums, std::int64_t depth, float* log_sum_exp) const {
    for_vectors({0, queries}, [&](auto at) {
      const Floats total = load(&total_[at.index]);
      scale_columns(sums + at.index, depth, 1 / total);
      at.store(log_sum_exp, load(&largest_[at.index]) + log(total));
    });
  }

 private:
  static void scale_columns(float* first, std::int64_t rows, Floats factors) {
    for (std::int64_t row = 0; row < rows; ++row)
      store(first + row * pitch, load(first + row * pitch) * factors);
  }

  PerQuery largest_;
  PerQuery total_{};
};

class Forward final : public Heads {
 public:
  using Heads::Heads;

 private:
  void run_head(const Launch& launch, std::int64_t index, int thread) const override {
    const View qkv = head_of(launch.input(0), index, 3);
    const View k = gather(qkv.from(0, width()), {0, tokens()}, k_.in(launch, thread), scale());
    const View v = gather(qkv.from(0, 2 * width()), {0, tokens()}, v_.in(launch, thread));
    float* q = q_.in(launch, thread);
    float* y = y_.in(launch, thread);
    float* scores = scores_.in(launch, thread);
    for (std::int64_t token = 0; token < tokens(); token += block) {
      const Range queries = block_at(token);
      to_columns(qkv, queries, q);
      RunningSoftmax softmax;
      for_tiles(queries, [&](const Tile& tile) {
        tile.fill(scores, k, q, depth());
        tile.hide(scores, -infinity);
        softmax.weigh(tile, scores, y, depth());
        tile.add_to_queries(y, v, scores, depth());
      });
      softmax.finish(queries.size(), y, depth(), launch.output(1) + index * tokens() + token);
      to_rows(y, queries, head_of(launch.output(0), index));
    }
  }

  ScratchArrays k_ = reserve_rows(tokens());
  ScratchArrays v_ = reserve_rows(tokens());
  ScratchArrays q_ = reserve_columns(depth());
  ScratchArrays y_ = reserve_columns(depth());
  ScratchArrays scores_ = reserve_columns(block);
};

/// With p the weights: dv = p dy, dp = v dy', ds = p (dp - y . dy), dk = ds q, and dq = ds' k.
class Backward final : public Heads {
 public:
  using Heads::Heads;

 private:
  void run_head(const Launch& launch, std::int64_t index, int thread) const override {
    const View dy = head_of(launch.input(0), index);
    const View qkv = head_of(launch.input(1), index, 3);
    const View y = head_of(launch.input(2), index);
    const Matrix<float> dqkv = head_of(launch.output(0), index, 3);
    const View k = gather(qkv.from(0, width()), {0, tokens()}, k_.in(launch, thread), scale());
    const View v = gather(qkv.from(0, 2 * width()), {0, tokens()}, v_.in(launch, thread));
    float* q_columns = q_columns_.in(launch, thread);
    float* dy_columns = dy_columns_.in(launch, thread);
    float* dq = dq_.in(launch, thread);
    float* p = p_.in(launch, thread);
    float* ds = ds_.in(launch, thread);
    for (std::int64_t token = 0; token < tokens(); token += block) {
      const Range queries = block_at(token);
      const View q_rows = gather(qkv, queries, q_rows_.in(launch, thread), scale());
      const View dy_rows = gather(dy, queries, dy_rows_.in(launch, thread));
      to_columns(qkv, queries, q_columns);
      to_columns(dy, queries, dy_columns);
      const PerQuery mean_dp = dot_products(y, dy, queries);
      for_tiles(queries, [&](const Tile& tile) {
        tile.fill(p, k, q_columns, depth());
        tile.hide(p, -infinity);
        tile.fill(ds, v, dy_columns, depth());
        through_softmax(tile, launch.input(3) + index * tokens() + token, mean_dp, p, ds);
        tile.add_to_queries(dq, k, ds, depth());
        tile.add_to_keys(dqkv.from(0, width()), ds, q_rows, depth());
        tile.add_to_keys(dqkv.from(0, 2 * width()), p, dy_rows, depth());
      });
      to_rows(dq, queries, dqkv);
    }
  }

  PerQuery dot_products(View a, View b, Range rows) const {
    PerQuery products{};
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      Floats sum{};
      for_vectors({0, depth()}, [&](auto at) { sum += at.load(&a(row, 0)) * at.load(&b(row, 0)); });
      products[row - rows.begin] = sum_of(sum);
    }
    return products;
  }

  /// Turns the scores in `p` into weights, and dp in `ds` into the scores' gradient.
  static void through_softmax(const Tile& tile, const float* log_sum_exp, const PerQuery& mean_dp,
                              float* p, float* ds) {
    for_vectors({0, tile.queries.size()}, [&](auto queries) {
      const Floats top = queries.load(log_sum_exp);
      const Floats mean = load(&mean_dp[queries.index]);
      const std::int64_t end = tile.rows_at(queries.index) * pitch;
      for (std::int64_t at = queries.index; at < end; at += pitch) {
        const Floats weight = exp(load(p + at) - top);
        store(p + at, weight);
        store(ds + at, weight * (load(ds + at) - mean));
      }
    });
  }

  ScratchArrays k_ = reserve_rows(tokens());
  ScratchArrays v_ = reserve_rows(tokens());
  ScratchArrays q_rows_ = reserve_rows(block);
  ScratchArrays dy_rows_ = reserve_rows(block);
  ScratchArrays q_columns_ = reserve_columns(depth());
  ScratchArrays dy_columns_ = reserve_columns(depth());
  ScratchArrays dq_ = reserve_columns(depth());
  ScratchArrays p_ = reserve_columns(block);
  ScratchArrays ds_ = reserve_columns(block);
};

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Attention& spec, const Operands& operands,
                                Threads threads) {
  return std::make_unique<Forward>(operands.inputs[0].shape, spec.heads, spec.causal, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::AttentionBackward& spec, const Operands& operands,
                                Threads threads) {
  return std::make_unique<Backward>(operands.inputs[1].shape, spec.heads, spec.causal, threads);
}

}  // namespace lockstep::cpu
