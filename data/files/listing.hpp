#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/distributed.hpp"
#include "data/files/contents.hpp"

namespace lockstep::data {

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
  /// Whether every file is in `OpenOptions::validation`. Then none has been left out.
  bool is_validation_set = false;

  /// As the user knows it.
  std::string name(const Entry& entry) const;
};

/// Expands ranges, patterns and folders, and leaves out the validation set's files. A path that
/// gives nothing is no error yet, since another host may have it.
Listing list_files(const Paths& paths, const OpenOptions& options, const Heartbeat& heartbeat);

}  // namespace lockstep::data
