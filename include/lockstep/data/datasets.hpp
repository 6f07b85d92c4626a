// Opens data sets of arrays, records, images and tables, from files or from memory.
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
  cifar10,
  /// It includes NetCDF-4.
  hdf5
};

/// What the labels are.
enum class Targets : std::uint8_t {
  /// Class numbers or one-hot rows, which become an i32 scalar. Arrays may also hold a field of
  /// class numbers, such as [N, H, W], where those below 0 do not count.
  classes,
  /// Finite numbers, [N] or [N, K], which become f32 of the shape [1] or [K]. Arrays may also hold
  /// a field of any shape, which gets its channels first.
  values,
};

/// The arguments of `hold_out`.
struct HeldOut {
  double fraction = 0;
  std::uint64_t seed = 0;
};

/// Cuts the time series of a .npz or HDF5 file into examples. The input is `history` consecutive
/// states, as channels, and the label is the state `lead` steps after the last of them.
struct TimeWindows {
  /// The axis of time: 0, or 1 if axis 0 counts separate series. Without it, there are no windows.
  std::optional<int> axis;
  std::int64_t history = 1;
  std::int64_t lead = 1;
  /// The share of each file that `open_split` validates on: its last steps, or with axis 1 its last
  /// series. Neighbouring windows share states, so a random share would leak.
  double validation = 0;
};

struct OpenOptions {
  /// For IDX and .npy, the file of labels, or a pattern with one such file for each file of inputs.
  std::filesystem::path labels;
  Format format = Format::by_extension;
  /// The number of classes. Labels from this number on are refused. With 0, it is inferred.
  std::int64_t classes = 0;
  Targets targets = Targets::classes;
  /// With Targets::values, refuses targets outside 0 to 1, which binary cross-entropy cannot take.
  bool unit_targets = false;
  /// If false, the examples have only the field "input", and the files need no labels.
  bool labelled = true;
  /// The feature, tar member or array that holds each field. If empty, the usual names are tried.
  /// A .npz or HDF5 file may give several inputs, as in "velocity,viscosity", whose fields have
  /// those names. It may also give several arrays as the channels of one field, as in "u+v+p".
  std::string input_key;
  std::string label_key;
  /// The array of a .npz or HDF5 file that is 0 where a label does not count. Such a class becomes
  /// -1, and such a target NaN, for `models::Objective::masked`.
  std::string mask_key;
  /// Whether a NaN among the labels of arrays does not count. Otherwise its example is bad.
  bool mask_nan = false;
  /// What a missing value or a NaN becomes among the inputs of arrays. Without it, its example is
  /// bad.
  std::optional<float> fill_inputs;
  /// Reads HDF5 files as they are stored. Otherwise `scale_factor` and `add_offset` are applied,
  /// and fill values become NaN.
  bool raw_values = false;
  TimeWindows windows;
  /// Makes the first input, after its transforms, the target. The files then need no labels.
  bool autoencoder = false;
  /// The encoding of tables and of text labels, by a name that iconv knows. The default is UTF-8.
  std::string text_encoding;
  /// Where arrays have their channels. It is required if their shape is ambiguous.
  std::optional<ChannelLayout> layout;
  /// Whether arrays hold pixels, which are divided by 255. It is required if their type, shape and
  /// values are ambiguous.
  std::optional<bool> pixels;
  /// Gives each channel or column of arrays mean 0 and standard deviation 1: that of the inputs
  /// and, without `unit_targets`, that of numeric targets. `like` and `start_from` bring their own.
  bool standardize = false;
  /// For each input of arrays, whether it holds ids, which are never scaled. Missing entries are
  /// false.
  std::vector<bool> holds_ids;
  /// The element type of inputs that records hold as raw bytes.
  std::optional<DType> input_type;
  /// The shape for inputs that are stored flat, such as [channels, height, width]. It also tells a
  /// signal, [channels, length], and a volume, [1, depth, height, width], from an image.
  Shape input_shape;
  /// The axes of the first input's grid, if the model tells: 1 for signals, or 3 for volumes.
  /// Arrays then need no `input_shape`.
  int grid_axes = 0;
  /// For a model of fixed shapes, those of its inputs and its output. Arrays that have them are
  /// taken as they are, and the labels of an output with several axes are a field.
  std::vector<Shape> model_inputs;
  Shape model_output;
  /// The stored label of class 0. Without it, class numbers that start at 1 are refused.
  std::optional<std::int64_t> first_label;
  TableOptions table;
  Transforms transforms;
  /// The training set's encoding. Set it when opening data to validate or predict on.
  std::optional<Encoding> like;
  /// With `like`, says that a run which resumes has been validated on these files before. They are
  /// then read as they were, and not checked again for values that differ from the training data.
  bool resumes = false;
  /// The encoding of the run whose weights this training set starts from. The inputs are read by
  /// it, and so are the labels, unless they have classes that it lacks.
  std::optional<Encoding> start_from;
  /// The validation set's files. They are left out of this data set, even if its paths cover them.
  Paths validation;
  /// The examples that will be held out. No statistic or category is learnt from them.
  HeldOut held_out;
  /// With ShardBy::host, ranks may have different files.
  ShardBy shard_by = ShardBy::example;
  /// The ranks that make this call together. They compare their files and share the indexing.
  Peers peers;
  /// Where gzipped files are unpacked. By default $LOCKSTEP_CACHE, or else ~/.cache/lockstep.
  std::filesystem::path cache;
  /// The memory, in MiB, in which a data set of HDF5 files keeps unpacked chunks.
  std::int64_t chunk_cache = 256;
};

