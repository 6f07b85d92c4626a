// The URLs that stand for files, and how their secrets are kept out of names.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::io::remote {

enum class Scheme : std::uint8_t { s3, gs, http, https };

struct Url {
  Scheme scheme = Scheme::https;
  /// A bucket, or a host with its port.
  std::string host;
  /// What follows the host's slash. A bucket's key is literal, and a web server's path is encoded.
  std::string path;
  /// The query with its "?", or nothing. It may be a signature, so no message shows it.
  std::string query;

  bool is_in_bucket() const { return scheme == Scheme::s3 || scheme == Scheme::gs; }
};

/// Whether the text starts with one of the four schemes.
bool is_url(std::string_view text);

/// Returns a name for the URL that is safe to print and to save. The query stays in this process,
/// and a hash of it takes the place of a user's name, as in https://query-0123456789ab@host/a.tar.
/// So the name ends as the file's does, and the files beside it share its query. Any other text is
/// returned as it is. It refuses a URL with a password.
std::string hide_query(std::string_view text);

/// Takes a URL, or the name that `hide_query` gave it. The caller adds the name to an InputError.
Url parse_url(std::string_view text);

/// Returns the scheme and the host in lower case, as in "https://example.org:8443".
std::string origin_of(std::string_view url);

/// Encodes all but letters, digits, "-._~" and what is `kept`, as AWS's signatures require.
std::string percent_encode(std::string_view text, std::string_view kept = "");

/// Returns a query without the parameters that sign it, which differ from one day to the next.
std::string without_signature(std::string_view query);

}  // namespace lockstep::io::remote
