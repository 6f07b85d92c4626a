// `doctor --full`: runs the cases one after another, each in its own process, and writes a report.
#pragma once

#include "app/command_line.hpp"

namespace lockstep::app::checks {

/// Whether this process is to run `run_full`. It then must not start MPI, which would fail on some
/// of the hosts that need a report, and would leave its children an environment that is not theirs.
bool runs_full(const CommandLine& line);

/// Returns the program's exit code. It prints its errors itself.
int run_full(const CommandLine& line);

/// `doctor --case`. Unless the user asks for CPUs, it is a GPU that is checked.
void run_one_case(Communicator& communicator, const CommandLine& line);

}  // namespace lockstep::app::checks
