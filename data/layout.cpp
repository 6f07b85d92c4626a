// Decides where stored inputs and targets have their channels. A model takes them first (CHW), and
// many files hold them last (HWC).
#include <algorithm>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/storage.hpp"

namespace lockstep::data {
namespace {

using enum ChannelLayout;

bool is_usual_channel_count(std::int64_t size) {
  return size == 1 || size == 3 || size == 4;
}

/// Returns the layout that release 0.1.0 assumed, even for an ambiguous shape.
ChannelLayout legacy_layout(const Shape& shape) {
  return shape.rank() == 3 && is_usual_channel_count(shape[2]) && !is_usual_channel_count(shape[0])
             ? channels_last
             : channels_first;
}

/// Returns the layout of an example with three dimensions, unless its shape is ambiguous. The
/// channels are the dimension beside a square, or else the smallest.
std::optional<ChannelLayout> obvious_layout(const Shape& shape) {
  const std::int64_t front = shape[0];
  const std::int64_t back = shape[2];
  const bool ends_square = shape[1] == back;
  if (back > 4) {
    const bool starts_square = front == shape[1] && front > 1;
    if (!starts_square && (front <= 4 || ends_square || front < std::min(shape[1], back))) {
      return channels_first;
    }
  } else if (front == 1 ? shape[1] <= 4 || back == 1 : front == 3 && ends_square && back != 3) {
    return channels_first;
  } else if (front > 4 && !ends_square && is_usual_channel_count(back)) {
    return channels_last;
  }
  return std::nullopt;
}

/// Returns the layout that gives a trained model its number of channels, if only one layout does.
std::optional<ChannelLayout> fitting_layout(const Shape& shape, const Shape& input) {
  if (input.rank() != shape.rank() || shape[0] == shape[-1]) return std::nullopt;
  if (shape[0] == input[0]) return channels_first;
  return shape[-1] == input[0] ? std::optional(channels_last) : std::nullopt;
}

ChannelLayout layout_of_array(const Shape& shape, const OpenOptions& options) {
  if (shape.rank() < 3) return options.layout.value_or(channels_first);
  const Encoding* const trained = trained_encoding(options);
  if (is_legacy_encoding(trained)) return options.layout.value_or(legacy_layout(shape));
  const auto fitting = trained != nullptr ? fitting_layout(shape, trained->input) : std::nullopt;
  // Validation data gets the training set's options, and yet may be stored the other way.
  if (options.layout && !(options.like && fitting)) return *options.layout;
  if (fitting) return *fitting;
  if (trained != nullptr && trained->storage && trained->input[0] == shape[0]) {
    return trained->storage->layout;
  }
  if (shape.rank() > 3) return channels_first;
  if (const auto plain = obvious_layout(shape)) return *plain;
  reject_layout("", shape);
}

InputFormat arranged(const Shape& shape, ChannelLayout layout) {
  return {shape, layout == channels_last && shape.rank() >= 3 && shape[0] > 1, {.layout = layout}};
}

Shape with_channels_first(const Shape& stored) {
  return stored.slice(0, stored.rank() - 1).prepend(stored[-1]);
}

InputFormat arrange_array(const Shape& stored, ChannelLayout layout) {
  if (stored.rank() == 2) return arranged(stored.prepend(1), layout);
  if (stored.rank() < 2 || layout == channels_first) return arranged(stored, layout);
  return arranged(with_channels_first(stored), layout);
}

/// A signal with channels would pass for a grey image, and a volume without any for an image with
/// channels. Returns their format if `wanted` shows that the array is one of these.
std::optional<InputFormat> arrange_as(const Shape& stored, const Shape& wanted,
                                      ChannelLayout layout) {
  if (stored.rank() != 2 && wanted.rank() == stored.rank() + 1 && wanted == stored.prepend(1)) {
    return arranged(wanted, layout);
  }
  if (stored.rank() != 2) return std::nullopt;
  if (with_channels_first(stored) == wanted && (stored != wanted || layout == channels_last)) {
    return InputFormat{wanted, wanted[0] > 1, {.layout = channels_last}};
  }
  return stored == wanted ? std::optional(arranged(wanted, channels_first)) : std::nullopt;
}

/// Returns the shape that the options or the trained model give an input, or else a scalar's.
Shape wanted_shape(const Shape& stored, const OpenOptions& options) {
  if (options.input_shape.rank() > 0) return options.input_shape;
  const Encoding* const trained = trained_encoding(options);
  // A convolution may go on with signals of another length.
  if (trained != nullptr &&
      (options.grid_axes == 0 || trained->input.elements() == stored.elements())) {
    return trained->input;
  }
  if (stored.rank() == options.grid_axes) return stored.prepend(1);
  if (stored.rank() != 2 || options.grid_axes != 1) return {};
  return options.layout == channels_last ? with_channels_first(stored) : stored;
}

/// The format of an array that has the shape which the model states, with its channels at either
/// end.
std::optional<InputFormat> arrange_as_stated(const Shape& stored, const OpenOptions& options) {
  if (options.model_inputs.empty()) return std::nullopt;
  const Shape& stated = options.model_inputs[0];
  const bool fits_first = squeezed(stored) == squeezed(stated);
  const bool fits_last = stored.rank() >= 3 && with_channels_first(stored) == stated;
  if (fits_last && (!fits_first || options.layout == channels_last))
    return arranged(stated, channels_last);
  return fits_first ? std::optional(arranged(stated, channels_first)) : std::nullopt;
}

InputFormat arrange_shaped(const Shape& stored, const OpenOptions& options) {
  if (const auto format = arrange_as_stated(stored, options)) return *format;
  const Shape wanted = wanted_shape(stored, options);
  const ChannelLayout layout =
      options.layout.value_or(trained_storage(options).value_or(Storage()).layout);
  if (const auto format = arrange_as(stored, wanted, layout)) return *format;
  return arrange_array(stored, layout_of_array(stored, options));
}

/// Targets mostly lie on the inputs' grid, which shows where their channels are.
ChannelLayout layout_of_field(const Shape& field, const InputFormat& format,
                              const StoredInputs& inputs, const OpenOptions& options) {
  if (options.layout != channels_last && squeezed(field) == squeezed(options.model_output))
    return channels_first;
  const Shape grid = format.shape.slice(1, format.shape.rank());
  const bool fits_first = field.slice(1, field.rank()) == grid;
  const bool fits_last = field.slice(0, field.rank() - 1) == grid;
  if (fits_first != fits_last) return fits_first ? channels_first : channels_last;
  if (const Encoding* const trained = trained_encoding(options); trained && trained->field) {
    if (field == trained->field->stored && trained->storage) {
      return trained->storage->target_channels > 1 || field != trained->field->shape
                 ? channels_last
                 : channels_first;
    }
    if (const auto fitting = fitting_layout(field, trained->field->shape)) return *fitting;
  }
  if (options.layout) return *options.layout;
  if (inputs.shape.rank() == field.rank()) return format.storage.layout;
  try {
    return layout_of_array(field, {});
  } catch (const InputError& error) {
    reject("among the targets, {}", error.what());
  }
}

/// Gives a flat row of numbers the shape `options.input_shape`.
InputFormat arrange_row(const StoredInputs& inputs, const OpenOptions& options) {
  const Shape& shape = options.input_shape;
  if (shape.elements() != inputs.shape.elements()) {
    reject("`OpenOptions::input_shape` {} has {}, but an example has {} of type {}. Check it{}.",
           to_string(shape), plural(shape.elements(), "value"), inputs.shape.elements(),
           to_string(inputs.dtype),
           inputs.kind == InputKind::raw ? ", and `OpenOptions::input_type`" : "");
  }
  if (shape.rank() < 3 || shape[0] == 1)
    return arranged(shape, options.layout.value_or(channels_first));
  if (shape.rank() == 3 && obvious_layout(shape) == channels_last) {
    reject(
        "`OpenOptions::input_shape` has the channels first, however they are stored. Give "
        "`OpenOptions::input_shape = {{{}, {}, {}}}` `OpenOptions::layout = "
        "ChannelLayout::channels_last`.",
        shape[2], shape[0], shape[1]);
  }
  if (options.layout) return arranged(shape, *options.layout);
  if (const auto trained = trained_storage(options)) return arranged(shape, trained->layout);
  reject(
      "a row of values does not show how its {} lie. Give `OpenOptions::layout = "
      "ChannelLayout::channels_last` if those of a pixel lie together, as in TensorFlow, or "
      "`OpenOptions::layout = ChannelLayout::channels_first` if each is a plane.",
      plural(shape[0], "channel"));
}

/// Records with a height and a width have their channels last, unless the options give both a shape
/// and a layout.
ChannelLayout layout_of_interleaved(const Shape& shape, const OpenOptions& options) {
  if (options.input_shape.rank() > 0) {
    return options.layout.value_or(
        trained_storage(options).value_or(Storage{.layout = channels_last}).layout);
  }
  if (shape[0] == 1) return options.layout.value_or(channels_last);
  if (options.layout != channels_first || options.like) return channels_last;
  reject(
      "records with a height and a width have their channels last. If these hold planes, give "
      "`OpenOptions::input_shape = {{{}, {}, {}}}` too.",
      shape[0], shape[1], shape[2]);
}

InputFormat arrange(const StoredInputs& inputs, const OpenOptions& options) {
  const Shape& shape = inputs.shape;
  switch (inputs.kind) {
    case InputKind::encoded:
      return {shape, false, {.layout = options.layout.value_or(channels_last)}};
    case InputKind::interleaved:
      return arranged(shape, layout_of_interleaved(shape, options));
    case InputKind::cifar10:
      return arranged(shape, channels_first);
    default:
      if (inputs.stacked_from) return {shape, false, {.layout = *inputs.stacked_from}};
      if (shape.rank() == 1 && options.input_shape.rank() > 0) return arrange_row(inputs, options);
      return arrange_shaped(shape, options);
  }
}

}  // namespace

std::optional<ChannelLayout> evident_layout(const Shape& shape) {
  if (shape.rank() == 3) return obvious_layout(shape);
  return shape[0] < shape[-1] || shape[0] == 1 ? std::optional(channels_first) : std::nullopt;
}

void reject_layout(const std::string& name, const Shape& shape) {
  reject(
      "{}{}an example's shape, {}, does not show where its channels are. "
      "Give `OpenOptions::layout = ChannelLayout::channels_first` if it has {}, "
      "or `OpenOptions::layout = ChannelLayout::channels_last` if it has {}.",
      name, name.empty() ? "" : ": ", to_string(shape), plural(shape[0], "channel"),
      plural(shape[-1], "channel"));
}

InputFormat resolve_layout(const StoredInputs& inputs, const OpenOptions& options) {
  InputFormat format = arrange(inputs, options);
  if (options.input_shape.rank() > 0 && options.input_shape != format.shape && !options.like) {
    reject("the inputs have a shape of their own, {}. Leave out `OpenOptions::input_shape`.",
           to_string(format.shape));
  }
  const bool was_interleaved =
      inputs.kind == InputKind::array
          ? arrange_array(inputs.shape, legacy_layout(inputs.shape)).interleaved
          : inputs.kind == InputKind::interleaved && inputs.shape[0] > 1;
  format.matches_legacy = format.interleaved == was_interleaved;
  return format;
}

void resolve_targets(InputFormat& format, std::int64_t count, const OpenOptions& options) {
  if (format.storage.layout != channels_last || format.shape.rank() < 3) return;
  const Encoding* const encoding = trained_encoding(options);
  if (is_legacy_encoding(encoding) && (options.like || !options.layout)) return;
  const Storage trained = trained_storage(options).value_or(Storage());
  if (options.like && trained.layout == channels_last) {
    if (count % trained.target_channels == 0) {
      format.storage.target_channels = trained.target_channels;
    }
    return;
  }
  const std::int64_t positions = format.shape.elements() / format.shape[0];
  if (positions == 1 || count % positions != 0 || count == positions) return;
  format.storage.target_channels = count / positions;
  if (options.layout == channels_last || trained.target_channels > 1) return;
  reject(
      "the inputs have their channels last, and a target's {} may be a flattened field of {} in "
      "either order. Give `OpenOptions::layout = ChannelLayout::channels_last` if theirs are last "
      "too, or else store both with the channels first.",
      plural(count, "value"), plural(count / positions, "channel"));
}

void resolve_field(InputFormat& format, const StoredInputs& inputs, const Shape& labels,
                   bool are_stacked, const OpenOptions& options) {
  LabelField& field = format.field.emplace(LabelField{labels, labels, are_stacked ? labels[0] : 1});
  if (are_stacked) return;
  const int input_rank = format.shape.rank();
  const bool has_channels = labels.rank() >= (input_rank < 2 ? 3 : input_rank);
  if (!has_channels) return;
  if (options.targets == Targets::classes) {
    if (labels[0] == 1 || labels[-1] == 1) {
      field.shape =
          labels[0] == 1 ? labels.slice(1, labels.rank()) : labels.slice(0, labels.rank() - 1);
    }
    return;
  }
  if (layout_of_field(labels, format, inputs, options) == channels_last) {
    field.shape = with_channels_first(labels);
    format.storage.target_channels = labels[-1];
  }
  field.channels = field.shape[0];
}

InputFormat arrange_like(const Shape& example, const Encoding& trained) {
  const ChannelLayout layout = trained.storage.value_or(Storage()).layout;
  if (const auto format = arrange_as(example, trained.input, layout)) return *format;
  if (example.rank() < 3) return arrange_array(example, channels_first);
  if (!trained.storage) {
    return arrange_array(example,
                         example == trained.input ? channels_first : legacy_layout(example));
  }
  const ChannelLayout otherwise =
      example[0] == trained.input[0] ? trained.storage->layout : legacy_layout(example);
  return arrange_array(example, fitting_layout(example, trained.input).value_or(otherwise));
}

void move_channels_first(std::span<const std::byte> from, std::size_t size, std::size_t channels,
                         std::byte* to) {
  if (channels == 1) {
    std::ranges::copy(from, to);
    return;
  }
  for (std::size_t channel = 0; channel < channels; ++channel) {
    for (std::size_t at = channel * size; at < from.size(); at += channels * size) {
      to = std::copy_n(&from[at], size, to);
    }
  }
}

}  // namespace lockstep::data
