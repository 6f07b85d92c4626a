// TFRecord files of tf.train.Example. io/tfrecord.hpp reads the framing, and this file the protobuf
// message inside, whose fields have these numbers:
//
//   Example { 1: Features { 1: repeated { 1: name, 2: Feature } } }
//   Feature { 1: a list of bytes | 2: of floats | 3: of int64s }, each list { 1: repeated value }
//
// It parses the wire format directly, so that an image is not copied and nothing is allocated.
#include "io/tfrecord.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string>
#include <string_view>

#include <google/protobuf/io/coded_stream.h>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/formats.hpp"
#include "data/files/records.hpp"
#include "data/images/images.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

/// The options that apply to each record.
struct ExampleOptions {
  /// An empty key stands for the usual names.
  std::string input_key;
  std::string label_key;
  /// The element type of an input that is raw bytes.
  DType raw_type = DType::u8;
  /// This gives the channels of a record that states only a height and a width.
  Shape input_shape;
  /// Whether raw bytes are expected, even in the feature "image/encoded".
  bool expects_raw = false;
  /// The encoding of a label that is text.
  std::string text_encoding;
};

using google::protobuf::io::CodedInputStream;
using FeatureNames = std::span<const std::string_view>;

constexpr auto input_features = std::to_array<std::string_view>(
    {"image/encoded", "image", "image_raw", "img", "img_raw", "input", "inputs", "features", "x"});
constexpr auto label_features = std::to_array<std::string_view>(
    {"image/class/label", "label", "labels", "class", "target", "y"});
constexpr auto height_features =
    std::to_array<std::string_view>({"height", "image/height", "rows"});
constexpr auto width_features = std::to_array<std::string_view>({"width", "image/width", "cols"});
constexpr auto depth_features =
    std::to_array<std::string_view>({"depth", "channels", "image/depth", "image/channels"});
constexpr std::size_t most_features = 10'000;
constexpr std::size_t most_numbers = 1U << 24U;

void expect_example(bool well_formed) {
  if (!well_formed) reject("it is not a tf.train.Example. Write each record as one.");
}

/// Reads one message's fields in turn.
class WireReader {
 public:
  enum Wire : std::uint32_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

  explicit WireReader(std::string_view message)
      : message_(message),
        in_(reinterpret_cast<const std::uint8_t*>(message.data()),
            static_cast<int>(message.size())) {}

  bool at_end() const { return static_cast<std::size_t>(in_.CurrentPosition()) == message_.size(); }
  std::uint32_t number() const { return tag_ >> 3U; }
  std::uint32_t wire() const { return tag_ & 7U; }
  /// The current field's value is a number or bytes, depending on its wire type.
  std::uint64_t value() const { return value_; }
  std::string_view bytes() const {
    expect_example(wire() == delimited);
    return bytes_;
  }

  bool next() {
    if (at_end()) return false;
    tag_ = in_.ReadTag();
    expect_example(number() != 0);
    value_ = read(wire());
    if (wire() == delimited) {
      bytes_ = message_.substr(in_.CurrentPosition(), value_);
      expect_example(bytes_.size() == value_ && in_.Skip(static_cast<int>(value_)));
    }
    return true;
  }

  /// Reads a number without a tag, as packed lists hold them.
  std::uint64_t read(std::uint32_t wire) {
    std::uint64_t wide = 0;
    std::uint32_t narrow = 0;
    expect_example(wire == fixed32 ? in_.ReadLittleEndian32(&narrow)
                   : wire == fixed64
                       ? in_.ReadLittleEndian64(&wide)
                       : (wire == varint || wire == delimited) && in_.ReadVarint64(&wide));
    return wide | narrow;
  }

 private:
  std::string_view message_;
  CodedInputStream in_;
  std::uint32_t tag_ = 0;
  std::uint64_t value_ = 0;
  std::string_view bytes_;
};

struct Feature {
  enum Type : std::uint32_t { none, bytes, floats, integers };

  std::string_view name;
  Type type = none;
  std::string_view list;
};

Feature parse_entry(std::string_view entry) {
  Feature feature;
  for (WireReader field(entry); field.next();) {
    if (field.number() == 1) feature.name = field.bytes();
    if (field.number() != 2) continue;
    for (WireReader list(field.bytes()); list.next();) {
      if (list.number() > Feature::integers) continue;
      feature.type = static_cast<Feature::Type>(list.number());
      feature.list = list.bytes();
    }
  }
  return feature;
}

void parse_features(std::string_view example, std::vector<Feature>& to) {
  to.clear();
  for (WireReader features(example); features.next();) {
    if (features.number() == 2 && features.wire() == WireReader::delimited) {
      reject("it seems to be a tf.train.SequenceExample. Write each record as a tf.train.Example.");
    }
    if (features.number() != 1) continue;
    for (WireReader entry(features.bytes()); entry.next();) {
      if (entry.number() == 1) to.push_back(parse_entry(entry.bytes()));
      if (to.size() > most_features) {
        reject("it has more than {} features, which is the limit.", format_count(most_features));
      }
    }
  }
}

