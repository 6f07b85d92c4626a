// What training takes each column for, and which columns it refuses.
#include <algorithm>
#include <numeric>
#include <random>

#include "data/tables/reading.hpp"

namespace lockstep::data {
namespace {

/// A table of one input, and of two classes in turn.
template <class Cells>
std::string table_of(const std::string& name, const Cells& cells) {
  std::string text = name + ",label\n";
  int row = 0;
  for (const auto& cell : cells) text += fmt::format("{},{}\n", cell, row++ % 2);
  return text;
}

/// A table whose classes have so many rows each.
std::string with_classes(const std::vector<std::pair<std::string, int>>& counts) {
  std::string text = "x,label\n";
  for (const auto& [name, count] : counts) {
    for (int row = 0; row < count; ++row) text += fmt::format("{}.5,{}\n", row, name);
  }
  return text;
}

TEST_CASE("an empty column is as if it were not there") {
  CHECK(rows_of("width,remark,height,label\n1,,4,a\n2,NA,3,b\n", {}) ==
        Rows{{-1, 1, 0}, {1, -1, 1}});
}

TEST_CASE("a column that varies only by rounding is constant, and a small spread is not") {
  for (const Texts& cells :
       {Texts{"0.3", "0.30000000000000004"}, Texts{"1", "0.99999994"},
        Texts{"1e9", "1000000000.0000001"}, Texts{"0", "5.551115123125783e-17"}}) {
    CAPTURE(cells);
    const Dataset table = open_table_text(table_of("x", cells), {});
    CHECK(std::abs(example(table, 1)[0]) < 1e-6);
    CHECK_THAT(to_json(table->encoding()), mentions("\"scale\": 1.0"));
  }
  for (const Texts& cells : {Texts{"1.6e-19", "3.2e-19"}, Texts{"1700000000.25", "1700000000.5"},
                             Texts{"48.8583", "48.8584"}, Texts{"0", "1e-13"}}) {
    CAPTURE(cells);
    CHECK(example(open_table_text(table_of("x", cells), {}), 1)[0] == Approx(1));
  }
}

TEST_CASE("a word is one value in any letter case, but a short code is not") {
  const Dataset train =
      open_table_text("x,label\nTrue,Yes\nFalse,no\nTRUE,yes\nTrue,NO\nfalse,yes\n", {});
  CHECK(rows_of(train) == Rows{{0, 1, 1}, {1, 0, 0}, {0, 1, 1}, {0, 1, 0}, {1, 0, 1}});
  CHECK_THAT(notes_of(train), mentions("\"TRUE\" is the same value"));
  const Encoding like = encoding_from_json(to_json(train->encoding()));
  CHECK(rows_of("x,label\ntrue,YES\nFALSE,No\n", {.like = like}) == Rows{{0, 1, 1}, {1, 0, 0}});

  CHECK(rows_of(table_of("x", Texts{"Y", "N", "y"})) == Rows{{0, 1, 0}, {1, 0, 1}, {0, 1, 0}});
  CHECK(rows_of(table_of("x", Texts{"AA", "Aa"})) == Rows{{1, 0, 0}, {0, 1, 1}});
  CHECK(rows_of(table_of("x", Texts{"Polish", "polish"}), {.table = {.category_columns = {"x"}}}) ==
        Rows{{1, 0, 0}, {0, 1, 1}});
}

TEST_CASE("texts that look the same are one value, and one column's name") {
  const Texts cities{"K\u00F6ln",      "K\u00F6ln\u00AD", "K\u00D6LN",
                     "\uFF2B\u00F6ln", "K\u00F6ln\u200B", "Koln"};
  const Dataset train = open_table_text(table_of("r\u00E9gion", cities), {});
  CHECK(rows_of(train) == Rows{{0, 1, 0}, {0, 1, 1}, {0, 1, 0}, {0, 1, 1}, {0, 1, 0}, {1, 0, 1}});
  CHECK(rows_of("re\u0301gion,label\nko\u0308ln,1\n", {.like = train->encoding()}) ==
        Rows{{0, 1, 1}});
  const Texts long_ones{std::string(300, 'a'), std::string(300, 'a') + 'b'};
  CHECK(rows_of(table_of("x", long_ones)) == Rows{{1, 0, 0}, {0, 1, 1}});
}

TEST_CASE("truth values are 1 and 0 under binary cross-entropy") {
  const OpenOptions bce{.targets = Targets::values, .unit_targets = true, .table = unscaled.table};
  CHECK(rows_of("size,label\n1,Yes\n2,No\n3,TRUE\n4,f\n", bce) ==
        Rows{{1, 1}, {2, 0}, {3, 1}, {4, 0}});
  CHECK_THAT(refusal("size,label\n1,spam\n2,ham\n", bce),
             mentions("`OpenOptions::targets = Targets::classes`"));
}

TEST_CASE("a class that seems misspelt is refused unless it is confirmed") {
  for (const std::string slip : {"setosa.", "setsoa", "setos", "setossa", "virgenika"}) {
    const std::string text = with_classes({{"setosa", 9}, {"virginica", 9}, {slip, 2}});
    CHECK_THAT(refusal(text), mentions('"' + slip + "\" (2 rows, from line 20") &&
                                  mentions("`OpenOptions::classes = 3`"));
    CHECK(open_table_text(text, {.classes = 3})->encoding().classes.size() == 3);
    CHECK(refusal(text, {.table = {.category_columns = {"label"}}}) == "accepted");
  }
  CHECK_THAT(refusal(with_classes({{"red oak", 5}, {"red_oak", 5}})), mentions("misspelt"));
  for (const Texts& names : {Texts{"type_a", "type_b"}, Texts{"class1", "class2"},
                             Texts{"100", "101"}, Texts{"normal", "abnormal"}, Texts{"CA", "GA"}}) {
    CHECK(refusal(with_classes({{names[0], 30}, {names[1], 2}, {"7", 1}}) +
                  (names[0] == "100" ? "" : "1,other\n")) == "accepted");
  }
  CHECK(refusal(with_classes({{"cat", 10}, {"car", 8}, {"dog", 9}})) == "accepted");
}

TEST_CASE("a column that numbers the rows is refused, with the option that keeps it") {
  std::mt19937 random(1);
  std::vector<int> ids(GENERATE(150, 1500));
  std::iota(ids.begin(), ids.end(), GENERATE(1, 70'000));
  const auto check_refused = [&] {
    CHECK_THAT(refusal(table_of("case", ids)),
               mentions("numbers the rows") &&
                   mentions("`TableOptions::drop_columns = {\"case\"}`") &&
                   mentions("`TableOptions::number_columns = {\"case\"}`"));
  };
  check_refused();
  std::ranges::shuffle(ids, random);
  check_refused();
  ids.resize(ids.size() * 2 / 3);
  ids.push_back(ids.front());
  check_refused();
  CHECK_THROWS_WITH(open_table_text(table_of("case", ids), {}, 300), mentions("numbers the rows"));
  CHECK(rows_of(table_of("case", ids),
                {.table = {.number_columns = {"case"}, .scaling = Scaling::none}})[3][0] ==
        static_cast<float>(ids[3]));
}

TEST_CASE("whole measurements are no row numbers, unless they are named as ids") {
  std::mt19937 random(2);
  for (const unsigned spread : {10U, 100U, 300U, 1000U, 100'000'000U}) {
    std::vector<std::uint32_t> values(200);
    for (std::uint32_t& value : values) value = random() % spread;
    CHECK(refusal(table_of("paid", values)) == "accepted");
    CHECK((refusal(table_of("CustomerId", values)) == "accepted") == (spread <= 1000));
  }
  CHECK(rows_of(",label\n4,a\n5,b\n", {.table = {.number_columns = {"0"}, .header = 1}}) ==
        Rows{{-1, 0}, {1, 1}});
}

TEST_CASE("a column without any number is text, unless it holds amounts") {
  CHECK(rows_of("age_band,term,size,label\n18-24,36 months,1,a\n25-34,60 months,2,b\n65+,36 "
                "months,3,a\n") ==
        Rows{{1, 0, 0, 1, 0, 1, 0}, {0, 1, 0, 0, 1, 2, 1}, {0, 0, 1, 1, 0, 3, 0}});
  CHECK(rows_of(table_of("x", Texts{"5%", "7%", "5%", "7%"}))[1] == std::vector<float>{0, 1, 1});
  for (const Texts& cells :
       {Texts{"$5", "$6.50"}, Texts{"5 kg", "6 kg"}, Texts{"EUR 5", "EUR 6"}}) {
    CHECK_THAT(
        refusal(table_of("x", cells)),
        mentions("amounts such as") && mentions("`TableOptions::category_columns = {\"x\"}`"));
    CHECK(rows_of(table_of("x", cells), {.table = {.category_columns = {"x"}}}) ==
          Rows{{1, 0, 0}, {0, 1, 1}});
  }
  Texts days;
  for (int row = 0; row < 300; ++row)
    days.push_back(fmt::format("2024-{:02}-{:02}", 1 + row / 100, 1 + row % 20));
  CHECK_THAT(refusal(table_of("day", days)),
             mentions("a date") && mentions("`TableOptions::drop_columns = {\"day\"}`"));
}

TEST_CASE("a number that no float holds is called too large") {
  for (const std::string cell : {"1e+300", "-1e999", "inf"}) {
    CHECK_THAT(refusal(table_of("x", Texts{"1", cell})),
               mentions("line 3") && mentions(cell + "\" is too large"));
    CHECK_THAT(refusal(table_of("x", Texts{cell, cell})), mentions("too large"));
  }
  CHECK(rows_of(table_of("x", Texts{"1e-999"})) == Rows{{0, 0}});
}

TEST_CASE("all doubtful columns come in one message, whose options work") {
  std::string text = "Id,name,age,size,rooms,skip,label\n";
  for (int row = 0; row < 120; ++row) {
    text += fmt::format("{0},n{0},{1},{2},{3},1,{4}\n", row, row % 2 == 0 ? "?" : "30",
                        row % 2 == 0 ? "2" : "n/a", row == 7 ? "3+" : "1", row % 2);
  }
  const std::string message = refusal(text, {.table = {.drop_columns = {"skip"}}});
  for (const std::string column : {"Id", "name", "age", "size", "rooms"}) {
    CHECK_THAT(message, mentions("column \"" + column + '"'));
  }
  CHECK_THAT(message,
             mentions("give `TableOptions::missing = {\"?\", \"n/a\"}` `TableOptions::drop_columns "
                      "= {\"Id\", \"name\", \"rooms\", \"skip\"}`"));
  CHECK(rows_of(text, {.table = {.drop_columns = {"Id", "name", "rooms", "skip"},
                                 .scaling = Scaling::none,
                                 .missing = {"?", "n/a"}}})[0] == std::vector<float>{30, 2, 0});
}

TEST_CASE("the layouts of well-known data sets are read, or get advice that works") {
  OpenOptions last{.targets = Targets::values, .label_key = "-1", .table = unscaled.table};
  CHECK(rows_of(" 0.5  18.0  24.0\n 0.7   0.0  21.5\n", last) ==
        Rows{{0.5F, 18, 24}, {0.7F, 0, 21.5F}});

  const std::string gaps = "3,?,red,1\n2,150,blue,0\n1,120,red,1\n";
  CHECK_THAT(refusal(gaps, last),
             mentions("line 1") && mentions("`TableOptions::missing = {\"?\"}`"));
  last.table.missing = {"?"};
  CHECK(rows_of(gaps, last)[0] == std::vector<float>{3, 135, 0, 1, 1});

  const std::string two_headers = ",X1,X2,Y\nID,limit,age,late\n1,2000,24,1\n2,9000,31,0\n";
  CHECK_THAT(refusal(two_headers), mentions("line 2") && mentions("`TableOptions::header = 2`") &&
                                       !mentions("`TableOptions::missing"));
  CHECK(rows_of(two_headers,
                {.label_key = "late", .table = {.scaling = Scaling::none, .header = 2}})[0] ==
        std::vector<float>{1, 2000, 24, 1});
}

TEST_CASE("codes that differ in letter case stay apart") {
  for (const Texts& codes : {Texts{"AABB", "AaBb", "aabb"}, Texts{"C7", "CM7", "Cm7"}}) {
    CHECK(rows_of(table_of("x", codes)) == Rows{{1, 0, 0, 0}, {0, 1, 0, 1}, {0, 0, 1, 0}});
    const std::string text = with_classes({{codes[0], 9}, {codes[1], 9}, {codes[2], 9}});
    CHECK_THAT(refusal(text), mentions("`TableOptions::category_columns = {\"label\"}`"));
    CHECK(open_table_text(text, {.classes = 3})->encoding().classes == codes);
  }
  CHECK(rows_of(table_of("x", Texts{"New York", "NEW YORK", "new york"})) ==
        Rows{{1, 0}, {1, 1}, {1, 0}});
}

TEST_CASE("a rare class that differs by a syllable is not misspelt") {
  for (const Texts& names : {Texts{"verified", "unverified"}, Texts{"hypothyroid", "hyperthyroid"},
                             Texts{"typical", "atypical"}, Texts{"microcytic", "macrocytic"}}) {
    CHECK(refusal(with_classes({{names[0], 200}, {names[1], 9}, {"other", 100}})) == "accepted");
  }
}

TEST_CASE("row numbers with a few repeats are found in either order") {
  std::vector<int> ids;
  for (int id = 1; id <= 3000; ++id) ids.insert(ids.end(), id % 100 == 0 ? 2 : 1, id);
  if (GENERATE(false, true)) std::ranges::reverse(ids);
  CHECK_THAT(refusal(table_of("Id", ids)), mentions("numbers the rows"));
}

TEST_CASE("dates and times are categories only if a few recur, and ranges always") {
  const auto verdict = [](std::string_view form, int kinds) {
    Texts cells;
    for (int row = 0; row < 150; ++row) {
      cells.push_back(fmt::format(fmt::runtime(form), 1 + row % kinds));
    }
    return refusal(table_of("x", cells));
  };
  for (const std::string_view form : {"2024-01-{:02}", "0:{:02}", "1/{}/24", "20{:02}-01"}) {
    CHECK_THAT(verdict(form, 30),
               mentions("a date") && mentions("`TableOptions::category_columns = {\"x\"}`"));
    CHECK(verdict(form, 4) == "accepted");
  }
  CHECK(verdict("{0}0-{0}9", 30) == "accepted");
}

}  // namespace
}  // namespace lockstep::data
