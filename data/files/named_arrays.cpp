// .npz and HDF5 files. Keys choose among a file's arrays, which are then cut into windows over time
// and stacked as channels, as far as the options ask for that.
#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/arrays/stack.hpp"
#include "data/arrays/windows.hpp"
#include "data/fields.hpp"
#include "data/files/array_files.hpp"
#include "data/files/formats.hpp"
#include "data/files/hdf5.hpp"
#include "data/files/npz.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

/// Notices arrays that have the same two axes in opposite orders, where no shape would show it.
class AxisOrders {
 public:
  void check(const Array& array) {
    const std::vector<std::string>& axes = array.axes;
    for (int first = 0; first < std::ssize(axes); ++first) {
      for (int second = first + 1; second < std::ssize(axes); ++second) {
        if (axes[first].empty() || axes[second].empty() || axes[first] == axes[second] ||
            array.shape[first] != array.shape[second]) {
          continue;
        }
        seen_.try_emplace({axes[first], axes[second]}, array.name);
        const auto other = seen_.find({axes[second], axes[first]});
        if (other == seen_.end()) continue;
        reject("{} has the axis {:?} before {:?}, and {} has it after. Store both in one order.",
               array.name, axes[first], axes[second], other->second);
      }
    }
  }

 private:
  /// For each pair of axes, the first array that had them in this order.
  std::map<std::pair<std::string, std::string>, std::string> seen_;
};

/// Beside other inputs or in a window, one number an example cannot be mistaken for the labels.
void give_feature_axis(Array& array) {
  if (array.shape.rank() == 1) array.shape = array.shape.append(1);
}

/// Without windows, a channel that has only the grid of the first is the same in every example.
std::vector<Array> with_constants_repeated(std::vector<Array> channels) {
  const Shape shape = channels[0].shape;
  for (Array& channel : std::span(channels).subspan(1)) {
    if (shape.rank() < 3 || !is_grid_of(channel.shape, shape.slice(1, shape.rank()))) continue;
    // With as many examples as channels, it may also be one channel of each.
    const bool has_examples = channel.shape[0] == shape[0] && channel.shape.rank() > 2;
    if (!has_examples) channel = repeated(channel, shape[0]);
  }
  return channels;
}

/// Simulations often store a volume's channels last. Unlike for .npz files, no earlier release has
/// promised to take such a shape as it is.
void require_clear_layout(const Array& inputs, const OpenOptions& options) {
  if (inputs.shape.rank() <= 4 || inputs.stacked_from || options.layout) return;
  if (!options.model_inputs.empty() || trained_encoding(options) != nullptr) return;
  if (!evident_layout(inputs.row_shape())) reject_layout(inputs.name, inputs.row_shape());
}

class NamedArrayLoader {
 public:
  NamedArrayLoader(const FileSet& files, Subset subset, const OpenOptions& options)
      : files_(files),
        subset_(subset),
        options_(options),
        open_files_(std::make_shared<const OpenFiles>(files.files)),
        large_(files, options),
        hdf5_(options, [this](const std::string& topic, std::string line) {
          note(topic, std::move(line));
        }) {}

  /// Unpacks into the cache those of a file's chosen arrays that will be read from there.
  void unpack(std::size_t index, const Heartbeat& heartbeat) {
    const std::unique_ptr<ArrayFile> file = open_file(index, heartbeat);
    std::optional<ArrayChoice> choice = choose_arrays(*file, named_subset(), options_);
    if (!choice) return;
    choice->inputs.push_back(choice->labels);
    if (!choice->mask.empty()) choice->inputs.push_back({choice->mask});
    for (const ChannelNames& names : choice->inputs) {
      for (const std::string& name : names) file->unpack(name);
    }
  }

  /// Loads one input of a file, and with the first input the labels. `own` are that input's
  /// options.
  std::optional<Arrays> load(std::size_t input, const OpenOptions& own, std::size_t index,
                             const Heartbeat& heartbeat) {
    std::optional<Opened> opened =
        io::naming(files_.files[index].name, [&] { return open_chosen(input, index, heartbeat); });
    if (!opened) return std::nullopt;
    std::optional<Windows> windows;
    if (opened->timeline) windows.emplace(*opened->timeline, subset_, options_);

    Array inputs =
        stack_channels(windows ? windows->inputs(opened->inputs)
                               : with_constants_repeated(std::move(opened->inputs)),
                       own.model_inputs.empty() ? Shape() : own.model_inputs[0], with_grid(own));
    if (windows || opened->has_several_inputs) give_feature_axis(inputs);
    if (files_.format == Format::hdf5) require_clear_layout(inputs, own);
    std::optional<StoredLabels> labels;
    if (!opened->labels.empty()) labels = labels_of(*opened, windows, own);
    opened.reset();
    return paired(std::move(inputs), std::move(labels), own, heartbeat);
  }

  /// The lines for the user about all files that have been loaded.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  /// The arrays that the keys choose in one file.
  struct Opened {
    std::vector<Array> inputs;
    std::vector<Array> labels;
    std::optional<Array> mask;
    /// With windows, the array whose shape gives their steps.
    std::optional<Array> timeline;
    bool has_several_inputs = false;
  };

  std::unique_ptr<ArrayFile> open_file(std::size_t index, const Heartbeat& heartbeat) {
    const OpenFile file{open_files_, index};
    return files_.format == Format::hdf5 ? open_hdf5(file, hdf5_)
                                         : open_npz(file, large_, heartbeat);
  }

