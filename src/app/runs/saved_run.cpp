// Writes and reads the files that train_app adds to a run's folder, and finds the run of a path.
// Every later release must open model.json. Keys may be added; any other change is a new version.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>
#include <system_error>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/io/atomic_file.hpp>
#include <lockstep/io/safetensors.hpp>

#include "app/config_file.hpp"
#include "app/runs/runs.hpp"
#include "app/scratch_folder.hpp"
#include "checkpoint/initial_weights.hpp"
#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "io/stores.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;
using Files = std::map<std::string, std::string>;

constexpr int format_version = 1;
/// An encoding may name a million classes.
constexpr std::size_t most_file_mib = 256;
constexpr const char* model_copy = "model.toml";
/// As config.json, it would make transformers take a run of adapters for a whole model.
constexpr const char* config_copy = "model-config.json";
/// The copies of --model and --eval-model, if they are from PyTorch.
constexpr std::array torch_copies{"model.pt2", "eval-model.pt2"};
constexpr const char* encoding_file = "encoding.json";

std::string read_bytes(const fs::path& path) {
  std::ostringstream bytes;
  if (!(bytes << std::ifstream(path, std::ios::binary).rdbuf())) {
    reject("cannot read {}, or it is empty", path.string());
  }
  return bytes.str();
}

const char* name_of_copy(const models::Architecture& architecture) {
  return is_published(architecture) ? config_copy : model_copy;
}

/// Returns the run that trained the weights of --base, or nothing if they lie in no run.
fs::path run_of_base(const fs::path& base) {
  if (const std::optional<RunPath> run = find_run(base)) return fs::absolute(run->folder);
  const bool is_copy = base.filename() == base_copy && find_run(folder_of_weights(base));
  return is_copy ? read_run(folder_of_weights(base)).base_run : fs::path();
}

std::string describe_model(const Resolved& resolved, const models::Task& task, bool has_encoding,
                           const std::string& split_digest) {
  const Settings& settings = resolved.settings;
  const Shape input = task.input.value_or(Shape());
  OrderedJson model{
      {"format_version", format_version},
      {"model", resolved.architecture.text().empty() ? settings.model.string()
                                                     : name_of_copy(resolved.architecture)},
      {"input", std::vector(input.begin(), input.end())},
      {settings.language_model ? "vocabulary" : "classes", task.classes.value_or(0)},
      {"loss", resolved.values.get("loss")},
      {"label_smoothing", settings.label_smoothing}};
  if (resolved.architecture.torch_module() != nullptr) model["model"] = torch_copies[0];
  if (!settings.eval_model.empty()) model["eval_model"] = torch_copies[1];
  if (!task.objective.class_weights.empty()) model["class_weights"] = task.objective.class_weights;
  if (settings.language_model) model["tokenizer"] = settings.tokenizer.empty() ? "bytes" : "gpt2";
  if (const data::Transforms transforms = evaluation_transforms(settings); !transforms.empty()) {
    model["transforms"] = transforms.to_string();
  }
  if (settings.lora > 0) {
    model["lora"] = {{"rank", settings.lora},
                     {"alpha", settings.lora_alpha},
                     {"targets", settings.lora_targets},
                     {"base_checksum", checksum_of_weights(settings.base)}};
    if (const fs::path run = run_of_base(settings.base); !run.empty())
      model["lora"]["base_run"] = run.string();
  }
  if (has_encoding) model["encoding"] = encoding_file;
  model["split_digest"] = split_digest;
  return model.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + '\n';
}

/// Returns `parse(text)`, and puts the file's name into its errors.
template <class Parse>
auto parse_file(const fs::path& path, Parse parse) {
  const auto refusal = [&](const std::exception& error) {
    return InputError(
        fmt::format("cannot use {}: {}.\nRestore the file, or use the release that wrote it.",
                    path.string(), error.what()));
  };
  try {
    if (std::error_code ignored; fs::file_size(path, ignored) > most_file_mib << 20U) {
      reject("it is not a file of at most {} MiB", most_file_mib);
    }
    return parse(read_bytes(path));
  } catch (const OrderedJson::exception& error) {
    throw refusal(error);
  } catch (const InputError& error) {
    throw refusal(error);
  }
}

/// Returns a run's small files by name: all that it has but for weights and logs.
Files read_run_files(const fs::path& folder) {
  Files files;
  std::vector names{"config.toml", encoding_file, "model.json",
                    model_copy,    config_copy,   "run.json"};
  std::ranges::copy(data::Tokenizer::file_names(), std::back_inserter(names));
  for (const char* name : names) {
    // An empty file is left out, and the code that needs it reports it.
    if (std::error_code ignored;
        !is_present(folder / name) || fs::is_empty(folder / name, ignored)) {
      continue;
    }
    files[name] = parse_file(folder / name, [](std::string bytes) { return bytes; });
  }
  return files;
}

