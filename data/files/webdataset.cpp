// WebDataset's tar files. Members that follow each other, and whose names agree up to the first dot
// after the last slash, are one sample. The rest of each name is its field: a/1.seg.png is the
// field "seg.png" of the sample "a/1".
#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/file_set.hpp"
#include "data/files/formats.hpp"
#include "data/files/paths.hpp"
#include "data/files/records.hpp"
#include "io/archive.hpp"
#include "io/parsers.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

/// How a member holds its value, by its extension.
enum class MemberType : std::uint8_t { other, image, npy, json, text };

struct Sample {
  struct Field {
    /// The member's name after the first dot, in lower case.
    std::string name;
    Range bytes;

    MemberType type() const {
      const std::string_view extension = std::string_view(name).substr(name.rfind('.') + 1);
      if (format_by_name("member." + std::string(extension)) == Format::images) {
        return MemberType::image;
      }
      if (extension == "npy") return MemberType::npy;
      if (extension == "json") return MemberType::json;
      return extension == "txt" ? MemberType::text : MemberType::other;
    }
  };

  std::string key;
  /// Where its first member's headers start.
  std::int64_t start = 0;
  std::vector<Field> fields;

  /// Returns the field that `given` names, or else the only likely one, or else null.
  const Field* find(KeyKind kind, std::string_view given) const;
  /// Refuses a sample that is really several examples with a dot in their names, as leaf.0.png and
  /// leaf.1.png are. With `has_keys`, names without digits may be parts of one example.
  void check_is_one_example(bool has_keys) const;
  /// Says why `find` found none.
  [[noreturn]] void reject_missing(KeyKind kind, std::string_view given) const;
};

using Json = nlohmann::json;

constexpr auto label_members =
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
  return std::ranges::count(label_members, name) > 0;
}

/// Whether `given`, a list such as "jpg;png", names the field with or without its extension.
bool is_named(const Sample::Field& field, std::string_view given) {
  const std::string list = ';' + lower_case(given.substr(given.starts_with('.') ? 1 : 0)) + ';';
  const auto lists = [&](std::string_view name) {
    return list.find(';' + std::string(name) + ';') != std::string::npos;
  };
  return lists(field.name) || lists(stem_of(field.name));
}

/// Returns 0 if the field cannot be that part of the example, and more the likelier it is.
int match_score(const Sample::Field& field, KeyKind kind, std::string_view given) {
  const MemberType type = field.type();
  if (!given.empty()) {
    if (is_named(field, given)) return 2;
    return kind == KeyKind::label && type == MemberType::json ? 1 : 0;
  }
  const bool is_label = is_label_name(stem_of(field.name));
  if (kind == KeyKind::input) {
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
  reject_missing_key(KeyKind::label, is_free ? "" : key, "JSON key", names);
}

void parse_json_label(std::string_view text, std::string_view key, RecordLabel& to) {
  const Json whole = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (whole.is_discarded()) reject("its label is not valid JSON. Fix it, or remove the example.");
  const Json& label = whole.is_object() ? label_in(whole, key) : whole;
  if (label.is_string()) return to.set_name(label.get_ref<const std::string&>());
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
    reject("its label is no name, number or list of numbers. Check `OpenOptions::label_key`.");
  }
}

const Sample::Field* Sample::find(KeyKind kind, std::string_view given) const {
  const auto score = [&](const Sample::Field& field) { return match_score(field, kind, given); };
  const auto best = std::ranges::max_element(fields, {}, score);
  return score(*best) > 0 && std::ranges::count(fields, score(*best), score) == 1 ? &*best
                                                                                  : nullptr;
}

void Sample::check_is_one_example(bool has_keys) const {
  if (fields.size() < 2) return;
  struct Group {
    int members = 0;
    bool has_input = false;
  };
  // The members are grouped by what stands between the first dot and the last.
  std::map<std::string_view, Group> groups;
  for (const Field& field : fields) {
    const std::size_t dot = field.name.rfind('.');
    Group& group = groups[std::string_view(field.name).substr(0, dot == field.name.npos ? 0 : dot)];
    ++group.members;
    group.has_input = group.has_input || match_score(field, KeyKind::input, "") > 0;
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
          : " Only if they are one example's parts, give `OpenOptions::input_key`.");
}

void Sample::reject_missing(KeyKind kind, std::string_view given) const {
  if (fields.size() == 1) {
    reject(
        "it has only the member .{:.80}, and no {} beside it. A sample's members must follow each "
        "other, as tar --sort=name writes them. If this is an archive of other files, unpack it.",
        fields[0].name, kind == KeyKind::input ? "image or .npy" : "label");
  }
  std::vector<std::string> names;
  for (const Sample::Field& field : fields) names.push_back(field.name);
  reject_missing_key(kind, given, "member", names);
}

/// Reads the samples of a tar file in turn.
class SampleReader {
 public:
  SampleReader(Range extent, io::Archive::Read read)
      : archive_(io::Archive::Kind::tar, extent, std::move(read)) {}

