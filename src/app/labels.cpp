#include "app/labels.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include <fmt/core.h>

namespace lockstep::app {
namespace {

/// The least and the greatest class that have been seen.
class ClassRange {
 public:
  void add(std::int32_t label) {
    bounds_ = {std::min(bounds_[0], label), std::min(bounds_[1], -label)};
  }
  void share(Communicator& communicator) { communicator.all_reduce(bounds_, Reduction::min); }
  bool is_empty() const { return bounds_[0] == none; }
  bool has_two() const { return !is_empty() && bounds_[0] != -bounds_[1]; }
  std::int32_t least() const { return bounds_[0]; }

 private:
  static constexpr std::int32_t none = std::numeric_limits<std::int32_t>::max();
  /// The greatest is negated, so that one reduction serves both.
  std::array<std::int32_t, 2> bounds_{none, none};
};

/// Adds the labels of this rank's ids that are multiples of `stride`, until two differ.
void look(Communicator& communicator, const data::Source& source, std::int64_t stride,
          ClassRange& seen) {
  std::int64_t first = 0;
  for (const data::Part& part : source.parts()) {
    const Range share = own_share(part, communicator);
    for (std::int64_t id = round_up(first + share.begin, stride);
         id < first + share.end && !seen.has_two(); id += stride) {
      try {
        std::int32_t label = 0;
        source.read_label({.id = id}, &label);
        if (label >= 0) seen.add(label);
      } catch (const data::BadExample&) {  // NOLINT(bugprone-empty-catch): training reports it
      }
      communicator.keep_alive();
    }
    first += part.size;
  }
  seen.share(communicator);
}

}  // namespace

Range own_share(const data::Part& part, const Communicator& communicator) {
  if (part.readers.empty()) return share_of(part.size, communicator.rank(), communicator.size());
  const auto place = std::ranges::find(part.readers, communicator.rank());
  if (place == part.readers.end()) return {};
  return share_of(part.size, place - part.readers.begin(), std::ssize(part.readers));
}

void require_two_classes(Communicator& communicator, const data::Source& source) {
  const data::Field& label = source.fields().back();
  if (label.classes == 0 || label.shape.rank() > 0 || source.size() == data::Source::endless)
    return;
  // A sample nearly always settles it, also where the examples are sorted by class.
  constexpr std::int64_t samples = 64;
  ClassRange seen;
  look(communicator, source, ceil_div(std::max<std::int64_t>(source.size(), 1), samples), seen);
  if (!seen.has_two()) look(communicator, source, 1, seen);
  if (seen.is_empty() || seen.has_two()) return;
  const std::vector<std::string> names = source.encoding().classes;
  throw InputError(fmt::format(
      "every example of {} has the class {}, so there is nothing to learn.\nCheck --labels or "
      "--label-key, and that --data has the files of all classes.",
      source.name(), names.empty() ? std::to_string(seen.least()) : names.at(seen.least())));
}

}  // namespace lockstep::app
