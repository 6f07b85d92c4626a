#include "runtime/console.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/system.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr int widest = 160;
constexpr std::string_view erase_to_end = "\x1b[K";

/// Opens the terminal that shows this process's output, or returns -1.
int open_terminal() {
  const char* const kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe)
  if (isatty(STDOUT_FILENO) == 0 || (kind != nullptr && std::string_view(kind) == "dumb"))
    return -1;
  if (tcgetpgrp(STDOUT_FILENO) >= 0) return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);

  // This is not the controlling terminal: mpirun gives each rank a pseudo-terminal, and copies from
  // it to its own output, which may be a file. The launcher is the first ancestor that writes
  // elsewhere, since a wrapper script may stand in between.
  struct stat own {};
  if (fstat(STDOUT_FILENO, &own) != 0) return -1;
  for (std::int64_t pid = getppid(); pid > 0; pid = process_status(pid, "PPid:").value_or(0)) {
    const std::string output = fmt::format("/proc/{}/fd/1", pid);
    struct stat theirs {};
    if (stat(output.c_str(), &theirs) != 0 || !S_ISCHR(theirs.st_mode)) return -1;
    if (theirs.st_rdev == own.st_rdev) continue;
    const int descriptor = open(output.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0 || isatty(descriptor) != 0) return descriptor;
    close(descriptor);
    return -1;
  }
  return -1;
}

}  // namespace

Console::Console(std::FILE* stream)
    : stream_(stream), terminal_(stream == stdout ? open_terminal() : -1) {
  status_.reserve(widest);
}

Console::~Console() {
  set_status({});
  if (is_terminal()) close(terminal_);
}

void Console::print(std::string_view line) {
  if (stream_ == nullptr) return;
  if (!status_.empty()) {
    put("\r");
    put(erase_to_end);
  }
  // A line of progress must not allocate.
  displays_unchanged(line) ? put(line) : put(for_display(line));
  put("\n");
  if (!status_.empty()) draw_status();
  flush();
}

int Console::width() const {
  winsize size{};
  const bool known = ioctl(terminal_, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  // Writing into the last column would wrap the line on some terminals.
  return std::min((known ? size.ws_col : 80) - 1, widest);
}

void Console::set_status(std::string_view text) {
  if (!is_terminal() || (text.empty() && status_.empty())) return;
  status_ = text.substr(0, static_cast<std::size_t>(width()));
  draw_status();
  flush();
}

// Training goes on when nobody can read its output, so write errors are dropped.
void Console::put(std::string_view text) const {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stream_));
}

void Console::flush() const {
  static_cast<void>(std::fflush(stream_));
}

void Console::draw_status() const {
  put("\r");
  put(status_);
  put(erase_to_end);
}

}  // namespace lockstep