/// How to read arrays that are in memory. The members mean what those of OpenOptions do.
struct LabelOptions {
  std::int64_t classes = 0;
  Targets targets = Targets::classes;
  bool unit_targets = false;
  std::optional<ChannelLayout> layout;
  std::optional<bool> pixels;
};

/// Opens files of one format, gzipped or not, as the fields "input" and "label". If the files hold
/// a training and a test set, it opens the training set or, with `options.like`, the test set. A
/// fault in the files throws the same InputError on all ranks. A fault in one example throws
/// BadExample when that example is read.
LOCKSTEP_API Dataset open(const Paths& paths, const OpenOptions& options = {});
LOCKSTEP_API Dataset open(const std::filesystem::path& path, const OpenOptions& options = {});
LOCKSTEP_API Dataset open(std::initializer_list<std::filesystem::path> paths,
                          const OpenOptions& options = {});

/// Like `open`, but also returns the test set as the validation set, if the files bring one:
/// Keras's x_test and y_test, or CIFAR-10's test_batch.bin. That set gets `validation_transforms`,
/// or else `options.transforms` with each random transform replaced by its deterministic form.
LOCKSTEP_API Split open_split(const Paths& paths, const OpenOptions& options = {},
                              const std::optional<Transforms>& validation_transforms = {});

/// Returns the format that the files' names show, or else Format::by_extension, as for text and
/// tokens. It involves no other rank and throws no InputError.
LOCKSTEP_API Format format_of(const Paths& paths);

/// Like `open`, from arrays in memory, whose first dimension counts the examples.
LOCKSTEP_API Dataset from_tensors(Tensor inputs, Tensor labels, std::int64_t classes = 0);
LOCKSTEP_API Dataset from_tensors(Tensor inputs, Tensor labels, const LabelOptions& options);

/// Fashion-MNIST's 60,000 training and 10,000 test images. Without a folder, it looks in Debian's
/// and then in the cache, $LOCKSTEP_CACHE or ~/.cache/lockstep. It downloads nothing.
LOCKSTEP_API Split fashion_mnist(const std::filesystem::path& folder = {});

/// Returns an endless data set that repeats a small pool of random examples, for benchmarks.
LOCKSTEP_API Dataset synthetic(std::vector<Field> fields, std::uint64_t seed = 0);

/// Holds out a seeded random `fraction` of the examples for validation.
LOCKSTEP_API Split hold_out(const Dataset& dataset, double fraction, std::uint64_t seed = 0);

}  // namespace lockstep::data
