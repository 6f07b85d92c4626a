// The declarations of the options that say which examples to read, and how.
#include <algorithm>
#include <cctype>

#include "app/catalog.hpp"
#include "app/value.hpp"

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
constexpr Condition with_keys{
    [](const Settings& s) { return with_records.holds(s) || reads_jsonl(s); },
    "files of examples or JSONL as --data"};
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

bool read_header(std::string_view text, Settings& settings) {
  settings.header = text == "none" ? 0 : parse_integer(text, {.least = 1});
  return settings.header || text.empty();
}

bool read_fill_value(std::string_view text, Settings& settings) {
  const auto numbers = parse_reals(text, {-1e38, 1e38});
  settings.fill_inputs.reset();
  if (numbers && numbers->size() == 1) settings.fill_inputs = static_cast<float>(numbers->front());
  return settings.fill_inputs || text.empty();
}

}  // namespace

// A run that resumes compares its examples, so the options that only locate them may change.
// clang-format off

std::vector<Option> data_options() {
  return {
    {.name = "data", .field = &Settings::data, .argument = "NAME|PATH...",
     .help = "A data set by name, or files, folders and patterns", .fallback = "fashion-mnist",
     .inference_help = "Files, folders and patterns, or fashion-mnist's test set",
     .built_in = names_of(built_in_datasets()), .commands = in_readers,
     .on_resume = OnResume::free, .roles = names_input | takes_url},
    {.name = "data-dir", .field = &Settings::data_dir, .argument = "DIR",
     .help = "Where fashion-mnist's files are [Debian's folder, or the cache]",
     .condition = with_fashion_mnist, .scope = Scope::rank, .commands = in_readers,
     .on_resume = OnResume::free, .inherited_by = in_inference},
    {.name = "labels", .field = &Settings::labels, .argument = "FILE",
     .help = "The labels of IDX or .npy --data; predict needs none",
     .condition = with_files, .commands = in_readers, .on_resume = OnResume::free,
     .roles = takes_url},
    {.name = "val-data", .field = &Settings::val_data, .argument = "PATH...",
     .help = "The validation set",
     .excludes = "val-split", .commands = in_trainers, .on_resume = OnResume::free,
     .roles = takes_url},
    {.name = "val-labels", .field = &Settings::val_labels, .argument = "FILE",
     .help = "The labels of IDX or .npy --val-data",
     .condition = with_val_data, .commands = in_trainers, .on_resume = OnResume::free,
     .roles = takes_url},
    {.name = "val-split", .field = &Settings::val_split, .argument = "F",
     .help = "Validate on this share of --data: random, or a text's last",
     .inference_help = "Only the share of --data that training would hold out",
     .bounds = below_one, .excludes = "val-data", .commands = in_trainers | in_eval},
    {.name = "format", .field = one_of(&Settings::format, formats),
     .help = "The files' format; auto goes by their names", .fallback = "auto",
     .condition = with_any_files, .commands = in_readers},
    {.name = "input-key", .field = &Settings::input_key, .argument = "NAME,...",
     .help = "The feature, member or array of the input, or the arrays of\n"
             "several inputs. a+b stacks arrays as channels. In JSONL, the\n"
             "key of the prompt [a usual name]",
     .inference_help = "The feature, member or array of the input [the run's]",
     .condition = with_keys, .commands = in_readers, .inherited_by = in_inference,
     .joins_list = true},
    {.name = "label-key", .field = &Settings::label_key, .argument = "NAME,...",
     .help = "The same for the label, or a table's label columns [a usual name]",
     .inference_help = "The same for the label [the run's]",
     .condition = with_keys, .commands = in_trainers | in_eval, .inherited_by = in_eval},
    {.name = "mask-key", .field = &Settings::mask_key, .argument = "NAME",
     .help = "The .npz or HDF5 array that is 0 where a label does not count",
     .inference_help = "The array that is 0 where a label does not count [the run's]",
     .condition = with_records, .commands = in_trainers | in_eval, .inherited_by = in_eval},
    {.name = "mask-nan", .field = &Settings::mask_nan,
     .help = "A NaN among the labels of arrays does not count [false]",
     .inference_help = "A NaN among the labels of arrays does not count [as in training]",
     .condition = with_records, .commands = in_trainers | in_eval, .inherited_by = in_eval},
    {.name = "fill-inputs", .field = Parser{read_fill_value, {"a number"}}, .argument = "X",
     .help = "What a missing input or NaN of arrays becomes [its example is bad]",
     .inference_help = "What a missing input or NaN of arrays becomes [as in training]",
     .condition = with_records, .commands = in_readers, .inherited_by = in_inference},
    {.name = "raw-values", .field = &Settings::raw_values,
     .help = "Ignore HDF5's scale_factor, add_offset and fill values [false]",
     .inference_help = "Ignore HDF5's scale_factor, add_offset and fill values [as in training]",
     .condition = with_records, .commands = in_readers, .inherited_by = in_inference},
    {.name = "time-axis", .field = one_of(&Settings::time_axis, {
       {"0", 0}, {"1", 1}, {"none", std::nullopt}}),
     .help = "Cut .npz or HDF5 arrays into windows along this axis, which\n"
             "pair a state with a later one [none]",
     .inference_help = "The axis of time in .npz or HDF5 arrays [as in training]",
     .condition = with_records, .commands = in_readers, .inherited_by = in_inference},
    {.name = "history", .field = &Settings::history, .argument = "STEPS",
     .help = "The states in a window's input, as channels [1]",
     .inference_help = "The states in a window's input [as in training]",
     .bounds = {1, 1 << 16}, .condition = with_records, .commands = in_readers,
     .inherited_by = in_inference},
    {.name = "lead", .field = &Settings::lead, .argument = "STEPS",
     .help = "How long after a window's last input its label comes [1]",
     .inference_help = "How long after a window's last input its label comes [as in training]",
     .bounds = {0, 1e9}, .condition = with_records, .commands = in_trainers | in_eval,
     .inherited_by = in_eval},
    {.name = "chunk-cache", .field = &Settings::chunk_cache, .argument = "MIB",
     .help = "A rank's memory for the unpacked chunks of an HDF5 data set", .fallback = "256",
     .bounds = {0, 1e7}, .condition = with_records, .scope = Scope::rank, .commands = in_readers,
     .on_resume = OnResume::free},
    {.name = "autoencoder", .field = &Settings::autoencoder,
     .help = "The input is its own target, by default with --loss mse [false]",
     .inference_help = "The input is its own target [as in training]",
     .condition = with_images, .commands = in_trainers | in_eval, .inherited_by = in_eval},
    {.name = "encoding", .field = &Settings::encoding, .argument = "NAME",
     .help = "The text encoding of the files, such as cp1252 or utf-16 [utf-8]",
     .condition = with_any_files, .commands = in_readers, .on_resume = OnResume::free},
    {.name = "augment", .field = &Settings::augment, .argument = "LIST",
     .help = "Transforms of training images, such as\n"
             "random-resized-crop:224,flip,normalize:imagenet",
     .condition = with_images, .commands = in_trainers, .roles = in_recipes},
    {.name = "val-transform", .field = &Settings::val_transform, .argument = "LIST",
     .help = "Transforms of validation images, or none [--augment, made deterministic]",
     .inference_help = "Transforms of the images [the run's]",
     .condition = with_images, .commands = in_readers},
    {.name = "shuffle", .field = &Settings::shuffle,
     .help = "Shuffle the examples each epoch", .fallback = "true", .commands = in_trainers},
    {.name = "pack", .field = &Settings::pack,
     .help = "Put several examples of JSONL into each row", .fallback = "true",
     .condition = {reads_jsonl, "JSONL"}, .commands = in_train | in_eval | in_data},
    {.name = "shard-by", .field = one_of(&Settings::shard_by, {
       {"example", data::ShardBy::example}, {"file", data::ShardBy::file},
       {"host", data::ShardBy::host}}),
     .help = "A rank reads its slice of each batch, every Nth file, or\n"
             "the files of its host", .fallback = "example", .commands = in_trainers},
    {.name = "skip-bad", .field = &Settings::skip_bad, .argument = "N",
     .help = "Leave out up to this many bad examples", .fallback = "0",
     .commands = in_trainers | in_eval, .on_resume = OnResume::free},

    {.name = "scale", .field = one_of(&Settings::scale, {
       {"standard", data::Scaling::standard}, {"none", data::Scaling::none},
       {"pixels", data::Scaling::pixels}}),
     .help = "Inputs and targets get mean 0 and variance 1 or stay as they are,\n"
             "or inputs are divided by 255 [standard for tables, else as they look]",
     .inference_help = "Whether arrays are divided by 255 [as in training]",
     .condition = with_records, .commands = in_readers},
    {.name = "layout", .field = one_of(&Settings::layout, {
       {"channels-first", data::ChannelLayout::channels_first},
       {"channels-last", data::ChannelLayout::channels_last}}),
     .help = "Where arrays have their channels [as their shape shows]",
     .inference_help = "Where arrays have their channels [as in training]",
     .condition = with_records, .commands = in_readers},
    {.name = "input-shape", .field = &Settings::input_shape, .argument = "C,H,W",
     .help = "Arrange each row of a table, array or record as an image; or\n"
             "C,L for signals, and 1,D,H,W for volumes",
     .bounds = {1, 1 << 20}, .condition = with_records, .commands = in_readers,
     .inherited_by = in_inference},
    {.name = "input-type", .field = one_of(&Settings::input_type, {
       {"u8", DType::u8}, {"i8", DType::i8}, {"u16", DType::u16}, {"i16", DType::i16},
       {"u32", DType::u32}, {"i32", DType::i32}, {"u64", DType::u64}, {"i64", DType::i64},
       {"f16", DType::f16}, {"bf16", DType::bf16}, {"f32", DType::f32}, {"f64", DType::f64}}),
     .argument = "TYPE",
     .help = "The type of raw bytes in records, or of tokens, such as u8 or f32",
     .condition = with_bare_bytes, .commands = in_readers},
    {.name = "first-label", .field = &Settings::first_label, .argument = "N",
     .help = "The label of the first class [0, unless they start at 1]",
     .inference_help = "The label of the first class [as in training]",
     .bounds = {0, 1e9}, .condition = with_records, .commands = in_trainers | in_eval},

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
     .help = "Columns of a table to copy into the predictions",
     .condition = with_tables, .commands = in_predict},
    {.name = "missing", .field = &Settings::missing, .argument = "WORD,...",
     .help = "More words for a missing cell than NA, NaN, NULL and #N/A",
     .condition = with_tables, .commands = in_readers},
    {.name = "separator", .field = one_of(&Settings::separator, {
       {"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"bar", '|'}, {"space", ' '}}),
     .help = "What stands between a table's cells [as in each file]",
     .condition = with_tables, .commands = in_readers},
    {.name = "decimal", .field = one_of(&Settings::decimal, {
       {"point", '.'}, {"comma", ','}}),
     .help = "A table's decimal mark [as in each file]",
     .condition = with_tables, .commands = in_readers},
    {.name = "header", .field = Parser{read_header, {"none", "a line's number from 1"}},
     .argument = "LINE|none",
     .help = "The line with the columns' names [as in each file]",
     .condition = with_tables, .commands = in_readers},

    {.name = "list", .field = &Settings::list, .argument = "N",
     .help = "List each rank's example ids in this many steps", .fallback = "0",
     .commands = in_data},
    {.name = "ranks", .field = &Settings::ranks, .argument = "N",
     .help = "The number of ranks that --list assumes [as launched]",
     .bounds = {1, 1 << 16}, .commands = in_data},
    {.name = "sheet", .field = &Settings::sheet, .argument = "FILE.png",
     .help = "Draw some examples as the model gets them",
     .scope = Scope::launch, .commands = in_data},
  };
}

// clang-format on

FileFormat format_of(const Settings& settings, const data::Paths& paths) {
  if (settings.format != any_format) return settings.format;
  if (data::format_of(paths) != data::Format::by_extension) return {.arrays = any_format.arrays};
  const data::TextFormat text = data::text_format_of(paths);
  return text != data::TextFormat::by_extension ? FileFormat{.text = text} : any_format;
}

bool reads_jsonl(const Settings& settings) {
  const auto is_jsonl = [&](const data::Paths& paths) {
    return format_of(settings, paths).text == data::TextFormat::jsonl;
  };
  return settings.language_model && !settings.data.empty() && is_jsonl(settings.data) &&
         (settings.val_data.empty() || is_jsonl(settings.val_data));
}

data::Format file_format(const Settings& settings, const data::Paths& paths) {
  if (settings.format == any_format) return data::format_of(paths);
  return settings.format.arrays.value_or(data::Format::by_extension);
}

bool are_tables(const Settings& settings, const data::Paths& paths) {
  const data::Format format = file_format(settings, paths);
  return !paths.empty() && (format == data::Format::csv || format == data::Format::tsv);
}

bool may_be_tables(const Settings& settings, const data::Paths& paths) {
  if (paths.empty() || settings.language_model) return false;
  return are_tables(settings, paths) || file_format(settings, paths) == data::Format::by_extension;
}

}  // namespace lockstep::app
