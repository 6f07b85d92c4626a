#include "collectives/device_collectives.hpp"

#include <array>
#include <cstdlib>
#include <set>

#include "collectives/devices/polled_sums.hpp"
#include "collectives/devices/route.hpp"
#include "collectives/nccl/nccl_sums.hpp"
#include "collectives/vigil.hpp"

namespace lockstep::collectives {
namespace {

/// For a device whose memory is the host's, and whose streams have always finished.
class HostSums final : public DeviceCollectives {
 public:
  explicit HostSums(Communicator& communicator) : communicator_(communicator) {}

  std::string description() const override { return communicator_.description(); }
  bool capturable() const override { return false; }
  Buffer allocate(std::size_t bytes) override { return communicator_.allocate(bytes); }

  void start(Elements elements, const ReduceOptions& options, Stream& /*stream*/) override {
    const auto begin =
        options.scatter ? &Communicator::start_reduce_scatter : &Communicator::start_all_reduce;
    started_.push_back((communicator_.*begin)(elements, Reduction::sum, options.compression));
  }
  void start_gather(Elements elements, Stream& /*stream*/) override {
    started_.push_back(communicator_.start_all_gather(elements));
  }
  Range share(std::int64_t count) const override {
    return share_of(count, communicator_.rank(), communicator_.size());
  }
  void sum(Elements elements, Stream& /*stream*/) override { communicator_.all_reduce(elements); }
  void join(Stream& /*stream*/) override {
    Engine& engine = Communicator::Impl::of(communicator_);
    endings_.clear();
    for (const Request request : started_) endings_.push_back(engine.wait(request));
    started_.clear();
  }
  std::span<const Patience::Clock::time_point> endings() const override { return endings_; }
  void poll() override { communicator_.progress(); }
  void wait(Event& /*event*/) override {}
  void abandon() noexcept override {}

 private:
  Communicator& communicator_;
  std::vector<Request> started_;
  std::vector<Patience::Clock::time_point> endings_;
};

/// For a rank whose elements are their own sum.
class LoneSums final : public DeviceCollectives {
 public:
  LoneSums(Engine& engine, Device& device, bool capturable)
      : engine_(engine), device_(device), recordable_(capturable) {}

  std::string description() const override { return "no all-reduce"; }
  bool capturable() const override { return recordable_; }
  Buffer allocate(std::size_t bytes) override { return device_.allocate(bytes); }

  void start(Elements /*elements*/, const ReduceOptions& /*options*/, Stream& /*stream*/) override {
  }
  void start_gather(Elements /*elements*/, Stream& /*stream*/) override {}
  Range share(std::int64_t count) const override { return {0, count}; }
  void sum(Elements /*elements*/, Stream& /*stream*/) override {}
  void join(Stream& /*stream*/) override {}
  void poll() override {}
  void wait(Event& event) override {
    for (Vigil vigil(engine_); !event.done();) vigil.pause_for_device();
  }
  void abandon() noexcept override {}

 private:
  Engine& engine_;
  Device& device_;
  bool recordable_;
};

Circumstances survey(Communicator& communicator, const Device& device, bool shared) {
  Engine& engine = Communicator::Impl::of(communicator);
  Circumstances job{engine.options().collective, device.kind(), device.asynchronous(),
                    communicator.size(), shared};
  // CPUs beside GPUs must cut their sums as those do.
  std::array<std::int64_t, 2> counts{job.kind == DeviceKind::cuda ? 1 : 0,
                                     job.asynchronous ? 1 : 0};
  communicator.all_reduce(counts);
  if (counts[0] < job.ranks) job.kind = DeviceKind::cpu;
  job.asynchronous = counts[1] > 0;
  if (job.kind != DeviceKind::cuda) return job;

  const char* host_id = std::getenv("NCCL_HOSTID");  // NOLINT(concurrency-mt-unsafe)
  const std::vector<std::string> ids =
      communicator.all_gather_text(host_id != nullptr ? host_id : "");
  job.disguised = std::set(ids.begin(), ids.end()).size() == ids.size();

  std::array<std::int64_t, 1> reaches{engine.job().transport().reaches_gpus() ? 1 : 0};
  communicator.all_reduce(reaches, Reduction::min);
  job.reaches_gpus = reaches[0] == 1;
  return job;
}

}  // namespace

std::unique_ptr<DeviceCollectives> make_device_collectives(Communicator& communicator,
                                                           Device& device,
                                                           const DevicePlacement& placement,
                                                           std::vector<std::string>& notices) {
  switch (choose_route(survey(communicator, device, placement.shared), notices)) {
    case Route::host:
      return std::make_unique<HostSums>(communicator);
    case Route::lone:
      return std::make_unique<LoneSums>(Communicator::Impl::of(communicator), device, true);
    case Route::nccl:
      return make_nccl_sums(communicator, device);
    case Route::direct:
      return make_direct_sums(communicator, device);
    case Route::staged:
      break;
  }
  return make_staged_sums(communicator, device);
}

std::unique_ptr<DeviceCollectives> make_local_collectives(Communicator& communicator,
                                                          Device& device) {
  return std::make_unique<LoneSums>(Communicator::Impl::of(communicator), device, false);
}

}  // namespace lockstep::collectives
