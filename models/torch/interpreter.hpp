// Records an exported graph, node by node.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <lockstep/graph/graph.hpp>

#include "models/torch/call.hpp"
#include "models/torch/exported.hpp"

namespace lockstep::models::pt2 {

/// The rules of all operations.
const Rules& all_rules();

/// Whether the node draws random numbers and has no flag that would switch it off.
bool is_always_random(const FxNode& node);

/// A refused operation does not stop the interpreter. It goes on with zeros in place of the
/// results, so that one message can name all operations that the model's output depends on.
class Interpreter {
 public:
  /// Records the nodes of `scope.fx`, whose placeholders are in `scope.tensors`.
  void run(Scope& scope);
  /// Refuses a node that changes a parameter or buffer, whether or not an output depends on it.
  void refuse_change(const FxNode& node, std::string_view variable);
  /// Throws one InputError for all refused operations that matter to these tensors.
  void require_supported(const std::string& file, const std::vector<Traced>& results) const;

 private:
  void run(const FxNode& node, Scope& scope);
  std::vector<Traced> record(const FxNode& node, Scope& scope);
  std::vector<Traced> inline_graph(const FxNode& node, Scope& scope);
  std::size_t refuse(const FxNode& node, const std::string& reason);

  /// The lines of the message, and the place among them of each cause at each line of source.
  std::vector<std::string> problems_;
  std::map<std::string, std::size_t> numbers_;
  std::set<std::size_t> always_;
};

}  // namespace lockstep::models::pt2
