// A language model's logits, a number for each token and each word of the vocabulary, are the
// largest tensor of its step. Only the loss reads them, and their gradient is known as soon as they
// are. So this pass puts the head, the loss and the backward passes of both into one place, where
// they take a few tokens at a time and compute nothing twice:
//
//   x ─► linear ─► logits ─► cross-entropy ─► backward ─► dlogits ─► dx, dw
#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "graph/map.hpp"

namespace lockstep {
namespace {

/// With fewer, the logits are no larger than other activations.
constexpr std::int64_t least_classes = 2048;

struct Head {
  /// The place of its first node in the backward pass.
  std::ptrdiff_t backward = 0;
  float smoothing = 0;
  ValueId x = no_value, weight = no_value, labels = no_value, seed = no_value;
  /// A gradient that nothing needs has no value.
  ValueId tally = no_value, dx = no_value, dw = no_value;
};

std::vector<std::size_t> readers_of(const Program& program, ValueId value) {
  std::vector<std::size_t> readers;
  for (std::size_t index = 0; index < program.nodes.size(); ++index) {
    if (std::ranges::count(program.nodes[index].inputs, value) > 0) readers.push_back(index);
  }
  return readers;
}

/// Returns the head that begins with this node, if nothing else reads its logits or their gradient.
std::optional<Head> head_at(const Program& program, std::size_t index) {
  const Node& linear = program.nodes[index];
  const auto spec = spec_of<kernels::Linear>(*linear.operation);
  if (!spec || spec->inputs_first || spec->bias || spec->residual || spec->relu) return {};
  const Shape& logits = program.types[linear.outputs[0]].shape;
  if (logits.rank() != 2 || logits[1] < least_classes) return {};
  const std::vector<std::size_t> readers = readers_of(program, linear.outputs[0]);
  if (readers.size() != 2) return {};
  const Node& loss = program.nodes[readers[0]];
  const Node& backward = program.nodes[readers[1]];
  const auto of_loss = spec_of<kernels::CrossEntropyBackward>(*backward.operation);
  if (!of_loss || !spec_of<kernels::CrossEntropy>(*loss.operation)) return {};

  Head head{.backward = static_cast<std::ptrdiff_t>(readers[1]),
            .smoothing = of_loss->smoothing,
            .x = linear.inputs[0],
            .weight = linear.inputs[1],
            .labels = loss.inputs[1],
            .seed = backward.inputs[3],
            .tally = loss.outputs[0]};
  if (readers_of(program, head.tally).front() < readers[1]) return {};
  for (const std::size_t reader : readers_of(program, backward.outputs[0])) {
    const Node& node = program.nodes[reader];
    (spec_of<kernels::SumOuterProducts>(*node.operation) ? head.dw : head.dx) = node.outputs[0];
  }
  return head;
}

/// Records the work of a head's nodes again. Its results are the gradient of x, the tally, and the
/// gradient of the weight if that is needed.
class ChunkedHead {
 public:
  ChunkedHead(Graph& graph, const Head& head)
      : spec_{head.smoothing, head.dw != no_value},
        x_(GraphInternals::value(graph, head.x)),
        weight_(GraphInternals::value(graph, head.weight)),
        labels_(GraphInternals::value(graph, head.labels)),
        seed_(GraphInternals::value(graph, head.seed)) {}

  std::vector<Value> record() const { return has_kernel(x_.graph(), spec_) ? fused() : composed(); }

 private:
  std::vector<Value> fused() const {
    std::vector outputs{x_.type(), tally_type()};
    if (spec_.weight_gradient) outputs.push_back(weight_.type());
    return call(
        {"linear and cross-entropy, with backward", spec_, {x_, weight_, labels_, seed_}, outputs});
  }

  std::vector<Value> composed() const {
    const std::int64_t tokens = x_.shape()[0];
    const std::int64_t chunks =
        ceil_div(tokens, kernels::LinearCrossEntropy::most_rows(weight_.shape()[0]));
    std::vector<Value> parts_of_dx;
    std::vector<Value> results;
    for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
      std::vector<Value> own = of_tokens(share_of(tokens, chunk, chunks));
      parts_of_dx.push_back(own[0]);
      for (std::size_t sum = 1; sum < results.size(); ++sum) {
        own[sum] = one({"add chunks",
                        kernels::Add{},
                        {results[sum], own[sum]},
                        {own[sum].type()},
                        {.overwrites = {0}}});
      }
      results = std::move(own);
    }
    if (chunks > 1)
      results[0] = one({"concatenate", kernels::Concat{-2}, parts_of_dx, {x_.type()}});
    return results;
  }

  std::vector<Value> of_tokens(Range tokens) const {
    const auto part_of = [&](Value all) {
      const Shape shape = all.shape().with(0, tokens.size());
      if (shape == all.shape()) return all;
      return one(
          {"slice", kernels::Slice{-shape.rank(), tokens.begin}, {all}, {all.type().with(shape)}});
    };
    const Value x = part_of(x_);
    const Value labels = part_of(labels_);
    const ValueType type = x.type().with({tokens.size(), weight_.shape()[0]});
    const Value logits = one({"linear", kernels::Linear{}, {x, weight_}, {type}});
    const std::vector<Value> loss = call({"cross-entropy",
                                          kernels::CrossEntropy{spec_.smoothing},
                                          {logits, labels},
                                          {tally_type(), {DType::f32, labels.shape()}}});
    const Value gradient = one({"cross-entropy backward",
                                kernels::CrossEntropyBackward{spec_.smoothing},
                                {logits, labels, loss[1], seed_},
                                {type},
                                {.overwrites = {0}}});
    std::vector results{one({"linear backward data",
                             kernels::Linear{.inputs_first = true},
                             {gradient, weight_},
                             {x.type()}}),
                        loss[0]};
    if (spec_.weight_gradient) {
      results.push_back(one({"linear backward weights",
                             kernels::SumOuterProducts{},
                             {gradient, x},
                             {weight_.type()}}));
    }
    return results;
  }

  static Value one(Call what) { return call(std::move(what))[0]; }

  kernels::LinearCrossEntropy spec_;
  Value x_, weight_, labels_, seed_;
};

void replace(Program& program, const Head& head) {
  std::vector<Node>& nodes = program.nodes;
  const std::ptrdiff_t old_count = std::ssize(nodes);
  Graph graph = GraphInternals::into(program);
  const std::vector<Value> results = ChunkedHead(graph, head).record();
  const std::array replaced{head.dx, head.tally, head.dw};
  for (std::size_t index = 0; index < results.size(); ++index) {
    const ValueId result = GraphInternals::id_of(graph, results[index]);
    for (Node& node : nodes) std::ranges::replace(node.inputs, replaced.at(index), result);
  }
  std::rotate(nodes.begin() + head.backward, nodes.begin() + old_count, nodes.end());
  prune(program);
}

}  // namespace

void chunk_logits(Program& program) {
  for (std::size_t index = program.forward_nodes; index-- > 0;) {
    if (const std::optional<Head> head = head_at(program, index)) replace(program, *head);
  }
}

}  // namespace lockstep
