#include "data/files/samples.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/names.hpp"
#include "io/parsers.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

constexpr auto label_names =
    std::to_array<std::string_view>({"cls", "class", "label", "labels", "target", "output", "y"});
constexpr std::size_t most_fields = 1000;
constexpr std::size_t most_label_bytes = 1U << 20U;

std::string_view stem_of(std::string_view field) {
  return field.substr(0, field.find('.'));
}

bool has_digit(std::string_view text) {
  return text.find_first_of("0123456789") != text.npos;
}

bool is_label_name(std::string_view name) {
  return std::ranges::count(label_names, name) > 0;
}

/// Whether the field is one of "jpg;png", with or without its own extension.
bool is_named(const Sample::Field& field, std::string_view given) {
  const std::string list = ';' + lower_case(given.substr(given.starts_with('.') ? 1 : 0)) + ';';
  const auto lists = [&](std::string_view name) {
    return list.find(';' + std::string(name) + ';') != std::string::npos;
  };
  return lists(field.name) || lists(stem_of(field.name));
}

/// 0 for a field that cannot be that part of the example, and more for a likelier one.
int fitness(const Sample::Field& field, Key part, std::string_view given) {
  const MemberType type = field.type();
  if (!given.empty()) {
    if (is_named(field, given)) return 2;
    return part == Key::label && type == MemberType::json ? 1 : 0;
  }
  const bool is_label = is_label_name(stem_of(field.name));
  if (part == Key::input) {
    return !is_label && (type == MemberType::image || type == MemberType::npy);
  }
  if (is_label) return 3;
  if (type == MemberType::json || type == MemberType::text) return 2;
  // The sample's own name may have a dot, as in 17.v2.cls.
  return field.name.ends_with(".cls") ? 1 : 0;
}

const Json& label_in(const Json& object, std::string_view key) {
  if (const auto given = object.find(key); !key.empty() && given != object.end()) return *given;
  std::vector<std::string> names;
  for (const auto& item : object.items()) names.push_back(item.key());
  // The key may have named the member.
  const bool is_free = key.empty() || key.ends_with("json");
  if (is_free && std::ranges::count_if(names, is_label_name) == 1) {
    return object.at(*std::ranges::find_if(names, is_label_name));
  }
  reject_keys(Key::label, is_free ? "" : key, "JSON key", names);
}

void parse_json_label(std::string_view text, std::string_view key, RecordLabel& to) {
  const Json whole = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (whole.is_discarded()) reject("its label is not valid JSON. Fix it, or remove the example.");
  const Json& label = whole.is_object() ? label_in(whole, key) : whole;
  if (label.is_string()) return set_name(label.get_ref<const std::string&>(), to);
  to.numbers.clear();
  // A number or a boolean iterates as itself.
  for (const Json& item : label) {
    if (label.is_object() || !(item.is_number() || item.is_boolean())) {
      to.numbers.clear();
      break;
    }
    to.numbers.push_back(item.is_boolean() ? item.get<bool>() : item.get<double>());
  }
  if (to.numbers.empty()) {
    reject("its label is no name, number or list of numbers. Check --label-key.");
  }
}

}  // namespace

MemberType Sample::Field::type() const {
  const std::string_view extension = std::string_view(name).substr(name.rfind('.') + 1);
  if (format_by_name("member." + std::string(extension)) == Format::images) {
    return MemberType::image;
  }
  if (extension == "npy") return MemberType::npy;
  if (extension == "json") return MemberType::json;
  return extension == "txt" ? MemberType::text : MemberType::other;
}

const Sample::Field* Sample::find(Key part, std::string_view given) const {
  const auto fit = [&](const Sample::Field& field) { return fitness(field, part, given); };
  const auto best = std::ranges::max_element(fields, {}, fit);
  return fit(*best) > 0 && std::ranges::count(fields, fit(*best), fit) == 1 ? &*best : nullptr;
}

