#include "collectives/device_collectives.hpp"

#include <array>
#include <cstdlib>
#include <set>

#include "collectives/devices/routes.hpp"
#include "collectives/devices/streams.hpp"
#include "core/fail.hpp"

namespace lockstep::collectives {
namespace {

/// For the CPU, whose streams run each kernel at once, so that the communicator does all the work.
class HostCollectives final : public DeviceCollectives {
 public:
  explicit HostCollectives(Communicator& communicator) : communicator_(communicator) {}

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
  void all_reduce(Elements elements, Stream& /*stream*/) override {
    communicator_.all_reduce(elements);
  }
  void join(Stream& /*stream*/) override {
    Engine& engine = Communicator::Impl::of(communicator_);
    endings_.clear();
    for (const Request request : started_) endings_.push_back(engine.wait(request));
    started_.clear();
  }
  std::span<const Backoff::Clock::time_point> endings() const override { return endings_; }
  void poll() override { communicator_.progress(); }
  void wait(Event& /*event*/) override {}
  void abandon() noexcept override {}

 private:
  Communicator& communicator_;
  std::vector<Request> started_;
  std::vector<Backoff::Clock::time_point> endings_;
};

/// For a rank that reduces with no other, so that every collective does nothing. Those that it
/// has started on the communicator itself still advance.
class LocalCollectives final : public DeviceCollectives {
 public:
  LocalCollectives(Engine& engine, Device& device, bool capturable)
      : engine_(engine), device_(device), capturable_(capturable) {}

  std::string description() const override { return "no all-reduce"; }
  bool capturable() const override { return capturable_; }
  Buffer allocate(std::size_t bytes) override { return device_.allocate(bytes); }

  void start(Elements /*elements*/, const ReduceOptions& /*options*/, Stream& /*stream*/) override {
  }
  void start_gather(Elements /*elements*/, Stream& /*stream*/) override {}
  Range share(std::int64_t count) const override { return {0, count}; }
  void all_reduce(Elements /*elements*/, Stream& /*stream*/) override {}
  void join(Stream& /*stream*/) override {}
  void poll() override { engine_.progress(); }
  void wait(Event& event) override {
    for (DeviceWait waiter(engine_); !event.done();) {
      engine_.progress() ? waiter.reset() : waiter.pause_for_device();
    }
  }
  void abandon() noexcept override {}

 private:
  Engine& engine_;
  Device& device_;
  bool capturable_;
};

RouteInputs gather_route_inputs(Communicator& communicator, const Device& device, bool shared) {
  Engine& engine = Communicator::Impl::of(communicator);
  RouteInputs job{engine.options().collective, device.kind(), device.asynchronous(),
                  communicator.size(), shared};
  // In a job that mixes CPUs and GPUs, all ranks must take one route, or their messages differ.
  std::array<std::int64_t, 2> counts{job.kind == DeviceKind::cuda ? 1 : 0,
                                     job.asynchronous ? 1 : 0};
  communicator.all_reduce(counts);
  if (counts[0] < job.ranks) job.kind = DeviceKind::cpu;
  job.asynchronous = counts[1] > 0;
  if (job.kind != DeviceKind::cuda) return job;

  const char* host_id = std::getenv("NCCL_HOSTID");  // NOLINT(concurrency-mt-unsafe)
  const std::vector<std::string> ids =
      communicator.all_gather_text(host_id != nullptr ? host_id : "");
  job.distinct_host_ids = std::set(ids.begin(), ids.end()).size() == ids.size();

  std::array<std::int64_t, 1> reaches{engine.job().transport().reaches_gpus() ? 1 : 0};
  communicator.all_reduce(reaches, Reduction::min);
  job.reaches_gpus = reaches[0] == 1;
  return job;
}

}  // namespace

Route choose_route(const RouteInputs& job, std::vector<std::string>& notices) {
  const bool gpus = job.kind == DeviceKind::cuda;
  if (job.collective == Collective::nccl && !gpus) {
    reject(
        "NCCL needs GPUs, and this job runs on CPUs.\n"
        "Use `CommunicatorOptions::collective = Collective::automatic`, or "
        "`StrategyOptions::device = DeviceKind::cuda`.");
  }
  if (!job.asynchronous) return Route::host;
  if (job.ranks == 1) return Route::local;
  if (!gpus) return Route::staged;

  // A job uses NCCL or CUDA-aware MPI, since the two can deadlock if they move data at once.
  const Route over_mpi = job.reaches_gpus ? Route::direct : Route::staged;
  if (job.collective == Collective::mpi) return over_mpi;
  if (!job.shared || (job.distinct_host_ids && job.collective != Collective::automatic))
    return Route::nccl;
  if (job.collective == Collective::nccl) {
    reject(
        "NCCL needs a GPU for each rank, and some ranks share one.\n"
        "Start no more ranks on a host than it has GPUs, or use "
        "`CommunicatorOptions::collective = Collective::automatic`.");
  }
  notices.emplace_back(
      "some ranks share a GPU, so gradients go over MPI and not NCCL. One rank for each GPU is "
      "faster");
  return over_mpi;
}

std::unique_ptr<DeviceCollectives> make_device_collectives(Communicator& communicator,
                                                           Device& device,
                                                           const DevicePlacement& placement,
                                                           std::vector<std::string>& notices) {
  switch (choose_route(gather_route_inputs(communicator, device, placement.shared), notices)) {
    case Route::host:
      return std::make_unique<HostCollectives>(communicator);
    case Route::local:
      return std::make_unique<LocalCollectives>(Communicator::Impl::of(communicator), device, true);
    case Route::nccl:
      return make_nccl_collectives(communicator, device);
    case Route::direct:
      return make_direct_collectives(communicator, device);
    case Route::staged:
      break;
  }
  return make_staged_collectives(communicator, device);
}

std::unique_ptr<DeviceCollectives> make_local_collectives(Communicator& communicator,
                                                          Device& device) {
  return std::make_unique<LocalCollectives>(Communicator::Impl::of(communicator), device, false);
}

}  // namespace lockstep::collectives
