// Finds Fashion-MNIST's files: in Debian's package, or in the cache that
// scripts/fetch-fashion-mnist fills.
#include <array>
#include <cstdlib>
#include <system_error>

#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr std::array fashion_mnist_files{"train-images-idx3-ubyte", "train-labels-idx1-ubyte",
                                         "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"};

fs::path path_in_environment(const char* variable) {
  const char* const text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? text : "";
}

Paths usual_folders() {
  const fs::path cache = path_in_environment("LOCKSTEP_CACHE");
  return {
      "/usr/share/datasets/fashion-mnist",
      (cache.empty() ? path_in_environment("HOME") / ".cache/lockstep" : cache) / "fashion-mnist"};
}

/// Returns the folder's files of Fashion-MNIST, gzipped or not, up to the first that is missing.
Paths find_files(const fs::path& folder) {
  Paths files;
  for (const std::string name : fashion_mnist_files) {
    std::error_code unreachable;
    const fs::path file = folder / (fs::exists(folder / name, unreachable) ? name : name + ".gz");
    if (!fs::exists(file, unreachable)) break;
    files.push_back(file);
  }
  return files;
}

}  // namespace

Split fashion_mnist(const fs::path& folder) {
  std::string looked;
  Paths files;
  for (const fs::path& place : folder.empty() ? usual_folders() : Paths{folder}) {
    files = find_files(place);
    if (files.size() == fashion_mnist_files.size()) {
      return {.train = open(files[0], {.labels = files[1], .classes = 10}),
              .validation = open(files[2], {.labels = files[3], .classes = 10})};
    }
    looked += (looked.empty() ? "" : " or ") + place.string();
  }
  reject(
      "Fashion-MNIST is not in {}: {}.gz is missing.\nDownload it on a login node with "
      "scripts/fetch-fashion-mnist (installed as lockstep-fetch-fashion-mnist), install Debian's "
      "package dataset-fashion-mnist, or give the folder of its four files with "
      "`fashion_mnist(folder)`.",
      looked, fashion_mnist_files.at(files.size()));
}

}  // namespace lockstep::data
