#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace lockstep {

/// The job's output: lines that stay, and on a terminal one status line below them.
class Console {
 public:
  /// Without a stream it drops everything. Only stdout gets a status line.
  explicit Console(std::FILE* stream);
  ~Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  /// Prints a line above the status line. Its control characters are spelled out, since it may
  /// quote a user's file.
  void print(std::string_view line);

  /// Whether the output ends up on a terminal, even by way of mpirun.
  bool is_terminal() const { return terminal_ >= 0; }
  /// How many characters a status line may have at the moment.
  int width() const;
  /// On a terminal, replaces the status line with ASCII text, cut to fit. Empty text removes it.
  void set_status(std::string_view text);

 private:
  void put(std::string_view text) const;
  void flush() const;
  void draw_status() const;

  std::FILE* stream_;
  /// A descriptor that tells the terminal's size, or -1.
  int terminal_;
  std::string status_;
};

}  // namespace lockstep
