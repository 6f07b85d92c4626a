// A GPU has to compute a few of the job's own examples as the CPU does, before it is given the job.
// A check that passes leaves a record in the cache, and is not made again for that build, card,
// software, precision and program.
#pragma once

#include <string>

#include <lockstep/data/batch.hpp>

#include "train/kernel_comparison.hpp"

namespace lockstep {

class Replica;

/// Checks one program, on the first batch that has examples. It does nothing on a CPU, and next to
/// nothing once the check has passed.
class GpuCheck {
 public:
  /// Both must outlive it.
  GpuCheck(const Program& program, Replica& replica);
  /// For a device that is in no job.
  GpuCheck(const ProgramOnDevice& subject, int cpu_threads);

  /// All ranks call it together, with their shares of a batch. Throws InputError on all, with a
  /// report, if any rank's GPU fails.
  void run(const data::Batch& batch);
  /// The same for this rank alone.
  void run_alone(const data::Batch& batch);

 private:
  bool is_needed() const;
  /// Returns the report, or nothing if the GPU passes.
  std::string check(const data::Batch& examples) const;

  ProgramOnDevice subject_;
  /// Null outside a job.
  const Replica* replica_ = nullptr;
  int cpu_threads_;
  bool passed_ = false;
};

}  // namespace lockstep
