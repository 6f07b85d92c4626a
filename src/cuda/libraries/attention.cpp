// Attention as batched GEMMs with a softmax between them.
//
// A batched GEMM of cuBLAS has one stride, but in qkv the heads have one and the examples another.
// So the heads are first copied apart, which is little beside the traffic of the scores.

#include <algorithm>
#include <vector>

#include "cuda/libraries/gemm.hpp"
#include "cuda/libraries/glue.hpp"
#include "cuda/libraries/libraries.hpp"

namespace lockstep::cuda {
namespace {

/// One of attention's GEMMs, for a chunk of heads.
class MaskedGemm {
 public:
  MaskedGemm(const AttentionShape& shape, AttentionGemm kind, Libraries& libraries)
      : parts_(visible_parts(shape, kind)) {
    for (const GemmPart& part : parts_) {
      const Gemm& gemm = gemms_.emplace_back(part.matmul, Gemm::Terms{}, libraries);
      workspace_bytes_ = std::max(workspace_bytes_, gemm.workspace_bytes());
    }
  }

  std::size_t workspace_bytes() const { return workspace_bytes_; }

  void run(const Launch& launch, const std::byte* a, const std::byte* b, std::byte* y,
           void* workspace) {
    const auto bytes = [](std::int64_t elements, const Matrix& of) {
      return static_cast<std::size_t>(elements) * size_of(of.dtype);
    };
    for (std::size_t index = 0; index < parts_.size(); ++index) {
      const auto& [matmul, a_offset, b_offset, y_offset] = parts_[index];
      gemms_[index].run(launch,
                        {a + bytes(a_offset, matmul.a), b + bytes(b_offset, matmul.b),
                         y + bytes(y_offset, matmul.y)},
                        workspace);
    }
  }

 private:
  std::vector<GemmPart> parts_;
  std::vector<Gemm> gemms_;
  std::size_t workspace_bytes_ = 0;
};

/// The base of both passes, which holds their GEMMs and their scratch memory.
class AttentionKernel : public KernelWithScratch {
 protected:
  AttentionKernel(const AttentionShape& shape, Libraries& libraries)
      : shape_(shape),
        chunk_starts_(chunk_starts(shape)),
        score_(shape, AttentionGemm::scores, libraries),
        sum_over_keys_(shape, AttentionGemm::over_keys, libraries),
        qkv_(reserve_heads(3)),
        scores_(reserve_scores(DType::f32)),
        probabilities_(reserve_scores(shape.dtype)) {}

  struct Qkv {
    std::byte* q;
    std::byte* k;
    std::byte* v;
  };

  Part reserve_heads(int parts) { return reserve(head_bytes(parts * shape_.stack)); }

  Part reserve_scores(DType dtype) {
    return reserve(
        Matrix{dtype, shape_.chunk * shape_.padded_tokens, shape_.padded_tokens}.bytes());
  }

  /// The matrix of a head, in a part of `reserve_heads`.
  std::byte* head(const Launch& launch, Part part, std::int64_t index) const {
    return part.in(launch) + head_bytes(index);
  }

  Qkv qkv_of(const Launch& launch, Part part, std::int64_t index) const {
    return {head(launch, part, index), head(launch, part, shape_.stack + index),
            head(launch, part, 2 * shape_.stack + index)};
  }

  const AttentionShape shape_;
  const std::vector<std::int64_t> chunk_starts_;
  MaskedGemm score_;
  MaskedGemm sum_over_keys_;
  const Part qkv_;
  const Part scores_;
  const Part probabilities_;

 private:
  std::size_t head_bytes(std::int64_t heads) const {
    return Matrix{shape_.dtype, heads * shape_.padded_tokens, shape_.padded_width}.bytes();
  }
};

class AttentionForward final : public AttentionKernel {
 public:
  AttentionForward(const AttentionShape& shape, Libraries& libraries)
      : AttentionKernel(shape, libraries),
        y_(reserve_heads(1)),
        workspace_(reserve(std::max(score_.workspace_bytes(), sum_over_keys_.workspace_bytes()))) {}

