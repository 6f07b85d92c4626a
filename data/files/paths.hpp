// Finds the files that a user's paths stand for, and tells what a file is from its name.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "core/ascii.hpp"

namespace lockstep::data {

/// Returns the paths, with a range such as {000..127} expanded to a path for each number. It
/// refuses unknown kinds of URL, and braces that stand for too many paths.
std::vector<std::string> expand_ranges(const Paths& given);

/// Whether the path has wildcards or braces, and is not the name of something that exists.
bool is_pattern(const std::string& path);

/// One of the files, folders or patterns that the user gave.
struct PathArgument {
  /// The folder that its files' keys are relative to. It may differ between hosts.
  std::string prefix;
  /// The error to report if it yields no file on this host.
  std::string missing;
};

struct FoundFile {
  /// The file's path, relative to the argument's prefix.
  std::string key;
  /// Whether the file was found inside a folder, and not named or matched by a pattern.
  bool in_folder = false;
  /// False if the file is known to be no symbolic link.
  bool may_be_link = true;
};

/// Gets the argument's prefix and a file, and returns whether to go on.
using FileVisitor = std::function<bool(const std::string& prefix, FoundFile file)>;

/// Visits the files that a path stands for, in no particular order. It skips junk files.
PathArgument visit_files(const std::string& path, const FileVisitor& visit);

/// Visits the files of all paths. It ignores errors, which `open` reports on all ranks.
void visit_files_leniently(const Paths& paths, const FileVisitor& visit);

/// Returns a view for `once_per_host`. Two ranks of a host have the same if the paths lead both to
/// the same files, which they may not from other working folders or containers.
std::string view_of(const Paths& paths);

/// Returns what follows the last slash.
std::string_view base_name(std::string_view path);

/// Returns the class of a labelled image, which is the first folder of its key.
inline std::string_view class_of(std::string_view key) {
  return key.substr(0, key.find('/'));
}

/// Returns the format that the extension shows, or else Format::by_extension. It ignores letter
/// case and a final ".gz".
Format format_by_name(std::string_view name);

/// Returns the enumerator's name, or "auto" for Format::by_extension.
std::string_view to_string(Format format);

/// Whether the extension is that of an image format that Lockstep cannot decode, such as ".heic".
bool is_unsupported_image(std::string_view name);
bool is_jpeg_or_png(std::string_view name);

/// Whether a file or folder is hidden, or is what a system or a tool leaves beside data.
bool is_junk(std::string_view name);

/// The two sets of examples that a download often holds together.
enum class Subset : std::uint8_t { training, test };

/// Whether one of the words in `text` names that subset, as "train" or "val" does.
bool names_subset(std::string_view text, Subset subset);

}  // namespace lockstep::data
