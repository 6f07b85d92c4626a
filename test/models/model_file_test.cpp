#include <string>
#include <vector>

#include <lockstep/core/error.hpp>
#include <lockstep/models/model_file.hpp>
#include <lockstep/models/models.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "graph/program.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::models {
namespace {

using test::mentions;

Task images() {
  return {Shape{1, 8, 8}, 10};
}

Architecture parse(const std::string& text) {
  const test::TempDir folder;
  return Architecture::read(folder.write("net.toml", text));
}

Architecture example(const std::string& name) {
  return Architecture::read(std::filesystem::path(EXAMPLES) / name);
}

/// A file with one layer on each line, from the first on.
std::string layers(const std::vector<std::string>& tables, const std::string& top = "") {
  std::string text = "layer = [";
  for (const std::string& table : tables) text += "{" + table + "},\n";
  return text + "]\n" + top;
}

Program record(const Model& model) {
  return build_program(model, Mode::training);
}

/// The inputs, variables and operations of a training step.
std::vector<std::string> lines(const Model& model) {
  return describe(record(model));
}

std::int64_t parameters(const Model& model) {
  const Program program = record(model);
  std::int64_t count = 0;
  for (const Variable& variable : program.variables) {
    if (variable.kind != Variable::Kind::parameter) continue;
    count += program.types[variable.value].shape.elements();
  }
  return count;
}

std::vector<float> first_values(const Variable& variable) {
  std::vector<float> values(4);
  if (variable.options.init) variable.options.init(values, Random(1, Purpose::named("test")));
  return values;
}

void check_twins(const Model& ours, const Model& theirs) {
  const Program left = record(ours);
  const Program right = record(theirs);
  REQUIRE(describe(left) == describe(right));
  for (std::size_t index = 0; index < left.variables.size(); ++index) {
    const Variable& variable = left.variables[index];
    INFO(variable.name);
    CHECK(variable.options.class_axis == right.variables[index].options.class_axis);
    CHECK_THAT(first_values(variable),
               Catch::Matchers::Approx(first_values(right.variables[index])));
  }
}

void check_refused(const std::string& text, int line, const std::string& cause,
                   const Task& task = images()) {
  std::string message = "no error";
  try {
    record(parse(text).model(task));
  } catch (const InputError& error) {
    message = error.what();
  }
  INFO(text.substr(0, 400));
  if (line > 0) CHECK_THAT(message, mentions("net.toml, line " + std::to_string(line) + ": "));
  CHECK_THAT(message, mentions(cause));
}

constexpr const char* flat = "type = 'flatten'";
constexpr const char* head = "type = 'linear', units = 'classes'";
constexpr const char* language = "language_model = true\ncontext = 8\n";

}  // namespace

