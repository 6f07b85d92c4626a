// `open` and `open_split`: the ranks agree on a manifest of files, the format's reader opens them,
// and checks make sure that no validation example is trained on.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/arrays/windows.hpp"
#include "data/fields.hpp"
#include "data/files/array_keys.hpp"
#include "data/files/formats.hpp"
#include "data/files/remote.hpp"
#include "data/sampling/overlap.hpp"
#include "data/storage.hpp"
#include "data/tables/columns.hpp"
#include "data/tables/table_source.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Files with fewer examples than this, such as images, may be equal by chance.
constexpr std::int64_t least_examples_beyond_chance = 8;

/// Refuses files that are copies of each other, whose examples a random split would put in both
/// sets. `source` was opened from `listing`.
void refuse_copied_files(const Listing& listing, const Source& source) {
  const std::vector<Part> parts = source.parts();
  if (parts.size() != listing.entries.size()) return;
  std::map<std::uint64_t, std::vector<std::size_t>> by_digest;
  std::size_t compared = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const FileDigest& digest = listing.entries[i].digest;
    if (parts[i].size == 0 || digest == FileDigest()) continue;
    by_digest[hash_value(digest)].push_back(i);
    ++compared;
  }

  std::map<std::size_t, std::size_t> groups_by_size;
  for (const auto& [digest, files] : by_digest) ++groups_by_size[files.size()];
  // Copying a folder puts all files in groups of one size. Chance does so for a third at most.
  const bool are_mostly_copied = std::ranges::any_of(groups_by_size, [&](const auto& entry) {
    const auto [size, groups] = entry;
    return size > 1 && groups + 2 >= size && size * groups > compared * 3 / 4;
  });
  for (const auto& [digest, files] : by_digest) {
    if (files.size() == 1) continue;
    if (!are_mostly_copied && parts[files[0]].size < least_examples_beyond_chance) continue;
    reject(
        "{} is a copy of {}, so `HeldOut::fraction` would put its examples in both sets. Leave "
        "the copies out.",
        listing.name(listing.entries[files[1]]), listing.name(listing.entries[files[0]]));
  }
}

/// Refuses what only arrays can do, for files of other formats.
void check_array_options(const Manifest& files, const OpenOptions& options) {
  const Format format = files.listing.format;
  const bool is_named = names_its_arrays(format);
  const bool is_array = holds_arrays(format);
  const bool is_table = format == Format::csv || format == Format::tsv;
  const auto refuse = [&](std::string_view cause) {
    reject("{} has the format {}, and {}.", files.name, to_string(format), cause);
  };
  const bool reads_labels = options.labelled && !options.autoencoder;
  const std::int64_t inputs = std::ssize(input_keys(options));
  if (!is_named && inputs > 1)
    refuse("only a .npz or HDF5 file can give `OpenOptions::input_key` several names");
  if (!is_named && options.windows.axis) refuse("`TimeWindows::axis` needs a .npz or HDF5 file");
  if (!is_named && reads_labels && !options.mask_key.empty()) {
    refuse(
        "`OpenOptions::mask_key` needs a .npz or HDF5 file. In other arrays, store NaN where a "
        "label does "
        "not count, and give `OpenOptions::mask_nan = true`");
  }
  if (!is_array && reads_labels && options.mask_nan) refuse("`OpenOptions::mask_nan` needs arrays");
  if (!is_array && options.fill_inputs) refuse("`OpenOptions::fill_inputs` needs arrays");
  if (is_table && options.autoencoder) {
    refuse("`OpenOptions::autoencoder` takes no table. Save its numbers as a .npy file");
  }
  if (!is_array && is_standardized(trained_encoding(options))) {
    refuse("the model was trained on standardized arrays. Give a .npy, .npz or HDF5 file");
  }
  if (!is_array && !is_table && options.standardize) {
    refuse(
        "`OpenOptions::standardize = true` is for tables and arrays. Normalize images with "
        "`OpenOptions::transforms`");
  }
  if (options.like && inputs != 1 + std::ssize(options.like->more_inputs)) {
    reject("the model was trained on {}, and `OpenOptions::input_key` gives {}.",
           plural(1 + std::ssize(options.like->more_inputs), "input"), inputs);
  }
}