  /// Windows take their validation share from the arrays that they train on.
  Subset named_subset() const {
    return options_.windows.validation > 0 ? Subset::training : subset_;
  }

  std::optional<Opened> open_chosen(std::size_t input, std::size_t index,
                                    const Heartbeat& heartbeat) {
    const std::unique_ptr<ArrayFile> file = open_file(index, heartbeat);
    const std::optional<ArrayChoice> choice = choose_arrays(*file, named_subset(), options_);
    if (!choice) return std::nullopt;
    const auto open = [&](const std::string& name) { return open_array(*file, name, index); };

    Opened opened{.has_several_inputs = choice->inputs.size() > 1};
    for (const std::string& name : choice->inputs[input]) opened.inputs.push_back(open(name));
    if (options_.windows.axis) {
      opened.timeline = input == 0 ? opened.inputs[0] : open(choice->inputs[0][0]);
    }
    if (input == 0) {
      for (const std::string& name : choice->labels) opened.labels.push_back(open(name));
      if (!choice->mask.empty()) opened.mask = open(choice->mask);
      note_choice(*file, *choice, opened);
    }
    return opened;
  }

  /// The channels of every input lie on the grid of the first.
  OpenOptions with_grid(OpenOptions own) const {
    own.grid_axes = options_.grid_axes;
    return own;
  }

  Array open_array(const ArrayFile& file, const std::string& name, std::size_t index) {
    Array array;
    try {
      array = file.open(name);
    } catch (const InputError& error) {
      reject("array {:.80}: {}", name, error.what());
    }
    array.name = fmt::format("{} ({})", files_.files[index].name, name);
    axis_orders_.check(array);
    return array;
  }

  StoredLabels labels_of(Opened& opened, const std::optional<Windows>& windows,
                         const OpenOptions& own) const {
    std::vector<Array> channels = std::move(opened.labels);
    if (windows) {
      // What is constant among the input's channels needs no forecast.
      if (options_.label_key.empty()) {
        std::erase_if(channels, [&](const Array& array) { return !windows->follows_time(array); });
      }
      for (Array& channel : channels) channel = windows->later(channel);
      if (opened.mask) opened.mask = windows->later(*opened.mask);
    }
    if (channels.size() > 1 && own.targets == Targets::classes) {
      reject(
          "{} and {} cannot both give the classes. For a field of numbers, give "
          "`OpenOptions::targets = Targets::values`.",
          channels[0].name, channels[1].name);
    }
    return {stack_channels(std::move(channels), own.model_output, own), std::move(opened.mask)};
  }

  void note_choice(const ArrayFile& file, const ArrayChoice& choice, const Opened& opened) {
    if (named_subset() == Subset::test) {
      note("test set",
           fmt::format("The test set of {} is its array {}.", files_.name, choice.inputs[0][0]));
    }
    const auto has_mask = [](const ChannelNames& names) {
      return std::ranges::count(names, "mask") > 0;
    };
    if (opened.labels.empty() || opened.labels[0].shape.rank() <= 2 || opened.mask) return;
    if (has_mask(choice.labels) || std::ranges::any_of(choice.inputs, has_mask)) return;
    if (!file.has("mask")) return;
    note("mask", fmt::format("note: the array mask of {} is not used. If it is 1 where a label "
                             "counts, give `OpenOptions::mask_key = \"mask\"`.",
                             files_.name));
  }

  void note(const std::string& topic, std::string line) {
    if (topics_.insert(topic).second) notes_.push_back(std::move(line));
  }

  const FileSet& files_;
  Subset subset_;
  const OpenOptions& options_;
  std::shared_ptr<const OpenFiles> open_files_;
  LargeArrays large_;
  Hdf5Reading hdf5_;
  AxisOrders axis_orders_;
  std::set<std::string> topics_;
  std::vector<std::string> notes_;
};

}  // namespace

Dataset open_named_arrays(const FileSet& files, Subset subset, const OpenOptions& options) {
  const std::vector<std::string> keys = input_keys(options);
  NamedArrayLoader loader(files, subset, options);
  if (files.format == Format::npz) {
    unpack_once_per_host(files, options.peers, std::bind_front(&NamedArrayLoader::unpack, &loader));
  }
  std::vector<Dataset> inputs;
  for (std::size_t input = 0; input < keys.size(); ++input) {
    const OpenOptions own = for_input(input, options);
    const auto load = [&](std::size_t index, const Heartbeat& heartbeat) {
      return loader.load(input, own, index, heartbeat);
    };
    Dataset source = open_array_files(files, own, load, loader.notes());
    if (source->size() == 0) {
      if (options.windows.validation > 0) {
        reject(
            "`TimeWindows::validation = {}` leaves none of the series in each file of {} for {}. "
            "Choose another share, or set files aside for `OpenOptions::validation`.",
            options.windows.validation, files.name,
            subset == Subset::test ? "validation" : "training");
      }
      if (subset == Subset::test && input == 0) return nullptr;
      reject("{} holds no examples.", files.name);
    }
    inputs.push_back(standardize(std::move(source), own));
  }
  Dataset joined = join_inputs(std::move(inputs), keys);
  if (options.windows.axis && options.labelled) joined = known_by_inputs(std::move(joined));
  return transform_first_input(std::move(joined), options.transforms);
}

}  // namespace lockstep::data
