#include "app/data/inputs.hpp"

#include <algorithm>
#include <cctype>
#include <string>
#include <system_error>
#include <vector>

#include <fmt/core.h>

#include <lockstep/core/spelling.hpp>

#include "app/catalog.hpp"
#include "app/language.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// A misspelt data set looks like a file that is not there.
void reject_misspelt_name(const fs::path& path) {
  if (std::error_code ignored; fs::exists(path, ignored)) return;
  const std::vector<std::string_view> names = names_of(built_in_datasets());
  const std::vector<std::string> candidates(names.begin(), names.end());
  if (const auto meant = closest(path.filename().string(), candidates)) {
    throw InputError(fmt::format("{} is neither a file nor a built-in data set.\nDid you mean {}?",
                                 path.string(), *meant));
  }
}

[[noreturn]] void reject_kind(const Settings& settings, const fs::path& data) {
  if (settings.language_model) {
    throw InputError(
        fmt::format("{} is a language model, but {} is no text.\nGive --data a .txt file or a .bin "
                    "file of tokens.",
                    settings.model.string(), data.string()));
  }
  throw InputError(
      fmt::format("{} holds text, but {} is no language model.\nGive --model gpt-nano or gpt2, or "
                  "data in IDX or .npy files.",
                  data.string(), settings.model.string()));
}

/// By --format, or else by the name as far as that tells the kind of data.
FileFormat format_of(const Settings& settings, const fs::path& path) {
  reject_misspelt_name(path);
  if (settings.format != "auto") return named(formats, settings.format).value;
  std::string name = path.filename().string();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.ends_with(".gz")) name = fs::path(name).stem();
  if (name.ends_with(".txt")) return {.text = data::TextFormat::text};
  if (name.ends_with(".bin")) return {.text = data::TextFormat::tokens};
  FileFormat format = named(formats, "auto").value;
  if (name.ends_with(".npy") || name.ends_with("ubyte")) format.text.reset();
  return format;
}

data::Format array_format(const Settings& settings, const fs::path& path) {
  const std::optional<data::Format> format = format_of(settings, path).arrays;
  if (!format) reject_kind(settings, path);
  return *format;
}

data::Split open_text(const Resolved& resolved, const fs::path& path, double validation) {
  const std::optional<data::TextFormat> format = format_of(resolved.settings, path).text;
  if (!format) reject_kind(resolved.settings, path);
  data::TextOptions options = resolved.language;
  options.format = *format;
  options.validation = validation;
  if (format == data::TextFormat::text) require_tokenizer(resolved);
  return data::open_text(path, options);
}

data::Dataset open_arrays(const Settings& settings, const fs::path& inputs, const fs::path& labels,
                          std::int64_t classes) {
  const models::Loss loss = named(losses, settings.loss).value;
  const bool has_classes = loss == models::Loss::cross_entropy;
  return data::open(inputs,
                    {.labels = labels,
                     .format = array_format(settings, inputs),
                     .classes = has_classes ? classes : 0,
                     .targets = has_classes ? data::Targets::classes : data::Targets::values,
                     .unit_targets = loss == models::Loss::bce});
}

/// What the model takes where no data says otherwise.
std::vector<data::Field> standard_fields(const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  if (settings.language_model) {
    const std::int64_t vocabulary = resolved.language.vocabulary;
    return {{"input", DType::i32, {settings.context}, vocabulary},
            {"label", DType::i32, {settings.context}, vocabulary}};
  }
  const std::optional<Shape> input = resolved.architecture.standard_input();
  const std::int64_t classes = settings.classes > 0
                                   ? settings.classes
                                   : resolved.architecture.standard_classes().value_or(0);
  if (!input || classes == 0) {
    throw InputError(fmt::format(
        "{} data takes its shape and classes from the model, but {} leaves them open.\nState the "
        "input and the classes in that file.",
        settings.data.front().string(), settings.model.string()));
  }
  if (settings.loss == "cross-entropy") {
    return {{"input", DType::f32, *input}, {"label", DType::i32, {}, classes}};
  }
  return {{"input", DType::f32, *input}, {"label", DType::f32, {classes}}};
}

data::Split open_built_in(const Resolved& resolved, const DatasetEntry& dataset) {
  const Settings& settings = resolved.settings;
  if (dataset.fits_any_model) return dataset.open(settings, standard_fields(resolved));
  if (settings.language_model) reject_kind(settings, settings.data.front());
  return dataset.open(settings, {});
}

/// --data, with the validation set that it brings or that --val-split takes from it.
data::Split open_split(const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  data::Split split;
  if (const DatasetEntry* dataset = find_dataset(settings)) {
    split = open_built_in(resolved, *dataset);
    if (!dataset->fits_any_model && settings.loss != "cross-entropy") {
      throw InputError(
          fmt::format("--loss {} needs numbers as labels, but those of {} are classes.\nUse --loss "
                      "cross-entropy, or give files with --data and --labels.",
                      settings.loss, dataset->name));
    }
  } else if (settings.language_model) {
    return open_text(resolved, settings.data.front(), settings.val_split);
  } else {
    split.train = open_arrays(settings, settings.data.front(), settings.labels, settings.classes);
  }
  if (settings.val_split == 0) return split;
  return data::hold_out(split.train, settings.val_split, static_cast<std::uint64_t>(settings.seed));
}

data::Dataset open_val_data(const Resolved& resolved, std::int64_t classes) {
  const Settings& settings = resolved.settings;
  if (settings.language_model) return open_text(resolved, settings.val_data.front(), 0).train;
  if (settings.val_labels.empty() && format_of(settings, settings.val_data.front()).arrays) {
    throw InputError("--val-data has no labels.\nGive their file with --val-labels.");
  }
  return open_arrays(settings, settings.val_data.front(), settings.val_labels, classes);
}

data::Dataset finite(data::Dataset dataset) {
  if (dataset->size() != data::Source::endless) return dataset;
  throw InputError(fmt::format(
      "{} data is endless, so it only serves training.\nGive --data a file.", dataset->name()));
}

}  // namespace

data::Split open_data(const Resolved& resolved, Communicator& /*communicator*/) {
  const Settings& settings = resolved.settings;
  data::Split split = open_split(resolved);
  if (!settings.val_data.empty()) {
    split.validation = open_val_data(
        resolved, settings.classes > 0 ? settings.classes : split.train->fields().back().classes);
  }
  return split;
}

data::Dataset open_for_evaluation(const Resolved& resolved, bool only_held_out) {
  const Settings& settings = resolved.settings;
  if (!settings.val_data.empty()) return open_val_data(resolved, settings.classes);
  const data::Split split = open_split(resolved);
  return split.validation || only_held_out ? split.validation : finite(split.train);
}

data::Dataset open_for_prediction(const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  if (const DatasetEntry* dataset = find_dataset(settings)) {
    const data::Split split = open_built_in(resolved, *dataset);
    return split.validation ? split.validation : finite(split.train);
  }
  if (settings.language_model) return open_text(resolved, settings.data.front(), 0).train;
  return data::open(settings.data.front(),
                    {.format = array_format(settings, settings.data.front()), .labelled = false});
}

}  // namespace lockstep::app
