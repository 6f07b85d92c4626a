// A job whose steps take a millisecond, but for a delay of 100 on its last rank.
//
//   delayed_job input|compute|none
#include <chrono>
#include <cstring>
#include <string_view>
#include <thread>

#include <lockstep/lockstep.hpp>

namespace {

using namespace lockstep;
using namespace std::chrono_literals;

constexpr std::int64_t examples_a_rank = 4;

class SlowSource final : public data::Source {
 public:
  SlowSource(std::int64_t size, std::chrono::milliseconds delay) : size_(size), delay_(delay) {}
  std::string name() const override { return inner_->name(); }
  std::int64_t size() const override { return size_; }
  const std::vector<data::Field>& fields() const override { return inner_->fields(); }
  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    std::this_thread::sleep_for(delay_ / examples_a_rank);
    inner_->read(key, to);
  }

 private:
  std::int64_t size_;
  std::chrono::milliseconds delay_;
  data::Dataset inner_ =
      data::synthetic({{"x", DType::f32, {256}}, {"label", DType::i32, {}, 256}});
};

/// Passes its input on.
class Nap final : public Operation {
 public:
  explicit Nap(std::chrono::milliseconds delay) : delay_(delay) {}
  std::string describe() const override { return "nap"; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }
  std::unique_ptr<Kernel> cpu_kernel(const Operands& operands) const override {
    return std::make_unique<Copy>(delay_, operands.inputs[0].bytes());
  }

 private:
  struct Copy final : Kernel {
    Copy(std::chrono::milliseconds pause, std::size_t size) : delay(pause), bytes(size) {}
    void run(const Launch& launch) override {
      std::this_thread::sleep_for(delay);
      std::memcpy(launch.outputs[0], launch.inputs[0], bytes);
    }
    std::chrono::milliseconds delay;
    std::size_t bytes;
  };

  std::chrono::milliseconds delay_;
};

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [&](Strategy& strategy) {
    const auto delay_in = [&](std::string_view place) {
      return argc > 1 && argv[1] == place && strategy.rank() == strategy.ranks() - 1 ? 100ms : 0ms;
    };
    const Model model([&](Graph& graph) {
      const auto nap = std::make_shared<Nap>(delay_in("compute"));
      const Value x = graph.apply(nap, {graph.input("x", {256})})[0];
      graph.minimize(nn::cross_entropy(nn::linear("fc", x, 256), graph.labels("label")));
    });
    const std::int64_t batch = examples_a_rank * strategy.ranks();
    Trainer(strategy, model, optim::Sgd{})
        .fit(std::make_shared<SlowSource>(12 * batch, delay_in("input")),
             {.epochs = 1,
              .batch_size = batch,
              .validation = std::make_shared<SlowSource>(3 * batch, delay_in("input"))});
  });
}
