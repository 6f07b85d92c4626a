// Every later release must open these files. docs/checkpoints.md gives the format.
#include "checkpoint/store.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <utility>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* optimizer_file = "optimizer.safetensors";
constexpr std::array tensor_files{CheckpointStore::model_file, optimizer_file};
constexpr std::string_view prefix = "step-";

/// Returns the file's entry in the manifest.
Json write_tensors(const fs::path& path, const TensorMap& tensors) {
  io::write_safetensors(path, tensors);
  return {{"bytes", fs::file_size(path)}, {"xxh3", checksum_of_file(path)}};
}

Json write_state(const fs::path& folder, TensorMap state) {
  TensorMap optimizer;
  for (auto entry = state.begin(); entry != state.end();) {
    const auto one = entry++;
    if (one->first.starts_with("optimizer/")) optimizer.insert(state.extract(one));
  }
  Json files;
  files[optimizer_file] = write_tensors(folder / optimizer_file, std::exchange(optimizer, {}));
  files[CheckpointStore::model_file] = write_tensors(folder / CheckpointStore::model_file, state);
  return files;
}

void write_manifest(const fs::path& folder, std::int64_t step, const Json& files,
                    const Json& notes) {
  Json manifest{{"step", step}, {"files", files}};
  manifest.update(notes);
  write_record(folder / CheckpointStore::manifest_file, manifest);
}

/// Returns the manifest, or throws Damaged.
Json verify(const fs::path& folder, std::int64_t step) {
  Json manifest = read_record(folder / CheckpointStore::manifest_file);
  if (manifest["step"] != step) throw Damaged("its manifest is that of another step");
  for (const char* name : tensor_files) {
    if (manifest["files"][name]["xxh3"] == checksum_of_file(folder / name)) continue;
    const Json& written = manifest["files"][name]["bytes"];
    const std::uintmax_t bytes = fs::file_size(folder / name);
    throw Damaged(written == bytes
                      ? fmt::format("{} does not match its checksum", name)
                      : fmt::format("{} has {} bytes, and not {}", name, bytes, written.dump()));
  }
  return manifest;
}

}  // namespace

std::vector<std::int64_t> CheckpointStore::steps() const {
  std::vector<std::int64_t> found;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder_, error)) {
    const std::string name = path.filename();
    if (!name.starts_with(prefix)) continue;
    const std::int64_t step = std::strtoll(&name[prefix.size()], nullptr, 10);
    if (step > 0 && path == path_of(step)) found.push_back(step);
  }
  if (error && is_there(folder_)) fail("cannot read {}: {}", folder_.string(), error.message());
  std::ranges::sort(found, std::greater());
  return found;
}

fs::path CheckpointStore::path_of(std::int64_t step) const {
  return folder_ / fmt::format("{}{:09}", prefix, step);
}

Json CheckpointStore::find_newest() {
  Json newest;
  for (const std::int64_t step : steps()) {
    try {
      if (newest_ > 0) {
        // An older one is read only for its format, so that a later release's is never pruned.
        read_record(path_of(step) / manifest_file);
        continue;
      }
      newest = verify(path_of(step), step);
      newest_ = step;
    } catch (const Damaged& how) {
      if (newest_ > 0) continue;
      damage_.push_back(fmt::format("{} is damaged: {}", path_of(step).string(), how.what()));
      damaged_steps_.push_back(step);
    }
  }
  return newest;
}

void CheckpointStore::require_no_damage() const {
  if (damage_.empty()) return;
  reject(
      "no checkpoint is whole:\n{}.\nRestore one from a copy, or remove {} to train from the "
      "start.",
      fmt::join(damage_, ";\n"), folder_.string());
}

TensorMap CheckpointStore::read() const {
  TensorMap state;
  for (const char* name : tensor_files) state.merge(io::read_safetensors(path_of(newest_) / name));
  return state;
}

void CheckpointStore::tidy() {
  remove_leftovers(folder_, confirm_);
  for (const std::int64_t step : steps()) {
    remove_leftovers(path_of(step), confirm_);
    if (step <= newest_) continue;
    if (std::ranges::count(damaged_steps_, step) == 0) {
      fail("{} has appeared since the folder was read.\nLaunch the same command again.",
           path_of(step).string());
    }
    const std::string name = path_of(step).filename();
    const Staging staging(folder_, confirm_);
    staging.take(folder_ / ("damaged-" + name));
    staging.take(path_of(step));
    staging.publish(name, folder_ / ("damaged-" + name));
  }
}

void CheckpointStore::save(std::int64_t step, TensorMap state, const Json& notes) {
  make_folder();
  const Staging staging(folder_, confirm_);
  if (step == newest_) {
    const fs::path manifest = path_of(step) / manifest_file;
    write_manifest(staging / "", step, read_record(manifest).at("files"), notes);
    return staging.publish(manifest_file, manifest);
  }
  write(staging, step, std::move(state), notes);
  newest_ = step;
}

std::unique_ptr<Staging> CheckpointStore::begin_last_save() const {
  make_folder();
  return std::make_unique<Staging>(folder_, confirm_);
}

void CheckpointStore::finish_last_save(const Staging& staging, std::int64_t step, TensorMap state,
                                       const Json& notes) const {
  try {
    write(staging, step, std::move(state), notes);
  } catch (const Error&) {
    if (!is_there(path_of(step))) throw;
  }
}

void CheckpointStore::make_folder() const {
  if (fs::create_directory(folder_)) sync_to_disk(folder_ / "..");
}

void CheckpointStore::write(const Staging& staging, std::int64_t step, TensorMap state,
                            const Json& notes) const {
  const std::string name = path_of(step).filename();
  fs::create_directory(staging / name);
  write_manifest(staging / name, step, write_state(staging / name, std::move(state)), notes);
  staging.publish(name, path_of(step));
}

void CheckpointStore::prune(std::int64_t count, std::int64_t spared) {
  std::optional<Staging> staging;
  for (const std::int64_t step : steps()) {
    if (--count >= 0 || step == spared) continue;
    if (!staging) staging.emplace(folder_, confirm_);
    staging->take(path_of(step));
  }
}

}  // namespace lockstep
