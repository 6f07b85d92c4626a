// From the settings to the library's options for reading files.
#pragma once

#include <lockstep/data/datasets.hpp>

#include "app/catalog.hpp"

namespace lockstep::app {

/// By --format, or else by the names as far as they tell the kind of data.
FileFormat format_of(const Settings& settings, const data::Paths& paths);

/// By --format or by the names. Format::by_extension for text, or if neither tells.
data::Format file_format(const Settings& settings, const data::Paths& paths);

/// Whether these are CSV or TSV files.
bool are_tables(const Settings& settings, const data::Paths& paths);

/// The same, but also where nothing tells, as on a host that has none of the files.
bool may_be_tables(const Settings& settings, const data::Paths& paths);

/// Those of validation and prediction. Throws InputError for a bad list.
data::Transforms evaluation_transforms(const Settings& settings);
data::Transforms training_transforms(const Settings& settings);

/// All but the format, the transforms, the ranks and what differs for validation data.
data::OpenOptions open_options(const Settings& settings);

}  // namespace lockstep::app
