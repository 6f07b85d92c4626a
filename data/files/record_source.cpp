// Turns records into examples: it decodes or converts each input, and maps each label to a class or
// to targets. A record that does not have the data set's type is a BadExample.
#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/files/records.hpp"
#include "data/images/images.hpp"
#include "data/sampling/stored.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

/// Refuses labels that are captions or names, which would make nearly every example a class.
void check_not_captions(const std::vector<std::string>& names, std::int64_t examples) {
  const auto has_space = [](const std::string& name) { return name.find(' ') != name.npos; };
  const std::int64_t count = std::ssize(names);
  const bool are_phrases = 2 * std::ranges::count_if(names, has_space) > count;
  if (2 * count <= examples || count < (are_phrases ? 3 : 8)) return;
  reject(
      "its {} have {} different labels, such as \"{:.80}\", so these are captions or names, and no "
      "classes. Choose the class with `OpenOptions::label_key`, or confirm them with "
      "`OpenOptions::classes = {}`.",
      plural(examples, "example"), format_count(count), names.front(), count);
}

class RecordSource final : public Source, public StoredExamples {
 public:
  RecordSource(std::unique_ptr<Records> records, const OpenOptions& options)
      : records_(std::move(records)),
        transforms_(options.transforms),
        type_(infer_record_type(*records_, options)),
        format_(io::naming(name(), [&] { return resolve_inputs(type_.input, options); })),
        fields_{{"input", DType::f32, format_.shape}},
        unit_targets_(options.unit_targets),
        legacy_(uses_legacy_rules(options)) {
    if (options.like) class_names_ = options.like->classes;
    if (!options.labelled) return;
    if (options.targets == Targets::values) {
      io::naming(name(), [&] { resolve_targets(format_, type_.label_width, options); });
      fields_.push_back({"label", DType::f32, {type_.label_width}});
    } else {
      fields_.push_back({"label", DType::i32, {}, count_classes(options)});
    }
  }

  bool holds_encoded_images() const { return type_.input.kind == InputKind::encoded; }

