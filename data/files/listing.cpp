// Lists one rank's files. It infers their format, leaves out the validation set's files, and
// refuses what would train on the wrong examples, such as a folder with both a training and a test
// set.
#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <unordered_set>
#include <utility>

#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/distributed.hpp"
#include "data/files/manifest.hpp"
#include "data/files/paths.hpp"
#include "data/files/remote.hpp"
#include "data/storage.hpp"
#include "io/file_system.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Recognizes the validation set's files on this host, also through links and as copies.
class ValidationFiles {
 public:
  ValidationFiles(const Paths& paths, const Heartbeat& heartbeat) {
    std::vector<FoundFile> found;
    visit_files_leniently(paths, [&](const std::string& prefix, FoundFile file) {
      file.key.insert(0, prefix);
      found.push_back(std::move(file));
      heartbeat();
      return true;
    });
    Lookahead ahead(found.size(), files_ahead, [&](std::size_t i) {
      if (format_by_name(found[i].key) != Format::images) prefetch_sample(found[i].key);
    });
    for (std::size_t i = 0; i < found.size(); ++i) {
      ahead.reach(i);
      add(found[i].key, found[i].may_be_link);
      heartbeat();
    }
  }

  /// Whether the path leads to a validation file. It calls stat only if that is possible.
  bool has(const std::string& path, bool may_be_link) const {
    if (identities_.empty()) return false;
    if (!may_be_link && !has_hard_links_ && !names_.contains(std::string(base_name(path)))) {
      return false;
    }
    const std::optional<io::FileStamp> stamp = io::stamp_of(path);
    return stamp && identities_.contains(stamp->identity);
  }

  /// Starts to fetch what `has_copy` reads.
  void will_compare(const std::string& path) const {
    if (has_size_of(path)) prefetch_sample(path);
  }

  /// Whether the file is a copy of a validation file. Images do not count, and nor do files so
  /// small that they may hold only a header.
  bool has_copy(const std::string& path, const Heartbeat& heartbeat) const {
    if (!has_size_of(path)) return false;
    try {
      const io::RandomFile file(path);
      const auto [first, last] = by_sample_.equal_range(sample_hash(file));
      if (first == last) return false;
      const std::uint64_t whole = whole_hash(file, heartbeat);
      return std::any_of(first, last, [&](const auto& candidate) {
        return whole_hash(io::RandomFile(candidate.second), heartbeat) == whole;
      });
    } catch (const InputError&) {
      return false;  // Opening the file reports it.
    }
  }

 private:
  bool has_size_of(const std::string& path) const {
    return !sizes_.empty() && sizes_.contains(io::stamp_of(path).value_or(io::FileStamp()).size);
  }

  void add(const std::string& path, bool may_be_link) {
    constexpr std::int64_t least_bytes_of_copy = 1024;
    const std::optional<io::FileStamp> stamp = io::stamp_of(path);
    if (!stamp) return;
    identities_.insert(stamp->identity);
    has_hard_links_ = has_hard_links_ || stamp->links > 1;
    std::error_code gone;
    names_.emplace(base_name(may_be_link ? fs::canonical(path, gone).native() : path));
    if (stamp->size >= least_bytes_of_copy && format_by_name(path) != Format::images) {
      try {
        by_sample_.emplace(sample_hash(io::RandomFile(path)), path);
        sizes_.insert(stamp->size);
      } catch (const InputError&) {
        // Opening the validation set reports the error, if this is a file of data.
      }
    }
  }

  /// The `FileStamp::identity` of each file.
  std::set<std::pair<std::uint64_t, std::uint64_t>> identities_;
  /// The base names of the files themselves, and not of links to them.
  std::unordered_set<std::string> names_;
  bool has_hard_links_ = false;
  /// The paths, by their sampled hashes.
  std::multimap<std::uint64_t, std::string> by_sample_;
  std::set<std::int64_t> sizes_;
};

/// With more images than this, no rank checks whether some are links to the same file.
constexpr std::size_t most_images_identified = 100'000;

/// A file before it is known whether it belongs to the data set.
struct Candidate {
  std::string key;
  Format format;
  /// Found by walking a folder, and not named or matched.
  bool in_folder;
};

