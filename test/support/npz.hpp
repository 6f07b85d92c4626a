// Writes .npz files, as numpy.savez does.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <utility>

#include <lockstep/core/tensor.hpp>
#include <lockstep/io/arrays.hpp>
#include <lockstep/io/atomic_file.hpp>

#include "support/temp_dir.hpp"

namespace lockstep::test {

/// The bytes of some numbers, each of its own width, with the lowest first.
inline std::string little_endian(std::initializer_list<std::pair<std::size_t, int>> numbers) {
  std::string bytes;
  for (const auto& [number, width] : numbers) {
    for (int byte = 0; byte < width; ++byte) bytes += static_cast<char>(number >> (8 * byte));
  }
  return bytes;
}

inline std::uint32_t zip_checksum(const std::string& bytes) {
  std::uint32_t sum = ~0U;
  for (const char byte : bytes) {
    sum ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 1U ^ (sum % 2 == 1 ? 0xEDB88320U : 0U);
  }
  return ~sum;
}

inline std::filesystem::path save_npz(const std::filesystem::path& path, const TensorMap& arrays) {
  std::string members;
  std::string directory;
  for (const auto& [key, array] : arrays) {
    io::NpyWriter writer(path, array.dtype(), array.shape());
    writer.append(array.view());
    writer.commit();
    const std::string npy = read_file(path);
    const std::string name = key + ".npy";
    const std::string header = little_endian({{20, 2},
                                              {0, 8},
                                              {zip_checksum(npy), 4},
                                              {npy.size(), 4},
                                              {npy.size(), 4},
                                              {name.size(), 4}});
    directory += "PK\1\2" + little_endian({{20, 2}}) + header +
                 little_endian({{0, 6}, {0, 4}, {members.size(), 4}}) + name;
    members += "PK\3\4" + header + name + npy;
  }
  const std::string end = little_endian({{0, 4},
                                         {arrays.size(), 2},
                                         {arrays.size(), 2},
                                         {directory.size(), 4},
                                         {members.size(), 4},
                                         {0, 2}});
  io::write_atomically(path, members + directory + "PK\5\6" + end);
  return path;
}

}  // namespace lockstep::test
