// A tile of attention's scores, the GEMMs around it, and its softmax. It has a row for each key and
// a column for each query, so a vector holds different queries, and the softmax never adds across
// lanes.
//
//              queries
//          ┌─────┬─────┬─────┐     Causal attention skips the tiles below the diagonal,
//          │ ▀▀█ │ ███ │ ███ │     and on it goes down in steps.
//     keys ├─────┼─────┼─────┤
//          │     │ ▀▀█ │ ███ │
//          └─────┴─────┴─────┘
//
// In bf16 the tiles and all sums are floats, and the factors of each GEMM are paired (pairs.hpp).
//
// Scratch rows are padded to whole vectors. What the padding holds is computed on and never used.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cpu/gemm/microkernel.hpp"
#include "cpu/gemm/pairs.hpp"
#include "cpu/loops.hpp"
#include "cpu/transcendental.hpp"

namespace lockstep::cpu::attention {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// The side of a tile.
inline constexpr std::int64_t block = 64;
/// The row stride of every array that has a column for each query of a block.
inline constexpr std::int64_t pitch = staggered(block);
/// The side of a step of the diagonal.
inline constexpr std::int64_t stair = std::int64_t{2} * lanes;
static_assert(block % stair == 0);

/// A GEMM whose factors are of type T.
template <class T>
using GemmFrom = std::conditional_t<std::is_same_v<T, float>, Gemm, PairGemm>;

/// Returns a matrix [rows, depth] as a GEMM's `a`. It is copied to `to`, with rows `stride` words
/// apart.
template <class T, class From>
Matrix<const T> as_left(Matrix<const From> from, std::int64_t rows, std::int64_t depth, float* to,
                        std::int64_t stride) {
  if constexpr (std::is_same_v<T, float>) {
    for (std::int64_t row = 0; row < rows; ++row)
      copy_numbers(&from(row, 0), depth, to + row * stride);
    return row_major(to, stride);
  } else {
    return pair_columns(from, rows, depth, reinterpret_cast<T*>(to), stride);
  }
}

/// Returns a matrix [depth, columns] as a GEMM's `b`, or as its `a` transposed.
template <class T, class From>
Matrix<const T> as_right(Matrix<const From> from, std::int64_t depth, std::int64_t columns,
                         float* to, std::int64_t stride) {
  if constexpr (std::is_same_v<T, float>) {
    return as_left<T>(from, depth, columns, to, stride);
  } else {
    return pair_rows(from, depth, columns, reinterpret_cast<T*>(to), stride);
  }
}

/// A value for each query of a block.
using PerQuery = std::array<float, block>;

/// A vector of a row of the mask, whose columns may all be one.
template <class At>
Ints allowed_in(Matrix<const std::uint8_t> mask, std::int64_t key, At queries) {
  return mask.columns.stride == 0 ? Ints{} + mask(key, 0) : queries.load(&mask(key, 0));
}

/// The attention scores of a block of keys for a block of queries, and the GEMMs that involve them.
struct Tile {
  Range keys;
  Range queries;
  /// Whether each query sees only the keys up to its own column.
  bool diagonal;
  /// Whether no tile of these queries came before it.
  bool is_first;
  /// The document of each of the example's tokens, unless all of the tile's have the same.
  const std::int32_t* documents;
  /// The tile's part of the mask, unless that hides nothing.
  Matrix<const std::uint8_t> mask;

  std::int64_t columns() const { return round_up(queries.size(), lanes); }

  /// How many keys the step around `column` needs.
  std::int64_t rows_at(std::int64_t column) const {
    return diagonal ? std::min(keys.size(), round_up(column + 1, stair)) : keys.size();
  }

  /// tile = a [all keys, depth] times b [depth, queries]
  template <class T>
  void fill(float* tile, Matrix<const T> a, Matrix<const T> b, std::int64_t depth) const {
    for (std::int64_t column = 0; column < columns(); column += step()) {
      multiply_panels(GemmFrom<T>{.m = rows_at(column),
                                  .n = std::min(step(), columns() - column),
                                  .k = depth,
                                  .a = a.from(keys.begin, 0),
                                  .b = b.from(0, column),
                                  .c = row_major(tile + column, pitch)});
    }
  }

