#include <vector>

#include "device/bound_kernel.hpp"
#include "train/accumulator.hpp"

namespace lockstep {
namespace {

class FloatAccumulator final : public Accumulator {
 public:
  FloatAccumulator(DeviceCollectives& sums, Device& device, std::span<const Bucket> buckets)
      : device_(device),
        buckets_(buckets),
        arena_(sums.allocate(buckets.back().elements.end * sizeof(float))) {}

  float* gradient() const override { return arena_.as<float>(); }
  std::size_t bytes(bool several) const override { return (several ? 2 : 1) * arena_.bytes(); }

  void keep(std::size_t bucket, bool first, Stream& stream) override {
    if (carries_.empty()) prepare_carries();
    if (!first) return carries_[bucket].keep.run(stream);
    const Range elements = buckets_[bucket].elements;
    stream.copy(carried_.as<float>() + elements.begin, gradient() + elements.begin,
                elements.size() * sizeof(float));
  }

  Elements release(std::size_t bucket, bool first, Stream& stream) override {
    if (!first) carries_[bucket].release.run(stream);
    const Range elements = buckets_[bucket].elements;
    return {gradient() + elements.begin, elements.size(), DType::f32};
  }

 private:
  /// The kernels that add a bucket of the earlier micro-batches' sum to the present one.
  struct Carry {
    BoundKernel keep;
    BoundKernel release;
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

}  // namespace

std::unique_ptr<Accumulator> make_float_accumulator(DeviceCollectives& sums, Device& device,
                                                    std::span<const Bucket> buckets) {
  return std::make_unique<FloatAccumulator>(sums, device, buckets);
}

}  // namespace lockstep
