// What the options can name. A new model, data set or optimizer is one more entry in catalog.cpp.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/datasets.hpp>
#include <lockstep/data/text.hpp>
#include <lockstep/graph/graph.hpp>
#include <lockstep/models/model_file.hpp>
#include <lockstep/optim/optimizer.hpp>
#include <lockstep/optim/schedule.hpp>

#include "app/settings.hpp"

namespace lockstep::app {

/// Options' names and values, as they would be typed.
using Defaults = std::vector<std::pair<std::string_view, std::string_view>>;

/// The options with which a model trains well.
struct Recipe {
  Defaults general;
  std::string_view optimizer;
  /// What suits that optimizer only, and lapses when the user chooses another.
  Defaults tuning;
};

struct ModelEntry {
  std::string_view name;
  Recipe recipe;
  /// Takes the recipe's place with --init.
  std::optional<Recipe> fine_tuning;
  /// Unless 0, the micro-batch is as many examples as have this many tokens.
  std::int64_t tokens_at_once = 0;
  /// Of a program's own. `Architecture::built_in` knows the others by their names.
  std::optional<models::Architecture> architecture;
};

struct DatasetEntry {
  std::string_view name;
  std::string_view help;
  /// These win over the model's recipe.
  Defaults defaults;
  /// Whether it makes up examples with the given fields, or has its own and ignores them.
  bool fits_any_model = false;
  data::Split (*open)(const Settings&, const std::vector<data::Field>&);
};

struct OptimizerEntry {
  std::string_view name;
  /// The model's recipe wins over these.
  Defaults defaults;
  optim::Optimizer (*make)(const Settings&);
};

std::span<const ModelEntry> built_in_models();
std::span<const DatasetEntry> built_in_datasets();
std::span<const OptimizerEntry> built_in_optimizers();

/// For a network of which nothing is known.
const ModelEntry& plain_model();
/// That of the architecture's family, or a plain one for its kind.
const ModelEntry& entry_for(const models::Architecture& architecture);

/// Null if --data names a file.
const DatasetEntry* find_dataset(const Settings& settings);

template <class T>
struct Named {
  std::string_view name;
  T value;
};

/// How to read a file for each kind of model. Empty for the kind that it does not suit.
struct FileFormat {
  std::optional<data::Format> arrays;
  std::optional<data::TextFormat> text;
};

inline constexpr auto formats = std::to_array<Named<FileFormat>>(
    {{"auto", {data::Format::by_extension, data::TextFormat::by_extension}},
     {"idx", {.arrays = data::Format::idx}},
     {"npy", {.arrays = data::Format::npy}},
     {"npz", {.arrays = data::Format::npz}},
     {"csv", {.arrays = data::Format::csv}},
     {"tsv", {.arrays = data::Format::tsv}},
     {"tfrecord", {.arrays = data::Format::tfrecord}},
     {"webdataset", {.arrays = data::Format::webdataset}},
     {"images", {.arrays = data::Format::images}},
     {"cifar10", {.arrays = data::Format::cifar10}},
     {"text", {.text = data::TextFormat::text}},
     {"tokens", {.text = data::TextFormat::tokens}}});

inline constexpr auto shardings =
    std::to_array<Named<data::ShardBy>>({{"example", data::ShardBy::example},
                                         {"file", data::ShardBy::file},
                                         {"host", data::ShardBy::host}});

inline constexpr auto scalings =
    std::to_array<Named<data::Scaling>>({{"standard", data::Scaling::standard},
                                         {"none", data::Scaling::none},
                                         {"pixels", data::Scaling::pixels}});

inline constexpr auto separators = std::to_array<Named<char>>(
    {{"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"bar", '|'}, {"space", ' '}});

inline constexpr auto decimal_marks = std::to_array<Named<char>>({{"point", '.'}, {"comma", ','}});

inline constexpr auto batch_norms =
    std::to_array<Named<BatchNorm>>({{"sync", BatchNorm::sync}, {"local", BatchNorm::local}});

inline constexpr auto losses =
    std::to_array<Named<models::Loss>>({{"cross-entropy", models::Loss::cross_entropy},
                                        {"mse", models::Loss::mse},
                                        {"bce", models::Loss::bce}});

inline constexpr auto decays =
    std::to_array<Named<optim::Decay>>({{"constant", optim::Decay::constant},
                                        {"step", optim::Decay::step},
                                        {"cosine", optim::Decay::cosine}});

inline constexpr auto collectives =
    std::to_array<Named<Collective>>({{"auto", Collective::automatic},
                                      {"ring", Collective::ring},
                                      {"shared", Collective::shared},
                                      {"mpi", Collective::mpi},
                                      {"nccl", Collective::nccl}});

inline constexpr auto devices = std::to_array<Named<std::optional<DeviceKind>>>(
    {{"auto", std::nullopt}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}});

inline constexpr auto precisions = std::to_array<Named<Precision>>(
    {{"fp32", Precision::fp32}, {"tf32", Precision::tf32}, {"bf16", Precision::bf16}});

template <class Table>
std::vector<std::string_view> names_of(const Table& table) {
  std::vector<std::string_view> names;
  for (const auto& entry : table) names.push_back(entry.name);
  return names;
}

/// The entry of a name that has been checked against `names_of` the table.
template <class Table>
const typename Table::value_type& named(const Table& table, std::string_view name) {
  for (const auto& entry : table) {
    if (entry.name == name) return entry;
  }
  throw Error("train_app has nothing named \"" + std::string(name) + '"');
}

}  // namespace lockstep::app
