#include "models/torch/exported.hpp"

#include <algorithm>
#include <limits>
#include <span>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::models::pt2 {
namespace {

using Json = nlohmann::json;
using Kind = Argument::Kind;

/// PyTorch raises this number when it changes the meaning of a field.
constexpr std::int64_t known_schema = 8;
constexpr int deepest_nesting = 32;

void check_depth(int depth) {
  if (depth > deepest_nesting) reject("its graph is nested more than {} deep", deepest_nesting);
}

/// A union is an object whose one key says which member it holds.
std::pair<std::string, const Json&> member_of(const Json& value) {
  if (!value.is_object() || value.size() != 1) reject("it is damaged: a union has not one member");
  return {value.begin().key(), value.front()};
}

std::string text_at(const Json& object, const char* key) {
  return object.at(key).get<std::string>();
}

std::int64_t integer_of(const Json& number) {
  if (!number.is_number_integer()) reject("it is damaged: it lacks a whole number");
  return number.get<std::int64_t>();
}

/// JSON has no words for these three numbers, so PyTorch writes them as strings.
double real_of(const Json& number) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (number == "Infinity") return infinity;
  if (number == "-Infinity") return -infinity;
  return number == "NaN" ? std::numeric_limits<double>::quiet_NaN() : number.get<double>();
}

Argument size_of(const Json& size) {
  const auto [key, value] = member_of(size);
  if (key == "as_int") return {Kind::integer, integer_of(value)};
  if (key == "as_float") return {.kind = Kind::real, .real = real_of(value)};
  Argument symbolic{.kind = Kind::symbolic, .text = text_at(value, "expr_str")};
  // The hint is the size in the sample from which the model was exported.
  if (const auto hint = value.find("hint"); hint != value.end() && hint->contains("as_int")) {
    symbolic.integer = integer_of(hint->at("as_int"));
  }
  return symbolic;
}

TensorMeta meta_of(const Json& meta) {
  constexpr int boolean = 12;
  constexpr int strided = 7;
  static const std::map<std::int64_t, DType> dtypes{
      {1, DType::u8},   {2, DType::i8},   {3, DType::i16}, {4, DType::i32},      {5, DType::i64},
      {6, DType::f16},  {7, DType::f32},  {8, DType::f64}, {boolean, DType::u8}, {13, DType::bf16},
      {28, DType::u16}, {34, DType::u32}, {35, DType::u64}};
  const std::int64_t code = integer_of(meta.at("dtype"));
  TensorMeta parsed{.is_boolean = code == boolean,
                    .is_strided = meta.at("layout") == strided,
                    .requires_grad = meta.at("requires_grad").get<bool>(),
                    .offset = size_of(meta.at("storage_offset"))};
  if (dtypes.contains(code)) parsed.dtype = dtypes.at(code);
  for (const Json& size : meta.at("sizes")) parsed.sizes.push_back(size_of(size));
  for (const Json& stride : meta.at("strides")) parsed.strides.push_back(size_of(stride));
  if (parsed.strides.size() != parsed.sizes.size()) parsed.is_strided = false;
  return parsed;
}

/// Turns a frame of a traceback, after its `File "`, into "net.py:12: x = f(x)".
std::string line_of(std::string_view frame) {
  const std::vector<std::string_view> lines = pieces_of(frame, "\n");
  const std::vector<std::string_view> place = pieces_of(lines.empty() ? "" : lines[0], ", ");
  if (place.size() < 2 || !place[1].starts_with("line ")) return {};
  const std::string_view path = place[0].substr(0, place[0].find('"'));
  std::string_view code = lines.size() > 1 ? lines[1] : "";
  code.remove_prefix(std::min(code.find_first_not_of(' '), code.size()));
  return fmt::format("{:.200}:{:.10}{}{:.200}", path, place[1].substr(5), code.empty() ? "" : ": ",
                     code);
}

void locate(FxNode& node, const Json& metadata) {
  const std::string stack = metadata.value("nn_module_stack", "");
  const std::vector<std::string_view> modules = pieces_of(stack, ";");
  // Each is a key, a path and a class. The outermost module has no path.
  if (const auto parts = pieces_of(modules.empty() ? "" : modules.back(), ","); parts.size() > 1) {
    const std::string_view type = parts.back().substr(parts.back().rfind('.') + 1);
    node.module = parts.size() == 2 ? fmt::format("{:.200}", type)
                                    : fmt::format("{:.200} ({:.200})", parts[1], type);
  }
  const std::string trace = metadata.value("stack_trace", "");
  const std::vector<std::string_view> frames = pieces_of(trace, "File \"");
  for (std::size_t index = 0; index < frames.size(); ++index) {
    if (frames[index].find("/torch/nn/") == std::string_view::npos) {
      node.source = line_of(frames[index]);
    }
    // The traceback has only the functions called `forward`, and this one is no module's.
    node.has_custom_backward |= frames.size() > modules.size() && index + 1 < frames.size() &&
                                frames[index].find(".apply(") != std::string_view::npos;
  }
}

