// Both sorts count, and rows are kept in buckets by their room, so the time is linear in the
// sequences and logarithmic only in the context.
#include "data/text/packing.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace lockstep::data {
namespace {

/// A stable counting sort by keys below `keys`. It returns where each key starts, and the end.
template <class KeyOf>
std::vector<std::int64_t> sort_by_key(std::vector<TokenSequence>& sequences, std::int64_t keys,
                                      const KeyOf& key_of) {
  std::vector<std::int64_t> bounds(keys + 1);
  for (std::size_t i = 0; i < sequences.size(); ++i) ++bounds[key_of(i)];
  std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
  std::vector<TokenSequence> sorted(sequences.size());
  for (std::size_t i = sequences.size(); i-- > 0;) sorted[--bounds[key_of(i)]] = sequences[i];
  sequences = std::move(sorted);
  return bounds;
}

}  // namespace

PackedRows one_in_each_row(std::vector<TokenSequence> sequences) {
  std::vector<std::int64_t> bounds(sequences.size() + 1);
  std::iota(bounds.begin(), bounds.end(), 0);
  return {std::move(sequences), std::move(bounds)};
}

PackedRows pack_rows(std::vector<TokenSequence> sequences, std::int64_t context,
                     const Heartbeat& heartbeat) {
  std::int32_t longest = 0;
  for (const TokenSequence& sequence : sequences) longest = std::max(longest, sequence.inputs);
  sort_by_key(sequences, longest, [&](std::size_t i) { return longest - sequences[i].inputs; });

  std::vector<std::int64_t> row_of(sequences.size());
  std::int64_t rows = 0;
  std::map<std::int64_t, std::vector<std::int64_t>> rows_by_room;
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    std::int64_t room = context;
    if (const auto best = rows_by_room.lower_bound(sequences[i].inputs);
        best == rows_by_room.end()) {
      row_of[i] = rows++;
    } else {
      room = best->first;
      row_of[i] = best->second.back();
      best->second.pop_back();
      if (best->second.empty()) rows_by_room.erase(best);
    }
    room -= sequences[i].inputs;
    if (room >= sequences.back().inputs) rows_by_room[room].push_back(row_of[i]);
    if (i % 4096 == 0) heartbeat();
  }
  std::vector<std::int64_t> bounds =
      sort_by_key(sequences, rows, [&](std::size_t i) { return row_of[i]; });
  return {std::move(sequences), std::move(bounds)};
}

}  // namespace lockstep::data
