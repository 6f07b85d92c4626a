#include "io/remote/catalog.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"

namespace lockstep::io::remote {

ObjectInfo Catalog::describe(const std::string& name) {
  learn_object(name);
  const std::lock_guard lock(mutex_);
  if (const auto found = objects_.find(name); found != objects_.end()) return found->second;
  const auto refused = refused_objects_.find(name);
  if (refused != refused_objects_.end()) throw InputError(refused->second);
  reject("there is no such object. Check the name.");
}

void Catalog::describe_all(std::span<const std::string> names) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min<std::size_t>(names.size(), most_requests)) {
    workers.push_back(std::async(std::launch::async, [&] {
      for (std::size_t i = next++; i < names.size(); i = next++) learn_object(names[i]);
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
}

std::vector<std::string> Catalog::list(const std::string& prefix) {
  learn_listing(prefix);
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (auto at = objects_.lower_bound(prefix);
       at != objects_.end() && at->first.starts_with(prefix); ++at) {
    names.push_back(at->first);
  }
  return names;
}

bool Catalog::has_any(const std::string& prefix) {
  learn_listing(prefix);
  const std::lock_guard lock(mutex_);
  const auto first = objects_.lower_bound(prefix);
  return first != objects_.end() && first->first.starts_with(prefix);
}

std::string Catalog::take_news() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_news_, false)) return "";
  Packer out;
  for (const Refusals* const refusals : {&refused_objects_, &listings_}) {
    out.put(refusals->size());
    for (const auto& [name, refusal] : *refusals) out.put(name).put(refusal);
  }
  for (const auto& [name, object] : objects_) out.put(name).put(object);
  return out.take();
}

void Catalog::merge(std::string_view news) {
  const std::lock_guard lock(mutex_);
  Unpacker in(news);
  for (Refusals* const refusals : {&refused_objects_, &listings_}) {
    for (auto count = in.get<std::size_t>(); count > 0; --count) {
      const std::string_view name = in.text();
      refusals->emplace(name, in.text());
    }
  }
  while (!in.empty()) {
    const std::string name(in.text());
    add(name, in.get<ObjectInfo>());
  }
}

void Catalog::learn_object(const std::string& name) {
  std::unique_lock lock(mutex_);
  if (objects_.contains(name) || refused_objects_.contains(name) || is_listed(name)) return;
  lock.unlock();
  ObjectInfo object;
  std::string refusal;
  try {
    object = client_.describe(name);
  } catch (const InputError& error) {
    refusal = error.what();
  }
  lock.lock();
  has_news_ = true;
  if (refusal.empty()) return add(name, object);
  refused_objects_.emplace(name, refusal);
}

void Catalog::learn_listing(const std::string& prefix) {
  std::unique_lock lock(mutex_);
  if (is_listed(prefix)) return;
  if (!listings_.contains(prefix)) {
    lock.unlock();
    std::vector<ListedObject> found;
    std::string refusal;
    try {
      found = client_.list(prefix);
    } catch (const InputError& error) {
      refusal = error.what();
    }
    lock.lock();
    has_news_ = true;
    const std::string bucket = prefix.substr(0, prefix.find('/', prefix.find("//") + 2) + 1);
    for (const ListedObject& object : found) add(bucket + object.key, object.info);
    listings_.emplace(prefix, refusal);
  }
  if (const std::string& refusal = listings_.at(prefix); !refusal.empty()) {
    throw InputError(refusal);
  }
}

bool Catalog::is_listed(std::string_view name) const {
  for (; !name.empty(); name.remove_suffix(1)) {
    const auto found = listings_.find(name);
    if (found != listings_.end() && found->second.empty()) return true;
  }
  return false;
}

void Catalog::add(const std::string& name, const ObjectInfo& object) {
  if (objects_.emplace(name, object).second) on_found_(name, object);
}

}  // namespace lockstep::io::remote
