#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/data/sampler.hpp>
#include <lockstep/train/trainer.hpp>

#include "train/checkpoints/files.hpp"

namespace lockstep {

/// What makes a run the run that it is: its settings and its length.
class Identity {
 public:
  /// What it is given must outlive it.
  Identity(const Trainer& trainer, const data::Source& source, const data::Sampler& sampler,
           const FitOptions& options);

  /// The members "length" and "settings" of a record.
  Json to_json() const;
  /// Throws InputError, with both values of the first difference, unless a record is of this run or
  /// of a shorter one. With `has_weights`, the first weights may be left out.
  void require_same(const Json& record, bool has_weights);
  /// The same for how batch norm works, which only matters to a state that has its statistics.
  void require_same_batch_norm(const Json& record, const TensorMap& state) const;
  /// In steps: of this run, and of a record's.
  std::int64_t length() const;
  std::int64_t length_of(const Json& record) const;

 private:
  void require(const Json& record, const Setting& setting) const;

  const data::Sampler& sampler_;
  const FitOptions& options_;
  std::vector<Setting> settings_;
  Setting batch_norm_;
};

}  // namespace lockstep
