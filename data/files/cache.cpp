// The cache, and the unpacking of gzipped files into it, so that examples can be read at any
// offset.
//
// A copy is named by a hash of all its source's bytes, so touching or moving the source makes no
// new one. It appears whole or not at all, and jobs that race write the same bytes. To save hashing
// at every start, a small entry for each source path remembers the copy's name, for as long as the
// source keeps its times. A job holds a shared lock on one byte of the file "lock" for each copy
// that it uses, and removing a copy takes that byte's exclusive lock.
#include "data/files/cache.hpp"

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
#include "data/files/remote.hpp"
#include "data/tables/csv.hpp"
#include "io/descriptor.hpp"
#include "io/file_system.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "io/tfrecord.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr std::time_t day = std::time_t{24} * 60 * 60;
constexpr std::time_t longest_unused = 30 * day;
constexpr const char* lock_name = "lock";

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

/// Returns the path of a file's unpacked copy, which it makes if there is none yet.
fs::path unpacked_copy(const Cache& cache, const fs::path& source, const Unpacking& unpacking,
                       const Heartbeat& heartbeat) {
  const Cache::Key key = cache.key_of({source}, unpacking.encoding, heartbeat);
  io::naming(source, [&] {
    cache.provide(key, source, [&](const Cache::Append& append) {
      unpack_file(source, unpacking, append, heartbeat);
    });
  });
  return cache.path_of(key);
}

}  // namespace

Cache::Cache(const fs::path& folder, std::string host) : host_(std::move(host)) {
  const std::optional<fs::path> parent = folder.empty() ? cache_folder() : folder;
  if (!parent) reject("there is no folder for the cache. Set LOCKSTEP_CACHE to one.");
  folder_ = *parent / fmt::format("unpacked-{}", ::geteuid());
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

Cache::Key Cache::key_of(const Paths& sources, std::string_view form,
                         const Heartbeat& heartbeat) const {
  Key key;
  std::uint64_t place = 0;
  Lookahead ahead(sources.size(), files_ahead, [&](std::size_t i) { prefetch_sample(sources[i]); });
  for (const fs::path& source : sources) {
    ahead.reach(std::ssize(key.stamps));
    const Snapshot snapshot =
        io::naming(source, [&] { return take_snapshot(io::RandomFile(source)); });
    key.stamps.push_back(snapshot.stamp);
    key.version = hash_value(std::array{snapshot.stamp.modified, snapshot.stamp.changed},
                             snapshot.digest.sampled + key.version);
    place = hash_bytes(bytes_of(io::absolute_path(source).lexically_normal().native()), place);
    heartbeat();
  }
  key.entry = folder_ / fmt::format("{:016x}.source", hash_bytes(bytes_of(form), place));
  if (const CacheEntry earlier = read_entry(key.entry); earlier.version == key.version) {
    key.hash = earlier.copy;
    return key;
  }
  for (const fs::path& source : sources) {
    const std::uint64_t contents =
        io::naming(source, [&] { return whole_hash(io::RandomFile(source), heartbeat); });
    key.hash = hash_bytes(bytes_of(form), contents + key.hash);
  }
  return key;
}

fs::path Cache::path_of(const Key& key) const {
  return folder_ / name_of_copy(key.hash);
}

bool Cache::hold(const Key& key) const {
  // If the file system has no locks, no job gets the exclusive lock for removing a copy either.
  static_cast<void>(lock_byte(locks_, name_of_copy(key.hash), F_OFD_SETLKW, F_RDLCK));
  return mark_used(path_of(key));
}

std::unique_ptr<io::AtomicFile> Cache::create(const Key& key) const {
  std::unique_ptr<io::AtomicFile> copy;
  writing([&] {
    // Replacing the copy of a job that was quicker would break that job.
    copy = std::make_unique<io::AtomicFile>(
        path_of(key), io::AtomicFileOptions{.is_private = true, .replaces = false});
  });
  return copy;
}

void Cache::provide(const Key& key, const fs::path& source,
                    const std::function<void(const Append&)>& fill) const {
  if (!hold(key)) {
    const std::unique_ptr<io::AtomicFile> copy = create(key);
    fill([&](std::span<const std::byte> bytes) { writing([&] { copy->write(bytes); }); });
    if (io::stamp_of(source) != key.stamps.front()) {
      reject("the file changed while it was unpacked. Try again.");
    }
    writing([&] { copy->commit(); });
  }
  remember(key);
}

void Cache::writing(const std::function<void()>& write) const {
  try {
    write();
  } catch (const Error& error) {
    reject("cannot write to the cache on {}: {}. Set LOCKSTEP_CACHE to a folder with room.", host_,
           error.what());
  }
}

void Cache::remember(const Key& key) const {
  const CacheEntry earlier = read_entry(key.entry);
  if (earlier.version == key.version) {
    mark_used(key.entry);
    return;
  }
  writing([&] {
    io::AtomicFile entry(key.entry, {.is_private = true});
    entry.write(fmt::format("{} {} {}\n", key.version, key.hash, host_));
    entry.commit();
  });
  // On another host, the same path may be another file.
  if (earlier.copy != key.hash && earlier.host == host_)
    remove_unless_held(name_of_copy(earlier.copy));
}

void Cache::prune(const Heartbeat& heartbeat) const {
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name != lock_name && time_unused(entry->path()) > longest_unused) remove_unless_held(name);
    heartbeat();
  }
}

