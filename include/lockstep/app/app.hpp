#pragma once

#include <lockstep/core/api.hpp>

namespace lockstep::app {

/// All of train_app: runs the command line as one rank of a job, and returns the exit code.
LOCKSTEP_API int main(int argc, char** argv);

}  // namespace lockstep::app
