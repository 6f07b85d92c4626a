// The NCCL calls that Lockstep makes, between threads and on delayed devices. A program that links
// this gets it in place of the library. It is as strict and as slow as NCCL's manual allows: a call
// reaches its stream only after some polling, and a send ends only once it has been received.
#pragma once

namespace lockstep::test {

/// How many communicators of this process have come to each state.
struct NcclCounts {
  int created = 0;
  int destroyed = 0;
  int aborted = 0;
};

NcclCounts nccl_counts();

}  // namespace lockstep::test
