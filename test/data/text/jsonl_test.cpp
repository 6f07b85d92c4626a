#include <algorithm>
#include <map>
#include <random>
#include <set>

#include <zlib.h>

#include "../allocations.hpp"
#include "../files/hosts.hpp"
#include "data/sampling/overlap.hpp"
#include "data/text/pieces.hpp"
#include "fixture.hpp"
#include "io/random_file.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using data::Dataset;
using data::TextOptions;

/// One vector for each field.
using Row = std::vector<Ids>;
/// The inputs and the labels of an example, or of a piece of one.
using Sequence = std::pair<Ids, Ids>;

class JsonlFolder : public TempDir {
 public:
  data::Split open(std::string_view lines, TextOptions options,
                   const char* name = "a.jsonl") const {
    options.cache = *this / ".cache";
    return data::open_text(write(name, lines), options);
  }
  std::string refusal(std::string_view lines, const TextOptions& options = {.context = 64}) const {
    return refusal_of([&] { open(lines, options); });
  }
};

std::string pair_line(const std::string& prompt, const std::string& completion) {
  return nlohmann::json{{"prompt", prompt}, {"completion", completion}}.dump() + '\n';
}

std::string text_line(const std::string& text) {
  return nlohmann::json{{"text", text}}.dump() + '\n';
}

std::string numbered_lines(int first, int count) {
  std::string lines;
  for (int i = first; i < first + count; ++i) lines += text_line("example " + std::to_string(i));
  return lines;
}

std::vector<Row> rows_of(const Dataset& dataset) {
  std::vector<Row> rows;
  for (std::int64_t id = 0; id < dataset->size(); ++id) {
    Row& row = rows.emplace_back(dataset->fields().size(), Ids(dataset->fields()[0].shape[0], 7));
    std::vector<void*> to;
    for (Ids& field : row) to.push_back(field.data());
    dataset->read({id}, to);
  }
  return rows;
}

/// Takes the rows apart where their positions start again, and drops the padding.
std::multiset<Sequence> sequences_of(const Dataset& dataset) {
  std::multiset<Sequence> all;
  bool is_sound = true;
  for (const Row& row : rows_of(dataset)) {
    const Ids& labels = row.back();
    const auto used = labels.rend() - std::find_if(labels.rbegin(), labels.rend(),
                                                   [](int label) { return label >= 0; });
    std::vector<Sequence> some;
    for (int at = 0; at < std::ssize(labels); ++at) {
      const int position = row.size() == 3 ? row[1][at] : at < used ? at : 0;
      if (at >= used) {
        is_sound = is_sound && row[0][at] == 0 && position == 0;
        continue;
      }
      if (position == 0) some.emplace_back();
      is_sound = is_sound && position == std::ssize(some.back().first);
      some.back().first.push_back(row[0][at]);
      some.back().second.push_back(labels[at]);
    }
    all.insert(some.begin(), some.end());
  }
  CHECK(is_sound);
  return all;
}

/// The rule of the manual, for one example.
void add_expected(const data::Tokenizer& tokenizer, const std::optional<std::string>& prompt,
                  const std::string& text, int context, std::multiset<Sequence>& to) {
  Ids tokens = tokenizer.leading_tokens();
  for (const int token : tokenizer.encode(prompt.value_or(""))) tokens.push_back(token);
  Ids labels(tokens.size(), -1);
  const bool prompt_fills = std::ssize(tokens) >= context;
  for (const Ids& more : {tokenizer.encode(text), tokenizer.end_tokens()}) {
    for (Ids* const both : {&tokens, &labels}) both->insert(both->end(), more.begin(), more.end());
  }
  int inputs = static_cast<int>(tokens.size()) - 1;
  if (prompt && inputs > context) inputs = prompt_fills ? 0 : context;
  for (int at = 0; at < inputs; at += context) {
    const int end = std::min(at + context, inputs);
    to.emplace(Ids(tokens.begin() + at, tokens.begin() + end),
               Ids(labels.begin() + at + 1, labels.begin() + end + 1));
  }
}

