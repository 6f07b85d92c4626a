// What the conformance suite's small operands cannot show.
#include "cuda/libraries/libraries.hpp"

#include <cstdint>
#include <memory>
#include <vector>

#include "cuda/libraries/gemm.hpp"
#include "cuda/libraries/glue.hpp"
#include "cuda/libraries/shapes.hpp"
#include "cuda/libraries/weight_gradient.hpp"
#include "device/conv_cases.hpp"
#include "device/expected.hpp"
#include "support/catch.hpp"

namespace lockstep::cuda {
namespace {

constexpr DType bf16 = DType::bf16;
constexpr DType f32 = DType::f32;

/// The emulator's device memory is the host's, so tensors serve as operands.
void run_on_host(Kernel& kernel, const std::vector<const Tensor*>& inputs,
                 const std::vector<Tensor*>& outputs) {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::vector<Line> scratch(kernel.scratch_bytes() / sizeof(Line) + 1);
  std::vector<const void*> from;
  std::vector<void*> to;
  for (const Tensor* input : inputs) from.push_back(input->bytes().data());
  for (Tensor* output : outputs) to.push_back(output->bytes().data());
  kernel.run({from, to, scratch.data(), cudaStreamPerThread});
}

}  // namespace

TEST_CASE("cuBLAS reads a row-major matrix as its transpose", "[libraries]") {
  CHECK(column_major({f32, 3, 5}) == ColumnMajor{f32, 5, 3, 5, 15});
  CHECK(column_major({bf16, 3, 5, 8, 64}) == ColumnMajor{bf16, 5, 3, 8, 64});
}

TEST_CASE("A matrix is no better aligned than its rows and its stack", "[libraries]") {
  CHECK(alignment({bf16, 16, 50257}) == 2);
  CHECK(alignment({f32, 16, 10}) == 8);
  CHECK(alignment({f32, 16, 768}) == 64);
  CHECK(alignment({f32, 2, 16, 16, 36}) == 16);
}

TEST_CASE("GPT-2's vocabulary is padded in all three of its GEMMs", "[libraries]") {
  const Matrix x{bf16, 16384, 768};
  const Matrix w{f32, 50257, 768};
  const Matrix logits{bf16, 16384, 50257};
  const Matrix padded_w{bf16, 50304, 768};
  const Matrix padded_logits{bf16, 16384, 50304};

  const Matmul forward = as_computed({x, w, logits, false, true}, Precision::bf16);
  CHECK((forward.a == x && forward.b == padded_w && forward.y == padded_logits));
  const Matmul dx = as_computed({logits, w, x}, Precision::bf16);
  CHECK((dx.a == padded_logits && dx.b == padded_w && dx.y == x));
  const Matmul dw = as_computed({logits, x, w, true}, Precision::bf16);
  CHECK((dw.a == padded_logits && dw.b == x && dw.y == Matrix{f32, 50304, 768}));
}

TEST_CASE("Nothing is copied where that would not pay", "[libraries]") {
  const auto stays = [](const Matmul& given, Precision precision) {
    const Matmul computed = as_computed(given, precision);
    return computed.a == given.a && computed.b == given.b && computed.y == given.y;
  };
  CHECK(stays({{f32, 999, 999}, {f32, 999, 999}, {f32, 999, 999}}, Precision::fp32));
  CHECK(stays({{f32, 999, 512}, {f32, 512, 10}, {f32, 999, 10}}, Precision::tf32));
  CHECK(stays({{bf16, 999, 768}, {bf16, 768, 1000}, {bf16, 999, 1000}}, Precision::bf16));
}

TEST_CASE("A first layer gains channels for the tensor cores", "[libraries]") {
  const auto stem = [](DType dtype, std::int64_t stride, std::int64_t groups, Precision precision) {
    return as_computed({dtype, {256, 3, 224, 224}}, {dtype, {256, 63, 224 / stride, 224 / stride}},
                       kernels::Window{7, stride, 3}, groups, precision);
  };
  CHECK(stem(bf16, 2, 1, Precision::bf16).x == Sizes{256, 8, 224, 224});
  CHECK(stem(bf16, 1, 1, Precision::bf16).w == Sizes{63, 8, 7, 7});
  CHECK(stem(f32, 1, 1, Precision::tf32).w == Sizes{63, 4, 7, 7});
  CHECK(stem(f32, 2, 1, Precision::fp32).w == Sizes{63, 3, 7, 7});
  CHECK(stem(bf16, 2, 3, Precision::bf16).w == Sizes{63, 1, 7, 7});
  CHECK(channels_last({2, 3, 5, 7}) == Sizes{105, 1, 21, 3});
  CHECK(channels_last({2, 3, 4, 5, 7}) == Sizes{420, 1, 105, 21, 3});
}

// The conformance suite reaches this kernel only in fp32, where the fake has no tensor cores.
TEST_CASE("Split-K sums the weight gradient of bf16 images that gained channels", "[libraries]") {
  const test::ConvOperands operands(Precision::bf16, GENERATE(from_range(test::convolutions())));
  const Convolution convolution =
      as_computed({bf16, operands.x.shape()}, {bf16, operands.dy.shape()}, operands.conv.window,
                  operands.conv.groups, Precision::bf16);
  const Launch launch{.stream = cudaStreamPerThread};
  const auto staged = [&](const Tensor& plain, const Sizes& sizes) {
    Tensor image(bf16, Shape(sizes));
    to_channels_last(launch, {f32, plain.shape()}, plain.bytes().data(), pixels(bf16, sizes),
                     image.bytes().data());
    return image;
  };
  const SplitK split(convolution);
  Tensor workspace(DType::u8, {static_cast<std::int64_t>(split.workspace_bytes())});
  Tensor dw(f32, operands.w.shape());
  sum_weight_gradient(launch, split, staged(operands.x, convolution.x).bytes().data(),
                      staged(operands.dy, convolution.y).bytes().data(), workspace.bytes().data(),
                      dw.shape()[1], dw.values<float>().data());
  INFO(describe(operands.conv));
  CHECK(test::mismatch(dw, operands.expected().dw) == "");
}

TEST_CASE("A split-K thread keeps as many sums as the channels allow", "[libraries]") {
  const auto sums = [](std::int64_t in, std::int64_t out) {
    return SplitK(as_computed({f32, {2, in, 9, 9}}, {f32, {2, out, 9, 9}}, {}, 1, Precision::fp32))
        .thread_sums();
  };
  CHECK(sums(256, 64) == 8 * 8);
  CHECK(sums(3, 64) == 8 * 3);
  CHECK(sums(20, 12) == 4 * 4);
  CHECK(sums(1, 32) == 8);
  CHECK(sums(256, 21) == 8);
  CHECK(sums(19, 21) == 1);
}

TEST_CASE("GPT-2's attention skips hidden blocks, in bounded memory", "[libraries]") {
  const AttentionShape shape({bf16, {16, 1024, 3 * 768}}, 12, true);
  CHECK(chunk_starts(shape) == std::vector<std::int64_t>{0, 96});
  for (const auto kind :
       {AttentionGemm::scores, AttentionGemm::over_keys, AttentionGemm::over_queries}) {
    std::int64_t terms = 0;
    for (const GemmPart& part : visible_parts(shape, kind))
      terms += part.matmul.y.rows * part.matmul.y.columns * part.matmul.depth();
    CHECK(terms == 1024 * 1024 * 64 / 16 * 10);
  }
  Libraries libraries(Precision::bf16);
  CHECK(make_attention_backward(shape, libraries)->scratch_bytes() < std::size_t{3} << 29U);
}

TEST_CASE("Attention gives the same however it is cut up", "[libraries]") {
  const DType dtype = GENERATE(f32, bf16);
  const bool causal = GENERATE(false, true);
  const Tensor qkv = test::random_tensor({5, 70, 3 * 8}, 1).to(dtype);
  const Tensor dy = test::random_tensor({5, 70, 8}, 2).to(dtype);
  Libraries libraries(dtype == bf16 ? Precision::bf16 : Precision::fp32);

  const auto attend = [&](const AttentionLimits& limits, std::size_t chunks) {
    const AttentionShape shape({dtype, qkv.shape()}, 2, causal, limits);
    CHECK(chunk_starts(shape).size() == chunks);
    Tensor y(dtype, dy.shape());
    Tensor log_sum_exp(f32, {5, 2, 70});
    Tensor dqkv(dtype, qkv.shape());
    run_on_host(*make_attention(shape, libraries), {&qkv}, {&y, &log_sum_exp});
    run_on_host(*make_attention_backward(shape, libraries), {&dy, &qkv, &y, &log_sum_exp}, {&dqkv});
    return std::vector{y, log_sum_exp, dqkv};
  };
  CHECK((attend({.scores = 3 * 72 * 72, .block = 32}, 4) == attend({}, 1)));
}

TEST_CASE("A GEMM whose algorithms all work in place copies its residual first", "[libraries]") {
  Libraries libraries(Precision::fp32);
  const Tensor x({1, 2}, std::vector{1.F, 2.F});
  const Tensor w({2, 2}, std::vector{1.F, 0.F, 1.F, 1.F});
  const Tensor residual({1, 2}, std::vector{10.F, 20.F});
  Tensor y(f32, {1, 2});
  const TensorType row{f32, {1, 2}};
  const auto kernel =
      prepare(kernels::Linear{.residual = true}, {{row, {f32, w.shape()}, row}, {row}}, libraries);
  run_on_host(*kernel, {&x, &w, &residual}, {&y});
  CHECK(y == Tensor({1, 2}, std::vector{11.F, 23.F}));
}

TEST_CASE("A weight gradient that accumulates keeps the first algorithm", "[libraries]") {
  Libraries libraries(Precision::fp32);
  const TensorType square{f32, {32, 32}};
  const auto scratch_of = [&](const auto& spec) {
    return prepare(spec, {{square, square, square}, {square}}, libraries)->scratch_bytes();
  };
  const std::size_t first = scratch_of(kernels::SumOuterProducts{});
  CHECK(scratch_of(kernels::SumOuterProducts{.accumulates = true}) == first);
  CHECK(scratch_of(kernels::Linear{.residual = true}) > first);
}

TEST_CASE("A GEMM that cuBLASLt refuses is named", "[libraries]") {
  Libraries libraries(Precision::bf16);
  CHECK_THROWS_WITH(Gemm({{bf16, 2, 3}, {f32, 3, 5}, {bf16, 2, 5}}, {}, libraries),
                    test::mentions("[2, 3] by [3, 5] in bf16: not supported"));
}

}  // namespace lockstep::cuda
