#include <algorithm>
#include <set>
#include <vector>

#include <lockstep/train/strategy.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/agreement.hpp"
#include "train/backends.hpp"
#include "train/cores.hpp"
#include "train/fit/console.hpp"
#include "train/internals.hpp"
#include "train/timeline/timeline.hpp"

namespace lockstep {
namespace {

void join(Communicator& communicator, const StrategyOptions& options) {
  if (options.threads < 0) reject("expected 1 or more threads, found {}", options.threads);
  const CommunicatorOptions& shared = options.communicator;
  require_agreement(communicator, {{"the collective",
                                    fmt::format("number {}", static_cast<int>(shared.collective))},
                                   {"the timeout", fmt::format("{} ms", shared.timeout.count())}});
  communicator.configure(shared);
}

/// A thread advances collectives best, but only on a core that computes nothing. A rank with a GPU
/// computes on one core, whatever its thread count.
Progress choose_progress(int cores, int threads, const Device& device) {
  const int busy = device.kind() == DeviceKind::cpu ? threads : 1;
  return cores > busy ? Progress::thread : Progress::polling;
}

std::vector<RankInfo> gather_roster(Communicator& communicator,
                                    std::span<const Placement> placements, int threads,
                                    const Device& device) {
  std::vector<int> counts(communicator.size());
  counts[communicator.rank()] = threads;
  communicator.all_gather(counts);
  const bool is_gpu = device.kind() != DeviceKind::cpu;
  const auto devices = communicator.all_gather_text(device.description());
  const auto gpus = communicator.all_gather_text(is_gpu ? device.identity() : "");
  std::vector<RankInfo> roster;
  for (std::size_t rank = 0; rank < placements.size(); ++rank) {
    roster.push_back(
        {placements[rank].host, placements[rank].cores, counts[rank], devices[rank], gpus[rank]});
  }
  return roster;
}

std::string describe_job(std::span<const RankInfo> roster, const Backend& backend) {
  std::set<int> threads;
  std::set<std::string> devices;
  std::set<std::string> hosts;
  for (const RankInfo& rank : roster) {
    threads.insert(rank.threads);
    devices.insert(rank.device);
    hosts.insert(rank.host);
  }
  return fmt::format("{} on {}, {}{} a rank, device {}, collective {}",
                     plural(std::ssize(roster), "rank"), plural(std::ssize(hosts), "host"),
                     threads.size() == 1 ? "" : fmt::format("{} to ", *threads.begin()),
                     plural(*threads.rbegin(), "thread"),
                     format_list(std::vector(devices.begin(), devices.end())),
                     backend.sums->description());
}

}  // namespace

struct Strategy::Impl {
  Impl(Communicator& ranks, std::span<const Placement> placements, Backend opened, int count,
       std::FILE* output)
      : communicator(ranks),
        backend(std::move(opened)),
        threads(count),
        console(ranks.rank() == 0 && output != nullptr, output),
        roster(gather_roster(ranks, placements, threads, *backend.device)),
        description(describe_job(roster, backend)) {
    for (const std::string& notice : backend.notices) console.print(notice);
    for (const std::string& notice : ranks.take_notices()) console.print(notice);
    if (const auto warning = binding_warning(placements)) console.print(*warning);
  }

  /// Null if the caller keeps the communicator.
  std::unique_ptr<Communicator> kept;
  Communicator& communicator;
  Backend backend;
  int threads;
  Console console;
  Timeline timeline{communicator, backend.device->asynchronous()};
  std::vector<RankInfo> roster;
  std::string description;
};

Strategy::Strategy(Communicator& communicator, const StrategyOptions& options) {
  join(communicator, options);
  const std::vector<Placement> placements = gather_placements(communicator);
  const int cores = choose_threads(placements, static_cast<std::size_t>(communicator.rank()));
  const int threads = options.threads > 0 ? options.threads : cores;
  Backend backend = open_backend(communicator, options, threads);

  CommunicatorOptions settled = options.communicator;
  if (settled.progress == Progress::automatic && communicator.size() > 1) {
    settled.progress = choose_progress(cores, threads, *backend.device);
  }
  communicator.configure(settled);
  impl_ =
      std::make_unique<Impl>(communicator, placements, std::move(backend), threads, options.log);
}

Strategy::Strategy(Communicator&& communicator, const StrategyOptions& options) {
  auto kept = std::make_unique<Communicator>(std::move(communicator));
  impl_ = std::move(Strategy(*kept, options).impl_);
  impl_->kept = std::move(kept);
}

Strategy::Strategy(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Strategy::~Strategy() = default;

Communicator& Strategy::communicator() const {
  return impl_->communicator;
}

int Strategy::threads() const {
  return impl_->threads;
}

const std::string& Strategy::description() const {
  return impl_->description;
}

const std::vector<RankInfo>& Strategy::roster() const {
  return impl_->roster;
}

void Strategy::print(std::string_view line) const {
  impl_->console.print(line);
}

struct StrategyInternals {
  static Strategy::Impl& of(const Strategy& strategy) { return *strategy.impl_; }

  static Strategy make(Communicator& communicator, Backend backend, int threads) {
    return Strategy(std::make_unique<Strategy::Impl>(communicator, gather_placements(communicator),
                                                     std::move(backend), threads, stdout));
  }
};

const Backend& backend_of(const Strategy& strategy) {
  return StrategyInternals::of(strategy).backend;
}

Device& device_of(const Strategy& strategy) {
  return *backend_of(strategy).device;
}

Console& console_of(const Strategy& strategy) {
  return StrategyInternals::of(strategy).console;
}

Timeline& timeline_of(const Strategy& strategy) {
  return StrategyInternals::of(strategy).timeline;
}

Strategy make_strategy(Communicator& communicator, Backend backend, int threads) {
  return StrategyInternals::make(communicator, std::move(backend), threads);
}

}  // namespace lockstep
