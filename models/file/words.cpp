#include "models/file/words.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include <fmt/core.h>

#include "core/text.hpp"

namespace lockstep::models {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

/// Other words, folded, and ours for each.
constexpr auto synonyms = std::to_array<Pair>({
    {"avgpool", "average_pool"},
    {"avgpool2d", "average_pool"},
    {"batchnorm1d", "batch_norm"},
    {"batchnorm2d", "batch_norm"},
    {"cat", "concatenate"},
    {"concat", "concatenate"},
    {"conv", "conv2d"},
    {"dense", "linear"},
    {"dim", "axis"},
    {"embeddingdim", "width"},
    {"eps", "epsilon"},
    {"inputs", "input"},
    {"kernelsize", "kernel"},
    {"layers", "layer"},
    {"maxpool2d", "max_pool"},
    {"mul", "multiply"},
    {"numclasses", "classes"},
    {"numheads", "heads"},
    {"outchannels", "channels"},
    {"outfeatures", "units"},
    {"p", "probability"},
    {"sequential", "block"},
    {"vocabsize", "vocabulary"},
});

constexpr std::string_view inferred = "It follows from the layer before, so leave it out.";
constexpr std::string_view in_loss = "The loss applies it to the last layer, so leave it out.";

/// Words that are neither ours nor misspelt, and what to do about each.
constexpr auto advice = std::to_array<Pair>({
    {"adaptive_avg_pool2d", "For an output of 1x1, use global_pool."},
    {"approximate", "The approximation with tanh is the type gelu_tanh."},
    {"classes", "It belongs at the top of the file, where a language model has vocabulary."},
    {"context", "It belongs at the top of a language model's file."},
    {"in_channels", inferred},
    {"in_features", inferred},
    {"inplace", "Memory is reused wherever it can be, so leave it out."},
    {"log_softmax", in_loss},
    {"multihead_attention",
     "Use a linear layer of three times the width, attention, and a linear layer."},
    {"normalized_shape", inferred},
    {"num_embeddings", "An embedding has a row for each token of the file's vocabulary."},
    {"num_features", inferred},
    {"softmax", in_loss},
});

std::string folded(std::string_view word) {
  for (const std::string_view prefix : {"torch.", "nn."}) {
    if (word.starts_with(prefix)) word.remove_prefix(prefix.size());
  }
  std::string letters;
  for (const char letter : word) {
    if (letter == '-' || letter == '_' || letter == ' ') continue;
    letters += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return letters;
}

std::string remedy(std::string_view kind, std::string_view typed,
                   std::span<const std::string> known) {
  for (const auto& [word, sentence] : advice) {
    if (means(typed, word)) return std::string(sentence);
  }
  if (const auto meant = closest(typed, known)) return fmt::format("Did you mean {}?", *meant);
  std::string list;
  for (const std::string& word : known) list += (list.empty() ? "" : ", ") + word;
  return fmt::format("Here, the {} is one of: {}.", kind, list);
}

}  // namespace

bool means(std::string_view typed, std::string_view word) {
  const std::string letters = folded(typed);
  return letters == folded(word) ||
         std::ranges::find(synonyms, Pair{letters, word}) != synonyms.end();
}

std::string describe_unknown(std::string_view kind, std::string_view typed,
                             std::span<const std::string> known) {
  return fmt::format("unknown {} \"{:.60}\".\n{}", kind, typed, remedy(kind, typed, known));
}

}  // namespace lockstep::models
