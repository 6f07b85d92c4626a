// Attention. The fused kernel serves self-attention whose masks are booleans that all heads share,
// and never stores the scores. All else is a composition, which stores them.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class Attention final : public Builtin<kernels::Attention> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    const auto& [heads, causal, group, documents, dropout, mask] = spec();
    std::string settings = fmt::format("{} heads", heads);
    if (group > 1) settings += fmt::format(" in groups of {}", group);
    if (dropout.probability > 0) {
      settings += fmt::format(", dropout {}, key {:x}", dropout.probability, dropout.purpose.id);
    }
    return fmt::format("{}{}attention{} ({})", causal ? "causal " : "", mask ? "masked " : "",
                       documents ? " within documents" : "", settings);
  }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    const ValueType& qkv = inputs[0];
    const std::int64_t width = qkv.shape[1] / (spec().group + 2) * spec().group;
    return {qkv.with({qkv.shape[0], width}), qkv.with({spec().heads, qkv.shape[0]})};
  }

  void backward(Backward& pass) const override {
    const Value qkv = pass.inputs[0];
    std::vector inputs{pass.output_gradients[0], qkv, pass.outputs[0], pass.outputs[1]};
    inputs.insert(inputs.end(), pass.inputs.begin() + 1, pass.inputs.end());
    pass.input_gradients[0] =
        call({"attention backward", kernels::AttentionBackward{spec()}, inputs, {qkv.type()}})[0];
  }
};

void check_sequences(std::string_view name, Value queries, Value keys, Value values,
                     std::int64_t heads) {
  for (const Value x : {queries, keys, values}) {
    require_floats(name, x.type());
    if (x.shape().rank() == 2) continue;
    reject("{}: expected [tokens, width], found {}{}", name, to_string(x.shape()), origins_of({x}));
  }
  const std::int64_t width = queries.shape()[1];
  if (heads < 1 || width % heads != 0) {
    reject("{}: {} heads do not divide a width of {}{}", name, heads, width, origins_of({queries}));
  }
  const std::int64_t depth = width / heads;
  if (keys.shape()[1] % depth != 0 || width % keys.shape()[1] != 0) {
    reject(
        "{}: the queries {} have {} heads of {}, so the keys {} need a number of such heads that "
        "divides {}{}",
        name, to_string(queries.shape()), heads, depth, to_string(keys.shape()), heads,
        origins_of({queries, keys}));
  }
  const std::int64_t key_heads = keys.shape()[1] / depth;
  if (values.shape()[0] != keys.shape()[0] || values.shape()[1] % key_heads != 0) {
    reject("{}: the values {} need the {} tokens and the {} heads of the keys {}{}", name,
           to_string(values.shape()), keys.shape()[0], key_heads, to_string(keys.shape()),
           origins_of({values, keys}));
  }
}

/// Applies the masks to the scores [heads, queries, keys]. What is hidden becomes minus infinity.
Value masked_scores(std::string_view name, Value scores, const AttentionOptions& options) {
  const Shape shape = scores.shape();
  const auto require = [&](bool fits, Value mask, std::string_view expected) {
    if (fits) return;
    reject("{}: the scores [heads, queries, keys] are {}. Expected {}, found {}{}", name,
           to_string(shape), expected, to_string(mask.type()), origins_of({mask}));
  };
  const auto keep = [&](Value allowed) {
    scores = where(allowed, scores, -std::numeric_limits<float>::infinity());
  };
  if (const Value mask = options.mask) {
    const DType dtype = mask.type().dtype;
    require(dtype != DType::i32 && broadcast_shapes(mask.shape(), shape) == shape, mask,
            "a mask of booleans or floats that broadcasts to them");
    if (dtype == DType::u8) {
      keep(mask);
    } else {
      scores += mask;
    }
  }
  if (const Value padding = options.key_padding) {
    require(padding.type().dtype == DType::u8 && padding.shape() == Shape{shape[2]}, padding,
            "a boolean for each key as the padding");
    keep(~padding);
  }
  if (const Value documents = options.documents) {
    require(shape[1] == shape[2] && documents.shape() == Shape{shape[2]}, documents,
            "as many queries as keys, and a document for each");
    keep(unsqueeze(documents, 1) == documents);
  }
  if (options.causal) {
    keep(unsqueeze(arange(scores.graph(), shape[1]), 1) >= arange(scores.graph(), shape[2]));
  }
  return scores;
}

