#include <limits>
#include <string>
#include <vector>

#include <lockstep/core/error.hpp>
#include <lockstep/models/model_file.hpp>
#include <lockstep/models/models.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "graph/program.hpp"
#include "step/inputs.hpp"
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

TEST_CASE("the layers of signals and volumes record their operations") {
  const std::string text = layers({
      "type = 'pad', padding = [1, 2], mode = 'reflect'",
      ("type = 'Conv3d', name = 'a', out_channels = 4, kernel_size = [1, 2, 3], "
       "dilation = [1, 2, 1], padding = [0, [1, 2], 1], padding_mode = 'replicate', "
       "activation = 'LeakyReLU', negative_slope = 0.2"),
      "type = 'InstanceNorm3d', affine = true",
      ("type = 'AvgPool3d', kernel = [1, 2, 2], padding = [0, 1, 1], ceil_mode = true, "
       "count_include_pad = false"),
      "type = 'ConvTranspose3d', channels = 2, stride = 2, output_padding = [0, 1, 1], groups = 2",
      "type = 'Upsample', name = 'up', like = 'a', mode = 'trilinear', align_corners = true",
      "type = 'AdaptiveMaxPool3d', output_size = [2, 3, 4]",
      "type = 'sum', axis = [1, 2]",
      "type = 'interpolate', scale_factor = 2.5, mode = 'nearest-exact'",
      ("type = 'conv1d', channels = 6, kernel = 4, padding = 'same', padding_mode = 'zeros', "
       "activation = 'elu'"),
      "type = 'GroupNorm', num_groups = 3, eps = 0.01, affine = false",
      "type = 'conv_transpose1d', channels = 3, padding = 1",
      "type = 'DropPath', p = 0.25",
      "type = 'MaxPool1d', kernel = 3, stride = 2, ceil_mode = true",
      "type = 'adaptive_average_pool', size = 1",
      "type = 'squeeze', axis = 1",
  });
  // The data is a volume without an axis of channels.
  check_twins(
      parse(text).model({Shape{3, 6, 5}, 3}), Model([](Graph& graph) {
        Value x = nn::pad(graph.input("input", {1, 3, 6, 5}), {1, 2}, nn::PadMode::reflect);
        x = nn::conv3d("a", x,
                       {.channels = 4,
                        .kernel = {1, 2, 3},
                        .padding = {{0, 0}, {1, 2}, {1, 1}},
                        .dilation = {1, 2, 1},
                        .padding_mode = nn::PadMode::replicate});
        x = nn::instance_norm("2", nn::leaky_relu(x, 0.2F), {.affine = true});
        x = nn::average_pool(x, {1, 2, 2}, {0, {0, 1, 1}, true, false});
        x = nn::conv_transpose3d(
            "4", x, {.channels = 2, .stride = 2, .groups = 2, .output_padding = {0, 1, 1}});
        x = nn::interpolate(x, {{3, 7, 8}, {}, nn::Interpolation::linear, true});
        x = nn::sum(nn::adaptive_max_pool(x, {2, 3, 4}), {1, 2});
        x = nn::interpolate(x, {{}, 2.5, nn::Interpolation::nearest_exact});
        x = nn::elu(nn::conv1d("9", x, {6, 4, 1, nn::Padding::same()}));
        x = nn::conv_transpose1d("11", nn::group_norm("10", x, 3, {0.01F, false}), {3, 3, 1, 1});
        x = nn::max_pool(nn::stochastic_depth("12", x, 0.25F), 3, {2, 0, true});
        add_objective(nn::squeeze(nn::adaptive_average_pool(x, 1), 1), {});
      }));
}

