// A job for job_test.cpp to start under mpirun.
//
//   job throw              rank 1 throws in its third step
//   job allocations OUT    prints how often steady steps of `fit` allocate in Lockstep's own code
//   job loop               the same for a loop of one's own, which pauses beyond the timeout
//   job stop OUT           `fit` stops where it is told to. OUT may be empty
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <utility>

#include <dlfcn.h>
#include <execinfo.h>

#include <lockstep/lockstep.hpp>

#include "train/fixture.hpp"

namespace {

std::atomic<bool> counting;
std::atomic<int> allocations;

/// Whether the first caller outside the C and C++ libraries lies in this program, which holds all
/// of Lockstep. MPI and oneDNN are shared libraries, and allocate as they please.
[[gnu::noinline]] void note_allocation() {
  thread_local bool inside = false;
  if (!counting || std::exchange(inside, true)) return;
  std::array<void*, 16> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  Dl_info program{};
  Dl_info caller{};
  dladdr(frames[0], &program);
  for (int frame = 2; frame < depth && dladdr(frames.at(frame), &caller) != 0; ++frame) {
    const std::string_view file = caller.dli_fname;
    if (file.find("/libc.") != file.npos || file.find("/libstdc++.") != file.npos) continue;
    if (caller.dli_fbase == program.dli_fbase || file.find("/libfmt.") != file.npos) ++allocations;
    break;
  }
  inside = false;
}

using namespace lockstep;

/// Passes another source through, and calls `on_read` with each example's id.
class Watched final : public data::Source {
 public:
  Watched(data::Dataset inner, std::function<void(std::int64_t)> on_read)
      : inner_(std::move(inner)), on_read_(std::move(on_read)) {}
  std::string name() const override { return inner_->name(); }
  std::int64_t size() const override { return inner_->size(); }
  const std::vector<data::Field>& fields() const override { return inner_->fields(); }
  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    on_read_(key.id);
    inner_->read(key, to);
  }

 private:
  data::Dataset inner_;
  std::function<void(std::int64_t)> on_read_;
};

void throw_on_rank_1(Strategy& strategy) {
  const auto source = std::make_shared<Watched>(test::tiny_data(100), [](std::int64_t id) {
    if (id == 7) throw std::runtime_error("the disk caught fire");
  });
  Trainer(strategy, test::tiny_model(), optim::Sgd{})
      .fit(source, {.epochs = 1, .batch_size = 3, .shuffle = false});
}

void print_allocations(Strategy& strategy) {
  std::array<int, 2> counts{allocations};

  // The control: one allocation on each rank, which must be seen.
  counting = true;
  const Tensor control(DType::f32, {1});
  counting = false;
  counts[1] = allocations - counts[0];
  strategy.communicator().all_reduce(counts);
  strategy.print("steady " + std::to_string(counts[0]) + ", control " + std::to_string(counts[1]));
}

void count_allocations(Strategy& strategy, const char* out) {
  constexpr std::int64_t batch = 10;
  const data::Dataset images =
      data::synthetic({{"input", DType::f32, {1, 28, 28}}, {"label", DType::i32, {}, 10}});
  const auto source = std::make_shared<Watched>(
      images, [](std::int64_t id) { counting = id >= 15 * batch && id < 70 * batch; });
  const optim::Groups optimizer{{{"conv2", optim::Muon{.lr = 2e-3}}}, optim::AdamW{}};
  Trainer(strategy, models::cnn({.dropout = 0.4F}), optimizer,
          {.micro_batch = 2, .clip_norm = 1, .ema = 0.9})
      .fit(source,
           {.steps = 75,
            .batch_size = batch,
            .out = out,
            // A checkpoint allocates, and by default a slow machine would have time for one.
            .checkpoints = {.interval = std::chrono::hours(1)}});
  print_allocations(strategy);
}

void run_own_loop(Strategy& strategy) {
  const CpuFunction copy{
      .name = "copy",
      .forward = [](const auto& pass) { pass.output[0] = pass.input(0)[0]; },
      .backward = [](const auto& pass) { pass.input_gradients[0][0] += pass.output_gradient[0]; }};
  const Model model([&](Graph& g) {
    const Value y = copy({nn::linear("fc", g.input("x", {1}), 1)});
    g.minimize("a name too long for a short string", nn::tally(y, g.labels("label", {1})));
    g.minimize("square", nn::tally(nn::multiply(y, y)), 2);
  });
  Trainer trainer(strategy, model, optim::Sgd{}, {.micro_batch = 2});
  const Tensor x(DType::f32, {5});
  const Tensor labels(DType::i32, {5});
  const data::Batch batch{{x.view(), labels.view()}};
  StepResult last;
  for (int step = 0; step < 40; ++step) {
    counting = step >= 15;
    last = trainer.step(batch);
  }
  counting = false;

  // The watchdog lets a rank sleep in a step for 3 s more than the timeout.
  using namespace std::chrono_literals;
  strategy.communicator().configure({.timeout = 100ms});
  std::this_thread::sleep_for(4s);
  strategy.communicator().configure({});
  trainer.step(batch);
  print_allocations(strategy);
}

}  // namespace

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming): glibc's own names
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* __libc_memalign(std::size_t alignment, std::size_t size);
// NOLINTEND(*-reserved-identifier, *-identifier-naming)

extern "C" void* malloc(std::size_t size) noexcept {
  note_allocation();
  return __libc_malloc(size);
}

extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  note_allocation();
  return __libc_memalign(alignment, size);
}

int main(int argc, char** argv) {
  return lockstep::run(argc, argv, [&](Strategy& strategy) {
    if (argc == 3 && argv[1] == std::string_view("allocations")) {
      count_allocations(strategy, argv[2]);
    } else if (argc == 2 && argv[1] == std::string_view("loop")) {
      run_own_loop(strategy);
    } else if (argc == 3 && argv[1] == std::string_view("stop")) {
      Trainer(strategy, test::tiny_model(), optim::Sgd{})
          .fit(test::tiny_data(8), {.steps = 2, .out = argv[2], .stop_at_step = 1});
    } else {
      throw_on_rank_1(strategy);
    }
  });
}
