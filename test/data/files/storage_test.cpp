// What arrays become by their type, their shape and their labels, in training and after it.
#include <numeric>

#include "data/files/fixture.hpp"
#include "data/preprocessor.hpp"

namespace lockstep::test {
namespace {

using data::Dataset;
using data::Encoding;
using data::OpenOptions;

/// An array that repeats `values`.
Tensor filled(const Shape& shape, const Floats& values, DType dtype = DType::f32) {
  Floats all(shape.elements());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = values[i % values.size()];
  return Tensor(shape, all).to(dtype);
}

Tensor counting_array(const Shape& shape) {
  Floats all(shape.elements());
  std::iota(all.begin(), all.end(), 0.0F);
  return {shape, all};
}

Dataset open_arrays(const Tensor& inputs, const Tensor& labels, OpenOptions options) {
  const Files files;
  save(files / "x.npy", inputs);
  save(files / "y.npy", labels);
  options.labels = files / "y.npy";
  return data::open(files / "x.npy", options);
}

Dataset open_arrays(const Tensor& inputs, const OpenOptions& options = {}) {
  return open_arrays(inputs, filled({inputs.shape()[0]}, {0, 1}), options);
}

/// What a run keeps of it.
Encoding saved(const Dataset& dataset) {
  return data::encoding_from_json(to_json(dataset->encoding()));
}

float first_value(const Dataset& dataset) {
  return example(dataset, 0).input[0];
}

Floats targets_of(const Dataset& dataset) {
  Floats targets(dataset->fields()[1].shape.elements());
  dataset->read_label({0}, targets.data());
  return targets;
}

TEST_CASE("bytes are divided by 255 only where they are pixels") {
  const auto read = [](const Shape& shape, float most, const OpenOptions& options = {}) {
    return first_value(open_arrays(filled(shape, {most, 0}, DType::u8), options));
  };
  CHECK(read({2, 4}, 1) == 1);
  CHECK(read({2, 28, 28}, 1) == 1);
  CHECK(read({2, 784}, 16) == 16);
  CHECK(read({2, 13}, 255) == 255);
  CHECK(read({2, 4, 4}, 51) == 0.2F);
  CHECK(read({2, 784}, 255) == 1);
  CHECK(read({2, 3072}, 255) == 1);

  CHECK_THAT(refusal([&] {
               read({2, 128}, 255);
             }),
             mentions("x.npy: ") && mentions("`OpenOptions::pixels = true`") &&
                 mentions("`OpenOptions::pixels = false`"));
  CHECK_THAT(refusal([&] { read({2, 100}, 100); }), mentions("`OpenOptions::pixels"));
  CHECK(read({2, 128}, 255, {.pixels = true}) == 1);
  CHECK(read({2, 784}, 255, {.pixels = false}) == 255);
  CHECK(first_value(open_arrays(filled({2, 4}, {51}), {.pixels = true})) == 0.2F);
}

TEST_CASE("the same values give the same inputs in any type that a trained model is given") {
  const std::vector types{DType::u8, DType::i16, DType::i64, DType::f32, DType::f64};
  for (const Shape& shape : {Shape{2, 4, 4}, Shape{2, 5}}) {
    for (const Floats& values : {Floats{200, 7, 0}, Floats{1, 0}}) {
      const Files files;
      const auto path = [&](DType type) { return files / (std::string(to_string(type)) + ".npy"); };
      for (const DType type : types) save(path(type), filled(shape, values, type));
      const std::filesystem::path labels = files / "y.npy";
      save(labels, filled({2}, {0, 1}));
      for (const DType trained : types) {
        const Dataset training = data::open(path(trained), {.labels = labels});
        for (const DType given : types) {
          CAPTURE(to_string(shape), values, to_string(trained), to_string(given));
          CHECK(example(data::open(path(given), {.labels = labels, .like = saved(training)}), 1) ==
                example(training, 1));
          CHECK(example(data::open(path(given), {.labels = labels, .start_from = saved(training)}),
                        1) == example(training, 1));
        }
      }
    }
  }
}

TEST_CASE("pixels and their fractions stand for each other, and other values are in doubt") {
  const Tensor bytes = filled({2, 4, 4}, {51, 255}, DType::u8);
  const Tensor fractions = filled({2, 4, 4}, {0.2F, 1});
  CHECK(first_value(open_arrays(fractions, {.like = saved(open_arrays(bytes))})) == 0.2F);
  CHECK(first_value(open_arrays(bytes, {.like = saved(open_arrays(fractions))})) == 0.2F);

  const Tensor standardized = filled({2, 4, 4}, {-1.5, 2.5});
  CHECK_THAT(refusal([&] { open_arrays(standardized, {.like = saved(open_arrays(bytes))}); }),
             mentions("from -1.5 to 2.5") && mentions("`OpenOptions::pixels = false`"));
  CHECK_THAT(refusal([&] { open_arrays(bytes, {.like = saved(open_arrays(standardized))}); }),
             mentions("`OpenOptions::pixels = true`"));
  CHECK(first_value(open_arrays(standardized,
                                {.pixels = false, .like = saved(open_arrays(bytes))})) == -1.5);
  CHECK_THAT(refusal({fixtures / "images"},
                     {.labelled = false, .like = saved(open_arrays(filled({2, 3, 5, 6}, {200})))}),
             mentions("unscaled values from 0 to 200"));
}

TEST_CASE("a model of images from -1 to 1 refuses other scales in any type") {
  const Tensor centred = filled({2, 4, 4}, {-1, 0.25});
  const Tensor fractions = filled({2, 4, 4}, {0, 0.5});
  const Encoding run = saved(open_arrays(centred));
  for (const DType type : {DType::u8, DType::i64, DType::f32}) {
    CHECK_THAT(refusal([&] {
                 open_arrays(filled({2, 4, 4}, {0, 164}, type), {.like = run});
               }),
               mentions("`OpenOptions::pixels = false`"));
  }
  CHECK_THAT(refusal([&] { open_arrays(fractions, {.like = run}); }), mentions("from -1 to 0.25"));
  CHECK_THAT(refusal([&] { open_arrays(centred, {.like = saved(open_arrays(fractions))}); }),
             mentions("`OpenOptions::pixels = false`"));
  CHECK(first_value(open_arrays(fractions, {.pixels = false, .like = run})) == 0);
  CHECK(first_value(open_arrays(
            fractions, {.like = saved(open_arrays(filled({2, 4, 4}, {-0.5, 0.5})))})) == 0);
}

TEST_CASE("labels of -1 and +1 are refused for the -1") {
  CHECK_THAT(refusal([] {
               open_arrays(counting_array({2, 3}), filled({2}, {1, -1}), {});
             }),
             mentions("the label -1 is not a class"));
}

TEST_CASE("files of one data set are scaled alike") {
  const Files files;
  save(files / "x0.npy", filled({1, 4, 4}, {1}, DType::u8));
  save(files / "x1.npy", filled({1, 4, 4}, {255}, DType::u8));
  save(files / "x2.npy", filled({1, 4, 4}, {51}));
  const Dataset dataset = data::open(files / "x?.npy", {.labelled = false});
  CHECK(example(dataset, 0).input[0] == 1 / 255.0F);
  CHECK(example(dataset, 2).input[0] == 0.2F);
}

TEST_CASE("arrays follow a table of pixels") {
  const Files files;
  const Dataset table = data::open(fixtures / "table.csv.gz",
                                   files.cached({.table = {.scaling = data::Scaling::pixels}}));
  CHECK(first_value(
            open_arrays(filled({2, 90}, {51}), {.labelled = false, .like = saved(table)})) == 0.2F);
}

TEST_CASE("a run of 0.1.0 reads its arrays as it did, with the same fingerprint") {
  const Tensor flags = filled({2, 2, 8, 4}, {1, 0}, DType::u8);
  const Tensor from_one = filled({2}, {1, 2});
  const Encoding released{.input = {4, 2, 8}};
  for (const OpenOptions& options :
       {OpenOptions{.like = released}, OpenOptions{.start_from = released}}) {
    const Dataset dataset = open_arrays(flags, from_one, options);
    CHECK(dataset->fields() ==
          std::vector<data::Field>{{"input", DType::f32, {4, 2, 8}}, {"label", DType::i32, {}, 3}});
    CHECK(first_value(dataset) == 1 / 255.0F);
    CHECK_FALSE(dataset->encoding().storage);
    CHECK(dataset->fingerprint() !=
          open_arrays(flags, from_one, {.layout = channels_last, .first_label = 0})->fingerprint());
  }
  // That release gave these numbers.
  CHECK(data::open(fixtures / "x.npy", {.labels = fixtures / "y.npy"})->fingerprint() ==
        0xC2FAFE396DD7EFF0);
  CHECK(data::open(fixtures / "raw.tfrecord")->fingerprint() == 0x30968F4D8FC617D6);
}

TEST_CASE("the layout is asked for where the shape leaves a doubt") {
  const auto shape_of = [](const Shape& example, const OpenOptions& options = {}) {
    return open_arrays(counting_array(example.prepend(2)), options)->fields()[0].shape;
  };
  for (const Shape& shape : {Shape{3, 32, 32}, Shape{13, 16, 16}, Shape{64, 7, 7}, Shape{2, 6, 9},
                             Shape{3, 4, 4}, Shape{3, 1, 50}}) {
    CHECK(shape_of(shape) == shape);
  }
  CHECK(shape_of({16, 12, 3}) == Shape{3, 16, 12});
  for (const Shape& shape : {Shape{16, 16, 2}, Shape{2, 8, 4}, Shape{16, 16, 13}, Shape{3, 9, 3},
                             Shape{8, 8, 8}, Shape{4, 4, 3}, Shape{7, 7, 64}, Shape{64, 4, 4}}) {
    CHECK_THAT(refusal([&] { shape_of(shape); }),
               mentions("`OpenOptions::layout = ChannelLayout::channels_last`"));
    CHECK(shape_of(shape, {.layout = channels_first}) == shape);
    CHECK(shape_of(shape, {.layout = channels_last}) == Shape{shape[2], shape[0], shape[1]});
  }
  CHECK(shape_of({5, 6, 7, 2}, {.layout = channels_last}) == Shape{2, 5, 6, 7});
}

TEST_CASE("a trained model keeps its layout, and takes the other where the channels show it") {
  const Tensor cube = counting_array({2, 2, 2, 2});
  const Encoding trained = saved(open_arrays(cube, {.layout = channels_last}));
  const Floats expected{0, 2, 4, 6, 1, 3, 5, 7};
  CHECK(example(open_arrays(cube, {.like = trained}), 0).input == expected);
  CHECK(example(open_arrays(cube, {.start_from = trained}), 0).input == expected);
  CHECK(open_arrays(counting_array({2, 2, 9, 9}), {.layout = channels_last, .like = trained})
            ->fields()[0]
            .shape == Shape{2, 9, 9});

  data::Preprocessor preprocessor(trained, trained.input);
  Floats input(8);
  preprocessor.prepare_for(DType::f32, cube.shape());
  preprocessor.from_numbers(cube.bytes().data(), input.data());
  CHECK(input == expected);
}

TEST_CASE("examples in memory are scaled as the training set was, or refused") {
  const auto read = [](const Tensor& training, const Tensor& given) {
    const Encoding trained = saved(open_arrays(training));
    data::Preprocessor preprocessor(trained, trained.input);
    Floats input(trained.input.elements());
    preprocessor.prepare_for(given.dtype(), given.shape());
    preprocessor.from_numbers(given.bytes().data(), input.data());
    return input[0];
  };
  const auto image = [](float value, DType dtype) { return filled({2, 4, 4}, {value}, dtype); };
  CHECK(read(image(1, DType::u8), image(1, DType::u8)) == 1);
  CHECK(read(image(51, DType::f32), image(51, DType::u8)) == 51);
  CHECK(read(image(0.2F, DType::f32), image(51, DType::u8)) == 0.2F);
  CHECK(read(image(0.2F, DType::f32), image(51, DType::f32)) == 0.2F);
  CHECK(read(image(51, DType::u8), image(51, DType::i32)) == 0.2F);
  CHECK(read(image(51, DType::u8), image(0.2F, DType::f32)) == 0.2F);
  CHECK_THAT(refusal([&] { read(image(51, DType::u8), image(51, DType::f32)); }),
             mentions("trained on pixels"));
}

TEST_CASE("targets that are flattened fields follow the inputs' channels, and come back") {
  const Tensor inputs = counting_array({1, 5, 1, 3});
  const Tensor fields = counting_array({1, 10});
  OpenOptions options{.targets = data::Targets::values};
  CHECK_THAT(refusal([&] { open_arrays(inputs, fields, options); }),
             mentions("`OpenOptions::layout = ChannelLayout::channels_last`"));
  CHECK(targets_of(open_arrays(inputs, counting_array({1, 5}), options)) == Floats{0, 1, 2, 3, 4});
  CHECK(targets_of(open_arrays(counting_array({1, 3, 1, 5}), fields, options))[1] == 1);

  options.layout = channels_last;
  const Dataset training = open_arrays(inputs, fields, options);
  Floats targets = targets_of(training);
  CHECK(targets == Floats{0, 2, 4, 6, 8, 1, 3, 5, 7, 9});
  CHECK(targets_of(open_arrays(inputs, fields,
                               {.targets = options.targets, .like = saved(training)})) == targets);
  Floats restored(10);
  data::restore_targets(saved(training), std::span(targets), std::span(restored));
  CHECK(restored == Floats{0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
}

TEST_CASE("a row of an array takes a shape") {
  const Tensor rows = counting_array({2, 10});
  CHECK(open_arrays(rows, {.input_shape = {1, 2, 5}})->fields()[0].shape == Shape{1, 2, 5});
  CHECK_THAT(refusal([&] {
               open_arrays(rows, {.input_shape = {2, 1, 5}});
             }),
             mentions("`OpenOptions::layout"));
  CHECK_THAT(refusal([&] { open_arrays(rows, {.input_shape = {1, 3, 3}}); }), mentions("9 values"));
  CHECK(
      example(open_arrays(rows, {.layout = channels_last, .input_shape = {2, 1, 5}}), 0).input[1] ==
      2);
}

TEST_CASE("an array's labels from 1 are asked about, and then name the classes") {
  const Tensor inputs = counting_array({3, 2});
  const Tensor labels = filled({3}, {1, 2, 3});
  CHECK_THAT(
      refusal([&] { open_arrays(inputs, labels, {}); }),
      mentions("y.npy: the labels run from 1 to 3") && mentions("`OpenOptions::first_label = 1`"));
  CHECK_THAT(refusal([&] { open_arrays(inputs, labels, {.classes = 3}); }),
             mentions("`OpenOptions::first_label = 1`"));
  CHECK(open_arrays(inputs, labels, {.first_label = 0})->fields()[1].classes == 4);
  CHECK(open_arrays(inputs, labels, {.classes = 4})->fields()[1].classes == 4);

  const Dataset training = open_arrays(inputs, labels, {.first_label = 1});
  CHECK(training->fields()[1].classes == 3);
  CHECK(training->encoding().classes == Names{"1", "2", "3"});
  CHECK(example(training, 2).label == 2);
  for (const OpenOptions& options :
       {OpenOptions{.like = saved(training)}, OpenOptions{.start_from = saved(training)}}) {
    const Dataset some = open_arrays(inputs, filled({3}, {2}), options);
    CHECK(some->fields()[1].classes == 3);
    CHECK(example(some, 0).label == 1);
  }
  const Tensor from_zero = filled({3}, {0, 1});
  CHECK_THAT(refusal([&] { open_arrays(inputs, from_zero, {.like = saved(training)}); }),
             mentions("numbers from 1 to 3"));
  CHECK(
      open_arrays(inputs, from_zero, {.start_from = saved(training)})->encoding().classes.empty());
}

TEST_CASE("classes keep the numbers of the run that they start from, if it has them all") {
  Encoding run = saved(data::open(fixtures / "images"));
  const data::Paths two{fixtures / "images/bee", fixtures / "images/cow"};
  const Dataset kept = data::open(two, {.start_from = run});
  CHECK(kept->encoding().classes == Names{"ant", "bee", "cow"});
  CHECK(example(kept, 0).label == 1);
  run.classes = {"ant", "bee", "dog"};
  CHECK(data::open(two, {.start_from = run})->encoding().classes == Names{"bee", "cow"});

  run.classes = {"-1", "0", "1", "2"};
  for (const char* name : {"raw.tfrecord", "compressed.npz"}) {
    CHECK(example(data::open(fixtures / name, {.start_from = run}), 4).label == 2);
  }
}

TEST_CASE("pixels and fractions are told apart where both are floats") {
  const Tensor pixels = filled({2, 4, 4}, {51, 255});
  const Tensor fractions = filled({2, 4, 4}, {0.2F, 1});
  const Encoding run = saved(open_arrays(fractions));
  CHECK(first_value(open_arrays(pixels, {.like = run})) == 0.2F);
  CHECK(first_value(open_arrays(pixels, {.pixels = false, .like = run})) == 51);
  CHECK_THAT(refusal([&] {
               open_arrays(filled({2, 4, 4}, {50.5, 255}), {.like = run});
             }),
             mentions("`OpenOptions::pixels = true`"));
  CHECK_THAT(refusal([&] { open_arrays(fractions, {.like = saved(open_arrays(pixels))}); }),
             mentions("fractions from 0 to 1"));
}

TEST_CASE("CIFAR-10's classes count from 0, whichever a file has") {
  const Files files;
  const Dataset batch =
      data::open(files.put("data_batch_1.bin", std::string(3073, '\1') + std::string(3073, '\2')));
  CHECK(example(batch, 0).label == 1);
}

}  // namespace
}  // namespace lockstep::test
