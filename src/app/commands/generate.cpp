// The command `generate`, which continues a prompt with a language model, one token at a time.
#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include <lockstep/train/sampling.hpp>

#include "app/commands.hpp"
#include "app/resolve.hpp"
#include "core/fail.hpp"

namespace lockstep::app {
namespace {

/// Returns the logits of the token after `text`, from a model that sees `window` tokens.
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

/// Prints a text as it grows, up to the end-of-text marker. A byte-level model spells the marker
/// out byte by byte, so whatever could be its beginning is held back.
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
    reject("{} is no language model, so it cannot generate.\nUse predict.",
           (line.run.empty() ? settings.model : line.run).string());
  }
  require_tokenizer(model.resolved());
  const data::Tokenizer& tokenizer = model.resolved().language.tokenizer;

  // A model needs something to continue, and any text may follow a line break.
  std::vector<std::int32_t> text =
      tokenizer.encode(settings.prompt.empty() ? "\n" : settings.prompt);
  // Each token costs a forward pass over the whole window, so the window is no longer than needed.
  const std::int64_t window = std::min(settings.context, std::ssize(text) + settings.length - 1);
  Predictor predictor = model.load(Shape{window});
  const SamplingOptions sampling{.temperature = settings.temperature,
                                 .top_k = settings.top_k,
                                 .seed = static_cast<std::uint64_t>(settings.seed)};

  const bool is_root = communicator.rank() == 0;
  if (is_root) print_result(settings.prompt);
  TextPrinter printer;
  std::array<std::int32_t, 1> goes_on{1};
  for (std::int64_t draw = 0; draw < settings.length && goes_on[0] != 0; ++draw) {
    if (is_root) {
      std::vector<float> logits = next_logits(predictor, text, window);
      // A padded vocabulary ends in tokens that stand for no text.
      logits.resize(std::min(std::ssize(logits), tokenizer.vocabulary()));
      text.push_back(sample_token(logits, sampling, draw));
      goes_on[0] = printer.add(tokenizer.decode(std::span(text).last(1))) ? 1 : 0;
    }
    // Only rank 0 generates. The others wait for one token at a time, which is well within the
    // timeout.
    communicator.broadcast(goes_on);
  }
  if (is_root) printer.finish();
}

}  // namespace lockstep::app
