// Tells the format of text by the files' names, and finds the files of JSONL.
#include <algorithm>
#include <set>
#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/paths.hpp"
#include "data/sampling/overlap.hpp"
#include "data/text/jsonl.hpp"
#include "io/file_system.hpp"

namespace lockstep::data {
namespace {

/// Returns the extension in lower case, without a final ".gz".
std::string text_extension_of(std::string_view name) {
  std::filesystem::path path = lower_case(base_name(name));
  if (path.extension() == ".gz") path = path.stem();
  return path.extension();
}

TextFormat text_format_by_name(std::string_view name) {
  const std::string extension = text_extension_of(name);
  if (extension == ".txt") return TextFormat::text;
  if (extension == ".bin") return TextFormat::tokens;
  const bool is_jsonl = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  return is_jsonl ? TextFormat::jsonl : TextFormat::by_extension;
}

/// How surely a file that was found in a folder holds examples. Beside .jsonl files, a .json file
/// describes the data set.
int claim_of(const FoundFile& file) {
  if (text_format_by_name(file.key) != TextFormat::jsonl) return 0;
  return text_extension_of(file.key) == ".json" ? 1 : 2;
}

/// Training on a download's whole folder would train on its test set.
void refuse_both_sets(const std::vector<FoundFile>& found, const std::string& folder) {
  const auto first_of = [&](Subset subset, Subset other) {
    return std::ranges::find_if(found, [&](const FoundFile& file) {
      return names_subset(file.key, subset) && !names_subset(file.key, other);
    });
  };
  const auto training = first_of(Subset::training, Subset::test);
  const auto test = first_of(Subset::test, Subset::training);
  if (training == found.end() || test == found.end()) return;
  reject(
      "{} holds both a training and a test set: {} and {}. Name the files of the first, and give "
      "the second to `FitOptions::validation`, or take everything with a pattern.",
      folder, training->key, test->key);
}

/// A file has this one name, whatever links and dots its path has.
std::filesystem::path real_name(const std::filesystem::path& file) {
  std::error_code ignored;
  return io::is_url(file) ? file : std::filesystem::canonical(file, ignored);
}

JsonlFiles find_jsonl(const Paths& paths, const Paths& validation, const Heartbeat& heartbeat) {
  std::set<std::filesystem::path> held_out;
  for (const std::filesystem::path& file : files_of(validation)) held_out.insert(real_name(file));
  JsonlFiles listing;
  std::set<std::filesystem::path> seen;
  std::vector<std::string> left_out;
  for (const std::string& path : expand_ranges(paths)) {
    std::vector<FoundFile> found;
    int best_claim = 0;
    const PathArgument argument = visit_files(path, [&](const std::string&, FoundFile file) {
      best_claim = std::max(best_claim, claim_of(file));
      found.push_back(std::move(file));
      heartbeat();
      return true;
    });
    if (found.empty()) reject("{}", argument.missing);
    std::ranges::sort(found, {}, &FoundFile::key);
    std::erase_if(found, [&](const FoundFile& file) {
      if (!file.in_folder || claim_of(file) == best_claim) return false;
      left_out.push_back(argument.prefix + file.key);
      return true;
    });
    std::erase_if(found, [&](const FoundFile& file) {
      return !held_out.empty() && held_out.contains(real_name(argument.prefix + file.key));
    });
    if (!is_pattern(path)) refuse_both_sets(found, argument.prefix);
    for (const FoundFile& file : found) {
      const std::filesystem::path& name = listing.files.emplace_back(argument.prefix + file.key);
      if (!seen.insert(io::absolute_path(name).lexically_normal()).second) {
        reject("{} is given twice, so its examples would count twice. Name it once.",
               name.string());
      }
    }
  }
  // The check for leaks then tells the user that both sets are the same.
  if (listing.files.empty() && !validation.empty()) return find_jsonl(paths, {}, heartbeat);
  if (!left_out.empty()) {
    listing.notes.push_back(fmt::format("Left out {} of another kind, such as {}.",
                                        plural(std::ssize(left_out), "file"), left_out.front()));
  }
  return listing;
}

}  // namespace

JsonlFiles list_jsonl(const Paths& paths, const Paths& validation, const Peers& peers) {
  const std::string view = view_of(paths) + view_of(validation);
  const std::string bytes = once_per_host(peers, view, [&](const Heartbeat& heartbeat) {
    const JsonlFiles found = find_jsonl(paths, validation, heartbeat);
    Packer out;
    out.put(found.notes.size());
    for (const std::string& note : found.notes) out.put(note);
    for (const std::filesystem::path& file : found.files) out.put(file.native());
    return out.take();
  });
  Unpacker in(bytes);
  JsonlFiles listing;
  listing.notes.resize(in.get<std::size_t>());
  for (std::string& note : listing.notes) note = in.text();
  while (!in.empty()) listing.files.emplace_back(in.text());
  return listing;
}

TextFormat text_format_of(const Paths& paths) {
  for (const std::filesystem::path& path : paths) {
    // A name or a pattern tells its format even if it yields no file.
    const TextFormat named = text_format_by_name(io::without_secrets(path).native());
    if (named != TextFormat::by_extension) return named;
  }
  bool has_jsonl = false;
  bool has_other_data = false;
  visit_files_leniently(paths, [&](const std::string&, const FoundFile& file) {
    has_jsonl = has_jsonl || claim_of(file) > 0;
    // Beside images or tables, JSON only describes them.
    has_other_data = has_other_data || format_by_name(file.key) != Format::by_extension;
    return !has_other_data;
  });
  return has_jsonl && !has_other_data ? TextFormat::jsonl : TextFormat::by_extension;
}

}  // namespace lockstep::data
