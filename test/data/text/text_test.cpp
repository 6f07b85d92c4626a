#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <map>
#include <numeric>
#include <random>

#include <fmt/core.h>

#include <lockstep/core/error.hpp>
#include <lockstep/data/text.hpp>

#include "../allocations.hpp"
#include "data/text/bpe.hpp"
#include "fixture.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::Ids;
using test::mentions;
using test::refusal_of;
using test::TempDir;
using Words = std::vector<std::string>;

/// Bytes have their own values as ids, and line i of the merges makes 256 + i.
constexpr std::array<std::array<std::string_view, 2>, 8> merges{{
    {"b", "c"},
    {"a", "a"},
    {"a", "b"},
    {"aa", "aa"},
    {"a", "bc"},
    {"Ġ", "ab"},
    {"Ã", "©"},
    {"c", "aa"},
}};
constexpr std::int32_t end_of_text = 256 + merges.size();

std::string vocab_json() {
  std::string text = "{";
  for (int byte = 0; byte < 256; ++byte) {
    int code = byte;
    if (byte <= 32) code = 256 + byte;
    if (byte >= 127 && byte <= 160) code = 162 + byte;
    if (byte == 173) code = 323;
    text += fmt::format("\"\\u{:04x}\": {},\n", code, byte);
  }
  int id = 256;
  for (const auto& [left, right] : merges)
    text += fmt::format("\"{}{}\": {},\n", left, right, id++);
  return text + fmt::format("\"<|endoftext|>\": {}}}", end_of_text);
}

std::string merges_txt(std::string_view line_end = "\n") {
  std::string text = fmt::format("#version: 0.2{}", line_end);
  for (const auto& [left, right] : merges) text += fmt::format("{} {}{}", left, right, line_end);
  return text;
}

Tokenizer tiny(const std::string& vocab = vocab_json(), const std::string& pairs = merges_txt()) {
  const TempDir dir;
  dir.write("vocab.json", vocab);
  dir.write("merges.txt", pairs);
  return Tokenizer(dir.path());
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

std::string refusal(const std::string& name, const std::string& bytes,
                    const TextOptions& options = {.context = 4}) {
  const TempDir dir;
  std::string message = refusal_of([&] { open_text(dir.write(name, bytes), options); });
  CHECK_THAT(message, mentions(name));
  return message;
}

/// All context + 1 tokens of an example, whose two fields must agree where they overlap.
Ids window(const Dataset& dataset, std::int64_t id) {
  Ids input(dataset->fields()[0].shape[0]);
  Ids label(input.size());
  dataset->read({id}, std::array<void*, 2>{input.data(), label.data()});
  input.push_back(label.back());
  CHECK(Ids(input.begin() + 1, input.end()) == label);
  return input;
}

std::string packed(const Ids& values, int width) {
  std::string bytes;
  for (const std::int32_t value : values) {
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> 8 * i);
  }
  return bytes;
}

std::string llmc_file(const Ids& tokens, int width) {
  Ids header{width == 2 ? 20240520 : 20240801, width == 2 ? 1 : 7, static_cast<int>(tokens.size())};
  header.resize(256);
  return packed(header, 4) + packed(tokens, width);
}

/// The definition of the encoding, for a word of ASCII letters.
Words merge_slowly(const std::string& word) {
  Words parts;
  for (const char letter : word) parts.emplace_back(1, letter);
  const auto merge_first = [&] {
    for (const auto& [left, right] : merges) {
      for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
        if (parts[i] != left || parts[i + 1] != right) continue;
        parts[i] += right;
        parts.erase(parts.begin() + static_cast<int>(i) + 1);
        return true;
      }
    }
    return false;
  };
  while (merge_first()) continue;
  return parts;
}

