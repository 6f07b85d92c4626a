#include "io/remote/client.hpp"

#include <algorithm>
#include <random>
#include <set>
#include <utility>

#include "core/bounded_wait.hpp"
#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "io/remote/words.hpp"

namespace lockstep::io::remote {
namespace {

using namespace std::chrono_literals;

constexpr int most_redirects = 8;
constexpr std::size_t most_error_bytes = 16U << 10U;
constexpr std::size_t most_page_bytes = 32U << 20U;
/// A response that breaks off after this many bytes shows that the store still works.
constexpr std::int64_t bytes_of_progress = 64 << 10;

bool is_success(const Response& response) {
  return response.status == 200 || response.status == 206;
}

bool is_denial(const Response& response) {
  return response.status == 401 || response.status == 403 || response.code == "ExpiredToken" ||
         response.code == "InvalidToken";
}

bool is_transient(const Response& response) {
  const int status = response.status;
  if (response.is_final) return false;
  return status < 300 || status == 408 || status == 429 || status >= 500 ||
         response.code == "RequestTimeout" || !response.failure.empty();
}

std::string describe_answer(const Response& response) {
  if (!response.failure.empty()) return response.failure;
  return fmt::format("the server answers {}{}", response.status,
                     response.code.empty() ? "" : " (" + response.code + ")");
}

std::string remedy_for_denial(const Url& url, const Credentials& credentials) {
  if (!url.is_in_bucket()) {
    return url.query.empty() ? "Make the file public, or give a signed URL."
                             : "Its signature may have expired. Give a new URL.";
  }
  if (!credentials.source.empty()) {
    return fmt::format(
        "Check the name, and that the credentials from {} have not expired and may list and read "
        "it.",
        credentials.source);
  }
  return url.scheme == Scheme::s3
             ? "No credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
               "put keys in ~/.aws/credentials."
             : "No credentials were found. Set GOOGLE_OAUTH_ACCESS_TOKEN, or GS_ACCESS_KEY_ID and "
               "GS_SECRET_ACCESS_KEY.";
}

[[noreturn]] void reject_answer(const Url& url, const Credentials& credentials,
                                const Response& response) {
  const std::string answer = describe_answer(response);
  if (response.code == "RequestTimeTooSkewed") reject("{}. Set this host's clock.", answer);
  if (response.code == "InvalidObjectState") reject("{}. Restore it from the archive.", answer);
  if (is_denial(response)) {
    reject("access is denied: {}. {}", answer, remedy_for_denial(url, credentials));
  }
  if (response.status == 404 || response.status == 410) {
    reject("there is no such {}: {}. Check the name{}.",
           response.code == "NoSuchBucket" ? "bucket" : "object", answer,
           url.scheme == Scheme::s3 ? ", and AWS_ENDPOINT_URL" : "");
  }
  const bool may_be_elsewhere = url.scheme == Scheme::s3 && response.failure.empty();
  reject("{}.{}", answer, may_be_elsewhere ? " Check AWS_REGION and AWS_ENDPOINT_URL." : "");
}

[[noreturn]] void reject_changed() {
  reject("the object has changed since it was opened. Do not change it during a run.");
}

/// Returns the bytes that a response holds, unless they are another version's.
Range checked_content(const Response& response, const ObjectInfo& object, std::int64_t wanted) {
  const std::optional<Content> content = content_of(response);
  if (!content) reject("the server does not say which bytes it sends. Copy the file to a disk.");
  const ObjectInfo& now = content->object;
  const bool can_compare =
      now.validator == object.validator && now.validator != ObjectInfo::Validator::none;
  if (now.size != object.size || (can_compare && now.version != object.version)) reject_changed();
  if (content->bytes.begin > wanted || content->bytes.end <= wanted) {
    reject("the server sends other bytes than were asked for. Copy the file to a disk.");
  }
  return content->bytes;
}

/// Without a validator nothing shows that cached bytes are current, so no later job may find them.
ObjectInfo with_version(ObjectInfo object) {
  if (object.validator != ObjectInfo::Validator::none) return object;
  std::random_device random;
  object.version = std::uniform_int_distribution<std::uint64_t>()(random);
  return object;
}

}  // namespace

/// Decides what follows each failure of one request: a pause, or an exception.
class Client::Retries {
 public:
  Retries(Client& client, const std::string& name, const Url& url)
      : client_(client), name_(name), url_(url) {}

  void restart() { failures_ = 0; }

