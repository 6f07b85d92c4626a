// Each struct is taken apart by a structured binding, so that a new member does not compile until
// it is dealt with here. One that was forgotten would let a job use the result of another scan.
#include "data/tables/scan_notes.hpp"

#include <vector>

#include "core/packing.hpp"

namespace lockstep::data::tables {
namespace {

void put_texts(Packer& out, const std::vector<std::string>& texts) {
  out.put(texts.size());
  for (const std::string& text : texts) out.put(text);
}

void put_layout(Packer& out, const Layout& layout) {
  const auto& [separator, notation, header_line, has_title, start, keeps_empty_rows, blank_rows_end,
               names] = layout;
  out.put(separator).put(notation).put(header_line).put(has_title).put(start);
  put_texts(out.put(keeps_empty_rows).put(blank_rows_end), names);
}

void put_column(Packer& out, const Column& column) {
  // The variants follow from the categories and the content.
  [[maybe_unused]] const auto& [name, use, content, categories, mean, offset, scale,
                                declared_numbers, frozen, variants] = column;
  out.put(name).put(use).put(content).put(mean).put(offset).put(scale);
  put_texts(out.put(declared_numbers).put(frozen), categories);
}

void put_encoding(Packer& out, const TableEncoding& encoding) {
  const auto& [columns, labels, has_header, targets, missing, shape, missing_numbers, decimal] =
      encoding;
  out.put(columns.size());
  for (const Column& column : columns) put_column(out, column);
  out.put(labels).put(has_header).put(targets).put(to_string(shape));
  put_texts(out.put(missing_numbers).put(decimal), missing);
}

}  // namespace

std::string form_of_scan(const Table& table, const OpenOptions& options, ScanRange range) {
  Packer out;
  out.put("scan").put(range).put(table.chunk_bytes);
  out.put(options.classes).put(options.unit_targets).put(options.table.most_bad_rows);
  put_encoding(out, table.encoding);
  for (const TableFile& each : table.files) {
    [[maybe_unused]] const auto& [file, bytes, layout, cells, held_out] = each;
    put_layout(out, layout);
    out.put(held_out).put(cells.size());
    for (const std::optional<std::size_t>& cell : cells) out.put(cell ? *cell + 1 : 0);
  }
  return out.take();
}

std::string pack_stats(const TableStats& stats) {
  const auto& [files, columns, rows, longest_row, bad_rows, flaw, flaw_location, hash] = stats;
  Packer out;
  out.put(rows).put(longest_row).put(bad_rows).put(flaw).put(flaw_location).put(hash);
  out.put(files.size());
  for (const auto& [offsets, bad_starts, sums, closing_sum] : files) {
    out.put(offsets).put(bad_starts).put(sums).put(closing_sum);
  }
  for (const ColumnStats& column : columns) column.pack(out);
  return out.take();
}

TableStats unpack_stats(std::string_view bytes) {
  Unpacker in(bytes);
  TableStats stats{.rows = in.get<std::int64_t>(),
                   .longest_row = in.get<std::int64_t>(),
                   .bad_rows = in.get<std::int64_t>(),
                   .flaw = std::string(in.text()),
                   .flaw_location = in.get<Location>(),
                   .hash = in.get<std::uint64_t>()};
  stats.files.resize(in.get<std::size_t>());
  for (FileIndex& file : stats.files) {
    file = {in.vector<std::int64_t>(), in.vector<RowStart>(), in.get<std::int64_t>(),
            in.get<std::int64_t>()};
  }
  while (!in.empty()) stats.columns.push_back(ColumnStats::unpack(in));
  return stats;
}

}  // namespace lockstep::data::tables
