// The kernels that stage operands for cuBLASLt and cuDNN, and the softmax of attention.
#include <cfloat>

#include "cuda/libraries/glue.hpp"
#include "cuda/packs.cuh"
#include "device/formulas/activations.hpp"

namespace lockstep::cuda {
namespace {

/// A thread moves eight elements, so that enough loads are in flight: side by side in packs of `n`
/// where the rows allow that, and else from eight rows. Either way a warp's addresses are adjacent.
template <class From, class To, int n>
void copy_in_packs(const Launch& launch, const Matrix& from, const void* source, const Matrix& to,
                   void* target, const Epilogue& epilogue) {
  constexpr int turns = 8 / n;
  const std::int64_t from_rows = from.rows;
  const std::int64_t from_packs = from.columns / n;
  const std::int64_t to_rows = to.rows;
  const std::int64_t to_packs = to.columns / n;
  const std::int64_t rows_a_turn = ceil_div(to_rows, turns);

  for_each(launch, rows_a_turn * to_packs, [=] __device__(std::int64_t item) {
    const std::int64_t first_row = item / to_packs;
    const std::int64_t pack = item - first_row * to_packs;
    Lanes<float, n> values[turns] = {};
    for_lanes<turns>([&](int turn) {
      const std::int64_t row = first_row + turn * rows_a_turn;
      if (row < from_rows && row < to_rows && pack < from_packs)
        values[turn] = Pack<From, n>::load(source, row * from_packs + pack);
    });
    for_lanes<turns>([&](int turn) {
      const std::int64_t row = first_row + turn * rows_a_turn;
      if (row >= to_rows) return;
      Lanes<float, n>& value = values[turn];
      const auto add = [&](const Lanes<float, n>& term) {
        for_lanes<n>([&](int lane) { value[lane] += term[lane]; });
      };
      if (epilogue.bias != nullptr) add(Pack<float, n>::load(epilogue.bias, pack));
      if (epilogue.residual != nullptr)
        add(Pack<To, n>::load(epilogue.residual, row * to_packs + pack));
      if (epilogue.relu)
        for_lanes<n>([&](int lane) { value[lane] = formulas::Relu::forward(value[lane]); });
      Pack<To, n>::store(target, row * to_packs + pack, value);
    });
  });
}

template <class From, class To>
auto copy_for(const Matrix& from, const Matrix& to) {
  const bool whole_packs = from.columns % 8 == 0 && to.columns % 8 == 0;
  return whole_packs ? &copy_in_packs<From, To, 8> : &copy_in_packs<From, To, 1>;
}

/// A thread gathers `n` channels of one pixel, and stores them with one instruction.
template <class From, class To, int n>
void gather_channels(const Launch& launch, const TensorType& from, const void* source,
                     const Matrix& to, void* target) {
  const std::int64_t channels = from.shape[1];
  const std::int64_t image_pixels = to.rows / from.shape[0];
  const std::int64_t pixel_stride = from.layout == Layout::image ? channels : 1;
  const std::int64_t channel_stride = from.layout == Layout::image ? 1 : image_pixels;
  const std::int64_t packs = to.columns / n;

  for_each(launch, to.rows * packs, [=] __device__(std::int64_t item) {
    const std::int64_t row = item / packs;
    const std::int64_t first_channel = (item - row * packs) * n;
    const std::int64_t pixel = row % image_pixels;
    const From* first =
        static_cast<const From*>(source) + (row - pixel) * channels + pixel * pixel_stride;
    Pack<To, n>::store(
        target, item, make_lanes<n>([&](int lane) {
          const std::int64_t channel = first_channel + lane;
          return channel < channels ? static_cast<float>(first[channel * channel_stride]) : 0.0F;
        }));
  });
}

template <class From, class To>
auto gather_for(const Matrix& to) {
  constexpr int n = Pack<To>::size;
  return to.columns % n == 0 ? &gather_channels<From, To, n> : &gather_channels<From, To, 1>;
}

template <class T>
void unpack_filters_as(const Launch& launch, const Sizes& sizes, std::int64_t channels,
                       const void* filters, float* weights) {
  const std::int64_t padded = sizes[1];
  const std::int64_t taps = spatial_size(sizes);
  for_each(launch, sizes[0] * channels * taps, [=] __device__(std::int64_t index) {
    const std::int64_t tap = index % taps;
    const std::int64_t channel = index / taps % channels;
    const std::int64_t filter = index / taps / channels;
    weights[index] = static_cast<float>(
        static_cast<const T*>(filters)[(filter * taps + tap) * padded + channel]);
  });
}

enum class Direction : std::uint8_t { split, join };

/// Moves bits, a Unit at a time, with a thread for each unit of the split form.
template <class Unit>
void move_units(const Launch& launch, const AttentionShape& shape, int parts, Direction direction,
                const void* source, void* target) {
  const auto per_unit = static_cast<std::int64_t>(sizeof(Unit) / size_of(shape.dtype));
  const std::int64_t width = shape.width / per_unit;
  const std::int64_t padded_width = shape.padded_width / per_unit;
  const std::int64_t count = parts * shape.stack * shape.padded_tokens * padded_width;

  for_each(launch, count, [=] __device__(std::int64_t split) {
    const std::int64_t column = split % padded_width;
    const std::int64_t token = split / padded_width % shape.padded_tokens;
    const std::int64_t matrix = split / padded_width / shape.padded_tokens;
    const std::int64_t part = matrix / shape.stack;
    const std::int64_t example = matrix % shape.stack / shape.heads;
    const std::int64_t head = matrix % shape.stack % shape.heads;
    const std::int64_t joined =
        (((example * shape.tokens + token) * parts + part) * shape.heads + head) * width + column;
    const bool is_padding = token >= shape.tokens || column >= width;

    const auto* from = static_cast<const Unit*>(source);
    auto* to = static_cast<Unit*>(target);
    if (direction == Direction::split) {
      to[split] = is_padding ? Unit{} : from[joined];
    } else if (!is_padding) {
      to[joined] = from[split];
    }
  });
}

auto move_for(const AttentionShape& shape) {
  if (shape.width % 8 == 0) return &move_units<Lanes<std::uint32_t, 4>>;
  return shape.dtype == DType::bf16 ? &move_units<std::uint16_t> : &move_units<std::uint32_t>;
}

// In attention's softmax, a warp takes each row, and a lane takes four scores at a time.

using Scores = Pack<float, 4>;

/// One query of a chunk.
struct Query {
  __device__ Query(const AttentionShape& shape, std::int64_t first, std::int64_t row)
      : head(first + row / shape.padded_tokens),
        token(static_cast<int>(row % shape.padded_tokens)),
        first_pack(row * shape.padded_tokens / Scores::size) {
    const auto tokens = static_cast<int>(shape.tokens);
    const auto padded_tokens = static_cast<int>(shape.padded_tokens);
    const auto block = static_cast<int>(shape.block);
    const int block_end = (token / block + 1) * block;
    keys = token >= tokens ? 0 : shape.causal ? token + 1 : tokens;
    packs = (block_end < padded_tokens ? block_end : padded_tokens) / Scores::size;
  }

