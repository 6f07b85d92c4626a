// One pass over all rows, which the ranks share. Files are cut into chunks, at offsets that do not
// depend on the rank count, and a row belongs to the chunk in which it starts. A line break may lie
// within quotes, so the start of a chunk's first row is a guess: the next line. The chunk before it
// shows whether the guess was right, and if not, the chunk is read again. The statistics are then
// merged in the order of the chunks.
#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/packing.hpp"
#include "data/distributed.hpp"
#include "data/files/classes.hpp"
#include "data/files/remote.hpp"
#include "data/tables/scan_notes.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

constexpr std::int64_t least_chunk_bytes = 1 << 20;
/// With this much text for each column, a chunk's statistics are small beside it.
constexpr std::int64_t chunk_bytes_per_column = 4 << 10;
constexpr std::int64_t first_rows_bytes = 64 << 10;
/// How many chunks a rank scans between two merges. It bounds the memory of their statistics.
constexpr std::size_t chunks_per_wave = 16;

struct Chunk {
  std::size_t file = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  /// The offset of the chunk's first row, if that is known.
  std::optional<std::int64_t> start;
};

/// What a rank finds in a chunk. Lines count from 0.
struct ChunkStats {
  struct Totals {
    std::int64_t start = 0;
    std::int64_t end = 0;
    std::int64_t lines = 0;
    std::int64_t longest_row = 0;
    std::int64_t bad_rows = 0;
    std::int64_t flaw_line = 0;
    std::int64_t sums = 0;
    /// The line of the last row that is not empty.
    std::int64_t last_line = -1;
    bool last_is_sum = false;
    std::uint64_t hash = 0;
  };

  Totals totals;
  /// The syntax error at which the scan stopped, after `lines`. It counts only if `start` is right.
  std::string error;
  std::string flaw;
  std::vector<std::int64_t> offsets;
  std::vector<RowStart> bad_rows;
  std::vector<ColumnStats> columns;
};

std::string pack(const ChunkStats& found) {
  Packer packer;
  packer.put(found.totals).put(found.error).put(found.flaw);
  packer.put(found.offsets).put(found.bad_rows);
  for (const ColumnStats& column : found.columns) column.pack(packer);
  return packer.take();
}

ChunkStats unpack_chunk(Unpacker from) {
  ChunkStats found{from.get<ChunkStats::Totals>(), std::string(from.text()),
                   std::string(from.text()), from.vector<std::int64_t>(), from.vector<RowStart>()};
  while (!from.empty()) found.columns.push_back(ColumnStats::unpack(from));
  return found;
}

/// How many values to count: one more than a column may have, so that an excess shows.
std::size_t most_values(const Column& column, const OpenOptions& options) {
  if (column.use == Use::label) return std::max(options.classes, most_inferred_classes) + 1;
  if (column.frozen) return most_new_categories + 1;
  return 1 + (column.content == Content::names ? most_found_categories : most_declared_categories);
}

/// Reads one chunk on one rank. It borrows its arguments.
class ChunkReader {
 public:
  ChunkReader(const TableFile& file, const TableEncoding& encoding, const OpenOptions& options)
      : file_(file),
        encoding_(encoding),
        options_(options),
        validator_(file, encoding, options.unit_targets),
        cells_(encoding.columns.size()),
        found_{.columns = std::vector<ColumnStats>(encoding.columns.size())} {}

  ChunkStats read(const Chunk& chunk) && {
    ChunkStats::Totals& totals = found_.totals;
    RowReader reader(file_.bytes, chunk.start.value_or(chunk.begin - 1), file_.layout.separator);
    if (!chunk.start) reader.skip_line(chunk.end);
    totals.start = reader.offset();
    try {
      for (totals.end = totals.start; totals.end < chunk.end; totals.end = reader.offset()) {
        const Row& row = *reader.next();
        if (!validator_.is_filler(row, totals.end)) add(row, {totals.end, totals.lines});
        totals.lines += row.lines();
      }
    } catch (const InputError& error) {
      found_.error = error.what();
    }
    return std::move(found_);
  }

