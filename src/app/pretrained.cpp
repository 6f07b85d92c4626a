#include "app/pretrained.hpp"

#include <algorithm>
#include <sstream>
#include <system_error>

#include <fmt/core.h>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/pipeline.hpp>
#include <lockstep/data/transforms.hpp>
#include <lockstep/train/fit.hpp>

#include "app/catalog.hpp"
#include "app/config_file.hpp"
#include "app/data/reading.hpp"
#include "app/hub_config.hpp"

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

/// The transforms of a valid list that set the size, and the one that normalizes.
Preprocessing parts_of(const std::string& list) {
  Preprocessing parts;
  std::istringstream entries(is_none(list) ? "" : list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const std::string step = data::Transforms(entry).to_string();
    // Only normalize:0:1 has no spelling. It is how a user declines the weights' normalization.
    if (step.empty() || step.starts_with("normalize")) {
      parts.normalization = entry;
    } else if (!step.starts_with("flip")) {
      parts.size = joined({parts.size, entry});
    }
  }
  return parts;
}

/// What rank 0 finds.
struct Findings {
  /// A list that stays as it is has no text here.
  std::string augment;
  std::string val_transform;
  std::string normalization;
  std::string notice;
  std::string refusal;
};

std::string if_completed(const std::string& list, const std::string& from) {
  const std::string completed = completed_transforms(list, from);
  return completed == list ? "" : completed;
}

/// The weights may be gone by now, and a run of 0.1.0 took nothing from their folder.
Findings from_run(const Settings& settings) {
  const fs::path config = settings.out / "config.toml";
  if (std::error_code ignored; !fs::exists(config, ignored)) return {};
  const Layer stored = read_config(config);
  if (settings.init.empty() && !stored.contains(find_option("init"))) return {};
  const auto list = [&](std::string_view name) {
    const auto found = stored.find(find_option(name));
    return found == stored.end() ? "" : std::get<std::string>(found->second);
  };
  Findings findings{.augment = if_completed(settings.augment, list("augment"))};
  if (!settings.val_transform.empty()) {
    findings.val_transform = if_completed(settings.val_transform, list("val-transform"));
  }
  return findings;
}

Findings from_weights(const Resolved& resolved, bool trains) {
  const Settings& settings = resolved.settings;
  const fs::path folder = folder_of_weights(settings.init);
  check_architecture(folder, resolved.architecture, settings.model.string());
  const DatasetEntry* const dataset = find_dataset(settings);
  if (settings.language_model || (dataset != nullptr && dataset->fits_any_model)) return {};
  const Preprocessing usual = read_preprocessing(folder);
  if (usual.size.empty() && usual.normalization.empty()) return {};

  const std::string& own = trains ? settings.augment : settings.val_transform;
  const std::string list = if_completed(own, joined({usual.size, usual.normalization}));
  Findings findings;
  (trains ? findings.augment : findings.val_transform) = list;
  if (parts_of(own).normalization.empty()) findings.normalization = usual.normalization;
  if (!list.empty()) {
    findings.notice =
        fmt::format("the transforms are {}, to suit {}", list, settings.init.string());
  }
  if (trains && !settings.val_transform.empty()) {
    const data::Transforms training(list.empty() ? own : list);
    findings.val_transform =
        if_completed(settings.val_transform, training.for_evaluation().to_string());
  }
  return findings;
}

Findings find(const CommandLine& line, const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  try {
    // These name the option if a list has a mistake.
    training_transforms(settings);
    evaluation_transforms(settings);
    if (line.command->id == in_train && !settings.out.empty() && has_progress(settings.out)) {
      return from_run(settings);
    }
    if (!line.run.empty() || settings.init.empty()) return {};
    return from_weights(resolved, find_option("augment")->applies_to(line.command->id));
  } catch (const InputError& error) {
    return {.refusal = error.what()};
  }
}

/// The first field of an example. Empty if the example is bad, which its reader will report.
std::vector<float> read_input(const data::Source& source, std::int64_t id) {
  std::vector<Tensor> fields;
  std::vector<void*> places;
  for (const data::Field& field : source.fields()) fields.emplace_back(field.dtype, field.shape);
  for (Tensor& field : fields) places.push_back(field.bytes().data());
  try {
    source.read({.id = id}, places);
  } catch (const data::BadExample&) {
    return {};
  }
  const std::span<const float> input = fields.front().values<float>();
  return {input.begin(), input.end()};
}

/// What a normalization makes of a black and a white pixel, in each channel.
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

fs::path folder_of_weights(const fs::path& init) {
  if (std::error_code ignored; fs::is_directory(init, ignored)) return init;
  return init.has_parent_path() ? init.parent_path() : ".";
}

std::string completed_transforms(const std::string& list, const std::string& from) {
  const Preprocessing own = parts_of(list);
  const Preprocessing usual = parts_of(from);
  const std::string size = own.size.empty() ? usual.size : "";
  const std::string normalization = own.normalization.empty() ? usual.normalization : "";
  if (size.empty() && normalization.empty()) return list;
  return joined({size, is_none(list) ? "" : list, normalization});
}

void settle_pretrained(Communicator& communicator, const CommandLine& line, Resolved& resolved) {
  Findings found = communicator.rank() == 0 ? find(line, resolved) : Findings();
  for (std::string* text :
       {&found.refusal, &found.augment, &found.val_transform, &found.normalization}) {
    *text = communicator.broadcast_text(*text);
  }
  if (!found.refusal.empty()) throw InputError(found.refusal);
  if (!found.augment.empty()) resolved.settle("augment", found.augment);
  if (!found.val_transform.empty()) resolved.settle("val-transform", found.val_transform);
  if (!found.notice.empty()) resolved.notices.push_back(found.notice);
  resolved.pretrained_normalization = found.normalization;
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
    throw InputError(fmt::format(
        "{} has values outside 0 to 1, and {} expects pixels with {}.\nIf they are normalized "
        "already, end --augment, or without training --val-transform, with normalize:0:1. If they "
        "are from 0 to 255, store them as uint8.",
        source.name(), resolved.settings.init.string(), normalization));
  }
}

}  // namespace lockstep::app
