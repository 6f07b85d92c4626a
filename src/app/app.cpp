#include <chrono>
#include <filesystem>
#include <future>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <lockstep/app/app.hpp>
#include <lockstep/train/stopping.hpp>

#include "app/commands.hpp"
#include "app/config_file.hpp"
#include "app/data/outputs.hpp"

namespace lockstep::app {
namespace {

/// A config file's options, or none if it cannot be read at once. A pipe is left alone, since it
/// can be read only once.
Layer peek_at_config(const std::filesystem::path& path) {
  std::packaged_task<Layer()> read(
      [path] { return std::filesystem::is_regular_file(path) ? read_config(path) : Layer(); });
  std::future<Layer> options = read.get_future();
  // No watchdog runs yet. If the file hangs, the job reads it again under one.
  std::thread(std::move(read)).detach();
  const bool in_time = options.wait_for(std::chrono::seconds(10)) == std::future_status::ready;
  return in_time ? options.get() : Layer();
}

/// --timeout, which must be known before MPI starts.
std::chrono::milliseconds find_timeout(int argc, char** argv, const std::vector<OwnModel>& models) {
  Settings settings;
  settings.timeout = CommunicatorOptions{}.timeout;
  try {
    const Program program = program_of(std::filesystem::path(argv[0]).filename(), models);
    Layer options = parse_command_line(commands, {argv + 1, argv + argc}, program).options;
    const Option* const timeout = find_option("timeout");
    const Option* const config = find_option("config");
    if (!options.contains(timeout) && options.contains(config)) {
      store(*config, options.at(config), settings);
      options = peek_at_config(settings.config);
    }
    if (options.contains(timeout)) store(*timeout, options.at(timeout), settings);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the job reports it, once
  }
  return settings.timeout;
}

}  // namespace

int main(int argc, char** argv, const std::vector<OwnModel>& models) {
  // A signal may come while MPI starts or the data is read. Training then stops after one step.
  HeldSignals signals;
  // Parsing too is inside the job, so that help and errors appear once and not once a rank.
  return run_watched(argc, argv, find_timeout(argc, argv, models), [&](Communicator& communicator) {
    const Program program = program_of(std::filesystem::path(argv[0]).filename(), models);
    CommandLine line = parse_command_line(commands, {argv + 1, argv + argc}, program);
    line.words.assign(argv, argv + argc);
    if (line.command != &commands.front()) signals.let_through();
    if (line.reply.empty()) line.command->run(communicator, line);
    // Even without a reply, this reports earlier output that was lost. Training's result is its
    // folder, whatever became of its log.
    if (communicator.rank() == 0 && line.command != &commands.front()) print_result(line.reply);
  });
}

}  // namespace lockstep::app
