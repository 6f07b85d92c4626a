// Attention, one head of one example at a time. The scores exist only as tiles, which stay in the
// cache; the backward pass computes them again. A tile has a row for each key and a column for each
// query, so a vector holds different queries, and the softmax never adds across lanes.
//
//              queries
//          ┌─────┬─────┬─────┐     Causal attention skips the tiles below the diagonal,
//          │ ▀▀█ │ ███ │ ███ │     and on it goes down in steps.
//     keys ├─────┼─────┼─────┤
//          │     │ ▀▀█ │ ███ │
//          └─────┴─────┴─────┘
//
// A tile whose keys and queries have no document in common is skipped too, and so is one that
// the mask hides.
//
// In bf16 the tiles and all sums are floats, and the factors of each GEMM are paired (pairs.hpp).
//
// Scratch rows are padded to whole vectors. What the padding holds is computed on and never used.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <type_traits>

#include "cpu/gemm/microkernel.hpp"
#include "cpu/gemm/pairs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "cpu/transcendental.hpp"
#include "device/formulas/activations.hpp"
#include "device/step_state.hpp"

namespace lockstep::cpu {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The side of a tile.
constexpr std::int64_t block = 64;
/// The row stride of every array that has a column for each query of a block.
constexpr std::int64_t pitch = staggered(block);
/// The side of a step of the diagonal.
constexpr std::int64_t stair = std::int64_t{2} * lanes;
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

std::int64_t count_true(Matrix<const std::uint8_t> mask, std::int64_t rows, std::int64_t columns) {
  Ints counts{};
  for (std::int64_t row = 0; row < rows; ++row)
    for_vectors({0, columns}, [&](auto at) {
      counts -= (allowed_in(mask, row, at) != 0) & (at.indices() < static_cast<int>(columns));
    });
  return static_cast<std::int64_t>(sum_of(__builtin_convertvector(counts, Floats)));
}

/// The base of both passes. It loops over heads and tiles, and copies a head's keys and values
/// close together: in qkv their rows are so far apart that they would evict each other.
class Heads : public KernelWithScratch {
 public:
  /// `optional_inputs` is the index at which the spec's optional inputs begin.
  Heads(const kernels::Attention& spec, const Shape& y, const Operands& operands,
        std::size_t optional_inputs, Threads threads)
      : spec_(spec),
        tokens_(y[1]),
        width_(y[2]),
        depth_(width_ / spec.heads),
        count_(y[0] * spec.heads),
        optional_inputs_(optional_inputs),
        mask_input_(optional_inputs + (spec.documents ? 1 : 0)),
        mask_(spec.mask ? operands.inputs[mask_input_].shape : Shape{}),
        threads_(threads) {}

  void run(const Launch& launch) override {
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

  std::int64_t count() const { return count_; }
  std::int64_t group() const { return spec_.group; }
  std::int64_t tokens() const { return tokens_; }
  std::int64_t depth() const { return depth_; }
  Threads threads() const { return threads_; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(depth_)); }

  /// A head's [tokens, depth] in y or its gradient.
  template <class T>
  Matrix<T> head_of(T* y, std::int64_t index) const {
    return row_major(y, width_).from(index / spec_.heads * tokens_, index % spec_.heads * depth_);
  }

  template <class T>
  struct Qkv {
    Matrix<T> q, k, v;
  };

  /// A head's three [tokens, depth] in qkv or its gradient.
  template <class T>
  Qkv<T> parts_of(T* qkv, std::int64_t index) const {
    const std::int64_t key_width = width_ / group();
    const std::int64_t head = index % spec_.heads;
    const Matrix<T> rows =
        row_major(qkv, width_ + 2 * key_width).from(index / spec_.heads * tokens_, 0);
    const Matrix<T> k = rows.from(0, width_ + head / group() * depth_);
    return {rows.from(0, head * depth_), k, k.from(0, key_width)};
  }

  Range block_at(std::int64_t token) const { return {token, std::min(token + block, tokens_)}; }

