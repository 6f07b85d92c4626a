// Which rank reads which example, by example, by file and by host.
#include <algorithm>
#include <random>
#include <set>

#include <lockstep/data/loader.hpp>

#include "numbered.hpp"

namespace lockstep::data {
namespace {

/// What the ranks read in some steps.
struct Walk {
  Ids all;
  std::vector<Ids> by_rank;
  std::int64_t steps = 0;
};

/// Goes to the epoch's end, or for `most` steps, and checks what holds for every step.
Walk walk(const Sampler& sampler, Position& position, std::int64_t most = Source::endless) {
  const std::int64_t epoch = position.epoch();
  const std::int64_t promised = sampler.steps_until(position, epoch + 1);
  Walk seen{.by_rank = std::vector<Ids>(sampler.options().ranks)};
  bool sound = true;
  for (; position.epoch() == epoch && seen.steps < most; ++seen.steps) {
    const std::int64_t before = std::ssize(seen.all);
    for (int rank = 0; rank < sampler.options().ranks; ++rank) {
      const Ids ids = sampler.ids(position, rank);
      sound = sound && std::ssize(ids) <= sampler.largest_share();
      seen.all.insert(seen.all.end(), ids.begin(), ids.end());
      seen.by_rank[rank].insert(seen.by_rank[rank].end(), ids.begin(), ids.end());
    }
    const std::int64_t count = std::ssize(seen.all) - before;
    sound = sampler.advance(position) == GlobalBatch{epoch, count, seen.steps + 1 == promised} &&
            sound && count > 0 && count <= sampler.options().batch_size;
  }
  REQUIRE(sound);
  return seen;
}

/// Draws data sets and options. Sizes favour 0 and 1.
struct Dice {
  std::mt19937 random{1};

