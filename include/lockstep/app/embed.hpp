// The commands of train_app as calls, for a program that goes on afterwards, such as Python.
// lockstep.hpp does not include it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/app/app.hpp>
#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/api.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/train/fit.hpp>

namespace lockstep::app {

/// Data sets by name, which --data and --val-data take as own://NAME.
using OwnData = std::map<std::string, data::Dataset>;

/// What a command gives its caller.
struct Reply {
  /// What train_app would print as its result, such as the JSON of `eval`. Only rank 0 has it.
  std::string text;
  /// The result of `train`. A run that has stopped early has saved.
  std::optional<FitResult> fit;
};

/// Runs a command line, without the program's name. All ranks call it together. While it trains, a
/// signal saves and stops the run; afterwards the process has its own handlers again. It throws
/// what train_app would print. If only some ranks throw, the caller must abort the job.
LOCKSTEP_API Reply run_command(Communicator& communicator, const std::vector<std::string>& words,
                               const OwnData& data = {}, const std::vector<OwnModel>& models = {});

/// Throws InputError for an unknown option or a bad value. It reads no file.
LOCKSTEP_API void check_words(const std::vector<std::string>& words);

/// Returns the fields of the examples that a command line would read, so that a model can be made
/// for them. The words name no model. All ranks call it together.
LOCKSTEP_API std::vector<data::Field> fields_of(Communicator& communicator,
                                                const std::vector<std::string>& words);

}  // namespace lockstep::app
