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
#include "data/files/classes.hpp"
#include "data/files/packing.hpp"
#include "data/files/together.hpp"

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
    std::int64_t bad_line = 0;
    std::int64_t sums = 0;
    /// Of the last row, if that is a sum.
    std::int64_t sum_line = -1;
    std::uint64_t hash = 0;
  };

  Totals totals;
  /// Why the scan stopped, after `lines`. It counts only if the start was right.
  std::string error;
  std::string complaint;
  std::vector<std::int64_t> offsets;
  std::vector<ColumnTally> columns;
};

std::string pack(const Findings& findings) {
  Packer packer;
  packer.put(findings.totals).put(findings.error).put(findings.complaint).put(findings.offsets);
  for (const ColumnTally& column : findings.columns) {
    packer.put(column.numbers).put(column.numerals).put(column.words).put(column.missing);
    packer.put(column.unseen).put(column.moments).put(column.names.size());
    for (const auto& [name, occurrences] : column.names) packer.put(name).put(occurrences);
  }
  return packer.take();
}

Findings unpack(Unpacker from) {
  Findings findings{from.get<Findings::Totals>(), std::string(from.text()),
                    std::string(from.text()), from.vector<std::int64_t>()};
  const auto count = [&] { return from.get<std::int64_t>(); };
  while (!from.empty()) {
    ColumnTally column{count(), count(), count(), count(), count(), from.get<Moments>()};
    for (auto names = from.get<std::size_t>(); names > 0; --names) {
      const std::string name(from.text());
      column.names[name] = from.get<Occurrences>();
    }
    findings.columns.push_back(std::move(column));
  }
  return findings;
}

/// By the formula of Chan, Golub and LeVeque, which keeps its precision far from 0.
void join(Moments& into, const Moments& more) {
  if (more.count == 0) return;
  const double gap = more.mean - into.mean;
  const double share =
      static_cast<double>(more.count) / static_cast<double>(into.count + more.count);
  into.squares += more.squares + gap * gap * share * static_cast<double>(into.count);
  into.mean += gap * share;
  into.count += more.count;
}

