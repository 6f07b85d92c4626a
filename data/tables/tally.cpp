#include "data/tables/tally.hpp"

#include <algorithm>
#include <cmath>

#include "data/tables/spellings.hpp"

namespace lockstep::data::tables {
namespace {

constexpr std::size_t most_serials = 256;
/// Row numbers repeat only where a few rows were copied.
constexpr std::int64_t most_repeats = 16;

void add_names(Names& into, const Names& more, Place start, std::size_t most) {
  for (const auto& [name, seen] : more) {
    count_name(into, name, {{start.file, start.line + seen.first.line}, seen.count, seen.held_out},
               most);
  }
}

void pack_names(const Names& names, Packer& to) {
  to.put(names.size());
  for (const auto& [name, occurrences] : names) to.put(name).put(occurrences);
}

Names unpack_names(Unpacker& from) {
  Names names;
  for (auto left = from.get<std::size_t>(); left > 0; --left) {
    const std::string name(from.text());
    names[name] = from.get<Occurrences>();
  }
  return names;
}

}  // namespace

void Occurrences::add(const Occurrences& more) {
  first = std::min(first, more.first);
  count += more.count;
  held_out += more.held_out;
}

void count_name(Names& names, std::string_view name, const Occurrences& more, std::size_t most) {
  if (const auto known = names.find(name); known != names.end()) {
    known->second.add(more);
  } else if (names.size() < most) {
    names.emplace(name, more);
  }
}

Names merge_spellings(const Names& names) {
  std::vector<std::string> by_count;
  for (const auto& [name, occurrences] : names) by_count.push_back(name);
  std::ranges::stable_sort(by_count, std::greater(),
                           [&](const std::string& name) { return names.at(name).in_training(); });
  const Spellings spellings(by_count);
  Names merged;
  for (const auto& [name, occurrences] : names) {
    count_name(merged, by_count[spellings.find(name).value()], occurrences, names.size());
  }
  return merged;
}

/// By the formula of Chan, Golub and LeVeque, which keeps its precision far from 0.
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

void SerialNumbers::add(double value) {
  if (value != std::trunc(value)) *this = {.has_fraction = true};
  const bool is_full = smallest.size() == most_serials || repeats > most_repeats;
  if (has_fraction || (is_full && value >= smallest.back())) return;
  const auto place = std::ranges::lower_bound(smallest, value);
  repeats += place != smallest.end() && *place == value ? 1 : 0;
  smallest.insert(place, value);
  while (smallest.size() > 1) {
    const std::int64_t before_last = repeats - (smallest.end()[-1] == smallest.end()[-2] ? 1 : 0);
    if (smallest.size() <= most_serials && before_last <= most_repeats) break;
    smallest.pop_back();
    repeats = before_last;
  }
}

void SerialNumbers::add(const SerialNumbers& more) {
  if (more.has_fraction) *this = more;
  for (const double value : more.smallest) add(value);
}

std::int64_t SerialNumbers::count_steps(double step) const {
  std::int64_t count = 0;
  for (std::size_t i = 1; i < smallest.size(); ++i) {
    count += smallest[i] - smallest[i - 1] == step ? 1 : 0;
  }
  return count;
}

void ColumnTally::add(const ColumnTally& more, Place start, std::size_t most_names) {
  numbers += more.numbers;
  numerals += more.numerals;
  words += more.words;
  add_names(refused, more.refused, start, most_refused);
  missing += more.missing;
  unseen += more.unseen;
  moments.add(more.moments);
  serials.add(more.serials);
  add_names(names, more.names, start, most_names);
}

void ColumnTally::pack(Packer& to) const {
  to.put(numbers).put(numerals).put(words);
  pack_names(refused, to);
  to.put(missing).put(unseen).put(moments).put(serials.smallest).put(serials.repeats);
  to.put(serials.has_fraction);
  pack_names(names, to);
}

ColumnTally ColumnTally::unpack(Unpacker& from) {
  const auto count = [&] { return from.get<std::int64_t>(); };
  return {.numbers = count(),
          .numerals = count(),
          .words = count(),
          .refused = unpack_names(from),
          .missing = count(),
          .unseen = count(),
          .moments = from.get<Moments>(),
          .serials = {from.vector<double>(), count(), from.get<bool>()},
          .names = unpack_names(from)};
}

}  // namespace lockstep::data::tables
