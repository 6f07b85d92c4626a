// Opens built-in data sets, texts and files of examples, for training, evaluation and prediction.
#include <utility>

#include <lockstep/core/spelling.hpp>
#include <lockstep/models/torch_module.hpp>

#include "app/data/data.hpp"
#include "app/language.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/fields.hpp"
#include "data/files/paths.hpp"
#include "data/sampling/overlap.hpp"
#include "io/stores.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// A misspelt data set looks like a file that is not there.
void reject_misspelt_name(const fs::path& path) {
  if (io::is_url(path) || is_present(path)) return;
  if (const auto meant = closest(path.filename().string(), names_of(built_in_datasets()))) {
    reject("{} is neither a file nor a built-in data set.\nDid you mean {}?", path.string(),
           *meant);
  }
}

[[noreturn]] void reject_kind(const Settings& settings, const fs::path& data) {
  if (settings.language_model) {
    reject(
        "{} is a language model, but {} is no text.\n"
        "Give --data a .txt or .jsonl file, or a .bin file of tokens.",
        settings.model.string(), data.string());
  }
  reject(
      "{} holds text, but {} is no language model.\nGive --model a language model's folder, "
      "gpt-nano or gpt2, or --format csv or tsv if it is a table.",
      data.string(), settings.model.string());
}

std::vector<data::Field> fields_of_module(const Resolved& resolved) {
  const models::TorchModule& module = *resolved.architecture.torch_module();
  std::vector<data::Field> fields;
  // Integers that are no tokens are mostly masks.
  for (const models::Input& input : module.inputs()) {
    const std::int64_t values = input.ids > 0 ? input.ids : 2;
    fields.push_back(
        {input.name, input.dtype, input.shape, input.dtype == DType::i32 ? values : 0});
  }
  const Shape output = module.output_shape();
  if (resolved.settings.autoencoder || fields.size() > resolved.architecture.input_names().size())
    return fields;
  if (resolved.settings.loss != models::Loss::cross_entropy || output.rank() == 0) {
    fields.push_back({"label", DType::f32, output});
  } else {
    fields.push_back({"label", DType::i32, output.slice(0, output.rank() - 1), output[-1]});
  }
  return fields;
}

/// Returns the fields that the model takes by default, for synthetic data to imitate.
std::vector<data::Field> standard_fields(const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  if (settings.language_model) {
    const std::int64_t vocabulary = resolved.language.vocabulary;
    return {{"input", DType::i32, {settings.context}, vocabulary},
            {"label", DType::i32, {settings.context}, vocabulary}};
  }
  if (resolved.architecture.torch_module() != nullptr) return fields_of_module(resolved);
  const std::optional<Shape> input = resolved.architecture.standard_input();
  const std::int64_t classes = settings.classes > 0
                                   ? settings.classes
                                   : resolved.architecture.standard_classes().value_or(0);
  if (!input || (classes == 0 && !settings.autoencoder)) {
    reject(
        "{} data takes its shape and classes from the model, but {} leaves them open.\n"
        "State the input and the classes in that file.",
        settings.data.front().string(), settings.model.string());
  }
  if (settings.autoencoder) return {{"input", DType::f32, *input}};
  if (settings.loss == models::Loss::cross_entropy) {
    return {{"input", DType::f32, *input}, {"label", DType::i32, {}, classes}};
  }
  return {{"input", DType::f32, *input}, {"label", DType::f32, {classes}}};
}

data::HeldOut held_out_share(const Settings& settings) {
  return {settings.val_split, static_cast<std::uint64_t>(settings.seed)};
}

/// Opens --data, and holds out the share of --val-split.
data::Split open_and_hold_out(const Settings& settings, data::OpenOptions options,
                              const History& history) {
  const data::HeldOut share = held_out_share(settings);
  if (options.windows.axis) {
    options.held_out = {};
    options.windows.validation = share.fraction;
    return data::open_split(settings.data, options, options.transforms);
  }
  const data::Dataset all = data::open(settings.data, options);
  if (history.is_from_first_release) return data::hold_out(all, share.fraction, share.seed);
  return data::hold_out(all, share, options.peers);
}

