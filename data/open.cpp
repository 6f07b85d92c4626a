#include <algorithm>
#include <utility>

#include <lockstep/data/datasets.hpp>

#include "core/fail.hpp"
#include "data/files/array_files.hpp"
#include "data/files/records.hpp"
#include "data/files/repeats.hpp"
#include "data/files/validation_files.hpp"
#include "data/sampling/overlap.hpp"
#include "data/tables/columns.hpp"
#include "data/tables/table_source.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// An option that the format has no use for would otherwise be ignored in silence.
void check_options(const Agreement& files, const OpenOptions& options) {
  const Format format = files.listing.format;
  if (options.labelled && !options.labels.empty() && format != Format::idx &&
      format != Format::npy) {
    reject("{} has the format {}, which holds its own labels. Leave out the file of labels, {}.",
           files.name, to_string(format), options.labels.string());
  }
  if (options.like && options.like->table && !tables::is_plain(*options.like->table) &&
      format != Format::csv && format != Format::tsv) {
    reject(
        "{} has the format {}, but the training data was a table whose columns are standardised or "
        "hold categories. Give a CSV or TSV file with those columns.",
        files.name, to_string(format));
  }
}

/// One set of CIFAR-10's files. Given alone, test_batch.bin is like any other file.
Dataset open_cifar10(FileSet set, Role role, OpenOptions options) {
  // The format says that they are pixels, however dark they are.
  if (!options.pixels && !options.like && !options.start_from) options.pixels = true;
  const auto is_test = [](const DataFile& file) {
    return lower_case(base_name(file.name)).starts_with("test_batch.");
  };
  const auto tests = std::ranges::count_if(set.files, is_test);
  if (tests > 0 && tests < std::ssize(set.files)) {
    std::erase_if(set.files, [&](auto& file) { return is_test(file) != (role == Role::test); });
    if (role == Role::test) {
      set.notes = {fmt::format("The test set of {} is test_batch.bin.", set.name)};
    }
  } else if (role == Role::test) {
    return nullptr;
  }
  return record_source(index_cifar10(std::move(set)), options);
}

/// Null if the test set is asked for, and the files bring none.
Dataset open_set(const Agreement& files, Role role, const OpenOptions& options) {
  const Format format = files.listing.format;
  if (format == Format::npz) return open_npz(to_file_set(files), role, options);
  if (format == Format::cifar10) return open_cifar10(to_file_set(files), role, options);
  if (role == Role::test) return nullptr;
  switch (format) {
    case Format::images:
      return record_source(index_images(files, options), options);
    case Format::tfrecord:
      return record_source(index_tfrecords(to_file_set(files), options), options);
    case Format::webdataset:
      return record_source(index_webdataset(to_file_set(files), options), options);
    case Format::csv:
    case Format::tsv:
      return transform(open_table(to_file_set(files), options), options.transforms);
    default:
      return open_arrays(to_file_set(files), options);
  }
}

/// The options for a set that goes with `train`.
OpenOptions like(const Source& train, OpenOptions options) {
  options.like = train.encoding();
  options.classes = train.fields().back().classes;
  return options;
}

/// The examples that the files bring for training, none of which validation may see.
Dataset open_training_set(const Agreement& files, const OpenOptions& options) {
  Dataset train = open_set(files, Role::training, options);
  if (files.listing.is_validation_set && !open_set(files, Role::test, like(*train, options))) {
    reject("{}", nothing_left_to_train_on(files.name, options.validation));
  }
  if (options.held_out.fraction > 0) {
    on_each_rank(options.peers, [&](const Heartbeat&) {
      refuse_copied_files(files.listing, *train);
      return "";
    });
    refuse_copied_examples(*train, options.peers);
  }
  return train;
}

}  // namespace

Dataset open(const Paths& paths, const OpenOptions& options) {
  const Agreement files = agree_on_files(paths, options);
  check_options(files, options);
  const Dataset test = options.like ? open_set(files, Role::test, options) : nullptr;
  return test ? test : open_training_set(files, options);
}

Dataset open(const fs::path& path, const OpenOptions& options) {
  return open(Paths{path}, options);
}

Dataset open(std::initializer_list<fs::path> paths, const OpenOptions& options) {
  return open(Paths(paths), options);
}

Split open_split(const Paths& paths, const OpenOptions& options,
                 const std::optional<Transforms>& validation_transforms) {
  const Agreement files = agree_on_files(paths, options);
  check_options(files, options);
  const Dataset train = open_training_set(files, options);
  OpenOptions like_training = like(*train, options);
  like_training.transforms = validation_transforms.value_or(options.transforms.for_evaluation());
  return {train, open_set(files, Role::test, like_training)};
}

}  // namespace lockstep::data
