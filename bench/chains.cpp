// Times chains of ten element-wise operations against one addition, on tensors that fit no cache.
#include <algorithm>
#include <chrono>
#include <functional>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <lockstep/nn/ops.hpp>

#include "cpu/cpu_device.hpp"
#include "graph/plan.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t elements = 1 << 25;
constexpr int rounds = 15;

class NoCollectives final : public PlanCollectives {
  void gradients_ready(std::size_t /*count*/, Stream& /*stream*/) override {}
  void all_reduce(double* /*values*/, std::int64_t /*count*/, Stream& /*stream*/) override {}
  void poll() override {}
};

using Chain = Value (*)(Value x, Value y);

Program program_of(Chain chain) {
  const Model model([=](Graph& graph) {
    const Value x = graph.input("x", {elements});
    graph.output("z", chain(x, graph.input("y", {elements})));
  });
  return build_program(model, Mode::prediction);
}

/// A chain's plan. Its inputs lie outside the workspace, so it does not work in place.
class Timed {
 public:
  Timed(Chain chain, Device& device, const Buffer& x, const Buffer& y)
      : program_(program_of(chain)),
        plan_(program_, 1, device,
              {{program_.inputs[0].value, x.data()}, {program_.inputs[1].value, y.data()}}),
        workspace_(device.allocate(plan_.workspace_bytes())),
        stream_(device.make_stream()) {
    plan_.bind(workspace_.data());
    seconds();
  }

  std::size_t kernels() const { return plan_.size(); }
  double seconds() const {
    NoCollectives alone;
    const auto begin = std::chrono::steady_clock::now();
    plan_.run(*stream_, alone);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
  }

 private:
  Program program_;
  Plan plan_;
  Buffer workspace_;
  std::unique_ptr<Stream> stream_;
};

void measure() {
  const std::unique_ptr<Device> device = cpu::make_device(1);
  const Buffer x = device->allocate(elements * sizeof(float));
  const Buffer y = device->allocate(elements * sizeof(float));
  std::fill_n(x.as<float>(), elements, 0.5F);
  std::fill_n(y.as<float>(), elements, 1.5F);
  const Timed addition([](Value a, Value b) { return a + b; }, *device, x, y);
  const auto compare = [&](std::string_view name, Chain chain) {
    const Timed timed(chain, *device, x, y);
    std::vector<double> ratios(rounds);
    for (double& ratio : ratios) ratio = timed.seconds() / addition.seconds();
    std::ranges::sort(ratios);
    fmt::print("{}: {} kernel, {:.2f} times one addition ({:.2f} to {:.2f})\n", name,
               timed.kernels(), ratios[rounds / 2], ratios.front(), ratios.back());
  };
  fmt::print("one addition of {} elements on {}: {:.1f} ms\n", elements, device->description(),
             1000 * addition.seconds());
  compare("arithmetic", [](Value a, Value b) {
    return nn::relu(nn::abs((a + b) * a - 0.5) * b + 2) - nn::maximum(a, b) * a;
  });
  compare("with a division, sqrt, exp and tanh", [](Value a, Value b) {
    return nn::tanh(nn::exp(-(a * b)) + a / nn::sqrt(b * b + 1)) * b;
  });
}

}  // namespace
}  // namespace lockstep

int main() {
  lockstep::measure();
}
