// Each format, as other programs wrote it and as it gets damaged.
#include <cmath>
#include <random>

#include "data/files/fixture.hpp"
#include "io/input_file.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using data::Dataset;
using data::Format;
using data::open;
using data::OpenOptions;
using data::Targets;
using data::Transforms;

const Names animals{"ant", "bee", "cow"};

std::string unpacked(const std::string& fixture) {
  return *io::InputFile(fixtures / fixture).read_rest(1 << 20);
}

std::array<float, 2> two_values(const Dataset& dataset, std::int64_t id) {
  REQUIRE(dataset->fields()[1] == data::Field{"label", DType::f32, {2}});
  std::array<float, 2> values{};
  dataset->read_label({id}, values.data());
  return values;
}

/// A CIFAR-10 record whose planes are all 0, 51 and 255.
std::string cifar(char label) {
  return label + std::string(1024, 0) + std::string(1024, 51) + std::string(1024, '\xFF');
}

TEST_CASE("every format gives the same floats and classes") {
  const Files files;
  const std::string name = GENERATE("png-*.tfrecord", "raw.tfrecord", "floats.tfrecord.gz",
                                    "png-{0..1}.tar.gz", "npy.tar.gz", "txt.tar.gz", "images",
                                    "images/*/*.png", "x.npy", "keras.npz", "compressed.npz");
  CAPTURE(name);
  OpenOptions options = files.cached({.labels = name == "x.npy" ? fixtures / "y.npy" : ""});
  const Dataset dataset = open(fixtures / name, options);
  const bool is_flat = name == "floats.tfrecord.gz";
  const bool is_named = name.starts_with("images") || name == "npy.tar.gz" || name == "txt.tar.gz";
  REQUIRE(dataset->size() == 12);
  CHECK(dataset->fields()[0].shape == (is_flat ? Shape{90} : Shape{3, 5, 6}));
  CHECK(dataset->fields()[1] == data::Field{"label", DType::i32, {}, 3});
  CHECK(dataset->encoding().classes == (is_named ? animals : Names{}));
  CHECK(dataset->fingerprint() != 0);
  for (int n = 0; n < 12; ++n) {
    CHECK(example(dataset, n) == expected(n));
    std::int32_t label = -1;
    dataset->read_label({n}, &label);
    CHECK(label == n / 4);
  }

  options.labelled = false;
  CHECK(example(open(fixtures / name, options), 7) == Example{expected(7).input});
  if (is_flat) return;
  options.transforms = Transforms("center-crop:1x2");
  const Dataset cropped = open(fixtures / name, options);
  const std::vector<float> all = expected(7).input;
  CHECK(cropped->encoding().input == Shape{3, 1, 2});
  CHECK(example(cropped, 7).input ==
        std::vector{all[14], all[15], all[44], all[45], all[74], all[75]});
}

TEST_CASE("names tell the format") {
  CHECK(data::format_of({fixtures / "images"}) == Format::images);
  CHECK(data::format_of({fixtures / "png-?.tfrecord"}) == Format::tfrecord);
  CHECK(data::format_of({"mnist-train.tfrecord-00000-of-00001"}) == Format::tfrecord);
  CHECK(data::format_of({"a/SHARD-{00..12}.TAR.GZ"}) == Format::webdataset);
  CHECK(data::format_of({"data_batch_1.bin"}) == Format::cifar10);
  for (const char* other : {"train.bin", "input.txt", "ftp://localhost/x"}) {
    CHECK(data::format_of({other}) == Format::by_extension);
  }
}

TEST_CASE("TFRecord framing has TensorFlow's bytes") {
  CHECK(io::tfrecord::frame("123456789").ends_with("\xE5\xB0\x8A\xC7"));
  const std::string file = read_file(fixtures / "png-2.tfrecord");
  CHECK(io::tfrecord::frame(io::tfrecord::payload_of(file)) == file);
}

TEST_CASE("features that are not plain are listed, and chosen by key") {
  const fs::path path = fixtures / "two_inputs.tfrecord";
  CHECK_THAT(refusal({path}), mentions(path.string() + ", record 0: ") &&
                                  mentions(R"("left", "right" and "score")") &&
                                  mentions("`OpenOptions::input_key"));
  CHECK_THAT(refusal({path}, {.input_key = "rihgt"}), mentions("no feature \"rihgt\""));
  CHECK_THAT(refusal({path}, {.input_key = "right"}), mentions("`OpenOptions::label_key"));
  const Dataset values =
      open(path, {.targets = Targets::values, .input_key = "right", .label_key = "score"});
  CHECK(two_values(values, 1) == std::array{0.5F, -1.0F});
  CHECK(example(open(path, {.labelled = false, .input_key = "right"}), 1).input ==
        expected(2).input);
  CHECK(open(fixtures / "png-*.tfrecord", {.label_key = "image/class/text"})->encoding().classes ==
        animals);
}

