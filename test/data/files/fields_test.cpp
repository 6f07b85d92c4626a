// Arrays whose labels are fields: their layouts, masks and statistics, and several inputs.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/files/fixture.hpp"
#include "data/preprocessor.hpp"
#include "data/sampling/sources.hpp"
#include "support/npz.hpp"

namespace lockstep::test {
namespace {

constexpr auto of_values = data::Targets::values;

/// Counts from `first` in steps of `step`.
Tensor ramp(const Shape& shape, float first = 0, float step = 1) {
  Floats all(shape.elements());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = first + step * static_cast<float>(i);
  return {shape, all};
}

data::Dataset open_npz(const TensorMap& arrays, const data::OpenOptions& options) {
  const Files files;
  return data::open(save_npz(files / "a.npz", arrays), options);
}

std::string npz_refusal(const TensorMap& arrays, const data::OpenOptions& options) {
  return refusal([&] { open_npz(arrays, options); });
}

/// One field of an example, with -1 for a NaN.
Floats field_of(const data::Dataset& dataset, std::int64_t id, std::size_t index) {
  const data::ExampleBuffer buffer(dataset->fields());
  dataset->read({id}, buffer.addresses);
  const data::Field& field = dataset->fields().at(index);
  const Tensor floats =
      Tensor(TensorView{field.dtype, field.shape, buffer.addresses[index]}).to(DType::f32);
  Floats values(floats.values<float>().begin(), floats.values<float>().end());
  std::ranges::replace_if(
      values, [](float value) { return std::isnan(value); }, -1.0F);
  return values;
}

data::Encoding as_kept(const data::Dataset& dataset) {
  return data::encoding_from_json(to_json(dataset->encoding()));
}

Floats as_stored(const data::Dataset& dataset, const Floats& outputs) {
  Floats stored(outputs.size());
  data::restore_targets(as_kept(dataset), std::span(outputs), std::span(stored));
  return stored;
}

TEST_CASE("a field of targets gets its channels first, and comes back as it was stored") {
  struct Case {
    Shape inputs, targets, shape;
    std::int64_t channels;
  };
  for (const Case& one :
       {Case{{2, 6, 5}, {2, 6, 5}, {6, 5}, 1}, Case{{2, 6, 5}, {2, 2, 6, 5}, {2, 6, 5}, 2},
        Case{{2, 6, 5}, {2, 6, 5, 2}, {2, 6, 5}, 2}, Case{{2, 6, 5, 3}, {2, 6, 5, 1}, {1, 6, 5}, 1},
        Case{{2, 6, 5, 3}, {2, 12, 10, 2}, {2, 12, 10}, 2},
        Case{{2, 1, 4, 5, 6}, {2, 3, 4, 5, 6}, {3, 4, 5, 6}, 3}, Case{{2, 3}, {2, 6, 5}, {6, 5}, 1},
        Case{{2, 3}, {2, 6, 5, 3}, {3, 6, 5}, 3}}) {
    CAPTURE(to_string(one.inputs), to_string(one.targets));
    const data::Dataset dataset =
        open_npz({{"x", ramp(one.inputs)}, {"y", ramp(one.targets)}}, {.targets = of_values});
    const data::LabelField field = as_kept(dataset).field.value();
    CHECK(dataset->fields()[1].shape == one.shape);
    CHECK((field.shape == one.shape && field.channels == one.channels));
    CHECK(field.stored.prepend(2) == one.targets);
    const Floats targets = field_of(dataset, 0, 1);
    CHECK(targets[1] == (field.stored == field.shape ? 1.0F : static_cast<float>(one.channels)));
    CHECK(Tensor(field.stored, as_stored(dataset, targets)) == ramp(field.stored));
  }
  CHECK_THAT(npz_refusal({{"x", ramp({2, 3})}, {"y", ramp({2, 8, 8, 2})}}, {.targets = of_values}),
             mentions("among the targets") && mentions("OpenOptions::layout"));
}

TEST_CASE("a shape tells signals and volumes from images") {
  const TensorMap signals{{"x", ramp({2, 5, 2})}, {"y", ramp({2, 5})}};
  const data::Dataset last = open_npz(signals, {.targets = of_values, .input_shape = {2, 5}});
  CHECK(field_of(last, 0, 0) == Floats{0, 2, 4, 6, 8, 1, 3, 5, 7, 9});
  CHECK(as_kept(last).field.value().shape == Shape{5});
  CHECK(open_npz(signals, {.targets = of_values, .like = as_kept(last)})->fields() ==
        last->fields());

  const data::Dataset told =
      open_npz(signals, {.targets = of_values, .layout = channels_last, .grid_axes = 1});
  CHECK((told->fields() == last->fields() && told->fingerprint() == last->fingerprint()));
  CHECK(!as_kept(open_npz(signals, {.targets = of_values, .grid_axes = 1})).field);

  const TensorMap volumes{{"x", ramp({2, 4, 4, 4})}, {"y", ramp({2, 4, 4, 4})}};
  const data::Dataset grey = open_npz(volumes, {.targets = of_values, .input_shape = {1, 4, 4, 4}});
  CHECK(grey->fields()[0].shape == Shape{1, 4, 4, 4});
  CHECK(as_kept(grey).field.value().channels == 1);
}

TEST_CASE("a mask hides labels, with or without the channels and the examples") {
  const auto masked = [](const Shape& targets, const Shape& shape, const Floats& mask) {
    const TensorMap arrays{
        {"x", ramp({4, 1, 3})}, {"y", ramp(targets)}, {"m", Tensor(shape, mask)}};
    return field_of(open_npz(arrays, {.targets = of_values, .mask_key = "m"}), 1, 1);
  };
  const Floats each{1, 1, 1, 1, 0, 255, 1, 1, 1, 1, 1, 1};
  CHECK(masked({4, 1, 3}, {4, 1, 3}, each) == Floats{3, -1, 5});
  CHECK(masked({4, 3}, {4, 3}, each) == Floats{3, -1, 5});
  CHECK(masked({4, 2, 1, 3}, {4, 1, 3}, each) == Floats{6, -1, 8, 9, -1, 11});
  CHECK(masked({4, 1, 3, 2}, {4, 1, 3}, each) == Floats{6, -1, 10, 7, -1, 11});
  CHECK(masked({4, 1, 3, 2}, {1, 3}, {0, 1, 1}) == Floats{-1, 8, 10, -1, 9, 11});
  CHECK(masked({4, 2, 1, 3}, {2, 1, 1}, {0, 1}) == Floats{-1, -1, -1, 9, 10, 11});
  CHECK(masked({4, 1, 3}, {4}, {1, 0, 1, 1}) == Floats{-1, -1, -1});
  CHECK_THAT(refusal([&] {
               masked({4, 1, 3}, {2}, {1, 1});
             }),
             mentions("(m)") && mentions("[2]") && mentions("[4, 1, 3]"));
  CHECK_THAT(refusal([&] { masked({4, 1, 3}, {3}, {1, 0.5F, 1}); }), mentions("the value 0.5"));
}

TEST_CASE("a NaN among the targets is a fault unless it is masked") {
  const TensorMap arrays{{"x", ramp({1, 1, 2})},
                         {"y", Tensor({1, 1, 2}, Floats{NAN, 3})},
                         {"mask", Tensor({2}, Floats{0, 1})},
                         {"other", Tensor({2}, Floats{1, 0})}};
  for (const char* key : {"", "other"}) {
    const data::Dataset bad = open_npz(arrays, {.targets = of_values, .mask_key = key});
    CHECK_THAT(refusal<data::BadExample>([&] { field_of(bad, 0, 1); }),
               mentions("target 0 is nan") && mentions("mask_nan"));
  }
  CHECK_THAT(open_npz(arrays, {.targets = of_values})->notes().at(0), mentions("is not used"));
  CHECK(field_of(open_npz(arrays, {.targets = of_values, .mask_key = "mask"}), 0, 1) ==
        Floats{-1, 3});
  CHECK(field_of(open_npz(arrays, {.targets = of_values, .mask_nan = true}), 0, 1) ==
        Floats{-1, 3});
  CHECK_THAT(npz_refusal(arrays, {.targets = of_values, .mask_key = "maks"}),
             mentions("no array \"maks\"") && mentions("mask_key"));
}

TEST_CASE("a field of classes leaves out what is masked or below 0") {
  const auto with = [](const Shape& shape, const Floats& labels) {
    return TensorMap{{"x", ramp({1, 2, 2})},
                     {"y", Tensor(shape, labels)},
                     {"m", Tensor({2, 2}, Floats{1, 1, 1, 0})}};
  };
  for (const Shape& shape : {Shape{1, 2, 2}, Shape{1, 1, 2, 2}, Shape{1, 2, 2, 1}}) {
    const data::Dataset dataset = open_npz(with(shape, {0, 2, -100, 255}), {.mask_key = "m"});
    CHECK(dataset->fields()[1] == data::Field{"label", DType::i32, {2, 2}, 3});
    CHECK(field_of(dataset, 0, 1) == Floats{0, 2, -1, -1});
  }
  CHECK_THAT(npz_refusal(with({1, 2, 2}, {0, 1, 0, 255}), {}), mentions("255 is one of them"));
  CHECK_THAT(npz_refusal(with({1, 2, 2}, {0, 0.5F, 0, 1}), {}), mentions("Targets::values"));
  CHECK_THAT(npz_refusal(with({1, 2, 2}, {0, 1, 0, 2}), {.classes = 2}), mentions("out of range"));
  CHECK_THAT(npz_refusal(with({1}, {0}), {.mask_key = "m"}), mentions("takes no mask"));
  CHECK(open_npz(with({1, 2}, {0, 1}), {})->fields()[1].shape == Shape());
  CHECK(open_npz(with({1, 2}, {1, 1}), {.first_label = 0})->fields()[1].shape == Shape{2});
}

TEST_CASE("each channel is standardized by the training examples that count") {
  constexpr int examples = 20;
  Tensor targets = ramp({examples, 2, 1, 3}, 1000, 0.5F);
  targets.values<float>()[4] = NAN;
  const TensorMap arrays{{"x", ramp({examples, 1, 3}, 0, 4).to(DType::u8)}, {"y", targets}};
  const data::OpenOptions options{
      .targets = of_values, .mask_nan = true, .standardize = true, .held_out = {0.25, 3}};
  const data::Dataset all = open_npz(arrays, options);
  const data::Dataset train = data::hold_out(all, 0.25, 3).train;
  for (const auto& [index, first] : {std::pair{0, 0}, {1, 0}, {1, 3}}) {
    std::vector<double> values;
    for (std::int64_t id = 0; id < train->size(); ++id) {
      const Floats field = field_of(train, id, index);
      values.insert(values.end(), field.begin() + first, field.begin() + first + 3);
    }
    std::erase(values, -1.0);
    CHECK(std::abs(std::reduce(values.begin(), values.end())) < 1e-4);
    CHECK(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) ==
          Approx(values.size()));
  }
  CHECK(as_stored(all, field_of(all, 1, 1)) == Floats{1003, 1003.5, 1004, 1004.5, 1005, 1005.5});