/// Turns [tokens, heads * depth] into [heads, tokens, depth].
Value by_head(Value x, std::int64_t heads) {
  return transpose(reshape(x, {x.shape()[0], heads, -1}), 0, 1);
}

Value composed_attention(std::string_view name, Value queries, Value keys, Value values,
                         const AttentionOptions& options) {
  const std::int64_t tokens = queries.shape()[0];
  const std::int64_t depth = queries.shape()[1] / options.heads;
  const std::int64_t key_heads = keys.shape()[1] / depth;
  // The heads of a group are more rows of one product, so keys and values need no repeating.
  const auto product = [&](Value rows, Value other, bool transposed) {
    const Value grouped = reshape(rows, {key_heads, -1, rows.shape()[2]});
    return reshape(stacked_matmul(grouped, by_head(other, key_heads), {.transpose_b = transposed}),
                   {options.heads, tokens, -1});
  };
  queries *= options.scale.value_or(1 / std::sqrt(static_cast<float>(depth)));
  const Value scores =
      masked_scores(name, product(by_head(queries, options.heads), keys, true), options);

  // This is a softmax in which a row that is all hidden has weights of 0.
  const Value largest = amax(detach(scores), -1, keepdim);
  Value weights = exp(scores - where(isfinite(largest), largest, 0));
  const Value total = sum(weights, -1, keepdim);
  if (options.dropout != 0) weights = dropout(name, weights, options.dropout);
  const Value mixed = product(weights, values, false) / where(total == 0, 1, total);
  return reshape(transpose(mixed, 0, 1), {tokens, -1});
}

/// Repeats each head of [tokens, heads * depth] until a row has the width.
Value with_repeated_heads(Value x, std::int64_t depth, std::int64_t width) {
  if (x.shape()[1] == width) return x;
  const Value heads = reshape(x, {x.shape()[0], -1, 1, depth});
  return reshape(expand(heads, heads.shape().with(2, width / x.shape()[1])), {-1, width});
}

bool undoes(const kernels::Permute& later, const kernels::Permute& earlier) {
  if (later.axes.size() != earlier.axes.size()) return false;
  for (int axis = 0; axis < later.shape.rank(); ++axis) {
    const bool fits = later.shape[axis] == earlier.shape[earlier.axes[axis]];
    if (!fits || earlier.axes[later.axes[axis]] != axis) return false;
  }
  return true;
}

/// The value whose rows have `x` as this third, if there is one. It looks through reshapes and
/// through permutations that cancel, as models split rows into heads and callers join them again.
std::optional<ValueId> whole_behind(Value x, std::size_t third) {
  const Program& program = GraphInternals::program_of(x.graph());
  const std::int64_t width = x.shape()[1];
  ValueId id = GraphInternals::id_of(x.graph(), x);
  std::vector<kernels::Permute> pending;
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    if (std::ranges::count(node->outputs, id) == 0) continue;
    const Operation& operation = *node->operation;
    if (const auto permute = spec_of<kernels::Permute>(operation)) {
      if (!pending.empty() && undoes(pending.back(), *permute)) {
        pending.pop_back();
      } else {
        pending.push_back(*permute);
      }
    } else if (!operation.traits().view || dynamic_cast<const Detach*>(&operation) != nullptr) {
      const auto slice = spec_of<kernels::Slice>(operation);
      const bool is_third = slice ? slice->begin == static_cast<std::int64_t>(third) * width
                                  : spec_of<kernels::Split>(operation) &&
                                        node->outputs.size() == 3 && node->outputs[third] == id;
      const bool fits =
          is_third && pending.empty() && program.types[id] == x.type() &&
          program.types[node->inputs[0]] == x.type().with(x.shape().with(1, 3 * width));
      return fits ? std::optional(node->inputs[0]) : std::nullopt;
    }
    id = node->inputs[0];
  }
  return std::nullopt;
}