  std::string name() const override { return records_->name(); }
  std::int64_t size() const override { return records_->size(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::vector<Part> parts() const override { return records_->parts(); }
  std::uint64_t fingerprint() const override {
    return format_.fingerprint(records_->fingerprint());
  }
  Encoding encoding() const override {
    Encoding encoding{.classes = class_names_, .input = format_.shape};
    if (!legacy_) encoding.storage = format_.storage;
    if (holds_encoded_images()) images::note_transforms(transforms_, encoding);
    return encoding;
  }
  void will_read(Range ids) const override { records_->will_read(ids); }
  Reading reading() const override { return records_->reading(); }
  std::vector<std::string> notes() const override { return records_->notes(); }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    read_fields(key, static_cast<float*>(to[0]), fields_.size() > 1 ? to[1] : nullptr);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    if (fields_.size() == 1) return read_fields(key, static_cast<float*>(to), nullptr);
    read_fields(key, nullptr, to);
  }

  Digest digest(std::int64_t id) const override {
    if (!holds_encoded_images()) return digest_of_fields(*this, id);
    Record record;
    records_->read(id, {.label = false}, record);
    return digest_of_values(record.input.bytes, 1);
  }

 private:
  std::int64_t count_classes(const OpenOptions& options) {
    const bool are_names = type_.label_width == 0;
    FoundClasses found;
    // If the options already give the classes, no label needs to be read.
    const bool may_be_names =
        options.start_from && !options.start_from->classes.empty() && !options.first_label;
    if (are_names || may_be_names || options.classes == 0 || options.like) {
      found = find_classes(*records_, type_, options);
      if (found.empty()) reject_first_label(options);
    }
    return are_names ? count_names(found, options) : count_numbers(found, options);
  }

  std::int64_t count_names(const FoundClasses& found, const OpenOptions& options) {
    std::vector<std::string> names;
    for (const auto& [name, id] : found) names.push_back(name);
    const bool are_known =
        options.start_from && std::ranges::includes(std::set(options.start_from->classes.begin(),
                                                             options.start_from->classes.end()),
                                                    names);
    if (records_->has_free_text() && options.classes == 0 && !options.like && !are_known) {
      io::naming(name(), [&] { check_not_captions(names, size()); });
    }
    const Classes& classes = named_.emplace(std::move(names), options);
    check_each(found, options.peers, [&](const std::string& name) { classes.number_of(name); });
    class_names_ = classes.names();
    return classes.count();
  }

  std::int64_t count_numbers(const FoundClasses& found, const OpenOptions& options) {
    std::set<std::int64_t> numbers;
    for (const auto& [digits, id] : found) numbers.insert(std::stoll(digits));
    io::naming(name(), [&] {
      numbered_.emplace(numbers, type_.label_width, options,
                        type_.input.kind == InputKind::cifar10);
    });
    if (options.like || options.classes == 0) {
      check_each(found, options.peers, [&](const std::string& digits) {
        numbered_->number_of(std::array{std::stod(digits)});
      });
    }
    format_.storage.first_label = numbered_->first_label();
    class_names_ = numbered_->names();
    return numbered_->count();
  }

  /// Calls `check` for each class, and adds the class's first record to any InputError.
  template <class Check>
  void check_each(const FoundClasses& found, const Peers& peers, const Check& check) const {
    for (const auto& [name, id] : found) {
      try {
        check(name);
      } catch (const InputError& error) {
        reject("{}: {}", location_on_all_ranks(id, peers), error.what());
      }
    }
  }

  /// Asks a rank that has the record's file, since only that one can name a sample in a tar file.
  std::string location_on_all_ranks(std::int64_t id, const Peers& peers) const {
    const std::vector owner{owner_of(0, records_->readers(id), peers)};
    return share_tasks(peers, owner, [&](auto, auto&) { return records_->location(id); }).front();
  }

  /// Reports why the first label is no class. It is called when none of them is.
  [[noreturn]] void reject_first_label(const OpenOptions& options) const {
    const std::vector owner{owner_of(0, records_->readers(0), options.peers)};
    const auto causes = share_tasks(options.peers, owner, [&](auto, auto&) -> std::string {
      try {
        Record record;
        records_->read(0, {.input = false}, record);
        record.label.require_class(type_.label_width);
        if (type_.label_width > 0) ClassNumbers({}, 1, {}).number_of(record.label.numbers);
        return name() + " changed while it was opened.";
      } catch (const InputError& error) {
        return records_->location(0) + ": " + error.what();
      }
    });
    reject("{} If the labels are values, give `OpenOptions::targets = Targets::values`.",
           causes.front());
  }

  void read_fields(const ExampleKey& key, float* input, void* label) const {
    if (key.id < 0 || key.id >= size()) fail("{} has no example {}", name(), key.id);
    // The thread keeps the record only to reuse its memory.
    thread_local Record record;
    try {
      records_->read(key.id, {input != nullptr, label != nullptr}, record);
      if (input != nullptr) write_input(record.input, key, input);
      if (label != nullptr) write_label(record.label, label);
    } catch (const InputError& error) {
      throw BadExample(records_->location(key.id) + ": " + error.what());
    }
  }

  void write_input(const RecordInput& input, const ExampleKey& key, float* to) const {
    const bool is_encoded = input.kind == InputKind::encoded;
    if (holds_encoded_images()) {
      if (is_encoded) return images::load(input.bytes, transforms_, key, format_.shape, to);
      reject("its input is no image file, as the others are. Replace it, or remove the example.");
    }
    const StoredInputs& usual = type_.input;
    // The raw bytes of an input may by chance begin as an image file does.
    if (is_encoded && usual.kind != InputKind::array &&
        input.bytes.size() == usual.shape.elements() * size_of(usual.dtype)) {
      return format_.write(input.bytes, usual.dtype, to);
    }
    if (is_encoded || input.shape != usual.shape) {
      reject("its input is {}, where the others are {}. Fix it, or remove the example.",
             is_encoded ? "an encoded image" : to_string(input.shape), to_string(usual.shape));
    }
    InputFormat format = format_;
    if (legacy_) {
      format.storage.pixels = input.dtype == DType::u8;
    } else if (input.dtype != usual.dtype && (format.storage.pixels || input.dtype == DType::u8)) {
      reject("its input is {}, where the others are {}. Store them all in one type.",
             to_string(input.dtype), to_string(usual.dtype));
    }
    format.write(input.bytes, input.dtype, to);
  }

  void write_label(RecordLabel& label, void* to) const {
    if (fields_[1].dtype == DType::i32) {
      label.require_class(type_.label_width);
      *static_cast<std::int32_t*>(to) =
          named_ ? named_->number_of(label.name) : numbered_->number_of(label.numbers);
      return;
    }
    label.require_numbers();
    if (std::ssize(label.numbers) != type_.label_width) {
      reject("its label has {}, where the others have {}. Fix it, or remove the example.",
             plural(std::ssize(label.numbers), "number"), type_.label_width);
    }
    thread_local std::vector<float> stored;
    stored.resize(label.numbers.size());
    convert(label.numbers.data(), DType::f64, stored.data(), DType::f32, type_.label_width);
    check_targets(stored, unit_targets_);
    move_channels_first(std::as_bytes(std::span(stored)), sizeof(float),
                        format_.storage.target_channels, static_cast<std::byte*>(to));
  }

  std::unique_ptr<Records> records_;
  Transforms transforms_;
  RecordType type_;
  InputFormat format_;
  std::vector<Field> fields_;
  bool unit_targets_;
  bool legacy_;
  /// If the labels are classes, one of these two is set.
  std::optional<Classes> named_;
  std::optional<ClassNumbers> numbered_;
  std::vector<std::string> class_names_;
};

}  // namespace

Dataset record_source(std::unique_ptr<Records> records, const OpenOptions& options) {
  if (records->size() == 0) reject("{} holds no examples.", records->name());
  auto source = std::make_shared<RecordSource>(std::move(records), options);
  // The decoder applies the transforms itself, and so can skip the pixels that a crop drops.
  if (source->holds_encoded_images()) return source;
  return transform(std::move(source), options.transforms);
}

}  // namespace lockstep::data
