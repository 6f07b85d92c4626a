#include "io/remote/settings.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "io/remote/words.hpp"
#include "io/text.hpp"

namespace lockstep::io::remote {
namespace {

std::string first_set(const Environment& environment, std::initializer_list<const char*> names) {
  for (const char* const name : names) {
    if (std::string value = environment(name); !value.empty()) return value;
  }
  return "";
}

std::string read_settings_file(const std::string& path) {
  constexpr std::size_t most_bytes = 4U << 20U;
  std::optional<std::string> text = is_url(path) ? std::nullopt : read_text_file(path, most_bytes);
  if (!text) reject("{} must be a small file on this host.", hide_query(path));
  return std::move(*text);
}

/// Returns the file that `variable` names, or else ~/.aws/`name`.
std::string settings_path(const Environment& environment, const char* variable,
                          std::string_view name) {
  std::string path = environment(variable);
  if (path.empty()) path = fmt::format("~/.aws/{}", name);
  if (path.starts_with("~/")) path.replace(0, 1, environment("HOME"));
  return path;
}

std::optional<Profile> read_profile(const std::string& path, std::string_view section) {
  if (std::error_code unreachable; !std::filesystem::exists(path, unreachable)) return std::nullopt;
  return find_profile(read_settings_file(path), section);
}

/// The credentials file wins over the config file, as it does for AWS's own tools.
Profile chosen_profile(const Environment& environment, const std::string& name) {
  const std::string config_file = settings_path(environment, "AWS_CONFIG_FILE", "config");
  const std::string keys_file =
      settings_path(environment, "AWS_SHARED_CREDENTIALS_FILE", "credentials");
  const std::optional<Profile> config =
      read_profile(config_file, name == "default" ? name : "profile " + name);
  std::optional<Profile> keys = read_profile(keys_file, name);
  if (!config && !keys && name != "default") {
    reject("AWS_PROFILE is {:.100}, and neither {} nor {} has it.", name, hide_query(keys_file),
           hide_query(config_file));
  }
  Profile all = std::move(keys).value_or(Profile());
  if (config) all.insert(config->begin(), config->end());
  return all;
}

Credentials checked(Credentials found) {
  if (found.key.empty() != found.secret.empty()) {
    reject("{} has a key or its secret, but not both. Give the other too.", found.source);
  }
  // A line end would start another header.
  const auto is_odd = [](char letter) { return letter <= ' ' || letter > '~'; };
  if (std::ranges::any_of(found.key + found.secret + found.token, is_odd)) {
    reject("a key or token from {} has a space or a line end in it. Copy it again.", found.source);
  }
  return found;
}

std::string checked_endpoint(std::string endpoint, std::string_view variable) {
  if (endpoint.empty()) return endpoint;
  if ((!endpoint.starts_with("http://") && !endpoint.starts_with("https://")) ||
      !is_word(endpoint, "-._~:/[]")) {
    reject("{} must be a server's URL without a query or a password, such as https://host:9000.",
           variable);
  }
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return endpoint;
}

Service find_s3(const Environment& environment) {
  std::string name = environment("AWS_PROFILE");
  if (name.empty()) name = "default";
  Profile profile = chosen_profile(environment, name);
  Service service{
      first_set(environment, {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
      first_set(environment, {"AWS_REGION", "AWS_DEFAULT_REGION"}),
      {environment("AWS_ACCESS_KEY_ID"), environment("AWS_SECRET_ACCESS_KEY"),
       environment("AWS_SESSION_TOKEN"), "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"}};
  Credentials& found = service.credentials;
  if (found.key.empty() && found.secret.empty()) {
    found = {profile["aws_access_key_id"], profile["aws_secret_access_key"],
             profile["aws_session_token"], fmt::format("the profile {:.100}", name)};
  }
  found = found.key.empty() && found.secret.empty() ? Credentials() : checked(found);
  if (service.endpoint.empty()) service.endpoint = profile["endpoint_url"];
  service.endpoint = checked_endpoint(service.endpoint, "AWS_ENDPOINT_URL");
  if (service.region.empty()) service.region = profile["region"];
  if (service.region.empty()) service.region = "us-east-1";
  if (!is_word(service.region, "-_")) {
    reject("AWS_REGION, or else the profile's region, must be a region such as eu-west-1.");
  }
  return service;
}

Credentials find_google_credentials(const Environment& environment) {
  for (const char* const variable : {"GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"}) {
    const std::string token = environment(variable);
    if (!token.empty()) return checked({.token = token, .source = variable});
  }
  constexpr const char* file_variable = "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE";
  if (const std::string file = environment(file_variable); !file.empty()) {
    return checked(
        {.token = std::string(stripped(read_settings_file(file))), .source = file_variable});
  }
  const Credentials keys{environment("GS_ACCESS_KEY_ID"), environment("GS_SECRET_ACCESS_KEY"), "",
                         "GS_ACCESS_KEY_ID and GS_SECRET_ACCESS_KEY"};
  return keys.key.empty() && keys.secret.empty() ? Credentials() : checked(keys);
}

Service find_google(const Environment& environment) {
  std::string endpoint = environment("STORAGE_EMULATOR_HOST");
  if (!endpoint.empty() && endpoint.find("://") == endpoint.npos) endpoint.insert(0, "http://");
  return {checked_endpoint(endpoint, "STORAGE_EMULATOR_HOST"), "auto",
          find_google_credentials(environment)};
}

std::string address_of_bucket(const Url& url, const Service& service) {
  if (!service.endpoint.empty()) return service.endpoint + '/' + url.host;
  if (url.scheme == Scheme::gs) return "https://storage.googleapis.com/" + url.host;
  const std::string server = fmt::format("s3.{}.amazonaws.com{}", service.region,
                                         service.region.starts_with("cn-") ? ".cn" : "");
  // AWS's certificates cover no bucket with a dot, and old buckets may be no names of hosts.
  const bool names_host = is_word(url.host, "-") && url.host == lower_case(url.host);
  return names_host ? fmt::format("https://{}.{}", url.host, server)
                    : fmt::format("https://{}/{}", server, url.host);
}

}  // namespace

std::string process_environment(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? value : "";
}

Service find_service(Scheme scheme, const Environment& environment) {
  return scheme == Scheme::s3 ? find_s3(environment) : find_google(environment);
}

std::string address_of(const Url& url, const Service& service) {
  if (url.is_in_bucket()) {
    return address_of_bucket(url, service) + '/' + percent_encode(url.path, "/");
  }
  // What a user has encoded stays as it is, since a signature may cover it.
  constexpr std::string_view reserved = "%/:@!$&'()*+,;=[]?#";
  return fmt::format("{}://{}/{}", url.scheme == Scheme::http ? "http" : "https", url.host,
                     percent_encode(url.path + url.query, reserved));
}

std::optional<Profile> find_profile(std::string_view text, std::string_view section) {
  std::optional<Profile> found;
  bool is_inside = false;
  // The keys that are indented below one without a value belong to that one, as after "s3 =".
  std::optional<std::size_t> parent_indent;
  const char line_end = text.find('\n') == text.npos ? '\r' : '\n';
  while (!text.empty()) {
    const std::string_view whole = take_until(text, line_end);
    std::string_view line = stripped(whole);
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    const std::size_t indent = whole.find_first_not_of(" \t");
    if (parent_indent && indent > *parent_indent) continue;
    parent_indent.reset();
    if (line.starts_with('[')) {
      is_inside = stripped(take_until(line, ']').substr(1)) == section;
      if (is_inside && !found) found.emplace();
      continue;
    }
    const std::string key = lower_case(stripped(take_until(line, '=')));
    std::string_view value = stripped(line.substr(0, line.find(" #")));
    // People quote values as they would in a shell. No key or region has a quote of its own.
    if (value.size() > 2 && value.front() == value.back() &&
        (value[0] == '"' || value[0] == '\'')) {
      value = value.substr(1, value.size() - 2);
    }
    if (value.empty()) parent_indent = indent;
    if (is_inside && found) (*found)[key] = value;
  }
  return found;
}

std::chrono::seconds retry_time(const Environment& environment) {
  constexpr std::int64_t day = std::int64_t{24} * 60 * 60;
  const std::string text = environment("LOCKSTEP_RETRY_SECONDS");
  const std::optional<std::int64_t> seconds = text.empty() ? 300 : parse_count(text);
  if (!seconds || *seconds > day) {
    reject("LOCKSTEP_RETRY_SECONDS must be a whole number from 0 to {}, not {:.50}.", day, text);
  }
  return std::chrono::seconds(*seconds);
}

std::string certificate_file(const Environment& environment) {
  return first_set(environment, {"AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
}

std::optional<std::int64_t> cache_limit(const Environment& environment) {
  const std::string text = environment("LOCKSTEP_CACHE_SIZE");
  if (text.empty()) return std::nullopt;
  const std::size_t unit = std::string_view("kmgt").find(lower_case(text).back());
  const std::size_t shift = unit == text.npos ? 0 : 10 * (unit + 1);
  const std::optional<std::int64_t> count =
      parse_count(std::string_view(text).substr(0, text.size() - (shift > 0 ? 1 : 0)));
  if (!count || *count > std::int64_t{1} << (60 - shift)) {
    reject("LOCKSTEP_CACHE_SIZE must be a size such as 500M, 200G or 0, not {:.50}.", text);
  }
  return *count << shift;
}

}  // namespace lockstep::io::remote
