// One job at a time in a run's folder.
//
// The holder has a kernel lock on the file .lock, which ends with its process. That is not enough
// between hosts: NFS 3 keeps the locks of a dead node, and some mounts have none, or none that
// another host sees. So the file also names the holder, who keeps rewriting a counter in it. A job
// that the kernel cannot answer watches that counter, and needs no common clock.
//
// A job that scripts/restart has launched need not watch an earlier launch of the same script,
// which has given that one up. It takes the lock at once, and staging.hpp keeps the other out.
#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include <lockstep/core/error.hpp>

#include "io/descriptor.hpp"

namespace lockstep {

/// Another job holds the folder. The message names it.
class FolderInUse : public InputError {
 public:
  using InputError::InputError;
};

/// Which launch of scripts/restart this job is, as "SERIES NUMBER", or else nothing.
std::string launch_of_restart();

struct LockOptions {
  /// A holder that cannot be asked otherwise counts as dead after this long without a heartbeat.
  std::chrono::milliseconds lease = std::chrono::seconds(20);
  /// With these two, one machine can play other hosts and file systems without locks.
  std::string host;
  bool kernel_lock = true;
  std::string launch = launch_of_restart();
};

/// Holds a folder, and listens there for a request to stop. A thread of its own makes all system
/// calls.
class FolderLock {
 public:
  /// Throws FolderInUse, or InputError if the folder cannot be written.
  explicit FolderLock(const std::filesystem::path& folder, const LockOptions& options = {});
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  bool stop_requested() const { return stop_requested_; }
  /// Whether the last holder had not let go, so that some of its ranks may still be running.
  bool was_taken_over() const { return taken_over_; }
  /// The start of the file, which no other job's has.
  const std::string& identity() const { return identity_; }
  /// Throws Error if a heartbeat has found the lock gone.
  void check() const;
  /// The same after a fresh look at the file, and also if that cannot be read.
  void confirm() const { confirm(lock_path_.parent_path(), identity_); }
  /// The same for any rank of the job that has this `identity`.
  static void confirm(const std::filesystem::path& folder, const std::string& identity);

  /// Asks the folder's holder to stop, and describes it. Nothing if there is none.
  static std::optional<std::string> request_stop(const std::filesystem::path& folder,
                                                 const LockOptions& options = {});

 private:
  /// Returns false if another job was quicker to make or remove the file.
  bool try_to_take(const LockOptions& options);
  /// The file, open for writing if it is still ours.
  io::Descriptor open_own();
  void send_heartbeats(const std::stop_token& end, std::chrono::milliseconds interval);

  std::filesystem::path lock_path_;
  std::filesystem::path stop_path_;
  std::string identity_;
  bool taken_over_ = false;
  io::Descriptor file_;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<bool> lost_ = false;
  std::jthread heartbeat_;
};

}  // namespace lockstep