data::Dataset open_own(const Resolved& resolved, const std::string& name) {
  const auto found = resolved.own_data.find(name);
  if (found != resolved.own_data.end() && found->second) return found->second;
  reject(
      "own://{} is a data set that a program held in memory.\nRun that program again, or give "
      "--data a file.",
      name);
}

data::Split open_built_in(const Resolved& resolved, const DatasetEntry& dataset) {
  const Settings& settings = resolved.settings;
  if (settings.language_model && !dataset.fits_any_model) reject_kind(settings, dataset.name);
  const std::optional<std::string> own = own_data_name(settings.data);
  data::Split split =
      own ? data::Split{.train = open_own(resolved, *own)}
          : dataset.open(settings, dataset.fits_any_model ? standard_fields(resolved)
                                                          : std::vector<data::Field>());
  const data::HeldOut share = held_out_share(settings);
  if (share.fraction > 0) split = data::hold_out(split.train, share.fraction, share.seed);
  split.train = data::transform(split.train, training_transforms(settings));
  if (split.validation)
    split.validation = data::transform(split.validation, evaluation_transforms(settings));
  if (!settings.autoencoder) return split;
  const bool unit = settings.loss == models::Loss::bce;
  return {data::inputs_as_targets(split.train, unit),
          data::inputs_as_targets(split.validation, unit)};
}

void require_loss_of_classes(const Resolved& resolved, const DatasetEntry& dataset) {
  const Settings& settings = resolved.settings;
  if (dataset.fits_any_model || settings.autoencoder || own_data_name(settings.data) ||
      settings.loss == models::Loss::cross_entropy)
    return;
  reject(
      "--loss {} needs numbers as labels, but those of {} are classes.\nUse --loss cross-entropy, "
      "or give files with --data and --labels.",
      resolved.values.get("loss"), dataset.name);
}

data::OpenOptions options_for(const Resolved& resolved, Communicator& communicator,
                              const data::Paths& paths, const data::Transforms& transforms) {
  const Settings& settings = resolved.settings;
  reject_misspelt_name(paths.front());
  const std::optional<data::Format> format = format_of(settings, paths).arrays;
  if (!format) reject_kind(settings, paths.front());
  if (settings.label_key.size() > 1 && !may_be_tables(settings, paths)) {
    reject(
        "--label-key has {} names, which only a table can have.\nGive one. Arrays can be stacked "
        "as its channels.",
        settings.label_key.size());
  }
  data::OpenOptions options = open_options(resolved);
  options.format = *format;
  options.transforms = transforms;
  options.peers = data::Peers::of(communicator);
  return options;
}

/// Tells the reader of --data which examples to leave out of its statistics, and which encoding is
/// fixed already.
data::OpenOptions for_training(data::OpenOptions options, const Settings& settings,
                               const History& history) {
  options.start_from = history.encoding;
  if (history.is_from_first_release) return options;
  // A run that resumes has its statistics, and its split was checked when it began.
  if (!history.resumes) options.held_out = held_out_share(settings);
  options.validation = settings.val_data;
  if (!settings.val_labels.empty()) options.validation.push_back(settings.val_labels);
  return options;
}

/// Opens --data, with the validation set that it comes with or that --val-split takes from it.
data::Split open_files(const Resolved& resolved, Communicator& communicator,
                       const History& history) {
  const Settings& settings = resolved.settings;
  data::OpenOptions options = for_training(
      options_for(resolved, communicator, settings.data, training_transforms(settings)), settings,
      history);
  const data::Transforms for_evaluation = evaluation_transforms(settings);
  if (!settings.val_data.empty()) return {.train = data::open(settings.data, options)};
  if (settings.val_split == 0) return data::open_split(settings.data, options, for_evaluation);
  data::Split split = open_and_hold_out(settings, options, history);
  // Images are transformed as they are decoded, so other transforms need another source.
  if (for_evaluation.to_string() != options.transforms.to_string()) {
    options.transforms = for_evaluation;
    split.validation = open_and_hold_out(settings, options, history).validation;
  }
  return split;
}

