// Su et al., "RoFormer: Enhanced transformer with rotary position embedding", 2021.
#include <cmath>
#include <vector>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

std::vector<double> frequencies_of(const RotaryOptions& options) {
  const std::int64_t pairs = options.head_width / 2;
  if (!options.frequencies.empty() && std::ssize(options.frequencies) != pairs) {
    reject("rotary_embedding: expected a frequency for each of {} pairs, found {}", pairs,
           options.frequencies.size());
  }
  if (!(options.base > 0)) {
    reject("rotary_embedding: expected a base above 0, found {}", options.base);
  }
  std::vector<double> frequencies = options.frequencies;
  while (std::ssize(frequencies) < pairs) {
    const double share = static_cast<double>(frequencies.size()) / static_cast<double>(pairs);
    frequencies.push_back(std::pow(options.base, -share));
  }
  return frequencies;
}

/// The shape of a head in which the two elements of each pair have an axis of their own.
Shape paired(std::int64_t head_width, bool interleaved) {
  return interleaved ? Shape{head_width / 2, 2} : Shape{2, head_width / 2};
}

}  // namespace

RotaryEmbedding::RotaryEmbedding(Graph& graph, std::int64_t tokens, const RotaryOptions& options)
    : head_width_(options.head_width), interleaved_(options.interleaved) {
  if (head_width_ < 2 || head_width_ % 2 != 0) {
    reject("rotary_embedding: expected an even head width, found {}", head_width_);
  }
  const Value positions = options.positions;
  if (positions && (positions.type().dtype != DType::i32 || positions.shape() != Shape{tokens})) {
    reject("rotary_embedding: expected an i32 position for each token of {}, found {}{}", tokens,
           to_string(positions.type()), origins_of({positions}));
  }
  const std::int64_t context = options.context == 0 ? tokens : options.context;
  if (context < (positions ? 1 : tokens)) {
    reject("rotary_embedding: an example has {} tokens, and the context is {}", tokens, context);
  }

  // Angles in f32 would lose their fraction at late positions.
  const std::int64_t rows = positions ? context : tokens;
  Tensor cosines(DType::f64, {rows, head_width_});
  Tensor sines(DType::f64, {rows, head_width_});
  const std::vector<double> frequencies = frequencies_of(options);
  const std::int64_t half = head_width_ / 2;
  for (std::int64_t at = 0; at < rows * head_width_; ++at) {
    const std::int64_t position = at / head_width_;
    const std::int64_t column = at % head_width_;
    const bool is_first = interleaved_ ? column % 2 == 0 : column < half;
    const double angle =
        static_cast<double>(position) * frequencies[interleaved_ ? column / 2 : column % half];
    cosines.values<double>()[at] = options.scale * std::cos(angle);
    sines.values<double>()[at] = options.scale * std::sin(is_first ? -angle : angle);
  }
  const Shape head = paired(head_width_, interleaved_);
  const auto factors = [&](const Tensor& table) {
    const Value all = constant(graph, table);
    return reshape(positions ? index_select(all, 0, positions) : all,
                   {tokens, 1, head[0], head[1]});
  };
  cosines_ = factors(cosines);
  sines_ = factors(sines);
}

Value RotaryEmbedding::operator()(Value x) const {
  require_floats("rotary_embedding", x.type(), 2);
  const Shape shape = x.shape();
  const std::int64_t tokens = cosines_.shape()[0];
  if (shape[-2] != tokens || shape[-1] % head_width_ != 0) {
    reject("rotary_embedding: expected {} rows of whole heads of {}, found {}{}", tokens,
           head_width_, to_string(shape), origins_of({x}));
  }
  const Shape head = paired(head_width_, interleaved_);
  const Value pairs = reshape(x, {-1, tokens, shape[-1] / head_width_, head[0], head[1]});
  return reshape(pairs * cosines_ + flip(pairs, interleaved_ ? -1 : -2) * sines_, shape);
}

Value rotary_embedding(Value x, const RotaryOptions& options) {
  require_floats("rotary_embedding", x.type(), 2);
  RotaryOptions sized = options;
  if (sized.head_width == 0) sized.head_width = x.shape()[-1];
  return RotaryEmbedding(x.graph(), x.shape()[-2], sized)(x);
}

}  // namespace lockstep::nn
