// The target for object stores. It calls only parsers, and makes no request.

#include <algorithm>
#include <string>

#include "fuzz/targets.hpp"
#include "io/remote/responses.hpp"
#include "io/remote/settings.hpp"
#include "io/remote/url.hpp"
#include "io/remote/words.hpp"

namespace lockstep::fuzz {
namespace {

namespace remote = io::remote;

int take_url(std::string_view text) {
  return takes([&] {
    const remote::Url url = remote::parse_url(text);
    const std::string name = remote::hide_query(text);
    require(url.is_in_bucket() || name.find('?') == name.npos, "a name has no query");
    require(remote::parse_url(name).query == url.query, "a name stands for its query");
    const std::string address = remote::address_of(url, {.endpoint = "http://localhost"});
    require(std::ranges::all_of(address, [](char c) { return c > ' ' && c <= '~'; }),
            "an address is one word");
    require(!url.is_in_bucket() || remote::origin_of(address) == "http://localhost",
            "a key cannot change the server");
    remote::without_signature(url.query);
  });
}

int take_headers(std::string_view text) {
  remote::Response response;
  while (!text.empty()) response.add_line(remote::take_until(text, '\n'));
  const std::optional<remote::Content> content = remote::content_of(response);
  if (!content) return 0;
  const Range bytes = content->bytes;
  require(bytes.begin >= 0 && bytes.size() >= 0 && bytes.end <= content->object.size,
          "a response's bytes lie in its object");
  return 1;
}

int take_settings(std::string_view text) {
  const auto environment = [&](const char*) { return std::string(text); };
  return (remote::find_profile(text, "default") ? 1 : 0) +
         takes([&] { remote::cache_limit(environment); }) +
         takes([&] { remote::retry_time(environment); });
}

}  // namespace

int stores(std::string_view bytes) {
  const std::string code = remote::parse_error_code(bytes);
  require(code.empty() || remote::is_word(code), "an error's code is one word");
  // The process keeps each query that it has seen, so long ones would fill the memory.
  return take_url(bytes.substr(0, 96)) + take_headers(bytes) + take_settings(bytes) +
         (remote::parse_listing(bytes) ? 1 : 0);
}

}  // namespace lockstep::fuzz
