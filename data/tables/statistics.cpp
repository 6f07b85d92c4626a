// Column statistics that can be merged, so that ranks can share a scan.
#include <algorithm>
#include <cmath>

#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

constexpr std::size_t most_smallest = 256;
/// Row numbers repeat only where a few rows were copied.
constexpr std::int64_t most_repeats = 16;

void merge_counts(ValueCounts& into, const ValueCounts& more, Location start, std::size_t most) {
  for (const auto& [name, seen] : more) {
    count_value(into, name, {{start.file, start.line + seen.first.line}, seen.count, seen.held_out},
                most);
  }
}

void pack_counts(const ValueCounts& names, Packer& to) {
  to.put(names.size());
  for (const auto& [name, occurrences] : names) to.put(name).put(occurrences);
}

ValueCounts unpack_counts(Unpacker& from) {
  ValueCounts names;
  for (auto left = from.get<std::size_t>(); left > 0; --left) {
    const std::string name(from.text());
    names[name] = from.get<Occurrences>();
  }
  return names;
}

}  // namespace

void count_value(ValueCounts& names, std::string_view name, const Occurrences& more,
                 std::size_t most) {
  if (const auto known = names.find(name); known != names.end()) {
    Occurrences& seen = known->second;
    seen = {std::min(seen.first, more.first), seen.count + more.count,
            seen.held_out + more.held_out};
  } else if (names.size() < most) {
    names.emplace(name, more);
  }
}

std::vector<std::string> keys_of(const ValueCounts& names) {
  std::vector<std::string> keys;
  for (const auto& [name, occurrences] : names) keys.push_back(name);
  return keys;
}

ValueCounts merge_variants(const ValueCounts& names) {
  std::vector<std::string> by_count = keys_of(names);
  std::ranges::stable_sort(by_count, std::greater(),
                           [&](const std::string& name) { return names.at(name).in_training(); });
  const CategoryIndex variants(by_count);
  ValueCounts merged;
  for (const auto& [name, occurrences] : names) {
    count_value(merged, by_count[variants.find(name).value()], occurrences, names.size());
  }
  return merged;
}

/// Merges by the formula of Chan, Golub and LeVeque, which keeps its precision far from 0.
void Moments::add(const Moments& more) {
  if (more.count == 0) return;
  const double gap = more.mean - mean;
  const double share = static_cast<double>(more.count) / static_cast<double>(count + more.count);
  squares += more.squares + gap * gap * share * static_cast<double>(count);
  mean += gap * share;
  count += more.count;
  least = std::min(least, more.least);
  most = std::max(most, more.most);
}

void SmallestValues::add(double value) {
  if (value != std::trunc(value)) *this = {.has_fraction = true};
  const bool is_full = sorted.size() == most_smallest || repeats > most_repeats;
  if (has_fraction || (is_full && value >= sorted.back())) return;
  const auto place = std::ranges::lower_bound(sorted, value);
  repeats += place != sorted.end() && *place == value ? 1 : 0;
  sorted.insert(place, value);
  while (sorted.size() > 1) {
    const std::int64_t before_last = repeats - (sorted.end()[-1] == sorted.end()[-2] ? 1 : 0);
    if (sorted.size() <= most_smallest && before_last <= most_repeats) break;
    sorted.pop_back();
    repeats = before_last;
  }
}

std::int64_t SmallestValues::count_steps(double step) const {
  std::int64_t count = 0;
  for (std::size_t i = 1; i < sorted.size(); ++i) {
    count += sorted[i] - sorted[i - 1] == step ? 1 : 0;
  }
  return count;
}

void ColumnStats::add(const ColumnStats& more, Location start, std::size_t most_values) {
  numbers += more.numbers;
  numerals += more.numerals;
  words += more.words;
  merge_counts(bad_values, more.bad_values, start, most_bad_values);
  missing += more.missing;
  unseen += more.unseen;
  moments.add(more.moments);
  if (more.smallest.has_fraction) smallest = more.smallest;
  for (const double value : more.smallest.sorted) smallest.add(value);
  merge_counts(names, more.names, start, most_values);
}

void ColumnStats::pack(Packer& to) const {
  to.put(numbers).put(numerals).put(words);
  pack_counts(bad_values, to);
  to.put(missing).put(unseen).put(moments).put(smallest.sorted).put(smallest.repeats);
  to.put(smallest.has_fraction);
  pack_counts(names, to);
}

ColumnStats ColumnStats::unpack(Unpacker& from) {
  const auto count = [&] { return from.get<std::int64_t>(); };
  return {.numbers = count(),
          .numerals = count(),
          .words = count(),
          .bad_values = unpack_counts(from),
          .missing = count(),
          .unseen = count(),
          .moments = from.get<Moments>(),
          .smallest = {from.vector<double>(), count(), from.get<bool>()},
          .names = unpack_counts(from)};
}

}  // namespace lockstep::data::tables
