// Times all-reduce algorithms side by side, and checks their results.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <optional>
#include <set>

#include <fmt/core.h>

#include "bench/allreduce/contestants.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Small whole numbers that differ by rank and position, and whose sums every type holds exactly.
class Pattern {
 public:
  /// The sum of the inputs of these ranks, out of `all`.
  Pattern(Range ranks, int all, DType dtype) : element_(size_of(dtype)), tile_(period * element_) {
    // At most 32 ranks add to one element, which keeps its sum below 128.
    const std::int64_t stride = (all + 31) / 32;
    std::vector<std::int32_t> sums(period);
    for (std::int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      for (std::int64_t at = rank % stride; at < period; at += stride) {
        const auto key = static_cast<std::uint32_t>((at + 1) * (at + 2 * rank + 7));
        sums[at] += 1 + static_cast<std::int32_t>((key * 0x9E3779B1U >> 16U) % 3);
      }
    }
    convert(sums.data(), DType::i32, tile_.data(), dtype, period);
  }

  void fill(std::byte* data, std::size_t bytes) const {
    for (std::size_t at = 0; at < bytes; at += tile_.size()) {
      std::memcpy(data + at, tile_.data(), std::min(tile_.size(), bytes - at));
    }
  }

  std::int64_t count_wrong(const std::byte* data, std::size_t bytes) const {
    std::int64_t wrong = 0;
    for (std::size_t at = 0; at < bytes; at += tile_.size()) {
      const std::size_t length = std::min(tile_.size(), bytes - at);
      if (std::memcmp(data + at, tile_.data(), length) == 0) continue;
      for (std::size_t within = 0; within < length; within += element_) {
        wrong += std::memcmp(data + at + within, &tile_[within], element_) != 0 ? 1 : 0;
      }
    }
    return wrong;
  }

 private:
  /// A prime, so that a segment in the wrong place shows.
  static constexpr std::int64_t period = 1021;
  std::size_t element_;
  std::vector<std::byte> tile_;
};

struct Result {
  std::string algorithm;
  std::int64_t bytes = 0;
  double seconds = 0;
  std::int64_t wrong = 0;
};

/// Checks and times all algorithms at one size. They take turns, so that noise affects all alike.
class Comparison {
 public:
  Comparison(Communicator& world, const Options& options, std::int64_t bytes)
      : world_(world),
        options_(options),
        bytes_(static_cast<std::size_t>(bytes)),
        count_(bytes / static_cast<std::int64_t>(size_of(options.dtype))),
        input_({world.rank(), world.rank() + 1}, world.size(), options.dtype),
        output_({0, world.size()}, world.size(), options.dtype) {}

  std::vector<Result> run(std::span<const std::unique_ptr<Contestant>> contestants) {
    std::vector<Result> results;
    std::vector<std::int64_t> calls;
    for (const auto& contestant : contestants) {
      contestant->take_turn();
      results.push_back({options_.algorithms[results.size()].name,
                         static_cast<std::int64_t>(bytes_), 0, check(*contestant)});
      calls.push_back(warm_up(*contestant));
    }
    std::vector<std::vector<double>> times(contestants.size());
    for (std::int64_t round = 0; round < options_.rounds; ++round) {
      for (std::size_t turn = 0; turn < contestants.size(); ++turn) {
        // Each round starts with another, so that none always follows the same one.
        const std::size_t who = (turn + static_cast<std::size_t>(round)) % contestants.size();
        contestants[who]->take_turn();
        times[who].push_back(time(*contestants[who], calls[who]));
      }
    }
    for (std::size_t who = 0; who < contestants.size(); ++who) {
      contestants[who]->take_turn();
      results[who].wrong = std::max(results[who].wrong, check(*contestants[who]));
      std::ranges::sort(times[who]);
      results[who].seconds = times[who][times[who].size() / 2];
    }
    return results;
  }

 private:
  void fill(Contestant& contestant) {
    input_.fill(contestant.data(), bytes_);
    contestant.upload(bytes_);
  }

  /// How many elements one all-reduce gets wrong, on all ranks together.
  std::int64_t check(Contestant& contestant) {
    fill(contestant);
    contestant.sum(count_);
    contestant.download(bytes_);
    std::array wrong{output_.count_wrong(contestant.data(), bytes_)};
    world_.all_reduce(wrong);
    return wrong[0];
  }

