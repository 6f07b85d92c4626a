// The ranks tokenize in rounds. Each reads through the files, and encodes one piece of a round. An
// all-gather then brings the round's tokens to one writer for each cache that lacks them. So no
// piece is encoded twice, whether all ranks share a cache, or those of a host, or none.
#include "data/text/corpus.hpp"

#include <algorithm>
#include <new>
#include <system_error>
#include <utility>

#include <unistd.h>
#include <xxhash.h>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/cache.hpp"
#include "data/files/paths.hpp"
#include "data/text/jsonl.hpp"
#include "data/text/pieces.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Raise this whenever the same files would give another corpus.
constexpr int corpus_version = 2;
constexpr std::int64_t token_bytes = sizeof(std::int32_t);
constexpr std::int64_t entry_bytes = sizeof(ExampleEntry);
constexpr std::int64_t footer_bytes = sizeof(Corpus::Footer);

/// What a rank has to say in a round.
enum class Outcome : char { tokens, no_piece, fault };

/// Encodes this rank's pieces.
class PieceEncoder {
 public:
  PieceEncoder(const Paths& files, TextFormat format, const TextOptions& options)
      : files_(files),
        options_(options),
        is_jsonl_(format == TextFormat::jsonl),
        encoder_(options.tokenizer),
        reader_(files, format, options.text_encoding, encoder_),
        leading_(options.tokenizer.leading_tokens()),
        end_(options.tokenizer.end_tokens()) {}

  /// Returns the packed outcome of the piece after `skipped` others. A fault is not thrown, since
  /// a slower rank may yet find an earlier one.
  std::string encode_after(int skipped, const Heartbeat& heartbeat) {
    try {
      std::optional<TextPiece> piece;
      for (int i = 0; i <= skipped; ++i) piece = reader_.next(heartbeat);
      if (!piece) return Packer().put(Outcome::no_piece).take();
      tokens_.clear();
      examples_.clear();
      oddities_ = {};
      io::naming(files_[piece->file], [&] {
        if (is_jsonl_) return add_lines(*piece, heartbeat);
        encoder_.encode(piece->text, tokens_);
      });
      oddities_.dropped_bytes = encoder_.take_dropped_bytes();
      return Packer().put(Outcome::tokens).put(tokens_).put(examples_).put(oddities_).take();
    } catch (const InputError& error) {
      return Packer().put(Outcome::fault).put(std::string_view(error.what())).take();
    }
  }

 private:
  void add_lines(const TextPiece& piece, const Heartbeat& heartbeat) {
    std::string_view rest = piece.text;
    for (std::int64_t number = piece.line; !rest.empty(); ++number) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      try {
        if (const auto example = parse_jsonl_line(line, options_)) add(*example);
      } catch (const InputError& error) {
        reject("line {}: {}", number, error.what());
      }
      heartbeat();
    }
  }

  void add(const JsonlExample& example) {
    const std::size_t first = tokens_.size();
    const auto length = [&] { return static_cast<std::int32_t>(tokens_.size() - first); };
    ExampleEntry& entry = examples_.emplace_back();
    tokens_.insert(tokens_.end(), leading_.begin(), leading_.end());
    if (example.prompt) {
      encoder_.encode(*example.prompt, tokens_);
      entry.prompt = length();
    }
    encoder_.encode(example.text, tokens_);
    count_doubles(std::span(tokens_).subspan(first + leading_.size()));
    tokens_.insert(tokens_.end(), end_.begin(), end_.end());
    entry.length = length();
    entry.hash = hash_bytes(std::as_bytes(std::span(tokens_).subspan(first)));
  }

  /// `own` are an example's tokens, without those that are added to it.
  void count_doubles(std::span<const std::int32_t> own) {
    const auto fits = [&](const auto& added) {
      return !added.empty() && added.size() <= own.size();
    };
    if (fits(leading_) && std::ranges::equal(own.first(leading_.size()), leading_))
      ++oddities_.doubled_starts;
    if (fits(end_) && std::ranges::equal(own.last(end_.size()), end_)) ++oddities_.doubled_ends;
  }

  const Paths& files_;
  const TextOptions& options_;
  bool is_jsonl_;
  TextEncoder encoder_;
  PieceReader reader_;
  std::vector<std::int32_t> leading_;
  std::vector<std::int32_t> end_;
  std::vector<std::int32_t> tokens_;
  std::vector<ExampleEntry> examples_;
  Oddities oddities_;
};

class CorpusWriter {
 public:
  CorpusWriter(const Cache& cache, const Cache::Key& key)
      : cache_(cache), file_(cache.create(key)) {
    if (!hash_) throw std::bad_alloc();
    check(XXH3_64bits_reset(hash_.get()));
  }

