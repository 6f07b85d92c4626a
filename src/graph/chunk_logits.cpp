// A language model's logits, a number for each token and each word of the vocabulary, are the
// largest tensor of its step. Only the loss reads them, and their gradient is known as soon as they
// are. So this pass puts the head, the loss and the backward passes of both into one place, where
// they take a few tokens at a time and compute nothing twice:
//
//   x ─► linear ─► logits ─► cross-entropy ─► backward ─► dlogits ─► dx, dw
//
// Tensor cores need aligned rows, which a vocabulary such as 50,257 does not give. On a device that
// packs weights, the head's weight gains rows of zeros. The logits are then padded from the start,
// and the loss skips their padding.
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

/// How many rows of zeros the head's weight gains.
std::int64_t padding_for(const Program& program, const Head& head) {
  const std::int64_t classes = program.types[head.weight].shape[0];
  // Rows must be aligned to 16 bytes, and those of 64 logits fill whole tiles.
  const bool is_aligned = classes % (program.options.autocast ? 8 : 4) == 0;
  const std::int64_t padding = is_aligned ? 0 : round_up(classes, 64) - classes;
  // Packed weights outlast a micro-batch, so they must not be computed from one.
  const bool is_variable = std::ranges::count(program.variables, head.weight, &Variable::value) > 0;
  return is_variable && program.options.has_kernel(kernels::PackWeights{}) ? padding : 0;
}

/// Records the work of a head's nodes again. Its results are the gradient of x, the tally, and the
/// gradient of the weight if that is needed.
class ChunkedHead {
 public:
  ChunkedHead(Graph& graph, const Head& head)
      : spec_{head.smoothing, head.dw != no_value},
        padding_(padding_for(GraphInternals::program_of(graph), head)),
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
    const std::int64_t classes = weight_.shape()[0];
    const std::int64_t chunks = ceil_div(tokens, kernels::LinearCrossEntropy::most_rows(classes));
    const ValueType padded = weight_.type().with(weight_.shape().with(0, classes + padding_));
    const Value weight =
        padding_ > 0 ? one({"pack weights", kernels::PackWeights{}, {weight_}, {padded}}) : weight_;

    Totals totals;
    for (std::int64_t chunk = 0; chunk < chunks; ++chunk)
      add_tokens(share_of(tokens, chunk, chunks), weight, totals);
    std::vector results{chunks > 1
                            ? one({"concatenate", kernels::Concat{-2}, totals.dx, {x_.type()}})
                            : totals.dx[0],
                        totals.tally};
    if (spec_.weight_gradient) {
      results.push_back(padding_ > 0
                            ? one({"slice", kernels::Slice{-2}, {totals.dw}, {weight_.type()}})
                            : totals.dw);
    }
    return results;
  }

  /// What the chunks have given so far.
  struct Totals {
    std::vector<Value> dx;
    Value tally;
    Value dw;
  };

  void add_tokens(Range tokens, Value weight, Totals& totals) const {
    const auto part_of = [&](Value all) {
      const Shape shape = all.shape().with(0, tokens.size());
      if (shape == all.shape()) return all;
      return one(
          {"slice", kernels::Slice{-shape.rank(), tokens.begin}, {all}, {all.type().with(shape)}});
    };
    const Value x = part_of(x_);
    const Value labels = part_of(labels_);
    const ValueType type = x.type().with({tokens.size(), weight.shape()[0]});
    const Value logits = one({"linear", kernels::Linear{}, {x, weight}, {type}});
    const std::vector<Value> loss = call({"cross-entropy",
                                          kernels::CrossEntropy{spec_.smoothing, padding_},
                                          {logits, labels},
                                          {tally_type(), {DType::f32, labels.shape()}}});
    const Value gradient = one({"cross-entropy backward",
                                kernels::CrossEntropyBackward{spec_.smoothing, padding_},
                                {logits, labels, loss[1], seed_},
                                {type},
                                {.overwrites = {0}}});
    totals.dx.push_back(one({"linear backward data",
                             kernels::Linear{.inputs_first = true},
                             {gradient, weight},
                             {x.type()}}));
    totals.tally = plus(totals.tally, loss[0]);
    if (!spec_.weight_gradient) return;

    const kernels::SumOuterProducts adding{.accumulates = true};
    if (totals.dw && has_kernel(x.graph(), adding)) {
      totals.dw = one({"linear backward weights + add",
                       adding,
                       {gradient, x, totals.dw},
                       {weight.type()},
                       {.overwrites = {2}}});
    } else {
      totals.dw = plus(totals.dw, one({"linear backward weights",
                                       kernels::SumOuterProducts{},
                                       {gradient, x},
                                       {weight.type()}}));
    }
  }

  static Value plus(Value sum, Value term) {
    if (!sum) return term;
    return one({"add chunks", kernels::Add{}, {sum, term}, {term.type()}, {.overwrites = {0}}});
  }

  static Value one(Call what) { return call(std::move(what))[0]; }

  kernels::LinearCrossEntropy spec_;
  std::int64_t padding_;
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
