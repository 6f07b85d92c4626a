// Tokens on disk, and how the ranks tokenize files into the cache together.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/text.hpp>

#include "data/files/open_files.hpp"

namespace lockstep::data {

/// All the tokens of a data set.
class Tokens {
 public:
  virtual ~Tokens() = default;
  virtual std::int64_t size() const = 0;
  /// Hashes all tokens, or samples of a large file that is read in place.
  virtual std::uint64_t fingerprint() const = 0;
  /// Fills `to` from position `first` on, without allocating. Several threads call it at once.
  virtual void read(std::int64_t first, std::span<std::int32_t> to) const = 0;
  /// These mean what a Source's do.
  virtual std::vector<std::string> notes() const { return {}; }
  virtual void will_read(Range /*tokens*/) const {}
  virtual Reading reading() const { return {}; }
};

/// An example of JSONL. Its tokens follow those of the one before.
struct ExampleEntry {
  static constexpr std::int32_t no_prompt = -1;

  /// A hash of its tokens.
  std::uint64_t hash = 0;
  std::int32_t length = 0;
  /// How many tokens come before the completion.
  std::int32_t prompt = no_prompt;
};

/// Counts what the notes of a corpus report.
struct Oddities {
  std::int64_t dropped_bytes = 0;
  /// The examples that start with the leading tokens, or end with the end token, by themselves.
  std::int64_t doubled_starts = 0;
  std::int64_t doubled_ends = 0;
};

/// A file in the cache. It holds the tokens as i32, an entry for each example, and a footer.
class Corpus final : public Tokens {
 public:
  struct Footer {
    std::int64_t tokens = 0;
    std::int64_t examples = 0;
    Oddities oddities;
    /// A hash of all tokens.
    std::uint64_t hash = 0;
  };

  Corpus(DataFile file, std::int64_t vocabulary);

  std::int64_t size() const override { return footer_.tokens; }
  std::uint64_t fingerprint() const override { return footer_.hash; }
  void read(std::int64_t first, std::span<std::int32_t> to) const override;
  std::vector<std::string> notes() const override;
  std::vector<ExampleEntry> read_examples() const;

 private:
  [[noreturn]] void fail_damaged() const;

  OpenFiles file_;
  std::int64_t vocabulary_;
  Footer footer_;
};

/// Returns the tokens of a text or of JSONL from the cache. If they are not there yet, the ranks
/// share the work of making them. All ranks call it together, and all throw the same InputError.
std::unique_ptr<Corpus> tokenize(const Paths& files, TextFormat format, const TextOptions& options);

}  // namespace lockstep::data
