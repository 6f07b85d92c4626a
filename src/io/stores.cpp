#include "io/stores.hpp"

#include <mutex>

#include <lockstep/core/error.hpp>

#include "io/remote/session.hpp"
#include "io/remote/url.hpp"

namespace lockstep::io {

struct Stores::Shared {
  std::mutex mutex;
  std::unique_ptr<remote::Session> session;
};

bool is_url(const std::filesystem::path& path) {
  return remote::is_url(path.native());
}

std::filesystem::path without_secrets(const std::filesystem::path& path) {
  return is_url(path) ? std::filesystem::path(remote::hide_query(path.native())) : path;
}

Stores::Stores() : shared_(std::make_shared<Shared>()) {}

Stores Stores::current() {
  return StoreScope().stores();
}

std::vector<std::string> Stores::list(const std::string& prefix) const {
  return session().catalog.list(prefix);
}

bool Stores::has_any(const std::string& prefix) const {
  return session().catalog.has_any(prefix);
}

void Stores::look_up(std::span<const std::string> urls) const {
  if (!urls.empty()) session().catalog.describe_all(urls);
}

void Stores::prefetch(const std::filesystem::path& path, Range bytes) const {
  if (!is_url(path)) return;
  try {
    session().fetcher.will_read(session().find(path), bytes);
  } catch (const InputError&) {
    // Opening the object will say what is wrong.
  }
}

std::string Stores::take_news() const {
  return session().catalog.take_news();
}

void Stores::merge(std::string_view news) const {
  if (news.empty()) return;
  session().catalog.merge(news);
  session().client.note_answer();
}

std::optional<std::string> Stores::recall(std::uint64_t key) const {
  return session().cache.recall(key);
}

void Stores::remember(std::uint64_t key, std::string_view note) const {
  session().cache.remember(key, note);
}

remote::Session& Stores::session() const {
  const std::lock_guard lock(shared_->mutex);
  if (!shared_->session) shared_->session = std::make_unique<remote::Session>();
  return *shared_->session;
}

StoreScope::StoreScope() {
  static std::mutex mutex;
  static std::weak_ptr<const Stores> of_process;
  const std::lock_guard lock(mutex);
  stores_ = of_process.lock();
  if (!stores_) of_process = stores_ = std::make_shared<const Stores>(Stores());
}

}  // namespace lockstep::io
