#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/peers.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/data/tables.hpp>
#include <lockstep/data/transforms.hpp>

namespace lockstep::data {

/// A training set and its validation set, which may be null.
struct Split {
  Dataset train;
  Dataset validation;
};

/// Files, folders, and patterns such as "part-00*".
using Paths = std::vector<std::filesystem::path>;

/// How a data set's files are encoded.
enum class Format : std::uint8_t {
  by_extension,
  idx,
  npy,
  npz,
  csv,
  tsv,
  tfrecord,
  webdataset,
  images,
  cifar10
};

/// What the labels are.
enum class Targets : std::uint8_t {
  /// Class numbers or one-hot rows, which become an i32 scalar.
  classes,
  /// Finite numbers, [N] or [N, K], which become f32 of the shape [1] or [K].
  values,
};

struct OpenOptions {
  /// The file with a label per example.
  std::filesystem::path labels;
  Format format = Format::by_extension;
  /// Labels from this number on are refused. With 0, the labels give the class count.
  std::int64_t classes = 0;
  Targets targets = Targets::classes;
  /// With Targets::values, refuses those outside 0 to 1, as binary cross-entropy must.
  bool unit_targets = false;
  /// If not, the examples have only the field "input", and the files need no labels.
  bool labelled = true;
  /// The feature, member or array that holds each part. Without one, the usual names are tried.
  std::string input_key;
  std::string label_key;
  TableOptions table;
  Transforms transforms;
  /// The training set's, when opening data to validate or predict on.
  std::optional<Encoding> like;
  /// With ShardBy::host, ranks may have different files.
  ShardBy shard_by = ShardBy::example;
  /// The ranks that make this call together. They compare their files and share the indexing.
  Peers peers;
};

/// How to read labels that are in memory. The members mean what those of OpenOptions do.
struct LabelOptions {
  std::int64_t classes = 0;
  Targets targets = Targets::classes;
  bool unit_targets = false;
};

/// Opens IDX or .npy files, gzipped or not, as the fields "input" and "label". Pixels of type u8
/// are divided by 255. Throws InputError for whatever is wrong with the files.
Dataset open(const std::filesystem::path& path, const OpenOptions& options = {});

/// Opens a file of inputs that have no labels, as the one field "input".
Dataset open_inputs(const std::filesystem::path& path, Format format = Format::by_extension);

/// Like `open`, from arrays in memory, whose first dimension counts the examples.
Dataset from_tensors(Tensor inputs, Tensor labels, std::int64_t classes = 0);
Dataset from_tensors(Tensor inputs, Tensor labels, const LabelOptions& options);

/// Fashion-MNIST's 60,000 training and 10,000 test images. The default folder is Debian's.
Split fashion_mnist(const std::filesystem::path& folder = "/usr/share/datasets/fashion-mnist");

/// Random examples, drawn once and repeated without end.
Dataset synthetic(std::vector<Field> fields, std::uint64_t seed = 0);

/// Holds out a seeded random `fraction` of the examples for validation.
Split hold_out(const Dataset& dataset, double fraction, std::uint64_t seed = 0);

}  // namespace lockstep::data
