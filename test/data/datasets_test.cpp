#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include <lockstep/core/error.hpp>
#include <lockstep/data/datasets.hpp>

#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::mentions;
using test::TempDir;

struct LabelledInput {
  std::vector<float> input;
  std::int32_t label = -1;

  bool operator==(const LabelledInput&) const = default;
};

LabelledInput example(const Dataset& dataset, std::int64_t id) {
  LabelledInput result{std::vector<float>(dataset->fields()[0].shape.elements())};
  dataset->read({id}, std::array<void*, 2>{result.input.data(), &result.label});
  return result;
}

Tensor counting(const Shape& shape, DType dtype = DType::f32) {
  std::vector<float> values(shape.elements());
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor(shape, values).to(dtype);
}

/// The message of the InputError that `make` must throw.
template <class Make>
std::string refusal(Make make) {
  try {
    make();
  } catch (const InputError& error) {
    return error.what();
  }
  FAIL("the data was accepted");
  return {};
}

std::string refusal(const Tensor& inputs, const Tensor& labels, std::int64_t classes = 0) {
  return refusal([&] { from_tensors(inputs, labels, classes); });
}

/// Two images of 1 by 2 pixels.
std::string idx_images() {
  return "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2\0\0\xFF\0"s;
}

std::string idx_labels() {
  return "\0\0\x08\1\0\0\0\2\0\4"s;
}

TEST_CASE("every pixel is exactly its value divided by 255") {
  const LabelledInput read = example(from_tensors(counting({1, 256}, DType::u8), counting({1})), 0);
  for (int value = 0; value < 256; ++value) {
    REQUIRE(read.input[value] == static_cast<float>(value) / 255.0F);
  }
}

TEST_CASE("other types keep their values, as inputs and as labels") {
  for (int type = static_cast<int>(DType::i8); type <= static_cast<int>(DType::f64); ++type) {
    const auto dtype = static_cast<DType>(type);
    const Dataset dataset = from_tensors(counting({3, 2}, dtype), counting({3, 1}, dtype));
    CHECK(dataset->size() == 3);
    CHECK(dataset->fields() ==
          std::vector<Field>{{"input", DType::f32, {2}}, {"label", DType::i32, {}, 3}});
    CHECK(example(dataset, 2) == LabelledInput{{4, 5}, 2});
    CHECK_THROWS_WITH(example(dataset, 3), mentions("no example 3"));
  }
}

TEST_CASE("images get their channels first") {
  const auto shape_from = [](const Shape& shape) {
    return to_string(from_tensors(counting(shape), counting({2}))->fields()[0].shape);
  };
  CHECK(shape_from({2, 5, 6}) == "[1, 5, 6]");
  CHECK(shape_from({2, 3, 5, 6}) == "[3, 5, 6]");
  CHECK(shape_from({2, 3, 4, 4}) == "[3, 4, 4]");
  CHECK(shape_from({2, 5, 6, 7}) == "[5, 6, 7]");
  CHECK(shape_from({2, 5, 6, 1}) == "[1, 5, 6]");
  CHECK(shape_from({2, 5, 6, 4}) == "[4, 5, 6]");

  const DType dtype = GENERATE(DType::i8, DType::f16, DType::f64);
  CHECK(example(from_tensors(counting({2, 2, 2, 3}, dtype), counting({2}),
                             {.layout = ChannelLayout::channels_last}),
                1)
            .input == std::vector<float>{12, 15, 18, 21, 13, 16, 19, 22, 14, 17, 20, 23});
}

TEST_CASE("one-hot labels become classes, and their width the class count") {
  const Dataset dataset =
      from_tensors(counting({2, 5}), Tensor({2, 3}, std::vector<float>{0, 1, 0, 1, 0, 0}));
  CHECK(dataset->fields()[1].classes == 3);
  CHECK(example(dataset, 0).label == 1);
  CHECK(example(dataset, 1).label == 0);
  CHECK_THAT(refusal(counting({2, 5}), Tensor({2, 2}, std::vector{0, 1, 1, 1})),
             mentions("example 1") && mentions("one-hot"));
}

TEST_CASE("a bad label is named with its example") {
  const auto refusal_of = [](double label, std::int64_t classes = 0) {
    return refusal(counting({2, 1}), Tensor({2}, std::vector{0.0, label}), classes);
  };
  CHECK_THAT(refusal_of(-1), mentions("example 1: the label -1 "));
  CHECK_THAT(refusal_of(0.5), mentions("example 1: the label 0.5 "));
  CHECK_THAT(refusal_of(std::nan("")), mentions("example 1: the label nan "));
  CHECK_THAT(refusal_of(10, 10), mentions("example 1: the label 10 ") && mentions("0 to 9"));
  CHECK_THAT(refusal_of(4e9), mentions("example 1: the label 4000000000 "));
  CHECK(from_tensors(counting({2, 1}), counting({2}), 10)->fields()[1].classes == 10);
}

