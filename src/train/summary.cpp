// The table of layers that a run prints before it starts.

#include <algorithm>
#include <map>
#include <vector>

#include <fmt/core.h>

#include "core/text.hpp"
#include "graph/builtin.hpp"
#include "train/fit.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_rows = 24;

struct Row {
  std::string name;
  Shape output;
  std::int64_t parameters = 0;
  std::int64_t frozen = 0;
};

/// The shape of the first result that depends on both the parameter and the example. A layer may
/// reshape its parameter first, and a lookup gets its own shape from the views after it.
Shape output_of(const Program& program, const std::vector<const Node*>& first_reader,
                ValueId value) {
  bool is_lookup = false;
  while (const Node* node = first_reader[value]) {
    if (!program.types[value].per_example) {
      is_lookup = spec_of<kernels::Gather>(*node->operation).has_value();
    } else if (!is_lookup || !node->operation->traits().view) {
      break;
    }
    value = node->outputs[0];
  }
  return program.types[value].shape;
}

/// A row per parameter, in the order of their first use.
std::vector<Row> rows_of(const Program& program) {
  std::map<ValueId, const Variable*> unseen;
  for (const Variable& variable : program.variables) {
    if (variable.kind == Variable::Kind::parameter) unseen[variable.value] = &variable;
  }
  std::vector<const Node*> first_reader(program.types.size());
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    for (const ValueId input : node->inputs) first_reader[input] = &*node;
  }
  std::vector<Row> rows;
  for (const Node& node : program.nodes) {
    for (const ValueId input : node.inputs) {
      const auto found = unseen.extract(input);
      if (!found) continue;
      const Variable& variable = *found.mapped();
      const std::int64_t count = program.types[input].shape.elements();
      rows.push_back({variable.name.substr(0, variable.name.rfind('.')),
                      output_of(program, first_reader, input), count, variable.frozen ? count : 0});
    }
  }
  return rows;
}

/// Joins neighbours whose names share their first `parts` parts.
std::vector<Row> group(const std::vector<Row>& rows, int parts) {
  std::vector<Row> groups;
  for (const Row& row : rows) {
    const auto end = std::ranges::find_if(row.name, [dots = 0, parts](char letter) mutable {
      return letter == '.' && ++dots == parts;
    });
    const std::string name(row.name.begin(), end);
    if (groups.empty() || groups.back().name != name) groups.push_back({name});
    groups.back().output = row.output;
    groups.back().parameters += row.parameters;
    groups.back().frozen += row.frozen;
  }
  return groups;
}

std::string frozen_note(const Row& row) {
  if (row.frozen == 0) return "";
  return row.frozen == row.parameters ? "  frozen"
                                      : fmt::format("  {} frozen", format_count(row.frozen));
}

}  // namespace

std::string summarize_model(const Program& program) {
  std::vector<Row> rows = rows_of(program);
  for (int parts = 4; parts > 0 && (parts == 4 || rows.size() > most_rows); --parts) {
    rows = group(rows, parts);
  }
  Row total{"total"};
  std::size_t width = total.name.size();
  for (const Row& row : rows) width = std::max(width, row.name.size());

  const auto line = [&](const std::string& name, const std::string& output,
                        const std::string& count) {
    return fmt::format("  {:{}}  {:16}  {:>13}", name, width, output, count);
  };
  std::string text = line("layer", "output", "parameters") + '\n';
  for (const Row& row : rows) {
    text += line(row.name, to_string(row.output), format_count(row.parameters)) + frozen_note(row) +
            '\n';
    total.parameters += row.parameters;
    total.frozen += row.frozen;
  }
  return text + line(total.name, "", format_count(total.parameters)) + frozen_note(total);
}

}  // namespace lockstep
