#include "io/remote/connection.hpp"

#include <exception>
#include <new>
#include <utility>

#include <curl/curl.h>

#include <lockstep/core/version.hpp>

#include "core/fail.hpp"

namespace lockstep::io::remote {
namespace {

/// The SHA-256 of a request without a body, which S3 wants to be told.
constexpr const char* empty_body_header =
    "x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
constexpr long least_bytes_per_second = 1024;

void check_curl(CURLcode code) {
  if (code != CURLE_OK) fail("libcurl cannot be set up: {}", curl_easy_strerror(code));
}

template <class Value>
void set_option(CURL* handle, CURLoption option, Value value) {
  check_curl(curl_easy_setopt(handle, option, value));
}

class HeaderList {
 public:
  void add(const std::string& line) {
    curl_slist* const first = curl_slist_append(list_.get(), line.c_str());
    if (first == nullptr) throw std::bad_alloc();
    if (!list_) list_.reset(first);
  }
  curl_slist* get() const { return list_.get(); }

 private:
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> list_{nullptr, curl_slist_free_all};
};

/// What libcurl's callbacks work on.
struct Exchange {
  const BodySink& sink;
  const std::atomic<bool>& is_cancelled;
  Response response;
  bool has_enough = false;
  /// An exception waits here, since it cannot pass through libcurl's C code.
  std::exception_ptr thrown;

  template <class Work>
  std::size_t take(std::size_t count, Work work) {
    try {
      work();
      return has_enough ? 0 : count;
    } catch (...) {
      thrown = std::current_exception();
      return 0;
    }
  }

  static std::size_t on_header(char* bytes, std::size_t /*one*/, std::size_t count, void* self) {
    Exchange& it = *static_cast<Exchange*>(self);
    return it.take(count, [&] { it.response.add_line({bytes, count}); });
  }

  static std::size_t on_body(char* bytes, std::size_t /*one*/, std::size_t count, void* self) {
    Exchange& it = *static_cast<Exchange*>(self);
    return it.take(count, [&] { it.has_enough = !it.sink(it.response, {bytes, count}); });
  }

  static int on_progress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Exchange*>(self)->is_cancelled ? 1 : 0;
  }
};

/// libcurl signs the address as it stands, so the caller has encoded it and sorted its query.
void authorize(CURL* handle, const Request& request, HeaderList& headers) {
  const Credentials& credentials = request.credentials;
  if (credentials.key.empty()) {
    if (!credentials.token.empty()) headers.add("Authorization: Bearer " + credentials.token);
    return;
  }
  set_option(handle, CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", request.region).c_str());
  set_option(handle, CURLOPT_USERNAME, credentials.key.c_str());
  set_option(handle, CURLOPT_PASSWORD, credentials.secret.c_str());
  headers.add(empty_body_header);
  if (!credentials.token.empty()) headers.add("x-amz-security-token: " + credentials.token);
}

void describe_failure(CURLcode code, Response& response) {
  // libcurl's longer description may quote the address.
  response.failure = curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    response.failure =
        "the server's certificate cannot be verified. If it comes from an authority of your own, "
        "set CURL_CA_BUNDLE to the file of that one's certificate";
    response.is_final = true;
  }
  if (code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL) response.is_final = true;
}

}  // namespace

void Connection::Cleanup::operator()(void* handle) const {
  curl_easy_cleanup(handle);
}

Connection::Connection(Options options) : options_(std::move(options)) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  check_curl(started);
  handle_.reset(curl_easy_init());
  if (!handle_) throw std::bad_alloc();
}

Response Connection::get(const Request& request, const BodySink& sink) {
  CURL* const handle = handle_.get();
  // This forgets the last request's credentials, and keeps the sockets.
  curl_easy_reset(handle);
  set_option(handle, CURLOPT_URL, request.address.c_str());
  set_option(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  set_option(handle, CURLOPT_PATH_AS_IS, 1L);
  set_option(handle, CURLOPT_USERAGENT, fmt::format("lockstep/{}", version()).c_str());
  set_option(handle, CURLOPT_NOSIGNAL, 1L);
  set_option(handle, CURLOPT_BUFFERSIZE, 256L << 10U);
  set_option(handle, CURLOPT_CONNECTTIMEOUT, static_cast<long>(options_.timeout.count()));
  set_option(handle, CURLOPT_LOW_SPEED_TIME, static_cast<long>(options_.timeout.count()));
  set_option(handle, CURLOPT_LOW_SPEED_LIMIT, least_bytes_per_second);
  set_option(handle, CURLOPT_ACCEPT_ENCODING, request.accepts_gzip ? "gzip" : "identity");
  set_option(handle, CURLOPT_HTTP_CONTENT_DECODING, 0L);
  if (!options_.certificate_file.empty()) {
    set_option(handle, CURLOPT_CAINFO, options_.certificate_file.c_str());
  }
  if (const std::optional<Range>& bytes = request.bytes) {
    set_option(handle, CURLOPT_RANGE, fmt::format("{}-{}", bytes->begin, bytes->end - 1).c_str());
  }
  HeaderList headers;
  authorize(handle, request, headers);
  set_option(handle, CURLOPT_HTTPHEADER, headers.get());

  Exchange exchange{sink, *options_.is_cancelled};
  set_option(handle, CURLOPT_HEADERFUNCTION, Exchange::on_header);
  set_option(handle, CURLOPT_WRITEFUNCTION, Exchange::on_body);
  set_option(handle, CURLOPT_XFERINFOFUNCTION, Exchange::on_progress);
  for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    set_option(handle, data, &exchange);
  }
  set_option(handle, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(handle);
  const char* location = nullptr;
  check_curl(curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &location));
  if (location != nullptr) exchange.response.location = location;
  // Closing a socket later must not call back into this frame.
  curl_easy_reset(handle);

  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  if (code != CURLE_OK && !exchange.has_enough) describe_failure(code, exchange.response);
  return std::move(exchange.response);
}

}  // namespace lockstep::io::remote
