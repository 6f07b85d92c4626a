// Validates a scanned table. It finds bad cells, and columns that would train a wrong model in
// silence: row ids, dates, amounts as text and misspelt classes. One message tells of them all.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

constexpr std::size_t most_shown = 20;
/// A column with more values than this, most of which occur once, holds ids and no categories.
constexpr std::int64_t most_rare_values = 50;
/// So many rows are enough to show an id, where the column's name says so too.
constexpr std::int64_t least_named_ids = 10;
/// So few amounts or dates, if they recur, are categories, as the levels of a tariff are.
constexpr std::int64_t most_levels = 12;
/// Fewer cells may all have a new category by chance.
constexpr std::int64_t least_recoded_cells = 10;
/// Each pair of classes is compared, so there may not be many.
constexpr std::size_t most_compared_classes = 1000;

struct Problem {
  /// Says where it is, its cause and the remedies.
  std::string message;
  /// The `drop_columns`, `missing` or `decimal` that most likely solves it, if any does.
  TableOptions remedy;
};

bool are_ids(const ValueCounts& names, std::int64_t cells) {
  return std::ssize(names) > most_rare_values && 2 * std::ssize(names) > cells;
}

/// The common class of which `suspect` is likely a misspelling, or null.
const ValueCounts::value_type* find_intended_class(const ValueCounts::value_type& suspect,
                                                   const ValueCounts& classes) {
  const std::int64_t count = suspect.second.count;
  for (const ValueCounts::value_type& other : classes) {
    if (&other == &suspect || other.second.count < count) continue;
    // Of only two classes, the rare one is what the model is to find.
    const bool is_rare = classes.size() > 2 && other.second.count >= (count <= 5 ? 3 : 20) * count;
    if (differ_in_punctuation(suspect.first, other.first) ||
        (is_rare && is_typo(suspect.first, other.first))) {
      return &other;
    }
  }
  return nullptr;
}

/// Examines one column of a table, which it borrows.
class ColumnCheck {
 public:
  ColumnCheck(const Table& table, std::size_t index)
      : table_(table),
        column_(table.encoding.columns[index]),
        found_(table.stats.columns[index]),
        values_(values_of(table, index)),
        key_(key_of(table.encoding, index)) {}

  std::optional<Problem> of_numbers() const {
    if (!looks_like_row_id(column_.name, found_.smallest)) return std::nullopt;
    return problem({.drop_columns = {key_}},
                   "it numbers the rows, like an id, so the model would learn their order.\nLeave "
                   "it out with `TableOptions::drop_columns = {0}`, or keep it with "
                   "`TableOptions::number_columns = {0}` if it is a measurement.",
                   braced({key_}));
  }

  std::optional<Problem> of_categories() const {
    const bool declared = column_.content == Content::declared_names;
    const std::int64_t most = declared ? most_declared_categories : most_found_categories;
    const std::string declare = "`TableOptions::category_columns = " + braced({key_}) + '`';
    const std::string remedy =
        fmt::format("Leave it out with `TableOptions::drop_columns = {}`{}.", braced({key_}),
                    declared ? "" : ", or take them as categories with " + declare);
    const std::int64_t count = std::ssize(values_);
    const bool are_levels = count <= most_levels && 2 * count <= found_.unseen;
    if (!declared && !are_levels && 2 * count_values(is_amount) > count) {
      return problem({.drop_columns = {key_}},
                     "it has amounts such as {}, and no plain number.\nWrite them as plain numbers "
                     "if they are measurements. {}",
                     shown(first_value(is_amount)), remedy);
    }
    const bool are_dates = (found_.numerals > found_.words && count > most_rare_values) ||
                           (!are_levels && 2 * count_values(is_date_or_time) > count);
    const bool is_over = std::ssize(found_.names) > most;
    if (is_over || (!declared && (are_dates || are_ids(values_, found_.unseen)))) {
      return problem({.drop_columns = {key_}},
                     "it has {} different texts, such as {}, like an id, a name or a date.\n{}",
                     is_over ? "over " + format_count(most) : format_count(count),
                     shown(values_.begin()->first), remedy);
    }
    // One word among a few numbers is more likely a mark for a missing value.
    if (declared || found_.numbers == 0 || count_values(is_word) != 1) return std::nullopt;
    const std::string& word = first_value(is_word);
    return problem({.missing = {word}},
                   "it has numbers and the word {}.\nGive `TableOptions::missing = {}` if that "
                   "means no value, or {}.",
                   shown(word), braced({word}), declare);
  }

