// tf.train.Example, by its fields' numbers:
//
//   Example { 1: Features { 1: repeated { 1: name, 2: Feature } } }
//   Feature { 1: a list of bytes | 2: of floats | 3: of int64s }, each list { 1: repeated value }
//
// It is read off the wire, so that an image is not copied and nothing is allocated.
#include "data/files/tf_example.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include <google/protobuf/io/coded_stream.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/keys.hpp"
#include "data/images/images.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

using google::protobuf::io::CodedInputStream;
using Names = std::span<const std::string_view>;

constexpr auto input_names = std::to_array<std::string_view>(
    {"image/encoded", "image", "image_raw", "img", "img_raw", "input", "inputs", "features", "x"});
constexpr auto label_names = std::to_array<std::string_view>(
    {"image/class/label", "label", "labels", "class", "target", "y"});
constexpr auto height_names = std::to_array<std::string_view>({"height", "image/height", "rows"});
constexpr auto width_names = std::to_array<std::string_view>({"width", "image/width", "cols"});
constexpr auto depth_names =
    std::to_array<std::string_view>({"depth", "channels", "image/depth", "image/channels"});
constexpr std::size_t most_features = 10'000;
constexpr std::size_t most_numbers = 1U << 24U;

void expect(bool well_formed) {
  if (!well_formed) reject("it is not a tf.train.Example. Write each record as one.");
}

/// Reads one message's fields in turn.
class Fields {
 public:
  enum Wire : std::uint32_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

  explicit Fields(std::string_view message)
      : message_(message),
        in_(reinterpret_cast<const std::uint8_t*>(message.data()),
            static_cast<int>(message.size())) {}

  bool at_end() const { return static_cast<std::size_t>(in_.CurrentPosition()) == message_.size(); }
  std::uint32_t number() const { return tag_ >> 3U; }
  std::uint32_t wire() const { return tag_ & 7U; }
  /// Of the current field, as its wire type has it.
  std::uint64_t value() const { return value_; }
  std::string_view bytes() const {
    expect(wire() == delimited);
    return bytes_;
  }

  bool next() {
    if (at_end()) return false;
    tag_ = in_.ReadTag();
    expect(number() != 0);
    value_ = read(wire());
    if (wire() == delimited) {
      bytes_ = message_.substr(in_.CurrentPosition(), value_);
      expect(bytes_.size() == value_ && in_.Skip(static_cast<int>(value_)));
    }
    return true;
  }

