#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/encoding.hpp>
#include <lockstep/data/transforms.hpp>

#include "data/images/resample.hpp"
#include "data/storage.hpp"

namespace lockstep::data {

/// Turns a raw example in memory into a model's input, by the rules that training read its files
/// by. It reuses its buffers between calls. The caller adds the example's number to any InputError.
class Preprocessor {
 public:
  /// The model takes f32 of the shape `input`. Throws InputError unless the encoding fits that.
  Preprocessor(const Encoding& encoding, const Shape& input);

  /// Returns the names of the input columns, if the training data was a table.
  const std::vector<std::string>& columns() const { return names_; }
  /// How many numbers an example has, if it comes without a shape.
  std::int64_t width() const { return table_ ? std::ssize(names_) : input_.elements(); }

  /// Prepares `from_numbers` for the examples of an array, whose first dimension counts them.
  void prepare_for(DType dtype, const Shape& array);
  void from_numbers(const std::byte* example, float* to);
  /// Takes a cell for each column.
  void from_cells(const std::string_view* cells, float* to);
  void from_image(std::span<const std::byte> file, float* to) const;

 private:
  /// Throws unless the transforms turn this shape into that of the model's input.
  void set_stored_shape(const Shape& stored);
  /// Whether this example is to be divided by 255.
  bool holds_pixels(std::span<const std::byte> example) const;
  template <class Read>
  void from_row(const Read& read, float* to);
  /// Returns where an example is written before any transform.
  float* staging(float* to) { return transforms_.empty() ? to : untransformed_.data(); }
  void transform(float* to);

  std::shared_ptr<const TableEncoding> table_;
  std::vector<std::string> names_;
  Transforms transforms_;
  Shape input_;
  /// The input's shape as [channels, height, width], if the training data was images.
  Shape image_;
  /// The training set's encoding, with `image_` as its input.
  Encoding trained_;
  std::vector<Target> scales_;
  /// The type and the format of the examples that `from_numbers` takes, before any transform.
  DType dtype_ = DType::f32;
  InputFormat raw_;
  std::vector<float> untransformed_;
  images::Resampler resampler_;
};

/// Copies one example's outputs to `to`, as the training set stored its targets: in their units,
/// and with their channels last if they were.
template <class To>
void restore_targets(const Encoding& encoding, std::span<const float> outputs, std::span<To> to) {
  const std::size_t channels = encoding.storage ? encoding.storage->target_channels : 1;
  const std::vector<Target>& units = encoding.targets;
  std::size_t next = 0;
  for (std::size_t channel = 0; channel < channels; ++channel) {
    for (std::size_t i = channel; i < outputs.size(); i += channels, ++next) {
      double value = outputs[next];
      if (!units.empty()) {
        const Target& unit = units[next * units.size() / outputs.size()];
        value = unit.offset + unit.scale * value;
      }
      to[i] = static_cast<To>(value);
    }
  }
}

}  // namespace lockstep::data
