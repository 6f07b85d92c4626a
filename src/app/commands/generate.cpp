// The command `generate`, which continues a prompt with a language model, one token at a time.
#include <algorithm>
#include <array>
#include <iterator>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>

#include <lockstep/train/sampling.hpp>

#include "app/commands.hpp"
#include "app/language.hpp"
#include "core/fail.hpp"

namespace lockstep::app {
namespace {

/// Gives the logits of the token that follows a growing text, of which the model sees the last
/// `window` tokens. Padding changes nothing, since no token looks at a later one.
class Decoder {
 public:
  virtual ~Decoder() = default;
  /// Prepares for a text of this length. All ranks call it together.
  virtual void reserve(std::int64_t /*length*/) {}
  virtual std::vector<float> next_logits(std::span<const std::int32_t> text) = 0;
};

std::vector<float> row_of_logits(const TensorMap& outputs, std::int64_t row) {
  const Tensor& logits = logits_in(outputs);
  const std::int64_t vocabulary = logits.shape()[-1];
  const auto values = logits.values<float>().subspan(row * vocabulary, vocabulary);
  return {values.begin(), values.end()};
}

constexpr std::array<std::int64_t, 1> one_example{};

/// Computes the whole window for each token, which works with any language model.
class WindowDecoder final : public Decoder {
 public:
  WindowDecoder(TrainedModel& model, std::int64_t window)
      : predictor_(model.load(Shape{window})), window_(window) {}

  std::vector<float> next_logits(std::span<const std::int32_t> text) override {
    const std::int64_t seen = std::min(window_, std::ssize(text));
    std::vector<std::int32_t> input(window_);
    std::ranges::copy(text.last(seen), input.begin());
    return row_of_logits(predictor_.predict({.fields = {{DType::i32, {1, window_}, input.data()}},
                                             .ids = one_example}),
                         seen - 1);
  }

 private:
  Predictor predictor_;
  std::int64_t window_;
};

/// Computes each token once, and keeps its keys and values. Each token costs time for the whole
/// cache, so the cache starts small, and doubles when it is full.
class CachingDecoder final : public Decoder {
 public:
  CachingDecoder(TrainedModel& model, std::int64_t most_window)
      : model_(model), most_window_(most_window), tokens_(std::min(tokens_at_once, most_window)) {}

  void reserve(std::int64_t length) override {
    if (window_ >= std::min(length, most_window_)) return;
    std::int64_t window = least_window;
    while (window < length) window *= 2;
    window = std::min(window, most_window_);
    // A model is recorded for one size of cache. The old one goes first, to free its weights.
    loaded_.reset();
    loaded_ =
        std::make_unique<Loaded>(model_, tokens_, window, /*loads_again=*/window < most_window_);
    Tensor cache(DType::f32,
                 loaded_->predictor.output_shape("cache").value_or(Shape()).with(1, window));
    const std::int64_t width = cache.shape()[2];
    for (std::int64_t layer = 0; cached_ > 0 && layer < cache.shape()[0]; ++layer) {
      std::copy_n(&cache_.values<float>()[layer * window_ * width], cached_ * width,
                  &cache.values<float>()[layer * window * width]);
    }
    cache_ = std::move(cache);
    window_ = window;
  }

  std::vector<float> next_logits(std::span<const std::int32_t> text) override {
    // Once the window slides, every token in it has another position and another past.
    if (std::ssize(text) > window_) cached_ = 0;
    text = text.last(std::min(window_, std::ssize(text)));
    for (;;) {
      const std::int64_t count = std::min(tokens_, std::ssize(text) - cached_);
      const TensorMap outputs = append(text.subspan(cached_, count));
      if (cached_ == std::ssize(text)) return row_of_logits(outputs, count - 1);
    }
  }

 private:
  /// Reading the weights takes most of the time, so this many cost no more than one.
  static constexpr std::int64_t tokens_at_once = 16;
  static constexpr std::int64_t least_window = 128;

