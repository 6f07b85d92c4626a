// He et al., "Deep residual learning for image recognition", 2015, as torchvision has it: a
// bottleneck strides in its 3×3 convolution.
#include <cmath>
#include <string>

#include <lockstep/models/models.hpp>
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"

namespace lockstep::models {
namespace {

struct Filter {
  std::int64_t channels;
  std::int64_t kernel;
  std::int64_t stride = 1;
};

Value conv_norm(const std::string& conv, const std::string& norm, Value x, const Filter& filter) {
  // This is He initialization in fan-out mode.
  const auto fan_out = static_cast<float>(filter.channels * filter.kernel * filter.kernel);
  x = nn::conv2d(conv, x,
                 {.channels = filter.channels,
                  .kernel = filter.kernel,
                  .stride = filter.stride,
                  .padding = filter.kernel / 2,
                  .bias = false,
                  .weight_init = nn::init::normal(std::sqrt(2 / fan_out))});
  return nn::batch_norm(norm, x);
}

Value residual_block(const std::string& name, Value x, const std::vector<Filter>& filters) {
  Value y = x;
  for (std::size_t index = 0; index < filters.size(); ++index) {
    const std::string number = std::to_string(index + 1);
    y = conv_norm(name + ".conv" + number, name + ".bn" + number, index == 0 ? y : nn::relu(y),
                  filters[index]);
  }
  const std::int64_t stride = filters[0].stride * filters[1].stride;
  if (stride != 1 || x.shape()[0] != y.shape()[0]) {
    x = conv_norm(name + ".downsample.0", name + ".downsample.1", x, {y.shape()[0], 1, stride});
  }
  return nn::relu(nn::add(y, x));
}

Value stem(Value x, const ResNetSize& size) {
  if (!size.imagenet_stem) return nn::relu(conv_norm("conv1", "bn1", x, {size.widths[0], 3}));
  x = nn::relu(conv_norm("conv1", "bn1", x, {size.widths[0], 7, 2}));
  return nn::max_pool(x, 3, {.stride = 2, .padding = 1});
}

Value stage(std::size_t index, Value x, const ResNetSize& size) {
  const std::int64_t width = size.widths[index];
  for (std::int64_t depth = 0; depth < size.depths[index]; ++depth) {
    const Filter strided{width, 3, index > 0 && depth == 0 ? 2 : 1};
    x = residual_block("layer" + std::to_string(index + 1) + "." + std::to_string(depth), x,
                       size.bottleneck ? std::vector<Filter>{{width, 1}, strided, {4 * width, 1}}
                                       : std::vector<Filter>{strided, {width, 3}});
  }
  return x;
}

}  // namespace

ResNetSize resnet20_size() {
  return {.depths = {3, 3, 3}, .widths = {16, 32, 64}};
}

ResNetSize resnet18_size() {
  return {.depths = {2, 2, 2, 2}, .widths = {64, 128, 256, 512}, .imagenet_stem = true};
}

ResNetSize resnet50_size() {
  return {{3, 4, 6, 3}, {64, 128, 256, 512}, true, true};
}

Model resnet(const ResNetSize& size, const ClassifierOptions& options) {
  if (size.widths.empty() || size.widths.size() != size.depths.size()) {
    reject("a ResNet needs one or more stages, with a depth and a width for each");
  }
  return Model([size, options](Graph& graph) {
    Value x = stem(graph.input("input", options.input), size);
    for (std::size_t index = 0; index < size.depths.size(); ++index) x = stage(index, x, size);
    x = nn::dropout("drop", nn::global_pool(x), options.dropout);
    add_objective(nn::linear("fc", x, options.classes, {.head = true}), options.objective);
  });
}

}  // namespace lockstep::models
