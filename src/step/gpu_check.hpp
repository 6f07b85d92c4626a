// A GPU has to compute a few of the job's own examples as the CPU does, before it is given the job.
// A check that passes leaves a record in the cache, and is not made again for that build, card,
// software, precision and program.
#pragma once

#include <string>

#include <lockstep/data/batch.hpp>

#include "runtime/context.hpp"
#include "step/replica.hpp"

namespace lockstep {

/// Checks one program, on the first batch that has examples. It does nothing on a CPU, and next to
/// nothing once the check has passed.
class GpuCheck {
 public:
  /// What it is given must outlive it.
  GpuCheck(const Program& program, Replica& replica, Context& context);
  /// For a replica that is in no job.
  GpuCheck(const Program& program, Replica& replica, int cpu_threads)
      : program_(program), replica_(replica), cpu_threads_(cpu_threads) {}

  /// All ranks call it together, with their shares of a batch. Throws InputError on all, with a
  /// report, if any rank's GPU fails.
  void run(const data::Batch& batch);
  /// The same for this rank alone.
  void run_alone(const data::Batch& batch);

 private:
  bool is_needed() const;
  /// Returns the report, or nothing if the GPU passes.
  std::string check(const data::Batch& examples) const;

  const Program& program_;
  Replica& replica_;
  /// Null outside a job.
  Context* context_ = nullptr;
  int cpu_threads_;
  bool passed_ = false;
};

}  // namespace lockstep
