// Reads a tokenizer's folder, in bounded time and memory, as transformers does. The tables come
// from tokenizer.json, or else from vocab.json and merges.txt. The other files add tokens and name
// the end token.
//
// Many models have vocab.json and merges.txt, and yet split text into other words than GPT-2 does.
// Those two files do not say how, so such a tokenizer is refused unless it has a tokenizer.json.
#include <algorithm>
#include <cctype>
#include <filesystem>
#include <system_error>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/text/bpe.hpp"
#include "io/file_system.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view needs_description_remedy =
    "Put the model's tokenizer.json beside it, since vocab.json and merges.txt describe only "
    "GPT-2's kind of tokenizer.";
/// Among so many tokens of any real text, some are numbers of several digits.
constexpr std::int64_t large_vocabulary = 30'000;

bool has_file(const fs::path& folder, std::string_view name) {
  return io::path_exists(folder / name);
}

std::string read_tokenizer_file(const fs::path& path) {
  constexpr std::size_t most_bytes = 64U << 20U;
  return io::naming(path, [&] {
    const bool may_be_empty = path.extension() == ".jinja";
    io::InputFile file(
        path, may_be_empty ? io::InputFile::Empty::allowed : io::InputFile::Empty::refused);
    file.expect_text();
    std::optional<std::string> bytes = file.read_rest(most_bytes);
    if (!bytes) reject("the file is over the limit of {}.", format_bytes(most_bytes));
    return std::move(*bytes);
  });
}

/// Refuses JSON that would take far more memory than any tokenizer, before it is parsed.
void check_json_size(std::string_view text) {
  constexpr int most_depth = 32;
  // Line breaks count too, since the parser's message for an error spells each of them out.
  constexpr std::int64_t most_items = 8'000'000;
  int depth = 0;
  std::int64_t items = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') in_string = !in_string;
    if (letter == '\\') ++at;
    if (in_string) continue;
    const bool opens = letter == '[' || letter == '{';
    if (opens) ++depth;
    if (letter == ']' || letter == '}') --depth;
    if (opens || letter == ',' || static_cast<unsigned char>(letter) < ' ') ++items;
    if (depth > most_depth || items > most_items) {
      reject("its JSON is deeper or has more values than any tokenizer's. {}",
             damaged_tokenizer_remedy);
    }
  }
}

Json parse_tokenizer_file(std::string_view bytes) {
  const std::string text = io::decode_text(bytes);
  check_json_size(text);
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) {
    reject("this is not JSON with an object in it, or it is cut off or damaged. {}",
           damaged_tokenizer_remedy);
  }
  return json;
}

/// Whether the token is one like <|endoftext|> or [PAD], which no merge makes.
bool is_special(std::string_view spelling) {
  return (spelling.starts_with('<') && spelling.ends_with('>')) ||
         (spelling.starts_with('[') && spelling.ends_with(']'));
}

/// Returns the text before the first separator, and removes both from `text`.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string_view take_word(std::string_view& line) {
  constexpr std::string_view blanks = " \t\r";
  line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
  return take_until(line, blanks);
}

/// merges.txt has two spellings a line, the earliest merge first.
void parse_merges(std::string_view text, Vocabulary& to) {
  for (std::int32_t number = 1; !text.empty(); ++number) {
    std::string_view line = take_until(text, "\n");
    const std::string left(take_word(line));
    const std::string right(take_word(line));
    if (left.empty() || (number == 1 && left.starts_with("#version"))) continue;
    if (right.empty() || !take_word(line).empty()) {
      reject("line {} is not a pair of tokens. {}", number, damaged_tokenizer_remedy);
    }
    to.add_merge(left, right, "line", number);
  }
}

// Without this, a cut-off list of merges would give other ids in silence.
void check_all_made(const Vocabulary& vocabulary) {
  std::vector<bool> made(vocabulary.size());
  for (int byte = 0; byte < 256; ++byte) made[vocabulary.token_of(static_cast<char>(byte))] = true;
  for (const std::int32_t token : vocabulary.merged_tokens()) made[token] = true;
  for (std::int32_t token = 0; token < vocabulary.size(); ++token) {
    if (made[token] || is_special(vocabulary.bytes_of(token))) continue;
    reject(
        "no line makes token {}, {}. Either it is cut off or belongs to another vocab.json, or the "
        "tokenizer is of another kind. {}",
        token, quote_token(vocabulary.bytes_of(token)), needs_description_remedy);
  }
}

/// Refuses a vocabulary that was learnt from other words than GPT-2's.
void check_learnt_words(const Vocabulary& vocabulary, const Pattern& words) {
  const auto is_ascii = [](unsigned char letter) { return letter < 0x80; };
  bool joins_digits = false;
  for (const std::int32_t token : vocabulary.merged_tokens()) {
    const std::string& text = vocabulary.bytes_of(token);
    // A part of a character, or of a word such as 'll, is not a word itself.
    if (text.starts_with('\'') || !std::ranges::all_of(text, is_ascii)) continue;
    joins_digits = joins_digits || std::isdigit(text.back()) != 0;
    words.find_all(text, [&](std::size_t begin, std::size_t end) {
      if (end - begin == text.size()) return;
      reject(
          "the token {} spans several of GPT-2's words, so this tokenizer cuts text differently. "
          "{}",
          quote_token(text), needs_description_remedy);
    });
  }
  if (!joins_digits && vocabulary.size() >= large_vocabulary) {
    reject("no token has several digits, so this tokenizer cuts numbers into single digits. {}",
           needs_description_remedy);
  }
}

