// What each operation of a step takes on one rank, timed as the training runs.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/plan.hpp"
#include "train/timeline/timeline.hpp"
#include "train/timeline/work.hpp"

namespace lockstep {

/// What operations with the same name and operands come to in a mean step.
struct ProfileRow {
  std::string name;
  /// Those of the largest operands, such as "64x784, 512x784, 64x512".
  std::string shapes;
  double calls = 0;
  double ms = 0;
  Work work;
};

/// Has a timeline time every kernel for as long as it lives. The plans must outlive it.
class Profile {
 public:
  explicit Profile(Timeline& timeline) : timeline_(timeline) { timeline.profile(this); }
  ~Profile() { timeline_.profile(nullptr); }
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  /// It allocates when it first meets a plan.
  std::span<KernelTime> times_of(const Plan& plan);
  /// Counts a step, or a round of `steps`.
  void add(const StepTimes& times, std::int64_t steps);
  /// Forgets the steps so far.
  void clear();

  std::int64_t steps() const { return steps_; }
  /// The longest first. With rows for what is no operation, they add up to the step.
  std::vector<ProfileRow> rows() const;

 private:
  Timeline& timeline_;
  std::map<const Plan*, std::vector<KernelTime>> plans_;
  std::int64_t steps_ = 0;
  StepTimes sums_;
};

/// A table by kind of operation, with a line of its own for each row that takes 1% of the step.
std::vector<std::string> tabulate(std::span<const ProfileRow> rows);

/// The text of profile.json.
std::string profile_json(std::span<const ProfileRow> rows, std::int64_t steps,
                         const Ceilings& ceilings);

}  // namespace lockstep