/// Calls `take(value)` for each number of a list, packed or not.
template <class Take>
void for_each_number(const Feature& feature, const Take& take) {
  const bool are_floats = feature.type == Feature::floats;
  const std::uint32_t wire = are_floats ? WireReader::fixed32 : WireReader::varint;
  std::size_t count = 0;
  const auto take_bits = [&](std::uint64_t bits) {
    if (++count > most_numbers) {
      reject("its feature \"{:.80}\" has more than {} numbers, which is the limit.", feature.name,
             format_count(most_numbers));
    }
    take(are_floats ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                    : static_cast<double>(static_cast<std::int64_t>(bits)));
  };
  for (WireReader field(feature.list); field.next();) {
    if (field.number() != 1) continue;
    if (field.wire() == wire) {
      take_bits(field.value());
    } else {
      for (WireReader packed(field.bytes()); !packed.at_end();) take_bits(packed.read(wire));
    }
  }
  if (count == 0) {
    reject("its feature \"{:.80}\" is empty. Fill it in, or remove the example.", feature.name);
  }
}

std::string_view only_bytes(const Feature& feature) {
  std::string_view bytes;
  std::int64_t count = 0;
  for (WireReader field(feature.list); field.next();) {
    if (field.number() != 1) continue;
    bytes = field.bytes();
    ++count;
  }
  if (count == 1 && !bytes.empty()) return bytes;
  reject("its feature \"{:.80}\" has {}, and must have one with something in it.", feature.name,
         plural(count, "byte string"));
}

bool is_one_of(const Feature& feature, FeatureNames names) {
  return std::ranges::count(names, feature.name) > 0;
}

/// Returns the feature that `fits`, or null unless there is exactly one.
template <class Fits>
const Feature* find_unique(std::span<const Feature> features, const Fits& fits) {
  if (std::ranges::count_if(features, fits) != 1) return nullptr;
  return &*std::ranges::find_if(features, fits);
}

const Feature& choose_feature(std::span<const Feature> features, KeyKind key,
                              std::string_view given, std::string_view other) {
  const FeatureNames usual =
      key == KeyKind::input ? FeatureNames(input_features) : FeatureNames(label_features);
  const Feature* chosen = find_unique(features, [&](const Feature& feature) {
    return given.empty() ? is_one_of(feature, usual) && feature.name != other
                         : feature.name == given;
  });
  if (chosen == nullptr && given.empty() && key == KeyKind::input) {
    chosen = find_unique(features, [&](const Feature& feature) {
      return feature.name != other && !is_one_of(feature, label_features) &&
             !is_one_of(feature, height_features) && !is_one_of(feature, width_features) &&
             !is_one_of(feature, depth_features);
    });
  }
  if (chosen != nullptr) return *chosen;
  std::vector<std::string> names;
  for (const Feature& feature : features) names.emplace_back(feature.name.substr(0, 80));
  std::ranges::sort(names);
  reject_missing_key(key, given, "feature", names);
}

/// Returns the height, width or depth that the record states, or else 0.
std::int64_t dimension(std::span<const Feature> features, FeatureNames names) {
  const Feature* const feature = find_unique(features, [&](const Feature& candidate) {
    return candidate.type == Feature::integers && is_one_of(candidate, names);
  });
  double size = 0;
  if (feature != nullptr) for_each_number(*feature, [&](double value) { size = value; });
  return static_cast<std::int64_t>(std::clamp<double>(size, 0, most_record_bytes));
}

/// Whether the bytes are exactly a TensorProto { 1: type, 2: shape, 4: contents }, and so no
/// pixels.
bool is_serialized_tensor(std::string_view bytes) {
  CodedInputStream in(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                      static_cast<int>(bytes.size()));
  int value = 0;
  const auto next_is = [&](std::uint32_t number, WireReader::Wire wire) {
    return in.ReadTag() == (number << 3U | wire) && in.ReadVarintSizeAsInt(&value);
  };
  return next_is(1, WireReader::varint) && next_is(2, WireReader::delimited) && in.Skip(value) &&
         next_is(4, WireReader::delimited) && value == std::ssize(bytes) - in.CurrentPosition();
}

