// Sums, maxima and running sums along an axis. A line is the n elements that give one result. A
// thread or a warp takes each short line, and long ones are the columns of a Tiling.
#include <cstdint>
#include <type_traits>

#include "cuda/columns.cuh"
#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"

namespace lockstep::cuda {
namespace {

/// The lines of a tensor [outer, n, inner].
struct Lines {
  constexpr std::int64_t count() const { return outer * inner; }
  /// Where a line begins. Its elements lie `inner` apart.
  constexpr std::int64_t start_of(std::int64_t line) const {
    return line / inner * n * inner + line % inner;
  }

  /// Whether neighbouring lines fill a sector of memory, so that a warp should read across them.
  bool lie_side_by_side() const { return inner >= 8; }
  bool are_short() const { return n <= 16; }
  /// A tiling gives each matrix at least a block, which a small one would leave idle.
  bool suit_tiling() const { return n > 4096 || (lie_side_by_side() && n * inner > 1024); }

  std::int64_t outer;
  std::int64_t n;
  std::int64_t inner;
};

// A reduction says what an Element in a row adds to a thread's Partial, which becomes a Total, and
// what is stored for a line.

/// A thread sums few terms, so floats serve until the threads' sums meet.
template <class T>
struct SumOfFloats {
  using Element = T;
  using Partial = float;
  using Total = Totals<1>;

  __device__ void add(float& sum, T term, std::int64_t /*row*/) const {
    sum += static_cast<float>(term);
  }
  __device__ void store(std::int64_t line, const T* /*first*/, double sum) const {
    static_cast<float*>(y)[line] = static_cast<float>(scale * sum);
  }

  float scale;
  void* y;
};

/// Unsigned integers have the same bits as signed ones, and may wrap around.
struct SumOfIntegers {
  using Element = std::uint32_t;
  using Partial = Element;
  using Total = Totals<1, Element>;

  __device__ void add(Element& sum, Element term, std::int64_t /*row*/) const { sum += term; }
  __device__ void store(std::int64_t line, const Element* /*first*/, Element sum) const {
    static_cast<Element*>(y)[line] = sum;
  }

  void* y;
};

struct Highest {
  __device__ std::uint64_t operator()(std::uint64_t a, std::uint64_t b) const {
    return a > b ? a : b;
  }
};

/// Each element makes a key of its rank and its inverted row. The highest is the first maximum.
struct FirstMaximum {
  using Element = std::uint32_t;
  using Partial = std::uint64_t;
  using Total = Totals<1, Partial, Highest>;

  /// A number that orders floats, or integers, as MaxAxis does: the two zeros are equal, and so are
  /// all NaNs, which come last.
  __device__ std::uint64_t rank_of(Element bits) const {
    constexpr Element sign = 0x80000000U;
    constexpr Element infinity = 0x7F800000U;
    if (!is_float) return bits ^ sign;
    const Element size = bits & ~sign;
    if (size > infinity) return UINT32_MAX;
    return bits == size ? sign + size : sign - size;
  }

  __device__ void add(Partial& key, Element bits, std::int64_t row) const {
    key = Highest{}(key, rank_of(bits) << 32U | ~static_cast<Element>(row));
  }
  __device__ void store(std::int64_t line, const Element* first, Partial key) const {
    const Element row = ~static_cast<Element>(key);
    static_cast<Element*>(y)[line] = first[row * inner];
    indices[line] = row;
  }

  bool is_float;
  std::int64_t inner;
  void* y;
  Element* indices;
};

template <class Reduction>
Reduction with_outputs(Reduction reduction, const Launch& launch) {
  reduction.y = launch.outputs[0];
  if constexpr (std::is_same_v<Reduction, FirstMaximum>)
    reduction.indices = launch.output<std::uint32_t>(1);
  return reduction;
}

template <class Team, class Reduction>
std::unique_ptr<Kernel> reduce_by_line(Lines lines, Reduction unbound) {
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<typename Reduction::Element>(0);
    const Reduction reduction = with_outputs(unbound, launch);
    for_items<Team::size>(launch, lines.count(), [=] __device__(std::int64_t line) {
      const auto* first = x + lines.start_of(line);
      typename Reduction::Partial partial{};
      for (std::int64_t row = Team::thread(); row < lines.n; row += Team::size)
        reduction.add(partial, first[row * lines.inner], row);
      typename Reduction::Total total{{{partial}}};
      total.template reduce<Team>();
      if (Team::thread() == 0) reduction.store(line, first, total[0]);
    });
  });
}