data::Dataset open_val_data(const Resolved& resolved, Communicator& communicator,
                            const std::optional<data::Encoding>& like, std::int64_t classes,
                            bool resumes) {
  const Settings& settings = resolved.settings;
  if (const std::optional<std::string> own = own_data_name(settings.val_data)) {
    return data::transform(open_own(resolved, *own), evaluation_transforms(settings));
  }
  if (settings.language_model)
    return open_text_files(resolved, communicator, settings.val_data, 0, like).train;
  data::OpenOptions options =
      options_for(resolved, communicator, settings.val_data, evaluation_transforms(settings));
  options.labels = settings.val_labels;
  options.like = like;
  options.resumes = resumes;
  if (options.targets == data::Targets::classes) options.classes = classes;
  try {
    return data::open(settings.val_data, options);
  } catch (const InputError& error) {
    // The library's option for the labels has another flag for validation data.
    constexpr std::string_view labels = "`OpenOptions::labels`";
    std::string message = error.what();
    for (std::size_t at = 0; (at = message.find(labels)) != std::string::npos;)
      message.replace(at, labels.size(), "--val-labels");
    throw InputError(message);
  }
}

/// Returns the validation set if there is one, or else all examples.
data::Dataset held_out_or_all(const data::Split& split) {
  if (split.validation) return split.validation;
  if (split.train->size() != data::Source::endless) return split.train;
  reject("{} data is endless, so it only serves training.\nGive --data a file.",
         split.train->name());
}

void require_statistics(const Settings& settings, const std::optional<data::Encoding>& trained) {
  const bool is_table = are_tables(settings, settings.data);
  if (trained || (!is_table && settings.scale != data::Scaling::standard)) return;
  reject(
      "{} statistics of training, which weights alone do not tell.\n"
      "Give the run's folder in place of --model and --init.",
      is_table ? "a table is read by the columns and" : "--scale standard needs the");
}

/// Opens the files that a trained model is used on, with the encoding of its training data.
data::Dataset open_like(const Settings& settings, data::OpenOptions options,
                        const std::optional<data::Encoding>& trained) {
  require_statistics(settings, trained);
  if (!trained)
    return held_out_or_all(data::open_split(settings.data, options, options.transforms));
  options.like = trained;
  return data::open(settings.data, options);
}

void name_keys(const Settings& settings, data::TextOptions& options) {
  if (!settings.input_key.empty()) options.prompt_key = settings.input_key;
  if (!settings.label_key.empty()) options.completion_key = settings.label_key.front();
  if (settings.label_key.size() <= 1 && options.prompt_key.find(',') == std::string::npos &&
      lower_case(options.prompt_key) != lower_case(options.completion_key)) {
    return;
  }
  reject(
      "a line of JSONL has one prompt and one completion.\nGive --input-key and --label-key one "
      "key each, and not the same.");
}

}  // namespace

data::Split open_text_files(const Resolved& resolved, Communicator& communicator,
                            const data::Paths& paths, double validation,
                            const std::optional<data::Encoding>& like) {
  const Settings& settings = resolved.settings;
  reject_misspelt_name(paths.front());
  const std::optional<data::TextFormat> format = format_of(settings, paths).text;
  if (!format) reject_kind(settings, paths.front());
  data::TextOptions options = resolved.language;
  options.format = *format;
  options.text_encoding = settings.encoding;
  options.token_type = settings.input_type;
  options.like = like;
  options.validation = validation;
  options.packs = settings.pack && takes_packed_rows(resolved.architecture);
  if (paths == settings.data) options.validation_files = settings.val_data;
  name_keys(settings, options);
  options.seed = static_cast<std::uint64_t>(settings.seed);
  options.peers = data::Peers::of(communicator);
  if (format == data::TextFormat::text || format == data::TextFormat::jsonl)
    require_tokenizer(resolved);
  return data::open_text(paths, options);
}

