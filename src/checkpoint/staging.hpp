// Fencing: a job that has lost its folder to another can change nothing there, even if it was
// frozen in the middle of a save.
//
//   the writer                       the job that takes over
//   1. makes a staging folder        1. writes its name into the lock
//   2. confirms that it has the lock 2. removes all staging folders
//   3. renames files out of it       3. reads the run
//
// A writer that passes its step 2 has made its folder before the other's step 2. So its rename
// either comes before the other's step 3, or fails. No clock is involved.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <thread>

namespace lockstep {

/// Throws unless this job still holds the lock. It is empty where nobody else can write.
using ConfirmLock = std::function<void()>;

/// A hidden folder through which every change to its parent passes. Failures throw.
class Staging {
 public:
  Staging(const std::filesystem::path& parent, const ConfirmLock& confirm);
  /// Removes it, with all that it still holds.
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  /// Moves what was written under that name to `target`, and puts the new name on the disk.
  void publish(std::string_view name, const std::filesystem::path& target) const;
  /// Moves a file or folder in, if it exists. It vanishes at once, however long its removal takes.
  void take(const std::filesystem::path& path) const;
  /// Asks a job that takes over to wait for this write, for as long as the returned thread runs and
  /// a few seconds more. A forked process can thus go on with the write.
  [[nodiscard]] std::jthread hold_off_successor() const;

 private:
  std::filesystem::path path_;
};

/// Waits for the writes in a folder that have asked for it with `hold_off_successor`.
void await_last_writes(const std::filesystem::path& folder);
/// Removes the staging folders and half-written files that earlier jobs have left in a folder.
void remove_leftovers(const std::filesystem::path& folder, const ConfirmLock& confirm);

}  // namespace lockstep
