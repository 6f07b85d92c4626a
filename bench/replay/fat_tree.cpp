// SimGrid runs here without actors, on callbacks alone, since a thousand ranks send millions of
// messages in a step, and each would cost several switches between stacks.
#include "bench/replay/fat_tree.hpp"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <simgrid/kernel/Timer.hpp>
#include <simgrid/s4u.hpp>

namespace lockstep::replay {

namespace s4u = simgrid::s4u;

struct FatTree::Impl {
  struct Flow {
    s4u::CommPtr comm;
    std::function<void()> done;
  };

  s4u::Engine engine{"bench_replay"};
  std::vector<s4u::Host*> hosts;
  std::unordered_map<const s4u::Activity*, Flow> flows;
  /// Flows that have ended. They are freed later, since SimGrid still uses one that it reports.
  std::vector<Flow> ended;
};

FatTree::FatTree(int hosts, int spines, double bytes_per_second) : impl_(std::make_unique<Impl>()) {
  // The default model has factors that were fitted to TCP on wide-area links. This one has none.
  xbt_log_control_set("root.threshold:warning");
  s4u::Engine::set_config("network/model:CM02");
  s4u::Engine::set_config("network/crosstraffic:0");

  const auto add_host = [&](s4u::NetZone* zone, const std::vector<unsigned long>& /*place*/,
                            unsigned long number) {
    s4u::Host* host = zone->create_host("host" + std::to_string(number), 1.0)->seal();
    impl_->hosts.push_back(host);
    return std::pair(host->get_netpoint(), nullptr);
  };
  const auto leaves = static_cast<unsigned>((hosts + hosts_per_leaf - 1) / hosts_per_leaf);
  const s4u::FatTreeParams shape(2, {hosts_per_leaf, leaves}, {1, static_cast<unsigned>(spines)},
                                 {1, 1});
  s4u::create_fatTree_zone("cluster", nullptr, shape, s4u::ClusterCallbacks(add_host),
                           bytes_per_second, /*latency=*/0, s4u::Link::SharingPolicy::SPLITDUPLEX)
      ->seal();
  impl_->engine.seal_platform();

  s4u::Activity::on_completion_cb([this](const s4u::Activity& activity) {
    auto flow = impl_->flows.extract(&activity);
    if (flow.empty()) return;
    impl_->ended.push_back(std::move(flow.mapped()));
    if (impl_->ended.size() > 1) return;
    at(now(), [this] {
      for (const Impl::Flow& one : std::exchange(impl_->ended, {})) one.done();
    });
  });
}

FatTree::~FatTree() = default;

double FatTree::now() const {
  return s4u::Engine::get_clock();
}

void FatTree::at(double time, std::function<void()> action) {
  simgrid::kernel::timer::Timer::set(std::max(time, now()), std::move(action));
}

void FatTree::move(int from, int to, std::uint64_t bytes, std::function<void()> done) {
  s4u::CommPtr comm = s4u::Comm::sendto_async(impl_->hosts.at(from), impl_->hosts.at(to), bytes);
  const s4u::Activity* key = comm.get();
  impl_->flows.emplace(key, Impl::Flow{std::move(comm), std::move(done)});
}

void FatTree::run() {
  impl_->engine.run();
}

}  // namespace lockstep::replay