TEST_CASE("a bad record, even the first, leaves the others usable") {
  const Files files;
  std::string flipped = record({1, 2}, 100);
  flipped[20] ^= 1;
  const auto [bad, cause] = GENERATE_COPY(table<std::string, std::string>({
      {flipped, "checksum"},
      {record({1, std::nanf("")}, 0), "element 1 is nan"},
      {record({1, 2, 3}, 0), "its input is [3], where the others are [2]"},
      {record({}, 0), "is empty"},
      {io::tfrecord::frame("hello"), "not a tf.train.Example"},
      {io::tfrecord::frame(""), "no features"},
  }));
  const fs::path path = files.put("a.tfrecord", bad + record({3, 4}, 1) + record({5, 6}, 2));
  const Dataset dataset = open(path, {.first_label = 0});
  CHECK(dataset->fields()[1].classes == 3);
  CHECK_THAT(bad_example(dataset, 0), mentions(path.string() + ", record 0: ") && mentions(cause));
  CHECK(example(dataset, 2) == Example{{5, 6}, 2});
  CHECK_THAT(bad_example(open(path, {.classes = 2}), 2),
             mentions("record 2: the label 2 is out of range"));
}

TEST_CASE("a serialized tensor is not taken for pixels") {
  const Files files;
  const auto with = [&](const std::string& bytes) {
    const std::string feature = field(1, "x") + field(2, field(1, field(1, bytes)));
    return files.put("a.tfrecord", io::tfrecord::frame(field(1, field(1, feature))));
  };
  // The f32 vector [0, 0].
  const std::string tensor =
      "\x08\x01" + field(2, field(2, "\x08\x02")) + field(4, std::string(8, 0));
  CHECK_THAT(refusal({with(tensor)}, {.labelled = false}), mentions("tf.io.serialize_tensor"));
  CHECK(open(with(tensor + 'x'), {.labelled = false})->fields()[0].shape == Shape{19});
}

TEST_CASE("arrays follow a table only if its numbers went in as they are") {
  const Files files;
  const auto refusal_after = [&](data::Scaling scaling) {
    const Dataset table =
        open(fixtures / "table.csv.gz", files.cached({.table = {.scaling = scaling}}));
    return refusal({fixtures / "x.npy"}, {.labelled = false, .like = table->encoding()});
  };
  CHECK_THAT(refusal_after(data::Scaling::standard), mentions("the training data was a table"));
  CHECK(refusal_after(data::Scaling::none) == "nothing was thrown");
  CHECK(refusal_after(data::Scaling::pixels) == "nothing was thrown");
}

TEST_CASE("a TFRecord file whose framing is lost is refused") {
  const Files files;
  std::string bytes = records(0, 3);
  const auto refusal_of = [&](const std::string& contents) {
    return refusal({files.put("a.tfrecord", contents)});
  };
  for (const std::size_t lost : {std::size_t{1}, bytes.size() / 3 - 2}) {
    CHECK_THAT(refusal_of(bytes.substr(0, bytes.size() - lost)),
               mentions("a.tfrecord: the file is cut off in record 2"));
  }
  bytes[bytes.size() / 3] ^= 1;
  CHECK_THAT(refusal_of(bytes), mentions("a.tfrecord: the header of record 1"));
  CHECK_THAT(refusal_of("<!DOCTYPE html><html>Not found"), mentions("a web page"));
  CHECK_THAT(refusal_of(""), mentions("no examples"));
  CHECK_THAT(refusal({fixtures / "zlib.tfrecord"}), mentions("ZLIB"));
}

