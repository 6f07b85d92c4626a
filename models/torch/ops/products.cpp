// Linear layers and other matrix products.
#include <algorithm>
#include <cctype>
#include <utility>

#include <lockstep/nn/layers.hpp>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

/// Whether the rows of its matrices lie across memory, as after transpose(-2, -1).
bool lies_transposed(const Traced& x) {
  return x.rank() >= 2 && x.view().innermost_stride() > x.moved(-1, -2).view().innermost_stride();
}

/// a @ b + bias. The bias is a row, or no value.
Value product(Call& call, const Traced& a, const Traced& b, Value bias = {}) {
  a.along(-1);
  const bool transposed = lies_transposed(b);
  const Traced stored = transposed ? b.moved(-1, -2) : b;
  if (b.rank() == 2 && !b.batch)
    return linear(call.example(a), call.whole(stored), bias, !transposed);

  Value result;
  const auto stack_of = [](const Traced& x) {
    return Dims(x.sizes().begin(), x.sizes().end() - 2);
  };
  if (transposed && a.rank() >= 2 && stack_of(a) == stack_of(b)) {
    const auto matrices = [&](const Traced& x) {
      return call.read(x, {elements_of(stack_of(x)), x.size(-2), x.size(-1)});
    };
    result = einsum("smk,snk->smn", matrices(a), matrices(stored));
  } else {
    result = matmul(call.whole(a), call.whole(b));
  }
  return bias ? result + bias : result;
}

Value add_product(Call& call, std::string_view first, std::string_view second) {
  const Traced a = call.tensor(first);
  const Traced b = call.tensor(second);
  const Traced added = call.tensor();
  const double beta = call.number("beta", 1);
  const double alpha = call.number("alpha", 1);
  if (alpha == 1 && beta == 1 && b.rank() == 2 && !added.batch &&
      added.sizes() == Dims{b.size(-1)}) {
    return product(call, a, b, call.whole(added));
  }
  const Value scaled = reshape(product(call, a, b), call.result().example_shape()) * alpha;
  // With a beta of 0, even a NaN is left out.
  return beta == 0 ? scaled : scaled + beta * call.operand(added);
}

/// An operand of einsum, without the axes of size 1, which broadcast or are the batch.
struct Lettered {
  Value value;
  std::string letters;
};

class Einsum {
 public:
  Einsum(Call& call, std::string equation, const std::vector<Traced>& tensors) {
    std::erase(equation, ' ');
    const std::size_t arrow = equation.find("->");
    std::string inputs = equation.substr(0, arrow) + ",";
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (std::isalpha(letter) == 0) continue;
      const auto uses = std::ranges::count(inputs, letter);
      if (uses == 0) spare_ += letter;
      if (uses == 1) result_ += letter;
    }
    std::optional<char> batch;
    for (const Traced& x : tensors) {
      const std::string letters = spelled_out(inputs.substr(0, inputs.find(',')), x.rank());
      inputs.erase(0, inputs.find(',') + 1);
      if (x.batch &&
          std::exchange(batch, letters[x.batch->axis]).value_or(letters[x.batch->axis]) !=
              letters[x.batch->axis]) {
        reject_mixing();
      }
      add_operand(call, x, letters);
    }
    const auto rank = static_cast<int>(call.result().sizes.size());
    result_ = spelled_out(arrow == std::string::npos ? "..." + result_ : equation.substr(arrow + 2),
                          rank);
  }

  /// Multiplies from the left, and sums over each letter as soon as nothing later has it.
  Value record() const {
    Lettered left = operands_[0];
    for (std::size_t next = 1; next < std::max<std::size_t>(operands_.size(), 2); ++next) {
      const Lettered right =
          next < operands_.size() ? operands_[next] : Lettered{full(left.value.graph(), {}, 1.0F)};
      std::string wanted = result_;
      for (std::size_t later = next + 1; later < operands_.size(); ++later) {
        wanted += operands_[later].letters;
      }
      std::string kept;
      for (const char letter : wanted) {
        const auto has = [=](const std::string& text) {
          return std::ranges::count(text, letter) > 0;
        };
        if (has(left.letters + right.letters) && !has(kept)) kept += letter;
      }
      left = {einsum(left.letters + "," + right.letters + "->" + kept, left.value, right.value),
              kept};
    }
    return left.value;
  }

 private:
  /// Puts letters in place of "...". They are aligned at its end, as broadcasting is.
  std::string spelled_out(std::string letters, int rank) const {
    if (const std::size_t dots = letters.find("..."); dots != std::string::npos) {
      const std::size_t count = std::min<std::size_t>(rank + 3 - letters.size(), spare_.size());
      letters.replace(dots, 3, spare_.substr(spare_.size() - count));
    }
    if (std::ssize(letters) != rank) reject("has an equation that does not fit its tensors");
    return letters;
  }

  void add_operand(Call& call, const Traced& x, const std::string& letters) {
    Shape shape;
    std::string kept;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.size(axis) == 1) continue;
      shape = shape.append(x.size(axis));
      kept += letters[axis];
    }
    operands_.push_back({call.read(x, shape), kept});
  }

  std::string spare_;
  std::string result_;
  std::vector<Lettered> operands_;
};

