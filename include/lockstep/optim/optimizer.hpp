// What a Trainer can be given as its optimizer: a built-in one, a rule of your own, or one of those
// for each group of parameters.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/value.hpp>
#include <lockstep/optim/built_in.hpp>

namespace lockstep::optim {

/// One parameter in one step. A rule assigns new values to `weight` and to its state, with the
/// functions of lockstep::nn.
class LOCKSTEP_API Parameter {
 public:
  virtual ~Parameter() = default;

  /// A tensor that lasts from step to step, and starts as zeros. It has the weight's shape unless
  /// another is given. The same name gives the same tensor.
  virtual Value& state(std::string_view key, const Shape& shape) = 0;
  Value& state(std::string_view key) { return state(key, gradient.shape()); }

  /// Such as "fc.weight".
  std::string name;
  Value weight;
  /// The mean over the global batch, after clipping.
  Value gradient;
  /// A scalar: the optimizer's rate, after the schedule.
  Value lr;
  /// A scalar: the number of this update, from 1. Skipped steps do not count.
  Value step;
  /// It is false for biases and norm parameters.
  bool decays = true;
  /// The optimizer's if the parameter decays, and otherwise 0.
  double weight_decay = 0;
};

/// An optimizer of your own.
struct Custom {
  /// Its name and the settings that the rule holds, such as "lion 0.9 0.99". A run resumes only
  /// with the same.
  std::string name;
  double lr = 1e-3;
  double weight_decay = 0;
  /// It is called once for each parameter, to record that one's update.
  std::function<void(Parameter& parameter)> rule;
};

/// Any optimizer but `Groups`.
using Single = std::variant<Sgd, AdamW, Lars, Lamb, Adam, Muon, Custom>;

struct Group {
  /// A shell pattern, such as "layer[12].*". A layer's name stands for all its parameters.
  std::string pattern;
  Single optimizer;
};

/// Each parameter gets the optimizer of the first group that matches it, or else `rest`. A schedule
/// sets the rate of `rest`, and the other rates keep their ratio to that.
struct Groups {
  std::vector<Group> groups;
  Single rest;
};

using Optimizer = std::variant<Sgd, AdamW, Lars, Lamb, Adam, Muon, Custom, Groups>;

/// The optimizer's own rate, which a schedule takes as its peak.
LOCKSTEP_API double learning_rate(const Optimizer& optimizer);

}  // namespace lockstep::optim
