// Every later release must open model.json. Keys may be added; any other change is a new version.
#include "app/saved_run.hpp"

#include <array>
#include <fstream>
#include <sstream>
#include <system_error>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "app/config_file.hpp"
#include "app/data/reading.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int format_version = 1;
/// An encoding may name a million classes.
constexpr std::size_t most_mib = 256;
constexpr const char* model_copy = "model.toml";
constexpr const char* encoding_file = "encoding.json";
constexpr std::array tokenizer_files{"vocab.json", "merges.txt"};

bool has(const fs::path& folder, const char* name) {
  std::error_code ignored;
  return fs::exists(folder / name, ignored);
}

std::string read_bytes(const fs::path& path) {
  std::ostringstream bytes;
  if (!(bytes << std::ifstream(path, std::ios::binary).rdbuf())) {
    throw InputError(fmt::format("cannot read {}, or it is empty", path.string()));
  }
  return bytes.str();
}

std::string describe_model(const Resolved& resolved, const models::Task& task, bool has_encoding,
                           const std::string& split_digest) {
  const Settings& settings = resolved.settings;
  const Shape input = task.input.value_or(Shape());
  Json model{{"format_version", format_version},
             {"model", resolved.architecture.text().empty() ? settings.model.string() : model_copy},
             {"input", std::vector(input.begin(), input.end())},
             {settings.language_model ? "vocabulary" : "classes", task.classes.value_or(0)},
             {"loss", settings.loss},
             {"label_smoothing", settings.label_smoothing}};
  if (settings.language_model) model["tokenizer"] = settings.tokenizer.empty() ? "bytes" : "gpt2";
  if (const data::Transforms transforms = evaluation_transforms(settings); !transforms.empty()) {
    model["transforms"] = transforms.to_string();
  }
  if (has_encoding) model["encoding"] = encoding_file;
  model["split_digest"] = split_digest;
  return model.dump(2) + '\n';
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
    if (std::error_code ignored; fs::file_size(path, ignored) > most_mib << 20U) {
      throw InputError(fmt::format("it is not a file of at most {} MiB", most_mib));
    }
    return parse(read_bytes(path));
  } catch (const Json::exception& error) {
    throw refusal(error);
  } catch (const InputError& error) {
    throw refusal(error);
  }
}

SavedRun parse_model(const Json& model, const fs::path& folder) {
  if (model.at("format_version") != format_version) {
    throw InputError(fmt::format("it has format {}, and this release reads format {}",
                                 model.at("format_version").dump(), format_version));
  }
  SavedRun run{.encoding = {.input = Shape(model.at("input").get<std::vector<std::int64_t>>())}};
  if (model.contains("split_digest"))
    run.split_digest = model.at("split_digest").get<std::string>();
  const auto set = [&](std::string_view name, const Value& value) {
    const Option* const option = find_option(name);
    if (!takes(*option, value)) throw InputError(fmt::format("it has an invalid {}", name));
    run.model[option] = value;
  };
  const std::string name = model.at("model");
  set("model", name == model_copy ? (folder / name).string() : name);
  set("loss", model.at("loss").get<std::string>());
  set("label-smoothing", model.at("label_smoothing").get<double>());
  const bool language_model = model.contains("vocabulary");
  set("classes", model.at(language_model ? "vocabulary" : "classes").get<std::int64_t>());
  if (model.contains("transforms")) set("val-transform", model.at("transforms").get<std::string>());
  if (!language_model) return run;
  set("context", run.encoding.input.elements());
  if (model.at("tokenizer") != "bytes") set("tokenizer", folder.string());
  return run;
}

}  // namespace

std::map<std::string, std::string> files_to_keep(const Resolved& resolved, const models::Task& task,
                                                 const data::Encoding& encoding,
                                                 const std::string& split_digest) {
  const bool has_encoding = encoding.table || encoding.storage || !encoding.classes.empty();
  std::map<std::string, std::string> files{
      {"model.json", describe_model(resolved, task, has_encoding, split_digest)}};
  // config.toml names the copies, so that it repeats the run whatever becomes of the originals.
  Layer copies;
  if (const std::string& text = resolved.architecture.text(); !text.empty()) {
    files[model_copy] = text;
    copies[find_option("model")] = std::string(model_copy);
  }
  if (const fs::path& tokenizer = resolved.settings.tokenizer; !tokenizer.empty()) {
    for (const char* name : tokenizer_files) files[name] = read_bytes(tokenizer / name);
    copies[find_option("tokenizer")] = std::string(".");
  }
  files["config.toml"] = format_config(resolved.values, copies);
  return files;
}

const Value* SavedRun::find(std::string_view name) const {
  const auto found = model.find(find_option(name));
  return found != model.end() ? &found->second : nullptr;
}

SavedRun read_run(const fs::path& folder) {
  SavedRun run;
  const bool has_model = has(folder, "model.json");
  bool needs_encoding = !has_model;
  if (has_model) {
    run = parse_file(folder / "model.json", [&](const std::string& text) {
      const Json model = Json::parse(text);
      needs_encoding = model.contains("encoding");
      return parse_model(model, folder);
    });
  }
  if (needs_encoding || has(folder, encoding_file)) {
    run.encoding = parse_file(folder / encoding_file, data::encoding_from_json);
  }
  if (!has_model && !run.encoding.transforms.empty()) {
    run.model[find_option("val-transform")] = run.encoding.transforms;
  }
  return run;
}

Layer read_training_options(const fs::path& folder) {
  return has(folder, "config.toml") ? read_config(folder / "config.toml") : Layer();
}

std::map<std::string, std::string> read_run_files(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const char* name : {"config.toml", encoding_file, "model.json", model_copy, "run.json",
                           tokenizer_files[0], tokenizer_files[1]}) {
    // Whoever needs an empty file refuses it.
    if (std::error_code ignored; !has(folder, name) || fs::is_empty(folder / name, ignored)) {
      continue;
    }
    files[name] = parse_file(folder / name, [](std::string bytes) { return bytes; });
  }
  return files;
}

}  // namespace lockstep::app
