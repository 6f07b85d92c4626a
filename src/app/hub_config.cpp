// Reads the config files of timm and transformers. They are downloaded, so their size is limited.
#include <algorithm>
#include <array>
#include <cmath>
#include <system_error>
#include <vector>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/error.hpp>
#include <lockstep/data/transforms.hpp>

#include "app/pretrained.hpp"
#include "core/fail.hpp"
#include "io/file_system.hpp"
#include "io/text.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Sizes = std::vector<std::int64_t>;

/// A config may list 21,000 classes twice, by name and by number.
constexpr std::size_t most_json_mib = 8;
constexpr std::int64_t most_values = 250'000;

/// Returns a JSON null for a missing key. Json::value would copy, which overflows the stack for a
/// deeply nested value.
const Json& member(const Json& object, const char* key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

template <class T>
T member_or(const Json& object, const char* key, T fallback) {
  const Json& value = member(object, key);
  return value.is_null() ? fallback : value.get<T>();
}

/// Returns `read(config)`, or an empty result without the file. Errors get the file's name.
template <class Read>
auto with_json(const fs::path& path, Read read) -> decltype(read(Json())) {
  if (!io::is_file(path)) return {};
  const auto refusal = [&](std::string_view cause) {
    return InputError(fmt::format(
        "cannot use {}: {:.300}.\nDownload it again, or move it away if it is not the weights'.",
        path.string(), cause));
  };
  const std::optional<std::string> text = io::read_text_file(path, most_json_mib << 20U);
  const auto starts_value = [](char letter) {
    return letter == ',' || letter == '[' || letter == '{';
  };
  if (!text || std::ranges::count_if(*text, starts_value) > most_values) {
    throw refusal(fmt::format("the limit is {} MiB and {} values", most_json_mib, most_values));
  }
  try {
    return read(Json::parse(*text));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw refusal(cause.substr(cause.find(' ') + 1));  // The first word is the library's code.
  } catch (const InputError& error) {
    throw refusal(error.what());
  }
}

/// A user's own config.json may have a key "architecture" too.
bool is_timms(const Json& config) {
  return config.contains("pretrained_cfg") ||
         (config.contains("architecture") &&
          (config.contains("num_features") || config.contains("mean")));
}

/// A key of a model file, with the value that a config gives it.
struct Trait {
  std::string_view key;
  std::string value;
  /// The same in the config's words, such as "n_head = 12".
  std::string stated;
};

struct Description {
  /// The line that names the network, such as `model_type = "vit"`. It is empty if the file is from
  /// neither timm nor transformers.
  std::string kind;
  /// The built-in model that can be resized to it, if any.
  std::string_view family;
  std::vector<Trait> traits;
  /// The settings that the built-in family cannot reproduce, in the config's words.
  std::vector<std::string> unsupported;
};

std::string in_quotes(std::string_view text) {
  return fmt::format("\"{:.60}\"", text);
}

void expect(const Json& config, const char* key, bool usual, Description& description) {
  if (member_or(config, key, usual) == usual) return;
  description.unsupported.push_back(fmt::format("{} = {}", key, !usual));
}

void add_activation(const Json& config, const char* key, Description& description) {
  const auto theirs = member_or<std::string>(config, key, "");
  if (theirs.empty()) return;
  std::string ours = theirs == "swish" ? "silu" : theirs;
  if (theirs == "gelu_new" || theirs == "gelu_fast" || theirs == "gelu_pytorch_tanh") {
    ours = "gelu_tanh";
  }
  description.traits.push_back({"activation", in_quotes(ours), key + (" = " + in_quotes(theirs))});
}

template <class T>
void add_number(const Json& config, const char* key, std::string_view trait,
                Description& description) {
  if (member(config, key).is_null()) return;
  const std::string value = fmt::format("{}", config.at(key).get<T>());
  description.traits.push_back({trait, value, fmt::format("{} = {}", key, value)});
}

void describe_gpt2(const Json& config, Description& description) {
  description.family = "gpt2";
  add_activation(config, "activation_function", description);
  add_number<float>(config, "layer_norm_epsilon", "epsilon", description);
  add_number<std::int64_t>(config, "n_layer", "layers", description);
  add_number<std::int64_t>(config, "n_head", "heads", description);
  add_number<std::int64_t>(config, "n_embd", "width", description);
  add_number<std::int64_t>(config, "n_positions", "context", description);
  expect(config, "scale_attn_weights", true, description);
  expect(config, "scale_attn_by_inverse_layer_idx", false, description);
}

void describe_transformers_resnet(const Json& config, Description& description) {
  description.family = "resnet18";
  add_activation(config, "hidden_act", description);
  const auto type = member_or<std::string>(config, "layer_type", "bottleneck");
  description.traits.push_back(
      {"bottleneck", fmt::to_string(type == "bottleneck"), "layer_type = " + in_quotes(type)});
  add_number<Sizes>(config, "depths", "depths", description);
  if (const Sizes outputs = member_or(config, "hidden_sizes", Sizes()); !outputs.empty()) {
    Sizes widths = outputs;
    for (std::int64_t& width : widths) width /= type == "bottleneck" ? 4 : 1;
    description.traits.push_back(
        {"widths", fmt::format("{}", widths), fmt::format("hidden_sizes = {}", outputs)});
  }
  expect(config, "downsample_in_first_stage", false, description);
  expect(config, "downsample_in_bottleneck", false, description);
}

/// timm gives only a name. Only its plain ResNets count: variants such as resnetblur50 have the
/// same tensors, but compute something else.
void describe_timm(const Json& config, std::string_view name, bool with_sizes,
                   Description& description) {
  struct Member {
    std::string_view name;
    std::string_view depths;
    bool bottleneck;
  };
  constexpr auto members = std::to_array<Member>({{"resnet18", "[2, 2, 2, 2]", false},
                                                  {"resnet26", "[2, 2, 2, 2]", true},
                                                  {"resnet34", "[3, 4, 6, 3]", false},
                                                  {"resnet50", "[3, 4, 6, 3]", true},
                                                  {"resnet101", "[3, 4, 23, 3]", true},
                                                  {"resnet152", "[3, 8, 36, 3]", true}});
  name = name.substr(0, name.find('.'));
  if (!name.starts_with("resnet") || name.find_first_not_of("0123456789", 6) != name.npos) return;
  description.family = "resnet18";
  const Json& arguments = member(config, "model_args");
  add_activation(arguments, "act_layer", description);
  if (const auto pool = member_or<std::string>(config, "global_pool", "avg"); pool != "avg") {
    description.unsupported.push_back("global_pool = " + in_quotes(pool));
  }
  if (const auto stride = member_or(arguments, "output_stride", 32); stride != 32) {
    description.unsupported.push_back(fmt::format("output_stride = {}", stride));
  }
  const auto* const found = std::ranges::find(members, name, &Member::name);
  if (found == members.end() || !with_sizes) return;
  description.traits.push_back({"bottleneck", fmt::to_string(found->bottleneck), description.kind});
  description.traits.push_back({"depths", std::string(found->depths), description.kind});
}

Description describe_network(const Json& config, const models::Architecture& architecture) {
  Description description;
  const Json& type = member(config, "model_type");
  const Json& name = member(config, "architecture");
  if (name.is_string() && is_timms(config)) {
    description.kind = "architecture = " + in_quotes(name.get<std::string>());
    // A resized model keeps its timm name, so a model file's sizes are checked against the tensors
    // alone.
    describe_timm(config, name.get<std::string>(), architecture.text().empty(), description);
  } else if (type.is_string()) {
    description.kind = "model_type = " + in_quotes(type.get<std::string>());
    if (type == "gpt2") describe_gpt2(config, description);
    if (type == "resnet") describe_transformers_resnet(config, description);
  }
  return description;
}

/// Describes the model file that would fit the weights.
std::string advise(const Description& description, const Trait& other) {
  const auto is_size = [](const Trait& one) {
    return one.key != "activation" && one.key != "epsilon";
  };
  if (description.family == "gpt2") return "Give the folder of the weights as --model.";
  if (!is_size(other)) {
    return fmt::format("Give --model a file that lists the layers, with {} = {}.", other.key,
                       other.value);
  }
  std::string advice =
      "Give --model a file with these sizes:\nfamily = " + in_quotes(description.family);
  for (const Trait& trait : description.traits) {
    if (is_size(trait)) advice += fmt::format("\n{} = {}", trait.key, trait.value);
  }
  return advice;
}

/// Pixels reach the transforms divided by 255, where the weights expect them times `factor`.
std::string normalization(const Json& means, const Json& stds, double factor = 1.0 / 255) {
  const auto spell = [&](const Json& numbers) {
    std::vector<std::string> words;
    // One number stands for all channels.
    for (std::size_t at = 0; at < std::max(means.size(), stds.size()); ++at) {
      const Json& number = numbers.is_number() ? numbers : numbers.at(at);
      words.push_back(fmt::to_string(static_cast<float>(number.get<double>() / (255 * factor))));
    }
    return fmt::to_string(fmt::join(words, "/"));
  };
  if (means.is_null() || stds.is_null()) return "";
  return data::Transforms(fmt::format("normalize:{}:{}", spell(means), spell(stds))).to_string();
}

/// Resizes so that the crop takes `share` of a side, and keeps the aspect ratio unless it
/// `squashes`.
std::string resize_and_crop(std::int64_t height, std::int64_t width, double share, bool squashes) {
  const auto before = [&](std::int64_t side) {
    return std::floor(static_cast<double>(side) / share);
  };
  const std::string resized = squashes ? fmt::format("{}x{}", before(height), before(width))
                                       : fmt::to_string(before(std::max(height, width)));
  return data::Transforms(fmt::format("resize:{},center-crop:{}x{}", resized, height, width))
      .to_string();
}

Preprocessing from_timm(const Json& config) {
  // Before timm 0.8 these keys stood at the top.
  const Json& keys = config.contains("pretrained_cfg") ? config.at("pretrained_cfg") : config;
  if (!is_timms(config) || !keys.contains("input_size")) return {};
  const auto size = keys.at("input_size").get<std::array<std::int64_t, 3>>();
  return {resize_and_crop(size[1], size[2], member_or(keys, "crop_pct", 0.875),
                          member(keys, "crop_mode") == "squash"),
          normalization(member(keys, "mean"), member(keys, "std"))};
}

/// Formats a size that is given as a number, or as {"height": 224, "width": 224}.
std::string both_sides(const Json& size) {
  const auto side = [&](const char* key) {
    return (size.is_number() ? size : size.at(key)).get<std::int64_t>();
  };
  return fmt::format("{}x{}", side("height"), side("width"));
}

std::string size_from_transformers(const Json& config) {
  const Json& size = member(config, "size");
  const Json& crop = member(config, "crop_size");
  const bool crops = !crop.is_null() && member_or(config, "do_center_crop", true);
  std::vector<std::string> steps;
  if (!size.is_null() && member_or(config, "do_resize", true)) {
    const Json& shorter = size.is_number() ? size : member(size, "shortest_edge");
    const bool has_share = !member(config, "crop_pct").is_null();
    if (shorter.is_null() || (size.is_number() && !crops && !has_share)) {
      steps.push_back("resize:" + both_sides(size));
    } else if (const auto side = shorter.get<std::int64_t>(); crops) {
      steps.push_back(fmt::format("resize:{}", side));
    } else if (has_share && side >= 384) {  // ResNets' ConvNextImageProcessor does so.
      steps.push_back("resize:" + both_sides(shorter));
    } else {
      return resize_and_crop(side, side, member_or(config, "crop_pct", 1.0), false);
    }
  }
  if (crops) steps.push_back("center-crop:" + both_sides(crop));
  return data::Transforms(fmt::to_string(fmt::join(steps, ","))).to_string();
}

Preprocessing from_transformers(const Json& config) {
  const double factor =
      member_or(config, "do_rescale", true) ? member_or(config, "rescale_factor", 1.0 / 255) : 1;
  return {size_from_transformers(config),
          member_or(config, "do_normalize", true)
              ? normalization(member(config, "image_mean"), member(config, "image_std"), factor)
              : normalization(0, 1, factor)};
}

/// Compares a model that has a config of its own with the one beside the weights.
void compare_configs(const fs::path& path, const models::Traits& ours, std::string_view model) {
  const models::Architecture theirs = models::Architecture::read(path);
  for (const auto& [key, values] : theirs.traits()) {
    if (!ours.contains(key) || ours.at(key) == values) continue;
    reject("{} has {} = {}, and {} has {}.\nGive the folder of the weights as --model.",
           path.string(), key, *values.begin(), model, *ours.at(key).begin());
  }
}

}  // namespace

