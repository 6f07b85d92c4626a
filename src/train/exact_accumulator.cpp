// Each micro-batch's gradient is rounded to a constant grid, and refused if it is too large. Sums
// of what is left are exact. They are held in f64 and not in i64, since every route adds those, and
// a NaN then needs no flag of its own.
#include <limits>
#include <vector>

#include "device/bound_kernel.hpp"
#include "train/accumulator.hpp"

namespace lockstep {
namespace {

/// Steps of 1.5e-8 in a sum over examples are well below Adam's epsilon in their mean.
constexpr kernels::Grid gradient_grid{0x1p-26, largest_exact_gradient};
static_assert(largest_exact_gradient * most_exact_micro_batches <= 0x1p53 * gradient_grid.step);
/// Variances are larger, and batch norm adds 1e-5 to them. Their sums are exact up to 8e9. They
/// have no limit, since a rounded statistic does less harm than a skipped step.
constexpr kernels::Grid statistics_grid{0x1p-20, std::numeric_limits<double>::infinity()};

class ExactAccumulator final : public Accumulator {
 public:
  ExactAccumulator(DeviceCollectives& sums, Device& device, std::span<const Bucket> buckets)
      : gradient_(device.allocate(buckets.back().elements.end * sizeof(float))),
        totals_(sums.allocate(buckets.back().elements.end * sizeof(double))) {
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

  void keep(std::size_t bucket, bool first, Stream& stream) override {
    (first ? parts_[bucket].begin : parts_[bucket].add).run(stream);
  }

  Elements release(std::size_t bucket, bool first, Stream& stream) override {
    keep(bucket, first, stream);
    parts_[bucket].round.run(stream);
    return parts_[bucket].total;
  }

  void settle(Stream& stream) override {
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

std::unique_ptr<Accumulator> make_exact_accumulator(DeviceCollectives& sums, Device& device,
                                                    std::span<const Bucket> buckets) {
  return std::make_unique<ExactAccumulator>(sums, device, buckets);
}

}  // namespace lockstep