  /// Finds a frozen column whose cells all have categories that training did not have.
  std::optional<Problem> of_unseen() const {
    const std::int64_t filled = table_.stats.rows - table_.stats.bad_rows - found_.missing;
    if (found_.unseen < std::max(filled, least_recoded_cells)) return std::nullopt;
    // The advice replaces the user's list, so it repeats the words that are there.
    std::vector<std::string> words = table_.encoding.missing;
    bool can_be_typed = found_.names.size() <= most_new_categories;
    for (const auto& [word, occurrences] : found_.names) {
      words.push_back(word);
      can_be_typed = can_be_typed && word.find(',') == std::string::npos;
    }
    return problem(
        {},
        "none of its {} has a category that training had: {} is not among {}.\nWrite them as in "
        "training. If they are new, {} for answers that ignore the column.",
        plural(filled, "cell"), shown(values_.begin()->first), format_list(column_.categories, 5),
        can_be_typed ? "give `TableOptions::missing = " + braced(words) + '`' : "empty the cells");
  }

  std::optional<Problem> of_classes(const OpenOptions& options) const {
    if (column_.content == Content::declared_names || are_known(options)) return std::nullopt;
    if (options.classes == 0 && are_ids(values_, found_.unseen)) {
      return problem(
          {},
          "{} rows have {} different labels, which are hardly classes.\nGive `OpenOptions::targets "
          "= Targets::values` to predict numbers, `TableOptions::label_columns` another column, or "
          "`OpenOptions::classes = {}` if they are classes.",
          format_count(found_.unseen), format_count(std::ssize(values_)), values_.size());
    }
    const bool is_confirmed = options.classes == std::ssize(values_);
    return is_confirmed || values_.size() > most_compared_classes ? std::nullopt
                                                                  : of_misspelt_classes();
  }

 private:
  using Test = bool (*)(std::string_view);

  /// Whether the run that training starts from has all these classes.
  bool are_known(const OpenOptions& options) const {
    if (!options.start_from) return false;
    const CategoryIndex known(options.start_from->classes);
    return std::ranges::all_of(
        values_, [&](const auto& entry) { return known.find(entry.first).has_value(); });
  }

  std::optional<Problem> of_misspelt_classes() const {
    std::vector<std::string> typos;
    std::set<const ValueCounts::value_type*> seen;
    for (const ValueCounts::value_type& entry : values_) {
      const ValueCounts::value_type* const meant = find_intended_class(entry, values_);
      // Two spellings that are equally common each point to the other.
      if (meant == nullptr || seen.contains(meant)) continue;
      seen.insert(&entry);
      const Location& place = entry.second.first;
      typos.push_back(fmt::format("{} ({}, from line {} of {}) for {}", shown(entry.first),
                                  plural(entry.second.count, "row"), place.line,
                                  table_.files[place.file].file.name, shown(meant->first)));
    }
    if (typos.empty()) return std::nullopt;
    return problem(
        {},
        "a class seems to be misspelt: {}.\nFix the labels, or confirm with `OpenOptions::classes "
        "= {}` or `TableOptions::category_columns = {}` that they all are classes.",
        format_list(typos, most_shown), values_.size(), braced({key_}));
  }

  std::int64_t count_values(Test test) const {
    return std::ranges::count_if(values_, test, &ValueCounts::value_type::first);
  }

  const std::string& first_value(Test test) const {
    return std::ranges::find_if(values_, test, &ValueCounts::value_type::first)->first;
  }

