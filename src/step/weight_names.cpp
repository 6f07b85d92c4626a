#include "step/weight_names.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include "core/ascii.hpp"
#include "core/fail.hpp"

namespace lockstep {
namespace {

/// A name of more parts is taken as it is.
constexpr int most_parts = 32;

using Parts = std::vector<std::string>;

Parts split(std::string_view name) {
  if (std::ranges::count(name, '.') >= most_parts) return {std::string(name)};
  return split_at('.', name);
}

std::string join(std::span<const std::string> parts) {
  return fmt::to_string(fmt::join(parts, "."));
}

std::optional<unsigned> number_of(const std::string& part) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), number);
  if (error != std::errc() || end != part.data() + part.size()) return std::nullopt;
  return number;
}

/// Whether the parts end as `pattern` does, in which # is any number and * is any part.
bool ends_like(const Parts& parts, std::string_view pattern) {
  const Parts wanted = split(pattern);
  return parts.size() >= wanted.size() &&
         std::equal(wanted.rbegin(), wanted.rend(), parts.rbegin(),
                    [](const std::string& want, const std::string& part) {
                      return want == "#" ? number_of(part).has_value()
                                         : want == "*" || want == part;
                    });
}

/// torchvision's name for a tensor in the body of transformers' ResNet.
std::optional<std::string> from_transformers_resnet(const Parts& parts) {
  if (!ends_like(parts, "convolution.*") && !ends_like(parts, "normalization.*")) return {};
  const auto from_end = [&](std::size_t index) { return parts[parts.size() - index]; };
  const auto next = [&](std::size_t index) { return number_of(from_end(index)).value_or(0) + 1; };
  const bool is_conv = from_end(2) == "convolution";
  const char* const layer = is_conv ? "conv" : "bn";
  if (ends_like(parts, "embedder.embedder.*.*")) return fmt::format("{}1.{}", layer, from_end(1));
  if (ends_like(parts, "stages.#.layers.#.layer.#.*.*")) {
    return fmt::format("layer{}.{}.{}{}.{}", next(7), from_end(5), layer, next(3), from_end(1));
  }
  if (ends_like(parts, "stages.#.layers.#.shortcut.*.*")) {
    return fmt::format("layer{}.{}.downsample.{}.{}", next(6), from_end(4), is_conv ? 0 : 1,
                       from_end(1));
  }
  return {};
}

/// DistributedDataParallel and torch.compile each add a part, also to a module within a model.
Parts unwrapped(const std::string& name, bool is_transformers_resnet) {
  Parts parts = split(name);
  std::erase_if(parts, [](const auto& part) { return part == "module" || part == "_orig_mod"; });
  if (!is_transformers_resnet) return parts;
  if (ends_like(parts, "classifier.1.*")) return {"fc", parts.back()};
  const std::optional<std::string> name_here = from_transformers_resnet(parts);
  return name_here ? split(*name_here) : parts;
}

/// The prefix, which may be empty, behind which the file has the most of the model's variables.
Parts find_prefix(const std::string& file, const std::vector<Parts>& names,
                  const Names& variables) {
  std::map<Parts, std::size_t> counts{{Parts(), 0}};
  for (const Parts& parts : names) {
    const std::string name = join(parts);
    std::size_t start = 0;
    for (auto part = parts.begin(); part != parts.end(); start += (part++)->size() + 1) {
      if (variables.contains(std::string_view(name).substr(start))) ++counts[{parts.begin(), part}];
    }
  }
  const auto best = std::ranges::max_element(counts, {}, [](auto& one) { return one.second; });
  for (const auto& [prefix, count] : counts) {
    if (prefix == best->first || count < variables.size() || best->first.empty()) continue;
    reject("{} holds the model twice, behind \"{}.\" and \"{}.\".\nSave a file with only one.",
           file, join(best->first), join(prefix));
  }
  return best->first;
}

/// For each list of numbered blocks, such as "h" or "layer1", the numbers that it has.
std::map<std::string, std::set<unsigned>> blocks_of(const Names& names) {
  std::map<std::string, std::set<unsigned>> blocks;
  for (const std::string& name : names) {
    const Parts parts = split(name);
    const auto numbered = std::ranges::find_if(parts, [](auto& part) { return !!number_of(part); });
    if (numbered == parts.begin() || numbered == parts.end()) continue;
    blocks[join({parts.begin(), numbered})].insert(number_of(*numbered).value_or(0));
  }
  return blocks;
}

}  // namespace

StoredTensors match_names(const std::string& file, TensorMap tensors, const Names& variables) {
  const bool is_transformers_resnet = std::ranges::any_of(tensors, [&](const auto& tensor) {
    return variables.contains("conv1.weight") &&
           tensor.first.ends_with("embedder.embedder.convolution.weight");
  });
  std::vector<Parts> names;
  for (const auto& [name, value] : tensors) {
    names.push_back(variables.contains(name) ? split(name)
                                             : unwrapped(name, is_transformers_resnet));
  }
  const Parts prefix = find_prefix(file, names, variables);

  StoredTensors matched;
  auto parts = names.cbegin();
  for (auto& [name, value] : tensors) {
    // A head lies beside the body, and so shares only the start of its prefix.
    std::string here = join({std::ranges::mismatch(*parts, prefix).in1, parts->end()});
    // No tensor is lost to another's name. One that keeps its own is reported as unused.
    if (here != name && (tensors.contains(here) || matched.contains(here))) here = name;
    matched.emplace(here, StoredTensor{name, std::move(value)});
    ++parts;
  }
  return matched;
}

std::string compare_depths(const Names& stored, const Names& variables) {
  const auto theirs = blocks_of(stored);
  for (const auto& [list, numbers] : blocks_of(variables)) {
    const auto found = theirs.find(list);
    if (found == theirs.end() || found->second.size() == numbers.size()) continue;
    return fmt::format("{} block{} in {}, and the model has {}", found->second.size(),
                       found->second.size() == 1 ? "" : "s", list, numbers.size());
  }
  return {};
}

}  // namespace lockstep
