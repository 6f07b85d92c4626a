// The window, the two levels, doubling, compression and the progress thread, on threads that stand
// in for clusters.
#include <algorithm>
#include <bit>
#include <cmath>
#include <latch>
#include <limits>
#include <random>
#include <thread>
#include <vector>

#include "collectives/engine.hpp"
#include "collectives/gather.hpp"
#include "collectives/trials.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using collectives::ThreadCluster;
using Bits = std::vector<std::uint32_t>;

/// What `body` returns on each rank.
template <class Function>
auto results_on(const ThreadCluster& cluster, Function body) {
  std::vector<std::invoke_result_t<Function, Communicator&>> results(cluster.hosts.size());
  collectives::run_on_threads(cluster, [&](Communicator& world) {
    results[static_cast<std::size_t>(world.rank())] = body(world);
  });
  return results;
}

ThreadCluster cramped(const std::string& layout, std::size_t shared_bytes = 0) {
  return {cluster_of(layout).hosts, shared_bytes};
}

/// Numbers whose sum depends on the order of the additions.
std::vector<float> noise(int rank, std::size_t count) {
  std::mt19937 random(static_cast<unsigned>(rank));
  std::vector<float> values(count);
  for (float& value : values)
    value = std::ldexp(static_cast<float>(random() % 0xFFFFFF), -static_cast<int>(random() % 9));
  return values;
}

/// One way to sum noise.
struct Way {
  CommunicatorOptions options;
  Compression compression = Compression::none;
  bool allocated = true;
  bool in_halves = false;
};

/// The sum's bits, which must be the same on all ranks.
Bits sum_noise(const ThreadCluster& cluster, std::size_t count, const Way& way) {
  const auto results = results_on(cluster, [&](Communicator& world) {
    world.configure(way.options);
    const Buffer memory = way.allocated ? world.allocate(count * 4) : Buffer::host(count * 4);
    const std::span values(memory.as<float>(), count);
    std::ranges::copy(noise(world.rank(), count), values.begin());
    if (way.in_halves) {
      world.wait(world.start_reduce_scatter(values));
      world.wait(world.start_all_gather(values));
    } else {
      world.all_reduce(values, Reduction::sum, way.compression);
    }
    return Bits(memory.as<std::uint32_t>(), memory.as<std::uint32_t>() + count);
  });
  CHECK(std::ranges::count(results, results.front()) == std::ssize(results));
  return results.front();
}

TEST_CASE("random calls are right with every algorithm on 1 to 9 ranks") {
  for (const std::string& layout : layouts()) {
    CAPTURE(layout);
    CHECK_NOTHROW(run_trials_on_threads(layout, 12));
  }
}

