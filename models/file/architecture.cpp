// Reads a model file, and matches the sizes that it states with those of the data.
#include "models/file/architecture.hpp"

#include <system_error>

#include "core/fail.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "models/file/inputs.hpp"

namespace lockstep::models {
namespace {

namespace fs = std::filesystem;

void check_tokens(const Shape& input, const Shape& context, const Location& location) {
  if (input.rank() == 1 && input[0] <= context[0]) return;
  location.refuse(
      "the model takes a row of at most {} tokens, and an example is {}.\nShorten the examples, or "
      "set a longer context in a model file.",
      context[0], to_string(input));
}

/// Explains a folder that has no config.json.
void require_config(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return fs::exists(folder / name, ignored); };
  if (has("config.json")) return;
  reject(
      "{} has no config.json.\n{}", folder.string(),
      has("adapter_config.json")
          ? "It holds adapters. Give it as `TrainerOptions::init`, with the folder of their model."
      : has("run.json") ? "It holds a run. Give it as `TrainerOptions::init`."
                        : "Download the whole folder of a model from Hugging Face.");
}

Architecture::Impl read_published(const fs::path& path) {
  constexpr std::size_t most_kib = 1024;
  const std::optional<std::string> text = io::read_text_file(path, most_kib * 1024);
  return io::naming(path, [&] {
    if (!text) reject("it is larger than {} KiB, the limit for a model's config.", most_kib);
    Architecture::Impl impl = read_hub_config(*text);
    impl.text = *text;
    return impl;
  });
}

}  // namespace

void Signature::read_input(Table& top) {
  const std::string_view input_key = language_model ? "context" : "input";
  if (top.has(input_key)) {
    input = language_model ? Shape{top.integer(input_key, any_size)} : read_shape(top, "input");
    input_location = top.location(input_key);
  }
}

void Signature::read_classes(Table& top) {
  const std::string_view classes_key = language_model ? "vocabulary" : "classes";
  if (top.has(classes_key)) {
    classes = top.integer(classes_key, any_size);
    classes_location = top.location(classes_key);
  }
}

Task Signature::complete(const Task& task) const {
  if (language_model && task.objective.loss != Loss::cross_entropy) {
    reject("a language model trains with cross-entropy, and with no other loss");
  }
  if (task.input && input) {
    if (language_model) {
      check_tokens(*task.input, *input, input_location.value_or(Location{}));
    } else if (input_location) {
      check_shape(*input, *task.input, *input_location);
    }
  }
  if (task.classes && classes && classes_location &&
      (language_model ? *task.classes > *classes : *task.classes != *classes)) {
    classes_location->refuse(
        "the model has {} {}, and the data {}.\nLeave the line out to take the data's count.",
        *classes, language_model ? "tokens in its vocabulary" : "classes", *task.classes);
  }
  Task completed = task;
  if (!task.input || (input_location && !language_model)) completed.input = input;
  if (!task.classes || classes_location) completed.classes = classes;
  return completed;
}

Architecture::Architecture(Forward forward, const Standard& standard) {
  if (!forward) reject("a model has no function that records it");
  if (standard.language_model && standard.input && standard.input->rank() != 1) {
    reject("a language model's standard input is [tokens], and not {}", to_string(*standard.input));
  }
  const auto make = [forward = std::move(forward)](const Task& task) {
    if (!task.input || !task.classes) {
      reject(
          "the model's input or class count is not known.\nState both in its task or its "
          "standard.");
    }
    return Model([forward, options = options_of(task)](Graph& graph) { forward(graph, options); });
  };
  impl_ = std::make_shared<const Impl>(
      Impl{.signature = {standard.language_model, standard.input, standard.classes}, .make = make});
}

Architecture Architecture::read(const std::filesystem::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    require_config(path);
    return read(path / "config.json");
  }
  if (path.extension() == ".json") {
    return Architecture(std::make_shared<const Impl>(read_published(path)));
  }
  constexpr std::size_t most_kib = 64;
  const std::optional<std::string> text = io::read_text_file(path, most_kib * 1024);
  if (!text) {
    reject(
        "{} is larger than {} KiB, the limit for a model file.\nA model file is TOML that "
        "describes the layers, and holds no weights.",
        path.string(), most_kib);
  }
  const Entry root = io::parse_toml(*text, path.string(),
                                    "A model file is TOML, with lines such as [[layer]], "
                                    "type = \"linear\", units = 128 and bias = false.");
  Table top(root, path.string());
  Impl impl = top.has("family") ? read_family(top) : read_layer_list(top);
  impl.text = *text;
  return Architecture(std::make_shared<const Impl>(std::move(impl)));
}

std::optional<Architecture> Architecture::built_in(std::string_view name) {
  std::optional<Impl> family = find_family(name);
  if (!family) return std::nullopt;
  return Architecture(std::make_shared<const Impl>(*std::move(family)));
}

const std::string& Architecture::family() const {
  return impl_->family;
}

bool Architecture::is_language_model() const {
  return impl_->signature.language_model;
}

std::optional<Shape> Architecture::standard_input() const {
  return impl_->signature.input;
}

std::optional<std::int64_t> Architecture::standard_classes() const {
  return impl_->signature.classes;
}

const Traits& Architecture::traits() const {
  return impl_->traits;
}

const std::vector<std::string>& Architecture::input_names() const {
  return impl_->input_names;
}

int Architecture::grid_axes() const {
  return impl_->grid_axes;
}

bool Architecture::takes_ids(std::size_t input) const {
  return is_language_model() || (input < impl_->takes_ids.size() && impl_->takes_ids[input]);
}

const std::string& Architecture::hub_config() const {
  return impl_->hub_config;
}

const std::string& Architecture::text() const {
  return impl_->text;
}

Model Architecture::model(const Task& task) const {
  const bool takes_positions = !hub_config().empty();
  if ((task.packed || task.cache > 0) && !takes_positions) {
    reject("only a GPT-2 or a Llama takes packed examples or a cache");
  }
  return impl_->make(impl_->signature.complete(task));
}

}  // namespace lockstep::models
