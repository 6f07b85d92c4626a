#include <iterator>
#include <sstream>

#include <lockstep/graph/graph.hpp>

#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/config_file.hpp"
#include "app/resolve.hpp"
#include "app/runs/runs.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::app {
namespace {

using test::mentions;
using test::TempDir;
using namespace std::chrono_literals;

CommandLine parse_line(const std::string& line) {
  std::istringstream text(line);
  return parse_command_line(commands, {std::istream_iterator<std::string>(text), {}});
}

Resolved resolved(const std::string& line) {
  return resolve(parse_line(line));
}

Settings settings(const std::string& line) {
  return resolved(line).settings;
}

/// The message of the InputError that a command line causes.
std::string refusal(const std::string& line) {
  try {
    resolved(line);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

std::string with_config(const TempDir& folder, const std::string& text) {
  return "--config " + folder.write("a.toml", text).string();
}

TEST_CASE("the table of options is consistent, and --help shows all of it") {
  for (const Option* option : all_options()) {
    CAPTURE(option->name);
    CHECK(find_option(option->name) == option);
    for (const Command& command : commands) {
      const std::string help = parse_line(std::string(command.name) + " --help").reply;
      const std::string row = "\n  --" + std::string(option->name);
      const bool shown =
          help.find(row + ' ') != std::string::npos || help.find(row + ',') != std::string::npos;
      CHECK(shown == option->applies_to(command.id));
    }
    if (option->excludes.empty()) continue;
    REQUIRE(find_option(option->excludes) != nullptr);
    CHECK(find_option(option->excludes)->excludes == option->name);
  }
  for (const ModelEntry& model : built_in_models()) {
    for (const OptimizerEntry& optimizer : built_in_optimizers()) {
      CHECK(settings("--model " + std::string(model.name) + " --optimizer " +
                     std::string(optimizer.name))
                .lr > 0);
    }
  }
}

TEST_CASE("each model has its recipe, whose tuning goes with its optimizer") {
  const Settings cnn = settings("");
  CHECK((cnn.model == "cnn" && cnn.data.at(0) == "fashion-mnist" &&
         cnn.schedule == optim::Decay::cosine));
  CHECK((cnn.epochs == 4 && cnn.dropout == 0.4 && cnn.batch_size == 128 && cnn.shuffle));
  CHECK((cnn.optimizer == OptimizerKind::adamw && cnn.lr == 3e-3 && cnn.weight_decay == 0.01));
  const Settings mlp = settings("train --model mlp --optimizer sgd");
  CHECK((mlp.epochs == 10 && mlp.dropout == 0));
  CHECK((mlp.lr == 0.05 && mlp.momentum == 0.9 && mlp.weight_decay == 0));
  const Settings synthetic = settings("--data synthetic");
  CHECK((synthetic.steps == 100 && synthetic.epochs == 0));
}

TEST_CASE("--init, the context and a model file choose among the recipes") {
  const Settings nano = settings("--model gpt-nano");
  CHECK((nano.steps == 2000 && nano.batch_size == 12 && nano.warmup_steps == 100));
  CHECK((nano.lr == 1e-3 && nano.min_lr == 1e-4 && nano.beta2 == 0.99 && nano.context == 64));
  CHECK((nano.weight_decay == 0.1 && nano.clip_norm == 1));
  CHECK(settings("--model gpt-nano --lr 1e-5").min_lr == Approx(1e-6));
  for (const std::string model : {"--model resnet18", "--model resnet50", "--model gpt2"}) {
    CHECK(settings(model + " --init absent/w").lr <= settings(model).lr / 5);
  }
  CHECK(settings("--model gpt2").micro_batch == 1);
  CHECK(settings("--model gpt2 --context 128").micro_batch == 8);
  CHECK_THAT(refusal("--model gpt2 --context 1025"), mentions("at most 1024 tokens"));
  CHECK_THAT(refusal("--model resnet-18"), mentions("Did you mean resnet18?"));

  const TempDir folder;
  const auto of_file = [&](const std::string& text) {
    return resolved("--model " + folder.write("net.toml", text).string());
  };
  CHECK(of_file("family = 'resnet20'").settings.optimizer == OptimizerKind::sgd);
  const Resolved plain = of_file("[[layer]]\ntype = 'linear'\nunits = 'classes'");
  CHECK((plain.settings.optimizer == OptimizerKind::adamw && !plain.values.has("dropout") &&
         !plain.values.has("batch-norm")));
}

TEST_CASE("a warm-up that nobody chose fits the run, and a scaled rate is scaled once") {
  const data::Dataset dataset =
      data::from_tensors(Tensor(DType::f32, {640, 1}), Tensor(DType::i32, {640}));
  const auto settled = [&](const std::string& line) {
    Resolved result = resolved(line);
    fit_warmup_to_run(result, *dataset);
    return result;
  };
  CHECK(settled("--model resnet20").settings.warmup_steps == 5);
  CHECK(settled("--model gpt-nano --steps 50").settings.warmup_steps == 5);
  CHECK(settled("--model gpt-nano --steps 50 --warmup-steps 40").settings.warmup_steps == 40);
  CHECK(settled("--model gpt-nano --schedule constant").settings.warmup_steps == 0);
  CHECK(settled("--scale-lr 32 --warmup-steps 0").settings.warmup_steps == 0);

  const TempDir folder;
  const Resolved first = settled("--model mlp --lr 0.25 --min-lr 0.125 --scale-lr 32 --epochs 100");
  for (const Resolved& run : {first, settled(with_config(folder, format_config(first.values)))}) {
    const Settings scaled = with_scaled_rates(run.settings);
    CHECK((scaled.lr == 1 && scaled.min_lr == 0.5 && scaled.warmup_steps == 25));
  }
}

TEST_CASE("a group's settings lie over the run's, and its rate is scaled with the run's") {
  const auto groups = std::get<optim::Groups>(optimizer_of(with_scaled_rates(settings(
      "--optimizer adam --lr 0.5 --weight-decay 0.25 --scale-lr 64 --nesterov --param-group "
      "fc[[:digit:]]:lr=0.125:optimizer=sgd --param-group conv*:weight_decay=0"))));
  CHECK(std::get<optim::Adam>(groups.rest).lr == 1);
  CHECK(groups.groups.at(0).pattern == "fc[[:digit:]]");
  const auto sgd = std::get<optim::Sgd>(groups.groups[0].optimizer);
  CHECK((sgd.lr == 0.25 && sgd.weight_decay == 0.25 && sgd.momentum == 0.9 && sgd.nesterov));
  const auto adam = std::get<optim::Adam>(groups.groups.at(1).optimizer);
  CHECK((adam.lr == 1 && adam.weight_decay == 0));
  CHECK_THAT(refusal("--param-group fc"), mentions("a pattern and its settings"));
  CHECK_THAT(refusal("--param-group fc:lr=1,weight-decay=0"), mentions("a colon before each"));
  CHECK_THAT(refusal("--optimizer adamw --param-group fc:momentum=0.5"), mentions("no momentum"));
  CHECK_THAT(refusal("--param-group fc:optimizer=sgd:beta1=0.5"), mentions("has no beta1"));
  CHECK_THAT(refusal("--param-group fc:lr=fast"), mentions("expected a number"));
  CHECK_THAT(refusal("--param-group fc:epochs=3"), mentions("cannot set \"epochs\""));

  const auto muon = std::get<optim::Muon>(optimizer_of(settings("--model cnn --optimizer muon")));
  CHECK((muon.lr == settings("--model cnn").lr && muon.momentum == 0.95));
}

TEST_CASE("a config file takes weights, keys and groups as lists, and a run's file repeats them") {
  const TempDir folder;
  const Resolved first = resolved(with_config(
      folder,
      "data = 'a.npz'\nclass_weights = [1, 2.5]\ninput_key = ['a', 'b']\nmask_nan = true\n"
      "fill_inputs = -0.5\ntime_axis = 0\n"
      "param_group = ['fc:lr=0.1']\nema = 0.99\nrecompute = 'on'\ntrain_only = 'fc'"));
  for (const Settings& read :
       {first.settings, settings(with_config(folder, format_config(first.values)))}) {
    CHECK(read.class_weights == std::vector{1.0F, 2.5F});
    CHECK((read.input_key == "a,b" && read.mask_nan && read.param_groups.size() == 1));
    CHECK((read.fill_inputs == -0.5F && read.time_axis == 0));
    const TrainerOptions options = trainer_options(read);
    CHECK((options.ema == 0.99 && options.recompute == Recompute::on &&
           options.train_only.at(0) == "fc"));
  }
  for (const std::string weights : {"0,0", "1,-1", "1,nan", "even"}) {
    CHECK_THAT(refusal("--class-weights " + weights), mentions("expected balanced or"));
  }
  CHECK(settings("--autoencoder").loss == models::Loss::mse);
  CHECK_THAT(refusal("--autoencoder --loss cross-entropy"), mentions("no classes"));
}

TEST_CASE("a recipe of a program's own takes flags and groups") {
  const std::vector<OwnModel> own{
      {.name = "mine",
       .forward = [](Graph&, const models::ClassifierOptions&) {},
       .recipe = "--optimizer=sgd --nesterov --param-group fc:lr=0.5,a:lr=1 --ema 0.5"}};
  const Settings read = resolve(parse_command_line(commands, {}, program_of("mine", own))).settings;
  CHECK((read.nesterov && read.ema == 0.5 && read.optimizer == OptimizerKind::sgd));
  CHECK(read.param_groups == std::vector<std::string>{"fc:lr=0.5", "a:lr=1"});
}

TEST_CASE("format 1 of model.json opens, and a later or damaged one is refused") {
  const TempDir folder;
  folder.write("summary.json", "{}");
  folder.write("config.toml", "");
  const auto open = [&](const std::string& text) {
    folder.write("model.json", text);
    return read_run(folder.path());
  };
  const auto value = [](const SavedRun& run, std::string_view name) {
    return format_value(run.model.at(find_option(name)));
  };
  const SavedRun images = open(R"({"format_version": 1, "model": "resnet20", "input": [3, 8, 9],
      "classes": 7, "loss": "bce", "label_smoothing": 0.0, "a later key": 1})");
  CHECK((images.encoding.input == Shape{3, 8, 9} && value(images, "classes") == "7"));
  CHECK((value(images, "model") == R"("resnet20")" && value(images, "loss") == R"("bce")"));
  const SavedRun text = open(R"({"format_version": 1, "model": "model.toml", "input": [16],
      "vocabulary": 300, "loss": "cross-entropy", "label_smoothing": 0.1, "tokenizer": "gpt2"})");
  CHECK((value(text, "classes") == "300" && value(text, "context") == "16"));
  CHECK(value(text, "label-smoothing") == "0.1");
  CHECK(value(text, "model") == format_value((folder / "model.toml").string()));
  CHECK(value(text, "tokenizer") == format_value(folder.path().string()));
  CHECK_THROWS_WITH(open(R"({"format_version": 2})"), mentions("has format 2"));
  for (const char* damaged : {"", "{", "[]", R"({"format_version": 1, "input": [-1]})"}) {
    CHECK_THROWS_AS(open(damaged), InputError);
  }
}

TEST_CASE("options win over the config file, and that over the recipe, rivals included") {
  const TempDir folder;
  const std::string config = with_config(
      folder, "epochs = 7\nlr = 1\nbatch-size = 5\nwarmup_epochs = 0.5\nno_shuffle = true\n");
  const Settings file = settings(config);
  CHECK((file.epochs == 7 && file.lr == 1 && file.batch_size == 5 && !file.shuffle));
  CHECK((file.warmup_epochs == 0.5 && file.dropout == 0.4));
  const Settings both = settings("--steps 9 --lr 0.25 --warmup-steps 2 --shuffle " + config);
  CHECK((both.steps == 9 && both.epochs == 0 && both.lr == 0.25 && both.shuffle));
  CHECK((both.warmup_steps == 2 && both.warmup_epochs == 0 && both.batch_size == 5));
}

TEST_CASE("values are read as people type them") {
  CHECK(parse(*find_option("optimizer"), "Muon") == Value("muon"));
  CHECK(settings("--lr 1 --lr=3e-4").lr == 3e-4);
  CHECK(settings("--batch-size 010").batch_size == 10);
  CHECK(settings("--seed 9223372036854775807").seed == 9223372036854775807);
  CHECK_FALSE(settings("--no-shuffle").shuffle);
  for (const std::string list : {"3,5", "3 5", "3, 5", "[3,5]", "3 --lr-milestones=5"}) {
    CHECK(settings("--lr-milestones " + list + " --schedule step").lr_milestones ==
          std::vector<std::int64_t>{3, 5});
  }
  CHECK(settings("--freeze conv1,layer[1,2].* --freeze [f]c.[wb]").freeze ==
        std::vector<std::string>{"conv1", "layer[1,2].*", "[f]c.[wb]"});
  CHECK(parse_line("generate --top-k 3 a/run --prompt [a,b]").run == "a/run");
  CHECK(settings("generate --prompt --[a,b]").prompt == "--[a,b]");
  CHECK(settings("--no-shuffle=false").shuffle);
  CHECK_FALSE(settings("--shuffle --shuffle=false").shuffle);
  CHECK(settings("--checkpoint-every 20").checkpoint_every.steps == 20);
  CHECK(settings("--checkpoint-every 2m").checkpoint_every.interval == 2min);
  CHECK_FALSE(settings("").checkpoint_every.interval);
  CHECK_FALSE(settings("--checkpoint-every 2m --checkpoint-every auto").checkpoint_every.interval);
  CHECK_FALSE(settings("--checkpoint-every 0").checkpoint_every.enabled);
  CHECK(settings("--data a.csv --header none").header == 0);
  CHECK(settings("--timeout 1.5s").timeout == 1500ms);
  CHECK(settings("--timeout 15m").timeout == 15min);
  CHECK(settings("--timeout 2h").timeout == 2h);
  CHECK(settings("--timeout 01:02:03").timeout == 3723s);
}

TEST_CASE("a bad command line is refused by name") {
  for (const std::string line : {"--lr nan",
                                 "--lr inf",
                                 "--lr -1",
                                 "--lr 0,1",
                                 "--lr",
                                 "--dropout 1",
                                 "--epochs 0",
                                 "--epochs 1.5",
                                 "--steps 99999999999999999999",
                                 "--seed -1",
                                 "--batch-size 1000000000",
                                 "--timeout 5",
                                 "--timeout 10:00",
                                 "--timeout nans",
                                 "--timeout 1:-1:0",
                                 "--model vgg",
                                 "--device gpu",
                                 "--header 0",
                                 "--checkpoint-every often",
                                 "--lr-milestones 3 -4",
                                 "--lr-milestones 3,x",
                                 "--lr-milestones 0",
                                 "--out --epochs 3",
                                 "--epochs 1 --steps 1",
                                 "--val-data a --val-split 0.1",
                                 "--frobnicate"}) {
    CHECK_THAT(refusal(line), mentions(line.substr(0, line.find(' '))));
  }
  CHECK_THAT(refusal("--epoch 3"), mentions("Did you mean --epochs?"));
  CHECK_THAT(refusal("--batch_size=3"), mentions("Did you mean --batch-size?"));
  CHECK_THAT(refusal("-lr 3"), mentions("Did you mean --lr?"));
  CHECK_THAT(refusal("eval a --lr 1"), mentions("--lr does not apply to eval"));
  CHECK_THAT(refusal("--prompt a"), mentions("--prompt does not apply to train"));
  CHECK_THAT(refusal("eval a b"), mentions("\"b\" belongs to no option"));
  CHECK_THAT(refusal("trian"), mentions("unknown command \"trian\""));
  CHECK_THAT(refusal("--epochs 3 4"), mentions("\"4\" belongs to no option"));
}

TEST_CASE("a bad config file is refused with its name and line") {
  const TempDir folder;
  std::string dotted;
  for (int part = 0; part < 40'000; ++part) dotted += "a.";
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"batchsize = 3", "Did you mean batch_size?"},
           {"batch_size = \"3\"", "Leave the quotes out"},
           {"batch_size = 3.5", "expected a whole number"},
           {"lr = nan", "expected a number"},
           {"model = 3", "expected mlp, cnn"},
           {"model = cnn", "is TOML"},
           {"timeout = 00:10:00", "Put text in quotes"},
           {"lr_milestones = [1, 2.5]", "expected a list"},
           {"freeze = [1]", "expected a list of names"},
           {"label_key = \"\"", "found \"\".\nGive a value, or leave the line out"},
           {"learning_rate = 1", "Did you mean lr?"},
           {dotted + "b=1", "nested more than 16 deep"},
           {"top_k = 1", "does not apply"},
           {"steps = 3", "exclude each other"},
           {"eval_every = 1", "given twice"},
           {"config = \"b.toml\"", "cannot name another"},
           {"[train]\nlr = 1", "top level"}}) {
    CHECK_THAT(refusal(with_config(folder, "epochs = 1\neval-every = 1\n" + line)),
               mentions("a.toml, line 3") && mentions(cause));
  }
  for (const std::string line : {"lr = 'fast'", "schedule = 'linear'", "freeze = 'a,,b'"}) {
    CHECK_THAT(refusal(with_config(folder, line)), mentions("expected") && !mentions("quotes"));
  }
  // NOLINTNEXTLINE(bugprone-string-constructor): it is meant to pass the limit
  CHECK_THAT(refusal(with_config(folder, std::string(34'000'000, '\n'))), mentions("larger than"));
  CHECK_THAT(refusal(with_config(folder, "")), mentions("a.toml is empty"));
  CHECK_THAT(refusal("--config " + folder.path().string()), mentions("cannot read"));
}

