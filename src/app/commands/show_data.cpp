// The command `data`, which shows a data set as training would read it: its fields, the size of
// each class, which rank gets which examples, and a contact sheet of images.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <vector>

#include <fmt/core.h>

#include <lockstep/core/spelling.hpp>
#include <lockstep/data/sheet.hpp>

#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/data/data.hpp"
#include "app/language.hpp"
#include "app/runs/runs.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::app {
namespace {

/// With more classes, only the largest and the smallest are shown.
constexpr std::size_t most_rows = 40;

struct LabelCounts {
  std::string title;
  std::int64_t examples = 0;
  /// A count for each class, followed by the count of the labels that could not be read.
  std::vector<std::int64_t> counts;
};

LabelCounts count_labels(Communicator& communicator, std::string title, const data::Source& source,
                         std::int64_t classes, std::int64_t most_bad) {
  LabelCounts tally{std::move(title), source.size(), std::vector<std::int64_t>(classes + 1)};
  std::string first_bad;
  scan_examples(communicator, source, 1, [&](std::int64_t id) {
    try {
      std::int32_t label = 0;
      source.read_label({.id = id}, &label);
      ++tally.counts.at(label);
    } catch (const data::BadExample& error) {
      if (++tally.counts.back() > most_bad) throw;
      if (first_bad.empty()) first_bad = error.what();
    }
    return true;
  });
  communicator.all_reduce(tally.counts);
  if (tally.counts.back() > most_bad) {
    throw InputError(std::ranges::max(communicator.all_gather_text(first_bad)));
  }
  return tally;
}

/// Terminals show most characters of UTF-8 in one column.
std::size_t columns_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
}

std::string tabulate(const std::vector<std::string>& names,
                     const std::vector<LabelCounts>& tallies) {
  const std::size_t classes = names.size() - 1;
  std::vector<std::size_t> rows(classes);
  std::iota(rows.begin(), rows.end(), 0);
  if (classes > most_rows) {
    std::ranges::stable_sort(rows, std::greater(),
                             [&](std::size_t row) { return tallies[0].counts[row]; });
    rows.erase(rows.begin() + most_rows / 2, rows.end() - most_rows / 2);
  }
  if (std::ranges::any_of(tallies,
                          [](const LabelCounts& tally) { return tally.counts.back() > 0; })) {
    rows.push_back(classes);
  }

  std::size_t width = columns_of("class");
  for (const std::size_t row : rows) width = std::max(width, columns_of(names[row]));
  std::string table = fmt::format("{:{}}", "class", width);
  for (const LabelCounts& tally : tallies) table += fmt::format("{:>20}", tally.title);
  for (std::size_t line = 0; line < rows.size(); ++line) {
    if (classes > most_rows && line == most_rows / 2) {
      table += fmt::format("\n({} more, of sizes in between)", classes - most_rows);
    }
    const std::string& name = names[rows[line]];
    table += "\n" + name + std::string(width - columns_of(name), ' ');
    for (const LabelCounts& tally : tallies) {
      const std::int64_t count = tally.counts[rows[line]];
      const double share = static_cast<double>(count) / static_cast<double>(tally.examples);
      table += fmt::format("{:>12}{:>7.1f}%", count, 100 * share);
    }
  }
  return table + "\n";
}

/// Returns a table of how many examples each class has in each set, or nothing if the labels are
/// not classes. Each rank reads a share of the labels. More than `most_bad` unreadable ones are an
/// InputError.
std::string class_balance(Communicator& communicator, const data::Split& split,
                          std::int64_t most_bad) {
  const data::Field& label = split.train->fields().back();
  if (label.classes == 0 || label.shape.rank() > 0) return "";
  if (split.train->size() == data::Source::endless) return "";

  std::vector<LabelCounts> tallies{
      count_labels(communicator, "training", *split.train, label.classes, most_bad)};
  if (split.validation) {
    tallies.push_back(
        count_labels(communicator, "validation", *split.validation, label.classes, most_bad));
  }
  std::vector<std::string> names = split.train->encoding().classes;
  for (std::string& name : names) name = printable(name);
  while (std::ssize(names) < label.classes) names.push_back(std::to_string(names.size()));
  names.emplace_back("(bad)");
  return tabulate(names, tallies);
}

