#include "data/tables/table_source.hpp"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include <lockstep/data/annotated.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "data/files/open_files.hpp"
#include "data/sampling/sources.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data {
namespace tables {
namespace {

/// The part of an encoding that is fingerprinted, which must stay what it was in release 0.1.0.
Encoding fingerprinted_part(Encoding encoding) {
  auto table = std::make_shared<TableEncoding>(*encoding.table);
  table->missing_numbers.clear();
  table->decimal = 0;
  encoding.table = std::move(table);
  return encoding;
}

/// Reads and encodes a row when it is asked for. It keeps only the rows' offsets in memory.
class TableSource final : public Source, public Annotated {
 public:
  TableSource(Table table, const FileSet& files, const OpenOptions& options)
      : table_(std::move(table)), unit_targets_(options.unit_targets), notes_(files.notes) {
    const TableEncoding& columns = table_.encoding;
    fields_.push_back({"input", DType::f32, columns.shape});
    if (options.labelled && columns.labels.empty()) {
      reject("{} cannot have labels, since the data that it is to be read like had none.",
             table_.name);
    }
    if (options.labelled && columns.targets == Targets::classes) {
      classes_ = find_classes(table_, options);
      fields_.push_back({"label", DType::i32, {}, classes_->count});
    } else if (options.labelled) {
      fields_.push_back({"label", DType::f32, {std::ssize(columns.labels)}});
    }
    for (std::string& note : describe_table(table_, options)) notes_.push_back(std::move(note));
    find_kept(options.table.keep_columns);
    if (classes_) encoding_.classes = classes_->names;
    encoding_.table = std::make_shared<TableEncoding>(columns);
    encoding_.targets = targets_of(columns);
    if (options.like) encoding_ = *options.like;
    encoding_.input = columns.shape;
    encoding_.transforms.clear();
    const std::string described = to_json(fingerprinted_part(encoding_));
    fingerprint_ = hash_bytes(std::as_bytes(std::span(described)), table_.stats.hash);
    for (const FileIndex& index : table_.stats.files) ids_.add(std::ssize(index.offsets));

    // Only `infer_schema` needed these.
    table_.stats.columns.clear();
    for (TableFile& file : table_.files) file.held_out = std::vector<std::int64_t>();
  }

