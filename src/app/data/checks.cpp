// Checks of the data that come before a command starts its work, and how ranks share them.
#include <algorithm>
#include <array>
#include <limits>
#include <system_error>
#include <utility>

#include "app/data/data.hpp"
#include "core/fail.hpp"
#include "core/packing.hpp"
#include "data/sampling/overlap.hpp"
#include "io/stores.hpp"

namespace lockstep::app {
namespace {

/// Returns the least and the greatest class among the ids that are multiples of `stride`, as soon
/// as two differ. If there is no label, the least is the larger of the two.
std::pair<int, int> class_range(Communicator& communicator, const data::Source& source,
                                std::int64_t stride) {
  int least = std::numeric_limits<int>::max();
  int greatest = -1;
  scan_examples(communicator, source, stride, [&](std::int64_t id) {
    try {
      std::int32_t label = 0;
      source.read_label({.id = id}, &label);
      if (label >= 0) least = std::min(least, label);
      greatest = std::max(greatest, label);
    } catch (const data::BadExample&) {  // NOLINT(bugprone-empty-catch): training reports it
    }
    return least >= greatest;
  });
  // The greatest is negated, so that one reduction serves both.
  std::array bounds{least, -greatest};
  communicator.all_reduce(bounds, Reduction::min);
  return {bounds[0], -bounds[1]};
}

/// Returns this rank's share of a part's examples, counted from the part's first.
Range own_share(const data::Part& part, const Communicator& communicator) {
  if (part.readers.empty()) return share_of(part.size, communicator.rank(), communicator.size());
  const auto place = std::ranges::find(part.readers, communicator.rank());
  if (place == part.readers.end()) return {};
  return share_of(part.size, place - part.readers.begin(), std::ssize(part.readers));
}

namespace fs = std::filesystem;

/// With --format images, the folder may also hold earlier predictions, which are not read as input.
bool is_passed_over(const Settings& settings, const fs::path& file, const fs::path& input) {
  std::error_code ignored;
  return settings.format.arrays == data::Format::images && fs::is_directory(input, ignored) &&
         data::format_of({file}) != data::Format::images;
}

}  // namespace

std::string on_rank_zero(Communicator& communicator,
                         const std::function<std::string(const data::Heartbeat&)>& work) {
  const auto if_first = [&](const data::Heartbeat& heartbeat) {
    return communicator.rank() == 0 ? work(heartbeat) : "";
  };
  return data::on_each_rank(data::Peers::of(communicator), if_first).front();
}

bool holds_on_rank_zero(Communicator& communicator, const std::function<bool()>& condition) {
  const auto test = [&](const data::Heartbeat&) { return Packer().put(condition()).take(); };
  return Unpacker(on_rank_zero(communicator, test)).get<bool>();
}

void scan_examples(Communicator& communicator, const data::Source& source, std::int64_t stride,
                   const std::function<bool(std::int64_t id)>& visit) {
  data::on_each_rank(data::Peers::of(communicator), [&](const data::Heartbeat& heartbeat) {
    std::int64_t first = 0;
    for (const data::Part& part : source.parts()) {
      const Range share = own_share(part, communicator);
      for (std::int64_t id = round_up(first + share.begin, stride); id < first + share.end;
           id += stride) {
        if (!visit(id)) return std::string();
        heartbeat();
      }
      first += part.size;
    }
    return std::string();
  });
}

std::vector<Tensor> try_to_read(const data::Source& source, const data::ExampleKey& key) {
  std::vector<Tensor> fields;
  std::vector<void*> places;
  for (const data::Field& field : source.fields()) fields.emplace_back(field.dtype, field.shape);
  for (Tensor& field : fields) places.push_back(field.bytes().data());
  try {
    source.read(key, places);
  } catch (const data::BadExample&) {
    return {};
  }
  return fields;
}

void require_two_classes(Communicator& communicator, const data::Source& source) {
  const data::Field& label = source.fields().back();
  if (label.classes == 0 || label.shape.rank() > 0 || source.size() == data::Source::endless)
    return;
  // An evenly spaced sample nearly always finds two classes, even if the examples are sorted by
  // class.
  constexpr std::int64_t samples = 64;
  const std::int64_t stride = ceil_div(std::max<std::int64_t>(source.size(), 1), samples);
  if (const auto [low, high] = class_range(communicator, source, stride); low < high) return;
  const auto [least, greatest] = class_range(communicator, source, 1);
  if (least != greatest) return;
  const std::vector<std::string> names = source.encoding().classes;
  reject(
      "every example of {} has the class {}, so there is nothing to learn.\nCheck --labels or "
      "--label-key, and that --data has the files of all classes.",
      source.name(), names.empty() ? std::to_string(least) : names.at(least));
}

void refuse_to_replace_input(std::string_view option, const fs::path& output,
                             const Settings& settings, const std::vector<fs::path>& other_inputs) {
  std::error_code ignored;
  if (!is_present(output)) return;
  data::Paths inputs{settings.labels, settings.val_labels, settings.model,
                     settings.init,   settings.base,       settings.config};
  for (const char* name : data::Tokenizer::file_names()) {
    if (!settings.tokenizer.empty()) inputs.push_back(settings.tokenizer / name);
  }
  for (const data::Paths* more : {&settings.data, &settings.val_data, &other_inputs}) {
    inputs.insert(inputs.end(), more->begin(), more->end());
  }
  for (const fs::path& input : inputs) {
    if (input.empty() || io::is_url(input)) continue;
    for (const fs::path& file : data::files_of({input})) {
      if (!fs::equivalent(output, file, ignored) || is_passed_over(settings, file, input)) continue;
      reject("{0} {1} would overwrite the input {2}.\nGive {0} another file.", option,
             output.string(), file.string());
    }
  }
}

}  // namespace lockstep::app
