#pragma once

#include <chrono>
#include <optional>
#include <string_view>

namespace lockstep {

/// How long SLURM lets this job go on. Nothing outside a job, without a limit, or where SLURM does
/// not tell. Before SLURM 23.02 it has to ask squeue, for up to half a minute.
std::optional<std::chrono::seconds> slurm_time_left();

/// Reads a time as squeue prints it: "[[DAYS-]HH:]MM:SS". Nothing for "UNLIMITED" and the like.
std::optional<std::chrono::seconds> parse_slurm_time(std::string_view text);

}  // namespace lockstep