  /// A predictor cannot be moved, so this makes one in place.
  struct Loaded {
    Loaded(TrainedModel& model, std::int64_t tokens, std::int64_t window, bool loads_again)
        : predictor(model.load(Shape{tokens}, window, loads_again)) {}
    Predictor predictor;
  };

  TensorMap append(std::span<const std::int32_t> tokens) {
    std::vector<std::int32_t> input(tokens_);
    std::vector<std::int32_t> positions(tokens_);
    std::ranges::copy(tokens, input.begin());
    std::iota(positions.begin(), positions.begin() + std::ssize(tokens), cached_);
    TensorMap outputs = loaded_->predictor.predict(
        {.fields = {{DType::i32, {1, tokens_}, input.data()},
                    {DType::i32, {1, tokens_}, positions.data()},
                    {DType::f32, cache_.shape().prepend(1), cache_.bytes().data()}},
         .ids = one_example});
    const std::int64_t width = cache_.shape()[2];
    for (std::int64_t layer = 0; layer < cache_.shape()[0]; ++layer) {
      std::copy_n(&outputs.at("cache").values<float>()[layer * tokens_ * width],
                  std::ssize(tokens) * width,
                  &cache_.values<float>()[(layer * window_ + cached_) * width]);
    }
    cached_ += std::ssize(tokens);
    return outputs;
  }

  TrainedModel& model_;
  std::int64_t most_window_;
  std::int64_t tokens_;
  std::int64_t window_ = 0;
  std::unique_ptr<Loaded> loaded_;
  Tensor cache_;
  std::int64_t cached_ = 0;
};

std::unique_ptr<Decoder> make_decoder(TrainedModel& model, std::int64_t longest_text) {
  const Resolved& resolved = model.resolved();
  const bool may_see_more = is_published(resolved.architecture) && !resolved.given.has("context");
  const std::int64_t context =
      may_see_more ? resolved.architecture.standard_input().value_or(Shape()).elements()
                   : resolved.settings.context;
  // The work for each token grows with the window, so the window is no longer than needed.
  const std::int64_t window = std::min(context, longest_text);
  if (!takes_cache(resolved.architecture)) return std::make_unique<WindowDecoder>(model, window);
  return std::make_unique<CachingDecoder>(model, window);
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

  std::vector<std::int32_t> text = tokenizer.leading_tokens();
  std::ranges::copy(tokenizer.encode(settings.prompt), std::back_inserter(text));
  // A model needs something to continue, and any text may follow a line break.
  if (text.empty()) text = tokenizer.encode("\n");
  if (text.empty()) reject("the tokenizer makes no token of the prompt.\nGive another --prompt.");
  const std::int64_t prompt_length = std::ssize(text);
  const std::unique_ptr<Decoder> decoder = make_decoder(model, prompt_length + settings.length - 1);
  decoder->reserve(prompt_length);
  const SamplingOptions sampling{.temperature = settings.temperature,
                                 .top_k = settings.top_k,
                                 .seed = static_cast<std::uint64_t>(settings.seed),
                                 .top_p = settings.top_p};

  const bool is_root = communicator.rank() == 0;
  if (is_root) print_result(settings.prompt);
  TextPrinter printer;
  std::array<std::int32_t, 1> goes_on{1};
  for (std::int64_t draw = 0; draw < settings.length && goes_on[0] != 0; ++draw) {
    decoder->reserve(prompt_length + draw);
    if (is_root) {
      std::vector<float> logits = decoder->next_logits(text);
      // A padded vocabulary ends in tokens that stand for no text.
      logits.resize(std::min(std::ssize(logits), tokenizer.vocabulary()));
      text.push_back(sample_token(logits, sampling, draw));
      const bool ends = tokenizer.ends_text(text.back()) ||
                        !printer.add(tokenizer.decode(std::span(text).last(1)));
      goes_on[0] = ends ? 0 : 1;
    }
    // Only rank 0 generates. The others wait for one token at a time, which is well within the
    // timeout.
    communicator.broadcast(goes_on);
  }
  if (is_root) printer.finish();
}

}  // namespace lockstep::app