TEST_CASE("the bits depend on neither shared memory nor segments, and halves give the whole's") {
  const std::string layout = GENERATE("aaaaa", "abcde", "abaacba");
  const std::size_t count = GENERATE(301U, 20'001U);
  CAPTURE(layout, count);
  const Bits bits = sum_noise(cluster_of(layout), count, {});
  CHECK((sum_noise(cramped(layout), count, {}) == bits));
  CHECK((sum_noise(cluster_of(layout), count, {.allocated = false}) == bits));
  CHECK((sum_noise(cluster_of(layout), count, {{.segment_bytes = 1000}}) == bits));
  CHECK((sum_noise(cluster_of(layout), count, {.in_halves = true}) == bits));
  // Only the window, or long sums with one rank on each host, add in the order of the ring.
  const bool as_ring = layout == "aaaaa" || (layout == "abcde" && count > 301);
  CHECK((sum_noise(cluster_of(layout), count, {{Collective::ring}}) == bits) == as_ring);
}

TEST_CASE("doubling gives all ranks one sign of zero") {
  const auto signs = results_on(cluster_of("abcde"), [](Communicator& world) {
    std::vector<float> zeros(5, 0.0F);
    zeros[static_cast<std::size_t>(world.rank())] = -0.0F;
    world.all_reduce(zeros, Reduction::min);
    Bits bits;
    for (const float zero : zeros) bits.push_back(std::bit_cast<std::uint32_t>(zero));
    return bits;
  });
  CHECK(std::ranges::count(signs, signs.front()) == 5);
}

TEST_CASE("compression rounds between hosts, and adds in f32") {
  const std::string layout = GENERATE("abc", "abaab");
  const Way compressed{.compression = Compression::bf16};
  const Bits exact = sum_noise(cluster_of(layout), 1001, {});
  const Bits rounded = sum_noise(cluster_of(layout), 1001, compressed);
  CHECK((sum_noise(cramped(layout), 1001, compressed) == rounded));
  for (std::size_t i = 0; i < exact.size(); ++i) {
    REQUIRE((rounded[i] & 0xFFFFU) == 0);
    REQUIRE(std::abs(std::bit_cast<float>(rounded[i]) / std::bit_cast<float>(exact[i]) - 1) <
            3 * 0x1p-8F);
  }

  constexpr float inf = std::numeric_limits<float>::infinity();
  const auto results = results_on(cluster_of("ab"), [](Communicator& world) {
    // A NaN whose upper half alone would be infinity. And rank 0's 257, which bf16 cannot hold.
    std::vector<float> values{257, std::bit_cast<float>(0x7F800001U), inf, 1};
    if (world.rank() == 1) values = {-256, 1, 1, -inf};
    world.all_reduce(values, Reduction::sum, Compression::bf16);
    return values;
  });
  for (const std::vector<float>& values : results) {
    CHECK(values[0] == 1);
    CHECK(std::isnan(values[1]));
    CHECK(values[2] == inf);
    CHECK(values[3] == -inf);
  }
}

TEST_CASE("on one host only the ring compresses") {
  const Bits exact = sum_noise(cluster_of("aaa"), 5000, {});
  CHECK((sum_noise(cluster_of("aaa"), 5000, {.compression = Compression::bf16}) == exact));
  CHECK((sum_noise(cramped("aaa"), 5000, {.compression = Compression::bf16}) == exact));
  CHECK((sum_noise(cluster_of("aaa"), 5000, {{Collective::ring}, Compression::bf16}) != exact));
}

TEST_CASE("a mean of integers does not overflow") {
  const auto means = results_on(cluster_of("aab"), [](Communicator& world) {
    std::vector<std::uint8_t> bytes{static_cast<std::uint8_t>(255 - world.rank())};
    std::vector<std::int32_t> words{2'000'000'000, world.rank() == 0 ? -5 : 0};
    world.all_reduce(bytes, Reduction::mean);
    world.all_reduce(words, Reduction::mean);
    return std::vector<int>{bytes[0], words[0], words[1]};
  });
  CHECK(means.back() == std::vector{254, 2'000'000'000, -1});
}

TEST_CASE("too little shared memory gives the ring, and one notice on all ranks") {
  const auto tell = [](const ThreadCluster& cluster,
                       Collective collective = Collective::automatic) {
    const auto words = results_on(cluster, [&](Communicator& world) {
      world.configure({collective});
      const Buffer first = world.allocate(8 << 20);
      const Buffer second = world.allocate(8 << 20);
      std::string text = world.description();
      for (int i = 0; i < 2; ++i) {
        for (const std::string& notice : world.take_notices()) text += "; " + notice;
      }
      // A shared block holds the parts of all ranks of the host.
      const bool shared =
          Communicator::Impl::of(world).block_at(second.data())->bytes() > second.bytes();
      return std::pair(text, shared);
    });
    CHECK(words.front().first == words.back().first);
    return words.back().first + (words.back().second ? " [shared]" : "");
  };
  CHECK(tell(cluster_of("aa")) == "shared memory [shared]");
  CHECK(tell(cluster_of("abb")) ==
        "shared memory within hosts, ring over threads between them [shared]");
  CHECK(tell(cramped("ab")) == "ring over threads");
  CHECK(tell(cramped("aa"), Collective::ring) == "ring over threads");
  CHECK_THAT(tell(cramped("aa")),
             Catch::StartsWith("ring over threads; shared memory on a is too small"));
  CHECK_THAT(tell(cramped("abb", 4 << 20)), mentions("them; shared memory on b is too small (4") &&
                                                mentions("MiB free, 16") &&
                                                Catch::EndsWith("--shm-size"));
}

TEST_CASE("more collectives may be under way than the window has slots") {
  const std::string layout = GENERATE("aaa", "aabb");
  const auto right = results_on(cluster_of(layout), [](Communicator& world) {
    std::vector<std::vector<int>> values;
    std::vector<Request> requests;
    for (int i = 0; i < 150; ++i)
      requests.push_back(world.start_all_reduce(values.emplace_back(3, i)));
    if (world.rank() == 1) std::ranges::reverse(requests);
    for (const Request request : requests) world.wait(request);
    int count = 0;
    for (int i = 0; const auto& sums : values)
      count += sums == std::vector(3, world.size() * i++) ? 1 : 0;
    return count;
  });
  CHECK(right == std::vector(layout.size(), 150));
}

TEST_CASE("a progress thread ends a collective while its rank makes no call") {
  // Rank 1 cannot end without rank 0, whose own thread stands still until then.
  const std::string layout = GENERATE("aa", "ab");
  std::latch ended(1);
  const auto sums = results_on(cluster_of(layout), [&](Communicator& world) {
    world.configure(
        {.timeout = 60s, .progress = world.rank() == 0 ? Progress::thread : Progress::polling});
    const Buffer memory = world.allocate(4 << 20);
    const std::span values(memory.as<float>(), 1 << 20);
    std::ranges::fill(values, 1);
    const Request request = world.start_all_reduce(values);
    if (world.rank() == 0) ended.wait();
    while (!world.test(request)) std::this_thread::yield();
    if (world.rank() == 1) ended.count_down();
    world.wait(request);
    return std::ranges::count(values, 2);
  });
  CHECK(sums == std::vector<std::ptrdiff_t>(2, 1 << 20));
}

TEST_CASE("a mismatch is found on every layout, also by a progress thread") {
  const ThreadCluster cluster = GENERATE(cluster_of("aaaa"), cramped("aaaa"), cluster_of("abcd"),
                                         cluster_of("aabb"), cluster_of("aabc"));
  const auto check = [&](const std::string& odd_call,
                         const std::function<void(Communicator&)>& odd) {
    const auto body = [&](Communicator& world) {
      world.configure({.progress = Progress::thread});
      std::vector<float> values(10);
      if (world.rank() >= 2) return odd(world);
      const Request request = world.start_all_reduce(values);
      while (!world.test(request)) std::this_thread::yield();
    };
    CHECK_THROWS_WITH(collectives::run_on_threads(cluster, body),
                      mentions("disagree on collective 1") && mentions(odd_call));
  };
  const auto sum = [](Communicator& world, std::size_t count, Compression compression) {
    std::vector<float> values(count);
    world.all_reduce(values, Reduction::sum, compression);
  };
  check("of 90,000 f32", [&](Communicator& w) { sum(w, 90'000, Compression::none); });
  check("(sum, compressed)", [&](Communicator& w) { sum(w, 10, Compression::bf16); });
  check("other communicator options", [&](Communicator& w) {
    w.configure({Collective::ring});
    sum(w, 10, Compression::none);
  });
}

TEST_CASE("ranks that allocate other sizes or gather other shares are told") {
  CHECK_THROWS_WITH(
      run_on_threads(2, [](Communicator& w) { w.allocate(w.rank() == 0 ? 64 : 128); }),
      mentions("allocate of 64 bytes") && mentions("allocate of 128 bytes"));
  const auto gather = [](std::vector<std::int64_t> first, std::vector<std::int64_t> second) {
    run_on_threads(2, [&](Communicator& world) {
      std::vector<float> values(3);
      world.all_gather(values, world.rank() == 0 ? first : second);
    });
  };
  CHECK_THROWS_WITH(gather({1, 2}, {2, 1}), mentions("disagree") && mentions("checksum"));
  CHECK_THROWS_WITH(gather({3}, {3}), mentions("a count for each of 2 ranks"));
  CHECK_THROWS_WITH(gather({1, 1}, {1, 1}), mentions("add up to its 3 elements"));
  CHECK_THROWS_WITH(gather({4, -1}, {4, -1}), mentions("at least 0"));
  CHECK_THROWS_WITH(run_on_threads(1,
                                   [](Communicator& world) {
                                     std::vector<double> values(3);
                                     world.all_reduce(values, Reduction::sum, Compression::bf16);
                                   }),
                    mentions("only a sum or a mean of f32"));
}

TEST_CASE("a rank that keeps alive may take longer than the timeout, until it stops") {
  const auto job = [](bool returns) {
    std::latch gave_up(2);
    run_on_threads(3, [&](Communicator& world) {
      world.barrier();
      world.configure({.timeout = 1s});
      if (world.rank() == 0) {
        const auto end = std::chrono::steady_clock::now() + (returns ? 2000ms : 500ms);
        for (; std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(1ms))
          world.keep_alive();
        if (!returns) return gave_up.wait();
      }
      try {
        world.barrier();
      } catch (const Error&) {
        if (world.rank() != 0) gave_up.count_down();
        throw;
      }
    });
  };
  CHECK_NOTHROW(job(true));
  CHECK_THROWS_WITH(job(false), Catch::StartsWith("rank 0 (") && mentions("stalled"));
}

TEST_CASE("heartbeats reach every rank along the tree, past ranks that wait or work") {
  // Ranks 7 and 14 are the leaves that lie furthest apart, and rank 2 is on the way.
  CHECK_NOTHROW(run_on_threads(15, [](Communicator& world) {
    world.barrier();
    world.configure({.timeout = 1s});
    const auto work = world.rank() == 7 ? 2500ms : world.rank() == 2 ? 1250ms : 0ms;
    const auto end = std::chrono::steady_clock::now() + work;
    for (; std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(1ms))
      world.keep_alive();
    world.barrier();
  }));
  for (int rank = 0; rank < 1024; ++rank) {
    REQUIRE(collectives::tree_neighbours(rank, 1024).size() <= 3);
  }
}

TEST_CASE("heartbeats pass a rank that polls") {
  // Rank 3 hears of rank 0 only through rank 1.
  CHECK_NOTHROW(run_on_threads(4, [](Communicator& world) {
    world.barrier();
    world.configure({.timeout = 1s});
    const auto end = std::chrono::steady_clock::now() + (world.rank() == 0 ? 2000ms : 0ms);
    for (; std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(1ms))
      world.keep_alive();
    std::vector<float> values(4);
    const Request request = world.start_all_reduce(values);
    while (world.rank() == 1 && !world.test(request)) std::this_thread::sleep_for(1ms);
    world.wait(request);
  }));
}

TEST_CASE("a gather brings every rank's text to rank 0 alone") {
  const std::string layout = GENERATE("a", "aaaaa", "abcdefg", "abcabca");
  const auto text_of = [](int rank) {
    return std::string(rank % 3 == 1 ? 0 : 40'000 * rank + 1, static_cast<char>('a' + rank));
  };
  const auto results = results_on(cluster_of(layout), [&](Communicator& world) {
    return collectives::gather_text(world, text_of(world.rank()));
  });
  REQUIRE(results[0].size() == layout.size());
  for (int rank = 0; rank < std::ssize(layout); ++rank) {
    CHECK((results[0][rank] == text_of(rank)));
    CHECK(results[rank].empty() == (rank > 0));
  }
}

TEST_CASE("segments grow only if every rank has RDMA, and change no bit") {
  const Compression compression = GENERATE(Compression::none, Compression::bf16);
  const auto sum_with = [&](int rdma_ranks) {
    ThreadCluster cluster = cluster_of("aabc");
    cluster.rdma_ranks = rdma_ranks;
    return results_on(cluster,
                      [&](Communicator& world) {
                        std::vector<float> values(700'001);
                        std::minstd_rand random(world.rank() + 1);
                        for (float& value : values) value = static_cast<float>(random()) / 1e6F;
                        world.all_reduce(values, Reduction::sum, compression);
                        return std::pair(Communicator::Impl::of(world).segment_bytes(), values);
                      })
        .front();
  };
  const auto [over_tcp, expected] = sum_with(0);
  const auto [over_rdma, sums] = sum_with(4);
  CHECK(over_tcp == 60 << 10);
  CHECK(over_rdma == 512 << 10);
  CHECK(sum_with(3).first == over_tcp);
  CHECK((sums == expected));
}

}  // namespace
}  // namespace lockstep::test
