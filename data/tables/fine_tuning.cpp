// Reads a table with the encoding of an earlier run or of its training set. The weights know only
// those inputs, so the inputs are frozen, while the labels may change.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "data/tables/columns.hpp"

namespace lockstep::data::tables {
namespace {

/// Finds the run's columns by the names and indices that they have in a new file.
class ColumnFinder {
 public:
  ColumnFinder(const TableEncoding& encoding, const std::string& file, const Layout& layout)
      : file_(file), layout_(layout), by_position_(matches_by_position(layout, encoding)) {
    for (const Column& column : encoding.columns) names_.push_back(column.name);
  }

  std::size_t cell_of(const std::string& key, std::string_view option) const {
    return find_column(file_, layout_.names, key, option);
  }

  /// The run's column for a cell of the file, if the run had it.
  std::optional<std::size_t> column_at(std::size_t cell) const {
    if (cell < names_.size() && (by_position_ || names_[cell] == layout_.names[cell])) return cell;
    return by_position_ ? std::nullopt : NameIndex(names_).find(layout_.names[cell]);
  }

 private:
  const std::string& file_;
  const Layout& layout_;
  bool by_position_;
  std::vector<std::string> names_;
};

[[noreturn]] void reject_change(std::string_view option, std::string_view change) {
  reject(
      "`TableOptions::{}` would {}, but the existing weights were trained without that.\n"
      "Leave it out, or train a new model from random weights.",
      option, change);
}

bool is_scaled_so(const Column& column, Scaling scaling) {
  return column.use != Use::input || column.content != Content::numbers ||
         scaling == Scaling::standard ||
         (column.offset == 0 && column.scale == (scaling == Scaling::pixels ? pixel_scale : 1));
}

/// Refuses options that the frozen columns overrule, which would otherwise be ignored in silence.
void check_input_options(const TableEncoding& encoding, const ColumnFinder& finder,
                         const TableOptions& options) {
  const auto check = [&](std::string_view option, std::span<const std::string> keys, auto holds) {
    for (const std::string& key : keys) {
      const std::optional<std::size_t> index = finder.column_at(finder.cell_of(key, option));
      if (!index || holds(encoding.columns[*index])) continue;
      reject_change(option,
                    "change how the column " + shown(encoding.columns[*index].name) + " is read");
    }
  };
  check("drop_columns", options.drop_columns,
        [](const Column& column) { return column.use != Use::input; });
  check("category_columns", options.category_columns, [](const Column& column) {
    return column.use != Use::input || column.content != Content::numbers;
  });
  check("number_columns", options.number_columns, [](const Column& column) {
    return column.use != Use::input || column.content == Content::numbers;
  });
  for (const Column& column : encoding.columns) {
    if (!is_scaled_so(column, options.scaling))
      reject_change("scaling", "scale the inputs otherwise");
  }
  if (options.input_shape.rank() > 0 && options.input_shape != encoding.shape) {
    reject_change("input_shape", "arrange the inputs otherwise");
  }
}

/// The columns that the user names, or else the run's labels if the file has them, or else the one
/// with a usual name. A column that the run did not have is added.
std::vector<std::size_t> find_labels(TableEncoding& encoding, const ColumnFinder& finder,
                                     const std::string& file, const Layout& layout,
                                     const OpenOptions& options) {
  if (!options.labelled) return {};
  std::vector<std::size_t> cells;
  for (const std::string& key : label_keys(options))
    cells.push_back(finder.cell_of(key, "label_columns"));
  if (cells.empty()) {
    const NameIndex in_file(layout.names);
    const auto is_there = [&](std::size_t label) {
      return matches_by_position(layout, encoding) ||
             in_file.find(encoding.columns[label].name).has_value();
    };
    if (!encoding.labels.empty() && std::ranges::all_of(encoding.labels, is_there))
      return encoding.labels;
    cells.push_back(usual_label(file, layout));
  }
  std::vector<std::size_t> labels;
  for (const std::size_t cell : cells) {
    labels.push_back(finder.column_at(cell).value_or(encoding.columns.size()));
    if (labels.back() == encoding.columns.size()) {
      encoding.columns.push_back({.name = layout.names[cell], .use = Use::none});
    }
    if (encoding.columns[labels.back()].use == Use::input) {
      reject_change("label_columns", "take " + shown(layout.names[cell]) + " out of the inputs");
    }
  }
  return labels;
}

bool has_same_labels(const TableEncoding& encoding, const std::vector<std::size_t>& labels,
                     const OpenOptions& options) {
  const auto is_unscaled = [&](std::size_t label) {
    return encoding.columns[label].offset == 0 && encoding.columns[label].scale == 1;
  };
  return encoding.targets == options.targets &&
         std::ranges::is_permutation(labels, encoding.labels) &&
         (!options.unit_targets || std::ranges::all_of(labels, is_unscaled));
}

}  // namespace

TableEncoding reuse_encoding(const TableEncoding& earlier, const OpenOptions& options) {
  TableEncoding encoding = earlier;
  for (Column& column : encoding.columns) column.frozen = true;
  for (const std::string& word : options.table.missing) {
    if (std::ranges::count(encoding.missing, word) == 0) encoding.missing.push_back(word);
  }
  // A run that resumes must read its rows as it did.
  if (!(options.start_from || options.resumes) || encoding.missing != earlier.missing) {
    encoding.missing_numbers = numbers_among(encoding.missing);
  }
  if (options.table.decimal != 0) encoding.decimal = options.table.decimal;
  return encoding;
}

void adapt_encoding(TableEncoding& encoding, const std::string& file, const Layout& layout,
                    const OpenOptions& options) {
  const ColumnFinder finder(encoding, file, layout);
  check_input_options(encoding, finder, options.table);
  std::vector<std::size_t> labels = find_labels(encoding, finder, file, layout, options);
  if (!has_same_labels(encoding, labels, options)) {
    for (const std::vector<std::size_t>* list : {&encoding.labels, &labels}) {
      for (const std::size_t label : *list) {
        encoding.columns[label] = {.name = encoding.columns[label].name, .use = Use::none};
      }
    }
    set_labels(encoding, std::move(labels), options.targets);
  }
  if (encoding.targets != Targets::classes || encoding.labels.empty()) return;
  // The file may have other classes than the run, and may write them in another way.
  Column& label = encoding.columns[encoding.labels.front()];
  label.frozen = false;
  for (const std::string& key : options.table.category_columns) {
    if (folded(layout.names[finder.cell_of(key, "category_columns")]) == folded(label.name)) {
      label.content = Content::declared_names;
    }
  }
}

void require_same_scaling(const std::string& file, const Encoding& run, Scaling scaling) {
  // Runs of release 0.1.0 do not tell whether their inputs were pixels.
  std::string needed;
  for (const Scaling one : {Scaling::pixels, Scaling::none}) {
    if (run.storage && run.storage->pixels != (one == Scaling::pixels)) continue;
    if (one == scaling) return;
    needed += fmt::format("{}`TableOptions::scaling = Scaling::{}`", needed.empty() ? "" : " or ",
                          one == Scaling::pixels ? "pixels" : "none");
  }
  reject(
      "{} is a table, but the weights to start from were not trained on one.\nGive {}, so that its "
      "numbers are scaled as their inputs were.",
      file, needed);
}

}  // namespace lockstep::data::tables
