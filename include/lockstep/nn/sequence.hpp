// Layers and operations on sequences of tokens.
#pragma once

#include <cstdint>
#include <string_view>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>

namespace lockstep::nn {

/// Multi-head self-attention. Each row of `qkv` [tokens, 3 * width] holds a token's queries, keys
/// and values; the result is [tokens, width]. If causal, a token attends to no later one.
LOCKSTEP_API Value attention(Value qkv, std::int64_t heads, bool causal);

}  // namespace lockstep::nn