SavedRun parse_model(const OrderedJson& model, const fs::path& folder) {
  if (model.at("format_version") != format_version) {
    reject("it has format {}, and this release reads format {}", model.at("format_version").dump(),
           format_version);
  }
  SavedRun run{.encoding = {.input = Shape(model.at("input").get<std::vector<std::int64_t>>())}};
  if (model.contains("split_digest"))
    run.split_digest = model.at("split_digest").get<std::string>();
  const auto set = [&](std::string_view name, const Value& value) {
    const Option* const option = find_option(name);
    if (!takes(*option, value)) reject("it has an invalid {}", name);
    run.model[option] = value;
  };
  const std::string name = model.at("model");
  const bool is_copy = name == model_copy || name == config_copy || name == torch_copies[0];
  set("model", is_copy ? (folder / name).string() : name);
  if (model.contains("eval_model")) set("eval-model", (folder / torch_copies[1]).string());
  set("loss", model.at("loss").get<std::string>());
  set("label-smoothing", model.at("label_smoothing").get<double>());
  if (model.contains("class_weights")) {
    const auto weights = model.at("class_weights").get<std::vector<double>>();
    set("class-weights", fmt::to_string(fmt::join(weights, ",")));
  }
  const bool language_model = model.contains("vocabulary");
  set("classes", model.at(language_model ? "vocabulary" : "classes").get<std::int64_t>());
  if (model.contains("transforms")) set("val-transform", model.at("transforms").get<std::string>());
  if (!language_model) return run;
  set("context", run.encoding.input.elements());
  if (model.at("tokenizer") != "bytes") set("tokenizer", folder.string());
  if (!model.contains("lora")) return run;
  const OrderedJson& lora = model.at("lora");
  set("lora", lora.at("rank").get<std::int64_t>());
  set("lora-alpha", lora.at("alpha").get<double>());
  const auto targets = lora.at("targets").get<std::vector<std::string>>();
  if (!targets.empty()) set("lora-targets", targets);
  run.base_checksum = lora.at("base_checksum").get<std::string>();
  run.base_run = lora.value("base_run", "");
  return run;
}

constexpr const char* model_file = "model.safetensors";
constexpr std::string_view step_prefix = "step-";

/// Other programs write a model.json or an encoding.json too, so it takes two files to mark a run.
bool is_run(const fs::path& folder) {
  return is_present(folder / "model.json")
             ? is_present(folder / "run.json") || is_present(folder / "config.toml")
             : is_present(folder / "run.json") && is_present(folder / "encoding.json");
}

/// Finds the run that a path lies in from the names in the path, without following links.
std::optional<RunPath> run_around(fs::path path) {
  if (is_run(path)) return RunPath{.folder = path};
  const auto parent_of = [](const fs::path& child) {
    return child.has_parent_path() ? child.parent_path() : ".";
  };
  if (path.filename() == model_file) {
    path = parent_of(path);
    if (is_run(path)) return RunPath{.folder = path, .is_model = true};
  }
  const std::string name = path.filename();
  const fs::path above = parent_of(path);
  if (!name.starts_with(step_prefix) || name == step_prefix || above.filename() != "checkpoints" ||
      !is_run(parent_of(above))) {
    return std::nullopt;
  }
  return RunPath{.folder = parent_of(above), .checkpoint = name.substr(step_prefix.size())};
}

/// Returns on every rank the files that rank 0 reads.
Files broadcast_run_files(Communicator& communicator, const fs::path& folder) {
  const std::string packed = on_rank_zero(communicator, [&](const data::Heartbeat&) {
    Packer packer;
    for (const auto& [name, bytes] : read_run_files(folder)) packer.put(name).put(bytes);
    return packer.take();
  });
  Files files;
  for (Unpacker unpacker(packed); !unpacker.empty();) {
    const std::string name(unpacker.text());
    files[name] = unpacker.text();
  }
  return files;
}

bool holds(const fs::path& folder, const Files& files) {
  try {
    return read_run_files(folder) == files;
  } catch (const InputError&) {
    return false;
  }
}

std::shared_ptr<const fs::path> make_temporary_folder() {
  const auto folder = std::make_shared<const ScratchFolder>("run");
  return {folder, &folder->path()};
}

}  // namespace

std::map<std::string, std::string> files_to_keep(const Resolved& resolved, const models::Task& task,
                                                 const data::Encoding& encoding,
                                                 const std::string& split_digest) {
  const bool has_encoding =
      encoding.table || encoding.storage || encoding.field || !encoding.classes.empty();
  std::map<std::string, std::string> files{
      {"model.json", describe_model(resolved, task, has_encoding, split_digest)}};
  // config.toml names the copies, so that it repeats the run whatever becomes of the originals.
  Layer copies;
  if (const std::string& text = resolved.architecture.text(); !text.empty()) {
    const std::string name = name_of_copy(resolved.architecture);
    files[name] = text;
    copies.set("model", name);
  }
  for (const auto& [name, path] : files_to_copy(resolved))
    copies.set(fs::path(name).stem().string(), name);
  if (!resolved.settings.tokenizer.empty()) {
    files.merge(resolved.language.tokenizer.files());
    copies.set("tokenizer", std::string("."));
  }
  files["config.toml"] = format_config(resolved.values, copies);
  return files;
}