  /// Calls `body(Tile)` for the tiles that a block of a head's queries sees.
  template <class Body>
  void for_tiles(const Launch& launch, std::int64_t index, Range queries, Body body) const {
    const std::int32_t* documents = spec_.documents ? launch.input<std::int32_t>(optional_inputs_) +
                                                          index / spec_.heads * tokens_
                                                    : nullptr;
    const auto documents_in = [=](Range tokens) {
      if (documents == nullptr) return std::ranges::minmax_result<std::int32_t>{};
      return std::ranges::minmax(std::span(documents + tokens.begin, tokens.size()));
    };
    const auto own = documents_in(queries);
    const std::int64_t end = spec_.causal ? queries.end : tokens_;
    bool is_first = true;
    for (std::int64_t key = 0; key < end; key += block) {
      const Range keys = block_at(key);
      const auto others = documents_in(keys);
      const std::int64_t all = keys.size() * queries.size();
      Matrix<const std::uint8_t> mask;
      std::int64_t allowed = all;
      if (spec_.mask) {
        mask = mask_of(launch, index).from(key, queries.begin);
        allowed = count_true(mask, keys.size(), queries.size());
      }
      const bool is_hidden = allowed == 0 || others.max < own.min || own.max < others.min;
      // Some tile must start the queries' sums.
      if (is_hidden && !(is_first && keys.end == end)) continue;
      const bool is_mixed = std::min(own.min, others.min) < std::max(own.max, others.max);
      if (allowed == all) mask = {};
      body(Tile{keys, queries, spec_.causal && key == queries.begin, is_first,
                is_mixed ? documents : nullptr, mask});
      is_first = false;
    }
  }

  /// Returns what dropout multiplies each weight of the tile by, or null without dropout.
  const float* draw_dropout(const Launch& launch, std::int64_t index, int thread,
                            const Tile& tile) const {
    if (spec_.dropout.probability == 0) return nullptr;
    const std::size_t ids = mask_input_ + (spec_.mask ? 1 : 0);
    const StepSettings& step = *launch.input<StepSettings>(ids + 1);
    const Random random(step.seed, spec_.dropout.purpose, step.epoch,
                        launch.input<std::int64_t>(ids)[index / spec_.heads]);
    const formulas::Dropout drop(spec_.dropout.probability);
    // Numbers are drawn along the keys, so they are then transposed.
    float* by_query = dropout_.in(launch, thread);
    float* factors = by_query + block * pitch;
    std::array<float, block + 4> drawn{};
    for (std::int64_t row = 0; row < tile.queries.size(); ++row) {
      const std::int64_t first =
          (index % spec_.heads * tokens_ + tile.queries.begin + row) * tokens_ + tile.keys.begin;
      draw_uniform(random, {first / 4, ceil_div(first + block, 4)}, drawn.data());
      for (std::int64_t key = 0; key < block; key += lanes)
        store(by_query + row * pitch + key, drop(splat(1), load(&drawn[first % 4 + key])));
    }
    copy(row_major<const float>(by_query, pitch).transposed(), row_major(factors, pitch),
         tile.keys.size(), tile.queries.size());
    return factors;
  }

  /// An array [rows, depth] for each thread.
  ScratchArrays reserve_rows(std::int64_t rows) {
    return reserve(rows * stride(), threads_.shares_for(count_, grain()));
  }
  /// An array [rows, queries of a block] for each thread.
  ScratchArrays reserve_columns(std::int64_t rows) {
    return reserve(rows * pitch, threads_.shares_for(count_, grain()));
  }
  std::int64_t stride() const { return staggered(depth_); }

  /// Some rows of a head, close together, for a sum over the depth and for one over the rows.
  template <class T>
  Matrix<const T> by_depth(Matrix<const T> head, Range rows, float* to) const {
    return as_left<T>(head.from(rows.begin, 0), rows.size(), depth_, to,
                      staggered(ceil_div(depth_, terms_per_word<T>)));
  }
  template <class T>
  Matrix<const T> by_rows(Matrix<const T> head, Range rows, float* to) const {
    return as_right<T>(head.from(rows.begin, 0), rows.size(), depth_, to, stride());
  }

  /// Copies the rows of a block of queries to columns. `spare` is an array [block, depth].
  template <class T>
  Matrix<const T> to_columns(Matrix<const T> head, Range queries, float* to, float* spare) const {
    if constexpr (std::is_same_v<T, float>) {
      copy(head.from(queries.begin, 0).transposed(), row_major(to, pitch), depth_, queries.size());
      return row_major(to, pitch);
    } else {
      return transpose_pairs(by_depth(head, queries, spare), queries.size(), depth_,
                             reinterpret_cast<T*>(to), pitch);
    }
  }

