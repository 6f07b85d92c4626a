// One rank of each host lists and hashes the files, for all its ranks. Ranks then exchange one hash
// of all their files. Only if the hashes differ do they exchange the listings themselves, each
// different one once. Then they name the file that differs or, when sharding by host, merge them.
#include "data/files/manifest.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/file_set.hpp"
#include "data/files/formats.hpp"
#include "data/files/paths.hpp"
#include "data/files/remote.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

using FileEntry = Listing::Entry;

/// At most this many images are hashed, since every host would otherwise open millions of files.
constexpr std::size_t most_images_opened = 10'000;

std::string pack_listing(const Listing& listing) {
  Packer out;
  out.put(listing.format).put(listing.is_validation_set).put(listing.notes.size());
  for (const std::string& note : listing.notes) out.put(note);
  out.put(listing.arguments.size());
  for (const auto& argument : listing.arguments) out.put(argument.prefix).put(argument.missing);
  for (const FileEntry& entry : listing.entries) {
    out.put(entry.key).put(entry.argument).put(entry.digest);
  }
  return out.take();
}

Listing unpack_listing(std::string_view bytes) {
  Unpacker in(bytes);
  Listing listing{.format = in.get<Format>(), .is_validation_set = in.get<bool>()};
  listing.notes.resize(in.get<std::size_t>());
  for (std::string& note : listing.notes) note = in.text();
  listing.arguments.resize(in.get<std::size_t>());
  for (auto& argument : listing.arguments) {
    argument = {std::string(in.text()), std::string(in.text())};
  }
  while (!in.empty()) {
    listing.entries.push_back({std::string(in.text()), in.get<int>(), 0, in.get<FileDigest>()});
  }
  return listing;
}

/// Works as `once_per_host` does, but adds the rank and its host to an error if there are several
/// hosts.
std::string on_each_host(const Peers& peers, std::string_view view,
                         const std::function<std::string(const Heartbeat&)>& work) {
  return once_per_host(peers, view, [&](const Heartbeat& heartbeat) {
    try {
      return work(heartbeat);
    } catch (const InputError& error) {
      if (std::ranges::count(peers.hosts, peers.hosts[0]) == peers.ranks()) throw;
      reject("on {}: {}", name_of_rank(peers.hosts, peers.rank), error.what());
    }
  });
}

/// Empties a listing that has only the validation set's files. The formats that may hold both sets
/// in the same files are checked later, when they are open.
void drop_validation_set(Listing& listing, const std::string& name, const Paths& validation) {
  if (!listing.is_validation_set) return;
  if (names_its_arrays(listing.format) || listing.format == Format::cifar10) return;
  listing.is_validation_set = false;
  listing.entries.clear();
  const std::string complaint = nothing_left_to_train_on(name, validation);
  for (PathArgument& argument : listing.arguments) {
    if (argument.missing.empty()) argument.missing = complaint;
  }
}

/// Lists this host's files and agrees on their format. It refuses a path that no rank finds or,
/// unless sharding by host, that some rank does not find.
Listing list_on_all_ranks(const Paths& paths, const std::string& name, const OpenOptions& options,
                          std::string_view view) {
  const Peers& peers = options.peers;
  Listing listing = unpack_listing(on_each_host(peers, view, [&](const Heartbeat& heartbeat) {
    Listing own = list_files(paths, options, heartbeat);
    drop_validation_set(own, name, options.validation);
    return pack_listing(own);
  }));
  const auto reports = on_each_rank(peers, [&](const Heartbeat&) {
    std::vector<char> found;
    for (const auto& argument : listing.arguments) {
      found.push_back(argument.missing.empty() ? 1 : 0);
    }
    return Packer().put(listing.format).put(listing.is_validation_set).put(found).take();
  });
  std::vector<int> finders;
  int first = -1;
  for (int rank = 0; rank < peers.ranks(); ++rank) {
    Unpacker report(reports[rank]);
    const auto format = report.get<Format>();
    if (report.get<bool>()) listing.is_validation_set = true;
    const std::string_view found = report.text();
    finders.resize(std::max(finders.size(), found.size()), -1);
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (found[i] != 0 && finders[i] < 0) finders[i] = rank;
    }
    if (format == Format::by_extension) continue;
    if (first >= 0 && format != listing.format) {
      reject(
          "the data has the format {} on {}, but {} on {}. Give all hosts the same kind of files.",
          to_string(listing.format), name_of_rank(peers.hosts, first), to_string(format),
          name_of_rank(peers.hosts, rank));
    }
    if (first < 0) first = rank;
    listing.format = format;
  }
  on_each_rank(peers, [&](const Heartbeat&) {
    if (listing.arguments.empty() && finders.empty()) reject("no data is given. Name its files.");
    for (std::size_t i = 0; i < listing.arguments.size(); ++i) {
      const std::string& missing = listing.arguments[i].missing;
      if (finders[i] < 0) reject("{}", missing);
      if (missing.empty() || options.shard_by == ShardBy::host) continue;
      reject(
          "data that {} has is missing on {}: {} Copy it there, or give `OpenOptions::shard_by = "
          "ShardBy::host`.",
          name_of_rank(peers.hosts, finders[i]), name_of_rank(peers.hosts, peers.rank), missing);
    }
    return "";
  });
  return listing;
}

