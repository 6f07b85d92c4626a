// What torch.export.save writes: a graph of ATen operations, with the shape of every tensor in it.
// These are the parts of PyTorch's schema that training needs.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/core/dtype.hpp>

namespace lockstep::models::pt2 {

using Dims = std::vector<std::int64_t>;

struct FxGraph;

struct Argument {
  enum class Kind : std::uint8_t {
    none,
    /// `text` is its name.
    tensor,
    /// A boolean or one of PyTorch's enums is an integer too.
    integer,
    real,
    /// A number that depends on the inputs' sizes. `text` is its formula.
    symbolic,
    string,
    list,
    graph,
    /// A device or a complex number, for example.
    other,
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<Argument> list;
  std::shared_ptr<const FxGraph> graph;
};

struct TensorMeta {
  /// Empty for types without a DType, such as complex numbers. Booleans are u8.
  std::optional<DType> dtype;
  bool is_boolean = false;
  /// False for a sparse tensor.
  bool is_strided = true;
  bool requires_grad = false;
  std::vector<Argument> sizes;
  std::vector<Argument> strides;
  Argument offset;
};

struct FxNode {
  /// Such as "torch.ops.aten.add_.Tensor".
  std::string target;
  /// Those that have their default values may be missing.
  std::vector<std::pair<std::string, Argument>> arguments;
  /// The names of the tensors that it gives.
  std::vector<std::string> results;
  /// The innermost module, such as "blocks.0.attn (Attention)". Empty if the file does not say.
  std::string module;
  /// The innermost line of Python that is not PyTorch's own, such as "net.py:12: x = f(x)".
  std::string source;
  /// Whether it is part of the forward pass of a torch.autograd.Function.
  bool has_custom_backward = false;
};

/// The name of an ATen operation without its overload, such as "add_". Another target is whole.
std::string_view operation_of(const FxNode& node);

struct FxGraph {
  std::vector<Argument> inputs;
  std::vector<FxNode> nodes;
  std::vector<Argument> outputs;
  std::map<std::string, TensorMeta, std::less<>> tensors;
};

/// A tensor that no node computes.
struct Placeholder {
  /// A constant is a tensor that the module's state_dict lacks.
  enum class Kind : std::uint8_t { input, parameter, buffer, constant };

  Kind kind = Kind::input;
  /// Its name in the graph.
  std::string tensor;
  /// Its name in the module, such as "fc.weight".
  std::string name;
};

struct Output {
  /// Its key, if `forward` returns a dictionary.
  std::string name;
  std::string tensor;
};

struct SymbolRange {
  std::optional<std::int64_t> least;
  std::optional<std::int64_t> most;
};

struct ExportedProgram {
  FxGraph graph;
  /// The inputs among them are in the order of the arguments from which it was exported.
  std::vector<Placeholder> placeholders;
  std::vector<Output> outputs;
  /// The buffers that a functional graph gives new values, and the tensors that hold those.
  std::map<std::string, std::string> updates;
  std::map<std::string, SymbolRange, std::less<>> ranges;
};

/// Where the numbers of a parameter, a buffer or a constant lie.
struct Payload {
  /// The member of the archive. Tied tensors share one.
  std::string member;
  TensorMeta meta;
  /// Only unpickling could read it, which Lockstep never does.
  bool is_pickled = false;
};

using Payloads = std::map<std::string, Payload, std::less<>>;

inline constexpr std::size_t most_nodes = 100'000;

/// These parse model.json, and the list of the weights or the constants in `folder`. They throw
/// InputError.
ExportedProgram parse_program(std::string_view json);
Payloads parse_payloads(std::string_view json, const std::string& folder);

/// The parts between the separators, without the empty ones.
std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separator);

}  // namespace lockstep::models::pt2
