#pragma once

#include <cstdlib>
#include <filesystem>

#include "support/catch.hpp"

namespace lockstep::test {

/// Skips the case if Fashion-MNIST was never fetched. It does not ask the library, whose fault must
/// fail the case.
inline void need_fashion_mnist() {
  namespace fs = std::filesystem;
  const auto path_in = [](const char* variable) {
    const char* const text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    return fs::path(text != nullptr ? text : "");
  };
  fs::path cache = path_in("LOCKSTEP_CACHE");
  if (cache.empty()) cache = path_in("HOME") / ".cache/lockstep";
  for (const fs::path& folder : {fs::path("/usr/share/datasets"), cache}) {
    if (fs::exists(folder / "fashion-mnist/train-images-idx3-ubyte.gz")) return;
  }
  skip("Fashion-MNIST is absent. Run scripts/fetch-fashion-mnist.");
}

}  // namespace lockstep::test