std::int64_t total_bytes(const std::vector<FileEntry>& entries) {
  std::int64_t total = 0;
  for (const FileEntry& entry : entries) total += entry.digest.bytes;
  return total;
}

/// Fills in the entries' digests, and the snapshots of the local files.
void hash_files(Manifest& files, ShardBy shard_by, const Heartbeat& heartbeat) {
  std::vector<FileEntry>& entries = files.listing.entries;
  const bool are_images = files.listing.format == Format::images;
  const std::size_t stride =
      are_images && shard_by != ShardBy::host ? (entries.size() - 1) / most_images_opened + 1 : 1;
  const auto path_of = [&](std::size_t i) {
    return are_images ? fs::path(files.listing.name(entries[i])) : files.local[i].path;
  };
  const auto for_each_file = [&](const auto& prefetch, const auto& look) {
    Lookahead ahead(entries.size(), files_ahead * stride, [&](std::size_t i) {
      if (i % stride == 0) prefetch(path_of(i));
    });
    for (std::size_t i = 0; i < entries.size(); i += stride) {
      ahead.reach(i);
      try {
        look(io::RandomFile(path_of(i)), i);
      } catch (const InputError& error) {
        // An image that cannot be read is one bad example.
        if (!are_images) reject("{}: {}", files.listing.name(entries[i]), error.what());
      }
      heartbeat();
    }
  };
  for_each_file(prefetch_sample, [&](const io::RandomFile& file, std::size_t i) {
    if (!are_images) files.local[i].snapshot = take_snapshot(file);
    entries[i].digest =
        are_images ? FileDigest{file.size(), sample_hash(file)} : files.local[i].snapshot.digest;
  });
  if (stride > 1 || total_bytes(entries) > most_bytes_in_full) return;
  std::vector<DataFile> sources;
  for (const LocalFile& file : files.local) {
    sources.push_back({.path = file.path, .snapshot = file.snapshot});
  }
  const auto wholes = remembered(version_in_stores(sources, {}), "whole hashes", {}, [&] {
    std::vector<std::uint64_t> found(entries.size());
    for_each_file(prefetch_start, [&](const io::RandomFile& file, std::size_t i) {
      found[i] = whole_hash(file, heartbeat);
    });
    return std::vector{Packer().put(found).take()};
  });
  const std::vector hashes = Unpacker(wholes.front()).vector<std::uint64_t>();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    entries[i].digest.whole = hashes[i];
    if (!are_images) files.local[i].snapshot.digest = entries[i].digest;
  }
}

/// Does what `hash_files` does, but only one rank of each host reads the files.
void hash_on_each_host(Manifest& files, const OpenOptions& options, std::string view) {
  // Unpacked copies may lie in a cache of the rank's own.
  for (const LocalFile& file : files.local) view += file.path.native();
  const std::string bytes = on_each_host(options.peers, view, [&](const Heartbeat& heartbeat) {
    hash_files(files, options.shard_by, heartbeat);
    Packer out;
    for (const FileEntry& entry : files.listing.entries) out.put(entry.digest);
    for (const LocalFile& file : files.local) put_stamp(out, file.snapshot.stamp);
    return out.take();
  });
  Unpacker in(bytes);
  for (FileEntry& entry : files.listing.entries) entry.digest = in.get<FileDigest>();
  for (std::size_t i = 0; i < files.local.size(); ++i) {
    files.local[i].snapshot = {get_stamp(in), files.listing.entries[i].digest};
  }
}