void check_architecture(const fs::path& folder, const models::Architecture& architecture,
                        std::string_view model) {
  const fs::path path = folder / "config.json";
  const Description description =
      with_json(path, [&](const Json& config) { return describe_network(config, architecture); });
  const models::Traits& traits = architecture.traits();
  if (description.kind.empty() || traits.empty()) return;
  if (traits.contains("model_type")) return compare_configs(path, traits, model);
  const auto refuse = [&](std::string_view stated, const std::string& contrast) {
    reject("{} has {}, {}", path.string(), stated, contrast);
  };
  const bool is_gpt = description.family == "gpt2";
  if (!architecture.family().empty() &&
      (description.family.empty() || is_gpt != architecture.is_language_model())) {
    refuse(description.kind,
           fmt::format("which is another network than {}.\nGive the model that the weights beside "
                       "it were trained for. For a language model, give their folder as --model.",
                       model));
  }
  // A list of layers can build another ResNet, but has only the usual attention.
  if (!description.unsupported.empty() && (is_gpt || !architecture.family().empty())) {
    refuse(description.unsupported.front(),
           fmt::format("and {} does not compute that.\nGive weights of the usual form.", model));
  }
  for (const Trait& trait : description.traits) {
    const auto ours = traits.find(trait.key);
    if (ours == traits.end() || ours->second.contains(trait.value)) continue;
    refuse(trait.stated, fmt::format("and {} has {} = {}.\n{}", model, trait.key,
                                     fmt::join(ours->second, " and "), advise(description, trait)));
  }
}

Preprocessing read_preprocessing(const fs::path& folder) {
  const Preprocessing timms = with_json(folder / "config.json", from_timm);
  return timms.size.empty() ? with_json(folder / "preprocessor_config.json", from_transformers)
                            : timms;
}

}  // namespace lockstep::app
