#include "step/accumulator.hpp"

#include <limits>
#include <vector>

#include "device/bound_kernel.hpp"

namespace lockstep {
namespace {

class FloatAccumulator final : public Accumulator {
 public:
  FloatAccumulator(DeviceCollectives& collectives, Device& device, std::span<const Bucket> buckets)
      : device_(device),
        buckets_(buckets),
        arena_(collectives.allocate(buckets.back().elements.end * sizeof(float))) {}

  float* gradient() const override { return arena_.as<float>(); }
  std::size_t bytes(bool several) const override { return (several ? 2 : 1) * arena_.bytes(); }

  void add(std::size_t bucket, bool first, Stream& stream) override {
    if (carries_.empty()) prepare_carries();
    if (!first) return carries_[bucket].to_carry.run(stream);
    const Range elements = buckets_[bucket].elements;
    stream.copy(carried_.as<float>() + elements.begin, gradient() + elements.begin,
                elements.size() * sizeof(float));
  }

  Elements add_last(std::size_t bucket, bool first, Stream& stream) override {
    if (!first) carries_[bucket].to_gradient.run(stream);
    const Range elements = buckets_[bucket].elements;
    return {gradient() + elements.begin, elements.size(), DType::f32};
  }

 private:
  /// The kernels that add a bucket of the earlier micro-batches' sum to the present one.
  struct Carry {
    BoundKernel to_carry;
    BoundKernel to_gradient;
  };

  void prepare_carries() {
    carried_ = device_.allocate(arena_.bytes());
    for (const Bucket& bucket : buckets_) {
      const TensorType type{DType::f32, {bucket.elements.size()}};
      const TensorRef present{type, gradient() + bucket.elements.begin};
      const TensorRef earlier{type, carried_.as<float>() + bucket.elements.begin};
      carries_.push_back({{device_, kernels::Add{}, {earlier, present}, {earlier}},
                          {device_, kernels::Add{}, {earlier, present}, {present}}});
    }
  }

  Device& device_;
  std::span<const Bucket> buckets_;
  Buffer arena_;
  Buffer carried_;
  std::vector<Carry> carries_;
};

// Each micro-batch's gradient is rounded to a constant grid, and refused if it is too large. Sums
// of such numbers are exact. They are held in f64 and not in i64, since every transport adds those,
// and a NaN then needs no flag of its own.

/// Steps of 1.5e-8 in a sum over examples are well below Adam's epsilon in their mean.
constexpr kernels::Grid gradient_grid{0x1p-26, largest_exact_gradient};
static_assert(largest_exact_gradient * most_exact_micro_batches <= 0x1p53 * gradient_grid.step);
/// Variances are larger, and batch norm adds 1e-5 to them. Their sums are exact up to 8e9. They
/// have no limit, since a rounded statistic does less harm than a skipped step.
constexpr kernels::Grid statistics_grid{0x1p-20, std::numeric_limits<double>::infinity()};

class ExactAccumulator final : public Accumulator {
 public:
  ExactAccumulator(DeviceCollectives& collectives, Device& device, std::span<const Bucket> buckets)
      : gradient_(device.allocate(buckets.back().elements.end * sizeof(float))),
        totals_(collectives.allocate(buckets.back().elements.end * sizeof(double))) {
    for (const Bucket& bucket : buckets) {
      const auto [begin, end] = bucket.elements;
      const TensorRef present{{DType::f32, {end - begin}}, gradient_.as<float>() + begin};
      const TensorRef total{{DType::f64, {end - begin}}, totals_.as<double>() + begin};
      const kernels::Grid grid = bucket.statistics ? statistics_grid : gradient_grid;
      parts_.push_back({{total.address, end - begin, DType::f64},
                        {device, kernels::AddOnGrid{grid, true}, {present}, {total}},
                        {device, kernels::AddOnGrid{grid, false}, {present}, {total}},
                        {device, kernels::RoundToFloat{}, {total}, {present}}});
    }
  }

  float* gradient() const override { return gradient_.as<float>(); }
  std::size_t bytes(bool /*several*/) const override { return gradient_.bytes() + totals_.bytes(); }

  void add(std::size_t bucket, bool first, Stream& stream) override {
    (first ? parts_[bucket].begin : parts_[bucket].add).run(stream);
  }

  Elements add_last(std::size_t bucket, bool first, Stream& stream) override {
    add(bucket, first, stream);
    parts_[bucket].round.run(stream);
    return parts_[bucket].total;
  }

  void after_all_reduce(Stream& stream) override {
    for (const Part& part : parts_) part.round.run(stream);
  }

 private:
  struct Part {
    Elements total;
    BoundKernel begin;
    BoundKernel add;
    BoundKernel round;
  };

  Buffer gradient_;
  Buffer totals_;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Accumulator> make_float_accumulator(DeviceCollectives& collectives, Device& device,
                                                    std::span<const Bucket> buckets) {
  return std::make_unique<FloatAccumulator>(collectives, device, buckets);
}

std::unique_ptr<Accumulator> make_exact_accumulator(DeviceCollectives& collectives, Device& device,
                                                    std::span<const Bucket> buckets) {
  return std::make_unique<ExactAccumulator>(collectives, device, buckets);
}

}  // namespace lockstep
