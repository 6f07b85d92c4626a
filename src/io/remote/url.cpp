#include "io/remote/url.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include <fnmatch.h>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "io/remote/words.hpp"

namespace lockstep::io::remote {
namespace {

/// In the order of Scheme.
constexpr std::array<std::string_view, 4> scheme_names{"s3://", "gs://", "http://", "https://"};
constexpr std::string_view query_mark = "query-";
constexpr std::size_t query_digits = 12;

struct UrlParts {
  Scheme scheme;
  /// Such as "https://".
  std::string_view start;
  std::optional<std::string_view> user;
  std::string_view host;
  std::string_view rest;
};

std::optional<UrlParts> split_url(std::string_view text) {
  const auto name = std::ranges::find_if(
      scheme_names, [&](std::string_view start) { return text.starts_with(start); });
  if (name == scheme_names.end()) return std::nullopt;
  text.remove_prefix(name->size());
  const std::size_t end = std::min(text.find_first_of("/?#"), text.size());
  UrlParts parts{static_cast<Scheme>(name - scheme_names.begin()), *name, std::nullopt,
                 text.substr(0, end), text.substr(end)};
  if (const std::size_t at = parts.host.rfind('@'); at != text.npos) {
    parts.user = parts.host.substr(0, at);
    parts.host.remove_prefix(at + 1);
  }
  return parts;
}

bool stands_for_query(std::string_view user) {
  return user.size() == query_mark.size() + query_digits && user.starts_with(query_mark) &&
         user.find_first_not_of("0123456789abcdef", query_mark.size()) == user.npos;
}

/// The queries that this process was given, by the start of their names up to the host's end. So a
/// query can go to no other host than its own.
class HiddenQueries {
 public:
  /// It is never destroyed, since a static data set may outlive any other static.
  static HiddenQueries& of_process() {
    static auto* const queries = new HiddenQueries;
    return *queries;
  }

  std::string add(const UrlParts& parts, std::string_view query) {
    const std::uint64_t hash = hash_bytes(std::as_bytes(std::span(query))) >> 16U;
    std::string name = name_of(parts, fmt::format("{}{:0{}x}", query_mark, hash, query_digits));
    const std::lock_guard lock(mutex_);
    queries_[name] = query;
    return name;
  }

  std::string find(const UrlParts& parts, std::string_view user) const {
    const std::lock_guard lock(mutex_);
    const auto found = queries_.find(name_of(parts, user));
    if (found != queries_.end()) return found->second;
    reject("this URL had a query, which is never saved or printed. Give the whole URL again.");
  }

 private:
  static std::string name_of(const UrlParts& parts, std::string_view user) {
    return fmt::format("{}{}@{}", parts.start, user, parts.host);
  }

  mutable std::mutex mutex_;
  std::map<std::string, std::string> queries_;
};

/// These are the parameters of AWS's, CloudFront's, Google's and Azure's signed URLs.
bool is_of_signature(std::string_view parameter) {
  const std::string name = lower_case(parameter.substr(0, parameter.find('=')));
  return std::ranges::any_of(
      std::array{"x-amz-*", "x-goog-*", "signature", "expires", "awsaccesskeyid", "googleaccessid",
                 "key-pair-id", "policy", "sig", "s[eprtv]", "spr", "sk[estv]", "sk[ot]id"},
      [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
}

}  // namespace

bool is_url(std::string_view text) {
  return split_url(text).has_value();
}

std::string hide_query(std::string_view text) {
  const std::optional<UrlParts> parts = split_url(text);
  if (!parts) return std::string(text);
  const bool is_web = parts->scheme == Scheme::http || parts->scheme == Scheme::https;
  // A secret key may hold a slash, and then the host seems to end within it.
  const bool has_key = !is_web && parts->host.find(':') != text.npos;
  if (has_key || (parts->user && !stands_for_query(*parts->user))) {
    reject(
        "a URL that starts with {} has a user's name or a password in it. Leave them out: keys "
        "come from the environment, and a web server's URL may have a signed query.",
        parts->start);
  }
  const std::size_t query = is_web ? parts->rest.find_first_of("?#") : text.npos;
  if (query == text.npos) return std::string(text);
  return HiddenQueries::of_process()
      .add(*parts, parts->rest.substr(query))
      .append(parts->rest.substr(0, query));
}

Url parse_url(std::string_view text) {
  const std::string name = hide_query(text);
  const std::optional<UrlParts> parts = split_url(name);
  if (!parts) reject("this is no URL that starts with s3://, gs://, http:// or https://.");
  Url url{parts->scheme, std::string(parts->host)};
  if (!parts->rest.empty()) url.path = parts->rest.substr(1);
  const bool has_path = parts->rest.empty() || parts->rest.starts_with('/');
  if (!has_path || !is_word(url.host, url.is_in_bucket() ? "-._" : "-._:[]") ||
      url.host.starts_with('.')) {
    reject("its {} is missing or has a character that none may have. Patterns follow the first /.",
           url.is_in_bucket() ? "bucket" : "host");
  }
  if (parts->user) url.query = HiddenQueries::of_process().find(*parts, *parts->user);
  return url;
}

std::string origin_of(std::string_view url) {
  const std::size_t scheme = url.find("://");
  return scheme == url.npos ? "" : lower_case(url.substr(0, url.find_first_of("/?#", scheme + 3)));
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char letter : text) {
    if (is_word({&letter, 1}, "-._~") || kept.find(letter) != kept.npos) {
      encoded += letter;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
  }
  return encoded;
}

std::string without_signature(std::string_view query) {
  if (query.starts_with('?')) query.remove_prefix(1);
  std::string rest;
  while (!query.empty()) {
    const std::string_view parameter = take_until(query, '&');
    if (!is_of_signature(parameter)) rest.append(parameter).append("&");
  }
  return rest;
}

}  // namespace lockstep::io::remote
