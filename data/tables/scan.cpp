// Files are cut into chunks, at offsets that do not depend on the rank count, and a row belongs to
// the chunk in which it starts. Where a chunk's first row starts is a guess, the next line, since a
// line break may lie within quotes. The chunk before it tells whether the guess was right, and if
// not, the chunk is read again. Sums are then joined in the order of the chunks.
#include "data/tables/scan.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/packing.hpp"
#include "data/distributed.hpp"
#include "data/files/classes.hpp"

namespace lockstep::data::tables {
namespace {

constexpr std::int64_t least_chunk_bytes = 1 << 20;
/// A chunk's sums, which all ranks get, are then small beside its text.
constexpr std::int64_t chunk_bytes_per_column = 4 << 10;
constexpr std::int64_t first_rows_bytes = 64 << 10;
/// Chunks for each rank between two joins. It bounds the memory that their sums take.
constexpr std::size_t chunks_per_wave = 16;

struct Chunk {
  std::size_t file = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  /// Of its first row, if that is known.
  std::optional<std::int64_t> start;
};

/// What a rank finds in a chunk. Lines count from 0.
struct Findings {
  struct Totals {
    std::int64_t start = 0;
    std::int64_t end = 0;
    std::int64_t lines = 0;
    std::int64_t longest_row = 0;
    std::int64_t bad_rows = 0;
    std::int64_t flaw_line = 0;
    std::int64_t sums = 0;
    /// Of the last row that is not empty.
    std::int64_t last_line = -1;
    bool last_is_sum = false;
    std::uint64_t hash = 0;
  };

  Totals totals;
  /// Why the scan stopped, after `lines`. It counts only if the start was right.
  std::string error;
  std::string flaw;
  std::vector<std::int64_t> offsets;
  std::vector<Position> bad_rows;
  std::vector<ColumnTally> columns;
};

std::string pack(const Findings& findings) {
  Packer packer;
  packer.put(findings.totals).put(findings.error).put(findings.flaw);
  packer.put(findings.offsets).put(findings.bad_rows);
  for (const ColumnTally& column : findings.columns) column.pack(packer);
  return packer.take();
}

Findings unpack(Unpacker from) {
  Findings findings{from.get<Findings::Totals>(), std::string(from.text()),
                    std::string(from.text()), from.vector<std::int64_t>(), from.vector<Position>()};
  while (!from.empty()) findings.columns.push_back(ColumnTally::unpack(from));
  return findings;
}

/// One more than a column may have, so that too many show.
std::size_t most_names(const Column& column, const OpenOptions& options) {
  if (column.use == Use::label) return std::max(options.classes, most_inferred_classes) + 1;
  if (column.inherited) return most_new_categories + 1;
  return 1 + (column.content == Content::names ? most_found_categories : most_declared_categories);
}

/// Reads one chunk on one rank. It borrows its arguments.
class ChunkReader {
 public:
  ChunkReader(const TableFile& file, const TableEncoding& encoding, const OpenOptions& options)
      : file_(file),
        encoding_(encoding),
        options_(options),
        rules_(file, encoding, options.unit_targets),
        cells_(encoding.columns.size()),
        found_{.columns = std::vector<ColumnTally>(encoding.columns.size())} {}

  Findings read(const Chunk& chunk) && {
    Findings::Totals& totals = found_.totals;
    RowReader reader(file_.bytes, chunk.start.value_or(chunk.begin - 1), file_.layout.separator);
    if (!chunk.start) reader.skip_line(chunk.end);
    totals.start = reader.offset();
    try {
      for (totals.end = totals.start; totals.end < chunk.end; totals.end = reader.offset()) {
        const Row& row = *reader.next();
        if (!rules_.is_filler(row, totals.end)) add(row, {totals.end, totals.lines});
        totals.lines += row.lines();
      }
    } catch (const InputError& error) {
      found_.error = error.what();
    }
    return std::move(found_);
  }

 private:
  void add(const Row& row, Position position) {
    Findings::Totals& totals = found_.totals;
    found_.offsets.push_back(position.offset);
    if (row.extent() > 0) {
      totals.last_line = position.line;
      totals.last_is_sum = rules_.names_a_sum(row);
      totals.sums += totals.last_is_sum ? 1 : 0;
    }
    totals.longest_row = std::max(totals.longest_row, std::ssize(row.text()));
    totals.hash = hash_bytes(std::as_bytes(std::span(row.text())), totals.hash);
    if (rules_.fits(row) && classify(row)) {
      const bool is_held_out = std::ranges::binary_search(file_.held_out, position.offset);
      sum_up(row, {{.line = position.line}, 1, is_held_out ? 1 : 0});
      return;
    }
    if (totals.bad_rows++ < options_.table.most_bad_rows) found_.bad_rows.push_back(position);
    blame(row, position);
  }