  /// A number without a tag, as packed lists hold them.
  std::uint64_t read(std::uint32_t wire) {
    std::uint64_t wide = 0;
    std::uint32_t narrow = 0;
    expect(wire == fixed32   ? in_.ReadLittleEndian32(&narrow)
           : wire == fixed64 ? in_.ReadLittleEndian64(&wide)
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
  for (Fields field(entry); field.next();) {
    if (field.number() == 1) feature.name = field.bytes();
    if (field.number() != 2) continue;
    for (Fields list(field.bytes()); list.next();) {
      if (list.number() > Feature::integers) continue;
      feature.type = static_cast<Feature::Type>(list.number());
      feature.list = list.bytes();
    }
  }
  return feature;
}

void parse_features(std::string_view example, std::vector<Feature>& to) {
  to.clear();
  for (Fields features(example); features.next();) {
    if (features.number() == 2 && features.wire() == Fields::delimited) {
      reject("it seems to be a tf.train.SequenceExample. Write each record as a tf.train.Example.");
    }
    if (features.number() != 1) continue;
    for (Fields entry(features.bytes()); entry.next();) {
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
  const std::uint32_t wire = are_floats ? Fields::fixed32 : Fields::varint;
  std::size_t count = 0;
  const auto take_bits = [&](std::uint64_t bits) {
    if (++count > most_numbers) {
      reject("its feature \"{:.80}\" has more than {} numbers, which is the limit.", feature.name,
             format_count(most_numbers));
    }
    take(are_floats ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                    : static_cast<double>(static_cast<std::int64_t>(bits)));
  };
  for (Fields field(feature.list); field.next();) {
    if (field.number() != 1) continue;
    if (field.wire() == wire) {
      take_bits(field.value());
    } else {
      for (Fields packed(field.bytes()); !packed.at_end();) take_bits(packed.read(wire));
    }
  }
  if (count == 0) {
    reject("its feature \"{:.80}\" is empty. Fill it in, or remove the example.", feature.name);
  }
}

std::string_view only_bytes(const Feature& feature) {
  std::string_view bytes;
  std::int64_t count = 0;
  for (Fields field(feature.list); field.next();) {
    if (field.number() != 1) continue;
    bytes = field.bytes();
    ++count;
  }
  if (count == 1 && !bytes.empty()) return bytes;
  reject("its feature \"{:.80}\" has {}, and must have one with something in it.", feature.name,
         plural(count, "byte string"));
}

bool is_one_of(const Feature& feature, Names names) {
  return std::ranges::count(names, feature.name) > 0;
}

/// The one feature that `fits`, if there is just one.
template <class Fits>
const Feature* only(std::span<const Feature> features, const Fits& fits) {
  if (std::ranges::count_if(features, fits) != 1) return nullptr;
  return &*std::ranges::find_if(features, fits);
}

const Feature& choose(std::span<const Feature> features, Key key, std::string_view given,
                      std::string_view other) {
  const Names usual = key == Key::input ? Names(input_names) : Names(label_names);
  const Feature* chosen = only(features, [&](const Feature& feature) {
    return given.empty() ? is_one_of(feature, usual) && feature.name != other
                         : feature.name == given;
  });
  if (chosen == nullptr && given.empty() && key == Key::input) {
    chosen = only(features, [&](const Feature& feature) {
      return feature.name != other && !is_one_of(feature, label_names) &&
             !is_one_of(feature, height_names) && !is_one_of(feature, width_names) &&
             !is_one_of(feature, depth_names);
    });
  }
  if (chosen != nullptr) return *chosen;
  std::vector<std::string> names;
  for (const Feature& feature : features) names.emplace_back(feature.name.substr(0, 80));
  std::ranges::sort(names);
  reject_keys(key, given, "feature", names);
}

/// A height, width or depth, or 0.
std::int64_t dimension(std::span<const Feature> features, Names names) {
  const Feature* const feature = only(features, [&](const Feature& candidate) {
    return candidate.type == Feature::integers && is_one_of(candidate, names);
  });
  double size = 0;
  if (feature != nullptr) for_each_number(*feature, [&](double value) { size = value; });
  return static_cast<std::int64_t>(std::clamp<double>(size, 0, most_record_bytes));
}

/// Whether it is just a TensorProto { 1: type, 2: shape, 4: contents }, which pixels never are.
bool is_serialized_tensor(std::string_view bytes) {
  CodedInputStream in(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                      static_cast<int>(bytes.size()));
  int value = 0;
  const auto comes = [&](std::uint32_t number, Fields::Wire wire) {
    return in.ReadTag() == (number << 3U | wire) && in.ReadVarintSizeAsInt(&value);
  };
  return comes(1, Fields::varint) && comes(2, Fields::delimited) && in.Skip(value) &&
         comes(4, Fields::delimited) && value == std::ssize(bytes) - in.CurrentPosition();
}

void read_input(std::span<const Feature> features, const Feature& feature,
                const ExampleOptions& options, Record& to) {
  using Kind = InputKind;
  RecordInput& input = to.input;
  if (feature.type == Feature::bytes) {
    const std::string_view bytes = only_bytes(feature);
    input = {Kind::encoded, bytes_of(bytes)};
    if (images::is_image(input.bytes)) return;
    if (feature.name == "image/encoded" && !options.expects_raw) return;
    if (is_serialized_tensor(bytes)) {
      reject(
          "its feature \"{:.80}\" comes from tf.io.serialize_tensor. Store it as a list of floats, "
          "an image file, or raw bytes.",
          feature.name);
    }
    const auto size = static_cast<std::int64_t>(size_of(options.bare_type));
    if (std::ssize(bytes) % size != 0) {
      reject("its feature \"{:.80}\" has {}, which are no whole number of {}. Check --input-type.",
             feature.name, plural(std::ssize(bytes), "byte"), to_string(options.bare_type));
    }
    input = {Kind::bare, input.bytes, options.bare_type, {std::ssize(bytes) / size}};
  } else {
    to.floats.clear();
    for_each_number(feature, [&](double value) { to.floats.push_back(static_cast<float>(value)); });
    input = {Kind::array, std::as_bytes(std::span(to.floats)), DType::f32, {std::ssize(to.floats)}};
  }
  const std::int64_t height = dimension(features, height_names);
  const std::int64_t width = dimension(features, width_names);
  if (height == 0 || width == 0) return;
  const std::int64_t count = input.shape[0];
  // Four bytes a pixel may as well be one float, so only a stated depth can be 4.
  std::int64_t depth = dimension(features, depth_names);
  if (depth == 0 && options.input_shape.rank() == 3) depth = options.input_shape[0];
  if (depth == 0) depth = count == 3 * height * width ? 3 : 1;
  if (count % depth != 0 || count / depth != height * width) {
    reject("its feature \"{:.80}\" has {} of type {}, which are not {}x{} pixels of {}. {}",
           feature.name, plural(count, "value"), to_string(input.dtype), height, width,
           plural(depth, "channel"),
           input.kind == Kind::bare
               ? "Give the type, as in --input-type f32, or the channels with --input-shape."
               : "Give the channels with --input-shape.");
  }
  input.kind = Kind::interleaved;
  input.shape = {depth, height, width};
}

}  // namespace

void parse_tf_example(std::string_view example, const ExampleOptions& options, Wanted wanted,
                      Record& to) {
  check_record_size(std::ssize(example));
  thread_local std::vector<Feature> features;
  parse_features(example, features);
  if (wanted.input) {
    const Feature& input = choose(features, Key::input, options.input_key, options.label_key);
    read_input(features, input, options, to);
  }
  if (!wanted.label) return;
  const Feature& label = choose(features, Key::label, options.label_key, options.input_key);
  if (label.type == Feature::bytes) {
    return set_name(io::decode_text(only_bytes(label), options.text_encoding), to.label);
  }
  to.label.numbers.clear();
  for_each_number(label, [&](double value) { to.label.numbers.push_back(value); });
}

}  // namespace lockstep::data
