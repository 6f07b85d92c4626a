// The network of a replay, which SimGrid simulates. Nothing else includes SimGrid's headers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace lockstep::replay {

/// Two levels of switches: each leaf has 16 hosts, and a link to each spine. SimGrid routes the
/// flows, and shares out each link among those that cross it. Times are in seconds. A process may
/// have only one.
class FatTree {
 public:
  static constexpr int hosts_per_leaf = 16;

  /// With as many spines as a leaf has hosts, the tree has its full bisection bandwidth.
  FatTree(int hosts, int spines, double bytes_per_second);
  FatTree(const FatTree&) = delete;
  FatTree& operator=(const FatTree&) = delete;
  ~FatTree();

  double now() const;
  /// Calls `action` at that time, or at once if it has passed, but never from within this call.
  void at(double time, std::function<void()> action);
  /// Starts a flow between two hosts, and calls `done` when its last byte has passed.
  void move(int from, int to, std::uint64_t bytes, std::function<void()> done);
  /// Returns when nothing is left to happen.
  void run();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep::replay
