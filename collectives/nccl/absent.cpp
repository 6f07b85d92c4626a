#include "collectives/nccl/nccl_sums.hpp"
#include "core/fail.hpp"

namespace lockstep::collectives {

std::unique_ptr<DeviceCollectives> make_nccl_sums(Communicator& /*communicator*/,
                                                  Device& /*device*/) {
  reject("this build has no NCCL.\nBuild with -Dcuda=enabled, or use --collective mpi.");
}

}  // namespace lockstep::collectives