TEST_CASE("a record past the limit is refused unread, and one may begin as gzip does") {
  const Files files;
  const std::string like_gzip = io::tfrecord::frame(std::string(0x088B1F, 0));
  REQUIRE(like_gzip.starts_with(io::gzip_magic));
  CHECK(open(files.put("a.tfrecord", like_gzip + records(0, 1)), files.cached())->size() == 2);

  files.copy("images/ant/00.png", "images/a/0.png");
  fs::resize_file(files.copy("images/ant/00.png", "images/b/0.png"), std::uint64_t{1} << 33U);
  CHECK_THAT(bad_example(open(files / "images"), 1),
             mentions("b/0.png: it has 8.0 GiB, and the limit"));
}

TEST_CASE("members of a tar file are chosen by key") {
  const Files files;
  const fs::path path = fixtures / "npy.tar.gz";
  CHECK(two_values(open(path, files.cached({.targets = Targets::values, .label_key = "size"})),
                   3) == std::array{3.0F, 0.5F});
  CHECK(example(open(path, files.cached({.input_key = "png;input", .label_key = "json"})), 5) ==
        expected(5));
  CHECK_THAT(refusal({path}, files.cached({.input_key = "jpg"})),
             mentions("sample 0 (größe/000)") && mentions(R"(only "input.npy" and "json")"));
  CHECK_THAT(refusal({path}, files.cached({.label_key = "kind"})),
             mentions(R"(only "label" and "size")"));
}

TEST_CASE("a bad sample is named, and a tar file that is cut off is refused") {
  const Files files;
  const std::string whole = unpacked("png-0.tar.gz");
  const auto with = [&](const std::string& bytes) { return files.put("a.tar", bytes); };
  // Each member is a header and one block.
  const Dataset unlabelled_first = open(with(whole.substr(1024)));
  CHECK_THAT(bad_example(unlabelled_first, 0),
             mentions("a.tar, sample 0 (000): ") && mentions("no label"));
  CHECK(example(unlabelled_first, 1) == expected(1));

  std::string changed = whole;
  changed[2048 + 512] = 'x';
  changed[4096 + 1536 + 50] ^= 1;
  const Dataset damaged = open(with(changed));
  CHECK_THAT(bad_example(damaged, 1), mentions("sample 1 (001): the label \"x\" is text"));
  CHECK_THAT(bad_example(damaged, 2), mentions("sample 2 (002): "));

  CHECK(open(with(whole + unpacked("png-1.tar.gz")))->size() == 12);
  for (const std::size_t size : {2048, 2100, 2560, 3600}) {
    CHECK_THAT(refusal({with(whole.substr(0, size))}), mentions("a.tar: ") && mentions("cut off"));
  }
  changed[2048] ^= 1;
  CHECK_THAT(refusal({with(changed)}), mentions("damaged or cut off after byte 2,048"));
  CHECK_THAT(refusal({with(read_file(fixtures / "keras.npz"))}), mentions("a zip archive"));
  CHECK_THAT(refusal({with(std::string(10240, 0))}), mentions("no examples"));
}

TEST_CASE("a folder of images has a folder for each class") {
  const Files files;
  for (const char* name :
       {"a/10/x.png", "a/9/deep/x.PNG", "a/9/_DSC1.png", "a/9/._x.png", "a/__MACOSX/9/x.png",
        "a/.hidden/x.png", "a/9/Thumbs.db", "a/9/x.heic"}) {
    files.copy("images/ant/00.png", name);
  }
  const Dataset dataset = open(files / "a");
  CHECK(dataset->size() == 3);
  CHECK(dataset->encoding().classes == Names{"9", "10"});
  CHECK(example(dataset, 0).label == 1);
  CHECK_THAT(dataset->notes().at(0), mentions("1 file") && mentions("x.heic"));
  CHECK(open({fixtures / "images/cow", fixtures / "images/ant/"})->encoding().classes ==
        Names{"ant", "cow"});

  CHECK_THAT(refusal({fixtures / "images/ant"}), mentions("no classes"));
  CHECK(open(fixtures / "images/ant", {.labelled = false})->size() == 4);
  CHECK_THAT(refusal({files / "a"}, {.classes = 1}), mentions("2 classes"));
  files.copy("images/ant/00.png", "a/loose.png");
  CHECK_THAT(refusal({files / "a"}), mentions("a/loose.png lies beside"));
  for (const char* name : {"b/train/ant/x.png", "b/val/ant/x.png"}) {
    files.copy("images/ant/00.png", name);
  }
  CHECK_THAT(refusal({files / "b"}),
             mentions("train/ and val/") && mentions("`FitOptions::validation"));
  CHECK_THAT(refusal({files / "b/*"}), mentions("the class is unclear"));
  fs::create_directory_symlink("..", files / "b/val/ant/loop");
  CHECK_THAT(refusal({files / "b/val"}), mentions("link"));
}

