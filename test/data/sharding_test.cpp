#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <random>
#include <set>

#include <lockstep/core/random.hpp>
#include <lockstep/data/loader.hpp>
#include <lockstep/data/pipeline.hpp>

#include "allocations.hpp"
#include "support/catch.hpp"

namespace lockstep::data {
namespace {

using test::mentions;
using Ids = std::vector<std::int64_t>;
using Parts = std::vector<Part>;

Ids count_from(std::int64_t first, std::int64_t size) {
  Ids ids(size);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Ids sorted(Ids ids) {
  std::sort(ids.begin(), ids.end());
  return ids;
}

/// Example `id` has a number that its whole key decides, and the label `first + id`.
Dataset numbered(std::int64_t size, std::int64_t first = 0) {
  return from_function(
      size, {{"noise", DType::f32, {1}}, {"label", DType::i32, {}, 2}},
      [first](const ExampleKey& key, Example example) {
        example.field<float>(0)[0] = Random(key.seed, {}, key.epoch, key.id).uniform(0);
        example.field<std::int32_t>(1)[0] = static_cast<std::int32_t>(first + key.id);
      },
      {.name = "numbers", .fingerprint = static_cast<std::uint64_t>(first + 1)});
}

/// Numbered examples as a file format would offer them.
class Files final : public SourceWrapper {
 public:
  explicit Files(Parts parts, std::vector<std::string> classes = {})
      : SourceWrapper(numbered(
            std::accumulate(parts.begin(), parts.end(), std::int64_t{0},
                            [](std::int64_t sum, const Part& part) { return sum + part.size; }))),
        parts_(std::move(parts)),
        classes_(std::move(classes)) {}

  Parts parts() const override { return parts_; }
  Encoding encoding() const override { return {.classes = classes_, .input = {1}}; }
  std::vector<std::string> notes() const override { return {"a note"}; }
  void will_read(Range ids) const override { announced.push_back(ids); }

  mutable std::vector<Range> announced;

 private:
  Parts parts_;
  std::vector<std::string> classes_;
};

std::pair<float, std::int32_t> example_of(const Dataset& dataset, const ExampleKey& key) {
  std::pair<float, std::int32_t> example;
  dataset->read(key, std::array<void*, 2>{&example.first, &example.second});
  return example;
}

Ids labels_of(const Dataset& dataset) {
  Ids labels;
  for (std::int64_t id = 0; id < dataset->size(); ++id) {
    std::int32_t label = -1;
    dataset->read_label({id}, &label);
    labels.push_back(label == example_of(dataset, {id}).second ? label : -1);
  }
  return labels;
}

std::size_t part_of(const Parts& parts, std::int64_t id) {
  std::size_t part = 0;
  while (id >= parts[part].size) id -= parts[part++].size;
  return part;
}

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
    CHECK_THROWS_WITH(sampler.position_from(numbers), mentions("--shard-by"));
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

TEST_CASE("a steady step allocates nothing, however it is sharded and composed") {
  const ShardBy shard_by = GENERATE(ShardBy::example, ShardBy::file, ShardBy::host);
  const Dataset plain = numbered(30);
  const Dataset converted = map(plain, plain->fields(), [](const ExampleKey&, Example, Example) {});
  const Dataset dataset = concatenate({cache(shuffle(plain)), take(converted, 20)});
  const Sampler sampler(*dataset, {.batch_size = 7, .ranks = 2, .shard_by = shard_by});
  Loader loader(dataset, sampler, {.rank = 1, .threads = 0, .skip_bad = true});
  example_of(converted, {});
  Position position = sampler.start();
  Position copy = position;
  const std::int64_t before = test::allocations();
  for (int step = 0; step < 50; ++step) {
    loader.next();
    sampler.advance(position);
    copy = position;
  }
  const std::int64_t after = test::allocations();
  CHECK(after == before);
}

TEST_CASE("a loader that skips bad examples closes the gaps and lists them") {
  const Dataset dataset = map(numbered(12), [](const ExampleKey& key, Example) {
    if (key.id == 11) throw InputError("the disk is gone");
    if (key.epoch == 0 && (key.id == 0 || key.id == 2 || key.id / 4 == 1)) {
      throw BadExample("bad " + std::to_string(key.id));
    }
  });
  const Sampler sampler(12, {.batch_size = 4, .shuffle = false});
  Loader loader(dataset, sampler, {.threads = GENERATE(0, 3), .skip_bad = true});
  const Batch* batch = loader.next();
  REQUIRE(Ids(batch->ids.begin(), batch->ids.end()) == Ids{1, 3});
  CHECK(batch->fields[0].shape == Shape{2, 1});
  CHECK(static_cast<const float*>(batch->fields[0].data)[1] == example_of(dataset, {3}).first);
  CHECK(static_cast<const std::int32_t*>(batch->fields[1].data)[0] == 1);
  REQUIRE(batch->skipped.size() == 2);
  CHECK((batch->skipped[1].id == 2 && batch->skipped[1].message == "bad 2"));

  batch = loader.next();
  CHECK((batch->ids.empty() && batch->skipped.size() == 4));
  CHECK_THROWS_WITH(loader.next(), "the disk is gone");
  batch = loader.next();
  CHECK((batch->ids.size() == 4 && batch->skipped.empty()));
  CHECK_THROWS_AS(Loader(dataset, sampler, {}).next(), BadExample);
}

TEST_CASE("held-out examples stay in their files, and do not depend on them") {
  const Parts parts{{40, {0}}, {0}, {1, {1}}, {59}};
  const auto files = std::make_shared<Files>(parts, std::vector<std::string>{"cat", "dog"});
  const Split split = hold_out(files, 0.3, 5);
  CHECK(labels_of(split.validation) == labels_of(hold_out(numbered(100), 0.3, 5).validation));
  Ids both;
  for (const Dataset& side : {split.train, split.validation}) {
    const Ids labels = labels_of(side);
    CHECK(labels == sorted(labels));
    Parts expected{{0, {0}}, {0}, {0, {1}}, {0}};
    for (const std::int64_t id : labels) ++expected[part_of(parts, id)].size;
    CHECK(side->parts() == expected);
    CHECK(side->encoding().classes == files->encoding().classes);
    CHECK(example_of(side, {3, 1, 2}) == example_of(files, {labels[3], 1, 2}));
    side->will_read({2, 6});
    CHECK(files->announced.back() == Range{labels[2], labels[5] + 1});
    both.insert(both.end(), labels.begin(), labels.end());
  }
  CHECK(sorted(both) == count_from(0, 100));
  CHECK_THROWS_WITH(hold_out(numbered(std::int64_t{1} << 40), 0.5), mentions("the limit is"));
}

TEST_CASE("take, shuffle and concatenate keep examples with their readers") {
  const Dataset files = std::make_shared<Files>(Parts{{6, {0}}, {4, {0}}, {0}, {10, {1}}});
  CHECK(labels_of(take(files, 8)) == count_from(0, 8));
  CHECK(take(files, 8)->parts() == Parts{{6, {0}}, {2, {0}}, {0}, {0, {1}}});
  CHECK(take(files, 99)->size() == 20);
  CHECK(take(numbered(Source::endless), 3)->parts() == Parts{{3}});

  const Ids mixed = labels_of(shuffle(files, 1));
  CHECK(shuffle(files, 1)->parts() == Parts{{10, {0}}, {10, {1}}});
  CHECK(sorted({mixed.begin(), mixed.begin() + 10}) == count_from(0, 10));
  CHECK(sorted(mixed) == count_from(0, 20));
  CHECK(mixed != labels_of(shuffle(files, 2)));

  const Dataset joined = concatenate({take(files, 7), numbered(0), numbered(5, 7)});
  CHECK(labels_of(joined) == count_from(0, 12));
  CHECK(joined->parts() == Parts{{6, {0}}, {1, {0}}, {0}, {0, {1}}, {0}, {5}});
  CHECK(joined->notes() == files->notes());
  const Dataset twice = concatenate({files, files});
  CHECK(example_of(twice, {3}).first != example_of(twice, {23}).first);
}

TEST_CASE("a fingerprint follows what a pipeline selects") {
  const Dataset plain = numbered(10);
  const Dataset other = numbered(10, 1);
  const std::vector<Dataset> all{plain,
                                 take(plain, 5),
                                 take(plain, 6),
                                 take(other, 5),
                                 shuffle(plain, 1),
                                 shuffle(plain, 2),
                                 concatenate({plain, other}),
                                 concatenate({other, plain}),
                                 hold_out(plain, 0.5).train,
                                 hold_out(plain, 0.5).validation,
                                 hold_out(plain, 0.5, 1).train,
                                 synthetic(plain->fields(), 1),
                                 synthetic(plain->fields(), 2)};
  std::set<std::uint64_t> distinct;
  for (const Dataset& dataset : all) distinct.insert(dataset->fingerprint());
  CHECK(distinct.size() == all.size());
  CHECK(prefetch(cache(plain), 3)->fingerprint() == plain->fingerprint());
}

TEST_CASE("map changes examples, in place or into other fields") {
  const Dataset files =
      std::make_shared<Files>(Parts{{2}, {1}}, std::vector<std::string>{"a", "b"});
  const Dataset shifted = map(
      files, [](const ExampleKey&, Example example) { example.field<std::int32_t>(1)[0] += 10; });
  CHECK(labels_of(shifted) == count_from(10, 3));

  const Dataset wide = map(shifted, {{"pair", DType::f32, {2}}, files->fields()[1]},
                           [](const ExampleKey& key, Example from, Example to) {
                             to.field<float>(0)[0] = static_cast<float>(key.epoch);
                             to.field<float>(0)[1] =
                                 static_cast<float>(from.field<std::int32_t>(1)[0]);
                           });
  std::array<float, 2> pair{};
  std::int32_t label = 0;
  wide->read({.id = 2, .epoch = 4}, std::array<void*, 2>{pair.data(), &label});
  CHECK(pair == std::array{4.0F, 12.0F});
  CHECK(wide->parts() == files->parts());
  CHECK(wide->encoding().input == Shape{2});
  CHECK(wide->encoding().classes == files->encoding().classes);
  CHECK_THROWS_WITH(concatenate({files, wide}), mentions("f32 [1] and i32 []"));
}

TEST_CASE("a cache reads what fits once, and gives the same whether it fits or not") {
  const auto [bytes, expected] =
      GENERATE(std::pair(0, 60), std::pair(64, 20 + 2 * 12), std::pair(999, 20));
  std::atomic<int> reads = 0;
  const Dataset cached =
      cache(map(numbered(20), [&](const ExampleKey&, Example) { ++reads; }), bytes);
  Loader loader(cached, Sampler(20, {.batch_size = 20, .seed = 4}),
                {.steps = 3, .threads = 3, .prefetch = 0});
  while (const Batch* batch = loader.next()) {
    for (std::size_t row = 0; row < 20; ++row) {
      const std::pair read(static_cast<const float*>(batch->fields[0].data)[row],
                           static_cast<const std::int32_t*>(batch->fields[1].data)[row]);
      REQUIRE(read == example_of(numbered(20), {batch->ids[row]}));
    }
  }
  CHECK(reads == expected);
}

TEST_CASE("prefetch sets the depth of its loader, through later steps of a pipeline") {
  const Dataset dataset = concatenate({numbered(4), take(prefetch(numbered(9), 5, 2), 8)});
  CHECK(dataset->reading().threads == 2);
  int buffers = 0;
  const Loader loader(dataset, Sampler(12, {}), {.threads = 0, .allocate = [&](std::size_t bytes) {
                                                   ++buffers;
                                                   return Buffer::host(bytes);
                                                 }});
  CHECK(buffers == 2 * (5 + 1));
}

TEST_CASE("a pipeline that cannot work is refused") {
  const Dataset endless = numbered(Source::endless);
  CHECK_THROWS_WITH(shuffle(endless), mentions("endless"));
  CHECK_THROWS_WITH(concatenate({numbered(1), endless}), mentions("endless"));
  CHECK_THROWS_WITH(cache(endless), mentions("too many to cache"));
  CHECK_THROWS_WITH(take(nullptr, 1), mentions("null"));
  CHECK_THROWS_AS(take(endless, -1), InputError);
  CHECK_THROWS_AS(concatenate({}), InputError);
  CHECK_THROWS_AS(prefetch(endless, -1), InputError);
  CHECK_THROWS_AS(from_function(1, {}, [](const ExampleKey&, Example) {}), InputError);
  const auto named = [](const char* name) -> Dataset {
    return std::make_shared<Files>(Parts{{1}}, std::vector<std::string>{name});
  };
  CHECK_THROWS_WITH(concatenate({numbered(1), named("cat"), named("dog")}),
                    mentions("classes cat"));
  const Dataset mistyped =
      map(endless, [](const ExampleKey&, Example example) { example.field<float>(1); });
  CHECK_THROWS_WITH(example_of(mistyped, {}), mentions("\"label\" is i32, not f32"));
}

}  // namespace
}  // namespace lockstep::data