std::uint64_t hash_listing(const Listing& listing, bool with_names) {
  std::uint64_t hash = 0;
  for (const FileEntry& entry : listing.entries) {
    hash = hash_value(entry.digest, hash);
    if (with_names) hash = hash_bytes(bytes_of(entry.key), hash);
  }
  return hash;
}

/// The ranks that found the same files, and those files.
struct RankGroup {
  std::vector<int> ranks;
  Listing listing;
};

[[noreturn]] void reject_difference(const RankGroup& a, const RankGroup& b, const Peers& peers) {
  const auto rank_of = [&](const RankGroup& group) {
    return name_of_rank(peers.hosts, group.ranks[0]);
  };
  constexpr const char* remedy =
      "Copy it again or, if hosts are to differ, give `OpenOptions::shard_by = ShardBy::host`.";
  for (const auto& [has, lacks] : {std::pair{&a, &b}, {&b, &a}}) {
    std::multiset<std::string_view> keys;
    for (const FileEntry& entry : lacks->listing.entries) keys.insert(entry.key);
    for (const FileEntry& entry : has->listing.entries) {
      const auto found = keys.find(entry.key);
      if (found == keys.end()) {
        reject("{} is missing on {}, though {} has it. {}", has->listing.name(entry),
               rank_of(*lacks), rank_of(*has), remedy);
      }
      keys.erase(found);
    }
  }
  // Sampled hashes come first, since a longer file may have cost one rank all its whole hashes.
  const auto same_sample = [](const FileEntry& x, const FileEntry& y) {
    return x.key == y.key && x.digest.sampled == y.digest.sampled;
  };
  auto [x, y] = std::ranges::mismatch(a.listing.entries, b.listing.entries, same_sample);
  if (x == a.listing.entries.end()) {
    const auto other = std::ranges::mismatch(a.listing.entries, b.listing.entries, {},
                                             &FileEntry::digest, &FileEntry::digest);
    std::tie(x, y) = std::pair(other.in1, other.in2);
  }
  reject("{} on {} differs from {} on {}: {}. {}", b.listing.name(*y), rank_of(b),
         a.listing.name(*x), rank_of(a),
         x->digest.bytes == y->digest.bytes
             ? "they have the same size, but other contents"
             : fmt::format("it has {}, and not {}", plural(y->digest.bytes, "byte"),
                           format_count(x->digest.bytes)),
         remedy);
}

/// Makes `files` the union of the groups' files. Copies with the same name and digest count once.
void merge_listings(Manifest& files, const std::vector<RankGroup>& groups, const Peers& peers) {
  const bool are_images = files.listing.format == Format::images;
  const bool all_in_full = std::ranges::all_of(groups, [](const RankGroup& group) {
    return total_bytes(group.listing.entries) <= most_bytes_in_full;
  });
  struct MergedFile {
    const Listing* first = nullptr;
    const FileEntry* entry = nullptr;
    std::vector<int> readers;
    /// The file's index among this rank's own entries, or -1.
    std::int64_t mine = -1;
  };
  // The last number tells apart the equal files of one host.
  using Identity = std::tuple<std::string_view, std::uint64_t, std::uint64_t, int>;
  std::map<Identity, MergedFile> merged;
  for (const RankGroup& group : groups) {
    const bool is_mine = std::ranges::binary_search(group.ranks, peers.rank);
    for (const FileEntry& entry : group.listing.entries) {
      Identity identity{are_images ? std::string_view(entry.key) : base_name(entry.key),
                        entry.digest.sampled, all_in_full ? entry.digest.whole : 0, 0};
      while (std::ranges::count(merged[identity].readers, group.ranks[0]) > 0)
        ++std::get<3>(identity);
      MergedFile& file = merged[identity];
      if (file.entry == nullptr) file = {&group.listing, &entry};
      file.readers.insert(file.readers.end(), group.ranks.begin(), group.ranks.end());
      if (is_mine) file.mine = &entry - group.listing.entries.data();
    }
  }
  std::vector<MergedFile*> order;
  for (auto& [identity, file] : merged) order.push_back(&file);
  std::ranges::stable_sort(order, {}, [](const MergedFile* file) {
    return std::tie(file->entry->argument, file->entry->key);
  });

  Listing& listing = files.listing;
  std::vector<FileEntry> entries;
  std::vector<LocalFile> local;
  std::map<std::vector<int>, int> sets{{{}, 0}};
  std::map<std::string_view, int> prefixes;
  for (MergedFile* file : order) {
    FileEntry entry = file->mine >= 0 ? listing.entries[file->mine] : *file->entry;
    if (file->mine < 0) {
      const std::string& prefix = file->first->arguments[entry.argument].prefix;
      const auto [at, is_new] = prefixes.emplace(prefix, std::ssize(listing.arguments));
      if (is_new) listing.arguments.push_back({prefix});
      entry.argument = at->second;
    }
    std::ranges::sort(file->readers);
    if (std::ssize(file->readers) == peers.ranks()) file->readers.clear();
    const auto [set, is_new] = sets.emplace(file->readers, std::ssize(sets));
    if (is_new) listing.readers.push_back(file->readers);
    entry.readers = set->second;
    entries.push_back(std::move(entry));
    if (!are_images) local.push_back(file->mine >= 0 ? files.local[file->mine] : LocalFile());
  }
  // The digests become those that one host with all the files would have, so that the fingerprint
  // does not depend on where the files lie.
  if (!all_in_full || total_bytes(entries) > most_bytes_in_full) {
    for (FileEntry& entry : entries) entry.digest.whole = 0;
  }
  listing.entries = std::move(entries);
  files.local = std::move(local);
}

}  // namespace

