#include "io/toml.hpp"

#include <lockstep/core/error.hpp>

#include "support/catch.hpp"

namespace lockstep::io {
namespace {

using test::mentions;

std::string repeated(const std::string& piece, int times) {
  std::string text;
  for (int time = 0; time < times; ++time) text += piece;
  return text;
}

std::string first_text(const std::string& document) {
  return std::get<std::string>(parse_toml(document, "a.toml").items.at(0).value);
}

TEST_CASE("TOML that nests too deeply is refused with its line, however it nests") {
  const std::string key = repeated("a.", 40'000) + "b";
  for (const std::string& line :
       {key + "=1", "[" + key + "]", "[[" + key + "]]", "x = {" + key + " = 1}",
        repeated("\"a\" . ", 40'000) + "b=1", repeated("'='.", 40'000) + "b=1",
        "x = " + repeated("[", 20) + repeated("]", 20),
        "x = " + repeated("{a.a.a.a.a.a.a.a=", 200) + "1" + repeated("}", 200)}) {
    CAPTURE(line.substr(0, 40));
    CHECK_THROWS_WITH(parse_toml("first = 1\n" + line, "a.toml"),
                      mentions("a.toml, line 2: ") && mentions("nested more than 16 deep"));
  }
  CHECK_THROWS_AS(parse_toml("x = " + repeated("[", 10'000), "a.toml"), InputError);
}

TEST_CASE("no string or comment hides a deep key, and their own dots do not count") {
  const std::string dots(100, '.');
  for (const std::string& line : {"x = '" + dots + "\\'", "x = \"\\\"" + dots + "\\\\\"",
                                  "x = \"\"\"\"" + dots + "\"\"\"\"", "x = '''" + dots + "\n'''''",
                                  "x = 1 # it's \"" + dots, std::string("x = ['', \"\", '#']")}) {
    CAPTURE(line);
    CHECK(parse_toml(line + "\ny = 1.5", "a.toml").items.size() == 2);
    CHECK_THROWS_WITH(parse_toml(line + "\n" + repeated("a.", 40'000) + "b=1", "a.toml"),
                      mentions("nested more than 16 deep"));
  }
}

TEST_CASE("TOML has limits on its keys and its items") {
  CHECK_THROWS_WITH(parse_toml(repeated("[[a]]\n", 10'001), "a.toml"), mentions("20,000 keys"));
  CHECK_THROWS_WITH(parse_toml("a = [" + repeated("1,", 250'000) + "1]", "a.toml"),
                    mentions("250,000 items"));
  const std::string word = repeated(std::string(1024, 'a'), 1025);
  for (const std::string& line : {word + " = 1", "a = '" + word + "'"}) {
    CHECK_THROWS_WITH(parse_toml(line, "a.toml"), mentions("a key or a value is 1.0 MiB"));
  }
  CHECK(parse_toml("#" + word + "\na = 1", "a.toml").items.size() == 1);
}

TEST_CASE("any bytes come back from their TOML spelling") {
  CHECK(quote_toml("caf\u00E9 100%") == "\"caf\u00E9 100%\"");
  CHECK(quote_toml("caf\xE9 100%") == R"({ percent_encoded = "caf%E9 100%25" })");
  for (int byte = 1; byte < 256; ++byte) {
    for (const std::string before : {"", "%41\u00E9\"\\", "\xE2\x80", "\xC2"}) {
      const std::string bytes = before + static_cast<char>(byte);
      CHECK(first_text("a = " + quote_toml(bytes)) == bytes);
    }
  }
  CHECK(first_text("a = { percent_encoded = '5%, %zz%4' }") == "5%, %zz%4");
}

}  // namespace
}  // namespace lockstep::io
