#include "collectives/trials.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "collectives/failure.hpp"
#include "core/fail.hpp"

namespace lockstep::test {
namespace {

using collectives::Call;
using collectives::Kind;

constexpr std::size_t most_under_way = 5;
constexpr std::int64_t longest = 20'011;
/// Room for the longest elements at any of the offsets.
constexpr std::size_t region_bytes = (longest + 8) * sizeof(double);

class Dice {
 public:
  explicit Dice(std::uint32_t seed) : engine_(seed) {}
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(engine_() % limit); }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

 private:
  std::mt19937 engine_;
};

/// One call, and this rank's elements in it.
struct Case {
  Call call;
  /// Of a gather's shares.
  std::vector<std::int64_t> counts;
  bool uneven = false;
  std::vector<double> heap;
  void* data = nullptr;
  Request request;

  Elements elements() const { return {data, call.count, call.dtype}; }
};

/// Below 28, so that the sum of nine ranks fits in u8 and is exact in bf16.
double input(const Call& call, int rank, std::int64_t index) {
  return static_cast<double>((index * 7 + (rank + 1) * (index % 11 + 3) + call.count) % 28);
}

double reduced(const Call& call, int ranks, std::int64_t index) {
  double result = input(call, 0, index);
  for (int rank = 1; rank < ranks; ++rank) {
    const double other = input(call, rank, index);
    result = call.reduction == Reduction::min   ? std::min(result, other)
             : call.reduction == Reduction::max ? std::max(result, other)
                                                : result + other;
  }
  if (call.reduction != Reduction::mean) return result;
  return is_floating(call.dtype) ? result / ranks : std::trunc(result / ranks) + 0.0;
}

void check(const Case& item, const Communicator& world) {
  const Call& call = item.call;
  std::vector<double> expected;
  Range range{0, call.count};
  if (call.kind == Kind::reduce_scatter) range = share_of(call.count, world.rank(), world.size());
  if (call.kind == Kind::all_gather) {
    for (int owner = 0; const std::int64_t count : item.counts) {
      for (std::int64_t i = 0; i < count; ++i)
        expected.push_back(input(call, owner, std::ssize(expected)));
      ++owner;
    }
  } else {
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      expected.push_back(call.reduces() ? reduced(call, world.size(), i)
                                        : input(call, call.root, i));
    }
  }

  const std::size_t width = size_of(call.dtype);
  std::vector<std::byte> wanted(expected.size() * width);
  convert(expected.data(), DType::f64, wanted.data(), call.dtype, range.size());
  const std::byte* found =
      static_cast<std::byte*>(item.data) + static_cast<std::size_t>(range.begin) * width;
  const auto wrong = std::mismatch(wanted.begin(), wanted.end(), found).first;
  if (wrong == wanted.end()) return;
  fail("{}, by {}: element {} is wrong on rank {}.", describe(call), world.description(),
       range.begin + (wrong - wanted.begin()) / static_cast<std::int64_t>(width), world.rank());
}

Case draw_case(Dice& dice, int ranks, std::int64_t most) {
  Case item;
  Call& call = item.call;
  call.kind = dice.one_of({Kind::all_reduce, Kind::all_reduce, Kind::all_reduce,
                           Kind::reduce_scatter, Kind::all_gather, Kind::broadcast});
  call.dtype = dice.one_of(
      {DType::f32, DType::f32, DType::f64, DType::bf16, DType::i32, DType::i64, DType::u8});
  call.reduction = dice.one_of(
      {Reduction::sum, Reduction::sum, Reduction::mean, Reduction::min, Reduction::max});
  call.count = dice.one_of({dice.below(ranks + 2), dice.below(100), dice.below(most), most});
  call.root = static_cast<std::int32_t>(dice.below(ranks));
  const bool adds = call.reduction == Reduction::sum || call.reduction == Reduction::mean;
  if (adds && call.dtype == DType::f32 && dice.below(2) == 0) call.compression = Compression::bf16;

  item.uneven = call.kind == Kind::all_gather && dice.below(2) == 0;
  std::int64_t left = call.count;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::int64_t uneven = rank == ranks - 1 ? left : dice.below(left + 1) * dice.below(2);
    item.counts.push_back(item.uneven ? uneven : share_of(call.count, rank, ranks).size());
    left -= item.counts.back();
  }
  return item;
}

