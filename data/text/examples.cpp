// Turns the examples of JSONL into rows: it holds some out, cuts those that are too long, and packs
// them. Every rank does the same from the corpus's index, and reads no token until a row is needed.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/sampling/sources.hpp"
#include "data/sampling/stored.hpp"
#include "data/text/corpus.hpp"
#include "data/text/jsonl.hpp"
#include "data/text/packing.hpp"

namespace lockstep::data {
namespace {

constexpr std::int32_t no_label = -1;

/// What becomes of an example in rows of some length.
enum class Fate : std::uint8_t { whole, in_pieces, cut_short, prompt_too_long, no_target };

class CuttingRule {
 public:
  CuttingRule(std::int64_t context, std::int64_t leading) : context_(context), leading_(leading) {}

  std::int64_t context() const { return context_; }

  Fate fate_of(const ExampleEntry& example) const {
    if (first_target(example) >= example.length) return Fate::no_target;
    if (example.length - 1 <= context_) return Fate::whole;
    if (example.prompt == ExampleEntry::no_prompt) return Fate::in_pieces;
    return example.prompt < context_ ? Fate::cut_short : Fate::prompt_too_long;
  }

  bool keeps(const ExampleEntry& example) const { return fate_of(example) <= Fate::cut_short; }

  /// Appends the sequences of an example that is kept, and whose tokens start at `first`.
  void cut(const ExampleEntry& example, std::int64_t first, std::vector<TokenSequence>& to) const {
    const std::int64_t inputs = fate_of(example) == Fate::cut_short ? context_ : example.length - 1;
    for (std::int64_t at = 0; at < inputs; at += context_) {
      const std::int64_t size = std::min(context_, inputs - at);
      const std::int64_t masked = std::max<std::int64_t>(first_target(example) - 1 - at, 0);
      if (masked >= size) continue;
      to.push_back(
          {first + at, static_cast<std::int32_t>(size), static_cast<std::int32_t>(masked)});
    }
  }

 private:
  /// The first token of all is never a label, since no input comes before it.
  std::int64_t first_target(const ExampleEntry& example) const {
    return std::max<std::int64_t>({example.prompt, leading_, 1});
  }

  std::int64_t context_;
  std::int64_t leading_;
};

/// The hashes of the examples, as a source, which is how `require_held_out` compares them.
class ExampleHashes final : public Source, public StoredExamples {
 public:
  ExampleHashes(std::string name, std::vector<std::uint64_t> hashes, std::uint64_t fingerprint)
      : name_(std::move(name)), hashes_(std::move(hashes)), fingerprint_(fingerprint) {}

  std::string name() const override { return name_; }
  std::int64_t size() const override { return std::ssize(hashes_); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  void read(const ExampleKey& key, std::span<void* const> to) const override {
    *static_cast<std::uint64_t*>(to[0]) = hashes_.at(key.id);
  }
  Digest digest(std::int64_t id) const override { return {hashes_.at(id)}; }

 private:
  std::string name_;
  std::vector<std::uint64_t> hashes_;
  std::uint64_t fingerprint_;
  std::vector<Field> fields_{{"hash", DType::i64, {}}};
};

class ExampleRows final : public Source, public RowsOfExamples {
 public:
  ExampleRows(std::shared_ptr<const Corpus> corpus, ExampleHashes examples, PackedRows rows,
              std::int64_t context, const TextOptions& options, std::vector<std::string> notes)
      : corpus_(std::move(corpus)),
        examples_(std::move(examples)),
        rows_(std::move(rows)),
        context_(context),
        packs_(options.packs),
        notes_(std::move(notes)) {
    fields_.push_back({"input", DType::i32, {context}, options.tokenizer.vocabulary()});
    if (packs_) fields_.push_back({"positions", DType::i32, {context}, context});
    fields_.push_back({"label", DType::i32, {context}, options.tokenizer.vocabulary()});
  }

  std::string name() const override { return examples_.name(); }
  std::int64_t size() const override { return std::ssize(rows_.bounds) - 1; }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override {
    return fingerprint_of("examples", examples_.fingerprint(), context_, packs_);
  }
  Encoding encoding() const override {
    return {.input = fields_[0].shape, .storage = Storage{.input_type = DType::i32}};
  }
  std::vector<std::string> notes() const override { return notes_; }
  const Source& examples() const override { return examples_; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    require_example(*this, key.id);
    const auto field = [&](std::size_t index, std::int32_t padding) {
      const std::span values(static_cast<std::int32_t*>(to[index]), context_);
      std::ranges::fill(values, padding);
      return values;
    };
    const std::span input = field(0, 0);
    const std::span label = field(fields_.size() - 1, no_label);
    const std::span positions = packs_ ? field(1, 0) : std::span<std::int32_t>();
    std::int64_t at = 0;
    for (std::int64_t i = rows_.bounds[key.id]; i < rows_.bounds[key.id + 1]; ++i) {
      const auto [first, inputs, masked] = rows_.sequences[i];
      corpus_->read(first, input.subspan(at, inputs));
      corpus_->read(first + 1 + masked, label.subspan(at + masked, inputs - masked));
      if (packs_) std::iota(positions.begin() + at, positions.begin() + at + inputs, 0);
      at += inputs;
    }
  }

