#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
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

/// Files, folders, and patterns such as "part-00*" or "shard-{000..127}.tar".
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

/// The arguments of `hold_out`.
struct HeldOut {
  double fraction = 0;
  std::uint64_t seed = 0;
};

struct OpenOptions {
  /// For IDX and .npy: the file with a label per example, or a pattern for one per file of inputs.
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
  /// Of tables and of labels that are text, by a name that iconv knows. By default UTF-8.
  std::string text_encoding;
  /// Of arrays. Without it, their shape must leave no doubt.
  std::optional<ChannelLayout> layout;
  /// Whether arrays hold pixels, which are divided by 255. Without it, their type, shape and values
  /// must leave no doubt.
  std::optional<bool> pixels;
  /// Of inputs that records hold as bare bytes.
  std::optional<DType> input_type;
  /// Arranges inputs that are stored flat, as [channels, height, width] for example.
  Shape input_shape;
  /// The stored label of class 0. Without it, class numbers that start at 1 are refused.
  std::optional<std::int64_t> first_label;
  TableOptions table;
  Transforms transforms;
  /// The training set's, when opening data to validate or predict on.
  std::optional<Encoding> like;
  /// That of the run whose weights this training set starts from. The inputs are read by it, and
  /// so are the labels, unless they have classes that it lacks. Beside `like`, it says that a run
  /// which resumes has been validated on these files, so that no doubt about them is raised again.
  std::optional<Encoding> start_from;
  /// The validation set's files. Those that the paths cover too are left out.
  Paths validation;
  /// The examples that will be held out. A table learns no statistic or category from them.
  HeldOut held_out;
  /// With ShardBy::host, ranks may have different files.
  ShardBy shard_by = ShardBy::example;
  /// The ranks that make this call together. They compare their files and share the indexing.
  Peers peers;
  /// Where gzipped files are unpacked. By default $LOCKSTEP_CACHE, or else ~/.cache/lockstep.
  std::filesystem::path cache;
};

/// How to read arrays that are in memory. The members mean what those of OpenOptions do.
struct LabelOptions {
  std::int64_t classes = 0;
  Targets targets = Targets::classes;
  bool unit_targets = false;
  std::optional<ChannelLayout> layout;
  std::optional<bool> pixels;
};

/// Opens files of one format, gzipped or not, as the fields "input" and "label". Pixels are divided
/// by 255. Of files that hold a training and a test set it takes the first or, with `like`, the
/// second. What is wrong with the files is the same InputError on all ranks, or else a BadExample
/// when that example is read.
LOCKSTEP_API Dataset open(const Paths& paths, const OpenOptions& options = {});
LOCKSTEP_API Dataset open(const std::filesystem::path& path, const OpenOptions& options = {});
LOCKSTEP_API Dataset open(std::initializer_list<std::filesystem::path> paths,
                          const OpenOptions& options = {});

/// Like `open`, with the test set as the validation set where the files bring one: Keras's x_test
/// and y_test, or CIFAR-10's test_batch.bin. That gets `validation_transforms`, or else the others
/// without chance.
LOCKSTEP_API Split open_split(const Paths& paths, const OpenOptions& options = {},
                              const std::optional<Transforms>& validation_transforms = {});

/// What the names of these files, or of those in these folders, say. Format::by_extension if they
/// say nothing, as with text and tokens. It involves no other rank and throws no InputError.
LOCKSTEP_API Format format_of(const Paths& paths);

/// Like `open`, from arrays in memory, whose first dimension counts the examples.
LOCKSTEP_API Dataset from_tensors(Tensor inputs, Tensor labels, std::int64_t classes = 0);
LOCKSTEP_API Dataset from_tensors(Tensor inputs, Tensor labels, const LabelOptions& options);

/// Fashion-MNIST's 60,000 training and 10,000 test images. Without a folder, it looks in Debian's
/// and then in the cache, $LOCKSTEP_CACHE or ~/.cache/lockstep. It downloads nothing.
LOCKSTEP_API Split fashion_mnist(const std::filesystem::path& folder = {});

/// Random examples, drawn once and repeated without end.
LOCKSTEP_API Dataset synthetic(std::vector<Field> fields, std::uint64_t seed = 0);

/// Holds out a seeded random `fraction` of the examples for validation.
LOCKSTEP_API Split hold_out(const Dataset& dataset, double fraction, std::uint64_t seed = 0);

}  // namespace lockstep::data
