#include "data/tables/doubts.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::data::tables {
namespace {

constexpr std::string_view drop_option = "--drop-columns";
constexpr std::string_view missing_option = "--missing";
constexpr std::string_view decimal_option = "--decimal";

constexpr std::size_t most_shown = 20;
/// With more values than this, most of which occur once, a column names rows and not kinds of them.
constexpr std::int64_t most_rare_values = 50;
/// Fewer rows are enough where the column's name says so too.
constexpr std::int64_t least_named_ids = 10;
/// So few amounts or dates, if they recur, are levels such as a tariff's.
constexpr std::int64_t most_levels = 12;
/// Fewer cells may all have a new category by chance.
constexpr std::int64_t least_recoded_cells = 10;
/// Each pair of classes is compared, so there may not be many.
constexpr std::size_t most_compared_classes = 1000;

bool are_ids(const Names& names, std::int64_t cells) {
  return std::ssize(names) > most_rare_values && 2 * std::ssize(names) > cells;
}

/// The common class that a class is likely meant to be, or null.
const Names::value_type* find_meant(const Names::value_type& suspect, const Names& classes) {
  const std::int64_t count = suspect.second.count;
  for (const Names::value_type& other : classes) {
    if (&other == &suspect || other.second.count < count) continue;
    // Of only two classes, the rare one is what the model is to find.
    const bool is_rare = classes.size() > 2 && other.second.count >= (count <= 5 ? 3 : 20) * count;
    if (is_respelling(suspect.first, other.first) ||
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
        found_(table.tally.columns[index]),
        values_(values_of(table, index)),
        key_(key_of(table.encoding, index)) {}

  std::optional<Doubt> of_numbers() const {
    if (!numbers_the_rows(column_.name, found_.serials)) return std::nullopt;
    return doubt(
        drop_option, key_,
        fmt::format("it numbers the rows, like an id, so the model would learn their order.\n"
                    "Leave it out with --drop-columns {0}, or keep it with --number-columns {0} "
                    "if it is a measurement.",
                    key_));
  }

  std::optional<Doubt> of_categories() const {
    const bool declared = column_.content == Content::declared_names;
    const std::size_t most = declared ? most_declared_categories : most_found_categories;
    const std::string remedy =
        fmt::format("Leave it out with --drop-columns {}{}.", key_,
                    declared ? "" : ", or take them as categories with --category-columns " + key_);
    const std::int64_t count = std::ssize(values_);
    const bool are_levels = count <= most_levels && 2 * count <= found_.unseen;
    if (!declared && !are_levels && 2 * count_values(is_amount) > count) {
      return doubt(
          drop_option, key_,
          fmt::format(
              "it has amounts such as {}, and no plain number.\nWrite them as plain numbers "
              "if they are measurements. {}",
              shown(first_value(is_amount)), remedy));
    }
    const bool are_dates = (found_.numerals > found_.words && count > most_rare_values) ||
                           (!are_levels && 2 * count_values(is_date_or_time) > count);
    if (found_.names.size() > most ||
        (!declared && (are_dates || are_ids(values_, found_.unseen)))) {
      const bool is_over = found_.names.size() > most;
      return doubt(
          drop_option, key_,
          fmt::format("it has {}{} different texts, such as {}, like an id, a name or a date.\n{}",
                      is_over ? "over " : "",
                      format_count(is_over ? static_cast<std::int64_t>(most) : count),
                      shown(values_.begin()->first), remedy));
    }
    // One word among a few numbers is more likely a mark for no value.
    if (declared || found_.numbers == 0 || count_values(is_word) != 1) return std::nullopt;
    const std::string& word = first_value(is_word);
    return doubt(
        missing_option, typed(word),
        fmt::format("it has numbers and the word {}.\nGive --missing {} if that means no value, or "
                    "--category-columns {}.",
                    shown(word), typed(word), key_));
  }

  /// Of a column whose categories are those of training.
  std::optional<Doubt> of_unseen() const {
    const std::int64_t filled = table_.tally.rows - table_.tally.bad_rows - found_.missing;
    if (found_.unseen < std::max(filled, least_recoded_cells)) return std::nullopt;
    // All the words at once, and those that were given, since only the last --missing counts.
    std::vector<std::string> words;
    for (const std::string& word : table_.encoding.missing) words.push_back(typed(word));
    bool can_be_typed = found_.names.size() <= most_new_categories;
    for (const auto& [word, occurrences] : found_.names) {
      words.push_back(typed(word));
      can_be_typed = can_be_typed && word.find(',') == std::string::npos;
    }
    return doubt(
        {}, {},
        fmt::format("none of its {} has a category that training had: {} is not among {}.\nWrite "
                    "them as in training. If they are new, {} for answers that ignore the column.",
                    plural(filled, "cell"), shown(values_.begin()->first),
                    format_list(column_.categories, 5),
                    can_be_typed ? fmt::format("give --missing {}", fmt::join(words, ","))
                                 : "empty the cells"));
  }

  std::optional<Doubt> of_classes(const OpenOptions& options) const {
    if (column_.content == Content::declared_names || are_known(options)) return std::nullopt;
    if (options.classes == 0 && are_ids(values_, found_.unseen)) {
      return doubt(
          {}, {},
          fmt::format(
              "{} rows have {} different labels, which are hardly classes.\nGive --loss mse "
              "to predict numbers, --label-key another column, or --classes {} if they are "
              "classes.",
              format_count(found_.unseen), format_count(std::ssize(values_)), values_.size()));
    }
    if (options.classes == std::ssize(values_) || values_.size() > most_compared_classes) {
      return std::nullopt;
    }
    return of_misspelt_classes();
  }

 private:
  using Test = bool (*)(std::string_view);

  /// Whether the run that training starts from has all these classes.
  bool are_known(const OpenOptions& options) const {
    if (!options.start_from) return false;
    const Spellings known(options.start_from->classes);
    return std::ranges::all_of(
        values_, [&](const auto& entry) { return known.find(entry.first).has_value(); });
  }

  std::optional<Doubt> of_misspelt_classes() const {
    std::vector<std::string> slips;
    std::set<const Names::value_type*> seen;
    for (const Names::value_type& entry : values_) {
      const Names::value_type* const meant = find_meant(entry, values_);
      // Two spellings that are equally common each point to the other.
      if (meant == nullptr || seen.contains(meant)) continue;
      seen.insert(&entry);
      const Place& place = entry.second.first;
      slips.push_back(fmt::format("{} ({}, from line {} of {}) for {}", shown(entry.first),
                                  plural(entry.second.count, "row"), place.line,
                                  table_.files[place.file].file.name, shown(meant->first)));
    }
    if (slips.empty()) return std::nullopt;
    return doubt(
        {}, {},
        fmt::format(
            "a class seems to be misspelt: {}.\nFix the labels, or confirm with --classes {} "
            "or --category-columns {} that they all are classes.",
            format_list(slips, most_shown), values_.size(), key_));
  }

  std::int64_t count_values(Test test) const {
    return std::ranges::count_if(values_, test, &Names::value_type::first);
  }

  const std::string& first_value(Test test) const {
    return std::ranges::find_if(values_, test, &Names::value_type::first)->first;
  }

  Doubt doubt(std::string_view option, const std::string& value, const std::string& cause) const {
    return {
        fmt::format("{}, column {}: {}", table_.name, shown(column_.name), cause), option, {value}};
  }

  const Table& table_;
  const Column& column_;
  const ColumnTally& found_;
  Names values_;
  std::string key_;
};

/// Of the column's first bad cell.
std::pair<Place, Doubt> doubt_on_cells(const Table& table, std::size_t index,
                                       const OpenOptions& options) {
  const Names& refused = table.tally.columns[index].refused;
  const auto& [text, seen] =
      *std::ranges::min_element(refused, {}, [](const auto& entry) { return entry.second.first; });
  const TableFile& file = table.files[seen.first.file];
  const RowRules rules(file, table.encoding, options.unit_targets);
  Doubt doubt{
      fmt::format("{}, line {}{}", file.file.name, seen.first.line, rules.complaint(index, text))};
  const Column& column = table.encoding.columns[index];
  const ColumnTally& found = table.tally.columns[index];
  const Layout& layout = file.layout;
  // Between commas, a point is only assumed.
  if (may_be_grouped(text) && (layout.notation.decimal == ',' ||
                               (layout.notation.decimal == '.' && layout.separator != ','))) {
    doubt.option = decimal_option;
    doubt.values = {layout.notation.decimal == ',' ? "comma" : "point"};
  }
  if (column.use == Use::label || may_be_grouped(text)) return {seen.first, doubt};
  // Several words that fill most of a column are no marks for gaps in it.
  const bool is_text = found.words > found.numbers && refused.size() > 1;
  if (is_text && column.inherited) {
    doubt.message = fmt::format(
        "{}, line {}, column {}: it holds text such as {}, where training had numbers.\n"
        "Write it as in training, and empty the cells that have no value.",
        file.file.name, seen.first.line, shown(column.name), shown(text));
  }
  if (!is_text && refused.size() < ColumnTally::most_refused &&
      std::ranges::all_of(refused, may_mean_no_value, &Names::value_type::first)) {
    doubt.option = missing_option;
    for (const auto& [word, occurrences] : refused) doubt.values.push_back(typed(word));
  } else if (!column.inherited) {
    doubt.option = drop_option;
    doubt.values = {key_of(table.encoding, index)};
  }
  return {seen.first, doubt};
}

/// The options that settle the doubts, with the values that the user has given them already, since
/// only the last of two counts. Empty where one doubt's own message has said as much.
std::string joint_remedy(std::span<const Doubt> doubts, const TableOptions& table) {
  std::string remedy;
  std::size_t in_all = 0;
  for (const auto& [option, given] :
       {std::pair(missing_option, &table.missing), std::pair(drop_option, &table.drop_columns)}) {
    std::set<std::string> values;
    for (const Doubt& doubt : doubts) {
      if (doubt.option == option) values.insert(doubt.values.begin(), doubt.values.end());
    }
    if (values.empty()) continue;
    for (const std::string& value : *given) values.insert(typed(value));
    remedy += fmt::format(" {} {}", option, fmt::join(values, ","));
    in_all += values.size();
  }
  if (const auto doubt = std::ranges::find(doubts, decimal_option, &Doubt::option);
      doubt != doubts.end()) {
    remedy += fmt::format(" {} {}", decimal_option, doubt->values.front());
    ++in_all;
  }
  if (in_all <= 1) return "";
  const bool settles_all = std::ranges::none_of(doubts, &std::string_view::empty, &Doubt::option);
  return (settles_all ? "\nTo settle them in one command, give"
                      : "\nSome need a choice or an edit, as said above. For the others, give") +
         remedy;
}

}  // namespace

/// A measurement that often has a neighbour at a distance of 1 repeats itself about as often. Row
/// numbers do not, however many rows were removed.
bool numbers_the_rows(const std::string& name, const SerialNumbers& serials) {
  const std::int64_t count = std::ssize(serials.smallest);
  const std::int64_t repeats = serials.count_steps(0);
  if (is_named_as_id(name)) return count >= least_named_ids && 16 * repeats <= count;
  return count > most_rare_values &&
         serials.count_steps(1) >= std::max(most_rare_values / 2, count / 3) + 8 * repeats;
}

std::vector<Doubt> doubts_on_rows(const Table& table, const OpenOptions& options) {
  const Tally& tally = table.tally;
  std::multimap<Place, Doubt> by_place;
  if (!tally.flaw.empty()) {
    const Place& place = tally.flaw_place;
    by_place.emplace(place, Doubt{fmt::format("{}, line {}{}", table.files[place.file].file.name,
                                              place.line, tally.flaw)});
  }
  for (std::size_t index = 0; index < tally.columns.size(); ++index) {
    if (!tally.columns[index].refused.empty())
      by_place.insert(doubt_on_cells(table, index, options));
  }
  std::vector<Doubt> doubts;
  for (auto& [place, doubt] : by_place) doubts.push_back(std::move(doubt));
  return doubts;
}

std::vector<Doubt> doubts_on_columns(const Table& table, const OpenOptions& options) {
  std::vector<Doubt> doubts;
  for (std::size_t index = 0; index < table.encoding.columns.size(); ++index) {
    const Column& column = table.encoding.columns[index];
    if (column.use == Use::none) continue;
    const ColumnCheck check(table, index);
    std::optional<Doubt> doubt;
    if (column.inherited) {
      // With `start_from` too, it is the validation set of a run that resumes.
      if (column.use == Use::input && options.like && !options.start_from)
        doubt = check.of_unseen();
    } else if (column.use == Use::input) {
      doubt = column.content == Content::numbers ? check.of_numbers() : check.of_categories();
    } else if (table.encoding.targets == Targets::classes) {
      doubt = check.of_classes(options);
    }
    if (doubt) doubts.push_back(std::move(*doubt));
  }
  return doubts;
}

void refuse(std::span<const Doubt> doubts, const OpenOptions& options, std::string_view closing) {
  std::vector<std::string> lines;
  for (const Doubt& doubt : doubts.first(std::min(doubts.size(), most_shown))) {
    lines.push_back(doubt.message);
  }
  if (doubts.size() > most_shown) {
    lines.push_back(fmt::format("Further columns in doubt: {}.", doubts.size() - most_shown));
  }
  if (!closing.empty()) lines.emplace_back(closing);
  reject("{}{}", fmt::join(lines, "\n"), joint_remedy(doubts, options.table));
}

}  // namespace lockstep::data::tables
