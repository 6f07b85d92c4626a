#include "app/adapters.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "app/config_file.hpp"
#include "core/fail.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using Names = std::vector<std::string>;

constexpr const char* all_layers = "all-linear";

/// PEFT has many variants of LoRA. Each is off when its key is false, null or empty.
void refuse_other_adapters(const Json& config) {
  const auto refuse = [](std::string_view key) {
    reject("its {} is not supported.\nMerge the adapters in PEFT, and give that folder as --model.",
           key);
  };
  const auto is_on = [](const Json& value) { return !value.empty() && value != false; };
  if (config.at("peft_type") != "LORA") refuse("peft_type");
  if (config.contains("bias") && config.at("bias") != "none") refuse("bias");
  if (const Json& targets = config.at("target_modules");
      !targets.is_array() && targets != all_layers) {
    refuse("regular expression in target_modules");
  }
  // These other ways to start the adapters also change the base weights.
  if (const auto start = config.find("init_lora_weights");
      start != config.end() && !start->is_boolean() && *start != "gaussian") {
    refuse("init_lora_weights");
  }
  for (const char* key :
       {"layers_to_transform", "exclude_modules", "layer_replication", "lora_bias",
        "modules_to_save", "target_parameters", "trainable_token_indices"}) {
    if (is_on(config.value(key, Json()))) refuse(key);
  }
  for (const auto& [key, value] : config.items()) {
    const bool is_variant = (key.starts_with("use_") && key != "use_rslora") ||
                            key.ends_with("_config") || key.ends_with("_pattern") ||
                            key.ends_with("_tokens");
    if (is_variant && is_on(value)) refuse(key);
  }
}

Layer options_of(const Json& config) {
  refuse_other_adapters(config);
  const auto rank = config.at("r").get<std::int64_t>();
  auto alpha = config.at("lora_alpha").get<double>();
  if (config.value("use_rslora", false)) alpha *= std::sqrt(static_cast<double>(rank));
  const Json& modules = config.at("target_modules");
  Names targets = modules.is_array() ? modules.get<Names>() : Names{all_layers};
  // GPT-2's layers go by the names of OpenAI's files here.
  constexpr std::string_view wrapper = "transformer.";
  for (std::string& target : targets) {
    if (target.starts_with(wrapper)) target.erase(0, wrapper.size());
  }
  std::ranges::sort(targets);
  Layer layer;
  layer.set("lora", rank);
  layer.set("lora-alpha", alpha);
  layer.set("lora-targets", targets);
  for (const auto& [option, value] : layer) {
    if (!takes(*option, value)) reject("it gives an invalid --{}", option->name);
  }
  return layer;
}

/// PEFT adapts every layer whose name ends in a target. So a last part, such as "q_proj", can stand
/// for the adapted layers only if the user has asked for all layers of that name.
std::set<std::string> target_modules(const TensorMap& adapters, const Names& asked) {
  std::set<std::string> layers;
  std::set<std::string> last_parts;
  for (const auto& [name, tensor] : adapters) {
    const std::string layer = name.substr(0, name.rfind(".lora_"));
    layers.insert(layer);
    last_parts.insert(layer.substr(layer.rfind('.') + 1));
  }
  const auto is_asked = [&](const std::string& part) {
    return std::ranges::count(asked, part) > 0;
  };
  return asked.empty() || std::ranges::all_of(last_parts, is_asked) ? last_parts : layers;
}

/// Spells an option so that equal adapters give equal text.
std::string spelling_of(const Layer& options, std::string_view name) {
  if (name != "lora-targets") return format_value(options.at(find_option(name)));
  const auto targets = options.get<Names>(name);
  if (targets.empty()) return all_layers;
  return fmt::to_string(fmt::join(std::set(targets.begin(), targets.end()), ","));
}

std::string_view advice_on_layers(const models::Architecture& architecture) {
  if (!has_transformers_class(architecture)) return "Give the last part of a linear layer's name";
  if (is_gpt2(architecture)) {
    return "This model has c_attn, c_proj and c_fc in each of h.0, h.1 and so on. "
           "Give some of those";
  }
  return "This model has q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj and down_proj in each "
         "of layers.0, layers.1 and so on. Give some of those";
}

}  // namespace

fs::path folder_of_adapters(const fs::path& init) {
  if (init.empty()) return {};
  const fs::path folder = folder_of_weights(init);
  const bool names_adapters = folder == init || init.filename() == adapter_weights_file;
  return names_adapters && is_present(folder / adapter_config_file) ? folder : fs::path();
}

std::string read_adapter_config(const fs::path& folder) {
  return io::read_text_file(folder / adapter_config_file, 1U << 20U).value_or("");
}

Layer parse_adapter_config(std::string_view text, const fs::path& folder) {
  return io::naming(folder / adapter_config_file, [&] {
    try {
      return options_of(Json::parse(text));
    } catch (const Json::exception& error) {
      const std::string_view cause = error.what();
      reject("this is no config of PEFT's adapters, or it is damaged: {:.200}.\nCopy it again.",
             cause.substr(cause.find(' ') + 1));
    }
  });
}

std::string format_adapter_config(const Resolved& resolved, const TensorMap& adapters) {
  const Settings& settings = resolved.settings;
  const Json config{{"peft_type", "LORA"},
                    {"task_type", "CAUSAL_LM"},
                    {"base_model_name_or_path", folder_of_weights(settings.base).string()},
                    {"r", settings.lora},
                    {"lora_alpha", settings.lora_alpha},
                    {"lora_dropout", 0.0},
                    {"bias", "none"},
                    {"fan_in_fan_out", is_gpt2(resolved.architecture)},
                    {"target_modules", target_modules(adapters, settings.lora_targets)}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

bool names_all_layers(const Layer& options) {
  return options.get<Names>("lora-targets") == Names{all_layers};
}

void require_same_adapters(const Layer& given, const Layer& adapters, const fs::path& source) {
  if (!adapters.has("lora")) return;
  for (const std::string_view name : {"lora", "lora-alpha", "lora-targets"}) {
    if (!given.has(name) || spelling_of(given, name) == spelling_of(adapters, name)) continue;
    reject(
        "--{0} is {1}, but the adapters in {2} have {3}.\nLeave --{0} out. For new adapters, merge "
        "these into the model first.",
        name, spelling_of(given, name), source.string(), spelling_of(adapters, name));
  }
}

void rethrow_with_layers(const InputError& error, const Resolved& resolved) {
  constexpr std::string_view option = "`LoraOptions::targets`";
  const std::string_view message = error.what();
  const std::size_t start = message.find(fmt::format("{} has \"", option));
  if (start == message.npos) throw error;
  std::string_view cause = message.substr(start + option.size());
  cause = cause.substr(0, cause.find('\n'));
  if (resolved.given.has("lora-targets")) {
    reject("--lora-targets{}\n{}, or {}.", cause, advice_on_layers(resolved.architecture),
           all_layers);
  }
  reject(
      "the config of the adapters in {}{}\nGive the model that they were trained on. If they adapt "
      "the head or an embedding, merge them in PEFT, and give that folder as --model.",
      folder_of_weights(resolved.settings.init).string(), cause);
}

bool is_gpt2(const models::Architecture& architecture) {
  return Json::parse(architecture.hub_config()).at("model_type") == "gpt2";
}

}  // namespace lockstep::app
