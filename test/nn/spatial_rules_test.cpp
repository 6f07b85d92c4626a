// The rules of convolution, pooling and resizing: that they are PyTorch's, and what they refuse.
// fixtures/make_spatial.py writes PyTorch's cases.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <lockstep/nn/ops.hpp>

#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using Json = nlohmann::json;
using Sizes = std::vector<std::int64_t>;

/// `numbers` of make_spatial.py.
Array small_integers(const Shape& shape, std::int64_t salt) {
  return Array::generate(shape, [&](const Position&) {
    const std::int64_t index = salt++;
    return static_cast<double>(index * index * 31 % 101 % 9 - 4);
  });
}

Shape shape_in(const Json& of, const char* key) {
  return Shape(of.at(key).get<Sizes>());
}

nn::Padding padding_of(const Json& of) {
  if (of.at("padding").is_string()) return nn::Padding::same();
  const auto amounts = of.at("padding").get<Sizes>();
  return std::vector<nn::Padding::Ends>(amounts.begin(), amounts.end());
}

Value record_conv(const Json& of, Value x) {
  using enum nn::PadMode;
  const std::map<std::string, nn::PadMode> modes{
      {"zeros", constant}, {"reflect", reflect}, {"replicate", replicate}, {"circular", circular}};
  const std::vector layers =
      of.at("operation") == "conv"
          ? std::vector{nn::conv1d, nn::conv2d, nn::conv3d}
          : std::vector{nn::conv_transpose1d, nn::conv_transpose2d, nn::conv_transpose3d};
  return layers.at(x.shape().rank() - 2)(
      "conv", x,
      {.channels = of.at("out_channels").get<std::int64_t>(),
       .kernel = of.at("kernel_size").get<Sizes>(),
       .stride = of.at("stride").get<Sizes>(),
       .padding = padding_of(of),
       .groups = of.at("groups").get<std::int64_t>(),
       .dilation = of.at("dilation").get<Sizes>(),
       .padding_mode = modes.at(of.value("padding_mode", "zeros")),
       .output_padding = of.value("output_padding", Sizes{0})});
}

Value record_as_pytorch(const Json& of, Value x) {
  const auto name = of.at("operation").get<std::string>();
  if (name.starts_with("conv")) return record_conv(of, x);
  if (name == "interpolate") {
    using enum nn::Interpolation;
    const Json& mode = of.at("mode");
    return nn::interpolate(x, {.size = of.value("size", Sizes{}),
                               .scale_factor = of.value("scale_factor", std::vector<double>{}),
                               .mode = mode == "nearest"         ? nearest
                                       : mode == "nearest-exact" ? nearest_exact
                                                                 : linear,
                               .align_corners = of.value("align_corners", false)});
  }
  const bool is_max = name.ends_with("max_pool");
  if (name.starts_with("adaptive")) {
    return (is_max ? nn::adaptive_max_pool : nn::adaptive_average_pool)(
        x, of.at("output_size").get<Sizes>());
  }
  return (is_max ? nn::max_pool : nn::average_pool)(
      x, of.at("kernel_size").get<Sizes>(),
      {.stride = of.at("stride").get<Sizes>(),
       .padding = padding_of(of),
       .ceil_mode = of.at("ceil_mode").get<bool>(),
       .count_include_pad = of.value("count_include_pad", true),
       .dilation = of.value("dilation", Sizes{1})});
}

Program program_on(const Shape& input, const std::function<Value(Value)>& layer) {
  return build_program(
      Model([&](Graph& graph) { graph.output("y", layer(graph.input("x", input))); }),
      Mode::prediction);
}

