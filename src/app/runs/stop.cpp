#include "app/commands.hpp"

namespace lockstep::app {

void stop(Communicator& /*communicator*/, const CommandLine& /*line*/) {
  throw Error("this command is not written yet");
}

}  // namespace lockstep::app