bool first_rank_can_read(const std::vector<data::Part>& parts, std::int64_t id) {
  for (const data::Part& part : parts) {
    if (id < part.size) return part.readers.empty() || std::ranges::count(part.readers, 0) > 0;
    id -= part.size;
  }
  return false;
}

/// Prints a line with the example ids of each rank in each of the first steps.
void list_steps(std::ostream& out, const data::Sampler& sampler, std::int64_t steps) {
  data::Position position = sampler.start();
  for (std::int64_t step = 1; step <= steps && out; ++step) {
    for (int rank = 0; rank < sampler.options().ranks; ++rank) {
      out << "step " << step << ", epoch " << position.epoch() + 1 << ", rank " << rank << ":";
      for (const std::int64_t id : sampler.ids(position, rank)) out << ' ' << id;
      out << '\n';
    }
    sampler.advance(position);
  }
}

/// Returns the first `count` examples of training that rank 0 can read, or all of them if fewer.
std::vector<data::ExampleKey> first_examples(const data::Source& source,
                                             const data::Sampler& sampler, std::size_t count,
                                             bool skip_bad) {
  const std::vector<data::Part> parts = source.parts();
  std::vector<data::ExampleKey> keys;
  for (data::Position position = sampler.start(); position.epoch() == 0;
       sampler.advance(position)) {
    for (int rank = 0; rank < sampler.options().ranks; ++rank) {
      for (const std::int64_t id : sampler.ids(position, rank)) {
        const data::ExampleKey key{.id = id, .seed = sampler.options().seed};
        if (!first_rank_can_read(parts, id) || (skip_bad && try_to_read(source, key).empty()))
          continue;
        keys.push_back(key);
        if (keys.size() == count) return keys;
      }
    }
  }
  return keys;
}

constexpr std::size_t examples_on_sheet = 64;

std::string_view format_name(const Settings& settings) {
  if (find_dataset(settings) != nullptr) return "built in";
  if (settings.format != any_format)
    return std::ranges::find(formats, settings.format, &Named<FileFormat>::value)->name;
  if (format_of(settings, settings.data).text == data::TextFormat::jsonl) return "jsonl";
  if (settings.language_model) return settings.data[0].extension() == ".bin" ? "tokens" : "text";
  const data::Format format = data::format_of(settings.data);
  return std::ranges::find(formats, format, [](const auto& entry) { return entry.value.arrays; })
      ->name;
}

std::string describe_source(std::string_view title, const data::Source& source,
                            const Settings& settings) {
  std::string text = fmt::format(
      "{}: {}\n  {}: {}\n", title, printable(source.name()),
      settings.language_model ? "rows" : "examples",
      source.size() == data::Source::endless ? "without end" : std::to_string(source.size()));
  for (const data::Field& field : source.fields()) {
    text += fmt::format("  {}: {} {}", field.name, to_string(field.dtype), to_string(field.shape));
    text += field.classes > 0 ? fmt::format(", {} classes\n", field.classes) : "\n";
  }
  for (const std::string& note : source.notes())
    text += fmt::format("  {}\n", printable(with_flag_names(note)));
  return text;
}