class TokenizerFolder {
 public:
  explicit TokenizerFolder(fs::path folder) : folder_(std::move(folder)) {
    for (const char* name : Tokenizer::file_names()) {
      if (has_file(folder_, name)) pairs_.files[name] = read_tokenizer_file(folder_ / name);
    }
  }

  bool holds_byte_tokenizer() const {
    const auto found = pairs_.files.find("tokenizer.json");
    return found != pairs_.files.end() &&
           found->second == files_of_byte_tokenizer().at("tokenizer.json");
  }

  BytePairs read() && {
    if (pairs_.files.contains("tokenizer.json")) {
      with_json("tokenizer.json", [&](const Json& json) { read_tokenizer_json(json, pairs_); });
    } else {
      read_pair_of_files();
    }
    read_added_tokens();
    read_stops();
    name_the_class();
    WordSplitter& splitter = pairs_.splitter;
    for (const auto& [content, token] : pairs_.added) {
      if (token.normalized) {
        splitter.normalized_tokens.add(splitter.normalized(content), token);
      } else {
        splitter.raw_tokens.add(content, token);
      }
    }
    return std::move(pairs_);
  }

 private:
  /// Gives `use` the file's JSON, or an empty object if the folder lacks it. Errors name the file.
  void with_json(const char* name, const std::function<void(Json&)>& use) {
    const auto own = pairs_.files.find(name);
    std::string other = "{}";
    if (own == pairs_.files.end() && has_file(folder_, name)) {
      other = read_tokenizer_file(folder_ / name);
    }
    io::naming(folder_ / name, [&] {
      Json json = parse_tokenizer_file(own == pairs_.files.end() ? other : own->second);
      try {
        use(json);
      } catch (const Json::exception& error) {
        const std::string_view message = error.what();
        reject("it does not describe a tokenizer: {:.200}. {}",
               message.substr(message.find(' ') + 1), damaged_tokenizer_remedy);
      }
    });
  }

  void read_pair_of_files() {
    for (const char* name : {"vocab.json", "merges.txt"}) {
      if (pairs_.files.contains(name)) continue;
      reject("{} has no tokenizer.json, and no {} either. {}", folder_.string(), name,
             has_file(folder_, "tokenizer.model")
                 ? "Its tokenizer.model is for SentencePiece or tiktoken, which are not supported."
                 : "Give the folder that holds the model's tokenizer.");
    }
    Vocabulary& vocabulary = pairs_.vocabulary;
    with_json("vocab.json", [&](const Json& ids) {
      vocabulary = Vocabulary(ids);
      if (const std::optional<int> byte = vocabulary.missing_byte()) {
        reject(
            "it has no token for the byte {}, so it cannot encode every text as GPT-2's does. {}",
            *byte, needs_description_remedy);
      }
    });
    io::naming(folder_ / "merges.txt", [&] {
      parse_merges(io::decode_text(pairs_.files.at("merges.txt")), vocabulary);
      check_all_made(vocabulary);
    });
    const Pattern words = Pattern::gpt2();
    // A run's own copy is not checked, since its model was trained on the tokens that it gives
    // here.
    if (!has_file(folder_, "model.json")) {
      io::naming(folder_ / "vocab.json", [&] { check_learnt_words(vocabulary, words); });
    }
    pairs_.splitter.steps.push_back({.pattern = words, .is_byte_level = true});
    if (vocabulary.find(std::string(end_of_text_mark))) pairs_.add_token(end_of_text_mark);
    has_only_pair_ = true;
  }

  /// Adds the token that a key such as "eos_token" names, unless it has been added. Returns its id.
  std::optional<std::int32_t> add_named_token(const Json& token) {
    if (!token.is_string() && !token.is_object()) return std::nullopt;
    const auto content = (token.is_string() ? token : token.at("content")).get<std::string>();
    if (content.empty()) return std::nullopt;
    if (!pairs_.added.contains(content)) pairs_.add_token(token);
    return pairs_.added.at(content).id;
  }

