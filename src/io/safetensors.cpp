// safetensors: a header's length as a u64, the header, the data. The header is JSON:
//   {"fc.bias": {"dtype": "F32", "shape": [10], "data_offsets": [0, 40]}, "__metadata__": {...}}
//
// transformers and timm save a model's weights as a folder with model.safetensors, or with shards
// and an index such as {"weight_map": {"fc.bias": "model-00002-of-00002.safetensors"}}.
#include <algorithm>
#include <array>
#include <set>
#include <system_error>
#include <tuple>
#include <vector>

#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/range.hpp>
#include <lockstep/io/atomic_file.hpp>
#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/byte_order.hpp"
#include "io/file_system.hpp"
#include "io/parsers.hpp"
#include "io/text.hpp"

namespace lockstep::io {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::size_t length_bytes = 8;
/// The format allows 100 MB, which would take gigabytes to parse.
constexpr std::uint64_t most_header_bytes = 16U << 20U;
/// The limit on the entries, and on the values in one. Only the metadata has more than a few.
constexpr std::int64_t most_values = 100'000;
constexpr std::string_view metadata_key = "__metadata__";
/// The format's names of the types, in the order of DType.
constexpr std::array<std::string_view, 12> safetensors_types{
    "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64", "F16", "BF16", "F32", "F64"};

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  /// Its bytes, counted from the start of the data.
  Range bytes;
};

DType parse_entry_type(const Json& entry) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) reject("it has no dtype");
  const auto& name = type->get_ref<const std::string&>();
  if (name == "BOOL") return DType::u8;
  const auto* const found = std::find(safetensors_types.begin(), safetensors_types.end(), name);
  if (found == safetensors_types.end()) {
    reject("its type {:.20} is not supported. Save it as F32, F16 or BF16", name);
  }
  return static_cast<DType>(found - safetensors_types.begin());
}

std::vector<std::int64_t> parse_sizes(const Json& entry, const char* key) {
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && std::in_range<std::int64_t>(item.get<std::uint64_t>());
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    reject("\"{}\" must be a list of sizes", key);
  }
  return list->get<std::vector<std::int64_t>>();
}

Entry parse_entry(const std::string& name, const Json& entry) {
  try {
    const TensorView tensor{parse_entry_type(entry), Shape(parse_sizes(entry, "shape"))};
    const std::vector<std::int64_t> offsets = parse_sizes(entry, "data_offsets");
    if (offsets.size() != 2) reject("\"data_offsets\" must be a start and an end");
    const Range bytes{offsets[0], offsets[1]};
    if (std::cmp_not_equal(bytes.size(), tensor.bytes())) {
      reject("{} {} takes {} bytes, and its offsets span {}", to_string(tensor.dtype),
             to_string(tensor.shape), tensor.bytes(), bytes.size());
    }
    return {name, tensor.dtype, tensor.shape, bytes};
  } catch (const InputError& error) {
    reject("tensor \"{:.200}\": {}.", name, error.what());
  }
}

void check_metadata(const Json& metadata) {
  const auto is_string = [](const Json& item) { return item.is_string(); };
  if (metadata.is_null()) return;
  if (!metadata.is_object() || !std::all_of(metadata.begin(), metadata.end(), is_string)) {
    reject("{} must map strings to strings.", metadata_key);
  }
}

/// Takes entries as the parser meets them: a finished document would hide a repeated name.
std::vector<Entry> parse_entries(const std::string& text) {
  using Event = Json::parse_event_t;
  std::vector<Entry> entries;
  std::set<std::string> names;
  std::string name;
  std::int64_t values = 0;
  const auto visit = [&](int depth, Event event, const Json& value) {
    if (depth > 3 || (depth > 1 && event == Event::object_start)) {
      reject("the header is damaged: it nests too deeply.");
    }
    values = depth > 1 ? values + 1 : 0;
    if (values > most_values) {
      reject("the header is damaged: \"{:.200}\" has more than {} values.", name,
             format_count(most_values));
    }
    if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
    if (event == Event::key) {
      name = value.get<std::string>();
      if (!names.insert(name).second) reject("the name \"{:.200}\" is used twice.", name);
      if (std::ssize(names) > most_values) {
        reject("it has more than {} tensors, which is the limit.", format_count(most_values));
      }
      return true;
    }
    if (name == metadata_key) {
      check_metadata(value);
    } else {
      entries.push_back(parse_entry(name, value));
    }
    return false;
  };
  if (!Json::parse(text, visit, /*allow_exceptions=*/false).is_object()) {
    reject("the header is damaged: it is not valid JSON. Copy or download the file again.");
  }
  return entries;
}

