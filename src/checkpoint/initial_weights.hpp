// The files of weights that a job starts from. They may be large, and on slow storage.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep {

/// The checksums of the files that `io::weight_files` finds. An empty path has none. A process
/// reads each file once, and again only if it has changed.
std::string checksum_of_weights(const std::filesystem::path& path);

/// Runs `work`, which reads or writes weights, on rank 0. The other ranks wait for as long as it
/// makes progress. What it throws, all ranks throw.
void with_weights_on_rank_0(Communicator& communicator, const std::function<void()>& work);

}  // namespace lockstep
