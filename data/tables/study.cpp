#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/distributed.hpp"
#include "data/sampling/sources.hpp"
#include "data/tables/doubts.hpp"
#include "data/tables/inheriting.hpp"
#include "data/tables/places.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

std::string pack(const Layout& layout) {
  Packer packer;
  packer.put(layout.separator).put(layout.notation).put(layout.header_line);
  packer.put(layout.has_title)
      .put(layout.start)
      .put(layout.keeps_empty_rows)
      .put(layout.blank_rows_end);
  for (const std::string& name : layout.names) packer.put(name);
  return packer.take();
}

Layout unpack(Unpacker from) {
  Layout layout{from.get<char>(),        from.get<Notation>(), from.get<std::int64_t>(),
                from.get<bool>(),        from.get<Position>(), from.get<bool>(),
                from.get<std::int64_t>()};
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
      share_tasks(options.peers, owners, [&](std::size_t task, const Heartbeat& /*heartbeat*/) {
        return pack(find_layout(files[task].file.name, files[task].bytes, options.table, expected));
      });
  for (std::size_t file = 0; file < files.size(); ++file) {
    files[file].layout = unpack(Unpacker(layouts[file]));
  }
}

/// What a file is to have, going by the columns that are known so far.
Expectation expectation_of(const TableEncoding& encoding, Format format,
                           const OpenOptions& options) {
  Expectation expected{
      .usual_separator = format == Format::tsv ? '\t' : ',',
      .has_header = encoding.has_header,
      .has_several_columns =
          options.labelled || std::ranges::count(encoding.columns, Use::input, &Column::use) > 1,
      .keeps_empty_rows = options.like && !options.labelled,
      .decimal = encoding.decimal};
  if (encoding.columns.empty()) expected.names = label_keys(options);
  for (const Column& column : encoding.columns) {
    if (column.use != Use::none) expected.names.push_back(column.name);
  }
  return expected;
}

/// The columns of the training set or of the run to start from. Empty where there are none.
TableEncoding inherited_columns(const std::string& name, const OpenOptions& options) {
  if (options.like && !options.like->table) {
    reject("{} is a table, but the training data was none. Give data of the same format.", name);
  }
  const std::optional<Encoding>& earlier = options.like ? options.like : options.start_from;
  if (earlier && earlier->table) return inherit(*earlier->table, options);
  if (earlier) require_same_scaling(name, *earlier, options.table.scaling);
  return {};
}

/// Of a training set, the first file that has any columns decides what they are for.
void find_columns(Table& table, Format format, const OpenOptions& options) {
  TableEncoding& encoding = table.encoding = inherited_columns(table.name, options);
  std::span<TableFile> rest = table.files;
  for (bool decided = options.like.has_value(); !decided; rest = rest.subspan(1)) {
    if (rest.empty()) reject("{} has no rows. Copy or save it again.", table.name);
    find_layouts(rest.first(1), options, expectation_of(encoding, format, options));
    const TableFile& first = rest.front();
    decided = !first.layout.names.empty();
    if (decided && encoding.columns.empty()) {
      encoding = choose_columns(first.file.name, first.layout, options);
    } else if (decided) {
      adapt(encoding, first.file.name, first.layout, options);
    }
  }
  find_layouts(rest, options, expectation_of(encoding, format, options));
  for (TableFile& file : table.files) {
    file.cells = match_columns(file.file.name, file.layout, encoding, options);
  }
}

/// An input holds names only if it has no number, or next to nothing that looks like one, so that
/// typos among numbers are bad cells and no categories.
bool holds_names(const Column& column, const ColumnTally& found) {
  // Classes such as 10-19 or >50 are common, and so are a few that are digits.
  if (column.use == Use::label) return found.words + found.numerals > found.numbers;
  if (found.numbers == 0) return found.words + found.numerals > 0;
  return found.words > 10 * (found.numbers + found.numerals);
}

/// Whether any column was taken for the wrong thing.
bool revise_contents(TableEncoding& encoding, const Tally& tally) {
  bool revised = false;
  for (std::size_t index = 0; index < encoding.columns.size(); ++index) {
    Column& column = encoding.columns[index];
    if (column.inherited || column.declared_numbers || column.content == Content::declared_names ||
        (column.use == Use::label && encoding.targets == Targets::values)) {
      continue;
    }
    const Content content =
        holds_names(column, tally.columns[index]) ? Content::names : Content::numbers;
    revised = std::exchange(column.content, content) != content || revised;
  }
  return revised;
}

