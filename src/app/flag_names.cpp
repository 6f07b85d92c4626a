// The library's messages name an option as a C++ caller sets it, in backticks, and train_app prints
// its flag instead: `FitOptions::skip_bad = 5` becomes --skip-bad 5. The flag is the member's name
// with dashes, unless the table below says otherwise. Anything else in backticks stays as it is.
#include <array>
#include <charconv>
#include <utility>

#include "app/options.hpp"
#include "core/text.hpp"

namespace lockstep::app {
namespace {

/// An entry without a value renames the option, whatever its value is.
constexpr auto renamed = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"CheckpointOptions::keep", "--keep-checkpoints"},
    {"CheckpointOptions::steps", "--checkpoint-every"},
    {"FitOptions::validation", "--val-data"},
    {"Groups::groups", "--param-group"},
    {"Groups::rest", "--optimizer"},
    {"HeldOut::fraction", "--val-split"},
    {"LoraOptions::alpha", "--lora-alpha"},
    {"LoraOptions::rank", "--lora"},
    {"LoraOptions::targets", "--lora-targets"},
    {"Monitor::metric", "--monitor"},
    {"Objective::class_weights", "--class-weights"},
    {"OpenOptions::pixels = false", "--scale none"},
    {"OpenOptions::pixels = true", "--scale pixels"},
    {"OpenOptions::standardize = true", "--scale standard"},
    {"OpenOptions::start_from", "--init"},
    {"OpenOptions::targets", "--loss"},
    {"OpenOptions::targets = Targets::classes", "--loss cross-entropy"},
    {"OpenOptions::targets = Targets::values", "--loss mse"},
    {"OpenOptions::text_encoding", "--encoding"},
    {"OpenOptions::transforms", "--augment"},
    {"OpenOptions::unit_targets = true", "--loss bce"},
    {"OpenOptions::validation", "--val-data"},
    {"Schedule::decay", "--schedule"},
    {"Schedule::factor", "--lr-decay"},
    {"Schedule::milestones", "--lr-milestones"},
    {"Sgd::momentum", "--momentum"},
    {"Sgd::nesterov", "--nesterov"},
    {"StrategyOptions::same_kernels", "--exact"},
    {"TableOptions::decimal = ','", "--decimal comma"},
    {"TableOptions::decimal = '.'", "--decimal point"},
    {"TableOptions::header = 0", "--header none"},
    {"TableOptions::label_columns", "--label-key"},
    {"TableOptions::most_bad_rows", "--skip-bad"},
    {"TableOptions::scaling", "--scale"},
    {"TextOptions::completion_key", "--label-key"},
    {"TextOptions::packs", "--pack"},
    {"TextOptions::prompt_key", "--input-key"},
    {"TextOptions::text_encoding", "--encoding"},
    {"TextOptions::token_type", "--input-type"},
    {"TextOptions::validation", "--val-split"},
    {"TextOptions::vocabulary", "--classes"},
    {"TimeWindows::axis", "--time-axis"},
    {"TimeWindows::history", "--history"},
    {"TimeWindows::lead", "--lead"},
    {"TimeWindows::validation", "--val-split"},
    {"TorchModule::evaluation_path", "--eval-model"},
    {"TrainerOptions::compression", "--compress"},
    {"checkpoint", "--checkpoint"},
    {"fashion_mnist(folder)", "--data-dir"},
    {"request_stop", "`train_app stop`"},
    {"run_on_threads", "--replicas"},
    {"validation_transforms", "--val-transform"},
});

/// Returns the flag for `name`, such as "FitOptions::skip_bad", or an empty string if it has none.
std::string flag_for(std::string_view name) {
  for (const auto& [theirs, flag] : renamed) {
    if (theirs == name) return std::string(flag);
  }
  const std::size_t colons = name.find("::");
  if (colons == std::string_view::npos) return "";
  const std::string_view owner = name.substr(0, colons);
  if (!owner.ends_with("Options") && owner != "Monitor" && owner != "Schedule") return "";
  const std::string flag = with_dashes(name.substr(colons + 2));
  return find_option(flag) != nullptr ? "--" + flag : "";
}

/// Removes one of fmt's escapes, without its backslash, from `rest`, and returns what it stands
/// for.
std::string take_escape(std::string_view& rest) {
  const char kind = rest.front();
  const std::size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
  const std::string_view hex = rest.substr(1, digits);
  rest.remove_prefix(1 + hex.size());
  if (digits == 0) return {kind == 'n' ? '\n' : kind == 'r' ? '\r' : kind == 't' ? '\t' : kind};
  std::uint32_t code = 0;
  const bool is_number = std::from_chars(hex.begin(), hex.end(), code, 16).ec == std::errc();
  if (!is_number || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return "?";
  // fmt writes \x both for invisible characters up to the soft hyphen and for bytes that are no
  // UTF-8.
  if (kind == 'x' && code > 0xA0 && code != 0xAD) return {static_cast<char>(code)};
  return std::filesystem::path(std::u32string(1, code)).string();
}

/// Removes a value and the backtick after it from `rest`, and returns the value as a user types it.
/// The value is a word, `Enum::value`, a text as fmt's {:?} writes it, a list in braces, or
/// `Type(text)`.
std::optional<std::string> take_value(std::string_view& rest) {
  std::string value;
  bool has_text = false;
  for (bool in_text = false; !rest.empty();) {
    const char letter = rest.front();
    rest.remove_prefix(1);
    if (letter == '"') {
      has_text = true;
      in_text = !in_text;
    } else if (in_text) {
      value += letter == '\\' && !rest.empty() ? take_escape(rest) : std::string(1, letter);
    } else if (letter == '`') {
      if (has_text) return shell_quote(value);
      if (value.ends_with("::automatic")) return "auto";
      const std::size_t colons = value.rfind("::");
      return colons != std::string::npos ? with_dashes(value.substr(colons + 2)) : value;
    } else if (letter == '(') {
      value.clear();
    } else if (std::string_view("{} )").find(letter) == std::string_view::npos) {
      value += letter;
    }
  }
  return std::nullopt;
}

/// Translates what follows an opening backtick, and removes it from `rest` up to the closing one.
/// Returns nothing, and leaves `rest` as it is, if that is no option of train_app.
std::optional<std::string> take_option(std::string_view& rest) {
  const std::size_t end = rest.find('`');
  if (end == std::string_view::npos) return std::nullopt;
  if (std::string whole = flag_for(rest.substr(0, end)); !whole.empty()) {
    rest.remove_prefix(end + 1);
    return whole;
  }
  const std::size_t equals = rest.substr(0, end).find(" = ");
  const std::string flag = equals != std::string_view::npos ? flag_for(rest.substr(0, equals)) : "";
  if (flag.empty()) return std::nullopt;
  std::string_view after = rest.substr(equals + 3);
  const std::optional<std::string> value = take_value(after);
  if (!value) return std::nullopt;
  rest = after;
  const Option* const option = find_option(flag.substr(2));
  if (option == nullptr || option->kind() != Kind::flag) return flag + ' ' + *value;
  return value == "false" ? "--no-" + flag.substr(2) : flag;
}

}  // namespace

std::string with_flag_names(std::string_view message) {
  std::string translated;
  for (std::size_t tick = 0; (tick = message.find('`')) != std::string_view::npos;) {
    translated += message.substr(0, tick);
    message.remove_prefix(tick + 1);
    translated += take_option(message).value_or("`");
  }
  return translated.append(message);
}

}  // namespace lockstep::app
