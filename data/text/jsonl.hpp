// JSONL: a JSON object on each line, with "text", or with "prompt" and "completion".
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/text.hpp>

#include "data/distributed.hpp"

namespace lockstep::data {

struct JsonlExample {
  /// With a prompt, `text` is the completion.
  std::optional<std::string> prompt;
  std::string text;
};

/// Returns nothing for an empty line. The caller adds the file and the line to any InputError.
std::optional<JsonlExample> parse_jsonl_line(std::string_view line, const TextOptions& options);

struct JsonlFiles {
  Paths files;
  std::vector<std::string> notes;
};

/// Expands folders, patterns and ranges, and leaves out the files of `validation` unless they are
/// all. All ranks call it together, and one of each host does the work.
JsonlFiles list_jsonl(const Paths& paths, const Paths& validation, const Peers& peers);

/// All ranks call it together.
Split open_jsonl(const Paths& paths, const TextOptions& options);

}  // namespace lockstep::data
