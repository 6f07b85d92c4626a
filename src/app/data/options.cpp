#include "app/catalog.hpp"
#include "app/option_tables.hpp"

namespace lockstep::app {
namespace {

constexpr Condition with_files{
    [](const Settings& s) { return find_dataset(s) == nullptr && !s.language_model; },
    "an IDX or .npy file as --data"};
constexpr Condition with_any_files{
    [](const Settings& s) { return find_dataset(s) == nullptr || !s.val_data.empty(); },
    "--data FILE or --val-data"};
constexpr Condition with_fashion_mnist{[](const Settings& s) { return s.data == "fashion-mnist"; },
                                       "--data fashion-mnist"};
constexpr Condition with_val_data{
    [](const Settings& s) { return !s.val_data.empty() && !s.language_model; },
    "an IDX or .npy file as --val-data"};

}  // namespace

// clang-format off
std::vector<Option> data_options() {
  return {
    {.name = "data", .field = &Settings::data, .argument = "NAME|FILE",
     .help = "A data set below, or an IDX, .npy, .txt or .bin file", .fallback = "fashion-mnist",
     .help_in_use = "An IDX, .npy, .txt or .bin file, or fashion-mnist's test set",
     .choices = names_of(built_in_datasets()), .commands = in_readers},
    {.name = "data-dir", .field = &Settings::data_dir, .argument = "DIR",
     .help = "Where fashion-mnist's files are [Debian's folder]",
     .condition = with_fashion_mnist, .scope = Scope::rank, .commands = in_readers},
    {.name = "labels", .field = &Settings::labels, .argument = "FILE",
     .help = "The labels of --data, which predict does not read",
     .condition = with_files, .commands = in_readers},
    {.name = "val-data", .field = &Settings::val_data, .argument = "FILE",
     .help = "The validation set",
     .rival = "val-split"},
    {.name = "val-labels", .field = &Settings::val_labels, .argument = "FILE",
     .help = "The labels of --val-data",
     .condition = with_val_data},
    {.name = "val-split", .field = &Settings::val_split, .argument = "F",
     .help = "Validate on this share of --data: random, or a text's last",
     .help_in_use = "Only the share of --data that training would hold out",
     .bounds = below_one, .rival = "val-data", .commands = in_train | in_eval},
    {.name = "format", .field = &Settings::format,
     .help = "The files' format; auto goes by their names", .fallback = "auto",
     .choices = names_of(formats), .condition = with_any_files, .commands = in_readers},
    {.name = "shuffle", .field = &Settings::shuffle,
     .help = "Take a new order each epoch", .fallback = "true"},
  };
}

// clang-format on

}  // namespace lockstep::app
