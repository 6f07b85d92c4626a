#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/folder_lock.hpp"
#include "checkpoint/records.hpp"
#include "checkpoint/store.hpp"

namespace lockstep {

/// A file of a run that grows as the run does.
class LogFile {
 public:
  /// Creates it, or goes on at its end.
  explicit LogFile(std::filesystem::path path);

  /// Other programs see the bytes at once. It allocates nothing.
  void append(std::string_view bytes);
  /// Cuts it to that many bytes.
  void truncate(std::uintmax_t bytes);
  /// Puts it on the disk, unless a user has removed it.
  void sync() const;

 private:
  struct Close {
    void operator()(std::FILE* file) const;
  };

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Close> file_;
};

/// A run's folder, locked for this job. Until something is logged or saved, the destructor takes
/// back all that was made.
class RunFolder {
 public:
  static constexpr std::string_view checkpoints_folder = "checkpoints";
  static constexpr std::string_view config_file = "config.toml";
  static constexpr std::string_view encoding_file = "encoding.json";
  static constexpr std::string_view log_file = "metrics.jsonl";
  static constexpr std::string_view model_file = "model.safetensors";
  /// Says which run the folder belongs to. It is written first, and again when the run is finished.
  static constexpr std::string_view record_file = "run.json";
  static constexpr std::string_view stopped_file = "stopped.json";
  /// It is written last and removed first, so a folder that has one is complete.
  static constexpr std::string_view summary_file = "summary.json";

  using Files = std::map<std::string, std::string>;
  using Copies = std::map<std::string, std::filesystem::path>;

  /// Locks `path`, or with `numbered` the first of "PATH", "PATH-2", "PATH-3" and so on that holds
  /// no run. Throws InputError if it is in use or cannot be written.
  RunFolder(const std::filesystem::path& path, bool numbered);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  bool has(std::string_view name) const { return is_there(path_ / name); }
  /// Whether it has any of a run's own files.
  bool holds_run() const;
  const FolderLock& lock() const { return *lock_; }
  CheckpointStore& checkpoints() { return *checkpoints_; }

  /// Makes it ready for the steps after `logged`, and leaves `files` there. The record and each
  /// later manifest start with the members of `identity`. `log_tail` has the log's latest lines,
  /// which it may lack. Throws InputError.
  void begin(const Json& identity, const Files& files, const Copies& copies, std::int64_t logged,
             std::string_view log_tail = {});
  const std::string& identity() const { return identity_; }
  /// Has `write` make a file at the path that it is given, and then puts that in the folder under
  /// `name`, unless another job has taken over.
  void publish(std::string_view name,
               const std::function<void(const std::filesystem::path&)>& write) const;
  /// Appends to metrics.jsonl and to this job's event file. It allocates nothing.
  void log(std::string_view line, std::string_view event);
  /// Before a checkpoint or a result is written: puts the logs on the disk, and returns `identity`.
  Json prepare_to_save();

 private:
  /// Files and folders that are removed in the end, newest first.
  struct Undo {
    std::vector<std::filesystem::path> paths;
    std::atomic<bool> cancelled = false;
    Undo() = default;
    Undo(const Undo&) = delete;
    Undo& operator=(const Undo&) = delete;
    ~Undo();
  };

  ConfirmLock confirm_lock() const {
    return [this] { lock_->confirm(); };
  }
  void make_folders();
  void rewind_log(std::int64_t logged, std::string_view tail);
  /// Returns false if the folder holds a run, or another job.
  bool lock_if_unused();
  void check_room_for(const std::string& name, bool is_same) const;

  std::filesystem::path path_;
  /// Only folders that are empty in the end are removed.
  Undo folders_;
  std::optional<FolderLock> lock_;
  Undo files_;
  std::optional<CheckpointStore> checkpoints_;
  std::string identity_;
  std::optional<LogFile> log_;
  std::optional<LogFile> events_;
};

/// The fingerprint of a run's validation set, if it has one. Throws Damaged without a whole record.
std::optional<std::uint64_t> stored_validation_fingerprint(const std::filesystem::path& run);

}  // namespace lockstep
