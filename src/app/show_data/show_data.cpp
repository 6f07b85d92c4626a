#include <algorithm>
#include <iostream>

#include <fmt/core.h>

#include <lockstep/data/sheet.hpp>

#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/data/outputs.hpp"
#include "app/runs/origin.hpp"
#include "app/show_data/balance.hpp"
#include "app/show_data/steps.hpp"
#include "core/text.hpp"

namespace lockstep::app {
namespace {

constexpr std::size_t examples_on_sheet = 64;

std::string_view format_name(const Settings& settings) {
  if (find_dataset(settings) != nullptr) return "built in";
  if (settings.format != "auto") return settings.format;
  if (settings.language_model) return settings.data[0].extension() == ".bin" ? "tokens" : "text";
  const data::Format format = data::format_of(settings.data);
  return std::ranges::find(formats, format, [](const auto& entry) { return entry.value.arrays; })
      ->name;
}

std::string describe(std::string_view title, const data::Source& source) {
  std::string text = fmt::format(
      "{}: {}\n  examples: {}\n", title, printable(source.name()),
      source.size() == data::Source::endless ? "without end" : std::to_string(source.size()));
  for (const data::Field& field : source.fields()) {
    text += fmt::format("  {}: {} {}", field.name, to_string(field.dtype), to_string(field.shape));
    text += field.classes > 0 ? fmt::format(", {} classes\n", field.classes) : "\n";
  }
  for (const std::string& note : source.notes()) text += fmt::format("  {}\n", printable(note));
  return text;
}

std::string describe(const data::Sampler& sampler) {
  const data::SamplerOptions& options = sampler.options();
  std::string text = fmt::format(
      "ranks: {}, batch size: {}, sharded by {}", options.ranks, options.batch_size,
      std::ranges::find(shardings, options.shard_by, &Named<data::ShardBy>::value)->name);
  if (sampler.examples() != data::Source::endless) {
    text += fmt::format(", steps in an epoch: {}", sampler.steps_per_epoch());
  }
  for (const std::string& note : sampler.notes()) text += "\n" + note;
  return text + "\n";
}

/// The one that training would make.
data::Sampler sampler_for(const Settings& settings, const data::Source& source, int launched) {
  const int ranks = settings.ranks > 0 ? static_cast<int>(settings.ranks) : launched;
  const auto on_some_hosts = [](const data::Part& part) { return !part.readers.empty(); };
  if (ranks != launched && std::ranges::any_of(source.parts(), on_some_hosts)) {
    throw InputError(
        "--ranks cannot tell which files other ranks would find on their hosts.\nLeave it out, and "
        "launch this command as you would launch training.");
  }
  return {source,
          {.batch_size = settings.batch_size,
           .shuffle = settings.shuffle,
           .seed = static_cast<std::uint64_t>(settings.seed),
           .ranks = ranks,
           .shard_by = named(shardings, settings.shard_by).value}};
}

void check_sheet_name(const std::filesystem::path& sheet) {
  if (sheet.empty() || sheet.extension() == ".png" || sheet.extension() == ".PNG") return;
  throw InputError(
      fmt::format("--sheet {} is not the name of a PNG file.\nEnd it with .png.", sheet.string()));
}

}  // namespace

void show_data(Communicator& communicator, const CommandLine& line) {
  const Origin origin = find_origin(communicator, line);
  const Resolved& resolved = origin.resolved;
  const Settings& settings = resolved.settings;
  require_same_options(communicator, resolved.values);
  check_sheet_name(settings.sheet);
  if (communicator.rank() == 0) refuse_to_replace_input("--sheet", settings.sheet, settings);
  const data::Split split = open_data(resolved, communicator, origin.history);
  const data::Sampler sampler = sampler_for(settings, *split.train, communicator.size());

  // The labels may take a while, so what is known already comes first.
  if (communicator.rank() == 0) {
    for (const std::string& notice : resolved.notices) std::cout << notice << '\n';
    std::cout << "format: " << format_name(settings) << '\n' << describe("training", *split.train);
    if (split.validation) std::cout << describe("validation", *split.validation);
    print_result(describe(sampler));
  }
  const std::string balance = class_balance(communicator, split, settings.skip_bad);
  if (communicator.rank() != 0) return;
  if (!balance.empty()) std::cout << '\n' << balance;
  if (settings.list > 0) std::cout << '\n';
  list_steps(std::cout, sampler, settings.list);
  if (!settings.sheet.empty()) {
    const std::vector<data::ExampleKey> keys =
        first_examples(*split.train, sampler, examples_on_sheet, settings.skip_bad > 0);
    data::write_sheet(settings.sheet, *split.train, keys, data::Transforms(settings.augment));
    std::cout << fmt::format(
        "\n{} shows the first {} of training\n", settings.sheet.string(),
        keys.size() == 1 ? "example" : fmt::format("{} examples", keys.size()));
  }
}

}  // namespace lockstep::app
