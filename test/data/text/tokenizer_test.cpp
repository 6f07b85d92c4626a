// tokenizer.json, against what fixtures/make_tokenizers.py got from Hugging Face's `tokenizers`.
#include <random>

#include "../files/hosts.hpp"
#include "core/hash.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/text/bpe.hpp"
#include "data/text/pieces.hpp"
#include "fixture.hpp"

namespace lockstep::test {
namespace {

using data::Tokenizer;
using Json = nlohmann::json;

Json splitting_by(const std::string& regex) {
  const Json split{{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", "Isolated"}};
  const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  return {{"pre_tokenizer", {{"pretokenizers", {split, bytes}}}}};
}

Tokenizer patched(const Json& patch) {
  const TempDir dir;
  return Tokenizer(write_patched(dir, patch));
}

TEST_CASE("each pipeline gives the words and ids that `tokenizers` gives") {
  const Json expected = Json::parse(read_file(text_fixtures / "cases.json"));
  const auto texts = expected["texts"].get<std::vector<std::string>>();
  for (const Json& one : expected["cases"]) {
    CAPTURE(one["name"].get<std::string>());
    const TempDir dir;
    const Tokenizer tokenizer(write_patched(dir, one["patch"]));
    CHECK(tokenizer.leading_tokens() == one["leading"].get<Ids>());
    for (std::size_t i = 0; i < texts.size(); ++i) {
      CHECK(tokenizer.encode(texts[i]) == one["ids"][i].get<Ids>());
    }
    for (std::size_t i = 0; i < one["words"].size(); ++i) {
      Ids sizes;
      const auto add = [&](std::string_view word) {
        sizes.push_back(static_cast<int>(word.size()));
      };
      data::read_tokenizer(dir.path())->splitter.split(texts[i], add, {});
      CHECK(sizes == one["words"][i].get<Ids>());
    }
  }
}

TEST_CASE("a tokenizer.json of another kind is refused by name") {
  for (const auto& [patch, cause] : std::map<std::string, std::string>{
           {R"({"model": {"type": "WordPiece"}})", "model \"WordPiece\""},
           {R"({"model": {"type": "Unigram"}})", "model \"Unigram\""},
           {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
           {R"({"model": {"dropout": 0.1}})", "dropout"},
           {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
           {R"({"pre_tokenizer": {"type": "Metaspace"}})", "pre-tokenizer \"Metaspace\""},
           {R"({"pre_tokenizer": null})", "no ByteLevel"},
           {R"({"normalizer": {"type": "Precompiled"}})", "normalizer \"Precompiled\""},
           {R"({"post_processor": {"type": "Other"}})", "post-processor \"Other\""},
           {R"({"added_tokens": []})", "the id 398, which no token has"},
           {R"({"model": {"merges": ["a ?"]}})", "merge 1 needs the token \"a?\""},
           {R"({"model": {"merges": [7]}})", "does not describe a tokenizer"},
           {R"({"model": null})", "does not describe a tokenizer"},
       }) {
    const Json change = Json::parse(patch);
    CHECK_THAT(refusal_of([&] { patched(change); }),
               mentions("tokenizer.json: ") && mentions(cause));
  }
  for (const char* regex : {R"(\w+)", R"(\p{Han})", "[a-z&&[^b]]", "a{1,2}+", "(?m:.)", "(*ACCEPT)",
                            R"([\S])", R"((a)\1)", "(a", "\\"}) {
    CAPTURE(regex);
    CHECK_THAT(refusal_of([&] { patched(splitting_by(regex)); }), mentions("its pattern"));
  }
}

TEST_CASE("a pattern may match long words, but not search without end") {
  const Tokenizer llama(text_fixtures / "llama3");
  for (const char* unit : {"a", " ", "\n ", "中", "?", "1"}) {
    std::string text;
    while (text.size() < 70'000) text += unit;
    text += 'x';
    CHECK(llama.decode(llama.encode(text)) == text);
  }
  for (const char* regex : {"(?:a|aa)+[bc]", "a++[bc]"}) {
    CHECK_THAT(refusal_of([&] { patched(splitting_by(regex)).encode(std::string(100'000, 'a')); }),
               mentions("pattern cannot split this text"));
  }
}

TEST_CASE("bytes without a token are dropped and counted, or become the unknown token") {
  const Json vocab{{"a", 0}, {"b", 1}, {"ab", 2}, {"?", 3}};
  const TempDir dir;
  Json description = splitting_by("x");
  description["pre_tokenizer"]["type"] = "Sequence";
  description["model"] = {{"type", "BPE"}, {"vocab", vocab}, {"merges", {"a b"}}};
  dir.write("tokenizer.json", description.dump());
  const Tokenizer tokenizer(dir.path());
  CHECK(tokenizer.encode("a-b") == Ids{2});
  CHECK(tokenizer.end_tokens().empty());
  const data::TextOptions options{.context = 1, .tokenizer = tokenizer, .cache = dir / "cache"};
  CHECK_THAT(data::open_text(dir.write("a.txt", "a-bxa-b"), options).train->notes().at(0),
             mentions("Left out 3 bytes"));
  description["model"]["unk_token"] = "?";
  dir.write("tokenizer.json", description.dump());
  CHECK(Tokenizer(dir.path()).encode("a-b") == Ids{0, 3, 1});
}

TEST_CASE("the end token comes from the first file that names one, and survives a copy") {
  const TempDir dir;
  write_patched(dir, Json::object());
  const auto check = [&](const Ids& end, const Ids& stops) {
    const Tokenizer tokenizer(dir.path());
    const TempDir other;
    tokenizer.save(other.path());
    CHECK_FALSE(tokenizer.files().contains("config.json"));
    CHECK(Tokenizer(other.path()).files() == tokenizer.files());
    for (const Tokenizer& either : {tokenizer, Tokenizer(other.path())}) {
      CHECK(either.end_tokens() == end);
      Ids found;
      for (std::int32_t token = 0; token < either.vocabulary(); ++token) {
        if (either.ends_text(token)) found.push_back(token);
      }
      CHECK(found == stops);
    }
  };
  check({}, {});
  dir.write("generation_config.json", R"({"eos_token_id": [5, 6, 50256]})");
  check({5}, {5, 6});
  dir.write("config.json", R"({"eos_token_id": 6})");
  check({6}, {5, 6});
  dir.write("special_tokens_map.json", R"({"eos_token": {"content": "<|end_of_text|>"}})");
  check({end_token}, {5, 6, end_token});
  dir.write("config.json", R"({"eos_token_id": 7})");
  dir.write("tokenizer_config.json", R"({"eos_token": "<b>", "added_tokens_decoder":
      {"1000": {"content": "<b>"}, "400": {"content": "<a>", "rstrip": true}}})");
  check({401}, {5, 6, 7, 401});
  CHECK(Tokenizer(dir.path()).encode("<a> <b>") == Ids{400, 401});
}

TEST_CASE("the byte tokenizer has files that give it back") {
  const TempDir dir;
  for (const auto& [name, contents] : Tokenizer().files()) dir.write(name, contents);
  CHECK(Tokenizer(dir.path()).is_bytes());
  CHECK(Tokenizer().decode(Tokenizer().end_tokens()) == "<|endoftext|>");
}

TEST_CASE("a text that the ranks tokenize in pieces has the tokens of the whole") {
  const Json cases = Json::parse(read_file(text_fixtures / "cases.json"))["cases"];
  // Most likely places are no cut for some pipeline here.
  const std::vector<std::string> bits{" the",
                                      "\n",
                                      " \n",
                                      "  ",
                                      "?",
                                      "'s",
                                      "123",
                                      "。",
                                      "<y>the",
                                      "<x>",
                                      "<y>",
                                      "e\u0301",
                                      "<|end_of_text|>"};
  std::mt19937 random(3);
  for (const Json& one : cases) {
    const auto name = one["name"].get<std::string>();
    if (name != "llama3" && name != "roberta" && name != "added" && name != "literal") continue;
    CAPTURE(name);
    std::string text;
    while (text.size() < 3 * data::text_piece_bytes) text += bits[random() % bits.size()];
    const Tokenizer tokenizer = patched(one["patch"]);
    const Ids whole = tokenizer.encode(text);
    // Runs keep this fingerprint.
    const std::uint64_t expected = data::fingerprint_of(
        "windows", hash_bytes(std::as_bytes(std::span(whole))), 0, whole.size(), 8);
    const TempDir dir;
    const std::filesystem::path path = dir.write("a.txt", text);
    std::array<std::uint64_t, 2> found{};
    CHECK(run_ranks({"a", "a"}, [&](const data::Peers& peers) {
            const data::TextOptions options{
                .context = 8, .tokenizer = tokenizer, .peers = peers, .cache = dir / "cache"};
            found[peers.rank] = data::open_text(path, options).train->fingerprint();
          }).empty());
    CHECK(found == std::array{expected, expected});
  }
}

}  // namespace
}  // namespace lockstep::test
