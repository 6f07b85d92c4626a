#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "data/files/contents.hpp"
#include "data/files/packing.hpp"
#include "data/files/records.hpp"

namespace lockstep::data {
namespace {

std::string_view class_of(std::string_view key) {
  return key.substr(0, key.find('/'));
}

/// An image a file. The index is the files' names, end to end, and 16 bytes for each.
class ImageFolder final : public Records {
 public:
  ImageFolder(const Agreement& files, const OpenOptions& options)
      : name_(files.name), notes_(files.listing.notes), readers_(files.listing.readers) {
    const Listing& listing = files.listing;
    for (const auto& argument : listing.arguments) prefixes_.push_back(argument.prefix);
    images_.reserve(listing.entries.size());
    for (const Listing::Entry& entry : listing.entries) {
      keys_ += entry.key;
      images_.push_back({keys_.size(), entry.argument, entry.readers});
      fingerprint_ = hash_value(entry.contents, fingerprint_);
      if (options.labelled) fingerprint_ = hash_bytes(bytes_of(class_of(entry.key)), fingerprint_);
    }
    keys_.shrink_to_fit();
    fingerprint_ = hash_value(sum_of_unseen_sizes(listing, options.peers), fingerprint_);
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
    const io::RandomFile file(place(id));
    check_record_size(file.size());
    to.bytes.resize(file.size());
    file.read(0, std::as_writable_bytes(std::span(to.bytes)));
    to.input = {RecordInput::Kind::encoded, bytes_of(to.bytes)};
  }

 private:
  struct Image {
    std::size_t key_end;
    int prefix;
    int readers;
  };

  std::string_view key(std::int64_t id) const {
    const std::size_t begin = id == 0 ? 0 : images_[id - 1].key_end;
    return std::string_view(keys_).substr(begin, images_[id].key_end - begin);
  }

  /// Of a large folder the ranks have opened only a sample. They share the asking for the other
  /// files' sizes, so that the fingerprint notices a replaced image.
  std::uint64_t sum_of_unseen_sizes(const Listing& listing, const Peers& peers) const {
    const auto sums = on_each_rank(peers, [&](const Pulse& pulse) {
      std::uint64_t sum = 0;
      for (std::int64_t id = 0; id < size(); ++id) {
        if (listing.entries[id].contents != Contents{}) continue;
        if (owner_of(id, readers(id), peers) != peers.rank) continue;
        std::error_code unreadable;  // Then the size is -1, and the read will say why.
        sum += hash_value(std::filesystem::file_size(place(id), unreadable), id);
        pulse();
      }
      return Packer().put(sum).take();
    });
    std::uint64_t total = 0;
    for (const std::string& sum : sums) total += Unpacker(sum).get<std::uint64_t>();
    return total;
  }

  std::string name_;
  std::vector<std::string> notes_;
  std::vector<std::vector<int>> readers_;
  std::vector<std::string> prefixes_;
  std::string keys_;
  std::vector<Image> images_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace

std::unique_ptr<Records> index_images(const Agreement& files, const OpenOptions& options) {
  const std::vector<Listing::Entry>& entries = files.listing.entries;
  const std::string_view first = class_of(entries.front().key);
  const auto is_of_first = [&](const auto& entry) { return class_of(entry.key) == first; };
  if (options.labelled && !options.like && std::ranges::all_of(entries, is_of_first)) {
    reject(
        "{}: all its images lie in one folder, {}, so they have no classes. Give a folder that "
        "holds a folder of images for each class.",
        files.name, first);
  }
  return std::make_unique<ImageFolder>(files, options);
}

}  // namespace lockstep::data