TEST_CASE("an example's labels are its completion and the end token") {
  const data::Tokenizer llama(text_fixtures / "llama3");
  const int a = llama.encode("a").at(0);
  const int b = llama.encode("b").at(0);
  const JsonlFolder dir;
  const std::string lines = text_line("b") + pair_line("a", "b");
  CHECK(rows_of(dir.open(lines, {4, llama}).train) ==
        std::vector<Row>{{{begin_token, b, 0, 0}, {b, end_token, -1, -1}},
                         {{begin_token, a, b, 0}, {-1, b, end_token, -1}}});
  const Dataset packed = dir.open(lines, {.context = 7, .tokenizer = llama, .packs = true}).train;
  CHECK(packed->fields() == std::vector<data::Field>{{"input", DType::i32, {7}, 400},
                                                     {"positions", DType::i32, {7}, 7},
                                                     {"label", DType::i32, {7}, 400}});
  CHECK(rows_of(packed) == std::vector<Row>{{{begin_token, a, b, begin_token, b, 0, 0},
                                             {0, 1, 2, 0, 1, 0, 0},
                                             {-1, b, end_token, b, end_token, -1, -1}}});
  CHECK_THAT(packed->notes().at(0),
             mentions("2 examples with 5 tokens and 4 target tokens, in 1 row of 7, with 28.6%"));

  std::array<std::array<std::int32_t, 7>, 3> room{};
  const std::int64_t before = allocations();
  packed->read({0}, std::array<void*, 3>{room[0].data(), room[1].data(), room[2].data()});
  const std::int64_t after = allocations();
  CHECK(after == before);
}

TEST_CASE("packed or not, the rows hold the sequences that the rule gives") {
  const std::array tokenizers{data::Tokenizer(), data::Tokenizer(text_fixtures / "llama3")};
  const JsonlFolder dir;
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const data::Tokenizer& tokenizer = tokenizers[seed % 2];
    const int context = 1 + static_cast<int>(seed * seed / 8);
    const auto letters = [&] {
      std::string text(random() % (context + 3), ' ');
      for (char& letter : text) letter = "xyzq \n"[random() % 6];
      return text;
    };
    std::string lines;
    std::multiset<Sequence> expected;
    for (int i = 0; i < 150; ++i) {
      const std::optional prompt = i % 3 == 0 ? std::nullopt : std::optional(letters());
      const std::string text = i % 2 == 0 ? letters() : letters() + letters();
      lines += prompt ? pair_line(*prompt, text) : text_line(text);
      add_expected(tokenizer, prompt, text, context, expected);
    }
    for (const bool packs : {false, true}) {
      const Dataset rows =
          dir.open(lines, {.context = context, .tokenizer = tokenizer, .packs = packs}).train;
      CHECK((sequences_of(rows) == expected));
    }
  }
}

TEST_CASE("packing wastes little, and what is too long is counted") {
  const JsonlFolder dir;
  std::mt19937 random(4);
  std::string lines;
  std::int64_t inputs = 0;
  for (int i = 0; i < 2000; ++i) {
    const std::string text(random() % 150, 'x');
    lines += text_line(text);
    inputs += std::ssize(text) + 12;
  }
  CHECK(dir.open(lines, {.context = 256, .packs = true}).train->size() * 256 < inputs * 101 / 100);

  const std::string full(20, 'x');
  const std::vector<std::string> notes =
      dir.open(text_line(full + full) + pair_line(full, "") + pair_line(full.substr(1), ""), {20})
          .train->notes();
  REQUIRE(notes.size() == 4);
  CHECK_THAT(notes[1], mentions("cut 1 long text") && mentions("`TextOptions::context` of 52"));
  CHECK_THAT(notes[2], mentions("cut 1 long completion"));
  CHECK_THAT(notes[3], mentions("left out 1 example whose prompt"));
  CHECK_THAT(dir.refusal(pair_line(full, ""), {20}), mentions("every prompt fills"));
  CHECK_THAT(dir.refusal("\n \n"), mentions("no examples"));
}

TEST_CASE("the least context grows by powers of two, up to the limit") {
  const JsonlFolder dir;
  for (const auto& [letters, context] :
       {std::pair{0, 32}, {20, 32}, {21, 64}, {53, 100}, {500, 100}}) {
    const Dataset rows =
        dir.open(text_line(std::string(letters, 'x')), {.context = 100, .least_context = 20}).train;
    CHECK(rows->fields()[0].shape[0] == context);
  }
}

TEST_CASE("whole examples are held out, with their copies") {
  const JsonlFolder dir;
  const auto split = [&](const std::string& lines, double share, std::uint64_t seed = 0) {
    const auto [train, validation] =
        dir.open(lines, {.context = 64, .validation = share, .packs = true, .seed = seed});
    return std::pair(sequences_of(train), sequences_of(validation));
  };
  const std::string lines = numbered_lines(0, 100);
  CHECK(split(lines, 0.13).second.size() == 13);
  CHECK(split(lines, 0.001).second.size() == 1);
  CHECK(split(lines, 0.999).first.size() == 1);
  CHECK((split(lines, 0.13).second != split(lines, 0.13, 1).second));
  const auto [train, validation] = split(lines + lines + lines, 0.103);
  CHECK(train.size() == 270);
  CHECK(validation.size() == 30);
  for (const Sequence& sequence : validation) CHECK(train.count(sequence) == 0);
  CHECK_THAT(dir.refusal(text_line("a") + text_line("a"), {.context = 64, .validation = 0.5}),
             mentions("only one distinct example"));
}

