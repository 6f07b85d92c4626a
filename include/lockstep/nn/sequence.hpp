// Layers and operations on sequences of tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>

namespace lockstep::nn {

/// Multi-head self-attention. Each row of `qkv` [tokens, 3 * width] holds a token's queries, keys
/// and values; the result is [tokens, width]. If causal, a token attends to no later one.
LOCKSTEP_API Value attention(Value qkv, std::int64_t heads, bool causal);

struct AttentionOptions {
  /// The heads of the queries. Keys and values may have fewer, each of which then serves a group of
  /// neighbouring heads. Their count follows from the width of the keys.
  std::int64_t heads = 1;
  /// Query `i` attends to no key after key `i`.
  bool causal = false;
  /// The factor of the scores. The default is 1 / sqrt(the width of a head).
  std::optional<float> scale;
  /// In training, the probability with which each attention weight is dropped.
  float dropout = 0;
  /// Booleans that are true where a query may attend to a key, or floats that are added to the
  /// scores. It broadcasts to [heads, queries, keys].
  Value mask;
  /// Booleans [keys] that are true where a key is padding, to which no query attends.
  Value key_padding;
  /// A number for each token. A token attends only to those that have its number.
  Value documents;
};

/// Scaled dot-product attention. Each argument is [tokens, width], with its heads side by side in a
/// row, and so is the result. Keys and values may be those of another sequence. A query that may
/// attend to no key gives zeros. The name keys the dropout, so give each attention its own.
LOCKSTEP_API Value attention(std::string_view name, Value queries, Value keys, Value values,
                             const AttentionOptions& options);

struct RotaryOptions {
  /// The width of one head. With 0, a row is one head.
  std::int64_t head_width = 0;
  double base = 10000;
  /// Whether neighbours form the pairs, as in GPT-J, and not the halves of a head, as in Llama.
  bool interleaved = false;
  /// Each token's position, as i32 [tokens]. The default is 0, 1, 2 and so on.
  Value positions;
  /// Every position is below this. With 0, it is the number of tokens.
  std::int64_t context = 0;
  /// The angle by which each pair turns from one position to the next, in place of what `base`
  /// gives. Models scale these to lengthen their context.
  std::vector<double> frequencies = {};
  /// Multiplies the result.
  double scale = 1;
};

/// Rotates pair `i` of each head of `x` [..., tokens, width] by the token's position times
/// base^(-2 i / head_width).
LOCKSTEP_API Value rotary_embedding(Value x, const RotaryOptions& options = {});

/// The same for the queries and keys of many layers, which then share one table of angles.
class LOCKSTEP_API RotaryEmbedding {
 public:
  /// The options must give the width of a head.
  RotaryEmbedding(Graph& graph, std::int64_t tokens, const RotaryOptions& options);
  Value operator()(Value x) const;

 private:
  std::int64_t head_width_;
  bool interleaved_;
  /// The factors of each element, and of the other one of its pair.
  Value cosines_;
  Value sines_;
};

struct RecurrentOptions {
  /// The size of the hidden state.
  std::int64_t units = 0;
  std::int64_t layers = 1;
  bool bidirectional = false;
  bool bias = true;
  /// The dropout probability of the output of each layer but the last.
  float dropout = 0;
  /// The initial state, [layers * directions, units]. The default is zeros. A GRU has no cell.
  Value hidden;
  Value cell;
  /// The i32 number of steps that are not padding. As with pack_padded_sequence, the padding leaves
  /// the state as it is, and its outputs are zeros.
  Value length;
};

struct RecurrentResult {
  /// The last layer's hidden state at each step: [steps, directions * units].
  Value output;
  /// The final state, [layers * directions, units].
  Value hidden;
  Value cell;
};

/// As torch.nn.LSTM and torch.nn.GRU, over `x` [steps, width]. A layer called "rnn" owns
/// "rnn.weight_ih_l0", "rnn.bias_hh_l0_reverse" and so on.
LOCKSTEP_API RecurrentResult lstm(std::string_view name, Value x, const RecurrentOptions& options);
LOCKSTEP_API RecurrentResult gru(std::string_view name, Value x, const RecurrentOptions& options);

/// The same with given weights. For each direction of each layer they are weight_ih and weight_hh,
/// and then bias_ih and bias_hh if there is a bias. The name only keys the dropout.
LOCKSTEP_API RecurrentResult lstm(std::string_view name, Value x, const std::vector<Value>& weights,
                                  const RecurrentOptions& options);
LOCKSTEP_API RecurrentResult gru(std::string_view name, Value x, const std::vector<Value>& weights,
                                 const RecurrentOptions& options);

}  // namespace lockstep::nn
