#include "data/files/remote.hpp"

#include <algorithm>
#include <iterator>
#include <optional>

#include <lockstep/core/version.hpp>

#include "core/packing.hpp"
#include "data/files/paths.hpp"
#include "io/stores.hpp"

namespace lockstep::data {
namespace {

/// Raise it when a remembered result changes its layout or its meaning within a release.
constexpr int notes_version = 1;

void list_urls(const Paths& urls, const io::Stores& stores) {
  std::vector<std::string> named;
  try {
    for (std::string& url : expand_ranges(urls)) {
      if (!is_pattern(url) && !url.ends_with('/')) named.push_back(std::move(url));
    }
    stores.look_up(named);
  } catch (const InputError&) {
    return;
  }
  for (const std::filesystem::path& url : urls) {
    visit_files_leniently({url}, [](const std::string&, const FoundFile&) { return false; });
  }
}

}  // namespace

Paths without_secrets(Paths paths) {
  for (std::filesystem::path& path : paths) path = io::without_secrets(path);
  return paths;
}

OpenOptions without_secrets(OpenOptions options) {
  options.labels = io::without_secrets(options.labels);
  options.validation = without_secrets(std::move(options.validation));
  return options;
}

void share_listings(const Paths& paths, const Peers& peers) {
  const io::StoreScope scope;
  Paths urls;
  std::ranges::copy_if(paths, std::back_inserter(urls), io::is_url);
  const std::vector<std::string> news = on_each_rank(peers, [&](const Heartbeat&) {
    if (peers.rank != 0 || urls.empty()) return std::string();
    list_urls(urls, scope.stores());
    return scope.stores().take_news();
  });
  if (peers.rank != 0) scope.stores().merge(news.front());
}

void prefetch_start(const std::filesystem::path& path) {
  if (io::is_url(path)) io::Stores::current().prefetch(path, {0, 1 << 20});
}

void prefetch_sample(const std::filesystem::path& path) {
  if (!io::is_url(path)) return;
  const io::Stores stores = io::Stores::current();
  for (const Range bytes : sampled_ranges(io::stamp_of(path).value_or(io::FileStamp()).size)) {
    stores.prefetch(path, bytes);
  }
}

std::uint64_t version_in_stores(const std::vector<DataFile>& files, const Peers& peers) {
  std::uint64_t version = 0;
  if (std::ranges::all_of(files, io::is_url, &DataFile::path)) {
    for (const DataFile& file : files)
      version = hash_value(file.snapshot.stamp.identity.first, version);
  }
  const std::vector<std::string> all = peers.all_gather(std::to_string(version));
  return std::ranges::count(all, all.front()) == peers.ranks() ? version : 0;
}

std::vector<std::string> remembered(std::uint64_t version, std::string_view form,
                                    const Peers& peers,
                                    const std::function<std::vector<std::string>()>& work) {
  if (version == 0) return work();
  const io::Stores stores = io::Stores::current();
  const std::string whole_form = fmt::format("{} {} {}", lockstep::version(), notes_version, form);
  const std::uint64_t key = hash_bytes(bytes_of(whole_form), version);
  const auto host = peers.hosts.begin() + peers.rank;
  const bool keeps_notes = std::find(peers.hosts.begin(), host, *host) == host;

  std::optional<std::string> note;
  const std::vector<std::string> states = on_each_rank(peers, [&](const Heartbeat&) {
    if (keeps_notes) note = stores.recall(key);
    return note ? "found" : "";
  });
  std::vector<std::string> results;
  if (const auto finder = std::ranges::find(states, "found"); finder == states.end()) {
    results = work();
  } else {
    const std::vector owner{static_cast<int>(finder - states.begin())};
    const auto shared = share_tasks(peers, owner, [&](auto, auto&) { return note.value_or(""); });
    for (Unpacker in(shared.front()); !in.empty();) results.emplace_back(in.text());
  }
  if (keeps_notes && !note) {
    Packer all;
    for (const std::string& result : results) all.put(result);
    stores.remember(key, all.take());
  }
  return results;
}

}  // namespace lockstep::data
