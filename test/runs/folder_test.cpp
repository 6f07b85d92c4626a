// The lock of a run's folder, and the small parts around it.
#include <optional>
#include <thread>

#include "checkpoint/folder_lock.hpp"
#include "runtime/agreement.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/stop_conditions.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

LockOptions on_host(const char* host, bool kernel_lock = true) {
  return {.lease = 2s, .host = host, .kernel_lock = kernel_lock};
}

/// Leaves the files of a job on that host which has been killed.
void leave_dead_holder(const TempDir& folder, const char* host) {
  std::string text;
  {
    const FolderLock lock(folder.path(), on_host(host));
    text = read_file(folder / ".lock");
  }
  folder.write(".lock", text);
  // It had been asked to stop.
  folder.write(".stop", text);
}

TEST_CASE("a second job is refused, and told who holds the folder") {
  const TempDir folder;
  // Without kernel locks on one side, the other sees a free lock, as with locks local to a host.
  const auto [holder_locks, second_locks, host] = GENERATE(table<bool, bool, const char*>(
      {{true, true, "a"}, {true, true, "b"}, {false, false, "a"}, {false, true, "b"}}));
  {
    FolderLock holder(folder.path(), on_host("a", holder_locks));
    LockOptions second = on_host(host, second_locks);
    second.lease = 20s;
    CHECK_THROWS_WITH(FolderLock(folder.path(), second),
                      mentions("in use by the job with pid " + std::to_string(getpid()) + " on a"));
    CHECK_NOTHROW(holder.confirm());

    CHECK_FALSE(holder.stop_requested());
    CHECK_THAT(FolderLock::request_stop(folder.path(), second).value_or(""), mentions(" on a"));
    while (!holder.stop_requested()) std::this_thread::sleep_for(1ms);
  }
  CHECK(fs::is_empty(folder.path()));
  CHECK_FALSE(FolderLock::request_stop(folder.path()));
}

TEST_CASE("a lock does not outlive a killed job or a dead node, and nor does a request") {
  const TempDir folder;
  LockOptions options = on_host("a", GENERATE(true, false));
  options.lease = 100ms;
  leave_dead_holder(folder, GENERATE("a", "b"));
  CHECK_FALSE(FolderLock::request_stop(folder.path(), options));
  FolderLock lock(folder.path(), options);
  // Its heartbeat follows a look for requests.
  const std::string at_first = read_file(folder / ".lock");
  while (read_file(folder / ".lock") == at_first) std::this_thread::sleep_for(1ms);
  CHECK_FALSE(lock.stop_requested());
  CHECK_NOTHROW(lock.confirm());
}

TEST_CASE("a silent host loses a lock that the kernel still grants it, and writes no more") {
  const TempDir folder;
  std::optional<FolderLock> silent;
  silent.emplace(folder.path(), LockOptions{.lease = 24h, .host = "a"});
  FolderLock heir(folder.path(), {.lease = 100ms, .host = "b"});
  CHECK_THROWS_WITH(silent->confirm(), mentions("has lost"));
  silent.reset();
  CHECK_NOTHROW(heir.confirm());
  fs::remove(folder / ".lock");
  CHECK_THROWS_WITH(heir.confirm(), mentions("has lost"));
}

TEST_CASE("ranks wait for rank 0's disk for longer than their timeout, and share its errors") {
  std::atomic<int> refused = 0;
  run_on_threads(3, [&](Communicator& communicator) {
    communicator.configure({.timeout = 1500ms});
    on_rank_0(communicator, Wait::for_disk, [] { std::this_thread::sleep_for(2s); });
    try {
      on_rank_0(communicator, Wait::for_disk, [] { throw InputError("no room"); });
    } catch (const InputError& error) {
      refused += error.what() == std::string("no room") ? 1 : 0;
    }
  });
  CHECK(refused == 3);
}

TEST_CASE("squeue's times are read, and its words are not") {
  CHECK(parse_slurm_time("0:59") == 59s);
  CHECK(parse_slurm_time("1:02:03") == 1h + 2min + 3s);
  CHECK(parse_slurm_time("14-00:00:01") == 14 * 24h + 1s);
  for (const char* text : {"", "UNLIMITED", "NOT_SET", "INVALID", "1:", "1-2-3:4:5", "-1"}) {
    CHECK_FALSE(parse_slurm_time(text));
  }
}

}  // namespace
}  // namespace lockstep::test