template <class P, class Reduction>
std::unique_ptr<Kernel> reduce_by_tile(Lines lines, Reduction unbound) {
  using Total = typename Reduction::Total;
  const Tiling tiling(lines.outer, lines.n, lines.inner / P::size);
  return make_kernel(column_scratch<P, Total>(tiling), [=](const Launch& launch) {
    const auto* x = launch.input<typename Reduction::Element>(0);
    const Reduction reduction = with_outputs(unbound, launch);
    const auto terms = [=] __device__(Strip strip) {
      const std::int64_t top = strip.rows.begin / lines.n * lines.n;
      Lanes<typename Reduction::Partial, P::size> partials{};
      sweep_stored<P, 1>(strip, {x}, [&](std::int64_t row, const auto& in) {
        for_lanes<P::size>(
            [&](int lane) { reduction.add(partials[lane], in[0][lane], row - top); });
      });
      return make_lanes<P::size>([&](int lane) { return Total{{{partials[lane]}}}; });
    };
    const auto finish = [=] __device__(std::int64_t line, Total total) {
      reduction.store(line, x + lines.start_of(line), total[0]);
    };
    sum_columns<P, Total>(launch, tiling, terms, finish);
  });
}

template <class Reduction>
std::unique_ptr<Kernel> reduce_axis(const Operands& operands, std::int64_t inner,
                                    Reduction reduction) {
  using Wide = Pack<typename Reduction::Element>;
  using Narrow = Pack<typename Reduction::Element, 1>;
  const ReducedAxis axis(operands.inputs[0], operands.outputs[0], inner);
  const Lines lines{axis.outer, axis.n, inner};
  if (lines.suit_tiling()) {
    return inner % Wide::size == 0 ? reduce_by_tile<Wide>(lines, reduction)
                                   : reduce_by_tile<Narrow>(lines, reduction);
  }
  return lines.are_short() || lines.lie_side_by_side() ? reduce_by_line<Thread>(lines, reduction)
                                                       : reduce_by_line<Warp>(lines, reduction);
}

/// A Thread or a Warp goes along each line. Its sums are of type Sum.
template <class Team, class T, class Sum>
std::unique_ptr<Kernel> scan_lines(Lines lines, bool reverse) {
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<T>(0);
    auto* y = launch.output<T>(0);
    for_items<Team::size>(launch, lines.count(), [=] __device__(std::int64_t line) {
      const std::int64_t start = lines.start_of(line);
      Sum before = 0;
      for (std::int64_t done = 0; done < lines.n; done += Team::size) {
        const std::int64_t step = done + Team::thread();
        const std::int64_t at = start + (reverse ? lines.n - 1 - step : step) * lines.inner;
        Sum sum = step < lines.n ? x[at] : Sum{};
        for (int distance = 1; distance < Team::size; distance *= 2) {
          const Sum earlier = Team::value_of(sum, (Team::thread() - distance) & (Team::size - 1));
          if (Team::thread() >= distance) sum += earlier;
        }
        sum += before;
        if (step < lines.n) y[at] = static_cast<T>(sum);
        before = Team::value_of(sum, Team::size - 1);
      }
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::SumAxis& spec, const Operands& operands) {
  const DType dtype = operands.inputs[0].dtype;
  if (dtype == DType::i32) return reduce_axis(operands, spec.inner, SumOfIntegers{});
  return with_type(dtype, [&]<class T>(T) {
    return reduce_axis(operands, spec.inner, SumOfFloats<T>{spec.scale});
  });
}

std::unique_ptr<Kernel> prepare(const kernels::MaxAxis& spec, const Operands& operands) {
  const bool is_float = operands.inputs[0].dtype == DType::f32;
  return reduce_axis(operands, spec.inner, FirstMaximum{is_float, spec.inner});
}

std::unique_ptr<Kernel> prepare(const kernels::CumulativeSum& spec, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  const Lines lines{x.shape.elements() / (spec.n * spec.inner), spec.n, spec.inner};
  const auto scan = [&]<class Team>(Team) {
    return x.dtype == DType::i32
               ? scan_lines<Team, std::uint32_t, std::uint32_t>(lines, spec.reverse)
               : scan_lines<Team, float, double>(lines, spec.reverse);
  };
  // Each step along a line waits for the last, so only many lines keep a GPU busy with threads.
  const bool are_many = lines.lie_side_by_side() && lines.count() >= 4096;
  return lines.are_short() || are_many ? scan(Thread{}) : scan(Warp{});
}

}  // namespace lockstep::cuda
