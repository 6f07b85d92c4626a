#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/range.hpp>
#include <lockstep/core/shape.hpp>
#include <lockstep/data/encoding.hpp>

namespace lockstep::data {

/// One part of every example, such as the image or the label.
struct Field {
  std::string name;
  /// f32 for measurements, i32 for classes and tokens.
  DType dtype = DType::f32;
  /// The shape of one example. Images are [channels, height, width].
  Shape shape;
  /// For classes and tokens, one more than the largest value; otherwise 0.
  std::int64_t classes = 0;

  std::size_t bytes() const { return static_cast<std::size_t>(shape.elements()) * size_of(dtype); }
  bool operator==(const Field&) const = default;
};

/// Names the example to read. Seed and epoch key its random transforms.
struct ExampleKey {
  std::int64_t id = 0;
  std::int64_t epoch = 0;
  std::uint64_t seed = 0;
};

/// Consecutive examples that are stored together, as in one file.
struct Part {
  std::int64_t size = 0;
  /// The ranks that can read it. Empty if all can.
  std::vector<int> readers;

  bool operator==(const Part&) const = default;
};

/// Which examples a rank trains on.
enum class ShardBy : std::uint8_t {
  /// Its slice of each global batch, so that the rank count does not change the training.
  example,
  /// Every Nth file, shuffled within windows, for storage that is slow to seek.
  file,
  /// The files that its host has.
  host,
};

/// What `Source::read` throws for an example that cannot be used. It names the file and the line or
/// record.
class LOCKSTEP_API BadExample : public InputError {
 public:
  using InputError::InputError;
};

/// What a source asks of its loader, in place of the loader's options of the same names.
struct Reading {
  std::optional<int> threads;
  std::optional<int> prefetch;
  std::optional<bool> skip_bad;
  /// Whether `will_read` should hear of every example, many steps before it is read. That hides the
  /// latency of storage such as an object store.
  bool announce = false;
  /// About how many bytes an example takes in that storage. Larger ones are announced later.
  std::int64_t stored_bytes = 0;
  /// Whether arrays stay on disk that release 0.1.0 loaded, and so knew by another fingerprint.
  bool has_large_arrays = false;
};

/// A map-style data set: a length, and a function that reads an example by its id. Sharding,
/// shuffling and prefetching are built on these two.
class LOCKSTEP_API Source {
 public:
  /// The size of a source that has no epochs.
  static constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max();

  virtual ~Source() = default;
  /// What messages call it, such as its file's path.
  virtual std::string name() const = 0;
  virtual std::int64_t size() const = 0;
  /// The fields of every example, inputs first and labels last.
  virtual const std::vector<Field>& fields() const = 0;
  /// Writes one example, field `i` to `to[i]`. Several threads call it at once.
  virtual void read(const ExampleKey& key, std::span<void* const> to) const = 0;

  /// How the examples are stored, in the order of their ids. It is the same on all ranks.
  virtual std::vector<Part> parts() const { return {{.size = size(), .readers = {}}}; }
  /// A hash of the examples and not of their path, so that a run refuses to resume on other data.
  /// It is the same on all ranks. With 0, only the size and the fields are compared.
  virtual std::uint64_t fingerprint() const { return 0; }
  /// How its files became numbers.
  virtual Encoding encoding() const {
    Encoding plain;
    plain.input = fields().front().shape;
    return plain;
  }
  /// Lines for the user about what was found, such as a count of missing cells.
  virtual std::vector<std::string> notes() const { return {}; }
  /// Writes the last field alone. Override it where that saves work, such as decoding an image.
  virtual void read_label(const ExampleKey& key, void* to) const;
  /// Says that these examples of one part will soon be read in any order, so that storage which is
  /// slow to seek can fetch them in one sweep. Several threads call it at once.
  virtual void will_read(Range /*ids*/) const {}
  virtual Reading reading() const { return {}; }
};

using Dataset = std::shared_ptr<const Source>;

/// Passes every call on to another source. Derive from it, and override what differs.
class LOCKSTEP_API SourceWrapper : public Source {
 public:
  explicit SourceWrapper(Dataset inner);

  std::string name() const override { return inner_->name(); }
  std::int64_t size() const override { return inner_->size(); }
  const std::vector<Field>& fields() const override { return inner_->fields(); }
  void read(const ExampleKey& key, std::span<void* const> to) const override {
    inner_->read(key, to);
  }
  std::vector<Part> parts() const override { return inner_->parts(); }
  std::uint64_t fingerprint() const override { return inner_->fingerprint(); }
  Encoding encoding() const override { return inner_->encoding(); }
  std::vector<std::string> notes() const override { return inner_->notes(); }
  void read_label(const ExampleKey& key, void* to) const override { inner_->read_label(key, to); }
  void will_read(Range ids) const override { inner_->will_read(ids); }
  Reading reading() const override { return inner_->reading(); }

 protected:
  const Source& inner() const { return *inner_; }

 private:
  Dataset inner_;
};

}  // namespace lockstep::data