/// The weight and the bias have PyTorch's shapes, and start within its bounds.
void check_parameters(const Json& of, const Program& program) {
  REQUIRE(program.variables.size() == 2);
  for (const Variable& variable : program.variables) {
    const bool is_weight = variable.name == "conv.weight";
    CHECK(program.types[variable.value].shape ==
          (is_weight ? shape_in(of, "weight") : shape_in(of, "shape").slice(0, 1)));
    std::vector<float> values(1000);
    variable.options.init(values, Random(0, Purpose::named(variable.name)));
    const auto bound = of.at("bounds").at(is_weight ? 0 : 1).get<double>();
    CHECK(std::ranges::max(values) == Approx(bound).epsilon(0.02));
    CHECK(std::ranges::min(values) == Approx(-bound).epsilon(0.02));
  }
}

/// The gradient of max pooling that goes to the elements that PyTorch picked.
Array gradient_by_indices(const LayerRun& run, const Sizes& indices) {
  Array dx = Array::zeros(run.arguments[0].shape);
  const std::int64_t channels = dx.shape[1];
  for (std::int64_t at = 0; at < std::ssize(indices); ++at) {
    const std::int64_t channel = at / (std::ssize(indices) / channels);
    dx.values[channel * (dx.shape.elements() / channels) + indices[at]] +=
        run.result_gradient.values[at];
  }
  return dx;
}

void check_against_pytorch(const Json& of) {
  const Shape input = shape_in(of, "input");
  const auto record = [&](Value x) { return record_as_pytorch(of, x); };
  if (!of.contains("result")) {
    CHECK_THROWS_AS(program_on(input, record), InputError);
    return;
  }
  const Array result(shape_in(of, "shape"), of.at("result").get<std::vector<double>>());
  LayerCase layer{.operands = {{.shape = input, .values = small_integers(input, 0)}},
                  .record = [&](const Values& x) { return record(x[0]); },
                  .reference = [&](const Arrays&) -> const Array& { return result; },
                  .smooth = false,
                  .batch = 1};
  if (of.contains("weight")) {
    check_parameters(of, program_on(input, record));
    layer.variables["conv.weight"].values = small_integers(shape_in(of, "weight"), 7);
    layer.variables["conv.bias"].values = small_integers({result.shape[0]}, 7);
  }
  const LayerRun run = check_layer(layer);
  if (!of.contains("indices")) return;
  check_close(run.gradients[0], gradient_by_indices(run, of.at("indices").get<Sizes>()));
}

/// The message with which a layer refuses an image of [4, 5, 6].
std::string refusal(const std::function<Value(Value)>& layer) {
  try {
    program_on({4, 5, 6}, layer);
  } catch (const InputError& error) {
    return error.what();
  }
  return "nothing is refused";
}

}  // namespace

TEST_CASE("Convolution, pooling and resizing give and refuse what PyTorch does", "[spatial]") {
  std::ifstream file(FIXTURES "/spatial.jsonl");
  int cases = 0;
  for (std::string line; std::getline(file, line); ++cases) {
    INFO(line);
    check_against_pytorch(Json::parse(line));
  }
  CHECK(cases >= 170);
}

