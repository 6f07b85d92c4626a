#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/files/together.hpp"

namespace lockstep::data {

/// What ranks compare of a file. Each is 0 if it was not looked at.
struct Contents {
  std::int64_t bytes = 0;
  /// Hashes: of a few blocks, and of every byte.
  std::uint64_t sampled = 0;
  std::uint64_t whole = 0;

  bool operator==(const Contents&) const = default;
};

/// The files that one rank finds. There may be millions, so it holds little for each.
struct Listing {
  /// One of the given paths.
  struct Argument {
    /// What the names of its files lack. It may differ between hosts.
    std::string prefix;
    /// Why it gives no file here, if so.
    std::string missing;
  };
  struct Entry {
    /// Below its argument's prefix. That of a labelled image starts with its class and a slash.
    std::string key;
    int argument = 0;
    /// Which of `readers` has it.
    int readers = 0;
    Contents contents;
  };

  Format format = Format::by_extension;
  std::vector<Argument> arguments;
  /// By argument, and then by key.
  std::vector<Entry> entries;
  /// Sets of ranks. The first is empty, and stands for all.
  std::vector<std::vector<int>> readers{{}};
  std::vector<std::string> notes;

  /// As the user knows it.
  std::string name(const Entry& entry) const;
};

/// Expands ranges, patterns and folders. A path that gives nothing is no error yet, since another
/// host may have it.
Listing list_files(const Paths& paths, const OpenOptions& options, const Pulse& pulse);

}  // namespace lockstep::data