 private:
  void add(const Row& row, RowStart position) {
    ChunkStats::Totals& totals = found_.totals;
    found_.offsets.push_back(position.offset);
    if (row.extent() > 0) {
      totals.last_line = position.line;
      totals.last_is_sum = validator_.starts_with_total(row);
      totals.sums += totals.last_is_sum ? 1 : 0;
    }
    totals.longest_row = std::max(totals.longest_row, std::ssize(row.text()));
    totals.hash = hash_bytes(std::as_bytes(std::span(row.text())), totals.hash);
    if (validator_.fits(row) && classify(row)) {
      const bool is_held_out = std::ranges::binary_search(file_.held_out, position.offset);
      accumulate(row, {{.line = position.line}, 1, is_held_out ? 1 : 0});
      return;
    }
    if (totals.bad_rows++ < options_.table.most_bad_rows) found_.bad_rows.push_back(position);
    record_bad_row(row, position);
  }

  /// Parses a row's cells into `cells_`, and returns whether all are good.
  bool classify(const Row& row) {
    bool good = true;
    for (std::size_t column = 0; column < cells_.size(); ++column) {
      if (!file_.cells[column]) continue;
      const Cell& cell = cells_[column] = validator_.classify(column, text_of(row, column));
      count_kind(column, cell.kind);
      good = good && validator_.accepts(column, cell);
    }
    return good;
  }

  void count_kind(std::size_t column, Cell::Kind kind) {
    // An unusable number shows that an input is meant to be numeric. A class may have any name.
    if (kind == Cell::Kind::unusable) {
      kind = encoding_.columns[column].use == Use::input ? Cell::Kind::number : Cell::Kind::numeral;
    }
    ColumnStats& stats = found_.columns[column];
    stats.numbers += kind == Cell::Kind::number ? 1 : 0;
    stats.numerals += kind == Cell::Kind::numeral ? 1 : 0;
    stats.words += kind == Cell::Kind::word ? 1 : 0;
  }

  void accumulate(const Row& row, const Occurrences& here) {
    std::array<char, 24> scratch{};
    for (std::size_t column = 0; column < cells_.size(); ++column) {
      const Column& rule = encoding_.columns[column];
      if (!file_.cells[column]) {
        if (rule.use == Use::label && has_label_positions(file_.layout, encoding_))
          accumulate_unread(row, column);
        continue;
      }
      const Cell& cell = cells_[column];
      ColumnStats& stats = found_.columns[column];
      const bool is_class = rule.use == Use::label && encoding_.targets == Targets::classes;
      if (cell.kind == Cell::Kind::missing) {
        ++stats.missing;
      } else if (rule.content != Content::numbers || is_class) {
        const std::string_view name = name_of(text_of(row, column), cell, scratch);
        if (rule.find_category(name)) continue;
        ++stats.unseen;
        count_value(stats.names, name, here, most_values(rule, options_));
      } else if (!rule.frozen || matches_by_position(file_.layout, encoding_)) {
        if (here.held_out == 0) stats.moments.add(cell.value);
        if (rule.use == Use::input && !rule.declared_numbers) stats.smallest.add(cell.value);
      }
    }
  }

  /// Prediction needs no label, but the cell in its position shows whether the order is right.
  void accumulate_unread(const Row& row, std::size_t column) {
    const Cell cell = validator_.classify(column, row.cells()[column]);
    if (cell.kind != Cell::Kind::number) return;
    found_.columns[column].moments.add(cell.value);
    found_.columns[column].smallest.add(cell.value);
  }

  /// Keeps what a message needs of a bad row: the cells that are not accepted, or the row's flaw.
  void record_bad_row(const Row& row, RowStart position) {
    if (!validator_.fits(row)) {
      if (found_.flaw.empty()) set_flaw(position, validator_.describe_error(row));
      return;
    }
    std::vector<std::size_t> bad;
    for (std::size_t column = 0; column < cells_.size(); ++column) {
      if (file_.cells[column] && !validator_.accepts(column, cells_[column])) bad.push_back(column);
    }
    if (may_be_header(row, position)) {
      const std::string if_header = fmt::format(
          "Give `TableOptions::header = {}` if it names the columns", file_.layout.start.line);
      set_flaw(position, ": this row has words alone, like a second header.\n" + if_header +
                             ", or remove it if it gives their units.");
      if (bad.size() > 1) return;
    }
    for (const std::size_t column : bad) {
      count_value(found_.columns[column].bad_values, text_of(row, column),
                  {{.line = position.line}, 1}, ColumnStats::most_bad_values);
    }
  }

