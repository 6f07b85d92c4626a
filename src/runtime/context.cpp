#include "runtime/context.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "collectives/engine.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"
#include "runtime/backends.hpp"
#include "runtime/settings.hpp"

namespace lockstep {
namespace {

void check_strategy(Communicator& communicator, const StrategyOptions& options) {
  constexpr std::array collectives{"auto", "ring", "shared", "mpi", "nccl"};
  SettingsTable table;
  table.add("threads", "`StrategyOptions::threads`", options.threads,
            {.least = 0, .per_rank = true});
  table.add("precision", "`StrategyOptions::precision`", name_of(options.precision));
  table.add("same_kernels", "`StrategyOptions::same_kernels`", options.same_kernels);
  table.add("collective", "`CommunicatorOptions::collective`",
            name_in(collectives, options.communicator.collective));
  table.add("timeout", "`CommunicatorOptions::timeout`",
            fmt::format("{} ms", options.communicator.timeout.count()));
  table.add("heartbeat_timeout", "`CommunicatorOptions::heartbeat_timeout`",
            fmt::format("{} ms", options.communicator.heartbeat_timeout.count()));
  table.require_agreement(communicator);
}

/// A thread advances collectives best, but only on a core that computes nothing. A rank with a GPU
/// computes on one core, whatever its thread count.
Progress choose_progress(int cores, int threads, const Device& device) {
  const int busy = device.kind() == DeviceKind::cpu ? threads : 1;
  return cores > busy ? Progress::thread : Progress::polling;
}

std::string describe_job(std::span<const RankInfo> roster, const DeviceCollectives& collectives) {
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
                     collectives.description());
}

/// Returns the end of the job's description, and prints the first warning about a rank's fabric.
std::string describe_fabric(Context& context) {
  Communicator& communicator = context.communicator;
  const collectives::Engine& engine = Communicator::Impl::of(communicator);
  if (engine.one_host()) return "";
  if (const auto warning = first_message(communicator, engine.fabric().warning)) {
    context.print(
        fmt::format("warning: on {}, {}", communicator.hosts()[warning->rank], warning->text));
  }
  const std::vector<std::string> by_rank = communicator.all_gather_text(engine.fabric().name);
  std::set names(by_rank.begin(), by_rank.end());
  names.erase("");
  return names.empty() ? "" : ", fabric " + format_list(std::vector(names.begin(), names.end()));
}

std::unique_ptr<Context> open_context(Communicator& communicator, const StrategyOptions& options) {
  check_strategy(communicator, options);
  CommunicatorOptions chosen = options.communicator;
  communicator.configure(chosen);
  const std::vector<Placement> placements = gather_placements(communicator);
  const int cores = choose_threads(placements, communicator.rank());
  const int threads = options.threads > 0 ? options.threads : cores;

  std::vector<std::string> notices;
  std::unique_ptr<Device> device = choose_device(communicator, options, threads, notices);
  auto context =
      std::make_unique<Context>(communicator, placements, std::move(device), threads, options.log);
  context->would_gain_from_bf16 = would_gain_from_bf16(communicator, *context->device);
  if (chosen.progress == Progress::automatic && communicator.size() > 1) {
    chosen.progress = choose_progress(cores, threads, *context->device);
    communicator.configure(chosen);
  }
  for (const std::string& notice : notices) context->print(notice);
  for (const std::string& notice : communicator.take_notices()) context->print(notice);
  if (const auto warning = binding_warning(placements)) context->print(*warning);
  return context;
}

}  // namespace

Context::Context(Communicator& ranks, std::span<const Placement> placements,
                 std::unique_ptr<Device> opened, int compute_threads, std::FILE* log)
    : communicator(ranks),
      threads(compute_threads),
      device(std::move(opened)),
      console(ranks.rank() == 0 ? log : nullptr),
      timeline(ranks, device->asynchronous()) {
  const std::string arithmetic = ranks.size() > 1 ? arithmetic_of(*device) : "";
  Packer own;
  own.put(threads).put(device->description()).put(device->identity()).put(arithmetic);
  own.put(device->kind()).put(device->asynchronous());

  std::multiset<std::pair<std::string, std::string>> devices;
  bool any_shared = false;
  for (const std::string& bytes : ranks.all_gather_text(own.take())) {
    Unpacker theirs(bytes);
    const Placement& placement = placements[roster.size()];
    RankInfo& rank = roster.emplace_back(RankInfo{placement.host, placement.cores});
    rank.threads = theirs.get<int>();
    rank.device = theirs.text();
    const std::string identity(theirs.text());
    same_arithmetic &= theirs.text() == arithmetic;
    if (theirs.get<DeviceKind>() != DeviceKind::cpu) rank.gpu = identity;
    asynchronous_ranks += theirs.get<bool>() ? 1 : 0;
    any_shared |= devices.contains({rank.host, identity});
    devices.emplace(rank.host, identity);
  }
  ranks_on_device = static_cast<int>(devices.count({roster[rank()].host, device->identity()}));

  std::vector<std::string> notices;
  collectives = collectives::make_device_collectives(ranks, *device, {any_shared}, notices);
  for (const std::string& notice : notices) print(notice);
  description = describe_job(roster, *collectives) + describe_fabric(*this);
}

Strategy::Strategy(Communicator& communicator, const StrategyOptions& options)
    : context_(open_context(communicator, options)) {}

Strategy::Strategy(Communicator&& communicator, const StrategyOptions& options)
    : kept_(std::make_unique<Communicator>(std::move(communicator))),
      context_(open_context(*kept_, options)) {}

Strategy::Strategy(std::unique_ptr<Context> context) : context_(std::move(context)) {}

Strategy::~Strategy() = default;

Communicator& Strategy::communicator() const {
  return context_->communicator;
}

int Strategy::threads() const {
  return context_->threads;
}

const std::string& Strategy::description() const {
  return context_->description;
}

const std::vector<RankInfo>& Strategy::roster() const {
  return context_->roster;
}

void Strategy::print(std::string_view line) const {
  context_->print(line);
}

}  // namespace lockstep
