// How bytes become text, for tables and for every other reader.
#include "data/tables/reading.hpp"
#include "io/text.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::data {
namespace {

using namespace std::string_literals;

/// The text's bytes in UTF-16, little-endian and with a mark, as Excel's "Unicode Text" has them.
std::string as_utf16(std::u16string_view text) {
  std::string bytes = "\xFF\xFE";
  for (const char16_t unit : text) {
    bytes += {static_cast<char>(unit & 0xFFU), static_cast<char>(unit >> 8U)};
  }
  return bytes;
}

TEST_CASE("text is decoded the same wherever its pieces are cut") {
  const std::string text = "K\u00F6ln\n\uFEFF5 \u20AC \U0001F600";
  const std::string wide = as_utf16(u"K\u00F6ln\n\uFEFF5 \u20AC \U0001F600");
  for (const auto& [encoding, bytes] : std::vector<std::pair<std::string, std::string>>{
           {"", text}, {"", "\uFEFF" + text}, {"utf-16", wide}, {"UTF-16LE", wide}}) {
    for (const std::size_t piece : {1, 2, 3, 100}) {
      CAPTURE(encoding, piece);
      io::TextDecoder decoder(encoding);
      std::string decoded;
      for (std::size_t at = 0; at < bytes.size(); at += piece) {
        decoder.decode(bytes.substr(at, piece), decoded);
      }
      decoder.finish(decoded);
      CHECK(decoded == text);
    }
  }
  CHECK(io::decode_text(std::string(100'000, '\x80'), "cp1252").size() == 300'000);
}

TEST_CASE("bytes that are no text are refused with their line, and nothing is guessed") {
  CHECK_THROWS_WITH(
      io::decode_text("a\nK\xF6ln", ""),
      mentions("line 2: the text is not UTF-8") && mentions("`OpenOptions::text_encoding`"));
  CHECK_THROWS_WITH(io::decode_text("a\n\n\xE2\x82"),
                    mentions("line 3") && !mentions("`OpenOptions::text_encoding`"));
  CHECK_THROWS_AS(io::decode_text(as_utf16(u"a"), ""), InputError);
  CHECK_THROWS_WITH(io::decode_text("\x81", "cp1252"), mentions("not cp1252"));
  for (const std::string name : {"cp9999", "ascii//IGNORE"}) {
    CHECK_THROWS_WITH(io::decode_text("a", name), mentions(name + "\" is unknown"));
  }
}

TEST_CASE("a text file is read up to its limit") {
  const test::TempDir folder;
  CHECK(io::read_text_file(folder.write("a", "\uFEFFlr = 2"), 9) == "lr = 2");
  CHECK(!io::read_text_file(folder / "a", 8));
  CHECK(!io::read_text_file("/dev/zero", 100'000));
  CHECK(io::read_text_file(folder.write("empty", ""), 0) == "");
  CHECK_THROWS_WITH(io::read_text_file(folder.write("b", "\n\xFF"), 9), mentions("b, line 2"));
  CHECK_THROWS_WITH(io::read_text_file(folder / "none", 9), mentions("No such file"));
  CHECK_THROWS_WITH(io::read_text_file(folder.path(), 9), mentions("cannot read"));
}

TEST_CASE("a table in a named encoding is the table in UTF-8") {
  const test::TempDir folder;
  const Dataset clean = open_table_text("temp \u00B0C,label\n1.5,K\u00F6ln\n2.5,b\n", {});
  for (const auto& [encoding, bytes] : std::vector<std::pair<std::string, std::string>>{
           {"cp1252", "temp \xB0"s + "C,label\n1.5,K\xF6ln\n2.5,b\n"},
           {"utf-16", as_utf16(u"temp \u00B0C,label\n1.5,K\u00F6ln\n2.5,b\n")}}) {
    const std::filesystem::path file = folder.write(encoding + ".csv", bytes);
    CHECK_THROWS_WITH(open(file),
                      mentions(".csv, line 1") && mentions("`OpenOptions::text_encoding`"));
    const Dataset table = open(file, {.text_encoding = encoding, .cache = folder / "cache"});
    CHECK(rows_of(table) == Rows{{-1, 0}, {1, 1}});
    CHECK(table->fingerprint() == clean->fingerprint());
    CHECK_THROWS_WITH(open(file, {.text_encoding = "ebcdic9", .cache = folder / "cache"}),
                      mentions("is unknown"));
  }
}

TEST_CASE("files with byte-order marks can be joined") {
  const std::string part = "\uFEFF\"x\",label\n1,a\n";
  CHECK(rows_of(part + part) == Rows{{1, 0}, {1, 0}});
  CHECK(rows_of("\uFEFF1,0\n\uFEFF2,1\n", {.label_key = "1", .table = unscaled.table}) ==
        Rows{{1, 0}, {2, 1}});
}

TEST_CASE("a last letter that an accent might have followed is kept") {
  CHECK(io::decode_text("AB", "cp1258") == "AB");
  const test::TempDir folder;
  const Dataset table = open(folder.write("t.csv", "x,label\n1,A\n2,AB"),
                             {.text_encoding = "cp1258", .cache = folder / "cache"});
  CHECK(table->encoding().classes == Texts{"A", "AB"});
}

TEST_CASE("a NUL is no text, on whatever line") {
  CHECK_THROWS_WITH(io::decode_text("a\nb\0\n"s), mentions("line 2: it has a NUL"));
  CHECK_THAT(refusal("x,label\n1,a\n2,b\0\n"s),
             mentions("line 3") && mentions("`OpenOptions::text_encoding`"));
}

}  // namespace
}  // namespace lockstep::data
