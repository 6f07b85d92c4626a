#pragma once

#include <array>
#include <cstdint>

#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// Hashes of an example.
struct Digest {
  std::uint64_t whole = 0;
  /// Of the input's values at even and at odd places. They tell how much it takes to be equal.
  std::array<std::uint64_t, 2> halves{};
};

/// A source that transforms its examples derives from this too, so that copies can be found.
class StoredExamples {
 public:
  virtual ~StoredExamples() = default;
  /// Of an example as it is stored. Throws InputError if it is bad.
  virtual Digest digest(std::int64_t id) const = 0;
};

/// The source's own digest if it has one, and else that of its fields.
Digest digest_of_example(const Source& source, std::int64_t id);

/// Of what `read` gives.
Digest digest_of_fields(const Source& source, std::int64_t id);

/// Of values that have `width` bytes each.
Digest digest_of_values(std::span<const std::byte> values, std::size_t width);

}  // namespace lockstep::data
