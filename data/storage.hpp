// How stored numbers become a model's input: whether they are pixels, and where their channels lie.
// The options decide, or else the run's encoding, or else the data where it leaves no doubt. Errors
// are InputErrors with the cause alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// The finite values that some inputs hold, and 0.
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
  /// Of the shape [channels, height, width], and stored as [height, width, channels].
  interleaved,
  /// Of the shape [channels, height, width], and stored so.
  planar,
  /// Bytes that came without a type or a shape.
  bare,
};

/// What a data set shows of its inputs.
struct StoredInputs {
  InputKind kind = InputKind::array;
  DType dtype = DType::u8;
  /// Of one example.
  Shape shape;
  /// Of a sample.
  ValueRange values;
};

/// How a data set's inputs are read.
struct InputFormat {
  /// Of one example, as the model gets it.
  Shape shape;
  /// Whether the elements lie with the channels last.
  bool interleaved = false;
  Storage storage;
  /// Whether release 0.1.0 read these inputs so too.
  bool as_released = true;

  /// The fingerprint of examples that are read so, from that of their bytes.
  std::uint64_t fingerprint(std::uint64_t of_bytes) const;
  /// Writes one example as floats, which must be finite.
  void write(std::span<const std::byte> elements, DType dtype, float* to) const;
};

/// That of `like`, or else of `start_from`. Null if there is neither.
const Encoding* trained_encoding(const OpenOptions& options);

/// Whether it is the encoding of arrays or records in a run of release 0.1.0.
bool is_of_first_release(const Encoding* trained);

/// How the trained model's inputs were stored, if that is known.
std::optional<Storage> trained_storage(const OpenOptions& options);

/// Whether the data is for a run of release 0.1.0, and no option says otherwise. It is then read as
/// that release did, and its encoding has no storage either.
bool reads_as_released(const OpenOptions& options);

/// The type of the inputs that records hold as bare bytes.
DType bare_type(const OpenOptions& options);

InputFormat settle_inputs(const StoredInputs& inputs, const OpenOptions& options);

/// The part of `settle_inputs` that gives the shape and the layout.
InputFormat settle_layout(const StoredInputs& inputs, const OpenOptions& options);

/// Sets the format's `target_channels`, for labels that are `count` values.
void settle_targets(InputFormat& format, std::int64_t count, const OpenOptions& options);

/// The shape and the layout alone, of an array for a trained model.
InputFormat arrange_like(const Shape& example, const Encoding& trained);

/// Whether values look like pixels from 0 to 255, where the model's came from 0 to 1.
bool are_undivided(const Storage& trained, const ValueRange& values);

/// Whether values of any type are judged as those of type u8 would be, by `are_pixels_to`.
bool count_as_bytes(const Storage& trained, const ValueRange& values);

/// Whether values of type u8 are pixels to a model that was trained on unscaled values of another
/// type. Nothing if that is in doubt.
std::optional<bool> are_pixels_to(const Storage& trained, const Shape& input, float most);

/// Copies elements of `size` bytes each from [positions, channels] to [channels, positions].
void move_channels_first(std::span<const std::byte> from, std::size_t size, std::size_t channels,
                         std::byte* to);

}  // namespace lockstep::data
