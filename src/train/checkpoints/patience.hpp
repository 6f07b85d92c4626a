// Waiting for rank 0's disk, which may take longer than the watchdog allows one collective. The
// ranks keep meeting in short ones. All ranks make each call together.
#pragma once

#include <functional>
#include <future>
#include <string>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep {

/// Returns once rank 0's `task`, if it has one, has ended. What it threw, all ranks throw. A task
/// that takes an hour ends the job.
void await_rank_0(Communicator& communicator, std::future<void>& task);

/// Runs `work` on a thread of rank 0, and waits for it in that way.
void patiently_on_rank_0(Communicator& communicator, const std::function<void()>& work);

}  // namespace lockstep
