// Completes the user's image transforms with the size and normalization that pretrained weights
// expect.
#include "app/pretrained.hpp"

#include <algorithm>
#include <sstream>

#include <fmt/core.h>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/pipeline.hpp>
#include <lockstep/data/transforms.hpp>
#include <lockstep/train/fit.hpp>

#include "app/catalog.hpp"
#include "app/config_file.hpp"
#include "app/data/data.hpp"
#include "core/fail.hpp"
#include "core/packing.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

std::string joined(std::initializer_list<std::string> lists) {
  std::string all;
  for (const std::string& list : lists) all += (all.empty() || list.empty() ? "" : ",") + list;
  return all;
}

bool is_none(const std::string& list) {
  std::string word;
  std::istringstream(list) >> word;
  return word.empty() || word == "none";
}

/// Picks from a valid list the transforms that set the size, and the one that normalizes.
Preprocessing parts_of(const std::string& list) {
  Preprocessing parts;
  std::istringstream entries(is_none(list) ? "" : list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const std::string step = data::Transforms(entry).to_string();
    // Only normalize:0:1 prints as an empty string. With it, a user declines the weights'
    // normalization.
    if (step.empty() || step.starts_with("normalize")) {
      parts.normalization = entry;
    } else if (!step.starts_with("flip")) {
      parts.size = joined({parts.size, entry});
    }
  }
  return parts;
}

/// The completed lists of transforms, which rank 0 works out for all ranks.
struct CompletedLists {
  /// Each list is empty here if it stays as it is.
  std::string augment;
  std::string val_transform;
  std::string normalization;
  std::string notice;
};

std::string if_completed(const std::string& list, const std::string& from) {
  const std::string completed = completed_transforms(list, from);
  return completed == list ? "" : completed;
}

/// A resumed run uses the transforms that it stored. The pretrained weights may be gone by now, and
/// a run of release 0.1.0 never read their config files.
CompletedLists from_run(const Settings& settings) {
  const fs::path config = settings.out / "config.toml";
  if (!is_present(config)) return {};
  const Layer stored = read_config(config);
  if (settings.init.empty() && !stored.has("init")) return {};
  CompletedLists lists{.augment = if_completed(settings.augment, stored.get("augment"))};
  if (!settings.val_transform.empty()) {
    lists.val_transform = if_completed(settings.val_transform, stored.get("val-transform"));
  }
  return lists;
}

CompletedLists from_weights(const Resolved& resolved, bool trains) {
  const Settings& settings = resolved.settings;
  const fs::path folder = folder_of_weights(settings.base.empty() ? settings.init : settings.base);
  check_architecture(folder, resolved.architecture, settings.model.string());
  const DatasetEntry* const dataset = find_dataset(settings);
  if (settings.language_model || (dataset != nullptr && dataset->fits_any_model)) return {};
  const Preprocessing usual = read_preprocessing(folder);
  if (usual.size.empty() && usual.normalization.empty()) return {};

  const std::string& own = trains ? settings.augment : settings.val_transform;
  const std::string list = if_completed(own, joined({usual.size, usual.normalization}));
  CompletedLists lists;
  (trains ? lists.augment : lists.val_transform) = list;
  if (parts_of(own).normalization.empty()) lists.normalization = usual.normalization;
  if (!list.empty()) {
    lists.notice = fmt::format("the transforms are {}, to suit {}", list, settings.init.string());
  }
  if (trains && !settings.val_transform.empty()) {
    const data::Transforms training(list.empty() ? own : list);
    lists.val_transform =
        if_completed(settings.val_transform, training.for_evaluation().to_string());
  }
  return lists;
}

CompletedLists find_transforms(const CommandLine& line, const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  // These name the option if a list has a mistake.
  training_transforms(settings);
  evaluation_transforms(settings);
  if (line.command->id == in_train && !settings.out.empty() && has_progress(settings.out)) {
    return from_run(settings);
  }
  if (!line.run.empty() || (settings.init.empty() && settings.base.empty())) return {};
  return from_weights(resolved, find_option("augment")->applies_to(line.command->id));
}

/// Returns the first field of an example, or nothing if it is bad, which its reader will report.
std::vector<float> read_input(const data::Source& source, std::int64_t id) {
  const std::vector<Tensor> fields = try_to_read(source, {.id = id});
  if (fields.empty()) return {};
  const std::span<const float> input = fields.front().values<float>();
  return {input.begin(), input.end()};
}

/// Returns what a normalization makes of a black and a white pixel, in each channel.
std::vector<float> normalized_extremes(const std::string& normalization, std::int64_t channels) {
  const data::Dataset pixels =
      data::from_function(1, {{"input", DType::f32, {channels, 1, 2}}},
                          [](const data::ExampleKey& /*key*/, data::Example example) {
                            const std::span<float> values = example.field<float>(0);
                            for (std::size_t at = 0; at < values.size(); ++at)
                              values[at] = static_cast<float>(at % 2);
                          });
  return read_input(*data::transform(pixels, data::Transforms(normalization)), 0);
}

}  // namespace

std::string completed_transforms(const std::string& list, const std::string& from) {
  const Preprocessing own = parts_of(list);
  const Preprocessing usual = parts_of(from);
  const std::string size = own.size.empty() ? usual.size : "";
  const std::string normalization = own.normalization.empty() ? usual.normalization : "";
  if (size.empty() && normalization.empty()) return list;
  return joined({size, is_none(list) ? "" : list, normalization});
}

void apply_pretrained_config(Communicator& communicator, const CommandLine& line,
                             Resolved& resolved) {
  const std::string bytes = on_rank_zero(communicator, [&](const data::Heartbeat&) {
    const auto [augment, val_transform, normalized_by, notice] = find_transforms(line, resolved);
    return Packer().put(augment).put(val_transform).put(normalized_by).put(notice).take();
  });
  Unpacker found(bytes);
  for (const std::string_view name : {"augment", "val-transform"}) {
    if (const std::string list(found.text()); !list.empty()) resolved.derive(name, list);
  }
  resolved.pretrained_normalization = found.text();
  if (const std::string notice(found.text()); !notice.empty()) resolved.notices.push_back(notice);
}

void require_pixels(const Resolved& resolved, const data::Source& source) {
  constexpr std::int64_t examples = 8;
  // An image that was resampled before it was stored may overshoot a little.
  constexpr float slack = 0.25F;
  const std::string& normalization = resolved.pretrained_normalization;
  if (normalization.empty() || source.size() == 0) return;
  // With files on other hosts, some ranks could not read the first examples.
  if (!source.parts().front().readers.empty()) return;
  const auto [black, white] =
      std::ranges::minmax(normalized_extremes(normalization, source.fields().front().shape[0]));
  const auto is_pixel = [least = black - slack * (white - black),
                         most = white + slack * (white - black)](float value) {
    return !(value < least || value > most);
  };
  for (std::int64_t id = 0; id < std::min(examples, source.parts().front().size); ++id) {
    if (std::ranges::all_of(read_input(source, id), is_pixel)) continue;
    reject(
        "{} has values outside 0 to 1, and {} expects pixels with {}.\nIf they are normalized "
        "already, end --augment, or without training --val-transform, with normalize:0:1. If they "
        "are from 0 to 255, store them as uint8.",
        source.name(), resolved.settings.init.string(), normalization);
  }
}

}  // namespace lockstep::app