/// Refuses options that the format cannot follow, which would otherwise be ignored in silence.
void check_options(const Manifest& files, const OpenOptions& options) {
  check_windows(options);
  check_array_options(files, options);
  const Format format = files.listing.format;
  if (options.labelled && !options.labels.empty() && format != Format::idx &&
      format != Format::npy) {
    reject("{} has the format {}, which holds its own labels. Leave out the file of labels, {}.",
           files.name, to_string(format), options.labels.string());
  }
  if (options.like && options.like->table && !tables::is_plain(*options.like->table) &&
      format != Format::csv && format != Format::tsv) {
    reject(
        "{} has the format {}, but the training data was a table whose columns are standardized or "
        "hold categories. Give a CSV or TSV file with those columns.",
        files.name, to_string(format));
  }
}

Manifest checked_manifest(const Paths& paths, const OpenOptions& options) {
  OpenOptions for_listing = options;
  for_listing.labelled = options.labelled && !options.autoencoder;
  Manifest files = build_manifest(without_secrets(paths), for_listing);
  check_options(files, options);
  return files;
}

Dataset open_format(const Manifest& files, Subset subset, const OpenOptions& options) {
  const Format format = files.listing.format;
  if (names_its_arrays(format)) return open_named_arrays(to_file_set(files), subset, options);
  if (format == Format::cifar10) return open_cifar10(to_file_set(files), subset, options);
  if (subset == Subset::test) return nullptr;
  switch (format) {
    case Format::images:
      return open_image_folder(files, options);
    case Format::tfrecord:
      return open_tfrecords(to_file_set(files), options);
    case Format::webdataset:
      return open_webdataset(to_file_set(files), options);
    case Format::csv:
    case Format::tsv:
      return transform(open_table(to_file_set(files), options), options.transforms);
    default:
      return open_arrays(to_file_set(files), options);
  }
}

/// Returns null if the test set is asked for, and the files bring none.
Dataset open_subset(const Manifest& files, Subset subset, OpenOptions options) {
  if (!options.autoencoder || !options.labelled) return open_format(files, subset, options);
  options.labelled = false;
  return inputs_as_targets(open_format(files, subset, options), options.unit_targets);
}

/// Returns the options that read other examples by the encoding of `train`.
OpenOptions validation_options(const Source& train, OpenOptions options) {
  options.like = train.encoding();
  options.classes = train.fields().back().classes;
  return options;
}

/// Opens the training examples, and refuses them if validation would see any of them too.
Dataset open_training_set(const Manifest& files, const OpenOptions& options) {
  Dataset train = open_subset(files, Subset::training, options);
  if (files.listing.is_validation_set &&
      !open_subset(files, Subset::test, validation_options(*train, options))) {
    reject("{}", nothing_left_to_train_on(files.name, options.validation));
  }
  if (options.held_out.fraction > 0) {
    on_each_rank(options.peers, [&](const Heartbeat&) {
      refuse_copied_files(files.listing, *train);
      return "";
    });
    return check_copies(train, options.peers);
  }
  return train;
}

}  // namespace

Dataset open(const Paths& paths, const OpenOptions& given) {
  const io::StoreScope scope;
  const OpenOptions options = without_secrets(given);
  const Manifest files = checked_manifest(paths, options);
  const Dataset test = options.like ? open_subset(files, Subset::test, options) : nullptr;
  return test ? test : open_training_set(files, options);
}

Dataset open(const fs::path& path, const OpenOptions& options) {
  return open(Paths{path}, options);
}

Dataset open(std::initializer_list<fs::path> paths, const OpenOptions& options) {
  return open(Paths(paths), options);
}

Split open_split(const Paths& paths, const OpenOptions& given,
                 const std::optional<Transforms>& validation_transforms) {
  const io::StoreScope scope;
  const OpenOptions options = without_secrets(given);
  const Manifest files = checked_manifest(paths, options);
  const Dataset train = open_training_set(files, options);
  OpenOptions like_training = validation_options(*train, options);
  like_training.transforms = validation_transforms.value_or(options.transforms.for_evaluation());
  return {train, open_subset(files, Subset::test, like_training)};
}

}  // namespace lockstep::data
