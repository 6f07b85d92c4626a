// What a file's name says about it: its format, its subset, and whether it holds data at all.
#include <algorithm>
#include <array>
#include <utility>

#include <fnmatch.h>

#include "data/files/paths.hpp"

namespace lockstep::data {
namespace {

/// The first match counts. TensorFlow Datasets numbers its shards after the extension, and MNIST's
/// own names are train-images-idx3-ubyte and train-images.idx3-ubyte.
constexpr std::array<std::pair<const char*, Format>, 30> format_patterns{{
    {"*.jpg", Format::images},
    {"*.jpeg", Format::images},
    {"*.png", Format::images},
    {"*.bmp", Format::images},
    {"*.pgm", Format::images},
    {"*.ppm", Format::images},
    {"*.tif", Format::images},
    {"*.tiff", Format::images},
    {"*.webp", Format::images},
    {"*.npy", Format::npy},
    {"*.npz", Format::npz},
    {"*.h5", Format::hdf5},
    {"*.hdf5", Format::hdf5},
    {"*.hdf", Format::hdf5},
    {"*.he5", Format::hdf5},
    {"*.nc", Format::hdf5},
    {"*.nc4", Format::hdf5},
    {"*.csv", Format::csv},
    {"*.tsv", Format::tsv},
    {"*.tar", Format::webdataset},
    {"*.tgz", Format::webdataset},
    {"*.tfrec", Format::tfrecord},
    {"*.tfrecord", Format::tfrecord},
    {"*.tfrecords", Format::tfrecord},
    {"*.tfrecord[-_.][0-9]*", Format::tfrecord},
    {"*.tfrecords[-_.][0-9]*", Format::tfrecord},
    {"data_batch_*.bin", Format::cifar10},
    {"test_batch.bin", Format::cifar10},
    {"*.idx", Format::idx},
    {"*[-._]idx[0-9]*", Format::idx},
}};

}  // namespace

std::string_view base_name(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

Format format_by_name(std::string_view name) {
  std::string lower = lower_case(base_name(name));
  if (lower.ends_with(".gz")) lower.resize(lower.size() - 3);
  for (const auto& [pattern, format] : format_patterns) {
    if (fnmatch(pattern, lower.c_str(), 0) == 0) return format;
  }
  return Format::by_extension;
}

bool is_jpeg_or_png(std::string_view name) {
  std::string lower = lower_case(name);
  if (lower.ends_with(".gz")) lower.resize(lower.size() - 3);
  return lower.ends_with(".jpg") || lower.ends_with(".jpeg") || lower.ends_with(".png");
}

bool is_unsupported_image(std::string_view name) {
  constexpr std::array<std::string_view, 14> extensions{".avif", ".cr2",  ".dcm",  ".dng",  ".exr",
                                                        ".gif",  ".heic", ".heif", ".jfif", ".jp2",
                                                        ".jxl",  ".nef",  ".pbm",  ".tga"};
  const std::string lower = lower_case(name);
  return std::ranges::any_of(extensions,
                             [&](auto extension) { return lower.ends_with(extension); });
}

std::string_view to_string(Format format) {
  constexpr std::array<std::string_view, 11> names{"auto",   "idx",     "npy",      "npz",
                                                   "csv",    "tsv",     "tfrecord", "webdataset",
                                                   "images", "cifar10", "hdf5"};
  return names.at(static_cast<std::size_t>(format));
}

bool is_junk(std::string_view name) {
  // A leading underscore alone does not make junk, since cameras write _DSC0001.JPG.
  constexpr std::array<std::string_view, 9> starts{".",          "__MACOSX",  "_SUCCESS",
                                                   "_temporary", "_started_", "_committed_",
                                                   "Thumbs.db",  "@eaDir",    "desktop.ini"};
  return name.ends_with('~') || name.ends_with(":Zone.Identifier") ||
         std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); });
}

bool names_subset(std::string_view text, Subset subset) {
  std::string words = ' ' + lower_case(text) + ' ';
  std::ranges::replace_if(
      words, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  const auto has = [&](const char* word) { return words.find(word) != std::string::npos; };
  if (subset == Subset::training) return has(" train ") || has(" training ");
  return has(" val ") || has(" valid ") || has(" validation ") || has(" test ") || has(" testing ");
}

}  // namespace lockstep::data