TEST_CASE("the layers of sequences record their operations") {
  const Architecture architecture = parse(layers(
      {
          "type = 'equal', name = 'padding', value = 0",
          "type = 'cumsum', name = 'documents', axis = 0",
          "type = 'not_equal', input = 'tokens', value = 0",
          "type = 'sum', name = 'length', axis = 0",
          "type = 'embedding', input = 'tokens', width = 8",
          ("type = 'rotary_embedding', name = 'x', head_dim = 4, base = 500, interleaved = true, "
           "positions = 'documents', context = 7"),
          ("type = 'block', name = 'b', layers = [{type = 'attention', "
           "inputs = ['input', 'input', '/x'], heads = 2, scale = 0.1, dropout = 0.5, "
           "mask = '/allowed', additive_mask = '/allowed', key_padding = '/padding', "
           "documents = '/documents'}]"),
          "type = 'linear', name = 'start', input = 'allowed', units = 12",
          ("type = 'GRU', input = 'b', hidden_size = 3, num_layers = 2, bidirectional = true, "
           "bias = false, length = 'length', hidden = 'start', output = 'last'"),
      },
      "inputs = [{name = 'tokens', vocabulary = 9}, {name = 'allowed', shape = [6]}]"));
  const auto by_hand = [](float dropout) {
    return Model([dropout](Graph& graph) {
      const Value tokens = graph.input("tokens", {6}, DType::i32);
      const Value allowed = graph.input("allowed", {6});
      const Value padding = tokens == 0.F;
      const Value documents = nn::cumsum(padding, 0);
      const Value length = nn::sum(tokens != 0.F, 0);
      Value x =
          nn::rotary_embedding(nn::embedding("4", tokens, {9, 8}), {4, 500, true, documents, 7});
      const Value mask = nn::where(allowed, allowed, -std::numeric_limits<float>::infinity());
      x = nn::attention("b.0", x, x, x, {2, false, 0.1F, dropout, mask, padding, documents});
      const Value start = nn::reshape(nn::linear("start", allowed, 12), {4, 3});
      x = nn::gru("8", x, {3, 2, true, false, 0, start, {}, length}).hidden;
      add_objective(nn::flatten(nn::slice(x, 0, {2, 4})), {});
    });
  };
  check_twins(architecture.model({Shape{6}, 6}), by_hand(0.5F));
  check_twins(architecture.model({Shape{6}, 6, 0.25F}), by_hand(0.25F));
  CHECK(architecture.input_names() == std::vector<std::string>{"tokens", "allowed"});
  CHECK(architecture.takes_ids(0));
  CHECK(architecture.takes_ids(1));
  const Architecture masked =
      parse(layers({"type = 'attention', heads = 1, input = 'x', key_padding = 'pad'"},
                   "inputs = ['x', 'pad']"));
  CHECK((!masked.takes_ids(0) && masked.takes_ids(1)));
  const Architecture derived =
      parse(layers({"type = 'equal', name = 'none', input = 'seen', value = 0",
                    "type = 'expand', input = 'shift', like = 'x'",
                    "type = 'attention', heads = 1, key_padding = 'none'"},
                   "inputs = ['x', 'seen', 'shift']"));
  CHECK((!derived.takes_ids(0) && derived.takes_ids(1) && !derived.takes_ids(2)));
}

TEST_CASE("the layers of arithmetic and of axes record their operations") {
  const std::string text = layers({
      "type = 'linear', name = 'a', units = 4, activation = 'softplus'",
      "type = 'RMSNorm', name = 'b'",
      "type = 'subtract', name = 'c', inputs = ['a', 'b']",
      "type = 'divide', inputs = ['c', 'a']",
      "type = 'softmax'",
      "type = 'permute', axes = [2, 0, 1]",
      "type = 'flip', axis = 1",
      "type = 'amax', axis = 2, keepdim = true",
      "type = 'expand', shape = [4, 2, 5]",
      "type = 'select', axis = 1, index = -1",
      "type = 'unsqueeze', axis = 0",
      "type = 'log_softmax', axis = 1",
  });
  const Objective field{.loss = Loss::huber, .label_shape = Shape{4, 5}};
  check_twins(parse(text).model({Shape{2, 3, 5}, 1, {}, field}), Model([&](Graph& graph) {
                const Value a = nn::softplus(nn::linear("a", graph.input("input", {2, 3, 5}), 4));
                Value x = nn::permute(nn::softmax((a - nn::rms_norm("b", a)) / a), {2, 0, 1});
                x = nn::expand(nn::amax(nn::flip(x, 1), 2, nn::keepdim), {4, 2, 5});
                add_objective(nn::log_softmax(nn::unsqueeze(nn::select(x, 1, -1), 0), 1), field);
              }));
}

TEST_CASE("the data's inputs meet the file's by name, or else by position") {
  const std::string text =
      layers({"type = 'linear', name = 'fc', units = 2", "type = 'add', inputs = ['fc', 'b']"},
             "inputs = ['a', 'b']");
  const auto fed = [](const std::vector<Input>& inputs) {
    return Task{.classes = 2, .inputs = inputs};
  };
  for (const Task& task : {fed({{"a", {5}}, {"b", {2}}}), fed({{"b", {2}}, {"a", {5}}}),
                           fed({{"u", {5}}, {"v", {2}}})}) {
    const Program program = record(parse(text).model(task));
    CHECK(program.inputs[0].name == task.inputs[0].name);
    CHECK(program.types[program.variables[0].value].shape == Shape{2, 5});
  }
  check_refused(text, 4, "the same names, or the same order", fed({{"b", {2}}, {"c", {5}}}));
  check_refused(text, 4, "takes 2 inputs, and the data has 1", fed({{"a", {5}}}));
  check_refused(text, 4, "the shape of the input \"b\" is not known", {Shape{5}, 2});
  const Task two = fed({{"u", {5}}, {"v", {2}}});
  check_refused(layers({head}), 1, "inputs = [\"u\", \"v\"]", two);
  check_refused("family = 'mlp'", 0, "mlp takes one input", two);
  check_refused(layers({head}, "inputs = ['a', 'b']"), 3, "nothing uses the input \"b\"");
  check_refused(layers({head}, "inputs = ['a', 'a']"), 3, "is called \"a\" too");
  check_refused(layers({head}, "inputs = [{shape = [2]}]"), 3, "\"name\" is missing");
  check_refused(layers({head}, "inputs = ['a']\nvocabulary = 3"), 4, "its own vocabulary");
  check_refused(layers({head}, "[[input]]\nname = 'u'\nshape = [4]"), 3,
                "takes [4], and an example of the data is [5]", fed({{"u", {5}}}));
}