  /// Copies them back.
  template <class T>
  void to_rows(const float* columns, Range queries, Matrix<T> head, float* spare) const {
    const Matrix<float> rows = row_major(spare, stride());
    copy(row_major(columns, pitch).transposed(), rows, queries.size(), depth_);
    for (std::int64_t row = 0; row < queries.size(); ++row)
      copy_numbers(&rows(row, 0), depth_, &head(queries.begin + row, 0));
  }

 private:
  Matrix<const std::uint8_t> mask_of(const Launch& launch, std::int64_t index) const {
    const Matrix<const std::uint8_t> all{
        launch.input<std::uint8_t>(mask_input_), {mask_[-1]}, {mask_[-1] > 1 ? 1 : 0}};
    return all.from(mask_.rank() == 2 ? 0 : index / spec_.heads * tokens_, 0);
  }

  std::int64_t grain() const { return grain_for(tokens_ * tokens_ * depth_); }

  kernels::Attention spec_;
  std::int64_t tokens_, width_, depth_, count_;
  std::size_t optional_inputs_, mask_input_;
  Shape mask_;
  Threads threads_;
  ScratchArrays dropout_ = reserve_columns(spec_.dropout.probability > 0 ? 2 * block : 0);
};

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

template <class T>
class Forward final : public Heads {
 public:
  using Heads::Heads;

 private:
  void run_head(const Launch& launch, std::int64_t index, int thread) const override {
    const auto qkv = parts_of(launch.input<T>(0), index);
    const auto k = by_depth(qkv.k, {0, tokens()}, k_.in(launch, thread));
    const auto v = by_rows(qkv.v, {0, tokens()}, v_.in(launch, thread));
    float* y = y_.in(launch, thread);
    float* scores = scores_.in(launch, thread);
    float* spare = spare_.in(launch, thread);
    for (std::int64_t token = 0; token < tokens(); token += block) {
      const Range queries = block_at(token);
      const auto q = to_columns(qkv.q, queries, q_.in(launch, thread), spare);
      RunningSoftmax softmax(scale());
      for_tiles(launch, index, queries, [&](const Tile& tile) {
        tile.fill(scores, k, q, depth());
        tile.hide(scores);
        softmax.weigh(tile, scores, y, depth());
        tile.scale(scores, draw_dropout(launch, index, thread, tile));
        tile.add_to_queries(y, v, scores, depth(), spare);
      });
      softmax.finish(queries.size(), y, depth(), launch.output(1) + index * tokens() + token);
      to_rows(y, queries, head_of(launch.output<T>(0), index), spare);
    }
  }

  ScratchArrays k_ = reserve_rows(tokens());
  ScratchArrays v_ = reserve_rows(tokens());
  ScratchArrays q_ = reserve_columns(depth());
  ScratchArrays y_ = reserve_columns(depth());
  ScratchArrays scores_ = reserve_columns(block);
  ScratchArrays spare_ = reserve_columns(std::max(block, stride()));
};

/// With p the weights: dv = p dy, dp = v dy', ds = p (dp - y . dy), dk = ds q, and dq = ds' k.
template <class T>
class Backward final : public Heads {
 public:
  using Heads::Heads;

  void run(const Launch& launch) override {
    Heads::run(launch);
    if (group() == 1) return;
    for_items(threads(), count() / group(), 2 * group() * tokens() * depth(),
              [&](std::int64_t index) { write_sums(launch, index * group(), index * group()); });
  }

 private:
  static constexpr bool is_paired = !std::is_same_v<T, float>;

  /// Writes dk and dv of the group that begins with head `index`, from the sums that begin at
  /// `first`.
  void write_sums(const Launch& launch, std::int64_t index, std::int64_t first) const {
    const Qkv<T> whole = parts_of(launch.output<T>(0), index);
    for (std::int64_t row = 0; row < 2 * tokens(); ++row) {
      T* to = row < tokens() ? &whole.k(row, 0) : &whole.v(row - tokens(), 0);
      for_vectors({0, depth()}, [&](auto at) {
        Floats sum{};
        for (std::int64_t head = first; head < first + group(); ++head)
          sum += at.load(sums_.in(launch, head) + row * stride());
        at.store(to, sum);
      });
    }
  }

