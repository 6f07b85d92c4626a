#include "checkpoint/run_folder.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <system_error>
#include <utility>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <lockstep/io/atomic_file.hpp>
#include <lockstep/train/fit.hpp>

#include "checkpoint/records.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/events.hpp"
#include "io/input_file.hpp"
#include "io/random_file.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::array own_files{RunFolder::record_file, RunFolder::log_file, RunFolder::model_file,
                               RunFolder::summary_file, RunFolder::stopped_file};

[[noreturn]] void reject_unwritable(const fs::path& folder, const std::string& cause) {
  reject(
      "cannot write the run's folder {}: {}.\nGive `FitOptions::out` a folder that you can write "
      "to.",
      folder.string(), cause);
}

bool holds(const fs::path& path, std::string_view bytes) {
  if (std::error_code ignored; fs::file_size(path, ignored) != bytes.size()) return false;
  std::ifstream file(path, std::ios::binary);
  return std::equal(bytes.begin(), bytes.end(), std::istreambuf_iterator<char>(file), {});
}

bool has_checkpoints(const fs::path& run) {
  return !CheckpointStore(run / RunFolder::checkpoints_folder).steps().empty();
}

/// The whole lines at the start of a log that are for the steps up to `last`.
struct LogPrefix {
  std::uintmax_t bytes = 0;
  std::int64_t step = 0;
};

LogPrefix prefix_up_to(std::istream&& log, std::int64_t last) {
  constexpr std::string_view start = R"({"step":)";
  LogPrefix prefix;
  for (std::string line; std::getline(log, line) && !log.eof();) {
    // A host that dies may leave a hole of zeros.
    if (!line.starts_with(start) || line.find('\0') != std::string::npos) break;
    const std::int64_t step = std::strtoll(&line[start.size()], nullptr, 10);
    if (step > last) break;
    prefix = {prefix.bytes + line.size() + 1, step};
  }
  if (log.bad() || (log.fail() && !log.eof())) fail("cannot read {}", RunFolder::log_file);
  return prefix;
}

void copy_atomically(const fs::path& from, const fs::path& to) {
  const io::RandomFile source = io::naming(from.string(), [&] { return io::RandomFile(from); });
  io::AtomicFile copy(to);
  std::vector<std::byte> block(std::size_t{1} << 20U);
  for (std::int64_t offset = 0; offset < source.size(); offset += std::ssize(block)) {
    const auto part = std::span(block).first(std::min(std::ssize(block), source.size() - offset));
    source.read(offset, part);
    copy.write(part);
  }
  copy.commit();
}

}  // namespace

RunFolder::RunFolder(const fs::path& path, bool numbered) : path_(path) {
  if (numbered) {
    for (int number = 2; !lock_if_unused(); ++number) {
      path_ = fmt::format("{}-{}", (path / "").parent_path().string(), number);
    }
  } else {
    make_folders();
    lock_.emplace(path_);
  }
  checkpoints_.emplace(path_ / checkpoints_folder, confirm_lock());
  if (!lock_->was_taken_over()) return;
  // The last job may still be saving. It may finish that, and can then change nothing more.
  await_last_writes(path_ / checkpoints_folder);
  remove_leftovers(path_ / checkpoints_folder, confirm_lock());
  remove_leftovers(path_, confirm_lock());
}

RunFolder::~RunFolder() {
  try {
    if (!files_.cancelled && !files_.paths.empty()) lock_->confirm();
  } catch (const Error&) {
    files_.cancelled = true;  // The files are another job's by now.
  }
}

void RunFolder::make_folders() {
  fs::path partial;
  for (const fs::path& part : path_) {
    partial /= part;
    std::error_code error;
    if (fs::create_directory(partial, error)) folders_.paths.push_back(partial);
    if (error == std::errc::file_exists) reject_unwritable(path_, partial.string() + " is a file");
    if (error) reject_unwritable(path_, error.message());
  }
}

bool RunFolder::lock_if_unused() {
  make_folders();
  if (holds_run()) return false;
  try {
    lock_.emplace(path_);
  } catch (const FolderInUse&) {
    return false;
  }
  if (holds_run()) lock_.reset();
  return lock_.has_value();
}

bool RunFolder::holds_run() const {
  return has(config_file) || has_checkpoints(path_) ||
         std::ranges::any_of(own_files, [&](std::string_view name) { return has(name); });
}

void RunFolder::check_room_for(const std::string& name, bool is_same) const {
  if (name != fs::path(name).filename() || name.starts_with('.') || name == checkpoints_folder ||
      std::ranges::count(own_files, name) > 0) {
    reject("a run cannot keep a file named \"{}\".\nGive it a name of its own, without a folder.",
           name);
  }
  // It may be the very file that the run was started with.
  if (has(name) && !is_same) {
    reject(
        "{} is in the way of the run's own {}.\nGive `FitOptions::out` another folder, or move "
        "that file.",
        (path_ / name).string(), name);
  }
}

