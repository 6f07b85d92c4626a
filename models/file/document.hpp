// A model file as a tree of plain values, each with its line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "io/toml.hpp"

namespace lockstep::models {

/// A line of a file. Without a file, it stands for what is built in.
struct Place {
  std::string file;
  std::int64_t line = 0;

  /// Throws an InputError that begins with the place.
  [[noreturn]] void refuse(std::string_view message) const;
};

using Entry = io::TomlEntry;

struct Document {
  std::string text;
  Entry root;
};

Document read_document(const std::filesystem::path& path);

}  // namespace lockstep::models
