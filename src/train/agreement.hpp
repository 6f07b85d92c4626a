// Ways for ranks to reach the same conclusion. All ranks make each call together.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/train/strategy.hpp>

#include "graph/program.hpp"

namespace lockstep {

/// Something that must be the same on all ranks. Neither part holds a line break.
struct Fact {
  std::string name;
  std::string value;
};

/// Throws InputError on all ranks unless they give the same facts. It shows the first difference.
void require_agreement(Communicator& communicator, const std::vector<Fact>& facts);

/// Builds a program for the strategy's precision. Throws InputError on all ranks unless they have
/// the same, before any allocates for it.
Program agreed_program(const Strategy& strategy, const Model& model, Mode mode,
                       RecordOptions options = {});

/// Runs `work` on rank 0 alone, and returns its text on all ranks. If it throws an InputError, all
/// ranks do.
std::string on_rank_0(Communicator& communicator, const std::function<std::string()>& work);

/// Such as "rank 3 (node-b)". It involves no other rank.
std::string name_of_rank(const Communicator& communicator, int rank);

}  // namespace lockstep