TEST_CASE("an input that is no finite f32 is named with its example") {
  const double bad = GENERATE(std::nan(""), -std::numeric_limits<double>::infinity(), 1e300);
  CHECK_THAT(refusal(Tensor({2, 2}, std::vector{0.0, 0.0, 0.0, bad}), counting({2})),
             mentions("example 1: element 1"));
}

TEST_CASE("arrays that do not make a data set are refused") {
  CHECK_THAT(refusal(counting({3, 2}), counting({2})),
             mentions("3 examples") && mentions("2 labels"));
  CHECK_THAT(refusal(counting({3}), counting({3, 2})), mentions("swapped"));
  CHECK_THAT(refusal(counting({3, 1}), counting({3, 2})), mentions("swapped"));
  CHECK_THAT(refusal(counting({3}), counting({3})), mentions("like labels"));
  CHECK_THAT(refusal(counting({0, 2}), counting({0})), mentions("no examples"));
  CHECK_THAT(refusal(counting({3, 2}), counting({})), mentions("Labels must be"));
  CHECK_THAT(refusal(counting({3, 2}), counting({3, 0})), mentions("Labels must be"));
  CHECK_THAT(refusal(counting({3, 2}), counting({3, 2, 2})), mentions("swapped"));
}

TEST_CASE("a file's name gives its format, unless an option does") {
  const TempDir dir;
  const fs::path labels = dir.write("labels.idx", idx_labels());
  for (const char* name : {"x.idx", "X.IDX.GZ", "x.idx3", "train-images-idx3-ubyte",
                           "train-images-idx3-ubyte.gz", "train-images.idx3-ubyte"}) {
    CHECK(example(open(dir.write(name, idx_images()), {labels}), 1) == LabelledInput{{1, 0}, 4});
  }
  for (const char* name : {"x.npy", "X.NPY", "x-idx3.npy.gz"}) {
    fs::copy_file(LOCKSTEP_IO_FIXTURES "/f4.npy.gz", dir / name);
    CHECK(example(open(dir / name, {labels}), 1).input.back() == 23);
  }
  const fs::path unnamed = dir.write("x.dat", idx_images());
  CHECK_THAT(refusal([&] { open(unnamed, {labels}); }),
             mentions(unnamed) && mentions("OpenOptions::format"));
  CHECK(open(unnamed, {labels, Format::idx})->name() == unnamed.string());
}

TEST_CASE("booleans are not divided by 255") {
  const fs::path booleans = LOCKSTEP_IO_FIXTURES "/booleans.npy";
  CHECK(example(open(booleans, {booleans}), 1) == LabelledInput{{0, 1}, 1});
}

TEST_CASE("mistakes with files name the files") {
  const TempDir dir;
  const fs::path images = dir.write("x.idx", idx_images());
  const fs::path labels = dir.write("y.idx", idx_labels());
  CHECK_THAT(refusal([&] { open(images); }), mentions(images) && mentions("OpenOptions::labels"));
  CHECK_THAT(refusal([&] { open(labels, {images}); }), mentions(labels) && mentions("swapped"));
  CHECK_THAT(refusal([&] { open(images, {.labels = labels, .classes = 4}); }),
             mentions(labels.string() + ", example 1: the label 4 "));
  CHECK_THAT(refusal([&] { open(dir / "mnist", {labels}); }), mentions("mnist: cannot read"));
  CHECK_THAT(refusal([&] { open(dir.path(), {labels}); }), mentions("is 2 files"));
}

TEST_CASE("Fashion-MNIST is four files in a folder") {
  const TempDir dir;
  CHECK_THAT(refusal([&] { fashion_mnist(dir.path()); }),
             mentions("dataset-fashion-mnist") && mentions("fashion_mnist(folder)"));
  dir.write("train-images-idx3-ubyte.gz", idx_images());
  dir.write("train-labels-idx1-ubyte.gz", idx_labels());
  dir.write("t10k-images-idx3-ubyte", idx_images());
  dir.write("t10k-labels-idx1-ubyte", idx_labels());
  const Split split = fashion_mnist(dir.path());
  CHECK_THAT(split.train->name(), mentions("train-images"));
  CHECK_THAT(split.validation->name(), mentions("t10k-images"));
  CHECK(split.train->fields()[1].classes == 10);
}

