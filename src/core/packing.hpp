// Values as bytes, for one rank to tell another of the same build.
#pragma once

#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/fail.hpp"

namespace lockstep {

template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !std::is_convertible_v<T, std::string_view>;

class Packer {
 public:
  template <Plain T>
  Packer& put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  Packer& put(std::string_view text) {
    put(text.size()).bytes_.append(text);
    return *this;
  }
  template <Plain T>
  Packer& put(const std::vector<T>& values) {
    return put({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }
  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// Gives back what a Packer was given, in the same order. It borrows the bytes.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  template <Plain T>
  T get() {
    T value;
    std::memcpy(&value, next(sizeof value).data(), sizeof value);
    return value;
  }
  std::string_view text() { return next(get<std::size_t>()); }
  template <Plain T>
  std::vector<T> vector() {
    const std::string_view bytes = text();
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

 private:
  std::string_view next(std::size_t count) {
    if (count > rest_.size()) fail("a message from another rank is too short. Use one build.");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::string_view rest_;
};

}  // namespace lockstep
