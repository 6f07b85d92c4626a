#include <cmath>
#include <limits>
#include <utility>

#include <fnmatch.h>

#include <lockstep/core/range.hpp>
#include <lockstep/data/text.hpp>

#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/text/tokens.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// The windows that lie wholly within some positions of a file.
class Windows final : public Source {
 public:
  Windows(std::string name, std::shared_ptr<const Tokens> tokens, Range positions,
          std::int64_t context, std::int64_t vocabulary, std::optional<Storage> storage)
      : name_(std::move(name)),
        tokens_(std::move(tokens)),
        positions_(positions),
        context_(context),
        storage_(storage),
        fields_{{"input", DType::i32, {context}, vocabulary},
                {"label", DType::i32, {context}, vocabulary}} {}

  std::string name() const override { return name_; }
  std::int64_t size() const override { return (positions_.size() - 1) / context_; }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override {
    return fingerprint_of("windows", tokens_->fingerprint(), positions_.begin, positions_.end,
                          context_);
  }
  Encoding encoding() const override { return {.input = fields_[0].shape, .storage = storage_}; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    if (key.id < 0 || key.id >= size()) fail("{} has no example {}", name_, key.id);
    const std::int64_t first = positions_.begin + key.id * context_;
    tokens_->read(first, std::span(static_cast<std::int32_t*>(to[0]), context_));
    tokens_->read(first + 1, std::span(static_cast<std::int32_t*>(to[1]), context_));
  }

 private:
  std::string name_;
  std::shared_ptr<const Tokens> tokens_;
  Range positions_;
  std::int64_t context_;
  std::optional<Storage> storage_;
  std::vector<Field> fields_;
};

TextFormat format_of(const fs::path& path) {
  const auto named_like = [&](const char* pattern) {
    return fnmatch(pattern, path.filename().c_str(), FNM_CASEFOLD) == 0;
  };
  if (named_like("*.txt") || named_like("*.txt.gz")) return TextFormat::text;
  if (named_like("*.bin") || named_like("*.bin.gz")) return TextFormat::tokens;
  // That a file is missing, or a folder, matters more than its name.
  return io::parse_file(path, [](io::InputFile&) -> TextFormat {
    reject("its name ends in neither .txt nor .bin. Give --format text or --format tokens.");
  });
}

void check(const TextOptions& options) {
  if (options.context < 1) reject("the context must be at least 1 token, not {}", options.context);
  if (std::isnan(options.validation) || options.validation < 0 || options.validation >= 1) {
    reject("--val-split must be a share from 0 to below 1, such as 0.1, not {}",
           options.validation);
  }
  if (options.vocabulary < 0 || options.vocabulary > std::numeric_limits<std::int32_t>::max()) {
    reject("the vocabulary must be from 1 to 2^31 - 1, not {}", options.vocabulary);
  }
}

}  // namespace

Split open_text(const fs::path& path, const TextOptions& options) {
  check(options);
  const bool is_text =
      (options.format == TextFormat::by_extension ? format_of(path) : options.format) ==
      TextFormat::text;
  const std::int64_t vocabulary =
      is_text || options.vocabulary == 0 ? options.tokenizer.vocabulary() : options.vocabulary;
  const std::shared_ptr<const Tokens> tokens =
      is_text ? tokens_of_text(path, options) : tokens_of_file(path, vocabulary, options);

  const std::string name = path.string();
  const std::int64_t size = tokens->size();
  if (size <= options.context) {
    reject("{} has {}, and one example needs the context of {} and one more. Give a longer text.",
           name, plural(size, "token"), format_count(options.context));
  }
  std::optional<Storage> storage;
  if (!is_for_first_release(options)) storage = {.input_type = DType::i32};
  const auto windows = [&](std::string_view suffix, Range positions) {
    return std::make_shared<Windows>(name + std::string(suffix), tokens, positions, options.context,
                                     vocabulary, storage);
  };
  if (options.validation == 0) return {.train = windows("", {0, size})};

  const auto cut = static_cast<std::int64_t>(static_cast<double>(size) * (1 - options.validation));
  if (const std::int64_t least = std::min(cut, size - cut); least <= options.context) {
    reject("--val-split {} leaves {} of the {} in {} for {}, and one example needs {}. {}",
           options.validation, format_count(least), plural(size, "token"), name,
           least == cut ? "training" : "validation", format_count(options.context + 1),
           size / 2 > options.context ? "Choose a share nearer to 0.5."
                                      : "Give a longer text, or leave --val-split out.");
  }
  return {.train = windows(" (training part)", {0, cut}),
          .validation = windows(" (validation part)", {cut, size})};
}

}  // namespace lockstep::data