  template <class... Args>
  Problem problem(TableOptions remedy, fmt::format_string<Args...> cause, Args&&... args) const {
    const std::string text = fmt::format(cause, std::forward<Args>(args)...);
    return {table_.name + ", column " + shown(column_.name) + ": " + text, std::move(remedy)};
  }

  const Table& table_;
  const Column& column_;
  const ColumnStats& found_;
  ValueCounts values_;
  std::string key_;
};

/// Describes a column's first bad cell.
std::pair<Location, Problem> problem_in_cells(const Table& table, std::size_t index,
                                              const OpenOptions& options) {
  const Column& column = table.encoding.columns[index];
  const ColumnStats& found = table.stats.columns[index];
  const auto& [text, seen] = *std::ranges::min_element(
      found.bad_values, {}, [](const auto& entry) { return entry.second.first; });
  const TableFile& file = table.files[seen.first.file];
  const RowValidator validator(file, table.encoding, options.unit_targets);
  Problem problem{table.describe(seen.first) + validator.describe_error(index, text)};
  // Where commas separate the cells, a decimal point is only assumed.
  const char decimal = file.layout.notation.decimal;
  if (may_be_grouped(text) && (decimal == ',' || file.layout.separator != ',')) {
    problem.remedy.decimal = decimal;
  }
  if (column.use == Use::label || may_be_grouped(text)) return {seen.first, problem};

  // Several words that fill most of a column are no marks for missing values.
  const bool is_text = found.words > found.numbers && found.bad_values.size() > 1;
  if (is_text && column.frozen) {
    problem.message = fmt::format(
        "{}, column {}: it holds text such as {}, where training had numbers.\nWrite it as in "
        "training, and empty the cells that have no value.",
        table.describe(seen.first), shown(column.name), shown(text));
  }
  if (!is_text && found.bad_values.size() < ColumnStats::most_bad_values &&
      std::ranges::all_of(found.bad_values, may_mean_missing, &ValueCounts::value_type::first)) {
    problem.remedy.missing = keys_of(found.bad_values);
  } else if (!column.frozen) {
    problem.remedy.drop_columns = {key_of(table.encoding, index)};
  }
  return {seen.first, problem};
}

/// The first bad cell of each column and the first row that is bad as a whole, in the files' order.
std::vector<Problem> problems_in_rows(const Table& table, const OpenOptions& options) {
  const TableStats& stats = table.stats;
  std::multimap<Location, Problem> sorted;
  if (!stats.flaw.empty()) {
    sorted.emplace(stats.flaw_location, Problem{table.describe(stats.flaw_location) + stats.flaw});
  }
  for (std::size_t index = 0; index < stats.columns.size(); ++index) {
    if (stats.columns[index].bad_values.empty()) continue;
    sorted.insert(problem_in_cells(table, index, options));
  }
  std::vector<Problem> problems;
  for (auto& [place, problem] : sorted) problems.push_back(std::move(problem));
  return problems;
}

/// Finds a column that can be read, but is unlikely to mean what it would be read as.
std::optional<Problem> problem_in_column(const Table& table, std::size_t index,
                                         const OpenOptions& options) {
  const Column& column = table.encoding.columns[index];
  if (column.use == Use::none) return std::nullopt;
  const ColumnCheck check(table, index);
  if (column.frozen) {
    const bool is_new_input =
        column.use == Use::input && options.like && !options.resumes && !options.start_from;
    return is_new_input ? check.of_unseen() : std::nullopt;
  }
  if (column.use == Use::input) {
    return column.content == Content::numbers ? check.of_numbers() : check.of_categories();
  }
  return table.encoding.targets == Targets::classes ? check.of_classes(options) : std::nullopt;
}

