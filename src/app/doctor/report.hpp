// What `doctor --full` writes for a bug report.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::app::checks {

enum class Verdict : std::uint8_t { passed, failed, skipped };

struct CaseResult {
  std::string name;
  Verdict verdict = Verdict::failed;
  /// One line.
  std::string detail;
  double seconds = 0;
  /// Whether it failed at its limit, or at its job's own timeout.
  bool has_timed_out = false;
  /// The command that ran it, for a shell, and all that it printed.
  std::string command;
  std::string output;
};

/// Returns the result's line of the table.
std::string format_result(const CaseResult& result);

class Report {
 public:
  /// `cases` is how many are to come.
  Report(bool is_rehearsal, std::size_t cases);

  void add(CaseResult result);
  std::size_t count(Verdict verdict) const;
  /// Such as "9 passed, 0 failed, 2 skipped".
  std::string score() const;
  /// The build, the host, the table, and the cases' output, with the failures first.
  std::string text() const;

 private:
  bool is_rehearsal_;
  std::size_t cases_;
  std::string head_;
  std::vector<CaseResult> results_;
};

/// Returns the reports in a file, to put a new one after, or nothing if the file is absent or
/// empty. Throws InputError if it is anything else, which a report must not replace.
std::string earlier_reports(const std::filesystem::path& file);

/// Returns the rest of each line that begins with `mark`.
std::vector<std::string> lines_after(std::string_view mark, const std::string& text);

}  // namespace lockstep::app::checks
