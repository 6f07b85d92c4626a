// Lays sequences of tokens out in rows of one length.
#pragma once

#include <cstdint>
#include <vector>

#include "data/distributed.hpp"

namespace lockstep::data {

/// An example, or a piece of a long one. Its labels are the tokens one place after its inputs.
struct TokenSequence {
  /// The position of its first input in the corpus.
  std::int64_t first = 0;
  std::int32_t inputs = 0;
  /// How many labels at its start do not count.
  std::int32_t masked = 0;
};

struct PackedRows {
  std::vector<TokenSequence> sequences;
  /// Row `i` has the sequences from `bounds[i]` up to `bounds[i + 1]`.
  std::vector<std::int64_t> bounds;
};

PackedRows one_in_each_row(std::vector<TokenSequence> sequences);

/// Packs by best fit decreasing: from the longest sequence down, each goes to the fullest row that
/// has room. None may be empty, or longer than the context.
PackedRows pack_rows(std::vector<TokenSequence> sequences, std::int64_t context,
                     const Heartbeat& heartbeat);

}  // namespace lockstep::data