  /// Whether the row is good.
  bool classify(const Row& row) {
    bool good = true;
    for (std::size_t column = 0; column < cells_.size(); ++column) {
      if (!file_.cells[column]) continue;
      const Cell& cell = cells_[column] = rules_.classify(column, text_of(row, column));
      count_kind(column, cell.kind);
      good = good && rules_.accepts(column, cell);
    }
    return good;
  }

  void count_kind(std::size_t column, Cell::Kind kind) {
    // Among inputs it shows that the column is meant to hold numbers. A class may have any name.
    if (kind == Cell::Kind::unusable) {
      kind = encoding_.columns[column].use == Use::input ? Cell::Kind::number : Cell::Kind::numeral;
    }
    ColumnTally& tally = found_.columns[column];
    tally.numbers += kind == Cell::Kind::number ? 1 : 0;
    tally.numerals += kind == Cell::Kind::numeral ? 1 : 0;
    tally.words += kind == Cell::Kind::word ? 1 : 0;
  }

  void sum_up(const Row& row, const Occurrences& here) {
    std::array<char, 24> scratch{};
    for (std::size_t column = 0; column < cells_.size(); ++column) {
      const Column& rule = encoding_.columns[column];
      if (!file_.cells[column]) {
        if (rule.use == Use::label && has_label_places(file_.layout, encoding_))
          sum_up_unread(row, column);
        continue;
      }
      const Cell& cell = cells_[column];
      ColumnTally& tally = found_.columns[column];
      const bool is_class = rule.use == Use::label && encoding_.targets == Targets::classes;
      if (cell.kind == Cell::Kind::missing) {
        ++tally.missing;
      } else if (rule.content != Content::numbers || is_class) {
        const std::string_view name = name_of(text_of(row, column), cell, scratch);
        if (rule.find_category(name)) continue;
        ++tally.unseen;
        count_name(tally.names, name, here, most_names(rule, options_));
      } else if (!rule.inherited || goes_by_place(file_.layout, encoding_)) {
        if (here.held_out == 0) tally.moments.add(cell.value);
        if (rule.use == Use::input && !rule.declared_numbers) tally.serials.add(cell.value);
      }
    }
  }

  /// The cell in the label's place, which no answer needs, shows whether the places are right.
  void sum_up_unread(const Row& row, std::size_t column) {
    const Cell cell = rules_.classify(column, row.cells()[column]);
    if (cell.kind != Cell::Kind::number) return;
    found_.columns[column].moments.add(cell.value);
    found_.columns[column].serials.add(cell.value);
  }

  /// Keeps what a message needs of a bad row: the cells that are not accepted, or its own flaw.
  void blame(const Row& row, Position position) {
    if (!rules_.fits(row)) {
      if (found_.flaw.empty()) set_flaw(position, rules_.complaint(row));
      return;
    }
    std::vector<std::size_t> refused;
    for (std::size_t column = 0; column < cells_.size(); ++column) {
      if (file_.cells[column] && !rules_.accepts(column, cells_[column])) refused.push_back(column);
    }
    if (may_be_header(row, position)) {
      set_flaw(position,
               fmt::format(": this row has words alone, like a second header.\nGive --header {} if "
                           "it names the columns, or remove it if it gives their units.",
                           file_.layout.start.line));
      if (refused.size() > 1) return;
    }
    for (const std::size_t column : refused) {
      count_name(found_.columns[column].refused, text_of(row, column), {{.line = position.line}, 1},
                 ColumnTally::most_refused);
    }
  }

  bool may_be_header(const Row& row, Position position) const {
    const auto is_name = [](std::string_view cell) {
      return cell.empty() || (is_word(cell) && cell != "?");
    };
    return file_.layout.header_line > 0 && position.offset == file_.layout.start.offset &&
           std::ranges::all_of(row.cells(), is_name) &&
           std::ranges::count_if(row.cells(), is_word) > 1;
  }

  void set_flaw(Position position, std::string complaint) {
    found_.totals.flaw_line = position.line;
    found_.flaw = std::move(complaint);
  }

  std::string_view text_of(const Row& row, std::size_t column) const {
    return row.cells()[*file_.cells[column]];
  }

  const TableFile& file_;
  const TableEncoding& encoding_;
  const OpenOptions& options_;
  RowRules rules_;
  /// Of the row at hand, by column.
  std::vector<Cell> cells_;
  Findings found_;
};

class Scanner {
 public:
  Scanner(std::span<const TableFile> files, const TableEncoding& encoding,
          const OpenOptions& options)
      : files_(files), encoding_(encoding), options_(options) {
    tally_.files.resize(files.size());
    tally_.columns.resize(encoding.columns.size());
    for (const TableFile& file : files) next_.push_back(file.layout.start);
  }

