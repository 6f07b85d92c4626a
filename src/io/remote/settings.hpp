// What the environment and AWS's shared files say about the stores. Nothing else is asked: no
// instance metadata service, and no program that a profile names.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "io/remote/url.hpp"

namespace lockstep::io::remote {

/// Returns a variable's value, or an empty text if it is not set.
using Environment = std::function<std::string(const char* variable)>;
std::string process_environment(const char* variable);

/// A key with its secret and perhaps a session's token, or else a bearer token, or else nothing.
struct Credentials {
  std::string key;
  std::string secret;
  std::string token;
  /// Where they were found, for messages.
  std::string source;

  bool operator==(const Credentials&) const = default;
};

/// How to reach the buckets of S3 or of Cloud Storage.
struct Service {
  /// Another server than the vendor's, without a final slash.
  std::string endpoint;
  std::string region;
  Credentials credentials;
};

/// For Scheme::s3 or Scheme::gs. No InputError shows a secret.
Service find_service(Scheme scheme, const Environment& environment);

/// Returns the HTTP address of an object, or of its bucket if the URL's path is empty.
std::string address_of(const Url& url, const Service& service);

/// The keys of one section of a file such as ~/.aws/credentials. A later value replaces an earlier.
using Profile = std::map<std::string, std::string, std::less<>>;
std::optional<Profile> find_profile(std::string_view text, std::string_view section);

/// For how long a request that keeps failing is tried again.
std::chrono::seconds retry_time(const Environment& environment);
/// The file of trusted certificates, or an empty text for the system's.
std::string certificate_file(const Environment& environment);
/// The bound on the cache's bytes, if the user has set one.
std::optional<std::int64_t> cache_limit(const Environment& environment);

}  // namespace lockstep::io::remote
