// Gives a source more inputs, or its input as its target.
#include "data/fields.hpp"

#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/sampling/sources.hpp"
#include "data/sampling/stored.hpp"
#include "data/storage.hpp"

namespace lockstep::data {
namespace {

class JoinedInputs final : public SourceWrapper {
 public:
  JoinedInputs(std::vector<Dataset> inputs, const std::vector<std::string>& names)
      : SourceWrapper(inputs.at(0)), inputs_(std::move(inputs)) {
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      const Source& input = *inputs_[index];
      if (input.parts() != inner().parts()) {
        reject("{}: {} has {}, but {} has {}. Each file must have as many of both.", name(),
               names[0], plural(size(), "example"), names[index], format_count(input.size()));
      }
      fields_.push_back(input.fields()[0]);
      fields_.back().name = names[index];
    }
    if (is_labelled()) fields_.push_back(inner().fields().back());
  }

  const std::vector<Field>& fields() const override { return fields_; }

  Encoding encoding() const override {
    Encoding encoding = inner().encoding();
    encoding.input_name = fields_[0].name;
    for (std::size_t index = 1; index < inputs_.size(); ++index) {
      encoding.more_inputs.push_back(inputs_[index]->encoding());
      encoding.more_inputs.back().input_name = fields_[index].name;
    }
    return encoding;
  }

  std::uint64_t fingerprint() const override {
    std::uint64_t all = 0;
    for (const Dataset& input : inputs_) all = fingerprint_of("input", all, input->fingerprint());
    return all;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    const std::array<void*, 2> ends{to.front(), to.back()};
    inner().read(key, std::span(ends).first(inner().fields().size()));
    for (std::size_t index = 1; index < inputs_.size(); ++index) {
      inputs_[index]->read(key, to.subspan(index, 1));
    }
  }

  void read_label(const ExampleKey& key, void* to) const override {
    (is_labelled() ? inputs_.front() : inputs_.back())->read_label(key, to);
  }

  /// The input that was opened last has the notes of all.
  std::vector<std::string> notes() const override { return inputs_.back()->notes(); }

  void will_read(Range ids) const override {
    for (const Dataset& input : inputs_) input->will_read(ids);
  }

 private:
  bool is_labelled() const { return inner().fields().size() > 1; }

  std::vector<Dataset> inputs_;
  std::vector<Field> fields_;
};

/// Returns what undoes the scaling of the inputs. Normalized images stay normalized.
std::vector<Target> units_of_inputs(const Encoding& encoding) {
  if (encoding.transforms.find("normalize") != std::string::npos) return {};
  std::vector<Target> units = encoding.input_scales;
  if (!encoding.storage || !encoding.storage->pixels) return units;
  if (units.empty()) units.emplace_back();
  for (Target& unit : units) unit = {"", 255 * unit.offset, 255 * unit.scale};
  return units;
}

class KnownByInputs final : public SourceWrapper, public StoredExamples {
 public:
  using SourceWrapper::SourceWrapper;

  Digest digest(std::int64_t id) const override {
    const ExampleBuffer example(fields());
    read({id}, example.addresses);
    Digest digest = digest_of_values(example.bytes.front(), size_of(fields().front().dtype));
    for (std::size_t i = 1; i + 1 < fields().size(); ++i) {
      digest.whole = hash_bytes(example.bytes[i], digest.whole);
    }
    return digest;
  }
};

class InputsAsTargets final : public SourceWrapper, public StoredExamples {
 public:
  InputsAsTargets(Dataset dataset, bool unit)
      : SourceWrapper(std::move(dataset)), unit_(unit), fields_(inner().fields()) {
    const Field target{"label", DType::f32, fields_[0].shape};
    if (fields_.size() > 1 && fields_.back().name == target.name) {
      // The old label is read into the new one's memory.
      if (fields_.back().bytes() > target.bytes()) {
        reject("the labels of {} are larger than its inputs, which cannot replace them.", name());
      }
      fields_.pop_back();
    }
    fields_.push_back(target);
  }

  const std::vector<Field>& fields() const override { return fields_; }

  Encoding encoding() const override {
    Encoding encoding = inner().encoding();
    const Shape& shape = fields_[0].shape;
    // Only arrays know their stored shape, and a transform may have changed it.
    if (!encoding.field || encoding.field->shape != shape) {
      encoding.field = LabelField{shape, shape, shape[0]};
      if (encoding.storage) encoding.storage->target_channels = 1;
    }
    encoding.classes.clear();
    encoding.targets = unit_ ? std::vector<Target>() : units_of_inputs(encoding);
    return encoding;
  }

  std::uint64_t fingerprint() const override {
    return fingerprint_of("inputs as targets", inner().fingerprint());
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    inner().read(key, to.first(inner().fields().size()));
    std::memcpy(to.back(), to.front(), fields_[0].bytes());
    if (!unit_) return;
    try {
      check_targets(std::span(static_cast<const float*>(to[0]), fields_[0].shape.elements()), true);
    } catch (const InputError& error) {
      throw BadExample(fmt::format("{}, example {}: {}", name(), key.id, error.what()));
    }
  }

  // The base's own form reads the whole example.
  // NOLINTNEXTLINE(bugprone-parent-virtual-call)
  void read_label(const ExampleKey& key, void* to) const override { Source::read_label(key, to); }

  Digest digest(std::int64_t id) const override { return digest_of_example(inner(), id); }

 private:
  bool unit_;
  std::vector<Field> fields_;
};

}  // namespace

Dataset join_inputs(std::vector<Dataset> inputs, const std::vector<std::string>& names) {
  if (inputs.size() == 1) return inputs.front();
  return std::make_shared<JoinedInputs>(std::move(inputs), names);
}

Dataset known_by_inputs(Dataset dataset) {
  return std::make_shared<KnownByInputs>(std::move(dataset));
}

Dataset inputs_as_targets(Dataset dataset, bool unit) {
  return dataset ? std::make_shared<InputsAsTargets>(std::move(dataset), unit) : nullptr;
}

}  // namespace lockstep::data
