#include "device/norm_reference.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::test::reference {
namespace {

const float* data_of(const Tensor& tensor) {
  return tensor.values<float>().data();
}

Sum operator*(Sum sum, double factor) {
  return {sum.value * factor, sum.magnitude * std::abs(factor)};
}
Sum operator+(Sum a, Sum b) {
  return {a.value + b.value, a.magnitude + b.magnitude};
}
Sum operator-(Sum a, Sum b) {
  return a + b * -1;
}

Sum dot(const float* a, const float* b, Index count) {
  Sum sum;
  for (Index i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

/// Calls `visit(element, channel)` for all of x [batch, channels, ...].
template <class Visit>
void for_channels(const Tensor& x, Visit visit) {
  const Shape& shape = x.shape();
  const Index positions = shape.slice(2, shape.rank()).elements();
  for (Index at = 0; at < shape.elements(); ++at) visit(at, at / positions % shape[1]);
}

double count_of(const Tensor& x) {
  const Index count = x.shape().elements() / x.shape()[1];
  return static_cast<double>(count);
}

double inverse_stddev(const Normalized& of, Index channel) {
  return 1 / std::sqrt(data_of(of.variance)[channel] + of.epsilon);
}

double normalized(const Normalized& of, Index at, Index channel) {
  return (double{data_of(of.x)[at]} - data_of(of.mean)[channel]) * inverse_stddev(of, channel);
}

/// One query's part of attention. Its keys and values start at `keys` and `values` in qkv.
struct Query {
  Index q, keys, values, stride, depth, y, log_sum_exp;
  /// The keys that it sees, each with the factor of dropout.
  std::vector<std::pair<Index, double>> seen;
};

void attend(const Query& at, const float* qkv, const float* dy, Attention& out) {
  const double scale = 1 / std::sqrt(static_cast<double>(at.depth));
  std::vector<double> p(at.seen.size());
  Expected dp(at.seen.size());
  // The rounding of a score changes its weight by as large a share.
  double doubt = 1;
  for (Index key = 0; key < std::ssize(at.seen); ++key) {
    const Sum score =
        dot(qkv + at.q, qkv + at.keys + at.seen[key].first * at.stride, at.depth) * scale;
    p[key] = score.value;
    doubt = std::max(doubt, 1 + score.magnitude);
    dp[key] = dot(dy + at.y, qkv + at.values + at.seen[key].first * at.stride, at.depth) *
              at.seen[key].second;
  }
  const double top = std::ranges::max(p);
  double total = 0;
  for (const double score : p) total += std::exp(score - top);
  const double log_sum_exp = top + std::log(total);
  out.log_sum_exp[at.log_sum_exp] = {log_sum_exp, doubt + std::log(total)};

  Sum mean_dp;
  for (Index key = 0; key < std::ssize(at.seen); ++key) {
    p[key] = std::exp(p[key] - log_sum_exp);
    mean_dp = mean_dp + dp[key] * p[key];
  }
  const auto add = [doubt](Sum& sum, Sum part) {
    sum = sum + Sum{part.value, part.magnitude * doubt};
  };
  for (Index key = 0; key < std::ssize(at.seen); ++key) {
    // A device may drop weights that are too small for a float.
    const Sum weight{p[key], p[key] + 1e-30};
    const Sum change = (dp[key] - mean_dp) * scale;
    const Sum ds{change.value * weight.value, change.magnitude * weight.magnitude};
    const Index k = at.keys + at.seen[key].first * at.stride;
    const Index v = at.values + at.seen[key].first * at.stride;
    for (Index i = 0; i < at.depth; ++i) {
      add(out.y[at.y + i], weight * at.seen[key].second * qkv[v + i]);
      add(out.dqkv[at.q + i], ds * qkv[k + i]);
      add(out.dqkv[k + i], ds * qkv[at.q + i]);
      add(out.dqkv[v + i], weight * at.seen[key].second * dy[at.y + i]);
    }
  }
}

}  // namespace

Expected batch_moments(const Tensor& x) {
  const Index channels = x.shape()[1];
  Expected sums(1 + 2 * channels);
  sums[0].value = count_of(x);
  for_channels(x, [&, values = data_of(x)](Index at, Index channel) {
    sums[1 + channel] += values[at];
    sums[1 + channels + channel] += double{values[at]} * values[at];
  });
  return sums;
}

std::vector<Expected> batch_statistics(const Tensor& x) {
  const float* values = data_of(x);
  const double count = count_of(x);
  Expected mean(x.shape()[1]);
  Expected variance = mean;
  for_channels(x, [&](Index at, Index channel) { mean[channel] += values[at] / count; });
  for_channels(x, [&](Index at, Index channel) {
    variance[channel] += std::pow(values[at] - mean[channel].value, 2) / count;
  });
  return {mean, variance};
}

Expected batch_norm(const Normalized& of) {
  Expected y(of.x.shape().elements());
  for_channels(of.x, [&](Index at, Index channel) {
    y[at] += normalized(of, at, channel) * data_of(of.weight)[channel];
    y[at] += data_of(of.bias)[channel];
  });
  return y;
}

NormGradients batch_norm_backward(const Normalized& of, const Tensor& dy, bool batch_statistics) {
  const Expected per_channel(dy.shape()[1]);
  NormGradients out{expect(dy), per_channel, per_channel};
  for_channels(dy, [&](Index at, Index channel) {
    out.dweight[channel] += out.dx[at].value * normalized(of, at, channel);
    out.dbias[channel] += out.dx[at].value;
  });
  const double share = 1 / count_of(dy);
  for_channels(dy, [&](Index at, Index channel) {
    Sum& dx = out.dx[at];
    if (batch_statistics)
      dx = dx - (out.dbias[channel] + out.dweight[channel] * normalized(of, at, channel)) * share;
    dx = dx * (data_of(of.weight)[channel] * inverse_stddev(of, channel));
  });
  return out;
}

std::vector<Expected> layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                 double epsilon) {
  const Index width = x.shape()[-1];
  const double share = 1 / static_cast<double>(width);
  Expected y;
  Expected statistics;
  for (Index start = 0; start < x.shape().elements(); start += width) {
    const auto row = x.values<float>().subspan(start, width);
    Sum mean;
    for (const float value : row) mean += value * share;
    double variance = 0;
    for (const float value : row) variance += std::pow(value - mean.value, 2) * share;
    const double inverse = 1 / std::sqrt(variance + epsilon);
    statistics.insert(statistics.end(), {mean, term(inverse)});
    for (Index i = 0; i < width; ++i)
      y.push_back((term(row[i]) - mean) * (inverse * data_of(weight)[i]) + term(data_of(bias)[i]));
  }
  return {y, statistics};
}

NormGradients layer_norm_backward(const Tensor& dy, const Tensor& x, const Tensor& weight,
                                  const Tensor& statistics) {
  const Index width = x.shape()[-1];
  const double share = 1 / static_cast<double>(width);
  NormGradients out{{}, Expected(width), Expected(width)};
  for (Index row = 0; row < x.shape().elements() / width; ++row) {
    const double mean = data_of(statistics)[2 * row];
    const double inverse = data_of(statistics)[2 * row + 1];
    const float* gradient = data_of(dy) + row * width;
    const auto unit = [&](Index i) { return (data_of(x)[row * width + i] - mean) * inverse; };
    const auto g = [&](Index i) { return double{gradient[i]} * data_of(weight)[i]; };
    Sum mean_g;
    Sum mean_product;
    for (Index i = 0; i < width; ++i) {
      out.dweight[i] += gradient[i] * unit(i);
      out.dbias[i] += gradient[i];
      mean_g += g(i) * share;
      mean_product += g(i) * unit(i) * share;
    }
    for (Index i = 0; i < width; ++i)
      out.dx.push_back((term(g(i)) - mean_g - mean_product * unit(i)) * inverse);
  }
  return out;
}

Expected matmul(const kernels::MatMul& spec, const Tensor& a, const Tensor& b) {
  const Index m = a.shape()[spec.transpose_a ? -1 : -2];
  const Index k = a.shape()[spec.transpose_a ? -2 : -1];
  const Index n = b.shape()[spec.transpose_b ? -2 : -1];
  Expected y(a.shape().elements() / k * n);
  for (Index at = 0; at < std::ssize(y); ++at) {
    const float* left = data_of(a) + at / (m * n) * m * k;
    const float* right = data_of(b) + at / (m * n) * k * n;
    const Index i = at / n % m;
    const Index j = at % n;
    for (Index l = 0; l < k; ++l) {
      y[at] += double{left[spec.transpose_a ? l * m + i : i * k + l]} *
               right[spec.transpose_b ? j * k + l : l * n + j];
    }
  }
  return y;
}

Attention attention(const kernels::Attention& spec, const Tensor& qkv, const Tensor& dy,
                    std::span<const std::int32_t> documents, std::span<const std::uint8_t> mask) {
  const Index tokens = dy.shape()[1];
  const Index width = dy.shape()[2];
  const Index depth = width / spec.heads;
  Attention out{Expected(dy.shape().elements()), Expected(dy.shape()[0] * spec.heads * tokens),
                Expected(qkv.shape().elements())};
  for (Index index = 0; index < std::ssize(out.log_sum_exp); ++index) {
    const Index token = index % tokens;
    const Index head = index / tokens % spec.heads;
    const Index example = index / tokens / spec.heads;
    const Index first_row = example * tokens;
    const Index stride = qkv.shape()[2];
    const Index keys = first_row * stride + width + head / spec.group * depth;
    Query query{.q = (first_row + token) * stride + head * depth,
                .keys = keys,
                .values = keys + width / spec.group,
                .stride = stride,
                .depth = depth,
                .y = (first_row + token) * width + head * depth,
                .log_sum_exp = index};
    const auto [probability, purpose] = spec.dropout;
    const Random random(0, purpose, 0, example);
    for (Index key = 0; key < (spec.causal ? token + 1 : tokens); ++key) {
      if (spec.documents && documents[first_row + key] != documents[first_row + token]) continue;
      if (spec.mask && mask[((first_row + key) * tokens + token) % mask.size()] == 0) continue;
      const bool drops =
          probability > 0 && random.uniform((head * tokens + token) * tokens + key) < probability;
      query.seen.emplace_back(key, drops ? 0 : 1 / (1.0 - probability));
    }
    if (!query.seen.empty()) attend(query, data_of(qkv), data_of(dy), out);
  }
  return out;
}

}  // namespace lockstep::test::reference