  std::optional<Sample> next() {
    while (!ended_) {
      const std::optional<io::Archive::Member> member = archive_.next();
      if (!member) break;
      const std::string_view path = member->name;
      const std::string_view name = base_name(path);
      if (name.find('.') == name.npos || is_junk(name) || path.starts_with("__")) continue;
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

 private:
  io::Archive archive_;
  /// The members that have been read of the next sample.
  std::optional<Sample> ahead_;
  bool ended_ = false;
};

void parse_npy_input(std::string_view npy, Record& record) {
  record.array = io::parse_bytes(bytes_of(npy), [](io::InputFile& file) {
    return io::parse_npy(file, /*booleans=*/DType::i8);
  });
  const Shape& stored = record.array.shape();
  if (stored.elements() == 0) {
    reject("its array has the shape {}, and so no values.", to_string(stored));
  }
  record.input = {InputKind::array, record.array.bytes(), record.array.dtype(),
                  stored.rank() == 0 ? Shape{1} : stored};
}

/// Reads a member as a label. From a JSON object it takes `key`, or else a key of a usual name.
void parse_member_label(std::string_view bytes, MemberType type, std::string_view key,
                        const std::string& text_encoding, RecordLabel& to) {
  if (bytes.size() > most_label_bytes) {
    reject("its label has {}, and the limit is {}. Check `OpenOptions::label_key`.",
           format_bytes(bytes.size()), format_bytes(most_label_bytes));
  }
  if (type == MemberType::json) return parse_json_label(bytes, key, to);
  if (type == MemberType::npy) {
    const auto parse = [](io::InputFile& file) { return io::parse_npy(file, DType::u8); };
    const Tensor array = io::parse_bytes(bytes_of(bytes), parse).to(DType::f64);
    to.numbers.assign(array.values<double>().begin(), array.values<double>().end());
    if (to.numbers.empty()) reject("its label is empty. Fill it in, or remove the example.");
    return;
  }
  to.set_name(io::decode_text(bytes, text_encoding));
  // A .cls holds a class number, where a .txt holds a name.
  if (type != MemberType::text) to.parse_numbers();
}

class WebDataset final : public Shards {
 public:
  WebDataset(const FileSet& set, const OpenOptions& options)
      : Shards(set, options),
        input_key_(options.input_key),
        label_key_(options.label_key),
        text_encoding_(options.text_encoding),
        legacy_(uses_legacy_rules(options)) {
    const auto scan = [this](const auto& file, const Heartbeat& heartbeat) {
      return index(file, heartbeat);
    };
    for (const std::string& bytes : scan_files(options.peers, scan)) {
      Unpacker in(bytes);
      entries_.push_back(in.vector<Entry>());
      add_file(std::ssize(entries_.back()), in.get<std::uint64_t>());
    }
  }

  std::string location(std::int64_t id) const override {
    const Position position = locate(id);
    const std::string& file = files()[position.file].name;
    try {
      return fmt::format("{}, sample {} ({:.200})", file, position.record, sample_at(position).key);
    } catch (const Error&) {
      return fmt::format("{}, sample {}", file, position.record);
    }
  }

  void read(std::int64_t id, Wanted wanted, Record& to) const override {
    const Position position = locate(id);
    const Entry& entry = entries_[position.file][position.record];
    if (wanted.input && entry.input.begin == 0) {
      sample_at(position).reject_missing(KeyKind::input, input_key_);
    }
    if (wanted.label) {
      if (entry.label.begin == 0) sample_at(position).reject_missing(KeyKind::label, label_key_);
      read_bytes(position.file, entry.label, to.bytes);
      parse_member_label(to.bytes, entry.label_type, label_key_, text_encoding_, to.label);
    }
    if (!wanted.input) return;
    read_bytes(position.file, entry.input, to.bytes);
    if (entry.input_type == MemberType::npy) return parse_npy_input(to.bytes, to);
    to.input = {InputKind::encoded, bytes_of(to.bytes)};
  }

 private:
  /// A member that the sample lacks begins at 0, where only a header can.
  struct Entry {
    std::int64_t start = 0;
    Range input;
    Range label;
    MemberType input_type = MemberType::other;
    MemberType label_type = MemberType::other;
  };

  std::string index(const io::RandomFile& file, const Heartbeat& heartbeat) const {
    std::vector<Entry> entries;
    std::uint64_t hash = 0;
    if (file.size() > 0) {
      SampleReader samples({0, file.size()}, [&](auto offset, auto to) { file.read(offset, to); });
      while (const std::optional<Sample> sample = samples.next()) {
        if (!legacy_) sample->check_is_one_example(!input_key_.empty());
        Entry& entry = entries.emplace_back(Entry{sample->start});
        if (const Sample::Field* input = sample->find(KeyKind::input, input_key_)) {
          entry.input = input->bytes;
          entry.input_type = input->type();
        }
        if (const Sample::Field* label = sample->find(KeyKind::label, label_key_)) {
          entry.label = label->bytes;
          entry.label_type = label->type();
        }
        hash = hash_value(entry.input, hash_value(entry.label, hash));
        heartbeat();
      }
    }
    return Packer().put(entries).put(hash).take();
  }

  /// Reads a sample's headers again. Only messages need the names, so the index does not keep them.
  Sample sample_at(Position position) const {
    const std::size_t file = position.file;
    SampleReader samples({extent(position).begin, files()[file].bytes},
                         [&](auto offset, auto to) { open_files().read(file, offset, to); });
    if (std::optional<Sample> sample = samples.next()) return std::move(*sample);
    fail("{}: the file has changed since it was opened.", files()[file].name);
  }

  Range extent(Position position) const override {
    const std::vector<Entry>& entries = entries_[position.file];
    const std::int64_t next = position.record + 1;
    return {entries[position.record].start,
            next < std::ssize(entries) ? entries[next].start : files()[position.file].bytes};
  }

  std::string input_key_;
  std::string label_key_;
  std::string text_encoding_;
  bool legacy_;
  /// The samples of each file.
  std::vector<std::vector<Entry>> entries_;
};

}  // namespace

Dataset open_webdataset(const FileSet& files, const OpenOptions& options) {
  return record_source(std::make_unique<WebDataset>(files, options), options);
}

}  // namespace lockstep::data
