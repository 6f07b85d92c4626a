#include "data/files/large_arrays.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/cache.hpp"
#include "data/storage.hpp"
#include "io/byte_order.hpp"

namespace lockstep::data {
namespace {

/// Reading to the end also verifies the checksum.
void copy_elements(const LargeArrays::ReadSome& read_some, std::int64_t bytes,
                   const Cache::Append& append, const Heartbeat& heartbeat) {
  std::vector<std::byte> block(1U << 20U);
  std::int64_t done = 0;
  while (const std::size_t count = read_some(block)) {
    done += static_cast<std::int64_t>(count);
    if (done > bytes) break;
    append(std::span(block).first(count));
    heartbeat();
  }
  if (done == bytes) return;
  reject(
      "it is damaged or cut off: its header promises {}, and it holds {}. Copy or save it again.",
      format_bytes(bytes), done < bytes ? "less" : "more");
}

}  // namespace

bool has_rows(const io::ArrayHeader& header) {
  return !header.fortran_order && header.shape.rank() > 0 && header.bytes() > 0;
}

Array in_place(const OpenFile& file, std::int64_t start, const io::ArrayHeader& header) {
  const auto width = static_cast<std::int64_t>(size_of(header.dtype));
  return {.name = file.facts().name,
          .dtype = header.boolean ? DType::i8 : header.dtype,
          .shape = header.shape,
          .read_elements =
              [=, swaps = header.big_endian](std::int64_t first, std::span<std::byte> to) {
                file.read(start + first * width, to);
                if (swaps) io::swap_bytes(to, width);
              },
          .will_read =
              [=](Range elements) {
                file.will_read({start + elements.begin * width, start + elements.end * width});
              },
          .origin = file.facts().fingerprint};
}

LargeArrays::LargeArrays(const FileSet& files, const OpenOptions& options)
    : files_(std::ssize(files.files)), options_(options) {}

bool LargeArrays::is_large(const io::ArrayHeader& header) const {
  // A run of release 0.1.0 knows its data by a hash of the arrays in memory.
  return !is_legacy_encoding(trained_encoding(options_)) && has_rows(header) &&
         header.bytes() > most_array_bytes_in_memory / files_;
}

Array LargeArrays::unpacked(const DataFile& file, const std::string& member,
                            const io::ArrayHeader& header, const ReadSome& read_some,
                            const Heartbeat& heartbeat) {
  const bool is_first = !cache_;
  if (is_first) {
    cache_ =
        std::make_shared<const Cache>(options_.cache, options_.peers.hosts[options_.peers.rank]);
  }
  const Cache::Key key = cache_->key_of({file.path}, "elements of " + member, heartbeat);
  cache_->provide(key, file.path, [&](const Cache::Append& append) {
    if (is_first) cache_->prune(heartbeat);
    copy_elements(read_some, header.bytes(), append, heartbeat);
  });
  Array array = in_place(open_alone(cache_->path_of(key), cache_), 0, header);
  array.name = file.name;
  array.origin = key.hash;
  array.is_large = true;
  return array;
}

void unpack_once_per_host(const FileSet& files, const Peers& peers,
                          const std::function<void(std::size_t, const Heartbeat&)>& unpack) {
  const std::string& host = peers.hosts[peers.rank];
  const auto ranks = std::ranges::count(peers.hosts, host);
  const auto place = std::count(peers.hosts.begin(), peers.hosts.begin() + peers.rank, host);
  on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    std::int64_t turn = 0;
    for (std::size_t i = 0; ranks > 1 && i < files.files.size(); ++i) {
      if (files.files[i].path.empty() || turn++ % ranks != place) continue;
      try {
        unpack(i, heartbeat);
      } catch (const InputError&) {
        // All ranks will meet it when they load the file, and report the same one first.
      }
      heartbeat();
    }
    return "";
  });
}

}  // namespace lockstep::data
