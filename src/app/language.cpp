#include "app/language.hpp"

#include <algorithm>
#include <cmath>
#include <system_error>

#include <nlohmann/json.hpp>

#include "app/data/data.hpp"
#include "core/fail.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// A published model's limit may be 100,000 tokens, so its default context lies between these.
constexpr std::int64_t least_default_context = 256;
constexpr std::int64_t most_default_context = 2048;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// PEFT has many variants of LoRA. Each is off when its key is false, null or empty.
void refuse_other_adapters(const Json& config) {
  const auto refuse = [](std::string_view key) {
    reject("its {} is not supported.\nMerge the adapters in PEFT, and give that folder as --model.",
           key);
  };
  if (config.at("peft_type") != "LORA") refuse("peft_type");
  if (config.contains("bias") && config.at("bias") != "none") refuse("bias");
  if (!config.at("target_modules").is_array()) refuse("regular expression in target_modules");
  // These other ways to start the adapters also change the base weights.
  if (const auto start = config.find("init_lora_weights");
      start != config.end() && !start->is_boolean() && *start != "gaussian") {
    refuse("init_lora_weights");
  }
  for (const auto& [key, value] : config.items()) {
    const bool is_variant = (key.starts_with("use_") && key != "use_rslora") ||
                            key.ends_with("_config") || key.ends_with("_pattern") ||
                            key.ends_with("_tokens") || key == "layer_replication" ||
                            key == "modules_to_save" || key == "target_parameters";
    if (is_variant && !value.empty() && value != false) refuse(key);
  }
}

Layer read_adapter_options(const fs::path& path) {
  const std::optional<std::string> text = io::read_text_file(path, 1U << 20U);
  return io::naming(path, [&] {
    try {
      const Json config = Json::parse(text.value_or(""));
      refuse_other_adapters(config);
      const auto rank = config.at("r").get<std::int64_t>();
      auto alpha = config.at("lora_alpha").get<double>();
      if (config.value("use_rslora", false)) alpha *= std::sqrt(static_cast<double>(rank));
      auto targets = config.at("target_modules").get<std::vector<std::string>>();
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
    } catch (const Json::exception&) {
      reject("this is no config of PEFT's adapters, or it is damaged.\nCopy it again.");
    }
  });
}

void derive_context(Resolved& resolved) {
  const Settings& settings = resolved.settings;
  const std::optional<Shape> input = resolved.architecture.standard_input();
  if (!input && settings.context == 0) {
    reject("{} does not say how many tokens it takes.\nGive --context.", settings.model.string());
  }
  if (!input) return;
  const std::int64_t limit = input->elements();
  if (settings.context > limit) {
    reject(
        "--context is {}, but {} sees at most {} tokens.\nGive less, or a model file with a longer "
        "context.",
        settings.context, settings.model.string(), limit);
  }
  if (settings.context > 0) return;
  resolved.derive("context",
                  is_published(resolved.architecture) ? default_context(resolved) : limit);
}

void derive_tokenizer(Resolved& resolved) {
  const Settings& settings = resolved.settings;
  for (const fs::path& weights : {settings.base, settings.init}) {
    if (!settings.tokenizer.empty() || weights.empty()) continue;
    const fs::path beside = fs::absolute(folder_of_weights(weights));
    if (data::Tokenizer::is_in(beside)) resolved.derive("tokenizer", beside.string());
  }
}

}  // namespace

Layer with_folder_options(Layer chosen) {
  const fs::path init = chosen.get("init");
  const bool has_adapters = !init.empty() &&
                            is_present(folder_of_weights(init) / adapter_config_file) &&
                            (is_folder(init) || init.filename() == adapter_weights_file);
  if (has_adapters)
    chosen.merge(read_adapter_options(folder_of_weights(init) / adapter_config_file));
  const bool adapts = chosen.get<std::int64_t>("lora") > 0;
  if (adapts && !has_adapters && !init.empty() && !chosen.has("base")) {
    chosen.set("base", init.string());
    chosen.erase(find_option("init"));
  }
  if (const std::string model = chosen.get("model");
      is_folder(model) && !models::Architecture::built_in(model)) {
    chosen.try_emplace(find_option(adapts ? "base" : "init"), model);
    if (data::Tokenizer::is_in(model)) chosen.try_emplace(find_option("tokenizer"), model);
  }
  return chosen;
}

std::int64_t default_context(const Resolved& resolved) {
  const Shape limit = resolved.architecture.standard_input().value_or(Shape{most_default_context});
  return std::max(std::min(limit.elements(), most_default_context), resolved.settings.context);
}

void resolve_language(Resolved& resolved) {
  derive_context(resolved);
  derive_tokenizer(resolved);
  const Settings& settings = resolved.settings;
  const models::Architecture& architecture = resolved.architecture;
  data::TextOptions& language = resolved.language;
  language.context = settings.context;
  if (!settings.tokenizer.empty()) language.tokenizer = data::Tokenizer(settings.tokenizer);
  const std::int64_t tokens = language.tokenizer.vocabulary();
  // A published model may have more rows than its tokenizer has tokens.
  const bool model_decides = settings.tokenizer.empty() || is_published(architecture);
  language.vocabulary = model_decides ? architecture.standard_classes().value_or(tokens) : tokens;
  if (settings.classes > 0) language.vocabulary = settings.classes;
  if (settings.tokenizer.empty() || language.vocabulary >= tokens) return;
  reject(
      "the tokenizer in {} has {} tokens, but the model has only {}.\nGive the model's own "
      "tokenizer{}.",
      settings.tokenizer.string(), tokens, language.vocabulary,
      settings.classes > 0 ? ", or leave --classes out" : "");
}

void fit_context_to_data(Communicator& communicator, Resolved& resolved) {
  const Settings& settings = resolved.settings;
  if (!is_published(resolved.architecture) || resolved.given.has("context") ||
      !reads_jsonl(settings))
    return;
  Resolved trial = resolved;
  trial.language.context = default_context(resolved);
  trial.language.least_context = std::min(least_default_context, trial.language.context);
  for (const data::Paths& paths : {settings.data, settings.val_data}) {
    if (paths.empty()) continue;
    trial.language.least_context =
        open_text_files(trial, communicator, paths).train->fields().front().shape.elements();
  }
  resolved.language.context = trial.language.least_context;
  resolved.derive("context", resolved.language.context);
  if (!resolved.given.has("micro-batch"))
    derive_micro_batch(resolved, entry_for(resolved.architecture));
}

void require_tokenizer(const Resolved& resolved) {
  const data::TextOptions& language = resolved.language;
  if (!language.tokenizer.is_bytes() || language.vocabulary <= language.tokenizer.vocabulary())
    return;
  reject(
      "{} has {} tokens, which are not bytes, so text needs its tokenizer.\nDownload its "
      "tokenizer.json, or its vocab.json and merges.txt, from Hugging Face. GPT-2's are in "
      "openai-community/gpt2.\nPut them beside the weights, or give their folder with --tokenizer.",
      resolved.settings.model.string(), language.vocabulary);
}

}  // namespace lockstep::app
