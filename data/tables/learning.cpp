// What the training rows teach: each column's categories or statistics, and the classes.
#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

/// Statistics keep this many bits of the standard deviation, so that how the rows are spread over
/// files leaves no trace in them.
constexpr int statistics_bits = 26;

/// Whether the numbers differ by no more than arithmetic leaves of one value. Standardising would
/// make that noise as loud as any other input.
bool is_constant(const Moments& moments) {
  const double size = std::max(std::abs(moments.least), std::abs(moments.most));
  const double spread = moments.most - moments.least;
  const double double_rounding = 0x1p-48 * size;
  // A large number, such as a time, may vary in earnest by less than a float resolves.
  const double float_rounding = std::min(0x1p-21 * size, 1e-5);
  // What is left where numbers near 1 cancel has few bits, unlike a tiny measurement.
  const auto is_residue = [](double value) { return std::fmod(value, 0x1p-60) == 0; };
  return spread <= std::max(double_rounding, float_rounding) ||
         (size < 1e-12 && is_residue(moments.least) && is_residue(moments.most));
}

void learn_scale(const Moments& moments, Scaling scaling, Column& column) {
  const double deviation = std::sqrt(moments.squares / static_cast<double>(moments.count));
  const bool varies = deviation > 0 && !is_constant(moments);
  const double unit = varies ? std::ldexp(1.0, std::ilogb(deviation) - statistics_bits) : 0;
  const auto rounded = [&](double value) {
    return varies ? std::round(value / unit) * unit : value;
  };
  column.mean = varies ? rounded(moments.mean) : moments.least;
  if (scaling == Scaling::pixels && column.use == Use::input) column.scale = pixel_scale;
  if (scaling != Scaling::standard) return;
  column.offset = column.mean;
  if (varies) column.scale = rounded(deviation);
}

void learn_column(Table& table, std::size_t index, const OpenOptions& options) {
  Column& column = table.encoding.columns[index];
  const Moments& moments = table.tally.columns[index].moments;
  if (moments.count > 0 && (column.use == Use::input || !options.unit_targets)) {
    learn_scale(moments, options.table.scaling, column);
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
    reject("{} has no column left for the input. Check --separator and --drop-columns.",
           table.name);
  }
  if (inputs > most_inputs) {
    reject(
        "{}: a row becomes {} numbers, and the limit is {}. Leave columns out with --drop-columns.",
        table.name, format_count(inputs), format_count(most_inputs));
  }
  if (wanted.rank() > 0 && wanted.elements() != inputs) {
    reject(
        "--input-shape {} holds {} numbers, but a row of {} becomes {}. Check it and "
        "--drop-columns.",
        to_string(wanted), wanted.elements(), table.name, inputs);
  }
  return wanted.rank() > 0 ? wanted : Shape{inputs};
}

std::vector<std::string> keys_of(const Names& names) {
  std::vector<std::string> keys;
  for (const auto& [name, occurrences] : names) keys.push_back(name);
  return keys;
}

/// The class of each of the column's labels, in their order. It has the spelling of the run that
/// the table is read for or starts from, and else the table's commonest.
std::vector<std::string> classes_of_labels(const Table& table, std::size_t column,
                                           const OpenOptions& options) {
  const std::optional<Encoding>& run = options.like ? options.like : options.start_from;
  std::vector<std::string> known = run ? run->classes : std::vector<std::string>();
  std::ranges::sort(known);
  const std::vector<std::string> own = keys_of(values_of(table, column));
  const Spellings in_known(known);
  const Spellings in_own(own);
  const bool is_literal =
      !options.like && table.encoding.columns[column].content == Content::declared_names;
  std::vector<std::string> classes = keys_of(table.tally.columns[column].names);
  for (std::string& name : classes) {
    if (is_literal || std::ranges::binary_search(known, name)) continue;
    const std::optional<std::size_t> index = in_known.find(name);
    name = index ? known[*index] : own[in_own.find(name).value()];
  }
  return classes;
}

}  // namespace

Names values_of(const Table& table, std::size_t column) {
  const Names& names = table.tally.columns[column].names;
  const bool is_declared = table.encoding.columns[column].content == Content::declared_names;
  return is_declared ? names : merge_spellings(names);
}

void learn(Table& table, const OpenOptions& options) {
  TableEncoding& encoding = table.encoding;
  for (std::size_t index = 0; index < encoding.columns.size(); ++index) {
    if (!encoding.columns[index].inherited) learn_column(table, index, options);
  }
  if (encoding.shape.rank() == 0) encoding.shape = shape_of(table, options.table.input_shape);
}

TableClasses find_classes(const Table& table, const OpenOptions& options) {
  const std::size_t label = table.encoding.labels.front();
  const std::vector<std::string> names = classes_of_labels(table, label, options);
  const Classes classes(names, options);
  TableClasses found{.count = classes.count(), .names = classes.names()};
  for (const auto& entry : table.tally.columns[label].names) {
    const Place& place = entry.second.first;
    try {
      const std::int32_t number = classes.number_of(names[found.numbers.size()]);
      found.numbers.emplace(entry.first, number);
    } catch (const InputError& error) {
      reject("{}, line {}, column {}: {}", table.files[place.file].file.name, place.line,
             shown(table.encoding.columns[label].name), error.what());
    }
  }
  return found;
}

}  // namespace lockstep::data::tables