  /// Appends the pieces of a round.
  void append(const std::vector<std::string>& outcomes) {
    for (const std::string& outcome : outcomes) {
      Unpacker piece(outcome);
      if (piece.get<Outcome>() != Outcome::tokens) return;
      const std::string_view tokens = piece.text();
      cache_.writing([&] { file_->write(tokens); });
      check(XXH3_64bits_update(hash_.get(), tokens.data(), tokens.size()));
      footer_.tokens += std::ssize(tokens) / token_bytes;
      if (const std::string_view entries = piece.text(); !entries.empty()) {
        footer_.examples += std::ssize(entries_.emplace_back(entries)) / entry_bytes;
      }
      const auto found = piece.get<Oddities>();
      footer_.oddities.dropped_bytes += found.dropped_bytes;
      footer_.oddities.doubled_starts += found.doubled_starts;
      footer_.oddities.doubled_ends += found.doubled_ends;
    }
  }

  void commit() {
    footer_.hash = XXH3_64bits_digest(hash_.get());
    cache_.writing([&] {
      for (const std::string& entries : entries_) file_->write(entries);
      file_->write(std::as_bytes(std::span(&footer_, 1)));
      file_->commit();
    });
  }

 private:
  static void check(XXH_errorcode status) {
    if (status != XXH_OK) fail("cannot hash the tokens");
  }

  const Cache& cache_;
  std::unique_ptr<io::AtomicFile> file_;
  /// It gives what `hash_bytes` would for all tokens at once, which is the fingerprint in runs.
  std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> hash_{XXH3_createState(),
                                                                        XXH3_freeState};
  std::vector<std::string> entries_;
  Corpus::Footer footer_;
};

/// An empty file in the cache. Ranks that see each other's share that cache.
class CacheClaim {
 public:
  CacheClaim(const Cache& cache, const Cache::Key& key, const Peers& peers)
      : path_(cache.path_of(key)) {
    path_ += fmt::format(".{:x}-{}-{}", hash_bytes(bytes_of(peers.hosts[peers.rank])), ::getpid(),
                         peers.rank);
    cache.writing([&] { io::write_atomically(path_, ""); });
  }
  CacheClaim(const CacheClaim&) = delete;
  CacheClaim& operator=(const CacheClaim&) = delete;
  ~CacheClaim() {
    // One that stays is pruned with the unused copies.
    std::error_code ignored;
    fs::remove(path_, ignored);
  }

  std::string name() const { return path_.filename(); }
  bool sees(const std::string& other) const {
    std::error_code unreachable;
    return !other.empty() && fs::exists(path_.parent_path() / other, unreachable);
  }

 private:
  fs::path path_;
};

std::string pack_key(const Cache::Key& key) {
  Packer out;
  out.put(key.hash).put(key.version).put(key.entry.native());
  for (const io::FileStamp& stamp : key.stamps) put_stamp(out, stamp);
  return out.take();
}

Cache::Key unpack_key(std::string_view bytes) {
  Unpacker in(bytes);
  Cache::Key key{in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.text()};
  while (!in.empty()) key.stamps.push_back(get_stamp(in));
  return key;
}

/// The steps of `tokenize`, which all ranks take together.
class Tokenization {
 public:
  Tokenization(const Paths& files, TextFormat format, const TextOptions& options)
      : files_(files), format_(format), options_(options), peers_(options.peers) {}

  void find_key() {
    const std::string form =
        fmt::format("tokens {} {} {} {} {:?} {:?}", corpus_version, static_cast<int>(format_),
                    TextEncoder(options_.tokenizer).fingerprint(), options_.text_encoding,
                    options_.prompt_key, options_.completion_key);
    on_each_rank(peers_, [&](const Heartbeat&) {
      cache_ = std::make_shared<Cache>(options_.cache, peers_.hosts[peers_.rank]);
      return "";
    });
    const std::string view = form + view_of(files_) + view_of({cache_->folder()});
    key_ = unpack_key(once_per_host(peers_, view, [&](const Heartbeat& heartbeat) {
      return pack_key(cache_->key_of(files_, form, heartbeat));
    }));
    const std::vector<std::string> hashes = peers_.all_gather(std::to_string(key_.hash));
    const auto other =
        std::ranges::find_if(hashes, [&](const auto& hash) { return hash != hashes[0]; });
    if (other == hashes.end()) return;
    reject("the files of text, or the tokenizer, differ between {} and {}. Copy them again.",
           name_of_rank(peers_.hosts, 0), name_of_rank(peers_.hosts, other - hashes.begin()));
  }

  /// Returns whether any rank lacks the tokens. The first of those that share a cache gets a
  /// writer.
  bool choose_writers() {
    std::optional<CacheClaim> claim;
    const auto claims = on_each_rank(peers_, [&](const Heartbeat&) {
      return cache_->hold(key_) ? "" : claim.emplace(*cache_, key_, peers_).name();
    });
    if (std::ranges::all_of(claims, &std::string::empty)) return false;
    on_each_rank(peers_, [&](const Heartbeat&) {
      const auto is_seen = [&](const std::string& other) { return claim->sees(other); };
      if (claim && std::none_of(claims.begin(), claims.begin() + peers_.rank, is_seen)) {
        writer_.emplace(*cache_, key_);
      }
      return "";
    });
    return true;
  }

