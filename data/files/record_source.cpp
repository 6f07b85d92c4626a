#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/files/survey.hpp"
#include "data/images/images.hpp"
#include "data/labels.hpp"
#include "data/sampling/stored.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

/// Captions, or the examples' own names, would make a class of nearly each example.
void check_not_captions(const std::vector<std::string>& names, std::int64_t examples) {
  const auto has_space = [](const std::string& name) { return name.find(' ') != name.npos; };
  const std::int64_t count = std::ssize(names);
  const bool are_phrases = 2 * std::ranges::count_if(names, has_space) > count;
  if (2 * count <= examples || count < (are_phrases ? 3 : 8)) return;
  reject(
      "its {} have {} different labels, such as \"{:.80}\", so these are captions or names, and no "
      "classes. Choose the class with --label-key, or confirm them with --classes {}.",
      plural(examples, "example"), format_count(count), names.front(), count);
}

class RecordSource final : public Source, public StoredExamples {
 public:
  RecordSource(std::unique_ptr<Records> records, const OpenOptions& options)
      : records_(std::move(records)),
        transforms_(options.transforms),
        form_(usual_form(*records_, options)),
        format_(io::naming(name(), [&] { return settle_inputs(form_.input, options); })),
        fields_{{"input", DType::f32, format_.shape}},
        unit_targets_(options.unit_targets),
        as_released_(reads_as_released(options)) {
    if (options.like) class_names_ = options.like->classes;
    if (!options.labelled) return;
    if (options.targets == Targets::values) {
      io::naming(name(), [&] { settle_targets(format_, form_.label_numbers, options); });
      fields_.push_back({"label", DType::f32, {form_.label_numbers}});
    } else {
      fields_.push_back({"label", DType::i32, {}, count_classes(options)});
    }
  }

  bool holds_encoded_images() const { return form_.input.kind == InputKind::encoded; }

