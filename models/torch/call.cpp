#include "models/torch/call.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/fail.hpp"

namespace lockstep::models::pt2 {
namespace {

/// These say where and how a result is stored, or what the file tells of it anyway.
constexpr auto storage_arguments = std::to_array<std::string_view>(
    {"dtype", "out_dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking",
     "copy", "cudnn_enable", "cudnn_enabled", "half_to_float", "out_int32", "implicit", "out"});

/// A graph is recorded for one example, so no tensor of it comes near this.
constexpr double most_elements = 1 << 30;

bool is_contiguous_in_file(const TensorMeta& meta, const Sizes& symbols) {
  constexpr double batch = 2;
  double expected = 1;
  for (std::size_t axis = meta.sizes.size(); axis-- > 0;) {
    const double size = symbols.evaluate(meta.sizes[axis], batch);
    if (size > 1 && symbols.evaluate(meta.strides[axis], batch) != expected) return false;
    expected *= size;
  }
  return true;
}

}  // namespace

void add(Rules& rules, std::string_view names, const Rules::mapped_type& rule) {
  for (const std::string_view name : pieces_of(names, " ")) rules.emplace(name, rule);
}

Tensor table_of(const Shape& shape) {
  if (shape.elements() > 1 << 24) reject("needs a table of more than 2^24 numbers");
  return {DType::f64, shape};
}

std::int64_t whole_number(double number) {
  // A slice that runs to the end of its axis has the largest integer there.
  constexpr double largest = 0x1p53;
  if (number != std::floor(number)) reject("has {} where it needs a whole number", number);
  return static_cast<std::int64_t>(std::clamp(number, -largest, largest));
}

TensorType::TensorType(const TensorMeta& meta, const Sizes& symbols) {
  if (!meta.dtype || !meta.is_strided) reject("gives a complex, sparse or quantized tensor");
  dtype_in_pytorch = *meta.dtype;
  dtype = meta.is_boolean ? DType::u8 : is_floating(*meta.dtype) ? DType::f32 : DType::i32;
  double elements = 1;
  for (const Argument& symbolic : meta.sizes) {
    const Size size = symbols.evaluate(symbolic);
    if (size.is_batched) {
      if (batch_axis || size.value != std::floor(size.value)) reject_mixing();
      batch_axis = static_cast<int>(sizes.size());
    }
    sizes.push_back(whole_number(size.value));
    elements *= std::max(size.value, 1.0);
    if (sizes.back() < 0 || elements > most_elements) {
      reject("gives a tensor of more than 2^30 elements for each example");
    }
  }
  is_contiguous = is_contiguous_in_file(meta, symbols);
}

Shape TensorType::example_shape() const {
  Dims kept = sizes;
  if (batch_axis && sizes[*batch_axis] == 1) kept.erase(kept.begin() + *batch_axis);
  return Shape(kept);
}

Call::Call(const FxNode& node, const Scope& scope)
    : node_(node), scope_(scope), used_(node.arguments.size()) {}

TensorType Call::result(std::size_t index) const {
  const auto meta = scope_.fx.tensors.find(index < results() ? node_.results[index] : "");
  if (meta == scope_.fx.tensors.end()) reject("gives a tensor that the file does not describe");
  return {meta->second, scope_.sizes};
}

const Argument* Call::find(std::string_view name) {
  const auto& arguments = node_.arguments;
  auto found = std::ranges::find_if(arguments, [&](const auto& one) { return one.first == name; });
  if (found == arguments.end() && name == "self") found = arguments.begin();
  if (found == arguments.end()) return nullptr;
  used_[found - arguments.begin()] = true;
  return found->second.kind == Argument::Kind::none ? nullptr : &found->second;
}

const Argument& Call::require(std::string_view name) {
  const Argument* argument = find(name);
  if (argument == nullptr) reject("lacks the argument {}", name);
  return *argument;
}

bool Call::has(std::string_view name) {
  return find(name) != nullptr;
}

bool Call::is_tensor(std::string_view name) {
  return has(name) && require(name).kind == Argument::Kind::tensor;
}

void Call::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) find(name);
}

void Call::require_all_used() const {
  for (std::size_t index = 0; index < used_.size(); ++index) {
    const auto& [name, argument] = node_.arguments[index];
    if (used_[index] || argument.kind == Argument::Kind::none) continue;
    if (std::ranges::count(storage_arguments, name) == 0) reject("has the argument {:.40}", name);
  }
}

double Call::constant(const Argument& argument) const {
  const Size size = scope_.sizes.evaluate(argument);
  if (size.is_batched) reject("computes with the batch size, which depends on the number of ranks");
  return size.value;
}

double Call::number(std::string_view name, std::optional<double> otherwise) {
  return otherwise && !has(name) ? *otherwise : constant(require(name));
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) {
  return otherwise && !has(name) ? *otherwise : whole_number(number(name));
}

bool Call::flag(std::string_view name, bool otherwise) {
  return has(name) ? number(name) != 0 : otherwise;
}

