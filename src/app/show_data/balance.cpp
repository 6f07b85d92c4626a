#include "app/show_data/balance.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include <fmt/core.h>

#include "app/labels.hpp"
#include "core/text.hpp"

namespace lockstep::app {
namespace {

/// With more classes, only the largest and the smallest are shown.
constexpr std::size_t most_rows = 40;

struct Tally {
  std::string title;
  std::int64_t examples = 0;
  /// By class, and last of the labels that could not be read.
  std::vector<std::int64_t> counts;
};

Tally count_labels(Communicator& communicator, std::string title, const data::Source& source,
                   std::int64_t classes, std::int64_t most_bad) {
  Tally tally{std::move(title), source.size(), std::vector<std::int64_t>(classes + 1)};
  std::string first_bad;
  std::int64_t first = 0;
  for (const data::Part& part : source.parts()) {
    const Range share = own_share(part, communicator);
    for (std::int64_t id = first + share.begin; id < first + share.end; ++id) {
      try {
        std::int32_t label = 0;
        source.read_label({.id = id}, &label);
        ++tally.counts.at(label);
      } catch (const data::BadExample& error) {
        if (++tally.counts.back() > most_bad) throw;
        if (first_bad.empty()) first_bad = error.what();
      }
      communicator.keep_alive();
    }
    first += part.size;
  }
  communicator.all_reduce(tally.counts);
  if (tally.counts.back() > most_bad) {
    throw InputError(std::ranges::max(communicator.all_gather_text(first_bad)));
  }
  return tally;
}

/// Terminals show most characters of UTF-8 in one column.
std::size_t columns_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
}

std::string tabulate(const std::vector<std::string>& names, const std::vector<Tally>& tallies) {
  const std::size_t classes = names.size() - 1;
  std::vector<std::size_t> rows(classes);
  std::iota(rows.begin(), rows.end(), 0);
  if (classes > most_rows) {
    std::ranges::stable_sort(rows, std::greater(),
                             [&](std::size_t row) { return tallies[0].counts[row]; });
    rows.erase(rows.begin() + most_rows / 2, rows.end() - most_rows / 2);
  }
  if (std::ranges::any_of(tallies, [](const Tally& tally) { return tally.counts.back() > 0; })) {
    rows.push_back(classes);
  }

  std::size_t width = columns_of("class");
  for (const std::size_t row : rows) width = std::max(width, columns_of(names[row]));
  std::string table = fmt::format("{:{}}", "class", width);
  for (const Tally& tally : tallies) table += fmt::format("{:>20}", tally.title);
  for (std::size_t line = 0; line < rows.size(); ++line) {
    if (classes > most_rows && line == most_rows / 2) {
      table += fmt::format("\n({} more, of sizes in between)", classes - most_rows);
    }
    const std::string& name = names[rows[line]];
    table += "\n" + name + std::string(width - columns_of(name), ' ');
    for (const Tally& tally : tallies) {
      const std::int64_t count = tally.counts[rows[line]];
      const double share = static_cast<double>(count) / static_cast<double>(tally.examples);
      table += fmt::format("{:>12}{:>7.1f}%", count, 100 * share);
    }
  }
  return table + "\n";
}

}  // namespace

std::string class_balance(Communicator& communicator, const data::Split& split,
                          std::int64_t most_bad) {
  const data::Field& label = split.train->fields().back();
  if (label.classes == 0 || label.shape.rank() > 0) return "";
  if (split.train->size() == data::Source::endless) return "";

  std::vector<Tally> tallies{
      count_labels(communicator, "training", *split.train, label.classes, most_bad)};
  if (split.validation) {
    tallies.push_back(
        count_labels(communicator, "validation", *split.validation, label.classes, most_bad));
  }
  std::vector<std::string> names = split.train->encoding().classes;
  for (std::string& name : names) name = printable(name);
  while (std::ssize(names) < label.classes) names.push_back(std::to_string(names.size()));
  names.emplace_back("(bad)");
  return tabulate(names, tallies);
}

}  // namespace lockstep::app
