// Waiting for rank 0's disk, which may take longer than the watchdog allows one collective. The
// ranks keep meeting in short ones. All ranks make each call together.
#pragma once

#include <functional>
#include <future>
#include <string>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep {

/// Runs `work` on a thread of rank 0. What it throws, all ranks throw. It may take any time, but
/// the job ends if the thread does nothing for as long as the timeout.
void on_thread_of_rank_0(Communicator& communicator, const std::function<void()>& work);

/// The same for work that saves. To give up would lose it, and a sync to disk shows no progress, so
/// this waits for an hour whatever the timeout is.
void patiently_on_rank_0(Communicator& communicator, const std::function<void()>& work);

/// Waits in that way for rank 0's `task`, if it has one.
void await_rank_0(Communicator& communicator, std::future<void>& task);

}  // namespace lockstep
