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
  /// In steps: of this run, and of a record's.
  std::int64_t length() const;
  std::int64_t length_of(const Json& record) const;

 private:
  const data::Sampler& sampler_;
  const FitOptions& options_;
  std::vector<Setting> settings_;
};

}  // namespace lockstep
