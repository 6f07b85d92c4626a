// Folders of images, as torchvision's ImageFolder reads them: each file is an example, and the
// folder that it lies in names its class.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include <lockstep/data/annotated.hpp>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/files/file_set.hpp"
#include "data/files/formats.hpp"
#include "data/files/manifest.hpp"
#include "data/files/paths.hpp"
#include "data/files/records.hpp"
#include "data/files/remote.hpp"

namespace lockstep::data {
namespace {

struct ClassFolder {
  /// The folder's path, with a slash at the end.
  std::string path;
  /// Whether an image lies in the folder itself.
  bool has_images = false;
  /// The names of the folders below it, at any depth.
  std::set<std::string_view> below;
};

/// The class folders by name. The names point into the listing's keys.
using ClassFolders = std::map<std::string_view, ClassFolder>;

ClassFolders class_folders(const Listing& listing) {
  ClassFolders folders;
  std::string_view previous;
  for (const Listing::Entry& entry : listing.entries) {
    std::string_view rest = std::string_view(entry.key).substr(0, entry.key.rfind('/') + 1);
    if (rest == previous) continue;
    previous = rest;
    const std::string_view name = class_of(rest);
    ClassFolder& folder = folders[name];
    if (folder.path.empty()) {
      folder.path = fmt::format("{}{}/", listing.arguments[entry.argument].prefix, name);
    }
    rest.remove_prefix(name.size() + 1);
    if (rest.empty()) folder.has_images = true;
    for (; !rest.empty(); rest.remove_prefix(rest.find('/') + 1))
      folder.below.insert(class_of(rest));
  }
  return folders;
}

bool has_class(const std::optional<Encoding>& encoding, std::string_view name) {
  return encoding && std::ranges::find(encoding->classes, name) != encoding->classes.end();
}

void refuse_one_folder(const std::string& data, std::string_view name, const ClassFolder& folder,
                       const OpenOptions& options) {
  const bool is_number = name.find_first_not_of("0123456789") == name.npos;
  if (options.like && (options.like->classes.empty() ? is_number : has_class(options.like, name))) {
    return;
  }
  if (!folder.has_images) {
    reject(
        "{}: all its images lie below one folder, {}, so they have no classes. If that holds a "
        "folder for each class, give {}.",
        data, name, folder.path);
  }
  reject(
      "{}: all its images lie in one folder, {}, so they have no classes. Give a folder that holds "
      "a folder of images for each class.{}",
      data, name, options.like ? " Only predict reads images without classes." : "");
}

/// Refuses a training folder beside a test folder. "bullet train" and "test tube" are classes, so a
/// name of several words counts only if its folder holds other folders.
void refuse_sets(const std::string& data, const ClassFolders& folders) {
  const auto find = [&](Subset subset, Subset other) {
    return std::ranges::find_if(folders, [&](const auto& named) {
      const auto& [name, folder] = named;
      const bool is_one_word = name.find_first_of(" _-") == name.npos;
      return (is_one_word || !folder.has_images) && names_subset(name, subset) &&
             !names_subset(name, other);
    });
  };
  const auto training = find(Subset::training, Subset::test);
  const auto test = find(Subset::test, Subset::training);
  if (training == folders.end() || test == folders.end()) return;
  reject(
      "{} holds both a training and a test set: {}/ and {}/. Train on the first, and give the "
      "second to `FitOptions::validation`.",
      data, training->first, test->first);
}

[[noreturn]] void reject_as_classes(const std::string& cause, const ClassFolders& folders) {
  reject("{} If the {} folders are the classes after all, give `OpenOptions::classes = {}`.", cause,
         format_count(std::ssize(folders)), folders.size());
}

/// Refuses a folder that holds other classes, such as a val/ beside the class folders.
void refuse_nested_classes(const ClassFolders& folders) {
  for (const auto& [name, folder] : folders) {
    for (const std::string_view inner : folder.below) {
      if (inner == name || !folders.contains(inner)) continue;
      reject_as_classes(
          fmt::format("{} would be a class, but holds a folder of the class {}. Move it away, or "
                      "give it to `FitOptions::validation` if it is a validation set.",
                      folder.path, inner),
          folders);
    }
  }
}

/// Refuses folders that all hold the same classes, such as fold1/ and fold2/ with ash/ and elm/.
void refuse_sets_of_classes(const ClassFolders& folders) {
  const ClassFolder& first = folders.begin()->second;
  const bool are_alike = std::ranges::all_of(folders, [&](const auto& named) {
    const ClassFolder& folder = named.second;
    return !folder.has_images && std::ranges::count_if(folder.below, [&](std::string_view name) {
                                   return first.below.contains(name);
                                 }) > 1;
  });
  if (!are_alike) return;
  const std::vector<std::string> inner(first.below.begin(), first.below.end());
  reject_as_classes(
      fmt::format("{} and the folders beside it each hold folders such as {}, so the class is "
                  "unclear. Name the folders that hold a folder for each class.",
                  first.path, format_list(inner, 3)),
      folders);
}

/// Refuses folders that are not classes, such as the train/ and test/ of a download.
void check_class_folders(const Manifest& files, const OpenOptions& options) {
  const ClassFolders folders = class_folders(files.listing);
  if (folders.size() == 1) {
    return refuse_one_folder(files.name, folders.begin()->first, folders.begin()->second, options);
  }
  const bool are_known = std::ranges::all_of(folders, [&](const auto& named) {
    return has_class(options.like, named.first) || has_class(options.start_from, named.first);
  });
  if (are_known) return;
  refuse_sets(files.name, folders);
  // With `like`, the count is the training set's, and confirms nothing.
  if (!options.like && options.classes == std::ssize(folders)) return;
  refuse_nested_classes(folders);
  refuse_sets_of_classes(folders);
}

/// Returns a note if torchvision's ImageFolder would number the classes differently.
std::optional<std::string> note_on_class_order(const Listing& listing) {
  std::vector<std::string> as_text;
  for (const auto& [name, folder] : class_folders(listing)) as_text.emplace_back(name);
  std::vector<std::string> ours = as_text;
  sort_names(ours);
  const auto [theirs, mine] = std::ranges::mismatch(as_text, ours);
  if (theirs == as_text.end()) return std::nullopt;
  return fmt::format(
      "The class folders are ordered as numbers, so class {} is the folder {}. torchvision's "
      "ImageFolder orders them as text, and takes the folder {}. For weights that go to or come "
      "from PyTorch, pad the names with zeros, which both order alike.",
      theirs - as_text.begin(), *mine, *theirs);
}

/// Packs a file's size into the upper half, and a hash of its modification time into the lower.
std::uint64_t version_of(const io::FileStamp& stamp) {
  return static_cast<std::uint64_t>(stamp.size) << 32U | hash_value(stamp.modified) >> 32U;
}

/// Each record is an image file. The index holds the files' keys end to end, and 24 bytes for each.
class ImageFolder final : public Records {
 public:
  ImageFolder(const Manifest& files, const OpenOptions& options)
      : Records(files.name, files.listing.notes), readers_(files.listing.readers) {
    const Listing& listing = files.listing;
    for (const auto& argument : listing.arguments) prefixes_.push_back(argument.prefix);
    is_in_store_ = std::ranges::any_of(prefixes_, io::is_url);
    images_.reserve(listing.entries.size());
    for (const Listing::Entry& entry : listing.entries) {
      keys_ += entry.key;
      images_.push_back({keys_.size(), entry.argument, entry.readers, entry.digest.whole});
      are_hashed_ = are_hashed_ || entry.digest.whole != 0;
      fingerprint_ = hash_value(entry.digest, fingerprint_);
      if (options.labelled) fingerprint_ = hash_bytes(bytes_of(class_of(entry.key)), fingerprint_);
    }
    keys_.shrink_to_fit();
    fingerprint_ = hash_value(stamp_images(listing, options.peers), fingerprint_);
    if (is_in_store_) mean_bytes_ = mean_bytes_of_sample();
    if (options.labelled && !options.like) {
      if (const auto note = note_on_class_order(listing)) notes_.push_back(*note);
    }
  }

