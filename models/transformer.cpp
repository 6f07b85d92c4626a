#include "models/transformer.hpp"

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"

namespace lockstep::models {

Value activate(Activation activation, Value x) {
  switch (activation) {
    case Activation::gelu_tanh:
      return nn::gelu_tanh(x);
    case Activation::gelu:
      return nn::gelu(x);
    case Activation::silu:
      return nn::silu(x);
    case Activation::relu:
      break;
  }
  return nn::relu(x);
}

TokenRow::TokenRow(Graph& graph, const GptOptions& options, std::int64_t context,
                   std::int64_t layers, std::int64_t key_width)
    : options_(options) {
  const std::int64_t tokens = options.tokens > 0 ? options.tokens : context;
  span_ = options.cache > 0 ? options.cache : tokens;
  if (span_ > context)
    reject("an example has {} tokens, and the model {} positions", span_, context);
  if (options.packed && options.cache > 0) reject("packed examples cannot have a cache");
  ids_ = graph.input("input", {tokens}, DType::i32);
  if (!options.packed && options.cache == 0) return;
  positions_ = graph.input("positions", {tokens}, DType::i32);
  if (options.packed) {
    starts_ = nn::arange(graph, tokens) - positions_;
    return;
  }
  cache_ = graph.input("cache", {layers, options.cache, 2 * key_width});
  const Value own = nn::arange(graph, tokens);
  const Value earlier = nn::arange(graph, options.cache) < nn::slice(positions_, 0, {0, 1});
  visible_ = nn::concatenate({nn::expand(earlier, {tokens, options.cache}),
                              nn::expand_batch(nn::unsqueeze(own, 1) >= own)},
                             1);
}

Value TokenRow::attend(const std::string& name, Value queries, Value keys, Value values,
                       std::int64_t heads) {
  if (!cache_) {
    return nn::attention(name, queries, keys, values,
                         {.heads = heads,
                          .causal = true,
                          .dropout = options_.attention_dropout,
                          .documents = starts_});
  }
  const std::vector<Value> earlier = nn::chunk(nn::select(cache_, 0, std::ssize(added_)), 2, 1);
  added_.push_back(nn::concatenate({keys, values}, 1));
  return nn::attention(name, queries, nn::concatenate({earlier[0], keys}, 0),
                       nn::concatenate({earlier[1], values}, 0),
                       {.heads = heads, .mask = visible_});
}

Value TokenRow::attend(const std::string& name, Value qkv, std::int64_t heads) {
  if (!positions_ && options_.attention_dropout == 0) return nn::attention(qkv, heads, true);
  const std::vector<Value> parts = nn::chunk(qkv, 3, 1);
  return attend(name, parts[0], parts[1], parts[2], heads);
}

void TokenRow::finish(Value logits) const {
  if (cache_) logits.graph().output("cache", nn::stack(added_, 0));
  add_objective(logits, {.label_smoothing = options_.label_smoothing});
}

}  // namespace lockstep::models
