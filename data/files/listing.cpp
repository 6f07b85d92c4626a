#include "data/files/listing.hpp"

#include <algorithm>
#include <system_error>
#include <unordered_set>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/names.hpp"
#include "data/files/patterns.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Deeper than this, a link leads back to its own folder.
constexpr int most_depth = 24;

constexpr const char* format_advice =
    "Give --format: csv, tsv, tfrecord, webdataset, images, cifar10, npz, npy or idx.";

/// A file before it is known whether it belongs to the data set.
struct Candidate {
  std::string key;
  Format format;
  /// Found by walking a folder, and not named or matched.
  bool in_folder;
};

/// Calls `found(key)` for the files below `prefix + folder`, until it returns false.
template <class Found>
bool walk(const std::string& prefix, const std::string& folder, const Found& found, int depth = 0) {
  const std::string path = prefix + folder;
  if (depth > most_depth) {
    reject("{}: folders lie more than {} deep. Remove the link that loops.", path, most_depth);
  }
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    const std::string_view name = base_name(entry->path().native());
    if (is_clutter(name)) continue;
    std::string key = folder + std::string(name);
    std::error_code broken_link;  // Whoever reads it will say so.
    const bool go_on = entry->is_directory(broken_link) ? walk(prefix, key + '/', found, depth + 1)
                                                        : found(std::move(key));
    if (!go_on) return false;
  }
  if (error) reject("{}: cannot read the folder: {}.", path, error.message());
  return true;
}

/// Calls `found(key, in_folder)` for the files of one argument, until it returns false.
template <class Found>
Listing::Argument visit(const std::string& path, const Found& found) {
  const auto in_folder = [&](std::string key) { return found(std::move(key), true); };
  std::error_code error;
  if (is_pattern(path)) {
    const std::string prefix = fixed_prefix(path);
    for (const std::string& match : matches_of(path)) {
      std::string key = match.substr(prefix.size());
      if (key.ends_with('/')) key.pop_back();
      const fs::path steps = key;
      if (std::any_of(steps.begin(), steps.end(), [](auto& s) { return is_clutter(s.native()); })) {
        continue;
      }
      const bool go_on = fs::is_directory(match, error) ? walk(prefix, key + '/', in_folder)
                                                        : found(std::move(key), false);
      if (!go_on) break;
    }
    return {prefix, fmt::format("{} matches no file of data. Check the pattern.", path)};
  }
  if (fs::is_directory(path, error)) {
    const std::string prefix = path.ends_with('/') ? path : path + '/';
    walk(prefix, "", in_folder);
    return {prefix, fmt::format("{}: this is a folder, with no file of data in it.", path)};
  }
  if (error) return {"", fmt::format("{}: cannot read it: {}.", path, error.message())};
  const std::string_view name = base_name(path);
  found(std::string(name), false);
  return {path.substr(0, path.size() - name.size()), ""};
}

class Lister {
 public:
  Lister(const OpenOptions& options, const Pulse& pulse) : options_(options), pulse_(pulse) {
    listing_.format = options.format;
  }

  void add(const std::string& path) {
    std::vector<Candidate> found;
    Listing::Argument argument = visit(path, [&](std::string key, bool in_folder) {
      const Format format = format_by_name(key);
      found.push_back({std::move(key), format, in_folder});
      pulse_();
      return true;
    });
    std::ranges::sort(found, {}, &Candidate::key);
    choose(found, argument.prefix);
    if (!found.empty()) argument.missing.clear();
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

  Listing finish() && {
    if (listing_.arguments.size() > 1) refuse_repeats();
    if (left_out_ > 0) {
      listing_.notes.push_back(fmt::format("Left out {} of another kind, such as {}.",
                                           plural(left_out_, "file"), first_left_out_));
    }
    return std::move(listing_);
  }

 private:
  /// Settles the format, and removes the other files that lie in folders.
  void choose(std::vector<Candidate>& found, const std::string& prefix) {
    if (options_.format == Format::by_extension) infer_format(found, prefix);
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
      if (left_out_++ == 0) first_left_out_ = prefix + file.key;
      return true;
    });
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

  [[noreturn]] static void reject_unknown(const std::string& name) {
    reject("{}: its name does not tell its format. {}", name, format_advice);
  }

  /// Training on a download's whole folder would train on its test set, or make classes of the
  /// sets.
  void refuse_mixed_sets(const std::vector<Candidate>& found, const std::string& folder) const {
    if (listing_.format == Format::cifar10) return;
    std::string_view training;
    std::string_view test;
    std::string_view previous;
    for (const Candidate& file : found) {
      std::string_view name = file.key;
      if (listing_.format == Format::images) name = name.substr(0, name.find('/') + 1);
      if (name == std::exchange(previous, name)) continue;
      // Of images only whole folder names count, since "bullet train" and "test tube" are classes.
      if (listing_.format == Format::images && name.find_first_of(" _-") != name.npos) continue;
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

  const OpenOptions& options_;
  const Pulse& pulse_;
  Listing listing_;
  /// The file that settled the format.
  std::string first_name_;
  std::int64_t left_out_ = 0;
  std::string first_left_out_;
};

}  // namespace

std::string Listing::name(const Entry& entry) const {
  return arguments[entry.argument].prefix + entry.key;
}

Listing list_files(const Paths& paths, const OpenOptions& options, const Pulse& pulse) {
  std::vector<std::string> expanded = expand_ranges(paths);
  // A shell's * brings these along. Alone, such a file is meant.
  std::vector<std::string> wanted = expanded;
  std::erase_if(wanted, [](const std::string& path) {
    const std::string_view name = base_name(path);
    return is_clutter(name) && name != "." && name != "..";
  });
  Lister lister(options, pulse);
  for (const std::string& path : wanted.empty() ? expanded : wanted) lister.add(path);
  return std::move(lister).finish();
}

Format format_of(const Paths& paths) {
  Format format = Format::by_extension;
  try {
    for (const std::string& path : expand_ranges(paths)) {
      visit(path, [&](const std::string& key, bool) {
        if (format == Format::by_extension) format = format_by_name(key);
        return format == Format::by_extension;
      });
      if (format == Format::by_extension) format = format_by_name(path);
      if (format != Format::by_extension) break;
    }
  } catch (const InputError&) {
    // Opening says what is wrong, on all ranks.
  }
  return format;
}

}  // namespace lockstep::data
