#include <algorithm>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/files/survey.hpp"
#include "data/images/images.hpp"
#include "data/labels.hpp"

namespace lockstep::data {
namespace {

using Kind = RecordInput::Kind;

class RecordSource final : public Source {
 public:
  RecordSource(std::unique_ptr<Records> records, const OpenOptions& options)
      : records_(std::move(records)),
        transforms_(options.transforms),
        form_(usual_form(*records_, options)),
        fields_{{"input", DType::f32, form_.input}},
        unit_targets_(options.unit_targets) {
    if (options.like) class_names_ = options.like->classes;
    if (!options.labelled) return;
    if (options.targets == Targets::values) {
      fields_.push_back({"label", DType::f32, {form_.label_numbers}});
    } else {
      fields_.push_back({"label", DType::i32, {}, count_classes(options)});
    }
  }

  bool holds_encoded_images() const { return form_.kind == Kind::encoded; }

  std::string name() const override { return records_->name(); }
  std::int64_t size() const override { return records_->size(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::vector<Part> parts() const override { return records_->parts(); }
  std::uint64_t fingerprint() const override { return records_->fingerprint(); }
  Encoding encoding() const override {
    Encoding encoding{.classes = class_names_, .input = form_.input};
    if (holds_encoded_images()) images::note_transforms(transforms_, encoding);
    return encoding;
  }
  void will_read(Range ids) const override { records_->will_read(ids); }

  std::vector<std::string> notes() const override {
    std::vector<std::string> notes = records_->notes();
    if (form_.kind == Kind::bare) {
      notes.push_back(fmt::format(
          "The inputs are {} without a height and a width. They are read as a row of pixels.",
          plural(form_.input[0], "byte")));
    }
    return notes;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    read_parts(key, static_cast<float*>(to[0]), fields_.size() > 1 ? to[1] : nullptr);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    if (fields_.size() == 1) return read_parts(key, static_cast<float*>(to), nullptr);
    read_parts(key, nullptr, to);
  }

 private:
  std::int64_t count_classes(const OpenOptions& options) {
    const bool by_name = form_.label_numbers == 0 || !class_names_.empty();
    // Nothing is to be learnt, which saves reading every record.
    if (!by_name && options.classes > 0 && !options.like) return options.classes;

    const auto found = find_classes(*records_, form_, options);
    if (found.empty()) reject_first_label(options);
    std::vector<std::string> names;
    for (const auto& [name, id] : found) names.push_back(name);
    // Class numbers stay as they are, even if some are not used.
    const OpenOptions numbered{.classes = options.classes, .like = Encoding{}};
    Classes classes(std::move(names), by_name ? options : numbered);
    for (const auto& named : found) {
      try {
        classes.number_of(named.first);
      } catch (const InputError& error) {
        reject("{}: {}", place_on_all_ranks(named.second, options.peers), error.what());
      }
    }
    if (!by_name) return std::max(classes.count(), options.classes > 0 ? 0 : form_.label_numbers);
    class_names_ = classes.names();
    return classes_.emplace(std::move(classes)).count();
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
        name_class(record.label, form_, 0);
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
    if (holds_encoded_images()) {
      if (input.kind == Kind::encoded) {
        return images::load(input.bytes, transforms_, key, form_.input, to);
      }
      reject("its input is no JPEG or PNG, as the others are. Replace it, or remove the example.");
    }
    // Among millions of raw images, one begins as a JPEG does.
    if (input.kind == Kind::encoded && form_.dtype == DType::u8 && form_.kind != Kind::array &&
        std::ssize(input.bytes) == form_.input.elements()) {
      return write_array({form_.kind, input.bytes, DType::u8, form_.input}, to);
    }
    if (input.kind == Kind::encoded || input.shape != form_.input) {
      reject("its input is {}, where the others are {}. Fix it, or remove the example.",
             input.kind == Kind::encoded ? "an encoded image" : to_string(input.shape),
             to_string(form_.input));
    }
    write_array(input, to);
  }

  void write_label(RecordLabel& label, void* to) const {
    const Field& field = fields_[1];
    if (field.dtype == DType::i32) {
      name_class(label, form_, classes_ ? 0 : field.classes);
      *static_cast<std::int32_t*>(to) =
          classes_ ? classes_->number_of(label.name) : to_class(label.numbers, field.classes);
      return;
    }
    number_values(label);
    if (std::ssize(label.numbers) != form_.label_numbers) {
      reject("its label has {}, where the others have {}. Fix it, or remove the example.",
             plural(std::ssize(label.numbers), "number"), form_.label_numbers);
    }
    convert(label.numbers.data(), DType::f64, to, DType::f32, form_.label_numbers);
    check_targets(std::span(static_cast<const float*>(to), label.numbers.size()), unit_targets_);
  }

  std::unique_ptr<Records> records_;
  Transforms transforms_;
  Form form_;
  std::vector<Field> fields_;
  bool unit_targets_;
  /// Where classes go by name.
  std::optional<Classes> classes_;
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
