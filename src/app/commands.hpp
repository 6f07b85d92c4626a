// The commands of train_app, and what they share. A new command is a file in commands/, a row in
// the table below, and its bit in the options that it takes. It runs on every rank of the job.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/tensor.hpp>
#include <lockstep/train/predictor.hpp>

#include "app/command_line.hpp"
#include "app/data/data.hpp"
#include "app/resolve.hpp"
#include "app/runs/runs.hpp"

namespace lockstep::app {

void train(Communicator& communicator, const CommandLine& line);
void eval(Communicator& communicator, const CommandLine& line);
void predict(Communicator& communicator, const CommandLine& line);
void generate(Communicator& communicator, const CommandLine& line);
void export_model(Communicator& communicator, const CommandLine& line);
void show_data(Communicator& communicator, const CommandLine& line);
void doctor(Communicator& communicator, const CommandLine& line);
void stop(Communicator& communicator, const CommandLine& line);

/// The first command is the default.
inline constexpr std::array commands{
    Command{"train", in_train, "", "Train a model (the default)", train},
    Command{"eval", in_eval, "RUN [--data FILE]",
            "Print the metrics on --data or the run's validation set, as JSON", eval},
    Command{"predict", in_predict, "RUN --data FILE --to FILE",
            "Write a row for each example, in the order of the input", predict},
    Command{"generate", in_generate, "RUN --prompt TEXT", "Continue a text with a language model",
            generate},
    Command{"export", in_export, "RUN --to DIR",
            "Write a language model as a folder for transformers or PEFT", export_model},
    Command{"data", in_data, "--data FILE", "Show a data set, and which rank reads what",
            show_data},
    Command{"doctor", in_doctor, "", "Check a launch, or with --full a GPU", doctor},
    Command{"stop", in_stop, "RUN", "Ask a running job to save and exit", stop}};

/// Writes to stdout at once. Throws if this text, or any before it, could not be written.
void print_result(std::string_view text);
/// Prints a result, or hands it to the caller of `run_command`.
void give_result(const CommandLine& line, std::string_view text);

/// Returns a CSV cell that a spreadsheet shows as this text or number, and never runs as a formula.
std::string csv_cell(std::string_view text);

/// What a command line and its run say of a trained model.
struct ModelChoice {
  Resolved resolved;
  History history;
  /// Set if the command is to score the run's own validation set.
  std::optional<RecordedSplit> split;
  /// The files of the run, and the data that it was trained and validated on.
  std::vector<std::filesystem::path> run_inputs;
  /// A run's weights, which only rank 0 has. They are read at once, since a job may prune them.
  std::optional<TensorMap> weights;

  /// Only rank 0 calls these, once. With --lora, the saved weights are the adapters.
  TensorMap take_saved_weights();
  TensorMap take_merged_weights(const Model& model);
};

/// Finds the model from RUN, or from --model and --init, which may lie in a run too. All ranks call
/// it together, and only rank 0 needs to see the run. Throws InputError.
ModelChoice choose_model(Communicator& communicator, CommandLine line);

/// What a model's outputs stand for.
struct OutputSchema {
  models::Loss loss = models::Loss::cross_entropy;
  data::Encoding encoding;
  /// The columns or file names that are written beside each prediction. It may be null.
  std::shared_ptr<const data::Annotated> annotated;

  /// Returns the name of an output's class or label, or else its number.
  std::string name_of(std::size_t output) const;
};

/// What eval, predict and generate start from: a run, or --model with --init. Notices go to stderr,
/// which leaves stdout to the result. All ranks make each call together.
class TrainedModel {
 public:
  /// Throws InputError.
  TrainedModel(Communicator& communicator, const CommandLine& line);

  const ModelChoice& choice() const { return choice_; }
  const Resolved& resolved() const { return choice_.resolved; }
  const Settings& settings() const { return resolved().settings; }
  /// Returns the encoding of the run's training data, or nothing without a run.
  const std::optional<data::Encoding>& encoding() const { return choice_.history.encoding; }
  /// Returns what the outputs for these examples stand for.
  OutputSchema schema(const data::Source& source) const;

  /// Loads the model for inputs of this shape. A run's model keeps the shape that it was trained
  /// with, unless it takes tokens. `cache` is that of models::Task. It keeps a copy of a run's
  /// weights only if `loads_again`, and otherwise this call must be the last.
  Predictor load(const Shape& input, std::int64_t cache = 0, bool loads_again = false);
  /// Does the same for the inputs of a source, and prints the source's notes.
  Predictor load(const data::Source& source);

 private:
  /// `given` is the encoding of the examples, which counts where the run has none.
  models::Task task_for(const data::Encoding& given, bool has_labels) const;
  Predictor load(const models::Task& task, bool loads_again = false);

  ModelChoice choice_;
  Strategy strategy_;
  /// Whether `choice_.weights` are the base with the adapters added in.
  bool is_merged_ = false;
};

/// Returns the output "logits". Throws InputError if a model written in C++ lacks it.
const Tensor& logits_in(const TensorMap& outputs);

}  // namespace lockstep::app
