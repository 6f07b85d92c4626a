// A scan of a table in an object store is remembered, so that a restart does not fetch every row.
#pragma once

#include <string>
#include <string_view>

#include "data/tables/table.hpp"

namespace lockstep::data::tables {

/// Returns all that the result of `scan` depends on, besides the files' bytes.
std::string form_of_scan(const Table& table, const OpenOptions& options, ScanRange range);

std::string pack_stats(const TableStats& stats);
TableStats unpack_stats(std::string_view bytes);

}  // namespace lockstep::data::tables