TEST_CASE("a written config gives the same values back, and no folder") {
  const TempDir folder;
  const std::string odd = R"(/a"b\c'#ü.npy)";
  Layer values =
      resolved(
          "--data " + odd + " --labels /y --lr 0.1234567890123456789 --steps 3 " +
          "--min-lr 1e-7 --schedule step --lr-milestones 1,2 --no-shuffle --out x --freeze a*,b")
          .values;
  const std::string text = format_config(values);
  Resolved again = resolved(with_config(folder, text));
  CHECK(again.settings.data.at(0) == odd);
  CHECK(again.notices.empty());
  values.erase(find_option("out"));
  again.values.erase(find_option("config"));
  CHECK(again.values == values);
}

TEST_CASE("a written config gives back a shell's 45,000 paths, and those that are not UTF-8") {
  const TempDir folder;
  const Option* const data = find_option("data");
  std::vector<std::string> paths{"/caf\xE9/100%25.csv"};
  for (int part = 0; part < 45'000; ++part) {
    paths.push_back("/" + std::string(100, 'd') + "/" + std::to_string(part) + ".csv");
  }
  const Layer values{{data, paths}, {find_option("labels"), std::string("/\xFF.npy")}};
  CHECK((read_config(folder.write("a.toml", format_config(values))) == values));
  CHECK_THROWS_WITH(format_config({{data, std::vector(34, "/" + std::string(1'000'000, 'd'))}}),
                    mentions("cannot keep so many paths"));
}

