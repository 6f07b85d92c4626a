#include "data/files/listing.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_set>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/class_folders.hpp"
#include "data/files/names.hpp"
#include "data/files/patterns.hpp"
#include "data/files/validation_files.hpp"
#include "data/files/walk.hpp"
#include "data/storage.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Of more images, no rank asks which are links to one file.
constexpr std::size_t most_images_identified = 100'000;

constexpr const char* format_advice =
    "Give --format: csv, tsv, tfrecord, webdataset, images, cifar10, npz, npy or idx.";

/// A file before it is known whether it belongs to the data set.
struct Candidate {
  std::string key;
  Format format;
  /// Found by walking a folder, and not named or matched.
  bool in_folder;
};

/// Files that were left out for one reason.
struct LeftOut {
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
    Listing::Argument argument = visit_files(path, [&](const std::string& prefix, FoundFile file) {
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
    // What stays of a folder of validation files may be a README alone.
    const bool has_lost_files = held_out_.count > held_out_before;
    if (has_lost_files && options_.format == Format::by_extension) {
      std::erase_if(found, [&](const Candidate& file) {
        return file.in_folder && file.format == Format::by_extension;
      });
    }
    choose(found, argument.prefix);
    if (!found.empty() || has_lost_files) argument.missing.clear();
    leave_out_copies(found, argument.prefix);
    if (!is_pattern(path)) refuse_mixed_sets(found, argument.prefix);
    if (listing_.format == Format::images && options_.labelled) {
      put_classes_first(found, argument.prefix, is_pattern(path));
    }
    for (Candidate& file : found) {
      listing_.entries.push_back(
          {std::move(file.key), static_cast<int>(listing_.arguments.size())});
    }
    listing_.arguments.push_back(std::move(argument));
  }

  bool has_only_validation_files() const { return listing_.entries.empty() && held_out_.count > 0; }

  Listing finish() && {
    if (listing_.arguments.size() > 1) refuse_repeats();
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
  /// Settles the format, and removes the other files that lie in folders.
  void choose(std::vector<Candidate>& found, const std::string& prefix) {
    const bool as_released = options_.labelled && reads_as_released(options_);
    if (as_released) forget_later_formats(found);
    if (options_.format == Format::by_extension) infer_format(found, prefix);
    if (listing_.format == Format::images && options_.labelled && !as_released)
      refuse_lost_class(found, prefix);
    // Where no name has the extension of --format, as with Spark's part-00000, those without count.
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

  /// Release 0.1.0 left other images than JPEG and PNG out of a folder, and its runs go on alike.
  static void forget_later_formats(std::vector<Candidate>& found) {
    const auto is_later = [](const Candidate& file) {
      return file.in_folder && file.format == Format::images && !is_jpeg_or_png(file.key);
    };
    // A folder of nothing else cannot be such a run's own.
    if (std::ranges::all_of(found, [&](const Candidate& file) {
          return is_later(file) || file.format == Format::by_extension;
        })) {
      return;
    }
    for (Candidate& file : found) {
      if (is_later(file)) file.format = Format::by_extension;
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
            "of a folder with --format.",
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
      if (file.key.find('/') == std::string::npos || !is_other_image(file.key)) continue;
      reject(
          "{}{} is in a format that is not read, and its class has no other image. Convert such "
          "images to JPEG or PNG, or move the folder away.",
          prefix, file.key);
    }
  }

  [[noreturn]] static void reject_unknown(const std::string& name) {
    reject("{}: its name does not tell its format. {}", name, format_advice);
  }

  /// Images may be equal by chance, and so may arrays of labels. For those, `require_held_out`
  /// compares the examples.
  void leave_out_copies(std::vector<Candidate>& found, const std::string& prefix) {
    const Format format = listing_.format;
    if (format == Format::images || format == Format::npy || format == Format::idx) return;
    std::erase_if(found, [&](const Candidate& file) {
      heartbeat_();
      if (!validation_.has_copy(prefix + file.key, heartbeat_)) return false;
      held_out_.add(prefix + file.key);
      return true;
    });
  }

  /// Training on a download's whole folder would train on its test set. Images have rules of their
  /// own, in class_folders.cpp.
  void refuse_mixed_sets(const std::vector<Candidate>& found, const std::string& folder) const {
    if (listing_.format == Format::cifar10 || listing_.format == Format::images) return;
    std::string_view training;
    std::string_view test;
    for (const Candidate& file : found) {
      const std::string_view name = file.key;
      const bool is_training = mentions(name, Role::training);
      const bool is_test = mentions(name, Role::test);
      if (is_training && !is_test && training.empty()) training = name;
      if (is_test && !is_training && test.empty()) test = name;
    }
    if (training.empty() || test.empty()) return;
    reject(
        "{0} holds both a training and a test set: {1} and {2}. Give the first to --data and the "
        "second to --val-data, or take everything with the pattern '{0}*'.",
        folder, training, test);
  }

  /// A class is the first folder below the given one, or else the folder that an image lies in.
  static void put_classes_first(std::vector<Candidate>& found, std::string& prefix, bool matched) {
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
    if (folder.empty() || is_clutter(folder.filename().native())) {
      folder = fs::absolute(folder / ".").lexically_normal().parent_path();
    }
    const std::string name = folder.filename();
    prefix = folder.native().substr(0, folder.native().size() - name.size());
    for (Candidate& file : found) file.key = name + '/' + file.key;
  }

  void refuse_repeats() const {
    std::vector<std::string> prefixes;
    for (const Listing::Argument& argument : listing_.arguments) {
      prefixes.push_back(fs::absolute(argument.prefix + '.').lexically_normal());
    }
    std::unordered_set<std::string> seen;
    for (const Listing::Entry& entry : listing_.entries) {
      if (!seen.insert(prefixes[entry.argument] + entry.key).second) {
        reject("{} is given twice, so its examples would count twice. Name it once.",
               listing_.name(entry));
      }
    }
  }

  /// Without a split, links are a way to give some examples more weight.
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
            "{} and {} are one file, so --val-split would put its examples in both sets. Leave one "
            "out.",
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
  LeftOut other_kinds_;
  LeftOut held_out_;
};

}  // namespace

std::string Listing::name(const Entry& entry) const {
  return arguments[entry.argument].prefix + entry.key;
}

Listing list_files(const Paths& paths, const OpenOptions& options, const Heartbeat& heartbeat) {
  std::vector<std::string> expanded = expand_ranges(paths);
  // A shell's * brings these along. Alone, such a file is meant.
  std::vector<std::string> wanted = expanded;
  std::erase_if(wanted, [](const std::string& path) {
    const std::string_view name = base_name(path);
    return is_clutter(name) && name != "." && name != "..";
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