class GraphParser {
 public:
  GraphParser(const Json& graph, std::size_t& nodes) : json_(graph), nodes_(nodes) {}

  FxGraph parse(int depth) const {
    FxGraph graph;
    for (const Json& input : json_.at("inputs")) graph.inputs.push_back(argument(input, depth));
    for (const Json& output : json_.at("outputs")) graph.outputs.push_back(argument(output, depth));
    for (const auto& [name, meta] : json_.at("tensor_values").items()) {
      graph.tensors.emplace(name, meta_of(meta));
    }
    for (const Json& node : json_.at("nodes")) graph.nodes.push_back(node_of(node, depth));
    return graph;
  }

 private:
  FxNode node_of(const Json& json, int depth) const {
    if (++nodes_ > most_nodes) {
      reject("its graph has more than {} operations, the limit", format_count(most_nodes));
    }
    FxNode node{text_at(json, "target")};
    for (const Json& input : json.at("inputs")) {
      node.arguments.emplace_back(text_at(input, "name"), argument(input.at("arg"), depth));
    }
    for (const Json& output : json.at("outputs")) {
      const Argument result = argument(output, depth);
      for (const Argument& one : result.kind == Kind::list ? result.list : std::vector{result}) {
        if (one.kind == Kind::tensor) node.results.push_back(one.text);
      }
    }
    locate(node, json.at("metadata"));
    // x.view_as(x) is what remains of a Function that changes only the gradient.
    node.has_custom_backward |= operation_of(node) == "view_as" && node.arguments.size() == 2 &&
                                node.arguments[0].second.text == node.arguments[1].second.text;
    return node;
  }

  Argument argument(const Json& json, int depth) const {
    const auto [key, value] = member_of(json);
    return argument(key, value, depth + 1);
  }

  Argument argument(const std::string& key, const Json& value, int depth) const {
    check_depth(depth);
    if (key == "as_none") return {};
    if (key == "as_tensor") return {.kind = Kind::tensor, .text = text_at(value, "name")};
    if (key == "as_optional_tensor") return argument(value, depth);
    if (key == "as_bool") return {Kind::integer, value.get<bool>() ? 1 : 0};
    if (key == "as_int" || key == "as_scalar_type") {
      return {Kind::integer, integer_of(value)};
    }
    if (key == "as_float") return {.kind = Kind::real, .real = real_of(value)};
    if (key == "as_string") return {.kind = Kind::string, .text = value.get<std::string>()};
    if (key == "as_sym_int" || key == "as_sym_float") {
      if (!value.contains("as_name")) return argument(value, depth);
      return size_of(json_.at(key.substr(3) + "_values").at(text_at(value, "as_name")));
    }
    if (key == "as_graph") {
      return {
          .kind = Kind::graph,
          .graph = std::make_shared<FxGraph>(GraphParser(value.at("graph"), nodes_).parse(depth))};
    }
    if (!value.is_array() || key.ends_with("_lists") || key == "as_nested_tensors") {
      return {Kind::other};
    }
    // The key of a list is the plural of its elements' key.
    Argument list{Kind::list};
    for (const Json& element : value) {
      list.list.push_back(argument(key.substr(0, key.size() - 1), element, depth + 1));
    }
    return list;
  }

  const Json& json_;
  std::size_t& nodes_;
};

/// Appends a name for each leaf of one of PyTorch's trees: the keys on the way to it.
void name_leaves(const Json& tree, const std::string& path, std::vector<std::string>& names,
                 int depth) {
  check_depth(depth);
  if (tree.at("type").is_null()) return names.push_back(path);
  const Json& context = tree.at("context");
  // Copying JSON would recurse as deeply as the file is nested.
  const Json parsed = Json::parse(context.is_string() ? context.get<std::string>() : "", nullptr,
                                  /*allow_exceptions=*/false);
  const Json& keys = context.is_string() ? parsed : context;
  const Json& children = tree.at("children_spec");
  for (std::size_t index = 0; index < children.size(); ++index) {
    const bool has_key = keys.is_array() && index < keys.size() && keys[index].is_string();
    const std::string key = has_key ? keys[index].get<std::string>() : std::to_string(index);
    name_leaves(children.at(index), path.empty() ? key : path + "." + key, names, depth + 1);
  }
}

