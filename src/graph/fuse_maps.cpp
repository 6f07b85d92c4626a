// Joins element-wise operations that feed each other and have one shape, so that what passes
// between them never reaches memory. A result that something else reads becomes one more output.
#include <algorithm>
#include <map>
#include <optional>

#include "graph/map.hpp"

namespace lockstep {
namespace {

class MapFuser {
 public:
  MapFuser(Program& program, std::size_t first, bool differentiated_later)
      : program_(program),
        nodes_(program.nodes),
        first_(static_cast<std::ptrdiff_t>(first)),
        differentiated_later_(differentiated_later),
        producer_(program.types.size(), -1),
        readers_(program.types.size()) {
    for (std::ptrdiff_t place = 0; place < std::ssize(nodes_); ++place) enter(place);
    for (const ValueId result : program.results()) readers_[result].push_back(std::ssize(nodes_));
  }

  void run() {
    for (std::ptrdiff_t place = first_; place < std::ssize(nodes_); ++place) {
      for (std::optional at = place; at && map_at(*at) != nullptr;) at = join_a_producer(*at);
    }
    std::erase_if(nodes_, [](const Node& node) { return !node.operation; });
  }

 private:
  const MapOp* map_at(std::ptrdiff_t place) const {
    return place < first_ ? nullptr : dynamic_cast<const MapOp*>(nodes_[place].operation.get());
  }

  void enter(std::ptrdiff_t place) {
    for (const ValueId input : nodes_[place].inputs) readers_[input].push_back(place);
    for (const ValueId output : nodes_[place].outputs) producer_[output] = place;
  }

  void remove(std::ptrdiff_t place) {
    for (const ValueId input : nodes_[place].inputs) std::erase(readers_[input], place);
    nodes_[place] = {};
  }

  /// Joins the map at `later` with one whose result it reads, and returns their new place.
  std::optional<std::ptrdiff_t> join_a_producer(std::ptrdiff_t later) {
    const ValueType& type = program_.types[nodes_[later].outputs[0]];
    for (const ValueId input : nodes_[later].inputs) {
      const ValueType& given = program_.types[input];
      const std::ptrdiff_t earlier = producer_[input];
      if (map_at(earlier) == nullptr || given.shape != type.shape ||
          given.per_example != type.per_example || given.layout != type.layout) {
        continue;
      }
      const std::optional<std::ptrdiff_t> place = place_for(earlier, later);
      std::optional<Node> both = place ? join(earlier, later) : std::nullopt;
      if (!place || !both) continue;
      remove(earlier);
      remove(later);
      nodes_[*place] = std::move(*both);
      enter(*place);
      return place;
    }
    return std::nullopt;
  }

  /// The later place if nothing needs the earlier map before then. Or else the earlier place, if
  /// all that the later map reads is there by then.
  std::optional<std::ptrdiff_t> place_for(std::ptrdiff_t earlier, std::ptrdiff_t later) const {
    const auto can_wait = [&](ValueId output) {
      return std::ranges::all_of(readers_[output], [&](auto reader) { return reader >= later; });
    };
    if (std::ranges::all_of(nodes_[earlier].outputs, can_wait)) return later;
    const auto is_ready = [&](ValueId input) { return producer_[input] <= earlier; };
    if (std::ranges::all_of(nodes_[later].inputs, is_ready)) return earlier;
    return std::nullopt;
  }

  /// One node for both maps, unless it would be too large for a kernel.
  std::optional<Node> join(std::ptrdiff_t earlier, std::ptrdiff_t later) const {
    MapWriter writer;
    std::map<ValueId, Expression> words;
    std::vector<ValueId> loaded;
    std::vector<std::string> names;
    std::vector<Expression> results;
    Node both;
    for (const std::ptrdiff_t place : {earlier, later}) {
      std::vector<Expression> inputs;
      for (const ValueId input : nodes_[place].inputs) {
        if (!words.contains(input)) {
          words[input] = writer.load(static_cast<int>(loaded.size()));
          loaded.push_back(input);
        }
        inputs.push_back(words[input]);
      }
      const MapOp& map = *map_at(place);
      const std::vector<Expression> code = writer.append(map.spec(), inputs);
      for (auto result = map.spec().results.begin(); const ValueId output : nodes_[place].outputs) {
        words[output] = code[*result++];
        if (std::ranges::count(readers_[output], later) == std::ssize(readers_[output])) continue;
        both.outputs.push_back(output);
        results.push_back(words[output]);
      }
      names.insert(names.end(), map.names().begin(), map.names().end());
    }

    const WrittenMap written = writer.finish(results);
    if (!is_within_limits(written) || (differentiated_later_ && !backward_fits(written))) return {};
    for (const int input : written.inputs) both.inputs.push_back(loaded[input]);
    both.operation =
        std::make_shared<MapOp>(names, written.map, types_of(both.inputs), types_of(both.outputs));
    return both;
  }

  static bool backward_fits(const WrittenMap& forward) {
    MapWriter writer;
    std::vector<Expression> gradients =
        write_backward(writer, forward.map, std::vector(forward.inputs.size(), true),
                       std::vector(forward.map.results.size(), true));
    std::erase_if(gradients, [](Expression gradient) { return !gradient; });
    return is_within_limits(writer.finish(gradients));
  }

  std::vector<ValueType> types_of(const std::vector<ValueId>& values) const {
    std::vector<ValueType> types;
    types.reserve(values.size());
    for (const ValueId value : values) types.push_back(program_.types[value]);
    return types;
  }

  Program& program_;
  std::vector<Node>& nodes_;
  std::ptrdiff_t first_;
  bool differentiated_later_;
  /// For each value, the places of the node that computes it and of those that read it.
  std::vector<std::ptrdiff_t> producer_;
  std::vector<std::vector<std::ptrdiff_t>> readers_;
};

}  // namespace

void fuse_maps(Program& program) {
  const bool is_differentiated = !program.gradients.empty();
  MapFuser(program, is_differentiated ? program.forward_nodes : 0, !is_differentiated).run();
}

}  // namespace lockstep
