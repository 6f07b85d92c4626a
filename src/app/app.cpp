// The main function of train_app: it starts the job, parses the command line and runs the command.
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <future>
#include <iostream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <lockstep/app/app.hpp>
#include <lockstep/train/stopping.hpp>

#include "app/commands.hpp"
#include "app/config_file.hpp"
#include "app/doctor/full.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/stores.hpp"

namespace lockstep::app {
namespace {

/// Returns a config file's options, or none if it cannot be read quickly. A pipe is left alone,
/// since it can be read only once.
Layer peek_at_config(const std::filesystem::path& path) {
  std::packaged_task<Layer()> read(
      [path] { return std::filesystem::is_regular_file(path) ? read_config(path) : Layer(); });
  std::future<Layer> options = read.get_future();
  // No watchdog runs yet. If the file hangs, the job reads it again under one.
  std::thread(std::move(read)).detach();
  const bool in_time = options.wait_for(std::chrono::seconds(10)) == std::future_status::ready;
  return in_time ? options.get() : Layer();
}

/// Parses the command line before MPI starts. The job parses it again, and reports a mistake once.
CommandLine peek_at_line(int argc, char** argv, const std::vector<OwnModel>& models) {
  try {
    const Program program = program_of(std::filesystem::path(argv[0]).filename(), models);
    return parse_command_line(commands, {argv + 1, argv + argc}, program);
  } catch (const std::exception&) {
    return {};
  }
}

/// Finds --timeout ahead of the other options, since it must be known before MPI starts.
std::chrono::milliseconds find_timeout(Layer options) {
  try {
    if (!options.has("timeout") && options.has("config"))
      options = peek_at_config(options.get("config"));
    if (const auto timeout = parse_duration(options.get("timeout"))) return *timeout;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the job reports it, once
  }
  return CommunicatorOptions().timeout;
}

}  // namespace

void print_result(std::string_view text) {
  if (!(std::cout << text << std::flush) || std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    fail("cannot write to the standard output");
  }
}

void give_result(const CommandLine& line, std::string_view text) {
  if (line.caller == nullptr) return print_result(text);
  line.caller->text += text;
}

int main(int argc, char** argv, const std::vector<OwnModel>& models) {
  set_message_filter(with_flag_names);
  const CommandLine early = peek_at_line(argc, argv, models);
  if (checks::runs_full(early)) return checks::run_full(early);
  // A signal may come while MPI starts or the data is read. Training then stops after one step.
  HeldSignals signals;
  // Parsing happens inside the job, so that help and errors are printed once, and not by every
  // rank.
  return run_watched(argc, argv, find_timeout(early.options), [&](Communicator& communicator) {
    const Program program = program_of(std::filesystem::path(argv[0]).filename(), models);
    CommandLine line = parse_command_line(commands, {argv + 1, argv + argc}, program);
    line.words.assign(argv, argv + argc);
    const io::StoreScope stores;
    if (line.command != &commands.front()) signals.let_through();
    if (line.reply.empty()) line.command->run(communicator, line);
    // Printing an empty reply still fails if earlier output was lost. Training is exempt: its
    // result is the run's folder, whatever became of its log.
    if (communicator.rank() == 0 && line.command != &commands.front()) print_result(line.reply);
  });
}

}  // namespace lockstep::app
