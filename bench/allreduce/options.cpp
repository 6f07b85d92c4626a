// The command line of bench_allreduce.
#include "bench/allreduce/options.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>
#include <limits>
#include <sstream>
#include <utility>

#include <getopt.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::bench {
namespace {

template <class T>
T one_of(std::string_view option, std::string_view typed,
         std::initializer_list<std::pair<std::string, T>> choices) {
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) {
    if (name == typed) return value;
    names.push_back(name);
  }
  reject("--{}: found \"{}\". The choices are {}.", option, typed, format_list(names, 9));
}

/// A positive number, with K, M or G for a power of 1,024.
std::int64_t number(std::string_view option, std::string_view typed, std::int64_t most) {
  const auto unit = typed.empty() ? typed.npos : std::string_view("KMG").find(typed.back());
  const int shift = unit == typed.npos ? 0 : 10 * (static_cast<int>(unit) + 1);
  const char* end = typed.data() + typed.size() - (shift > 0 ? 1 : 0);
  std::int64_t value = 0;
  if (std::from_chars(typed.data(), end, value).ptr != end || value < 1 || value > most >> shift) {
    reject("--{}: expected a number from 1 to {}, found \"{}\".", option, most, typed);
  }
  return value << shift;
}

std::vector<std::string> split(const std::string& list) {
  std::vector<std::string> items;
  std::istringstream stream(list + ',');
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

void set(Options& options, std::string_view name, const std::string& value) {
  if (name == "bytes") {
    options.bytes.clear();
    for (const auto& item : split(value)) options.bytes.push_back(number(name, item, 64LL << 30));
  } else if (name == "algorithms") {
    options.algorithms.clear();
    for (const auto& item : split(value)) {
      options.algorithms.push_back({item, one_of<Collective>(name, item,
                                                             {{"auto", Collective::automatic},
                                                              {"ring", Collective::ring},
                                                              {"shared", Collective::shared},
                                                              {"mpi", Collective::mpi},
                                                              {"nccl", Collective::nccl}})});
    }
  } else if (name == "device") {
    options.cuda = one_of<bool>(name, value, {{"cpu", false}, {"cuda", true}});
  } else if (name == "memory") {
    options.ordinary_memory = one_of<bool>(name, value, {{"window", false}, {"heap", true}});
  } else if (name == "dtype") {
    using enum DType;
    options.dtype = one_of<DType>(
        name, value,
        {{"f32", f32}, {"f64", f64}, {"bf16", bf16}, {"i32", i32}, {"i64", i64}, {"u8", u8}});
  } else if (name == "compress") {
    options.compression = one_of<Compression>(
        name, value, {{"none", Compression::none}, {"bf16", Compression::bf16}});
  } else if (name == "segment-bytes") {
    options.segment_bytes = number(name, value, 64 << 20);
  } else if (name == "rounds") {
    options.rounds = number(name, value, 1000);
  } else if (name == "turn-ms") {
    options.turn = std::chrono::milliseconds(number(name, value, 60'000));
  }
  options.refill |= name == "refill";
  options.json |= name == "json";
  options.help |= name == "help";
}

void check(const Options& options) {
  const auto has = [&](Collective collective) {
    return std::ranges::count(options.algorithms, collective, &Algorithm::collective) > 0;
  };
  const bool compressed = options.compression != Compression::none;
  if (has(Collective::nccl) && !options.cuda) reject("nccl needs GPUs. Add --device cuda.");
  if (compressed && options.dtype != DType::f32) reject("--compress needs --dtype f32.");
  if (options.cuda && (compressed || options.ordinary_memory ||
                       (options.dtype != DType::f32 && options.dtype != DType::f64))) {
    reject("--device cuda sums f32 or f64, and takes neither --compress nor --memory.");
  }
  const bool calls_mpi = has(Collective::mpi) && !options.cuda;
  if (calls_mpi && options.dtype == DType::bf16) {
    reject("MPI has no bf16. Leave mpi out of --algorithms.");
  }
  const auto element = static_cast<std::int64_t>(size_of(options.dtype));
  for (const std::int64_t bytes : options.bytes) {
    if (bytes % element != 0) {
      reject("--bytes: {} is no whole number of {} elements.", bytes, to_string(options.dtype));
    }
    if (calls_mpi && bytes / element > std::numeric_limits<int>::max()) {
      reject("MPI_Allreduce takes fewer than 2^31 elements. Leave mpi out of --algorithms.");
    }
  }
}

}  // namespace

Options parse_options(int argc, char** argv) {
  constexpr int value = required_argument;
  static constexpr std::array<option, 13> known{{{"bytes", value},
                                                 {"algorithms", value},
                                                 {"device", value},
                                                 {"memory", value},
                                                 {"dtype", value},
                                                 {"compress", value},
                                                 {"segment-bytes", value},
                                                 {"rounds", value},
                                                 {"turn-ms", value},
                                                 {"refill"},
                                                 {"json"},
                                                 {"help"}}};
  Options options;
  for (int index = 0; optind < argc;) {
    const std::string typed = argv[optind];
    const int found = getopt_long(argc, argv, "+:", known.data(), &index);
    if (found == ':') reject("{} needs a value.", typed);
    if (found != 0) reject("there is no option {}. See --help.", typed);
    set(options, known.at(index).name, optarg == nullptr ? "" : optarg);
  }
  if (options.algorithms.empty()) {
    set(options, "algorithms", options.cuda ? "auto,ring,mpi,nccl" : "auto,ring,mpi");
  }
  check(options);
  return options;
}

}  // namespace lockstep::bench
