// Unpacks gzipped files into a cache, so that examples can be read at any offset.
//
// A copy is named by a hash of all its source's bytes, so touching or moving the source makes no
// new one. It appears whole or not at all, and jobs that race write the same bytes. To save hashing
// at every start, a small entry for each source path remembers the copy's name, for as long as the
// source keeps its times. A job holds a shared lock on one byte of the file "lock" for each copy
// that it uses, and removing a copy takes that byte's exclusive lock.
#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <fstream>
#include <functional>
#include <optional>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>

#include <lockstep/io/atomic_file.hpp>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/text.hpp"
#include "data/files/file_set.hpp"
#include "data/files/manifest.hpp"
#include "data/tables/csv.hpp"
#include "io/descriptor.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "io/tfrecord.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr std::time_t day = std::time_t{24} * 60 * 60;
constexpr std::time_t longest_unused = 30 * day;
constexpr const char* lock_name = "lock";

fs::path default_cache_folder() {
  if (const std::optional<fs::path> folder = cache_folder()) return *folder;
  reject("there is no folder to unpack it into. Set LOCKSTEP_CACHE to one.");
}

/// What the cache remembers about a source file.
struct CacheEntry {
  /// A hash of its times and of a sample of its bytes.
  std::uint64_t version = 0;
  std::uint64_t copy = 0;
  std::string host;
};

CacheEntry read_entry(const fs::path& path) {
  CacheEntry entry;
  std::ifstream file(path);
  return file >> entry.version >> entry.copy >> entry.host ? entry : CacheEntry();
}

std::string name_of_copy(std::uint64_t hash) {
  return fmt::format("{:016x}", hash);
}

/// Returns for how long a file has been neither read nor written, or nothing if it is not there.
std::optional<std::time_t> time_unused(const fs::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::time(nullptr) - std::max(status.st_atime, status.st_mtime);
}