  void add_special_tokens(const Json& config) {
    for (const std::string_view kind : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
      const auto id = add_named_token(config.value(fmt::format("{}_token", kind), Json()));
      if (kind == "eos" && !pairs_.end) pairs_.end = id;
    }
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const Json& token : config.value(key, Json())) add_named_token(token);
    }
  }

  void read_added_tokens() {
    // New tokens get their ids in the order of those that the files state.
    std::multimap<std::int64_t, Json> by_id;
    with_json("tokenizer_config.json", [&](const Json& config) {
      const Json listed = config.value("added_tokens_decoder", Json::object());
      for (const auto& [id, token] : listed.items())
        by_id.emplace(Json::parse(id).get<std::int64_t>(), token);
      for (const auto& [id, token] : by_id) pairs_.add_token(token);
    });
    if (by_id.empty()) {
      with_json("added_tokens.json", [&](const Json& ids) {
        for (const auto& [content, id] : ids.items())
          by_id.emplace(id.get<std::int64_t>(), Json{{"content", content}});
        for (const auto& [id, token] : by_id) add_named_token(token);
      });
    }
    with_json("tokenizer_config.json", [&](const Json& config) {
      add_special_tokens(config);
      if (!has_only_pair_) return;
      pairs_.splitter.steps.front().adds_prefix_space =
          config.value("add_prefix_space", Json()) == true;
      if (config.value("add_bos_token", Json()) != true) return;
      const auto first = add_named_token(config.value("bos_token", Json(end_of_text_mark)));
      if (first) pairs_.leading.push_back(*first);
    });
    with_json("special_tokens_map.json", [&](const Json& names) { add_special_tokens(names); });
  }

  /// Returns the ids that are tokens. A model's default may well be none of this tokenizer's.
  std::vector<std::int32_t> stops_of(const Json& config) const {
    std::vector<std::int32_t> stops;
    // A loop over one number visits that number.
    for (const Json& id : config.value("eos_token_id", Json())) {
      if (id.is_number_unsigned() && id < pairs_.vocabulary.size()) {
        stops.push_back(id.get<std::int32_t>());
      }
    }
    return stops;
  }

  void read_stops() {
    std::vector<std::int32_t>& stops = pairs_.stops;
    with_json("config.json", [&](const Json& config) { stops = stops_of(config); });
    with_json("generation_config.json", [&](Json& config) {
      const std::vector<std::int32_t> own = stops_of(config);
      // The files must give the same ends without config.json, which is not one of them.
      const auto is_own = [&](std::int32_t token) { return std::ranges::count(own, token) > 0; };
      const bool suffices = std::ranges::all_of(stops, is_own) &&
                            (pairs_.end || stops.empty() || stops.front() == own.front());
      for (const std::int32_t token : own) {
        if (std::ranges::count(stops, token) == 0) stops.push_back(token);
      }
      if (suffices) return;
      config["eos_token_id"] = stops;
      pairs_.files["generation_config.json"] = config.dump(2) + '\n';
    });
    if (!pairs_.end && !stops.empty()) pairs_.end = stops.front();
    if (!pairs_.end) pairs_.end = id_of_end_mark();
  }

  std::optional<std::int32_t> id_of_end_mark() const {
    const std::string mark(end_of_text_mark);
    return pairs_.added.contains(mark) ? pairs_.added.at(mark).id : pairs_.vocabulary.find(mark);
  }

  // Without a class, transformers takes that of the model beside the files, with that one's steps.
  void name_the_class() {
    with_json("tokenizer_config.json", [&](Json& config) {
      if (config.contains("tokenizer_class")) return;
      config["tokenizer_class"] = has_only_pair_ ? "GPT2Tokenizer" : "PreTrainedTokenizerFast";
      // GPT2Tokenizer would add its default token to a vocabulary that lacks it.
      if (has_only_pair_ && !id_of_end_mark()) {
        for (const char* key : {"bos_token", "eos_token", "unk_token"})
          config.emplace(key, nullptr);
      }
      for (const auto& [content, token] : pairs_.added) {
        if (token.id == pairs_.end) config.emplace("eos_token", content);
      }
      pairs_.files["tokenizer_config.json"] = config.dump(2) + '\n';
    });
  }

  fs::path folder_;
  BytePairs pairs_;
  bool has_only_pair_ = false;
};

}  // namespace

std::shared_ptr<const BytePairs> read_tokenizer(const fs::path& folder) {
  const io::StoreScope scope;
  if (std::error_code unreachable; fs::is_regular_file(folder, unreachable)) {
    reject("{} is a file. Give the folder that holds the tokenizer's files.", folder.string());
  }
  TokenizerFolder files(folder);
  if (files.holds_byte_tokenizer()) return nullptr;
  return std::make_shared<const BytePairs>(std::move(files).read());
}

std::map<std::string, std::string> files_of_byte_tokenizer() {
  Json ids;
  for (int byte = 0; byte < 256; ++byte) {
    ids[spell_bytes(std::string(1, static_cast<char>(byte)))] = byte;
  }
  constexpr std::string_view step =
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})";
  return {
      {"tokenizer.json",
       fmt::format(R"({{"version": "1.0", "added_tokens": [], "pre_tokenizer": {0}, )"
                   R"("decoder": {0}, "model": {{"type": "BPE", "vocab": {1}, "merges": []}}}})",
                   step, ids.dump())},
      {"tokenizer_config.json", R"({"tokenizer_class": "PreTrainedTokenizerFast"})"}};
}

}  // namespace lockstep::data
