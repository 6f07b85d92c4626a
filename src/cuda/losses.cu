// Losses and metrics. A Team takes a row of logits: a block if it is long, and else a warp. It
// leaves a Tally in scratch memory, and one block then adds those up.
#include <cfloat>
#include <cmath>

#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"
#include "device/step_state.hpp"

namespace lockstep::cuda {
namespace {

void add_tallies(const Launch& launch, std::int64_t count) {
  const auto* parts = static_cast<const Tally*>(launch.scratch);
  auto* total = launch.output<Tally>(0);
  for_each_block(launch, 1, [=] __device__(std::int64_t) {
    Tally own;
    for (std::int64_t part = Block::thread(); part < count; part += Block::size)
      own = {own.sum + parts[part].sum, own.count + parts[part].count};
    own = {Block::sum(own.sum), Block::sum(own.count)};
    if (Block::thread() == 0) *total = own;
  });
}

/// The first two inputs. A row begins wherever the one before it ends, aligned or not.
template <class T>
struct Logits {
  Logits(const Launch& launch, Rows rows, std::int64_t padding = 0)
      : values(launch.input<T>(0)),
        labels(launch.input<std::int32_t>(1)),
        classes(rows.width - padding),
        stride(rows.width) {}

  __device__ Range elements(std::int64_t row) const {
    return {row * stride, row * stride + classes};
  }
  __device__ Range padding(std::int64_t row) const {
    return {row * stride + classes, (row + 1) * stride};
  }

  /// The label's logit. A label past the last class gives a NaN, so that the update is skipped.
  __device__ float of_label(std::int64_t row) const {
    const std::int32_t label = std::max(labels[row], 0);
    return label < classes ? static_cast<float>(values[row * stride + label]) : NAN;
  }

  __device__ Tally tally(std::int64_t row, double loss) const {
    return labels[row] < 0 ? Tally{} : Tally{loss, 1};
  }

  const T* values;
  const std::int32_t* labels;
  std::int64_t classes;
  std::int64_t stride;
};

/// The sum of exp(x - top), where `top` is the largest x so far, so that one pass is enough.
struct ExponentialSum {
  template <int n>
  __device__ void add(const Lanes<float, n>& x) {
    float largest = top;
    for_lanes<n>([&](int lane) { largest = std::fmax(largest, x[lane]); });
    raise_to(largest);
    float terms = 0;
    for_lanes<n>([&](int lane) { terms += std::exp(x[lane] - top); });
    sum += terms;
  }

  __device__ void raise_to(float largest) {
    sum *= std::exp(top - largest);
    top = largest;
  }

