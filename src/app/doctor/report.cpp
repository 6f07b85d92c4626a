#include "app/doctor/report.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <sstream>

#include <fmt/chrono.h>
#include <sys/utsname.h>

#include <lockstep/core/version.hpp>

#include "app/doctor/cases.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "runtime/build_id.hpp"

namespace lockstep::app::checks {
namespace {

constexpr std::string_view title = "A report of doctor --full\n";

/// The report may be made public, so it shows no other part of the environment.
constexpr std::array telling_variables{"CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING",
                                       "CUDA_MODULE_LOADING",  "NVIDIA_TF32_OVERRIDE",
                                       "NCCL_GRAPH_REGISTER",  "LOCKSTEP_CPU_MODULE"};

std::string describe_process() {
  std::string text = fmt::format("{}Lockstep {}, build {}, compiler {}\n", title, version(),
                                 build_id(), __VERSION__);
  text += fmt::format("Begun at {:%F %T} UTC\n", fmt::gmtime(std::time(nullptr)));
  if (utsname system{}; uname(&system) == 0)
    text += fmt::format("{} {} on {}\n", system.sysname, system.release, system.machine);
  for (const char* name : telling_variables) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    if (const char* value = std::getenv(name)) text += fmt::format("{}={}\n", name, value);
  }
  return text;
}

/// Keeps the end of a long output, and of a failure also the start, which has the cause.
std::string shortened(const std::string& output, Verdict verdict) {
  const std::size_t start = verdict == Verdict::failed ? 16 << 10 : 0;
  const std::size_t end = verdict == Verdict::failed ? 16 << 10 : 1 << 10;
  if (output.size() <= start + end) return output;
  // A cut at a line's end splits no character.
  const std::size_t head = start == 0 ? 0 : output.rfind('\n', start) + 1;
  const std::size_t tail = std::min(output.find('\n', output.size() - end), output.size());
  return fmt::format("{}[{} left out]{}", output.substr(0, head), format_bytes(tail - head),
                     output.substr(tail));
}

}  // namespace

std::string earlier_reports(const std::filesystem::path& file) {
  if (std::error_code unknown; !std::filesystem::exists(file, unknown)) return "";
  if (std::filesystem::is_regular_file(file)) {
    if (std::filesystem::is_empty(file)) return "";
    std::ifstream stream(file);
    std::string start(title.size(), '\0');
    if (stream.read(start.data(), std::ssize(start)) && start == title)
      return (std::ostringstream() << title << stream.rdbuf() << '\n').str();
  }
  reject("--to: {} exists, and is not a report of the doctor.\nName a new file.", file.string());
}

std::vector<std::string> lines_after(std::string_view mark, const std::string& text) {
  std::istringstream lines(text);
  std::vector<std::string> found;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(mark)) found.push_back(line.substr(mark.size()));
  }
  return found;
}

std::string format_result(const CaseResult& result) {
  constexpr std::array words{"passed", "failed", "skipped"};
  return fmt::format("{:7}  {:32} {:5.1f} s  {}\n",
                     words.at(static_cast<std::size_t>(result.verdict)), result.name,
                     result.seconds, result.detail);
}

Report::Report(bool is_rehearsal, std::size_t cases)
    : is_rehearsal_(is_rehearsal), cases_(cases), head_(describe_process()) {}

void Report::add(CaseResult result) {
  for (const std::string& fact : lines_after(found_mark, result.output)) head_ += fact + '\n';
  result.output = shortened(result.output, result.verdict);
  results_.push_back(std::move(result));
}

std::size_t Report::count(Verdict verdict) const {
  return std::ranges::count(results_, verdict, &CaseResult::verdict);
}

std::string Report::score() const {
  const std::size_t left = cases_ - results_.size();
  return fmt::format("{}{} passed, {} failed, {} skipped{}\n",
                     is_rehearsal_ ? "This was a rehearsal. It says nothing about a GPU.\n" : "",
                     count(Verdict::passed), count(Verdict::failed), count(Verdict::skipped),
                     left > 0 ? fmt::format(", {} not run", left) : "");
}

std::string Report::text() const {
  std::string text = head_ + '\n';
  for (const CaseResult& result : results_) text += format_result(result);
  text += '\n' + score();
  for (const Verdict verdict : {Verdict::failed, Verdict::passed}) {
    for (const CaseResult& result : results_) {
      if (result.verdict != verdict) continue;
      text += fmt::format("\n== {}\n$ {}\n{}", result.name, result.command, result.output);
    }
  }
  return text;
}

}  // namespace lockstep::app::checks
