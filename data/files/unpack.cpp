#include "data/files/unpack.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/cache.hpp"
#include "data/tables/csv.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "io/tfrecord.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// How the files become their copies, apart from gzip.
struct Unpacking {
  bool is_table = false;
  /// Empty if the bytes stay as they are.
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

/// The length of the last line, of which `before` bytes may precede `text`. A line that the table's
/// reader would refuse is refused now, and not after gigabytes of it have been written.
std::size_t measure_last_line(std::string_view text, std::size_t before) {
  const std::size_t end = text.find_last_of("\r\n");
  const std::size_t length = end == text.npos ? before + text.size() : text.size() - end - 1;
  if (length <= tables::most_row_bytes) return length;
  reject("a row may have at most {}, and a line is longer. Save so wide a table as .npy.",
         format_bytes(tables::most_row_bytes));
}

void unpack_file(const fs::path& path, const Unpacking& unpacking, const Cache::Append& append,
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
    append(std::as_bytes(std::span(bytes)));
    heartbeat();
  }
  file.expect_end();
  if (!decoder) return;
  decoded.clear();
  decoder->finish(decoded);
  append(std::as_bytes(std::span(decoded)));
}

}  // namespace

void unpack_all(Agreement& files, const OpenOptions& options) {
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

  // Whether the cache is shared by all, by a host or by none, one of these fills it without waste.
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