/// Files that were left out for one reason.
struct SkippedFiles {
  std::int64_t count = 0;
  std::string first;

  void add(const std::string& name) {
    if (count++ == 0 || name < first) first = name;
  }
};

class Lister {
 public:
  Lister(const OpenOptions& options, const Paths& validation, const Heartbeat& heartbeat)
      : options_(options), validation_(validation, heartbeat), heartbeat_(heartbeat) {
    listing_.format = options.format;
  }

  void add(const std::string& path) {
    std::vector<Candidate> found;
    const std::int64_t held_out_before = held_out_.count;
    PathArgument argument = visit_files(path, [&](const std::string& prefix, FoundFile file) {
      if (validation_.has(prefix + file.key, file.may_be_link)) {
        held_out_.add(prefix + file.key);
      } else {
        const Format format = format_by_name(file.key);
        found.push_back({std::move(file.key), format, file.in_folder});
      }
      heartbeat_();
      return true;
    });
    std::ranges::sort(found, {}, &Candidate::key);
    // Without its validation files, a folder may hold only a README, which is no data.
    const bool has_lost_files = held_out_.count > held_out_before;
    if (has_lost_files && options_.format == Format::by_extension) {
      std::erase_if(found, [&](const Candidate& file) {
        return file.in_folder && file.format == Format::by_extension;
      });
    }
    select_format(found, argument.prefix);
    if (!found.empty() || has_lost_files) argument.missing.clear();
    leave_out_copies(found, argument.prefix);
    if (!is_pattern(path)) refuse_mixed_sets(found, argument.prefix);
    if (listing_.format == Format::images && options_.labelled) {
      start_keys_with_classes(found, argument.prefix, is_pattern(path));
    }
    for (Candidate& file : found) {
      listing_.entries.push_back(
          {std::move(file.key), static_cast<int>(listing_.arguments.size())});
    }
    listing_.arguments.push_back(std::move(argument));
  }

  bool has_only_validation_files() const { return listing_.entries.empty() && held_out_.count > 0; }

  Listing finish() && {
    if (listing_.arguments.size() > 1) refuse_paths_given_twice();
    if (options_.held_out.fraction > 0) refuse_links_to_one_file();
    if (other_kinds_.count > 0) {
      listing_.notes.push_back(fmt::format("Left out {} of another kind, such as {}.",
                                           plural(other_kinds_.count, "file"), other_kinds_.first));
    }
    if (held_out_.count > 0) {
      listing_.notes.push_back(fmt::format("Left out {} of the validation set, such as {}.",
                                           plural(held_out_.count, "file"), held_out_.first));
    }
    return std::move(listing_);
  }

 private:
  /// Decides the format, and drops the files of other formats that were found inside folders.
  void select_format(std::vector<Candidate>& found, const std::string& prefix) {
    const bool legacy = options_.labelled && uses_legacy_rules(options_);
    if (legacy) ignore_formats_after_legacy(found);
    if (options_.format == Format::by_extension) {
      ignore_stray_hdf5(found, legacy);
      infer_format(found, prefix);
    }
    if (listing_.format == Format::images && options_.labelled && !legacy)
      refuse_lost_class(found, prefix);
    // If no name shows the given format, the names that show none count, such as Spark's
    // part-00000.
    const bool any_named = std::ranges::any_of(
        found, [&](const auto& file) { return file.format == listing_.format; });
    const bool any_unknown = std::ranges::any_of(
        found, [](const auto& file) { return file.format == Format::by_extension; });
    if (!any_named && !any_unknown) return;
    const Format wanted = any_named || options_.format == Format::by_extension
                              ? listing_.format
                              : Format::by_extension;
    std::erase_if(found, [&](const Candidate& file) {
      if (!file.in_folder || file.format == wanted) return false;
      other_kinds_.add(prefix + file.key);
      return true;
    });
  }

