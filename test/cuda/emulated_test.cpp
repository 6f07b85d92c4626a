// Runs the conformance suite on the emulator, and tests what needs no GPU or an unusable one.
#include <algorithm>
#include <thread>

#include "cuda/cuda_device.hpp"
#include "cuda/gpus.hpp"
#include "cuda/threads.cuh"
#include "device/expected.hpp"
#include "device/rig.hpp"
#include "emulator.hpp"
#include "support/catch.hpp"

namespace lockstep::test {

std::vector<std::unique_ptr<Device>> devices_under_test() {
  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(cuda::make_device(0, Precision::fp32));
  devices.push_back(cuda::make_device(0, Precision::tf32));
  devices.push_back(cuda::make_device(0, Precision::bf16));
  return devices;
}

namespace {

/// Lets a test change the emulated machine.
struct Host {
  ~Host() { machine = {}; }
  emulator::Machine& machine = emulator::machine();
};

std::string refusal(int local_rank = 0, Precision precision = Precision::fp32) {
  try {
    cuda::make_device(local_rank, precision);
  } catch (const InputError& error) {
    return error.what();
  }
  return "none";
}

}  // namespace

TEST_CASE_METHOD(Host, "Each reason why there is no GPU comes with its remedy", "[cuda]") {
  const auto expect_reason = [](const std::string& cause, const std::string& remedy) {
    CHECK_THAT(refusal(), mentions(cause) && mentions(remedy));
    CHECK(cuda::why_unavailable() == refusal());
  };
  CHECK_FALSE(cuda::why_unavailable());
  machine.gpus = {{.architecture = 35}};
  expect_reason("compute capability 3.5", "-Dgpu_archs=35");
  machine.gpus.clear();
  expect_reason("can see no GPU", "CUDA_VISIBLE_DEVICES");
  machine.driver_version = 11040;
  expect_reason("CUDA 11.4, and this build needs " + std::to_string(CUDART_VERSION / 1000),
                "Update the driver");
  machine.driver_version = 0;
  expect_reason("no NVIDIA driver", "`StrategyOptions::device = DeviceKind::cpu`");
}

TEST_CASE_METHOD(Host, "A GPU that is too old or full is refused to its rank alone", "[cuda]") {
  machine.gpus = {{.architecture = 35}, {}, {.bytes = 0}};
  CHECK_FALSE(cuda::why_unavailable());
  CHECK_THAT(refusal(0), mentions("no code for GPU 0"));
  CHECK_THAT(refusal(0, GENERATE(Precision::tf32, Precision::bf16)),
             mentions("`StrategyOptions::precision = Precision::fp32`"));
  CHECK(refusal(1) == "none");
  CHECK_THAT(refusal(2), mentions("too little free memory"));
}

TEST_CASE("A GPU runs machine code of its own generation, or older PTX", "[cuda]") {
  const std::vector built{75, 86, 90};
  for (const int architecture : {75, 86, 89, 90, 120}) CHECK(cuda::can_run(architecture, built));
  for (const int architecture : {61, 70, 80}) CHECK_FALSE(cuda::can_run(architecture, built));
}

TEST_CASE_METHOD(Host, "Ranks take turns among the GPUs, on any thread", "[cuda]") {
  machine.gpus.resize(2);
  const std::int64_t handles = emulator::live_handles();
  {
    const auto first = cuda::make_device(0, Precision::fp32);
    const auto second = cuda::make_device(1, Precision::fp32);
    CHECK(first->identity() != second->identity());
    CHECK(first->identity() == cuda::make_device(2, Precision::fp32)->identity());

    const Tensor x({1}, std::vector{3.0F});
    const auto square = [&](Device& device) {
      return run(device, kernels::Scale{}, {{x}, {x}}, {{x.shape()}})[0].values<float>()[0];
    };
    float elsewhere = 0;
    std::jthread thread([&] { elsewhere = square(*second); });
    CHECK(square(*first) == 9);
    thread.join();
    CHECK(elsewhere == 9);
    first->make_stream()->capture([] {});
  }
  CHECK(emulator::live_handles() == handles);
}

TEST_CASE("The emulator shows a missing barrier, and one that some threads skip", "[emulator]") {
  const auto misreads = [](bool barrier) {
    std::vector<bool> written(cuda::block_size);
    int count = 0;
    emulator::run_blocks(1, [&] {
      written[threadIdx.x] = true;
      cuda::Warp::sum(0);
      if (barrier) __syncthreads();
      count += written[threadIdx.x ^ cuda::warp_size] ? 0 : 1;
    });
    return count;
  };
  const auto skipping = [] {
    if (threadIdx.x != 7) __syncthreads();
  };
  CHECK_THROWS_WITH(emulator::run_blocks(1, skipping), mentions("never reach"));
  CHECK(misreads(false) > 0);
  CHECK(misreads(true) == 0);
}

TEST_CASE("A tiling gives each element to one thread", "[geometry]") {
  const std::int64_t matrices = GENERATE(1, 3);
  const std::int64_t rows = GENERATE(0, 1, 49, 2049);
  const std::int64_t columns = GENERATE(1, 5, 32, 300);
  const cuda::Tiling tiling(matrices, rows, columns);
  std::vector<int> visits(matrices * rows * columns);
  std::int64_t promised = 0;
  for (std::int64_t block = 0; block < tiling.blocks(); ++block) {
    for (int thread = 0; thread < cuda::block_size; ++thread) {
      const cuda::Strip strip = tiling.strip(tiling.tile(block), thread);
      promised += strip.size();
      for (std::int64_t row = strip.rows.begin; row < strip.rows.end; row += strip.step)
        ++visits.at(strip.index_of(row));
    }
  }
  CAPTURE(matrices, rows, columns);
  CHECK(std::ranges::count(visits, 1) == std::ssize(visits));
  CHECK(promised == std::ssize(visits));
}

TEST_CASE("The large models' column sums fill an H100 several times over", "[geometry]") {
  // In packs of bf16: ResNet-50's first and last batch norm, and GPT-2's layer norm and positions.
  for (const cuda::Tiling& tiling : {cuda::Tiling(1, 256 * 112 * 112, 8),
                                     {1, 256 * 7 * 7, 256},
                                     {1, 16 * 1024, 96},
                                     {1, 16, 1024 * 96}}) {
    CHECK(tiling.blocks() >= 4 * 132);
    CHECK(tiling.blocks() <= 1024);
  }
}

TEST_CASE("Indices go past 32 bits", "[geometry]") {
  const cuda::Images images({70000, 64, 300, 200}, 8);
  const cuda::Pixel last = images.at(images.count() - 1);
  CHECK((last.example == 69999 && last.row == 299 && last.column == 199 && last.pack == 7));
  CHECK(images.index_of(last) == 33599999999);

  const cuda::Tiling tiling(1, std::int64_t{1} << 33U, 8);
  const cuda::Strip strip = tiling.strip(tiling.tile(tiling.blocks() - 1), cuda::block_size - 1);
  CHECK(strip.index_of(strip.rows.begin + (strip.size() - 1) * strip.step) == (1LL << 36U) - 1);
  CHECK_THROWS_WITH(cuda::for_each({}, 1LL << 40U, [](std::int64_t) {}), mentions("too large"));
}

TEST_CASE("A pixel's windows are those that hold it", "[geometry]") {
  const cuda::Slide slide({GENERATE(2, 3, 5), GENERATE(1, 2, 4), GENERATE(0, 1)});
  constexpr int pixels = 11;
  const int windows = (pixels + 2 * slide.padding - slide.size) / slide.stride + 1;
  const auto holds = [](cuda::Slide::Span span, int at) {
    return span.begin <= at && at < span.end;
  };
  for (int pixel = 0; pixel < pixels; ++pixel) {
    for (int window = -1; window <= windows; ++window) {
      const bool exists = window >= 0 && window < windows;
      REQUIRE(holds(slide.windows_over(pixel, windows), window) ==
              (exists && holds(slide.pixels_in(window, pixels), pixel)));
    }
  }
}

}  // namespace lockstep::test
