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

std::string read_bytes(const fs::path& path) {
  std::ostringstream bytes;
  if (!(bytes << std::ifstream(path, std::ios::binary).rdbuf())) {
    throw InputError(fmt::format("cannot read {}, or it is empty", path.string()));
  }
  return bytes.str();
}

std::string describe_model(const Resolved& resolved, const models::Task& task, bool has_encoding) {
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
  return model.dump(2) + '\n';
}

void require_finished(const fs::path& folder) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return fs::exists(folder / name, ignored);
  };
  const auto refuse = [&](std::string_view cause) {
    throw InputError(fmt::format("{} {}", folder.string(), cause));
  };
  if (!has("metrics.jsonl") && !has("model.json")) {
    refuse("is not a run's folder.\nGive the folder that training saved, or --model with --init.");
  }
  if (!has("summary.json")) {
    refuse("holds a run that has not finished.\nWait for it, or train again if it has failed.");
  }
  if (!has("model.json")) {
    refuse("has no model.json.\nGive --model, and its model.safetensors with --init.");
  }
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
  const auto set = [&](std::string_view name, const Value& value) {
    const Option* const option = find_option(name);
    if (!takes(*option, value)) throw InputError(fmt::format("it has an invalid {}", name));
    run.model[option] = value;
  };
  const std::string name = model.at("model");
  set("model", name == model_copy ? (folder / name).string() : name);
  set("init", (folder / "model.safetensors").string());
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
                                                 const data::Source& training) {
  const data::Encoding encoding = training.encoding();
  const bool has_encoding = encoding.table || !encoding.classes.empty();
  std::map<std::string, std::string> files{
      {"model.json", describe_model(resolved, task, has_encoding)}};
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

SavedRun read_run(const fs::path& folder) {
  require_finished(folder);
  bool has_encoding = false;
  SavedRun run = parse_file(folder / "model.json", [&](const std::string& text) {
    const Json model = Json::parse(text);
    has_encoding = model.contains("encoding");
    return parse_model(model, folder);
  });
  if (has_encoding) run.encoding = parse_file(folder / encoding_file, data::encoding_from_json);
  run.validated = parse_file(folder / "summary.json", [](const std::string& text) {
    const Json count = Json::parse(text).value("val_examples", Json());
    return count.is_null() ? std::nullopt : std::optional(count.get<std::int64_t>());
  });
  run.training = read_config(folder / "config.toml");
  return run;
}

}  // namespace lockstep::app
