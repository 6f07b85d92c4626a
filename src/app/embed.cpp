#include <lockstep/app/embed.hpp>
#include <lockstep/train/stopping.hpp>

#include "app/commands.hpp"
#include "core/text.hpp"
#include "io/stores.hpp"

namespace lockstep::app {
namespace {

/// An exception does not pass the filter that printing applies, so it gets the options' names here.
template <class Call>
auto with_flags_in_errors(Call call) {
  set_message_filter(with_flag_names);
  try {
    return call();
  } catch (const InputError& error) {
    throw InputError(with_flag_names(error.what()));
  } catch (const Error& error) {
    throw Error(with_flag_names(error.what()));
  }
}

}  // namespace

Reply run_command(Communicator& communicator, const std::vector<std::string>& words,
                  const OwnData& data, const std::vector<OwnModel>& models) {
  return with_flags_in_errors([&] {
    Program program = program_of("train_app", models);
    program.own_data = data;
    CommandLine line = parse_command_line(commands, words, program);
    Reply reply{.text = communicator.rank() == 0 ? line.reply : ""};
    if (!line.reply.empty()) return reply;
    line.caller = &reply;
    std::optional<BorrowedSignals> signals;
    if (line.command->id == in_train) signals.emplace();
    const io::StoreScope stores;
    line.command->run(communicator, line);
    return reply;
  });
}

void check_words(const std::vector<std::string>& words) {
  parse_command_line(commands, words);
}

std::vector<data::Field> fields_of(Communicator& communicator,
                                   const std::vector<std::string>& words) {
  return with_flags_in_errors([&] {
    const CommandLine line = parse_command_line(commands, words);
    if (line.command == nullptr) return std::vector<data::Field>();
    const Resolved resolved = resolve(line);
    if (are_tables(resolved.settings, resolved.settings.data)) {
      reject(
          "a table's columns are encoded and scaled by statistics, which the model would not "
          "keep.\n"
          "Give its numbers as arrays, or train the exported model with train_app.");
    }
    if (line.command->id == in_train) return open_data(resolved, communicator, {}).train->fields();
    if (line.command->id == in_predict) {
      return open_for_prediction(resolved, communicator, std::nullopt).dataset->fields();
    }
    return open_for_evaluation(resolved, communicator, {})->fields();
  });
}

}  // namespace lockstep::app
