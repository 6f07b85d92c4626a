#include "app/doctor/cases.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <lockstep/core/spelling.hpp>

#include "app/commands.hpp"
#include "app/doctor/training.hpp"
#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::app::checks {
namespace {

using namespace std::chrono_literals;

/// A precision, and how far a step in it may lie from the reference's. docs/development.md has the
/// distances of correct back ends.
struct Bound {
  std::string_view name;
  Precision precision;
  double distance;
};

constexpr Bound fp32(double distance) {
  return {"fp32", Precision::fp32, distance};
}
constexpr Bound tf32(double distance) {
  return {"tf32", Precision::tf32, distance};
}
constexpr Bound bf16(double distance) {
  return {"bf16", Precision::bf16, distance};
}

/// Even in fp32, rounding now and then flips a ReLU, and with it a whole path of the gradient.
constexpr double with_relu = 0.02;
constexpr double smooth = 1e-3;
/// These two hold in fp32, on one rank or two.
constexpr double of_cnn = 0.003;
constexpr double of_resnet20 = 0.01;

class Table {
 public:
  /// `limit` is that of each case in the part.
  void begin_part(std::string_view name, std::chrono::seconds limit) {
    part_ = name;
    limit_ = limit;
  }

  void add(std::string_view name, decltype(Case::run) run, Start start = Start::alone,
           std::string_view route = {}) {
    cases_.push_back({fmt::format("{}/{}", part_, name), limit_, std::move(run), start, route});
  }

  /// Adds a training on one rank for each precision. The CPU is too slow a reference for a model
  /// that fills a GPU.
  void add(std::string_view name, Workload (*make)(), std::initializer_list<Bound> bounds) {
    for (const Bound& bound : bounds) {
      add(fmt::format("{}/{}", name, bound.name), [=](Communicator& rank, StrategyOptions options) {
        if (bound.precision == Precision::tf32 && options.device == DeviceKind::cpu)
          throw Skipped("needs a GPU");
        options.precision = bound.precision;
        const Workload workload = make();
        return check_training(rank, options, workload,
                              {bound.distance, workload.bytes_per_example > 0});
      });
    }
  }

  std::vector<Case> take() { return std::move(cases_); }

 private:
  std::vector<Case> cases_;
  std::string_view part_;
  std::chrono::seconds limit_{};
};

/// A way for two ranks to sum their gradients.
struct Route {
  std::string_view name;
  Collective collective;
  /// A word in the job's description of its collective.
  std::string_view transport;
  Start start;
  UpdateMode update = UpdateMode::replicated;
};

constexpr Route over_mpi{"mpi", Collective::mpi, "MPI", Start::two_ranks};
constexpr Route over_nccl{"nccl", Collective::nccl, "NCCL", Start::two_hosts};
constexpr Route ring_over_nccl{"ring", Collective::ring, "NCCL", Start::two_hosts};
constexpr Route sharded_over_nccl{"sharded-nccl", Collective::nccl, "NCCL", Start::two_hosts,
                                  UpdateMode::sharded};
constexpr Route sharded_over_mpi{"sharded-mpi", Collective::mpi, "MPI", Start::two_ranks,
                                 UpdateMode::sharded};
constexpr Route between_gpus{"two-gpus", Collective::automatic, "NCCL", Start::two_ranks};

/// A fallback to another transport would train just as well, and prove nothing.
std::string require_route(const Strategy& strategy, const Route& route) {
  const std::vector<RankInfo>& ranks = strategy.roster();
  if (ranks.size() == 1) reject("this case needs two ranks.\nStart it with mpirun -np 2.");
  if (route.collective == Collective::automatic && ranks[0].gpu == ranks[1].gpu)
    throw Skipped("needs two GPUs");
  const std::string& job = strategy.description();
  const std::string used = job.substr(job.find("collective "));
  if (!ranks[0].gpu.empty() && used.find(route.transport) == std::string::npos)
    fail("expected a collective over {}, found {}", route.transport, used);
  return used;
}

void add_two_ranks(Table& table, std::string_view name, Workload (*make)(), double bound,
                   std::initializer_list<Route> routes) {
  for (const Route& route : routes) {
    const auto run = [=](Communicator& ranks, StrategyOptions options) {
      if (route.transport == "NCCL" && options.device == DeviceKind::cpu)
        throw Skipped("needs a GPU");
      options.communicator.collective = route.collective;
      Workload workload = make();
      workload.options.update = route.update;
      std::string used;
      const auto inspect = [&](const Strategy& strategy) {
        used = require_route(strategy, route);
        return route.transport == "NCCL";
      };
      const std::string found =
          check_training(ranks, options, workload, {.distance = bound, .inspect = inspect});
      return fmt::format("{}, {}", found, used);
    };
    table.add(fmt::format("{}/{}", name, route.name), run, route.start, route.name);
  }
}

std::vector<Case> make_cases() {
  Table table;
  table.begin_part("host", 60s);
  table.add("device", open_the_device);
  // The next may have to read the libraries from a slow disk, or compile the kernels' PTX.
  table.begin_part("host", 120s);
  table.add("libraries", load_libraries);
  table.add("libnccl", load_nccl);
  table.add("loopback", find_loopback);
  table.add("mpirun", join_two_ranks, Start::two_ranks);

  table.begin_part("parity", 35s);
  table.add("mlp", mlp, {fp32(0.002), bf16(0.12), tf32(0.05)});
  table.add("cnn", cnn, {fp32(of_cnn), bf16(0.2), tf32(0.06)});
  table.add("gpt-nano", gpt_nano, {fp32(smooth), bf16(0.015), tf32(0.002)});
  table.add("resnet20", resnet20, {fp32(of_resnet20), bf16(0.2), tf32(0.07)});

  table.begin_part("large", 240s);
  table.add("resnet50", resnet50, {bf16(0.3)});
  table.add("gpt2", gpt2, {bf16(0.05)});

  // One model has several buckets, and one sums batch statistics in mid-step.
  table.begin_part("ranks", 45s);
  add_two_ranks(table, "cnn", cnn, of_cnn, {over_nccl, ring_over_nccl, over_mpi, between_gpus});
  add_two_ranks(table, "resnet20", resnet20, of_resnet20,
                {over_nccl, ring_over_nccl, over_mpi, between_gpus});
  add_two_ranks(table, "gpt-nano", gpt_nano, smooth, {sharded_over_nccl, sharded_over_mpi});

  table.begin_part("operations", 40s);
  table.add("primitives", primitives, {fp32(smooth), bf16(0.05)});
  table.add("attention", long_attention, {fp32(smooth), bf16(0.05)});
  table.add("masked-attention", masked_attention, {fp32(smooth), bf16(0.05)});
  table.add("llama-nano", llama_nano, {fp32(smooth), bf16(0.05)});
  table.add("nan", nan_in_an_image, {fp32(with_relu), bf16(0.2), tf32(0.07)});

  table.begin_part("imported", 100s);
  table.add("language", imported_language_model, {fp32(smooth), bf16(0.05)});
  table.add("layers", imported_layers, {fp32(with_relu), bf16(0.1)});
  return table.take();
}

}  // namespace

