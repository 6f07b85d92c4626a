// .lock has four lines: the host, a description of the job, a random token and the counter.
// After the token stands the job's launch, if scripts/restart has made it, which reads it there. To
// ask for a stop is to copy the first three lines to .stop. So a request reaches no later job, but
// for the launch that takes the place of one that has failed.
#include "checkpoint/folder_lock.hpp"

#include <array>
#include <cerrno>
#include <climits>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <random>
#include <sstream>
#include <string_view>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "collectives/activity.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Text = std::array<char, 512>;

constexpr const char* lock_file = ".lock";
constexpr const char* stop_file = ".stop";
constexpr int beats_in_a_lease = 20;

/// What the kernel says of a file's lock.
enum class KernelLock : std::uint8_t { free, held, cannot_tell };

[[noreturn]] void reject_unwritable_file(const fs::path& path) {
  const std::string cause = describe_errno();
  reject("cannot write {}: {}.\nGive a folder that you can write to.", path.string(), cause);
}

/// Each look opens the file anew, since NFS promises fresh bytes only then.
io::Descriptor open_file(const fs::path& path, int flags) {
  return io::Descriptor(::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, 0666));
}

/// Returns nothing if the file cannot be read.
std::string_view read_start(const io::Descriptor& file, Text& buffer) {
  const ssize_t count = ::pread(file.get(), buffer.data(), buffer.size(), 0);
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
}

std::string read_text(const fs::path& path) {
  Text buffer{};
  return std::string(read_start(open_file(path, O_RDONLY), buffer));
}

void write_text(const fs::path& path, std::string_view text) {
  io::Descriptor file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  if (!file || ::write(file.get(), text.data(), text.size()) != std::ssize(text) ||
      ::close(file.release()) != 0) {
    reject_unwritable_file(path);
  }
}

/// The first `count` lines of a text.
std::string_view first_lines(std::string_view text, int count) {
  std::size_t end = 0;
  while (count-- > 0) end = text.find('\n', end) + 1;
  return text.substr(0, end);
}

std::string describe_holder(std::string_view text) {
  const std::string_view line = first_lines(text, 2).substr(first_lines(text, 1).size());
  return line.empty() ? "a job that is just starting" : std::string(line.begin(), line.end() - 1);
}

std::string own_host(const LockOptions& options) {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (::gethostname(name.data(), HOST_NAME_MAX) != 0) fail("this host has no name");
  return options.host.empty() ? name.data() : options.host;
}

std::string new_identity(const LockOptions& options) {
  const char* const job = std::getenv("SLURM_JOB_ID");  // NOLINT(concurrency-mt-unsafe)
  std::random_device random;
  return fmt::format("{0}\nthe job with pid {1} on {0}{2}\n{3:08x}{4:08x}{5}\n", own_host(options),
                     ::getpid(), job != nullptr ? fmt::format(" (SLURM job {:.20})", job) : "",
                     random(), random(), options.launch.empty() ? "" : ' ' + options.launch);
}

/// Whether the job that wrote this text is an earlier launch of our own series.
bool is_predecessor(std::string_view text, const LockOptions& options) {
  std::istringstream theirs(std::string(text.substr(first_lines(text, 2).size())));
  std::istringstream ours(options.launch);
  std::string token;
  std::array<std::string, 2> series;
  std::array<std::int64_t, 2> number{};
  return theirs >> token >> series[0] >> number[0] && ours >> series[1] >> number[1] &&
         series[0] == series[1] && number[0] < number[1];
}

[[noreturn]] void fail_for_lost(const fs::path& folder) {
  fail(
      "this job has lost {}: it was removed or moved, or another job has taken it over.\n"
      "Nothing more is written there.",
      folder.string());
}

/// `command` is F_OFD_SETLK, which also takes a free lock, or F_OFD_GETLK.
KernelLock ask_kernel(const io::Descriptor& file, int command, const LockOptions& options) {
  if (!options.kernel_lock) return KernelLock::cannot_tell;
  struct flock whole {};
  whole.l_type = F_WRLCK;
  if (::fcntl(file.get(), command, &whole) != 0) {
    return errno == EAGAIN || errno == EACCES ? KernelLock::held : KernelLock::cannot_tell;
  }
  return command == F_OFD_SETLK || whole.l_type == F_UNLCK ? KernelLock::free : KernelLock::held;
}

/// The file's text, if the job that wrote it is alive.
std::optional<std::string> living_holder(const fs::path& path, KernelLock kernel,
                                         const LockOptions& options) {
  const std::string text = read_text(path);
  if (text.empty() && kernel != KernelLock::held) return std::nullopt;
  if (is_predecessor(text, options)) return std::nullopt;
  if (kernel != KernelLock::cannot_tell && text.starts_with(own_host(options) + '\n')) {
    return kernel == KernelLock::held ? std::optional(text) : std::nullopt;
  }
  constexpr int looks = 5 * beats_in_a_lease;
  for (int look = 0; look < looks; ++look) {
    std::this_thread::sleep_for(options.lease / looks);
    collectives::note_progress();
    const std::string now = read_text(path);
    if (now != text) return now.empty() ? std::nullopt : std::optional(now);
  }
  return std::nullopt;
}

