#include "data/files/file_set.hpp"

#include "data/files/agreement.hpp"
#include "data/files/contents.hpp"

namespace lockstep::data {

std::uint64_t FileSet::fingerprint() const {
  std::uint64_t hash = 0;
  for (const DataFile& file : files) hash = hash_value(file.fingerprint, hash);
  return hash;
}

FileSet to_file_set(const Agreement& agreed) {
  const Listing& listing = agreed.listing;
  FileSet set{.name = agreed.name, .format = listing.format, .notes = listing.notes};
  for (std::size_t i = 0; i < agreed.paths.size(); ++i) {
    const Listing::Entry& entry = listing.entries[i];
    set.files.push_back({listing.name(entry), agreed.paths[i], entry.contents.bytes,
                         hash_value(entry.contents), listing.readers[entry.readers]});
  }
  return set;
}

}  // namespace lockstep::data
