#include "data/files/records.hpp"

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/files/file_set.hpp"
#include "data/files/remote.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {

void reject_missing_key(KeyKind kind, std::string_view given, std::string_view noun,
                        std::span<const std::string> names) {
  const std::string_view field = kind == KeyKind::input   ? "input"
                                 : kind == KeyKind::label ? "label"
                                                          : "mask";
  if (names.empty()) reject("it has no {}s, and so no {}.", noun, field);
  std::vector<std::string> quoted;
  for (const std::string& name : names) quoted.push_back(fmt::format("\"{:.80}\"", name));
  const std::string list = format_list(quoted, 30);
  if (!given.empty()) {
    reject("it has no {} \"{}\", only {}. Check `OpenOptions::{}_key`.", noun, given, list, field);
  }
  reject("no one {0} is plainly the {1}: it has {2}. Choose one with `OpenOptions::{1}_key`.", noun,
         field, list);
}

void check_record_size(std::int64_t bytes) {
  if (bytes <= most_record_bytes) return;
  reject("it has {}, and the limit for one example is {}. Remove it, or make it smaller.",
         format_bytes(bytes), format_bytes(most_record_bytes));
}

void RecordLabel::set_name(std::string_view text) {
  constexpr std::size_t most_name_bytes = 64U << 10U;
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  text = text.substr(0, text.find_last_not_of(space) + 1);
  if (text.empty()) reject("its label is empty. Fill it in, or remove the example.");
  if (text.size() > most_name_bytes || text.find('\0') != text.npos) {
    reject(
        "its label is neither numbers nor text of at most {}. Check `OpenOptions::label_key` and "
        "`OpenOptions::text_encoding`.",
        format_bytes(most_name_bytes));
  }
  numbers.clear();
  name = text;
}

bool RecordLabel::parse_numbers() {
  constexpr std::string_view between = " \t\r\n,";
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find_first_of(between));
    const char* const end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data(), end, numbers.emplace_back());
    if (error != std::errc() || stop != end) {
      numbers.clear();
      return false;
    }
    rest.remove_prefix(std::min(rest.find_first_not_of(between, word.size()), rest.size()));
  }
  return true;
}

void RecordLabel::require_class(std::int64_t width) {
  const std::int64_t count = std::ssize(numbers);
  if (count == 0 && width == 0) return;
  if (count == 0) {
    reject(
        "the label \"{:.80}\" is text, where the others are numbers. Fix it, or remove the "
        "example.",
        name);
  }
  if (count != std::max<std::int64_t>(width, 1)) {
    reject("its label has {}, unlike the others. Fix it, or remove the example.",
           plural(count, "number"));
  }
  name = std::to_string(stored_class(numbers));
}

void RecordLabel::require_numbers() {
  if (!numbers.empty() || parse_numbers()) return;
  reject(
      "the label \"{:.80}\" is no number, as this loss needs. Fix it, or use `OpenOptions::targets "
      "= Targets::classes`.",
      name);
}

Shards::Shards(const FileSet& set, const OpenOptions& options)
    : Records(set.name, set.notes),
      open_(set.files),
      version_(version_in_stores(set.files, options.peers)) {
  Packer form;
  form.put(set.format).put(options.input_key).put(options.label_key).put(options.text_encoding);
  form.put(uses_legacy_rules(options));
  if (version_ != 0) version_ = hash_bytes(bytes_of(form.take()), version_);
  fingerprint_ = set.fingerprint();
}

std::vector<Part> Shards::parts() const {
  std::vector<Part> parts;
  for (std::size_t i = 0; i < files().size(); ++i) {
    parts.push_back({starts_[i + 1] - starts_[i], files()[i].readers});
  }
  return parts;
}

void Shards::will_read(Range ids) const {
  if (ids.size() <= 0) return;
  const Position first = locate(ids.begin);
  const Position last = locate(std::min(ids.end, starts_[first.file + 1]) - 1);
  open_.will_read(first.file, {extent(first).begin, extent(last).end});
}

std::span<const int> Shards::readers(std::int64_t id) const {
  return files()[locate(id).file].readers;
}

std::string Shards::location(std::int64_t id) const {
  const Position position = locate(id);
  return fmt::format("{}, record {}", files()[position.file].name, position.record);
}

std::vector<std::string> Shards::scan_files(const Peers& peers, const Scan& scan) const {
  std::vector<int> owners;
  for (const DataFile& file : files()) {
    owners.push_back(owner_of(owners.size(), file.readers, peers));
  }
  Lookahead ahead(owners.size(), files_ahead * peers.ranks(), [&](std::size_t task) {
    if (owners[task] == peers.rank) prefetch_start(files()[task].path);
  });
  return remembered(version_, "index", peers, [&] {
    return share_tasks(peers, owners, [&](std::size_t task, const Heartbeat& heartbeat) {
      ahead.reach(task);
      const DataFile& file = files()[task];
      return io::naming(file.name, [&] { return scan(io::RandomFile(file.path), heartbeat); });
    });
  });
}

void Shards::add_file(std::int64_t records, std::uint64_t hash) {
  starts_.push_back(starts_.back() + records);
  fingerprint_ = hash_value(hash, fingerprint_);
}

Shards::Position Shards::locate(std::int64_t id) const {
  const auto start = std::ranges::upper_bound(starts_, id) - 1;
  return {static_cast<std::size_t>(start - starts_.begin()), id - *start};
}

void Shards::read_bytes(std::size_t file, Range bytes, std::string& to) const {
  check_record_size(bytes.size());
  to.resize(bytes.size());
  open_.read(file, bytes.begin, std::as_writable_bytes(std::span(to)));
}

}  // namespace lockstep::data
