#include <system_error>
#include <utility>

#include <fnmatch.h>

#include <lockstep/data/datasets.hpp>
#include <lockstep/io/arrays.hpp>

#include "core/fail.hpp"
#include "data/array_source.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

Format array_format(const fs::path& path) {
  const auto named_like = [&](const char* pattern) {
    return fnmatch(pattern, path.filename().c_str(), FNM_CASEFOLD) == 0;
  };
  if (named_like("*.npy") || named_like("*.npy.gz")) return Format::npy;
  // MNIST's own names are train-images-idx3-ubyte.gz and, unpacked, train-images.idx3-ubyte.
  for (const char* pattern : {"*.idx", "*.idx.gz", "*[-._]idx[0-9]*"}) {
    if (named_like(pattern)) return Format::idx;
  }
  // That a file is missing, or a folder, matters more than its name.
  return io::parse_file(path, [](io::InputFile&) -> Format {
    reject("its name does not tell its format. Give --format idx or --format npy.");
  });
}

NamedArray read_array(const fs::path& path, Format format) {
  if (format == Format::by_extension) format = array_format(path);
  // Booleans must not pass for pixels, which are divided by 255.
  return {path.string(),
          format == Format::npy ? io::read_npy(path, /*booleans=*/DType::i8) : io::read_idx(path)};
}

/// One of Fashion-MNIST's files, as published or unpacked.
fs::path find_fashion_file(const fs::path& folder, const std::string& name) {
  for (const fs::path& path : {folder / name, folder / (name + ".gz")}) {
    std::error_code unreachable;
    if (fs::exists(path, unreachable)) return path;
  }
  reject(
      "Fashion-MNIST is not in {}: {}.gz is missing. Install Debian's package "
      "dataset-fashion-mnist, or give the folder of its four files with --data-dir.",
      folder.string(), name);
}

}  // namespace

Dataset open(const fs::path& path, const OpenOptions& options) {
  NamedArray inputs = read_array(path, options.format);
  if (!options.labelled) return array_source(std::move(inputs));
  if (options.labels.empty()) {
    reject(
        "{} comes without labels. Give their file with --labels, or with --val-labels for "
        "validation data.",
        inputs.name);
  }
  return array_source(std::move(inputs), read_array(options.labels, options.format),
                      {options.classes, options.targets, options.unit_targets});
}

Split fashion_mnist(const fs::path& folder) {
  const auto open_part = [&](const std::string& part) {
    const fs::path images = find_fashion_file(folder, part + "-images-idx3-ubyte");
    return open(images,
                {.labels = find_fashion_file(folder, part + "-labels-idx1-ubyte"), .classes = 10});
  };
  return {.train = open_part("train"), .validation = open_part("t10k")};
}

}  // namespace lockstep::data
