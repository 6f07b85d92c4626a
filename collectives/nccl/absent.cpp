#include "collectives/devices/routes.hpp"
#include "core/fail.hpp"

namespace lockstep::collectives {

std::unique_ptr<DeviceCollectives> make_nccl_collectives(Communicator& /*communicator*/,
                                                         Device& /*device*/) {
  reject(
      "this build has no NCCL.\nBuild with -Dcuda=enabled, or use "
      "`CommunicatorOptions::collective = Collective::mpi`.");
}

}  // namespace lockstep::collectives
