#include "checkpoint/staging.hpp"

#include <chrono>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "checkpoint/records.hpp"
#include "collectives/activity.hpp"
#include "core/fail.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view partial_prefix = ".partial-";
/// A writer that wants to be waited for keeps rewriting a counter in this file.
constexpr std::string_view counter_file = "heartbeat";
constexpr std::chrono::milliseconds counter_interval(250);
/// It counts as dead once the counter has stood still for this long.
constexpr std::chrono::seconds counter_lease(5);

fs::path new_partial(const fs::path& parent) {
  std::random_device random;
  return parent / fmt::format("{}{:08x}{:04x}", partial_prefix, random(), random() & 0xFFFFU);
}

std::vector<fs::path> partials_in(const fs::path& folder) {
  std::error_code absent;
  std::vector<fs::path> paths(fs::directory_iterator(folder, absent), {});
  std::erase_if(paths, [](const fs::path& path) {
    return !path.filename().string().starts_with(partial_prefix);
  });
  return paths;
}

}  // namespace

Staging::Staging(const fs::path& parent, const ConfirmLock& confirm) : path_(new_partial(parent)) {
  std::error_code error;
  fs::create_directory(path_, error);
  try {
    if (confirm) confirm();
  } catch (...) {
    fs::remove(path_, error);
    throw;
  }
  if (error) fail("cannot write in {}: {}", parent.string(), error.message());
}

Staging::~Staging() {
  // The next job removes what stays.
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void Staging::publish(std::string_view name, const fs::path& target) const {
  std::error_code error;
  fs::rename(path_ / name, target, error);
  if (error) fail("cannot write {}: {}", target.string(), error.message());
  sync_to_disk(target.parent_path());
}

void Staging::take(const fs::path& path) const {
  if (is_there(path)) fs::rename(path, path_ / path.filename());
}

std::jthread Staging::hold_off_successor() const {
  std::ofstream(path_ / counter_file) << 0;
  return std::jthread([file = path_ / counter_file](const std::stop_token& end) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any pause;
    for (std::int64_t count = 1; !end.stop_requested(); ++count) {
      std::ofstream(file) << count;
      pause.wait_for(lock, end, counter_interval, [] { return false; });
    }
  });
}

void await_last_writes(const fs::path& folder) {
  using Clock = std::chrono::steady_clock;
  for (const fs::path& partial : partials_in(folder)) {
    std::string last;
    for (Clock::time_point changed = Clock::now(); Clock::now() - changed < counter_lease;) {
      std::ifstream file(partial / counter_file);
      if (!file.is_open()) break;
      std::string count;
      file >> count;
      if (std::exchange(last, count) != count) changed = Clock::now();
      collectives::note_progress();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }
}

void remove_leftovers(const fs::path& folder, const ConfirmLock& confirm) {
  // The list comes first, so that it cannot hold the staging folder of a later job.
  const std::vector<fs::path> leftovers = partials_in(folder);
  if (confirm && !leftovers.empty()) confirm();
  for (const fs::path& leftover : leftovers) {
    // Under another name, its writer cannot publish what is half removed.
    const fs::path aside = new_partial(folder);
    std::error_code error;
    fs::rename(leftover, aside, error);
    fs::remove_all(error ? leftover : aside, error);
  }
}

}  // namespace lockstep
