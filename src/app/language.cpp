#include "app/language.hpp"

#include <fmt/core.h>

#include "app/pretrained.hpp"

namespace lockstep::app {
namespace {

void settle_context(Resolved& resolved) {
  const Settings& settings = resolved.settings;
  if (const std::optional<Shape> input = resolved.architecture.standard_input()) {
    if (settings.context == 0) resolved.settle("context", input->elements());
    if (settings.context > input->elements()) {
      throw InputError(fmt::format(
          "--context is {}, but {} sees at most {} tokens.\nGive less, or a model file with a "
          "longer context.",
          settings.context, settings.model.string(), input->elements()));
    }
  } else if (settings.context == 0) {
    throw InputError(fmt::format("{} does not say how many tokens it takes.\nGive --context.",
                                 settings.model.string()));
  }
}

void settle_tokenizer(Resolved& resolved) {
  const Settings& settings = resolved.settings;
  if (!settings.tokenizer.empty() || settings.init.empty()) return;
  const std::filesystem::path beside = std::filesystem::absolute(folder_of_weights(settings.init));
  if (data::Tokenizer::is_in(beside)) resolved.settle("tokenizer", beside.string());
}

data::TextOptions language_of(const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  const models::Architecture& architecture = resolved.architecture;
  data::TextOptions language{.context = settings.context};
  if (settings.tokenizer.empty()) {
    language.vocabulary = architecture.standard_classes().value_or(language.tokenizer.vocabulary());
    if (settings.classes > 0) language.vocabulary = settings.classes;
    return language;
  }
  language.tokenizer = data::Tokenizer(settings.tokenizer);
  const std::int64_t tokens = language.tokenizer.vocabulary();
  language.vocabulary = settings.classes > 0 ? settings.classes : tokens;
  if (language.vocabulary < tokens) {
    throw InputError(
        fmt::format("the tokenizer in {} has {} tokens, but the model has only {}.\nGive the "
                    "model's own tokenizer, or leave --classes out.",
                    settings.tokenizer.string(), tokens, language.vocabulary));
  }
  return language;
}

}  // namespace

void settle_language(Resolved& resolved) {
  settle_context(resolved);
  settle_tokenizer(resolved);
  resolved.language = language_of(resolved);
}

void require_tokenizer(const Resolved& resolved) {
  const data::TextOptions& language = resolved.language;
  if (!language.tokenizer.is_bytes() || language.vocabulary <= language.tokenizer.vocabulary())
    return;
  throw InputError(fmt::format(
      "{} has {} tokens, which are not bytes, so text needs its tokenizer.\nFor GPT-2's, download "
      "vocab.json and merges.txt of openai-community/gpt2 from Hugging Face.\nPut them beside the "
      "weights, or give their folder with --tokenizer.",
      resolved.settings.model.string(), language.vocabulary));
}

}  // namespace lockstep::app