  std::string name() const override { return table_.name; }
  std::int64_t size() const override { return ids_.total(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  Encoding encoding() const override { return encoding_; }
  std::vector<std::string> notes() const override { return notes_; }

  std::vector<Part> parts() const override {
    std::vector<Part> parts;
    for (std::size_t file = 0; file < table_.files.size(); ++file) {
      parts.push_back({ids_[file].size(), table_.files[file].file.readers});
    }
    return parts;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    const std::size_t file = file_of(key.id);
    const Row& row = fetch(file, key.id, Row::Quoted::tidied);
    const RowValidator validator(table_.files[file], table_.encoding, unit_targets_);
    if (validator.fits(row) && encode(row, table_.files[file].cells, validator, to)) return;
    const std::string& name = table_.files[file].file.name;
    const std::vector<RowStart>& bad_rows = table_.stats.files[file].bad_rows;
    const std::int64_t offset = offset_of(file, key.id);
    const auto bad = std::ranges::lower_bound(bad_rows, offset, {}, &RowStart::offset);
    // All bad rows were found at the start, so any other is no fault of one example.
    if (bad == bad_rows.end() || bad->offset != offset) {
      fail("{}: the file has changed since it was opened. Do not change it during a run.", name);
    }
    throw BadExample(fmt::format("{}, line {}{}", name, bad->line, validator.describe_error(row)));
  }

  void will_read(Range ids) const override {
    if (ids.size() <= 0) return;
    const std::size_t file = file_of(ids.begin);
    table_.files[file].bytes.will_read({offset_of(file, ids.begin), offset_of(file, ids.end)});
  }

  Reading reading() const override {
    const auto is_slow = [](const TableFile& file) { return file.bytes.announce; };
    return {.announce = std::ranges::any_of(table_.files, is_slow)};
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
  void find_kept(std::span<const std::string> wanted) {
    for (const TableFile& file : table_.files) {
      std::vector<std::size_t>& cells = kept_.emplace_back();
      const std::vector<std::string>& names = file.layout.names;
      if (names.empty()) continue;
      // An index means a column of the first file, which the others may have elsewhere.
      const bool is_first = kept_names_.empty();
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        const bool by_name = !is_first && file.layout.header_line > 0;
        cells.push_back(find_column(file.file.name, names, by_name ? kept_names_[i] : wanted[i],
                                    "keep_columns"));
        if (is_first) kept_names_.push_back(names[cells.back()]);
      }
    }
  }

  std::size_t file_of(std::int64_t id) const {
    require_example(*this, id);
    return ids_.index_of(id);
  }

  /// The offset of an example's row or, past the file's last row, the file's size.
  std::int64_t offset_of(std::size_t file, std::int64_t id) const {
    const Range ids = ids_[file];
    return id < ids.end ? table_.stats.files[file].offsets[id - ids.begin]
                        : table_.files[file].bytes.size;
  }

  /// Reads and parses an example's row, which lasts until the thread's next call.
  const Row& fetch(std::size_t file, std::int64_t id, Row::Quoted quoted) const {
    thread_local std::string text;
    thread_local Row row;
    const std::int64_t offset = offset_of(file, id);
    if (std::cmp_less(text.capacity(), table_.stats.longest_row))
      text.reserve(table_.stats.longest_row);
    text.resize(std::min(offset_of(file, id + 1) - offset, table_.stats.longest_row));
    table_.files[file].bytes.read(offset, text);
    row.parse(text, table_.files[file].layout.separator, quoted);
    return row;
  }

  /// Writes a row as an example, and returns whether it was good.
  bool encode(const Row& row, const CellIndices& cells, const RowValidator& validator,
              std::span<void* const> to) const {
    auto* input = static_cast<float*>(to[0]);
    std::array<char, 24> scratch{};
    for (std::size_t index = 0; index < cells.size(); ++index) {
      if (!cells[index]) continue;
      const Column& column = table_.encoding.columns[index];
      const std::string_view text = row.cells()[*cells[index]];
      const Cell cell = validator.classify(index, text);
      if (!validator.accepts(index, cell)) return false;
      if (column.use == Use::label && classes_) {
        const auto found = classes_->numbers.find(name_of(text, cell, scratch));
        if (found == classes_->numbers.end()) return false;
        *static_cast<std::int32_t*>(to[1]) = found->second;
      } else if (column.use == Use::label) {
        const std::vector<std::size_t>& labels = table_.encoding.labels;
        static_cast<float*>(to[1])[std::ranges::find(labels, index) - labels.begin()] =
            column.scaled(cell);
      } else if (column.use == Use::input) {
        column.write(cell, text, input);
      }
      input += column.width();
    }
    return true;
  }

  /// Its encoding differs from `encoding_` by the words for a missing value of these files.
  Table table_;
  bool unit_targets_;
  std::vector<std::string> notes_;
  std::vector<Field> fields_;
  std::optional<TableClasses> classes_;
  Encoding encoding_;
  std::uint64_t fingerprint_ = 0;
  std::vector<std::string> kept_names_;
  /// By file, the cells of the kept columns, and the ids of the rows.
  std::vector<std::vector<std::size_t>> kept_;
  IdRanges ids_;
};

}  // namespace
}  // namespace tables

Dataset open_table(const FileSet& files, std::vector<tables::Bytes> bytes,
                   const OpenOptions& options, std::int64_t chunk_bytes) {
  tables::Table table{.name = files.name, .chunk_bytes = chunk_bytes};
  for (std::size_t file = 0; file < bytes.size(); ++file) {
    table.files.push_back({.file = files.files[file], .bytes = std::move(bytes[file])});
  }
  infer_schema(table, files.format, options);
  return std::make_shared<tables::TableSource>(std::move(table), files, options);
}

Dataset open_table(const FileSet& files, const OpenOptions& options) {
  const auto pool = std::make_shared<const OpenFiles>(files.files);
  const bool announce = reading_of(files.files).announce;
  std::vector<tables::Bytes> bytes;
  for (std::size_t file = 0; file < files.files.size(); ++file) {
    const auto read = [=](std::int64_t offset, std::span<char> to) {
      pool->read(file, offset, std::as_writable_bytes(to));
    };
    const auto will_read = [=](Range range) { pool->will_read(file, range); };
    bytes.push_back({files.files[file].bytes, read, will_read, announce});
  }
  return open_table(files, std::move(bytes), options, 0);
}

}  // namespace lockstep::data
