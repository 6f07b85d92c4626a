#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include <lockstep/data/batch.hpp>

#include "device/staged.hpp"
#include "device/step_state.hpp"
#include "step/executor.hpp"
#include "step/parameters.hpp"

namespace lockstep {

struct ReplicaOptions {
  std::uint64_t seed = 0;
  /// The most examples that are computed at once. With 0, there is no limit.
  std::int64_t micro_batch = 0;
  /// Gives the parameters' memory. The default is the device's own.
  Allocator allocate;
  /// Whether it holds a moving average of the weights, which all but training then computes with.
  bool keeps_average = false;
};

/// One copy of a model on a device, and what its steps for training, evaluation and prediction
/// share. It knows of no other rank.
class Replica {
 public:
  /// The parameters are laid out for the program, and start as zeros. The device and the program
  /// must outlive it.
  Replica(Device& device, const Program& layout, const ReplicaOptions& options);
  ~Replica() { drain(*stream_); }
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  Device& device() const { return workspace_.device(); }
  Stream& stream() const { return *stream_; }
  ParameterArena& parameters() { return parameters_; }
  Workspace& workspace() { return workspace_; }
  /// The seed, epoch and learning rate that kernels read. They are in device memory.
  StepSettings* settings() const { return settings_.device(); }
  /// Where a program of this model finds its parameters, buffers and settings. Only
  /// training uses the latest weights where there is an average.
  FixedAddresses addresses_of(const Program& program) const {
    return addresses_of(program, program.mode);
  }
  /// The same for a program that is part of a pass in another mode.
  FixedAddresses addresses_of(const Program& program, Mode pass) const;

  /// How many examples to compute at once, of a share of `examples`.
  std::int64_t micro_batch_of(std::int64_t examples) const {
    return micro_batch_ > 0 ? std::min(micro_batch_, examples) : examples;
  }
  /// Calls `body(Range)` for each micro-batch. A batch with no example has one that is empty.
  template <class Body>
  void for_micro_batches(const data::Batch& batch, const Body& body) const {
    const std::int64_t examples = std::ssize(batch.ids);
    Range part;
    do {
      part = {part.end, part.end + micro_batch_of(examples - part.end)};
      body(part);
    } while (part.end < examples);
  }

 private:
  std::int64_t micro_batch_;
  std::unique_ptr<Stream> stream_;
  Staged<StepSettings> settings_;
  ParameterArena parameters_;
  Workspace workspace_;
};

}  // namespace lockstep
