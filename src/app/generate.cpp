#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <lockstep/train/sampling.hpp>

#include "app/commands.hpp"
#include "app/data/outputs.hpp"
#include "app/language.hpp"
#include "app/trained_model.hpp"

namespace lockstep::app {
namespace {

/// The logits of the token after `text`, from a model that sees `window` tokens.
std::vector<float> next_logits(Predictor& predictor, std::span<const std::int32_t> text,
                               std::int64_t window) {
  // The padding changes nothing, since no token looks at a later one.
  const std::int64_t seen = std::min(window, std::ssize(text));
  std::vector<std::int32_t> input(window);
  std::ranges::copy(text.last(seen), input.begin());
  const std::array<std::int64_t, 1> ids{};
  const TensorMap outputs =
      predictor.predict({.fields = {{DType::i32, {1, window}, input.data()}}, .ids = ids});
  const Tensor& logits = logits_in(outputs);
  const std::int64_t vocabulary = logits.shape()[-1];
  const auto row = logits.values<float>().subspan((seen - 1) * vocabulary, vocabulary);
  return {row.begin(), row.end()};
}

/// Prints a text as it grows, up to the mark that ends it. A model of bytes spells the mark out, so
/// what may be its beginning is held back.
class TextPrinter {
 public:
  /// Returns whether the text goes on.
  bool add(std::string_view piece) {
    held_ += piece;
    if (const std::size_t end = held_.find(end_of_text); end != std::string::npos) {
      held_.resize(end);
      return false;
    }
    std::size_t sure = 0;
    while (!end_of_text.starts_with(std::string_view(held_).substr(sure))) ++sure;
    print_result(held_.substr(0, sure));
    held_.erase(0, sure);
    return true;
  }

  void finish() { print_result(held_ + '\n'); }

 private:
  static constexpr std::string_view end_of_text = "<|endoftext|>";

  std::string held_;
};

}  // namespace

void generate(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const Settings& settings = model.settings();
  if (!settings.language_model) {
    throw InputError(fmt::format("{} is no language model, so it cannot generate.\nUse predict.",
                                 (line.run.empty() ? settings.model : line.run).string()));
  }
  require_tokenizer(model.resolved());
  const data::Tokenizer& tokenizer = model.resolved().language.tokenizer;

  // A model needs something to continue, and any text may follow a line break.
  std::vector<std::int32_t> text =
      tokenizer.encode(settings.prompt.empty() ? "\n" : settings.prompt);
  // Each token costs a pass over the whole window.
  const std::int64_t window = std::min(settings.context, std::ssize(text) + settings.length - 1);
  Predictor predictor = model.load(Shape{window});
  const SamplingOptions sampling{.temperature = settings.temperature,
                                 .top_k = settings.top_k,
                                 .seed = static_cast<std::uint64_t>(settings.seed)};

  const bool speaks = communicator.rank() == 0;
  if (speaks) print_result(settings.prompt);
  TextPrinter printer;
  std::array<std::int32_t, 1> goes_on{1};
  for (std::int64_t draw = 0; draw < settings.length && goes_on[0] != 0; ++draw) {
    if (speaks) {
      std::vector<float> logits = next_logits(predictor, text, window);
      // A padded vocabulary ends in tokens that stand for no text.
      logits.resize(std::min(std::ssize(logits), tokenizer.vocabulary()));
      text.push_back(sample_token(logits, sampling, draw));
      goes_on[0] = printer.add(tokenizer.decode(std::span(text).last(1))) ? 1 : 0;
    }
    // One text is no work to share. The others wait a token at a time, well within the timeout.
    communicator.broadcast(goes_on);
  }
  if (speaks) printer.finish();
}

}  // namespace lockstep::app