  /// Each file's chunks must come in order.
  void add_wave(std::span<Chunk> chunks) {
    std::vector<Findings> findings(chunks.size());
    std::vector<std::size_t> pending(chunks.size());
    std::iota(pending.begin(), pending.end(), 0);
    for (Chunk& chunk : chunks) {
      if (chunk.begin <= next_[chunk.file].offset) chunk.start = next_[chunk.file].offset;
    }
    for (; !pending.empty(); pending = correct_guesses(chunks, findings)) {
      std::vector<int> owners;
      for (const std::size_t index : pending) {
        owners.push_back(owner_of(index, files_[chunks[index].file].file.readers, options_.peers));
      }
      const std::vector<std::string> results = share_tasks(
          options_.peers, owners, [&](std::size_t task, const Heartbeat& /*heartbeat*/) {
            const Chunk& chunk = chunks[pending[task]];
            return pack(ChunkReader(files_[chunk.file], encoding_, options_).read(chunk));
          });
      for (std::size_t task = 0; task < pending.size(); ++task) {
        findings[pending[task]] = unpack(Unpacker(results[task]));
      }
    }
    for (std::size_t index = 0; index < chunks.size(); ++index)
      add(chunks[index].file, findings[index]);
  }

  Tally finish() && {
    for (FileIndex& file : tally_.files) file.offsets.shrink_to_fit();
    return std::move(tally_);
  }

 private:
  /// The chunks that began at the wrong place, which now have a better one.
  std::vector<std::size_t> correct_guesses(std::span<Chunk> chunks,
                                           std::span<const Findings> findings) const {
    std::vector<std::size_t> wrong;
    std::map<std::size_t, std::optional<std::int64_t>> ends;
    for (std::size_t index = 0; index < chunks.size(); ++index) {
      Chunk& chunk = chunks[index];
      std::optional<std::int64_t>& end =
          ends.emplace(chunk.file, next_[chunk.file].offset).first->second;
      if (!end) continue;
      if (findings[index].totals.start != *end) {
        chunk.start = end;
        wrong.push_back(index);
      }
      end =
          findings[index].error.empty() ? std::optional(findings[index].totals.end) : std::nullopt;
    }
    return wrong;
  }

  void add(std::size_t file, const Findings& found) {
    const Findings::Totals& totals = found.totals;
    const Position start = next_[file];
    if (!found.error.empty()) {
      reject("{}, line {}: {}", files_[file].file.name, start.line + totals.lines, found.error);
    }
    next_[file] = {totals.end, start.line + totals.lines};
    FileIndex& index = tally_.files[file];
    index.offsets.insert(index.offsets.end(), found.offsets.begin(), found.offsets.end());
    index.sums += totals.sums;
    if (totals.last_line >= 0)
      index.closing_sum = totals.last_is_sum ? start.line + totals.last_line : 0;
    for (const Position& bad : found.bad_rows)
      index.bad_rows.push_back({bad.offset, start.line + bad.line});
    tally_.rows += std::ssize(found.offsets);
    tally_.longest_row = std::max(tally_.longest_row, totals.longest_row);
    tally_.hash = hash_bytes(std::as_bytes(std::span(&totals.hash, 1)), tally_.hash);
    const Place flawed{file, start.line + totals.flaw_line};
    if (!found.flaw.empty() && (tally_.flaw.empty() || flawed < tally_.flaw_place)) {
      tally_.flaw_place = flawed;
      tally_.flaw = found.flaw;
    }
    tally_.bad_rows += totals.bad_rows;
    for (std::size_t column = 0; column < found.columns.size(); ++column) {
      tally_.columns[column].add(found.columns[column], {file, start.line},
                                 most_names(encoding_.columns[column], options_));
    }
  }

  std::span<const TableFile> files_;
  const TableEncoding& encoding_;
  const OpenOptions& options_;
  /// By file, the first row that has not been added.
  std::vector<Position> next_;
  Tally tally_;
};

/// The files take turns, so that hosts with files of their own are all at work.
std::vector<Chunk> cut(std::span<const TableFile> files, std::int64_t bytes) {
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

}  // namespace

Tally scan(std::span<const TableFile> files, const TableEncoding& encoding,
           const OpenOptions& options, Reach reach, std::int64_t chunk_bytes) {
  if (chunk_bytes == 0) {
    chunk_bytes =
        std::max(least_chunk_bytes, chunk_bytes_per_column * std::ssize(encoding.columns));
    chunk_bytes = std::min<std::int64_t>(chunk_bytes, 4 * most_row_bytes);
  }
  std::vector<Chunk> chunks = cut(files, chunk_bytes);
  if (reach == Reach::first_rows && !chunks.empty()) {
    chunks.resize(1);
    chunks[0].end = std::min(chunks[0].end, chunks[0].begin + first_rows_bytes);
  }
  Scanner scanner(files, encoding, options);
  const std::size_t wave = chunks_per_wave * options.peers.hosts.size();
  for (std::size_t first = 0; first < chunks.size(); first += wave) {
    scanner.add_wave(std::span(chunks).subspan(first, std::min(wave, chunks.size() - first)));
  }
  return std::move(scanner).finish();
}

}  // namespace lockstep::data::tables
