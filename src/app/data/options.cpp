#include "app/data/reading.hpp"
#include "app/option_tables.hpp"

namespace lockstep::app {
namespace {

bool reads_files(const Settings& settings) {
  return find_dataset(settings) == nullptr || !settings.val_data.empty();
}

constexpr Condition with_files{
    [](const Settings& s) { return find_dataset(s) == nullptr && !s.language_model; },
    "an IDX or .npy file as --data"};
constexpr Condition with_any_files{reads_files, "--data FILE or --val-data"};
constexpr Condition with_records{
    [](const Settings& s) { return reads_files(s) && !s.language_model; },
    "files of examples as --data"};
constexpr Condition with_tables{[](const Settings& s) {
                                  return (find_dataset(s) == nullptr && may_be_tables(s, s.data)) ||
                                         may_be_tables(s, s.val_data);
                                },
                                "a CSV or TSV file as --data"};
constexpr Condition with_bare_bytes{reads_files, "TFRecords or a token file as --data"};
constexpr Condition with_images{[](const Settings& s) { return !s.language_model; }, "images"};
constexpr Condition with_fashion_mnist{
    [](const Settings& s) { return find_dataset(s) != nullptr && s.data[0] == "fashion-mnist"; },
    "--data fashion-mnist"};
constexpr Condition with_val_data{
    [](const Settings& s) { return !s.val_data.empty() && !s.language_model; },
    "an IDX or .npy file as --val-data"};

/// The commands that read data as training does.
constexpr unsigned in_trainers = in_train | in_data;

// A run that resumes compares its examples, so the options that only find them are free.
// clang-format off

std::vector<Option> source_options() {
  return {
    {.name = "data", .field = &Settings::data, .argument = "NAME|PATH...",
     .help = "A data set by name, or files, folders and patterns", .fallback = "fashion-mnist",
     .help_in_use = "Files, folders and patterns, or fashion-mnist's test set",
     .choices = names_of(built_in_datasets()), .commands = in_readers, .on_resume = OnResume::free},
    {.name = "data-dir", .field = &Settings::data_dir, .argument = "DIR",
     .help = "Where fashion-mnist's files are [Debian's folder, or the cache]",
     .condition = with_fashion_mnist, .scope = Scope::rank, .commands = in_readers,
     .on_resume = OnResume::free},
    {.name = "labels", .field = &Settings::labels, .argument = "FILE",
     .help = "The labels of IDX or .npy --data; predict needs none",
     .condition = with_files, .commands = in_readers, .on_resume = OnResume::free},
    {.name = "val-data", .field = &Settings::val_data, .argument = "PATH...",
     .help = "The validation set",
     .rival = "val-split", .commands = in_trainers, .on_resume = OnResume::free},
    {.name = "val-labels", .field = &Settings::val_labels, .argument = "FILE",
     .help = "The labels of IDX or .npy --val-data",
     .condition = with_val_data, .commands = in_trainers, .on_resume = OnResume::free},
    {.name = "val-split", .field = &Settings::val_split, .argument = "F",
     .help = "Validate on this share of --data: random, or a text's last",
     .help_in_use = "Only the share of --data that training would hold out",
     .bounds = below_one, .rival = "val-data", .commands = in_trainers | in_eval},
    {.name = "format", .field = &Settings::format,
     .help = "The files' format; auto goes by their names", .fallback = "auto",
     .choices = names_of(formats), .condition = with_any_files, .commands = in_readers},
    {.name = "input-key", .field = &Settings::input_key, .argument = "NAME",
     .help = "The feature, member or array of the input [a usual name]",
     .help_in_use = "The feature, member or array of the input [the run's]",
     .condition = with_records, .commands = in_readers},
    {.name = "label-key", .field = &Settings::label_key, .argument = "NAME,...",
     .help = "That of the label, or a table's label columns [a usual name]",
     .help_in_use = "That of the label [the run's]",
     .condition = with_records, .commands = in_trainers | in_eval},
    {.name = "encoding", .field = &Settings::encoding, .argument = "NAME",
     .help = "Of tables, texts and labels, such as cp1252 or utf-16 [utf-8]",
     .condition = with_any_files, .commands = in_readers, .on_resume = OnResume::free},
    {.name = "augment", .field = &Settings::augment, .argument = "LIST",
     .help = "Transforms of training images, such as\n"
             "random-resized-crop:224,flip,normalize:imagenet",
     .condition = with_images, .commands = in_trainers},
    {.name = "val-transform", .field = &Settings::val_transform, .argument = "LIST",
     .help = "Those of validation, or none [--augment without chance]",
     .help_in_use = "Transforms of the images [the run's]",
     .condition = with_images, .commands = in_readers},
    {.name = "shuffle", .field = &Settings::shuffle,
     .help = "Take a new order each epoch", .fallback = "true", .commands = in_trainers},
    {.name = "shard-by", .field = &Settings::shard_by,
     .help = "A rank reads its slice of each batch, every Nth file, or\n"
             "the files of its host", .fallback = "example",
     .choices = names_of(shardings), .commands = in_trainers},
    {.name = "skip-bad", .field = &Settings::skip_bad, .argument = "N",
     .help = "Leave out up to this many bad examples", .fallback = "0",
     .commands = in_trainers | in_eval, .on_resume = OnResume::free},
  };
}

std::vector<Option> storage_options() {
  return {
    {.name = "scale", .field = &Settings::scale,
     .help = "The inputs get mean 0 and deviation 1, stay as they are, or\n"
             "are divided by 255 [standard for tables, else as they look]",
     .help_in_use = "Whether arrays are divided by 255 [as in training]",
     .choices = names_of(scalings), .condition = with_records, .commands = in_readers},
    {.name = "layout", .field = &Settings::layout,
     .help = "Where arrays have their channels [as their shape shows]",
     .help_in_use = "Where arrays have their channels [as in training]",
     .choices = names_of(layouts), .condition = with_records, .commands = in_readers},
    {.name = "input-shape", .field = &Settings::input_shape, .argument = "C,H,W",
     .help = "Arrange each row of a table, array or record as an image",
     .bounds = {1, 1 << 20}, .condition = with_records, .commands = in_readers},
    {.name = "input-type", .field = &Settings::input_type, .argument = "TYPE",
     .help = "Of raw bytes in records, or of bare tokens, such as u8 or f32",
     .choices = names_of(input_types), .condition = with_bare_bytes, .commands = in_readers},
    {.name = "first-label", .field = &Settings::first_label, .argument = "N",
     .help = "The label of the first class [0, unless they start at 1]",
     .help_in_use = "The label of the first class [as in training]",
     .bounds = {0, 1e9}, .condition = with_records, .commands = in_trainers | in_eval},
  };
}

std::vector<Option> table_options() {
  return {
    {.name = "drop-columns", .field = &Settings::drop_columns, .argument = "NAME,...",
     .help = "Columns of a table to leave out, by name or index from 0",
     .condition = with_tables, .commands = in_trainers},
    {.name = "category-columns", .field = &Settings::category_columns, .argument = "NAME,...",
     .help = "Columns that hold categories, whatever they look like",
     .condition = with_tables, .commands = in_trainers},
    {.name = "number-columns", .field = &Settings::number_columns, .argument = "NAME,...",
     .help = "Columns that hold measurements, whatever they look like",
     .condition = with_tables, .commands = in_trainers},
    {.name = "keep-columns", .field = &Settings::keep_columns, .argument = "NAME,...",
     .help = "Columns of a table to copy into the answers",
     .condition = with_tables, .commands = in_predict},
    {.name = "missing", .field = &Settings::missing, .argument = "WORD,...",
     .help = "More words for a missing cell than NA, NaN, NULL and #N/A",
     .condition = with_tables, .commands = in_readers},
    {.name = "separator", .field = &Settings::separator,
     .help = "What stands between a table's cells [as in each file]",
     .choices = names_of(separators), .condition = with_tables, .commands = in_readers},
    {.name = "decimal", .field = &Settings::decimal,
     .help = "A table's decimal mark [as in each file]",
     .choices = names_of(decimal_marks), .condition = with_tables, .commands = in_readers},
    {.name = "header", .field = &Settings::header, .argument = "LINE|none",
     .help = "The line with the columns' names [as in each file]",
     .condition = with_tables, .commands = in_readers},
  };
}

std::vector<Option> viewing_options() {
  return {
    {.name = "list", .field = &Settings::list, .argument = "N",
     .help = "List each rank's example ids in this many steps", .fallback = "0",
     .commands = in_data},
    {.name = "ranks", .field = &Settings::ranks, .argument = "N",
     .help = "The ranks of that list [those of this launch]",
     .bounds = {1, 1 << 16}, .commands = in_data},
    {.name = "sheet", .field = &Settings::sheet, .argument = "FILE.png",
     .help = "Draw some examples as the model gets them",
     .scope = Scope::launch, .commands = in_data},
  };
}

// clang-format on

}  // namespace

std::vector<Option> data_options() {
  std::vector<Option> all;
  for (const auto& part :
       {source_options(), storage_options(), table_options(), viewing_options()}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

}  // namespace lockstep::app