/// Sets the time of access, which many mounts do not keep. Returns whether the file exists.
bool mark_used(const fs::path& path) {
  const std::optional<std::time_t> unused = time_unused(path);
  const std::array<timespec, 2> accessed{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  // If this fails, the copy is at worst pruned and unpacked again.
  if (unused > day) static_cast<void>(::utimensat(AT_FDCWD, path.c_str(), accessed.data(), 0));
  return unused.has_value();
}

io::Descriptor open_locks(const fs::path& folder) {
  return io::Descriptor(::open((folder / lock_name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
}

/// Locks the name's byte until `locks` is closed. Names share bytes, because the kernel searches
/// its locks one by one.
bool lock_byte(const io::Descriptor& locks, std::string_view name, int command, short type) {
  constexpr std::uint64_t bytes = 1U << 14U;
  struct flock range {};
  range.l_type = type;
  range.l_start = static_cast<off_t>(hash_bytes(bytes_of(name)) % bytes);
  range.l_len = 1;
  return TEMP_FAILURE_RETRY(::fcntl(locks.get(), command, &range)) == 0;
}

using AppendBytes = std::function<void(std::span<const std::byte>)>;

/// What is done to a file after gzip has been undone.
struct Unpacking {
  bool is_table = false;
  /// The text encoding to convert to UTF-8. Empty if the bytes stay as they are.
  std::string encoding;
};

bool is_gzipped(const io::RandomFile& file) {
  std::array<char, io::tfrecord::header_bytes> start{};
  if (file.size() < std::ssize(start)) return false;
  file.read(0, std::as_writable_bytes(std::span(start)));
  const std::string_view text(start.data(), start.size());
  // A record's length may happen to begin as gzip does.
  return text.starts_with(io::gzip_magic) && !io::tfrecord::parse_header(text);
}

/// Returns the length of the last line, which may have `before` bytes in earlier blocks. It refuses
/// a line that is too long for a table now, and not after gigabytes of it have been written.
std::size_t measure_last_line(std::string_view text, std::size_t before) {
  const std::size_t end = text.find_last_of("\r\n");
  const std::size_t length = end == text.npos ? before + text.size() : text.size() - end - 1;
  if (length <= tables::most_row_bytes) return length;
  reject("a row may have at most {}, and a line is longer. Save so wide a table as .npy.",
         format_bytes(tables::most_row_bytes));
}

void unpack_file(const fs::path& path, const Unpacking& unpacking, const AppendBytes& append,
                 const Heartbeat& heartbeat) {
  io::InputFile file(path, io::InputFile::Empty::allowed);
  std::optional<io::TextDecoder> decoder;
  if (!unpacking.encoding.empty()) decoder.emplace(unpacking.encoding);
  std::string block(256U << 10U, '\0');
  std::string decoded;
  std::size_t line_bytes = 0;
  while (const std::size_t count = file.read_some(std::as_writable_bytes(std::span(block)))) {
    std::string_view bytes(block.data(), count);
    if (decoder) {
      decoded.clear();
      decoder->decode(bytes, decoded);
      bytes = decoded;
    }
    if (unpacking.is_table) line_bytes = measure_last_line(bytes, line_bytes);
    append(bytes_of(bytes));
    heartbeat();
  }
  file.expect_end();
  if (!decoder) return;
  decoded.clear();
  decoder->finish(decoded);
  append(bytes_of(decoded));
}

}  // namespace

/// One user's unpacked copies of files, which jobs and hosts may share. No job removes a copy that
/// a living Cache has given out. The caller adds the source's path to any InputError.
class Cache {
 public:
  /// With an empty folder, the environment names one. `host` is the name of the caller's host.
  Cache(const fs::path& folder, std::string host)
      : folder_((folder.empty() ? default_cache_folder() : folder) /
                fmt::format("unpacked-{}", ::geteuid())),
        host_(std::move(host)) {
    writing([&] {
      std::error_code error;
      fs::create_directories(folder_.parent_path(), error);
      if (error) fail("cannot create {}: {}", folder_.parent_path().string(), error.message());
      if (::mkdir(folder_.c_str(), 0700) == 0 || errno == EEXIST) locks_ = open_locks(folder_);
      if (locks_) return;
      const std::string cause = describe_errno();
      fail("cannot write to {}: {}", folder_.string(), cause);
    });
  }

  /// Returns the path of the copy of `source`. If there is none yet, it calls `write` for the
  /// bytes. `form` tells apart the different copies that may be made of one file.
  fs::path copy_of(const fs::path& source, std::string_view form,
                   const std::function<void(const AppendBytes&)>& write,
                   const Heartbeat& heartbeat) const {
    const io::RandomFile file(source);
    const Snapshot snapshot = take_snapshot(file);
    const std::uint64_t version = hash_value(
        std::array{snapshot.stamp.modified, snapshot.stamp.changed}, snapshot.digest.sampled);
    const std::uint64_t place =
        hash_bytes(bytes_of(fs::absolute(source).lexically_normal().native()));
    const fs::path entry_path =
        folder_ / fmt::format("{:016x}.source", hash_bytes(bytes_of(form), place));
    const CacheEntry earlier = read_entry(entry_path);
    const bool is_known = earlier.version == version;
    const std::uint64_t hash =
        is_known ? earlier.copy : hash_bytes(bytes_of(form), whole_hash(file, heartbeat));

    const std::string name = name_of_copy(hash);
    hold(name);
    if (!mark_used(folder_ / name)) {
      // Replacing the copy of a job that was quicker would break that job.
      std::optional<io::AtomicFile> copy;
      writing([&] {
        copy.emplace(folder_ / name, io::AtomicFileOptions{.is_private = true, .replaces = false});
      });
      write([&](std::span<const std::byte> bytes) { writing([&] { copy->write(bytes); }); });
      if (!file.is_unchanged()) reject("the file changed while it was unpacked. Try again.");
      writing([&] { copy->commit(); });
    }

    if (is_known) {
      mark_used(entry_path);
      return folder_ / name;
    }
    writing([&] {
      io::AtomicFile entry(entry_path, {.is_private = true});
      entry.write(fmt::format("{} {} {}\n", version, hash, host_));
      entry.commit();
    });
    // On another host, the same path may be another file.
    if (earlier.copy != hash && earlier.host == host_)
      remove_unless_held(name_of_copy(earlier.copy));
    return folder_ / name;
  }

  /// Removes what no job has used for 30 days.
  void prune(const Heartbeat& heartbeat) const {
    std::error_code error;
    for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (name != lock_name && time_unused(entry->path()) > longest_unused)
        remove_unless_held(name);
      heartbeat();
    }
  }

 private:
  /// Calls `write`, and adds advice to any error.
  void writing(const std::function<void()>& write) const {
    try {
      write();
    } catch (const Error& error) {
      reject("cannot unpack it on {}: {}. Set LOCKSTEP_CACHE to a folder with room.", host_,
             error.what());
    }
  }

  void hold(const std::string& name) const {
    // If the file system has no locks, no job gets the exclusive lock for removing a copy either.
    static_cast<void>(lock_byte(locks_, name, F_OFD_SETLKW, F_RDLCK));
  }

  void remove_unless_held(const std::string& name) const {
    // A lock on a separate descriptor conflicts with this job's own shared locks too.
    const io::Descriptor locks = open_locks(folder_);
    std::error_code ignored;
    if (lock_byte(locks, name, F_OFD_SETLK, F_WRLCK)) fs::remove(folder_ / name, ignored);
  }

  fs::path folder_;
  std::string host_;
  io::Descriptor locks_;
};

void unpack_all(Manifest& files, const OpenOptions& options) {
  const Peers& peers = options.peers;
  const auto& hosts = peers.hosts;
  const Format format = files.listing.format;
  Unpacking unpacking{.is_table = format == Format::csv || format == Format::tsv};
  if (unpacking.is_table && !io::is_utf8(options.text_encoding)) {
    unpacking.encoding = options.text_encoding;
  }

  std::vector<fs::path*> waiting;
  const std::vector<std::string> needs = on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    for (LocalFile& file : files.local) {
      heartbeat();
      io::naming(file.path, [&] {
        if (!is_gzipped(io::RandomFile(file.path)) && unpacking.encoding.empty()) return;
        if (!files.cache) files.cache = std::make_shared<Cache>(options.cache, hosts[peers.rank]);
        waiting.push_back(&file.path);
      });
    }
    return waiting.empty() ? "" : "copies";
  });
  if (std::ranges::all_of(needs, &std::string::empty)) return;

  // The cache may be shared by all ranks, by those of a host, or by none. So the files are dealt
  // out among each of these groups in turn, and a later pass finds the copies of an earlier one.
  const std::int64_t rank_on_host =
      std::count(hosts.begin(), hosts.begin() + peers.rank, hosts[peers.rank]);
  const std::array<std::pair<std::int64_t, std::int64_t>, 3> shares{{
      {peers.rank, peers.ranks()},
      {rank_on_host, std::ranges::count(hosts, hosts[peers.rank])},
      {0, 1},
  }};
  for (const auto& share : shares) {
    on_each_rank(peers, [&](const Heartbeat& heartbeat) {
      for (std::int64_t i = share.first; i < std::ssize(waiting); i += share.second) {
        if (waiting[i] == nullptr) continue;
        fs::path& path = *std::exchange(waiting[i], nullptr);
        const auto write = [&](const auto& append) {
          unpack_file(path, unpacking, append, heartbeat);
        };
        path = io::naming(
            path, [&] { return files.cache->copy_of(path, unpacking.encoding, write, heartbeat); });
        heartbeat();
      }
      return "";
    });
  }
  on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    if (files.cache && rank_on_host == 0) files.cache->prune(heartbeat);
    return "";
  });
}

}  // namespace lockstep::data