void launch(Case& item, Communicator& world, bool blocking) {
  const Call& call = item.call;
  const Elements elements = item.elements();
  if (call.kind == Kind::broadcast) return world.broadcast(elements, call.root);
  if (item.uneven) return world.all_gather(elements, item.counts);
  if (call.kind == Kind::all_gather) {
    if (blocking) return world.all_gather(elements);
    item.request = world.start_all_gather(elements);
  } else if (call.kind == Kind::all_reduce) {
    if (blocking) return world.all_reduce(elements, call.reduction, call.compression);
    item.request = world.start_all_reduce(elements, call.reduction, call.compression);
  } else if (blocking) {
    world.reduce_scatter(elements, call.reduction, call.compression);
  } else {
    item.request = world.start_reduce_scatter(elements, call.reduction, call.compression);
  }
}

}  // namespace

void run_trial(Communicator& world, Collective collective, std::uint32_t seed, int calls) {
  Dice common(seed);
  Dice own(seed * 1000 + static_cast<std::uint32_t>(world.rank()) + 1);
  // Mostly all ranks choose alike, since only then do they work in place or through staging
  // buffers.
  const auto choose = [&] {
    const bool alike = common.below(4) != 0;
    const bool by_all = common.below(2) == 0;
    return alike ? by_all : own.below(2) == 0;
  };
  const auto dawdle = [&] {
    if (own.below(4) == 0) std::this_thread::sleep_for(std::chrono::microseconds(own.below(200)));
    if (own.below(2) == 0) world.progress();
  };

  world.configure({.collective = collective});
  const Buffer block = world.allocate(most_under_way * region_bytes);
  while (calls > 0) {
    const auto segment_bytes = common.one_of<std::int64_t>({8, 40, 1000, 0, 0});
    world.configure({.collective = collective,
                     .segment_bytes = segment_bytes,
                     .progress = own.one_of({Progress::polling, Progress::thread})});
    const std::int64_t most = segment_bytes == 0 ? longest : 101 + 4 * segment_bytes;

    std::vector<Case> cases(static_cast<std::size_t>(1 + common.below(most_under_way)));
    std::byte* region = block.data();
    for (Case& item : cases) {
      item = draw_case(common, world.size(), most);
      std::vector<double> values(static_cast<std::size_t>(item.call.count));
      for (std::int64_t i = 0; double& value : values) value = input(item.call, world.rank(), i++);
      item.heap.resize(values.size() + 1);
      item.data = choose() ? static_cast<void*>(region + own.below(8) * 8) : item.heap.data();
      convert(values.data(), DType::f64, item.data, item.call.dtype, item.call.count);
      dawdle();
      launch(item, world, choose());
      region += region_bytes;
      --calls;
    }
    std::rotate(cases.begin(), cases.begin() + own.below(std::ssize(cases)), cases.end());
    for (const Case& item : cases) {
      dawdle();
      world.wait(item.request);
      check(item, world);
    }
  }
  world.barrier();
}

collectives::ThreadCluster cluster_of(const std::string& letters) {
  collectives::ThreadCluster cluster;
  for (const char letter : letters) cluster.hosts.emplace_back(1, letter);
  return cluster;
}

std::vector<std::string> layouts() {
  std::vector<std::string> all{"aab",    "aabb",    "abab",     "abbbb",
                               "aabbcc", "abcabca", "aaaaabbc", "abcdeabca"};
  for (std::size_t ranks = 1; ranks <= 9; ++ranks) {
    all.emplace_back(ranks, 'a');
    if (ranks > 1) all.emplace_back("abcdefghi", ranks);
  }
  return all;
}

void run_trials_on_threads(const std::string& layout, int calls) {
  auto seed = std::accumulate(layout.begin(), layout.end(), 0U, [](unsigned sum, char letter) {
    return sum * 31 + static_cast<unsigned>(letter);
  });
  collectives::ThreadCluster cluster = cluster_of(layout);
  collectives::run_on_threads(cluster, [&](Communicator& world) {
    run_trial(world, Collective::automatic, seed, 3 * calls);
    run_trial(world, Collective::shared, seed + 1, calls);
    run_trial(world, Collective::ring, seed + 2, calls);
  });
  cluster.shared_bytes = 0;
  collectives::run_on_threads(cluster, [&](Communicator& world) {
    run_trial(world, Collective::automatic, seed + 3, calls);
  });
}

}  // namespace lockstep::test
