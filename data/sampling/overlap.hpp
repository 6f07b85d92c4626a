#pragma once

#include <lockstep/data/peers.hpp>
#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// Throws InputError if a random split would put copies of many examples in both sets, and
/// `hold_out` could not leave them out. Of a large set it reads a sample. All ranks call it
/// together.
void refuse_copied_examples(const Source& source, const Peers& peers);

}  // namespace lockstep::data
