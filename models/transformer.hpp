// What the built-in language models share: their inputs, their attention and their activations.
#pragma once

#include <string>
#include <vector>

#include <lockstep/models/models.hpp>
#include <lockstep/nn/sequence.hpp>

namespace lockstep::models {

Value activate(Activation activation, Value x);

/// One row of tokens, in any of the three forms that `GptOptions` describes.
class TokenRow {
 public:
  /// Declares the inputs of a model that has `layers` attentions, each of which takes keys of
  /// `key_width`.
  TokenRow(Graph& graph, const GptOptions& options, std::int64_t context, std::int64_t layers,
           std::int64_t key_width);

  Value ids() const { return ids_; }
  /// No value stands for 0, 1, 2 and so on.
  Value positions() const { return positions_; }
  /// Every position is below this.
  std::int64_t span() const { return span_; }

  /// The causal self-attention of the next layer.
  Value attend(const std::string& name, Value queries, Value keys, Value values,
               std::int64_t heads);
  /// The same for all three side by side.
  Value attend(const std::string& name, Value qkv, std::int64_t heads);
  /// Adds the outputs and the loss.
  void finish(Value logits) const;

 private:
  GptOptions options_;
  std::int64_t span_;
  Value ids_;
  Value positions_;
  /// For packed examples, the index at which each token's example begins.
  Value starts_;
  /// With a cache: its contents, which keys each token sees, and what the layers add to it.
  Value cache_;
  Value visible_;
  std::vector<Value> added_;
};

}  // namespace lockstep::models