/// Tells each file which of its rows are held out, and returns whether any are. That depends on how
/// many rows there are, so it takes a scan.
bool mark_held_out(Table& table, const HeldOut& share) {
  if (share.fraction == 0) return false;
  std::size_t file = 0;
  std::int64_t first = 0;
  for (const std::int64_t id : held_out_ids(table.name, table.tally.rows, share)) {
    while (id - first >= std::ssize(table.tally.files[file].offsets)) {
      first += std::ssize(table.tally.files[file++].offsets);
    }
    table.files[file].held_out.push_back(table.tally.files[file].offsets[id - first]);
  }
  return true;
}

/// Whether a number in the file's last row is the sum or the mean of those above it.
bool ends_in_sum(const TableFile& file, const Heartbeat& heartbeat) {
  constexpr double rounding = 0.005;
  const Notation notation{file.layout.notation.decimal, true};
  std::vector<Moments> above(file.layout.names.size());
  bool is_sum = false;
  RowReader reader(file.bytes, file.layout.start.offset, file.layout.separator);
  while (const Row* const row = reader.next()) {
    heartbeat();
    if (row->extent() > 0) is_sum = false;
    for (std::size_t column = 0; column < std::min(row->extent(), above.size()); ++column) {
      const Cell cell = classify(row->cells()[column], notation);
      if (cell.kind != Cell::Kind::number) continue;
      Moments& others = above[column];
      const auto is_near = [&](double value) {
        return std::abs(cell.value - value) < rounding * std::abs(value);
      };
      is_sum = is_sum || is_near(others.mean * static_cast<double>(others.count)) ||
               (others.least < others.most && is_near(others.mean));
      others.add(cell.value);
    }
  }
  return is_sum;
}

void check_for_sums(const Table& table, const Peers& peers) {
  for (std::size_t file = 0; file < table.files.size(); ++file) {
    const FileIndex& index = table.tally.files[file];
    if (index.closing_sum == 0 || index.sums > 1) continue;
    const std::array owner{owner_of(file, table.files[file].file.readers, peers)};
    const auto verdicts =
        share_tasks(peers, owner, [&](std::size_t /*task*/, const Heartbeat& heartbeat) {
          return ends_in_sum(table.files[file], heartbeat) ? "sum" : "";
        });
    if (verdicts.front().empty()) continue;
    reject(
        "{}, line {}: the last row looks like a total of the others.\nRemove it, or move it up if "
        "it is an example.",
        table.files[file].file.name, index.closing_sum);
  }
}

std::string count_bad_rows(const Tally& tally, std::int64_t most_bad) {
  if (tally.bad_rows == 1 && most_bad == 0) return "";
  return fmt::format("Bad rows in all: {} of {}.{}", format_count(tally.bad_rows),
                     format_count(tally.rows),
                     most_bad > 0 ? fmt::format(" --skip-bad is {}.", most_bad) : "");
}

/// Stops reading the columns that made rows bad, and returns whether there were any.
bool set_bad_columns_aside(Table& table) {
  bool any = false;
  for (std::size_t index = 0; index < table.tally.columns.size(); ++index) {
    if (table.tally.columns[index].refused.empty()) continue;
    for (TableFile& file : table.files) file.cells[index].reset();
    any = true;
  }
  return any;
}

/// Refuses too many bad rows and all doubtful columns together.
void check_contents(Table& table, const OpenOptions& options, std::int64_t chunk_bytes) {
  const std::int64_t most_bad = options.table.most_bad_rows;
  std::vector<Doubt> doubts;
  std::string closing;
  if (table.tally.bad_rows > most_bad || table.tally.bad_rows == table.tally.rows) {
    doubts = doubts_on_rows(table, options);
    closing = count_bad_rows(table.tally, most_bad);
    // Columns are judged by the good rows, of which there may be none so far.
    if (!options.like && set_bad_columns_aside(table)) {
      table.tally = scan(table.files, table.encoding, options, Reach::all_rows, chunk_bytes);
    }
  }
  // A column in the wrong place is the cause of whatever else is in doubt.
  if (const auto misfit = doubt_on_places(table, options)) refuse({&*misfit, 1}, options, "");
  std::ranges::move(doubts_on_columns(table, options), std::back_inserter(doubts));
  if (!doubts.empty()) refuse(doubts, options, closing);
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
  if (table.tally.rows == 0) reject("{} has no rows of data. Copy or save it again.", table.name);
  if (!options.like) {
    const bool revised = revise_contents(table.encoding, table.tally);
    if (mark_held_out(table, options.held_out) || revised) table.tally = scanned(Reach::all_rows);
  }
  check_for_sums(table, options.peers);
  check_contents(table, options, chunk_bytes);
  learn(table, options);
  return table;
}

}  // namespace lockstep::data::tables