  void run_head(const Launch& launch, std::int64_t index, int thread) const override {
    const auto dy = head_of(launch.input<T>(0), index);
    const auto qkv = parts_of(launch.input<T>(1), index);
    const auto y = head_of(launch.input<T>(2), index);
    const Matrix<float> dk = row_major(sums_.in(launch, group() > 1 ? index : thread), stride());
    const Matrix<float> dv = dk.from(tokens(), 0);
    std::fill_n(dk.data, 2 * tokens() * stride(), 0.F);
    const auto k = by_depth(qkv.k, {0, tokens()}, k_.in(launch, thread));
    const auto k_rows = is_paired ? by_rows(qkv.k, {0, tokens()}, k_rows_.in(launch, thread)) : k;
    const auto v = by_depth(qkv.v, {0, tokens()}, v_.in(launch, thread));
    float* dq = dq_.in(launch, thread);
    float* p = p_.in(launch, thread);
    float* ds = ds_.in(launch, thread);
    float* spare = spare_.in(launch, thread);
    for (std::int64_t token = 0; token < tokens(); token += block) {
      const Range queries = block_at(token);
      const auto q_rows = by_rows(qkv.q, queries, q_rows_.in(launch, thread));
      const auto dy_rows = by_rows(dy, queries, dy_rows_.in(launch, thread));
      const auto q_columns = to_columns(qkv.q, queries, q_columns_.in(launch, thread), spare);
      const auto dy_columns = to_columns(dy, queries, dy_columns_.in(launch, thread), spare);
      const PerQuery mean_dp = dot_products(y, dy, queries);
      for_tiles(launch, index, queries, [&](const Tile& tile) {
        tile.fill(p, k, q_columns, depth());
        tile.hide(p);
        tile.fill(ds, v, dy_columns, depth());
        const float* dropout = draw_dropout(launch, index, thread, tile);
        tile.scale(ds, dropout);
        through_softmax(tile, launch.input(3) + index * tokens() + token, mean_dp, p, ds);
        tile.scale(p, dropout);
        tile.add_to_queries(dq, k_rows, ds, depth(), spare);
        tile.add_to_keys(dk, ds, q_rows, depth(), spare);
        tile.add_to_keys(dv, p, dy_rows, depth(), spare);
      });
      to_rows(dq, queries, parts_of(launch.output<T>(0), index).q, spare);
    }
    if (group() == 1) write_sums(launch, index, thread);
  }

  PerQuery dot_products(Matrix<const T> a, Matrix<const T> b, Range rows) const {
    PerQuery products{};
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      Floats sum{};
      for_vectors({0, depth()}, [&](auto at) { sum += at.load(&a(row, 0)) * at.load(&b(row, 0)); });
      products[row - rows.begin] = sum_of(sum);
    }
    return products;
  }

  /// Turns the scores in `p` into weights, and dp in `ds` into the scores' gradient.
  void through_softmax(const Tile& tile, const float* log_sum_exp, const PerQuery& mean_dp,
                       float* p, float* ds) const {
    const float factor = scale();
    for_vectors({0, tile.queries.size()}, [&](auto queries) {
      const Floats top = queries.load(log_sum_exp);
      const Floats mean = load(&mean_dp[queries.index]);
      const std::int64_t end = tile.rows_at(queries.index) * pitch;
      for (std::int64_t at = queries.index; at < end; at += pitch) {
        const Floats weight = exp(load(p + at) * factor - top);
        store(p + at, weight);
        store(ds + at, weight * factor * (load(ds + at) - mean));
      }
    });
  }

  ScratchArrays k_ = reserve_rows(tokens());
  ScratchArrays v_ = reserve_rows(tokens());
  ScratchArrays k_rows_ = reserve_rows(is_paired ? tokens() : 0);
  ScratchArrays q_rows_ = reserve_rows(block);
  ScratchArrays dy_rows_ = reserve_rows(block);
  ScratchArrays q_columns_ = reserve_columns(depth());
  ScratchArrays dy_columns_ = reserve_columns(depth());
  ScratchArrays dq_ = reserve_columns(depth());
  ScratchArrays p_ = reserve_columns(block);
  ScratchArrays ds_ = reserve_columns(block);
  ScratchArrays spare_ = reserve_columns(std::max(block, stride()));
  /// The sums of dk and dv. The heads of a group may run on different threads, so each has its own.
  ScratchArrays sums_ = group() > 1 ? reserve(2 * tokens() * stride(), count())
                                    : reserve_rows(2 * tokens());
};

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Attention& spec, const Operands& operands,
                                Threads threads) {
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<Forward<T>>(spec, operands.outputs[0].shape, operands, 1, threads);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::AttentionBackward& spec, const Operands& operands,
                                Threads threads) {
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<Backward<T>>(spec, operands.inputs[0].shape, operands, 4, threads);
  });
}

}  // namespace lockstep::cpu
