// Ranks exchange one hash of all that they found. Only if those differ do they exchange their
// lists, once for each different one: to name what differs or, sharding by host, to join them.
#include "data/files/agreement.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/contents.hpp"
#include "data/files/names.hpp"
#include "data/files/unpack.hpp"
#include "data/files/validation_files.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using Entry = Listing::Entry;

/// Of more images, only this many are opened: every rank would otherwise open millions.
constexpr std::size_t most_images_opened = 10'000;

std::string describe_rank(const Peers& peers, std::size_t rank) {
  return fmt::format("{} (rank {})", peers.hosts[rank], rank);
}

/// Like `on_each_rank`, for work whose errors may be those of one host alone.
std::vector<std::string> on_each_host(const Peers& peers,
                                      const std::function<std::string(const Heartbeat&)>& work) {
  return on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    try {
      return work(heartbeat);
    } catch (const InputError& error) {
      if (std::ranges::count(peers.hosts, peers.hosts[0]) == peers.ranks()) throw;
      reject("on {}: {}", describe_rank(peers, peers.rank), error.what());
    }
  });
}

/// Makes a listing that has only the validation set's files one that has found nothing. Formats
/// that may bring both sets must be opened to tell.
void drop_validation_set(Listing& listing, const std::string& name, const Paths& validation) {
  if (!listing.is_validation_set) return;
  if (listing.format == Format::npz || listing.format == Format::cifar10) return;
  listing.is_validation_set = false;
  listing.entries.clear();
  const std::string complaint = nothing_left_to_train_on(name, validation);
  for (Listing::Argument& argument : listing.arguments) {
    if (argument.missing.empty()) argument.missing = complaint;
  }
}

/// Lists this rank's files, agrees on the format, and refuses paths that give too few ranks a file.
Listing list_together(const Paths& paths, const std::string& name, const OpenOptions& options) {
  const Peers& peers = options.peers;
  Listing listing;
  const auto reports = on_each_host(peers, [&](const Heartbeat& heartbeat) {
    listing = list_files(paths, options, heartbeat);
    drop_validation_set(listing, name, options.validation);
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
          to_string(listing.format), describe_rank(peers, first), to_string(format),
          describe_rank(peers, rank));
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
      reject("data that {} has is missing on {}: {} Copy it there, or give --shard-by host.",
             describe_rank(peers, finders[i]), describe_rank(peers, peers.rank), missing);
    }
    return "";
  });
  return listing;
}

std::int64_t total_bytes(const std::vector<Entry>& entries) {
  std::int64_t total = 0;
  for (const Entry& entry : entries) total += entry.contents.bytes;
  return total;
}

/// Fills in the entries' contents, and the snapshots.
void look_at_files(Agreement& files, ShardBy shard_by, const Heartbeat& heartbeat) {
  std::vector<Entry>& entries = files.listing.entries;
  const bool are_images = files.listing.format == Format::images;
  const std::size_t stride =
      are_images && shard_by != ShardBy::host ? (entries.size() - 1) / most_images_opened + 1 : 1;
  const auto for_each_file = [&](const auto& look) {
    for (std::size_t i = 0; i < entries.size(); i += stride) {
      const std::string name = files.listing.name(entries[i]);
      try {
        look(io::RandomFile(are_images ? fs::path(name) : files.local[i].path), i);
      } catch (const InputError& error) {
        // An image that cannot be read is one bad example.
        if (!are_images) reject("{}: {}", name, error.what());
      }
      heartbeat();
    }
  };
  for_each_file([&](const io::RandomFile& file, std::size_t i) {
    if (!are_images) files.local[i].snapshot = take_snapshot(file);
    entries[i].contents =
        are_images ? Contents{file.size(), sample_hash(file)} : files.local[i].snapshot.contents;
  });
  if (stride > 1 || total_bytes(entries) > most_bytes_in_full) return;
  for_each_file([&](const io::RandomFile& file, std::size_t i) {
    entries[i].contents.whole = whole_hash(file, heartbeat);
    if (!are_images) files.local[i].snapshot.contents = entries[i].contents;
  });
}

std::uint64_t digest_of(const Listing& listing, bool with_names) {
  std::uint64_t digest = 0;
  for (const Entry& entry : listing.entries) {
    digest = hash_value(entry.contents, digest);
    if (with_names) digest = hash_bytes(std::as_bytes(std::span(entry.key)), digest);
  }
  return digest;
}

std::string pack(const Listing& listing) {
  Packer packer;
  packer.put(listing.arguments.size());
  for (const auto& argument : listing.arguments) packer.put(argument.prefix);
  for (const Entry& entry : listing.entries) {
    packer.put(entry.key).put(entry.argument).put(entry.contents);
  }
  return packer.take();
}

Listing unpack(std::string_view bytes) {
  Unpacker in(bytes);
  Listing listing;
  listing.arguments.resize(in.get<std::size_t>());
  for (auto& argument : listing.arguments) argument.prefix = in.text();
  while (!in.empty()) {
    listing.entries.push_back({std::string(in.text()), in.get<int>(), 0, in.get<Contents>()});
  }
  return listing;
}

/// What some ranks all found.
struct View {
  std::vector<int> ranks;
  Listing listing;
};