  /// Release 0.1.0 read only the JPEG and PNG images in a folder, and its runs keep doing so.
  static void ignore_formats_after_legacy(std::vector<Candidate>& found) {
    const auto is_newer = [](const Candidate& file) {
      return file.in_folder && file.format == Format::images && !is_jpeg_or_png(file.key);
    };
    // A folder with only newer formats cannot be the data that such a run was trained on.
    if (std::ranges::all_of(found, [&](const Candidate& file) {
          return is_newer(file) || file.format == Format::by_extension;
        })) {
      return;
    }
    for (Candidate& file : found) {
      if (is_newer(file)) file.format = Format::by_extension;
    }
  }

  /// HDF5 files beside other data are mostly the weights of Keras models. Only where they are the
  /// majority might they be the data, and a run of release 0.1.0 cannot have read any.
  static void ignore_stray_hdf5(std::vector<Candidate>& found, bool legacy) {
    const auto is_stray = [](const Candidate& file) {
      return file.in_folder && file.format == Format::hdf5;
    };
    const auto others = std::ranges::count_if(found, [](const Candidate& file) {
      return file.format != Format::hdf5 && file.format != Format::by_extension;
    });
    if (others == 0 || (!legacy && std::ranges::count_if(found, is_stray) > others)) return;
    for (Candidate& file : found) {
      if (is_stray(file)) file.format = Format::by_extension;
    }
  }

  void infer_format(const std::vector<Candidate>& found, const std::string& prefix) {
    for (const Candidate& file : found) {
      if (file.format == Format::by_extension) {
        if (!file.in_folder) reject_unknown(prefix + file.key);
      } else if (listing_.format == Format::by_extension) {
        listing_.format = file.format;
        first_name_ = prefix + file.key;
      } else if (file.format != listing_.format) {
        reject(
            "{} has the format {}, but {} has {}. Name files of one format, or choose among those "
            "of a folder with `OpenOptions::format`.",
            first_name_, to_string(listing_.format), prefix + file.key, to_string(file.format));
      }
    }
    if (!found.empty() && listing_.format == Format::by_extension) {
      reject_unknown(prefix + found.front().key);
    }
  }

  /// A class would vanish if its folder held only images that are not read.
  static void refuse_lost_class(const std::vector<Candidate>& found, const std::string& prefix) {
    std::set<std::string_view> classes;
    for (const Candidate& file : found) {
      if (file.format == Format::images) classes.insert(class_of(file.key));
    }
    if (classes.empty()) return;
    for (const Candidate& file : found) {
      if (classes.contains(class_of(file.key)) || !file.in_folder) continue;
      if (file.key.find('/') == std::string::npos || !is_unsupported_image(file.key)) continue;
      reject(
          "{}{} is in a format that is not read, and its class has no other image. Convert such "
          "images to JPEG or PNG, or move the folder away.",
          prefix, file.key);
    }
  }

  [[noreturn]] static void reject_unknown(const std::string& name) {
    reject(
        "{}: its name does not tell its format. Give `OpenOptions::format`: csv, tsv, tfrecord, "
        "webdataset, images, cifar10, hdf5, npz, npy or idx.",
        name);
  }

  /// Drops copies of validation files. Images and arrays of labels may be equal by chance, so
  /// `require_held_out` compares their examples instead.
  void leave_out_copies(std::vector<Candidate>& found, const std::string& prefix) {
    const Format format = listing_.format;
    if (format == Format::images || format == Format::npy || format == Format::idx) return;
    for (const Candidate& file : found) validation_.will_compare(prefix + file.key);
    std::erase_if(found, [&](const Candidate& file) {
      heartbeat_();
      if (!validation_.has_copy(prefix + file.key, heartbeat_)) return false;
      held_out_.add(prefix + file.key);
      return true;
    });
  }

  /// Training on a download's whole folder would train on its test set. Images have rules of their
  /// own, in image_folder.cpp.
  void refuse_mixed_sets(const std::vector<Candidate>& found, const std::string& folder) const {
    if (listing_.format == Format::cifar10 || listing_.format == Format::images) return;
    std::string_view training;
    std::string_view test;
    for (const Candidate& file : found) {
      const std::string_view name = file.key;
      const bool is_training = names_subset(name, Subset::training);
      const bool is_test = names_subset(name, Subset::test);
      if (is_training && !is_test && training.empty()) training = name;
      if (is_test && !is_training && test.empty()) test = name;
    }
    if (training.empty() || test.empty()) return;
    reject(
        "{0} holds both a training and a test set: {1} and {2}. Train on the first, and give the "
        "second to `FitOptions::validation`, or take everything with the pattern {3}.",
        folder, training, test, shell_quote(folder + '*'));
  }