  int between(int least, int most) {
    return least + static_cast<int>(random() % (most - least + 1));
  }
  Parts parts() {
    Parts drawn(between(1, 7));
    for (Part& part : drawn) part.size = between(0, 1) == 0 ? between(0, 1) : between(2, 25);
    ++drawn[between(0, static_cast<int>(drawn.size()) - 1)].size;
    return drawn;
  }
  Parts with_readers(Parts parts, int ranks) {
    for (Part& part : parts) {
      for (int rank = 0; rank < ranks; ++rank) {
        if (between(0, 1) == 0) part.readers.push_back(rank);
      }
    }
    return parts;
  }
};

TEST_CASE("each example appears once an epoch, in a new order each epoch") {
  const ShardBy shard_by = GENERATE(ShardBy::example, ShardBy::file, ShardBy::host);
  const Parts parts = GENERATE(Parts{{1001}}, Parts{{1000}, {1}, {0}}, Parts{{0}, {1}, {1000}});
  for (int ranks = 1; ranks <= 5; ++ranks) {
    for (const std::int64_t batch_size : {3, 64}) {
      CAPTURE(shard_by, parts.size(), ranks, batch_size);
      const Sampler sampler(Files(parts), {batch_size, true, 7, ranks, shard_by});
      Position position;
      const Walk first = walk(sampler, position);
      const Walk second = walk(sampler, position);
      CHECK(sorted(first.all) == count_from(0, 1001));
      CHECK(sorted(second.all) == count_from(0, 1001));
      CHECK(first.all != second.all);
      CHECK(second.steps == sampler.steps_per_epoch());
      CHECK(sampler.notes().empty() == (shard_by == ShardBy::example));
    }
  }
}

TEST_CASE("an epoch resumes at any step on any rank count, and ranks read only what they can") {
  Dice dice;
  for (int trial = 0; trial < 150; ++trial) {
    const auto shard_by = static_cast<ShardBy>(trial % 3);
    const Parts sizes = dice.parts();
    const bool shuffle = trial % 5 != 0;
    const auto job = [&](int ranks) {
      const Parts parts =
          shard_by != ShardBy::example && trial % 2 == 0 ? dice.with_readers(sizes, ranks) : sizes;
      return std::pair(parts,
                       Sampler(Files(parts), {dice.between(1, 12), shuffle,
                                              static_cast<std::uint64_t>(trial), ranks, shard_by}));
    };
    const Sampler before = job(dice.between(1, 5)).second;
    Position position = before.start();
    Ids used;
    while (position.epoch() == 0) {
      const auto [parts, after] = job(dice.between(1, 5));
      Position resumed = after.position_from(position.numbers());
      Walk rest = walk(after, resumed);
      CAPTURE(trial, used.size());
      rest.all.insert(rest.all.end(), used.begin(), used.end());
      REQUIRE(sorted(rest.all) == count_from(0, before.examples()));
      for (int rank = 0; rank < after.options().ranks; ++rank) {
        for (const std::int64_t id : rest.by_rank[rank]) {
          const std::vector<int>& readers = parts[part_of(parts, id)].readers;
          if (!readers.empty() && std::count(readers.begin(), readers.end(), rank) == 0) {
            FAIL("rank " << rank << " was given example " << id);
          }
        }
      }
      for (const std::int64_t id : walk(before, position, 1).all) used.push_back(id);
    }
  }
}

TEST_CASE("a saved position means the same examples in later versions") {
  const Files files(Parts{{4}, {5000}});
  const auto order = [&](ShardBy shard_by) {
    const Sampler sampler(files, {.batch_size = 4, .seed = 1, .shard_by = shard_by});
    return sampler.ids(sampler.position_from(Ids{2, 4, 1022}), 0);
  };
  CHECK(order(ShardBy::file) == Ids{2836, 2191, 25, 71});
  CHECK(order(ShardBy::host) == Ids{1154, 687, 814, 1277});
}

TEST_CASE("a position that is not one of this data set is refused") {
  const Sampler sampler(Files(Parts{{3}, {2}}), {.shard_by = ShardBy::file});
  for (const Ids& numbers :
       {Ids{}, Ids{0, 1}, Ids{0, 4, 0}, Ids{0, -1, 0}, Ids{-1, 0, 0}, Ids{0, 3, 2}}) {
    CHECK_THROWS_WITH(sampler.position_from(numbers), mentions("`SamplerOptions::shard_by`"));
  }
  Position other = Sampler(5, {}).start();
  CHECK_THROWS_WITH(sampler.advance(other), mentions("other data"));
  CHECK_THROWS_WITH(Sampler(Files(Parts{{3, {2}}}), {.ranks = 2}), mentions("for rank 2"));
  CHECK_THROWS_WITH(Sampler(Files(Parts{{3}, {-1}}), {}), mentions("do not add up"));
}

TEST_CASE("by file, a rank gets every Nth file and reads one at a time, in a new order") {
  const Parts parts(20, Part{10});
  const Sampler sampler(Files(parts), {.batch_size = 9, .ranks = 3, .shard_by = ShardBy::file});
  Position position;
  std::set<Ids> orders;
  for (int epoch = 0; epoch < 3; ++epoch) {
    Ids files = walk(sampler, position).by_rank[1];
    for (std::int64_t& id : files) id /= 10;
    files.erase(std::unique(files.begin(), files.end()), files.end());
    CHECK(sorted(files) == Ids{1, 4, 7, 10, 13, 16, 19});
    orders.insert(files);
  }
  CHECK(orders.size() == 3);
}

TEST_CASE("by file, the source hears of each window once, before it is read") {
  const auto files = std::make_shared<Files>(Parts{{0}, {5}, {2500}});
  const Sampler sampler(*files, {.batch_size = 100, .shard_by = ShardBy::file});
  Loader loader(files, sampler, {.steps = sampler.steps_per_epoch(), .threads = 0});
  Ids read;
  while (const Batch* batch = loader.next())
    read.insert(read.end(), batch->ids.begin(), batch->ids.end());

  std::multiset<std::int64_t> sizes;
  auto next = read.begin();
  for (const Range window : files->announced) {
    REQUIRE(window.size() <= read.end() - next);
    CHECK(sorted({next, next + window.size()}) == count_from(window.begin, window.size()));
    CHECK_FALSE(std::is_sorted(next, next + window.size()));
    next += window.size();
    sizes.insert(window.size());
  }
  CHECK(sizes == std::multiset<std::int64_t>{5, 452, 1024, 1024});
}

TEST_CASE("slots that do not divide evenly go round, so that no rank starves") {
  const std::int64_t batch_size = GENERATE(1, 2, 3, 6);
  const Sampler sampler(Files(Parts(4, Part{30})),
                        {.batch_size = batch_size, .ranks = 4, .shard_by = ShardBy::file});
  CHECK(sampler.steps_per_epoch() == 120 / batch_size);
  Position position;
  for (const Ids& ids : walk(sampler, position, 4).by_rank) CHECK(std::ssize(ids) == batch_size);
  CHECK(sampler.notes().size() == 1);
}

TEST_CASE("a rank that runs out waits, and the start says so") {
  const Sampler sampler(Files(Parts{{100}, {10}}),
                        {.batch_size = 15, .ranks = 3, .shard_by = ShardBy::file});
  CHECK(sampler.steps_per_epoch() == 20);
  CHECK_THAT(sampler.notes().at(0), mentions("depends on the rank count"));
  CHECK_THAT(sampler.notes().at(1), mentions("rank 0 has 100 examples and rank 2 has 0"));
  CHECK(
      Sampler(Files(Parts{{100}, {10}}), {.batch_size = Source::endless, .shard_by = ShardBy::file})
          .steps_per_epoch() == 1);
}

TEST_CASE("a host's ranks share its examples evenly, and every batch mixes its files") {
  const Parts parts{{600, {0, 1}}, {450, {2}}, {200, {0, 1}}, {100, {0, 1}}};
  const Sampler sampler(Files(parts), {.batch_size = 27, .ranks = 3});
  CHECK(sampler.options().shard_by == ShardBy::host);
  Position position;
  Ids by_part(4);
  for (const std::int64_t id : walk(sampler, position, 1).all) ++by_part[part_of(parts, id)];
  CHECK(by_part == Ids{12, 9, 4, 2});
  for (const Ids& ids : walk(sampler, position).by_rank) CHECK(ids.size() == 450 - 9);
}

TEST_CASE("by example, an example's randomness depends on neither the rank nor the thread count") {
  const auto steps_on = [](int ranks, int threads) {
    const auto files = std::make_shared<Files>(Parts{{100}, {1}, {0}});
    const Sampler sampler(*files, {.batch_size = 16, .seed = 3, .ranks = ranks});
    std::vector<std::vector<float>> steps(2 * sampler.steps_per_epoch());
    for (int rank = 0; rank < ranks; ++rank) {
      Loader loader(files, sampler, {.rank = rank, .threads = threads});
      for (std::vector<float>& step : steps) {
        const Batch* batch = loader.next();
        const auto* noise = static_cast<const float*>(batch->fields[0].data);
        step.insert(step.end(), noise, noise + batch->ids.size());
      }
    }
    return steps;
  };
  for (int ranks = 1; ranks <= 5; ++ranks) CHECK(steps_on(ranks, 6 - ranks) == steps_on(1, 0));
}

}  // namespace
}  // namespace lockstep::data
