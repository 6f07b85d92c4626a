#include "io/hdf5/filters.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include <isa-l/igzip_lib.h>

#include "core/fail.hpp"
#include "io/input_file.hpp"

namespace lockstep::io::hdf5 {
namespace {

using Chunk = std::vector<std::byte>;

constexpr std::size_t checksum_bytes = 4;

[[noreturn]] void reject_chunk(std::string_view cause) {
  reject("a chunk is damaged: {}. Copy or write the file again.", cause);
}

/// The stream has the header and checksum of zlib.
Chunk inflate_chunk(Chunk& packed, std::size_t most) {
  Chunk plain(most);
  const auto state = std::make_unique_for_overwrite<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_ZLIB;
  state->next_in = reinterpret_cast<std::uint8_t*>(packed.data());
  state->avail_in = static_cast<std::uint32_t>(packed.size());
  state->next_out = reinterpret_cast<std::uint8_t*>(plain.data());
  state->avail_out = static_cast<std::uint32_t>(plain.size());
  if (isal_inflate_stateless(state.get()) != ISAL_DECOMP_OK) reject_chunk("it cannot be inflated");
  plain.resize(plain.size() - state->avail_out);
  return plain;
}

/// LZF is a list of runs. The top three bits of a run's first byte are 0 for literal bytes, and
/// otherwise give the length of a copy from earlier output.
Chunk expand_lzf(std::span<const std::byte> packed, std::size_t most) {
  Chunk plain(most);
  std::size_t in = 0;
  std::size_t out = 0;
  const auto require = [](bool holds) {
    if (!holds) reject_chunk("its LZF data is not valid");
  };
  const auto next = [&] {
    require(in < packed.size());
    return std::to_integer<std::size_t>(packed[in++]);
  };
  while (in < packed.size()) {
    const std::size_t head = next();
    const std::size_t kind = head >> 5U;
    if (kind == 0) {
      const std::size_t length = head + 1;
      require(length <= packed.size() - in && length <= most - out);
      std::memcpy(&plain[out], &packed[in], length);
      in += length;
      out += length;
      continue;
    }
    const std::size_t length = kind + 2 + (kind == 7 ? next() : 0);
    const std::size_t distance = ((head & 31U) << 8U) + next() + 1;
    require(distance <= out && length <= most - out);
    // The copy may overlap its own output.
    for (const std::size_t end = out + length; out < end; ++out) plain[out] = plain[out - distance];
  }
  plain.resize(out);
  return plain;
}

template <std::size_t width>
void interleave(const std::byte* __restrict planes, std::size_t count, std::byte* __restrict to) {
  for (std::size_t element = 0; element < count; ++element) {
#pragma GCC unroll 8
    for (std::size_t byte = 0; byte < width; ++byte) {
      to[element * width + byte] = planes[byte * count + element];
    }
  }
}

/// Shuffling stores the first bytes of all elements, then the second, and so on. Bytes after the
/// last whole element stay where they are.
Chunk unshuffle(const Chunk& planes, std::size_t width) {
  Chunk elements = planes;
  const std::size_t count = planes.size() / width;
  if (width == 2) interleave<2>(planes.data(), count, elements.data());
  if (width == 4) interleave<4>(planes.data(), count, elements.data());
  if (width == 8) interleave<8>(planes.data(), count, elements.data());
  return elements;
}

/// Checks and removes Fletcher's checksum over big-endian words, whose two sums count modulo 65535.
void strip_checksum(Chunk& chunk) {
  if (chunk.size() < checksum_bytes) reject_chunk("it has no checksum");
  constexpr std::uint64_t modulus = 65535;
  const std::size_t size = chunk.size() - checksum_bytes;
  std::uint64_t sum = 0;
  std::uint64_t sum_of_sums = 0;
  for (std::size_t at = 0; at < size; at += 2) {
    sum += std::to_integer<std::uint64_t>(chunk[at]) << 8U;
    if (at + 1 < size) sum += std::to_integer<std::uint64_t>(chunk[at + 1]);
    sum_of_sums += sum;
    if (at % (1U << 16U) != 0) continue;
    sum %= modulus;
    sum_of_sums %= modulus;
  }
  std::uint32_t stated = 0;
  std::memcpy(&stated, &chunk[size], checksum_bytes);
  if ((stated & 0xFFFFU) % modulus != sum % modulus ||
      (stated >> 16U) % modulus != sum_of_sums % modulus) {
    reject_chunk("its checksum is wrong");
  }
  chunk.resize(size);
}

}  // namespace

std::vector<std::byte> Pipeline::undo(std::vector<std::byte> stored, std::uint32_t skipped) const {
  for (std::size_t i = filters.size(); i-- > 0;) {
    if ((skipped >> i & 1U) != 0) continue;
    // Checksums may have been added before the chunk was compressed.
    const std::size_t most =
        std::min(chunk_bytes + i * checksum_bytes, stored.size() * best_deflate_ratio);
    switch (filters[i]) {  // clang-format off
      case Filter::deflate: stored = inflate_chunk(stored, most); break;
      case Filter::lzf: stored = expand_lzf(stored, most); break;
      case Filter::shuffle: stored = unshuffle(stored, element_bytes); break;
      case Filter::fletcher32: strip_checksum(stored); break;
    }  // clang-format on
  }
  if (stored.size() != chunk_bytes) reject_chunk("it has the wrong size");
  return stored;
}

}  // namespace lockstep::io::hdf5
