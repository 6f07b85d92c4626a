#include "train/agreement.hpp"

#include <sstream>

#include "core/fail.hpp"
#include "device/device.hpp"
#include "train/internals.hpp"

namespace lockstep {
namespace {

/// Says how this rank's facts differ from those of rank 0, or nothing.
std::string first_difference(const Communicator& communicator, const std::vector<Fact>& facts,
                             const std::string& of_rank_0) {
  std::istringstream lines(of_rank_0);
  const Fact absent{"", "nothing"};
  for (std::size_t index = 0; index < facts.size() || lines.peek() != EOF; ++index) {
    const Fact& mine = index < facts.size() ? facts[index] : absent;
    Fact theirs;
    if (!std::getline(std::getline(lines, theirs.name), theirs.value)) theirs = absent;
    if (mine.name == theirs.name && mine.value == theirs.value) continue;
    return fmt::format(
        "the ranks differ in {}: {} has {}, and {} has {}.\n"
        "Start all ranks with the same program, options and data.",
        theirs.name.empty() ? mine.name : theirs.name, name_of_rank(communicator, 0), theirs.value,
        name_of_rank(communicator, communicator.rank()), mine.value);
  }
  return {};
}

}  // namespace

void require_agreement(Communicator& communicator, const std::vector<Fact>& facts) {
  std::string text;
  for (const Fact& fact : facts) text += fact.name + '\n' + fact.value + '\n';
  const std::string of_rank_0 = communicator.broadcast_text(text);
  const std::string mine =
      text == of_rank_0 ? "" : first_difference(communicator, facts, of_rank_0);
  for (const std::string& difference : communicator.all_gather_text(mine)) {
    if (!difference.empty()) throw InputError(difference);
  }
}

Program agreed_program(const Strategy& strategy, const Model& model, Mode mode,
                       RecordOptions options) {
  options.autocast = device_of(strategy).precision() == Precision::bf16;
  Program program = build_program(model, mode, options);
  std::vector<Fact> facts;
  for (std::string& line : describe(program)) facts.push_back({"the model", std::move(line)});
  require_agreement(strategy.communicator(), facts);
  return program;
}

std::string on_rank_0(Communicator& communicator, const std::function<std::string()>& work) {
  constexpr char succeeded = '+';
  constexpr char refused = '-';
  std::string outcome;
  try {
    if (communicator.rank() == 0) outcome = succeeded + work();
  } catch (const InputError& error) {
    outcome = refused + std::string(error.what());
  }
  outcome = communicator.broadcast_text(outcome);
  if (outcome.front() == refused) throw InputError(outcome.substr(1));
  return outcome.substr(1);
}

std::string name_of_rank(const Communicator& communicator, int rank) {
  return fmt::format("rank {} ({})", rank, communicator.hosts().at(rank));
}

}  // namespace lockstep