// A job may be killed between any two of these steps. Each leaves a folder that the next job takes.
void RunFolder::begin(const Json& identity, const Files& files, const Copies& copies,
                      std::int64_t logged, std::string_view log_tail) {
  const bool is_new = !holds_run();
  const auto is_original = [&](const std::string& name, const fs::path& source) {
    std::error_code ignored;
    return fs::equivalent(path_ / name, source, ignored);
  };
  if (is_new) {
    for (const auto& [name, bytes] : files)
      check_room_for(name, has(name) && holds(path_ / name, bytes));
    for (const auto& [name, source] : copies) check_room_for(name, is_original(name, source));
  }
  const auto make = [&](std::string_view name) {
    if (is_new) files_.paths.push_back(path_ / name);
    return path_ / name;
  };
  identity_ = dump_json(identity);
  try {
    remove_leftovers(path_, confirm_lock());
    checkpoints_->tidy();
    const Staging staging(path_, confirm_lock());
    staging.take(path_ / summary_file);
    staging.take(path_ / stopped_file);
    write_record(staging / record_file, identity);
    staging.publish(record_file, make(record_file));
    for (const auto& [name, bytes] : files) {
      const bool is_stale = name == config_file && !holds(path_ / name, bytes);
      if (has(name) && !is_stale) continue;
      io::write_atomically(staging / name, bytes);
      staging.publish(name, make(name));
    }
    for (const auto& [name, source] : copies) {
      if (is_original(name, source) || (logged > 0 && has(name))) continue;
      copy_atomically(source, staging / name);
      staging.publish(name, make(name));
    }
    // The last job may still have the log open. It is left with a file that has no name.
    if (lock_->was_taken_over() && fs::is_regular_file(path_ / log_file)) {
      copy_atomically(path_ / log_file, staging / log_file);
      staging.publish(log_file, path_ / log_file);
    }
    log_.emplace(make(log_file));
    lock_->confirm();
    rewind_log(logged, log_tail);
    events_.emplace(make(io::next_event_file(path_).filename().string()));
    events_->append(io::EventEncoder().start(logged + 1));
  } catch (const std::runtime_error& error) {
    reject_unwritable(path_, error.what());
  }
}

void RunFolder::rewind_log(std::int64_t logged, std::string_view tail) {
  const LogPrefix kept = prefix_up_to(std::ifstream(path_ / log_file, std::ios::binary), logged);
  log_->truncate(kept.bytes);
  const auto tail_up_to = [&](std::int64_t step) {
    return prefix_up_to(std::istringstream(std::string(tail)), step).bytes;
  };
  log_->append(tail.substr(0, tail_up_to(logged)).substr(tail_up_to(kept.step)));
}

void RunFolder::publish(std::string_view name,
                        const std::function<void(const fs::path&)>& write) const {
  const Staging staging(path_, confirm_lock());
  write(staging / name);
  staging.publish(name, path_ / name);
}

void RunFolder::log(std::string_view line, std::string_view event) {
  files_.cancelled = true;
  log_->append(line);
  events_->append(event);
}

Json RunFolder::prepare_to_save() {
  files_.cancelled = true;
  log_->sync();
  events_->sync();
  return Json::parse(identity_);
}

RunFolder::Undo::~Undo() {
  std::error_code ignored;
  for (; !cancelled && !paths.empty(); paths.pop_back()) fs::remove(paths.back(), ignored);
}

std::optional<std::uint64_t> stored_validation_fingerprint(const fs::path& run) {
  const std::string text = read_record(run / RunFolder::record_file)["settings"].value(
      "validation_data.fingerprint", "");
  return text.empty() ? std::nullopt : std::optional(std::stoull(text, nullptr, 16));
}

bool has_progress(const fs::path& out) {
  return has_checkpoints(out) || is_there(out / RunFolder::summary_file);
}

std::optional<std::string> request_stop(const fs::path& out) {
  return FolderLock::request_stop(out);
}

LogFile::LogFile(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "ae")) {
  if (!file_) throw Error(describe_errno());
}

void LogFile::append(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
      std::fflush(file_.get()) != 0) {
    const std::string cause = describe_errno();
    fail("cannot write {}: {}.\nMend that, and launch the same command to go on.", path_.string(),
         cause);
  }
}

void LogFile::truncate(std::uintmax_t bytes) {
  if (::ftruncate(fileno(file_.get()), static_cast<off_t>(bytes)) != 0)
    throw Error(describe_errno());
}

void LogFile::sync() const {
  if (is_there(path_)) sync_to_disk(path_);
}

void LogFile::Close::operator()(std::FILE* file) const {
  // All was flushed and checked when it was written.
  static_cast<void>(std::fclose(file));
}

}  // namespace lockstep