TEST_CASE("synthetic data is endless, uniform and a function of the seed") {
  const std::vector<Field> fields{{"input", DType::f32, {3, 7}}, {"label", DType::i32, {}, 5}};
  const Dataset dataset = synthetic(fields, 1);
  CHECK(dataset->size() == Source::endless);
  CHECK(dataset->fields() == fields);
  CHECK(example(dataset, 1'000'000'000'000) == example(synthetic(fields, 1), 1'000'000'000'000));
  CHECK(example(dataset, 0) != example(synthetic(fields, 2), 0));

  std::set<float> values;
  std::set<int> labels;
  for (int id = 0; id < 200; ++id) {
    const LabelledInput read = example(dataset, id);
    values.insert(read.input.begin(), read.input.end());
    labels.insert(read.label);
  }
  CHECK(labels == std::set{0, 1, 2, 3, 4});
  CHECK(values.size() > 4150);
  CHECK(*values.begin() >= 0);
  CHECK(*values.rbegin() < 1);
  CHECK(std::reduce(values.begin(), values.end()) / 4200 == Approx(0.5).margin(0.02));
  CHECK_THROWS_AS(synthetic({{"label", DType::i32}}), InputError);
}

TEST_CASE("holding out puts each example on one side, by the seed") {
  const Dataset whole = from_tensors(counting({101, 1}), counting({101}));
  const auto classes_of = [](const Dataset& part) {
    std::multiset<int> labels;
    for (std::int64_t id = 0; id < part->size(); ++id) labels.insert(example(part, id).label);
    return labels;
  };
  const Split split = hold_out(whole, 0.2, 1);
  CHECK(split.validation->size() == 20);
  std::multiset<int> both = classes_of(split.train);
  both.merge(classes_of(split.validation));
  CHECK(both == classes_of(whole));
  CHECK(classes_of(split.validation) == classes_of(hold_out(whole, 0.2, 1).validation));
  CHECK(classes_of(split.validation) != classes_of(hold_out(whole, 0.2, 2).validation));

  CHECK(hold_out(whole, 0).validation == nullptr);
  for (const double fraction : {-0.1, 1.0, 20.0, std::nan(""), 0.001, 0.999}) {
    CHECK_THAT(refusal([&] { hold_out(whole, fraction); }), mentions("`HeldOut::fraction"));
  }
  CHECK_THAT(refusal([&] { hold_out(synthetic(whole->fields()), 0.1); }), mentions("endless"));
}

TEST_CASE("targets that are values become f32, unscaled") {
  for (const DType dtype : {DType::u8, DType::i64, DType::f16, DType::f64}) {
    const Dataset dataset =
        from_tensors(counting({3, 1}), counting({3, 2}, dtype), {.targets = Targets::values});
    REQUIRE(dataset->fields()[1] == Field{"label", DType::f32, {2}});
    float input = 0;
    std::array<float, 2> targets{};
    dataset->read({2}, std::array<void*, 2>{&input, targets.data()});
    CHECK(targets == std::array{4.0F, 5.0F});
  }
  const TempDir dir;
  OpenOptions options{.labels = dir.write("y.idx", idx_labels()), .targets = Targets::values};
  const fs::path images = dir.write("x.idx", idx_images());
  CHECK(open(images, options)->fields()[1] == Field{"label", DType::f32, {1}});
  options.unit_targets = true;
  CHECK_THAT(refusal([&] { open(images, options); }), mentions("y.idx, example 1: target 0 is 4"));
}

TEST_CASE("targets must be finite, and from 0 to 1 where that is asked for") {
  const auto with_last = [](double last, bool unit) {
    return from_tensors(counting({2, 2}), Tensor({2, 2}, std::vector{0.0, 1.0, 0.5, last}),
                        {.targets = Targets::values, .unit_targets = unit});
  };
  CHECK(with_last(-2.5, false)->size() == 2);
  CHECK(with_last(1, true)->size() == 2);
  for (const double bad : {std::nan(""), 1e300}) {
    CHECK_THAT(refusal([&] { with_last(bad, false); }), mentions("example 1: target 1"));
  }
  CHECK_THAT(refusal([&] { with_last(-0.1, true); }), mentions("example 1") && mentions("0 to 1"));
}

TEST_CASE("inputs open without labels") {
  const TempDir dir;
  const Dataset inputs =
      open(dir.write("x", idx_images()), {.format = Format::idx, .labelled = false});
  REQUIRE(inputs->fields() == std::vector<Field>{{"input", DType::f32, {1, 1, 2}}});
  REQUIRE(inputs->size() == 2);
  std::array<float, 2> pixels{};
  inputs->read({1}, std::array<void*, 1>{pixels.data()});
  CHECK(pixels == std::array{1.0F, 0.0F});
  CHECK_THAT(refusal([&] { open(dir.write("y.idx", idx_labels()), {.labelled = false}); }),
             mentions("like labels"));
}

}  // namespace
}  // namespace lockstep::data
