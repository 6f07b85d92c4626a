// No file and no example is in both the training and the validation set.
#include "data/sampling/overlap.hpp"

#include <algorithm>
#include <atomic>
#include <random>

#include <fmt/core.h>

#include <lockstep/data/pipeline.hpp>

#include "data/files/fixture.hpp"
#include "data/files/hosts.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using data::Dataset;
using data::OpenOptions;
using Values = std::vector<std::int32_t>;

constexpr const char* accepted = "nothing was thrown";

/// Examples of one number, which is their input and tells their label.
Dataset examples_of(const Values& values) {
  return data::from_function(std::ssize(values),
                             {{"input", DType::f32, {1}}, {"label", DType::i32, {}, 2}},
                             [values](const data::ExampleKey& key, data::Example to) {
                               to.field<float>(0)[0] = static_cast<float>(values[key.id]);
                               to.field<std::int32_t>(1)[0] = values[key.id] % 2;
                             });
}

Values counting(int first, int count) {
  Values values;
  for (int value = first; value < first + count; ++value) values.push_back(value);
  return values;
}

Values drawn(int count, unsigned kinds, std::mt19937& random) {
  Values values(count);
  for (std::int32_t& value : values) value = static_cast<std::int32_t>(random() % kinds);
  return values;
}

std::string verdict(const Dataset& train, const Dataset& validation) {
  return refusal([&] { data::require_held_out(*train, *validation); });
}

std::string verdict(const Values& train, const Values& validation) {
  return verdict(examples_of(train), examples_of(validation));
}

/// The twelve images of the fixtures, in their classes.
void copy_images(const Files& files, const std::string& folder) {
  fs::create_directories(files / folder);
  fs::copy(fixtures / "images", files / folder, fs::copy_options::recursive);
}

TEST_CASE("the validation set's files are left out of training, by whatever path") {
  const Files files;
  files.put("t/a.tfrecord", records(0, 5));
  const fs::path held = files.put("v/dev.tfrecord", records(100, 30));
  const std::string way = GENERATE("same", "symbolic link", "linked folder", "hard link", "copy");
  CAPTURE(way);
  const fs::path inside = files / "t/z.tfrecord";
  if (way == "same") fs::rename(held, inside);
  if (way == "symbolic link") fs::create_symlink(held, inside);
  if (way == "linked folder") fs::create_directory_symlink(files / "v", files / "t/z");
  if (way == "hard link") fs::create_hard_link(held, inside);
  if (way == "copy") fs::copy_file(held, inside);
  const OpenOptions options{.validation = {way == "same" ? files / "v/../t/z*" : files / "v"}};

  const std::uint64_t alone = data::open(files / "t/a.tfrecord")->fingerprint();
  const fs::path named = way == "linked folder" ? files / "t/z" : inside;
  for (const data::Paths& paths :
       {data::Paths{files / "t"}, {files / "t/*"}, {files / "t/a.tfrecord", named}}) {
    const Dataset train = data::open(paths, options);
    CHECK(train->size() == 5);
    CHECK(train->fingerprint() == alone);
    CHECK_THAT(train->notes().at(0), mentions("1 file of the validation set"));
  }
  CHECK_THAT(refusal({named}, options),
             mentions("nothing is left to train on") && mentions(options.validation[0].string()));
}

TEST_CASE("a validation folder beside the class folders is no class") {
  const Files files;
  copy_images(files, "u");
  files.copy("large_grey.jpg", "u/val/ant/0.jpg");
  fs::create_symlink(files / "u/bee/04.png", files / "u/val/ant/linked.png");
  const Dataset train = data::open(files / "u", {.validation = {files / "u/val"}});
  CHECK(train->encoding().classes == std::vector<std::string>{"ant", "bee", "cow"});
  CHECK(train->size() == 11);
}

TEST_CASE("one .npz file may serve both sets only if it brings both") {
  const fs::path both = fixtures / "keras.npz";
  CHECK(data::open(both, {.validation = {both}})->fingerprint() == data::open(both)->fingerprint());
  CHECK_THAT(refusal({both}, {.input_key = "x_train", .validation = {both}}),
             mentions("nothing is left"));
  const fs::path one = fixtures / "compressed.npz";
  CHECK_THAT(refusal({one}, {.validation = {one}}), mentions("nothing is left"));
}

TEST_CASE("arrays lose their labels with them, and may share a file of labels") {
  const Files files;
  for (const std::string part : {"0", "1"}) {
    files.copy("x.npy", "x" + part + ".npy");
    files.copy("y.npy", "y" + part + ".npy");
  }
  CHECK(data::open(files / "x*",
                   {.labels = files / "y*", .validation = {files / "x1.npy", files / "y1.npy"}})
            ->size() == 12);
  CHECK(data::open(files / "x0.npy",
                   {.labels = files / "y0.npy", .validation = {files / "x1.npy", files / "y0.npy"}})
            ->size() == 12);
}

