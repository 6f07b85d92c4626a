// Runs a model's plan on the CPU with no trainer, and two operations written as a user would.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "device/step_state.hpp"
#include "graph/plan.hpp"

namespace lockstep::test {

/// The examples in every batch of a Harness.
inline constexpr std::int64_t harness_batch = 3;

/// A per-example value that is a parameter underneath, and so gets a gradient.
Value examples(Graph& graph, const std::string& name, const Shape& shape);

/// A loss in which every element of `x` has a random weight of its own.
Value weighted_sum(Value x);

/// For RecordOptions::offers. The plan then has a GPU's fused forms too, which the CPU composes.
inline bool every_kernel(const kernels::Spec& /*spec*/) {
  return true;
}

class Harness final : private PlanCollectives {
 public:
  /// Parameters and f32 inputs are random, and i32 inputs random within their limits. Without
  /// `options.offers`, the plan is the CPU's.
  explicit Harness(const Model& model, Mode mode = Mode::training,
                   std::int64_t batch = harness_batch, const RecordOptions& options = {});

  /// Runs the plan, and returns the loss.
  Tally run();

  const Program& program() const { return program_; }
  const Plan& plan() const { return *plan_; }
  std::span<float> variable(const std::string& name) { return variables_.at(name); }
  std::span<const float> gradient(const std::string& name) const { return gradients_.at(name); }
  Tensor& input(std::size_t index) { return inputs_.at(index); }
  /// What each gradient held at the moment when the plan called it ready.
  const std::vector<std::vector<float>>& when_ready() const { return when_ready_; }
  /// The nodes' descriptions, without the stores.
  std::vector<std::string> operations() const;

 private:
  void gradients_ready(std::size_t count, Stream& stream) override;
  /// There is one rank.
  void all_reduce(double* /*values*/, std::int64_t /*count*/, Stream& /*stream*/) override {}
  void poll() override {}
  std::span<float> address(ValueId value);

  Program program_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  std::vector<Buffer> buffers_;
  FixedAddresses pins_;
  std::map<std::string, std::span<float>> variables_;
  std::map<std::string, std::span<float>> gradients_;
  std::vector<Tensor> inputs_;
  std::vector<std::int64_t> ids_;
  std::vector<std::vector<float>> when_ready_;
  std::unique_ptr<Plan> plan_;
  Buffer workspace_;
};

}  // namespace lockstep::test