/// The three side by side. That takes no copy if they were cut from one value.
Value packed(Value queries, Value keys, Value values) {
  const std::optional<ValueId> whole = whole_behind(queries, 0);
  if (whole && whole_behind(keys, 1) == whole && whole_behind(values, 2) == whole) {
    return GraphInternals::value(queries.graph(), *whole);
  }
  return concatenate({queries, keys, values}, 1);
}

/// Whether the fused kernel's contract covers these arguments.
bool suits_kernel(Value queries, Value keys, Value values, const AttentionOptions& options) {
  const std::int64_t tokens = queries.shape()[0];
  const Shape scores{1, tokens, tokens};
  const auto fits = [&](Value mask) {
    return mask.type().dtype == DType::u8 && broadcast_shapes(mask.shape(), scores) == scores;
  };
  const Value padding = options.key_padding;
  return (!options.mask || fits(options.mask)) &&
         (!padding || (fits(padding) && padding.shape() == Shape{tokens})) &&
         queries.type().per_example && keys.shape()[0] == tokens &&
         keys.shape() == values.shape() &&
         (!options.documents || options.documents.type() == ValueType{DType::i32, {tokens}});
}

/// The mask and the padding as one array [keys, queries], or [keys, 1] if all queries have the
/// same.
Value mask_for_kernel(const AttentionOptions& options, std::int64_t tokens) {
  Value allowed = options.mask;
  if (options.key_padding)
    allowed = allowed ? allowed & ~options.key_padding : ~options.key_padding;
  const std::int64_t queries = allowed.shape().rank() < 2 ? 1 : allowed.shape()[-2];
  return transpose(reshape(expand(allowed, {1, queries, tokens}), {queries, tokens}), 0, 1);
}

}  // namespace

Value attention(Value qkv, std::int64_t heads, bool causal) {
  require_floats("attention", qkv.type());
  const Shape shape = qkv.shape();
  if (!qkv.type().per_example || shape.rank() != 2 || shape[1] % 3 != 0) {
    reject("attention: expected [tokens, 3 * width], found {}{}", to_string(shape),
           origins_of({qkv}));
  }
  if (heads < 1 || shape[1] / 3 % heads != 0) {
    reject("attention: {} heads do not divide a width of {}{}", heads, shape[1] / 3,
           origins_of({qkv}));
  }
  const kernels::Attention spec{heads, causal};
  if (has_kernel(qkv.graph(), spec)) return record<Attention>(spec, {qkv});
  const std::vector<Value> parts = chunk(qkv, 3, 1);
  return composed_attention("attention", parts[0], parts[1], parts[2], {heads, causal});
}

Value attention(std::string_view name, Value queries, Value keys, Value values,
                const AttentionOptions& options) {
  check_sequences(name, queries, keys, values, options.heads);
  Graph& graph = queries.graph();
  if (!suits_kernel(queries, keys, values, options)) {
    return composed_attention(name, queries, keys, values, options);
  }
  const std::int64_t width = queries.shape()[1];
  const std::int64_t depth = width / options.heads;
  kernels::Attention spec{options.heads,
                          options.causal,
                          width / keys.shape()[1],
                          static_cast<bool>(options.documents),
                          dropout_spec(name, queries, options.dropout),
                          options.mask || options.key_padding};
  if (!has_kernel(graph, spec)) {
    spec.group = 1;
    if (!has_kernel(graph, spec)) return composed_attention(name, queries, keys, values, options);
    keys = with_repeated_heads(keys, depth, width);
    values = with_repeated_heads(values, depth, width);
  }
  // The kernel divides the scores by the root of the depth.
  const float factor = options.scale ? *options.scale * std::sqrt(static_cast<float>(depth)) : 1;
  if (std::abs(factor - 1) > std::numeric_limits<float>::epsilon()) queries *= factor;
  std::vector inputs{packed(queries, keys, values)};
  if (options.documents) inputs.push_back(options.documents);
  if (spec.mask) inputs.push_back(mask_for_kernel(options, queries.shape()[0]));
  if (spec.dropout.probability > 0)
    std::ranges::copy(random_keys(graph), std::back_inserter(inputs));
  return record<Attention>(spec, inputs);
}

}  // namespace lockstep::nn