TEST_CASE("another framework's name for an option leads to ours") {
  for (const auto& [line, advice] : std::vector<std::pair<std::string, std::string>>{
           {"--learning-rate 1", "--lr?"},
           {"--learning_rate=1", "--lr?"},
           {"--lerning-rate 1", "--lr?"},
           {"--resume a", "--out? A run resumes when"},
           {"--resume_from_checkpoint a", "--out?"},
           {"--output_dir a", "--out?"},
           {"predict a --output b", "--to?"},
           {"--num_train_epochs 1", "--epochs?"},
           {"--per_device_train_batch_size 1", "--batch-size? It counts the examples of all ranks"},
           {"--validation_split 0.1", "--val-split?"},
           {"generate a --max_new_tokens 1", "--length?"}}) {
    CHECK_THAT(refusal(line), mentions("Did you mean " + advice));
  }
  CHECK_THAT(refusal("eval a --learning-rate 1"), mentions("See --help"));
}

TEST_CASE("paths in a config file start at its folder, and names stay names") {
  const TempDir folder;
  CHECK(settings(with_config(folder, "data = 'x.npy'")).data.at(0) == folder / "x.npy");
  CHECK(settings(with_config(folder, "data = 'synthetic'")).data.at(0) == "synthetic");
  CHECK(settings(with_config(folder, "\xEF\xBB\xBFlr = 2\r\n")).lr == 2);
}