[[noreturn]] void reject_difference(const View& a, const View& b, const Peers& peers) {
  const auto rank_of = [&](const View& view) { return describe_rank(peers, view.ranks[0]); };
  constexpr const char* remedy = "Copy it again or, if hosts are to differ, give --shard-by host.";
  for (const auto& [has, lacks] : {std::pair{&a, &b}, {&b, &a}}) {
    std::multiset<std::string_view> keys;
    for (const Entry& entry : lacks->listing.entries) keys.insert(entry.key);
    for (const Entry& entry : has->listing.entries) {
      const auto found = keys.find(entry.key);
      if (found == keys.end()) {
        reject("{} is missing on {}, though {} has it. {}", has->listing.name(entry),
               rank_of(*lacks), rank_of(*has), remedy);
      }
      keys.erase(found);
    }
  }
  // A size that tipped one rank over the limit for whole hashes is the difference to name.
  const auto same_sample = [](const Entry& x, const Entry& y) {
    return x.key == y.key && x.contents.sampled == y.contents.sampled;
  };
  auto [x, y] = std::ranges::mismatch(a.listing.entries, b.listing.entries, same_sample);
  if (x == a.listing.entries.end()) {
    const auto other = std::ranges::mismatch(a.listing.entries, b.listing.entries, {},
                                             &Entry::contents, &Entry::contents);
    std::tie(x, y) = std::pair(other.in1, other.in2);
  }
  reject("{} on {} differs from {} on {}: {}. {}", b.listing.name(*y), rank_of(b),
         a.listing.name(*x), rank_of(a),
         x->contents.bytes == y->contents.bytes
             ? "they have the same size, but other contents"
             : fmt::format("it has {}, and not {}", plural(y->contents.bytes, "byte"),
                           format_count(x->contents.bytes)),
         remedy);
}

/// Makes `files` the union of the views. Copies with the same name and contents count once.
void join(Agreement& files, const std::vector<View>& views, const Peers& peers) {
  const bool are_images = files.listing.format == Format::images;
  const bool all_in_full = std::ranges::all_of(views, [](const View& view) {
    return total_bytes(view.listing.entries) <= most_bytes_in_full;
  });
  struct Joined {
    const Listing* first = nullptr;
    const Entry* entry = nullptr;
    std::vector<int> readers;
    /// Among this rank's own entries.
    std::int64_t mine = -1;
  };
  // The last number tells apart the equal files of one host.
  using Identity = std::tuple<std::string_view, std::uint64_t, std::uint64_t, int>;
  std::map<Identity, Joined> joined;
  for (const View& view : views) {
    const bool is_mine = std::ranges::binary_search(view.ranks, peers.rank);
    for (const Entry& entry : view.listing.entries) {
      Identity identity{are_images ? std::string_view(entry.key) : base_name(entry.key),
                        entry.contents.sampled, all_in_full ? entry.contents.whole : 0, 0};
      while (std::ranges::count(joined[identity].readers, view.ranks[0]) > 0)
        ++std::get<3>(identity);
      Joined& file = joined[identity];
      if (file.entry == nullptr) file = {&view.listing, &entry};
      file.readers.insert(file.readers.end(), view.ranks.begin(), view.ranks.end());
      if (is_mine) file.mine = &entry - view.listing.entries.data();
    }
  }
  std::vector<Joined*> order;
  for (auto& [identity, file] : joined) order.push_back(&file);
  std::ranges::stable_sort(order, {}, [](const Joined* file) {
    return std::tie(file->entry->argument, file->entry->key);
  });

  Listing& listing = files.listing;
  std::vector<Entry> entries;
  std::vector<LocalFile> local;
  std::map<std::vector<int>, int> sets{{{}, 0}};
  std::map<std::string_view, int> prefixes;
  for (Joined* file : order) {
    Entry entry = file->mine >= 0 ? listing.entries[file->mine] : *file->entry;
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
  // As if one host had them all, so that the fingerprint does not depend on where they lie.
  if (!all_in_full || total_bytes(entries) > most_bytes_in_full) {
    for (Entry& entry : entries) entry.contents.whole = 0;
  }
  listing.entries = std::move(entries);
  files.local = std::move(local);
}

}  // namespace

Agreement agree_on_files(const Paths& paths, const OpenOptions& options) {
  const Peers& peers = options.peers;
  const bool by_host = options.shard_by == ShardBy::host;
  const std::vector<std::string> names(paths.begin(), paths.end());
  Agreement files{format_list(names, 2)};
  files.listing = list_together(paths, files.name, options);
  const Format format = files.listing.format;
  if (format != Format::images) {
    for (const Entry& entry : files.listing.entries) {
      files.local.push_back({files.listing.name(entry)});
    }
    // Arrays are read once from start to end, which needs no copy.
    if (format != Format::idx && format != Format::npy) unpack_all(files, options);
  }

  const std::vector<std::string> digests = on_each_host(peers, [&](const Heartbeat& heartbeat) {
    look_at_files(files, options.shard_by, heartbeat);
    return std::to_string(digest_of(files.listing, by_host || format == Format::images));
  });
  std::vector<View> views;
  for (int rank = 0; rank < peers.ranks(); ++rank) {
    const auto same = [&](const View& view) { return digests[view.ranks[0]] == digests[rank]; };
    const auto view = std::ranges::find_if(views, same);
    (view == views.end() ? views.emplace_back() : *view).ranks.push_back(rank);
  }
  if (views.size() == 1) return files;

  if (!by_host) views.resize(2);
  std::vector<int> owners;
  for (const View& view : views) owners.push_back(view.ranks[0]);
  const std::vector<std::string> lists = share_tasks(
      peers, owners, [&](std::size_t, const Heartbeat&) { return pack(files.listing); });
  for (std::size_t i = 0; i < views.size(); ++i) views[i].listing = unpack(lists[i]);
  if (!by_host) reject_difference(views[0], views[1], peers);
  join(files, views, peers);
  return files;
}

}  // namespace lockstep::data
