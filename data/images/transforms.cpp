// The language of transform lists: reading it, and writing it in its one spelling.

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include <lockstep/data/transforms.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/images/steps.hpp"

namespace lockstep::data {
namespace images {
namespace {

constexpr std::size_t most_steps = 16;
constexpr std::int64_t longest_side = 8192;

struct Preset {
  std::string_view name;
  std::array<float, 3> means;
  std::array<float, 3> deviations;

  Normalization normalization() const {
    return {{means.begin(), means.end()}, {deviations.begin(), deviations.end()}};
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

/// In lower case and with American spelling, without what parts the words.
std::string letters_of(std::string_view name) {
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

  [[noreturn]] void refuse(std::string_view cause) const {
    reject("transform \"{}\": {}. Write {}.", text_, cause, usage_);
  }

  std::size_t arguments() const { return words_.size() - 1; }
  std::string_view argument(std::size_t index) const { return words_[index + 1]; }

  void expect(std::size_t least, std::size_t most) const {
    if (arguments() < least) refuse("a value is missing");
    if (arguments() > most) refuse("there are too many values");
  }

  template <class T>
  T number(std::string_view word, std::string_view what, T least, T most) const {
    T value{};
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size() ||
        !(value >= least && value <= most)) {
      refuse(fmt::format("expected {} from {} to {}, found \"{}\"", what, least, most, word));
    }
    return value;
  }

  /// The first argument, as "224" or as "192x256".
  Size size() const {
    const auto side = [&](std::string_view word) {
      return number<std::int64_t>(word, "a size", 1, longest_side);
    };
    const std::vector<std::string_view> sides = split(argument(0), 'x');
    if (sides.size() > 2) refuse("a size has one side or two");
    return {side(sides.front()), side(sides.back())};
  }

 private:
  std::string_view text_;
  std::string_view usage_;
  std::vector<std::string_view> words_;
};

Move parse_resize(const Entry& entry) {
  entry.expect(1, 1);
  if (entry.argument(0).find('x') != std::string_view::npos) return Resize{entry.size()};
  return ResizeShorter{entry.size().height};
}

Move parse_center_crop(const Entry& entry) {
  entry.expect(1, 1);
  return CenterCrop{entry.size()};
}

Move parse_random_crop(const Entry& entry) {
  entry.expect(1, 2);
  if (entry.arguments() == 1) return RandomCrop{entry.size()};
  return RandomCrop{entry.size(),
                    entry.number<std::int64_t>(entry.argument(1), "a padding", 0, longest_side)};
}

Move parse_random_resized_crop(const Entry& entry) {
  entry.expect(1, 2);
  if (entry.arguments() == 1) return RandomResizedCrop{entry.size()};
  return RandomResizedCrop{entry.size(),
                           entry.number(entry.argument(1), "a share of the area", 0.0, 1.0)};
}

Move parse_flip(const Entry& entry) {
  entry.expect(0, 1);
  if (entry.arguments() == 0) return Flip{};
  return Flip{entry.number(entry.argument(0), "a chance", 0.0, 1.0)};
}

Normalization parse_normalization(const Entry& entry) {
  entry.expect(1, 2);
  if (entry.arguments() == 1) {
    for (const Preset& preset : presets) {
      if (letters_of(entry.argument(0)) == preset.name) return preset.normalization();
    }
    entry.refuse("expected a data set's name, or means and deviations");
  }
  Normalization given{{}, {}};
  for (const std::string_view word : split(entry.argument(0), '/')) {
    given.means.push_back(entry.number(word, "a mean", -1e9F, 1e9F));
  }
  for (const std::string_view word : split(entry.argument(1), '/')) {
    given.deviations.push_back(entry.number(word, "a deviation", 1e-9F, 1e9F));
  }
  if (given.means.size() != given.deviations.size()) entry.refuse("each mean needs a deviation");
  return given;
}

struct Kind {
  std::string_view name;
  /// Null for the normalization, which moves nothing.
  Move (*parse)(const Entry&);
  std::string_view usage;
};

constexpr std::array kinds{
    Kind{"resize", parse_resize, "resize:SHORTER_SIDE or resize:HEIGHTxWIDTH, such as resize:256"},
    Kind{"center-crop", parse_center_crop, "center-crop:SIZE, such as center-crop:224"},
    Kind{"random-crop", parse_random_crop, "random-crop:SIZE[:PADDING], such as random-crop:32:4"},
    Kind{"random-resized-crop", parse_random_resized_crop,
         "random-resized-crop:SIZE[:LEAST_AREA], such as random-resized-crop:224"},
    Kind{"flip", parse_flip, "flip or flip:CHANCE"},
    Kind{"normalize", nullptr,
         "normalize:imagenet, normalize:cifar10 or normalize:MEANS:DEVIATIONS, such as "
         "normalize:0.5/0.5/0.5:0.2/0.2/0.2"},
};

const Kind& kind_of(std::string_view entry) {
  const std::string_view name = trim(entry.substr(0, entry.find(':')));
  for (const Kind& kind : kinds) {
    if (letters_of(name) == letters_of(kind.name)) return kind;
  }
  std::vector<std::string> names;
  for (const Kind& kind : kinds) names.emplace_back(kind.name);
  if (const std::optional<std::string> meant = closest(name, names)) {
    reject("there is no transform \"{}\". Did you mean {}?", name, *meant);
  }
  reject(
      "there is no transform \"{}\". Choose among {}, with commas between them and a colon "
      "before each value.",
      name, format_list(names, names.size()));
}

std::string spell(const Size& size) {
  if (size.height == size.width) return std::to_string(size.height);
  return fmt::format("{}x{}", size.height, size.width);
}

/// Nothing for a value that goes without saying.
template <class T>
std::string spell_optional(T value, T usual) {
  return value == usual ? "" : fmt::format(":{}", value);
}

std::string spell(const Resize& move) {
  return fmt::format("resize:{}x{}", move.size.height, move.size.width);
}

std::string spell(const ResizeShorter& move) {
  return fmt::format("resize:{}", move.length);
}

std::string spell(const CenterCrop& move) {
  return "center-crop:" + spell(move.size);
}

std::string spell(const RandomCrop& move) {
  return "random-crop:" + spell(move.size) + spell_optional(move.padding, RandomCrop{}.padding);
}

std::string spell(const RandomResizedCrop& move) {
  return "random-resized-crop:" + spell(move.size) +
         spell_optional(move.least_area, RandomResizedCrop{}.least_area);
}

std::string spell(const Flip& move) {
  return "flip" + spell_optional(move.chance, Flip{}.chance);
}

std::string spell(const Normalization& normalization) {
  for (const Preset& preset : presets) {
    if (normalization == preset.normalization()) return fmt::format("normalize:{}", preset.name);
  }
  std::string text = "normalize";
  for (const std::vector<float>* values : {&normalization.means, &normalization.deviations}) {
    char separator = ':';
    for (const float value : *values) {
      text += fmt::format("{}{}", std::exchange(separator, '/'), value);
    }
  }
  return text;
}

/// Null if the steps do nothing.
std::shared_ptr<const Transforms::Steps> share(Transforms::Steps steps) {
  if (steps.moves.empty() && steps.normalization == Normalization{}) return nullptr;
  return std::make_shared<const Transforms::Steps>(std::move(steps));
}

}  // namespace

const Transforms::Steps& steps_of(const Transforms& transforms) {
  static const Transforms::Steps none;
  return transforms.empty() ? none : *Transforms::Steps::in(transforms);
}

}  // namespace images

using namespace images;

Transforms::Transforms(std::string_view list) {
  if (trim(list).empty() || trim(list) == "none") return;
  if (std::cmp_greater_equal(std::count(list.begin(), list.end(), ','), most_steps)) {
    reject("a list may have up to {} transforms.", most_steps);
  }
  Steps steps;
  bool normalized = false;
  for (const std::string_view text : split(list, ',')) {
    if (text.empty()) reject("the transforms \"{}\" have a comma too many.", list);
    const Kind& kind = kind_of(text);
    if (normalized) reject("transform \"{}\" follows normalize, which must be the last.", text);
    const Entry entry(text, kind.usage);
    normalized = kind.parse == nullptr;
    if (normalized) {
      steps.normalization = parse_normalization(entry);
    } else {
      steps.moves.push_back(kind.parse(entry));
    }
  }
  steps_ = share(std::move(steps));
}

std::string Transforms::to_string() const {
  std::string list;
  const auto add = [&](const auto& step) { list += (list.empty() ? "" : ",") + spell(step); };
  const Steps& steps = steps_of(*this);
  for (const Move& move : steps.moves) std::visit(add, move);
  if (steps.normalization != Normalization{}) add(steps.normalization);
  return list;
}

Transforms Transforms::for_evaluation() const {
  Steps steps{.normalization = steps_of(*this).normalization};
  for (const Move& move : steps_of(*this).moves) {
    if (const auto* crop = std::get_if<RandomCrop>(&move)) {
      steps.moves.emplace_back(CenterCrop{crop->size});
    } else if (const auto* zoom = std::get_if<RandomResizedCrop>(&move)) {
      // ImageNet's custom: the middle 224 of 256.
      const std::int64_t side = std::max(zoom->size.height, zoom->size.width);
      steps.moves.emplace_back(ResizeShorter{std::min((side * 8 + 3) / 7, longest_side)});
      steps.moves.emplace_back(CenterCrop{zoom->size});
    } else if (const auto* flip = std::get_if<Flip>(&move); flip == nullptr || flip->chance == 1) {
      steps.moves.push_back(move);
    }
  }
  Transforms fixed;
  fixed.steps_ = share(std::move(steps));
  return fixed;
}

}  // namespace lockstep::data
