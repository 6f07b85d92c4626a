// Turns a record of format 1 into one of format 2, in memory. Format 1 kept the library's settings
// as English phrases, in one object with the user's. Nothing here may follow a change of wording
// elsewhere: these texts are what release 0.1.0 wrote.
#include <map>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "checkpoint/records.hpp"

namespace lockstep {
namespace {

/// The text after `lead`, up to the first of the characters `ends`. Empty if there is no `lead`.
std::string text_after(std::string_view text, std::string_view lead, std::string_view ends = ", ") {
  const std::size_t begin = text.find(lead);
  if (begin == text.npos) return {};
  text.remove_prefix(begin + lead.size());
  return std::string(text.substr(0, text.find_first_of(ends)));
}

using SettingValues = std::map<std::string, std::string>;

/// From "22 examples (f32 [2, 6, 6], i32 []; fingerprint 0000000000000001)", or "none".
SettingValues split_dataset(const std::string& key, const std::string& text) {
  if (text == "none") return {};
  return {{key + ".size", text_after(text, "")},
          {key + ".fields", text_after(text, "(", ";")},
          {key + ".fingerprint", text_after(text, "fingerprint ", ")")}};
}

/// From "adamw with lr 0.01, betas 0.9 and 0.999, epsilon 1e-08, weight decay 0.01", which may end
/// with how the ranks combine their gradients.
SettingValues split_optimizer(const std::string& text) {
  const std::string round = text_after(text, "averaged every ");
  return {{"optimizer", text_after(text, "")},
          {"optimizer.lr", text_after(text, " lr ")},
          {"optimizer.weight_decay", text_after(text, "weight decay ")},
          {"optimizer.momentum", text_after(text, "momentum ")},
          {"optimizer.trust", text_after(text, "trust ")},
          {"optimizer.beta1", text_after(text, "betas ")},
          {"optimizer.beta2", text_after(text, " and ")},
          {"optimizer.epsilon", text_after(text, "epsilon ")},
          {"exact", text.find("on exact sums") != text.npos ? "true" : "false"},
          {"exact.micro_batch", text_after(text, "micro-batches of ")},
          {"sync_every", round.empty() ? "1" : round}};
}

/// What one of the library's settings becomes. Nothing if the name is one of the user's.
std::optional<SettingValues> migrate_setting(const std::string& name, const std::string& text) {
  const SettingValues keys{{"the seed", "seed"},
                           {"clip_norm", "clip_norm"},
                           {"freeze", "freeze"},
                           {"compression", "compression"},
                           {"batch_size", "batch_size"},
                           {"shuffle", "shuffle"},
                           {"shard_by", "shard_by"},
                           {"the schedule", "schedule.decay"},
                           {"min_lr", "schedule.min_lr"},
                           {"the schedule's factor", "schedule.factor"},
                           {"warmup_steps", "schedule.warmup_steps"},
                           {"the list of milestones", "schedule.milestones"},
                           {"batch norm (which --micro-batch makes local)", "batch_norm"}};
  if (keys.contains(name)) return SettingValues{{keys.at(name), text}};
  if (name == "the training data") return split_dataset("train_data", text);
  if (name == "the validation data") return split_dataset("validation_data", text);
  if (name == "the optimizer") return split_optimizer(text);
  if (name == "the start (--init)") return SettingValues{{"init", text_after(text, "checksum ")}};
  if (name != "the best evaluation") return std::nullopt;
  const bool highest = text.starts_with("the highest ");
  return SettingValues{{"monitor.metric", text_after(text, highest ? "highest " : "lowest ", "")},
                       {"monitor.higher_is_better", highest ? "true" : "false"}};
}

/// train_app stored "not given" for an unset option, and a heading before a model file.
std::string migrate_user_value(const std::string& name, const std::string& text) {
  constexpr std::string_view model_file = "a model file\n";
  if (!name.starts_with("--")) return text;
  if (text.starts_with(model_file)) return text.substr(model_file.size());
  return text == "not given" ? "" : text;
}

void migrate_settings(Json& record) {
  Json library = Json::object();
  Json user = Json::object();
  for (const auto& [name, text] : record.at("settings").items()) {
    const std::optional<SettingValues> values = migrate_setting(name, text);
    const bool is_digest = name == "the training data's digest";
    if (!values) user[is_digest ? "data-digest" : name] = migrate_user_value(name, text);
    for (const auto& [key, value] : values.value_or(SettingValues())) {
      if (!value.empty()) library[key] = value;
    }
  }
  record["settings"] = library;
  record["user_settings"] = user;
}

/// Format 1 could leave some counts out, and had only the monitored metric of the best evaluation.
void migrate_state(Json& state, const Json& settings) {
  for (const char* key : {"examples", "targets", "skipped_steps", "non_finite_steps", "input_ms",
                          "compute_ms", "communication_ms", "waiting_ms"}) {
    state[key] = state.value(key, Json(0));
  }
  state["span"] = state.value("span", 1);
  if (!state.contains("best") || !state["best"]["evaluation"]["metrics"].empty()) return;
  Json evaluation{{"examples", state.at("validation").at("examples")}};
  evaluation["metrics"][settings.at("monitor.metric").get<std::string>()] = state["best"]["value"];
  state["best"]["evaluation"] = evaluation;
}

}  // namespace

void migrate_from_format_1(Json& record) {
  if (record.contains("settings")) migrate_settings(record);
  if (record.contains("state")) migrate_state(record["state"], record.at("settings"));
}

}  // namespace lockstep