bool is_packed(const data::Source& source) {
  return source.fields().size() == 3 && source.fields()[1].name == "positions";
}

data::Split open_data(const Resolved& resolved, Communicator& communicator,
                      const History& history) {
  const Settings& settings = resolved.settings;
  data::Split split;
  if (const DatasetEntry* dataset = find_dataset(settings)) {
    split = open_built_in(resolved, *dataset);
    require_loss_of_classes(resolved, *dataset);
  } else if (settings.language_model) {
    split = open_text_files(resolved, communicator, settings.data, settings.val_split,
                            history.resumes ? history.encoding : std::nullopt);
  } else {
    split = open_files(resolved, communicator, history);
  }
  if (!settings.val_data.empty()) {
    split.validation = open_val_data(
        resolved, communicator, split.train->encoding(),
        settings.classes > 0 ? settings.classes : split.train->fields().back().classes,
        history.resumes);
  }
  // `hold_out` looks for copies by itself, but windows do not go through it.
  const bool needs_check = !settings.val_data.empty() || (settings.time_axis && split.validation);
  // To compute thousands of examples for the comparison could take long.
  const bool is_computed = own_data_name(settings.data) && split.train->fingerprint() == 0;
  if (needs_check && !history.resumes && !is_computed) {
    data::require_held_out(*split.train, *split.validation, data::Peers::of(communicator));
  }
  return split;
}

data::Dataset open_for_evaluation(const Resolved& resolved, Communicator& communicator,
                                  const History& history) {
  const Settings& settings = resolved.settings;
  if (!settings.val_data.empty()) {
    return open_val_data(resolved, communicator, history.encoding, settings.classes,
                         /*resumes=*/false);
  }
  if (find_dataset(settings) != nullptr) {
    return held_out_or_all(open_data(resolved, communicator, history));
  }
  if (settings.language_model) {
    return held_out_or_all(open_text_files(resolved, communicator, settings.data,
                                           settings.val_split, history.encoding));
  }
  const data::OpenOptions options =
      options_for(resolved, communicator, settings.data, evaluation_transforms(settings));
  if (settings.val_split == 0) return open_like(settings, options, history.encoding);
  require_statistics(settings, history.encoding);
  // The held-out share is part of the training data, so that is opened as a resumed run would open
  // it.
  return open_and_hold_out(settings, for_training(options, settings, history), history).validation;
}

PredictionInputs open_for_prediction(const Resolved& resolved, Communicator& communicator,
                                     const std::optional<data::Encoding>& trained) {
  const Settings& settings = resolved.settings;
  if (const DatasetEntry* dataset = find_dataset(settings)) {
    return {held_out_or_all(open_built_in(resolved, *dataset))};
  }
  if (settings.language_model)
    return {open_text_files(resolved, communicator, settings.data, 0, trained).train};
  data::OpenOptions options =
      options_for(resolved, communicator, settings.data, evaluation_transforms(settings));
  options.labelled = false;
  options.autoencoder = false;
  options.labels.clear();
  if (are_tables(settings, settings.data)) {
    // Transforms would hide the table's annotations.
    const data::Transforms transforms = std::exchange(options.transforms, {});
    const data::Dataset table = open_like(settings, options, trained);
    return {data::transform(table, transforms),
            std::dynamic_pointer_cast<const data::Annotated>(table)};
  }
  PredictionInputs inputs{open_like(settings, options, trained)};
  if (file_format(settings, settings.data) == data::Format::images) {
    inputs.annotated = data::image_file_names(settings.data, options);
  }
  return inputs;
}

}  // namespace lockstep::app
