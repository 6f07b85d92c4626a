#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/hash.hpp"

namespace lockstep::data {

/// The fingerprint of a source that some numbers define, such as another's fingerprint and a seed.
template <class... Numbers>
std::uint64_t fingerprint_of(std::string_view kind, Numbers... numbers) {
  const std::array all{static_cast<std::uint64_t>(numbers)...};
  return hash_bytes(std::as_bytes(std::span(all)), hash_bytes(std::as_bytes(std::span(kind))));
}

}  // namespace lockstep::data
