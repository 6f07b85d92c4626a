// What must be known of all records before training reads any: their type, from a sample, and their
// classes, from every label. The ranks share the reading.
#include <algorithm>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/files/records.hpp"
#include "data/files/remote.hpp"
#include "data/images/images.hpp"

namespace lockstep::data {
namespace {

constexpr std::int64_t most_probes = 256;
/// The range of an input's values is taken from at most this many of its bytes.
constexpr std::size_t most_sampled_bytes = 256U << 10U;
/// A rank reads the labels of this many records in a row, so that its reads run forwards.
constexpr std::int64_t run_length = 1024;

/// A record of the sample.
struct Probe {
  std::int64_t id = 0;
  RecordType type;
};

RecordType type_of_record(const Records& records, std::int64_t id, const OpenOptions& options) {
  Record record;
  records.read(id, {.label = options.labelled}, record);
  if (options.labelled && options.targets == Targets::values) record.label.require_numbers();
  const RecordInput& input = record.input;
  RecordType type{{input.kind, input.dtype, input.shape}, std::ssize(record.label.numbers)};
  if (input.kind == InputKind::encoded) {
    type.input.shape = images::transformed_shape(images::probe(input.bytes), options.transforms);
  } else {
    type.input.values.add(input.bytes.first(std::min(input.bytes.size(), most_sampled_bytes)),
                          input.dtype);
  }
  return type;
}

/// Reads evenly spread records, and returns the types of those that are not bad.
std::vector<Probe> probe_records(const Records& records, const OpenOptions& options) {
  const std::int64_t count = std::min(records.size(), most_probes);
  const auto id_of = [&](std::size_t task) { return records.size() * std::int64_t(task) / count; };
  std::vector<int> owners;
  for (std::int64_t i = 0; i < count; ++i) {
    owners.push_back(owner_of(i, records.readers(id_of(i)), options.peers));
  }
  for (std::size_t task = 0; task < owners.size(); ++task) {
    if (owners[task] == options.peers.rank) records.will_read({id_of(task), id_of(task) + 1});
  }
  const auto results = share_tasks(options.peers, owners, [&](std::size_t task, const Heartbeat&) {
    try {
      return Packer().put(true).put(type_of_record(records, id_of(task), options)).take();
    } catch (const InputError& error) {
      return Packer().put(false).put(records.location(id_of(task)) + ": " + error.what()).take();
    }
  });
  std::vector<Probe> good;
  for (std::size_t task = 0; task < results.size(); ++task) {
    if (Unpacker in(results[task]); in.get<bool>())
      good.push_back({id_of(task), in.get<RecordType>()});
  }
  if (!good.empty()) return good;
  Unpacker first(results.front());
  first.get<bool>();
  reject("{}", first.text());
}

/// Returns the first probe whose `trait` has the most common value.
template <class Trait>
Probe most_common(const std::vector<Probe>& probes, Trait trait) {
  return *std::ranges::max_element(probes, {}, [&](const Probe& probe) {
    return std::ranges::count(probes, trait(probe), trait);
  });
}

/// Returns the input's shape. An image's leaves out the channels, since decoding converts those.
Shape size_of_input(const Probe& probe) {
  const StoredInputs& input = probe.type.input;
  return input.kind == InputKind::encoded ? input.shape.slice(1, 3) : input.shape;
}

/// Refuses the data set if over a tenth of its inputs have another size. Fewer are bad examples.
void check_sizes(const std::vector<Probe>& probes, const Probe& usual, const Records& records,
                 const OpenOptions& options) {
  const Shape size = size_of_input(usual);
  const auto is_odd = [&](const Probe& probe) { return size_of_input(probe) != size; };
  const auto outliers = std::ranges::count_if(probes, is_odd);
  const bool are_images = usual.type.input.kind == InputKind::encoded;
  if (outliers * 10 <= std::ssize(probes) || (outliers == 1 && !are_images)) return;
  const Probe& odd = *std::ranges::find_if(probes, is_odd);
  if (!are_images) {
    reject("the inputs differ in shape: {} has {}, and {} has {}. Store them all in one shape.",
           records.location(usual.id), to_string(usual.type.input.shape), records.location(odd.id),
           to_string(odd.type.input.shape));
  }
  const Shape other = size_of_input(odd);
  const char* const option = options.like ? "validation_transforms" : "OpenOptions::transforms";
  // Photos are far larger than models take, so the advice for them is not to keep their size.
  const bool are_photos = std::max({size[0], size[1], other[0], other[1]}) > 256;
  reject(
      "the images differ in size: {} comes out {}x{} pixels, and {} {}x{}. Give them one size, as "
      "with `{} = Transforms(\"{}\")`.",
      records.location(usual.id), size[0], size[1], records.location(odd.id), other[0], other[1],
      option,
      are_photos ? "resize:256,center-crop:224" : fmt::format("resize:{}x{}", size[0], size[1]));
}

}  // namespace

RecordType infer_record_type(const Records& records, const OpenOptions& options) {
  std::vector<Probe> probes = probe_records(records, options);
  const auto is_encoded = [](const Probe& probe) {
    return probe.type.input.kind == InputKind::encoded;
  };
  const bool encoded = is_encoded(most_common(probes, is_encoded));
  std::erase_if(probes, [&](const Probe& probe) { return is_encoded(probe) != encoded; });

  const Probe usual = most_common(probes, size_of_input);
  check_sizes(probes, usual, records, options);
  RecordType type = usual.type;
  const auto label_width = [](const Probe& probe) { return probe.type.label_width; };
  type.label_width = label_width(most_common(probes, label_width));
  for (const Probe& probe : probes) {
    if (probe.type.input.dtype == type.input.dtype) type.input.values.add(probe.type.input.values);
  }
  if (!encoded) return type;
  // One image in color makes the data set so, unless the model was trained on grey images.
  std::int64_t channels = 1;
  for (const Probe& probe : probes) channels = std::max(channels, probe.type.input.shape[0]);
  if (const Encoding* const trained = trained_encoding(options);
      trained != nullptr && trained->input.rank() == 3) {
    if (trained->input[0] == 1 || trained->input[0] == 3) channels = trained->input[0];
  }
  type.input.shape = type.input.shape.with(0, channels);
  return type;
}

FoundClasses find_classes(const Records& records, const RecordType& type,
                          const OpenOptions& options) {
  const Peers& peers = options.peers;
  const auto beyond = static_cast<double>(std::max(most_inferred_classes, options.classes) +
                                          options.first_label.value_or(0));
  const auto is_mine = [&](std::int64_t id) {
    return owner_of(id / run_length, records.readers(id), peers) == peers.rank;
  };
  // Only shards that lie in stores have a version, and an image's label takes no reading.
  const std::uint64_t version = records.label_version();
  Lookahead ahead(version == 0 ? 0 : records.size(), records_ahead * peers.ranks(),
                  [&](std::int64_t id) {
                    if (is_mine(id)) records.will_read({id, id + 1});
                  });
  const auto read_labels = [&](const Heartbeat& heartbeat) {
    FoundClasses mine;
    Record record;
    for (std::int64_t id = 0; id < records.size(); ++id) {
      if (!is_mine(id)) continue;
      ahead.reach(id);
      try {
        records.read(id, {.input = false}, record);
        record.label.require_class(type.label_width);
        // A number far beyond the class count is one bad example, and no reason to refuse the rest.
        const bool is_outlier = type.label_width == 1 && record.label.numbers[0] >= beyond;
        if (!is_outlier) mine.try_emplace(record.label.name, id);
      } catch (const InputError&) {
        // The record is reported when training reads it, and may then be skipped.
      }
      // One class over the limit is enough for Classes to refuse them.
      if (std::ssize(mine) > std::max(most_inferred_classes, options.classes)) break;
      heartbeat();
    }
    Packer packer;
    for (const auto& [name, id] : mine) packer.put(name).put(id);
    return packer.take();
  };
  const std::string form =
      fmt::format("classes {} {} {}", type.label_width, options.classes, beyond);
  const auto by_rank =
      remembered(version, form, peers, [&] { return on_each_rank(peers, read_labels); });
  FoundClasses classes;
  for (const std::string& bytes : by_rank) {
    for (Unpacker in(bytes); !in.empty();) {
      std::int64_t& first =
          classes.try_emplace(std::string(in.text()), records.size()).first->second;
      first = std::min(first, in.get<std::int64_t>());
    }
  }
  return classes;
}

}  // namespace lockstep::data
