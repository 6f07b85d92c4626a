#include "app/runs/finding.hpp"

#include <cerrno>
#include <cstdlib>
#include <map>
#include <sstream>
#include <system_error>

#include <fmt/core.h>

#include <lockstep/io/safetensors.hpp>

#include "app/saved_run.hpp"
#include "io/atomic_file.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

constexpr const char* model_file = "model.safetensors";
constexpr std::string_view step_prefix = "step-";

/// Other programs write a model.json or an encoding.json too, so one name does not decide.
bool is_run(const fs::path& folder) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return fs::exists(folder / name, ignored);
  };
  return has("model.json") ? has("run.json") || has("config.toml")
                           : has("run.json") && has("encoding.json");
}

/// Goes by the names in the path alone.
std::optional<RunPath> run_around(fs::path path) {
  if (is_run(path)) return RunPath{.folder = path};
  const auto parent_of = [](const fs::path& child) {
    return child.has_parent_path() ? child.parent_path() : ".";
  };
  if (path.filename() == model_file) {
    path = parent_of(path);
    if (is_run(path)) return RunPath{.folder = path, .is_model = true};
  }
  const std::string name = path.filename();
  const fs::path above = parent_of(path);
  if (!name.starts_with(step_prefix) || name == step_prefix || above.filename() != "checkpoints" ||
      !is_run(parent_of(above))) {
    return std::nullopt;
  }
  return RunPath{.folder = parent_of(above), .checkpoint = name.substr(step_prefix.size())};
}

Files broadcast_files(Communicator& communicator, Files files) {
  std::string names;
  for (const auto& [name, bytes] : files) names += name + '\n';
  std::istringstream lines(communicator.broadcast_text(names));
  for (std::string name; std::getline(lines, name);) {
    files[name] = communicator.broadcast_text(files[name]);
  }
  return files;
}

bool holds(const fs::path& folder, const Files& files) {
  try {
    return read_run_files(folder) == files;
  } catch (const InputError&) {
    return false;
  }
}

fs::path make_temporary_folder() {
  std::string name = fs::temp_directory_path() / "lockstep-run-XXXXXX";
  if (mkdtemp(name.data()) != nullptr) return name;
  const std::string cause = std::generic_category().message(errno);
  throw Error(fmt::format("cannot make {}: {}.\nSet TMPDIR to a folder that you can write to.",
                          name, cause));
}

}  // namespace

SavedWeights RunPath::read_weights(const std::string& choice) const {
  if (is_model) return {folder / model_file, io::read_safetensors(folder / model_file)};
  return read_saved_weights(folder, checkpoint.empty() ? choice : checkpoint);
}

std::optional<RunPath> find_run(const fs::path& path) {
  if (path.empty()) return std::nullopt;
  // The path comes before its target, since a run's files may be links into a store of data.
  if (std::optional<RunPath> run = run_around(path)) return run;
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  return error ? std::nullopt : run_around(target);
}

SharedRun::SharedRun(Communicator& communicator, const fs::path& folder)
    : name_(communicator.broadcast_text(folder.string())) {
  if (name_.empty() || communicator.size() == 1) return;
  const bool is_root = communicator.rank() == 0;
  const Files files = broadcast_files(communicator, is_root ? read_run_files(name_) : Files());
  if (is_root || holds(name_, files)) return;
  copy_ = make_temporary_folder();
  try {
    for (const auto& [name, bytes] : files) io::write_atomically(copy_ / name, bytes);
  } catch (...) {
    remove_copy();
    throw;
  }
}

SharedRun::~SharedRun() {
  remove_copy();
}

void SharedRun::remove_copy() noexcept {
  // What stays behind is small, and lies where temporary files are cleared.
  std::error_code ignored;
  if (!copy_.empty()) fs::remove_all(copy_, ignored);
}

}  // namespace lockstep::app