constexpr std::string_view index_suffix = ".safetensors.index.json";
constexpr std::size_t most_index_mib = 16;
constexpr std::int64_t most_index_values = 250'000;

bool is_there(const fs::path& path) {
  // Any error here recurs when the file is read, and is reported then.
  std::error_code ignored;
  return is_url(path) ? is_file(path) : fs::exists(fs::symlink_status(path, ignored));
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
  std::vector<std::string> names;
  try {
    names = names_in(folder);
  } catch (const InputError& error) {
    reject("cannot read {}: {}", folder.string(), error.what());
  }
  for (const fs::path name : names) {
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

TensorMap parse_safetensors(InputFile& file) {
  const std::uint64_t header_bytes = little_endian(file.read(length_bytes));
  if (file.start().size() > length_bytes && file.start()[length_bytes] != '{') {
    file.reject_kind("a safetensors file");
  }
  if (header_bytes > most_header_bytes) {
    reject("its header claims {}, and the limit is {}.", format_bytes(header_bytes),
           format_bytes(most_header_bytes));
  }
  std::vector<Entry> entries = parse_entries(file.read(header_bytes));
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.bytes.begin, a.bytes.end) < std::tie(b.bytes.begin, b.bytes.end);
  });

  TensorMap tensors;
  std::int64_t offset = 0;
  for (const Entry& entry : entries) {
    if (entry.bytes.begin != offset) {
      reject("the header is damaged: tensor \"{:.200}\" {}.", entry.name,
             entry.bytes.begin < offset ? "overlaps another" : "follows a gap");
    }
    tensors.emplace(entry.name, file.read_tensor(entry.dtype, entry.shape));
    offset = entry.bytes.end;
  }
  return tensors;
}

TensorMap read_safetensors(const std::filesystem::path& path) {
  return parse_file(path, parse_safetensors);
}

void write_safetensors(const std::filesystem::path& path, const TensorMap& tensors) {
  if (tensors.contains(metadata_key)) {
    reject("cannot write {}: the format reserves the name {}", path.string(), metadata_key);
  }
  // Wider types first, after a padded header, leave every tensor aligned for readers that map.
  std::vector<const TensorMap::value_type*> order;
  for (const auto& named : tensors) order.push_back(&named);
  std::stable_sort(order.begin(), order.end(), [](const auto* a, const auto* b) {
    return size_of(a->second.dtype()) > size_of(b->second.dtype());
  });

  // Older releases of transformers refuse a file that does not say whose layouts it has.
  Json entries = Json::object();
  entries[metadata_key]["format"] = "pt";
  std::size_t offset = 0;
  for (const auto* named : order) {
    const auto& [name, tensor] = *named;
    Json& entry = entries[name];
    entry["dtype"] = safetensors_types.at(static_cast<std::size_t>(tensor.dtype()));
    entry["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    entry["data_offsets"] = std::array{offset, offset + tensor.bytes().size()};
    offset += tensor.bytes().size();
  }
  std::string header;
  try {
    header = entries.dump();
  } catch (const Json::type_error&) {
    reject("cannot write {}: a tensor's name is not valid UTF-8", path.string());
  }
  header.resize(round_up(std::ssize(header), length_bytes), ' ');

  AtomicFile file(path);
  const std::array<std::uint64_t, 1> length{header.size()};
  file.write(std::as_bytes(std::span(length)));
  file.write(header);
  for (const auto* named : order) file.write(named->second.bytes());
  file.commit();
}

std::vector<fs::path> weight_files(const fs::path& path) {
  const StoreScope scope;
  const fs::path named = without_secrets(path);
  const fs::path file = is_folder(named) ? find_in(named) : named;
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
  const StoreScope scope;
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