/// As the row below a spreadsheet's data does.
bool names_a_sum(const Row& row) {
  const std::string_view first = *std::ranges::find(row.cells(), false, &std::string_view::empty);
  if (first.size() < 3 || first.size() > 12 || first.front() < 'A') return false;
  const std::string word = folded(first.substr(0, first.find(':')));
  return word == "total" || word == "totals" || word == "grand total" || word == "sum";
}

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
      const std::vector<std::string> results =
          share_tasks(options_.peers, owners, [&](std::size_t task, const Pulse& /*pulse*/) {
            return pack(read(chunks[pending[task]]));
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

  std::size_t most_names(std::size_t column) const {
    const Column& rule = encoding_.columns[column];
    if (rule.use == Use::label) return std::max(options_.classes, most_inferred_classes) + 1;
    if (options_.like) return 1;
    return 1 + (rule.content == Content::names ? most_found_categories : most_declared_categories);
  }

  Findings read(const Chunk& chunk) const {
    const TableFile& file = files_[chunk.file];
    const RowRules rules(file, encoding_, options_.unit_targets);
    Findings found{.columns = std::vector<ColumnTally>(encoding_.columns.size())};
    Findings::Totals& totals = found.totals;
    std::vector<Cell> cells(encoding_.columns.size());
    RowReader reader(file.bytes, chunk.start.value_or(chunk.begin - 1), file.layout.separator);
    if (!chunk.start) reader.skip_line(chunk.end);
    totals.start = reader.offset();
    try {
      for (totals.end = totals.start; totals.end < chunk.end; totals.end = reader.offset()) {
        const Row& row = *reader.next();
        require_utf8(row.text());
        if (!rules.is_filler(row)) {
          found.offsets.push_back(totals.end);
          totals.sum_line = names_a_sum(row) ? totals.lines : -1;
          totals.sums += totals.sum_line >= 0 ? 1 : 0;
          totals.longest_row = std::max(totals.longest_row, std::ssize(row.text()));
          totals.hash = hash_bytes(std::as_bytes(std::span(row.text())), totals.hash);
          if (rules.fits(row) && classify(row, file, rules, cells, found)) {
            sum_up(row, file, cells, found);
          } else if (totals.bad_rows++ == 0) {
            totals.bad_line = totals.lines;
            found.complaint = rules.complaint(row);
          }
        }
        totals.lines += row.lines();
      }
    } catch (const InputError& error) {
      found.error = error.what();
    }
    return found;
  }

  /// Whether the row is good.
  static bool classify(const Row& row, const TableFile& file, const RowRules& rules,
                       std::span<Cell> cells, Findings& found) {
    bool good = true;
    for (std::size_t column = 0; column < cells.size(); ++column) {
      if (!file.cells[column]) continue;
      const Cell& cell = cells[column] = rules.classify(column, row.cells()[*file.cells[column]]);
      ColumnTally& tally = found.columns[column];
      tally.numbers += cell.kind == Cell::Kind::number ? 1 : 0;
      tally.numerals += cell.kind == Cell::Kind::numeral ? 1 : 0;
      tally.words += cell.kind == Cell::Kind::word ? 1 : 0;
      good = good && rules.accepts(column, cell);
    }
    return good;
  }

  void sum_up(const Row& row, const TableFile& file, std::span<const Cell> cells,
              Findings& found) const {
    std::array<char, 24> scratch{};
    for (std::size_t column = 0; column < cells.size(); ++column) {
      if (!file.cells[column]) continue;
      const Column& rule = encoding_.columns[column];
      ColumnTally& tally = found.columns[column];
      const bool is_class = rule.use == Use::label && encoding_.targets == Targets::classes;
      if (cells[column].kind == Cell::Kind::missing) {
        ++tally.missing;
      } else if (rule.content == Content::numbers && !is_class) {
        join(tally.moments, {1, cells[column].value});
      } else {
        const std::string_view name =
            name_of(row.cells()[*file.cells[column]], cells[column], scratch);
        if (std::ranges::binary_search(rule.categories, name, std::less<>())) continue;
        ++tally.unseen;
        count_name(tally, column, name, {{.line = found.totals.lines}, 1});
      }
    }
  }

  void count_name(ColumnTally& tally, std::size_t column, std::string_view name,
                  const Occurrences& more) const {
    if (const auto known = tally.names.find(name); known != tally.names.end()) {
      known->second.count += more.count;
    } else if (tally.names.size() < most_names(column)) {
      tally.names.emplace(name, more);
    }
  }

  void add(std::size_t file, const Findings& found) {
    const Findings::Totals& totals = found.totals;
    const Position start = next_[file];
    if (!found.error.empty()) {
      reject("{}, line {}: {}", files_[file].file.name, start.line + totals.lines, found.error);
    }
    next_[file] = {totals.end, start.line + totals.lines};
    FileIndex& index = tally_.files[file];
    index.marks.push_back(start);
    index.offsets.insert(index.offsets.end(), found.offsets.begin(), found.offsets.end());
    index.sums += totals.sums;
    if (!found.offsets.empty())
      index.closing_sum = totals.sum_line < 0 ? 0 : start.line + totals.sum_line;
    tally_.rows += std::ssize(found.offsets);
    tally_.longest_row = std::max(tally_.longest_row, totals.longest_row);
    tally_.hash = hash_bytes(std::as_bytes(std::span(&totals.hash, 1)), tally_.hash);
    const Place bad{file, start.line + totals.bad_line};
    if (totals.bad_rows > 0 && (tally_.bad_rows == 0 || bad < tally_.bad_place)) {
      tally_.bad_place = bad;
      tally_.complaint = found.complaint;
    }
    tally_.bad_rows += totals.bad_rows;
    for (std::size_t column = 0; column < found.columns.size(); ++column) {
      ColumnTally& into = tally_.columns[column];
      const ColumnTally& more = found.columns[column];
      into.numbers += more.numbers;
      into.numerals += more.numerals;
      into.words += more.words;
      into.missing += more.missing;
      into.unseen += more.unseen;
      join(into.moments, more.moments);
      for (const auto& [name, seen] : more.names) {
        count_name(into, column, name, {{file, start.line + seen.first.line}, seen.count});
      }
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
