// The optimizer's kernels, and those that accumulate gradients. A table in device memory gives each
// block a piece of a segment, so one launch updates all parameters. Only the device reads the
// UpdateDecision.
#include <algorithm>
#include <utility>

#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"
#include "cuda/runtime.hpp"
#include "cuda/threads.cuh"
#include "device/formulas/updates.hpp"
#include "device/step_state.hpp"

namespace lockstep::cuda {
namespace {

using FloatPack = Pack<float>;

/// Entries in device memory, which last as long as any copy of this.
template <class Entry>
class Table {
 public:
  explicit Table(const std::vector<Entry>& entries)
      : buffer_(std::make_shared<Buffer>(upload(std::as_bytes(std::span(entries))))) {}

  const Entry* data() const { return buffer_->as<Entry>(); }
  std::int64_t size() const { return static_cast<std::int64_t>(buffer_->bytes() / sizeof(Entry)); }

 private:
  std::shared_ptr<const Buffer> buffer_;
};

/// If the decision at `decision_input` commits, takes `step = step_for(UpdateDecision, Piece)` for
/// each piece, and calls `step(first input, outputs...)` for its elements.
template <int outputs, class StepFor>
void update(const Launch& launch, const Table<Piece>& table, std::size_t decision_input,
            StepFor step_for) {
  const Piece* pieces = table.data();
  const auto* decision = launch.input<UpdateDecision>(decision_input);
  const float* input = launch.input(0);
  Lanes<void*, outputs> arrays;
  std::copy_n(launch.outputs.begin(), outputs, arrays.values);
  for_each_block(launch, table.size(), [=] __device__(std::int64_t index) {
    if (!decision->commit) return;
    const auto step = step_for(*decision, pieces[index]);
    for_packs<Block, FloatPack>(pieces[index].elements, [&](Clipped<FloatPack> pack) {
      const FloatPack::Floats in = pack.load(input);
      auto out = make_lanes<outputs>([&](int array) { return pack.load(arrays[array]); });
      [&]<int... array>(std::integer_sequence<int, array...>) {
        for_lanes<FloatPack::size>([&](int lane) { step(in[lane], out[array][lane]...); });
      }
      (std::make_integer_sequence<int, outputs>{});
      for_lanes<outputs>([&](int array) { pack.store(arrays[array], out[array]); });
    });
  });
}

/// The kernel of a `Step` that needs nothing but its settings and the rate.
template <class Step, int outputs, class Spec>
std::unique_ptr<Kernel> plain_update(const Spec& spec) {
  const auto settings = spec.settings;
  const Table<Piece> pieces(cut(spec.segments));
  return make_kernel([=](const Launch& launch) {
    const StepSettings* step = launch.input<StepSettings>(1);
    update<outputs>(launch, pieces, 2,
                    [=] __device__(const UpdateDecision& decision, const Piece& piece) {
                      return Step(settings, step->lr, decision, piece.decays);
                    });
  });
}

/// The inputs that the trust ratios come from.
struct Norms {
  explicit Norms(const Launch& launch)
      : step(launch.input<double>(3)), weights(launch.input<double>(4)) {}

  __device__ formulas::Squares of(const Piece& piece) const {
    return {step[piece.segment], weights[piece.segment]};
  }