 private:
  std::shared_ptr<const Corpus> corpus_;
  ExampleHashes examples_;
  PackedRows rows_;
  std::int64_t context_;
  bool packs_;
  std::vector<std::string> notes_;
  std::vector<Field> fields_;
};

/// What one set's notes report.
struct ExampleCounts {
  std::array<std::int64_t, 5> by_fate{};
  std::int64_t longest = 0;
  std::int64_t model_limit = 0;

  std::int64_t operator[](Fate fate) const { return by_fate[static_cast<std::size_t>(fate)]; }

  std::string remedy() const {
    if (model_limit > 0 && longest - 1 > model_limit) {
      return fmt::format("The longest example needs {} tokens, and the model sees at most {}.",
                         longest - 1, model_limit);
    }
    return fmt::format("The longest example needs a `TextOptions::context` of {}.", longest - 1);
  }

  std::vector<std::string> notes(const std::string& name, const PackedRows& rows,
                                 std::int64_t context) const {
    std::int64_t inputs = 0;
    std::int64_t targets = 0;
    for (const TokenSequence& sequence : rows.sequences) {
      inputs += sequence.inputs;
      targets += sequence.inputs - sequence.masked;
    }
    const std::int64_t count = std::ssize(rows.bounds) - 1;
    const double filled = static_cast<double>(inputs) / static_cast<double>(count * context);
    const std::int64_t kept =
        (*this)[Fate::whole] + (*this)[Fate::in_pieces] + (*this)[Fate::cut_short];
    std::vector notes{fmt::format("{}: {} with {} and {}, in {} of {}, with {:.1f}% padding.", name,
                                  plural(kept, "example"), plural(inputs, "token"),
                                  plural(targets, "target token"), plural(count, "row"),
                                  format_count(context), 100 * (1 - filled))};
    const auto add = [&](Fate fate, std::string_view verb, std::string_view noun,
                         std::string_view rest) {
      if ((*this)[fate] == 0) return;
      notes.push_back(fmt::format("{}: {} {} {}.{}", name, verb, plural((*this)[fate], noun), rest,
                                  fate == Fate::no_target ? "" : ' ' + remedy()));
    };
    add(Fate::in_pieces, "cut", "long text", "into pieces of the context");
    add(Fate::cut_short, "cut", "long completion", "off at the end of the context");
    add(Fate::prompt_too_long, "left out", "example", "whose prompt alone fills the context");
    add(Fate::no_target, "left out", "example", "with no token to learn");
    return notes;
  }
};

std::int64_t context_for(const std::vector<ExampleEntry>& examples, const TextOptions& options) {
  if (options.least_context <= 0) return options.context;
  std::int64_t needed = std::min(options.least_context, options.context);
  for (const ExampleEntry& example : examples) {
    needed = std::max<std::int64_t>(needed, example.length - 1);
  }
  return static_cast<std::int64_t>(
      std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(needed), options.context));
}

/// Builds the training and the validation set of one corpus.
class RowBuilder {
 public:
  RowBuilder(std::string name, std::shared_ptr<const Corpus> corpus, const TextOptions& options)
      : name_(std::move(name)),
        corpus_(std::move(corpus)),
        options_(options),
        examples_(corpus_->read_examples()),
        rule_(context_for(examples_, options), std::ssize(options.tokenizer.leading_tokens())) {}

  Split build(std::vector<std::string> notes, const Heartbeat& heartbeat) const {
    require_targets();
    for (std::string& note : corpus_->notes()) notes.push_back(std::move(note));
    if (options_.validation == 0) {
      return {.train = rows_of(
                  "", [](const ExampleEntry&) { return true; }, std::move(notes), heartbeat)};
    }
    const std::uint64_t last_held = last_held_draw();
    const auto is_held = [&](const ExampleEntry& example) { return draw_of(example) <= last_held; };
    return {.train = rows_of(" (training part)", std::not_fn(is_held), std::move(notes), heartbeat),
            .validation = rows_of(" (validation part)", is_held, {}, heartbeat)};
  }

