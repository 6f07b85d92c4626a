// The command `export`, which writes a language model as a folder for transformers'
// from_pretrained, or its adapters as one for PEFT's.
#include <algorithm>
#include <map>
#include <set>
#include <system_error>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <lockstep/io/atomic_file.hpp>
#include <lockstep/io/safetensors.hpp>

#include "app/commands.hpp"
#include "app/language.hpp"
#include "core/fail.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;

struct Export {
  std::map<std::string, std::string> files;
  std::string weights_file;
  TensorMap weights;
};

bool is_gpt2(const models::Architecture& architecture) {
  return OrderedJson::parse(architecture.hub_config()).at("model_type") == "gpt2";
}

/// Gives the tensors their names in transformers, behind a prefix. It has GPT-2's body within a
/// module of its own.
TensorMap renamed(TensorMap tensors, const models::Architecture& architecture,
                  const std::string& prefix = "") {
  const std::string body = is_gpt2(architecture) ? "transformer." : "";
  TensorMap named;
  for (auto& [name, tensor] : tensors) {
    named[fmt::format("{}{}{}", prefix, name.starts_with("lm_head.") ? "" : body, name)] =
        std::move(tensor);
  }
  return named;
}

std::string model_config(const Resolved& resolved) {
  OrderedJson config = OrderedJson::parse(resolved.architecture.hub_config());
  config["vocab_size"] = resolved.language.vocabulary;
  // transformers would round the weights to the type that the config names. Version 5 has renamed
  // the key.
  config["dtype"] = config["torch_dtype"] = "float32";
  if (!is_published(resolved.architecture)) {
    const auto single = [](const std::vector<std::int32_t>& tokens) {
      return tokens.size() == 1 ? OrderedJson(tokens.front()) : OrderedJson();
    };
    config["bos_token_id"] = single(resolved.language.tokenizer.leading_tokens());
    config["eos_token_id"] = single(resolved.language.tokenizer.end_tokens());
  }
  return config.dump(2) + '\n';
}

/// Names the adapted layers by their last parts, such as "q_proj", unless only some of the layers
/// of that name have adapters.
std::set<std::string> target_modules(const TensorMap& adapters, const Settings& settings) {
  const auto is_last_part = [](const std::string& target) {
    return target.find_first_of(".*?[") == std::string::npos;
  };
  const bool are_short = std::ranges::all_of(settings.lora_targets, is_last_part);
  std::set<std::string> targets;
  for (const auto& [name, tensor] : adapters) {
    const std::string layer = name.substr(0, name.rfind(".lora_"));
    targets.insert(are_short ? layer.substr(layer.rfind('.') + 1) : layer);
  }
  return targets;
}

Export adapters_of(const Resolved& resolved, TensorMap adapters) {
  const Settings& settings = resolved.settings;
  const OrderedJson config{{"peft_type", "LORA"},
                           {"task_type", "CAUSAL_LM"},
                           {"base_model_name_or_path", folder_of_weights(settings.base).string()},
                           {"r", settings.lora},
                           {"lora_alpha", settings.lora_alpha},
                           {"lora_dropout", 0.0},
                           {"bias", "none"},
                           {"fan_in_fan_out", is_gpt2(resolved.architecture)},
                           {"target_modules", target_modules(adapters, settings)}};
  return {{{adapter_config_file,
            config.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + '\n'}},
          adapter_weights_file,
          renamed(std::move(adapters), resolved.architecture, "base_model.model.")};
}

/// Gives the folder its files all at once, so that nobody loads half a model.
void write_folder(const fs::path& to, const Export& contents) {
  const fs::path folder = fs::weakly_canonical(fs::absolute(to) / "").parent_path();
  const fs::path partial = fmt::format("{}.partial-{}", folder.string(), ::getpid());
  std::error_code error;
  fs::create_directories(partial, error);
  if (error) reject("cannot make {}: {}", to.string(), error.message());
  try {
    for (const auto& [name, bytes] : contents.files) io::write_atomically(partial / name, bytes);
    io::write_safetensors(partial / contents.weights_file, contents.weights);
    fs::rename(partial, folder, error);
    if (error) reject("cannot write {}: {}", to.string(), error.message());
  } catch (const Error&) {
    fs::remove_all(partial, error);
    throw;
  }
}

void check_export(const Resolved& resolved, const fs::path& run) {
  const Settings& settings = resolved.settings;
  if (resolved.architecture.hub_config().empty()) {
    reject(
        "the model of {} is neither a GPT-2 nor a Llama, so transformers has no class for it.\nIts "
        "model.safetensors has PyTorch's names, and needs no export.",
        run.string());
  }
  if (settings.adapters && settings.lora == 0) {
    reject("{} was trained without --lora, so it has no adapters.\nLeave --adapters out.",
           run.string());
  }
  if (std::error_code ignored;
      is_present(settings.to) &&
      (!fs::is_directory(settings.to, ignored) || !fs::is_empty(settings.to, ignored))) {
    reject("{} exists, and is no empty folder.\nRemove it, or give --to another.",
           settings.to.string());
  }
}

}  // namespace

void export_model(Communicator& communicator, const CommandLine& line) {
  if (line.run.empty() || !line.options.has("to")) {
    reject("export needs a run and a folder to write.\nGive RUN --to DIR.");
  }
  ModelChoice choice = choose_model(communicator, line);
  const Resolved& resolved = choice.resolved;
  const Settings& settings = resolved.settings;
  on_rank_zero(communicator, [&](const data::Heartbeat&) {
    check_export(resolved, line.run);
    const Model model =
        resolved.architecture.model(task_of(resolved, {.input = {settings.context}}));
    Export contents =
        settings.adapters
            ? adapters_of(resolved, choice.take_saved_weights())
            : Export{{{"config.json", model_config(resolved)}},
                     "model.safetensors",
                     renamed(choice.take_merged_weights(model), resolved.architecture)};
    const data::TextOptions& language = resolved.language;
    // A model that was trained on a file of tokens may have no tokenizer.
    if (!language.tokenizer.is_bytes() || language.vocabulary == language.tokenizer.vocabulary()) {
      contents.files.merge(language.tokenizer.files());
    }
    write_folder(settings.to, contents);
    give_result(line, fmt::format("wrote {} of {} to {}\n",
                                  settings.adapters ? "the adapters" : "the model",
                                  line.run.string(), settings.to.string()));
    return "";
  });
}

}  // namespace lockstep::app
