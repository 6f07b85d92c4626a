#include "io/tfrecord.hpp"

#include <algorithm>
#include <bit>

#include <isa-l/crc.h>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "io/byte_order.hpp"
#include "io/input_file.hpp"

namespace lockstep::io::tfrecord {
namespace {

/// CRC-32C, masked as TensorFlow does.
std::uint32_t checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, 1U << 30U);
    // ISA-L only reads through this pointer.
    crc = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(piece.data())),
                      static_cast<int>(piece.size()), crc);
    bytes.remove_prefix(piece.size());
  }
  return std::rotr(~crc, 15) + 0xA282EAD8U;
}

template <class T>
void append_number(std::string& to, T number) {
  to.append(reinterpret_cast<const char*>(&number), sizeof number);
}

[[noreturn]] void reject_start(std::string_view start) {
  if (start.size() >= 2 && start[0] == '\x78' && big_endian(start.substr(0, 2)) % 31 == 0) {
    reject("it seems to be compressed with ZLIB. Write it with GZIP, or without compression.");
  }
  InputFile(std::as_bytes(std::span(start))).reject_kind("a TFRecord file");
}

}  // namespace

std::string frame(std::string_view payload) {
  std::string record;
  append_frame(record, payload);
  return record;
}

void append_frame(std::string& to, std::string_view payload) {
  append_number(to, std::uint64_t{payload.size()});
  append_number(to, checksum(std::string_view(to).substr(to.size() - sizeof(std::uint64_t))));
  to += payload;
  append_number(to, checksum(payload));
}

std::optional<std::uint64_t> parse_header(std::string_view header) {
  if (std::ssize(header) < header_bytes) return std::nullopt;
  const std::string_view length = header.substr(0, 8);
  if (checksum(length) != little_endian(header.substr(8, 4))) return std::nullopt;
  return little_endian(length);
}

std::string_view payload_of(std::string_view record) {
  const std::int64_t length = std::ssize(record) - header_bytes - footer_bytes;
  if (length < 0 || parse_header(record) != static_cast<std::uint64_t>(length)) {
    reject("its header has changed since the file was opened. Do not change it during a run.");
  }
  const std::string_view payload = record.substr(header_bytes, length);
  if (checksum(payload) != little_endian(record.substr(header_bytes + length))) {
    reject("its checksum is wrong, so it is damaged. Copy or download the file again.");
  }
  return payload;
}

Index scan(std::int64_t size, const std::function<void(std::int64_t, std::span<std::byte>)>& read) {
  // One read gives a record's footer and the next header, and many of them if records are small.
  constexpr std::int64_t window_bytes = 8 << 10;
  std::string window;
  std::int64_t window_start = 0;
  const auto bytes_at = [&](std::int64_t offset, std::int64_t count) {
    if (offset + count > window_start + std::ssize(window)) {
      window.resize(std::min(window_bytes, size - offset));
      read(window_start = offset, std::as_writable_bytes(std::span(window)));
    }
    return std::string_view(window).substr(offset - window_start, count);
  };

  Index index{{0}};
  for (std::int64_t offset = 0; offset < size; index.offsets.push_back(offset)) {
    const std::size_t record = index.offsets.size() - 1;
    const std::int64_t room = size - offset - header_bytes - footer_bytes;
    const std::optional<std::uint64_t> length = parse_header(bytes_at(offset, header_bytes));
    if (!length && offset == 0) reject_start(window);
    if (room < 0 || length > static_cast<std::uint64_t>(room)) {
      reject(
          "the file is cut off in record {}, which starts at byte {}. Copy or download it again.",
          record, format_count(offset));
    }
    if (!length) {
      reject(
          "the header of record {}, at byte {}, is damaged, so no later record can be found. Copy "
          "or download the file again.",
          record, format_count(offset));
    }
    offset += header_bytes + static_cast<std::int64_t>(*length);
    index.digest =
        hash_bytes(std::as_bytes(std::span(bytes_at(offset, footer_bytes))), index.digest);
    offset += footer_bytes;
  }
  return index;
}

}  // namespace lockstep::io::tfrecord