TEST_CASE("images of unlike sizes need a transform, and a broken one is a bad example") {
  const Files files;
  files.put("a/0.jpg", "not an image");
  files.copy("large_grey.jpg", "a/1.jpg");
  files.copy("images/ant/00.png", "b/2.png");
  fs::create_symlink("gone.png", files / "b/3.png");
  CHECK_THAT(refusal({files.path()}),
             mentions("1.jpg comes out 16x24") &&
                 mentions("`OpenOptions::transforms = Transforms(\"resize:"));
  const Dataset dataset = open(files.path(), {.transforms = Transforms("resize:5x6")});
  CHECK(dataset->fields()[0].shape == Shape{3, 5, 6});
  CHECK_THAT(bad_example(dataset, 0), mentions("a/0.jpg: "));
  CHECK(example(dataset, 1).input.back() == Approx(128 / 255.0));
  CHECK(example(dataset, 2) == Example{expected(0).input, 1});
  CHECK_THAT(bad_example(dataset, 3), mentions("b/3.png: cannot read"));
}

TEST_CASE("validation maps classes by name, and an unknown one is refused at once") {
  const Files files;
  const auto like = [&](const Names& names, std::int64_t count = 0) {
    return files.cached({.classes = count, .like = data::Encoding{names, {3, 5, 6}}});
  };
  for (const char* name : {"images", "txt.tar.gz"}) {
    const Dataset dataset = open(fixtures / name, like({"aardvark", "ant", "bee", "cow"}));
    CHECK(dataset->fields()[1].classes == 4);
    CHECK(example(dataset, 4).label == 2);
  }
  CHECK(example(open(fixtures / "images/cow", like(animals)), 0) == expected(8));
  CHECK_THAT(refusal({fixtures / "images"}, like({"ant", "cow"})),
             mentions("04.png: the class \"bee\""));
  CHECK_THAT(refusal({fixtures / "images"}, like({}, 3)), mentions("numbers from 0 to 2"));
  CHECK_THAT(refusal({fixtures / "raw.tfrecord"}, like({}, 2)),
             mentions("record 8: the class \"2\""));
  for (const char* name : {"raw.tfrecord", "compressed.npz"}) {
    CHECK(example(open(fixtures / name, like({"-1", "0", "1", "2"})), 4).label == 2);
    CHECK_THAT(refusal({fixtures / name}, like(animals)), mentions("the class \"0\""));
  }
}

TEST_CASE("CIFAR-10's folder brings its test set") {
  const Files files;
  files.put("data_batch_1.bin", cifar(9) + cifar(10));
  files.put("data_batch_2.bin", cifar(3));
  files.put("test_batch.bin", cifar(7));
  files.put("batches.meta.txt", "airplane\n");
  const auto [train, validation] = data::open_split({files.path()});
  CHECK(train->parts() == std::vector<data::Part>{{2}, {1}});
  CHECK(train->fields() == validation->fields());
  const Example read = example(train, 2);
  CHECK(std::array{read.input[1023], read.input[1024], read.input[2048]} ==
        std::array{0.0F, 0.2F, 1.0F});
  CHECK((read.label == 3 && example(validation, 0).label == 7));
  CHECK_THAT(bad_example(train, 1), mentions("data_batch_1.bin, record 1: its label is 10"));
  CHECK(open(files / "test_batch.bin")->size() == 1);
  CHECK_THAT(refusal({files.put("cut.bin", cifar(1) + "x")}, {.format = Format::cifar10}),
             mentions("cut.bin: ") && mentions("record 1 is cut off"));
}

TEST_CASE("Keras's test arrays are the validation set") {
  const fs::path path = fixtures / "keras.npz";
  const auto [train, validation] = data::open_split({path}, {.transforms = Transforms("flip")});
  REQUIRE(validation->size() == 3);
  for (int i = 0; i < 3; ++i) CHECK(example(validation, i) == expected(11 - 5 * i));
  CHECK(open(path, {.like = train->encoding()})->size() == 3);
  CHECK(open(path, {.input_key = "x_train", .like = train->encoding()})->size() == 12);
  CHECK(example(open(path, {.input_key = "x_test"}), 0) == expected(11));
  CHECK(data::open_split({fixtures / "compressed.npz"}).validation == nullptr);
  CHECK_THAT(refusal({path}, {.label_key = "z"}),
             mentions("no array \"z\"") && mentions("\"y_test\""));
  CHECK_THAT(refusal({path}, {.labels = "y.npy"}), mentions("its own labels"));

  const Files files;
  std::string bytes = read_file(path);
  CHECK_THAT(refusal({files.put("a.npz", bytes.substr(0, 2000))}),
             mentions("a.npz: the file is cut off"));
  bytes[1000] ^= 1;
  CHECK_THAT(refusal({files.put("a.npz", bytes)}),
             mentions("a.npz: array x_train: the file is damaged"));
}

