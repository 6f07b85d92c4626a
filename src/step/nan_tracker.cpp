#include "step/nan_tracker.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/agreement.hpp"

namespace lockstep {

NanTracker::NanTracker(Device& device, int ranks, float* gradient, std::span<const Bucket> buckets,
                       std::int64_t others) {
  if (ranks == 1) return;
  notes_ = device.allocate((buckets.size() + others) * sizeof(double));
  norm_ = device.allocate(sizeof(double));
  for (const Bucket& bucket : buckets) {
    const std::int64_t count = bucket.elements.size();
    const TensorRef values{{DType::f32, {count}}, gradient + bucket.elements.begin};
    const TensorRef norm{{DType::f64, {1}}, norm_.data()};
    norms_.push_back({device, kernels::SumSquares{{{.elements = {0, count}}}}, {values}, {norm}});
  }
}

void NanTracker::note_bucket(std::size_t bucket, Stream& stream) {
  if (bytes() == 0) return;
  norms_[bucket].run(stream);
  note(norm_.as<double>(), stream);
}

void NanTracker::note(const double* value, Stream& stream) {
  if (bytes() > 0) stream.copy(notes_.as<double>() + noted_++, value, sizeof(double));
}

void NanTracker::download(const Buffer& to, Stream& stream) const {
  if (bytes() > 0) stream.copy(to.data(), notes_.data(), bytes());
}

std::vector<int> NanTracker::find_origins(Communicator& communicator,
                                          const Buffer& downloaded) const {
  if (bytes() == 0) return {communicator.rank()};
  const std::span notes(downloaded.as<double>(), bytes() / sizeof(double));
  const auto is_finite = [](double note) { return std::isfinite(note); };
  const std::vector first =
      all_gather_value(communicator, std::ranges::find_if_not(notes, is_finite) - notes.begin());
  const std::int64_t earliest = std::ranges::min(first);
  std::vector<int> origins;
  for (int rank = 0; rank < communicator.size() && earliest < std::ssize(notes); ++rank) {
    if (first[rank] == earliest) origins.push_back(rank);
  }
  return origins;
}

}  // namespace lockstep
