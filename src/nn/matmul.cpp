// Matrix products, and einsum, which arranges its operands for one.
#include <algorithm>
#include <cctype>
#include <map>
#include <string>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class MatMul final : public Builtin<kernels::MatMul> {
 public:
  MatMul(const kernels::MatMul& spec, std::string_view name) : Builtin(spec), name_(name) {}

  static Value of(Value a, Value b, const kernels::MatMul& spec, std::string_view name) {
    return a.graph().apply(std::make_shared<MatMul>(spec, name), {a, b})[0];
  }

  std::string describe() const override {
    if (!spec().transpose_a && !spec().transpose_b) return std::string(name_);
    return fmt::format("{} (transposed: {}, {})", name_, spec().transpose_a, spec().transpose_b);
  }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    const std::int64_t rows = inputs[0].shape[spec().transpose_a ? -1 : -2];
    const std::int64_t columns = inputs[1].shape[spec().transpose_b ? -2 : -1];
    return {inputs[0].with(inputs[0].shape.with(-2, rows).with(-1, columns))};
  }
  void backward(Backward& pass) const override {
    constexpr std::string_view name = "matmul backward";
    const auto [flip_a, flip_b] = spec();
    const Value a = pass.inputs[0];
    const Value b = pass.inputs[1];
    const Value dy = pass.output_gradients[0];
    pass.input_gradients = {
        flip_a ? of(b, dy, {flip_b, true}, name) : of(dy, b, {false, !flip_b}, name),
        flip_b ? of(dy, a, {true, flip_a}, name) : of(a, dy, {!flip_a, false}, name)};
  }

 private:
  std::string_view name_;
};

Shape stack_of(Value x) {
  return x.shape().slice(0, x.shape().rank() - 2);
}

/// An operand of einsum, with a letter for each axis.
struct Lettered {
  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  /// Those of its letters that `wanted` accepts, in its order.
  template <class Wanted>
  std::string those(Wanted wanted) const {
    std::string some = letters;
    std::erase_if(some, [&](char letter) { return !wanted(letter); });
    return some;
  }
  /// Removes an axis, by summing over it.
  void drop(char letter) {
    value = sum(value, static_cast<int>(letters.find(letter)));
    std::erase(letters, letter);
  }
  /// The value with its axes in this order. A letter that it lacks becomes an axis of size 1.
  Value arranged(std::string_view order) const {
    std::vector<int> axes;
    Shape shape;
    for (const char letter : order) {
      if (has(letter)) axes.push_back(static_cast<int>(letters.find(letter)));
      shape = shape.append(has(letter) ? value.shape()[axes.back()] : 1);
    }
    return view_as(permuted(value, axes), shape);
  }

  Value value;
  std::string letters;
};

/// The axes that "..." stands for get digits as their letters, counted from the last.
std::string without_ellipsis(std::string letters, std::size_t axes) {
  constexpr std::string_view digits = "76543210";
  const std::size_t place = letters.find("...");
  return place == std::string::npos ? letters : letters.replace(place, 3, digits.substr(8 - axes));
}

/// The result of an equation that names none: the letters that occur once, in alphabetical order.
std::string implied_result(const std::string& operands) {
  std::string letters = operands;
  std::erase_if(letters, [&](char letter) {
    return letter == ',' || std::ranges::count(operands, letter) > 1;
  });
  std::ranges::sort(letters);
  return operands.find("...") == std::string::npos ? letters : "..." + letters;
}

/// Reads an equation into the letters of both operands, and returns those of the result.
std::string parse(std::string_view equation, Lettered& a, Lettered& b) {
  std::string text(equation);
  std::erase(text, ' ');
  if (text.find("->") == std::string::npos) text += "->" + implied_result(text);
  const std::size_t comma = text.find(',');
  const std::size_t arrow = text.find("->");
  const auto refuse = [&](std::string_view why) {
    reject("einsum: \"{}\" {}. The operands are {} and {}.{}", equation, why,
           to_string(a.value.shape()), to_string(b.value.shape()), origins_of({a.value, b.value}));
  };
  if (comma > arrow || text.find_first_of("0123456789") != text.npos) {
    refuse("is not of the form \"ij,jk->ik\"");
  }
  a.letters = text.substr(0, comma);
  b.letters = text.substr(comma + 1, arrow - comma - 1);
  std::size_t most_unnamed = 0;
  for (Lettered* operand : {&a, &b}) {
    const auto rank = static_cast<std::size_t>(operand->value.shape().rank());
    const std::size_t named = without_ellipsis(operand->letters, 0).size();
    const std::size_t unnamed = rank - std::min(rank, named);
    operand->letters = without_ellipsis(operand->letters, unnamed);
    most_unnamed = std::max(most_unnamed, unnamed);
    if (operand->letters.size() != rank) {
      refuse("does not have a letter for each axis of an example, and none for the batch");
    }
  }
  std::string result = without_ellipsis(text.substr(arrow + 2), most_unnamed);
  for (const std::string& letters : {a.letters, b.letters, result}) {
    for (const char letter : letters) {
      if (std::isalnum(static_cast<unsigned char>(letter)) == 0) {
        refuse("is not of the form \"ij,jk->ik\"");
      }
      if (std::ranges::count(letters, letter) > 1) refuse("repeats a letter within one term");
      if (!a.has(letter) && !b.has(letter)) refuse("has a letter in its result alone");
    }
  }
  for (const char letter : a.those([&](char shared) { return b.has(shared); })) {
    const std::int64_t first = a.value.shape()[static_cast<int>(a.letters.find(letter))];
    const std::int64_t second = b.value.shape()[static_cast<int>(b.letters.find(letter))];
    if (first == second) continue;
    if (first != 1 && second != 1) refuse("names axes of different sizes alike");
    // An axis of size 1 broadcasts, as if it were not there.
    (first == 1 ? a : b).drop(letter);
  }
  return result;
}

}  // namespace

