// Who reads which part, and how much of it in a step, where ranks do not share all examples.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// Ranks that share some parts. Each rank is in one team, and so is each part that has examples.
struct Team {
  std::vector<int> ranks;
  std::vector<std::size_t> parts;
};

/// By file, each rank is a team and gets every Nth part that it can read. By host, ranks that can
/// read the same parts are a team, and a part that several can read goes to the least burdened.
std::vector<Team> form_teams(const std::vector<Part>& parts, int ranks, ShardBy shard_by);

/// How many examples each rank takes in a step. All get an equal number of slots, and those slots
/// that do not divide evenly go to the ranks with the most examples left, so that none starves.
class Quotas {
 public:
  Quotas(std::int64_t batch_size, int ranks);

  /// Replaces what each rank has left by what it takes in the next step.
  void take(std::span<std::int64_t> left) const;
  /// How many steps use up what the ranks have left.
  std::int64_t steps(std::span<const std::int64_t> left) const;
  /// The most that a rank takes.
  std::int64_t largest() const { return each_ + (spare_ > 0 ? 1 : 0); }

 private:
  std::int64_t each_;
  std::int64_t spare_;
};

}  // namespace lockstep::data
