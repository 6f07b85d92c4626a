#include "train/origin_log.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {

OriginLog::OriginLog(Device& device, float* gradient, std::span<const Bucket> buckets,
                     std::int64_t sums)
    : notes_(device.allocate((buckets.size() + sums) * sizeof(double))),
      norm_(device.allocate(sizeof(double))) {
  for (const Bucket& bucket : buckets) {
    const std::int64_t count = bucket.elements.size();
    const TensorRef values{{DType::f32, {count}}, gradient + bucket.elements.begin};
    norms_.push_back({device,
                      kernels::SumSquares{{{.elements = {0, count}}}},
                      {values},
                      {{{DType::f64, {1}}, norm_.data()}}});
  }
}

void OriginLog::note_bucket(std::size_t bucket, Stream& stream) {
  norms_[bucket].run(stream);
  note(norm_.as<double>(), stream);
}

void OriginLog::note(const double* value, Stream& stream) {
  stream.copy(notes_.as<double>() + noted_++, value, sizeof(double));
}

std::vector<int> find_origins(Communicator& communicator, std::span<const double> notes) {
  if (notes.empty()) return {communicator.rank()};
  std::vector<std::int64_t> first(communicator.size());
  first[communicator.rank()] =
      std::ranges::find_if(notes, [](double note) { return !std::isfinite(note); }) - notes.begin();
  communicator.all_gather(first);

  const std::int64_t earliest = std::ranges::min(first);
  std::vector<int> origins;
  for (int rank = 0; rank < communicator.size() && earliest < std::ssize(notes); ++rank) {
    if (first[rank] == earliest) origins.push_back(rank);
  }
  return origins;
}

}  // namespace lockstep
