// What the tests of tokenizers, text and JSONL share.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <lockstep/core/error.hpp>
#include <lockstep/data/text.hpp>

#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {

using Ids = std::vector<std::int32_t>;

inline const std::filesystem::path text_fixtures = LOCKSTEP_TEXT_FIXTURES;
/// The tokens that begin and end a text for the tokenizer in fixtures/llama3.
constexpr std::int32_t begin_token = 398;
constexpr std::int32_t end_token = 399;

/// Writes that tokenizer's tokenizer.json, after a JSON merge patch, and returns the folder.
inline std::filesystem::path write_patched(const TempDir& dir, const nlohmann::json& patch) {
  nlohmann::json description =
      nlohmann::json::parse(read_file(text_fixtures / "llama3/tokenizer.json"));
  description.merge_patch(patch);
  return dir.write("tokenizer.json", description.dump()).parent_path();
}

/// The message of the InputError that `make` must throw.
inline std::string refusal_of(const std::function<void()>& make) {
  try {
    make();
  } catch (const InputError& error) {
    return error.what();
  }
  FAIL("the input was accepted");
  return {};
}

}  // namespace lockstep::test