  bool may_be_header(const Row& row, RowStart position) const {
    const auto is_name = [](std::string_view cell) {
      return cell.empty() || (is_word(cell) && cell != "?");
    };
    return file_.layout.header_line > 0 && position.offset == file_.layout.start.offset &&
           std::ranges::all_of(row.cells(), is_name) &&
           std::ranges::count_if(row.cells(), is_word) > 1;
  }

  void set_flaw(RowStart position, std::string error) {
    found_.totals.flaw_line = position.line;
    found_.flaw = std::move(error);
  }

  std::string_view text_of(const Row& row, std::size_t column) const {
    return row.cells()[*file_.cells[column]];
  }

  const TableFile& file_;
  const TableEncoding& encoding_;
  const OpenOptions& options_;
  RowValidator validator_;
  /// The cells of the current row, by column.
  std::vector<Cell> cells_;
  ChunkStats found_;
};

class Scanner {
 public:
  Scanner(const Table& table, const OpenOptions& options)
      : files_(table.files), encoding_(table.encoding), options_(options) {
    stats_.files.resize(files_.size());
    stats_.columns.resize(encoding_.columns.size());
    for (const TableFile& file : files_) next_.push_back(file.layout.start);
  }

  /// Scans some chunks on all ranks, and merges their statistics. A file's chunks come in order.
  void add_wave(std::span<Chunk> chunks) {
    std::vector<ChunkStats> found(chunks.size());
    std::vector<std::size_t> pending(chunks.size());
    std::iota(pending.begin(), pending.end(), 0);
    for (Chunk& chunk : chunks) {
      if (chunk.begin <= next_[chunk.file].offset) chunk.start = next_[chunk.file].offset;
    }
    for (; !pending.empty(); pending = correct_guesses(chunks, found)) {
      std::vector<int> owners;
      for (const std::size_t index : pending) {
        owners.push_back(owner_of(index, files_[chunks[index].file].file.readers, options_.peers));
      }
      for (std::size_t task = 0; task < pending.size(); ++task) {
        if (owners[task] == options_.peers.rank) announce(chunks[pending[task]]);
      }
      const std::vector<std::string> results = share_tasks(
          options_.peers, owners, [&](std::size_t task, const Heartbeat& /*heartbeat*/) {
            const Chunk& chunk = chunks[pending[task]];
            return pack(ChunkReader(files_[chunk.file], encoding_, options_).read(chunk));
          });
      for (std::size_t task = 0; task < pending.size(); ++task) {
        found[pending[task]] = unpack_chunk(Unpacker(results[task]));
      }
    }
    for (std::size_t index = 0; index < chunks.size(); ++index)
      add(chunks[index].file, found[index]);
  }

  TableStats finish() && {
    for (FileIndex& file : stats_.files) file.offsets.shrink_to_fit();
    return std::move(stats_);
  }

 private:
  /// A chunk's last row ends after it, and its reader takes a little more than it needs.
  void announce(const Chunk& chunk) const {
    constexpr std::int64_t overshoot = 128 << 10;
    const Bytes& bytes = files_[chunk.file].bytes;
    if (bytes.announce) bytes.will_read({chunk.begin - 1, chunk.end + overshoot});
  }

  /// Returns the chunks whose first row was guessed wrongly, and gives them a better start.
  std::vector<std::size_t> correct_guesses(std::span<Chunk> chunks,
                                           std::span<const ChunkStats> found) const {
    std::vector<std::size_t> wrong;
    std::map<std::size_t, std::optional<std::int64_t>> ends;
    for (std::size_t index = 0; index < chunks.size(); ++index) {
      Chunk& chunk = chunks[index];
      std::optional<std::int64_t>& end =
          ends.emplace(chunk.file, next_[chunk.file].offset).first->second;
      if (!end) continue;
      if (found[index].totals.start != *end) {
        chunk.start = end;
        wrong.push_back(index);
      }
      end = found[index].error.empty() ? std::optional(found[index].totals.end) : std::nullopt;
    }
    return wrong;
  }

