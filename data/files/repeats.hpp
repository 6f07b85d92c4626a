#pragma once

#include <lockstep/data/source.hpp>

#include "data/files/listing.hpp"

namespace lockstep::data {

/// Refuses files that are copies of each other, whose examples a random split would put in both
/// sets. `source` was opened from `listing`. All ranks come to the same decision.
void refuse_copied_files(const Listing& listing, const Source& source);

}  // namespace lockstep::data