  void pause_after(const Response& response) {
    if (!is_transient(response)) {
      reject_answer(url_, client_.service_of(url_).credentials, response);
    }
    const Clock::time_point now = Clock::now();
    if (failures_++ == 0) first_failure_ = now;
    // If no server has ever answered, the cause is more likely a typo than an outage.
    const std::chrono::seconds limit =
        client_.has_had_answer_ ? client_.retry_time_ : std::min(client_.retry_time_, 20s);
    const Clock::time_point deadline = first_failure_ + limit;
    std::unique_lock lock(client_.mutex_);
    if (now >= deadline) {
      client_.outage_ =
          fmt::format("{}: gave up after {} s and {}: {}. Check the URL and the network{}.", name_,
                      limit.count(), plural(failures_, "attempt"), describe_answer(response),
                      limit == client_.retry_time_ ? ", or raise LOCKSTEP_RETRY_SECONDS" : "");
      client_.outage_ends_ = now + 60s;
      throw Error(client_.outage_);
    }
    client_.cancelled_.wait_until(lock, std::min(now + pause_for(response), deadline),
                                  [this] { return client_.is_cancelled_.load(); });
  }

 private:
  /// Exponential backoff, with jitter so that a cluster's ranks do not all come back at once.
  Clock::duration pause_for(const Response& response) const {
    const std::chrono::milliseconds most = 40ms * (1 << std::min(failures_ - 1, 8));
    std::random_device random;
    const std::chrono::milliseconds pause(
        std::uniform_int_distribution(most.count() / 2, most.count())(random));
    const std::chrono::seconds asked(parse_count(response.header("retry-after")).value_or(0));
    return std::max<Clock::duration>(pause, std::min(asked, client_.retry_time_));
  }