TEST_CASE("--data takes all the words of an expanded pattern, and a table brings its model") {
  const data::Paths parts{"/a,1.csv", "/[b].csv"};
  const Resolved tables =
      resolved("--data x --data /a,1.csv /[b].csv --val-data=/v.csv /w.csv --label-key -1");
  CHECK((tables.settings.data == parts && tables.settings.val_data.size() == 2));
  CHECK((tables.settings.model == "mlp" && tables.settings.label_key.at(0) == "-1"));
  CHECK(settings("--data a.csv --input-shape 1,8,8").model == "cnn");
  const TempDir folder;
  CHECK(settings(with_config(folder, format_config(tables.values))).data == parts);
  const Settings file =
      settings(with_config(folder, "data = ['a.csv', 'own://b/c']\nlabel_key = 3"));
  CHECK((file.data == data::Paths{folder / "a.csv", "own://b/c"} && file.label_key.at(0) == "3"));
  CHECK_THAT(resolved("--data x.npy --drop-columns a").notices.at(0), mentions("a CSV or TSV"));
  CHECK(resolved("--data on/other/hosts --drop-columns a").settings.drop_columns.size() == 1);
  CHECK(settings("data --seed 1 --list 2 --ranks 3 --batch-size 4 --augment flip").ranks == 3);
  CHECK(parse_line("stop a/run").run == "a/run");
  CHECK_THAT(refusal("doctor a"), mentions("belongs to no option"));
}