/// Decodes the first example of JSONL's first row, in the parts that the loss leaves out and
/// counts.
std::string describe_example(const data::Source& source, const data::Tokenizer& tokenizer) {
  const std::vector<Tensor> fields = try_to_read(source, {.id = 0});
  if (fields.empty()) return "";
  const std::span<const std::int32_t> input = fields.front().values<std::int32_t>();
  const std::span<const std::int32_t> labels = fields.back().values<std::int32_t>();
  const auto counts = [](std::int32_t label) { return label >= 0; };
  const auto first = std::ranges::find_if(labels, counts);
  if (first == labels.end()) return "";
  auto end = first + 1;
  const auto starts_example = [&](std::int64_t at) {
    return is_packed(source) && fields[1].values<std::int32_t>()[at] == 0;
  };
  while (end != labels.end() && counts(*end) && !starts_example(end - labels.begin())) ++end;
  const auto quoted = [&](std::span<const std::int32_t> tokens) {
    constexpr std::size_t each_end = 100;
    if (tokens.size() <= 2 * each_end) return fmt::format("{:?}", tokenizer.decode(tokens));
    return fmt::format("{:?} ... {:?}", tokenizer.decode(tokens.first(each_end)),
                       tokenizer.decode(tokens.last(each_end)));
  };
  // The label at each position is the token after it.
  return fmt::format("an example of training:\n  not in the loss: {}\n  in the loss: {}\n",
                     quoted(input.first(first - labels.begin() + 1)), quoted({first, end}));
}

std::string describe_sampler(const data::Sampler& sampler, std::string_view shard_by) {
  const data::SamplerOptions& options = sampler.options();
  std::string text = fmt::format("ranks: {}, batch size: {}, sharded by {}", options.ranks,
                                 options.batch_size, shard_by);
  if (sampler.examples() != data::Source::endless) {
    text += fmt::format(", steps in an epoch: {}", sampler.steps_per_epoch());
  }
  for (const std::string& note : sampler.notes()) text += "\n" + with_flag_names(note);
  return text + "\n";
}

/// Makes the sampler that training would use.
data::Sampler sampler_for(const Settings& settings, const data::Source& source, int launched) {
  const int ranks = settings.ranks > 0 ? static_cast<int>(settings.ranks) : launched;
  const auto on_some_hosts = [](const data::Part& part) { return !part.readers.empty(); };
  if (ranks != launched && std::ranges::any_of(source.parts(), on_some_hosts)) {
    reject(
        "--ranks cannot tell which files other ranks would find on their hosts.\nLeave it out, and "
        "launch this command as you would launch training.");
  }
  return {source,
          {.batch_size = settings.batch_size,
           .shuffle = settings.shuffle,
           .seed = static_cast<std::uint64_t>(settings.seed),
           .ranks = ranks,
           .shard_by = settings.shard_by}};
}

void check_sheet_name(const std::filesystem::path& sheet) {
  if (sheet.empty() || sheet.extension() == ".png" || sheet.extension() == ".PNG") return;
  reject("--sheet {} is not the name of a PNG file.\nEnd it with .png.", sheet.string());
}

}  // namespace

void show_data(Communicator& communicator, const CommandLine& line) {
  Origin origin = find_origin(communicator, line);
  Resolved& resolved = origin.resolved;
  const Settings& settings = resolved.settings;
  require_same_options(communicator, resolved.values);
  check_sheet_name(settings.sheet);
  if (communicator.rank() == 0) refuse_to_replace_input("--sheet", settings.sheet, settings);
  fit_context_to_data(communicator, resolved);
  const data::Split split = open_data(resolved, communicator, origin.history);
  const data::Sampler sampler = sampler_for(settings, *split.train, communicator.size());

  // Counting the labels may take a while, so what is known already is printed first.
  if (communicator.rank() == 0) {
    for (const std::string& notice : resolved.notices) std::cout << notice << '\n';
    std::cout << "format: " << format_name(settings) << '\n'
              << describe_source("training", *split.train, settings);
    if (split.validation) std::cout << describe_source("validation", *split.validation, settings);
    if (format_name(settings) == "jsonl")
      std::cout << describe_example(*split.train, resolved.language.tokenizer);
    print_result(describe_sampler(sampler, resolved.values.get("shard-by")));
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