  __device__ bool sees(int pack, int lane = 0) const { return pack * Scores::size + lane < keys; }

  std::int64_t head;
  int token;
  std::int64_t first_pack;
  /// How many keys the query attends to, or 0 if it is padding.
  int keys;
  /// How many packs of the row the GEMMs read.
  int packs;
};

float scale_of(const AttentionShape& shape) {
  return static_cast<float>(1 / std::sqrt(static_cast<double>(shape.width)));
}

template <class T>
void softmax_as(const Launch& launch, const AttentionShape& shape, std::int64_t first,
                const SoftmaxOperands& at) {
  const float scale = scale_of(shape);
  for_each_warp(launch, shape.chunk * shape.padded_tokens, [=] __device__(std::int64_t item) {
    const Query row(shape, first, item);

    // Each lane keeps its sum relative to its largest score so far. A NaN spoils the sum.
    float own_largest = -FLT_MAX;
    float own_sum = 0;
    for (int pack = Warp::thread(); row.sees(pack); pack += Warp::size) {
      const Scores::Floats scores = Scores::load(at.scores, row.first_pack + pack);
      const float before = own_largest;
      for_lanes<Scores::size>([&](int lane) {
        if (row.sees(pack, lane)) own_largest = std::fmax(own_largest, scores[lane]);
      });
      own_sum *= std::exp((before - own_largest) * scale);
      for_lanes<Scores::size>([&](int lane) {
        if (row.sees(pack, lane)) own_sum += std::exp((scores[lane] - own_largest) * scale);
      });
    }
    const float largest = Warp::max(own_largest);
    const float sum = Warp::sum(own_sum * std::exp((own_largest - largest) * scale));
    if (Warp::thread() == 0 && row.keys > 0)
      at.log_sum_exp[row.head * shape.tokens + row.token] = largest * scale + std::log(sum);

    const float share = 1 / sum;
    for (int pack = Warp::thread(); pack < row.packs; pack += Warp::size) {
      Scores::Floats p{};
      if (row.sees(pack)) {
        const Scores::Floats scores = Scores::load(at.scores, row.first_pack + pack);
        for_lanes<Scores::size>([&](int lane) {
          if (row.sees(pack, lane)) p[lane] = std::exp((scores[lane] - largest) * scale) * share;
        });
      }
      Pack<T, Scores::size>::store(at.probabilities, row.first_pack + pack, p);
    }
  });
}

/// dscore = scale p (dp - sum(p dp)), and that sum over the keys is also dy . y.
template <class T>
void softmax_backward_as(const Launch& launch, const AttentionShape& shape, std::int64_t first,
                         const SoftmaxBackwardOperands& at) {
  const float scale = scale_of(shape);
  for_each_warp(launch, shape.chunk * shape.padded_tokens, [=] __device__(std::int64_t item) {
    const Query row(shape, first, item);

    float log_sum_exp = 0;
    float own_dot = 0;
    if (row.keys > 0) {
      log_sum_exp = at.log_sum_exp[row.head * shape.tokens + row.token];
      const std::int64_t position = row.head / shape.heads * shape.tokens + row.token;
      const std::int64_t begin = (position * shape.heads + row.head % shape.heads) * shape.width;
      for (std::int64_t i = begin + Warp::thread(); i < begin + shape.width; i += Warp::size)
        own_dot += Pack<T, 1>::load(at.dy, i)[0] * Pack<T, 1>::load(at.y, i)[0];
    }
    const float mean_dp = Warp::sum(own_dot);

    for (int pack = Warp::thread(); pack < row.packs; pack += Warp::size) {
      Scores::Floats p{};
      Scores::Floats dscores{};
      if (row.sees(pack)) {
        const Scores::Floats scores = Scores::load(at.scores, row.first_pack + pack);
        const Scores::Floats dp = Scores::load(at.dprobabilities, row.first_pack + pack);
        for_lanes<Scores::size>([&](int lane) {
          if (!row.sees(pack, lane)) return;
          p[lane] = std::exp(scores[lane] * scale - log_sum_exp);
          dscores[lane] = scale * p[lane] * (dp[lane] - mean_dp);
        });
      }
      Pack<T, Scores::size>::store(at.probabilities, row.first_pack + pack, p);
      Pack<T, Scores::size>::store(at.dscores, row.first_pack + pack, dscores);
    }
  });
}

}  // namespace

void copy_matrix(const Launch& launch, const Matrix& from, const void* source, const Matrix& to,
                 void* target, const Epilogue& epilogue) {
  const auto copy = from.dtype == DType::bf16 ? copy_for<Bf16, Bf16>(from, to)
                    : to.dtype == DType::bf16 ? copy_for<float, Bf16>(from, to)
                                              : copy_for<float, float>(from, to);
  copy(launch, from, source, to, target, epilogue);
}

void to_channels_last(const Launch& launch, const TensorType& from, const void* source,
                      const Matrix& to, void* target) {
  const auto gather = from.dtype == DType::bf16 ? gather_for<Bf16, Bf16>(to)
                      : to.dtype == DType::bf16 ? gather_for<float, Bf16>(to)
                                                : gather_for<float, float>(to);
  gather(launch, from, source, to, target);
}

void unpack_filters(const Launch& launch, const Convolution& convolution, std::int64_t channels,
                    const void* filters, float* weights) {
  const auto unpack =
      convolution.dtype == DType::bf16 ? &unpack_filters_as<Bf16> : &unpack_filters_as<float>;
  unpack(launch, convolution.w, channels, filters, weights);
}

void split_heads(const Launch& launch, const AttentionShape& shape, int parts, const void* joined,
                 void* split) {
  move_for(shape)(launch, shape, parts, Direction::split, joined, split);
}

void join_heads(const Launch& launch, const AttentionShape& shape, int parts, const void* split,
                void* joined) {
  move_for(shape)(launch, shape, parts, Direction::join, split, joined);
}

void softmax(const Launch& launch, const AttentionShape& shape, std::int64_t first,
             const SoftmaxOperands& operands) {
  (shape.dtype == DType::bf16 ? &softmax_as<Bf16> : &softmax_as<float>)(launch, shape, first,
                                                                        operands);
}

void softmax_backward(const Launch& launch, const AttentionShape& shape, std::int64_t first,
                      const SoftmaxBackwardOperands& operands) {
  (shape.dtype == DType::bf16 ? &softmax_backward_as<Bf16>
                              : &softmax_backward_as<float>)(launch, shape, first, operands);
}

}  // namespace lockstep::cuda
