// Looks at a data set's labels, with the work shared among the ranks.
#pragma once

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/source.hpp>

namespace lockstep::app {

/// The examples of a part that fall to this rank, counted from the part's first.
Range own_share(const data::Part& part, const Communicator& communicator);

/// Throws InputError if all examples have one class, from which nothing can be learnt. All ranks
/// call it together.
void require_two_classes(Communicator& communicator, const data::Source& source);

}  // namespace lockstep::app
