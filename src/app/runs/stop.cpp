#include <fmt/core.h>

#include <lockstep/train/fit.hpp>

#include "app/commands.hpp"
#include "app/data/outputs.hpp"

namespace lockstep::app {

void stop(Communicator& communicator, const CommandLine& line) {
  if (line.run.empty()) throw InputError("stop needs a run's folder.\nGive the job's --out.");
  if (communicator.rank() != 0) return;
  if (std::error_code ignored; !std::filesystem::is_directory(line.run, ignored)) {
    throw InputError(fmt::format("{} is not a folder.\nGive the job's --out.", line.run.string()));
  }
  const std::optional<std::string> job = request_stop(line.run);
  if (!job) throw InputError(fmt::format("no job is running in {}", line.run.string()));
  print_result(fmt::format("asked {} to save and exit\n", *job));
}

}  // namespace lockstep::app
