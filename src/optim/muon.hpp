// Muon steps along the momentum of a matrix, with all singular values brought near 1.
#pragma once

#include <set>
#include <string>

#include <lockstep/optim/optimizer.hpp>

#include "graph/program.hpp"

namespace lockstep::optim {

/// The update of one matrix. A convolution's kernel counts as one, with a row for each filter.
Custom muon_rule(const Muon& muon);

/// The parameters that Muon suits: matrices and kernels that the model only multiplies by, and only
/// between its first layer and its head.
std::set<std::string> hidden_matrices(const Program& training);

}  // namespace lockstep::optim