bool is_same_file(const io::Descriptor& file, const fs::path& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(file.get(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

std::string launch_of_restart() {
  // mpirun passes on the variables that start with OMPI_, and no others unless it is told to.
  const char* const launch = std::getenv("OMPI_LOCKSTEP_LAUNCH");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view text = launch != nullptr ? launch : "";
  return std::string(text.substr(0, std::min<std::size_t>(text.find('\n'), 80)));
}

FolderLock::FolderLock(const fs::path& folder, const LockOptions& options)
    : lock_path_(folder / lock_file),
      stop_path_(folder / stop_file),
      identity_(new_identity(options)) {
  for (int tries = 1; !try_to_take(options); ++tries) {
    if (tries == 10) reject("cannot lock {}: other jobs keep taking it", folder.string());
  }
  heartbeat_ = std::jthread([this, interval = options.lease / beats_in_a_lease](
                                const std::stop_token& end) { send_heartbeats(end, interval); });
}

bool FolderLock::try_to_take(const LockOptions& options) {
  file_ = open_file(lock_path_, O_RDWR | O_CREAT);
  if (!file_) reject_unwritable_file(lock_path_);
  const KernelLock kernel = ask_kernel(file_, F_OFD_SETLK, options);
  if (const std::optional<std::string> holder = living_holder(lock_path_, kernel, options)) {
    throw FolderInUse(
        fmt::format("{} is in use by {}.\nWait for that job, end it with `request_stop`, or give "
                    "`FitOptions::out` another folder.",
                    lock_path_.parent_path().string(), describe_holder(*holder)));
  }
  if (!is_same_file(file_, lock_path_)) return false;
  if (kernel == KernelLock::held || !read_text(lock_path_).empty()) {
    // A dead node's lock stays with the old file, and so does a heartbeat that comes late.
    taken_over_ = true;
    if (::unlink(lock_path_.c_str()) != 0 && errno != ENOENT) reject_unwritable_file(lock_path_);
    return false;
  }
  stop_requested_ = is_predecessor(read_text(stop_path_), options);
  // It exists from the start, because NFS may remember for a minute that a name is absent.
  write_text(stop_path_, stop_requested_ ? identity_ : "");
  write_text(lock_path_, identity_);
  if (kernel == KernelLock::free) return true;
  // Of jobs that start together, the last to write wins.
  std::this_thread::sleep_for(options.lease / beats_in_a_lease);
  return read_text(lock_path_) == identity_;
}

FolderLock::~FolderLock() {
  heartbeat_ = {};
  if (!open_own()) return;
  // The next job copes with either file, if it stays.
  static_cast<void>(::unlink(stop_path_.c_str()));
  static_cast<void>(::unlink(lock_path_.c_str()));
}

io::Descriptor FolderLock::open_own() {
  io::Descriptor file = open_file(lock_path_, O_RDWR);
  Text buffer{};
  // Any other failure may pass, and does not mean that the lock is another's.
  if (!file && errno == ENOENT) lost_ = true;
  const std::string_view text = read_start(file, buffer);
  if (text.starts_with(identity_)) return file;
  if (!text.empty()) lost_ = true;
  return io::Descriptor();
}

void FolderLock::send_heartbeats(const std::stop_token& end, std::chrono::milliseconds interval) {
  constexpr int looks_in_a_beat = 4;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any pause;
  Text buffer{};
  for (std::int64_t look = 1; !end.stop_requested(); ++look) {
    pause.wait_for(lock, end, interval / looks_in_a_beat, [] { return false; });
    if (read_start(open_file(stop_path_, O_RDONLY), buffer) == identity_) stop_requested_ = true;
    if (look % looks_in_a_beat != 0) continue;
    const char* const last = fmt::format_to(buffer.data(), "{}\n", look / looks_in_a_beat);
    // Closing sends it to the server. If that keeps failing, so will the next checkpoint.
    [[maybe_unused]] const ssize_t written =
        ::pwrite(open_own().get(), buffer.data(), static_cast<std::size_t>(last - buffer.data()),
                 std::ssize(identity_));
  }
}

void FolderLock::check() const {
  if (lost_) fail_for_lost(lock_path_.parent_path());
}

void FolderLock::confirm(const fs::path& folder, const std::string& identity) {
  constexpr int most_looks = 5;
  for (int look = 1; look <= most_looks; ++look) {
    const io::Descriptor file = open_file(folder / lock_file, O_RDONLY);
    if (!file && errno == ENOENT) fail_for_lost(folder);
    Text buffer{};
    const std::string_view text = read_start(file, buffer);
    if (text.starts_with(identity)) return;
    if (!text.empty()) fail_for_lost(folder);
    std::this_thread::sleep_for(200ms);
  }
  fail("cannot read {}, so another job may have taken the folder", (folder / lock_file).string());
}

std::optional<std::string> FolderLock::request_stop(const fs::path& folder,
                                                    const LockOptions& options) {
  const io::Descriptor file = open_file(folder / lock_file, O_RDONLY);
  if (!file && errno == ENOENT) return std::nullopt;
  if (!file) reject_unwritable_file(folder / stop_file);
  const std::optional<std::string> holder =
      living_holder(folder / lock_file, ask_kernel(file, F_OFD_GETLK, options), options);
  const std::string text = holder.value_or(read_text(folder / lock_file));
  const bool may_be_restarted =
      first_lines(text, 3).find(' ', first_lines(text, 2).size()) != std::string_view::npos;
  if (!holder && !may_be_restarted) return std::nullopt;
  write_text(folder / stop_file, first_lines(text, 3));
  return holder ? describe_holder(text) : "the failed job's automatic restart, if one follows,";
}

}  // namespace lockstep
