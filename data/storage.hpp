// How stored numbers become a model's input: whether they are pixels, and where their channels lie.
// The options decide, or else the trained model's encoding, or else the data if it is unambiguous.
// "Legacy" means release 0.1.0, whose runs still read their data as it did. The caller adds the
// file's name to any InputError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// The range of the finite values in some inputs, widened to include 0, and whether all are whole.
struct ValueRange {
  float least = 0;
  float most = 0;
  bool whole = true;

  void add(std::span<const std::byte> elements, DType dtype);
  void add(const ValueRange& other);
};

enum class InputKind : std::uint8_t {
  /// An image file, such as a JPEG.
  encoded,
  /// An array in the shape that it was saved in.
  array,
  /// An image of the shape [channels, height, width] that is stored as [height, width, channels].
  interleaved,
  /// A record of CIFAR-10. That format has planes of pixels, however dark, and classes from 0.
  cifar10,
  /// Bytes that came without a type or a shape.
  raw,
};

/// How a data set's inputs are stored.
struct StoredInputs {
  InputKind kind = InputKind::array;
  DType dtype = DType::u8;
  /// The shape of one example.
  Shape shape;
  /// The range of a sample of the examples.
  ValueRange values;
  /// As in `Array`.
  std::optional<ChannelLayout> stacked_from = {};
};

/// How a data set's inputs are read.
struct InputFormat {
  /// The shape of one example, as the model gets it.
  Shape shape;
  /// Whether the elements lie with the channels last.
  bool interleaved = false;
  Storage storage;
  /// Whether release 0.1.0 read these inputs the same way. Then they keep its fingerprint.
  bool matches_legacy = true;
  std::optional<LabelField> field = {};

  /// Returns the fingerprint of the examples in this format, given that of their stored bytes.
  std::uint64_t fingerprint(std::uint64_t of_bytes) const;
  /// Writes one example as floats, which must be finite.
  void write(std::span<const std::byte> elements, DType dtype, float* to) const;
};

/// Returns `options.like`, or else `options.start_from`, or else null.
const Encoding* trained_encoding(const OpenOptions& options);

/// Whether this is the encoding that a run of release 0.1.0 kept for arrays or records.
bool is_legacy_encoding(const Encoding* trained);

/// How the trained model's inputs were stored, if that is known.
std::optional<Storage> trained_storage(const OpenOptions& options);

/// Whether the data is for a run of release 0.1.0, and no option says otherwise. It is then read as
/// that release did, and its encoding has no storage either.
bool uses_legacy_rules(const OpenOptions& options);

/// Returns the element type of the inputs that records hold as raw bytes.
DType raw_type(const OpenOptions& options);

InputFormat resolve_inputs(const StoredInputs& inputs, const OpenOptions& options);

/// Does the part of `resolve_inputs` that gives the shape and the layout.
InputFormat resolve_layout(const StoredInputs& inputs, const OpenOptions& options);

/// Sets the format's `target_channels`, for labels that are `count` values.
void resolve_targets(InputFormat& format, std::int64_t count, const OpenOptions& options);

/// Sets the format's `field` and `target_channels`, for labels of this shape in one example.
/// Labels that `are_stacked` are known to have their channels first.
void resolve_field(InputFormat& format, const StoredInputs& inputs, const Shape& labels,
                   bool are_stacked, const OpenOptions& options);

/// Returns where an example of this shape has its channels, if that is beyond doubt.
std::optional<ChannelLayout> evident_layout(const Shape& shape);
/// Asks for `OpenOptions::layout`, which this example of the array `name` needs.
[[noreturn]] void reject_layout(const std::string& name, const Shape& shape);

/// Returns only the shape and the layout, for an array that is given to a trained model.
InputFormat arrange_like(const Shape& example, const Encoding& trained);

/// Whether values look like pixels from 0 to 255, where the model's came from 0 to 1.
bool look_unscaled(const Storage& trained, const ValueRange& values);

/// Whether values of any type could be u8 pixels, so that `are_pixels_to` should judge them.
bool look_like_bytes(const Storage& trained, const ValueRange& values);

/// Whether a model that was trained on unscaled values of another type should get u8 values, of at
/// most `most`, divided by 255. Returns nothing if that is ambiguous.
std::optional<bool> are_pixels_to(const Storage& trained, const Shape& input, float most);

/// Refuses targets that are not finite or, with `unit`, not from 0 to 1.
void check_targets(std::span<const float> targets, bool unit);
void check_unit_target(std::size_t index, float target);

/// Standardizes each of as many equal parts of the values as there are scales.
void apply_scales(std::span<const Target> scales, std::span<float> values);

/// Copies elements of `size` bytes each from [positions, channels] to [channels, positions].
void move_channels_first(std::span<const std::byte> from, std::size_t size, std::size_t channels,
                         std::byte* to);

}  // namespace lockstep::data