  void run(const Launch& launch) override {
    void* workspace = workspace_.in(launch);
    std::byte* probabilities = probabilities_.in(launch);
    split_heads(launch, shape_, 3, launch.inputs[0], qkv_.in(launch));
    for (const std::int64_t first : chunk_starts_) {
      const auto [q, k, v] = qkv_of(launch, qkv_, first);
      score_.run(launch, q, k, scores_.in(launch), workspace);
      softmax(launch, shape_, first, {scores_.in<float>(launch), probabilities, launch.output(1)});
      sum_over_keys_.run(launch, probabilities, v, head(launch, y_, first), workspace);
    }
    join_heads(launch, shape_, 1, y_.in(launch), launch.outputs[0]);
  }

 private:
  Part y_;
  Part workspace_;
};

class AttentionBackward final : public AttentionKernel {
 public:
  AttentionBackward(const AttentionShape& shape, Libraries& libraries)
      : AttentionKernel(shape, libraries),
        sum_over_queries_(shape, AttentionGemm::over_queries, libraries),
        dy_(reserve_heads(1)),
        dqkv_(reserve_heads(3)),
        dprobabilities_(reserve_scores(DType::f32)),
        dscores_(reserve_scores(shape.dtype)),
        workspace_(reserve(std::max({score_.workspace_bytes(), sum_over_keys_.workspace_bytes(),
                                     sum_over_queries_.workspace_bytes()}))) {}

  void run(const Launch& launch) override {
    void* workspace = workspace_.in(launch);
    std::byte* probabilities = probabilities_.in(launch);
    std::byte* dscores = dscores_.in(launch);
    split_heads(launch, shape_, 1, launch.inputs[0], dy_.in(launch));
    split_heads(launch, shape_, 3, launch.inputs[1], qkv_.in(launch));
    for (const std::int64_t first : chunk_starts_) {
      const std::byte* dy = head(launch, dy_, first);
      const auto [q, k, v] = qkv_of(launch, qkv_, first);
      const auto [dq, dk, dv] = qkv_of(launch, dqkv_, first);
      score_.run(launch, q, k, scores_.in(launch), workspace);
      score_.run(launch, dy, v, dprobabilities_.in(launch), workspace);
      softmax_backward(launch, shape_, first,
                       {.scores = scores_.in<float>(launch),
                        .dprobabilities = dprobabilities_.in<float>(launch),
                        .log_sum_exp = launch.input(3),
                        .y = launch.inputs[2],
                        .dy = launch.inputs[0],
                        .probabilities = probabilities,
                        .dscores = dscores});
      sum_over_keys_.run(launch, dscores, k, dq, workspace);
      sum_over_queries_.run(launch, dscores, q, dk, workspace);
      sum_over_queries_.run(launch, probabilities, dy, dv, workspace);
    }
    join_heads(launch, shape_, 3, dqkv_.in(launch), launch.outputs[0]);
  }

 private:
  MaskedGemm sum_over_queries_;
  Part dy_;
  Part dqkv_;
  Part dprobabilities_;
  Part dscores_;
  Part workspace_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const AttentionShape& shape, Libraries& libraries) {
  return std::make_unique<AttentionForward>(shape, libraries);
}

std::unique_ptr<Kernel> make_attention_backward(const AttentionShape& shape, Libraries& libraries) {
  return std::make_unique<AttentionBackward>(shape, libraries);
}

std::unique_ptr<Kernel> prepare(const kernels::Attention& spec, const Operands& operands,
                                Libraries& libraries) {
  return make_attention({operands.inputs[0], spec.heads, spec.causal}, libraries);
}

std::unique_ptr<Kernel> prepare(const kernels::AttentionBackward& spec, const Operands& operands,
                                Libraries& libraries) {
  return make_attention_backward({operands.inputs[1], spec.heads, spec.causal}, libraries);
}

}  // namespace lockstep::cuda
