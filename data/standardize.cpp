// Measures the channels of a source's fields, and gives them mean 0 and standard deviation 1.
#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "data/distributed.hpp"
#include "data/fields.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/sampling/lookahead.hpp"
#include "data/sampling/permutation.hpp"
#include "data/sampling/sources.hpp"
#include "data/storage.hpp"

namespace lockstep::data {
namespace {

/// Chan's pairwise form keeps the variance accurate where the mean is far larger than the spread.
struct ChannelMoments {
  double count = 0;
  double mean = 0;
  double squares = 0;

  void merge(const ChannelMoments& other) {
    if (other.count == 0) return;
    const double step = other.mean - mean;
    const double share = other.count / (count + other.count);
    squares += other.squares + step * step * count * share;
    mean += step * share;
    count += other.count;
  }

  void add(std::span<const float> values) {
    ChannelMoments more;
    for (const float value : values) {
      if (std::isnan(value)) continue;
      ++more.count;
      more.mean += value;
    }
    more.mean /= std::max(more.count, 1.0);
    for (const float value : values) {
      if (!std::isnan(value)) more.squares += (value - more.mean) * (value - more.mean);
    }
    merge(more);
  }
};

/// Returns the ids to measure, in order.
std::vector<std::int64_t> ids_to_measure(const Source& source, const Measured& what) {
  constexpr std::int64_t fewest = 64;
  constexpr std::int64_t most = 1 << 20;
  const auto bytes = static_cast<std::int64_t>(source.fields()[what.field].bytes());
  const std::int64_t count = std::clamp(what.most_bytes / bytes, fewest, most);
  const Permutation order(source.size(), Random(0, Purpose::named("standardize")));
  std::vector<std::int64_t> ids = order.sample(std::min(count, source.size()));
  if (what.held_out.fraction == 0) return ids;
  const std::vector<std::int64_t> held = held_out_ids(source.name(), source.size(), what.held_out);
  std::erase_if(ids, [&](std::int64_t id) { return std::ranges::binary_search(held, id); });
  return ids;
}

std::vector<ChannelMoments> moments_of(const Source& source, const Measured& what,
                                       std::span<const std::int64_t> ids,
                                       const Heartbeat& heartbeat) {
  const ExampleBuffer example(source.fields());
  void* const place = example.addresses[what.field];
  const std::int64_t each = source.fields()[what.field].shape.elements() / what.channels;
  std::vector<ChannelMoments> moments(what.channels);
  for_each_example(source, ids, [&](std::int64_t id) {
    heartbeat();
    try {
      if (what.field + 1 == source.fields().size()) {
        source.read_label({id}, place);
      } else {
        source.read({id}, example.addresses);
      }
    } catch (const BadExample&) {
      // Training reports it, or is told to skip it.
      return;
    }
    for (std::int64_t channel = 0; channel < what.channels; ++channel) {
      moments[channel].add(std::span(static_cast<const float*>(place) + channel * each, each));
    }
  });
  return moments;
}

/// A channel that does not vary is only shifted.
std::vector<Target> scales_of(const Source& source, std::size_t field, std::int64_t channels,
                              const OpenOptions& options) {
  std::vector<Target> scales = measure(source, {field, channels, options.held_out}, options.peers);
  for (Target& scale : scales) scale.scale = scale.scale > 0 ? scale.scale : 1;
  return scales;
}

class StandardizedSource final : public SourceWrapper {
 public:
  StandardizedSource(Dataset dataset, std::vector<Target> inputs, std::vector<Target> targets)
      : SourceWrapper(std::move(dataset)),
        inputs_(std::move(inputs)),
        targets_(std::move(targets)) {}

  Encoding encoding() const override {
    Encoding encoding = inner().encoding();
    encoding.input_scales = inputs_;
    encoding.targets = targets_;
    return encoding;
  }

  std::uint64_t fingerprint() const override {
    return fingerprint_of("standardized", inner().fingerprint(), inputs_.size(), targets_.size());
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    inner().read(key, to);
    apply(0, to[0]);
    if (to.size() > 1) apply(1, to[1]);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    inner().read_label(key, to);
    apply(fields().size() - 1, to);
  }

