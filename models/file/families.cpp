// The built-in models by name, and the keys with which a model file resizes them.
#include <array>
#include <numeric>

#include <fmt/ranges.h>

#include <lockstep/core/error.hpp>
#include <lockstep/graph/graph.hpp>
#include <lockstep/models/models.hpp>

#include "models/file/architecture.hpp"

namespace lockstep::models {
namespace {

using Impl = Architecture::Impl;

constexpr std::int64_t most_blocks = 256;
constexpr Bounds stages{1, 8};

Signature fashion_mnist() {
  return {.input = Shape{1, 28, 28}, .classes = 10};
}

Signature imagenet() {
  return {.input = Shape{3, 224, 224}, .classes = 1000};
}

Impl read_mlp(Table& top) {
  const MlpSize size{top.integers("hidden", any_size, {0, most_blocks}, MlpSize{}.hidden)};
  return {.signature = fashion_mnist(),
          .make = [size](const Task& task) { return mlp(size, options_of(task)); }};
}

Impl read_cnn(Table& top) {
  CnnSize size;
  size.channels = top.integers("channels", any_size, stages, size.channels);
  size.units = top.integer("units", any_size, size.units);
  return {.signature = fashion_mnist(),
          .make = [size](const Task& task) { return cnn(size, options_of(task)); }};
}

Impl read_resnet(Table& top, ResNetSize size, const Signature& signature) {
  size.depths = top.integers("depths", {1, most_blocks}, stages, size.depths);
  size.widths = top.integers("widths", any_size, stages, size.widths);
  size.bottleneck = top.flag("bottleneck", size.bottleneck);
  const std::array<std::string, 2> stems{"small", "imagenet"};
  if (const auto stem = top.choice("stem", stems)) size.imagenet_stem = *stem == 1;
  if (size.depths.size() != size.widths.size()) {
    top.location(top.has("depths") ? "depths" : "widths")
        .refuse("there are {} depths and {} widths.\nGive one of each for every stage.",
                size.depths.size(), size.widths.size());
  }
  const std::int64_t blocks = std::reduce(size.depths.begin(), size.depths.end());
  if (blocks > most_blocks) {
    top.location("depths").refuse("there are {} blocks, and the limit is {}", blocks, most_blocks);
  }
  return {.signature = signature,
          .make = [size](const Task& task) { return resnet(size, options_of(task)); },
          .traits = {{"depths", {fmt::format("{}", size.depths)}},
                     {"widths", {fmt::format("{}", size.widths)}},
                     {"bottleneck", {fmt::to_string(size.bottleneck)}},
                     {"stem", {size.imagenet_stem ? "\"imagenet\"" : "\"small\""}},
                     {"activation", {"\"relu\""}}}};
}

Impl read_gpt(Table& top, GptSize size) {
  size.layers = top.integer("layers", {1, most_blocks}, size.layers);
  size.heads = top.integer("heads", any_size, size.heads);
  size.width = top.integer("width", any_size, size.width);
  size.context = top.integer("context", any_size, size.context);
  if (size.width % size.heads != 0) {
    top.location(top.has("heads") ? "heads" : "width")
        .refuse("{} heads do not divide a width of {}", size.heads, size.width);
  }
  const auto make = [size](const Task& task) {
    GptSize fitted = size;
    fitted.vocabulary = task.classes.value_or(0);
    GptOptions options = gpt_options_of(task);
    options.dropout = task.dropout.value_or(0);
    return gpt(fitted, options);
  };
  return {.signature = {true, Shape{size.context}, size.vocabulary},
          .make = make,
          .traits = {{"layers", {std::to_string(size.layers)}},
                     {"heads", {std::to_string(size.heads)}},
                     {"width", {std::to_string(size.width)}},
                     {"context", {std::to_string(size.context)}},
                     {"activation", {"\"gelu_tanh\""}},
                     {"epsilon", {"1e-05"}}},
          .hub_config = hub_config_of(size)};
}

Impl read_llama_nano(Table& top) {
  LlamaSize size;
  size.layers = top.integer("layers", {1, most_blocks}, size.layers);
  size.heads = top.integer("heads", any_size, size.heads);
  size.key_heads = top.integer("key_heads", any_size, size.key_heads);
  size.width = top.integer("width", any_size, size.width);
  size.hidden = top.integer("hidden", any_size, 3 * size.width);
  size.context = top.integer("context", any_size, size.context);
  if (size.width % (2 * size.heads) != 0) {
    top.location(top.has("heads") ? "heads" : "width")
        .refuse("{} heads do not divide a width of {} into even parts", size.heads, size.width);
  }
  if (size.heads % size.key_heads != 0) {
    top.location(top.has("key_heads") ? "key_heads" : "heads")
        .refuse("{} key_heads do not divide {} heads", size.key_heads, size.heads);
  }
  return read_hub_config(hub_config_of(size));
}

struct Family {
  std::string_view name;
  Impl (*read)(Table& top);
};

constexpr auto families = std::to_array<Family>({
    {"mlp", read_mlp},
    {"cnn", read_cnn},
    {"resnet20", [](Table& top) { return read_resnet(top, resnet20_size(), fashion_mnist()); }},
    {"resnet18", [](Table& top) { return read_resnet(top, resnet18_size(), imagenet()); }},
    {"resnet50", [](Table& top) { return read_resnet(top, resnet50_size(), imagenet()); }},
    {"gpt-nano", [](Table& top) { return read_gpt(top, {}); }},
    {"gpt2", [](Table& top) { return read_gpt(top, gpt2_size); }},
    {"llama-nano", read_llama_nano},
});

Impl resize(const Family& family, Table& top) {
  Impl impl = family.read(top);
  impl.family = family.name;
  impl.signature.read_input(top);
  impl.signature.read_classes(top);
  top.finish();
  impl.make = [make = impl.make, name = family.name](const Task& task) {
    if (task.inputs.size() > 1) {
      reject(
          "{} takes one input, and the data has {}.\nGive a model file that lists its layers and "
          "names its inputs.",
          name, task.inputs.size());
    }
    return make(task);
  };
  return impl;
}

/// Returns the same model, with the file and the line added to its errors.
Model with_location(const Model& model, const Location& location) {
  return Model([model, location](Graph& graph) {
    try {
      model.record(graph);
    } catch (const InputError& error) {
      location.refuse("{}", error.what());
    }
  });
}

}  // namespace

std::optional<Impl> find_family(std::string_view name) {
  // A built-in model is read like a model file that changes no size.
  const Entry nothing;
  Table top(nothing, "");
  for (const Family& family : families) {
    if (family.name == name) return resize(family, top);
  }
  return std::nullopt;
}

Impl read_family(Table& top) {
  if (top.has_tables("layer")) {
    top.location("layer").refuse("a file resizes a family or lists layers, not both");
  }
  std::vector<std::string> names;
  for (const Family& family : families) names.emplace_back(family.name);
  Impl impl = resize(families.at(top.choice("family", names).value_or(0)), top);
  impl.make = [make = impl.make, location = top.location("family")](const Task& task) {
    return with_location(make(task), location);
  };
  return impl;
}

}  // namespace lockstep::models