void Sample::check_is_one_example(bool has_keys) const {
  if (fields.size() < 2) return;
  struct Group {
    int members = 0;
    bool has_input = false;
  };
  // The members by what stands between the first dot and the last.
  std::map<std::string_view, Group> groups;
  for (const Field& field : fields) {
    const std::size_t dot = field.name.rfind('.');
    Group& group = groups[std::string_view(field.name).substr(0, dot == field.name.npos ? 0 : dot)];
    ++group.members;
    group.has_input = group.has_input || fitness(field, Key::input, "") > 0;
  }
  std::vector<std::string_view> whole;
  bool all_are_numbers = true;
  for (const auto& [middle, group] : groups) {
    if (group.has_input && group.members > 1 &&
        (has_digit(middle) || !has_keys || middle.empty())) {
      whole.push_back(middle);
    }
    all_are_numbers = all_are_numbers && group.has_input && has_digit(middle) &&
                      middle.find_first_not_of("0123456789.") == middle.npos;
  }
  if (whole.size() < 2 && !(all_are_numbers && groups.size() > 1)) return;
  const Field& dotted = *std::ranges::find_if(
      fields, [](const Field& field) { return field.name.find('.') != field.name.npos; });
  std::string renamed = dotted.name;
  std::ranges::replace(std::span(renamed).first(renamed.rfind('.')), '.', '_');
  reject(
      "a sample's name ends at the first dot, so {} with {:.200} before that dot would be one "
      "example. Rename them so that only the extension follows a dot, as {:.200}_{:.80} for "
      "{:.200}.{:.80}.{}",
      plural(std::ssize(fields), "member"), key, key, renamed, key, dotted.name,
      has_digit(dotted.name.substr(0, dotted.name.rfind('.')))
          ? ""
          : " Only if they are one example's parts, give --input-key.");
}

void Sample::reject_missing(Key part, std::string_view given) const {
  if (fields.size() == 1) {
    reject(
        "it has only the member .{:.80}, and no {} beside it. A sample's members must follow each "
        "other, as tar --sort=name writes them. If this is an archive of other files, unpack it.",
        fields[0].name, part == Key::input ? "image or .npy" : "label");
  }
  std::vector<std::string> names;
  for (const Sample::Field& field : fields) names.push_back(field.name);
  reject_keys(part, given, "member", names);
}

std::optional<Sample> Samples::next() {
  while (!ended_) {
    const std::optional<Archive::Member> member = archive_.next();
    if (!member) break;
    const std::string_view path = member->name;
    const std::string_view name = base_name(path);
    if (name.find('.') == name.npos || is_clutter(name) || path.starts_with("__")) continue;
    const std::size_t dot = path.size() - name.size() + name.find('.');
    Sample::Field field{lower_case(path.substr(dot + 1)), member->bytes};
    if (ahead_ && ahead_->key == path.substr(0, dot)) {
      if (ahead_->fields.size() == most_fields) {
        reject(
            "its sample {:.200} has more than {} members, which is the limit. Give each example "
            "a name of its own before the first dot.",
            ahead_->key, format_count(most_fields));
      }
      ahead_->fields.push_back(std::move(field));
      continue;
    }
    Sample begun{std::string(path.substr(0, dot)), member->start, {std::move(field)}};
    if (std::optional<Sample> whole = std::exchange(ahead_, std::move(begun))) return whole;
  }
  ended_ = true;
  return std::exchange(ahead_, std::nullopt);
}

void parse_member_label(std::string_view bytes, MemberType type, std::string_view key,
                        const std::string& text_encoding, RecordLabel& to) {
  if (bytes.size() > most_label_bytes) {
    reject("its label has {}, and the limit is {}. Check --label-key.", format_bytes(bytes.size()),
           format_bytes(most_label_bytes));
  }
  if (type == MemberType::json) return parse_json_label(bytes, key, to);
  if (type == MemberType::npy) {
    const auto parse = [](io::InputFile& file) { return io::parse_npy(file, DType::u8); };
    const Tensor array = io::parse_bytes(bytes_of(bytes), parse).to(DType::f64);
    to.numbers.assign(array.values<double>().begin(), array.values<double>().end());
    if (to.numbers.empty()) reject("its label is empty. Fill it in, or remove the example.");
    return;
  }
  set_name(io::decode_text(bytes, text_encoding), to);
  // A .cls holds a class number, where a .txt holds a name.
  if (type != MemberType::text) name_to_numbers(to);
}

}  // namespace lockstep::data
