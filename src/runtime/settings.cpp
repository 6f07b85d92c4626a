#include "runtime/settings.hpp"

#include <fmt/ranges.h>

#include "core/packing.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {
namespace {

/// Says how this rank's packed labels and values differ from those of rank 0.
std::string first_difference(const Communicator& communicator, Unpacker own, Unpacker of_rank_0) {
  const auto next = [](Unpacker& settings) {
    return settings.empty() ? std::string_view() : settings.text();
  };
  while (!own.empty() || !of_rank_0.empty()) {
    const std::string_view label = next(own);
    const std::string_view value = next(own);
    const std::string_view their_label = next(of_rank_0);
    const std::string_view their_value = next(of_rank_0);
    if (label == their_label && value == their_value) continue;
    return fmt::format(
        "the ranks differ in {}: {} has {}, and {} has {}.\n"
        "Start all ranks with the same program, options and data.",
        their_label.empty() ? label : their_label, name_of_rank(communicator.hosts(), 0),
        their_value.empty() ? "none" : their_value,
        name_of_rank(communicator.hosts(), communicator.rank()), value.empty() ? "none" : value);
  }
  return {};
}

}  // namespace

void SettingsTable::add_dataset(const std::string& key, const std::string& label,
                                const data::Source* source) {
  std::string size;
  std::vector<std::string> fields;
  std::string fingerprint;
  if (source != nullptr) {
    size = source->size() == data::Source::endless ? "endless" : std::to_string(source->size());
    for (const data::Field& field : source->fields()) {
      fields.push_back(fmt::format("{} {}", to_string(field.dtype), to_string(field.shape)));
    }
    fingerprint = fmt::format("{:016x}", source->fingerprint());
  }
  SettingRules rules{.on_resume = OnResume::same};
  add(key + ".size", "the size of " + label, size, rules);
  add(key + ".fields", "an example of " + label, fmt::to_string(fmt::join(fields, ", ")), rules);
  if (source != nullptr && source->reading().has_large_arrays) rules.since_format = 2;
  add(key + ".fingerprint", label + "'s fingerprint", fingerprint, rules);
}

void SettingsTable::require_agreement(Communicator& communicator) const {
  Packer packer;
  for (const DeclaredSetting& setting : entries_) {
    if (!setting.rules.per_rank) packer.put(setting.label).put(setting.value);
  }
  const std::string own = packer.take();
  const std::string of_rank_0 = communicator.broadcast_text(own);
  const std::string difference = first_difference(communicator, Unpacker(own), Unpacker(of_rank_0));
  if (const auto first = first_message(communicator, difference)) throw InputError(first->text);
}

}  // namespace lockstep