  /// Puts minus infinity where a key comes after the query, is from another document, or is masked.
  void hide(float* tile) const {
    for (std::int64_t column = 0; column < columns(); column += lanes) {
      const auto hide_where = [&](std::int64_t key, Ints is_hidden) {
        float* at = tile + key * pitch + column;
        store(at, is_hidden ? splat(-infinity) : load(at));
      };
      const Ints query = lane_numbers() + static_cast<std::int32_t>(column);
      for (std::int64_t key = column + 1; diagonal && key < rows_at(column); ++key)
        hide_where(key, query < static_cast<std::int32_t>(key));
      if (mask.data != nullptr) {
        for_vectors({column, std::min(column + lanes, queries.size())}, [&](auto at) {
          for (std::int64_t key = 0; key < rows_at(column); ++key)
            hide_where(key, allowed_in(mask, key, at) == 0);
        });
      }
      if (documents == nullptr) continue;
      Ints own{};
      for (int lane = 0; lane < lanes && column + lane < queries.size(); ++lane)
        own[lane] = documents[queries.begin + column + lane];
      for (std::int64_t key = 0; key < rows_at(column); ++key)
        hide_where(key, own != documents[keys.begin + key]);
    }
  }

  /// tile *= factors, element by element. Null stands for ones.
  void scale(float* tile, const float* factors) const {
    for (std::int64_t column = 0; factors != nullptr && column < columns(); column += lanes) {
      for (std::int64_t at = column; at < rows_at(column) * pitch; at += pitch)
        store(tile + at, load(tile + at) * load(factors + at));
    }
  }

  /// sums [depth, queries] += a' times tile, with a [all keys, depth]. The first tile starts them.
  /// `spare` has a tile's size.
  template <class T>
  void add_to_queries(float* sums, Matrix<const T> a, const float* tile, std::int64_t depth,
                      float* spare) const {
    for (std::int64_t column = 0; column < columns(); column += step()) {
      GemmFrom<T> gemm{.m = depth,
                       .n = std::min(step(), columns() - column),
                       .k = rows_at(column),
                       .a = a.from(keys.begin, 0).transposed(),
                       .c = row_major(sums + column, pitch)};
      if constexpr (std::is_same_v<T, float>) {
        gemm.b = row_major(tile + column, pitch);
      } else {
        gemm.b = as_right<T>(row_major(tile + column, pitch), gemm.k, gemm.n, spare, pitch);
      }
      if (!is_first) gemm.addend = gemm.c.data;
      multiply_panels(gemm);
    }
  }

  /// sums [all keys, depth] += tile times b [queries, depth]
  template <class T>
  void add_to_keys(Matrix<float> sums, const float* tile, Matrix<const T> b, std::int64_t depth,
                   float* spare) const {
    for (std::int64_t row = 0; row < keys.size(); row += step()) {
      GemmFrom<T> gemm{.m = std::min(step(), keys.size() - row),
                       .n = depth,
                       .k = queries.size() - row,
                       .b = b.from(row, 0),
                       .c = sums.from(keys.begin + row, 0)};
      if constexpr (std::is_same_v<T, float>) {
        gemm.a = row_major(tile, pitch).from(row, row);
      } else {
        gemm.a = as_left<T>(row_major(tile, pitch).from(row, row), gemm.m, gemm.k, spare, pitch);
      }
      gemm.addend = gemm.c.data;
      multiply_panels(gemm);
    }
  }

  std::int64_t step() const { return diagonal ? stair : block; }
};

inline std::int64_t count_true(Matrix<const std::uint8_t> mask, std::int64_t rows,
                               std::int64_t columns) {
  Ints counts{};
  for (std::int64_t row = 0; row < rows; ++row)
    for_vectors({0, columns}, [&](auto at) {
      counts -= (allowed_in(mask, row, at) != 0) & (at.indices() < static_cast<int>(columns));
    });
  return static_cast<std::int64_t>(sum_of(__builtin_convertvector(counts, Floats)));
}

/// The online softmax of a block of queries, whose keys arrive tile by tile. Weights are relative
/// to the largest score so far. When that rises, the earlier sums are rescaled.
class RunningSoftmax {
 public:
  /// A query may see no key of its first tile, so the largest score must start out finite.
  explicit RunningSoftmax(float scale) : scale_(scale) {
    largest_.fill(std::numeric_limits<float>::lowest());
  }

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
        const Floats weight = exp((load(at) - top) * scale_);
        store(at, weight);
        total += weight;
      }
      if (!tile.is_first) {
        const Floats shrink = exp((before - top) * scale_);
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
      scale_columns(sums + at.index, depth, total == 0 ? Floats{} : 1 / total);
      at.store(log_sum_exp,
               total == 0 ? Floats{} : load(&largest_[at.index]) * scale_ + log(total));
    });
  }

 private:
  static void scale_columns(float* first, std::int64_t rows, Floats factors) {
    for (std::int64_t row = 0; row < rows; ++row)
      store(first + row * pitch, load(first + row * pitch) * factors);
  }

  /// It is still to be applied to the scores.
  float scale_;
  PerQuery largest_;
  PerQuery total_{};
};

}  // namespace lockstep::cpu::attention
