// The sources that keep their examples' ids: from_function, map, cache and prefetch.
#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

void check_function(const std::vector<Field>& fields, bool has_function) {
  if (fields.empty()) reject("an example needs at least one field");
  if (!has_function) reject("expected a function of an example, found an empty one");
}

class FunctionSource final : public Source {
 public:
  FunctionSource(std::int64_t size, std::vector<Field> fields, ExampleFunction look_up,
                 SourceOptions options)
      : size_(size),
        fields_(std::move(fields)),
        look_up_(std::move(look_up)),
        options_(std::move(options)) {}

  std::string name() const override { return options_.name; }
  std::int64_t size() const override { return size_; }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override { return options_.fingerprint; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    require_example(*this, key.id);
    look_up_(key, Example(fields_, to));
  }

 private:
  std::int64_t size_;
  std::vector<Field> fields_;
  ExampleFunction look_up_;
  SourceOptions options_;
};

/// The base of `map`. Its function may make the label of any field, so all fields are read for it.
class Mapped : public SourceWrapper {
 public:
  using SourceWrapper::SourceWrapper;

  void read_label(const ExampleKey& key, void* to) const override {
    Source::read_label(key, to);  // NOLINT(bugprone-parent-virtual-call)
  }
};

class MappedInPlace final : public Mapped {
 public:
  MappedInPlace(Dataset dataset, ExampleFunction change)
      : Mapped(std::move(dataset)), change_(std::move(change)) {}

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    inner().read(key, to);
    change_(key, Example(fields(), to));
  }

 private:
  ExampleFunction change_;
};

class MappedToFields final : public Mapped {
 public:
  MappedToFields(Dataset dataset, std::vector<Field> fields, Conversion convert)
      : Mapped(std::move(dataset)), fields_(std::move(fields)), convert_(std::move(convert)) {}

  const std::vector<Field>& fields() const override { return fields_; }

  /// The inner encoding holds only as far as the fields are the same.
  Encoding encoding() const override {
    if (fields_ == inner().fields()) return inner().encoding();
    Encoding encoding{.input = fields_.front().shape};
    if (fields_.back() == inner().fields().back()) encoding.classes = inner().encoding().classes;
    return encoding;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    ExampleBuffer from = borrow();
    inner().read(key, from.addresses);
    convert_(key, Example(inner().fields(), from.addresses), Example(fields_, to));
    const std::lock_guard lock(mutex_);
    spare_.push_back(std::move(from));
  }

 private:
  /// Takes a buffer from the pool, which grows to as many as there are threads that read at once.
  ExampleBuffer borrow() const {
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) return ExampleBuffer(inner().fields());
    ExampleBuffer buffer = std::move(spare_.back());
    spare_.pop_back();
    return buffer;
  }

  std::vector<Field> fields_;
  Conversion convert_;
  mutable std::mutex mutex_;
  mutable std::vector<ExampleBuffer> spare_;
};

/// The table of rows takes 4 bytes an example.
constexpr std::int64_t most_cached_examples = std::int64_t{1} << 30;

/// Examples get rows as they come, so a rank spends memory only on those that it reads. None is
/// evicted: where each is read once an epoch, no other choice would be read more often.
class Cache final : public SourceWrapper {
 public:
  Cache(Dataset dataset, std::size_t most_bytes) : SourceWrapper(std::move(dataset)) {
    if (size() > most_cached_examples) {
      reject("{} has more than {}, too many to cache. Take some of it.", name(),
             plural(most_cached_examples, "example"));
    }
    for (const Field& field : fields()) row_bytes_ += field.bytes();
    capacity_ = std::min<std::size_t>(size(), most_bytes / std::max<std::size_t>(row_bytes_, 1));
    rows_ = std::make_unique_for_overwrite<std::byte[]>(capacity_ * row_bytes_);
    row_of_ = std::vector<std::atomic<std::uint32_t>>(size());
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    require_example(*this, key.id);
    std::atomic<std::uint32_t>& kept = row_of_[key.id];
    if (const std::uint32_t row = kept.load(std::memory_order_acquire); row > 0) {
      const std::byte* from = &rows_[(row - 1) * row_bytes_];
      for (std::size_t i = 0; i < to.size(); ++i) {
        std::copy_n(from, fields()[i].bytes(), static_cast<std::byte*>(to[i]));
        from += fields()[i].bytes();
      }
      return;
    }
    // The epoch that first brings an example here depends on the rank count, so epoch 0 is read.
    inner().read({.id = key.id}, to);
    const std::size_t row = rows_used_++;
    if (row >= capacity_) return;
    std::byte* into = &rows_[row * row_bytes_];
    for (std::size_t i = 0; i < to.size(); ++i) {
      into = std::copy_n(static_cast<const std::byte*>(to[i]), fields()[i].bytes(), into);
    }
    kept.store(static_cast<std::uint32_t>(row + 1), std::memory_order_release);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    inner().read_label({.id = key.id}, to);
  }

