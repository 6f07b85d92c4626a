// Each setting is declared once, with its rules. The check of its bounds, the comparison between
// the ranks, its entry in run.json and the comparison on a resume all follow from that.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/source.hpp>

#include "core/fail.hpp"

namespace lockstep {

/// What a job that resumes a run may do with a setting.
enum class OnResume : std::uint8_t {
  may_change,
  same,
  /// It may also be left out, and then keeps the run's value.
  same_if_given,
  /// It may change when the run is made longer.
  same_unless_longer,
  /// It matters only to a job that goes on from a checkpoint, and only if it is given.
  same_from_checkpoint,
};

struct SettingRules {
  /// The lower bound of a number, which must then be finite too.
  std::optional<double> least;
  OnResume on_resume = OnResume::may_change;
  /// Whether the ranks may differ in it.
  bool per_rank = false;
  /// A record of an earlier format has another value for the same thing, which is not compared.
  int since_format = 1;
};

struct DeclaredSetting {
  /// Runs store the key and the value, so neither may change without a migration.
  std::string key;
  /// What messages call it. Its wording is free.
  std::string label;
  /// An empty value is not stored. So a new setting that is empty when off suits older runs too.
  std::string value;
  SettingRules rules;
};

class SettingsTable {
 public:
  /// Throws InputError if the value is out of bounds.
  template <class T>
  void add(std::string key, std::string label, const T& value, const SettingRules& rules = {}) {
    if constexpr (std::is_arithmetic_v<T>) {
      const auto number = static_cast<double>(value);
      if (rules.least && (!std::isfinite(number) || number < *rules.least)) {
        reject("{} is {}, but must be a number of at least {}", label, value, *rules.least);
      }
    }
    entries_.push_back({std::move(key), std::move(label), fmt::format("{}", value), rules});
  }
  /// Declares the size, the fields and the fingerprint of a data set, which may be null.
  void add_dataset(const std::string& key, const std::string& label, const data::Source* source);

  const std::vector<DeclaredSetting>& entries() const { return entries_; }

  /// Throws InputError on all ranks, with the first difference, unless they have the same settings.
  /// All ranks call it together.
  void require_agreement(Communicator& communicator) const;

 private:
  std::vector<DeclaredSetting> entries_;
};

/// The name of an enumerator, from a list in the order of the enum.
template <std::size_t Count, class Enum>
const char* name_in(const std::array<const char*, Count>& names, Enum value) {
  return names.at(static_cast<std::size_t>(value));
}

}  // namespace lockstep
