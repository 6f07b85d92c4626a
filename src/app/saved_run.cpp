// Every later release must open model.json. Keys may be added; any other change is a new version.
#include "app/saved_run.hpp"

#include <array>
#include <fstream>
#include <sstream>
#include <system_error>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "app/config_file.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int format_version = 1;
constexpr std::size_t most_bytes = 64 * 1024;
constexpr const char* model_copy = "model.toml";
constexpr std::array tokenizer_files{"vocab.json", "merges.txt"};

std::string read_bytes(const fs::path& path) {
  std::ostringstream bytes;
  if (!(bytes << std::ifstream(path, std::ios::binary).rdbuf())) {
    throw InputError(fmt::format("cannot read {}, or it is empty", path.string()));
  }
  return bytes.str();
}

std::string describe_model(const Resolved& resolved, const models::Task& task) {
  const Settings& settings = resolved.settings;
  const Shape input = task.input.value_or(Shape());
  Json model{{"format_version", format_version},
             {"model", resolved.architecture.text().empty() ? settings.model.string() : model_copy},
             {"input", std::vector(input.begin(), input.end())},
             {settings.language_model ? "vocabulary" : "classes", task.classes.value_or(0)},
             {"loss", settings.loss},
             {"label_smoothing", settings.label_smoothing}};
  if (settings.language_model) model["tokenizer"] = settings.tokenizer.empty() ? "bytes" : "gpt2";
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

/// Throws InputError or one of the JSON library's errors, without the file's name.
SavedRun parse_model(const Json& model, const fs::path& folder) {
  if (model.at("format_version") != format_version) {
    throw InputError(fmt::format("it has format {}, and this release reads format {}",
                                 model.at("format_version").dump(), format_version));
  }
  SavedRun run{.input = Shape(model.at("input").get<std::vector<std::int64_t>>())};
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
  if (!language_model) return run;
  set("context", run.input.elements());
  if (model.at("tokenizer") != "bytes") set("tokenizer", folder.string());
  return run;
}

SavedRun read_model(const fs::path& folder) {
  const fs::path path = folder / "model.json";
  const auto refusal = [&](const std::exception& error) {
    return InputError(
        fmt::format("cannot use {}: {}.\nRestore the file, or use the release that wrote it.",
                    path.string(), error.what()));
  };
  try {
    if (std::error_code ignored; fs::file_size(path, ignored) > most_bytes) {
      throw InputError("it is not a file of at most 64 KiB");
    }
    return parse_model(Json::parse(read_bytes(path)), folder);
  } catch (const Json::exception& error) {
    throw refusal(error);
  } catch (const InputError& error) {
    throw refusal(error);
  }
}

}  // namespace

std::map<std::string, std::string> files_to_keep(const Resolved& resolved, const models::Task& task,
                                                 const data::Source& /*training*/) {
  std::map<std::string, std::string> files{{"model.json", describe_model(resolved, task)}};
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
  SavedRun run = read_model(folder);
  run.training = read_config(folder / "config.toml");
  return run;
}

}  // namespace lockstep::app
