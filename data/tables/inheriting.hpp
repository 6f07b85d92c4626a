// How a table takes its columns from an earlier run, or from the training set that it belongs to.
#pragma once

#include <string>

#include "data/tables/columns.hpp"

namespace lockstep::data::tables {

/// All columns of `options.like` or `options.start_from`, with the user's further words for no
/// value.
TableEncoding inherit(const TableEncoding& earlier, const OpenOptions& options);

/// Fits inherited columns to a new training file. The inputs stay as they are. The labels are
/// learnt anew if they are other columns or of another kind. Throws InputError for an option that
/// asks for other inputs than the run's weights know.
void adapt(TableEncoding& encoding, const std::string& file, const Layout& layout,
           const OpenOptions& options);

/// For a run that was not trained on a table: throws InputError unless the numbers are scaled as
/// its inputs were.
void require_same_scaling(const std::string& file, const Encoding& run, Scaling scaling);

}  // namespace lockstep::data::tables
