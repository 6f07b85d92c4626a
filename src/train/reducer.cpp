#include "train/reducer.hpp"

#include <algorithm>

#include "train/internals.hpp"

namespace lockstep {

Reducer::Reducer(Replica& replica, DeviceCollectives& sums, const Program& training,
                 const StepPolicy& policy)
    : sums_(sums),
      timeline_(timeline_of(replica.strategy())),
      policy_(policy),
      buckets_(cut_buckets(replica.variables())),
      accumulator_((policy.exact ? make_exact_accumulator : make_float_accumulator)(
          sums_, device_of(replica.strategy()), buckets_)),
      spans_(buckets_.size()) {
  if (replica.strategy().ranks() == 1 || policy.alone) return;
  origins_.emplace(device_of(replica.strategy()), gradient(), buckets_,
                   count_collectives(training));
}

std::vector<Range> Reducer::shares() const {
  if (!policy_.sharded) return {{0, buckets_.back().elements.end}};
  std::vector<Range> shares;
  for (const Bucket& bucket : buckets_) {
    const Range own = sums_.share(bucket.elements.size());
    shares.push_back({bucket.elements.begin + own.begin, bucket.elements.begin + own.end});
  }
  return shares;
}

std::span<const std::byte> Reducer::notes() const {
  if (!origins_) return {};
  return {origins_->notes().data(), origins_->notes().bytes()};
}

void Reducer::begin_micro_batch(bool first, bool last) {
  timeline_.enter(Phase::forward);
  first_ = first;
  last_ = last;
  next_bucket_ = 0;
  if (origins_) origins_->begin_step();
}

void Reducer::gradients_ready(std::size_t count, Stream& stream) {
  if (count == buckets_[next_bucket_].gradients) take(next_bucket_++, stream);
}

void Reducer::take(std::size_t bucket, Stream& stream) {
  if (!last_) return accumulator_->keep(bucket, first_, stream);
  const Elements elements = accumulator_->release(bucket, first_, stream);
  if (origins_) origins_->note_bucket(bucket, stream);
  // An error in a running statistic would stay in the model, where one in a gradient averages out.
  const Compression compression =
      buckets_[bucket].statistics ? Compression::none : policy_.compression;
  spans_[bucket] = {.begin = Timeline::now(),
                    .bytes = elements.count * static_cast<std::int64_t>(size_of(elements.dtype)),
                    .bucket = static_cast<std::int32_t>(bucket),
                    .phase = Phase::bucket};
  sums_.start(elements, {policy_.sharded, compression}, stream);
}

void Reducer::sum(double* values, std::int64_t count, Stream& stream) {
  if (origins_) origins_->note(values + count - 1, stream);
  const std::int64_t begin = Timeline::now();
  sums_.sum(std::span(values, count), stream);
  timeline_.met(begin);
}

void Reducer::finish(Elements record, Stream& stream) {
  timeline_.enter(Phase::reduce);
  sums_.sum(record, stream);
  sums_.join(stream);
  if (timeline_.traces()) trace_buckets();
  timeline_.enter(Phase::optimizer);
  accumulator_->settle(stream);
}

void Reducer::trace_buckets() {
  const auto endings = sums_.endings();
  for (std::size_t bucket = 0; bucket < endings.size(); ++bucket) {
    Span& span = spans_.at(bucket);
    // A rank that has no other is done at once.
    span.end = std::max(span.begin, Timeline::nanoseconds(endings[bucket]));
    timeline_.add(span);
  }
}

void Reducer::gather(float* variables, Stream& stream) {
  if (!policy_.sharded) return timeline_.enter(Phase::none);
  timeline_.enter(Phase::gather);
  for (const Bucket& bucket : buckets_) {
    sums_.start_gather(std::span(variables + bucket.elements.begin, bucket.elements.size()),
                       stream);
  }
  sums_.join(stream);
  timeline_.enter(Phase::none);
}

}  // namespace lockstep
