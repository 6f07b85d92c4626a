// Decides what a job inherits from the run that it resumes or fine-tunes, and checks that the
// parent run was not trained on this job's validation set.
#include <algorithm>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include "app/adapters.hpp"
#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/language.hpp"
#include "app/pretrained.hpp"
#include "app/runs/runs.hpp"
#include "checkpoint/initial_weights.hpp"
#include "core/fail.hpp"
#include "data/sampling/overlap.hpp"
#include "io/stores.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

/// `fit` writes model.json after config.toml and encoding.json, so a run that has it has those.
fs::path run_to_resume(const fs::path& out) {
  return !out.empty() && is_present(out / "run.json") && is_present(out / "model.json") ? out : "";
}

/// Whether arrays have other labels than a run's, which its loss and statistics then do not suit.
bool has_other_labels(const Layer& training, const Layer& given) {
  return training.get<bool>("autoencoder") != given.get<bool>("autoencoder") ||
         (given.has("label-key") &&
          training.get<Names>("label-key") != given.get<Names>("label-key"));
}

/// Returns the options of a run that its weights depend on, except those that the user has given.
Layer inherit_for_training(const SavedRun& run, const Layer& training, const Layer& given,
                           bool is_resumed) {
  std::vector<std::string_view> names{"model", "tokenizer", "augment", "raw-values"};
  if (!given.has("model")) names.emplace_back("eval-model");
  if (!given.has("augment")) names.emplace_back("val-transform");
  // The seed decides which examples are held out.
  if (given.has("val-split")) names.emplace_back("seed");
  if (run.model.has("context")) names.emplace_back("classes");
  // Adapters go on training over the same weights. A run that resumes may have got those as --init.
  if (!is_resumed || training.has("init")) {
    names.insert(names.end(), {"lora", "lora-alpha", "lora-targets", "base"});
  }
  // An autoencoder is often the start of a model with other labels.
  const bool has_field =
      (run.encoding.field || training.has("time-axis")) && !training.get<bool>("autoencoder");
  if (run.encoding.table && !given.has("label-key")) names.emplace_back("loss");
  if (has_field && !has_other_labels(training, given)) {
    names.emplace_back("loss");
    // Without its mask, the run would learn the fill values.
    if (!given.has("labels")) names.insert(names.end(), {"input-key", "label-key", "mask-key"});
    names.insert(names.end(), {"mask-nan", "fill-inputs"});
    // Without its windows, the run would learn to copy its input.
    if (!given.has("labels")) names.insert(names.end(), {"time-axis", "history", "lead"});
  }
  Layer layer;
  for (const std::string_view name : names) {
    if (training.has(name) && !given.has(name)) layer.set(name, training.at(find_option(name)));
  }
  // A run that a C++ program saved has recorded only the transforms of its validation set.
  if (training.empty() && !run.encoding.transforms.empty()) {
    layer.set("augment", run.encoding.transforms);
  }
  return layer;
}

/// The user's lists of transforms get the size and the normalization that the run's weights expect.
void complete_transforms(Resolved& resolved, const SavedRun& run) {
  const std::string trained = run.model.get("val-transform");
  for (const std::string_view name : {"augment", "val-transform"}) {
    const std::string list = resolved.given.get(name);
    if (list.empty() || !resolved.values.has(name)) continue;
    resolved.derive(name, completed_transforms(list, trained));
  }
}

/// Returns the file that --init stands for. A run's folder stands for its newest weights. When a
/// run resumes, it stands for those that the run started from, which may have been pruned since.
std::string weights_of(const RunPath& init, const SharedRun& resumed) {
  if (resumed) {
    std::string started_from = read_training_options(resumed.path()).get("init");
    const std::optional<RunPath> run = find_run(started_from);
    if (!started_from.empty() && !is_present(started_from)) {
      return started_from;
    }
    if (run && !init.names_weights() && fs::equivalent(run->folder, init.folder))
      return started_from;
  }
  return init.read_weights().file.string();
}

/// Returns the names of a model's outputs, or none if they are only numbered.
Names output_names(const data::Encoding& encoding) {
  Names names = encoding.classes;
  for (const data::Target& target : encoding.targets) {
    if (!target.name.empty()) names.push_back(target.name);
  }
  return names;
}

bool is_same_path(const fs::path& first, const fs::path& second) {
  if (io::is_url(first) || io::is_url(second)) return first == second;
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(first), ignored) ==
         fs::weakly_canonical(fs::absolute(second), ignored);
}

/// Whether --init stands for the weights of which the run that resumes has a copy. Those in their
/// own run may have been pruned or rewritten since.
bool names_copied_base(const Layer& given, const SharedRun& resumed) {
  if (!resumed || !given.has("init") || given.has("base") ||
      !is_present(resumed.path() / base_copy) ||
      read_training_options(resumed.path()).has("init")) {
    return false;
  }
  const std::optional<RunPath> run = find_run(given.get("init"));
  return !is_present(given.get("init")) ||
         (run && is_same_path(run->folder, read_run(resumed.path()).base_run));
}

