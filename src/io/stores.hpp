// Object stores and web servers, whose URLs stand for files. Readers need only random_file.hpp and
// file_system.hpp. This is for the code that lists a data set and opens it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/range.hpp>

namespace lockstep::io {
namespace remote {
class ObjectFile;
struct Session;
}  // namespace remote

/// Whether the path starts with s3://, gs://, http:// or https://.
bool is_url(const std::filesystem::path& path);

/// Returns a path that means the same file in this process, and is safe to print and to save. Only
/// a URL with a query changes. Call it wherever a user's path comes in.
std::filesystem::path without_secrets(const std::filesystem::path& path);

/// A view of the stores in which each object keeps the version that it was first seen with. It owns
/// the connections and threads, of which there are none until a URL is used. Copies share all that.
class Stores {
 public:
  /// Returns the view of the living StoreScopes, or else a new one.
  static Stores current();

  /// Returns the URLs that start with `prefix`, in order. The caller adds it to an InputError.
  std::vector<std::string> list(const std::string& prefix) const;
  /// Whether `list` would return any.
  bool has_any(const std::string& prefix) const;
  /// Asks about many objects at once, so that opening them waits for no request.
  void look_up(std::span<const std::string> urls) const;
  /// Starts to fetch these bytes of an object. It ignores local files and missing objects.
  void prefetch(const std::filesystem::path& path, Range bytes) const;

  /// Returns what the stores have said, for the other ranks to `merge`. Empty if nothing is new.
  std::string take_news() const;
  void merge(std::string_view news) const;

  /// Notes in the host's cache, of what took many requests to work out. They may be lost.
  std::optional<std::string> recall(std::uint64_t key) const;
  void remember(std::uint64_t key, std::string_view note) const;

 private:
  struct Shared;
  friend class StoreScope;
  friend class remote::ObjectFile;

  Stores();
  remote::Session& session() const;

  std::shared_ptr<Shared> shared_;
};

/// While any lives, the whole process has one view of the stores, and so asks nothing twice. A data
/// set that is opened meanwhile keeps that view, and a later scope sees the stores afresh.
class StoreScope {
 public:
  StoreScope();

  const Stores& stores() const { return *stores_; }

 private:
  std::shared_ptr<const Stores> stores_;
};

}  // namespace lockstep::io