TEST_CASE("text stays text in the CSV of predict, and numbers stay numbers") {
  for (const std::string same : {"", "cat", "-5", "+1.5e-3", "a=b"}) CHECK(csv_cell(same) == same);
  for (const std::string text : {"=1", "-", "-1+1", "+A1", "@x", "-inf"})
    CHECK(csv_cell(text) == "'" + text);
  CHECK(csv_cell("=f(\"a\",1)") == R"-("'=f(""a"",1)")-");
  CHECK(csv_cell("a;=b") == "\"a;=b\"");
}

void own_forward(Graph& graph, const models::ClassifierOptions& options) {
  models::add_objective(graph.input("input", options.input), options.objective);
}

Resolved resolved_in(const std::vector<OwnModel>& models, const std::string& line) {
  CommandLine parsed = parse_line(line);
  parsed.program = program_of("mine", models);
  return resolve(parsed);
}

TEST_CASE("a program's own models come first, with their recipes") {
  const std::vector<OwnModel> models{
      {"net", own_forward, " --steps=7 --lr 0.5\n--optimizer sgd --batch-size 9"},
      {"plain", own_forward},
      {"words", own_forward, "", {.input = Shape{16}, .language_model = true}}};
  const Settings net = resolved_in(models, "--data a.csv").settings;
  CHECK((net.model == "net" && net.steps == 7 && net.epochs == 0 && net.batch_size == 9));
  CHECK((net.optimizer == OptimizerKind::sgd && net.lr == 0.5));
  const Settings changed = resolved_in(models, "--optimizer adamw --epochs 2").settings;
  CHECK((changed.lr == 1e-3 && changed.steps == 0 && changed.batch_size == 9));
  CHECK(resolved_in(models, "--model plain").settings.epochs == 10);
  CHECK(resolved_in(models, "--model cnn").settings.dropout == 0.4);
  const Resolved words = resolved_in(models, "--model words --data a.txt");
  CHECK((words.settings.context == 16 && words.language.vocabulary == 256));
  CHECK_THROWS_WITH(resolved_in(models, "--model wordz"), mentions("Did you mean words?"));

  // The program itself may lie beside its config file, under its model's name.
  const TempDir folder;
  folder.write("plain", "");
  CHECK(resolved_in(models, with_config(folder, "model = 'plain'")).settings.model == "plain");
  CHECK_THAT(refusal(with_config(folder, "model = 'plain'")), mentions("needs the program"));
}

TEST_CASE("a mistake in a program's own models is refused") {
  const auto [model, cause] = GENERATE(table<OwnModel, std::string>({
      {{"cnn", own_forward}, "two models are named cnn, of which one is built in"},
      {{"net", own_forward}, "two models are named net."},
      {{"a.toml", own_forward}, "cannot name a model"},
      {{"", own_forward}, "cannot name a model"},
      {{"other"}, "no function"},
      {{"other", own_forward, "--out here"}, "the recipe of other has \"--out\""},
      {{"other", own_forward, "lr 1"}, "the recipe of other has \"lr\""},
      {{"other", own_forward, "--lr fast"}, "--lr: expected a number"},
      {{"other", own_forward, "--lr"}, "found \"\""},
      {{"other", own_forward, "", {Shape{2, 3}, 5, true}}, "is [tokens], and not [2, 3]"},
  }));
  const std::vector<OwnModel> models{{"net", own_forward}, model};
  CHECK_THROWS_WITH(program_of("mine", models), mentions(cause));
}

TEST_CASE("an option without effect gets a notice, and is not saved") {
  const Resolved result = resolved("--momentum 0.5");
  REQUIRE(result.notices.size() == 1);
  CHECK_THAT(result.notices[0],
             mentions("--momentum has no effect without --optimizer sgd, muon or lars"));
  CHECK_THAT(format_config(result.values), !mentions("momentum"));
}

}  // namespace
}  // namespace lockstep::app
