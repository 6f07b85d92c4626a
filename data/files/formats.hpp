// The reader of each format but tables, among which `open` chooses. All ranks make each call
// together.
#pragma once

#include <lockstep/data/datasets.hpp>

#include "data/files/manifest.hpp"

namespace lockstep::data {

/// Opens IDX or .npy files of inputs, with the files of `options.labels`.
Dataset open_arrays(const FileSet& files, const OpenOptions& options);
Dataset open_tfrecords(const FileSet& files, const OpenOptions& options);
Dataset open_webdataset(const FileSet& files, const OpenOptions& options);
Dataset open_image_folder(const Manifest& files, const OpenOptions& options);

/// These two formats may bring a test set too. They return null if it is asked for and absent.
Dataset open_npz(const FileSet& files, Subset subset, const OpenOptions& options);
Dataset open_cifar10(FileSet files, Subset subset, const OpenOptions& options);

}  // namespace lockstep::data
