#include "app/runs/parent_data.hpp"

#include <algorithm>
#include <string>
#include <system_error>

#include <fmt/core.h>

#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/runs/split.hpp"
#include "data/sampling/overlap.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

bool is_same_path(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(first), ignored) ==
         fs::weakly_canonical(fs::absolute(second), ignored);
}

/// Empty if the files are gone or no longer readable, which all ranks find alike.
std::optional<data::Split> reopen(Communicator& communicator, const ParentData& parent) {
  const Settings& settings = parent.resolved.settings;
  // Ranks open these alone, and so might not agree on whether they are there.
  if (settings.language_model || find_dataset(settings) != nullptr) return std::nullopt;
  try {
    return open_data(parent.resolved, communicator, parent.history);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

void ParentData::require_unseen(Communicator& communicator, const Settings& settings,
                                const data::Source& validation) const {
  const auto refuse = [&](const std::string& remedy) {
    throw InputError(fmt::format("the validation set has examples that {} was trained on.\n{}",
                                 run.string(), remedy));
  };
  const std::string give_others = "Give --val-data examples that it has not seen.";
  const Settings& trained = resolved.settings;
  const bool splits_same_files =
      !communicator
           .broadcast_text(settings.val_split > 0 &&
                                   std::ranges::equal(settings.data, trained.data, is_same_path)
                               ? "yes"
                               : "")
           .empty();
  const bool is_same_draw = settings.val_split == trained.val_split &&
                            (settings.language_model || settings.seed == trained.seed);
  if (splits_same_files && !is_same_draw) {
    refuse(trained.val_split == 0 ? give_others
                                  : fmt::format("Give its --val-split {} and --seed {}.",
                                                trained.val_split, trained.seed));
  }
  const std::optional<data::Split> then = reopen(communicator, *this);
  if (!then) return;
  if (splits_same_files) {
    if (then->validation->fingerprint() == validation_fingerprint) return;
    refuse("The files have changed since, so --val-split draws other examples. " + give_others);
  }
  try {
    data::require_held_out(*then->train, validation, data::Peers::of(communicator));
  } catch (const InputError&) {
    refuse(give_others);
  }
}

std::optional<ParentData> find_parent_data(const Program& program, const SharedRun& parent,
                                           const SavedRun& run) {
  const CommandLine line{.program = program,
                         .command = &commands.front(),
                         .options = read_training_options(parent.path())};
  if (line.options.empty()) return std::nullopt;
  History history;
  history.encoding = run.encoding;
  history.resumes = true;
  history.is_from_first_release = !run.split_digest;
  try {
    return ParentData{parent.name(), resolve(line), history,
                      read_validation_fingerprint(parent.path())};
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace lockstep::app
