#include <utility>
#include <vector>

#include <lockstep/data/transforms.hpp>

#include "core/fail.hpp"
#include "data/images/images.hpp"
#include "data/images/resample.hpp"
#include "data/sampling/stored.hpp"

namespace lockstep::data {
namespace {

/// Memory that a read needs. A read borrows it from its thread, so that transforms can be nested.
struct Scratch {
  std::vector<float> image;
  std::vector<void*> destinations;
  images::Resampler resampler;
};

/// Transforms images that another source gives as floats.
class TransformedSource final : public SourceWrapper, public StoredExamples {
 public:
  TransformedSource(Dataset dataset, Transforms transforms)
      : SourceWrapper(std::move(dataset)),
        transforms_(std::move(transforms)),
        fields_(inner().fields()) {
    Field& image = fields_.at(0);
    if (image.dtype != DType::f32) {
      reject("transforms need images, but the inputs of {} are of the type {}.", name(),
             to_string(image.dtype));
    }
    try {
      stored_ = std::exchange(image.shape, images::transformed_shape(image.shape, transforms_));
    } catch (const InputError& error) {
      reject("{}: {}", name(), error.what());
    }
  }

  const std::vector<Field>& fields() const override { return fields_; }

  Encoding encoding() const override {
    Encoding encoding = inner().encoding();
    encoding.input = fields_[0].shape;
    images::note_transforms(transforms_, encoding);
    return encoding;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    thread_local Scratch idle;
    Scratch scratch = std::move(idle);
    scratch.image.resize(stored_.elements());
    scratch.destinations.assign(to.begin(), to.end());
    scratch.destinations[0] = scratch.image.data();
    inner().read(key, scratch.destinations);
    images::transform(scratch.image.data(), stored_, transforms_, key, scratch.resampler,
                      static_cast<float*>(to[0]));
    idle = std::move(scratch);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    // Without labels, the last field is the image.
    if (fields_.size() == 1) return read(key, {&to, 1});
    inner().read_label(key, to);
  }

  Digest digest(std::int64_t id) const override { return digest_of_example(inner(), id); }

 private:
  Transforms transforms_;
  std::vector<Field> fields_;
  /// Of the inner source's images.
  Shape stored_;
};

}  // namespace

Dataset transform(Dataset dataset, const Transforms& transforms) {
  if (transforms.empty()) return dataset;
  return std::make_shared<TransformedSource>(std::move(dataset), transforms);
}

}  // namespace lockstep::data
