#pragma once

#include <functional>
#include <string>

#include <lockstep/models/model_file.hpp>

#include "models/file/signature.hpp"

namespace lockstep::models {

class Architecture::Impl {
 public:
  std::string family;
  Signature signature;
  /// Is given a task that the signature has settled.
  std::function<Model(const Task&)> make;
  Traits traits;
  std::string text;
};

inline ClassifierOptions options_of(const Task& task) {
  return {task.input.value_or(Shape{}), task.classes.value_or(0), task.dropout.value_or(0),
          task.objective};
}

}  // namespace lockstep::models
