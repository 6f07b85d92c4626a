// Where columns go by their place, no name shows a mistake, so their values must.
#pragma once

#include <optional>
#include <string>

#include "data/tables/doubts.hpp"

namespace lockstep::data::tables {

/// Why a file's columns go by their place, and which are taken for the labels.
std::string describe_places(const Layout& layout, const TableEncoding& encoding);

/// A column that plainly is not the one that training had in its place. The user overrules it by
/// stating the header.
std::optional<Doubt> doubt_on_places(const Table& table, const OpenOptions& options);

}  // namespace lockstep::data::tables