 private:
  void require_targets() const {
    if (examples_.empty()) reject("{} has no examples. Give it a JSON object on each line.", name_);
    std::int64_t shortest_prompt = std::numeric_limits<std::int64_t>::max();
    for (const ExampleEntry& example : examples_) {
      if (rule_.keeps(example)) return;
      if (rule_.fate_of(example) != Fate::prompt_too_long) continue;
      shortest_prompt = std::min<std::int64_t>(shortest_prompt, example.prompt);
    }
    if (shortest_prompt == std::numeric_limits<std::int64_t>::max()) {
      reject("{} has nothing to learn from: its texts and completions are empty.", name_);
    }
    const bool could_fit = options_.model_limit == 0 || shortest_prompt < options_.model_limit;
    reject(
        "{} has nothing to learn from: every prompt fills the context of {}, and the shortest has "
        "{}. {}",
        name_, format_count(rule_.context()), plural(shortest_prompt, "token"),
        could_fit ? "Raise `TextOptions::context`."
                  : fmt::format("Shorten the prompts, since the model sees at most {} tokens.",
                                options_.model_limit));
  }

  /// Copies of an example draw the same number, and so stay on one side.
  std::uint64_t draw_of(const ExampleEntry& example) const {
    return fingerprint_of("held out", example.hash, options_.seed);
  }

  /// Returns the largest draw that is held out. Examples that are left out draw too, so that
  /// another context does not move the others between the sets.
  std::uint64_t last_held_draw() const {
    std::vector<std::uint64_t> draws;
    draws.reserve(examples_.size());
    std::uint64_t least_kept = std::numeric_limits<std::uint64_t>::max();
    std::uint64_t most_kept = 0;
    for (const ExampleEntry& example : examples_) {
      const std::uint64_t draw = draws.emplace_back(draw_of(example));
      if (!rule_.keeps(example)) continue;
      least_kept = std::min(least_kept, draw);
      most_kept = std::max(most_kept, draw);
    }
    if (least_kept == most_kept) {
      reject(
          "{} has only one distinct example to learn from, so none can be held out. Give more, or "
          "leave `TextOptions::validation` out.",
          name_);
    }
    const std::int64_t wanted = std::clamp<std::int64_t>(
        std::llround(options_.validation * static_cast<double>(draws.size())), 1,
        std::ssize(draws));
    std::ranges::nth_element(draws, draws.begin() + wanted - 1);
    std::uint64_t last = draws[wanted - 1];
    // The copies of the last example go to whichever side comes nearer to the share.
    const std::int64_t with = std::ranges::count_if(draws, [&](auto draw) { return draw <= last; });
    const std::int64_t without = with - std::ranges::count(draws, last);
    if (without > 0 && wanted - without < with - wanted) --last;
    return std::clamp(last, least_kept, most_kept - 1);
  }

  Dataset rows_of(std::string_view suffix, const std::function<bool(const ExampleEntry&)>& belongs,
                  std::vector<std::string> notes, const Heartbeat& heartbeat) const {
    const std::string name = name_ + std::string(suffix);
    const std::int64_t count = std::ranges::count_if(examples_, belongs);
    std::vector<TokenSequence> sequences;
    std::vector<std::uint64_t> hashes;
    sequences.reserve(count);
    hashes.reserve(count);
    ExampleCounts counts{.model_limit = options_.model_limit};
    std::uint64_t fingerprint = options_.tokenizer.leading_tokens().size();
    std::int64_t end = 0;
    for (const ExampleEntry& example : examples_) {
      const std::int64_t first = std::exchange(end, end + example.length);
      if (!belongs(example)) continue;
      ++counts.by_fate[static_cast<std::size_t>(rule_.fate_of(example))];
      counts.longest = std::max<std::int64_t>(counts.longest, example.length);
      hashes.push_back(example.hash);
      fingerprint = hash_value(example, fingerprint);
      if (rule_.keeps(example)) rule_.cut(example, first, sequences);
      if (hashes.size() % 4096 == 0) heartbeat();
    }
    PackedRows rows = options_.packs ? pack_rows(std::move(sequences), rule_.context(), heartbeat)
                                     : one_in_each_row(std::move(sequences));
    for (std::string& note : counts.notes(name, rows, rule_.context()))
      notes.push_back(std::move(note));
    return std::make_shared<ExampleRows>(
        corpus_, ExampleHashes(name, std::move(hashes), fingerprint), std::move(rows),
        rule_.context(), options_, std::move(notes));
  }

  std::string name_;
  std::shared_ptr<const Corpus> corpus_;
  const TextOptions& options_;
  std::vector<ExampleEntry> examples_;
  CuttingRule rule_;
};

}  // namespace

Split open_jsonl(const Paths& paths, const TextOptions& options) {
  const JsonlFiles listing = list_jsonl(paths, options.validation_files, options.peers);
  const std::shared_ptr<const Corpus> corpus = tokenize(listing.files, TextFormat::jsonl, options);
  const std::vector<std::string> names(paths.begin(), paths.end());
  Split split;
  on_each_rank(options.peers, [&](const Heartbeat& heartbeat) {
    split = RowBuilder(format_list(names, 2), corpus, options).build(listing.notes, heartbeat);
    return "";
  });
  return split;
}

}  // namespace lockstep::data
