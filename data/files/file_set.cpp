#include "data/files/file_set.hpp"

#include "data/files/agreement.hpp"
#include "data/files/contents.hpp"

namespace lockstep::data {

DataFile examine_file(const std::filesystem::path& path) {
  const io::RandomFile file(path);
  Snapshot snapshot = take_snapshot(file);
  if (file.size() <= most_bytes_in_full) snapshot.contents.whole = whole_hash(file);
  return {.name = path,
          .path = path,
          .bytes = file.size(),
          .fingerprint = hash_value(snapshot.contents),
          .snapshot = snapshot};
}

std::uint64_t FileSet::fingerprint() const {
  std::uint64_t hash = 0;
  for (const DataFile& file : files) hash = hash_value(file.fingerprint, hash);
  return hash;
}

FileSet to_file_set(const Agreement& agreed) {
  const Listing& listing = agreed.listing;
  FileSet set{.name = agreed.name, .format = listing.format, .notes = listing.notes};
  for (std::size_t i = 0; i < agreed.local.size(); ++i) {
    const Listing::Entry& entry = listing.entries[i];
    set.files.push_back({listing.name(entry), agreed.local[i].path, entry.contents.bytes,
                         hash_value(entry.contents), listing.readers[entry.readers],
                         agreed.local[i].snapshot, agreed.cache});
  }
  return set;
}

}  // namespace lockstep::data
