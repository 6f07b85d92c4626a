#include "data/tables/table_source.hpp"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include <lockstep/data/annotated.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "data/files/open_files.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data {
namespace tables {
namespace {

/// For the fingerprint, which release 0.1.0 took without these.
Encoding without_spellings(Encoding encoding) {
  auto table = std::make_shared<TableEncoding>(*encoding.table);
  table->missing_numbers.clear();
  table->decimal = 0;
  encoding.table = std::move(table);
  return encoding;
}

/// Reads and encodes a row when it is asked for. Of the rows it holds only the offsets.
class TableSource final : public Source, public Annotated {
 public:
  TableSource(Table table, const FileSet& files, const OpenOptions& options)
      : name_(table.name), unit_targets_(options.unit_targets), notes_(files.notes) {
    const TableEncoding& columns = table.encoding;
    fields_.push_back({"input", DType::f32, columns.shape});
    if (options.labelled && columns.labels.empty()) {
      reject("{} cannot have labels, since the data that it is to be read like had none.", name_);
    }
    if (options.labelled && columns.targets == Targets::classes) {
      classes_ = find_classes(table, options);
      fields_.push_back({"label", DType::i32, {}, classes_->count});
    } else if (options.labelled) {
      fields_.push_back({"label", DType::f32, {std::ssize(columns.labels)}});
    }
    for (std::string& note : describe(table, options)) notes_.push_back(std::move(note));
    find_kept(table, options.table.keep_columns);
    encoding_ = options.like ? *options.like : encoding_of(columns);
    encoding_.input = columns.shape;
    encoding_.transforms.clear();
    const std::string described = to_json(without_spellings(encoding_));
    fingerprint_ = hash_bytes(std::as_bytes(std::span(described)), table.tally.hash);

    columns_ = std::move(table.encoding);
    files_ = std::move(table.files);
    for (TableFile& file : files_) file.held_out = std::vector<std::int64_t>();
    indices_ = std::move(table.tally.files);
    longest_row_ = table.tally.longest_row;
    for (const FileIndex& index : indices_)
      firsts_.push_back(firsts_.back() + std::ssize(index.offsets));
  }

