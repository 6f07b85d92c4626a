#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>
#include <lockstep/models/model_file.hpp>

namespace lockstep::models {

/// A torch.nn.Module in a file of torch.export.save. It needs no Python and no libtorch, and
/// nothing in the file is unpickled or run.
///
///   const TorchModule net("net.pt2");
///   const Model model([=](Graph& graph) {
///     add_objective(net.forward(graph, net.declare_inputs(graph)), {});
///   });
class LOCKSTEP_API TorchModule {
 public:
  /// The file was exported in training mode, with the first axis of every input dynamic.
  /// `evaluation_path` is the same module in eval() mode. It is needed only if the module draws
  /// random numbers outside of dropout. Throws InputError.
  explicit TorchModule(const std::filesystem::path& path,
                       const std::filesystem::path& evaluation_path = {});

  const std::filesystem::path& path() const;
  /// Empty if there is no such file.
  const std::filesystem::path& evaluation_path() const;
  /// A hash of what the module computes, whatever its weights and wherever its source lay.
  std::uint64_t fingerprint() const;
  /// The parameters and buffers in the file.
  TensorMap state_dict() const;

  /// The tensors that `forward` takes, in order. A dynamic size other than the batch is that of the
  /// sample from which the file was exported. Integers and booleans are i32.
  const std::vector<Input>& inputs() const;
  std::vector<Value> declare_inputs(Graph& graph) const;
  /// The keys of the tensors that the module returns, or their places in a tuple. The name of a
  /// lone tensor is empty.
  std::vector<std::string> output_names() const;
  /// The shape of what `forward` returns for one example of those inputs.
  Shape output_shape() const;
  /// Whether these logits have their classes on the last axis, and not on the first. If the labels'
  /// shape fits both, they are last unless they come from a convolution.
  bool has_classes_last(const Shape& logits, const Shape& labels) const;

  /// Records the module, and returns its only output or the one named "logits". Its parameters and
  /// buffers keep their names and start from the file's numbers. Throws one InputError for all
  /// operations that cannot be trained.
  Value forward(Graph& graph, const std::vector<Value>& inputs) const;
  /// The same for any of its outputs.
  std::vector<Value> forward(Graph& graph, const std::vector<Value>& inputs,
                             const std::vector<std::string>& outputs) const;

  /// The ATen operations that it can record, without their overloads and in-place forms.
  static std::vector<std::string> operations();

 private:
  class Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace lockstep::models