  const TensorMap one{{"x", ramp({1, 1, 3}, 12, 4).to(DType::u8)},
                      {"y", ramp({1, 2, 1, 3}, 1003, 0.5F)}};
  for (const data::OpenOptions& later :
       {data::OpenOptions{.targets = of_values, .like = as_kept(all)},
        {.targets = of_values, .start_from = as_kept(all)}}) {
    CHECK(field_of(open_npz(one, later), 0, 0) == field_of(all, 1, 0));
    CHECK(field_of(open_npz(one, later), 0, 1) == field_of(all, 1, 1));
  }
  data::Preprocessor preprocessor(as_kept(all), {1, 1, 3});
  preprocessor.prepare_for(DType::u8, {1, 1, 3});
  Floats input(3);
  preprocessor.from_numbers(one.at("x").bytes().data(), input.data());
  CHECK(input == field_of(all, 1, 0));

  const data::Encoding plain = as_kept(open_npz(one, {.targets = of_values}));
  CHECK_THAT(npz_refusal(one, {.targets = of_values, .standardize = true, .like = plain}),
             mentions("was not standardized"));
  CHECK_THAT(npz_refusal(one, {.targets = of_values, .standardize = true, .start_from = plain}),
             mentions("was not standardized"));
  CHECK_THAT(refusal({fixtures / "png-*.tfrecord"}, {.standardize = true}),
             mentions("tables and arrays"));
}

TEST_CASE("several inputs are each read by their own rules, in the training and the test set") {
  const Files files;
  const TensorMap arrays{{"a_train", ramp({2, 4, 4}, 51).to(DType::u8)},
                         {"b_train", ramp({2}, 7)},
                         {"u_train", ramp({2, 4, 4})},
                         {"m_train", ramp({2}, 1, 0)},
                         {"a_val", ramp({1, 4, 4}, 102).to(DType::u8)},
                         {"b_val", ramp({1}, 9)},
                         {"u_val", ramp({1, 4, 4})},
                         {"m_val", ramp({1}, 0)}};
  const auto path = save_npz(files / "a.npz", arrays);
  data::OpenOptions options{
      .targets = of_values, .input_key = "b,a", .label_key = "u", .mask_key = "m"};
  const auto [train, test] = data::open_split({path}, options);
  CHECK(train->fields() == std::vector<data::Field>{{"b", DType::f32, {1}},
                                                    {"a", DType::f32, {1, 4, 4}},
                                                    {"label", DType::f32, {4, 4}}});
  CHECK((field_of(train, 1, 0)[0] == 8 && field_of(train, 0, 1)[0] == 0.2F &&
         field_of(train, 1, 2)[0] == 16));
  CHECK((field_of(test, 0, 0)[0] == 9 && field_of(test, 0, 1)[0] == 0.4F &&
         field_of(test, 0, 2)[0] == -1));

  const data::Encoding kept = as_kept(train);
  CHECK((kept.input_name == "b" && kept.more_inputs.at(0).storage.value().pixels));
  CHECK(data::open(path, {.labelled = false, .input_key = "b,a", .like = kept})->fields().size() ==
        2);
  CHECK_THAT(refusal({path}, {.labelled = false, .input_key = "a", .like = kept}),
             mentions("2 inputs"));
  CHECK_THAT(refusal({path}, {.labelled = false, .input_key = "a,a"}), mentions("name of its own"));
  CHECK_THAT(refusal({path}, {.labelled = false, .input_key = "a_train,b_val"}),
             mentions("2 examples"));

  options.standardize = true;
  options.holds_ids = {true};
  const data::Dataset scaled = data::open(path, options);
  CHECK((field_of(scaled, 1, 0)[0] == 8 && field_of(scaled, 0, 1)[0] < -1));
}

TEST_CASE("an autoencoder's target is its input, and comes back as that was stored") {
  const Tensor pixels = ramp({2, 6, 5, 3}, 40).to(DType::u8);
  const data::Dataset dataset =
      open_npz({{"x", pixels}}, {.targets = of_values, .autoencoder = true});
  CHECK(field_of(dataset, 1, 1) == field_of(dataset, 1, 0));
  CHECK(as_kept(dataset).field.value().stored == Shape{6, 5, 3});
  const Floats restored = as_stored(dataset, field_of(dataset, 0, 1));
  for (std::size_t i = 0; i < restored.size(); ++i) CHECK(restored[i] == Approx(40 + i));

  const data::Dataset cropped = data::open(
      fixtures / "png-*.tfrecord",
      {.targets = of_values, .autoencoder = true, .transforms = data::Transforms("random-crop:3")});
  CHECK(cropped->fields()[1].shape == Shape{3, 3, 3});
  CHECK(field_of(cropped, 2, 1) == field_of(cropped, 2, 0));
}

TEST_CASE("no transform moves an input against its field of labels") {
  const TensorMap arrays{{"x", ramp({2, 4, 4})}, {"y", ramp({2, 4, 4})}};
  CHECK_THAT(npz_refusal(arrays, {.targets = of_values, .transforms = data::Transforms("flip")}),
             mentions("would move the input"));
  CHECK(open_npz(arrays, {.targets = of_values, .transforms = data::Transforms("normalize:0:2")})
            ->size() == 2);
}

}  // namespace
}  // namespace lockstep::test