/// Returns nothing if the run has not recorded its options, or this program cannot follow them.
std::optional<ParentData> find_parent_data(const Program& program, const SharedRun& parent,
                                           const SavedRun& run) {
  const CommandLine line{.program = program,
                         .command = &commands.front(),
                         .options = read_training_options(parent.path())};
  if (line.options.empty()) return std::nullopt;
  try {
    return ParentData{parent.name(), resolve(line), run.history(/*resumes=*/true),
                      read_validation_fingerprint(parent.path())};
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// Opens the parent run's data. All ranks get nothing if the files are gone or no longer readable.
std::optional<data::Split> reopen(Communicator& communicator, const ParentData& parent) {
  const Settings& settings = parent.resolved.settings;
  // Each rank opens plain text and built-in data by itself, so ranks might disagree on whether they
  // exist.
  const bool is_plain_text = holds_on_rank_zero(communicator, [&] {
    return settings.language_model &&
           format_of(settings, settings.data).text != data::TextFormat::jsonl;
  });
  if (is_plain_text || find_dataset(settings) != nullptr) return std::nullopt;
  try {
    return open_data(parent.resolved, communicator, parent.history);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<std::int64_t> Origin::init_classes(const data::Encoding& encoding,
                                               std::int64_t outputs) const {
  const Names names = output_names(encoding);
  if (!init || names.empty()) return {};
  Names old_names = output_names(init->encoding);
  if (old_names.empty()) {
    const auto count = init->model.get<std::int64_t>("classes");
    while (std::ssize(old_names) < count) old_names.push_back(std::to_string(old_names.size()));
  }
  if (old_names.empty() || old_names == names) return {};
  std::map<std::string_view, std::int64_t> old_numbers;
  for (const std::string& name : old_names) old_numbers.emplace(name, std::ssize(old_numbers));
  std::vector<std::int64_t> numbers;
  for (const std::string& name : names) {
    const auto found = old_numbers.find(name);
    numbers.push_back(found != old_numbers.end() ? found->second : -1);
  }
  numbers.resize(outputs, -1);
  return numbers;
}

Origin find_origin(Communicator& communicator, CommandLine line) {
  const bool is_root = communicator.rank() == 0;
  const bool trains = line.command->id == in_train;
  line = with_folders_read(communicator, with_config_read(std::move(line)));
  const Layer& given = line.options;
  const SharedRun resumed(communicator,
                          is_root && trains ? run_to_resume(given.get("out")) : fs::path());
  const auto is_input = [](const auto& entry) { return entry.first->has(names_input); };
  if (resumed && std::ranges::none_of(given, is_input)) {
    line.options.set("config", (resumed.path() / "config.toml").string());
    line = with_config_read(std::move(line));
  }

  const bool has_init = given.has("init");
  if (holds_on_rank_zero(communicator, [&] { return names_copied_base(given, resumed); })) {
    line.options.erase(find_option("init"));
    line.options.set("base", (resumed.path() / base_copy).string());
  }
  const std::optional<RunPath> init = is_root ? find_run(given.get("init")) : std::nullopt;
  const SharedRun parent(communicator, init ? init->folder : fs::path());
  std::optional<SavedRun> parent_run;
  if (parent) parent_run = read_run(parent.path());
  if (parent) require_same_adapters(given, parent_run->model, parent.name());
  // A checkpoint that a run has long since started from may have been pruned.
  if (init && (!resumed || is_present(given.get("init")))) {
    line.options.set("init", weights_of(*init, resumed));
  }

  History history;
  Layer inherited;
  // A run that resumes has kept what it took from its parent, which may be gone by now.
  if (const SharedRun& source = resumed ? resumed : parent) {
    const SavedRun run = resumed ? read_run(resumed.path()) : *parent_run;
    history = {.encoding = run.encoding,
               .resumes = static_cast<bool>(resumed),
               .is_from_first_release = resumed && !run.split_digest};
    if (has_init && !history.is_from_first_release) {
      const Layer training = read_training_options(source.path());
      require_same_channels(given, training);
      inherited = inherit_for_training(run, training, given, history.resumes);
      if (!resumed) inherited = with_given_base(std::move(inherited), given);
      if (!resumed && !run.encoding.table && has_other_labels(training, given))
        history.encoding->targets.clear();
    }
  }
  Resolved resolved = resolve_together(communicator, line, inherited);
  if (parent && !history.is_from_first_release) complete_transforms(resolved, *parent_run);
  with_weights_on_rank_0(communicator, [&] {
    if (parent_run) parent_run->require_base(resolved.settings.base);
    if (resumed && resolved.settings.lora > 0)
      read_run(resumed.path()).require_base(resolved.settings.base);
  });
  std::optional<ParentData> parent_data;
  if (parent_run && !resumed) parent_data = find_parent_data(line.program, parent, *parent_run);
  if (parent_data && !resolved.given.has("data") &&
      find_dataset(parent_data->resolved.settings) == nullptr) {
    reject("--init takes the weights of {}, but not its examples.\nGive --data.",
           parent.name().string());
  }
  if (resumed || !parent) apply_pretrained_config(communicator, line, resolved);
  return {std::move(resolved), std::move(history), std::move(parent_run), std::move(parent_data)};
}

void ParentData::require_unseen(Communicator& communicator, const Settings& settings,
                                const data::Source& validation) const {
  const auto refuse = [&](const std::string& remedy) {
    reject("the validation set has examples that {} was trained on.\n{}", run.string(), remedy);
  };
  const std::string give_others = "Give --val-data examples that it has not seen.";
  const Settings& trained = resolved.settings;
  const bool splits_same_files = holds_on_rank_zero(communicator, [&] {
    return settings.val_split > 0 && std::ranges::equal(settings.data, trained.data, is_same_path);
  });
  // Texts and windows hold out their ends, whatever the seed is.
  const bool is_random = !trained.time_axis && (!settings.language_model || reads_jsonl(settings));
  const bool is_same_draw = settings.val_split == trained.val_split &&
                            settings.time_axis == trained.time_axis &&
                            (!is_random || settings.seed == trained.seed);
  if (splits_same_files && !is_same_draw) {
    refuse(trained.val_split == 0 || settings.time_axis != trained.time_axis
               ? give_others
               : fmt::format("Give its --val-split {} and --seed {}.", trained.val_split,
                             trained.seed));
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

}  // namespace lockstep::app
