// One HTTP exchange at a time, through libcurl.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/core/range.hpp>

#include "io/remote/responses.hpp"
#include "io/remote/settings.hpp"

namespace lockstep::io::remote {

struct Request {
  std::string address;
  std::optional<Range> bytes;
  Credentials credentials;
  /// The region that a key signs for.
  std::string region;
  /// Takes an object that is stored gzipped as it is. Cloud Storage would otherwise unpack it, and
  /// ignore the range.
  bool accepts_gzip = false;
};

/// Gets the next bytes of a body, and returns whether it wants more.
using BodySink = std::function<bool(const Response& response, std::string_view bytes)>;

/// Keeps its sockets open from one request to the next. It follows no redirect, verifies every
/// certificate, and speaks only HTTP and HTTPS.
class Connection {
 public:
  struct Options {
    /// How long a server may take to connect, or send next to nothing.
    std::chrono::seconds timeout;
    std::string certificate_file;
    /// Once this is set, an exchange ends within a second.
    const std::atomic<bool>* is_cancelled;
  };

  explicit Connection(Options options);

  /// A failure of the network is part of the response. What `sink` throws is passed on.
  Response get(const Request& request, const BodySink& sink);

 private:
  struct Cleanup {
    void operator()(void* handle) const;
  };

  Options options_;
  std::unique_ptr<void, Cleanup> handle_;
};

}  // namespace lockstep::io::remote