TEST_CASE("a host may have only validation files") {
  const Files files;
  files.put("a/train.tfrecord", records(0, 5));
  files.put("b/dev.tfrecord", records(5, 3));
  const auto open = [&](data::ShardBy shard_by) {
    return run_ranks({"a", "b"}, [&](const data::Peers& peers) {
      const fs::path folder = files / peers.hosts[peers.rank];
      const Dataset train = data::open(
          folder, {.validation = {folder / "dev.tfrecord"}, .shard_by = shard_by, .peers = peers});
      if (train->size() != 5) throw InputError("the wrong files");
    });
  };
  CHECK(open(data::ShardBy::host).empty());
  CHECK_THAT(open(data::ShardBy::example), mentions("is missing on rank 1 (b)"));
}

TEST_CASE("a file that is listed twice is refused where a share is held out") {
  const Files files;
  const OpenOptions split{.held_out = {0.25}};
  fs::copy_file(files.put("t/a.tfrecord", records(0, 9)), files / "t/b.tfrecord");
  files.put("t/c.tfrecord", records(9, 9));
  CHECK_THAT(refusal({files / "t"}, split),
             mentions("b.tfrecord is a copy of") && mentions("a.tfrecord"));
  CHECK(data::open(files / "t")->size() == 27);

  copy_images(files, "one");
  copy_images(files, "two");
  CHECK_THAT(refusal({files / "one", files / "two"}, split), mentions("is a copy of"));
  // A few equal images, and files without examples, are no sign of copying.
  fs::copy_file(files / "one/ant/00.png", files / "one/ant/again.png");
  CHECK(data::open(files / "one", split)->size() == 13);
  CHECK(
      data::open({files.put("0.tfrecord", ""), files.put("1.tfrecord", ""), files / "t/c.tfrecord"},
                 split)
          ->size() == 9);
  fs::create_symlink("04.png", files / "one/bee/link.png");
  CHECK_THAT(refusal({files / "one"}, split), mentions("link.png are one file"));
}

TEST_CASE("a validation set with examples of the training set is refused") {
  CHECK_THAT(verdict(counting(0, 200), counting(150, 50)),
             mentions("of 50 examples compared") && mentions("has 50 in common") &&
                 mentions("example 0 is example 150"));
  CHECK_THAT(verdict(counting(0, 1000), counting(990, 200)), mentions("has 10 in common"));
  CHECK_THAT(verdict(counting(0, 8), counting(2, 2)), mentions("not held out"));
  CHECK(verdict(counting(0, 200), counting(200, 50)) == accepted);

  std::mt19937 random(1);
  const Values coarse = drawn(1000, 2000, random);
  CHECK_THAT(verdict(coarse, {coarse.begin(), coarse.begin() + 200}), mentions("not held out"));
}

