#pragma once

#include <atomic>

namespace lockstep {

/// Marks a wait that has a deadline of its own, such as for an object store that is tried again.
/// While one lives, the process has not stalled, and the ranks that wait for it go on waiting.
class BoundedWait {
 public:
  BoundedWait() { ++living; }
  ~BoundedWait() { --living; }
  BoundedWait(const BoundedWait&) = delete;
  BoundedWait& operator=(const BoundedWait&) = delete;

  static bool any() { return living > 0; }

 private:
  static inline std::atomic<int> living = 0;
};

}  // namespace lockstep
