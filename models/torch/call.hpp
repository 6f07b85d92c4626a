// What the rule for an ATen operation is given. A rule is a small function that records the
// operation through the public API, and a row in one of the tables in ops/.
//
// Rules throw InputError with what the operation does wrong, such as "tracks running statistics".
// They need not check the arguments that they do not know: an operation with such an argument is
// refused.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/nn/ops.hpp>

#include "models/torch/sizes.hpp"
#include "models/torch/traced.hpp"

namespace lockstep::models::pt2 {

/// What the file says of a tensor, for a batch of one.
struct TensorType {
  /// Throws InputError if Lockstep can have no such tensor.
  TensorType(const TensorMeta& meta, const Sizes& symbols);

  Shape example_shape() const;

  /// f32 for all floats, i32 for all integers, and u8 for booleans.
  DType dtype;
  DType dtype_in_pytorch;
  Dims sizes;
  std::optional<int> batch_axis;
  bool is_contiguous = true;
};

/// The buffer in which a batch norm counts its batches.
inline constexpr const char* batch_counter = "num_batches_tracked";

using Tensors = std::map<std::string, Traced, std::less<>>;

/// Where the graph around a call has got to.
struct Scope {
  Graph& graph;
  const FxGraph& fx;
  const Sizes& sizes;
  /// The name of each parameter's and buffer's storage.
  const std::map<const Storage*, std::string>& variables;
  /// Whether the file was exported in training mode and now serves for evaluation.
  bool switches_flags = false;
  /// False under torch.no_grad().
  bool has_gradients = true;
  /// It makes the names of tensors in a nested graph unique.
  std::string prefix;
  Tensors tensors;
};

class Call {
 public:
  Call(const FxNode& node, const Scope& scope);

  Graph& graph() const { return scope_.graph; }
  const Scope& scope() const { return scope_; }
  /// The operation's name without its overload, such as "add_".
  std::string_view name() const { return operation_of(node_); }
  /// A name that no other call has, to key random numbers.
  std::string key() const { return scope_.prefix + node_.results.at(0); }
  /// Throws if Lockstep can have no such result.
  TensorType result(std::size_t index = 0) const;
  std::size_t results() const { return node_.results.size(); }

  // The arguments, by their names in PyTorch's schema. "self" is the first, whatever its name.

  /// Whether it is given, and is not None.
  bool has(std::string_view name);
  bool is_tensor(std::string_view name);
  /// Accepts arguments that tell nothing more than the result's type.
  void ignore(std::initializer_list<std::string_view> names);
  double number(std::string_view name, std::optional<double> otherwise = {});
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {});
  bool flag(std::string_view name, bool otherwise = false);
  /// The flag of dropout or batch norm, as it stands in this pass.
  bool trains(std::string_view name) { return flag(name) && !scope_.switches_flags; }
  std::string text(std::string_view name, std::string_view otherwise = {});
  /// One number counts as a list of one, and a missing list as empty.
  std::vector<double> numbers(std::string_view name);
  Dims integers(std::string_view name);
  /// A number that may be a multiple of the batch size.
  Size size(std::string_view name, double otherwise);
  Traced tensor(std::string_view name = "self");
  TensorType type(std::string_view name = "self");
  std::vector<Traced> tensors(std::string_view name);
  std::vector<std::optional<Traced>> optional_tensors(std::string_view name);

  // Rules read tensors through these, which note where the batch lies in what the result depends
  // on.

  Value read(const Traced& x, const Shape& shape);
  /// In the shape of one example.
  Value example(const Traced& x) { return read(x, x.example_shape()); }
  /// With all its axes, as in a batch of one.
  Value whole(const Traced& x) { return read(x, Shape(x.sizes())); }
  /// An operand of an element-wise operation, which broadcasts to the result's example_shape().
  Value operand(const Traced& x);
  Value operand(std::string_view name = "self") { return operand(tensor(name)); }
  /// The same for an argument that is a tensor or a number.
  Term term(std::string_view name, std::optional<double> otherwise = {});
  /// The same, with a number as a value.
  Value value(std::string_view name);
  /// A tensor that must be the same for all examples, or no value if it is None.
  Value weight(std::string_view name);
  /// Notes that the result depends on a tensor which the rule does not read.
  void depend_on(const Traced& x);

  /// Checks one of the rule's results against the file, and finds the batch in it.
  Traced finish(Traced given, std::size_t index) const;
  /// Throws if the rule has not asked for an argument that matters.
  void require_all_used() const;

 private:
  const Argument* find(std::string_view name);
  const Argument& require(std::string_view name);
  const Traced& tensor_of(const Argument& argument) const;
  double constant(const Argument& argument) const;

  const FxNode& node_;
  const Scope& scope_;
  std::vector<bool> used_;
  /// That of the tensors that the rule has read.
  std::optional<BatchAxis> batch_;
};

/// What a rule gives: for each result, a value that holds its elements in order, or a view.
struct Results {
  // NOLINTBEGIN(*-explicit-*)
  Results(Value value) : values{value} {}
  Results(std::vector<Value> several) : values(std::move(several)) {}
  Results(Traced view) : views{std::move(view)} {}
  Results(std::vector<Traced> several) : views(std::move(several)) {}
  // NOLINTEND(*-explicit-*)

  std::vector<Value> values;
  std::vector<Traced> views;
};

/// By the operation's name without its overload. "add" serves add.Tensor, add.Scalar and
/// add_.Tensor.
using Rules = std::map<std::string, std::function<Results(Call&)>, std::less<>>;

void add_elementwise_rules(Rules& rules);
void add_view_rules(Rules& rules);
void add_indexing_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
void add_factory_rules(Rules& rules);
void add_random_rules(Rules& rules);
void add_product_rules(Rules& rules);
void add_norm_rules(Rules& rules);
void add_spatial_rules(Rules& rules);
void add_sequence_rules(Rules& rules);
void add_loss_rules(Rules& rules);

/// Gives one rule several names, which `names` lists with spaces between them.
void add(Rules& rules, std::string_view names, const Rules::mapped_type& rule);

/// Doubles for a rule to compute a constant in. Throws InputError for more than 2^24.
Tensor table_of(const Shape& shape);

/// Converts a number that the file holds. Throws InputError if it is no whole number.
std::int64_t whole_number(double number);

}  // namespace lockstep::models::pt2
