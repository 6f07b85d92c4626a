#pragma once

#include <cstdint>

#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// A source that transforms its examples derives from this too, so that copies can be found.
class StoredExamples {
 public:
  virtual ~StoredExamples() = default;
  /// A hash of an example as it is stored. Throws InputError if it is bad.
  virtual std::uint64_t digest(std::int64_t id) const = 0;
};

/// The source's own digest if it has one, and else that of its fields.
std::uint64_t digest_of_example(const Source& source, std::int64_t id);

/// A hash of what `read` gives.
std::uint64_t digest_of_fields(const Source& source, std::int64_t id);

}  // namespace lockstep::data