TEST_CASE("the built-in models have their published sizes") {
  const std::vector<std::pair<std::string, std::int64_t>> counts{
      {"mlp", 247'766},         {"cnn", 3'274'634},       {"resnet20", 272'186},
      {"resnet18", 11'689'512}, {"resnet50", 25'557'032}, {"gpt-nano", 834'304},
      {"gpt2", 124'439'808}};
  for (const auto& [name, count] : counts) {
    const Architecture architecture = Architecture::built_in(name).value();
    CHECK(architecture.family() == name);
    CHECK(architecture.is_language_model() == name.starts_with("gpt"));
    CHECK(architecture.text().empty());
    CHECK(parameters(architecture.model({})) == count);
  }
  CHECK_FALSE(Architecture::built_in("resnet"));
}

TEST_CASE("a built-in model takes its sizes from the task") {
  const Objective smoothed{.label_smoothing = 0.1F};
  check_twins(
      Architecture::built_in("resnet18").value().model({Shape{1, 32, 32}, 7, 0.2F, smoothed}),
      resnet(resnet18_size(), {{1, 32, 32}, 7, 0.2F, smoothed}));
  const Architecture nano = Architecture::built_in("gpt-nano").value();
  CHECK(nano.standard_input() == Shape{64});
  check_twins(nano.model({Shape{16}, 1000, 0.2F, smoothed}),
              gpt({.vocabulary = 1000}, {16, 0.2F, 0.1F}));
  CHECK_THROWS_WITH(nano.model({Shape{65}}), mentions("at most 64 tokens, and an example is [65]"));
  CHECK_THROWS_WITH(nano.model({.objective = {Loss::mse}}), mentions("cross-entropy"));
}

TEST_CASE("a file resizes a family") {
  check_twins(parse("family = 'mlp'\nhidden = [7]").model({}), mlp({{7}}, {}));
  check_twins(parse("family = 'cnn'\nchannels = [4]\nunits = 9\nclasses = 3").model({}),
              cnn({{4}, 9}, {.classes = 3}));
  check_twins(parse("family = 'resnet20'\ndepths = [1, 2]\nwidths = [4, 8]\nbottleneck = true\n"
                    "stem = 'imagenet'\ninput = [3, 32, 32]")
                  .model({}),
              resnet({{1, 2}, {4, 8}, true, true}, {.input = {3, 32, 32}}));
  const Architecture wider = example("wider_gpt.toml");
  CHECK(wider.family() == "gpt-nano");
  CHECK(wider.standard_input() == Shape{256});
  check_twins(wider.model({.classes = 65}), gpt({65, 256, 384, 6, 6}));
  // A vocabulary may be padded.
  check_twins(parse("family = 'gpt-nano'\nvocabulary = 320").model({.classes = 256}),
              gpt({.vocabulary = 320}));
}

TEST_CASE("a size that a file states must agree with the data") {
  check_refused("family = 'mlp'\ninput = [3, 8, 8]", 2,
                "takes [3, 8, 8], and an example of the data is [1, 8, 8]");
  check_refused("family = 'mlp'\nclasses = 3", 2, "3 classes, and the data 10");
  check_refused("family = 'gpt2'\nvocabulary = 100", 2, "and the data 256", {.classes = 256});
  check_refused("family = 'gpt2'\ncontext = 8", 2, "at most 8 tokens", {Shape{9}});
  check_refused(layers({flat, head}, "classes = 3"), 4, "3 classes, and the data 10");
  check_refused(layers({flat, head}), 1, "shape of an example is not known", {});
  check_refused(layers({flat, head}), 2, "number of classes is not known", {Shape{4}});
}

TEST_CASE("the examples are the twins of built-in models") {
  const Architecture residual = example("resnet.toml");
  CHECK(residual.family().empty());
  CHECK_FALSE(residual.standard_input());
  check_twins(residual.model(images()), resnet({{2, 3}, {16, 32}}, {{1, 8, 8}}));

  const Architecture nano = example("gpt.toml");
  CHECK(nano.is_language_model());
  check_twins(nano.model({}), gpt());
  check_twins(nano.model({Shape{16}, 65}), gpt({.vocabulary = 65}, {16}));

  CHECK(parameters(example("plain.toml").model(images())) == 160 + 257 * 64 + 65 * 10);
}

TEST_CASE("each type of layer records its operation") {
  const std::string pictures = layers({
      "type = 'conv2d', channels = 4, kernel = 5, padding = 'same', activation = 'silu'",
      "type = 'conv2d', channels = 6, stride = 2, padding = 2, groups = 2, bias = false",
      "type = 'batch_norm', name = 'bn', epsilon = 0.01, momentum = 0.5",
      "type = 'max_pool', name = 'max', kernel = 3, stride = 1, padding = 1",
      "type = 'sigmoid', name = 'gate', input = 'bn'",
      "type = 'multiply', name = 'gated', inputs = ['max', 'gate']",
      "type = 'concatenate', inputs = ['gated', 'bn']",
      "type = 'average_pool', kernel = 2",
      "type = 'global_pool'",
      "type = 'dropout', name = 'drop', probability = 0.3",
      head,
  });
  const auto by_hand = [](float dropout) {
    return Model([dropout](Graph& graph) {
      Value x = nn::silu(nn::conv2d("0", graph.input("input", {1, 8, 8}), {4, 5, 1, 2}));
      const Value bn =
          nn::batch_norm("bn", nn::conv2d("1", x, {6, 3, 2, 2, 2, false}), {0.01F, 0.5F});
      x = nn::max_pool(bn, 3, {1, 1});
      x = nn::concatenate({nn::multiply(x, nn::sigmoid(bn)), bn}, 0);
      x = nn::dropout("drop", nn::global_pool(nn::average_pool(x, 2)), dropout);
      add_objective(nn::linear("10", x, 10, {.head = true}), {});
    });
  };
  check_twins(parse(pictures).model(images()), by_hand(0.3F));
  check_twins(parse(pictures).model({Shape{1, 8, 8}, 10, 0.1F}), by_hand(0.1F));

  const std::string texts = layers(
      {
          "type = 'embedding', width = 12",
          "type = 'add_positions', activation = 'gelu'",
          "type = 'attention', name = 'a', heads = 2",
          "type = 'transpose', name = 't', axes = [0, 1]",
          "type = 'matmul', inputs = ['a', 't']",
          "type = 'scale', factor = 0.5, activation = 'tanh'",
          "type = 'slice', axis = 1, start = 1, end = 5",
          "type = 'reshape', shape = [-1, 3]",
          "type = 'linear', name = 'fc', units = 3",
          "type = 'linear', units = 3, tied_to = 'fc'",
          "type = 'layer_norm', epsilon = 0.001",
          "type = 'mean', axis = 0",
      },
      "vocabulary = 50");
  const Objective regression{Loss::mse};
  check_twins(parse(texts).model({Shape{6}, 3, {}, regression}), Model([&](Graph& graph) {
                Value x = nn::embedding("0", graph.input("input", {6}, DType::i32), {50, 12});
                x = nn::attention(nn::gelu(nn::add_positions("1", x, 6)), 2, false);
                x = nn::tanh(nn::scale(nn::matmul(x, nn::transpose(x, 0, 1)), 0.5F));
                x = nn::reshape(nn::slice(x, 1, {1, 5}), {8, 3});
                x = nn::layer_norm("10", nn::linear("fc", nn::linear("fc", x, 3), 3), 0.001F);
                add_objective(nn::mean(x, 0), regression);
              }));
}

TEST_CASE("blocks nest, and later layers can name what is in them") {
  const std::string inner = "{type = 'linear', name = 'fc', units = 64, bias = false}";
  const Program program = record(
      parse(layers({flat,
                    "type = 'block', name = 'a', repeat = 2, layer = [{type = 'block', name = "
                    "'b', layer = [" +
                        inner + "]}]",
                    "type = 'add', inputs = ['a', 'a.0', 'a.1.b.fc']", head}))
          .model(images()));
  std::vector<std::string> names;
  for (const Variable& variable : program.variables) names.push_back(variable.name);
  CHECK(names ==
        std::vector<std::string>{"a.0.b.fc.weight", "a.1.b.fc.weight", "3.weight", "3.bias"});
}

TEST_CASE("a file as people type it gives the clean file's model") {
  const std::string typed =
      "\xEF\xBB\xBFNum-Classes = 10\r\n"
      "[[Layers]]\r\nType = \"nn.Conv2d\"\r\nout_channels = 4\r\nKERNEL-SIZE = 3\r\n"
      "[[Layers]]\r\ntype = \"BatchNorm2d\"\r\neps = 1e-3\r\nactivation = \"ReLU\"\r\n"
      "[[Layers]]\r\ntype = \"MaxPool2d\"\r\nkernel_size = 2\r\n"
      "[[Layers]]\r\ntype = \"Global-Pool\"\r\n"
      "[[Layers]]\r\ntype = \"Linear\"\r\nout_features = \"Classes\"\r\n";
  const std::string clean = layers({"type = 'conv2d', channels = 4",
                                    "type = 'batch_norm', epsilon = 0.001, activation = 'relu'",
                                    "type = 'max_pool', kernel = 2", "type = 'global_pool'", head});
  CHECK(lines(parse(typed).model(images())) == lines(parse(clean).model(images())));
  CHECK(parse(typed).text() == typed.substr(3));
  CHECK(parse("Family = 'GPT_Nano'").family() == "gpt-nano");
}

TEST_CASE("a wrong word or value is refused with its line") {
  check_refused("[[layer]]\ntype = 'linear'\nunit = 3", 3, "Did you mean units?");
  check_refused("[[layer]]\ntype = 'conv2'", 2, "Did you mean conv2d?");
  check_refused("[[layer]]\ntype = 'lstm'", 2, "one of: relu, ");
  check_refused("[[layer]]\ntype = 'Softmax'", 2, "The loss applies it");
  check_refused("[[layer]]\ntype = 'linear'\nin_features = 3", 3, "follows from the layer before");
  check_refused("[[layer]]\ntype = 'relu'\nclasses = 3", 3, "at the top of the file");
  check_refused("\n[[layer]]\ntype = 'linear'", 2, "\"units\" is missing");
  check_refused("\n[[layer]]\nunits = 3", 2, "has no type");
  check_refused("[layer]\ntype = 'relu'", 1, "two brackets");
  check_refused("[[layer]]\ntype = relu", 2, "A model file is TOML");
  check_refused("", 1, "describes no model");
  check_refused("family = 'gpt2'\n[[layer]]\ntype = 'relu'", 2, "not both");
  check_refused("famly = 'mlp'", 1, "Did you mean family?");
  check_refused("family = 'resnet2'", 1, "Did you mean resnet20?");
  check_refused("family = 'gpt2'\nheds = 2", 2, "Did you mean heads?");
  check_refused("family = 'gpt2'\nheads = 5", 2, "5 heads do not divide a width of 768");
  check_refused("family = 'resnet20'\ndepths = [2]", 2, "1 depths and 3 widths");
  check_refused("family = 'resnet20'\nbottleneck = 1", 2, "true or false");
  check_refused("family = 'mlp'\nhidden = 3", 2, "a list of");
  for (const std::string units : {"0", "-3", "9000000000", "2.5", "[3]", "true", "2020-01-01"}) {
    check_refused("[[layer]]\ntype = 'linear'\nunits = " + units, 3, "a whole number from 1 to");
  }
  check_refused(layers({"type = 'linear', units = '3'"}), 1, "a number or \"classes\"");
  check_refused(layers({"type = 'dropout', p = nan"}), 1, "a number from 0 to 1");
  check_refused(layers({"type = 'dropout', p = 0, probability = 0"}), 1, "the same key");
  check_refused(layers({"type = 'relu', activation = 'linear'"}), 1, "unknown activation");
  check_refused(layers({"type = 'reshape', shape = [-1, -1]"}), 1, "at most one -1");
  check_refused(layers({"type = 'conv2d', channels = 1, kernel = 2, padding = 'same'"}), 1, "odd");
  CHECK_THROWS_WITH(example("absent.toml"), mentions("absent.toml: No such file"));
}

TEST_CASE("layers that are wired wrongly are refused") {
  const std::string fc = "type = 'linear', name = 'fc', units = 64";
  check_refused(layers({flat, fc, fc, head}), 3, "on line 2 is called \"fc\" too");
  check_refused(layers({flat, "type = 'relu', name = '0'"}), 2, "is called \"0\" too");
  check_refused(layers({"type = 'relu', name = 'input'"}), 1, "cannot be called");
  check_refused(layers({"type = 'relu', name = 'a b'"}), 1, "cannot be called");
  check_refused(layers({"type = 'relu', input = 'fc'", fc}), 1, "no earlier layer is called");
  check_refused(layers({fc, "type = 'relu', input = 'FC'"}), 2, "such as \"fc\"");
  check_refused(layers({fc, "type = 'block', layer = [{type = 'relu', input = 'fc'}]"}), 2,
                "no earlier layer of this block");
  check_refused(layers({fc, "type = 'flatten', input = 'input'", head}), 1, "nothing uses");
  check_refused(layers({fc, "type = 'add'"}), 2, "add takes 2 to");
  check_refused(layers({fc, "type = 'relu', inputs = ['fc', 'input']"}), 2, "relu takes 1 input");
  check_refused(layers({flat, "type = 'linear', units = 3, tied_to = '0'"}), 2, "cannot share");
  check_refused(layers({"type = 'embedding', width = 3"}), 1, "takes tokens");
  check_refused(layers({"type = 'attention', heads = 1, causal = false"}, language), 1, "causal");
  check_refused(layers({flat, head}), 0, "no dropout layer", {Shape{4}, 2, 0.5F});
}

TEST_CASE("shapes that do not fit are both named") {
  const std::string conv = "type = 'conv2d', name = 'conv', channels = 4";
  check_refused(layers({conv, "type = 'add', inputs = ['conv', 'input']"}), 2,
                "[4, 6, 6] from \"conv\" and [1, 8, 8] from \"input\"");
  check_refused(layers({flat, "type = 'reshape', shape = [-1, 7]"}), 2, "[64] and [9, 7]");
  check_refused(layers({flat, "type = 'linear', units = 9"}), 2, "[9], and the loss needs [10]");
  check_refused(layers({conv, head}), 2, "[4, 6, 10], and the loss needs [10]");
  check_refused(layers({"type = 'embedding', width = 3"}, language), 1,
                "[8, 3], and the loss needs [8, 256]", {});
  check_refused(layers({flat, "type = 'linear', units = 2"}), 2, "[2], and the loss needs [1]",
                {Shape{4}, 1, {}, {Loss::mse}});
  check_refused(layers({flat, head, "type = 'sigmoid'"}), 3, "takes logits",
                {Shape{4}, 1, {}, {Loss::bce}});
  check_refused("\nfamily = 'cnn'\nchannels = [1, 1, 1, 1]", 2,
                "does not fit an image of [1, 1, 1]");
}

TEST_CASE("a file past a limit is refused") {
  const std::string relus = "type = 'block', repeat = 2000, layer = [{type = 'relu'}]";
  CHECK_NOTHROW(parse(layers({relus})));
  check_refused(layers({relus, flat}), 2, "more than 2000 layers");
  check_refused(layers({"type = 'block', repeat = 2000, layer = [{" + relus + "}]"}), 1,
                "more than 2000 layers");
  check_refused("family = 'gpt2'\nlayers = 257", 2, "from 1 to 256");
  check_refused("family = 'resnet20'\ndepths = [99, 99, 99]", 2, "the limit is 256");
  check_refused("family = 'mlp'\ninput = [1000000, 1000000, 1000000]", 2, "not a possible shape");
  check_refused(layers({"type = 'conv2d', channels = 1000000"}), 1, "values an example",
                {Shape{1, 100, 100}});
  check_refused(std::string(70'000, '#'), 0, "larger than 64 KiB");
  std::string dotted = "a";
  for (int part = 0; part < 30'000; ++part) dotted += ".a";
  check_refused(dotted + " = 1", 1, "nested more than 16");
  check_refused("a = " + std::string(20, '[') + std::string(20, ']'), 1, "nested more than 16");
}

}  // namespace lockstep::models