Value tensordot(Call& call) {
  const Traced a = call.tensor();
  const Traced b = call.tensor("other");
  std::string left = std::string("abcdefghijklm").substr(0, a.rank());
  std::string right = std::string("nopqrstuvwxyz").substr(0, b.rank());
  std::string result = left + right;
  const Dims others = call.integers("dims_other");
  for (std::size_t index = 0; const std::int64_t dim : call.integers("dims_self")) {
    char& letter = right.at(b.wrap(others.at(index++)));
    std::erase(result, letter);
    letter = left.at(a.wrap(dim));
    std::erase(result, letter);
  }
  return Einsum(call, left + "," + right + "->" + result, {a, b}).record();
}

Value bilinear(Call& call) {
  const std::vector operands{call.tensor("input1"), call.tensor("weight"), call.tensor("input2")};
  const Value y = Einsum(call, "...i,oij,...j->...o", operands).record();
  const Value shaped = reshape(y, call.result().example_shape());
  return call.has("bias") ? shaped + call.weight("bias") : shaped;
}

Value cross(Call& call) {
  const int axis = call.tensor().example_axis(call.integer("dim", -1));
  const Value a = call.operand();
  const Value b = call.operand("other");
  return roll(a * roll(b, -1, axis) - roll(a, -1, axis) * b, -1, axis);
}

void add_product_of(Rules& rules, std::string_view names, const char* second) {
  add(rules, names, [=](Call& call) { return product(call, call.tensor(), call.tensor(second)); });
}

}  // namespace

void add_product_rules(Rules& rules) {
  add(rules, "linear", [](Call& call) {
    const Traced weight = call.tensor("weight");
    const Traced x = call.tensor();
    if (weight.rank() != 2 || weight.batch)
      return product(call, x, weight.moved(-1, 0), call.weight("bias"));
    x.along(-1);
    return linear(call.example(x), call.whole(weight), call.weight("bias"));
  });
  add_product_of(rules, "matmul linalg_matmul", "other");
  add_product_of(rules, "mm bmm", "mat2");
  add_product_of(rules, "mv", "vec");
  add_product_of(rules, "dot", "tensor");
  add(rules, "addmm", [](Call& call) { return add_product(call, "mat1", "mat2"); });
  add(rules, "addmv", [](Call& call) { return add_product(call, "mat", "vec"); });
  add(rules, "baddbmm", [](Call& call) { return add_product(call, "batch1", "batch2"); });
  add(rules, "outer", [](Call& call) {
    return unsqueeze(call.whole(call.tensor()), 1) * call.whole(call.tensor("vec2"));
  });
  add(rules, "einsum", [](Call& call) {
    call.ignore({"path"});
    return Einsum(call, call.text("equation"), call.tensors("tensors")).record();
  });
  add(rules, "tensordot", tensordot);
  add(rules, "bilinear", bilinear);
  add(rules, "linalg_cross", cross);
}

}  // namespace lockstep::models::pt2