TEST_CASE("packing does not hide validation examples that training has too") {
  const JsonlFolder dir;
  const TextOptions options{.context = 256, .packs = true};
  const Dataset train = dir.open(numbered_lines(0, 1000), options).train;
  const auto check = [&](int first) {
    data::require_held_out(*train, *dir.open(numbered_lines(first, 100), options, "b.jsonl").train);
  };
  CHECK_NOTHROW(check(1000));
  CHECK_NOTHROW(check(999));
  CHECK_THAT(refusal_of([&] { check(990); }),
             mentions("has 10 in common") && mentions("example 0 is example 990"));
}

TEST_CASE("a bad line is named with its cause") {
  using namespace std::string_literals;
  const JsonlFolder dir;
  const auto nested = [](int depth) {
    return R"({"text": "", "a": )" + std::string(depth, '[') + std::string(depth, ']') + '}';
  };
  const auto of_size = [](std::size_t size) {
    return R"({"text": ""})" + std::string(size - 12, ' ');
  };
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"text": "cut)", "not JSON, at byte"},
           {"{", "one whole object"},
           {R"({"text": "a"}{"text": "b"})", "not JSON"},
           {R"([{"text": "a"}])", "JSON array"},
           {R"("a")", "it is a string, and must be an object"},
           {R"({"question": "a", "answer": "b"})", R"(and has "question" and "answer")"},
           {R"({"prompt": "a", "meta": {"completion": "b"}})", R"(and has "prompt" and "meta")"},
           {R"({"prompt": "a", "completion": 4})", R"("completion" is a number)"},
           {R"({"prompt": "a", "completion": null})", R"("completion" is null)"},
           {R"({"text": ["a"]})", R"("text" is a list)"},
           {R"({"text": "a", "Text": "b"})", "twice"},
           {R"({"messages": []})", "apply_chat_template"},
           {R"({"text": "\ud83d"})", "lone surrogate"},
           {R"({"text": "\ude00"})", "lone surrogate"},
           {"{\"text\": \"\xE9\"}", "not UTF-8, at byte 11"},
           {"{\"text\": \"a\"}\0x"s, "not UTF-8"},
           {nested(64), "nested over 64"},
           {of_size(data::most_line_bytes + 1), "over the limit of 16"},
       }) {
    CHECK_THAT(dir.refusal(text_line("a") + "\r\n" + line + "\n?"),
               mentions("a.jsonl: line 3: ") && mentions(cause));
  }
  CHECK_NOTHROW(dir.open(nested(63) + '\n' + of_size(data::most_line_bytes) + '\n', {64}));
  CHECK_THAT(dir.refusal("?\n\x81", {.context = 4, .text_encoding = "cp1252"}),
             mentions("line 1: "));
  CHECK_THAT(dir.refusal("\n\x81", {.context = 4, .text_encoding = "cp1252"}),
             mentions("line 2: "));
}

TEST_CASE("JSONL as people save it gives the clean result") {
  const JsonlFolder dir;
  const std::string first = pair_line("é", "b");
  const std::string second = text_line("c");
  const auto fingerprint = [&](const data::Paths& paths) {
    CHECK(data::text_format_of(paths) == data::TextFormat::jsonl);
    return data::open_text(paths, {.context = 32, .cache = dir / ".cache"}).train->fingerprint();
  };
  const std::uint64_t clean = fingerprint({dir.write("a.jsonl", first + second)});
  const std::string saved =
      "\xEF\xBB\xBF{\"Prompt\": \"\\u00e9\", \"COMPLETION\": \"b\", \"text\": null}\r\n"
      "\r\n{\"id\": [{\"text\": 1}], \"text\": \"c\", \"prompt\": null}";
  CHECK(fingerprint({dir.write("b.NDJSON", saved)}) == clean);
  CHECK(dir.open("{\"prompt\": \"\xE9\", \"completion\": \"b\"}\n" + second,
                 {.context = 32, .text_encoding = "cp1252"})
            .train->fingerprint() == clean);

  fs::create_directory(dir / "parts");
  dir.write("parts/1.jsonl", first);
  dir.write("parts/2.jsonl", "");
  gzFile gzipped = gzopen((dir / "parts/3.jsonl.gz").c_str(), "w");
  REQUIRE(gzputs(gzipped, second.c_str()) > 0);
  REQUIRE(gzclose(gzipped) == Z_OK);
  CHECK(fingerprint({dir / "parts/*"}) == clean);
  dir.write("parts/dataset_info.json", "{}");
  CHECK(fingerprint({dir / "parts"}) == clean);

  CHECK(fingerprint({dir.write("c.json", second + first)}) != clean);
  CHECK(fingerprint({dir.write("c.json", pair_line("éb", "") + second)}) != clean);
  CHECK(dir.open(first + second, {33}).train->fingerprint() != clean);
  CHECK(dir.open(first + second, {.context = 32, .packs = true}).train->fingerprint() != clean);
  CHECK_THAT(refusal_of([&] {
               fingerprint({dir / "parts", dir / "parts/1.jsonl"});
             }),
             mentions("given twice"));
  CHECK_THAT(refusal_of([&] { fingerprint({dir / "none.jsonl"}); }), mentions("cannot read"));
  dir.write("parts/train.jsonl", first);
  dir.write("parts/test.jsonl", second);
  CHECK_THAT(refusal_of([&] { fingerprint({dir / "parts"}); }),
             mentions("both a training and a test"));
  dir.write("parts/a.png", "");
  CHECK(data::text_format_of({dir / "parts"}) == data::TextFormat::by_extension);
}

