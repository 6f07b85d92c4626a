#include "app/commands.hpp"

namespace lockstep::app {

void doctor(Communicator& /*communicator*/, const CommandLine& /*line*/) {
  throw Error("this command is not written yet");
}

}  // namespace lockstep::app