void parse_input(std::span<const Feature> features, const Feature& feature,
                 const ExampleOptions& options, Record& to) {
  RecordInput& input = to.input;
  if (feature.type == Feature::bytes) {
    const std::string_view bytes = only_bytes(feature);
    input = {InputKind::encoded, bytes_of(bytes)};
    if (images::is_image(input.bytes)) return;
    if (feature.name == "image/encoded" && !options.expects_raw) return;
    if (is_serialized_tensor(bytes)) {
      reject(
          "its feature \"{:.80}\" comes from tf.io.serialize_tensor. Store it as a list of "
          "floats, an image file, or raw bytes.",
          feature.name);
    }
    const auto size = static_cast<std::int64_t>(size_of(options.raw_type));
    if (std::ssize(bytes) % size != 0) {
      reject(
          "its feature \"{:.80}\" has {}, which are no whole number of {}. Check "
          "`OpenOptions::input_type`.",
          feature.name, plural(std::ssize(bytes), "byte"), to_string(options.raw_type));
    }
    input = {InputKind::raw, input.bytes, options.raw_type, {std::ssize(bytes) / size}};
  } else {
    to.floats.clear();
    for_each_number(feature, [&](double value) { to.floats.push_back(static_cast<float>(value)); });
    input = {
        InputKind::array, std::as_bytes(std::span(to.floats)), DType::f32, {std::ssize(to.floats)}};
  }
  const std::int64_t height = dimension(features, height_features);
  const std::int64_t width = dimension(features, width_features);
  if (height == 0 || width == 0) return;
  const std::int64_t count = input.shape[0];
  // Four bytes a pixel may as well be one float, so only a stated depth can be 4.
  std::int64_t depth = dimension(features, depth_features);
  if (depth == 0 && options.input_shape.rank() == 3) depth = options.input_shape[0];
  if (depth == 0) depth = count == 3 * height * width ? 3 : 1;
  if (count % depth != 0 || count / depth != height * width) {
    reject("its feature \"{:.80}\" has {} of type {}, which are not {}x{} pixels of {}. {}",
           feature.name, plural(count, "value"), to_string(input.dtype), height, width,
           plural(depth, "channel"),
           input.kind == InputKind::raw
               ? "Give the type, as in `OpenOptions::input_type = DType::f32`, or the channels "
                 "with `OpenOptions::input_shape`."
               : "Give the channels with `OpenOptions::input_shape`.");
  }
  input.kind = InputKind::interleaved;
  input.shape = {depth, height, width};
}

/// Finds the input and the label among the features. The record's input may point into `example`.
void parse_tf_example(std::string_view example, const ExampleOptions& options, Wanted wanted,
                      Record& to) {
  check_record_size(std::ssize(example));
  thread_local std::vector<Feature> features;
  parse_features(example, features);
  if (wanted.input) {
    const Feature& input =
        choose_feature(features, KeyKind::input, options.input_key, options.label_key);
    parse_input(features, input, options, to);
  }
  if (!wanted.label) return;
  const Feature& label =
      choose_feature(features, KeyKind::label, options.label_key, options.input_key);
  if (label.type == Feature::bytes) {
    return to.label.set_name(io::decode_text(only_bytes(label), options.text_encoding));
  }
  to.label.numbers.clear();
  for_each_number(label, [&](double value) { to.label.numbers.push_back(value); });
}

class TfRecords final : public Shards {
 public:
  TfRecords(const FileSet& set, const OpenOptions& options)
      : Shards(set, options),
        options_{.input_key = options.input_key,
                 .label_key = options.label_key,
                 .raw_type = raw_type(options),
                 .input_shape = options.input_shape,
                 .expects_raw = options.input_type || options.input_shape.rank() > 0,
                 .text_encoding = options.text_encoding} {
    const auto scan = [](const io::RandomFile& file, const Heartbeat& heartbeat) {
      const auto index = io::tfrecord::scan(file.size(), [&](std::int64_t offset, auto to) {
        file.read(offset, to);
        heartbeat();
      });
      return Packer().put(index.offsets).put(index.digest).take();
    };
    for (const std::string& index : scan_files(options.peers, scan)) {
      Unpacker in(index);
      offsets_.push_back(in.vector<std::int64_t>());
      add_file(std::ssize(offsets_.back()) - 1, in.get<std::uint64_t>());
    }
  }

  void read(std::int64_t id, Wanted wanted, Record& to) const override {
    const Position position = locate(id);
    read_bytes(position.file, extent(position), to.bytes);
    parse_tf_example(io::tfrecord::payload_of(to.bytes), options_, wanted, to);
  }

 private:
  Range extent(Position position) const override {
    const std::vector<std::int64_t>& offsets = offsets_[position.file];
    return {offsets[position.record], offsets[position.record + 1]};
  }

  ExampleOptions options_;
  /// The offsets of each file's records and, last, that file's size.
  std::vector<std::vector<std::int64_t>> offsets_;
};

}  // namespace

Dataset open_tfrecords(const FileSet& files, const OpenOptions& options) {
  return record_source(std::make_unique<TfRecords>(files, options), options);
}

}  // namespace lockstep::data
