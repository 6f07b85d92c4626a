#include "data/files/contents.hpp"

#include <algorithm>
#include <vector>

namespace lockstep::data {

std::uint64_t sample_hash(const io::RandomFile& file) {
  constexpr std::int64_t block = 16 << 10;
  constexpr std::int64_t blocks = 4;
  const bool is_small = file.size() <= block * blocks;
  std::vector<std::byte> bytes(is_small ? file.size() : block);
  auto hash = static_cast<std::uint64_t>(file.size());
  for (std::int64_t i = 0; i < (is_small ? 1 : blocks); ++i) {
    file.read((file.size() - std::ssize(bytes)) * i / (blocks - 1), bytes);
    hash = hash_bytes(bytes, hash);
  }
  return hash;
}

std::uint64_t whole_hash(const io::RandomFile& file, const Pulse& pulse) {
  constexpr std::int64_t block = 1 << 20;
  std::vector<std::byte> bytes;
  std::uint64_t hash = 1;
  for (std::int64_t offset = 0; offset < file.size(); offset += block) {
    bytes.resize(std::min(block, file.size() - offset));
    file.read(offset, bytes);
    hash = hash_bytes(bytes, hash);
    pulse();
  }
  return hash;
}

}  // namespace lockstep::data
