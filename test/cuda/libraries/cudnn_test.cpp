// The real cuDNN, without a GPU: it checks descriptors, ranks engines and makes plans for a device
// that is only described. A real card may rank the engines otherwise.
#include <algorithm>
#include <array>
#include <cstdint>
#include <iostream>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <fmt/core.h>

#include <lockstep/models/model_file.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "cuda/libraries/conv.hpp"
#include "cuda/libraries/weight_gradient.hpp"
#include "device/conv_cases.hpp"
#include "graph/builtin.hpp"
#include "graph/plan.hpp"
#include "support/catch.hpp"

namespace lockstep::cuda {
namespace {

#if CUDNN_VERSION >= 90800
/// An H100 SXM. cuDNN refuses a description that lacks any of these keys.
constexpr std::string_view h100 = R"({
  "deviceName": "H100", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,

  "multiProcessorCount": 132, "smClockRateKHz": 1980000,
  "maxCtasPerSM": 32, "maxThreadsPerSM": 2048, "maxRegistersPerSM": 65536,

  "totalGlobalMem": 85028372480, "memClockRateKHz": 2619000, "l2CacheSize": 52428800,

  "warpSize": 32, "maxThreadsPerBlock": 1024, "regsPerBlock": 65536,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024
})";

ConvPlan plan_for_h100(const ConvProblem& problem) {
  static const Descriptor gpu = [] {
    Descriptor described(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    check(cudnnBackendSetAttribute(described.get(), CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                   CUDNN_TYPE_CHAR, std::ssize(h100), h100.data()),
          "take a GPU's description");
    check(described.finalize(), "read a GPU's description");
    return described;
  }();
  return {problem, [](Descriptor& descriptor) {
            if (descriptor.type() == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
              descriptor.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, gpu);
            if (descriptor.type() == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
              descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, gpu);
          }};
}
#else
ConvPlan plan_for_h100(const ConvProblem& /*problem*/) {
  test::skip("cuDNN plans without a GPU only from version 9.8 on");
}
#endif

using Problems = std::vector<ConvProblem>;

Precision each_precision() {
  return GENERATE(Precision::fp32, Precision::tf32, Precision::bf16);
}

std::string_view name_of(Precision precision) {
  return std::array{"fp32", "tf32", "bf16"}.at(static_cast<std::size_t>(precision));
}

std::string describe(const ConvProblem& problem) {
  const Convolution& of = problem.convolution;
  return fmt::format("{}{} in {}: x {}, w {}, y {}",
                     std::array{"y", "dx", "dw"}.at(static_cast<std::size_t>(problem.pass)),
                     problem.accumulates ? " with beta = 1" : "", name_of(problem.precision),
                     to_string(Shape(of.x)), to_string(Shape(of.w)), to_string(Shape(of.y)));
}

/// What a training step asks of cuDNN.
Problems problems_of(const Model& model, Precision precision, std::int64_t batch) {
  const Program program =
      build_program(model, Mode::training, {.autocast = precision == Precision::bf16});
  Problems problems;
  for (const Node& node : program.nodes) {
    const auto add = [&](const auto& spec) {
      if (spec) problems.push_back(problem_of(*spec, operands_of(program, node, batch), precision));
    };
    add(spec_of<kernels::Conv>(*node.operation));
    add(spec_of<kernels::ConvBackwardData>(*node.operation));
    add(spec_of<kernels::ConvBackwardWeights>(*node.operation));
  }
  return problems;
}

Model built_in(std::string_view name) {
  return models::Architecture::built_in(name).value().model({});
}

using Layer = Value (*)(std::string_view, Value, const nn::ConvOptions&);

/// One layer, after a parameter that makes it need all three passes.
Model model_of(Layer layer, const Shape& input, const nn::ConvOptions& options) {
  return Model([=](Graph& graph) {
    const Value x = graph.input("x", input) * graph.parameter("scale", {});
    graph.minimize(nn::tally(layer("layer", x, options)));
  });
}

Problems problems_of(const std::vector<test::ConvCase>& cases, Precision precision,
                     bool with_addend = false) {
  const DType dtype = precision == Precision::bf16 ? DType::bf16 : DType::f32;
  Problems problems;
  for (const auto& [shape, out, window, groups] : cases) {
    const TensorType x{dtype, shape, Layout::image};
    const TensorType y{dtype, test::reference::slide(window, shape, out), Layout::image};
    const TensorType w{DType::f32, test::reference::filters(window, out, shape[1] / groups)};
    problems.push_back(problem_of(kernels::Conv{window, groups}, {{x, w}, {y}}, precision));
    problems.push_back(problem_of(kernels::ConvBackwardData{window, groups, with_addend},
                                  {{y, w, x}, {x}}, precision));
    problems.push_back(
        problem_of(kernels::ConvBackwardWeights{window, groups}, {{x, y}, {w}}, precision));
  }
  return problems;
}

void check_plan(const ConvProblem& problem) {
  INFO(describe(problem));
  const ConvPlan plan = plan_for_h100(problem);
  std::set notes = plan.engine().notes;
  notes.erase(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP);
  if (problem.precision != Precision::fp32) notes.erase(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  // Any other note is of atomics, or of rounding beyond the precision's.
  CHECK(notes.empty());
  const Convolution& of = problem.convolution;
  const std::size_t images = pixels(of.dtype, of.x).bytes() + pixels(of.dtype, of.y).bytes();
  CHECK(plan.workspace_bytes() <= std::max(std::size_t{1} << 30U, 2 * images));
}

void check_plans(const Problems& problems) {
  REQUIRE(problems.size() >= 3);
  for (ConvProblem problem : problems) {
    check_plan(problem);
    problem.accumulates = !problem.accumulates;
    if (problem.pass == ConvPass::dx) check_plan(problem);
  }
}

constexpr std::int64_t own_split_k = -1;

/// The engine that runs a pass. Our split-K kernel counts as one.
Engine engine_of(const ConvProblem& problem) {
  const Engine engine = plan_for_h100(problem).engine();
  return uses_own_split_k(problem, engine) ? Engine{own_split_k} : engine;
}

/// The pass, whether it has beta = 1, and the engine's index. That leaves the engine's knobs out.
using Code = std::tuple<ConvPass, bool, std::int64_t>;

Code code_of(const ConvProblem& problem) {
  return {problem.pass, problem.accumulates, engine_of(problem).index};
}

ConvProblem weight_gradient_of(const test::ConvCase& conv, Precision precision) {
  return problems_of({conv}, precision).back();
}

}  // namespace

TEST_CASE("Each convolution of the built-in models gets a deterministic plan", "[cudnn]") {
  const Precision precision = each_precision();
  const std::int64_t batch = GENERATE(1, 37, 256);
  for (const std::string_view name : {"cnn", "resnet20", "resnet18", "resnet50"}) {
    CAPTURE(name);
    check_plans(problems_of(built_in(name), precision, batch));
  }
}

TEST_CASE("Each kind of convolution in other models gets a deterministic plan", "[cudnn]") {
  const Precision precision = each_precision();
  const std::int64_t batch = GENERATE(1, 16);
  const auto with = [&](Layer layer, const Shape& input, const nn::ConvOptions& options) {
    check_plans(problems_of(model_of(layer, input, options), precision, batch));
  };
  // Depthwise, as in MobileNet, EfficientNet and ConvNeXt.
  with(nn::conv2d, {96, 112, 112}, {.channels = 96, .stride = 2, .padding = 1, .groups = 96});
  with(nn::conv2d, {240, 28, 28}, {.channels = 240, .kernel = 5, .padding = 2, .groups = 240});
  with(nn::conv2d, {384, 14, 14}, {.channels = 384, .kernel = 7, .padding = 3, .groups = 384});
  with(nn::conv2d, {19, 30, 30}, {.channels = 38, .groups = 19});
  // Grouped, as in ResNeXt and ShuffleNet.
  with(nn::conv2d, {256, 56, 56}, {.channels = 256, .stride = 2, .padding = 1, .groups = 32});
  with(nn::conv2d, {240, 28, 28}, {.channels = 60, .kernel = 1, .groups = 3});
  // Dilated, as in DeepLab.
  with(nn::conv2d, {2048, 33, 33}, {.channels = 256, .padding = 12, .dilation = 12});
  with(nn::conv2d, {64, 65, 65}, {.channels = 21, .stride = 2, .padding = 2, .dilation = 2});
  // A vision transformer's patches, Inception's rows, and squeeze-and-excitation.
  with(nn::conv2d, {3, 224, 224}, {.channels = 768, .kernel = 16, .stride = 16});
  with(nn::conv2d, {128, 17, 17}, {.channels = 192, .kernel = {1, 7}, .padding = {0, 3}});
  with(nn::conv2d, {240, 1, 1}, {.channels = 10, .kernel = 1});
  // Signals, as in wav2vec 2.0, Whisper, WaveNet and Conformer.
  with(nn::conv1d, {1, 16000}, {.channels = 512, .kernel = 10, .stride = 5});
  with(nn::conv1d, {768, 200}, {.channels = 768, .kernel = 128, .padding = 64, .groups = 16});
  with(nn::conv1d, {80, 3000}, {.channels = 384, .padding = 1});
  with(nn::conv1d, {64, 4096}, {.channels = 128, .kernel = 2, .dilation = 512});
  with(nn::conv1d, {256, 500}, {.channels = 256, .kernel = 31, .padding = 15, .groups = 256});
  // Volumes and videos.
  with(nn::conv3d, {1, 64, 64, 64}, {.channels = 32, .padding = 1});
  with(nn::conv3d, {32, 32, 32, 32}, {.channels = 64, .stride = 2, .padding = 1});
  with(nn::conv3d, {32, 16, 16, 16}, {.channels = 32, .padding = 2, .dilation = 2});
  with(nn::conv3d, {54, 16, 28, 28}, {.channels = 54, .padding = 1, .groups = 54});
  with(nn::conv3d, {3, 16, 112, 112},
       {.channels = 64, .kernel = {3, 7, 7}, .stride = {1, 2, 2}, .padding = {1, 3, 3}});
  // Transposed, as in U-Nets, DCGAN and vocoders.
  with(nn::conv_transpose2d, {256, 32, 32}, {.channels = 128, .kernel = 2, .stride = 2});
  with(nn::conv_transpose2d, {100, 1, 1}, {.channels = 512, .kernel = 4});
  with(nn::conv_transpose2d, {64, 32, 32}, {.channels = 3, .kernel = 4, .stride = 2, .padding = 1});
  with(nn::conv_transpose2d, {64, 14, 14},
       {.channels = 32, .stride = 2, .padding = 1, .groups = 4, .output_padding = 1});
  with(nn::conv_transpose1d, {512, 100},
       {.channels = 256, .kernel = 16, .stride = 8, .padding = 4});
  with(nn::conv_transpose3d, {64, 16, 16, 16}, {.channels = 32, .kernel = 2, .stride = 2});
}

TEST_CASE("Each convolution of the conformance suite gets a deterministic plan", "[cudnn]") {
  const Precision precision = each_precision();
  check_plans(problems_of(test::convolutions(), precision));
  check_plans(problems_of(test::large_convolutions(), precision));
}

TEST_CASE("In fp32, the small models' weight gradients fill a GPU with threads", "[cudnn]") {
  int passes = 0;
  for (const std::string_view name : {"cnn", "resnet20"}) {
    for (const ConvProblem& problem : problems_of(built_in(name), Precision::fp32, 256)) {
      if (problem.pass != ConvPass::dw) continue;
      ++passes;
      INFO(describe(problem));
      CHECK(engine_of(problem).index == own_split_k);
      // Each multiprocessor should get 2 warps.
      const SplitK split(problem.convolution);
      CHECK(split.slices * split.weights() / split.thread_sums() >= 132 * 2 * 32);
    }
  }
  CHECK(passes == 2 + 21);
}

TEST_CASE("Our split-K kernel replaces the engines that would leave a GPU idle", "[cudnn]") {
  using kernels::Window;
  const auto is_ours = [](const test::ConvCase& conv, Precision precision) {
    return engine_of(weight_gradient_of(conv, precision)).index == own_split_k;
  };
  CHECK(is_ours({{256, 256, 14, 14}, 1024, Window{1, 1, 0}}, Precision::fp32));
  CHECK_FALSE(is_ours({{256, 512, 7, 7}, 512, Window{3, 1, 1}}, Precision::fp32));

  const ConvProblem depthwise =
      weight_gradient_of({{16, 96, 112, 112}, 96, Window{3, 2, 1}, 96}, Precision::fp32);
  CHECK(engine_of(depthwise).splits_sums());

  // It replaces engine 0, however many weights there are.
  const kernels::ConvWindow cube(std::vector<kernels::ConvAxis>(3, {3, 1, 1}));
  CHECK(is_ours({{4, 128, 176, 176, 176}, 128, cube}, Precision::bf16));
  CHECK(is_ours({{2, 256, 176, 176, 176}, 256, cube}, Precision::bf16));
}

TEST_CASE("Large images do not force cuDNN's slowest engine on a dense convolution", "[cudnn]") {
  const Precision precision = each_precision();
  const Model volume = model_of(nn::conv3d, {32, 128, 128, 128}, {.channels = 32, .padding = 1});
  for (const Problems& problems :
       {problems_of(built_in("resnet50"), precision, 256), problems_of(volume, precision, 2)}) {
    for (const ConvProblem& problem : problems) {
      INFO(describe(problem));
      CHECK_FALSE(engine_of(problem).is_last_resort());
    }
  }
}

TEST_CASE("ResNet-50 runs on the tensor cores, and its stem needs no copy by cuDNN", "[cudnn]") {
  const Precision precision = GENERATE(Precision::tf32, Precision::bf16);
  const Problems problems = problems_of(built_in("resnet50"), precision, 256);
  for (const ConvProblem& problem : problems) {
    INFO(describe(problem));
    const Engine engine = plan_for_h100(problem).engine();
    CHECK(engine.uses_tensor_cores());
    CHECK_FALSE(uses_own_split_k(problem, engine));
  }
  if (precision == Precision::bf16)
    CHECK(plan_for_h100(problems.front()).workspace_bytes() < std::size_t{1} << 20U);
}

TEST_CASE("The conformance suite reaches ResNet-50's engines, with knobs of its own", "[cudnn]") {
  const Precision precision = each_precision();
  const Problems passes = problems_of(built_in("resnet50"), precision, 256);
  std::set<Code> reached;
  const auto count_with = [&](const std::vector<test::ConvCase>& more, bool with_addend) {
    for (const ConvProblem& problem : problems_of(more, precision, with_addend))
      reached.insert(code_of(problem));
    return std::ranges::count_if(
        passes, [&](const ConvProblem& pass) { return reached.contains(code_of(pass)); });
  };
  const std::int64_t by_small = count_with(test::convolutions(), false);
  count_with(test::large_convolutions(), false);
  const std::int64_t by_all = count_with(test::large_convolutions(), true);
  std::cout << fmt::format(
      "{}: the suite reaches {} of ResNet-50's {} passes, and its small cases {}\n",
      name_of(precision), by_all, passes.size(), by_small);
  // Another version of cuDNN may choose otherwise for a few.
  CHECK(by_all >= std::ssize(passes) - 3);
}

TEST_CASE("cuDNN's reason is given for a convolution that it refuses", "[cudnn]") {
  ConvProblem problem = problems_of(test::large_convolutions(), Precision::fp32).front();
  (void)plan_for_h100(problem);
  ++problem.convolution.y[2];
  CHECK_THROWS_WITH(plan_for_h100(problem), test::mentions("CUDNN_STATUS_BAD_PARAM"));
}

}  // namespace lockstep::cuda