  std::int64_t size() const override { return std::ssize(images_); }

  std::vector<Part> parts() const override {
    std::vector<Part> parts;
    parts.reserve(images_.size());
    for (const Image& image : images_) parts.push_back({1, readers_[image.readers]});
    return parts;
  }

  void will_read(Range ids) const override {
    for (std::int64_t id = ids.begin; id < ids.end; ++id) {
      if (is_in_store_) stores_.prefetch(location(id), {0, most_record_bytes});
    }
  }

  Reading reading() const override {
    return {.announce = is_in_store_, .stored_bytes = mean_bytes_};
  }

  std::span<const int> readers(std::int64_t id) const override {
    return readers_[images_[id].readers];
  }

  std::string location(std::int64_t id) const override {
    return prefixes_[images_[id].prefix] + std::string(key(id));
  }

  void read(std::int64_t id, Wanted wanted, Record& to) const override {
    if (wanted.label) {
      to.label.numbers.clear();
      to.label.name = class_of(key(id));
    }
    if (!wanted.input) return;
    read_file(id, to.bytes);
    to.input = {InputKind::encoded, bytes_of(to.bytes)};
  }

 private:
  struct Image {
    std::size_t key_end;
    int prefix;
    int readers;
    /// The hash of its bytes, or else its `version_of`, at the time of opening. 0 if it was
    /// missing.
    std::uint64_t version;
  };