  std::string name() const override { return name_; }
  std::int64_t size() const override { return firsts_.back(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  Encoding encoding() const override { return encoding_; }
  std::vector<std::string> notes() const override { return notes_; }

  std::vector<Part> parts() const override {
    std::vector<Part> parts;
    for (std::size_t file = 0; file < files_.size(); ++file) {
      parts.push_back({std::ssize(indices_[file].offsets), files_[file].file.readers});
    }
    return parts;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    const std::size_t file = file_of(key.id);
    const Row& row = fetch(file, key.id, Row::Quoted::tidied);
    const RowRules rules(files_[file], columns_, unit_targets_);
    if (rules.fits(row) && encode(row, files_[file].cells, rules, to)) return;
    const std::string& name = files_[file].file.name;
    const std::vector<Position>& bad_rows = indices_[file].bad_rows;
    const std::int64_t offset = offset_of(file, key.id);
    const auto bad = std::ranges::lower_bound(bad_rows, offset, {}, &Position::offset);
    // All bad rows were found at the start, so any other is no fault of one example.
    if (bad == bad_rows.end() || bad->offset != offset) {
      fail("{}: the file has changed since it was opened. Do not change it during a run.", name);
    }
    throw BadExample(fmt::format("{}, line {}{}", name, bad->line, rules.complaint(row)));
  }

  void will_read(Range ids) const override {
    if (ids.size() <= 0) return;
    const std::size_t file = file_of(ids.begin);
    const Bytes& bytes = files_[file].bytes;
    const std::int64_t begin = offset_of(file, ids.begin);
    if (bytes.will_read) bytes.will_read(begin, offset_of(file, ids.end) - begin);
  }

  std::vector<std::string> annotation_names() const override { return kept_names_; }

  std::vector<std::string> annotations(std::int64_t id) const override {
    if (kept_names_.empty()) return {};
    const std::size_t file = file_of(id);
    const std::vector<std::string_view>& cells = fetch(file, id, Row::Quoted::verbatim).cells();
    std::vector<std::string> texts;
    for (const std::size_t cell : kept_[file])
      texts.emplace_back(cell < cells.size() ? cells[cell] : "");
    return texts;
  }

 private:
  Encoding encoding_of(const TableEncoding& columns) const {
    Encoding encoding{.table = std::make_shared<TableEncoding>(columns),
                      .targets = targets_of(columns)};
    if (classes_) encoding.classes = classes_->names;
    return encoding;
  }

  void find_kept(const Table& table, std::span<const std::string> wanted) {
    for (const TableFile& file : table.files) {
      std::vector<std::size_t>& cells = kept_.emplace_back();
      const std::vector<std::string>& names = file.layout.names;
      if (names.empty()) continue;
      // An index means a column of the first file, which the others may have elsewhere.
      const bool is_first = kept_names_.empty();
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        const bool by_name = !is_first && file.layout.header_line > 0;
        cells.push_back(find_column(file.file.name, names, by_name ? kept_names_[i] : wanted[i],
                                    "--keep-columns"));
        if (is_first) kept_names_.push_back(names[cells.back()]);
      }
    }
  }

  std::size_t file_of(std::int64_t id) const {
    if (id < 0 || id >= size()) fail("{} has no example {}", name_, id);
    return std::ranges::upper_bound(firsts_, id) - firsts_.begin() - 1;
  }

  /// Past the file's last row, its end.
  std::int64_t offset_of(std::size_t file, std::int64_t id) const {
    return id < firsts_[file + 1] ? indices_[file].offsets[id - firsts_[file]]
                                  : files_[file].bytes.size;
  }

  /// It lasts until the thread's next call.
  const Row& fetch(std::size_t file, std::int64_t id, Row::Quoted quoted) const {
    thread_local std::string text;
    thread_local Row row;
    const std::int64_t offset = offset_of(file, id);
    if (std::cmp_less(text.capacity(), longest_row_)) text.reserve(longest_row_);
    text.resize(std::min(offset_of(file, id + 1) - offset, longest_row_));
    files_[file].bytes.read(offset, text);
    row.parse(text, files_[file].layout.separator, quoted);
    return row;
  }

  /// Whether the row was good.
  bool encode(const Row& row, const Cells& cells, const RowRules& rules,
              std::span<void* const> to) const {
    auto* input = static_cast<float*>(to[0]);
    std::array<char, 24> scratch{};
    for (std::size_t index = 0; index < cells.size(); ++index) {
      if (!cells[index]) continue;
      const Column& column = columns_.columns[index];
      const std::string_view text = row.cells()[*cells[index]];
      const Cell cell = rules.classify(index, text);
      if (!rules.accepts(index, cell)) return false;
      if (column.use == Use::label && classes_) {
        const auto found = classes_->numbers.find(name_of(text, cell, scratch));
        if (found == classes_->numbers.end()) return false;
        *static_cast<std::int32_t*>(to[1]) = found->second;
      } else if (column.use == Use::label) {
        static_cast<float*>(
            to[1])[std::ranges::find(columns_.labels, index) - columns_.labels.begin()] =
            column.scaled(cell);
      } else if (column.use == Use::input) {
        column.write(cell, text, input);
      }
      input += column.width();
    }
    return true;
  }

  std::string name_;
  bool unit_targets_;
  std::vector<std::string> notes_;
  std::vector<Field> fields_;
  std::optional<TableClasses> classes_;
  Encoding encoding_;
  /// The encoding's, with the words for no value that only these files have.
  TableEncoding columns_;
  std::uint64_t fingerprint_ = 0;
  std::vector<std::string> kept_names_;
  std::int64_t longest_row_ = 0;

  /// These go by file.
  std::vector<TableFile> files_;
  std::vector<FileIndex> indices_;
  std::vector<std::vector<std::size_t>> kept_;
  /// The id of its first row, and last the count of all.
  std::vector<std::int64_t> firsts_{0};
};

Bytes bytes_of(const std::shared_ptr<const OpenFiles>& pool, std::size_t file) {
  return {pool->files()[file].bytes,
          [=](std::int64_t offset, std::span<char> to) {
            pool->read(file, offset, std::as_writable_bytes(to));
          },
          [=](std::int64_t offset, std::int64_t count) {
            pool->will_read(file, {offset, offset + count});
          }};
}

Dataset open(const FileSet& files, std::vector<Bytes> bytes, const OpenOptions& options,
             std::int64_t chunk_bytes) {
  return std::make_shared<TableSource>(study(files, std::move(bytes), options, chunk_bytes), files,
                                       options);
}

}  // namespace
}  // namespace tables

Dataset open_table(const FileSet& files, const OpenOptions& options) {
  const auto pool = std::make_shared<const OpenFiles>(files.files);
  std::vector<tables::Bytes> bytes;
  for (std::size_t file = 0; file < files.files.size(); ++file) {
    bytes.push_back(tables::bytes_of(pool, file));
  }
  return tables::open(files, std::move(bytes), options, 0);
}

Dataset open_table_text(std::string text, const OpenOptions& options, std::int64_t chunk_bytes) {
  if (!io::is_utf8(options.text_encoding)) text = io::decode_text(text, options.text_encoding);
  const std::int64_t size = std::ssize(text);
  const auto held = std::make_shared<const std::string>(std::move(text));
  const tables::Bytes bytes{size, [held](std::int64_t offset, std::span<char> to) {
                              held->copy(to.data(), to.size(), offset);
                            }};
  const FileSet files{"table.csv", options.format, {{.name = "table.csv", .bytes = size}}};
  return tables::open(files, {bytes}, options, chunk_bytes);
}

}  // namespace lockstep::data
