// Files that are written otherwise than the training data, and the advice that they get.
#include "data/tables/reading.hpp"

namespace lockstep::data {
namespace {

OpenOptions asking(const std::string& training, const OpenOptions& options = {}) {
  return {.labelled = false,
          .like = encoding_from_json(to_json(open_table_text(training, options)->encoding()))};
}

template <class Line>
std::string lines(int count, const Line& line) {
  std::string text;
  for (int row = 0; row < count; ++row) text += line(row) + '\n';
  return text;
}

TEST_CASE("a number that means no value matches however it is written") {
  const std::string text = "x,label\n1,a\n-999.0,a\n3,b\n";
  const OpenOptions options{.table = {.missing = {"-999"}}};
  CHECK(rows_of(text, options) == Rows{{-1, 0}, {0, 0}, {1, 1}});
  CHECK(rows_of("x\n-999\n-9.99e2\n", asking(text, options)) == Rows{{0}, {0}});

  // Release 0.1.0 took the cell for a number, and its runs go on so.
  const Encoding released = encoding_from_json(R"({
    "classes": ["a", "b"], "format_version": 1, "input": [1],
    "table": {
      "columns": [
        {"content": "numbers", "mean": 0, "name": "x", "offset": 0, "scale": 1, "use": "input"},
        {"categories": [], "content": "names", "name": "label", "use": "label"}],
      "header": true, "labels": [1], "missing": ["-999"], "shape": [1], "targets": "classes"}})");
  CHECK(rows_of(text, {.table = options.table, .start_from = released})[1][0] == -999);
  CHECK(rows_of(text, {.like = released})[1][0] == 0);
}

TEST_CASE("the decimal mark of training holds unless a file shows the other") {
  const std::string text = "km,label\n1.000,a\n3.000,b\n";
  OpenOptions options = asking(text, {.table = {.scaling = Scaling::none, .decimal = ','}});
  CHECK(rows_of("id,km\na,120.000\n", options) == Rows{{120000}});
  CHECK(rows_of("id,km\na,120.000\nb,0.5\n", options) == Rows{{120}, {0.5}});
  options.table.decimal = '.';
  CHECK(rows_of("id,km\na,120.000\n", options) == Rows{{120}});

  const std::string plain = "x,label\n1,a\n3,b\n";
  CHECK(open_table_text(plain, {.table = {.decimal = '.'}})->fingerprint() ==
        open_table_text(plain, {})->fingerprint());
}

TEST_CASE("columns that are matched by position must be like those of training") {
  const auto table = [](const std::string& form) {
    return lines(60, [&](int row) {
      return fmt::format(fmt::runtime(form), 50.5 + row % 7, 0.25 * (row % 5), "abc"[row % 3],
                         row + 1001);
    });
  };
  OpenOptions options = asking(table("{0},{1},{2}"), {.label_key = "-1"});
  CHECK_THAT(notes_of(open_table_text("p,q,r\n" + table("{0},{1},{2}"), options)),
             mentions("matched by position, with \"r\" as the label"));
  CHECK_THAT(notes_of(open_table_text(table("{0},{1}"), options)),
             mentions("none is taken for the label"));
  CHECK_THAT(refusal("Id,p,q\n" + table("{3},{0},{1}"), options), mentions("numbers the rows"));
  CHECK_THAT(refusal("1,50.5,0.5\n2,51.5,0.75\n", options), mentions("fractions and no classes"));
  CHECK_THAT(refusal(table("{2},{1},{0}"), options), mentions("where training had numbers") &&
                                                         mentions("by position") &&
                                                         !mentions("`TableOptions::missing"));
  CHECK_THAT(refusal("1,52.5,2\n", options), mentions("is like training's column"));
  // Drift, an outlier and a placeholder for the label are sound.
  CHECK(refusal(table("9{0},{1},0.5"), options) == "accepted");
  CHECK(refusal("52.5,900,?\n", options) == "accepted");

  const std::string swapped = table("{1},{0},{2}");
  CHECK_THAT(refusal(swapped, options),
             mentions("is like training's column") && mentions("`TableOptions::header = 0`"));
  options.table.header = 0;
  CHECK(refusal(swapped, options) == "accepted");
}

TEST_CASE("advice works the first time") {
  const std::string houses =
      "Nr;Datum;m2;label\n" + lines(60, [](int row) {
        return fmt::format("{};{:02}.02.2023;50,{};223.{}", row, row % 28 + 1, row % 9, 100 + row);
      });
  OpenOptions options{.targets = Targets::values};
  CHECK_THAT(refusal(houses, options),
             mentions("one command, give `TableOptions::drop_columns = {\"Datum\", \"Nr\"}` "
                      "`TableOptions::decimal = ','`") &&
                 !mentions("amounts"));
  options.table = {.drop_columns = {"Datum", "Nr"}, .decimal = ','};
  CHECK(refusal(houses, options) == "accepted");

  const OpenOptions run = asking("sex,x,label\nmale,1,a\nfemale,2,b\n");
  CHECK_THAT(
      refusal("sex,x\n" + lines(10, [](int row) { return fmt::format("{},1", "FM"[row % 2]); }),
              run),
      mentions("`TableOptions::missing = {\"F\", \"M\"}` "));
  CHECK_THAT(refusal("sex,x\nmale,low\nmale,high\n", run),
             mentions("where training had numbers") && !mentions("`TableOptions::missing"));
}

TEST_CASE("the row names that R's write.table leaves without a header cell are left out") {
  const Rows expected{{5, 0}, {7, 1}};
  CHECK(rows_of("\"x\" \"label\"\n\"1\" 5 \"a\"\n\"2\" 7 \"b\"\n") == expected);
  CHECK(rows_of("\"x\",\"label\"\n\"Fiat 128\",5,\"a\"\n\"Volvo\",7,\"b\"\n") == expected);
  CHECK(rows_of("\"x\",\"label\"\n4,5,\"a\"\n2,7,\"b\"\n") == expected);
  const std::string counted = lines(10, [](int row) { return fmt::format("{}\t5\ta", row + 1); });
  CHECK(rows_of("x\tlabel\n" + counted) == Rows(10, {5, 0}));
  CHECK_THAT(refusal("id\tlabel\n" + counted), mentions("put a separator in front of the header"));
}

}  // namespace
}  // namespace lockstep::data
