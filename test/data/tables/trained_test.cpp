// What a table learns from its training rows, and how that serves predicting, resuming and
// fine-tuning.
#include <fstream>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/annotated.hpp>

#include "data/sampling/sources.hpp"
#include "data/tables/reading.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::data {
namespace {

/// As a run's folder gives it back.
Encoding encoding_of(const std::string& text, const OpenOptions& options = {}) {
  return encoding_from_json(to_json(open_table_text(text, options)->encoding()));
}

TEST_CASE("held-out rows leave no trace in the statistics and categories") {
  const HeldOut share{.fraction = 0.25, .seed = 3};
  const std::vector<std::int64_t> held = held_out_ids("", 40, share);
  std::string whole = "x,city,late,label\n";
  std::string training = whole;
  for (int row = 0; row < 40; ++row) {
    const bool is_held = std::ranges::binary_search(held, row);
    const std::string line =
        is_held ? "1e6,rome,5,-1e6\n" : fmt::format("{}.5,c{},,{}\n", row, row % 2, row % 7);
    whole += line;
    if (!is_held) training += line;
  }
  const Dataset expected = open_table_text(training, {.targets = Targets::values});
  std::vector<Dataset> opened(GENERATE(1, 3));
  run_on_threads(static_cast<int>(opened.size()), [&](Communicator& communicator) {
    opened[communicator.rank()] = open_table_text(
        whole, {.targets = Targets::values, .held_out = share, .peers = Peers::of(communicator)},
        50);
  });
  for (const Dataset& table : opened) {
    CHECK(to_json(table->encoding()) == to_json(expected->encoding()));
    const Split split = hold_out(table, share.fraction, share.seed);
    CHECK(rows_of(split.train) == rows_of(expected));
    const std::vector<float> unseen = example(split.validation, 0);
    CHECK((unseen[0] > 1000 && unseen[1] == 0 && unseen[2] == 0));
    CHECK_THAT(notes_of(table), mentions("\"rome\" occurs only in held-out rows"));
  }
}

TEST_CASE("a class that only held-out rows have still has a number, so that they are scored") {
  const HeldOut share{.fraction = 0.25};
  std::string text = "x,label\n";
  for (int row = 0; row < 4; ++row)
    text += row == held_out_ids("", 4, share)[0] ? "1,rare\n" : "2,common\n";
  const Dataset table = open_table_text(text, {.held_out = share});
  CHECK(rows_of(hold_out(table, share.fraction).validation) == Rows{{-1, 1}});
}

TEST_CASE("predicting answers every row, refuses a total and keeps cells as they are") {
  OpenOptions two{.labelled = false, .like = encoding_of("x,z,label\n1,1,a\n3,3,b\n")};
  CHECK(rows_of("x,z\n,\n1,3\n\n,\n3,1\n,\n\n", two) ==
        Rows{{0, 0}, {-1, 1}, {0, 0}, {1, -1}, {0, 0}});
  CHECK(rows_of(",\n1,3\n", two) == Rows{{0, 0}, {-1, 1}});
  CHECK_THAT(refusal("item,x,z\na,1,1\nb,3,3\nTotal,4,4\n,,\n", two),
             mentions("line 4: the last row looks like a total"));
  CHECK_THAT(refusal("x,z\n1,1\n?,3\n", two), mentions("`TableOptions::missing = {\"?\"}`") &&
                                                  !mentions("`TableOptions::drop_columns"));

  OpenOptions one{.labelled = false, .like = encoding_of("x,label\n1,a\n3,b\n")};
  CHECK(rows_of("x\r\n1\r\n\r\n3\r\n\"\"\r\n\r\n", one) == Rows{{-1}, {0}, {1}, {0}});
  CHECK(rows_of("x\r\r\n1\r\r\n3\r\r\n", one) == Rows{{-1}, {1}});
  one.table.keep_columns = {"note"};
  const Dataset noted = open_table_text("note,x\r\n\" two\r\n\"\"lines\"\"\r\",1\r\n", one);
  CHECK(dynamic_cast<const Annotated&>(*noted).annotations(0) == Texts{" two\r\n\"lines\"\r"});

  const OpenOptions kinds{.labelled = false,
                          .like = encoding_of("kind,label\ntotal,a\npartial,b\ntotal,a\n")};
  CHECK(rows_of("kind\npartial\ntotal\n", kinds) == Rows{{1, 0}, {0, 1}});
}

TEST_CASE("a table that starts from a run takes its columns and classes by name") {
  const Encoding run = encoding_of("id,x,city,label\n7,1,b,cat\n8,3,a,dog\n9,2,a,eel\n",
                                   {.table = {.drop_columns = {"id"}}});
  const auto rows_like_run = [&](const std::string& text) { return rows_of(text, {.like = run}); };
  const std::string subset = "Label,more,city,x\neel,1,c,40\ndog,2,b,1\n";
  const Dataset tuned = open_table_text(subset, {.start_from = run});
  CHECK(rows_of(tuned) == rows_like_run(subset));
  CHECK(example(tuned, 0).back() == 2);
  CHECK(to_json(tuned->encoding()) == to_json(run));
  CHECK_THAT(notes_of(tuned), mentions("\"more\"") && mentions("such as \"c\""));

  const Dataset renamed = open_table_text("city,x,label\na,2,1\nb,2,0\n", {.start_from = run});
  CHECK(renamed->encoding().classes == Texts{"0", "1"});
  CHECK(rows_of(renamed) == Rows{{0, 1, 0, 1}, {0, 0, 1, 0}});

  const std::string prices = "price,x,city\n10,2,a\n30,2,b\n";
  OpenOptions pricing{.targets = Targets::values, .label_key = "price", .start_from = run};
  const Dataset priced = open_table_text(prices, pricing);
  CHECK(rows_of(priced) == Rows{{0, 1, 0, -1}, {0, 0, 1, 1}});
  pricing.start_from = encoding_from_json(to_json(priced->encoding()));
  CHECK(open_table_text(prices, pricing)->fingerprint() == priced->fingerprint());
  CHECK(rows_of("price,x,city\n50,2,a\n", pricing) == Rows{{0, 1, 0, 3}});
}

TEST_CASE("what would part the inputs from the weights to start from is refused") {
  const std::string text = "x,city,label\n1,b,cat\n3,a,dog\n";
  const Encoding run = encoding_of(text);
  CHECK_THAT(refusal("x,label\n1,cat\n", {.start_from = run}),
             mentions("lacks the column \"city\""));
  for (const auto& [table, option] : std::vector<std::pair<TableOptions, std::string>>{
           {{.label_columns = {"city"}}, "`TableOptions::label_columns"},
           {{.drop_columns = {"x"}}, "`TableOptions::drop_columns"},
           {{.category_columns = {"0"}}, "`TableOptions::category_columns"},
           {{.scaling = Scaling::none}, "`TableOptions::scaling"},
           {{.input_shape = {1, 1, 3}}, "`TableOptions::input_shape"}}) {
    CHECK_THAT(refusal(text, {.table = table, .start_from = run}), mentions(option + "` would"));
  }
  const Encoding of_pixels{.storage = Storage{.input_type = DType::u8, .pixels = true}};
  CHECK_THAT(refusal(text, {.start_from = of_pixels}),
             mentions("Give `TableOptions::scaling = Scaling::pixels`,"));
  CHECK(encoding_from_json(to_json(of_pixels)).storage == of_pixels.storage);
}

TEST_CASE("a run of release 0.1.0 resumes on a table that would now be read otherwise") {
  std::string text = "Id,flag,label\n";
  for (int row = 0; row < 60; ++row) {
    text += fmt::format("{},{},{}\n", row, std::array{"True", "TRUE", "False"}[row % 3],
                        row == 0 ? "dgo" : std::array{"cat", "dog"}[row % 2]);
  }
  REQUIRE_THAT(refusal(text), mentions("numbers the rows") && mentions("misspelt"));
  // That release wrote this encoding, and gave the table this fingerprint.
  const Encoding run = encoding_from_json(R"({
    "classes": ["cat", "dgo", "dog"], "format_version": 1, "input": [4],
    "table": {
      "columns": [
        {"content": "numbers", "mean": 29.5, "name": "Id", "offset": 29.5,
         "scale": 17.31810235977173, "use": "input"},
        {"categories": ["False", "TRUE", "True"], "content": "names", "name": "flag",
         "use": "input"},
        {"categories": [], "content": "names", "name": "label", "use": "label"}],
      "header": true, "labels": [2], "missing": [], "shape": [4], "targets": "classes"}})");
  const Dataset resumed = open_table_text(text, {.start_from = run, .held_out = {.fraction = 0.2}});
  CHECK(resumed->fingerprint() == 0x4C1118FC9E240E9BU);
  CHECK(open_table_text(text, {.like = run})->fingerprint() == resumed->fingerprint());
  CHECK_THAT(example(resumed, 1),
             Catch::Matchers::Approx(std::vector{-1.645686F, 0.0F, 1.0F, 0.0F, 2.0F}));
}