  void encode_all() {
    PieceEncoder encoder(files_, format_, options_);
    std::vector<std::string> outcomes;
    do {
      const int skipped = outcomes.empty() ? peers_.rank : peers_.ranks() - 1;
      outcomes = on_each_rank(peers_, [&](const Heartbeat& heartbeat) {
        if (writer_) writer_->append(outcomes);
        return encoder.encode_after(skipped, heartbeat);
      });
    } while (all_had_pieces(outcomes));
    on_each_rank(peers_, [&](const Heartbeat& heartbeat) {
      if (writer_) writer_->append(outcomes);
      for (std::size_t i = 0; i < files_.size(); ++i) {
        heartbeat();
        if (io::stamp_of(files_[i]) == key_.stamps[i]) continue;
        reject("{}: the file changed while it was tokenized. Try again.", files_[i].string());
      }
      return "";
    });
    on_each_rank(peers_, [&](const Heartbeat& heartbeat) {
      if (!writer_) return "";
      writer_->commit();
      writer_.reset();
      cache_->prune(heartbeat);
      return "";
    });
  }

  std::unique_ptr<Corpus> open() const {
    std::unique_ptr<Corpus> corpus;
    on_each_rank(peers_, [&](const Heartbeat&) {
      cache_->remember(key_);
      const fs::path path = cache_->path_of(key_);
      const Snapshot snapshot =
          io::naming(path, [&] { return take_snapshot(io::RandomFile(path)); });
      corpus = std::make_unique<Corpus>(DataFile{.name = path,
                                                 .path = path,
                                                 .bytes = snapshot.digest.bytes,
                                                 .snapshot = snapshot,
                                                 .cache = cache_},
                                        options_.tokenizer.vocabulary());
      return "";
    });
    return corpus;
  }

 private:
  /// Throws the round's earliest fault.
  static bool all_had_pieces(const std::vector<std::string>& outcomes) {
    for (const std::string& bytes : outcomes) {
      Unpacker piece(bytes);
      const auto outcome = piece.get<Outcome>();
      if (outcome == Outcome::fault) reject("{}", piece.text());
      if (outcome == Outcome::no_piece) return false;
    }
    return true;
  }

  const Paths& files_;
  TextFormat format_;
  const TextOptions& options_;
  const Peers& peers_;
  std::shared_ptr<const Cache> cache_;
  Cache::Key key_;
  std::optional<CorpusWriter> writer_;
};

}  // namespace

Corpus::Corpus(DataFile file, std::int64_t vocabulary)
    : file_({std::move(file)}), vocabulary_(vocabulary) {
  const std::int64_t body = file_.files()[0].bytes - footer_bytes;
  if (body < 0) fail_damaged();
  file_.read(0, body, std::as_writable_bytes(std::span(&footer_, 1)));
  const auto fits = [&](std::int64_t count) { return count >= 0 && count <= body; };
  if (!fits(footer_.tokens) || !fits(footer_.examples) ||
      footer_.tokens * token_bytes + footer_.examples * entry_bytes != body) {
    fail_damaged();
  }
}

void Corpus::read(std::int64_t first, std::span<std::int32_t> to) const {
  file_.read(0, first * token_bytes, std::as_writable_bytes(to));
  const auto is_token = [&](std::int32_t token) { return token >= 0 && token < vocabulary_; };
  if (!std::ranges::all_of(to, is_token)) fail_damaged();
}

std::vector<std::string> Corpus::notes() const {
  const Oddities& found = footer_.oddities;
  std::vector<std::string> notes;
  if (found.dropped_bytes > 0) {
    notes.push_back(fmt::format("Left out {} of the text, for which the tokenizer has no token.",
                                plural(found.dropped_bytes, "byte")));
  }
  const auto add_doubled = [&](std::int64_t count, std::string_view token) {
    if (count == 0) return;
    notes.push_back(fmt::format(
        "The {} token is doubled in {}, since it is always added. Remove it from the text.", token,
        plural(count, "example")));
  };
  add_doubled(found.doubled_starts, "leading");
  add_doubled(found.doubled_ends, "end");
  return notes;
}

std::vector<ExampleEntry> Corpus::read_examples() const {
  std::vector<ExampleEntry> examples(footer_.examples);
  file_.read(0, footer_.tokens * token_bytes, std::as_writable_bytes(std::span(examples)));
  std::int64_t tokens = 0;
  for (const ExampleEntry& example : examples) {
    if (example.length < 0 || example.prompt > example.length) fail_damaged();
    tokens += example.length;
  }
  if (tokens != footer_.tokens) fail_damaged();
  return examples;
}

void Corpus::fail_damaged() const {
  fail("{}: these cached tokens are damaged. Remove the file.", file_.files()[0].name);
}

std::unique_ptr<Corpus> tokenize(const Paths& files, TextFormat format,
                                 const TextOptions& options) {
  Tokenization tokenization(files, format, options);
  tokenization.find_key();
  // A network file system may not show a new file to every host at once. Those write it again.
  for (int pass = 0; pass < options.peers.ranks() && tokenization.choose_writers(); ++pass) {
    tokenization.encode_all();
  }
  return tokenization.open();
}

}  // namespace lockstep::data
