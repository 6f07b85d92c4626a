#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "data/files/contents.hpp"
#include "data/files/samples.hpp"
#include "data/files/shards.hpp"

namespace lockstep::data {
namespace {

class WebDataset final : public Shards {
 public:
  WebDataset(FileSet set, const OpenOptions& options)
      : Shards(std::move(set)),
        input_key_(options.input_key),
        label_key_(options.label_key),
        text_encoding_(options.text_encoding),
        as_released_(reads_as_released(options)) {
    const auto scan = [this](const auto& file, const Heartbeat& heartbeat) {
      return index(file, heartbeat);
    };
    for (const std::string& bytes : scan_files(options.peers, scan)) {
      Unpacker in(bytes);
      entries_.push_back(in.vector<Entry>());
      add_file(std::ssize(entries_.back()), in.get<std::uint64_t>());
    }
  }

  std::string place(std::int64_t id) const override {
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
      sample_at(position).reject_missing(Key::input, input_key_);
    }
    if (wanted.label) {
      if (entry.label.begin == 0) sample_at(position).reject_missing(Key::label, label_key_);
      read_bytes(position.file, entry.label, to.bytes);
      parse_member_label(to.bytes, entry.label_type, label_key_, text_encoding_, to.label);
    }
    if (!wanted.input) return;
    read_bytes(position.file, entry.input, to.bytes);
    if (entry.input_type == MemberType::npy) return set_npy_input(to.bytes, to);
    to.input = {RecordInput::Kind::encoded, bytes_of(to.bytes)};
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
    std::uint64_t digest = 0;
    if (file.size() > 0) {
      Samples samples({0, file.size()}, [&](auto offset, auto to) { file.read(offset, to); });
      while (const std::optional<Sample> sample = samples.next()) {
        if (!as_released_) sample->check_is_one_example(!input_key_.empty());
        Entry& entry = entries.emplace_back(Entry{sample->start});
        if (const Sample::Field* input = sample->find(Key::input, input_key_)) {
          entry.input = input->bytes;
          entry.input_type = input->type();
        }
        if (const Sample::Field* label = sample->find(Key::label, label_key_)) {
          entry.label = label->bytes;
          entry.label_type = label->type();
        }
        digest = hash_value(entry.input, hash_value(entry.label, digest));
        heartbeat();
      }
    }
    return Packer().put(entries).put(digest).take();
  }

  /// Only messages need the names, so the index leaves them in the file.
  Sample sample_at(Position position) const {
    const std::size_t file = position.file;
    Samples samples({extent(position).begin, files()[file].bytes},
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
  bool as_released_;
  /// By file.
  std::vector<std::vector<Entry>> entries_;
};

}  // namespace

std::unique_ptr<Records> index_webdataset(FileSet files, const OpenOptions& options) {
  return std::make_unique<WebDataset>(std::move(files), options);
}

}  // namespace lockstep::data