TEST_CASE("text is split into GPT-2's words") {
  const WordSplitter splitter{.steps = {{.pattern = Pattern::gpt2(), .is_byte_level = true}}};
  for (const Words& expected : std::vector<Words>{
           {"I", "'ll", " do", "'s", " DON", "'", "T", " ''", "s", "’", "s"},
           {"a", "  ", " b", "\r\n", "\t", "c", " 12", "ab", "?!", " \n "},
           {"é中", "٣½", " 😀", "e", "\u0301", "\u00A0", "\u3000", "x"},
           {"!\u180E!", "a\U00031350", "'s", "1\U00011F50"},
           {"a", "\xFF", "b", "\xC0", "\x80", "\xED", "\xA0", "\x80", "\0"s, "\xE4", "\xB8"},
       }) {
    Words words;
    splitter.split(std::accumulate(expected.begin(), expected.end(), ""s),
                   [&](std::string_view word) { words.emplace_back(word); }, {});
    CHECK(words == expected);
  }
}

TEST_CASE("pairs merge by rank, then from the left, and only within a word") {
  const Tokenizer tokenizer = tiny();
  CHECK(tokenizer.vocabulary() == end_of_text + 1);
  CHECK(tokenizer.encode("").empty());
  CHECK(tokenizer.encode("abc ab  ab é") == Ids{260, 261, ' ', 261, ' ', 262});
  CHECK(tokenizer.encode("a <|endoftext|>ab<|") == Ids{'a', ' ', end_of_text, 258, '<', '|'});
  CHECK(tokenizer.encode(std::string(100'000, 'a')) == Ids(25'000, 259));

  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string word(1 + random() % 24, 'a');
    for (char& letter : word) letter = "aaabc"[random() % 5];
    Words parts;
    for (const std::int32_t token : tokenizer.encode(word))
      parts.push_back(tokenizer.decode(Ids{token}));
    REQUIRE(parts == merge_slowly(word));
  }
}