std::string Call::text(std::string_view name, std::string_view otherwise) {
  return has(name) ? require(name).text : std::string(otherwise);
}

std::vector<double> Call::numbers(std::string_view name) {
  if (!has(name)) return {};
  if (require(name).kind != Argument::Kind::list) return {number(name)};
  std::vector<double> list;
  for (const Argument& element : require(name).list) list.push_back(constant(element));
  return list;
}

Dims Call::integers(std::string_view name) {
  Dims list;
  for (const double element : numbers(name)) list.push_back(whole_number(element));
  return list;
}

Size Call::size(std::string_view name, double otherwise) {
  return has(name) ? scope_.sizes.evaluate(require(name)) : Size{otherwise};
}

const Traced& Call::tensor_of(const Argument& argument) const {
  const auto found = scope_.tensors.find(argument.text);
  if (argument.kind != Argument::Kind::tensor || found == scope_.tensors.end()) {
    reject("has an argument that should be a tensor");
  }
  return found->second;
}

Traced Call::tensor(std::string_view name) {
  return tensor_of(require(name));
}

TensorType Call::type(std::string_view name) {
  const auto meta = scope_.fx.tensors.find(require(name).text);
  if (meta == scope_.fx.tensors.end()) reject("takes a tensor that the file does not describe");
  return {meta->second, scope_.sizes};
}

std::vector<Traced> Call::tensors(std::string_view name) {
  const Argument& argument = require(name);
  if (argument.kind != Argument::Kind::list) return {tensor_of(argument)};
  if (argument.list.empty()) reject("has an empty list of tensors");
  std::vector<Traced> list;
  for (const Argument& element : argument.list) list.push_back(tensor_of(element));
  return list;
}

std::vector<std::optional<Traced>> Call::optional_tensors(std::string_view name) {
  std::vector<std::optional<Traced>> list;
  for (const Argument& element : require(name).list) {
    list.emplace_back();
    if (element.kind != Argument::Kind::none) list.back() = tensor_of(element);
  }
  return list;
}

void Call::depend_on(const Traced& x) {
  if (!x.batch) return;
  if (batch_ && (batch_->size != x.batch->size || batch_->run != x.batch->run)) reject_mixing();
  batch_ = x.batch;
}

Value Call::read(const Traced& x, const Shape& shape) {
  depend_on(x);
  const Value value = x.read(shape);
  return scope_.has_gradients || value.type().dtype != DType::f32 ? value : nn::detach(value);
}

Value Call::operand(const Traced& x) {
  const TensorType type = result();
  Dims sizes = x.sizes();
  // Broadcasting aligns the last axes.
  const int place = type.batch_axis.value_or(0) + x.rank() - static_cast<int>(type.sizes.size());
  if (type.batch_axis && type.sizes[*type.batch_axis] == 1 && place >= 0 && place < x.rank()) {
    sizes.erase(sizes.begin() + place);
  }
  return read(x, Shape(sizes));
}

Term Call::term(std::string_view name, std::optional<double> otherwise) {
  if (is_tensor(name)) return operand(name);
  const double given = number(name, otherwise);
  const bool is_integer = has(name) ? require(name).kind != Argument::Kind::real : true;
  if (is_integer && given == std::floor(given)) {
    if (std::abs(given) <= std::numeric_limits<std::int32_t>::max()) return whole_number(given);
    if (result().dtype == DType::i32) reject("computes with an integer of more than 32 bits");
  }
  // A mask may hold the lowest double, which must stay finite.
  constexpr double largest = std::numeric_limits<float>::max();
  return std::isfinite(given) ? std::clamp(given, -largest, largest) : given;
}

Value Call::value(std::string_view name) {
  const Term given = term(name);
  return given.is_number ? nn::full(graph(), {}, given) : given.value;
}

Value Call::weight(std::string_view name) {
  if (!has(name)) return {};
  const Traced x = tensor(name);
  if (x.batch) reject("has a {} that differs between examples", name);
  return whole(x);
}

Traced Call::finish(Traced given, std::size_t index) const {
  const TensorType type = result(index);
  if (elements_of(type.sizes) == 0) return {{}, type.sizes};
  given = given.reshaped(type.sizes);
  if (given.dtype() != type.dtype) {
    const Value converted = nn::cast(given.read(type.example_shape()), type.dtype);
    given = given.standing_for(converted, type.sizes).cloned();
  }
  // A view knows where the batch lies. Otherwise it lies as in the tensors that the rule has read.
  const std::optional<BatchAxis> source = given.batch ? given.batch : batch_;
  if (!type.batch_axis) {
    if (source) reject_mixing();
    return given;
  }
  const std::int64_t size = type.sizes[*type.batch_axis];
  if (source && source->size != size) reject_mixing();
  given.batch = {*type.batch_axis, size, source ? source->run : size};
  return given;
}

}  // namespace lockstep::models::pt2