TEST_CASE("an input loses or gains an axis of size 1 to fit the file") {
  const auto taken = [](const std::string& first, const Shape& data, const std::string& top = "") {
    const Program program = record(parse(layers({first, flat, head}, top)).model({data, 2}));
    return program.types[program.inputs[0].value].shape;
  };
  CHECK(taken("type = 'relu'", {1, 3, 8}) == Shape{1, 3, 8});
  CHECK(taken("type = 'relu'", {1, 3, 8}, "input = [3, 8]") == Shape{3, 8});
  CHECK(taken("type = 'conv1d', channels = 2", {1, 3, 8}) == Shape{3, 8});
  CHECK(taken("type = 'conv1d', channels = 2", {8}) == Shape{1, 8});
  CHECK(taken("type = 'gru', units = 2", {1, 3, 8}) == Shape{3, 8});
  check_refused(layers({"type = 'gru', units = 2"}), 1, "expected [steps, width]", {Shape{8}, 2});
}

TEST_CASE("ids may come as floats, and each batch is checked") {
  const Program program =
      record(parse(layers({"type = 'embedding', width = 2", flat, head}, "vocabulary = 5"))
                 .model({.classes = 2, .inputs = {{"input", {2}}}}));
  const auto check = [&](float id) {
    const std::vector<float> ids{0, id};
    const std::int32_t label = 0;
    const std::vector<std::int64_t> example{7};
    check_batch(program, {{{DType::f32, {1, 2}, ids.data()}, {DType::i32, {1}, &label}}, example});
  };
  CHECK_NOTHROW(check(4));
  CHECK_THROWS_WITH(check(5), mentions("example 7 has 5 in \"input\", and the model takes 0 to 4"));
  CHECK_THROWS_WITH(check(0.5F),
                    mentions("has 0.5 in \"input\", and the model takes whole numbers"));
  CHECK_THROWS_WITH(check(std::numeric_limits<float>::quiet_NaN()), mentions("has nan"));
}

TEST_CASE("the last layer may give a field") {
  const Task task{Shape{2, 4, 4}, 2, {}, {.loss = Loss::mae, .label_shape = Shape{2, 4, 4}}};
  CHECK(parameters(parse(layers({flat, head, "type = 'sigmoid'"})).model(task)) == 33 * 32);
  check_refused(layers({flat, head, "type = 'reshape', shape = [4, 4, 2]"}), 3,
                "[4, 4, 2], and the labels are [2, 4, 4]", task);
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
  check_refused("[[layer]]\ntype = 'capsule'", 2, "one of: relu, ");
  check_refused(layers({flat, head, "type = 'Softmax'"}), 3, "Leave the last softmax out");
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
  const std::string conv = "type = 'conv2d', channels = 1, ";
  check_refused(layers({conv + "padding = 'full'"}), 1, "valid, same");
  check_refused(layers({conv + "kernel = [1, 1, 1, 1]"}), 1, "a list of 1 to 3");
  check_refused(layers({conv + "kernel = [1, 1, 1]"}), 1, "is given [1, 8, 8]");
  check_refused(layers({conv + "padding = [[1, 2, 3], 1]"}), 1, "a list of 1 to 2");
  check_refused(layers({conv + "output_padding = 1"}), 1, "unknown key");
  check_refused(layers({"type = 'interpolate'"}), 1, "\"size\" or \"scale_factor\" or \"like\"");
  check_refused(layers({"type = 'interpolate', size = 2, like = 'input'"}), 1, "not both");
  check_refused(layers({"type = 'lstm', units = 2, batch_first = true"}), 1, "leave it out");
  check_refused(layers({"type = 'gru', units = 2, cell = 'input'"}), 1, "unknown key");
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
                "For the one outside the block, write \"/fc\"");
  check_refused(layers({fc, "type = 'flatten', input = 'input'", head}), 1, "nothing uses");
  check_refused(layers({fc, "type = 'add'"}), 2, "add takes 2 to");
  check_refused(layers({fc, "type = 'relu', inputs = ['fc', 'input']"}), 2, "relu takes 1 input");
  check_refused(layers({flat, "type = 'linear', units = 3, tied_to = '0'"}), 2, "cannot share");
  check_refused(layers({"type = 'embedding', width = 3"}), 1, "takes tokens");
  check_refused(layers({"type = 'attention', heads = 1, causal = false"}, language), 1, "causal");
  check_refused(layers({"type = 'lstm', units = 1, bidirectional = true"}, language), 1, "ahead");
  check_refused(layers({"type = 'attention', heads = 1, mask = 'm'"}), 1, "no earlier layer");
  check_refused(layers({"type = 'attention', heads = 1, inputs = ['input', 'input']"}), 1,
                "three inputs");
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
