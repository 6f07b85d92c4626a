#pragma once

#include <functional>
#include <string>

#include "data/files/listing.hpp"

namespace lockstep::data {

struct FoundFile {
  /// Its path below the argument's prefix.
  std::string key;
  /// Found by walking a folder, and not named or matched.
  bool in_folder = false;
  /// False if it is known to be no symbolic link.
  bool may_be_link = true;
};

/// Gets the argument's prefix and a file, and returns whether to go on.
using FileVisitor = std::function<bool(const std::string& prefix, FoundFile file)>;

/// Visits the files of a file, folder or pattern, in no particular order and without the clutter.
/// The result says why nothing was found, in case that is so.
Listing::Argument visit_files(const std::string& path, const FileVisitor& visit);

/// The same for all paths and their ranges. It passes over what is wrong with them, which opening
/// them reports on all ranks.
void visit_files_leniently(const Paths& paths, const FileVisitor& visit);

}  // namespace lockstep::data