std::span<const Case> all_cases() {
  static const std::vector<Case> cases = make_cases();
  return cases;
}

std::vector<const Case*> select_cases(std::span<const std::string> words) {
  std::map<std::string, std::size_t> places;
  std::vector<std::string> parts;
  std::set<std::string> of_host;
  for (const Case& one : all_cases()) {
    for (std::size_t place = 0; const std::string& word : split_at('/', one.name)) {
      if (places.emplace(word, place).second && place == 0) parts.push_back(word);
      if (one.name.starts_with("host/")) of_host.insert(word);
      ++place;
    }
  }
  std::map<std::size_t, std::set<std::string>> wanted;
  for (const std::string& word : words) {
    if (word.find('/') != word.npos)
      reject("--only takes the words of a name.\nFor one case, give --case {}.", word);
    if (!places.contains(word)) {
      reject("--only: no case has \"{}\" in its name.\nGive models, precisions or the parts {}.",
             word, format_list(parts, parts.size()));
    }
    wanted[places.at(word)].insert(word);
  }
  // The part "host" has no models or precisions. Where it is named, those do not narrow it.
  auto wanted_of_host = wanted;
  if (std::ranges::count(words, "host") > 0) {
    std::erase_if(wanted_of_host, [&](const auto& entry) {
      return std::ranges::none_of(entry.second, [&](auto& word) { return of_host.contains(word); });
    });
  }
  const auto is_wanted = [&](const Case& one) {
    const std::vector<std::string> own = split_at('/', one.name);
    return std::ranges::all_of(own[0] == "host" ? wanted_of_host : wanted, [&](const auto& entry) {
      return entry.first < own.size() && entry.second.contains(own[entry.first]);
    });
  };
  if (std::ranges::none_of(all_cases(), is_wanted)) {
    reject("--only: no case has {} together in its name.\nLeave one of them out.",
           format_list(words, words.size()));
  }
  std::vector<const Case*> selected;
  for (const Case& one : all_cases()) {
    if (selected.size() < 2 || is_wanted(one)) selected.push_back(&one);
  }
  return selected;
}

void run_case(Communicator& communicator, std::string_view name, const StrategyOptions& options) {
  const auto found = std::ranges::find(all_cases(), name, &Case::name);
  if (found == all_cases().end()) {
    const std::optional<std::string> meant = closest(name, names_of(all_cases()));
    reject("--case: there is no case \"{}\".\n{}", name,
           meant ? fmt::format("Did you mean {}?", *meant) : "The report of --full names them.");
  }
  std::string verdict;
  try {
    verdict = std::string(passed_mark) + found->run(communicator, options);
  } catch (const Skipped& reason) {
    verdict = std::string(skipped_mark) + reason.what();
  }
  if (communicator.rank() == 0) print_result(verdict + '\n');
}

}  // namespace lockstep::app::checks