void read_inputs(const Json& specs, ExportedProgram& program) {
  using Role = Placeholder::Kind;
  for (const Json& spec : specs) {
    const auto [key, value] = member_of(spec);
    const auto add = [&, &value = value](Role role, const char* name) {
      program.placeholders.push_back(
          {role, text_at(value.at("arg"), "name"), text_at(value, name)});
    };
    if (key == "parameter") {
      add(Role::parameter, "parameter_name");
    } else if (key == "buffer") {
      add(value.at("persistent").get<bool>() ? Role::buffer : Role::constant, "buffer_name");
    } else if (key == "tensor_constant") {
      add(Role::constant, "tensor_constant_name");
    } else if (key == "user_input" && value.at("arg").contains("as_tensor")) {
      const std::string name = text_at(value.at("arg").at("as_tensor"), "name");
      program.placeholders.push_back({Role::input, name, name});
    } else if (key != "constant_input") {
      reject(
          "the model takes something that is no tensor ({:.40}).\nExport it with only tensors "
          "as its arguments.",
          key);
    }
  }
}

void read_outputs(const Json& specs, const Json& signature, ExportedProgram& program) {
  std::vector<std::string> leaves;
  name_leaves(Json::parse(text_at(signature, "out_spec")).at(1), "", leaves, 0);
  for (std::size_t leaf = 0; const Json& spec : specs) {
    const auto [key, value] = member_of(spec);
    if (key == "buffer_mutation") {
      program.updates[text_at(value, "buffer_name")] = text_at(value.at("arg"), "name");
    } else if (key == "user_output") {
      const std::string& name = leaves.at(leaf++);
      if (!value.at("arg").contains("as_tensor")) continue;
      program.outputs.push_back({name, text_at(value.at("arg").at("as_tensor"), "name")});
    } else if (key != "user_input_mutation") {
      reject(
          "its graph gives a {:.40}, which is no part of a forward pass.\nSave what "
          "torch.export.export returns.",
          key);
    }
  }
}

ExportedProgram program_of(const Json& root) {
  const Json& version = root.at("schema_version");
  if (version.at("major") != known_schema) {
    reject(
        "it has version {}.{} of torch.export's schema, from PyTorch {:.20}, and Lockstep reads "
        "version {}.\nExport the model with a PyTorch release that Lockstep's manual lists.",
        integer_of(version.at("major")), integer_of(version.at("minor")),
        root.value("torch_version", "?"), known_schema);
  }
  const Json& module = root.at("graph_module");
  std::size_t nodes = 0;
  ExportedProgram program{GraphParser(module.at("graph"), nodes).parse(0)};
  const Json& signature = module.at("module_call_graph").at(0).at("signature");
  read_inputs(module.at("signature").at("input_specs"), program);
  read_outputs(module.at("signature").at("output_specs"), signature, program);
  const auto bound = [](const Json& value) {
    return value.is_null() ? std::nullopt : std::optional(integer_of(value));
  };
  for (const auto& [symbol, range] : root.at("range_constraints").items()) {
    program.ranges[symbol] = {bound(range.at("min_val")), bound(range.at("max_val"))};
  }
  return program;
}

template <class Read>
auto read_json(std::string_view text, Read read) {
  constexpr const char* message = "it is damaged ({:.200}). Export the model again.";
  try {
    return read(Json::parse(text));
  } catch (const Json::exception& error) {
    reject(message, error.what());
  } catch (const std::out_of_range&) {
    reject(message, "its signature does not fit its graph");
  }
}

}  // namespace

std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) pieces.push_back(text.substr(begin, end - begin));
    begin = end + separator.size();
  }
  return pieces;
}

std::string_view operation_of(const FxNode& node) {
  constexpr std::string_view aten = "torch.ops.aten.";
  std::string_view name = node.target;
  if (!name.starts_with(aten)) return name;
  name.remove_prefix(aten.size());
  return name.substr(0, name.find('.'));
}

ExportedProgram parse_program(std::string_view json) {
  return read_json(json, program_of);
}

Payloads parse_payloads(std::string_view json, const std::string& folder) {
  return read_json(json, [&](const Json& root) {
    Payloads payloads;
    for (const auto& [name, entry] : root.at("config").items()) {
      Payload& payload = payloads[name];
      payload.member = folder + text_at(entry, "path_name");
      payload.is_pickled = entry.at("use_pickle").get<bool>();
      if (!payload.is_pickled) payload.meta = meta_of(entry.at("tensor_meta"));
    }
    return payloads;
  });
}

}  // namespace lockstep::models::pt2
