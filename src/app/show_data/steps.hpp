// What training would read first.
#pragma once

#include <cstdint>
#include <ostream>
#include <vector>

#include <lockstep/data/sampler.hpp>

namespace lockstep::app {

/// Prints a line with the example ids of each rank in each of the first steps.
void list_steps(std::ostream& out, const data::Sampler& sampler, std::int64_t steps);

/// Up to `count` examples from the start of the first epoch, of those that rank 0 can read. With
/// `skip_bad`, it passes over bad ones.
std::vector<data::ExampleKey> first_examples(const data::Source& source,
                                             const data::Sampler& sampler, std::size_t count,
                                             bool skip_bad);

}  // namespace lockstep::app