void Cache::remove_unless_held(const std::string& name) const {
  // A lock on a separate descriptor conflicts with this job's own shared locks too.
  const io::Descriptor locks = open_locks(folder_);
  std::error_code ignored;
  if (lock_byte(locks, name, F_OFD_SETLK, F_WRLCK)) fs::remove(folder_ / name, ignored);
}

void unpack_all(Manifest& files, const OpenOptions& options, const std::string& view) {
  const Peers& peers = options.peers;
  const auto& hosts = peers.hosts;
  const Format format = files.listing.format;
  Unpacking unpacking{.is_table = format == Format::csv || format == Format::tsv};
  if (unpacking.is_table && !io::is_utf8(options.text_encoding)) {
    unpacking.encoding = options.text_encoding;
  }

  const std::string packed = once_per_host(peers, view, [&](const Heartbeat& heartbeat) {
    std::vector<std::size_t> indices;
    Lookahead ahead(files.local.size(), files_ahead,
                    [&](std::size_t i) { prefetch_sample(files.local[i].path); });
    for (std::size_t i = 0; i < files.local.size(); ++i) {
      heartbeat();
      ahead.reach(i);
      const fs::path& path = files.local[i].path;
      const bool is_packed = io::naming(path, [&] { return is_gzipped(io::RandomFile(path)); });
      if (is_packed || !unpacking.encoding.empty()) indices.push_back(i);
    }
    return Packer().put(indices).take();
  });
  const std::vector<std::size_t> waiting = Unpacker(packed).vector<std::size_t>();
  const std::vector<std::string> needs = on_each_rank(peers, [&](const Heartbeat&) {
    if (waiting.empty()) return "";
    io::naming(files.local[waiting.front()].path,
               [&] { files.cache = std::make_shared<Cache>(options.cache, hosts[peers.rank]); });
    return "copies";
  });
  if (std::ranges::all_of(needs, &std::string::empty)) return;

  std::vector<fs::path> copies(waiting.size());
  const auto unpack_share = [&](std::int64_t first, std::int64_t step, const Heartbeat& heartbeat) {
    for (std::int64_t i = first; i < std::ssize(waiting); i += step) {
      if (!copies[i].empty()) continue;
      copies[i] = unpacked_copy(*files.cache, files.local[waiting[i]].path, unpacking, heartbeat);
      heartbeat();
    }
    return "";
  };
  // The cache may be shared by all ranks, by those of a host, or by none. So the files are dealt
  // out among each of these groups in turn, and a later pass finds the copies of an earlier one.
  const std::int64_t rank_on_host =
      std::count(hosts.begin(), hosts.begin() + peers.rank, hosts[peers.rank]);
  on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    return unpack_share(peers.rank, peers.ranks(), heartbeat);
  });
  on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    return unpack_share(rank_on_host, std::ranges::count(hosts, hosts[peers.rank]), heartbeat);
  });
  // The rank that makes the last pass holds the copies for those that share its cache.
  const std::string with_cache = view + (files.cache ? view_of({files.cache->folder()}) : "");
  const std::string names = once_per_host(peers, with_cache, [&](const Heartbeat& heartbeat) {
    unpack_share(0, 1, heartbeat);
    Packer out;
    for (const fs::path& copy : copies) out.put(copy.native());
    return out.take();
  });
  for (Unpacker in(names); const std::size_t index : waiting) files.local[index].path = in.text();
  on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    if (files.cache && rank_on_host == 0) files.cache->prune(heartbeat);
    return "";
  });
}

}  // namespace lockstep::data
