#include "data/files/keys.hpp"

#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::data {

void reject_keys(Key key, std::string_view given, std::string_view noun,
                 std::span<const std::string> names) {
  const std::string_view part = key == Key::input ? "input" : "label";
  if (names.empty()) reject("it has no {}s, and so no {}.", noun, part);
  std::vector<std::string> quoted;
  for (const std::string& name : names) quoted.push_back(fmt::format("\"{:.80}\"", name));
  const std::string list = format_list(quoted, 30);
  if (!given.empty()) {
    reject("it has no {} \"{}\", only {}. Check --{}-key.", noun, given, list, part);
  }
  reject("no one {0} is plainly the {1}: it has {2}. Choose one with --{1}-key.", noun, part, list);
}

}  // namespace lockstep::data
