// What train_app stores in a run's folder besides the weights, and what later jobs take from there:
// to resume the run, to fine-tune its weights, or to score its validation set.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/train/saved_weights.hpp>

#include "app/data/data.hpp"
#include "app/resolve.hpp"

namespace lockstep::app {

/// Returns config.toml, model.json, and copies of the model file and the tokenizer, by name. `fit`
/// adds encoding.json.
std::map<std::string, std::string> files_to_keep(const Resolved& resolved, const models::Task& task,
                                                 const data::Encoding& encoding,
                                                 const std::string& split_digest);

/// A run's copy of the weights under its adapters. It has one if they come from another run, which
/// may prune or rewrite them.
inline constexpr const char* base_copy = "base.safetensors";

/// Returns the files of a model from PyTorch, and any such base, by their names in the run.
std::map<std::string, std::filesystem::path> files_to_copy(const Resolved& resolved);

struct SavedRun {
  /// The options that give the trained model, with paths into the run's folder. Of a run that
  /// train_app did not write, only the transforms are known.
  Layer model;
  /// How the training data was turned into numbers.
  data::Encoding encoding;
  /// What `digest_of_split` gave when the run began. A run of release 0.1.0 has none.
  std::optional<std::string> split_digest;
  /// For a run with --lora, the checksum of the weights under its adapters.
  std::string base_checksum = {};
  /// The run that trained those weights, if one did.
  std::filesystem::path base_run = {};

  /// Throws InputError unless `base` holds those weights. Ranks wait for it in
  /// `with_weights_on_rank_0`.
  void require_base(const std::filesystem::path& base) const;
  History history(bool resumes) const { return {encoding, resumes, !split_digest}; }
};

/// Reads a folder that has a model.json or an encoding.json. Throws InputError.
SavedRun read_run(const std::filesystem::path& folder);

/// Returns the options that the run was trained with, or none if it has no config.toml.
Layer read_training_options(const std::filesystem::path& folder);
/// Throws InputError if the user stacks the arrays of the run's training in another order.
void require_same_channels(const Layer& given, const Layer& training);

/// A run, and which of its weights a path names.
struct RunPath {
  std::filesystem::path folder;
  /// The step of the checkpoint that the path names, if it names one.
  std::string checkpoint;
  /// Whether the path names the run's own model.safetensors.
  bool is_model = false;

  bool names_weights() const { return is_model || !checkpoint.empty(); }
  /// Reads the weights that the path names, or else those that `choice`, a value of --checkpoint,
  /// names.
  SavedWeights read_weights(const std::string& choice = {}) const;
};

/// Takes a run's folder, a checkpoint's folder, or the model.safetensors of either, also through
/// links. Returns nothing for any other path, and for a run that has recorded neither its model nor
/// its data.
std::optional<RunPath> find_run(const std::filesystem::path& path);

/// Makes a run's options, model file, tokenizer and encoding readable on every rank. A rank that
/// does not see what rank 0 does gets a temporary copy.
class SharedRun {
 public:
  /// All ranks call it together, and rank 0's `folder` counts. An empty one stands for no run.
  SharedRun(Communicator& communicator, const std::filesystem::path& folder);

  explicit operator bool() const { return !name_.empty(); }
  /// The folder on rank 0, for messages.
  const std::filesystem::path& name() const { return name_; }
  /// Where this rank finds the files.
  const std::filesystem::path& path() const { return copy_ ? *copy_ : name_; }

 private:
  std::filesystem::path name_;
  /// The temporary folder, which is removed with this pointer.
  std::shared_ptr<const std::filesystem::path> copy_;
};

struct SplitDigest {
  std::string text;
  /// If false, it is a digest of the files' modification times.
  bool is_of_contents = false;
};

/// Returns a digest that changes with any edit of the files that --val-split divides, which their
/// fingerprint may only sample. It is empty if it is not needed. All ranks call it together.
SplitDigest digest_of_split(Communicator& communicator, const Settings& settings);

/// What a run has recorded of its validation set.
struct RecordedSplit {
  std::filesystem::path run;
  std::uint64_t fingerprint = 0;
  /// What `digest_of_split` gave.
  std::string digest;

  /// Throws InputError unless `validation`, which was opened by these settings, is that set. All
  /// ranks call it together.
  void require_same(Communicator& communicator, const Settings& settings,
                    const data::Source& validation) const;
};

/// Returns the fingerprint of the run's validation set, or nothing if it had none. Throws
/// InputError.
std::optional<std::uint64_t> read_validation_fingerprint(const std::filesystem::path& folder);

/// The data of the run that --init names. Its weights have seen that training set, so the new run's
/// validation set must not contain those examples.
struct ParentData {
  std::filesystem::path run;
  Resolved resolved;
  History history;
  std::optional<std::uint64_t> validation_fingerprint;

  /// Throws InputError if that run was trained on examples of `validation`, as far as its files
  /// still show. All ranks call it together.
  void require_unseen(Communicator& communicator, const Settings& settings,
                      const data::Source& validation) const;
};

/// What a training job takes over from the run in --out, which it resumes, and from the parent run,
/// whose weights --init names.
struct Origin {
  /// The options, with those that the runs supply.
  Resolved resolved;
  History history;
  /// The run that --init names, if it names one.
  std::optional<SavedRun> init;
  /// What that run was trained on, when a new run starts from it.
  std::optional<ParentData> init_data;

  /// Returns `TrainerOptions::init_classes` for a model with this many outputs, matching classes by
  /// name.
  std::vector<std::int64_t> init_classes(const data::Encoding& encoding,
                                         std::int64_t outputs) const;
};

/// All ranks call it together, and only rank 0 needs to see the runs. Throws InputError.
Origin find_origin(Communicator& communicator, CommandLine line);

}  // namespace lockstep::app
