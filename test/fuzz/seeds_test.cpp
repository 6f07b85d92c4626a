#include <filesystem>

#include "fuzz/targets.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::fuzz {
namespace {

namespace fs = std::filesystem;

TEST_CASE("every fuzz target survives its seeds, and gets some of them past its parsers") {
  const auto [name, target] = GENERATE(table<std::string, int (*)(std::string_view)>({
      {"arrays", arrays},
      {"text", text},
      {"tokenizers", tokenizers},
      {"jsonl", jsonl},
      {"models", models},
      {"torch", torch},
      {"options", options},
      {"stores", stores},
      {"images", images},
      {"tables", tables},
      {"records", records},
      {"chunks", chunks},
      {"windows", windows},
  }));
  CAPTURE(name);
  int taken = 0;
  for (const fs::directory_entry& seed : fs::recursive_directory_iterator(
           fs::path(LOCKSTEP_FUZZ_SEEDS) / name, fs::directory_options::follow_directory_symlink)) {
    if (seed.is_directory()) continue;
    CAPTURE(seed.path());
    CHECK_NOTHROW(taken += target(test::read_file(seed)));
  }
  CHECK(taken > 0);
}

}  // namespace
}  // namespace lockstep::fuzz
