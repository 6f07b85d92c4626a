#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include <lockstep/core/api.hpp>

namespace lockstep {

/// Owns a block of memory, which may be the host's, shared between ranks, pinned or a device's.
class LOCKSTEP_API Buffer {
 public:
  /// Every buffer starts at a multiple of this many bytes.
  static constexpr std::size_t alignment = 256;
  using Release = std::function<void(std::byte*)>;

  Buffer() = default;
  /// Takes `data` over, and calls `release` on it in the end.
  Buffer(std::byte* data, std::size_t bytes, Release release)
      : data_(data, std::move(release)), bytes_(bytes) {}

  /// Ordinary host memory, zeroed. Its pages cost nothing until they are touched.
  static Buffer host(std::size_t bytes);

  std::byte* data() const { return data_.get(); }
  std::size_t bytes() const { return data_ ? bytes_ : 0; }
  template <class T>
  T* as() const {
    return static_cast<T*>(static_cast<void*>(data()));
  }

 private:
  std::unique_ptr<std::byte, Release> data_;
  std::size_t bytes_ = 0;
};

/// Returns a zeroed buffer of the given number of bytes.
using Allocator = std::function<Buffer(std::size_t)>;

}  // namespace lockstep
