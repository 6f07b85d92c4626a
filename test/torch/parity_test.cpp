// Imported modules against PyTorch in float64. fixtures/parity.py says what is compared.
// $LOCKSTEP_TWINS names another folder of such files.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <numeric>

#include <lockstep/lockstep.hpp>

#include "support/catch.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

constexpr int steps = 3;

Model model_of(const models::TorchModule& module) {
  return Model([module](Graph& graph) {
    const std::vector<std::string> names = module.output_names();
    const std::vector<Value> outputs = module.forward(graph, module.declare_inputs(graph), names);
    Value loss;
    for (std::size_t index = 0; index < names.size(); ++index) {
      const Value row = nn::flatten(nn::cast(outputs[index], DType::f32));
      graph.output(names[index], row);
      const Value own = nn::mean(nn::square(row - nn::cos(nn::arange(graph, row.shape()[0]))));
      loss = loss ? loss + own : own;
    }
    graph.minimize(nn::tally(loss));
  });
}

/// One rank's share of a step's examples. The last step leaves the first rank none.
struct Share {
  Share(const models::TorchModule& module, const TensorMap& twin, int step, int rank, int ranks) {
    for (const models::Input& input : module.inputs()) {
      const Tensor& all = twin.at("input" + std::to_string(step) + "/" + input.name);
      const std::int64_t size = all.shape()[0];
      const Range rows{size * rank / ranks, size * (rank + 1) / ranks};
      batch.fields.push_back({all.dtype(), all.shape().with(0, rows.size()),
                              all.bytes().data() + rows.begin * (all.bytes().size() / size)});
      ids.resize(rows.size());
      std::iota(ids.begin(), ids.end(), rows.begin);
    }
    batch.ids = ids;
  }

  std::vector<std::int64_t> ids;
  data::Batch batch;
};

/// The sum of the squared differences. Equal infinities have none.
double squares(const Tensor& first, const Tensor& second) {
  const Tensor a = first.to(DType::f64);
  const Tensor b = second.to(DType::f64);
  REQUIRE(a.shape().elements() == b.shape().elements());
  return std::transform_reduce(a.values<double>().begin(), a.values<double>().end(),
                               b.values<double>().begin(), 0.0, std::plus(),
                               [](double x, double y) { return x == y ? 0 : (x - y) * (x - y); });
}

double size_of(const Tensor& tensor) {
  return std::sqrt(squares(tensor, Tensor(DType::f32, tensor.shape())));
}

void check_outputs(const TensorMap& outputs, const TensorMap& twin, const std::string& group,
                   double tolerance) {
  for (const auto& [name, output] : outputs) {
    CAPTURE(group, name);
    const Tensor& expected = twin.at(group + "/" + name);
    CHECK(std::sqrt(squares(output, expected)) <= tolerance * size_of(expected));
  }
}

/// Returns the distance of the weights from PyTorch's, relative to their change. With `each`, every
/// tensor must also agree by itself, as where each belongs to one operation.
double check_state(const TensorMap& before, const TensorMap& after, const TensorMap& twin,
                   double tolerance, bool each) {
  // Running statistics change so much that they would hide the weights, so they count apart.
  std::array<double, 2> errors{};
  std::array<double, 2> changes{};
  std::size_t count = 0;
  for (const auto& [key, expected] : twin) {
    if (!key.starts_with("state/")) continue;
    const std::string name = key.substr(key.find('/') + 1);
    CAPTURE(name);
    REQUIRE(after.contains(name));
    REQUIRE(after.at(name).shape() == expected.shape());
    ++count;
    const double error = squares(after.at(name), expected);
    const double change = squares(before.at(name), expected);
    if (!is_floating(expected.dtype())) {
      CHECK(error == 0);
      continue;
    }
    // A change may be so small that the rounding of the tensor itself shows.
    if (each) CHECK(std::sqrt(error) <= tolerance * std::sqrt(change) + 3e-7 * size_of(expected));
    const std::size_t kind = name.find("running_") == std::string::npos ? 0 : 1;
    errors.at(kind) += error;
    changes.at(kind) += change;
  }
  CHECK(after.size() == count);
  CHECK(std::sqrt(errors[0]) <= tolerance * std::sqrt(changes[0]));
  CHECK(std::sqrt(errors[1]) <= tolerance * std::sqrt(changes[1]));
  return std::sqrt(errors[0] / changes[0]);
}

void check_twin(const fs::path& path) {
  const TensorMap twin = io::read_safetensors(path);
  const models::TorchModule module(fs::path(path).replace_extension(".pt2"));
  const Model model = model_of(module);
  std::array<TensorMap, 2> states;
  std::array<TensorMap, 2> outputs;
  run_on_threads(3, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.threads = 1, .log = nullptr});
    Trainer trainer(strategy, model, optim::Sgd{.lr = 0.01});
    const auto look = [&](std::size_t time) {
      Predictor predictor(strategy, model, trainer.variables(), {});
      if (strategy.rank() != 0) return;
      states.at(time) = trainer.variables();
      outputs.at(time) = predictor.predict(Share(module, twin, 0, 0, 1).batch);
    };
    look(0);
    for (int step = 0; step < steps; ++step) {
      if (trainer.step(Share(module, twin, step, strategy.rank(), strategy.ranks()).batch)
              .skipped) {
        for (const auto& [name, gradient] : trainer.gradients()) {
          const auto is_nan = [](float value) { return std::isnan(value); };
          if (std::ranges::any_of(gradient.values<float>(), is_nan))
            throw Error(name + " has no finite gradient");
        }
      }
    }
    trainer.check_replicas();
    look(1);
  });
  // The bound of the built-in models: three times PyTorch's own distance in float32, or 0.002.
  const double tolerance = std::max(2e-3, 3.0 * twin.at("own_distance").values<float>()[0]);
  check_outputs(outputs[0], twin, "first", 1e-4);
  check_outputs(outputs[1], twin, "last", tolerance);
  const double distance =
      check_state(states[0], states[1], twin, tolerance, module.output_names().size() > 1);
  if (std::getenv("LOCKSTEP_TWINS") != nullptr)
    WARN(path.stem() << ": " << distance << " of " << tolerance);
}

}  // namespace

TEST_CASE("imported modules train as in PyTorch, on three ranks") {
  const char* const other = std::getenv("LOCKSTEP_TWINS");
  std::vector<fs::path> twins;
  for (const auto& entry : fs::directory_iterator(other != nullptr ? other : FIXTURES)) {
    if (entry.path().extension() == ".safetensors") twins.push_back(entry);
  }
  REQUIRE(!twins.empty());
  std::ranges::sort(twins);
  for (const fs::path& path : twins) {
    DYNAMIC_SECTION(path.stem().string()) {
      check_twin(path);
    }
  }
}

}  // namespace lockstep::test
