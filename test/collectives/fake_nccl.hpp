// The NCCL calls that Lockstep makes, between threads and on delayed devices. A program that links
// this gets it in place of the library. It is as strict and as slow as NCCL's manual allows: a call
// reaches its stream only after some polling, and a send ends only once it has been received. A
// communicator does not end while a graph holds it, and NCCL_COMM_BLOCKING=1 makes its calls block.
// Ranks that are processes never find each other.
#pragma once

#include <chrono>

namespace lockstep::test {

/// How many communicators of this process have come to each state.
struct NcclCounts {
  int created = 0;
  int destroyed = 0;
  int aborted = 0;
};

NcclCounts nccl_counts();

/// The own timeout of the BlockingCall that last destroyed or aborted a communicator.
std::chrono::milliseconds nccl_time_to_end();

}  // namespace lockstep::test