/// Lines that fill several pieces, nearly all with a key that is ignored.
std::string padded_lines(int count) {
  std::string lines;
  for (int i = 0; i < count; ++i) {
    const std::string text(i * i % 37, static_cast<char>('a' + i % 26));
    lines +=
        nlohmann::json{{"text", text}, {"other", std::string(data::text_piece_bytes / 20, 'x')}}
            .dump() +
        '\n';
  }
  return lines;
}

TEST_CASE("any ranks and caches give the same rows, and a second start tokenizes nothing") {
  const JsonlFolder dir;
  const std::vector<Row> expected =
      rows_of(dir.open(padded_lines(110), {.context = 64, .packs = true}).train);
  // Each rank's letter names its cache.
  for (const std::string caches : {"aa", "aaa", "aabb", "abc", "abababab"}) {
    CAPTURE(caches);
    const TempDir root;
    const auto start = [&](int context) {
      std::vector<std::vector<Row>> rows(caches.size());
      CHECK(
          run_ranks(std::vector<std::string>(caches.size(), "host"), [&](const data::Peers& peers) {
            const TextOptions options{.context = context,
                                      .packs = true,
                                      .peers = peers,
                                      .cache = root / caches.substr(peers.rank, 1)};
            rows[peers.rank] = rows_of(data::open_text(dir / "a.jsonl", options).train);
          }).empty());
      return rows;
    };
    CHECK((start(64) == std::vector(caches.size(), expected)));
    const std::set<fs::path> copies = copies_in(root.path());
    REQUIRE(copies.size() == std::set(caches.begin(), caches.end()).size());
    // To tokenize, a rank would have to make a file in the folder.
    const auto folder_stamp = [&] { return io::stamp_of(copies.begin()->parent_path()); };
    const std::optional<io::FileStamp> before = folder_stamp();
    start(32);
    CHECK((folder_stamp() == before));
    fs::remove(*copies.rbegin());
    CHECK((start(64) == std::vector(caches.size(), expected)));
  }
}

TEST_CASE("all ranks report the earliest bad line, and files that differ") {
  const JsonlFolder dir;
  const auto refusal = [&](int ranks, const std::function<fs::path(int)>& path_of) {
    return run_ranks(std::vector<std::string>(ranks, "host"), [&](const data::Peers& peers) {
      data::open_text(path_of(peers.rank),
                      {.context = 64, .peers = peers, .cache = dir / ".cache"});
    });
  };
  const fs::path bad = dir.write(
      "bad.jsonl", padded_lines(55) + "?\n" + padded_lines(6) + "[\n" + padded_lines(20) + "{\n");
  for (const int ranks : {1, 2, 3, 5}) {
    CHECK_THAT(refusal(ranks, [&](int) -> const fs::path& { return bad; }), mentions("line 56: "));
  }
  CHECK(copies_in(dir / ".cache").empty());
  const std::array paths{dir.write("0.jsonl", text_line("a")),
                         dir.write("1.jsonl", text_line("b"))};
  CHECK_THAT(refusal(2, [&](int rank) { return paths[rank]; }), mentions("differ between rank 0"));
  CHECK_THAT(refusal(2, [&](int rank) { return rank == 0 ? paths[0] : dir / "no.jsonl"; }),
             mentions("cannot read"));
}

TEST_CASE("the cache follows the file and the tokenizer, and damage to it is named") {
  const JsonlFolder dir;
  dir.open(text_line("a"), {16});
  CHECK(rows_of(dir.open(text_line("b"), {16}).train).at(0)[0][0] == 'b');
  REQUIRE(copies_in(dir / ".cache").size() == 1);
  const fs::path copy = *copies_in(dir / ".cache").begin();
  CHECK(rows_of(dir.open(text_line("b"), {16, data::Tokenizer(text_fixtures / "llama3")}).train)
            .at(0)[0][0] == begin_token);
  fs::resize_file(copy, fs::file_size(copy) - 4);
  CHECK_THROWS_WITH(dir.open(text_line("b"), {16}), mentions("damaged. Remove the file"));
}

}  // namespace
}  // namespace lockstep::test
