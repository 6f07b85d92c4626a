// Records and samples whose bytes, labels or names do not say what they are.
#include <fmt/core.h>

#include "data/files/fixture.hpp"

namespace lockstep::test {
namespace {

using data::Dataset;
using data::open;
using data::OpenOptions;

std::string bytes_feature(const std::string& name, const std::string& bytes) {
  return field(1, field(1, name) + field(2, field(1, field(1, bytes))));
}

std::string number_feature(const std::string& name, char number) {
  return field(1, field(1, name) + field(2, field(3, field(1, {number}))));
}

std::string raw_record(const std::string& bytes, const std::string& others = "") {
  return io::tfrecord::frame(
      field(1, bytes_feature("x", bytes) + number_feature("label", 0) + others));
}

std::string bytes_of(const Floats& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::string member(const std::string& name, const std::string& bytes) {
  std::string header(512, 0);
  const auto put = [&](std::size_t at, const std::string& text) {
    header.replace(at, text.size(), text);
  };
  put(0, name);
  put(100, "0000644");
  put(124, fmt::format("{:011o}", bytes.size()));
  put(148, std::string(8, ' ') + '0');
  put(257, std::string("ustar\0"
                       "00",
                       8));
  int sum = 0;
  for (const unsigned char byte : header) sum += byte;
  put(148, fmt::format("{:06o}", sum) + '\0');
  return header + bytes + std::string((512 - bytes.size() % 512) % 512, 0);
}

/// A tar file with an image and a label for each pair of a name and a label's text.
std::filesystem::path write_tar(const Files& files, const std::string& extension,
                                const std::vector<std::array<std::string, 2>>& samples) {
  std::string bytes;
  for (const auto& [name, label] : samples) {
    bytes += member(name + extension, label) +
             member(name + ".png", read_file(fixtures / "images/ant/00.png"));
  }
  return files.put("a.tar", bytes + std::string(1024, 0));
}

TEST_CASE("raw bytes need a type, which the run then keeps") {
  const Files files;
  const Floats values{0.5, -2, 3, 400};
  const auto vector = files.put("a.tfrecord", raw_record(bytes_of(values)));
  CHECK_THAT(refusal({vector}),
             mentions("16 bytes without a type") && mentions("`OpenOptions::input_type"));
  const Dataset training = open(vector, {.input_type = DType::f32});
  CHECK(example(training, 0).input == values);
  CHECK(example(open(vector, {.like = training->encoding()}), 0).input == values);
  CHECK(open(vector, {.start_from = data::Encoding{}})->fields()[0].shape == Shape{16});

  const auto image = files.put(
      "b.tfrecord",
      raw_record(bytes_of(values), number_feature("height", 2) + number_feature("width", 2)));
  CHECK_THAT(refusal({image}), mentions("`OpenOptions::input_type = DType::f32`"));
  const Dataset grey = open(image, {.input_type = DType::f32});
  CHECK(grey->fields()[0].shape == Shape{1, 2, 2});
  CHECK(example(grey, 0).input == values);
  CHECK_THAT(refusal({files.put("c.tfrecord", raw_record("123456"))}, {.input_type = DType::f32}),
             mentions("no whole number of f32"));
}

TEST_CASE("raw pixels take a shape and a layout") {
  const Files files;
  const std::string pixels{'\xFF', 0, 51, '\xFF', 0, 51};
  const Floats planes{1, 1, 0, 0, 0.2F, 0.2F};
  const Floats as_stored{1, 0, 0.2F, 1, 0, 0.2F};
  const auto bare = files.put("a.tfrecord", raw_record(pixels));
  const Shape shape{3, 1, 2};
  CHECK_THAT(refusal({bare}, {.input_shape = shape}),
             mentions("`OpenOptions::layout = ChannelLayout::channels_last`"));
  CHECK_THAT(refusal({bare}, {.input_shape = {1, 2, 2}}), mentions("`OpenOptions::input_type"));
  const Dataset training = open(bare, {.layout = channels_last, .input_shape = shape});
  CHECK(training->fields()[0].shape == shape);
  CHECK(example(training, 0).input == planes);
  CHECK(example(open(bare, {.input_shape = shape, .like = training->encoding()}), 0).input ==
        planes);
  CHECK(example(open(bare, {.layout = channels_first, .input_shape = shape}), 0).input ==
        as_stored);
  CHECK_THAT(refusal({files.put("b.tfrecord", raw_record(std::string(30, 'x')))},
                     {.input_shape = {5, 2, 3}}),
             mentions("`OpenOptions::input_shape = {3, 5, 2}` `OpenOptions::layout = "
                      "ChannelLayout::channels_last`"));

  const auto sized = files.put(
      "c.tfrecord", raw_record(pixels, number_feature("height", 1) + number_feature("width", 2)));
  CHECK(example(open(sized), 0).input == planes);
  CHECK_THAT(refusal({sized}, {.layout = channels_first}),
             mentions("`OpenOptions::input_shape = {3, 1, 2}`"));
  CHECK(example(open(sized, {.layout = channels_first, .input_shape = shape}), 0).input ==
        as_stored);
}

TEST_CASE("records' labels from 1 add no empty class") {
  const Files files;
  const auto path = files.put("a.tfrecord", record({1}, 1) + record({2}, 3) + record({3}, 2));
  CHECK_THAT(refusal({path}),
             mentions("from 1 to 3") && mentions("`OpenOptions::first_label = 1`"));
  for (const std::int64_t classes : {0, 3}) {
    const Dataset training = open(path, {.classes = classes, .first_label = 1});
    CHECK(training->fields()[1].classes == 3);
    CHECK(training->encoding().classes == Names{"1", "2", "3"});
    CHECK(example(training, 1).label == 2);
    CHECK(example(open(path, {.like = training->encoding()}), 1).label == 2);
    CHECK(open(path, {.start_from = training->encoding()})->fingerprint() ==
          training->fingerprint());
  }
  CHECK(open(path, {.first_label = 0})->fields()[1].classes == 4);
  CHECK(open(path, {.start_from = data::Encoding{}})->fields()[1].classes == 4);
}

TEST_CASE("examples whose names have a dot are not taken for one sample") {
  const Files files;
  const auto path = write_tar(files, ".cls", {{"leaf.0", "0"}, {"leaf.1", "1"}});
  for (const OpenOptions& options :
       {OpenOptions{}, OpenOptions{.input_key = "0.png", .label_key = "0.cls"}}) {
    CHECK_THAT(refusal({path}, options), mentions("ends at the first dot") &&
                                             mentions("leaf_0.cls for leaf.0.cls") &&
                                             !mentions("`OpenOptions::input_key"));
  }
  const Dataset apart = open(write_tar(files, ".cls", {{"a.v1", "0"}, {"b.v2", "1"}}));
  CHECK(example(apart, 1).label == 1);
  const auto views = write_tar(files, ".cls", {{"a.left", "0"}, {"a.right", "0"}});
  CHECK(open(views, {.input_key = "left.png", .label_key = "left.cls"})->size() == 1);
}

TEST_CASE("captions are not taken for classes") {
  const Files files;
  const auto path =
      write_tar(files, ".txt", {{"0", "an ant on a leaf"}, {"1", "a bee"}, {"2", "two cows"}});
  CHECK_THAT(refusal({path}), mentions("captions") && mentions("`OpenOptions::classes = 3`"));
  const Dataset confirmed = open(path, {.classes = 3});
  CHECK(open(path, {.start_from = confirmed->encoding()})->fields() == confirmed->fields());
}

TEST_CASE("labels that are text are decoded") {
  const Files files;
  const auto path = write_tar(files, ".txt", {{"0", "caf\xE9"}, {"1", "th\xE9"}});
  CHECK_THAT(refusal({path}), mentions("not UTF-8") && mentions("text_encoding"));
  CHECK(open(path, {.text_encoding = "cp1252"})->encoding().classes == Names{"café", "thé"});
  const auto marked = write_tar(files, ".txt", {{"0", "\xEF\xBB\xBFtea\r\n"}, {"1", "tea"}});
  CHECK(open(marked)->encoding().classes == Names{"tea"});
}

}  // namespace
}  // namespace lockstep::test
