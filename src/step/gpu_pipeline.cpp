#include "step/gpu_pipeline.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <lockstep/core/range.hpp>

namespace lockstep {
namespace {

std::size_t aligned_size(std::size_t bytes) {
  return round_up(static_cast<std::int64_t>(bytes), Buffer::alignment);
}

}  // namespace

BatchUploader::BatchUploader(Device& device, DeviceCollectives& collectives)
    : device_(device),
      collectives_(collectives),
      copies_(device.make_stream()),
      landed_(device.make_event()),
      vacated_(device.make_event()) {}

BatchUploader::~BatchUploader() {
  drain(*copies_);
}

const data::Batch& BatchUploader::upload(const data::Batch& batch, Stream& compute) {
  if (!device_.asynchronous() || batch.ids.empty()) return batch;
  std::size_t bytes = aligned_size(batch.ids.size_bytes());
  for (const TensorView& field : batch.fields) bytes += aligned_size(field.bytes());
  reserve(bytes, compute);

  copies_->wait(*vacated_);
  std::size_t offset = 0;
  const auto send = [&](const void* from, std::size_t count) -> const void* {
    copies_->copy(landing_.data() + offset, from, count);
    return resident_.data() + std::exchange(offset, offset + aligned_size(count));
  };
  uploaded_ = batch;
  uploaded_.ids = {static_cast<const std::int64_t*>(send(batch.ids.data(), batch.ids.size_bytes())),
                   batch.ids.size()};
  for (TensorView& field : uploaded_.fields) field.data = send(field.data, field.bytes());
  copies_->record(*landed_);

  compute.wait(*landed_);
  compute.copy(resident_.data(), landing_.data(), bytes);
  compute.record(*vacated_);
  return uploaded_;
}

void BatchUploader::wait() {
  collectives_.wait(*landed_);
}

void BatchUploader::reserve(std::size_t bytes, Stream& compute) {
  if (bytes <= resident_.bytes()) return;
  compute.record(*vacated_);
  collectives_.wait(*vacated_);
  landing_ = {};
  resident_ = {};
  landing_ = device_.allocate(bytes);
  resident_ = device_.allocate(bytes);
}

CudaGraphCache::Entry& CudaGraphCache::entry_for(std::int64_t examples) {
  if (generation_ != workspace_.generation() || input_ != uploader_.data()) entries_.clear();
  generation_ = workspace_.generation();
  input_ = uploader_.data();
  return entries_[examples];
}

void CudaGraphCache::run(std::int64_t examples, Stream& stream,
                         const std::function<void()>& enqueue) {
  Entry& known = entry_for(examples);
  std::array bounds{known.capture, -known.capture};
  communicator_.all_reduce(bounds, Reduction::min);
  const std::int64_t least = bounds[0];
  const std::int64_t most = -bounds[1];

  if (least < 0) {
    enqueue();
    // The step itself may have enlarged the workspace, which is then right for the next one.
    Entry& ran = entry_for(examples);
    ran.capture = std::max<std::int64_t>(ran.capture, 0);
    return;
  }
  if (least == 0 || least != most) {
    known = {++captures_, collectives_.capture(stream, enqueue)};
  }
  known.graph->replay(stream);
  ++replays_;
}

}  // namespace lockstep
