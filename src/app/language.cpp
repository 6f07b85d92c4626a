#include "app/language.hpp"

#include <algorithm>
#include <system_error>

#include "app/adapters.hpp"
#include "app/data/data.hpp"
#include "core/fail.hpp"
#include "core/packing.hpp"
#include "io/file_system.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// A published model's limit may be 100,000 tokens, so its default context lies between these.
constexpr std::int64_t least_default_context = 256;
constexpr std::int64_t most_default_context = 2048;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_model_folder(const std::string& model) {
  return is_folder(model) && !models::Architecture::built_in(model);
}

/// Refuses a --model that could mean two things.
void require_one_meaning(const Layer& given) {
  const fs::path model = given.get("model");
  if (model.empty() || !is_present(model / "config.json")) return;
  if (models::Architecture::built_in(model.string())) {
    reject(
        "--model {0} names both a built-in model and a folder.\nFor the folder, give --model "
        "./{0}. For the built-in one, give a TOML file with the line family = \"{0}\".",
        model.string());
  }
  if (is_present(model / adapter_config_file) && !given.has("init")) {
    reject(
        "{0} holds both a model and adapters.\nTo apply the adapters, add --init {0}. To leave "
        "them out, give --init the file or the index of the model's own weights.",
        model.string());
  }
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
  const fs::path config = is_published(resolved.architecture) ? settings.model : fs::path();
  for (const fs::path& path : {settings.base, settings.init, config}) {
    if (!settings.tokenizer.empty() || path.empty()) continue;
    const fs::path beside = io::absolute_path(folder_of_weights(path));
    if (data::Tokenizer::is_in(beside)) resolved.derive("tokenizer", beside.string());
  }
}

}  // namespace

CommandLine with_folders_read(Communicator& communicator, CommandLine line) {
  const std::string packed = on_rank_zero(communicator, [&](const data::Heartbeat&) {
    require_one_meaning(line.options);
    const fs::path folder = folder_of_adapters(line.options.get("init"));
    if (folder.empty()) return std::string();
    return Packer().put(folder.string()).put(read_adapter_config(folder)).take();
  });
  if (packed.empty()) return line;
  Unpacker found(packed);
  const fs::path folder = found.text();
  line.adapters = parse_adapter_config(found.text(), folder);
  require_same_adapters(line.options, line.adapters, folder);
  // The folder may hold a model's weights too.
  if (is_present(folder / adapter_weights_file))
    line.options.set("init", (folder / adapter_weights_file).string());
  return line;
}

Layer with_folder_options(Layer chosen, const CommandLine& line) {
  const fs::path init = chosen.get("init");
  const bool has_adapters = !line.adapters.empty();
  for (const auto& [option, value] : line.adapters) chosen[option] = value;
  if (has_adapters && !chosen.has("model") && line.program.own_models.empty()) {
    reject("{} holds only adapters.\nGive the folder of the model that they adapt as --model.",
           folder_of_weights(init).string());
  }
  if (names_all_layers(chosen)) chosen.erase(find_option("lora-targets"));
  const bool adapts = chosen.get<std::int64_t>("lora") > 0;
  if (adapts && !has_adapters && !init.empty() && !chosen.has("base")) {
    chosen.set("base", init.string());
    chosen.erase(find_option("init"));
  }
  if (const std::string model = chosen.get("model"); is_model_folder(model)) {
    chosen.try_emplace(find_option(adapts ? "base" : "init"), model);
    if (data::Tokenizer::is_in(model)) chosen.try_emplace(find_option("tokenizer"), model);
  }
  return chosen;
}

Layer with_given_base(Layer inherited, const Layer& given) {
  if (inherited.has("base") && is_model_folder(given.get("model")))
    inherited.set("base", given.get("model"));
  return inherited;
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
  language.model_limit = architecture.standard_input().value_or(Shape{0}).elements();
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
