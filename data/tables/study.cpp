#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/packing.hpp"
#include "data/files/together.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

/// With more values than this, most of which occur once, a column names rows and not kinds of them.
constexpr std::size_t most_rare_names = 50;
/// Statistics keep this many bits of the deviation, so that how the rows are spread over files
/// leaves no trace in them.
constexpr int statistics_bits = 26;

std::string pack(const Layout& layout) {
  Packer packer;
  packer.put(layout.separator).put(layout.notation).put(layout.header_line);
  packer.put(layout.has_title).put(layout.start);
  for (const std::string& name : layout.names) packer.put(name);
  return packer.take();
}

Layout unpack(Unpacker from) {
  Layout layout{from.get<char>(), from.get<Notation>(), from.get<std::int64_t>(), from.get<bool>(),
                from.get<Position>()};
  while (!from.empty()) layout.names.emplace_back(from.text());
  return layout;
}

void find_layouts(std::span<TableFile> files, const OpenOptions& options,
                  const Expectation& expected) {
  std::vector<int> owners;
  for (const TableFile& file : files) {
    owners.push_back(owner_of(owners.size(), file.file.readers, options.peers));
  }
  const std::vector<std::string> layouts =
      share_tasks(options.peers, owners, [&](std::size_t task, const Pulse& /*pulse*/) {
        return pack(find_layout(files[task].file.name, files[task].bytes, options.table, expected));
      });
  for (std::size_t file = 0; file < files.size(); ++file) {
    files[file].layout = unpack(Unpacker(layouts[file]));
  }
}

/// The columns are those of the training set, or else of the first file that has any.
void find_columns(Table& table, Format format, const OpenOptions& options) {
  Expectation expected{.usual_separator = format == Format::tsv ? '\t' : ','};
  std::span<TableFile> rest = table.files;
  if (options.like) {
    if (!options.like->table) {
      reject("{} is a table, but the training data was none. Give data of the same format.",
             table.name);
    }
    table.encoding = *options.like->table;
    std::vector<std::string>& missing = table.encoding.missing;
    missing.insert(missing.end(), options.table.missing.begin(), options.table.missing.end());
  }
  for (; table.encoding.columns.empty(); rest = rest.subspan(1)) {
    if (rest.empty()) reject("{} has no rows. Copy or save it again.", table.name);
    expected.names = label_keys(options);
    find_layouts(rest.first(1), options, expected);
    if (rest.front().layout.names.empty()) continue;
    table.encoding = choose_columns(rest.front().file.name, rest.front().layout, options);
  }
  expected.has_header = table.encoding.has_header;
  for (const Column& column : table.encoding.columns) {
    if (column.use != Use::none) expected.names.push_back(column.name);
  }
  find_layouts(rest, options, expected);
  for (TableFile& file : table.files) {
    file.cells = match_columns(file.file.name, file.layout, table.encoding, options);
  }
}

/// Whether any column was taken for the wrong thing. A column holds names only if next to nothing
/// in it looks like a number, so that typos among numbers are bad cells and no categories.
bool revise_contents(TableEncoding& encoding, const Tally& tally) {
  bool revised = false;
  for (std::size_t index = 0; index < encoding.columns.size(); ++index) {
    Column& column = encoding.columns[index];
    const ColumnTally& found = tally.columns[index];
    const bool is_label = column.use == Use::label;
    if (column.content == Content::declared_names ||
        (is_label && encoding.targets == Targets::values)) {
      continue;
    }
    // Classes such as 10-19 or >50 are common, and so are a few that are digits.
    const std::int64_t figures = found.numbers + (is_label ? 0 : found.numerals);
    const std::int64_t words = found.words + (is_label ? found.numerals : 0);
    const Content content =
        words > (is_label ? 1 : 10) * figures ? Content::names : Content::numbers;
    revised = std::exchange(column.content, content) != content || revised;
  }
  return revised;
}

bool are_ids(const ColumnTally& found) {
  return found.names.size() > most_rare_names && 2 * std::ssize(found.names) > found.unseen;
}

void learn_categories(const Table& table, std::size_t index, Column& column) {
  const ColumnTally& found = table.tally.columns[index];
  const bool declared = column.content == Content::declared_names;
  const std::size_t most = declared ? most_declared_categories : most_found_categories;
  const std::string key = key_of(table.encoding, index);
  const std::string place = fmt::format("{}, column {}", table.name, shown(column.name));
  if (found.names.size() > most || (!declared && are_ids(found))) {
    reject(
        "{}: it has {}{} different texts, such as {}, like an id, a name or a date.\nLeave it out "
        "with --drop-columns {}{}.",
        place, found.names.size() > most ? "over " : "",
        format_count(static_cast<std::int64_t>(std::min(found.names.size(), most))),
        shown(found.names.begin()->first), key,
        declared ? "" : ", or take them as categories with --category-columns " + key);
  }
  for (const auto& [name, occurrences] : found.names) column.categories.push_back(name);
  // One word among a few numbers is more likely a mark for no value.
  const auto is_word = [](const std::string& name) {
    return classify(name, {}).kind == Cell::Kind::word;
  };
  if (!declared && found.numbers > 0 && std::ranges::count_if(column.categories, is_word) == 1) {
    const std::string& word = *std::ranges::find_if(column.categories, is_word);
    reject(
        "{}: it has numbers and the word {}.\nGive --missing {} if that means no value, or "
        "--category-columns {}.",
        place, shown(word), typed(word), key);
  }
}