  /// Returns how many all-reduces fill a turn.
  std::int64_t warm_up(Contestant& contestant) {
    const double turn = Seconds(options_.turn).count();
    for (std::int64_t calls = 1;; calls *= 4) {
      const double each = time(contestant, calls);
      if (each * static_cast<double>(calls) > turn / 4) {
        return std::max<std::int64_t>(1, static_cast<std::int64_t>(turn / each));
      }
    }
  }

  /// Returns the mean time of one all-reduce on the slowest rank.
  double time(Contestant& contestant, std::int64_t calls) {
    const std::int64_t in_a_row = options_.refill ? 1 : calls;
    Seconds total{};
    for (std::int64_t done = 0; done < calls; done += in_a_row) {
      fill(contestant);
      world_.barrier();
      const Clock::time_point start = Clock::now();
      for (std::int64_t call = 0; call < in_a_row; ++call) contestant.sum(count_);
      total += Clock::now() - start;
    }
    std::array mean{total.count() / static_cast<double>(calls)};
    world_.all_reduce(mean, Reduction::max);
    return mean[0];
  }

  Communicator& world_;
  const Options& options_;
  std::size_t bytes_;
  std::int64_t count_;
  Pattern input_;
  Pattern output_;
};

/// A row of the table, or an object of the list.
std::string format_result(const Result& result, int ranks, bool json) {
  const double algbw = static_cast<double>(result.bytes) / result.seconds / 1e9;
  // The bus bandwidth is what each link carries in a ring, so it compares with the link's rate.
  const double busbw = algbw * 2 * (ranks - 1) / ranks;
  if (json) {
    return fmt::format(
        R"({{"bytes": {}, "algorithm": "{}", "time_us": {:.3f}, "busbw_gb_s": {:.6g}, "wrong": {}}})",
        result.bytes, result.algorithm, result.seconds * 1e6, busbw, result.wrong);
  }
  return fmt::format("{:>12}  {:<9} {:>12.2f} {:>12.4f} {:>12.4f} {:>7}\n", result.bytes,
                     result.algorithm, result.seconds * 1e6, algbw, busbw, result.wrong);
}

void benchmark(Communicator& world, const Options& options) {
  const auto print = [&](std::string_view text, std::FILE* to = stdout) {
    if (world.rank() != 0) return;
    fmt::print(to, "{}", text);
    if (std::fflush(to) != 0) fail("cannot write the results: {}", describe_errno());
  };
  if (options.help) return print(usage);

  std::vector<std::string> notices;
  const auto contestants = make_contestants(world, options, notices);
  const std::set hosts(world.hosts().begin(), world.hosts().end());
  if (!options.json) {
    print(fmt::format(
        "# {} on {}, {} in {} memory\n#{:>11}  {:<9} {:>12} {:>12} {:>12} {:>7}\n",
        plural(world.size(), "rank"), plural(std::ssize(hosts), "host"), to_string(options.dtype),
        options.cuda              ? "GPU"
        : options.ordinary_memory ? "ordinary"
                                  : "the communicator's",
        "size (B)", "algorithm", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong"));
  }
  std::string list;
  std::int64_t wrong = 0;
  for (const std::int64_t bytes : options.bytes) {
    for (const Result& result : Comparison(world, options, bytes).run(contestants)) {
      const std::string row = format_result(result, world.size(), options.json);
      list += (list.empty() ? "[" : ",\n ") + row;
      if (!options.json) print(row);
      wrong += result.wrong;
    }
  }
  if (options.json) print(list + "]\n");
  for (const std::string& notice : world.take_notices()) notices.push_back(notice);
  for (const std::string& notice : notices) print("# " + notice + '\n', stderr);
  if (wrong > 0) fail("{} came out wrong.", plural(wrong, "element"));
}

}  // namespace
}  // namespace lockstep::bench

int main(int argc, char** argv) {
  using namespace lockstep;
  std::optional<Communicator> world;
  try {
    world = Communicator::world();
    bench::benchmark(*world, bench::parse_options(argc, argv));
    world->finalize();
  } catch (const std::exception& error) {
    const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
    const ExitCode code = bad_input ? ExitCode::bad_input : ExitCode::failed;
    if (world) world->abort(code, error.what());
    fmt::print(stderr, "bench_allreduce: {}\n", error.what());
    return static_cast<int>(code);
  }
}