std::map<std::string, fs::path> files_to_copy(const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  std::map<std::string, fs::path> files;
  if (!run_of_base(settings.base).empty())
    files[base_copy] = io::weight_files(settings.base).front();
  if (resolved.architecture.torch_module() == nullptr) return files;
  files[torch_copies[0]] = settings.model;
  if (!settings.eval_model.empty()) files[torch_copies[1]] = settings.eval_model;
  return files;
}

void SavedRun::require_base(const fs::path& base) const {
  if (base_checksum.empty()) return;
  constexpr const char* remedy = "Give the weights that they were trained on with --base.";
  if (!is_present(base)) {
    reject("the run has only adapters, and their weights are not at {}.\n{}", base.string(),
           remedy);
  }
  if (const std::string checksum = checksum_of_weights(base); checksum != base_checksum) {
    reject("the run's adapters are for weights with the checksum {}, and {} has {}.\n{}",
           base_checksum, base.string(), checksum, remedy);
  }
}

SavedRun read_run(const fs::path& folder) {
  SavedRun run;
  const bool has_model = is_present(folder / "model.json");
  bool needs_encoding = !has_model;
  if (has_model) {
    run = parse_file(folder / "model.json", [&](const std::string& text) {
      const OrderedJson model = OrderedJson::parse(text);
      needs_encoding = model.contains("encoding");
      return parse_model(model, folder);
    });
  }
  if (needs_encoding || is_present(folder / encoding_file)) {
    run.encoding = parse_file(folder / encoding_file, data::encoding_from_json);
  }
  if (!has_model && !run.encoding.transforms.empty()) {
    run.model.set("val-transform", run.encoding.transforms);
  }
  return run;
}

Layer read_training_options(const fs::path& folder) {
  return is_present(folder / "config.toml") ? read_config(folder / "config.toml") : Layer();
}

void require_same_channels(const Layer& given, const Layer& training) {
  const auto channels_of = [](const std::string& key) { return split_at('+', stripped(key)); };
  const auto compare = [&](std::string_view option, const std::vector<std::string>& keys,
                           const std::vector<std::string>& trained_keys) {
    for (const std::string& key : keys) {
      for (const std::string& trained : trained_keys) {
        const auto now = channels_of(key);
        const auto then = channels_of(trained);
        if (now == then || !std::ranges::is_permutation(now, then)) {
          continue;
        }
        reject("--{} has the channels {}, but the run was trained on {}.\nGive them in that order.",
               option, stripped(key), stripped(trained));
      }
    }
  };
  compare("input-key", split_at(',', given.get("input-key")),
          split_at(',', training.get("input-key")));
  compare("label-key", given.get<std::vector<std::string>>("label-key"),
          training.get<std::vector<std::string>>("label-key"));
}

SavedWeights RunPath::read_weights(const std::string& choice) const {
  if (is_model) return {folder / model_file, io::read_safetensors(folder / model_file)};
  return read_saved_weights(folder, checkpoint.empty() ? choice : checkpoint);
}

std::optional<RunPath> find_run(const fs::path& path) {
  if (path.empty() || io::is_url(path)) return std::nullopt;
  // The path is tried before the target of its links, since a run's files may be links into a data
  // store.
  if (std::optional<RunPath> run = run_around(path)) return run;
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  return error ? std::nullopt : run_around(target);
}

SharedRun::SharedRun(Communicator& communicator, const fs::path& folder)
    : name_(communicator.broadcast_text(folder.string())) {
  if (name_.empty() || communicator.size() == 1) return;
  const Files files = broadcast_run_files(communicator, name_);
  const bool is_root = communicator.rank() == 0;
  if (!is_root && !holds(name_, files)) {
    copy_ = make_temporary_folder();
    for (const auto& [name, bytes] : files) io::write_atomically(*copy_ / name, bytes);
  }
  // A model from PyTorch is large, so it travels only if some rank needs it.
  std::array<std::int32_t, 1> copied{copy_ ? 1 : 0};
  communicator.all_reduce(copied);
  if (copied[0] == 0) return;
  for (const char* name : torch_copies) {
    const std::string bytes = on_rank_zero(communicator, [&](const data::Heartbeat&) {
      return is_present(name_ / name) ? read_bytes(name_ / name) : "";
    });
    if (copy_ && !bytes.empty()) io::write_atomically(*copy_ / name, bytes);
  }
}

}  // namespace lockstep::app