  void add(std::size_t file, const ChunkStats& found) {
    const ChunkStats::Totals& totals = found.totals;
    const RowStart start = next_[file];
    if (!found.error.empty()) {
      reject("{}, line {}: {}", files_[file].file.name, start.line + totals.lines, found.error);
    }
    next_[file] = {totals.end, start.line + totals.lines};
    FileIndex& index = stats_.files[file];
    index.offsets.insert(index.offsets.end(), found.offsets.begin(), found.offsets.end());
    index.sums += totals.sums;
    if (totals.last_line >= 0)
      index.closing_sum = totals.last_is_sum ? start.line + totals.last_line : 0;
    for (const RowStart& bad : found.bad_rows)
      index.bad_rows.push_back({bad.offset, start.line + bad.line});
    stats_.rows += std::ssize(found.offsets);
    stats_.longest_row = std::max(stats_.longest_row, totals.longest_row);
    stats_.hash = hash_bytes(std::as_bytes(std::span(&totals.hash, 1)), stats_.hash);
    const Location flawed{file, start.line + totals.flaw_line};
    if (!found.flaw.empty() && (stats_.flaw.empty() || flawed < stats_.flaw_location)) {
      stats_.flaw_location = flawed;
      stats_.flaw = found.flaw;
    }
    stats_.bad_rows += totals.bad_rows;
    for (std::size_t column = 0; column < found.columns.size(); ++column) {
      stats_.columns[column].add(found.columns[column], {file, start.line},
                                 most_values(encoding_.columns[column], options_));
    }
  }

  std::span<const TableFile> files_;
  const TableEncoding& encoding_;
  const OpenOptions& options_;
  /// By file, the first row that has not been added.
  std::vector<RowStart> next_;
  TableStats stats_;
};

/// Cuts the files into chunks. The files alternate, so that hosts with their own all have work.
std::vector<Chunk> cut_into_chunks(std::span<const TableFile> files, std::int64_t bytes) {
  std::vector<Chunk> chunks;
  for (std::size_t file = 0; file < files.size(); ++file) {
    const std::int64_t size = files[file].bytes.size;
    for (std::int64_t begin = files[file].layout.start.offset; begin < size; begin += bytes) {
      chunks.push_back({file, begin, std::min(begin + bytes, size)});
    }
  }
  std::ranges::stable_sort(chunks, {}, [&](const Chunk& chunk) {
    return chunk.begin - files[chunk.file].layout.start.offset;
  });
  return chunks;
}

TableStats scan_files(const Table& table, const OpenOptions& options, ScanRange range) {
  const std::int64_t usual_bytes =
      std::clamp<std::int64_t>(chunk_bytes_per_column * std::ssize(table.encoding.columns),
                               least_chunk_bytes, 4 * most_row_bytes);
  std::vector<Chunk> chunks =
      cut_into_chunks(table.files, table.chunk_bytes > 0 ? table.chunk_bytes : usual_bytes);
  if (range == ScanRange::first_rows && !chunks.empty()) {
    chunks.resize(1);
    chunks[0].end = std::min(chunks[0].end, chunks[0].begin + first_rows_bytes);
  }
  Scanner scanner(table, options);
  const std::size_t wave = chunks_per_wave * options.peers.hosts.size();
  for (std::size_t first = 0; first < chunks.size(); first += wave) {
    scanner.add_wave(std::span(chunks).subspan(first, std::min(wave, chunks.size() - first)));
  }
  return std::move(scanner).finish();
}

}  // namespace

TableStats scan(const Table& table, const OpenOptions& options, ScanRange range) {
  std::vector<DataFile> files;
  for (const TableFile& file : table.files) files.push_back(file.file);
  const std::uint64_t version = version_in_stores(files, options.peers);
  if (version == 0) return scan_files(table, options, range);
  const auto work = [&] { return std::vector{pack_stats(scan_files(table, options, range))}; };
  return unpack_stats(
      remembered(version, form_of_scan(table, options, range), options.peers, work).front());
}

}  // namespace lockstep::data::tables