  void will_read(Range ids) const override {
    const auto is_kept = [](const std::atomic<std::uint32_t>& row) { return row > 0; };
    if (!std::all_of(row_of_.begin() + ids.begin, row_of_.begin() + ids.end, is_kept))
      inner().will_read(ids);
  }

 private:
  std::size_t row_bytes_ = 0;
  std::size_t capacity_ = 0;
  /// The cached examples. Pages are untouched until they are used.
  std::unique_ptr<std::byte[]> rows_;
  /// By id, the example's row counted from 1, or 0 if it is not cached.
  mutable std::vector<std::atomic<std::uint32_t>> row_of_;
  mutable std::atomic<std::size_t> rows_used_ = 0;
};

class Prefetched final : public SourceWrapper {
 public:
  Prefetched(Dataset dataset, int batches, int threads)
      : SourceWrapper(std::move(dataset)), reading_(inner().reading()) {
    reading_.prefetch = batches;
    reading_.threads = threads;
  }

  Reading reading() const override { return reading_; }

 private:
  Reading reading_;
};

}  // namespace

void* Example::address(std::size_t index, DType dtype) const {
  if (index >= fields_.size()) {
    fail("an example of {} has no field {}", plural(std::ssize(fields_), "field"), index);
  }
  if (fields_[index].dtype != dtype) {
    fail("the field \"{}\" is {}, not {}", fields_[index].name, to_string(fields_[index].dtype),
         to_string(dtype));
  }
  return memory_[index];
}

Dataset from_function(std::int64_t size, std::vector<Field> fields, ExampleFunction look_up,
                      SourceOptions options) {
  if (size < 0) reject("{} cannot have {} examples", options.name, size);
  check_function(fields, look_up != nullptr);
  return std::make_shared<FunctionSource>(size, std::move(fields), std::move(look_up),
                                          std::move(options));
}

Dataset map(Dataset dataset, ExampleFunction change) {
  check_function(required(dataset).fields(), change != nullptr);
  return std::make_shared<MappedInPlace>(std::move(dataset), std::move(change));
}

Dataset map(Dataset dataset, std::vector<Field> fields, Conversion convert) {
  check_function(fields, convert != nullptr);
  return std::make_shared<MappedToFields>(std::move(dataset), std::move(fields),
                                          std::move(convert));
}

Dataset cache(Dataset dataset, std::size_t most_bytes) {
  return std::make_shared<Cache>(std::move(dataset), most_bytes);
}

Dataset prefetch(Dataset dataset, int batches, int threads) {
  if (batches < 0 || threads < 0)
    reject("cannot prefetch {} batches on {} threads", batches, threads);
  required(dataset);
  return std::make_shared<Prefetched>(std::move(dataset), batches, threads);
}

void Source::read_label(const ExampleKey& key, void* to) const {
  ExampleBuffer example({fields().data(), fields().size() - 1});
  example.addresses.push_back(to);
  read(key, example.addresses);
}

SourceWrapper::SourceWrapper(Dataset inner) : inner_(std::move(inner)) {
  required(inner_);
}

std::string describe(const std::vector<Field>& fields) {
  std::vector<std::string> types;
  for (const Field& field : fields)
    types.push_back(fmt::format("{} {}", to_string(field.dtype), to_string(field.shape)));
  return format_list(types, types.size());
}

const Source& required(const Dataset& dataset) {
  if (!dataset) reject("expected a data set, found a null one");
  return *dataset;
}

std::vector<Part> join_by_readers(const std::vector<Part>& parts) {
  std::vector<Part> joined;
  for (const Part& part : parts) {
    if (part.size == 0) continue;
    if (joined.empty() || joined.back().readers != part.readers)
      joined.push_back({0, part.readers});
    joined.back().size += part.size;
  }
  return joined;
}

void require_example(const Source& source, std::int64_t id) {
  if (id < 0 || id >= source.size()) fail("{} has no example {}", source.name(), id);
}

}  // namespace lockstep::data