TEST_CASE("A convolution's error names the layer, the shapes and the cause", "[spatial]") {
  const auto plain = [](const nn::ConvOptions& options) {
    return refusal([&](Value x) { return nn::conv2d("down", x, options); });
  };
  const auto transposed = [](const nn::ConvOptions& options) {
    return refusal([&](Value x) { return nn::conv_transpose2d("up", x, options); });
  };
  CHECK(plain({.channels = 2, .kernel = {3, 4}, .dilation = 2}) ==
        "down: a window of [5, 7] does not fit an image of [4, 5, 6]\n"
        "The f32 [4, 5, 6] comes from the input \"x\".");
  CHECK_THAT(plain({}), mentions("down: expected at least 1 channel, found 0"));
  CHECK_THAT(plain({.channels = 3, .groups = 3}), mentions("3 groups do not divide both 4 input"));
  CHECK_THAT(plain({.channels = 2, .groups = 0}), mentions("down: 0 groups do not divide"));
  CHECK_THAT(plain({.channels = 2, .kernel = {3, 3, 3}}),
             mentions("down: the kernel size is given for 3 axes, and [4, 5, 6] has 2"));
  CHECK_THAT(plain({.channels = 2, .stride = 0}), mentions("down: the stride must be from 1"));
  CHECK_THAT(plain({.channels = 2, .padding = -1}), mentions("down: the padding must be from 0"));
  CHECK_THAT(plain({.channels = 2, .dilation = INT64_MAX}), mentions("down: the dilation must be"));
  CHECK_THAT(plain({.channels = 2, .padding = 5, .padding_mode = nn::PadMode::reflect}),
             mentions("down: axis 1 of [4, 5, 6] takes a reflecting padding of at most 4, not 5"));
  CHECK_THAT(plain({.channels = 2, .output_padding = 1}), mentions("down: only a transposed"));
  CHECK_THAT(transposed({.channels = 2, .stride = 2, .output_padding = 2}),
             mentions("up: an output padding of 2 is below neither the stride of 2"));
  CHECK_THAT(transposed({.channels = 2, .padding = 4}),
             mentions("up: a padding of 4 and 4 leaves nothing of the 7 elements"));
  CHECK_THAT(transposed({.channels = 2, .padding = nn::Padding::same()}), mentions("\"same\""));
  CHECK_THAT(refusal([](Value x) { return nn::conv3d("down", x, {.channels = 2}); }),
             mentions("down: expected a volume [channels, depth, height, width], found [4, 5, 6]"));
}

TEST_CASE("A convolution refuses a weight or a bias that does not fit", "[spatial]") {
  const auto with = [](const Shape& weight, const Shape& bias) {
    return refusal([&](Value x) {
      return nn::conv(x, x.graph().parameter("a.w", weight), x.graph().parameter("a.b", bias));
    });
  };
  CHECK_THAT(with({2, 3, 1, 1}, {2}), mentions("conv: [4, 5, 6] in 1 group(s) needs a weight of") &&
                                          mentions("not [2, 3, 1, 1]") && mentions("layer \"a\""));
  CHECK_THAT(with({2, 4, 1}, {2}), mentions("not [2, 4, 1]"));
  CHECK_THAT(with({2, 4, 1, 1}, {4}), mentions("needs a bias of [2], not [4]"));
  CHECK_THAT(refusal([](Value x) { return nn::conv(x, nn::unsqueeze(x, 0)); }),
             mentions("may not depend on the example"));
}

TEST_CASE("Pooling and resizing refuse settings that make no sense", "[spatial]") {
  CHECK_THAT(refusal([](Value x) { return nn::max_pool(x, 3, {.padding = 2}); }),
             mentions("max_pool: a padding of 2 is more than half the window of 3"));
  CHECK_THAT(refusal([](Value x) { return nn::max_pool(x, 2, {.padding = 1, .dilation = 6}); }),
             mentions("a window holds only the padding of [4, 5, 6]"));
  CHECK_THAT(refusal([](Value x) { return nn::average_pool(x, 2, {.dilation = 2}); }),
             mentions("only max_pool takes a dilation"));
  CHECK_THAT(refusal([](Value x) { return nn::average_pool(nn::flatten(x), 2); }),
             mentions("average_pool: expected channels and 1 to 3 more axes"));
  CHECK_THAT(refusal([](Value x) { return nn::adaptive_max_pool(x, 0); }),
             mentions("adaptive_max_pool: the output size must be from 1"));

  const auto resized = [](const nn::InterpolateOptions& options) {
    return refusal([&](Value x) { return nn::interpolate(x, options); });
  };
  CHECK_THAT(resized({}), mentions("either a size or a scale factor"));
  CHECK_THAT(resized({.size = 2, .scale_factor = 2}), mentions("either a size or a scale factor"));
  CHECK_THAT(resized({.size = 2, .align_corners = true}), mentions("only linear"));
  CHECK_THAT(resized({.scale_factor = 0.1}), mentions("gives axis 1 of [4, 5, 6] a size of 0"));
  CHECK_THAT(resized({.scale_factor = NAN}), mentions("a scale factor of nan"));
}

}  // namespace lockstep::test
