// What the stores have said about their objects, so that nothing is asked twice, and so that one
// rank can ask for all.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/remote/client.hpp"

namespace lockstep::io::remote {

/// It keeps the first version that it sees of each object, and each refusal, which it throws again
/// as an InputError without the name. Several threads may use it at once.
class Catalog {
 public:
  /// Is called for each object when the catalog first learns of it.
  using Observer = std::function<void(const std::string& name, const ObjectInfo& object)>;

  Catalog(Client& client, Observer on_found) : client_(client), on_found_(std::move(on_found)) {}

  ObjectInfo describe(const std::string& name);
  /// Asks about many objects at once, so that `describe` need not.
  void describe_all(std::span<const std::string> names);
  /// Returns the names that start with `prefix`, in order. The prefix has its bucket's slash.
  std::vector<std::string> list(const std::string& prefix);
  bool has_any(const std::string& prefix);

  /// Returns all that is known, for another rank's `merge`. Empty if nothing is new since last
  /// time.
  std::string take_news();
  void merge(std::string_view news);

 private:
  using Refusals = std::map<std::string, std::string, std::less<>>;

  void learn_object(const std::string& name);
  void learn_listing(const std::string& prefix);
  /// These two need the lock.
  bool is_listed(std::string_view name) const;
  void add(const std::string& name, const ObjectInfo& object);

  Client& client_;
  Observer on_found_;

  std::mutex mutex_;
  std::map<std::string, ObjectInfo, std::less<>> objects_;
  Refusals refused_objects_;
  /// The prefixes that have been listed, each with its refusal or an empty text.
  Refusals listings_;
  bool has_news_ = false;
};

}  // namespace lockstep::io::remote
