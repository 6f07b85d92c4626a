// The reader of each format but tables, among which `open` chooses. All ranks make each call
// together.
#pragma once

#include <lockstep/data/datasets.hpp>

#include "data/files/manifest.hpp"

namespace lockstep::data {

/// Whether a file holds several arrays, among which keys choose.
constexpr bool names_its_arrays(Format format) {
  return format == Format::npz || format == Format::hdf5;
}

constexpr bool holds_arrays(Format format) {
  return names_its_arrays(format) || format == Format::npy || format == Format::idx;
}

/// Opens IDX or .npy files of inputs, with the files of `options.labels`.
Dataset open_arrays(const FileSet& files, const OpenOptions& options);
Dataset open_tfrecords(const FileSet& files, const OpenOptions& options);
Dataset open_webdataset(const FileSet& files, const OpenOptions& options);
Dataset open_image_folder(const Manifest& files, const OpenOptions& options);

/// The formats .npz, HDF5 and CIFAR-10 may bring a test set too. These return null if it is asked
/// for and absent.
Dataset open_named_arrays(const FileSet& files, Subset subset, const OpenOptions& options);
Dataset open_cifar10(FileSet files, Subset subset, const OpenOptions& options);

}  // namespace lockstep::data
