#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/files/agreement.hpp"
#include "data/files/record.hpp"

namespace lockstep::data {

/// The index of a format that is read a record at a time. It is the same on all ranks, and several
/// threads may use it at once.
class Records {
 public:
  virtual ~Records() = default;

  /// These mean what those of Source do.
  virtual std::string name() const = 0;
  virtual std::int64_t size() const = 0;
  virtual std::vector<Part> parts() const = 0;
  virtual std::uint64_t fingerprint() const = 0;
  virtual std::vector<std::string> notes() const = 0;
  virtual void will_read(Range /*ids*/) const {}

  /// Whether a label that is text may be anything, such as a caption, as a folder's name may not.
  virtual bool has_free_text() const { return false; }

  /// Whether the format itself says that the first class is 0.
  virtual bool numbers_classes_from_zero() const { return false; }

  /// The ranks that can read a record. Empty if all can.
  virtual std::span<const int> readers(std::int64_t id) const = 0;
  /// For messages, such as "a.tfrecord, record 7".
  virtual std::string place(std::int64_t id) const = 0;
  /// Throws InputError, with the cause alone, if the record is bad, and Error if its file is.
  virtual void read(std::int64_t id, Wanted wanted, Record& to) const = 0;
};

// All ranks make these calls together.

std::unique_ptr<Records> index_tfrecords(FileSet files, const OpenOptions& options);
std::unique_ptr<Records> index_webdataset(FileSet files, const OpenOptions& options);
std::unique_ptr<Records> index_cifar10(FileSet files);
std::unique_ptr<Records> index_images(const Agreement& files, const OpenOptions& options);

/// Finds the records' shapes and classes, and makes transformed examples of them.
Dataset record_source(std::unique_ptr<Records> records, const OpenOptions& options);

}  // namespace lockstep::data