  /// Makes each image's key start with its class. That is the first folder below the given one, or
  /// else the folder that the image lies in.
  static void start_keys_with_classes(std::vector<Candidate>& found, std::string& prefix,
                                      bool matched) {
    const auto depth = [](const Candidate& file) { return std::ranges::count(file.key, '/'); };
    const auto loose = std::ranges::find(found, 0, depth);
    if (loose == found.end()) {
      const auto deep = [&](const Candidate& file) { return depth(file) > 1; };
      if (const auto file = std::ranges::find_if(found, deep); matched && file != found.end()) {
        reject(
            "{}{}: the pattern has several levels of folders, so the class is unclear. Name the "
            "folders that hold a folder per class.",
            prefix, file->key);
      }
      return;
    }
    if (std::ranges::any_of(found, depth)) {
      reject("{}{} lies beside the folders of the classes. Move it into one, or away.", prefix,
             loose->key);
    }
    fs::path folder = fs::path(prefix).parent_path();
    if (folder.empty() || is_junk(folder.filename().native())) {
      folder = fs::absolute(folder / ".").lexically_normal().parent_path();
    }
    const std::string name = folder.filename();
    prefix = folder.native().substr(0, folder.native().size() - name.size());
    for (Candidate& file : found) file.key = name + '/' + file.key;
  }

  void refuse_paths_given_twice() const {
    std::vector<std::string> prefixes;
    for (const PathArgument& argument : listing_.arguments) {
      prefixes.push_back(io::absolute_path(argument.prefix + '.').lexically_normal());
    }
    std::unordered_set<std::string> seen;
    for (const Listing::Entry& entry : listing_.entries) {
      if (!seen.insert(prefixes[entry.argument] + entry.key).second) {
        reject("{} is given twice, so its examples would count twice. Name it once.",
               listing_.name(entry));
      }
    }
  }

  /// This applies only if examples are held out. Otherwise links may give examples more weight.
  void refuse_links_to_one_file() const {
    if (listing_.format == Format::images && listing_.entries.size() > most_images_identified)
      return;
    std::map<std::pair<std::uint64_t, std::uint64_t>, const Listing::Entry*> seen;
    for (const Listing::Entry& entry : listing_.entries) {
      heartbeat_();
      const std::optional<io::FileStamp> stamp = io::stamp_of(listing_.name(entry));
      if (!stamp) continue;
      if (const auto [first, is_new] = seen.emplace(stamp->identity, &entry); !is_new) {
        reject(
            "{} and {} are one file, so `HeldOut::fraction` would put its examples in both "
            "sets. Leave one out.",
            listing_.name(*first->second), listing_.name(entry));
      }
    }
  }

  const OpenOptions& options_;
  ValidationFiles validation_;
  const Heartbeat& heartbeat_;
  Listing listing_;
  /// The file that settled the format.
  std::string first_name_;
  SkippedFiles other_kinds_;
  SkippedFiles held_out_;
};

}  // namespace

Listing list_files(const Paths& paths, const OpenOptions& options, const Heartbeat& heartbeat) {
  std::vector<std::string> expanded = expand_ranges(paths);
  // A shell's * also matches junk files, so those count only if nothing else is given.
  std::vector<std::string> wanted = expanded;
  std::erase_if(wanted, [](const std::string& path) {
    const std::string_view name = base_name(path);
    return is_junk(name) && name != "." && name != "..";
  });
  if (wanted.empty()) wanted = std::move(expanded);

  Lister lister(options, options.like ? Paths() : options.validation, heartbeat);
  for (const std::string& path : wanted) lister.add(path);
  if (!lister.has_only_validation_files()) return std::move(lister).finish();

  Lister of_all(options, {}, heartbeat);
  for (const std::string& path : wanted) of_all.add(path);
  Listing listing = std::move(of_all).finish();
  listing.is_validation_set = true;
  return listing;
}

}  // namespace lockstep::data
