// Infers a table's schema from its files: the layouts, the columns' uses and types, and then, from
// the training rows alone, each column's scale or categories, and the classes.
#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/distributed.hpp"
#include "data/files/classes.hpp"
#include "data/files/remote.hpp"
#include "data/sampling/sources.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

std::string pack(const Layout& layout) {
  Packer packer;
  packer.put(layout.separator).put(layout.notation).put(layout.header_line).put(layout.has_title);
  packer.put(layout.start).put(layout.keeps_empty_rows).put(layout.blank_rows_end);
  for (const std::string& name : layout.names) packer.put(name);
  return packer.take();
}

Layout unpack_layout(Unpacker from) {
  Layout layout{from.get<char>(),        from.get<Notation>(), from.get<std::int64_t>(),
                from.get<bool>(),        from.get<RowStart>(), from.get<bool>(),
                from.get<std::int64_t>()};
  while (!from.empty()) layout.names.emplace_back(from.text());
  return layout;
}

void sniff_layouts(std::span<TableFile> files, const OpenOptions& options,
                   const LayoutHints& hints) {
  std::vector<int> owners;
  for (const TableFile& file : files) {
    owners.push_back(owner_of(owners.size(), file.file.readers, options.peers));
  }
  Lookahead ahead(files.size(), files_ahead * options.peers.ranks(), [&](std::size_t task) {
    if (owners[task] == options.peers.rank) prefetch_start(files[task].file.path);
  });
  const std::vector<std::string> layouts =
      share_tasks(options.peers, owners, [&](std::size_t task, const Heartbeat& /*heartbeat*/) {
        ahead.reach(task);
        return pack(sniff_layout(files[task].file.name, files[task].bytes, options.table, hints));
      });
  for (std::size_t file = 0; file < files.size(); ++file) {
    files[file].layout = unpack_layout(Unpacker(layouts[file]));
  }
}

/// The hints for a file's layout, from the columns that are known so far.
LayoutHints layout_hints(const TableEncoding& encoding, Format format, const OpenOptions& options) {
  LayoutHints hints{
      .usual_separator = format == Format::tsv ? '\t' : ',',
      .has_header = encoding.has_header,
      .has_several_columns =
          options.labelled || std::ranges::count(encoding.columns, Use::input, &Column::use) > 1,
      .keeps_empty_rows = options.like && !options.labelled,
      .decimal = encoding.decimal};
  if (encoding.columns.empty()) hints.names = label_keys(options);
  for (const Column& column : encoding.columns) {
    if (column.use != Use::none) hints.names.push_back(column.name);
  }
  return hints;
}

/// The columns of the training set or of the run to start from. Empty where there are none.
TableEncoding frozen_columns(const std::string& name, const OpenOptions& options) {
  if (options.like && !options.like->table) {
    reject("{} is a table, but the training data was none. Give data of the same format.", name);
  }
  const std::optional<Encoding>& earlier = options.like ? options.like : options.start_from;
  if (earlier && earlier->table) return reuse_encoding(*earlier->table, options);
  if (earlier) require_same_scaling(name, *earlier, options.table.scaling);
  return {};
}

/// Sniffs the files and finds their columns. The first file that has any decides what they are for.
void find_columns(Table& table, Format format, const OpenOptions& options) {
  TableEncoding& encoding = table.encoding = frozen_columns(table.name, options);
  std::span<TableFile> rest = table.files;
  for (bool decided = options.like.has_value(); !decided; rest = rest.subspan(1)) {
    if (rest.empty()) reject("{} has no rows. Copy or save it again.", table.name);
    sniff_layouts(rest.first(1), options, layout_hints(encoding, format, options));
    const TableFile& first = rest.front();
    decided = !first.layout.names.empty();
    if (decided && encoding.columns.empty()) {
      encoding = choose_columns(first.file.name, first.layout, options);
    } else if (decided) {
      adapt_encoding(encoding, first.file.name, first.layout, options);
    }
  }
  sniff_layouts(rest, options, layout_hints(encoding, format, options));
  for (TableFile& file : table.files) {
    file.cells = match_columns(file.file.name, file.layout, encoding, options);
  }
}