  std::string name() const override { return records_->name(); }
  std::int64_t size() const override { return records_->size(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::vector<Part> parts() const override { return records_->parts(); }
  std::uint64_t fingerprint() const override {
    return format_.fingerprint(records_->fingerprint());
  }
  Encoding encoding() const override {
    Encoding encoding{.classes = class_names_, .input = format_.shape};
    if (!as_released_) encoding.storage = format_.storage;
    if (holds_encoded_images()) images::note_transforms(transforms_, encoding);
    return encoding;
  }
  void will_read(Range ids) const override { records_->will_read(ids); }
  std::vector<std::string> notes() const override { return records_->notes(); }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    read_parts(key, static_cast<float*>(to[0]), fields_.size() > 1 ? to[1] : nullptr);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    if (fields_.size() == 1) return read_parts(key, static_cast<float*>(to), nullptr);
    read_parts(key, nullptr, to);
  }

  Digest digest(std::int64_t id) const override {
    if (!holds_encoded_images()) return digest_of_fields(*this, id);
    Record record;
    records_->read(id, {.label = false}, record);
    return digest_of_values(record.input.bytes, 1);
  }

 private:
  /// Each class's name or decimal number, and the first record that has it.
  using Found = std::map<std::string, std::int64_t>;

  std::int64_t count_classes(const OpenOptions& options) {
    const bool are_names = form_.label_numbers == 0;
    Found found;
    // Where nothing is to be learnt, no record is read.
    const bool may_be_names =
        options.start_from && !options.start_from->classes.empty() && !options.first_label;
    if (are_names || may_be_names || options.classes == 0 || options.like) {
      found = find_classes(*records_, form_, options);
      if (found.empty()) reject_first_label(options);
    }
    return are_names ? count_names(found, options) : count_numbers(found, options);
  }

  std::int64_t count_names(const Found& found, const OpenOptions& options) {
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

  std::int64_t count_numbers(const Found& found, const OpenOptions& options) {
    std::set<std::int64_t> numbers;
    for (const auto& [digits, id] : found) numbers.insert(std::stoll(digits));
    io::naming(name(), [&] {
      numbered_.emplace(numbers, form_.label_numbers, options,
                        records_->numbers_classes_from_zero());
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

  /// Puts a class's first record before the cause for which `check` refuses it.
  template <class Check>
  void check_each(const Found& found, const Peers& peers, const Check& check) const {
    for (const auto& [name, id] : found) {
      try {
        check(name);
      } catch (const InputError& error) {
        reject("{}: {}", place_on_all_ranks(id, peers), error.what());
      }
    }
  }

  /// Only a rank that has the file can name a sample of a tar file.
  std::string place_on_all_ranks(std::int64_t id, const Peers& peers) const {
    const std::vector owner{owner_of(0, records_->readers(id), peers)};
    return share_tasks(peers, owner, [&](auto, auto&) { return records_->place(id); }).front();
  }

  /// For when no label is a class.
  [[noreturn]] void reject_first_label(const OpenOptions& options) const {
    const std::vector owner{owner_of(0, records_->readers(0), options.peers)};
    const auto causes = share_tasks(options.peers, owner, [&](auto, auto&) -> std::string {
      try {
        Record record;
        records_->read(0, {.input = false}, record);
        check_class(record.label, form_);
        if (form_.label_numbers > 0) ClassNumbers({}, 1, {}).number_of(record.label.numbers);
        return name() + " changed while it was opened.";
      } catch (const InputError& error) {
        return records_->place(0) + ": " + error.what();
      }
    });
    reject("{} If the labels are values, give --loss mse.", causes.front());
  }

  void read_parts(const ExampleKey& key, float* input, void* label) const {
    if (key.id < 0 || key.id >= size()) fail("{} has no example {}", name(), key.id);
    // Only memory outlives a call.
    thread_local Record record;
    try {
      records_->read(key.id, {input != nullptr, label != nullptr}, record);
      if (input != nullptr) write_input(record.input, key, input);
      if (label != nullptr) write_label(record.label, label);
    } catch (const InputError& error) {
      throw BadExample(records_->place(key.id) + ": " + error.what());
    }
  }

  void write_input(const RecordInput& input, const ExampleKey& key, float* to) const {
    const bool is_encoded = input.kind == InputKind::encoded;
    if (holds_encoded_images()) {
      if (is_encoded) return images::load(input.bytes, transforms_, key, format_.shape, to);
      reject("its input is no image file, as the others are. Replace it, or remove the example.");
    }
    const StoredInputs& usual = form_.input;
    // Among many raw inputs, one begins as an image file does.
    if (is_encoded && usual.kind != InputKind::array &&
        input.bytes.size() == usual.shape.elements() * size_of(usual.dtype)) {
      return format_.write(input.bytes, usual.dtype, to);
    }
    if (is_encoded || input.shape != usual.shape) {
      reject("its input is {}, where the others are {}. Fix it, or remove the example.",
             is_encoded ? "an encoded image" : to_string(input.shape), to_string(usual.shape));
    }
    InputFormat format = format_;
    if (as_released_) {
      format.storage.pixels = input.dtype == DType::u8;
    } else if (input.dtype != usual.dtype && (format.storage.pixels || input.dtype == DType::u8)) {
      reject("its input is {}, where the others are {}. Store them all in one type.",
             to_string(input.dtype), to_string(usual.dtype));
    }
    format.write(input.bytes, input.dtype, to);
  }

  void write_label(RecordLabel& label, void* to) const {
    if (fields_[1].dtype == DType::i32) {
      check_class(label, form_);
      *static_cast<std::int32_t*>(to) =
          named_ ? named_->number_of(label.name) : numbered_->number_of(label.numbers);
      return;
    }
    number_values(label);
    if (std::ssize(label.numbers) != form_.label_numbers) {
      reject("its label has {}, where the others have {}. Fix it, or remove the example.",
             plural(std::ssize(label.numbers), "number"), form_.label_numbers);
    }
    thread_local std::vector<float> stored;
    stored.resize(label.numbers.size());
    convert(label.numbers.data(), DType::f64, stored.data(), DType::f32, form_.label_numbers);
    check_targets(stored, unit_targets_);
    move_channels_first(std::as_bytes(std::span(stored)), sizeof(float),
                        format_.storage.target_channels, static_cast<std::byte*>(to));
  }

  std::unique_ptr<Records> records_;
  Transforms transforms_;
  Form form_;
  InputFormat format_;
  std::vector<Field> fields_;
  bool unit_targets_;
  bool as_released_;
  /// Of these two, classes have the one that suits their labels.
  std::optional<Classes> named_;
  std::optional<ClassNumbers> numbered_;
  std::vector<std::string> class_names_;
};

}  // namespace

Dataset record_source(std::unique_ptr<Records> records, const OpenOptions& options) {
  if (records->size() == 0) reject("{} holds no examples.", records->name());
  auto source = std::make_shared<RecordSource>(std::move(records), options);
  // Decoding applies the transforms itself, and so can leave out what a crop would.
  if (source->holds_encoded_images()) return source;
  return transform(std::move(source), options.transforms);
}

}  // namespace lockstep::data