TEST_CASE(
    "several .npy files pair with their labels, and a value that is not finite is one bad "
    "example") {
  const Files files;
  save(files / "x0.npy", Tensor({2, 1}, std::vector{1.0, 1e300}));
  save(files / "y0.npy", Tensor({2}, std::vector{0, 0}));
  save(files / "x1.npy", Tensor(DType::f32, {0, 1}));
  save(files / "y1.npy", Tensor(DType::f32, {0}));
  save(files / "x2.npy", Tensor({2, 1}, std::vector{3, 4}));
  save(files / "y2.npy", Tensor({2}, std::vector{4.0F, std::nanf("")}));
  const Dataset dataset = open(files / "x?.npy", {.labels = files / "y?.npy"});
  CHECK(dataset->parts() == std::vector<data::Part>{{2}, {0}, {2}});
  CHECK(dataset->fields()[1].classes == 5);
  CHECK(example(dataset, 2) == Example{{3}, 4});
  CHECK_THAT(bad_example(dataset, 1), mentions("x0.npy, example 1: element 0 is inf"));
  CHECK_THAT(bad_example(dataset, 3), mentions("y2.npy, example 1: the label nan"));
  CHECK_THAT(refusal({files / "x?.npy"}, {.labels = files / "y0.npy"}), mentions("3 files"));
  save(files / "x2.npy", Tensor(DType::f32, {2, 2}));
  CHECK_THAT(refusal({files / "x?.npy"}, {.labels = files / "y?.npy"}), mentions("but [2] in"));
}

TEST_CASE("a large .npy file stays on disk") {
  const Files files;
  // The fixture's 12 examples, and then a hole that holds 1,999,988 black ones.
  std::string bytes = read_file(fixtures / "x.npy");
  const std::string from = "(12, 5, 6, 3), }     ";
  bytes.replace(bytes.find(from), from.size(), "(2000000, 5, 6, 3), }");
  const fs::path path = files.put("x.npy", bytes);
  const std::uintmax_t size = bytes.size() + (2'000'000 - 12) * 90;
  fs::resize_file(path, size);
  const Dataset dataset = open(path, {.labelled = false});
  CHECK(example(dataset, 7).input == expected(7).input);
  CHECK(example(dataset, 1'999'999).input == std::vector<float>(90));
  fs::resize_file(path, size - 1);
  CHECK_THROWS_WITH(example(dataset, 1'999'999), mentions("x.npy: the file has shrunk"));
  CHECK_THAT(refusal({path}, {.labelled = false}), mentions("x.npy: the file is cut off"));
}

TEST_CASE("damage anywhere in a file gives examples or an InputError") {
  const Files files;
  const auto [fixture, name] =
      GENERATE(table<std::string, std::string>({{"raw.tfrecord", "a.tfrecord"},
                                                {"npy.tar.gz", "a.tar"},
                                                {"keras.npz", "a.npz"},
                                                {"compressed.npz", "a.npz"}}));
  const std::string whole = unpacked(fixture);
  std::mt19937 random(1);
  // All are written first, since opening a file that is new waits for the clock to tick.
  data::Paths damaged;
  for (int round = 0; round < 100; ++round) {
    std::string bytes = whole;
    for (int i = 0; i < 3; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    damaged.push_back(files.put(std::to_string(round) + name, bytes));
  }
  int refused = 0;
  for (const fs::path& path : damaged) {
    try {
      const Dataset dataset = open(path);
      for (std::int64_t id = 0; id < dataset->size(); ++id) example(dataset, id);
    } catch (const InputError& error) {
      CHECK_THAT(error.what(), mentions(name));
      ++refused;
    }
  }
  CHECK(refused > 30);
}

}  // namespace
}  // namespace lockstep::test
