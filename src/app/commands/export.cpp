// The command `export`, which writes a language model as a folder for transformers'
// from_pretrained, or its adapters as one for PEFT's.
#include <map>
#include <system_error>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <lockstep/io/atomic_file.hpp>
#include <lockstep/io/safetensors.hpp>

#include "app/adapters.hpp"
#include "app/commands.hpp"
#include "checkpoint/initial_weights.hpp"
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

Export adapters_of(const Resolved& resolved, TensorMap adapters) {
  return {{{adapter_config_file, format_adapter_config(resolved, adapters)}},
          adapter_weights_file,
          renamed(std::move(adapters), resolved.architecture, "base_model.model.")};
}

/// Adds the tokenizer. The examples of a model of bytes end in several tokens, which transformers
/// can only know as a string.
void add_tokenizer(const data::TextOptions& language, bool has_learnt_ends, Export& contents) {
  const data::Tokenizer& tokenizer = language.tokenizer;
  // A model that was trained on a file of tokens may have no tokenizer.
  if (tokenizer.is_bytes() && language.vocabulary != tokenizer.vocabulary()) return;
  contents.files.merge(tokenizer.files());
  if (!tokenizer.is_bytes() || !has_learnt_ends) return;
  const OrderedJson config{{"stop_strings", {tokenizer.decode(tokenizer.end_tokens())}}};
  contents.files["generation_config.json"] = config.dump(2) + '\n';
}

/// Moves the files into a folder that exists. The weights come last, so that nobody loads half a
/// model.
void move_files(const fs::path& from, const fs::path& to, const Export& contents) {
  for (const auto& [name, bytes] : contents.files) fs::rename(from / name, to / name);
  fs::rename(from / contents.weights_file, to / contents.weights_file);
  fs::remove(from);
}

/// A new folder appears with all its files at once. One that exists is not replaced, since it may
/// be a shell's working folder, or a mount point.
void write_folder(const fs::path& to, const Export& contents) {
  fs::path folder = fs::weakly_canonical(fs::absolute(to));
  if (!folder.has_filename()) folder = folder.parent_path();
  const bool exists = is_present(folder);
  const fs::path partial =
      fmt::format("{}{}.partial-{}", folder.string(), exists ? "/" : "", ::getpid());
  std::error_code error;
  fs::create_directories(partial, error);
  if (error) reject("cannot make {}: {}", to.string(), error.message());
  try {
    for (const auto& [name, bytes] : contents.files) io::write_atomically(partial / name, bytes);
    io::write_safetensors(partial / contents.weights_file, contents.weights);
    if (exists) {
      move_files(partial, folder, contents);
    } else {
      fs::rename(partial, folder);
    }
  } catch (const fs::filesystem_error& failure) {
    fs::remove_all(partial, error);
    reject("cannot write {}: {}", to.string(), failure.code().message());
  } catch (const Error&) {
    fs::remove_all(partial, error);
    throw;
  }
}

std::string note_on_base(const fs::path& base_run) {
  if (base_run.empty()) return "";
  return fmt::format(
      "note: the adapters are for the weights of the run {}, whose folder transformers cannot "
      "open. Export that run too, from the same checkpoint, and give PEFT that model. Without "
      "--adapters, an export needs no other.\n",
      base_run.string());
}

void check_export(const Resolved& resolved, const fs::path& run) {
  const Settings& settings = resolved.settings;
  if (!has_transformers_class(resolved.architecture)) {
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
  std::string report;
  with_weights_on_rank_0(communicator, [&] {
    check_export(resolved, line.run);
    const Model model =
        resolved.architecture.model(task_of(resolved, {.input = {settings.context}}));
    Export contents =
        settings.adapters
            ? adapters_of(resolved, choice.take_saved_weights())
            : Export{{{"config.json", model_config(resolved)}},
                     "model.safetensors",
                     renamed(choice.take_merged_weights(model), resolved.architecture)};
    const fs::path run = find_run(line.run).value_or(RunPath{line.run}).folder;
    // Only a run on JSONL has the option --pack.
    add_tokenizer(resolved.language, read_training_options(run).has("pack"), contents);
    write_folder(settings.to, contents);
    report =
        fmt::format("wrote {} of {} to {}\n{}", settings.adapters ? "the adapters" : "the model",
                    line.run.string(), settings.to.string(),
                    settings.adapters ? note_on_base(read_run(run).base_run) : "");
  });
  if (communicator.rank() == 0) give_result(line, report);
}

}  // namespace lockstep::app
