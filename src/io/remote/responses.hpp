// Parses what a store answers. Nothing here trusts the server.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/range.hpp>

namespace lockstep::io::remote {

/// One version of an object.
struct ObjectInfo {
  /// What tells this version from others.
  enum class Validator : std::uint8_t { none, etag, date };

  std::int64_t size = 0;
  /// A hash of the validator.
  std::uint64_t version = 0;
  Validator validator = Validator::none;
  /// False if the server has been seen to ignore the header Range.
  bool has_ranges = true;
};

struct Response {
  /// 0 if no answer came.
  int status = 0;
  /// By their names in lower case.
  std::map<std::string, std::string, std::less<>> headers;
  /// Why the exchange broke off, if it did.
  std::string failure;
  /// Whether trying again cannot help with that failure, as with a bad certificate.
  bool is_final = false;
  /// Where a redirect leads. It may be signed, so no message shows it.
  std::string location;
  /// The store's word for an error, such as "NoSuchKey".
  std::string code;

  /// Takes the status line or a header. A status line starts the response anew.
  void add_line(std::string_view line);
  /// Empty if there is no such header.
  std::string_view header(std::string_view name) const;
};

/// What a successful response holds of an object.
struct Content {
  ObjectInfo object;
  Range bytes;
};

/// Returns nothing if the headers do not tell which bytes follow, or the object's size.
std::optional<Content> content_of(const Response& response);

struct ListedObject {
  std::string key;
  ObjectInfo info;
};

/// A page of the answer to ListObjectsV2.
struct ListingPage {
  std::vector<ListedObject> objects;
  /// The token for the next page. Empty on the last.
  std::string next;
};

/// Returns nothing if the XML is no listing, or is cut off or damaged.
std::optional<ListingPage> parse_listing(std::string_view xml);

/// Returns the code in an error's XML, if it is one plain word. The rest may repeat a secret.
std::string parse_error_code(std::string_view xml);

}  // namespace lockstep::io::remote