 private:
  void apply(std::size_t field, void* values) const {
    const std::vector<Target>& scales = field == 0 ? inputs_ : targets_;
    if (scales.empty()) return;
    apply_scales(scales, std::span(static_cast<float*>(values), fields()[field].shape.elements()));
  }

  std::vector<Target> inputs_;
  std::vector<Target> targets_;
};

}  // namespace

std::vector<Target> measure(const Source& source, const Measured& what, const Peers& peers) {
  // The tasks decide the order of the additions, so they must not depend on the number of ranks.
  constexpr int tasks_a_part = 16;
  const std::vector<std::int64_t> ids = ids_to_measure(source, what);
  std::vector<std::span<const std::int64_t>> tasks;
  std::vector<int> owners;
  auto first = ids.begin();
  std::int64_t end = 0;
  for (const Part& part : join_by_readers(source.parts())) {
    end += part.size;
    const std::span of_part(first, std::ranges::lower_bound(ids, end));
    first += std::ssize(of_part);
    for (int task = 0; task < tasks_a_part; ++task) {
      const Range share = share_of(std::ssize(of_part), task, tasks_a_part);
      if (share.empty()) continue;
      owners.push_back(owner_of(tasks.size(), part.readers, peers));
      tasks.push_back(of_part.subspan(share.begin, share.size()));
    }
  }
  const auto work = [&](std::size_t task, const Heartbeat& heartbeat) {
    return Packer().put(moments_of(source, what, tasks[task], heartbeat)).take();
  };
  std::vector<ChannelMoments> totals(what.channels);
  for (const std::string& result : share_tasks(peers, owners, work)) {
    const auto moments = Unpacker(result).vector<ChannelMoments>();
    for (std::size_t channel = 0; channel < totals.size(); ++channel) {
      totals[channel].merge(moments[channel]);
    }
  }
  std::vector<Target> scales;
  for (const auto& [count, mean, squares] : totals) {
    scales.push_back({"", mean, std::sqrt(squares / std::max(count, 1.0))});
  }
  return scales;
}

bool is_standardized(const Encoding* trained) {
  return trained != nullptr && !trained->input_scales.empty();
}

Dataset standardize(Dataset dataset, const OpenOptions& options) {
  const Encoding* const trained = trained_encoding(options);
  const bool is_inherited = is_standardized(trained);
  if (!is_inherited && !options.standardize) return dataset;
  if (!is_inherited && trained != nullptr) {
    reject("the training data was not standardized. Leave out `OpenOptions::standardize = true`.");
  }
  const std::vector<Field>& fields = dataset->fields();
  const auto scales = [&](std::size_t field, std::int64_t channels, const auto member) {
    const bool fits = is_inherited && std::ssize(trained->*member) == channels;
    // The model refuses examples of another shape, and says which it takes.
    if (!fits && options.like) return std::vector<Target>();
    return fits ? trained->*member : scales_of(*dataset, field, channels, options);
  };
  const bool holds_ids = !options.holds_ids.empty() && options.holds_ids[0];
  std::vector<Target> inputs = holds_ids ? std::vector<Target>(fields[0].shape[0])
                                         : scales(0, fields[0].shape[0], &Encoding::input_scales);
  if (inputs.empty()) {
    reject("each input of {} is {}, and the model was trained on {}.", dataset->name(),
           to_string(fields[0].shape), to_string(trained->input));
  }
  std::vector<Target> targets;
  if (fields.size() > 1 && fields[1].dtype == DType::f32 && !options.unit_targets) {
    const std::optional<LabelField> field = dataset->encoding().field;
    targets = scales(1, field ? field->channels : fields[1].shape[0], &Encoding::targets);
  }
  return std::make_shared<StandardizedSource>(std::move(dataset), std::move(inputs),
                                              std::move(targets));
}

}  // namespace lockstep::data