TEST_CASE("a row that goes bad during a run is an error of the file, and no bad example") {
  const test::TempDir folder;
  const std::filesystem::path file = folder.write("t.csv", "x,label\n1,a\n?,b\n3,b\n");
  const Dataset table = open(file, {.table = {.most_bad_rows = 9}});
  CHECK_THROWS_AS(example(table, 1), BadExample);
  std::ofstream(file) << GENERATE("x,label\n1,a\n?,b\n?,b\n", "x,label\n1,a\n?,b\n3,c\n",
                                  "x,label\n1,a\n");
  try {
    example(table, 2);
    FAIL("the row was read");
  } catch (const Error& error) {
    CHECK(dynamic_cast<const BadExample*>(&error) == nullptr);
    CHECK_THAT(error.what(), mentions("t.csv") && mentions("during a run"));
  }
}

TEST_CASE("a last row named Total is an example unless it sums up the others") {
  const OpenOptions options{.labelled = false, .like = encoding_of("x,label\n1,a\n3,b\n")};
  CHECK(rows_of("name,x\nTotal,3\n", options) == Rows{{1}});
  CHECK(rows_of("name,x\nShell,1\nEni,1\nTotal,3\n", options).size() == 3);
  CHECK_THAT(refusal("name,x\nShell,1\nEni,3\nTotal,2\n", options), mentions("like a total"));
}

TEST_CASE("a column with none of training's categories is refused") {
  OpenOptions options{.labelled = false, .like = encoding_of("sex,label\nmale,a\nfemale,b\n")};
  std::string recoded = "sex\n";
  for (int row = 0; row < 5; ++row) recoded += "m\nf\n";
  CHECK_THAT(refusal(recoded, options), mentions("\"sex\": none of its 10 cells"));
  CHECK(refusal(recoded + "male\n", options) == "accepted");
  CHECK(refusal("sex\nm\nf\n", options) == "accepted");
  CHECK(refusal(recoded, {.labelled = false, .like = options.like, .resumes = true}) == "accepted");
  options.table.missing = {"m", "f"};
  CHECK(rows_of(recoded, options)[0] == std::vector<float>{0, 0});
}

}  // namespace
}  // namespace lockstep::data
