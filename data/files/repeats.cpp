#include "data/files/repeats.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "core/fail.hpp"

namespace lockstep::data {
namespace {

/// Files with fewer examples, such as images, may be equal by chance.
constexpr std::int64_t least_examples_beyond_chance = 8;

}  // namespace

void refuse_copied_files(const Listing& listing, const Source& source) {
  const std::vector<Part> parts = source.parts();
  if (parts.size() != listing.entries.size()) return;
  std::map<std::uint64_t, std::vector<std::size_t>> by_contents;
  std::size_t compared = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Contents& contents = listing.entries[i].contents;
    if (parts[i].size == 0 || contents == Contents()) continue;
    by_contents[hash_value(contents)].push_back(i);
    ++compared;
  }

  std::map<std::size_t, std::size_t> groups_by_size;
  for (const auto& [contents, files] : by_contents) ++groups_by_size[files.size()];
  // Chance leaves about a third of the files in groups of one size at most, and copying a folder
  // all.
  const bool are_mostly_copied = std::ranges::any_of(groups_by_size, [&](const auto& entry) {
    const auto [size, groups] = entry;
    return size > 1 && groups + 2 >= size && size * groups > compared * 3 / 4;
  });
  for (const auto& [contents, files] : by_contents) {
    if (files.size() == 1) continue;
    if (!are_mostly_copied && parts[files[0]].size < least_examples_beyond_chance) continue;
    reject(
        "{} is a copy of {}, so --val-split would put its examples in both sets. Leave the copies "
        "out.",
        listing.name(listing.entries[files[1]]), listing.name(listing.entries[files[0]]));
  }
}

}  // namespace lockstep::data
