#include "train/fit/slurm.hpp"

#include <array>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <string>

#include <fmt/core.h>

namespace lockstep {
namespace {

using std::chrono::seconds;

std::optional<std::uint32_t> parse_number(std::string_view text) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<std::uint32_t> number_in(const char* variable) {
  const char* const text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? parse_number(text) : std::nullopt;
}

std::optional<seconds> ask_squeue(std::uint32_t job) {
  // A busy controller fails to answer now and then.
  const std::string command = fmt::format(
      "ask() {{ timeout -s KILL 10 squeue -h -j {} -o '%A %L' 2>/dev/null; }}; ask || ask || ask",
      job);
  const auto close = [](std::FILE* pipe) { pclose(pipe); };
  const std::unique_ptr<std::FILE, decltype(close)> answer(popen(command.c_str(), "re"), close);
  // The id of a job array's last task also lists its siblings.
  const std::string ours = fmt::format("{} ", job);
  std::array<char, 64> buffer{};
  while (answer && std::fgets(buffer.data(), buffer.size(), answer.get()) != nullptr) {
    std::string_view line = buffer.data();
    line = line.substr(0, line.find('\n'));
    if (line.starts_with(ours)) return parse_slurm_time(line.substr(ours.size()));
  }
  return std::nullopt;
}

}  // namespace

std::optional<seconds> slurm_time_left() {
  if (const std::optional<std::uint32_t> end = number_in("SLURM_JOB_END_TIME")) {
    // An end in the past was moved after the job had started.
    if (const seconds left(*end - std::time(nullptr)); left > seconds(0)) return left;
  }
  const std::optional<std::uint32_t> job = number_in("SLURM_JOB_ID");
  return job ? ask_squeue(*job) : std::nullopt;
}

std::optional<seconds> parse_slurm_time(std::string_view text) {
  seconds total(0);
  for (const seconds unit : {seconds(1), seconds(60), seconds(3600), seconds(24 * 3600)}) {
    const std::size_t separator = text.find_last_of(":-");
    const std::optional<std::uint32_t> count = parse_number(text.substr(separator + 1));
    if (!count) break;
    total += *count * unit;
    if (separator == std::string_view::npos) return total;
    text = text.substr(0, separator);
  }
  return std::nullopt;
}

}  // namespace lockstep