  const double* step;
  const double* weights;
};

/// The sum of `count` values, for all threads of a block.
__device__ double sum_of(const double* values, std::int64_t count) {
  double sum = 0;
  for (std::int64_t at = Block::thread(); at < count; at += Block::size) sum += values[at];
  return Block::sum(sum);
}

template <class T>
std::unique_ptr<Kernel> add_on_grid(kernels::AddOnGrid spec, std::int64_t count) {
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<T>(0);
    auto* sum = launch.output<double>(0);
    for_each(launch, count, [=] __device__(std::int64_t index) {
      const double rounded = formulas::on_grid(x[index], spec.grid.step, spec.grid.limit);
      sum[index] = spec.begins ? rounded : sum[index] + rounded;
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::SumSquares& spec, const Operands&) {
  std::vector<Range> pieces_by_segment;
  std::int64_t count = 0;
  for (const kernels::Segment& segment : spec.segments) {
    pieces_by_segment.push_back({count, count + ceil_div(segment.elements.size(), piece_size)});
    count = pieces_by_segment.back().end;
  }
  const Table<Piece> table(cut(spec.segments));
  const Table<Range> segments(pieces_by_segment);
  return make_kernel(count * sizeof(double), [=](const Launch& launch) {
    const Piece* pieces = table.data();
    const Range* pieces_of = segments.data();
    const float* values = launch.input(0);
    auto* parts = static_cast<double*>(launch.scratch);
    auto* sums = launch.output<double>(0);
    for_each_block(launch, table.size(), [=] __device__(std::int64_t piece) {
      double sum = 0;
      for_packs<Block, FloatPack>(pieces[piece].elements, [&](Clipped<FloatPack> pack) {
        const FloatPack::Floats x = pack.load(values);
        for_lanes<FloatPack::size>([&](int lane) { sum += double{x[lane]} * x[lane]; });
      });
      sum = Block::sum(sum);
      if (Block::thread() == 0) parts[piece] = sum;
    });
    for_each_block(launch, segments.size(), [=] __device__(std::int64_t segment) {
      const double sum = sum_of(parts + pieces_of[segment].begin, pieces_of[segment].size());
      if (Block::thread() == 0) sums[segment] = sum;
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Decide& spec, const Operands& operands) {
  const std::int64_t statistics = spec.statistics;
  const std::int64_t segments = operands.inputs[1].shape.elements() - statistics;
  const double clip_norm = spec.clip_norm;
  return make_kernel([=](const Launch& launch) {
    const auto* loss = launch.input<Tally>(0);
    const auto* squares = launch.input<double>(1);
    auto* decision = launch.output<UpdateDecision>(0);
    for_each_block(launch, 1, [=] __device__(std::int64_t) {
      const double sum = sum_of(squares, segments);
      const double of_statistics = sum_of(squares + segments, statistics);
      if (Block::thread() != 0) return;
      *decision = formulas::decide(*decision, sum, of_statistics, loss->count, clip_norm);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::SgdUpdate& spec, const Operands&) {
  if (spec.settings.nesterov) return plain_update<formulas::NesterovStep, 2>(spec);
  if (spec.settings.momentum == 0) return plain_update<formulas::SgdStep, 1>(spec);
  return plain_update<formulas::SgdStep, 2>(spec);
}

std::unique_ptr<Kernel> prepare(const kernels::AdamWUpdate& spec, const Operands&) {
  if (spec.l2_penalty) return plain_update<formulas::AdamStep, 3>(spec);
  return plain_update<formulas::AdamWStep, 3>(spec);
}

std::unique_ptr<Kernel> prepare(const kernels::LarsUpdate& spec, const Operands&) {
  const optim::Lars settings = spec.settings;
  const Table<Piece> pieces(cut(spec.segments));
  return make_kernel([=](const Launch& launch) {
    const auto* step = launch.input<StepSettings>(1);
    const Norms norms(launch);
    update<2>(
        launch, pieces, 2, [=] __device__(const UpdateDecision& decision, const Piece& piece) {
          return formulas::LarsStep(settings, step->lr, decision, piece.decays, norms.of(piece));
        });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::LambDirection& spec, const Operands&) {
  const optim::Lamb settings = spec.settings;
  const Table<Piece> pieces(cut(spec.segments));
  return make_kernel([=](const Launch& launch) {
    update<3>(launch, pieces, 1,
              [=] __device__(const UpdateDecision& decision, const Piece& piece) {
                return formulas::LambDirectionStep(settings, decision, piece.decays);
              });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::LambUpdate& spec, const Operands&) {
  const Table<Piece> pieces(cut(spec.segments));
  return make_kernel([=](const Launch& launch) {
    const auto* step = launch.input<StepSettings>(1);
    const Norms norms(launch);
    update<1>(launch, pieces, 2, [=] __device__(const UpdateDecision&, const Piece& piece) {
      return formulas::LambStep(step->lr, piece.decays, norms.of(piece));
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::TrackStatistics& spec, const Operands&) {
  std::vector<kernels::Segment> segments;
  for (const kernels::Average& average : spec.averages) segments.push_back({average.elements});
  const Table<Piece> pieces(cut(segments));
  const Table<kernels::Average> average_table(spec.averages);
  const Table<std::int64_t> counter_table(spec.counters);
  return make_kernel([=](const Launch& launch) {
    const kernels::Average* averages = average_table.data();
    const auto* examples = launch.input<Tally>(1);
    update<1>(launch, pieces, 2, [=] __device__(const UpdateDecision&, const Piece& piece) {
      return formulas::AverageStep(averages[piece.segment].momentum, examples->count);
    });

    const std::int64_t* counters = counter_table.data();
    const auto* decision = launch.input<UpdateDecision>(2);
    auto* words = launch.output<std::uint32_t>(0);
    for_each(launch, counter_table.size(), [=] __device__(std::int64_t index) {
      // In halves, since a counter is aligned only as a float is.
      std::uint32_t* low = words + counters[index];
      if (decision->commit && ++low[0] == 0) ++low[1];
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::AddOnGrid& spec, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  return x.dtype == DType::f64 ? add_on_grid<double>(spec, x.shape.elements())
                               : add_on_grid<float>(spec, x.shape.elements());
}

std::unique_ptr<Kernel> prepare(const kernels::RoundToFloat&, const Operands& operands) {
  const std::int64_t count = operands.inputs[0].shape.elements();
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<double>(0);
    float* y = launch.output(0);
    for_each(launch, count,
             [=] __device__(std::int64_t index) { y[index] = static_cast<float>(x[index]); });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Scale&, const Operands& operands) {
  const std::int64_t count = operands.inputs[0].shape.elements();
  return make_kernel([=](const Launch& launch) {
    const float* x = launch.input(0);
    const float* factor = launch.input(1);
    float* y = launch.output(0);
    for_each(launch, count, [=] __device__(std::int64_t index) { y[index] = *factor * x[index]; });
  });
}

}  // namespace lockstep::cuda
