// A recorded graph, and the passes that make it ready for a plan:
//
//   record ─► fuse ─► differentiate ─► chunk logits ─► fuse again ─► autocast ─► recompute
//          ─► pack weights ─► fuse stems
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/graph/graph.hpp>
#include <lockstep/graph/model.hpp>

#include "device/device.hpp"

namespace lockstep {

/// An index into Program::types.
using ValueId = int;
inline constexpr ValueId no_value = -1;

/// Training keeps the losses, the gradients and the statistics; evaluation the losses and the
/// metrics; prediction the outputs.
enum class Mode : std::uint8_t { training, evaluation, prediction };

struct Variable;

/// The low-rank adapters that linear layers record beside their weights. See LoraOptions.
struct Adapters {
  /// The layers "NAME.lora_A" and "NAME.lora_B" adapt the layer "NAME", as in PEFT.
  static constexpr std::string_view down = "lora_A.weight";
  static constexpr std::string_view up = "lora_B.weight";

  /// With 0, there are none.
  std::int64_t rank = 0;
  float scale = 1;
  std::vector<std::string> targets;

  /// Whether the targets, if there are any, name this layer.
  bool is_target(const std::string& layer) const;
};

struct RecordOptions {
  BatchNorm batch_norm = BatchNorm::sync;
  /// Shell patterns. One that names a layer freezes all its parameters and buffers.
  std::vector<std::string> freeze;
  /// If there are any, all that these patterns do not cover is frozen too.
  std::vector<std::string> train_only;
  Recompute recompute = Recompute::none;
  Adapters adapters = {};
  /// Whether activations are bf16.
  bool autocast = false;
  /// Device::offers. Without it, every fused kernel is taken to exist.
  std::function<bool(const kernels::Spec&)> offers;

  bool has_kernel(const kernels::Spec& spec) const { return !offers || offers(spec); }
  bool freezes(const Variable& variable) const;
  /// These options, with what follows from the device. It must outlive the recording.
  RecordOptions on(const Device& device) const;
};

struct Node {
  std::shared_ptr<const Operation> operation;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

struct NamedValue {
  std::string name;
  ValueId value = no_value;
  /// How the value is reported, if it is a tally.
  Report report = Report::mean;
};

/// One field of each example.
struct Input {
  std::string name;
  ValueId value = no_value;
  /// For i32, the values that kernels can take.
  Range allowed{std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max()};
};

/// A term of what training minimizes.
struct LossTerm {
  double weight = 1;
  /// The scalar by which its gradient is multiplied.
  ValueId seed = no_value;
};

/// What the only loss of a model is called, and the weighted sum of several.
inline constexpr std::string_view total_loss = "loss";

struct Variable {
  enum class Kind : std::uint8_t { parameter, buffer, counter };

  std::string name;
  Kind kind = Kind::parameter;
  ParameterOptions options;
  ValueId value = no_value;
  bool frozen = false;
  /// The momentum of a buffer that is a running average, and otherwise 0.
  float momentum = 0;
  /// What a buffer starts as, if it has no initializer.
  std::shared_ptr<const Tensor> first_value;
  /// The other names under which it is saved.
  std::vector<std::string> aliases;
  /// Whether it belongs to the model under some adapters. It is then frozen, and never saved.
  bool is_base = false;
};

struct AdaptedLayer {
  std::string name;
  /// Whether its weight is [inputs, units].
  bool inputs_first = false;
};

struct Program {
  Mode mode = Mode::training;
  RecordOptions options;
  std::vector<ValueType> types;
  /// For each value, its copy in the other layout, or `no_value` if none has been recorded.
  std::vector<ValueId> in_other_layout;
  /// For each value, the last layer or else the input on the way to it, such as `the layer "fc"`.
  std::vector<std::string> origins;
  /// For training with several losses, the program that finds their counts. See counting.hpp.
  std::shared_ptr<const Program> counting;
  /// The nodes, in the order in which they run.
  std::vector<Node> nodes;
  /// The nodes after pruning. Later passes keep the order of the stores and all-reduces, so ranks
  /// that agree on these can work together. A layer that one device composes already differs here.
  std::vector<Node> portable_nodes;
  /// How many of `nodes` come before the backward pass, once there is one.
  std::size_t forward_nodes = 0;
  /// The values that each call of Graph::recompute recorded.
  std::vector<Range> marked_for_recomputation;
  std::vector<AdaptedLayer> adapted_layers;

  // The values that no node computes.
  std::vector<Input> inputs;
  std::vector<Variable> variables;
  ValueId example_ids = no_value;
  ValueId step_settings = no_value;

  // The results.
  std::vector<NamedValue> outputs;
  /// One for each of the `losses`, and then the metrics.
  std::vector<NamedValue> tallies;
  std::vector<LossTerm> losses;
  /// The gradients by their parameters' names, in the order in which the backward pass finishes
  /// them.
  std::vector<NamedValue> gradients;
  /// The sums that buffers track, by the buffers' names. They are reduced like gradients, after
  /// them.
  std::vector<NamedValue> statistics;

  ValueId add_value(const ValueType& type);
  /// The outputs, tallies, gradients and statistics.
  std::vector<ValueId> results() const;
};

/// Records the model and runs all passes.
Program build_program(const Model& model, Mode mode, const RecordOptions& options = {});

/// Whether a pattern of RecordOptions::freeze covers a parameter or buffer.
bool covers(const std::string& pattern, const std::string& name);
bool any_covers(const std::vector<std::string>& patterns, const std::string& name);

/// Throws InputError for a pattern that covers none of the variables. `purpose` is such as "to
/// freeze".
void require_matches(const std::vector<std::string>& patterns,
                     const std::vector<std::string>& names, std::string_view purpose);

/// The number of all-reduces within the program, which are those of synchronized batch norm.
std::int64_t count_collectives(const Program& program);

/// Fuses each operation with its only reader, where the operation has a rule for that.
void fuse(Program& program);

/// Joins chains of element-wise operations. After differentiation, it joins only those of the
/// backward pass.
void fuse_maps(Program& program);
/// Appends the backward pass, and fills in `gradients`.
void differentiate(Program& program);

/// Joins a head of many classes with its loss, so that training never holds all logits at once.
void chunk_logits(Program& program);

/// Moves element-wise work of the backward pass into the kernels beside it, where the device offers
/// that.
void fuse_backward(Program& program);

/// Makes the activations bf16, with casts around whatever needs f32: inputs, outputs, and
/// operations that do not take bf16.
void autocast(Program& program);

/// Makes the backward pass compute activations again, so that the forward pass need not keep them.
void recompute(Program& program);

/// Makes GEMMs and convolutions in bf16 read a bf16 copy of their weights, if the device offers
/// one.
void pack_weights(Program& program);

/// Makes a convolution of few channels read its image before that is transposed and cast, if the
/// device offers packed weights and so takes such an image.
void fuse_stems(Program& program);

/// Removes the nodes that no result needs.
void prune(Program& program);

/// A line per input, parameter, buffer and node.
std::vector<std::string> describe(const Program& program);
/// The same with the portable nodes, on which the ranks of a job must agree.
std::vector<std::string> describe_portably(const Program& program);

/// Such as "f32 [1, 28, 28]".
std::string to_string(const ValueType& type);

}  // namespace lockstep
