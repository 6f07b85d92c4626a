#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include <lockstep/app/app.hpp>
#include <lockstep/train/stopping.hpp>
#include <lockstep/train/strategy.hpp>

#include "app/commands.hpp"

namespace lockstep::app {

int main(int argc, char** argv, const std::vector<OwnModel>& models) {
  // A signal may come while MPI starts or the data is read. Training then stops after one step.
  HeldSignals signals;
  // Parsing too is inside the job, so that help and errors appear once and not once a rank.
  return run(argc, argv, [&](Communicator& communicator) {
    const Program program = program_of(std::filesystem::path(argv[0]).filename(), models);
    CommandLine line = parse_command_line(commands, {argv + 1, argv + argc}, program);
    line.words.assign(argv, argv + argc);
    if (line.command != &commands.front()) signals.let_through();
    if (line.reply.empty()) return line.command->run(communicator, line);
    if (communicator.rank() == 0) std::cout << line.reply << std::flush;
  });
}

}  // namespace lockstep::app
