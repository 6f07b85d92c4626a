// What training learns from a pass over the labels: the weights that balance the classes, and
// whether the targets should have been standardized.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "app/data/data.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/fields.hpp"
#include "data/files/formats.hpp"

namespace lockstep::app {
namespace {

std::vector<std::int64_t> count_classes(Communicator& communicator, const data::Source& source,
                                        std::int64_t classes) {
  std::vector<std::int64_t> counts(classes);
  std::vector<std::int32_t> labels(source.fields().back().shape.elements());
  scan_examples(communicator, source, 1, [&](std::int64_t id) {
    try {
      source.read_label({.id = id}, labels.data());
    } catch (const data::BadExample&) {
      // Training reports it, or is told to skip it.
      return true;
    }
    for (const std::int32_t label : labels) {
      if (label >= 0 && label < classes) ++counts[label];
    }
    return true;
  });
  communicator.all_reduce(counts);
  return counts;
}

/// With these, the first steps go into finding the targets' offset and size.
bool is_far_from_standard(const data::Target& moments) {
  return std::abs(moments.offset) > 3 || moments.scale > 5 ||
         (moments.scale > 0 && moments.scale < 0.05);
}

}  // namespace

std::vector<float> balanced_class_weights(Communicator& communicator, const data::Source& source,
                                          std::int64_t classes) {
  if (source.size() == data::Source::endless) {
    reject("{} data is endless, so its classes cannot be counted.\nGive --class-weights a list.",
           source.name());
  }
  const std::vector<std::int64_t> counts = count_classes(communicator, source, classes);
  const auto total = static_cast<double>(std::reduce(counts.begin(), counts.end()));
  const auto present = static_cast<double>(classes - std::ranges::count(counts, 0));
  std::vector<float> weights;
  for (const std::int64_t count : counts) {
    weights.push_back(count > 0 ? static_cast<float>(total / (present * static_cast<double>(count)))
                                : 1);
  }
  return weights;
}

std::string advice_on_targets(Communicator& communicator, const Settings& settings,
                              const data::Source& source) {
  const data::Encoding encoding = source.encoding();
  if (!is_regression(settings.loss) || !encoding.targets.empty() || !encoding.storage) return "";
  const auto are_arrays = [&] { return data::holds_arrays(file_format(settings, settings.data)); };
  if (!holds_on_rank_zero(communicator, are_arrays)) return "";

  // Many columns are a flattened field, whose single points may well be constant.
  constexpr std::int64_t most_columns = 32;
  const Shape& shape = source.fields().back().shape;
  std::int64_t channels = encoding.field ? encoding.field->channels : shape.elements();
  if (shape.rank() == 1 && channels > most_columns) channels = 1;
  const std::vector<data::Target> moments = data::measure(
      source, {.field = source.fields().size() - 1, .channels = channels, .most_bytes = 4 << 20},
      data::Peers::of(communicator));
  const auto far = std::ranges::find_if(moments, is_far_from_standard);
  if (far == moments.end()) return "";
  const std::string which =
      fmt::format(" in {} {}", encoding.field ? "channel" : "column", far - moments.begin());
  return fmt::format(
      "note: the targets{} have a mean of {:.3g} and a standard deviation of {:.3g}. A new run "
      "with --scale standard will probably learn them better.",
      channels > 1 ? which : "", far->offset, far->scale);
}

}  // namespace lockstep::app
