#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/train/fit.hpp>

#include "checkpoint/records.hpp"
#include "runtime/settings.hpp"

namespace lockstep {

/// What makes a run the run that it is: its length, and the settings that a resume may not change.
class RunIdentity {
 public:
  /// `settings` are the library's. The options, which have the user's, must outlive it.
  RunIdentity(SettingsTable settings, const FitOptions& options, std::int64_t steps_per_epoch)
      : settings_(settings.entries()), options_(options), steps_per_epoch_(steps_per_epoch) {}

  /// The members "length", "settings" and "user_settings" of a record.
  Json to_json() const;
  /// Throws InputError, with both values of the first difference, unless a record is of this run or
  /// of a shorter one. A setting that may be left out takes the record's value.
  void require_same(const Json& record);
  /// The further checks for the checkpoint from which training goes on.
  void require_same_for_checkpoint(const Json& manifest) const;

  /// The length in steps, of this run and of a record's.
  std::int64_t length() const { return options_.steps + options_.epochs * steps_per_epoch_; }
  std::int64_t length_of(const Json& record) const;

 private:
  void compare_settings(const Json& record, bool those_of_length);
  void require_value(const std::string& label, const std::string& stored,
                     const std::string& given) const;

  std::vector<DeclaredSetting> settings_;
  const FitOptions& options_;
  std::int64_t steps_per_epoch_;
};

}  // namespace lockstep
