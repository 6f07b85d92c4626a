// The all-reduces that the benchmark compares: Lockstep's on the host and on a GPU, and MPI's own.
#include "bench/allreduce/contestants.hpp"

#include <algorithm>
#include <set>

#include <mpi.h>

#include "collectives/device_collectives.hpp"
#include "collectives/mpi/mpi_transport.hpp"
#include "cuda/cuda_device.hpp"

namespace lockstep::bench {
namespace {

/// Lockstep's algorithms in the host's memory.
class HostAllReduce final : public Contestant {
 public:
  HostAllReduce(Communicator& world, const CommunicatorOptions& settings, const Options& options,
                std::shared_ptr<Buffer> memory)
      : world_(world), settings_(settings), options_(options), memory_(std::move(memory)) {}

  void take_turn() override { world_.configure(settings_); }
  std::byte* data() override { return memory_->data(); }
  void sum(std::int64_t count) override {
    world_.all_reduce({data(), count, options_.dtype}, Reduction::sum, options_.compression);
  }

 private:
  Communicator& world_;
  CommunicatorOptions settings_;
  const Options& options_;
  std::shared_ptr<Buffer> memory_;
};

/// MPI as its own users call it: blocking, and on ordinary memory.
class MpiAllReduce final : public Contestant {
 public:
  MpiAllReduce(DType dtype, std::size_t bytes)
      : type_(dtype == DType::f32   ? MPI_FLOAT
              : dtype == DType::f64 ? MPI_DOUBLE
              : dtype == DType::i32 ? MPI_INT32_T
              : dtype == DType::i64 ? MPI_INT64_T
                                    : MPI_UINT8_T),
        memory_(Buffer::host(bytes)) {}

  std::byte* data() override { return memory_.data(); }
  void sum(std::int64_t count) override {
    collectives::check_mpi(MPI_Allreduce(MPI_IN_PLACE, data(), static_cast<int>(count), type_,
                                         MPI_SUM, MPI_COMM_WORLD),
                           "MPI_Allreduce");
  }

 private:
  MPI_Datatype type_;
  Buffer memory_;
};

/// A route between GPUs, as the trainer takes it.
class DeviceAllReduce final : public Contestant {
 public:
  DeviceAllReduce(std::shared_ptr<Device> device, std::unique_ptr<DeviceCollectives> sums,
                  DType dtype, std::size_t bytes)
      : device_(std::move(device)),
        collectives_(std::move(sums)),
        dtype_(dtype),
        host_(device_->allocate_staging(bytes)),
        memory_(collectives_->allocate(bytes)) {}

  std::byte* data() override { return host_.data(); }
  void upload(std::size_t bytes) override {
    stream_->copy(memory_.data(), host_.data(), bytes);
    finish();
  }
  void download(std::size_t bytes) override {
    stream_->copy(host_.data(), memory_.data(), bytes);
    finish();
  }
  void sum(std::int64_t count) override {
    collectives_->start({memory_.data(), count, dtype_}, {}, *stream_);
    collectives_->join(*stream_);
    finish();
  }

 private:
  void finish() {
    stream_->record(*done_);
    collectives_->wait(*done_);
  }

  std::shared_ptr<Device> device_;
  std::unique_ptr<DeviceCollectives> collectives_;
  DType dtype_;
  Buffer host_;
  Buffer memory_;
  std::unique_ptr<Stream> stream_ = device_->make_stream();
  std::unique_ptr<Event> done_ = device_->make_event();
};

std::shared_ptr<Device> open_gpu(const Communicator& world) {
  const auto own = world.hosts().begin() + world.rank();
  return cuda::make_device(static_cast<int>(std::count(world.hosts().begin(), own, *own)),
                           Precision::fp32);
}

collectives::DevicePlacement placement_of(Communicator& world, const Device& gpu) {
  const auto all = world.all_gather_text(world.hosts()[world.rank()] + ' ' + gpu.identity());
  return {.shared = std::set(all.begin(), all.end()).size() < all.size()};
}

}  // namespace

std::vector<std::unique_ptr<Contestant>> make_contestants(Communicator& world,
                                                          const Options& options,
                                                          std::vector<std::string>& notices) {
  const auto bytes = static_cast<std::size_t>(std::ranges::max(options.bytes));
  const std::shared_ptr<Device> gpu = options.cuda ? open_gpu(world) : nullptr;
  const auto memory = std::make_shared<Buffer>();
  if (!gpu) *memory = options.ordinary_memory ? Buffer::host(bytes) : world.allocate(bytes);

  std::vector<std::unique_ptr<Contestant>> contestants;
  for (const Algorithm& algorithm : options.algorithms) {
    const CommunicatorOptions settings{.collective = algorithm.collective,
                                       .segment_bytes = options.segment_bytes};
    if (gpu) {
      world.configure(settings);
      auto sums =
          collectives::make_device_collectives(world, *gpu, placement_of(world, *gpu), notices);
      notices.push_back(algorithm.name + " is " + sums->description());
      contestants.push_back(
          std::make_unique<DeviceAllReduce>(gpu, std::move(sums), options.dtype, bytes));
    } else if (algorithm.collective == Collective::mpi) {
      contestants.push_back(std::make_unique<MpiAllReduce>(options.dtype, bytes));
    } else {
      contestants.push_back(std::make_unique<HostAllReduce>(world, settings, options, memory));
    }
  }
  return contestants;
}

}  // namespace lockstep::bench
