#include "train/feeder.hpp"

#include <utility>

#include <lockstep/core/range.hpp>

#include "train/replica.hpp"

namespace lockstep {
namespace {

std::size_t padded(std::size_t bytes) {
  return round_up(static_cast<std::int64_t>(bytes), Buffer::alignment);
}

}  // namespace

Feeder::Feeder(Device& device, DeviceCollectives& sums)
    : device_(device),
      sums_(sums),
      copies_(device.make_stream()),
      landed_(device.make_event()),
      vacated_(device.make_event()) {}

Feeder::~Feeder() {
  drain(*copies_);
}

const data::Batch& Feeder::feed(const data::Batch& batch, Stream& compute) {
  if (!device_.asynchronous() || batch.ids.empty()) return batch;
  std::size_t bytes = padded(batch.ids.size_bytes());
  for (const TensorView& field : batch.fields) bytes += padded(field.bytes());
  reserve(bytes, compute);

  copies_->wait(*vacated_);
  std::size_t offset = 0;
  const auto upload = [&](const void* from, std::size_t count) -> const void* {
    copies_->copy(landing_.data() + offset, from, count);
    return resident_.data() + std::exchange(offset, offset + padded(count));
  };
  fed_ = batch;
  fed_.ids = {static_cast<const std::int64_t*>(upload(batch.ids.data(), batch.ids.size_bytes())),
              batch.ids.size()};
  for (TensorView& field : fed_.fields) field.data = upload(field.data, field.bytes());
  copies_->record(*landed_);

  compute.wait(*landed_);
  compute.copy(resident_.data(), landing_.data(), bytes);
  compute.record(*vacated_);
  return fed_;
}

void Feeder::release_batch() {
  sums_.wait(*landed_);
}

void Feeder::reserve(std::size_t bytes, Stream& compute) {
  if (bytes <= resident_.bytes()) return;
  compute.record(*vacated_);
  sums_.wait(*vacated_);
  landing_ = {};
  resident_ = {};
  landing_ = device_.allocate(bytes);
  resident_ = device_.allocate(bytes);
}

}  // namespace lockstep
