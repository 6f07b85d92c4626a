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
// A tile whose keys and queries have no document in common is skipped too.
//
// Scratch rows are padded to whole vectors. What the padding holds is computed on and never used.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "cpu/gemm/microkernel.hpp"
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
  /// Whether no tile of these queries came before it.
  bool is_first;
  /// The document of each of the example's tokens, unless all of the tile's have the same.
  const std::int32_t* documents;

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

  /// Puts minus infinity where a key comes after the query, or is from another document.
  void hide(float* tile) const {
    for (std::int64_t column = 0; column < columns(); column += lanes) {
      const auto hide_where = [&](std::int64_t key, Ints is_hidden) {
        float* at = tile + key * pitch + column;
        store(at, is_hidden ? splat(-infinity) : load(at));
      };
      const Ints query = lane_numbers() + static_cast<std::int32_t>(column);
      for (std::int64_t key = column + 1; diagonal && key < rows_at(column); ++key)
        hide_where(key, query < static_cast<std::int32_t>(key));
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
  void add_to_queries(float* sums, View a, const float* tile, std::int64_t depth) const {
    for (std::int64_t column = 0; column < columns(); column += step()) {
      multiply_panels({.m = depth,
                       .n = std::min(step(), columns() - column),
                       .k = rows_at(column),
                       .a = a.from(keys.begin, 0).transposed(),
                       .b = row_major(tile + column, pitch),
                       .c = row_major(sums + column, pitch),
                       .addend = is_first ? nullptr : sums + column});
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
  /// `optional_inputs` is the index at which the spec's optional inputs begin.
  Heads(const kernels::Attention& spec, const Shape& y, std::size_t optional_inputs,
        Threads threads)
      : spec_(spec),
        tokens_(y[1]),
        width_(y[2]),
        depth_(width_ / spec.heads),
        count_(y[0] * spec.heads),
        optional_inputs_(optional_inputs),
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
    // Without a diagonal, the first queries start the sums of all keys.
    const bool may_skip = spec_.causal || queries.begin > 0;
    bool is_first = true;
    for (std::int64_t key = 0; key < (spec_.causal ? queries.end : tokens_); key += block) {
      const auto others = documents_in(block_at(key));
      if (may_skip && (others.max < own.min || own.max < others.min)) continue;
      const bool is_mixed = std::min(own.min, others.min) < std::max(own.max, others.max);
      body(Tile{block_at(key), queries, spec_.causal && key == queries.begin, is_first,
                is_mixed ? documents : nullptr});
      is_first = false;
    }
  }

  /// Returns what dropout multiplies each weight of the tile by, or null without dropout.
  const float* draw_dropout(const Launch& launch, std::int64_t index, int thread,
                            const Tile& tile) const {
    if (spec_.dropout.probability == 0) return nullptr;
    const std::size_t ids = optional_inputs_ + (spec_.documents ? 1 : 0);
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

  kernels::Attention spec_;
  std::int64_t tokens_, width_, depth_, count_;
  std::size_t optional_inputs_;
  Threads threads_;
  ScratchArrays dropout_ = reserve_columns(spec_.dropout.probability > 0 ? 2 * block : 0);
};

/// The online softmax of a block of queries, whose keys arrive tile by tile. Weights are relative
/// to the largest score so far. When that rises, the earlier sums are rescaled.
class RunningSoftmax {
 public:
  /// A query may see no key of its first tile, so the largest score must start out finite.
  RunningSoftmax() { largest_.fill(std::numeric_limits<float>::lowest()); }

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
      if (!tile.is_first) {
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
    const auto qkv = parts_of(launch.input(0), index);
    const View k = gather(qkv.k, {0, tokens()}, k_.in(launch, thread), scale());
    const View v = gather(qkv.v, {0, tokens()}, v_.in(launch, thread));
    float* q = q_.in(launch, thread);
    float* y = y_.in(launch, thread);
    float* scores = scores_.in(launch, thread);
    for (std::int64_t token = 0; token < tokens(); token += block) {
      const Range queries = block_at(token);
      to_columns(qkv.q, queries, q);
      RunningSoftmax softmax;
      for_tiles(launch, index, queries, [&](const Tile& tile) {
        tile.fill(scores, k, q, depth());
        tile.hide(scores);
        softmax.weigh(tile, scores, y, depth());
        tile.scale(scores, draw_dropout(launch, index, thread, tile));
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

  void run(const Launch& launch) override {
    Heads::run(launch);
    if (group() == 1) return;
    for_items(threads(), count() / group(), 2 * group() * tokens() * depth(),
              [&](std::int64_t index) { add_up_group(launch, index * group()); });
  }

 private:
  /// Where a head's gradients go. The heads of a group may run on different threads, so each has
  /// its own sums for the keys and values that they share.
  Qkv<float> gradients_of(const Launch& launch, std::int64_t index) const {
    const Qkv<float> whole = parts_of(launch.output(0), index);
    if (group() == 1) return whole;
    const Matrix<float> own = row_major(shares_.in(launch, index), staggered(depth()));
    return {whole.q, own, own.from(tokens(), 0)};
  }

  void add_up_group(const Launch& launch, std::int64_t first) const {
    const Qkv<float> whole = parts_of(launch.output(0), first);
    for (std::int64_t row = 0; row < 2 * tokens(); ++row) {
      float* to = row < tokens() ? &whole.k(row, 0) : &whole.v(row - tokens(), 0);
      for_vectors({0, depth()}, [&](auto at) {
        Floats sum{};
        for (std::int64_t head = first; head < first + group(); ++head)
          sum += at.load(shares_.in(launch, head) + row * staggered(depth()));
        at.store(to, sum);
      });
    }
  }

  void run_head(const Launch& launch, std::int64_t index, int thread) const override {
    const View dy = head_of(launch.input(0), index);
    const auto qkv = parts_of(launch.input(1), index);
    const View y = head_of(launch.input(2), index);
    const Qkv<float> dqkv = gradients_of(launch, index);
    const View k = gather(qkv.k, {0, tokens()}, k_.in(launch, thread), scale());
    const View v = gather(qkv.v, {0, tokens()}, v_.in(launch, thread));
    float* q_columns = q_columns_.in(launch, thread);
    float* dy_columns = dy_columns_.in(launch, thread);
    float* dq = dq_.in(launch, thread);
    float* p = p_.in(launch, thread);
    float* ds = ds_.in(launch, thread);
    for (std::int64_t token = 0; token < tokens(); token += block) {
      const Range queries = block_at(token);
      const View q_rows = gather(qkv.q, queries, q_rows_.in(launch, thread), scale());
      const View dy_rows = gather(dy, queries, dy_rows_.in(launch, thread));
      to_columns(qkv.q, queries, q_columns);
      to_columns(dy, queries, dy_columns);
      const PerQuery mean_dp = dot_products(y, dy, queries);
      for_tiles(launch, index, queries, [&](const Tile& tile) {
        tile.fill(p, k, q_columns, depth());
        tile.hide(p);
        tile.fill(ds, v, dy_columns, depth());
        const float* dropout = draw_dropout(launch, index, thread, tile);
        tile.scale(ds, dropout);
        through_softmax(tile, launch.input(3) + index * tokens() + token, mean_dp, p, ds);
        tile.scale(p, dropout);
        tile.add_to_queries(dq, k, ds, depth());
        tile.add_to_keys(dqkv.k, ds, q_rows, depth());
        tile.add_to_keys(dqkv.v, p, dy_rows, depth());
      });
      to_rows(dq, queries, dqkv.q);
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
  ScratchArrays shares_ = reserve(2 * tokens() * staggered(depth()), group() > 1 ? count() : 0);
};

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Attention& spec, const Operands& operands,
                                Threads threads) {
  return std::make_unique<Forward>(spec, operands.outputs[0].shape, 1, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::AttentionBackward& spec, const Operands& operands,
                                Threads threads) {
  return std::make_unique<Backward>(spec, operands.inputs[0].shape, 4, threads);
}

}  // namespace lockstep::cpu