/// An input is categorical only if it has no number, or next to nothing that looks like one, so
/// that typos among numbers are bad cells and no categories.
bool is_categorical(const Column& column, const ColumnStats& found) {
  // Classes such as 10-19 or >50 are common, and so are a few that are digits.
  if (column.use == Use::label) return found.words + found.numerals > found.numbers;
  if (found.numbers == 0) return found.words + found.numerals > 0;
  return found.words > 10 * (found.numbers + found.numerals);
}

/// Infers each column's type from a scan, and returns whether any changed.
bool infer_types(TableEncoding& encoding, const TableStats& stats) {
  bool revised = false;
  for (std::size_t index = 0; index < encoding.columns.size(); ++index) {
    Column& column = encoding.columns[index];
    if (column.frozen || column.declared_numbers || column.content == Content::declared_names ||
        (column.use == Use::label && encoding.targets == Targets::values)) {
      continue;
    }
    const Content content =
        is_categorical(column, stats.columns[index]) ? Content::names : Content::numbers;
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
  for (const std::int64_t id : held_out_ids(table.name, table.stats.rows, share)) {
    while (id - first >= std::ssize(table.stats.files[file].offsets)) {
      first += std::ssize(table.stats.files[file++].offsets);
    }
    table.files[file].held_out.push_back(table.stats.files[file].offsets[id - first]);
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
    const FileIndex& index = table.stats.files[file];
    if (index.closing_sum == 0 || index.sums > 1) continue;
    const std::array owner{owner_of(file, table.files[file].file.readers, peers)};
    const auto verdicts =
        share_tasks(peers, owner, [&](std::size_t /*task*/, const Heartbeat& heartbeat) {
          return ends_in_sum(table.files[file], heartbeat) ? "sum" : "";
        });
    if (verdicts.front().empty()) continue;
    reject(
        "{}: the last row looks like a total of the others.\nRemove it, or move it up if it is an "
        "example.",
        table.describe({file, index.closing_sum}));
  }
}

/// Statistics keep this many bits of the standard deviation, so that how the rows are spread over
/// files leaves no trace in them.
constexpr int statistics_bits = 26;

/// Whether the numbers differ only by rounding errors. Standardizing would make that noise as loud
/// as any other input.
bool is_constant(const Moments& moments) {
  const double size = std::max(std::abs(moments.least), std::abs(moments.most));
  const double spread = moments.most - moments.least;
  const double double_rounding = 0x1p-48 * size;
  // A large number, such as a time, may really vary by less than a float resolves.
  const double float_rounding = std::min(0x1p-21 * size, 1e-5);
  // What is left where numbers near 1 cancel has few bits, unlike a tiny measurement.
  const auto is_residue = [](double value) { return std::fmod(value, 0x1p-60) == 0; };
  return spread <= std::max(double_rounding, float_rounding) ||
         (size < 1e-12 && is_residue(moments.least) && is_residue(moments.most));
}

void fit_scale(const Moments& moments, Scaling scaling, Column& column) {
  const double stddev = std::sqrt(moments.squares / static_cast<double>(moments.count));
  const bool varies = stddev > 0 && !is_constant(moments);
  const double unit = varies ? std::ldexp(1.0, std::ilogb(stddev) - statistics_bits) : 0;
  const auto rounded = [&](double value) {
    return varies ? std::round(value / unit) * unit : value;
  };
  column.mean = varies ? rounded(moments.mean) : moments.least;
  if (scaling == Scaling::pixels && column.use == Use::input) column.scale = pixel_scale;
  if (scaling != Scaling::standard) return;
  column.offset = column.mean;
  if (varies) column.scale = rounded(stddev);
}

/// Gives a column its scale or its categories, and drops an input that has no value at all.
void fit_column(Table& table, std::size_t index, const OpenOptions& options) {
  Column& column = table.encoding.columns[index];
  const Moments& moments = table.stats.columns[index].moments;
  if (moments.count > 0 && (column.use == Use::input || !options.unit_targets)) {
    fit_scale(moments, options.table.scaling, column);
  }
  if (column.use != Use::input || moments.count > 0) return;
  std::vector<std::string> categories;
  for (const auto& [name, occurrences] : values_of(table, index)) {
    if (occurrences.in_training() > 0) categories.push_back(name);
  }
  column.set_categories(std::move(categories));
  if (!column.categories.empty()) return;
  column.use = Use::none;
  for (TableFile& file : table.files) file.cells[index].reset();
}

Shape shape_of(const Table& table, const Shape& wanted) {
  std::int64_t inputs = 0;
  for (const Column& column : table.encoding.columns) inputs += column.width();
  if (inputs == 0) {
    reject(
        "{} has no column left for the input. Check `TableOptions::separator` and "
        "`TableOptions::drop_columns`.",
        table.name);
  }
  if (inputs > most_inputs) {
    reject(
        "{}: a row becomes {} numbers, and the limit is {}. Leave columns out with "
        "`TableOptions::drop_columns`.",
        table.name, format_count(inputs), format_count(most_inputs));
  }
  if (wanted.rank() > 0 && wanted.elements() != inputs) {
    reject(
        "`TableOptions::input_shape` {} holds {} numbers, but a row of {} becomes {}. Check it and "
        "`TableOptions::drop_columns`.",
        to_string(wanted), wanted.elements(), table.name, inputs);
  }
  return wanted.rank() > 0 ? wanted : Shape{inputs};
}

/// The class of each of the column's labels, in their order. A class is spelt as in the run that
/// the table is read for or starts from, and else as in most rows.
std::vector<std::string> classes_of_labels(const Table& table, std::size_t column,
                                           const OpenOptions& options) {
  const std::optional<Encoding>& run = options.like ? options.like : options.start_from;
  std::vector<std::string> known = run ? run->classes : std::vector<std::string>();
  std::ranges::sort(known);
  const std::vector<std::string> own = keys_of(values_of(table, column));
  const CategoryIndex in_known(known);
  const CategoryIndex in_own(own);
  const bool is_literal =
      !options.like && table.encoding.columns[column].content == Content::declared_names;
  std::vector<std::string> classes = keys_of(table.stats.columns[column].names);
  for (std::string& name : classes) {
    if (is_literal || std::ranges::binary_search(known, name)) continue;
    const std::optional<std::size_t> index = in_known.find(name);
    name = index ? known[*index] : own[in_own.find(name).value()];
  }
  return classes;
}

}  // namespace

