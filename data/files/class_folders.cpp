#include "data/files/class_folders.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/files/names.hpp"

namespace lockstep::data {
namespace {

struct ClassFolder {
  /// With a slash at the end.
  std::string path;
  /// Whether an image lies in the folder itself.
  bool has_images = false;
  /// The names of the folders below it, at any depth.
  std::set<std::string_view> below;
};

/// By name. It borrows the listing's keys.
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

/// "bullet train" and "test tube" are classes, so a name of several words counts only if its
/// folder holds other folders.
void refuse_sets(const std::string& data, const ClassFolders& folders) {
  const auto find = [&](Role role, Role other) {
    return std::ranges::find_if(folders, [&](const auto& named) {
      const auto& [name, folder] = named;
      const bool is_one_word = name.find_first_of(" _-") == name.npos;
      return (is_one_word || !folder.has_images) && mentions(name, role) && !mentions(name, other);
    });
  };
  const auto training = find(Role::training, Role::test);
  const auto test = find(Role::test, Role::training);
  if (training == folders.end() || test == folders.end()) return;
  reject(
      "{} holds both a training and a test set: {}/ and {}/. Give the first to --data and the "
      "second to --val-data.",
      data, training->first, test->first);
}

[[noreturn]] void reject_as_classes(const std::string& cause, const ClassFolders& folders) {
  reject("{} If the {} folders are the classes after all, give --classes {}.", cause,
         format_count(std::ssize(folders)), folders.size());
}

/// Such as a copy of the whole, or val/ beside the classes.
void refuse_nested_classes(const ClassFolders& folders) {
  for (const auto& [name, folder] : folders) {
    for (const std::string_view inner : folder.below) {
      if (inner == name || !folders.contains(inner)) continue;
      reject_as_classes(
          fmt::format("{} would be a class, but holds a folder of the class {}. Move it away, or "
                      "give it to --val-data if it is a validation set.",
                      folder.path, inner),
          folders);
    }
  }
}

/// Such as fold1/ and fold2/, each with ash/ and elm/.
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

}  // namespace

std::string_view class_of(std::string_view key) {
  return key.substr(0, key.find('/'));
}

void check_class_folders(const Agreement& files, const OpenOptions& options) {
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

}  // namespace lockstep::data
