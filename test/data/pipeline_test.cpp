// Sources that are made of others: map, take, shuffle, concatenate, cache, prefetch and hold_out.
#include <array>
#include <atomic>
#include <set>

#include <lockstep/data/loader.hpp>

#include "allocations.hpp"
#include "data/sampling/overlap.hpp"
#include "numbered.hpp"

namespace lockstep::data {
namespace {

Ids labels_of(const Dataset& dataset) {
  Ids labels;
  for (std::int64_t id = 0; id < dataset->size(); ++id) {
    std::int32_t label = -1;
    dataset->read_label({id}, &label);
    labels.push_back(label == example_of(dataset, {id}).second ? label : -1);
  }
  return labels;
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

TEST_CASE("a data set without copies is read once for the check and the split") {
  int reads = 0;
  const Dataset counted = map(numbered(100), [&](const ExampleKey&, Example) { ++reads; });
  const Split split = hold_out(check_copies(counted, {}), HeldOut{0.3, 5}, {});
  CHECK(reads == 100);
  CHECK(labels_of(split.validation) == labels_of(hold_out(counted, 0.3, 5).validation));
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
