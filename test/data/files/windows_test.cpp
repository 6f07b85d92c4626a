// Several arrays as channels, and windows over time.
#include <cmath>
#include <numeric>
#include <set>

#include "data/files/fixture.hpp"
#include "data/sampling/sources.hpp"
#include "support/npz.hpp"

namespace lockstep::test {
namespace {

Tensor numbered_array(const Shape& shape, float first = 0) {
  Floats all(shape.elements());
  std::iota(all.begin(), all.end(), first);
  return {shape, all};
}

data::Split split_arrays(const TensorMap& arrays, data::OpenOptions options) {
  const Files files;
  options.targets = data::Targets::values;
  return data::open_split({save_npz(files / "a.npz", arrays)}, options);
}

std::string arrays_refusal(const TensorMap& arrays, const data::OpenOptions& options) {
  return refusal([&] { split_arrays(arrays, options); });
}

std::vector<Floats> fields_of(const data::Dataset& dataset, std::int64_t id) {
  const data::ExampleBuffer buffer(dataset->fields());
  dataset->read({id}, buffer.addresses);
  std::vector<Floats> all;
  for (const data::Field& field : dataset->fields()) {
    const auto* const values = static_cast<const float*>(buffer.addresses[all.size()]);
    all.emplace_back(values, values + field.shape.elements());
  }
  return all;
}

TEST_CASE("arrays are stacked with their channels first, whatever their shapes suggest") {
  struct Case {
    Shape a, b, stacked;
    int grid_axes = 0;
  };
  for (const Case& one :
       {Case{{2}, {2}, {2}}, Case{{2, 3}, {2, 4}, {7}}, Case{{2, 5}, {2, 5}, {2, 5}, 1},
        Case{{2, 6, 3}, {2, 6, 3}, {2, 6, 3}}, Case{{3, 2, 6, 5}, {3, 6, 5}, {3, 6, 5}},
        Case{{3, 6, 5, 2}, {3, 6, 5}, {3, 6, 5}}, Case{{2, 4, 5, 6}, {2, 4, 5, 6}, {8, 5, 6}},
        Case{{2, 4, 5, 6}, {2, 4, 5, 6}, {2, 4, 5, 6}, 3}}) {
    CAPTURE(to_string(one.a), to_string(one.b));
    const data::Dataset dataset =
        split_arrays({{"a", numbered_array(one.a)}, {"b", numbered_array(one.b, 1000)}},
                     {.input_key = "a+b", .label_key = "a+b", .grid_axes = one.grid_axes})
            .train;
    CHECK((dataset->fields()[0].shape == one.stacked && dataset->fields()[1].shape == one.stacked));
    const std::vector<Floats> fields = fields_of(dataset, 0);
    CHECK(fields[0] == fields[1]);
    CHECK(fields[0][one.a.elements() / one.a[0]] == 1000);
    if (one.a.rank() > 1) CHECK(fields[0][1] == (one.a == Shape{3, 6, 5, 2} ? 2.0F : 1.0F));
  }
}

TEST_CASE("channels that do not fit or are ambiguous are refused") {
  const data::OpenOptions options{.labelled = false, .input_key = "a+b"};
  const auto refusal_of = [&](const Shape& a, const Shape& b) {
    return arrays_refusal({{"a", numbered_array(a)}, {"b", numbered_array(b)}}, options);
  };
  CHECK_THAT(refusal_of({2, 6, 5}, {2, 5, 6}), mentions("cannot be channels of one field"));
  CHECK_THAT(refusal_of({2, 6, 5}, {3, 6, 5}), mentions("Channels need the same examples"));
  CHECK_THAT(refusal_of({2, 8, 8, 2}, {2, 8, 8, 2}), mentions("OpenOptions::layout"));
  CHECK_THAT(arrays_refusal({{"a", numbered_array({2, 3})}}, options), mentions("no array \"b\""));
  CHECK(split_arrays({{"a+b", numbered_array({2, 3})}}, options).train->fields()[0].shape ==
        Shape{3});
}

TEST_CASE("a window pairs states with a later one, and stays within its series") {
  const TensorMap arrays{{"u", numbered_array({3, 6})}, {"viscosity", numbered_array({3}, 100)}};
  data::OpenOptions options{.input_key = "u,viscosity",
                            .windows = {.axis = 1, .history = 2, .lead = 3}};
  const data::Dataset dataset = split_arrays(arrays, options).train;
  REQUIRE(dataset->size() == 6);
  CHECK(fields_of(dataset, 1) == std::vector<Floats>{{1, 2}, {100}, {5}});
  CHECK(fields_of(dataset, 2) == std::vector<Floats>{{6, 7}, {101}, {10}});

  options.windows.lead = 1;
  CHECK(split_arrays(arrays, options).train->fingerprint() != dataset->fingerprint());
  options.labelled = false;
  const data::Dataset forecasts = split_arrays(arrays, options).train;
  REQUIRE(forecasts->size() == 15);
  CHECK(fields_of(forecasts, 14) == std::vector<Floats>{{16, 17}, {102}});
}

TEST_CASE("a mask follows the labels of windows, in time or as a constant") {
  const TensorMap arrays{{"u", numbered_array({3, 1, 2})},
                         {"ice", Tensor({3, 1, 2}, Floats{0, 0, 1, 0, NAN, 1})},
                         {"sea", Tensor({1, 2}, Floats{1, 0})}};
  const auto label = [&](const std::string& mask) {
    return fields_of(
        split_arrays(arrays, {.input_key = "u", .mask_key = mask, .windows = {.axis = 0}}).train,
        1)[1];
  };
  CHECK((std::isnan(label("ice")[0]) && label("ice")[1] == 5));
  CHECK((label("sea")[0] == 4 && std::isnan(label("sea")[1])));
}

TEST_CASE("training and validation windows share no state and no statistic") {
  const int axis = GENERATE(0, 1);
  const TensorMap arrays{{"u", numbered_array(axis == 0 ? Shape{40} : Shape{4, 10})}};
  data::OpenOptions options{.windows = {axis, 3, 2, 0.25}};
  const data::Split split = split_arrays(arrays, options);
  const auto states = [](const data::Dataset& dataset) {
    std::set<float> all;
    for (std::int64_t id = 0; id < dataset->size(); ++id) {
      for (const Floats& field : fields_of(dataset, id)) all.insert(field.begin(), field.end());
    }
    return all;
  };
  CHECK((states(split.train).size() == 30 && *states(split.train).rbegin() == 29));
  CHECK((states(split.validation).size() == 10 && *states(split.validation).begin() == 30));

  options.standardize = true;
  const data::Split scaled = split_arrays(arrays, options);
  CHECK(std::abs(scaled.train->encoding().targets.at(0).offset - 16.5) < 1e-9);
  CHECK(scaled.validation->encoding().targets == scaled.train->encoding().targets);
}

TEST_CASE("windows that cannot be meant are refused") {
  const TensorMap arrays{{"u", numbered_array({4, 4, 5})},
                         {"short", numbered_array({3, 4, 5})},
                         {"grid", numbered_array({4, 5})}};
  const auto refusal_of = [&](const std::string& key, const data::TimeWindows& windows) {
    return arrays_refusal(arrays, {.input_key = key, .windows = windows});
  };
  CHECK_THAT(refusal_of("u", {.lead = 2}), mentions("Say which axis is time"));
  CHECK_THAT(refusal_of("u", {.axis = 0, .lead = 0}), mentions("the label would be the input"));
  CHECK_THAT(refusal_of("u", {.axis = 0, .lead = 4}), mentions("4 steps, and a window spans 5"));
  CHECK_THAT(refusal_of("u", {.axis = 0, .validation = 0.25}), mentions("1 of the 4 steps"));
  CHECK_THAT(refusal_of("u", {.axis = 1, .validation = 0.1}), mentions("none of the series"));
  CHECK_THAT(refusal_of("u,short", {.axis = 0}), mentions("neither the steps nor the grid"));
  CHECK_THAT(refusal_of("u,grid", {.axis = 0}), mentions("whether it changes in time"));
  CHECK_THAT(arrays_refusal(arrays, {.input_key = "u", .windows = {.axis = 0}, .held_out = {0.5}}),
             mentions("a random share would leak"));
  CHECK_THAT(refusal({fixtures / "x.npy"}, {.labelled = false, .windows = {.axis = 0}}),
             mentions("needs a .npz or HDF5 file"));
}

}  // namespace
}  // namespace lockstep::test
