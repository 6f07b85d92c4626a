// Parses lists of transforms such as "resize:256,flip", and writes them in canonical form.
#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include <fmt/format.h>

#include <lockstep/core/spelling.hpp>
#include <lockstep/data/transforms.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/images/geometry.hpp"

namespace lockstep::data {
namespace images {
namespace {

constexpr std::size_t most_transforms = 16;
constexpr std::int64_t longest_side = 8192;

struct Preset {
  std::string_view name;
  std::array<float, 3> means;
  std::array<float, 3> stddevs;

  Normalization normalization() const {
    return {{means.begin(), means.end()}, {stddevs.begin(), stddevs.end()}};
  }
};

constexpr std::array presets{
    Preset{"imagenet", {0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}},
    Preset{"cifar10", {0.4914F, 0.4822F, 0.4465F}, {0.247F, 0.2435F, 0.2616F}},
};

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(trim(text.substr(0, end)));
  }
  return parts;
}

/// A name as it is compared: in lower case, with American spelling, and without - and _.
std::string canonical_name(std::string_view name) {
  std::string letters;
  for (const char letter : name) {
    if (letter == '-' || letter == '_') continue;
    letters += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  if (letters == "centrecrop") return "centercrop";
  return letters == "normalise" ? "normalize" : letters;
}

/// One entry of the list, such as "random-crop:32:4".
class Entry {
 public:
  Entry(std::string_view text, std::string_view usage)
      : text_(text), usage_(usage), words_(split(text, ':')) {}

  [[noreturn]] void fail_with(std::string_view cause) const {
    reject("transform \"{}\": {}. Write {}.", text_, cause, usage_);
  }

  std::size_t arguments() const { return words_.size() - 1; }
  std::string_view argument(std::size_t index) const { return words_[index + 1]; }

  template <class T>
  T number(std::string_view word, std::string_view what, T least, T most) const {
    T value{};
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size() ||
        !(value >= least && value <= most)) {
      fail_with(fmt::format("expected {} from {} to {}, found \"{}\"", what, least, most, word));
    }
    return value;
  }

  /// The optional argument at `index`, or else `fallback`.
  template <class T>
  T number_or(std::size_t index, T fallback, std::string_view what, T most) const {
    return index < arguments() ? number<T>(argument(index), what, 0, most) : fallback;
  }

  /// The first argument, as "224" or as "192x256".
  Size size() const {
    const auto side = [&](std::string_view word) {
      return number<std::int64_t>(word, "a size", 1, longest_side);
    };
    const std::vector<std::string_view> sides = split(argument(0), 'x');
    if (sides.size() > 2) fail_with("a size has one side or two");
    return {side(sides.front()), side(sides.back())};
  }

 private:
  std::string_view text_;
  std::string_view usage_;
  std::vector<std::string_view> words_;
};

Normalization parse_normalization(const Entry& entry) {
  if (entry.arguments() == 1) {
    for (const Preset& preset : presets) {
      if (canonical_name(entry.argument(0)) == preset.name) return preset.normalization();
    }
    entry.fail_with("expected a data set's name, or means and standard deviations");
  }
  Normalization given{{}, {}};
  for (const std::string_view word : split(entry.argument(0), '/')) {
    given.means.push_back(entry.number(word, "a mean", -1e9F, 1e9F));
  }
  for (const std::string_view word : split(entry.argument(1), '/')) {
    given.stddevs.push_back(entry.number(word, "a standard deviation", 1e-9F, 1e9F));
  }
  if (given.means.size() != given.stddevs.size())
    entry.fail_with("each mean needs a standard deviation");
  return given;
}

struct TransformKind {
  std::string_view name;
  std::size_t least_arguments;
  std::size_t most_arguments;
  std::string_view usage;
};

constexpr auto transform_kinds = std::to_array<TransformKind>({
    {"resize", 1, 1, "resize:SHORTER_SIDE or resize:HEIGHTxWIDTH, such as resize:256"},
    {"center-crop", 1, 1, "center-crop:SIZE, such as center-crop:224"},
    {"random-crop", 1, 2, "random-crop:SIZE[:PADDING], such as random-crop:32:4"},
    {"random-resized-crop", 1, 2,
     "random-resized-crop:SIZE[:LEAST_AREA], such as random-resized-crop:224"},
    {"flip", 0, 1, "flip or flip:CHANCE"},
    {"normalize", 1, 2,
     "normalize:imagenet, normalize:cifar10 or normalize:MEANS:STDS, such as "
     "normalize:0.5/0.5/0.5:0.2/0.2/0.2"},
});

GeometricOp parse_op(std::string_view name, const Entry& entry) {
  if (name == "flip") return Flip{entry.number_or(0, Flip{}.probability, "a chance", 1.0)};
  const Size size = entry.size();
  if (name == "center-crop") return CenterCrop{size};
  if (name == "random-crop") {
    return RandomCrop{size, entry.number_or<std::int64_t>(1, 0, "a padding", longest_side)};
  }
  if (name == "random-resized-crop") {
    const double usual = RandomResizedCrop{}.least_area;
    return RandomResizedCrop{size, entry.number_or(1, usual, "a share of the area", 1.0)};
  }
  if (entry.argument(0).find('x') != std::string_view::npos) return Resize{size};
  return ResizeShorter{size.height};
}

const TransformKind& kind_of(std::string_view entry) {
  const std::string_view name = trim(entry.substr(0, entry.find(':')));
  std::vector<std::string> names;
  for (const TransformKind& kind : transform_kinds) {
    if (canonical_name(name) == canonical_name(kind.name)) return kind;
    names.emplace_back(kind.name);
  }
  if (const std::optional<std::string> meant = closest(name, names)) {
    reject("there is no transform \"{}\". Did you mean {}?", name, *meant);
  }
  reject(
      "there is no transform \"{}\". Choose among {}, with commas between them and a colon "
      "before each value.",
      name, format_list(names, names.size()));
}

std::string to_text(const Size& size) {
  if (size.height == size.width) return std::to_string(size.height);
  return fmt::format("{}x{}", size.height, size.width);
}

/// Writes an optional argument, unless it has its default.
template <class T>
std::string optional_argument(T value, T usual) {
  return value == usual ? "" : fmt::format(":{}", value);
}

std::string to_text(const GeometricOp& op) {
  if (const auto* to = std::get_if<Resize>(&op)) {
    return fmt::format("resize:{}x{}", to->size.height, to->size.width);
  }
  if (const auto* to = std::get_if<ResizeShorter>(&op)) return fmt::format("resize:{}", to->length);
  if (const auto* crop = std::get_if<CenterCrop>(&op)) return "center-crop:" + to_text(crop->size);
  if (const auto* crop = std::get_if<RandomCrop>(&op)) {
    return "random-crop:" + to_text(crop->size) +
           optional_argument(crop->padding, RandomCrop{}.padding);
  }
  if (const auto* crop = std::get_if<RandomResizedCrop>(&op)) {
    return "random-resized-crop:" + to_text(crop->size) +
           optional_argument(crop->least_area, RandomResizedCrop{}.least_area);
  }
  return "flip" + optional_argument(std::get<Flip>(op).probability, Flip{}.probability);
}

std::string to_text(const Normalization& normalization) {
  for (const Preset& preset : presets) {
    if (normalization == preset.normalization()) return fmt::format("normalize:{}", preset.name);
  }
  return fmt::format("normalize:{}:{}", fmt::join(normalization.means, "/"),
                     fmt::join(normalization.stddevs, "/"));
}

/// Returns null if the transforms do nothing.
std::shared_ptr<const Transforms::Parsed> unless_empty(Transforms::Parsed parsed) {
  if (parsed.ops.empty() && parsed.normalization == Normalization{}) return nullptr;
  return std::make_shared<const Transforms::Parsed>(std::move(parsed));
}

}  // namespace
}  // namespace images