TEST_CASE("any bytes survive a round trip") {
  std::mt19937 random(2);
  std::string text = "\xEF\xBB\xBF<|endoftext|>\r\n\xF4\x90\x80\x80\xE0\x80\x80";
  for (int i = 0; i < 20'000; ++i) text += static_cast<char>(random());
  for (const Tokenizer& tokenizer : {Tokenizer(), tiny()}) {
    CHECK(tokenizer.decode(tokenizer.encode(text)) == text);
    for (const std::int32_t token : {-1, static_cast<int>(tokenizer.vocabulary())}) {
      CHECK_THROWS_AS(tokenizer.decode(Ids{token}), InputError);
    }
  }
}

TEST_CASE("a tokenizer is saved as it was read") {
  const TempDir dir;
  Tokenizer().save(dir.path());
  CHECK_FALSE(Tokenizer::is_in(dir.path()));
  CHECK_THAT(refusal_of([&] { return Tokenizer(dir.path()); }),
             mentions("no tokenizer.json, and no vocab.json"));
  tiny().save(dir.path());
  CHECK(Tokenizer::is_in(dir.path()));
  CHECK(test::read_file(dir / "vocab.json") == vocab_json());
  CHECK(test::read_file(dir / "merges.txt") == merges_txt());
  CHECK_THAT(refusal_of([&] { return Tokenizer(dir / "vocab.json"); }),
             mentions("Give the folder"));
}

TEST_CASE("a tokenizer's files give the clean result or one error") {
  const std::string vocab = vocab_json();
  const std::string pairs = merges_txt();
  const std::string mark = "\xEF\xBB\xBF";
  const std::string text = "abc ab caa aaaaa é";
  for (const std::string& saved :
       {mark + merges_txt("\r\n"), merges_txt(" \n\n"), pairs.substr(14, pairs.size() - 15)}) {
    CHECK(tiny(mark + vocab, saved).encode(text) == tiny().encode(text));
  }

  for (const auto& [damaged, cause] : std::map<std::string, std::string>{
           {vocab.substr(0, 500), "not JSON"},
           {"[1]", "not JSON with an object"},
           {"\xFF\xFE{\0"s, "not UTF-8"},
           {std::string(1 << 20, '['), "deeper"},
           {"{\"a\": " + std::string(1 << 20, '['), "deeper"},
           {std::string(65 << 20, '['), "over the limit of 64"},
           {replaced(vocab, ": 257", ": 256"), "two tokens have the id 256"},
           {replaced(vocab, ": 257", ": 4294967553"), "\"aa\" needs an id"},
           {replaced(vocab, ": 257", ": \"257\""), "\"aa\" needs an id"},
           {replaced(vocab, "\\u0041", "AA"), "no token for the byte 65"},
       }) {
    const std::string& file = damaged;
    CHECK_THAT(refusal_of([&] { tiny(file); }), mentions("vocab.json: ") && mentions(cause));
  }
  CHECK_THAT(refusal_of([&] { tiny(vocab, pairs + "x y\n"); }),
             mentions("merges.txt: line 10 needs the token \"xy\""));
  CHECK_THAT(refusal_of([&] { tiny(vocab, pairs + "a b c\n"); }),
             mentions("line 10 is not a pair"));
  for (std::size_t size = 0; size + 1 < pairs.size(); ++size) {
    CHECK_THAT(refusal_of([&] { tiny(vocab, pairs.substr(0, size)); }), mentions("merges.txt: "));
  }
}

TEST_CASE("vocab.json of another kind is refused as such, and not as damaged") {
  const auto other_kind = mentions("Put the model's tokenizer.json");
  CHECK_THAT(refusal_of([] { tiny(replaced(vocab_json(), "\\u0104", "<pad>")); }),
             mentions("no token for the byte 4") && other_kind && !mentions("again"));

  const TempDir dir;
  dir.write("vocab.json", replaced(vocab_json(), "\"caa\"", "\"(aa\""));
  dir.write("merges.txt", replaced(merges_txt(), "c aa", "( aa"));
  CHECK_THAT(refusal_of([&] { return Tokenizer(dir.path()); }),
             mentions("\"(aa\" spans") && other_kind);
  dir.write("model.json", "{}");
  CHECK(Tokenizer(dir.path()).encode("abc") == Ids{260});
}

TEST_CASE("a text in any encoding gives the tokens of its UTF-8") {
  const TempDir dir;
  const auto read = [&](const std::string& bytes, TextOptions options) {
    options.context = 3;
    return window(open_text(dir.write("a.txt", bytes), options).train, 0);
  };
  const Ids expected{'a', 0xC3, 0xA9, 'b'};
  CHECK(read("a\xE9"
             "b",
             {.text_encoding = "cp1252"}) == expected);
  CHECK(read("\xFF\xFE" + packed({'a', 0xE9, 'b'}, 2), {.text_encoding = "utf-16"}) == expected);
  CHECK(read("\xEF\xBB\xBF"
             "abc ab é",
             {.tokenizer = tiny()}) == Ids{260, 261, ' ', 262});
  CHECK_THAT(refusal("a.txt", "one\ntwo \xE9 three"),
             mentions("line 2: the text is not UTF-8") &&
                 mentions("`TextOptions::text_encoding = \"bytes\"`"));

  const std::string stray = "\xEF\xBB\xBF\xE9";
  CHECK(read(stray, {.text_encoding = "bytes"}) == Ids{0xEF, 0xBB, 0xBF, 0xE9});
  // A run of 0.1.0 has no storage, and learnt from the bytes as they were.
  CHECK(read(stray, {.like = Encoding{}}) == Ids{0xEF, 0xBB, 0xBF, 0xE9});
  CHECK(open_text(dir.write("b.txt", "abcd"), {.context = 3}).train->encoding().storage);
}

TEST_CASE("bare tokens that are wider than u16 need their type") {
  const TempDir dir;
  for (const Ids& tokens :
       {Ids{1, 2, 3, 4, 5, 6, 7, 8, 9}, Ids{300, 150'000, 2, 3, 4, 5, 6, 7, 8}}) {
    const TextOptions options{.context = 8, .token_type = DType::u32, .vocabulary = 150'001};
    CHECK_THAT(refusal("a.bin", packed(tokens, 4)),
               mentions("`TextOptions::token_type = DType::u32`"));
    CHECK(window(open_text(dir.write("a.bin", packed(tokens, 4)), options).train, 0) == tokens);
  }
  const Ids sparse{1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 0, 8, 0};
  CHECK_THAT(refusal("a.bin", packed(sparse, 4)),
             mentions("`TextOptions::token_type = DType::i64`"));
  const fs::path narrow = dir.write("b.bin", packed(sparse, 2));
  CHECK(window(open_text(narrow, {.context = 15, .token_type = DType::u16}).train, 0) == sparse);
  CHECK(window(open_text(narrow, {.context = 15, .like = Encoding{}}).train, 0) == sparse);
}

TEST_CASE("a text or token file that changes while it is read is no bad example") {
  const TempDir dir;
  for (const char* name : {"a.txt", "a.bin"}) {
    const fs::path path = dir.write(name, "abcdefgh");
    const Dataset train = open_text(path, {.context = 2, .vocabulary = 1 << 16}).train;
    fs::resize_file(path, 2);
    try {
      window(train, 0);
      FAIL("the change went unnoticed");
    } catch (const Error& error) {
      CHECK_THAT(error.what(), mentions(name));
      CHECK(dynamic_cast<const InputError*>(&error) == nullptr);
    }
  }
}

TEST_CASE("a text becomes windows at a stride of the context") {
  const TempDir dir;
  const Split bytes = open_text(dir.write("a.TXT", "\xEF\xBB\xBFghij\r\nkl"), {.context = 3});
  CHECK(bytes.validation == nullptr);
  CHECK(bytes.train->fields() ==
        std::vector<Field>{{"input", DType::i32, {3}, 256}, {"label", DType::i32, {3}, 256}});
  REQUIRE(bytes.train->size() == 2);
  CHECK(window(bytes.train, 0) == Ids{'g', 'h', 'i', 'j'});
  CHECK(window(bytes.train, 1) == Ids{'j', '\r', '\n', 'k'});
  CHECK_THROWS_WITH(window(bytes.train, 2), mentions("no example 2"));

  const Dataset pairs = open_text(dir.write("b", "abc ab é"),
                                  {.context = 3, .tokenizer = tiny(), .format = TextFormat::text})
                            .train;
  CHECK(pairs->fields()[1].classes == end_of_text + 1);
  CHECK(window(pairs, 0) == Ids{260, 261, ' ', 262});

  // "abcde", in one stored block.
  const std::string gzipped =
      "\x1F\x8B\x08\0\0\0\0\0\0\3\1\5\0\xFA\xFF"s + "abcde\x65\xD8\x87\x85\5\0\0\0"s;
  CHECK(window(open_text(dir.write("c.txt.gz", gzipped), {.context = 4}).train, 0) ==
        Ids{'a', 'b', 'c', 'd', 'e'});
  CHECK_THAT(refusal("c.txt.gz", gzipped.substr(0, 24)), mentions("cut off"));
  CHECK_THAT(refusal("c.bin", gzipped), mentions("cannot be gzipped"));
}

TEST_CASE("every kind of token file has its last share held out, and no window spans the cut") {
  const TempDir dir;
  Ids tokens(40);
  std::iota(tokens.begin(), tokens.end(), 50'000);
  for (const std::string& file : {packed(tokens, 2), llmc_file(tokens, 2), llmc_file(tokens, 4)}) {
    const auto [train, validation] = open_text(
        dir.write("a.bin", file), {.context = 2, .validation = 0.25, .vocabulary = 50'040});
    CHECK(train->fields()[0].classes == 50'040);
    REQUIRE(train->size() == 14);
    REQUIRE(validation->size() == 4);
    CHECK(window(train, 13) == Ids{50'026, 50'027, 50'028});
    CHECK(window(validation, 0) == Ids{50'030, 50'031, 50'032});
  }
}

TEST_CASE("tokens are read and checked only when they are needed") {
  const TempDir dir;
  const fs::path path = dir.write("a.bin", packed({1, 2, 3, 300, 4}, 2));
  fs::resize_file(path, 10'000'000'000);  // A hole, which takes no room.
  std::ofstream(path, std::ios::app) << packed({7, 8, 9}, 2);
  const Dataset train = open_text(path, {.context = 2}).train;
  CHECK(window(train, train->size() - 1) == Ids{7, 8, 9});
  CHECK(window(train, 0) == Ids{1, 2, 3});
  CHECK_THAT(refusal_of([&] { window(train, 1); }), mentions("a.bin, position 3: the token 300"));

  std::array<std::int32_t, 4> room{};
  const std::int64_t before = test::allocations();
  train->read({0}, std::array<void*, 2>{room.data(), &room[2]});
  const std::int64_t after = test::allocations();
  CHECK(after == before);

  const Dataset wide = open_text(dir.write("b.bin", llmc_file({0, 70'000, -1}, 4)),
                                 {.context = 1, .vocabulary = 70'001})
                           .train;
  CHECK(window(wide, 0) == Ids{0, 70'000});
  CHECK_THAT(refusal_of([&] { window(wide, 1); }), mentions("position 2: the token 4294967295"));
}

TEST_CASE("a text's fingerprint changes with any byte, and not with its name") {
  const TempDir dir;
  for (const Tokenizer& tokenizer : {Tokenizer(), tiny()}) {
    const auto fingerprint = [&](const std::string& name, const std::string& text) {
      return open_text(dir.write(name, text), {2, tokenizer}).train->fingerprint();
    };
    const std::string text(1000, 'x');
    CHECK(fingerprint("a.txt", text) == fingerprint("b.txt", text));
    for (const std::size_t place : {0, 500, 999}) {
      CHECK(fingerprint("a.txt", text) !=
            fingerprint("a.txt", std::string(text).replace(place, 1, "y")));
    }
  }
}

TEST_CASE("a text or token file that cannot be used is refused with the cause") {
  const std::string sound = llmc_file(Ids(9), 2);
  CHECK_THAT(refusal("a.bin", sound.substr(0, 100)), mentions("cut off"));
  CHECK_THAT(refusal("a.bin", sound.substr(0, 1040)), mentions("cut off: its header counts 9"));
  CHECK_THAT(refusal("a.bin", sound + sound), mentions("too long"));
  CHECK_THAT(refusal("a.bin", replaced(sound, "\1\1", "\1\2")), mentions("version 2"));
  CHECK_THAT(refusal("a.bin", "\x01\x34\xD8\x88" + sound.substr(4)), mentions("big-endian"));
  CHECK_THAT(refusal("a.bin", std::string(21, '\0')), mentions("odd length"));
  CHECK_THAT(refusal("a.bin", std::string(100, 'x')), mentions("this is text"));
  CHECK_THAT(refusal("a.bin", "PK\3\4" + sound), mentions("zip archive"));

  CHECK_THAT(refusal("a.txt", ""), mentions("empty"));
  CHECK_THAT(refusal("a.md", "some words"), mentions("`TextOptions::format"));
  CHECK_THAT(refusal("a.txt", "version https://git-lfs.github.com"), mentions("Git LFS"));
  const std::string wide = packed(Ids(20, 'a'), 2);
  for (const std::string& file : {"\xFF\xFE" + wide, "\xFE\xFF" + wide, wide, wide.substr(1)}) {
    CHECK_THAT(refusal("a.txt", file), mentions("text_encoding") && mentions("utf-16"));
  }

  const std::string text(20, 'a');
  CHECK_THAT(refusal("a.txt", "abcd"), mentions("has 4 tokens"));
  CHECK_THAT(refusal("a.txt", text, {.context = 4, .validation = 0.2}), mentions("for validation"));
  CHECK_THAT(refusal("a.txt", text, {.context = 4, .validation = 0.9}), mentions("for training"));
  CHECK_THAT(refusal("a.txt", text, {.context = 10, .validation = 0.5}), mentions("longer text"));
  CHECK_THAT(refusal_of([] { open_text("a.txt", {}); }), mentions("context"));
  CHECK_THAT(refusal_of([] { open_text("a.txt", {.context = 1, .validation = 1}); }),
             mentions("share"));
}

}  // namespace
}  // namespace lockstep::data
