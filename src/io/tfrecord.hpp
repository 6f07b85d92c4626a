// TensorFlow's framing of records, which TensorBoard's event files share. All is little-endian:
//
//   u64 length | u32 checksum of the length | payload | u32 checksum of the payload
//
// Errors are InputErrors, to which the caller adds the file's name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::io::tfrecord {

constexpr std::int64_t header_bytes = 12;
constexpr std::int64_t footer_bytes = 4;

/// The record that holds `payload`. A file is such records, one after another.
std::string frame(std::string_view payload);
void append_frame(std::string& to, std::string_view payload);

/// The payload's length, unless the header's checksum is wrong.
std::optional<std::uint64_t> parse_header(std::string_view header);

/// The payload of one whole record, after checking both checksums.
std::string_view payload_of(std::string_view record);

struct Index {
  /// Where each record starts and, last, where the file ends.
  std::vector<std::int64_t> offsets;
  /// A hash of the payloads' checksums.
  std::uint64_t digest = 0;
};

/// Indexes a file of `size` bytes by its headers. `read(offset, to)` reads from the file.
Index scan(std::int64_t size, const std::function<void(std::int64_t, std::span<std::byte>)>& read);

}  // namespace lockstep::io::tfrecord