Value stacked_matmul(Value a, Value b, const kernels::MatMul& transposed) {
  if (!b.type().per_example && b.shape().rank() == 2 && !transposed.transpose_a &&
      has_kernel(a.graph(), kernels::Linear{})) {
    return times_weight(a, b, !transposed.transpose_b);
  }
  const std::optional<Shape> stack = broadcast_shapes(stack_of(a), stack_of(b));
  if (!stack) {
    reject("matmul: the leading axes of {} and {} do not fit each other{}", to_string(a.shape()),
           to_string(b.shape()), origins_of({a, b}));
  }
  const bool per_example = a.type().per_example || b.type().per_example;
  for (Value* x : {&a, &b}) {
    *x = broadcast(*x, stack->append(x->shape()[-2]).append(x->shape()[-1]), per_example);
  }
  return MatMul::of(a, b, transposed, "matmul");
}

Value matmul(Value a, Value b) {
  require_floats("matmul", a.type(), 1);
  require_floats("matmul", b.type(), 1);
  if (a.shape()[-1] != b.shape()[b.shape().rank() == 1 ? -1 : -2]) {
    reject("matmul: {} cannot multiply {}{}", to_string(a.shape()), to_string(b.shape()),
           origins_of({a, b}));
  }
  if (b.shape().rank() == 1) return squeeze(matmul(a, unsqueeze(b, -1)), -1);
  if (a.shape().rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  return stacked_matmul(a, b, {});
}

Value einsum(std::string_view equation, Value a, Value b) {
  Lettered left{cast(a, DType::f32)};
  Lettered right{cast(b, DType::f32)};
  const Lettered result{.letters = parse(equation, left, right)};
  // A weight goes to the right, where one product serves the whole batch.
  if (!left.value.type().per_example) std::swap(left, right);
  for (const char letter : left.those([&](char x) { return !right.has(x) && !result.has(x); })) {
    left.drop(letter);
  }
  for (const char letter : right.those([&](char x) { return !left.has(x) && !result.has(x); })) {
    right.drop(letter);
  }
  const std::string summed = left.those([&](char x) { return !result.has(x); });
  if (summed.empty()) return left.arranged(result.letters) * right.arranged(result.letters);

  const std::string stacked = left.those([&](char x) { return right.has(x) && result.has(x); });
  const std::string rows = left.those([&](char x) { return !right.has(x); });
  const std::string columns = right.those([&](char x) { return !left.has(x); });
  const auto sizes_of = [&](const std::string& letters) {
    Shape sizes;
    for (const char letter : letters) {
      const Lettered& operand = left.has(letter) ? left : right;
      sizes = sizes.append(operand.value.shape()[static_cast<int>(operand.letters.find(letter))]);
    }
    return sizes;
  };
  const auto matrices = [&](const Lettered& x, const std::string& down, const std::string& across) {
    return view_as(
        x.arranged(stacked + down + across),
        sizes_of(stacked).append(sizes_of(down).elements()).append(sizes_of(across).elements()));
  };
  // An operand that already lies transposed is multiplied as it is.
  const kernels::MatMul flip{!stacked.empty() && !rows.empty() && left.letters.ends_with(rows),
                             right.letters.ends_with(summed)};
  const Value first =
      flip.transpose_a ? matrices(left, summed, rows) : matrices(left, rows, summed);
  const Value second =
      flip.transpose_b ? matrices(right, columns, summed) : matrices(right, summed, columns);
  const std::string letters = stacked + rows + columns;
  const Lettered product{view_as(stacked_matmul(first, second, flip), sizes_of(letters)), letters};
  return product.arranged(result.letters);
}

}  // namespace lockstep::nn
