// Brings to rank 0 what only rank 0 needs. All ranks make each call together.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// Takes the arguments of an uneven `Communicator::all_gather`, but only rank 0 gets all shares. A
/// rank may return before rank 0 has made the call.
void gather(Communicator& communicator, Elements elements, std::span<const std::int64_t> counts);

/// Returns every rank's text on rank 0, and none on the other ranks.
std::vector<std::string> gather_text(Communicator& communicator, std::string_view text);

}  // namespace lockstep::collectives
