// Trades time for memory, as activation checkpointing does in PyTorch. The forward pass is cut into
// segments. It keeps only the activations that leave a segment, and the backward pass computes the
// others again just before it needs them. The same kernels run on the same inputs, and random
// numbers have no state, so no bit of the result changes.
#include <algorithm>
#include <limits>
#include <utility>

#include "graph/builtin.hpp"

namespace lockstep {
namespace {

/// Ranges of nodes, in order and apart.
using Segments = std::vector<Range>;

/// A value that the forward pass computes for each example.
struct Activation {
  std::int64_t producer = -1;
  std::int64_t last_forward_reader = -1;
  /// For one example. A view has none of its own.
  std::int64_t bytes = 0;
  bool read_by_backward = false;
};

/// For each value. Those that are no activations have no producer.
std::vector<Activation> find_activations(const Program& program) {
  std::vector<Activation> values(program.types.size());
  const auto forward = static_cast<std::int64_t>(program.forward_nodes);
  // From the end, so that the readers of a view count for what it shows.
  for (std::int64_t index = std::ssize(program.nodes) - 1; index >= 0; --index) {
    const Node& node = program.nodes[index];
    const bool is_view = node.operation->traits().view;
    const Activation use = is_view ? values[node.outputs[0]] : Activation{};
    for (const ValueId id : node.inputs) {
      Activation& input = values[id];
      input.read_by_backward |= index >= forward || use.read_by_backward;
      if (index >= forward) continue;
      input.last_forward_reader =
          std::max({input.last_forward_reader, use.last_forward_reader, index});
    }
    for (const ValueId id : node.outputs) {
      if (index >= forward || !program.types[id].per_example) continue;
      values[id].producer = index;
      values[id].bytes =
          is_view ? 0 : static_cast<std::int64_t>(program.types[id].in_batch(1).bytes());
    }
  }
  return values;
}

/// Cuts the forward pass so that the activations that are kept, and those of the largest segment,
/// take the least memory together (Chen et al., "Training deep nets with sublinear memory cost").
class SegmentChooser {
 public:
  SegmentChooser(const std::vector<Activation>& values, std::int64_t nodes)
      : nodes_(nodes), crossing_(nodes + 1), saved_before_(nodes + 1) {
    for (const Activation& value : values) {
      if (value.producer < 0) continue;
      if (value.read_by_backward) saved_before_[value.producer + 1] += value.bytes;
      if (value.last_forward_reader < 0) continue;
      crossing_[value.producer + 1] += value.bytes;
      crossing_[value.last_forward_reader + 1] -= value.bytes;
    }
    for (std::int64_t index = 1; index <= nodes; ++index) {
      crossing_[index] += crossing_[index - 1];
      saved_before_[index] += saved_before_[index - 1];
    }
  }

  /// The last segment is left out, since the backward pass needs it at once.
  Segments choose() const {
    Segments best;
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (std::int64_t budget = saved_before_.back(); budget > 0; budget = budget * 7 / 8) {
      const Segments segments = cut(budget);
      std::int64_t kept = 0;
      std::int64_t largest = 0;
      for (const Range segment : segments) {
        kept += crossing_[segment.end];
        largest = std::max(largest, saved_in(segment));
      }
      if (kept + largest >= least) continue;
      least = kept + largest;
      best.assign(segments.begin(), segments.end() - 1);
    }
    return best;
  }

 private:
  std::int64_t saved_in(Range nodes) const {
    return saved_before_[nodes.end] - saved_before_[nodes.begin];
  }

  /// Each segment saves from half of `budget` to all of it, and ends where least crosses over.
  Segments cut(std::int64_t budget) const {
    Segments segments;
    for (std::int64_t begin = 0; begin < nodes_; begin = segments.back().end) {
      std::int64_t end = begin + 1;
      for (std::int64_t next = end; next <= nodes_ && saved_in({begin, next}) <= budget; ++next) {
        if (2 * saved_in({begin, end}) < budget || crossing_[next] <= crossing_[end]) end = next;
      }
      segments.push_back({begin, end});
    }
    return segments;
  }