  /// Finite, so that a logit of minus infinity adds 0.
  float top = -FLT_MAX;
  float sum = 0;
};

template <class T, class Team>
std::unique_ptr<Kernel> cross_entropy(Rows rows, float smoothing, std::int64_t padding) {
  using P = Pack<T>;
  return make_kernel(rows.count * sizeof(Tally), [=](const Launch& launch) {
    const Logits<T> logits(launch, rows, padding);
    auto* tallies = static_cast<Tally*>(launch.scratch);
    float* log_sum_exp = launch.output(1);
    for_items<Team::size>(launch, rows.count, [=] __device__(std::int64_t row) {
      const float own = logits.of_label(row);
      ExponentialSum softmax;
      // Measured from the label's logit, so that what all logits share cancels exactly.
      float leads = 0;
      for_packs<Team, P>(logits.elements(row), [&](Clipped<P> pack) {
        const auto x = pack.load(logits.values, -INFINITY);
        softmax.add(x);
        if (smoothing == 0) return;
        for_lanes<P::size>([&](int lane) { leads += pack.has(lane) ? own - x[lane] : 0; });
      });
      softmax.raise_to(Team::max(softmax.top));
      const float log_sum = std::log(Team::sum(softmax.sum));
      if (smoothing != 0) leads = Team::sum(leads) / static_cast<float>(logits.classes);
      if (Team::thread() != 0) return;
      log_sum_exp[row] = softmax.top + log_sum;
      tallies[row] = logits.tally(row, double{softmax.top} - own + log_sum + smoothing * leads);
    });
    add_tallies(launch, rows.count);
  });
}

template <class T, class Team>
std::unique_ptr<Kernel> cross_entropy_backward(Rows rows, float smoothing, std::int64_t padding) {
  using P = Pack<T>;
  const float for_others = smoothing / static_cast<float>(rows.width - padding);
  const float for_label = 1 - smoothing + for_others;
  return make_kernel([=](const Launch& launch) {
    const Logits<T> logits(launch, rows, padding);
    const float* log_sum_exp = launch.input(2);
    const float* seed = launch.input(3);
    void* dlogits = launch.outputs[0];
    for_items<Team::size>(launch, rows.count, [=] __device__(std::int64_t row) {
      const Range elements = logits.elements(row);
      const std::int32_t label = logits.labels[row];
      const float shift = log_sum_exp[row];
      const float scale = label < logits.classes ? *seed : NAN;
      for_packs<Team, P>(elements, [&](Clipped<P> pack) {
        if (label < 0) return pack.store(dlogits, {});
        auto x = pack.load(logits.values);
        const auto labels_lane = static_cast<int>(elements.begin + label - pack.element(0));
        for_lanes<P::size>([&](int lane) {
          const float target = lane == labels_lane ? for_label : for_others;
          x[lane] = scale * (std::exp(x[lane] - shift) - target);
        });
        pack.store(dlogits, x);
      });
      for_packs<Team, P>(logits.padding(row), [&](Clipped<P> pack) { pack.store(dlogits, {}); });
    });
  });
}

template <class T, class Team>
std::unique_ptr<Kernel> top_k(Rows rows, std::int64_t k) {
  using P = Pack<T>;
  return make_kernel(rows.count * sizeof(Tally), [=](const Launch& launch) {
    const Logits<T> logits(launch, rows);
    auto* tallies = static_cast<Tally*>(launch.scratch);
    for_items<Team::size>(launch, rows.count, [=] __device__(std::int64_t row) {
      const Range elements = logits.elements(row);
      const std::int64_t label_at = elements.begin + logits.labels[row];
      const float own = logits.of_label(row);
      int ahead = 0;
      for_packs<Team, P>(elements, [&](Clipped<P> pack) {
        const auto x = pack.load(logits.values, NAN);
        for_lanes<P::size>([&](int lane) {
          ahead += pack.element(lane) < label_at ? x[lane] >= own : x[lane] > own;
        });
      });
      const bool is_right = Team::sum(ahead) < k && !std::isnan(own);
      const float score = is_right ? 1 : 0;
      if (Team::thread() != 0) return;
      tallies[row] = logits.tally(row, logits.labels[row] < logits.classes ? score : NAN);
    });
    add_tallies(launch, rows.count);
  });
}

/// Returns `make(T{}, Team{}, Rows)`, for the logits.
template <class Make>
std::unique_ptr<Kernel> with_team(const Operands& operands, const Make& make) {
  constexpr std::int64_t long_row = 2048;
  const Rows rows(operands.inputs[0].shape);
  return with_type(operands.inputs[0].dtype, [&](auto element) {
    return rows.width >= long_row ? make(element, Block{}, rows) : make(element, Warp{}, rows);
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::CrossEntropy& spec, const Operands& operands) {
  return with_team(operands, [&]<class T, class Team>(T, Team, Rows rows) {
    return cross_entropy<T, Team>(rows, spec.smoothing, spec.padding);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::CrossEntropyBackward& spec,
                                const Operands& operands) {
  return with_team(operands, [&]<class T, class Team>(T, Team, Rows rows) {
    return cross_entropy_backward<T, Team>(rows, spec.smoothing, spec.padding);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::TopK& spec, const Operands& operands) {
  return with_team(operands, [&]<class T, class Team>(T, Team, Rows rows) {
    return top_k<T, Team>(rows, spec.k);
  });
}

/// Adds up in doubles, since finite losses may overflow a float together.
std::unique_ptr<Kernel> prepare(const kernels::SumValues& spec, const Operands& operands) {
  const std::int64_t count = operands.inputs[0].shape.elements();
  const std::int64_t pieces = ceil_div(count, piece_size);
  return make_kernel(pieces * sizeof(Tally), [=](const Launch& launch) {
    const float* x = launch.input(0);
    const float* counts = spec.weighted ? launch.input(1) : nullptr;
    auto* tallies = static_cast<Tally*>(launch.scratch);
    for_each_block(launch, pieces, [=] __device__(std::int64_t piece) {
      const std::int64_t end = std::min((piece + 1) * piece_size, count);
      Tally own;
      for (std::int64_t at = piece * piece_size + Block::thread(); at < end; at += Block::size) {
        own = {own.sum + x[at], own.count + (counts != nullptr ? counts[at] : 1)};
      }
      own = {Block::sum(own.sum), Block::sum(own.count)};
      if (Block::thread() == 0) tallies[piece] = own;
    });
    add_tallies(launch, pieces);
  });
}

}  // namespace lockstep::cuda
