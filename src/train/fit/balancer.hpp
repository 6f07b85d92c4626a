// Decides how ranks of unlike speed should divide a batch. It knows no clock and no rank of its
// own: all ranks give it the same measurements, and so get the same answer.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

/// What one rank did in a window of steps.
struct Effort {
  double examples = 0;
  /// Without the time in which it waited for others.
  double busy_seconds = 0;
  double waited_seconds = 0;
};

class Balancer {
 public:
  /// For batches of `grains` parts that cannot be cut, at first divided evenly.
  Balancer(int ranks, std::int64_t grains);

  /// Takes a window, by rank. True if another division has now been clearly better for several in a
  /// row. It allocates nothing.
  bool observe(std::span<const Effort> window);
  /// Makes that division the present one.
  void adopt();

  // What those windows show.

  /// Each rank's grains.
  const std::vector<std::int64_t>& proposal() const { return proposal_; }
  /// The rank that the others wait for.
  int straggler() const { return straggler_; }
  /// How many times as long as the fastest rank it takes for an example.
  double slowness() const;
  /// The part of a step's time that the proposal would save.
  double gain() const { return gain_; }

 private:
  /// Fills in all of the above.
  void judge(std::span<const Effort> efforts);

  std::int64_t grains_;
  std::vector<std::int64_t> shares_;
  std::vector<std::int64_t> proposal_;
  /// Seconds for an example.
  std::vector<double> costs_;
  /// The sum of the windows in a row that had one straggler.
  std::vector<Effort> evidence_;
  int windows_ = 0;
  int windows_needed_ = 3;
  bool adopted_ = false;
  int straggler_ = 0;
  double gain_ = 0;
};

}  // namespace lockstep
