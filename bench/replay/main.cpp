// bench_replay is bench/simulate's simulator. It reads a cluster and a plan as JSON from its
// standard input, and prints when the last rank passed each of the plan's marks.
#include <exception>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>
#include <sys/prctl.h>

#include "bench/replay/cluster.hpp"
#include "core/fail.hpp"

namespace lockstep::replay {
namespace {

using collectives::Kind;
using Json = nlohmann::json;

Cluster read_cluster(const Json& job) {
  return {.ranks = job.at("ranks"),
          .ranks_per_host = job.at("ranks_per_host"),
          .spines = job.at("spines"),
          .link_rate = job.at("link_rate"),
          .latency = job.at("latency"),
          .message_cost = job.at("message_cost"),
          .core_rate = job.at("core_rate"),
          .spare_core = job.at("spare_core")};
}

std::vector<Action> read_plan(const Json& job) {
  const std::map<std::string, Collective> algorithms{{"auto", Collective::automatic},
                                                     {"ring", Collective::ring},
                                                     {"shared", Collective::shared},
                                                     {"mpi", Collective::mpi}};
  const std::map<std::string, Kind> kinds{{"all_reduce", Kind::all_reduce},
                                          {"reduce_scatter", Kind::reduce_scatter},
                                          {"all_gather", Kind::all_gather}};
  std::vector<Action> plan;
  for (std::uint64_t started = 0; const Json& line : job.at("plan")) {
    const std::string action = line.at("action");
    if (action == "compute") {
      plan.push_back({Action::Kind::compute, line.at("ms").get<double>() / 1e3});
    } else if (action == "start") {
      const collectives::Call call{
          .sequence = ++started,
          .count = ceil_div(line.at("bytes").get<std::int64_t>(), sizeof(float)),
          .segment_bytes = job.at("segment_bytes"),
          .kind = kinds.at(line.at("kind")),
          .dtype = DType::f32,
          .compression = line.at("packed") ? Compression::bf16 : Compression::none,
          .algorithm = algorithms.at(job.at("collective"))};
      plan.push_back({.kind = Action::Kind::start, .call = call});
    } else if (action == "wait") {
      const std::uint64_t sequence = line.at("number").get<std::uint64_t>() + 1;
      plan.push_back({.kind = Action::Kind::wait, .call = {.sequence = sequence}});
    } else if (action == "mark") {
      plan.push_back({Action::Kind::mark});
    } else {
      fail("a plan has no action \"{}\".", action);
    }
  }
  return plan;
}

void run() {
  // Every rank's buffers are mapped but hardly touched, and huge pages would make them real. Where
  // this is refused, the replay only takes more memory.
  static_cast<void>(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
  const Json job = Json::parse(std::cin);
  const Outcome outcome = simulate(read_cluster(job), read_plan(job));
  std::cout << Json{{"marks", outcome.marks}, {"messages", outcome.messages}} << '\n';
}

}  // namespace
}  // namespace lockstep::replay

int main() {
  try {
    lockstep::replay::run();
  } catch (const std::exception& error) {
    std::cerr << "bench_replay: " << error.what() << '\n';
    return 1;
  }
}