/// The options that solve all problems at once. They replace the user's lists, so they repeat the
/// values that are there. Empty where one problem's own message has said as much.
std::string joint_remedy(std::span<const Problem> problems, const TableOptions& given) {
  std::string remedy;
  std::size_t in_all = 0;
  for (const auto& [name, list] : {std::pair("missing", &TableOptions::missing),
                                   std::pair("drop_columns", &TableOptions::drop_columns)}) {
    std::set<std::string> values;
    for (const Problem& one : problems)
      values.insert((one.remedy.*list).begin(), (one.remedy.*list).end());
    if (values.empty()) continue;
    values.insert((given.*list).begin(), (given.*list).end());
    remedy += fmt::format(" `TableOptions::{} = {}`", name, braced({values.begin(), values.end()}));
    in_all += values.size();
  }
  const auto marked =
      std::ranges::find_if(problems, [](auto& one) { return one.remedy.decimal != 0; });
  if (marked != problems.end()) {
    remedy += fmt::format(" `TableOptions::decimal = '{}'`", marked->remedy.decimal);
    ++in_all;
  }
  if (in_all <= 1) return "";
  const bool solves_all = std::ranges::none_of(problems, [](const Problem& one) {
    return one.remedy.missing.empty() && one.remedy.drop_columns.empty() && one.remedy.decimal == 0;
  });
  if (solves_all) return "\nTo settle them in one command, give" + remedy;
  return "\nSome need a choice or an edit, as said above. For the others, give" + remedy;
}

/// Stops reading the columns that made rows bad, and returns whether there were any.
bool drop_bad_columns(Table& table) {
  bool any = false;
  for (std::size_t index = 0; index < table.stats.columns.size(); ++index) {
    if (table.stats.columns[index].bad_values.empty()) continue;
    for (TableFile& file : table.files) file.cells[index].reset();
    any = true;
  }
  return any;
}

}  // namespace

/// A measurement that often has a neighbour at a distance of 1 repeats itself about as often. Row
/// ids do not, however many rows were removed.
bool looks_like_row_id(const std::string& name, const SmallestValues& smallest) {
  const std::int64_t count = std::ssize(smallest.sorted);
  const std::int64_t repeats = smallest.count_steps(0);
  if (is_named_as_id(name)) return count >= least_named_ids && 16 * repeats <= count;
  return count > most_rare_values &&
         smallest.count_steps(1) >= std::max(most_rare_values / 2, count / 3) + 8 * repeats;
}

void check_contents(Table& table, const OpenOptions& options) {
  const std::int64_t most_bad = options.table.most_bad_rows;
  const std::int64_t bad = table.stats.bad_rows;
  std::vector<Problem> problems;
  std::string closing;
  if (bad > most_bad || bad == table.stats.rows) {
    problems = problems_in_rows(table, options);
    if (bad > 1 || most_bad > 0) {
      closing = fmt::format("\nBad rows in all: {} of {}.", format_count(bad),
                            format_count(table.stats.rows));
    }
    if (most_bad > 0) closing += fmt::format(" `TableOptions::most_bad_rows` is {}.", most_bad);
    // Where most rows are bad, an option is wrong, and leaving them out would be no remedy.
    if (most_bad == 0 && bad > 1 && 2 * bad < table.stats.rows) {
      closing += fmt::format(" To leave them out, give `TableOptions::most_bad_rows = {}`.", bad);
    }
    // Columns are judged by the good rows, of which there may be none so far.
    if (!options.like && drop_bad_columns(table)) table.stats = scan(table, options);
  }
  // A column in the wrong position would be the cause of all other problems.
  check_column_order(table, options);
  for (std::size_t index = 0; index < table.encoding.columns.size(); ++index) {
    if (auto problem = problem_in_column(table, index, options)) problems.push_back(*problem);
  }
  if (problems.empty()) return;

  std::vector<std::string> lines;
  for (const Problem& problem : problems) lines.push_back(problem.message);
  if (lines.size() > most_shown) {
    lines.resize(most_shown);
    lines.push_back(fmt::format("Further columns in doubt: {}.", problems.size() - most_shown));
  }
  reject("{}{}{}", fmt::join(lines, "\n"), closing, joint_remedy(problems, options.table));
}

}  // namespace lockstep::data::tables
