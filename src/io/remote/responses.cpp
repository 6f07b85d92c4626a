// The stores write a small part of XML: elements with text, and attributes only on the root.
#include "io/remote/responses.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <utf8proc.h>

#include "core/hash.hpp"
#include "io/remote/words.hpp"

namespace lockstep::io::remote {
namespace {

/// A listing quotes an ETag or not, and a proxy may have made it weak.
std::uint64_t hash_of_validator(std::string_view text) {
  if (text.starts_with("W/")) text.remove_prefix(2);
  if (text.size() >= 2 && text.starts_with('"') && text.ends_with('"')) {
    text = text.substr(1, text.size() - 2);
  }
  return hash_bytes(std::as_bytes(std::span(text)));
}

/// Removes everything up to the end of the next <name> element, and returns what lay in it.
std::optional<std::string_view> take_element(std::string_view& xml, const std::string& name) {
  const std::string opening = '<' + name + '>';
  const std::string closing = "</" + name + '>';
  const std::size_t begin = xml.find(opening);
  const std::size_t end = xml.find(closing, begin);
  if (end == xml.npos) return std::nullopt;
  const std::string_view inside = xml.substr(0, end).substr(begin + opening.size());
  xml.remove_prefix(end + closing.size());
  return inside;
}

void append_utf8(std::int32_t code, std::string& to) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  to.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

/// Returns the character of a reference such as "amp" or "#x0D".
std::optional<std::int64_t> character_of(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, char>, 5> named{
      {{"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}}};
  for (const auto& [word, letter] : named) {
    if (name == word) return letter;
  }
  if (name.starts_with("#x")) return parse_count(name.substr(2), 16);
  return name.starts_with('#') ? parse_count(name.substr(1)) : std::nullopt;
}

/// Returns the text of the first <name> element, or nothing if there is none or it is damaged.
std::optional<std::string> text_of(std::string_view xml, const std::string& name) {
  std::optional<std::string_view> rest = take_element(xml, name);
  if (!rest || rest->find_first_of(std::string_view("<\0", 2)) != xml.npos) return std::nullopt;
  std::string text;
  while (rest->find('&') != xml.npos) {
    text += take_until(*rest, '&');
    if (rest->find(';') == xml.npos) return std::nullopt;
    const std::optional<std::int64_t> code = character_of(take_until(*rest, ';'));
    if (!code || *code == 0 || *code > 0x10FFFF) return std::nullopt;
    append_utf8(static_cast<std::int32_t>(*code), text);
  }
  return text.append(*rest);
}

std::optional<ListedObject> parse_object(std::string_view xml) {
  std::optional<std::string> key = text_of(xml, "Key");
  const std::optional<std::int64_t> size = parse_count(text_of(xml, "Size").value_or(""));
  if (!key || !size) return std::nullopt;
  ListedObject object{std::move(*key), {*size}};
  if (const std::string etag = text_of(xml, "ETag").value_or(""); !etag.empty()) {
    object.info.version = hash_of_validator(etag);
    object.info.validator = ObjectInfo::Validator::etag;
  }
  return object;
}

/// Parses "bytes 0-99/1000".
std::optional<Content> parse_content_range(std::string_view text) {
  if (lower_case(take_until(text, ' ')) != "bytes") return std::nullopt;
  const std::optional<std::int64_t> first = parse_count(take_until(text, '-'));
  const std::optional<std::int64_t> last = parse_count(take_until(text, '/'));
  const std::optional<std::int64_t> size = parse_count(text);
  if (!first || !last || !size || *first > *last || *last >= *size) return std::nullopt;
  return Content{{*size}, {*first, *last + 1}};
}

}  // namespace

void Response::add_line(std::string_view line) {
  if (line.starts_with("HTTP/")) {
    take_until(line, ' ');
    status = static_cast<int>(parse_count(line.substr(0, 3)).value_or(0));
    headers.clear();
  } else if (line.find(':') != line.npos) {
    const std::string name = lower_case(take_until(line, ':'));
    headers[name] = stripped(line);
  }
}

std::string_view Response::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::optional<Content> content_of(const Response& response) {
  std::optional<Content> content;
  const std::optional<std::int64_t> length = parse_count(response.header("content-length"));
  // Some servers send the range that was asked for with the status 200.
  if (response.status == 206 || response.headers.contains("content-range")) {
    content = parse_content_range(response.header("content-range"));
  } else if (length) {
    content = {{.size = *length, .has_ranges = false}, {0, *length}};
  }
  if (!content || (length && *length != content->bytes.size())) return std::nullopt;
  for (const auto& [name, validator] : {std::pair{"last-modified", ObjectInfo::Validator::date},
                                        {"etag", ObjectInfo::Validator::etag}}) {
    if (response.header(name).empty()) continue;
    content->object.version = hash_of_validator(response.header(name));
    content->object.validator = validator;
  }
  return content;
}

std::optional<ListingPage> parse_listing(std::string_view xml) {
  const std::optional<std::string> is_truncated = text_of(xml, "IsTruncated");
  if (!stripped(xml).ends_with("</ListBucketResult>") ||
      (is_truncated != "true" && is_truncated != "false")) {
    return std::nullopt;
  }
  ListingPage page;
  if (is_truncated == "true") {
    page.next = text_of(xml, "NextContinuationToken").value_or("");
    if (page.next.empty()) return std::nullopt;
  }
  while (const std::optional<std::string_view> entry = take_element(xml, "Contents")) {
    std::optional<ListedObject> object = parse_object(*entry);
    // An entry that is not closed would swallow the next, and an object would be lost.
    if (!object || entry->find("<Contents") != xml.npos) return std::nullopt;
    page.objects.push_back(std::move(*object));
  }
  if (xml.find("<Contents") != xml.npos) return std::nullopt;
  return page;
}

std::string parse_error_code(std::string_view xml) {
  const std::string code = text_of(xml, "Code").value_or("");
  return is_word(code) && code.size() <= 40 ? code : "";
}

}  // namespace lockstep::io::remote
