// The library's messages name C++ options, and train_app prints its flags in their place.
#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "app/options.hpp"
#include "core/text.hpp"
#include "io/text.hpp"
#include "support/catch.hpp"

namespace lockstep::app {
namespace {

TEST_CASE("an option of the library is printed as train_app's flag") {
  for (const auto& [theirs, ours] : std::vector<std::pair<std::string, std::string>>{
           {"Give `FitOptions::skip_bad = 5` or more.", "Give --skip-bad 5 or more."},
           {"`LoopOptions::epochs` or `LoopOptions::steps`", "--epochs or --steps"},
           {"`StrategyOptions::device = DeviceKind::cpu`", "--device cpu"},
           {"`TrainerOptions::update = UpdateMode::automatic`", "--update auto"},
           {"`OpenOptions::layout = ChannelLayout::channels_last`", "--layout channels-last"},
           {"`TrainerOptions::exact = true`", "--exact"},
           {"`FitOptions::shuffle = false`", "--no-shuffle"},
           {"`OpenOptions::pixels = true`", "--scale pixels"},
           {"`CheckpointOptions::steps = 10`", "--checkpoint-every 10"},
           {R"(`TableOptions::drop_columns = {"id", "age"}`)", "--drop-columns id,age"},
           {R"(`TableOptions::drop_columns = {"id", "a b"}`)", "--drop-columns 'id,a b'"},
           {"`OpenOptions::input_shape = {1, 28, 28}`", "--input-shape 1,28,28"},
           {R"x(`OpenOptions::transforms = Transforms("resize:8x8")`)x", "--augment resize:8x8"},
           {R"(`checkpoint = "last"`)", "--checkpoint last"},
           {"`request_stop`, `run_on_threads`", "`train_app stop`, --replicas"},
           {"a ` alone, and `Monitor::patience`", "a ` alone, and --patience"}}) {
    CHECK(with_flag_names(theirs) == ours);
  }
}

TEST_CASE("a text in a message becomes one word for the shell") {
  for (const std::string text : {"plain", "", "a b", "it's", "a`b", "\"q\" \\", "{x}", "tab\t\n",
                                 "größe", "no\u00A0break", "zero\u200Bwidth", "caf\xE9.csv"}) {
    CHECK(with_flag_names(fmt::format("`FitOptions::out = {:?}`.", text)) ==
          "--out " + shell_quote(text) + ".");
  }
}

TEST_CASE("whatever else stands in backticks is printed as it is") {
  for (const std::string text :
       {"", "`", "``", "`fit`", "`Strategy::threads`", "`FitOptions::callbacks = 1`",
        "`FitOptions::out", "`FitOptions::out = \"a`", "`FitOptions::out = \"`\\"}) {
    CHECK(with_flag_names(text) == text);
  }
  CHECK(with_flag_names(R"(`FitOptions::out = "\ud800\UFFFFFFFF\xzz"`)") ==
        "--out " + shell_quote("???"));
}

/// Returns the paths and texts of the C++ files in some folders of the project.
std::vector<std::pair<std::string, std::string>> read_sources(
    const std::vector<std::string>& folders) {
  const std::filesystem::path root = SOURCE_ROOT;
  std::vector<std::pair<std::string, std::string>> sources;
  for (const std::string& folder : folders) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root / folder)) {
      const std::filesystem::path& path = entry.path();
      const std::string extension = path.extension();
      if (!extension.ends_with("pp") && !extension.starts_with(".cu")) continue;
      sources.emplace_back(path.lexically_relative(root),
                           io::read_text_file(path, 1 << 20).value());
    }
  }
  return sources;
}

constexpr std::string_view identifier_letters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

/// Returns each `Struct::member` or `Struct::member = value` in backticks outside the comments of a
/// source. C++ has no other place for a backtick than a literal.
std::vector<std::string> names_in_literals(const std::string& source) {
  const std::string letters = std::string(identifier_letters) + ':';
  std::vector<std::string> names;
  for (std::size_t at = 0; (at = source.find('`', at)) != std::string::npos;) {
    const std::size_t line = source.rfind('\n', at++) + 1;
    const std::string name = source.substr(at, source.find_first_not_of(letters, at) - at);
    const bool in_comment = source.substr(line, at - line).find("// ") != std::string::npos;
    // A name that ends with the colons gets its member from a placeholder.
    if (in_comment || name.find("::") == std::string::npos || name.ends_with("::")) continue;
    // A value counts only if it is written out, with no placeholder and no break in the literal.
    const std::size_t end = source.find_first_of("`{\"", at);
    names.push_back(source.at(end) == '`' ? source.substr(at, end - at) : name);
  }
  return names;
}

/// Whether a header defines the struct or class `owner`, with `member` as a word in its body.
bool declares(const std::string& header, const std::string& owner, const std::string& member) {
  std::size_t at = std::min(header.find(' ' + owner + " {\n"), header.find(' ' + owner + " :"));
  const std::size_t end = header.find("\n};", at);
  while ((at = header.find(' ' + member, at)) < end) {
    at += 1 + member.size();
    if (identifier_letters.find(header[at]) == std::string_view::npos) return true;
  }
  return false;
}

TEST_CASE("every option that a message of the library names is public, and has a flag") {
  // These take a function or a recorded value, which no command line can give.
  const std::set<std::string> only_in_cpp{"Custom::name", "Custom::rule", "Parameter::state",
                                          "RecurrentOptions::cell", "Schedule::multiplier"};
  const auto headers = read_sources({"include"});
  for (const auto& [path, source] : read_sources({"src", "collectives", "data", "models"})) {
    if (path.starts_with("src/app/")) continue;
    for (const std::string& name : names_in_literals(source)) {
      INFO(path << " names " << name);
      const std::string owner = name.substr(0, name.find("::"));
      const std::string member = name.substr(0, name.find(' ')).substr(owner.size() + 2);
      CHECK(std::ranges::any_of(
          headers, [&](const auto& header) { return declares(header.second, owner, member); }));
      if (only_in_cpp.contains(name)) continue;
      CHECK_THAT(with_flag_names('`' + name + '`'), !test::mentions(name));
    }
  }
}

TEST_CASE("no message of the library names a flag of train_app") {
  for (const auto& [path, source] : read_sources({"src", "collectives", "data", "models"})) {
    // The migration reads the keys that release 0.1.0 stored.
    if (path.starts_with("src/app/") || path == "src/checkpoint/migration.cpp") continue;
    for (std::size_t at = 0; (at = source.find("--", at)) != std::string::npos; at += 2) {
      const std::size_t end = source.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-", at);
      const std::string word = source.substr(at + 2, end - at - 2);
      const std::size_t line = source.rfind('\n', at) + 1;
      // Without a quote before it on its line, it is a decrement or in a comment.
      if (source.find('"', line) > at) continue;
      INFO(path << " names --" << word);
      CHECK(find_option(word) == nullptr);
    }
  }
}

}  // namespace
}  // namespace lockstep::app
