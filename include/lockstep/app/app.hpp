// The command line of train_app, for a program of your own. lockstep.hpp does not include it.
#pragma once

#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/models/model_file.hpp>

namespace lockstep::app {

/// A network in C++ that --model can name.
struct OwnModel {
  /// ASCII letters, digits, `-` and `_`. No other model may have it.
  std::string name;
  models::Forward forward;
  /// The options with which it trains well, such as "--epochs 5 --lr 0.01". The user's win.
  std::string recipe;
  models::Standard standard;
};

/// All of train_app: runs the command line as one rank of a job, and returns the exit code. The
/// `models` join the built-in ones, and the first of them becomes the default.
LOCKSTEP_API int main(int argc, char** argv, const std::vector<OwnModel>& models = {});

}  // namespace lockstep::app
