// Sources that call a user's function: from_function and map.
#include <memory>
#include <mutex>
#include <utility>

#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

void check(const std::vector<Field>& fields, bool has_function) {
  if (fields.empty()) reject("an example needs at least one field");
  if (!has_function) reject("expected a function of an example, found an empty one");
}

class LookUp final : public Source {
 public:
  LookUp(std::int64_t size, std::vector<Field> fields, ExampleFunction look_up,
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

/// A function may make the label of anything, so there is no shortcut to it.
class Mapped : public SourceWrapper {
 public:
  using SourceWrapper::SourceWrapper;

  void read_label(const ExampleKey& key, void* to) const override {
    Source::read_label(key, to);  // NOLINT(bugprone-parent-virtual-call)
  }
};

class Changed final : public Mapped {
 public:
  Changed(Dataset dataset, ExampleFunction change)
      : Mapped(std::move(dataset)), change_(std::move(change)) {}

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    inner().read(key, to);
    change_(key, Example(fields(), to));
  }

 private:
  ExampleFunction change_;
};

class Converted final : public Mapped {
 public:
  Converted(Dataset dataset, std::vector<Field> fields, Conversion convert)
      : Mapped(std::move(dataset)), fields_(std::move(fields)), convert_(std::move(convert)) {}

  const std::vector<Field>& fields() const override { return fields_; }

  /// What was learnt of the files holds only as far as the fields are the same.
  Encoding encoding() const override {
    if (fields_ == inner().fields()) return inner().encoding();
    Encoding encoding{.input = fields_.front().shape};
    if (fields_.back() == inner().fields().back()) encoding.classes = inner().encoding().classes;
    return encoding;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    Room room = borrow();
    inner().read(key, room.addresses);
    convert_(key, Example(inner().fields(), room.addresses), Example(fields_, to));
    const std::lock_guard lock(mutex_);
    spare_.push_back(std::move(room));
  }

 private:
  /// For one inner example. There come to be as many as threads that read at once.
  struct Room {
    std::vector<std::vector<std::byte>> fields;
    std::vector<void*> addresses;
  };

  Room borrow() const {
    Room room;
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) {
      for (const Field& field : inner().fields()) {
        room.addresses.push_back(room.fields.emplace_back(field.bytes()).data());
      }
    } else {
      room = std::move(spare_.back());
      spare_.pop_back();
    }
    return room;
  }

  std::vector<Field> fields_;
  Conversion convert_;
  mutable std::mutex mutex_;
  mutable std::vector<Room> spare_;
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
  check(fields, look_up != nullptr);
  return std::make_shared<LookUp>(size, std::move(fields), std::move(look_up), std::move(options));
}

Dataset map(Dataset dataset, ExampleFunction change) {
  check(required(dataset).fields(), change != nullptr);
  return std::make_shared<Changed>(std::move(dataset), std::move(change));
}

Dataset map(Dataset dataset, std::vector<Field> fields, Conversion convert) {
  check(fields, convert != nullptr);
  return std::make_shared<Converted>(std::move(dataset), std::move(fields), std::move(convert));
}

}  // namespace lockstep::data
