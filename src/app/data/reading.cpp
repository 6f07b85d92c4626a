#include "app/data/reading.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include <fmt/core.h>

namespace lockstep::app {
namespace {

data::Transforms transforms_of(std::string_view option, const std::string& list) {
  try {
    return list.empty() || list == "none" ? data::Transforms() : data::Transforms(list);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", option, error.what()));
  }
}

std::optional<std::int64_t> header_of(const std::string& text) {
  if (text.empty()) return std::nullopt;
  if (text == "none") return 0;
  std::int64_t line = 0;
  const char* const last = text.data() + text.size();
  if (std::from_chars(text.data(), last, line).ptr != last || line < 1) {
    throw InputError(
        fmt::format("--header: expected none or a line's number from 1, found \"{}\"", text));
  }
  return line;
}

data::TableOptions table_options(const Settings& settings) {
  data::TableOptions table{.label_columns = settings.label_key,
                           .drop_columns = settings.drop_columns,
                           .category_columns = settings.category_columns,
                           .number_columns = settings.number_columns,
                           .input_shape = Shape(settings.input_shape),
                           .missing = settings.missing,
                           .most_bad_rows = settings.skip_bad,
                           .keep_columns = settings.keep_columns,
                           .header = header_of(settings.header)};
  if (!settings.scale.empty()) table.scaling = named(scalings, settings.scale).value;
  if (!settings.separator.empty()) table.separator = named(separators, settings.separator).value;
  if (!settings.decimal.empty()) table.decimal = named(decimal_marks, settings.decimal).value;
  return table;
}

/// Whether --scale says that arrays hold pixels. Tables take it through their own options.
std::optional<bool> pixels_of(const Settings& settings) {
  if (settings.scale.empty()) return std::nullopt;
  const data::Scaling scaling = named(scalings, settings.scale).value;
  if (scaling != data::Scaling::standard) return scaling == data::Scaling::pixels;
  if (may_be_tables(settings, settings.data)) return std::nullopt;
  throw InputError(
      "--scale standard is for tables.\nGive --scale none or --scale pixels, or normalize images "
      "with --augment.");
}

}  // namespace

FileFormat format_of(const Settings& settings, const data::Paths& paths) {
  if (!settings.format.empty() && settings.format != "auto")
    return named(formats, settings.format).value;
  FileFormat format = named(formats, "auto").value;
  if (data::format_of(paths) != data::Format::by_extension) return {.arrays = format.arrays};
  std::string name = paths.front().filename().string();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.ends_with(".gz")) name = std::filesystem::path(name).stem();
  if (name.ends_with(".txt")) return {.text = data::TextFormat::text};
  if (name.ends_with(".bin")) return {.text = data::TextFormat::tokens};
  return format;
}

data::Format file_format(const Settings& settings, const data::Paths& paths) {
  if (settings.format.empty() || settings.format == "auto") return data::format_of(paths);
  return named(formats, settings.format).value.arrays.value_or(data::Format::by_extension);
}

bool are_tables(const Settings& settings, const data::Paths& paths) {
  const data::Format format = file_format(settings, paths);
  return !paths.empty() && (format == data::Format::csv || format == data::Format::tsv);
}

bool may_be_tables(const Settings& settings, const data::Paths& paths) {
  if (paths.empty() || settings.language_model) return false;
  return are_tables(settings, paths) || file_format(settings, paths) == data::Format::by_extension;
}

data::Transforms training_transforms(const Settings& settings) {
  return transforms_of("--augment", settings.augment);
}

data::Transforms evaluation_transforms(const Settings& settings) {
  if (settings.val_transform.empty()) return training_transforms(settings).for_evaluation();
  return transforms_of("--val-transform", settings.val_transform);
}

std::optional<DType> input_type(const Settings& settings) {
  if (settings.input_type.empty()) return std::nullopt;
  return named(input_types, settings.input_type).value;
}

data::OpenOptions open_options(const Settings& settings) {
  const models::Loss loss = named(losses, settings.loss).value;
  const bool has_classes = loss == models::Loss::cross_entropy;
  data::OpenOptions options{.labels = settings.labels,
                            .classes = has_classes ? settings.classes : 0,
                            .targets = has_classes ? data::Targets::classes : data::Targets::values,
                            .unit_targets = loss == models::Loss::bce,
                            .input_key = settings.input_key,
                            .text_encoding = settings.encoding,
                            .pixels = pixels_of(settings),
                            .input_type = input_type(settings),
                            .input_shape = Shape(settings.input_shape),
                            .table = table_options(settings)};
  if (!settings.layout.empty()) options.layout = named(layouts, settings.layout).value;
  if (settings.first_label >= 0) options.first_label = settings.first_label;
  if (!settings.label_key.empty()) options.label_key = settings.label_key.front();
  if (!settings.shard_by.empty()) options.shard_by = named(shardings, settings.shard_by).value;
  return options;
}

}  // namespace lockstep::app
