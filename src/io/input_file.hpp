#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <lockstep/core/error.hpp>
#include <lockstep/core/tensor.hpp>

#include "core/fail.hpp"
#include "io/random_file.hpp"

namespace lockstep::io {

/// Deflate packs no tighter than this, and nor does LZF.
constexpr std::int32_t best_deflate_ratio = 1032;

/// zlib's own test, of two bytes, would mistake some safetensors header lengths for gzip.
constexpr std::string_view gzip_magic = "\x1F\x8B\x08";

/// Reads a file, gzipped or not, from start to end. It checks each size in a header against the
/// file's length before it allocates. It throws InputErrors, to which `naming` adds the path.
class InputFile {
 public:
  enum class Empty : std::uint8_t { refused, allowed };

  /// Refuses anything but a regular file.
  explicit InputFile(const std::filesystem::path& path, Empty empty = Empty::refused);
  /// Reads borrowed bytes as it would a file that is not gzipped.
  explicit InputFile(std::span<const std::byte> bytes);
  ~InputFile();

  /// The first few bytes, unpacked, by which to tell formats apart.
  std::string_view start() const { return start_; }
  /// Refuses the file for not being `wanted`, and says what it seems to be instead.
  [[noreturn]] void reject_kind(std::string_view wanted) const;
  /// Whether it starts with the magic number of a known format, of at least four bytes.
  bool has_long_signature() const;
  /// Refuses a Git LFS pointer, which would pass for text.
  void expect_text() const;
  bool is_gzipped() const { return gzip_ != nullptr; }
  /// How many unpacked bytes have been read.
  std::uint64_t offset() const { return offset_; }
  std::int64_t size_on_disk() const { return static_cast<std::int64_t>(size_on_disk_); }

  /// The next `count` bytes.
  std::string read(std::size_t count);
  /// Fills `to`, unless the file ends first, and returns how many bytes it got.
  std::size_t read_some(std::span<std::byte> to);
  /// Reads the next bytes as a tensor, without conversion.
  Tensor read_tensor(DType dtype, const Shape& shape);
  /// All that is left, unless that is more than `most` bytes.
  std::optional<std::string> read_rest(std::size_t most);
  /// Any bytes of a file that is not gzipped. Several threads may call it at once.
  void read_at(std::uint64_t offset, std::span<std::byte> to) const;
  /// Checks that nothing is left, and with that a gzipped file's checksum.
  void expect_end();

 private:
  class Gunzip;

  void read_start();
  void read_all(std::span<std::byte> to);
  void seek(std::uint64_t offset);
  void expect_more(std::uint64_t bytes);
  [[noreturn]] void reject_cut_off(std::uint64_t needed, std::uint64_t found) const;

  /// The bytes lie in memory or in the file. If that is gzipped, they are read through `gzip_`.
  std::span<const std::byte> memory_;
  std::optional<RandomFile> file_;
  std::unique_ptr<Gunzip> gzip_;
  std::uint64_t size_on_disk_ = 0;
  /// The position in the unpacked bytes.
  std::uint64_t offset_ = 0;
  std::string start_;
};

/// Returns `work()`. Every InputError gets the path in front.
template <class Work>
auto naming(const std::filesystem::path& path, Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    reject("{}: {}", without_secrets(path).string(), error.what());
  }
}

/// Returns `parse(file)`, which must use up the file. Every InputError gets the path in front.
template <class Parse>
auto parse_file(const std::filesystem::path& path, Parse parse) {
  return naming(path, [&] {
    InputFile file(path);
    auto result = parse(file);
    file.expect_end();
    return result;
  });
}

/// Returns `parse(file)` of a file with these bytes, which it must use up.
template <class Parse>
auto parse_bytes(std::span<const std::byte> bytes, Parse parse) {
  InputFile file(bytes);
  auto result = parse(file);
  file.expect_end();
  return result;
}

}  // namespace lockstep::io
