#include <array>
#include <random>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/annotated.hpp>
#include <lockstep/io/arrays.hpp>

#include "data/allocations.hpp"
#include "data/tables/csv.hpp"
#include "data/tables/reading.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::data {
namespace {

const std::filesystem::path fixtures = LOCKSTEP_TABLE_FIXTURES;

TEST_CASE("tables that pandas wrote give the numbers that pandas computes") {
  const Dataset plain = open(fixtures / "plain.csv");
  const Tensor expected = io::read_npy(fixtures / "encoded.npy");
  REQUIRE(plain->fields()[0].shape == Shape{expected.shape()[1]});
  REQUIRE(plain->size() == 12);
  CHECK(plain->encoding().classes == Texts{"=let", "open", "sold"});
  for (std::int64_t id = 0; id < 12; ++id) {
    const auto inputs =
        expected.values<float>().subspan(id * expected.shape()[1], expected.shape()[1]);
    std::vector<float> row(inputs.begin(), inputs.end());
    row.push_back(std::array{2.0F, 0.0F, 1.0F, 2.0F}[id % 4]);
    CHECK_THAT(example(plain, id), Catch::Matchers::Approx(row).margin(1e-6));
  }
  CHECK_THAT(notes_of(plain), mentions("1 cell with no number") && mentions("2 in \"city\""));
  for (const char* name : {"indexed.csv", "tabs.tsv", "quoted.csv", "excel.csv"}) {
    CAPTURE(name);
    CHECK(rows_of(open(fixtures / name)) == rows_of(plain));
    CHECK(rows_of(open(fixtures / name, {.like = plain->encoding()})) == rows_of(plain));
  }
}

TEST_CASE("a table as people save it gives the clean file's rows") {
  const Rows clean{{1.5, 1, 0, 0}, {-2, 0, 1, 1}, {1234.25, 1, 0, 1}};
  for (const std::string text : {
           "x,kind,label\n1.5,a,no\n-2,b,yes\n1234.25,a,yes\n",
           "\xEF\xBB\xBFx,kind,label\r\n1.5,a,no\r\n-2,b,yes\r\n1234.25,a,yes",
           "x,kind,label\r1.5,a,no\r-2,b,yes\r1234.25,a,yes\r",
           "x;kind;label\n1,5;a;no\n-2;b;yes\n1.234,25;a;yes\n",
           "x;kind;label\n1,5;a;no\n-2;b;yes\n1\u00A0234,25;a;yes\n",
           "sep=|\nx|kind|label\n1.5|a|no\n-2|b|yes\n1234.25|a|yes\n",
           "x\tkind\tlabel\n1,5\ta\tno\n\u22122\tb\tyes\n1234,25\ta\tyes\n",
           "x,kind,label\n\"1,5\",a,no\n-2,b,yes\n\"1234,25\",a,yes\n",
           " X , Kind , \"LABEL\" \n +1.5 , \"a\" ,no\xC2\xA0\n-2e0,b, yes\n\"1,234.25\",a,yes\n",
           "\n\nx,kind,label\n,,\n1.5,a,no\n \n-2,b,yes\n1234.25,a,yes\n\n,,\n",
           "Sales, by shop\nof 2024\n\nx,kind,label\n1.5,a,no\n-2,b,yes\n1234.25,a,yes\n",
           "Sales;;\n;;\nx;kind;label\n1,5;a;no\n-2;b;yes\n1234,25;a;yes\n",
           "x,kind,label,\n1.5,a,no,\n-2,b,yes,\n1234.25,a,yes,\n",
           "x,kind,label\n1.5,a,no,\n-2,b,yes,\n1234.25,a,yes,\n",
           "Unnamed: 0,x,kind,label\n0,1.5,a,no\n1,-2,b,yes\n2,1234.25,a,yes\n",
           "# x,kind,label\n1.5,a,0.0\n-2,b,1.000e+00\n1234.25,a,1\n",
           "x,kind,label\n1.5,a,no\nx,kind,label\n-2,b,yes\n1234.25,a,yes\n",
       }) {
    CAPTURE(text);
    CHECK(rows_of(text) == clean);
  }
  OpenOptions options{.label_key = "-1", .table = unscaled.table};
  CHECK(rows_of("1.5,a,no\n-2,b,yes\n1234.25,a,yes\n", options) == clean);
  CHECK(rows_of("Sales\n1,5;a;no\n-2;b;yes\n1234,25;a;yes\n", options) == clean);
  options.table.separator = ' ';
  CHECK(rows_of("  1.5   a no \n-2 b\tyes\n1234.25 \"a\" yes\n", options) == clean);
}

TEST_CASE("what is in doubt is refused with the option that settles it") {
  const std::string grouped = "x,label\n\"1,234\",a\n5,b\n";
  CHECK_THAT(refusal(grouped),
             mentions("line 2, column \"x\"") && mentions("`TableOptions::decimal"));
  CHECK_THAT(refusal("x;label\n1.234;a\n5;b\n"), mentions("`TableOptions::decimal"));
  CHECK_THAT(refusal("x;y;label\n1.234;0,5;a\n5;1,5;b\n"), mentions("`TableOptions::decimal"));
  CHECK(rows_of(grouped, {.table = {.scaling = Scaling::none, .decimal = '.'}})[0][0] == 1234);
  CHECK(rows_of(grouped, {.table = {.scaling = Scaling::none, .decimal = ','}})[0][0] == 1.234F);

  for (const std::string text : {"0,1,2\n5,6,1\n7,8,0\n", "x,2024,y\n5,6,1\n7,8,0\n"}) {
    CHECK_THAT(refusal(text, {.label_key = "-1"}), mentions("`TableOptions::header = 1`"));
    CHECK(rows_of(text, {.label_key = "-1", .table = {.header = 1}}).size() == 2);
  }
  CHECK(rows_of("0,1,2\n5,6,1\n7,8,0\n", {.label_key = "2", .table = {.header = 0}}).size() == 3);
  CHECK_THAT(refusal("5,,\n1,2,0\n3,4,1\n", {.label_key = "2"}), mentions("`TableOptions::header"));
  CHECK_THAT(refusal("a,b;c\nd,e;f\n"), mentions("`TableOptions::separator"));
  CHECK_THAT(refusal("x,z\n1,2\n"), mentions("`TableOptions::label_columns"));
  CHECK_THAT(refusal("x,price\n1,2\n", {.label_key = "prize"}), mentions("Did you mean \"price\""));
}

TEST_CASE("nothing that is nearly a number becomes a category") {
  for (const std::string cell : {"n/a", "?", "12O", "5%", "$5", "1 20", "0x10"}) {
    CHECK_THAT(refusal("age,label\n30,a\n41,b\n" + cell + ",a\n"),
               mentions("table.csv, line 4, column \"age\": expected a number, found \"" + cell) &&
                   mentions("`TableOptions::drop_columns = {\"age\"}`"));
  }
  std::string sparse = "x,label\n7,a\n";
  std::string ids = "name,x,label\n";
  for (int row = 0; row < 1500; ++row) {
    sparse += "?,b\n";
    ids += fmt::format("user_{0},{0},{1}\n", row, row % 2);
  }
  CHECK_THAT(refusal(sparse), mentions("`TableOptions::missing = {\"?\"}`"));
  CHECK(rows_of(sparse, {.table = {.scaling = Scaling::none, .missing = {"?"}}})[9][0] == 7);
  CHECK_THAT(refusal(ids), mentions("over 1,000 different") &&
                               mentions("`TableOptions::drop_columns = {\"name\"}`"));
  CHECK_THAT(refusal(ids, {.label_key = "x", .table = {.drop_columns = {"0"}}}),
             mentions("`OpenOptions::targets = Targets::values`"));
  CHECK_THAT(refusal("x,label\n1,0\n2,1\n3,n/a\n"), mentions("line 4, column \"label\""));
  CHECK_THAT(refusal("x,label\n1,0.5\n2,1\n"),
             mentions("`OpenOptions::targets = Targets::values`"));
  CHECK_THAT(notes_of(open_table_text(sparse, {.table = {.missing = {"?"}}})),
             mentions("line 2, column \"label\": \"a\" occurs only here"));
  CHECK_THAT(refusal("shop,x,y\na,1,2\nb,3,4\nTotal:,4,6\n\n", {.targets = Targets::values}),
             mentions("line 4: the last row looks like a total"));
}

TEST_CASE("a column's kind follows from all its rows, not only the first") {
  std::string text = "x,late,label\n";
  for (int row = 0; row < 20'000; ++row) text += "1,,a\n";
  const Dataset dataset = open_table_text(text + "2,red,b\n2,blue,b\n", unscaled);
  CHECK(example(dataset, 20'000) == std::vector<float>{2, 0, 1, 1});
}

TEST_CASE("what is no table, or past a limit, is refused") {
  const std::string good = "x,label\n1,a\n";
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "no rows"},
           {"x,label\n", "no rows"},
           {"label\na\n", "no column left"},
           {"x,x,label\n1,2,a\n", "two columns are named"},
           {"x,label\n1,5,a\n2,5,b\n", "the header has 2 cells"},
           {good + "2,\"b\n3,c\n", "line 3: a cell opens a quote"},
           {good + "2,\"b\n3,c\n4,\"d\n", "line 3: a cell opens a quote"},
           {good + "2,K\xF6ln\n", "line 3: the text is not UTF-8"},
           {std::string("\xFF\xFEx\0,\0y\0", 8),
            "line 1: the text is not UTF-8. Give `OpenOptions::text_encoding`"},
           {std::string("x\0,\0y\0\n\0", 8), "`OpenOptions::text_encoding`"},
           {"PK\3\4 and so on", "Save it as CSV"},
           {good + std::string(tables::most_columns, ','), "200,000 cells"},
           {good + std::string(tables::most_row_bytes + 1, '1'),
            "line 3: a row may have at most"}}) {
    CAPTURE(text.substr(0, 40));
    CHECK_THAT(refusal(text), mentions("table.csv") && mentions(cause));
  }
}

TEST_CASE("bad rows name their place, and leave the statistics alone") {
  const std::string text =
      "x,c,label\n1,\"a\nb\",u\n\n900,k,\n3,k,v\n900,k\nn/a,k,u\n900,\"k\"k,u\n";
  CHECK_THAT(refusal(text, {.table = {.most_bad_rows = 3}}),
             mentions("line 5") && mentions("4 of 6"));
  const Dataset dataset = open_table_text(text, {.table = {.most_bad_rows = 4}}, GENERATE(0, 7));
  CHECK(example(dataset, 0) == std::vector<float>{-1, 1, 0, 0});
  CHECK(example(dataset, 2) == std::vector<float>{1, 0, 1, 1});
  for (const auto& [id, cause] : std::vector<std::pair<int, std::string>>{
           {1, "line 5, column \"label\": the label is missing"},
           {3, "line 7: expected 3 cells, found 2"},
           {4, "line 8, column \"x\""},
           {5, "line 9: a cell has text after"}}) {
    CHECK_THROWS_AS(example(dataset, id), BadExample);
    CHECK_THROWS_WITH(example(dataset, id), mentions("table.csv, " + cause));
  }
}

TEST_CASE("other data is read by the training set's encoding, also from its JSON") {
  const Dataset train =
      open_table_text("id,x,city,label\n7,1,b,10\n8,3,a,9\n", {.table = {.drop_columns = {"id"}}});
  const Encoding like = encoding_from_json(to_json(train->encoding()));
  CHECK(to_json(like) == to_json(train->encoding()));
  CHECK(like.classes == Texts{"9", "10"});

  const Dataset other = open_table_text("Label;more;CITY;x\n10,0;1;c;4\n9;1;;\n", {.like = like});
  CHECK(rows_of(other) == Rows{{2, 0, 0, 1}, {0, 0, 0, 0}});
  CHECK_THAT(notes_of(other), mentions("1 in \"city\" (such as \"c\")"));
  CHECK_THAT(refusal("x,city,label\n1,a,9\n1,a,11\n", {.like = like}),
             mentions("line 3") && mentions("\"11\" is not in the training data"));
  CHECK_THAT(refusal("x,label\n1,9\n", {.like = like}), mentions("lacks the column \"city\""));

  OpenOptions asking{.labelled = false, .table = {.keep_columns = {"NOTE", "0"}}, .like = like};
  const Dataset questions = open_table_text("city,note,x\nb,\"say \"\"hi\"\"\",0\n", asking);
  CHECK(rows_of(questions) == Rows{{-2, 0, 1}});
  const auto& kept = dynamic_cast<const Annotated&>(*questions);
  CHECK(kept.annotation_names() == Texts{"note", "city"});
  CHECK(kept.annotations(0) == Texts{"say \"hi\"", "b"});
  asking.table = {};
  CHECK(rows_of("5,0,b\n", asking) == Rows{{-2, 0, 1}});
  CHECK_THAT(refusal("0,b\n", asking), mentions("matched by position"));

  std::string wider = to_json(like);
  wider.replace(wider.find("\"a\""), 3, R"("a", "aa")");
  for (const std::string& damaged : Texts{"", "[]", R"({"format_version": 2})", wider}) {
    CHECK_THROWS_AS(encoding_from_json(damaged), InputError);
  }
}

TEST_CASE("labels that are values are standardized, and pixels are as in other formats") {
  const std::string text = "p,x,q\n1700000001,1,0\n1700000003,2,1\n";
  const Dataset values =
      open_table_text(text, {.targets = Targets::values, .table = {.label_columns = {"q", "0"}}});
  CHECK(rows_of(values) == Rows{{-1, -1, -1}, {1, 1, 1}});
  const Target p = encoding_from_json(to_json(values->encoding())).targets.at(1);
  CHECK((p.name == "p" && p.offset == 1700000002 && p.scale == 1));
  OpenOptions unit{.targets = Targets::values, .unit_targets = true, .label_key = "q"};
  CHECK(rows_of(text, unit)[0].back() == 0);
  unit.label_key = "x";
  CHECK_THAT(refusal(text, unit), mentions("needs 0 to 1"));

  Tensor bytes(DType::u8, {1, 1, 16, 16});
  std::string row;
  for (int pixel = 0; pixel < 256; ++pixel) {
    bytes.bytes()[pixel] = static_cast<std::byte>(pixel);
    row += fmt::format("{},", pixel);
  }
  const Dataset pixels = open_table_text(
      row + "0\n",
      {.label_key = "-1",
       .table = {.scaling = Scaling::pixels, .input_shape = {1, 16, 16}, .header = 0}});
  const Dataset arrays = from_tensors(std::move(bytes), Tensor(DType::i32, {1}));
  CHECK(pixels->fields() == arrays->fields());
  CHECK(rows_of(pixels) == rows_of(arrays));
}

TEST_CASE("several files make one table, whatever their order of columns") {
  const test::TempDir folder;
  folder.write("0.csv", "");
  folder.write("1.csv", "x,c,label\n0.1,a,u\n0.7,b,v\n");
  folder.write("2.csv", "x,c,label\n");
  folder.write("3.csv", "LABEL;x;c\nw;2,3;a\n");
  folder.write("4.csv", "5.9,c,u\n");
  const Dataset parts = open(folder.path());
  CHECK(rows_of(parts) == rows_of("x,c,label\n0.1,a,u\n0.7,b,v\n2.3,a,w\n5.9,c,u\n", {}));
  CHECK(parts->parts() == std::vector<Part>{{0}, {2}, {0}, {1}, {1}});
  CHECK(open(folder.path())->fingerprint() == parts->fingerprint());
  example(parts, 0);
  const std::int64_t before = test::allocations();
  std::array<float, 4> input{};
  std::int32_t label = 0;
  parts->read({1}, std::array<void*, 2>{input.data(), &label});
  const std::int64_t after = test::allocations();
  CHECK(after == before);

  folder.write("1.csv", "x,c,label\n0.7,b,v\n0.1,a,u\n");
  CHECK(open(folder.path())->fingerprint() != parts->fingerprint());
}

TEST_CASE("ranks index a table together, wherever its chunks and quotes fall") {
  std::mt19937 random(GENERATE(1, 2));
  const std::array notes{"plain", "\"a,b\"", "\"one\n7,fake,row\n\"", "\"\"\"\r\n\"\"\"",
                         "5\" disk"};
  std::string text = "x,note,label\n";
  for (int row = 0; row < 200; ++row) {
    text += fmt::format("{},{},{}{}", 0.001 * random(), notes[random() % notes.size()],
                        random() % 3, std::array{"\n", "\r\n", "\n\n", "\r"}[random() % 4]);
  }
  const Rows whole = rows_of(text, {});
  REQUIRE(whole.size() == 200);
  for (const std::int64_t chunk : {5, 64, 1000}) {
    const Dataset alone = open_table_text(text, {}, chunk);
    CHECK(rows_of(alone) == whole);
    for (const int ranks : {2, 5}) {
      std::vector<Dataset> opened(ranks);
      Texts refusals(ranks);
      run_on_threads(ranks, [&](Communicator& communicator) {
        const OpenOptions options{.peers = Peers::of(communicator)};
        opened[communicator.rank()] = open_table_text(text, options, chunk);
        refusals[communicator.rank()] = refusal(text + "n/a,plain,1\n", options);
      });
      for (int rank = 0; rank < ranks; ++rank) {
        CHECK(opened[rank]->fingerprint() == alone->fingerprint());
        CHECK(rows_of(opened[rank]) == whole);
        CHECK_THAT(refusals[rank],
                   mentions(fmt::format("line {},", tables::count_lines(text) + 1)));
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::data
