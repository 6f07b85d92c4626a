// Attention, one head of one example at a time. The scores exist only as tiles, which stay in the
// cache; the backward pass computes them again. A tile is skipped if its keys and queries have no
// document in common, or if the mask hides it.
#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <type_traits>

#include "cpu/attention_tile.hpp"
#include "cpu/kernels.hpp"
#include "device/formulas/activations.hpp"
#include "device/step_state.hpp"

namespace lockstep::cpu {
namespace attention {
namespace {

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
}  // namespace attention

std::unique_ptr<Kernel> prepare(const kernels::Attention& spec, const Operands& operands,
                                Threads threads) {
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<attention::Forward<T>>(spec, operands.outputs[0].shape, operands, 1,
                                                   threads);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::AttentionBackward& spec, const Operands& operands,
                                Threads threads) {
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<attention::Backward<T>>(spec, operands.inputs[0].shape, operands, 4,
                                                    threads);
  });
}

}  // namespace lockstep::cpu
