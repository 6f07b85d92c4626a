// A model's weights as transformers and timm save them: a folder with model.safetensors, or with
// shards and an index such as {"weight_map": {"fc.bias": "model-00002-of-00002.safetensors"}}.
#include <algorithm>
#include <set>
#include <system_error>

#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/text.hpp"

namespace lockstep::io {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view index_suffix = ".safetensors.index.json";
constexpr std::size_t most_index_mib = 16;
constexpr std::int64_t most_index_values = 250'000;

bool is_there(const fs::path& path) {
  // Whatever hinders this look also hinders the reading, which reports the cause.
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_shard(const fs::path& path) {
  return fnmatch("*-[0-9]*-of-[0-9]*.safetensors", path.filename().c_str(), 0) == 0 &&
         !path.native().ends_with("-of-00001.safetensors");
}

/// The one file of weights in a folder, or the index of its shards.
fs::path find_in(const fs::path& folder) {
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (is_there(folder / usual)) return folder / usual;
  }
  std::vector<std::string> found;
  std::string other;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (is_shard(name)) {
      other = " It has shards, but not the model.safetensors.index.json that lists them.";
    } else if (name.extension() == ".safetensors" || name.native().ends_with(index_suffix)) {
      found.push_back(name);
    } else if (other.empty() && (name.extension() == ".bin" || name.extension() == ".pth" ||
                                 name.extension() == ".pt")) {
      other = fmt::format(" Load {} in PyTorch, and save it with safetensors.torch.save_file.",
                          name.string());
    }
  }
  if (error) reject("cannot read {}: {}.", folder.string(), error.message());
  if (found.empty()) reject("{} has no model.safetensors.{}", folder.string(), other);
  if (found.size() > 1) {
    std::ranges::sort(found);
    reject("{} has several files of weights: {}.\nName one of them.", folder.string(),
           format_list(found));
  }
  return folder / found.front();
}

std::vector<fs::path> shards_of(const fs::path& index) {
  const std::optional<std::string> text = read_text_file(index, most_index_mib << 20U);
  const auto starts_value = [](char letter) {
    return letter == ',' || letter == '[' || letter == '{';
  };
  if (!text || std::ranges::count_if(*text, starts_value) > most_index_values) {
    reject("{} is larger than the limit for an index of shards: {} MiB and {} values",
           index.string(), most_index_mib, format_count(most_index_values));
  }
  const Json document = Json::parse(*text, nullptr, /*allow_exceptions=*/false);
  const auto map = document.find("weight_map");
  if (map == document.end() || !map->is_object() || map->empty() ||
      !std::all_of(map->begin(), map->end(), [](const Json& file) { return file.is_string(); })) {
    reject("{} is no index of shards: that is JSON with a \"weight_map\" from tensors to files",
           index.string());
  }
  std::set<fs::path> shards;
  for (const Json& file : *map) {
    const fs::path name = file.get<std::string>();
    if (name.has_parent_path()) {
      reject("{} lists {:.200}, which is not in its own folder", index.string(), name.string());
    }
    const auto [shard, is_new] = shards.insert(index.parent_path() / name);
    if (is_new && !is_there(*shard)) {
      reject("{} lists the shard {:.200}, which is not there.\nPut all shards beside it.",
             index.string(), name.string());
    }
  }
  return {shards.begin(), shards.end()};
}

}  // namespace

std::vector<fs::path> weight_files(const fs::path& path) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? find_in(path) : path;
  if (file.native().ends_with(index_suffix)) return shards_of(file);
  if (is_shard(file) && is_there(file)) {
    reject("{} is one of several shards.\nGive their folder, or their model{}.", file.string(),
           index_suffix);
  }
  if (file.filename() == "config.json") {
    reject("{} describes a model, and holds no weights.\nGive its folder.", file.string());
  }
  return {file};
}

TensorMap read_weights(const fs::path& path) {
  TensorMap tensors;
  for (const fs::path& file : weight_files(path)) {
    TensorMap shard = read_safetensors(file);
    tensors.merge(shard);
    if (!shard.empty()) {
      reject("{}: {:.200} is in an earlier shard too.\nCopy or download all shards again.",
             file.string(), shard.begin()->first);
    }
  }
  return tensors;
}

}  // namespace lockstep::io
