// What keeps a table from being read. Everything is told in one message, so that one more run is
// enough.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/tables/table.hpp"

namespace lockstep::data::tables {

struct Doubt {
  /// The place, the cause and the remedies.
  std::string message;
  /// The option that most likely settles it, if any does, and its values as a shell takes them.
  std::string_view option;
  std::vector<std::string> values;
};

/// Whether a column of this name and these values is like an id.
bool numbers_the_rows(const std::string& name, const SerialNumbers& serials);

/// The first bad cell of each column and the first row that is bad as a whole, in the files' order.
std::vector<Doubt> doubts_on_rows(const Table& table, const OpenOptions& options);

/// The columns that can be read, but are unlikely to mean what they would be read as.
std::vector<Doubt> doubts_on_columns(const Table& table, const OpenOptions& options);

/// Throws one InputError with the doubts, the options that settle them together, and `closing`.
[[noreturn]] void refuse(std::span<const Doubt> doubts, const OpenOptions& options,
                         std::string_view closing);

}  // namespace lockstep::data::tables
