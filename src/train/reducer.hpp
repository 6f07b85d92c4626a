// Sums the gradient over a step's micro-batches and over the ranks. A bucket starts on its way as
// soon as the last micro-batch has finished it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "collectives/device_collectives.hpp"
#include "device/rank_link.hpp"
#include "train/accumulator.hpp"
#include "train/origin_log.hpp"
#include "train/policy.hpp"
#include "train/replica.hpp"
#include "train/timeline/timeline.hpp"

namespace lockstep {

class Reducer final : public RankLink {
 public:
  /// All ranks construct it together. The replica, the sums and the policy must outlive it.
  Reducer(Replica& replica, DeviceCollectives& sums, const Program& training,
          const StepPolicy& policy);

  /// In device memory, laid out like the variables.
  float* gradient() const { return accumulator_->gradient(); }
  std::size_t bytes(bool several) const { return accumulator_->bytes(several); }
  /// The parts of it in which this rank gets the sum.
  std::vector<Range> shares() const;
  /// In device memory: what `find_origins` takes.
  std::span<const std::byte> notes() const;

  /// Comes before each run of a plan.
  void begin_micro_batch(bool first, bool last);
  /// Comes after the last. Reduces `record` too. Later work on the stream sees all the sums.
  void finish(Elements record, Stream& stream);
  /// Comes after the update, and gives every rank the variables that others have updated.
  void gather(float* variables, Stream& stream);

  void gradients_ready(std::size_t count, Stream& stream) override;
  void sum(double* values, std::int64_t count, Stream& stream) override;
  void poll() override { sums_.poll(); }

 private:
  void take(std::size_t bucket, Stream& stream);
  void trace_buckets();

  DeviceCollectives& sums_;
  Timeline& timeline_;
  const StepPolicy& policy_;
  std::vector<Bucket> buckets_;
  std::unique_ptr<Accumulator> accumulator_;
  /// A rank that is alone needs none.
  std::optional<OriginLog> origins_;
  /// Each bucket's in this step.
  std::vector<Span> spans_;
  std::size_t next_bucket_ = 0;
  bool first_ = true;
  bool last_ = true;
};

}  // namespace lockstep