TEST_CASE("examples that are equal by chance are accepted") {
  std::mt19937 random(2);
  for (const unsigned kinds : {2, 16, 100, 300, 1000, 5000, 50'000}) {
    for (const int size : {5, 40, 300}) {
      for (int draw = 0; draw < 5; ++draw) {
        CAPTURE(kinds, size, draw);
        const Values train = drawn(300, kinds, random);
        CHECK(verdict(train, drawn(size, kinds, random)) == accepted);
      }
    }
  }
}

TEST_CASE("of a huge set a sample is read, which the ranks share") {
  std::atomic<int> reads = 0;
  const auto wide = [&](std::int64_t size) {
    return data::from_function(size, {{"input", DType::f32, {4096}}},
                               [&](const data::ExampleKey& key, data::Example to) {
                                 to.field<float>(0)[0] = static_cast<float>(key.id);
                                 ++reads;
                               });
  };
  const Dataset train = wide(500'000);
  const Dataset validation = wide(50'000);
  CHECK_THAT(run_ranks({"a", "a", "b"},
                       [&](const data::Peers& peers) {
                         data::require_held_out(*train, *validation, peers);
                       }),
             mentions("not held out"));
  CHECK(reads == 2 * 4096);
}

TEST_CASE("copies are found beneath random transforms") {
  const Files files;
  const data::Transforms augment("random-resized-crop:4,flip");
  const OpenOptions options{.labels = fixtures / "y.npy"};
  const Dataset arrays = data::open(fixtures / "x.npy", options);
  CHECK_THAT(verdict(data::transform(arrays, augment),
                     data::transform(data::take(arrays, 4), augment.for_evaluation())),
             mentions("has 4 in common"));

  files.copy("images/ant/01.png", "val/ant/a.png");
  files.copy("images/cow/09.png", "val/cow/b.png");
  const Dataset train = data::open(fixtures / "images", {.transforms = augment});
  CHECK_THAT(verdict(train, data::open(files / "val", {.transforms = augment.for_evaluation(),
                                                       .like = train->encoding()})),
             mentions("has 2 in common"));
}

TEST_CASE("a passage of the training text is found wherever its windows are cut") {
  std::mt19937 random(3);
  const Values text = drawn(20'000, 256, random);
  const auto windows = [&](int first, int count) {
    const data::Field tokens{"tokens", DType::i32, {32}, 256};
    return data::from_function(count, {tokens, tokens},
                               [&, first](const data::ExampleKey& key, data::Example to) {
                                 for (int field = 0; field < 2; ++field) {
                                   std::copy_n(&text[first + 32 * key.id + field], 32,
                                               to.field<std::int32_t>(field).begin());
                                 }
                               });
  };
  CHECK_THAT(verdict(windows(0, 500), windows(13'013, 60)), mentions("not held out"));
  CHECK(verdict(windows(0, 500), windows(16'013, 60)) == accepted);
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A table with a row of two inputs for each value.
std::string table_of(const Values& values, int levels = 100'003) {
  std::string text = "x,z,label\n";
  for (const int value : values) {
    std::mt19937 random(value);
    const std::array cells{random() % levels, random() % levels, random() % 2};
    text += fmt::format("{}.5,{}.5,{}\n", cells[0], cells[1], cells[2]);
  }
  return text;
}

TEST_CASE("copies are found where either set, or both, repeat their examples") {
  const Values some = counting(0, 100);
  const Values all = counting(0, 300);
  CHECK_THAT(verdict(joined(all, all), some), mentions("not held out"));
  CHECK_THAT(verdict(all, joined(some, some)), mentions("not held out"));
  CHECK(verdict(joined(all, all), counting(300, 100)) == accepted);

  const Files files;
  const Dataset train = data::open(files.put("t.csv", table_of(joined(all, all))));
  CHECK_THAT(verdict(train, data::open(files.put("v.csv", table_of(joined(some, some))),
                                       {.like = train->encoding()})),
             mentions("not held out"));

  std::mt19937 random(4);
  for (const unsigned kinds : {16, 300, 1000, 5000}) {
    const Values coarse = drawn(300, kinds, random);
    CHECK(verdict(joined(coarse, coarse), drawn(100, kinds, random)) == accepted);
  }
}

TEST_CASE("a share is not held out of copied examples, but of coarse ones") {
  const Files files;
  const OpenOptions split{.held_out = {0.25}};
  const auto verdict_on = [&](const std::string& table) {
    return refusal({files.put("t.csv", table)}, split);
  };
  const Values all = counting(0, 400);
  CHECK_THAT(verdict_on(table_of(joined(all, all))),
             mentions("800 have a copy") && mentions("Example 400 is example 0"));
  CHECK_THAT(verdict_on(table_of(joined(all, all), 100)), mentions("repeats its examples"));
  std::mt19937 random(5);
  CHECK_THAT(verdict_on(table_of(joined(all, drawn(300, 30, random)))),
             mentions("repeats its examples"));
  CHECK(verdict_on(table_of(joined(all, counting(0, 5)))) == accepted);
  for (const int levels : {2, 5, 12, 20, 40, 100})
    CHECK(verdict_on(table_of(all, levels)) == accepted);

  for (const std::string folder : {"one", "two", "three"}) copy_images(files, folder);
  CHECK_THAT(refusal({files / "one", files / "two", files / "three"}, split),
             mentions("is a copy of"));
}

TEST_CASE("a run of release 0.1.0 lists only the images that it did") {
  const Files files;
  copy_images(files, "u");
  data::Encoding run = data::open(files / "u")->encoding();
  run.storage.reset();
  const std::uint64_t before = data::open(files / "u", {.start_from = run})->fingerprint();
  files.put("u/ant/x.pgm", "P5\n6 5\n255\n" + std::string(30, 'a'));
  CHECK(data::open(files / "u", {.start_from = run})->fingerprint() == before);
  CHECK(data::open(files / "u", {.like = run})->size() == 12);
  CHECK(data::open(files / "u", {.labelled = false, .like = run})->size() == 13);
  CHECK(data::open(files / "u")->size() == 13);
}

}  // namespace
}  // namespace lockstep::test
