// The command `doctor`: where the ranks run, how fast they communicate, and what is wrong with the
// launch. The folder doctor/ has --full and --case.
#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <set>
#include <span>

#include <fmt/core.h>

#include "app/commands.hpp"
#include "app/doctor/full.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::app {
namespace {

using Clock = std::chrono::steady_clock;

/// Formats a list of cores as ranges, such as "0-3,8".
std::string format_cores(std::span<const int> cores) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < cores.size(); first = ++last) {
    while (last + 1 < cores.size() && cores[last + 1] == cores[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? "," : "", cores[first]);
    if (last > first) text += fmt::format("-{}", cores[last]);
  }
  return text;
}

void print_roster(const Strategy& strategy) {
  std::size_t host_width = 4;
  std::size_t cores_width = 5;
  for (const RankInfo& rank : strategy.roster()) {
    host_width = std::max(host_width, rank.host.size());
    cores_width = std::max(cores_width, format_cores(rank.cores).size());
  }
  const auto row = [&](std::string_view rank, std::string_view host, std::string_view cores,
                       std::string_view threads, std::string_view device) {
    strategy.print(fmt::format("{:>4}  {:<{}}  {:<{}}  {:>7}  {}", rank, host, host_width, cores,
                               cores_width, threads, device));
  };
  row("rank", "host", "cores", "threads", "device");
  for (int number = 0; const RankInfo& rank : strategy.roster()) {
    row(std::to_string(number++), rank.host, format_cores(rank.cores), std::to_string(rank.threads),
        rank.device + (rank.gpu.empty() ? ", no GPU" : ", " + rank.gpu));
  }
}

/// Finds what would slow a job down, beyond what every run warns of.
std::vector<std::string> find_faults(std::span<const RankInfo> roster) {
  struct Host {
    std::set<int> cores;
    int threads = 0;
  };
  std::map<std::string, Host> hosts;
  for (const RankInfo& rank : roster) {
    hosts[rank.host].cores.insert(rank.cores.begin(), rank.cores.end());
    hosts[rank.host].threads += rank.threads;
  }
  std::vector<std::string> faults;
  for (const auto& [name, host] : hosts) {
    if (host.threads <= std::ssize(host.cores)) continue;
    faults.push_back(
        fmt::format("{} runs {} compute threads on {}. Start fewer ranks or --threads there", name,
                    host.threads, plural(std::ssize(host.cores), "core")));
  }
  const auto [fewest, most] = std::ranges::minmax_element(roster, {}, &RankInfo::threads);
  if (fewest->threads < most->threads && fewest->gpu.empty()) {
    faults.push_back(fmt::format(
        "rank {} has {} threads and rank {} only {}, and the slowest sets the pace. "
        "Give all ranks equally many cores",
        most - roster.begin(), most->threads, fewest - roster.begin(), fewest->threads));
  }
  return faults;
}

/// Returns the slowest rank's median time for an all-reduce, in seconds. It checks the result too.
double time_all_reduce(Communicator& communicator, std::span<float> elements) {
  constexpr double time_to_spend = 0.1;
  constexpr std::size_t most_repeats = 200;
  std::vector<double> times;
  for (std::array spent{0.0};
       times.size() < 3 || (spent[0] < time_to_spend && times.size() < most_repeats);) {
    std::ranges::fill(elements, 1.0F);
    communicator.barrier();
    const Clock::time_point start = Clock::now();
    communicator.all_reduce(elements);
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    spent[0] += times.back();
    communicator.all_reduce(spent, Reduction::max);
  }
  if (std::ranges::count(elements, static_cast<float>(communicator.size())) !=
      std::ssize(elements)) {
    fail("a sum over the ranks came out wrong.\nCheck this host's memory and its MPI.");
  }
  std::ranges::sort(times);
  std::array median{times[times.size() / 2]};
  communicator.all_reduce(median, Reduction::max);
  return median[0];
}

void measure_links(const Strategy& strategy) {
  Communicator& communicator = strategy.communicator();
  constexpr std::size_t largest = 16 << 20;
  const Buffer memory = communicator.allocate(largest);
  const auto time = [&](std::size_t bytes) {
    return time_all_reduce(communicator, {memory.as<float>(), bytes / sizeof(float)});
  };
  for (const std::string& notice : communicator.take_notices()) strategy.print(notice);
  strategy.print(fmt::format("latency    {:.1f} us for a sum of one number", 1e6 * time(4)));

  // The message grows only while it is quick to send, since a slow link shows its rate with few
  // bytes.
  std::size_t bytes = largest / 64;
  double seconds = time(bytes);
  while (bytes < largest && seconds < 0.1) seconds = time(bytes *= 4);
  const double on_each_link = 2.0 * static_cast<double>(bytes) * (1 - 1.0 / strategy.ranks());
  const double rate = on_each_link / seconds / 1e9;
  strategy.print(fmt::format(
      "bandwidth  {:.3g} GB/s ({:.3g} Gbit/s) on the bus: {:.3g} ms for a sum of {:g} MiB", rate,
      8 * rate, 1e3 * seconds, static_cast<double>(bytes) / (1 << 20)));
  if (!strategy.roster().front().gpu.empty()) {
    strategy.print("These are for the hosts' memory. bench_allreduce --device cuda times GPUs.");
  }
}

}  // namespace

void doctor(Communicator& communicator, const CommandLine& line) {
  if (line.options.get<bool>("full")) {
    reject("--full starts its own jobs.\nRun {} doctor --full by itself, without mpirun.",
           line.program.name);
  }
  for (const char* name : {"only", "to"}) {
    if (line.options.has(name)) reject("--{} has no effect without --full.\nAdd that.", name);
  }
  if (line.options.has("case")) return checks::run_one_case(communicator, line);

  const Strategy strategy(communicator, strategy_options(settings_with_defaults(line.options)));
  strategy.print(strategy.description() + '\n');
  print_roster(strategy);
  strategy.print("");
  for (const std::string& fault : find_faults(strategy.roster()))
    strategy.print("warning: " + fault);
  if (strategy.ranks() > 1) return measure_links(strategy);
  strategy.print("A lone rank has no link to measure. Start doctor as you start your job.");
}

}  // namespace lockstep::app