void infer_schema(Table& table, Format format, const OpenOptions& options) {
  find_columns(table, format, options);
  TableEncoding& encoding = table.encoding;
  // The first rows nearly always tell what each column holds, and then one pass is enough.
  if (!options.like) infer_types(encoding, scan(table, options, ScanRange::first_rows));
  table.stats = scan(table, options);
  if (table.stats.rows == 0) reject("{} has no rows of data. Copy or save it again.", table.name);
  if (!options.like) {
    const bool revised = infer_types(encoding, table.stats);
    if (mark_held_out(table, options.held_out) || revised) table.stats = scan(table, options);
  }
  check_for_sums(table, options.peers);
  check_contents(table, options);
  for (std::size_t index = 0; index < encoding.columns.size(); ++index) {
    if (!encoding.columns[index].frozen) fit_column(table, index, options);
  }
  if (encoding.shape.rank() == 0) encoding.shape = shape_of(table, options.table.input_shape);
}

ValueCounts values_of(const Table& table, std::size_t column) {
  const ValueCounts& names = table.stats.columns[column].names;
  const bool is_declared = table.encoding.columns[column].content == Content::declared_names;
  return is_declared ? names : merge_variants(names);
}

TableClasses find_classes(const Table& table, const OpenOptions& options) {
  const std::size_t label = table.encoding.labels.front();
  const std::vector<std::string> names = classes_of_labels(table, label, options);
  const Classes classes(names, options);
  TableClasses found{.count = classes.count(), .names = classes.names()};
  for (const auto& entry : table.stats.columns[label].names) {
    try {
      found.numbers.emplace(entry.first, classes.number_of(names[found.numbers.size()]));
    } catch (const InputError& error) {
      reject("{}, column {}: {}", table.describe(entry.second.first),
             shown(table.encoding.columns[label].name), error.what());
    }
  }
  return found;
}

}  // namespace lockstep::data::tables
