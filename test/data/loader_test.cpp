#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <latch>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include <lockstep/core/error.hpp>
#include <lockstep/data/datasets.hpp>
#include <lockstep/data/loader.hpp>

#include "allocations.hpp"
#include "support/catch.hpp"

namespace lockstep::data {
namespace {

using Ids = std::vector<std::int64_t>;

/// An example is its own key. `on_read` sees the id first.
class Echo final : public Source {
 public:
  explicit Echo(std::int64_t size, std::function<void(std::int64_t)> on_read = {})
      : size_(size), on_read_(std::move(on_read)) {}

  std::string name() const override { return "echo"; }
  std::int64_t size() const override { return size_; }
  const std::vector<Field>& fields() const override { return fields_; }
  void read(const ExampleKey& key, std::span<void* const> to) const override {
    if (on_read_) on_read_(key.id);
    static_cast<float*>(to[0])[0] = static_cast<float>(key.epoch);
    static_cast<float*>(to[0])[1] = static_cast<float>(key.seed);
    *static_cast<std::int32_t*>(to[1]) = static_cast<std::int32_t>(key.id);
  }

 private:
  std::int64_t size_;
  std::function<void(std::int64_t)> on_read_;
  std::vector<Field> fields_{{"key", DType::f32, {2}}, {"id", DType::i32, {}}};
};

Ids order_of(const Sampler& sampler, std::int64_t epoch) {
  SamplerOptions whole = sampler.options();
  whole.batch_size = sampler.examples();
  whole.ranks = 1;
  return Sampler(sampler.examples(), whole).ids(sampler.position_from(Ids{epoch, 0}), 0);
}

bool has_each_once(Ids ids, std::int64_t size) {
  Ids all(size);
  std::iota(all.begin(), all.end(), 0);
  std::sort(ids.begin(), ids.end());
  return ids == all;
}

/// Whether a batch holds what Echo writes for its ids.
bool is_echo(const Batch& batch, std::uint64_t seed) {
  const std::int64_t rows = std::ssize(batch.ids);
  bool same = batch.fields[0].shape == Shape{rows, 2} && batch.fields[1].shape == Shape{rows};
  const auto* keys = static_cast<const float*>(batch.fields[0].data);
  const auto* ids = static_cast<const std::int32_t*>(batch.fields[1].data);
  for (std::int64_t row = 0; row < rows; ++row) {
    same = same && ids[row] == batch.ids[row] && keys[2 * row] == static_cast<float>(batch.epoch) &&
           keys[2 * row + 1] == static_cast<float>(seed);
  }
  return same;
}

/// How many standard deviations Pearson's statistic lies above its mean, for equally likely cells.
double unevenness(const std::map<Ids, int>& counts, int cells, int draws) {
  const double expected = static_cast<double>(draws) / cells;
  double statistic = -draws;
  for (const auto& [cell, count] : counts) statistic += count / expected * count;
  return (statistic - (cells - 1)) / std::sqrt(2.0 * (cells - 1));
}

TEST_CASE("an epoch's order has each example once") {
  for (const std::int64_t size : {1, 2, 3, 63, 64, 65, 127, 128, 129, 1000, 4097}) {
    CAPTURE(size);
    CHECK(has_each_once(order_of(Sampler(size, {}), size), size));
  }
  const Sampler huge(Source::endless - 1, {.batch_size = 2});
  const Ids first = huge.ids(huge.start(), 0);
  CHECK(first.at(0) != first.at(1));
}

TEST_CASE("the order depends on seed and epoch, and on nothing else") {
  const Ids order = order_of(Sampler(50, {.seed = 1}), 0);
  CHECK(order == order_of(Sampler(50, {.batch_size = 7, .seed = 1}), 0));
  CHECK(order != order_of(Sampler(50, {.seed = 1}), 1));
  CHECK(order != order_of(Sampler(50, {.seed = 2}), 0));
  CHECK(order_of(Sampler(4, {.shuffle = false}), 3) == Ids{0, 1, 2, 3});
  // A saved position means the same examples only while this holds.
  CHECK(order_of(Sampler(10, {}), 0) == Ids{5, 1, 0, 7, 2, 6, 3, 4, 9, 8});
}

TEST_CASE("all orders of a tiny set are equally likely") {
  const auto [size, orders] = GENERATE(std::pair(2, 2), std::pair(3, 6), std::pair(5, 120));
  constexpr int draws = 2400;
  std::map<Ids, int> counts;
  for (int epoch = 0; epoch < draws; ++epoch) ++counts[order_of(Sampler(size, {}), epoch)];
  CHECK(std::ssize(counts) == orders);
  CHECK(unevenness(counts, orders, draws) < 4);
}

TEST_CASE("neighbours in an order are unrelated") {
  // Sorted files have their classes in blocks, and interleaved ones in turn.
  const std::int64_t size = 20'000;
  const Ids order = order_of(Sampler(size, {}), 0);
  const int lag = GENERATE(1, 128);
  std::map<Ids, int> by_block;
  std::map<Ids, int> by_turn;
  for (std::int64_t i = lag; i < size; ++i) {
    ++by_block[{order[i] * 8 / size, order[i - lag] * 8 / size, i * 4 / size}];
    ++by_turn[{order[i] % 8, order[i - lag] % 8, i % 4}];
  }
  CHECK(unevenness(by_block, 256, size - lag) < 4);
  CHECK(unevenness(by_turn, 256, size - lag) < 4);
}

TEST_CASE("a batch starts at any position and stops at the epoch's end") {
  const Sampler sampler(10, {.batch_size = 4});
  CHECK(sampler.steps_per_epoch() == 3);
  Position position = sampler.position_from(Ids{1, 3});
  CHECK(sampler.steps_until(position, 1) == 0);
  CHECK(sampler.steps_until(position, 4) == 2 + 2 * 3);
  CHECK(sampler.advance(position) == GlobalBatch{.epoch = 1, .examples = 4, .ends_epoch = false});
  CHECK(sampler.advance(position) == GlobalBatch{.epoch = 1, .examples = 3, .ends_epoch = true});
  CHECK(position.numbers() == Ids{2, 0});

  const Sampler endless(Source::endless, {.batch_size = 4});
  CHECK(endless.steps_per_epoch() == Source::endless);
  CHECK(endless.ids(endless.position_from(Ids{0, 1001}), 0) == Ids{1001, 1002, 1003, 1004});
  CHECK(Sampler(10, {.batch_size = Source::endless}).steps_per_epoch() == 1);
  CHECK_THROWS_AS(Sampler(0, {}), InputError);
  CHECK_THROWS_AS(Sampler(1, {.batch_size = 0}), InputError);
}

TEST_CASE("ranks together read each example once an epoch, in one order") {
  std::mt19937 random(1);
  const auto between = [&](int least, int most) {
    return least + static_cast<int>(random() % (most - least + 1));
  };
  for (int trial = 0; trial < 140; ++trial) {
    const int ranks = 1 + trial % 7;
    const int size = between(1, 60);
    const Sampler sampler(size, {.batch_size = between(1, trial % 2 == 0 ? 8 : 70),
                                 .seed = static_cast<std::uint64_t>(trial),
                                 .ranks = ranks});
    const std::int64_t steps = 2 * sampler.steps_per_epoch();
    CAPTURE(trial, ranks, size, sampler.options().batch_size);

    std::vector<std::unique_ptr<Loader>> loaders(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      const LoaderOptions options{rank, {}, steps, between(0, 4), between(0, 5)};
      loaders[rank] = std::make_unique<Loader>(std::make_shared<Echo>(size), sampler, options);
    }
    std::array<Ids, 2> seen;
    for (std::int64_t step = 0; step < steps; ++step) {
      for (const auto& loader : loaders) {
        const Batch* batch = loader->next();
        REQUIRE((batch != nullptr && is_echo(*batch, trial)));
        Ids& epoch = seen.at(batch->epoch);
        epoch.insert(epoch.end(), batch->ids.begin(), batch->ids.end());
      }
    }
    for (const auto& loader : loaders) REQUIRE((!loader->next() && !loader->next()));
    for (const int epoch : {0, 1}) {
      REQUIRE(has_each_once(seen.at(epoch), size));
      REQUIRE(seen.at(epoch) == order_of(sampler, epoch));
    }
  }
}

TEST_CASE("a loader goes on from a position in mid-epoch") {
  const Sampler sampler(10, {.batch_size = 4});
  Loader loader(std::make_shared<Echo>(10), sampler,
                {.position = sampler.position_from(Ids{1, 7})});
  const Ids order = order_of(sampler, 1);
  const Batch* batch = loader.next();
  CHECK(Ids(batch->ids.begin(), batch->ids.end()) == Ids(order.begin() + 7, order.end()));
  CHECK(loader.next()->epoch == 2);
}

TEST_CASE("an exception belongs to its batch, and to the first bad example in it") {
  const auto source = std::make_shared<Echo>(40, [](std::int64_t id) {
    if (id == 17 || id == 22) throw InputError("bad " + std::to_string(id));
  });
  const int threads = GENERATE(0, 1, 4);
  Loader loader(source, Sampler(40, {.batch_size = 8, .shuffle = false}),
                {.threads = threads, .prefetch = 3});
  for (int step = 0; step < 15; ++step) {
    if (step % 5 == 2) {
      CHECK_THROWS_MATCHES(loader.next(), InputError, Catch::Message("bad 17"));
    } else {
      CHECK(loader.next()->ids[0] == step % 5 * 8);
    }
  }
}

TEST_CASE("several threads share one batch") {
  std::latch together(3);
  const auto source = std::make_shared<Echo>(3, [&](std::int64_t) { together.arrive_and_wait(); });
  Loader loader(source, Sampler(3, {.batch_size = 3}), {.steps = 1, .threads = 3});
  CHECK(is_echo(*loader.next(), 0));
}

TEST_CASE("threads read ahead, but never into the caller's batch") {
  std::atomic<int> reads = 0;
  const auto source = std::make_shared<Echo>(100, [&](std::int64_t) { ++reads; });
  {
    Loader loader(source, Sampler(100, {.shuffle = false}), {.threads = 2, .prefetch = 1});
    for (int step = 0; step < 5; ++step) {
      const Batch* batch = loader.next();
      while (reads < step + 2) std::this_thread::yield();
      CHECK(batch->ids[0] == step);
      CHECK(is_echo(*batch, 0));
    }
  }
  CHECK(reads == 6);
}

TEST_CASE("a loader can be dropped at any point") {
  for (int trial = 0; trial < 200; ++trial) {
    const auto source = std::make_shared<Echo>(1000);
    {
      Loader loader(source, Sampler(1000, {.batch_size = 20}), {.threads = trial % 4});
      for (int step = 0; step < trial % 5; ++step) loader.next();
    }
    REQUIRE(source.use_count() == 1);
  }
}

TEST_CASE("a loader takes all its memory at the start, from the given allocator") {
  const Dataset arrays = from_tensors(Tensor(DType::u8, {50, 4, 4}), Tensor(DType::u8, {50}));
  const int threads = GENERATE(0, 1, 3);
  for (const Dataset& dataset :
       {arrays, hold_out(arrays, 0.1).train, synthetic(arrays->fields())}) {
    std::vector<const void*> given;
    const Allocator allocate = [&](std::size_t bytes) {
      Buffer buffer = Buffer::host(bytes);
      given.push_back(buffer.data());
      return buffer;
    };
    Loader loader(dataset, Sampler(dataset->size(), {.batch_size = 8}),
                  {.threads = threads, .allocate = allocate});
    const std::int64_t before = test::allocations();
    std::int64_t in_given_memory = 0;
    for (int step = 0; step < 100; ++step) {
      in_given_memory += std::count(given.begin(), given.end(), loader.next()->fields[0].data);
    }
    const std::int64_t after = test::allocations();
    CHECK(before > 0);
    CHECK(after == before);
    CHECK(in_given_memory == 100);
  }
}

TEST_CASE("a loader refuses options that cannot work") {
  const auto source = std::make_shared<Echo>(5);
  CHECK_THROWS_WITH(Loader(source, Sampler(6, {}), {}), test::mentions("echo has 5"));
  CHECK_THROWS_WITH(Loader(source, Sampler(5, {}), {.rank = 1}), test::mentions("rank 1 of 1"));
  CHECK_THROWS_AS(Loader(source, Sampler(5, {}), {.threads = -1}), InputError);
}

}  // namespace
}  // namespace lockstep::data