void learn_scale(const Moments& moments, Scaling scaling, Column& column) {
  const double deviation = std::sqrt(moments.squares / static_cast<double>(moments.count));
  const bool varies = deviation > 0;
  const double unit = varies ? std::ldexp(1.0, std::ilogb(deviation) - statistics_bits) : 0;
  const auto rounded = [&](double value) {
    return varies ? std::round(value / unit) * unit : value;
  };
  column.mean = rounded(moments.mean);
  if (scaling == Scaling::pixels && column.use == Use::input) column.scale = pixel_scale;
  if (scaling != Scaling::standard) return;
  column.offset = column.mean;
  if (varies) column.scale = rounded(deviation);
}

void learn(Table& table, const OpenOptions& options) {
  TableEncoding& encoding = table.encoding;
  std::int64_t inputs = 0;
  for (std::size_t index = 0; index < encoding.columns.size(); ++index) {
    Column& column = encoding.columns[index];
    const ColumnTally& found = table.tally.columns[index];
    if (column.use == Use::input && found.moments.count == 0 && found.names.empty()) {
      column.use = Use::none;
    } else if (column.use == Use::input && column.content != Content::numbers) {
      learn_categories(table, index, column);
    } else if (found.moments.count > 0 && (column.use == Use::input || !options.unit_targets)) {
      learn_scale(found.moments, options.table.scaling, column);
    }
    inputs += column.width();
  }
  if (inputs == 0) {
    reject("{} has no column left for the input. Check --separator and --drop-columns.",
           table.name);
  }
  if (inputs > most_inputs) {
    reject(
        "{}: a row becomes {} numbers, and the limit is {}. Leave columns out with --drop-columns.",
        table.name, format_count(inputs), format_count(most_inputs));
  }
  const Shape& wanted = options.table.input_shape;
  if (wanted.rank() > 0 && wanted.elements() != inputs) {
    reject(
        "--input-shape {} holds {} numbers, but a row of {} becomes {}. Check it and "
        "--drop-columns.",
        to_string(wanted), wanted.elements(), table.name, inputs);
  }
  encoding.shape = wanted.rank() > 0 ? wanted : Shape{inputs};
}

void check_for_sums(const Table& table) {
  for (std::size_t file = 0; file < table.files.size(); ++file) {
    const FileIndex& index = table.tally.files[file];
    if (index.closing_sum == 0 || index.sums > 1) continue;
    reject(
        "{}, line {}: the last row looks like a total of the others.\nRemove it, or move it up if "
        "it is an example.",
        table.files[file].file.name, index.closing_sum);
  }
}

void check_rows(const Table& table, std::int64_t most_bad) {
  const Tally& tally = table.tally;
  if (tally.rows == 0) reject("{} has no rows of data. Copy or save it again.", table.name);
  if (tally.bad_rows <= most_bad && tally.bad_rows < tally.rows) return;
  std::string message = fmt::format("{}, line {}{}", table.files[tally.bad_place.file].file.name,
                                    tally.bad_place.line, tally.complaint);
  if (tally.bad_rows > 1 || most_bad > 0) {
    message += fmt::format("\nBad rows in all: {} of {}.", format_count(tally.bad_rows),
                           format_count(tally.rows));
    if (most_bad > 0) message += fmt::format(" --skip-bad is {}.", most_bad);
  }
  throw InputError(message);
}

}  // namespace

Table study(const FileSet& files, std::vector<Bytes> bytes, const OpenOptions& options,
            std::int64_t chunk_bytes) {
  Table table{.name = files.name};
  for (std::size_t file = 0; file < bytes.size(); ++file) {
    table.files.push_back({.file = files.files[file], .bytes = std::move(bytes[file])});
  }
  find_columns(table, files.format, options);
  const auto scanned = [&](Reach reach) {
    return scan(table.files, table.encoding, options, reach, chunk_bytes);
  };
  // The first rows nearly always tell what each column holds, and then one pass is enough.
  if (!options.like) revise_contents(table.encoding, scanned(Reach::first_rows));
  table.tally = scanned(Reach::all_rows);
  if (!options.like && revise_contents(table.encoding, table.tally)) {
    table.tally = scanned(Reach::all_rows);
  }
  if (options.labelled) check_for_sums(table);
  check_rows(table, options.table.most_bad_rows);
  if (!options.like) learn(table, options);
  return table;
}

Classes find_classes(const Table& table, const OpenOptions& options) {
  const std::size_t label = table.encoding.labels.front();
  const Column& column = table.encoding.columns[label];
  const ColumnTally& found = table.tally.columns[label];
  if (!options.like && options.classes == 0 && column.content != Content::declared_names &&
      are_ids(found)) {
    reject(
        "{}, column {}: {} rows have {} different labels, which are hardly classes.\nGive --loss "
        "mse "
        "to predict numbers, --label-key another column, or --classes {} if they are classes.",
        table.name, shown(column.name), format_count(found.unseen),
        format_count(std::ssize(found.names)), found.names.size());
  }
  std::vector<std::string> names;
  for (const auto& [name, occurrences] : found.names) names.push_back(name);
  Classes classes(std::move(names), options);
  for (const auto& entry : found.names) {
    const Place& place = entry.second.first;
    try {
      classes.number_of(entry.first);
    } catch (const InputError& error) {
      reject("{}, line {}, column {}: {}", table.files[place.file].file.name, place.line,
             shown(column.name), error.what());
    }
  }
  return classes;
}

}  // namespace lockstep::data::tables
