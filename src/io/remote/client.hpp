// The three requests that reading from a store takes, with their retries and redirects.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/remote/connection.hpp"

namespace lockstep::io::remote {

/// How many requests a process has under way at most. A store is slow to answer each, but answers
/// many at once.
constexpr int most_requests = 32;

/// Several threads may use it at once. It takes URLs by the names that `hide_query` gave them.
///
/// A refusal, such as 403 or 404, is an InputError to which the caller adds the name. Any other
/// failure is tried again. If that does not help in time, the request throws an Error with the
/// name, and for a while so do all others, so that a job does not wait anew for each example.
class Client {
 public:
  explicit Client(Environment environment);

  ObjectInfo describe(const std::string& name);
  /// Returns the objects whose keys start as the URL's does, from every page.
  std::vector<ListedObject> list(const std::string& prefix);
  /// Gives `take` exactly these bytes of this version of the object, in order. Here a refusal is an
  /// Error with the name too, since it must not be skipped as a bad example.
  void get(const std::string& name, const ObjectInfo& object, Range bytes,
           const std::function<void(std::string_view)>& take);

  /// Returns a hash that stands for these bytes in the cache, whatever signs the URL.
  std::uint64_t key_of(const std::string& name, const ObjectInfo& object);
  std::chrono::seconds retry_time() const { return retry_time_; }
  /// Says that a server has answered another rank, so that the URLs are known to be right.
  void note_answer() { has_had_answer_ = true; }
  /// Makes all requests throw, now and later.
  void cancel();

 private:
  using Clock = std::chrono::steady_clock;
  class Retries;

  /// Tries once, and follows redirects. `sink` gets only the body of a success.
  Response send(const Url& url, const std::string& query, std::optional<Range> bytes,
                const BodySink& sink);
  Response exchange(const Request& request, const BodySink& sink);
  Service service_of(const Url& url);
  /// These two return whether they have learnt something with which the request may succeed.
  bool learn_region(const Url& url, const Request& sent, const Response& response);
  bool renew_credentials(const Url& url, const Request& sent, const Response& response);

  const Environment environment_;
  const std::chrono::seconds retry_time_;
  std::atomic<bool> is_cancelled_ = false;
  std::atomic<bool> has_had_answer_ = false;

  std::mutex mutex_;
  std::condition_variable cancelled_;
  std::vector<std::unique_ptr<Connection>> idle_;
  std::map<Scheme, Service> services_;
  /// By bucket, where S3 has said that it lies.
  std::map<std::string, std::string> regions_;
  /// The error of the last request that ran out of time, and until when others repeat it.
  std::string outage_;
  Clock::time_point outage_ends_;
};

}  // namespace lockstep::io::remote
