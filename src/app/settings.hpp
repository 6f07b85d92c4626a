// The options of train_app, parsed into typed values. options.cpp and data_options.cpp declare each
// option and say what it means.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/text.hpp>
#include <lockstep/models/objective.hpp>
#include <lockstep/train/trainer.hpp>

namespace lockstep::app {

enum class OptimizerKind : std::uint8_t { sgd, adam, adamw, muon, lars, lamb };
enum class MonitoredMetric : std::uint8_t { loss, accuracy };

/// A value of an enum, with the name that the user types for it.
template <class T>
struct Named {
  std::string_view name;
  T value;
};

/// A file format, as a language model reads it (`text`) and as other models do (`arrays`). A member
/// is empty if that kind of model cannot read the format.
struct FileFormat {
  std::optional<data::Format> arrays;
  std::optional<data::TextFormat> text;

  bool operator==(const FileFormat&) const = default;
};

inline constexpr FileFormat any_format{data::Format::by_extension, data::TextFormat::by_extension};
inline constexpr auto formats =
    std::to_array<Named<FileFormat>>({{"auto", any_format},
                                      {"idx", {.arrays = data::Format::idx}},
                                      {"npy", {.arrays = data::Format::npy}},
                                      {"npz", {.arrays = data::Format::npz}},
                                      {"hdf5", {.arrays = data::Format::hdf5}},
                                      {"csv", {.arrays = data::Format::csv}},
                                      {"tsv", {.arrays = data::Format::tsv}},
                                      {"tfrecord", {.arrays = data::Format::tfrecord}},
                                      {"webdataset", {.arrays = data::Format::webdataset}},
                                      {"images", {.arrays = data::Format::images}},
                                      {"cifar10", {.arrays = data::Format::cifar10}},
                                      {"text", {.text = data::TextFormat::text}},
                                      {"tokens", {.text = data::TextFormat::tokens}},
                                      {"jsonl", {.text = data::TextFormat::jsonl}}});

/// An option that has no value leaves its member as it is here. The defaults that the user gets are
/// in the options' declarations and the recipes.
struct Settings {
  /// This is no option: it follows from `model`.
  bool language_model = false;
  std::filesystem::path model;
  std::filesystem::path eval_model;
  std::filesystem::path init;
  std::vector<std::string> init_anew;
  std::string checkpoint;
  std::int64_t classes = 0;
  double dropout = 0;
  std::optional<BatchNorm> batch_norm;
  std::vector<std::string> freeze;
  std::vector<std::string> train_only;
  std::filesystem::path tokenizer;
  std::int64_t context = 0;
  std::int64_t lora = 0;
  double lora_alpha = 0;
  std::vector<std::string> lora_targets;
  std::filesystem::path base;

  std::vector<std::filesystem::path> data;
  std::filesystem::path data_dir;
  std::filesystem::path labels;
  std::vector<std::filesystem::path> val_data;
  std::filesystem::path val_labels;
  double val_split = 0;
  FileFormat format = any_format;
  std::string input_key;
  std::vector<std::string> label_key;
  std::string mask_key;
  bool mask_nan = false;
  std::optional<float> fill_inputs;
  bool raw_values = false;
  std::optional<int> time_axis;
  std::int64_t history = 1;
  std::int64_t lead = 1;
  std::int64_t chunk_cache = 0;
  bool autoencoder = false;
  std::string encoding;
  std::string augment;
  std::string val_transform;
  bool shuffle = false;
  bool pack = false;
  data::ShardBy shard_by = data::ShardBy::example;
  std::int64_t skip_bad = 0;
  std::optional<data::Scaling> scale;
  std::optional<data::ChannelLayout> layout;
  std::vector<std::int64_t> input_shape;
  std::optional<DType> input_type;
  std::int64_t first_label = -1;
  std::vector<std::string> drop_columns;
  std::vector<std::string> category_columns;
  std::vector<std::string> number_columns;
  std::vector<std::string> keep_columns;
  std::vector<std::string> missing;
  char separator = 0;
  char decimal = 0;
  std::optional<std::int64_t> header;
  std::int64_t list = 0;
  std::int64_t ranks = 0;
  std::filesystem::path sheet;

  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  std::int64_t batch_size = 0;
  std::int64_t micro_batch = 0;
  Recompute recompute = Recompute::none;
  std::int64_t eval_every = 0;
  std::int64_t seed = 0;

  std::optional<OptimizerKind> optimizer;
  double lr = 0;
  std::int64_t scale_lr = 0;
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0;
  double beta2 = 0;
  double trust = 0;
  double weight_decay = 0;
  std::vector<std::string> param_groups;
  double clip_norm = 0;
  double ema = 0;
  optim::Decay schedule = optim::Decay::cosine;
  std::int64_t warmup_steps = 0;
  double warmup_epochs = 0;
  double min_lr = 0;
  std::vector<std::int64_t> lr_milestones;
  double lr_decay = 0;
  models::Loss loss = models::Loss::cross_entropy;
  double label_smoothing = 0;
  /// --class-weights gives one of these two.
  std::vector<float> class_weights;
  bool balances_classes = false;

  std::filesystem::path to;
  std::string prompt;
  std::int64_t length = 0;
  double temperature = 0;
  std::int64_t top_k = 0;
  double top_p = 0;
  bool adapters = false;

  bool full = false;
  std::vector<std::string> only;
  std::string case_name;

  std::optional<DeviceKind> device;
  Precision precision = Precision::fp32;
  std::int64_t threads = 0;
  Collective collective = Collective::automatic;
  Compression compress = Compression::none;
  UpdateMode update = UpdateMode::automatic;
  std::int64_t replicas = 0;
  bool balance = false;
  bool exact = false;
  std::int64_t sync_every = 0;
  std::int64_t staleness = 0;
  /// These two are negative unless they were given.
  double outer_lr = -1;
  double outer_momentum = -1;

  std::filesystem::path out;
  std::filesystem::path config;
  std::int64_t log_every = 0;
  CheckpointOptions checkpoint_every;
  std::int64_t keep_checkpoints = 0;
  MonitoredMetric monitor = MonitoredMetric::loss;
  std::int64_t patience = 0;
  std::int64_t stop_at_step = 0;
  std::chrono::milliseconds max_time{};
  std::chrono::milliseconds timeout{};
  std::chrono::milliseconds heartbeat_timeout{};
  bool trace = false;
  bool profile = false;
};

/// Whether --model names a file of torch.export.save.
inline bool is_torch_file(const std::filesystem::path& model) {
  return model.extension() == ".pt2" || model.extension() == ".PT2";
}

/// Whether the outputs are the targets' values, and no logits.
inline bool is_regression(models::Loss loss) {
  return loss != models::Loss::cross_entropy && loss != models::Loss::bce;
}

/// Whether --optimizer, or that of a --param-group, is one of these. Throws InputError for a
/// mistake in a group.
bool uses_optimizer(const Settings& settings, std::initializer_list<OptimizerKind> kinds);

/// Returns --format, or else what the files' names say about the kind of data.
FileFormat format_of(const Settings& settings, const data::Paths& paths);
/// Returns the same for files of examples: Format::by_extension for text, or if nothing tells.
data::Format file_format(const Settings& settings, const data::Paths& paths);
/// Whether --data, and --val-data if it is given, are JSONL.
bool reads_jsonl(const Settings& settings);
/// Whether these are CSV or TSV files.
bool are_tables(const Settings& settings, const data::Paths& paths);
/// Whether they are tables or their format is unknown, as on a host that has none of the files.
bool may_be_tables(const Settings& settings, const data::Paths& paths);

}  // namespace lockstep::app