  std::string_view key(std::int64_t id) const {
    const std::size_t begin = id == 0 ? 0 : images_[id - 1].key_end;
    return std::string_view(keys_).substr(begin, images_[id].key_end - begin);
  }

  /// Gives a version to each image that has not been hashed. The ranks share the calls to stat.
  /// Returns a hash of the sizes that the manifest lacks, so that the fingerprint covers every
  /// image.
  std::uint64_t stamp_images(const Listing& listing, const Peers& peers) {
    const auto owner = [&](std::int64_t id) { return owner_of(id, readers(id), peers); };
    const auto reports = on_each_rank(peers, [&](const Heartbeat& heartbeat) {
      Packer report;
      for (std::int64_t id = 0; id < size(); ++id) {
        if (images_[id].version != 0 || owner(id) != peers.rank) continue;
        // If stat fails, reading the image will report why.
        const std::optional<io::FileStamp> stamp = io::stamp_of(location(id));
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
      if (listing.entries[id].digest == FileDigest{}) sum += hash_value(bytes, id);
      if (!are_hashed_) images_[id].version = version;
    }
    return sum;
  }

  std::int64_t mean_bytes_of_sample() const {
    const std::int64_t count = std::min<std::int64_t>(size(), 256);
    std::int64_t mean = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      mean += io::stamp_of(location(size() * i / count)).value_or(io::FileStamp()).size / count;
    }
    return mean;
  }

  /// An image that has changed throws an Error, which cannot be skipped as a bad example can.
  void read_file(std::int64_t id, std::string& bytes) const {
    const std::string path = location(id);
    const std::uint64_t version = images_[id].version;
    std::optional<io::FileStamp> stamp;
    try {
      const io::RandomFile file(path, stores_);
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

  /// The version may come from another host's copy, which has a time of its own. So the time counts
  /// only if this host's file has changed in some way since the data set was opened.
  bool matches(const io::FileStamp& stamp, std::uint64_t version) const {
    const std::uint64_t now = version_of(stamp);
    return now == version || (now >> 32U == version >> 32U && stamp.changed < opened_);
  }

  std::vector<std::vector<int>> readers_;
  std::vector<std::string> prefixes_;
  std::string keys_;
  std::vector<Image> images_;
  bool are_hashed_ = false;
  bool is_in_store_ = false;
  std::int64_t mean_bytes_ = 0;
  io::Stores stores_ = io::Stores::current();
  std::int64_t opened_ = io::file_clock_now();
};

class FileNames final : public Annotated {
 public:
  explicit FileNames(Listing listing) : listing_(std::move(listing)) {}

  std::vector<std::string> annotation_names() const override { return {"file"}; }
  std::vector<std::string> annotations(std::int64_t id) const override {
    return {listing_.name(listing_.entries.at(id))};
  }

 private:
  Listing listing_;
};

}  // namespace

Dataset open_image_folder(const Manifest& files, const OpenOptions& options) {
  if (options.labelled) {
    // Ranks may know a folder by different paths, and must all throw the same message.
    on_each_rank(options.peers, [&](const Heartbeat&) {
      check_class_folders(files, options);
      return "";
    });
  }
  return record_source(std::make_unique<ImageFolder>(files, options), options);
}

std::shared_ptr<const Annotated> image_file_names(const Paths& paths, const OpenOptions& options) {
  const io::StoreScope scope;
  return std::make_shared<FileNames>(
      build_manifest(without_secrets(paths), without_secrets(options)).listing);
}

}  // namespace lockstep::data
