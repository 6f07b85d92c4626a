// Moves element-wise work of the backward pass into the kernels beside it, which saves a pass over
// memory each time.
//
// A value with two readers gets a gradient from each. The kernel that gives the later one adds the
// earlier one itself:
//
//   a ─────────────┐                 a ──┐
//   dy ─► kernel ─► add     becomes  dy ─► kernel that accumulates
//
// The backward pass of a ReLU that follows batch norm and a residual joins batch norm's sums.
#include <algorithm>
#include <optional>
#include <utility>

#include "device/addend.hpp"
#include "graph/map.hpp"

namespace lockstep {
namespace {

class BackwardFuser {
 public:
  explicit BackwardFuser(Program& program)
      : program_(program),
        nodes_(program.nodes),
        first_(static_cast<std::ptrdiff_t>(program.forward_nodes)),
        producer_(program.types.size(), -1),
        readers_(program.types.size()) {
    for (std::ptrdiff_t place = 0; place < std::ssize(nodes_); ++place) {
      for (const ValueId input : nodes_[place].inputs) readers_[input].push_back(place);
      for (const ValueId output : nodes_[place].outputs) producer_[output] = place;
    }
    for (const ValueId result : program.results()) readers_[result].push_back(std::ssize(nodes_));
  }

  void run() {
    for (std::ptrdiff_t place = first_; place < std::ssize(nodes_); ++place) {
      Node& node = nodes_[place];
      if (is_just(*node.operation, kernels::Opcode::add)) {
        fold_sum(node);
      } else if (is_just(*node.operation, kernels::Opcode::relu_backward)) {
        fold_relu(node);
      }
    }
    std::erase_if(nodes_, [](const Node& node) { return !node.operation; });
  }

 private:
  void fold_sum(Node& sum) {
    // A plan for no examples zeroes the kernel's outputs, which would lose a shared addend.
    if (!program_.types[sum.outputs[0]].per_example) return;
    ValueId addend = sum.inputs[0];
    ValueId later = sum.inputs[1];
    if (producer_[addend] > producer_[later]) std::swap(addend, later);
    const std::ptrdiff_t place = producer_[later];
    if (place < first_ || place == producer_[addend] || readers_[later].size() != 1) return;
    Node& node = nodes_[place];
    const auto* native = dynamic_cast<const Native*>(node.operation.get());
    if (native == nullptr || node.outputs[0] != later) return;
    const std::optional<kernels::Spec> spec = with_addend(native->kernel_spec(), true);
    if (!spec || !program_.options.has_kernel(*spec)) return;

    Traits traits = node.operation->traits();
    traits.overwrites.push_back(node.inputs.size());
    node.inputs.push_back(addend);
    node.outputs[0] = sum.outputs[0];
    replace(place, node.operation->describe() + " + add", *spec, traits);
    sum = {};
  }

  void fold_relu(Node& relu) {
    const kernels::Map map = *spec_of<kernels::Map>(*relu.operation);
    const auto argument = [&](std::size_t index) {
      return relu.inputs[map.code[map.code.back().arguments[index]].immediate];
    };
    const ValueId dy = argument(0);
    const ValueId gradient = relu.outputs[0];
    // It is cheaper still as part of a map before it, whose result then never reaches memory.
    if (producer_[dy] >= first_ && spec_of<kernels::Map>(*nodes_[producer_[dy]].operation)) return;
    const std::ptrdiff_t place = readers_[gradient].front();
    if (place == std::ssize(nodes_)) return;
    Node& node = nodes_[place];
    const auto sums = spec_of<kernels::BatchNormBackwardSums>(*node.operation);
    if (!sums || sums->relu || node.inputs[0] != gradient) return;
    const kernels::ReluAndBatchNormSums spec{sums->epsilon};
    if (!program_.options.has_kernel(spec)) return;

    Traits traits = node.operation->traits();
    traits.overwrites = {0, node.inputs.size()};
    node.inputs[0] = dy;
    node.inputs.push_back(argument(1));
    node.outputs.insert(node.outputs.begin(), gradient);
    replace(place, node.operation->describe() + " + relu backward", spec, traits);
    relu = {};
  }

  /// Gives a node another kernel, once it has that kernel's inputs and outputs.
  void replace(std::ptrdiff_t place, std::string name, const kernels::Spec& spec,
               const Traits& traits) {
    Node& node = nodes_[place];
    Call what{.name = std::move(name), .spec = spec, .traits = traits};
    for (const ValueId output : node.outputs) {
      what.outputs.push_back(program_.types[output]);
      producer_[output] = place;
    }
    // The node now reads what the one that it has taken in did.
    for (const ValueId input : node.inputs) {
      if (std::ranges::count(readers_[input], place) == 0) readers_[input].push_back(place);
    }
    node.operation = operation_of(std::move(what));
  }

  Program& program_;
  std::vector<Node>& nodes_;
  /// The place of the backward pass.
  std::ptrdiff_t first_;
  /// For each value, the places of the node that computes it and of those that read it.
  std::vector<std::ptrdiff_t> producer_;
  std::vector<std::vector<std::ptrdiff_t>> readers_;
};

}  // namespace

void fuse_backward(Program& program) {
  BackwardFuser(program).run();
}

}  // namespace lockstep
