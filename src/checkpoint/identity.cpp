#include "checkpoint/identity.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"

namespace lockstep {
namespace {

/// How a message shows two values. Of texts with several lines, such as a model file, it shows the
/// first lines that differ.
std::pair<std::string, std::string> show_difference(const std::string& then,
                                                    const std::string& now) {
  const auto is_file = [](const std::string& text) { return text.find('\n') != text.npos; };
  const auto show = [&](const std::string& text) {
    return is_file(text) ? "a file" : text.empty() ? "not given" : text;
  };
  if (!is_file(then) || !is_file(now)) return {show(then), show(now)};
  std::istringstream old_lines(then);
  std::istringstream new_lines(now);
  std::string old_line;
  std::string new_line;
  while (old_line == new_line && (old_lines || new_lines)) {
    if (!std::getline(old_lines, old_line)) old_line = "its end";
    if (!std::getline(new_lines, new_line)) new_line = "its end";
  }
  return {"one with " + old_line, "one with " + new_line};
}

std::string describe_length(std::int64_t epochs, std::int64_t steps) {
  return steps > 0 ? fmt::format("`FitOptions::steps = {}`", steps)
                   : fmt::format("`FitOptions::epochs = {}`", epochs);
}

}  // namespace

Json RunIdentity::to_json() const {
  Json record{{"length", {{"epochs", options_.epochs}, {"steps", options_.steps}}},
              {"settings", Json::object()},
              {"user_settings", Json::object()}};
  for (const DeclaredSetting& setting : settings_) {
    if (setting.rules.on_resume == OnResume::may_change || setting.value.empty()) continue;
    record["settings"][setting.key] = setting.value;
  }
  for (const Setting& own : options_.settings) record["user_settings"][own.name] = own.value;
  return record;
}

std::int64_t RunIdentity::length_of(const Json& record) const {
  const Json& length = record.at("length");
  return length.at("steps").get<std::int64_t>() +
         length.at("epochs").get<std::int64_t>() * steps_per_epoch_;
}

void RunIdentity::require_same(const Json& record) {
  compare_settings(record, false);
  // No check may end in silence, as it would if a key were renamed without a migration.
  for (const auto& [key, value] : record.at("settings").items()) {
    if (std::ranges::count(settings_, key, &DeclaredSetting::key) > 0) continue;
    reject(
        "{} holds a run with the setting \"{}\", which this release does not have.\nGo on with the "
        "release that wrote it.",
        options_.out.string(), key);
  }
  if (length() == length_of(record)) compare_settings(record, true);
  if (length() >= length_of(record)) return;
  reject(
      "{} holds a run of {}, which {} would shorten.\n"
      "Give as many or more to resume it, and `FitOptions::stop_at_step` to stop on the way.",
      options_.out.string(),
      describe_length(record.at("length").at("epochs"), record.at("length").at("steps")),
      describe_length(options_.epochs, options_.steps));
}

void RunIdentity::require_same_for_checkpoint(const Json& manifest) const {
  for (const auto& [key, label, value, rules] : settings_) {
    if (rules.on_resume != OnResume::same_from_checkpoint || value.empty()) continue;
    require_value(label, manifest.at("settings").value(key, ""), value);
  }
}

/// Only the first difference is shown, so the user's own settings come before the library's.
void RunIdentity::compare_settings(const Json& record, bool those_of_length) {
  for (const Setting& own : options_.settings) {
    // The program that started the run may not have had this one.
    if (own.follows_length != those_of_length || !record.at("user_settings").contains(own.name)) {
      continue;
    }
    require_value(own.name, record.at("user_settings").at(own.name), own.value);
  }
  for (DeclaredSetting& setting : settings_) {
    const OnResume rule = setting.rules.on_resume;
    if (rule == OnResume::may_change || rule == OnResume::same_from_checkpoint) continue;
    if ((rule == OnResume::same_unless_longer) != those_of_length) continue;
    if (record.at("format_version") < setting.rules.since_format) continue;
    const std::string stored = record.at("settings").value(setting.key, "");
    if (rule == OnResume::same_if_given && setting.value.empty()) setting.value = stored;
    require_value(setting.label, stored, setting.value);
  }
}

void RunIdentity::require_value(const std::string& label, const std::string& stored,
                                const std::string& given) const {
  // A record holds no bytes that are not UTF-8.
  const std::string now = Json::parse(dump_json(given));
  if (stored == now) return;
  const auto [old_value, new_value] = show_difference(stored, now);
  reject(
      "{} holds a run in which {} is {}, and now it is {}.\n"
      "Give the same as before to resume that run, or another `FitOptions::out` to start a new "
      "one.",
      options_.out.string(), label, old_value, new_value);
}

}  // namespace lockstep
