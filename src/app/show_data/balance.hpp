#pragma once

#include <cstdint>
#include <string>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/datasets.hpp>

namespace lockstep::app {

/// A table of how many examples each class has in each set, or nothing where the labels are no
/// classes. All ranks call it together, and each reads a share of the labels. More than `most_bad`
/// labels that cannot be read are an InputError.
std::string class_balance(Communicator& communicator, const data::Split& split,
                          std::int64_t most_bad);

}  // namespace lockstep::app