const Transforms::Parsed& Transforms::Parsed::of(const Transforms& transforms) {
  static const Parsed none;
  return transforms.empty() ? none : *transforms.parsed_;
}

Transforms::Transforms(std::string_view list) {
  using namespace images;
  if (trim(list).empty() || trim(list) == "none") return;
  if (std::cmp_greater_equal(std::count(list.begin(), list.end(), ','), most_transforms)) {
    reject("a list may have up to {} transforms.", most_transforms);
  }
  Parsed parsed;
  bool normalized = false;
  for (const std::string_view text : split(list, ',')) {
    if (text.empty()) reject("the transforms \"{}\" have a comma too many.", list);
    const TransformKind& kind = kind_of(text);
    if (normalized) reject("transform \"{}\" follows normalize, which must be the last.", text);
    const Entry entry(text, kind.usage);
    if (entry.arguments() < kind.least_arguments) entry.fail_with("a value is missing");
    if (entry.arguments() > kind.most_arguments) entry.fail_with("there are too many values");
    normalized = kind.name == "normalize";
    if (normalized) {
      parsed.normalization = parse_normalization(entry);
    } else {
      parsed.ops.push_back(parse_op(kind.name, entry));
    }
  }
  parsed_ = unless_empty(std::move(parsed));
}

std::string Transforms::to_string() const {
  const Parsed& parsed = Parsed::of(*this);
  std::vector<std::string> list;
  for (const images::GeometricOp& op : parsed.ops) list.push_back(images::to_text(op));
  if (parsed.normalization != images::Normalization{})
    list.push_back(images::to_text(parsed.normalization));
  return fmt::to_string(fmt::join(list, ","));
}

Transforms Transforms::for_evaluation() const {
  using namespace images;
  Parsed parsed{.normalization = Parsed::of(*this).normalization};
  for (const GeometricOp& op : Parsed::of(*this).ops) {
    if (const auto* crop = std::get_if<RandomCrop>(&op)) {
      parsed.ops.emplace_back(CenterCrop{crop->size});
    } else if (const auto* zoom = std::get_if<RandomResizedCrop>(&op)) {
      // As is usual for ImageNet, this takes the middle 224 of 256 pixels.
      const std::int64_t side = std::max(zoom->size.height, zoom->size.width);
      parsed.ops.emplace_back(ResizeShorter{std::min((side * 8 + 3) / 7, longest_side)});
      parsed.ops.emplace_back(CenterCrop{zoom->size});
    } else if (const auto* flip = std::get_if<Flip>(&op);
               flip == nullptr || flip->probability == 1) {
      parsed.ops.push_back(op);
    }
  }
  Transforms fixed;
  fixed.parsed_ = unless_empty(std::move(parsed));
  return fixed;
}

}  // namespace lockstep::data
