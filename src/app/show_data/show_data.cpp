#include "app/commands.hpp"

namespace lockstep::app {

void show_data(Communicator& /*communicator*/, const CommandLine& /*line*/) {
  throw Error("this command is not written yet");
}

}  // namespace lockstep::app
