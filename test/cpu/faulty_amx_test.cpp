// A job on a processor whose AMX is wrong. This program defines the functions of amx/gemm.hpp
// itself, so the linker leaves the library's out.
#include <atomic>
#include <cstdio>
#include <memory>

#include <lockstep/lockstep.hpp>

#include "cpu/amx/gemm.hpp"
#include "cpu/gemm/microkernel.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep {
namespace {

std::atomic<int> amx_gemms = 0;

}  // namespace

bool cpu::amx::available() {
  return true;
}

bool cpu::amx::pays(std::int64_t /*m*/, std::int64_t /*n*/, std::int64_t /*k*/) {
  return true;
}

/// It is wrong only in the last element, and only where it adds to c.
void cpu::amx::multiply(const Gemm& gemm, void* scratch) {
  ++amx_gemms;
  multiply_on_vectors(gemm, scratch);
  if (gemm.addend != nullptr) gemm.c(gemm.m - 1, gemm.n - 1) += 0.01F;
}

void cpu::amx::multiply_pairs(const PairGemm& gemm, std::int64_t panel_stride,
                              std::span<Prefetcher> /*prefetchers*/) {
  ++amx_gemms;
  emulate_pairs(gemm, panel_stride);
}

namespace test {

TEST_CASE("A job leaves a faulty AMX unused, and says so once", "[amx]") {
  const TempDir folder;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> log(
      std::fopen((folder / "log").c_str(), "w"), std::fclose);
  REQUIRE(log != nullptr);
  std::string description;
  int in_check = 0;
  StepResult step;
  run_on_threads(2, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.device = DeviceKind::cpu, .threads = 1, .log = log.get()});
    if (strategy.rank() == 0) in_check = amx_gemms;
    Trainer trainer(strategy, models::mlp({{16}}, {.input = {8}, .classes = 2}), optim::Sgd{});
    const Tensor rows({2, 8}, std::vector(16, 0.5F));
    const Tensor labels({2}, std::vector<std::int32_t>{0, 1});
    const StepResult result = trainer.step({.fields = {rows.view(), labels.view()}});
    if (strategy.rank() != 0) return;
    description = strategy.description();
    step = result;
  });
  REQUIRE(std::fflush(log.get()) == 0);

  CHECK(step.examples == 4);
  CHECK(in_check > 0);
  CHECK(amx_gemms == in_check);
  // Ranks compare this, so one without AMX among others with it counts as other hardware.
  CHECK_THAT(description, mentions("device cpu (") && !mentions("amx"));
  const std::string said = read_file(folder / "log");
  CHECK_THAT(said, mentions("AMX failed its check, and is off for 2 ranks: on rank 0"));
  CHECK(said.find("AMX failed") == said.rfind("AMX failed"));
}

}  // namespace test
}  // namespace lockstep
