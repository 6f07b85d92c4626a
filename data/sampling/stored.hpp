// Hashes of examples as they are stored, before any transform, by which duplicates are found.
#pragma once

#include <array>
#include <cstdint>

#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// Hashes of an example.
struct Digest {
  std::uint64_t whole = 0;
  /// Hashes of the input's even and odd values. They show how often examples are nearly equal.
  std::array<std::uint64_t, 2> halves{};
};

/// A source that transforms its examples derives from this too, so that copies can be found.
class StoredExamples {
 public:
  virtual ~StoredExamples() = default;
  /// Hashes an example as it is stored. Throws InputError if it is bad.
  virtual Digest digest(std::int64_t id) const = 0;
};

/// A source whose rows hold several examples, or parts of one, derives from this too.
class RowsOfExamples {
 public:
  virtual ~RowsOfExamples() = default;
  /// Returns a source with an id for each example, by which to find copies.
  virtual const Source& examples() const = 0;
};

/// The source's own digest if it has one, and else that of its fields.
Digest digest_of_example(const Source& source, std::int64_t id);

/// Hashes what `read` gives.
Digest digest_of_fields(const Source& source, std::int64_t id);

/// Hashes values that have `width` bytes each.
Digest digest_of_values(std::span<const std::byte> values, std::size_t width);

}  // namespace lockstep::data