  std::int64_t nodes_;
  /// For each node: the bytes of earlier activations that it or a later forward node reads, and
  /// the bytes of earlier activations that the backward pass reads.
  std::vector<std::int64_t> crossing_;
  std::vector<std::int64_t> saved_before_;
};

/// The nodes of each range that the model marked. Fusion has kept the values' numbers.
Segments marked_segments(const Program& program) {
  Segments segments;
  auto mark = program.marked_for_recomputation.begin();
  const auto end = program.marked_for_recomputation.end();
  for (auto open = end; const Node& node : std::span(program.nodes).first(program.forward_nodes)) {
    const ValueId value = node.outputs.front();
    // Later passes add values with higher numbers than any mark.
    if (value >= program.marked_for_recomputation.back().end) continue;
    while (mark->end <= value) ++mark;
    if (value < mark->begin) continue;
    const std::int64_t index = &node - program.nodes.data();
    if (std::exchange(open, mark) != mark) segments.push_back({index, index});
    segments.back().end = index + 1;
  }
  return segments;
}

/// Rewrites the backward pass so that it reads copies of the activations within the segments.
class Recomputer {
 public:
  Recomputer(Program& program, const std::vector<Activation>& values, const Segments& segments)
      : program_(program), values_(values), copies_(values.size(), no_value) {
    std::vector<std::int64_t> segment_end(program.forward_nodes);
    for (const Range segment : segments) {
      std::fill(segment_end.begin() + segment.begin, segment_end.begin() + segment.end,
                segment.end);
    }
    for (std::size_t id = 0; id < values.size(); ++id) {
      const Activation& value = values[id];
      const std::int64_t end = value.producer < 0 ? 0 : segment_end[value.producer];
      if (end == 0 || value.last_forward_reader >= end) copies_[id] = static_cast<ValueId>(id);
    }
  }

  void run() {
    std::vector<Node>& nodes = program_.nodes;
    const auto first = nodes.begin() + static_cast<std::ptrdiff_t>(program_.forward_nodes);
    std::vector<Node> backward(first, nodes.end());
    nodes.erase(first, nodes.end());
    for (Node& node : backward) {
      compute_inputs_of(node);
      for (ValueId& input : node.inputs) input = copies_[input];
      nodes.push_back(std::move(node));
    }
  }

 private:
  /// Appends, in their first order, copies of the forward nodes that `reader` now lacks.
  void compute_inputs_of(const Node& reader) {
    std::vector<std::int64_t> needed;
    for (std::vector<ValueId> open = reader.inputs; !open.empty();) {
      const ValueId value = open.back();
      open.pop_back();
      if (copies_[value] != no_value) continue;
      needed.push_back(values_[value].producer);
      const Node& producer = program_.nodes[needed.back()];
      for (const ValueId output : producer.outputs) {
        if (copies_[output] == no_value) copies_[output] = new_value_like(output);
      }
      open.insert(open.end(), producer.inputs.begin(), producer.inputs.end());
    }
    std::ranges::sort(needed);
    for (const std::int64_t index : needed) {
      Node copy = program_.nodes[index];
      for (ValueId& input : copy.inputs) input = copies_[input];
      // An output that was kept is written again, to a place that nothing reads.
      for (ValueId& id : copy.outputs) id = copies_[id] == id ? new_value_like(id) : copies_[id];
      program_.nodes.push_back(std::move(copy));
    }
  }

  ValueId new_value_like(ValueId value) {
    const ValueType type = program_.types[value];
    return program_.add_value(type);
  }

  Program& program_;
  const std::vector<Activation>& values_;
  /// What the backward pass reads for each value: itself if it is kept, or else its copy, once
  /// there is one.
  std::vector<ValueId> copies_;
};

}  // namespace

void Graph::recompute(const std::function<void()>& layers) {
  std::vector<Range>& marks = program_.marked_for_recomputation;
  const std::size_t earlier = marks.size();
  const std::int64_t begin = std::ssize(program_.types);
  layers();
  // This range covers any that were marked within it.
  marks.resize(earlier);
  marks.push_back({begin, std::ssize(program_.types)});
}

void recompute(Program& program) {
  const bool everywhere = program.options.recompute == Recompute::on;
  if (!everywhere && program.marked_for_recomputation.empty()) return;
  const std::vector<Activation> values = find_activations(program);
  const auto nodes = static_cast<std::int64_t>(program.forward_nodes);
  Recomputer(program, values,
             everywhere ? SegmentChooser(values, nodes).choose() : marked_segments(program))
      .run();
}

}  // namespace lockstep