  Client& client_;
  const std::string& name_;
  const Url& url_;
  int failures_ = 0;
  Clock::time_point first_failure_;
  const BoundedWait waiting_;
};

Client::Client(Environment environment)
    : environment_(std::move(environment)), retry_time_(remote::retry_time(environment_)) {}

ObjectInfo Client::describe(const std::string& name) {
  const Url url = parse_url(name);
  for (Retries retries(*this, name, url);;) {
    // A URL that is signed for GET does not allow HEAD.
    const Response response = send(url, "", Range{0, 1}, [](const Response& head, auto) {
      return head.header("content-length") == "1";
    });
    // Only an empty object lacks that byte.
    if (response.status == 416) return {};
    if (is_success(response) && response.failure.empty()) {
      if (const auto content = content_of(response)) return with_version(content->object);
      reject("the server does not tell its size. Copy the file to a disk.");
    }
    retries.pause_after(response);
  }
}

std::vector<ListedObject> Client::list(const std::string& prefix) {
  Url bucket = parse_url(prefix);
  if (!bucket.is_in_bucket()) {
    reject(
        "a web server cannot list its files. Name each, or give a range such as "
        "part-{{000..127}}.tar.");
  }
  const std::string start = std::exchange(bucket.path, "");
  std::vector<ListedObject> objects;
  std::set<std::string> tokens;
  std::string token;
  for (Retries retries(*this, prefix, bucket);;) {
    // A signature wants the parameters in this order.
    const std::string query =
        fmt::format("?{}list-type=2{}",
                    token.empty() ? "" : "continuation-token=" + percent_encode(token) + '&',
                    start.empty() ? "" : "&prefix=" + percent_encode(start));
    std::string xml;
    Response response = send(bucket, query, std::nullopt, [&](auto&, std::string_view bytes) {
      return xml.append(bytes).size() <= most_page_bytes;
    });
    std::optional<ListingPage> page = parse_listing(xml);
    if (!page) {
      if (is_success(response) && response.failure.empty()) {
        response.failure = "the server's answer is no listing of a bucket";
        response.is_final = xml.find("<html") != xml.npos;
      }
      retries.pause_after(response);
      continue;
    }
    for (ListedObject& object : page->objects) {
      if (!object.key.starts_with(start)) continue;
      objects.push_back({std::move(object.key), with_version(object.info)});
    }
    token = page->next;
    if (token.empty()) return objects;
    if (!tokens.insert(token).second) reject("the server's listing goes round in a circle.");
    retries.restart();
  }
}

void Client::get(const std::string& name, const ObjectInfo& object, Range bytes,
                 const std::function<void(std::string_view)>& take) try {
  const Url url = parse_url(name);
  for (Retries retries(*this, name, url);;) {
    const std::int64_t asked = bytes.begin;
    // What is still to come of the body. From a server that ignores the range, that is everything.
    std::optional<Range> body;
    Response response = send(url, "", bytes, [&](const Response& head, std::string_view got) {
      if (!body) body = checked_content(head, object, asked);
      const std::int64_t start = body->begin;
      body->begin = std::min(start + std::ssize(got), body->end);
      if (const std::int64_t end = std::min(body->begin, bytes.end); end > bytes.begin) {
        take(got.substr(bytes.begin - start, end - bytes.begin));
        bytes.begin = end;
      }
      // Breaking off costs the connection, so a body that ends here is read to its end.
      return body->empty() ? start < body->end : !bytes.empty();
    });
    if (bytes.empty()) return;
    if (response.status == 416) reject_changed();
    if (is_success(response) && response.failure.empty()) {
      if (!body) checked_content(response, object, asked);
      response.failure = "the server's answer is too short";
    }
    if (bytes.begin - asked >= bytes_of_progress) retries.restart();
    retries.pause_after(response);
  }
} catch (const InputError& error) {
  fail("{}: {}", name, error.what());
}

std::uint64_t Client::key_of(const std::string& name, const ObjectInfo& object) {
  const Url url = parse_url(name);
  Packer all;
  all.put(url.scheme).put(service_of(url).endpoint).put(url.host).put(url.path);
  const std::string bytes =
      all.put(without_signature(url.query)).put(object.size).put(object.version).take();
  return hash_bytes(std::as_bytes(std::span(bytes)));
}

void Client::cancel() {
  const std::lock_guard lock(mutex_);
  is_cancelled_ = true;
  cancelled_.notify_all();
}

Response Client::send(const Url& url, const std::string& query, std::optional<Range> bytes,
                      const BodySink& sink) {
  const auto first_request = [&] {
    const Service service = service_of(url);
    return Request{address_of(url, service) + query, bytes, service.credentials, service.region,
                   url.scheme == Scheme::gs && bytes.has_value()};
  };
  Request request = first_request();
  bool has_left = false;
  for (int hops = 0; hops <= most_redirects; ++hops) {
    Response response = exchange(request, sink);
    if (is_success(response)) return response;
    if (!has_left &&
        (learn_region(url, request, response) || renew_credentials(url, request, response))) {
      request = first_request();
      continue;
    }
    if (response.location.empty()) return response;
    const std::string from = origin_of(request.address);
    const std::string to = origin_of(response.location);
    if (!to.starts_with("https://") && !(to.starts_with("http://") && from.starts_with("http:"))) {
      reject("the server redirects to an address that is not https://, which is not followed.");
    }
    has_left = has_left || to != from;
    if (has_left) request.credentials = {};
    request.address = response.location;
  }
  reject("the server redirects more than {} times. Check the URL.", most_redirects);
}

Response Client::exchange(const Request& request, const BodySink& sink) {
  std::unique_ptr<Connection> connection;
  {
    const std::lock_guard lock(mutex_);
    if (is_cancelled_) fail("the request was cancelled");
    if (Clock::now() < outage_ends_) throw Error(outage_);
    if (!idle_.empty()) {
      connection = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!connection) {
    connection = std::make_unique<Connection>(Connection::Options{
        std::clamp(retry_time_ / 4, 2s, 30s), certificate_file(environment_), &is_cancelled_});
  }
  std::string error;
  Response response = connection->get(request, [&](const Response& head, std::string_view bytes) {
    return is_success(head) ? sink(head, bytes) : error.append(bytes).size() < most_error_bytes;
  });
  response.code = parse_error_code(error);
  if (response.status != 0) has_had_answer_ = true;
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(connection));
  return response;
}

Service Client::service_of(const Url& url) {
  if (!url.is_in_bucket()) return {};
  const std::lock_guard lock(mutex_);
  if (!services_.contains(url.scheme)) {
    services_.emplace(url.scheme, find_service(url.scheme, environment_));
  }
  Service service = services_.at(url.scheme);
  if (url.scheme == Scheme::s3 && regions_.contains(url.host)) service.region = regions_[url.host];
  return service;
}

bool Client::learn_region(const Url& url, const Request& sent, const Response& response) {
  const std::string_view region = response.header("x-amz-bucket-region");
  if (url.scheme != Scheme::s3 || !is_word(region, "-") || region == sent.region) return false;
  const std::lock_guard lock(mutex_);
  regions_[url.host] = region;
  return true;
}

/// A job may outlive a token, whose file another program renews.
bool Client::renew_credentials(const Url& url, const Request& sent, const Response& response) {
  if (!url.is_in_bucket() || !is_denial(response)) return false;
  const Credentials current = find_service(url.scheme, environment_).credentials;
  if (current == sent.credentials) return false;
  const std::lock_guard lock(mutex_);
  services_.at(url.scheme).credentials = current;
  return true;
}

}  // namespace lockstep::io::remote
