#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "data/files/class_folders.hpp"
#include "data/files/contents.hpp"
#include "data/files/records.hpp"

namespace lockstep::data {
namespace {

/// The size in the upper half, and a hash of the time of modification in the lower.
std::uint64_t version_of(const io::FileStamp& stamp) {
  return static_cast<std::uint64_t>(stamp.size) << 32U | hash_value(stamp.modified) >> 32U;
}

/// An image a file. The index is the files' names, end to end, and 24 bytes for each.
class ImageFolder final : public Records {
 public:
  ImageFolder(const Agreement& files, const OpenOptions& options)
      : name_(files.name), notes_(files.listing.notes), readers_(files.listing.readers) {
    const Listing& listing = files.listing;
    for (const auto& argument : listing.arguments) prefixes_.push_back(argument.prefix);
    images_.reserve(listing.entries.size());
    for (const Listing::Entry& entry : listing.entries) {
      keys_ += entry.key;
      images_.push_back({keys_.size(), entry.argument, entry.readers, entry.contents.whole});
      are_hashed_ = are_hashed_ || entry.contents.whole != 0;
      fingerprint_ = hash_value(entry.contents, fingerprint_);
      if (options.labelled) fingerprint_ = hash_bytes(bytes_of(class_of(entry.key)), fingerprint_);
    }
    keys_.shrink_to_fit();
    fingerprint_ = hash_value(stamp_images(listing, options.peers), fingerprint_);
    if (options.labelled && !options.like) {
      if (const auto note = note_on_class_order(listing)) notes_.push_back(*note);
    }
  }

  std::string name() const override { return name_; }
  std::int64_t size() const override { return std::ssize(images_); }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  std::vector<std::string> notes() const override { return notes_; }

  std::vector<Part> parts() const override {
    std::vector<Part> parts;
    parts.reserve(images_.size());
    for (const Image& image : images_) parts.push_back({1, readers_[image.readers]});
    return parts;
  }

  std::span<const int> readers(std::int64_t id) const override {
    return readers_[images_[id].readers];
  }

  std::string place(std::int64_t id) const override {
    return prefixes_[images_[id].prefix] + std::string(key(id));
  }

  void read(std::int64_t id, Wanted wanted, Record& to) const override {
    if (wanted.label) {
      to.label.numbers.clear();
      to.label.name = class_of(key(id));
    }
    if (!wanted.input) return;
    read_file(id, to.bytes);
    to.input = {RecordInput::Kind::encoded, bytes_of(to.bytes)};
  }

 private:
  struct Image {
    std::size_t key_end;
    int prefix;
    int readers;
    /// What it was at the start: the hash of its bytes, or else `version_of`. 0 if it was not
    /// there.
    std::uint64_t version;
  };

  std::string_view key(std::int64_t id) const {
    const std::size_t begin = id == 0 ? 0 : images_[id - 1].key_end;
    return std::string_view(keys_).substr(begin, images_[id].key_end - begin);
  }

  /// Gives a version to the images that have not been hashed, for which the ranks share the asking.
  /// Returns a hash of the sizes that no rank had seen, so that the fingerprint covers every image.
  std::uint64_t stamp_images(const Listing& listing, const Peers& peers) {
    const auto owner = [&](std::int64_t id) { return owner_of(id, readers(id), peers); };
    const auto reports = on_each_rank(peers, [&](const Heartbeat& heartbeat) {
      Packer report;
      for (std::int64_t id = 0; id < size(); ++id) {
        if (images_[id].version != 0 || owner(id) != peers.rank) continue;
        // If there is no stamp, the read will say why.
        const std::optional<io::FileStamp> stamp = io::stamp_of(place(id));
        report.put(stamp ? stamp->size : -1).put(stamp ? version_of(*stamp) : 0);
        heartbeat();
      }
      return report.take();
    });
    std::vector<Unpacker> by_rank(reports.begin(), reports.end());
    std::uint64_t sum = 0;
    for (std::int64_t id = 0; id < size(); ++id) {
      if (images_[id].version != 0) continue;
      Unpacker& report = by_rank[owner(id)];
      const auto bytes = report.get<std::int64_t>();
      const auto version = report.get<std::uint64_t>();
      if (listing.entries[id].contents == Contents{}) sum += hash_value(bytes, id);
      if (!are_hashed_) images_[id].version = version;
    }
    return sum;
  }

  /// An image that has changed is an Error, so that --skip-bad does not pass it.
  void read_file(std::int64_t id, std::string& bytes) const {
    const std::string path = place(id);
    const std::uint64_t version = images_[id].version;
    std::optional<io::FileStamp> stamp;
    try {
      const io::RandomFile file(path);
      stamp = file.stamp();
      check_record_size(file.size());
      bytes.resize(file.size());
      file.read(0, std::as_writable_bytes(std::span(bytes)));
      if (!are_hashed_ && !file.is_unchanged()) stamp = io::stamp_of(path);
    } catch (const InputError&) {
      const std::optional<io::FileStamp> now = io::stamp_of(path);
      if (version == 0 || (now && (!stamp || stamp->size == now->size))) throw;
      stamp.reset();
    }
    if (version == 0) return;
    if (stamp && (are_hashed_ ? whole_hash(bytes_of(bytes)) == version : matches(*stamp, version)))
      return;
    fail("{}: the file has changed since the data set was opened. Do not change it during a run.",
         path);
  }

  /// The version may come from another host's copy, which has a time of its own. So times count
  /// only for a file that has had some change since the start.
  bool matches(const io::FileStamp& stamp, std::uint64_t version) const {
    const std::uint64_t now = version_of(stamp);
    return now == version || (now >> 32U == version >> 32U && stamp.changed < opened_);
  }

  std::string name_;
  std::vector<std::string> notes_;
  std::vector<std::vector<int>> readers_;
  std::vector<std::string> prefixes_;
  std::string keys_;
  std::vector<Image> images_;
  bool are_hashed_ = false;
  std::int64_t opened_ = io::file_clock_now();
  std::uint64_t fingerprint_ = 0;
};

}  // namespace

std::unique_ptr<Records> index_images(const Agreement& files, const OpenOptions& options) {
  if (options.labelled) {
    // Ranks may know a folder by different paths, and are to give one message.
    on_each_rank(options.peers, [&](const Heartbeat&) {
      check_class_folders(files, options);
      return "";
    });
  }
  return std::make_unique<ImageFolder>(files, options);
}

}  // namespace lockstep::data
