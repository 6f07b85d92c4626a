#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "io/descriptor.hpp"

struct z_stream_s;

namespace lockstep::io {

/// Unpacks a gzipped file, which may be several joined. It throws InputErrors. zlib's gzread would
/// be shorter, but by version it misses a cut in the checksum, or reports one in a sound file.
class Gunzip {
 public:
  Gunzip(Descriptor file, std::uint64_t size);

  /// Fills the start of `to`, and returns how many bytes it got. It gets none only at the end, when
  /// every checksum has been verified.
  std::size_t read_some(std::span<std::byte> to);
  /// Goes to an offset in the unpacked bytes, by unpacking from the start.
  void seek(std::uint64_t offset);

 private:
  struct EndStream {
    void operator()(z_stream_s* stream) const;
  };

  /// Both return whether there is more.
  bool fetch();
  bool unpack();

  Descriptor file_;
  std::uint64_t size_;
  std::uint64_t fetched_ = 0;
  std::unique_ptr<z_stream_s, EndStream> stream_;
  bool in_member_ = false;
  std::vector<std::byte> packed_;
  std::vector<std::byte> unpacked_;
  /// The part of `unpacked_` that is yet to be read.
  std::span<const std::byte> ready_;
};

}  // namespace lockstep::io
