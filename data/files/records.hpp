// What the formats share that are read one record at a time: TFRecord, WebDataset, CIFAR-10 and
// folders of images. A format implements `Records`, and `record_source` makes a data set of that.
// An InputError about a record gives only the cause, and the caller adds the record's location.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/files/open_files.hpp"
#include "data/storage.hpp"

namespace lockstep::data {

/// The largest size of a record, a member of a tar file or an image file.
constexpr std::int64_t most_record_bytes = 256 << 20;
void check_record_size(std::int64_t bytes);

/// What `OpenOptions::input_key`, `label_key` and `mask_key` select.
enum class KeyKind : std::uint8_t { input, label, mask };

/// Reports that none of `names` is the key `given` or, if that is empty, that none is the obvious
/// choice. `noun` says what the names are: features, members or arrays.
[[noreturn]] void reject_missing_key(KeyKind kind, std::string_view given, std::string_view noun,
                                     std::span<const std::string> names);

struct RecordInput {
  InputKind kind = InputKind::encoded;
  std::span<const std::byte> bytes;
  DType dtype = DType::u8;
  /// Empty for an encoded image.
  Shape shape;
};

/// A label is its `numbers` or, if there are none, its `name`.
struct RecordLabel {
  std::vector<double> numbers;
  std::string name;

  /// Takes UTF-8 text as the name, without the space around it.
  void set_name(std::string_view text);
  /// Parses a name such as "1.5 2" or "1.5,2" into the numbers. Returns false if it is other text.
  bool parse_numbers();
  /// Makes sure that the label has numbers, as a target of regression must.
  void require_numbers();
  /// Refuses a class that does not have `width` numbers, or with 0 a name, as the other labels do.
  /// If the class is a number, the name becomes its digits.
  void require_class(std::int64_t width);
};

/// One example as its file holds it. A thread reuses one Record, so that reading allocates nothing.
struct Record {
  RecordInput input;
  RecordLabel label;
  /// `input.bytes` points into one of these three.
  std::string bytes;
  std::vector<float> floats;
  Tensor array;
};

/// Which fields of a record to read.
struct Wanted {
  bool input = true;
  bool label = true;
};

/// The index of a data set's records. It is the same on all ranks, and is safe to use from several
/// threads at once.
class Records {
 public:
  virtual ~Records() = default;

  // These seven are what the data set's Source reports.
  const std::string& name() const { return name_; }
  const std::vector<std::string>& notes() const { return notes_; }
  std::uint64_t fingerprint() const { return fingerprint_; }
  virtual std::int64_t size() const = 0;
  virtual std::vector<Part> parts() const = 0;
  virtual void will_read(Range ids) const = 0;
  virtual Reading reading() const = 0;

  /// The `version_in_stores` of its files, with all that decides which label a record has. With 0,
  /// the labels are read at every start.
  virtual std::uint64_t label_version() const { return 0; }

  /// Whether a label that is text may be a caption, which the name of a folder cannot be.
  virtual bool has_free_text() const { return false; }
  /// Returns the ranks that can read a record, or none if all can.
  virtual std::span<const int> readers(std::int64_t id) const = 0;
  /// Names a record for messages, as in "a.tfrecord, record 7".
  virtual std::string location(std::int64_t id) const = 0;
  /// Throws InputError if the record is bad, and Error if its whole file is.
  virtual void read(std::int64_t id, Wanted wanted, Record& to) const = 0;

 protected:
  Records(std::string name, std::vector<std::string> notes)
      : name_(std::move(name)), notes_(std::move(notes)) {}

  std::string name_;
  std::vector<std::string> notes_;
  std::uint64_t fingerprint_ = 0;
};

/// Records that lie one after another in some files. Each file, or shard, is one Part.
class Shards : public Records {
 public:
  std::int64_t size() const override { return starts_.back(); }
  std::vector<Part> parts() const override;
  void will_read(Range ids) const override;
  Reading reading() const override { return reading_of(files(), size()); }
  std::uint64_t label_version() const override { return version_; }
  bool has_free_text() const override { return true; }
  std::span<const int> readers(std::int64_t id) const override;
  std::string location(std::int64_t id) const override;

 protected:
  /// A record's file, and its number in that file.
  struct Position {
    std::size_t file;
    std::int64_t record;
  };
  using Scan = std::function<std::string(const io::RandomFile&, const Heartbeat&)>;

  Shards(const FileSet& set, const OpenOptions& options);

  const std::vector<DataFile>& files() const { return open_.files(); }
  const OpenFiles& open_files() const { return open_; }
  /// Runs `scan` on each file, on one of the ranks that have it, and returns all the results. All
  /// ranks call it together.
  std::vector<std::string> scan_files(const Peers& peers, const Scan& scan) const;
  /// Adds the next file's records to the index, and `hash` to the fingerprint.
  void add_file(std::int64_t records, std::uint64_t hash);
  Position locate(std::int64_t id) const;
  /// Refuses more than `most_record_bytes`.
  void read_bytes(std::size_t file, Range bytes, std::string& to) const;
  /// Returns the bytes that a record takes up in its file.
  virtual Range extent(Position position) const = 0;

 private:
  OpenFiles open_;
  /// The `version_in_stores` of the files, with the options that the index and the labels depend
  /// on.
  std::uint64_t version_;
  /// The id of each file's first record and, last, the size.
  std::vector<std::int64_t> starts_{0};
};

/// The type that all records of a data set should have. One that differs is a bad example.
struct RecordType {
  /// For encoded images, the shape is the one after the transforms.
  StoredInputs input;
  /// How many numbers a label has, or 0 if it is a name.
  std::int64_t label_width = 0;
};

// All ranks make the following calls together.

/// Returns the most common type in a sample of the records, so that a bad record does not set it.
RecordType infer_record_type(const Records& records, const OpenOptions& options);

/// Each class's name or decimal number, and the id of the first record that has it.
using FoundClasses = std::map<std::string, std::int64_t>;
/// Reads the label of every record.
FoundClasses find_classes(const Records& records, const RecordType& type,
                          const OpenOptions& options);

/// Infers the records' type and classes, and returns them as a data set with its transforms.
Dataset record_source(std::unique_ptr<Records> records, const OpenOptions& options);

}  // namespace lockstep::data
