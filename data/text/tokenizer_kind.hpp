// Many models have a vocab.json and a merges.txt, and yet cut text into other words than GPT-2
// does. Their files would give other tokens here than the model was trained on.
#pragma once

#include <filesystem>
#include <string_view>

#include "data/text/vocabulary.hpp"
#include "data/text/word_splitter.hpp"

namespace lockstep::data {

/// What a user can do about a tokenizer of another kind.
constexpr std::string_view other_kind_remedy =
    "Only GPT-2's kind of tokenizer is supported. Encode the text with the model's own, and give "
    "the tokens as a .bin file.";

/// Refuses a folder whose tokenizer.json describes another kind. There need not be one.
void check_described_kind(const std::filesystem::path& folder);

/// Refuses a vocabulary that was learnt from other words than the splitter's.
void check_learnt_words(const std::filesystem::path& folder, const Vocabulary& vocabulary,
                        const WordSplitter& splitter);

}  // namespace lockstep::data
