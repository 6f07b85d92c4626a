// The cache needs no lock. A copy appears by renaming, whole or not at all, and jobs that race
// write the same bytes. Its name is made of the gzipped file's size, time and sampled hash; the
// sample includes gzip's own checksum of all the contents.
#include "data/files/unpack.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <system_error>

#include <lockstep/io/atomic_file.hpp>

#include "core/fail.hpp"
#include "data/files/contents.hpp"
#include "io/input_file.hpp"
#include "io/tfrecord.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

fs::path cache_folder(const OpenOptions& options) {
  if (!options.cache.empty()) return options.cache;
  for (const auto& [variable, below] : {std::pair{"LOCKSTEP_CACHE", ""},
                                        {"XDG_CACHE_HOME", "lockstep"},
                                        {"HOME", ".cache/lockstep"}}) {
    const char* const folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return fs::path(folder) / below;
  }
  reject("there is no folder to unpack it into. Set LOCKSTEP_CACHE to one.");
}

bool is_gzipped(const io::RandomFile& file) {
  std::array<char, io::tfrecord::header_bytes> start{};
  if (file.size() < std::ssize(start)) return false;
  file.read(0, std::as_writable_bytes(std::span(start)));
  const std::string_view text(start.data(), start.size());
  // A record's length may happen to begin as gzip does.
  return text.starts_with(io::gzip_magic) && !io::tfrecord::parse_header(text);
}

bool is_there(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

/// Calls `write`, and gives its errors the remedy.
template <class Write>
void writing_cache(const std::string& host, const Write& write) {
  try {
    write();
  } catch (const Error& error) {
    reject(
        "cannot unpack it on {}: {}. Set LOCKSTEP_CACHE to a folder with room, or gunzip the file.",
        host, error.what());
  }
}

void unpack(const fs::path& from, const fs::path& to, const std::string& host, const Pulse& pulse) {
  io::InputFile packed(from, io::InputFile::Empty::allowed);
  std::optional<io::AtomicFile> copy;
  writing_cache(host, [&] {
    std::error_code error;
    fs::create_directories(to.parent_path(), error);
    if (error) fail("cannot create {}: {}", to.parent_path().string(), error.message());
    copy.emplace(to);
  });
  std::vector<std::byte> block(1U << 20U);
  while (const std::size_t count = packed.read_some(block)) {
    writing_cache(host, [&] { copy->write(std::span(block).first(count)); });
    pulse();
  }
  packed.expect_end();
  // On NFS, replacing a copy would break the job that reads it.
  if (!is_there(to)) writing_cache(host, [&] { copy->commit(); });
}

}  // namespace

void unpack_all(std::vector<fs::path>& files, const OpenOptions& options) {
  const Peers& peers = options.peers;
  std::vector<std::pair<fs::path, fs::path>> jobs;
  const std::vector<std::string> needs = on_each_rank(peers, [&](const Pulse& pulse) {
    for (fs::path& path : files) {
      pulse();
      io::naming(path, [&] {
        const io::RandomFile file(path);
        if (!is_gzipped(file)) return;
        const fs::path copy =
            cache_folder(options) / fmt::format("{:016x}-{:x}", sample_hash(file), file.changed());
        jobs.emplace_back(path, copy);
        path = copy;
      });
    }
    return jobs.empty() ? "" : "gzipped";
  });
  if (std::ranges::all_of(needs, &std::string::empty)) return;

  // Whether the cache is shared by all, by a host or by none, one of these fills it without waste.
  const auto& hosts = peers.hosts;
  const std::array<std::pair<std::int64_t, std::int64_t>, 3> shares{{
      {peers.rank, peers.ranks()},
      {std::count(hosts.begin(), hosts.begin() + peers.rank, hosts[peers.rank]),
       std::ranges::count(hosts, hosts[peers.rank])},
      {0, 1},
  }};
  for (const auto& share : shares) {
    on_each_rank(peers, [&](const Pulse& pulse) {
      for (std::int64_t i = share.first; i < std::ssize(jobs); i += share.second) {
        const auto& job = jobs[i];
        if (!is_there(job.second)) {
          io::naming(job.first, [&] { unpack(job.first, job.second, hosts[peers.rank], pulse); });
        }
      }
      return "";
    });
  }
}

}  // namespace lockstep::data
