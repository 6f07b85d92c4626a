// Measures the input pipeline on one data set, and prints one JSON object.
//
//   open   the time and the memory that opening takes
//   read   examples a second, on one thread
//   train  the share of a step of `cnn` that it waits for its batch, from one loader thread

#include <chrono>
#include <fstream>
#include <functional>
#include <string>

#include <fmt/core.h>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/loader.hpp>
#include <lockstep/models/model_file.hpp>
#include <lockstep/train/trainer.hpp>

namespace {

using namespace lockstep;
using Clock = std::chrono::steady_clock;

constexpr std::int64_t batch_size = 64;
constexpr int warm_up_steps = 3;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// A figure of /proc/self/status.
double status_mib(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key + ":") continue;
  double kib = 0;
  status >> kib;
  return kib / 1024;
}

/// Gives batches to `use` for a while.
void report_steps(const data::Dataset& dataset, int threads, double seconds,
                  const std::function<void(const data::Batch&)>& use) {
  const data::Sampler sampler(*dataset, {.batch_size = batch_size});
  data::Loader loader(dataset, sampler, {.position = sampler.start(), .threads = threads});
  for (int step = 0; step < warm_up_steps; ++step) use(*loader.next());

  double waited = 0;
  double examples = 0;
  const Clock::time_point start = Clock::now();
  while (seconds_since(start) < seconds) {
    const Clock::time_point asked = Clock::now();
    const data::Batch& batch = *loader.next();
    waited += seconds_since(asked);
    examples += static_cast<double>(batch.ids.size());
    use(batch);
  }
  const double total = seconds_since(start);
  fmt::print("{{\"examples_per_second\": {:.1f}, \"wait_share\": {:.5f}}}\n", examples / total,
             waited / total);
}

void report_training(Communicator& communicator, const data::Dataset& dataset, double seconds) {
  Strategy strategy(communicator, {.device = DeviceKind::cpu, .threads = 1, .log = stderr});
  const models::Task task{.input = dataset->fields().front().shape,
                          .classes = dataset->fields().back().classes};
  Trainer trainer(strategy, models::Architecture::built_in("cnn")->model(task),
                  optim::Sgd{.lr = 1e-3});
  report_steps(dataset, 1, seconds, [&](const data::Batch& batch) { trainer.step(batch); });
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [&](Communicator& communicator) {
    const std::string mode = argc == 5 ? argv[1] : "";
    if (mode != "open" && mode != "read" && mode != "train") {
      throw InputError("expected open|read|train PATH TRANSFORMS SECONDS");
    }
    const double before = status_mib("VmRSS");
    const Clock::time_point start = Clock::now();
    // The table is one of 28 x 28 pixels. Other formats do not read its options.
    const data::Dataset dataset = data::open(
        argv[2], {.table = {.scaling = data::Scaling::pixels, .input_shape = {1, 28, 28}},
                  .transforms = data::Transforms(argv[3])});
    const double opening = seconds_since(start);
    if (mode == "train") return report_training(communicator, dataset, std::stod(argv[4]));
    if (mode == "read") return report_steps(dataset, 0, std::stod(argv[4]), [](const auto&) {});
    fmt::print("{{\"examples\": {}, \"seconds\": {:.4f}, \"peak_mib\": {:.2f}}}\n", dataset->size(),
               opening, status_mib("VmHWM") - before);
  });
}