Manifest build_manifest(const Paths& paths, const OpenOptions& options) {
  const Peers& peers = options.peers;
  Paths all = paths;
  all.insert(all.end(), options.validation.begin(), options.validation.end());
  all.push_back(options.labels);
  share_listings(all, peers);
  const bool by_host = options.shard_by == ShardBy::host;
  const std::vector<std::string> names(paths.begin(), paths.end());
  Manifest files{format_list(names, 2)};
  const std::string view = view_of(paths) + view_of(options.validation);
  files.listing = list_on_all_ranks(paths, files.name, options, view);
  const Format format = files.listing.format;
  if (format != Format::images) {
    for (const FileEntry& entry : files.listing.entries) {
      files.local.push_back({files.listing.name(entry)});
    }
    // The reader of arrays unpacks only those that are too large to load.
    if (format != Format::idx && format != Format::npy) unpack_all(files, options, view);
  }

  hash_on_each_host(files, options, view);
  const std::vector<std::string> hashes = on_each_rank(peers, [&](const Heartbeat&) {
    return Packer().put(hash_listing(files.listing, by_host || format == Format::images)).take();
  });
  std::vector<RankGroup> groups;
  for (int rank = 0; rank < peers.ranks(); ++rank) {
    const auto same = [&](const RankGroup& group) {
      return hashes[group.ranks[0]] == hashes[rank];
    };
    const auto group = std::ranges::find_if(groups, same);
    (group == groups.end() ? groups.emplace_back() : *group).ranks.push_back(rank);
  }
  if (groups.size() == 1) return files;

  if (!by_host) groups.resize(2);
  std::vector<int> owners;
  for (const RankGroup& group : groups) owners.push_back(group.ranks[0]);
  const std::vector<std::string> lists = share_tasks(
      peers, owners, [&](std::size_t, const Heartbeat&) { return pack_listing(files.listing); });
  for (std::size_t i = 0; i < groups.size(); ++i) groups[i].listing = unpack_listing(lists[i]);
  if (!by_host) reject_difference(groups[0], groups[1], peers);
  merge_listings(files, groups, peers);
  return files;
}

FileSet to_file_set(const Manifest& manifest) {
  const Listing& listing = manifest.listing;
  FileSet set{.name = manifest.name, .format = listing.format, .notes = listing.notes};
  for (std::size_t i = 0; i < manifest.local.size(); ++i) {
    const Listing::Entry& entry = listing.entries[i];
    set.files.push_back({listing.name(entry), manifest.local[i].path, entry.digest.bytes,
                         hash_value(entry.digest), listing.readers[entry.readers],
                         manifest.local[i].snapshot, manifest.cache});
  }
  return set;
}

std::string nothing_left_to_train_on(const std::string& name, const Paths& validation) {
  return fmt::format(
      "all of {} is in the validation set too, in {}, so nothing is left to train on. Give "
      "`OpenOptions::validation` other files, or use `HeldOut::fraction`.",
      name, format_list(std::vector<std::string>(validation.begin(), validation.end()), 2));
}

}  // namespace lockstep::data
