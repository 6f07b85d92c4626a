// Reads a tokenizer's files in bounded time and memory. Errors are InputErrors, to which the caller
// adds the name.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"

namespace lockstep::data {

constexpr std::string_view damage_remedy = "Copy the tokenizer's files again, from the same model.";

/// The file's bytes, as they are.
inline std::string read_tokenizer_file(const std::filesystem::path& path) {
  constexpr std::size_t most_bytes = 12U << 20U;
  io::InputFile file(path);
  file.expect_text();
  std::optional<std::string> bytes = file.read_rest(most_bytes);
  if (!bytes) {
    reject("the file is over the limit of {}, which no tokenizer of GPT-2's kind nears.",
           format_bytes(most_bytes));
  }
  return std::move(*bytes);
}

/// `filter` sees each value as it is parsed, and so can refuse one before it takes up memory.
inline nlohmann::json parse_json(std::string_view bytes,
                                 const nlohmann::json::parser_callback_t& filter) {
  // The parser's own message would spell out each line break since the last value.
  constexpr std::int64_t most_control_characters = 2'000'000;
  const std::string text = io::decode_text(bytes);
  nlohmann::json json = nlohmann::json::value_t::discarded;
  const auto is_control = [](unsigned char letter) { return letter < ' '; };
  if (std::ranges::count_if(text, is_control) <= most_control_characters) {
    json = nlohmann::json::parse(text, filter, /*allow_exceptions=*/false);
  }
  if (json.is_discarded())
    reject("this is not JSON, or it is cut off or damaged. {}", damage_remedy);
  return json;
}

}  // namespace lockstep::data
