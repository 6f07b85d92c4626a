#include "data/files/survey.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/classes.hpp"
#include "data/images/images.hpp"
#include "data/labels.hpp"

namespace lockstep::data {
namespace {

using Kind = RecordInput::Kind;

constexpr std::int64_t most_probes = 256;
/// Of each probe's values.
constexpr std::size_t most_sampled_bytes = 256U << 10U;
/// A rank reads the labels of this many records in a row, so that its reads run forwards.
constexpr std::int64_t run_length = 1024;

struct Probe {
  std::int64_t id = 0;
  Form form;
};

Form form_of(const Records& records, std::int64_t id, const OpenOptions& options) {
  Record record;
  records.read(id, {.label = options.labelled}, record);
  if (options.labelled && options.targets == Targets::values) number_values(record.label);
  const RecordInput& input = record.input;
  Form form{{input.kind, input.dtype, input.shape}, std::ssize(record.label.numbers)};
  if (input.kind == Kind::encoded) {
    form.input.shape = images::transformed_shape(images::probe(input.bytes), options.transforms);
  } else {
    form.input.values.add(input.bytes.first(std::min(input.bytes.size(), most_sampled_bytes)),
                          input.dtype);
  }
  return form;
}

/// The good ones among evenly spread records.
std::vector<Probe> probe(const Records& records, const OpenOptions& options) {
  const std::int64_t count = std::min(records.size(), most_probes);
  const auto id_of = [&](std::size_t task) { return records.size() * std::int64_t(task) / count; };
  std::vector<int> owners;
  for (std::int64_t i = 0; i < count; ++i) {
    owners.push_back(owner_of(i, records.readers(id_of(i)), options.peers));
  }
  const auto results = share_tasks(options.peers, owners, [&](std::size_t task, const Heartbeat&) {
    try {
      return Packer().put(true).put(form_of(records, id_of(task), options)).take();
    } catch (const InputError& error) {
      return Packer().put(false).put(records.place(id_of(task)) + ": " + error.what()).take();
    }
  });
  std::vector<Probe> good;
  for (std::size_t task = 0; task < results.size(); ++task) {
    if (Unpacker in(results[task]); in.get<bool>()) good.push_back({id_of(task), in.get<Form>()});
  }
  if (!good.empty()) return good;
  Unpacker first(results.front());
  first.get<bool>();
  reject("{}", first.text());
}

/// The first of the probes whose `trait` is the commonest.
template <class Trait>
Probe commonest(const std::vector<Probe>& probes, Trait trait) {
  return *std::ranges::max_element(probes, {}, [&](const Probe& probe) {
    return std::ranges::count(probes, trait(probe), trait);
  });
}

/// Images agree without their channels, which are converted.
Shape size_of_input(const Probe& probe) {
  const StoredInputs& input = probe.form.input;
  return input.kind == Kind::encoded ? input.shape.slice(1, 3) : input.shape;
}

/// A few odd ones are bad examples. More than a tenth are how the data is.
void check_sizes(const std::vector<Probe>& probes, const Probe& usual, const Records& records,
                 const OpenOptions& options) {
  const Shape size = size_of_input(usual);
  const auto is_odd = [&](const Probe& probe) { return size_of_input(probe) != size; };
  const auto odd_ones = std::ranges::count_if(probes, is_odd);
  const bool are_images = usual.form.input.kind == Kind::encoded;
  if (odd_ones * 10 <= std::ssize(probes) || (odd_ones == 1 && !are_images)) return;
  const Probe& odd = *std::ranges::find_if(probes, is_odd);
  if (!are_images) {
    reject("the inputs differ in shape: {} has {}, and {} has {}. Store them all in one shape.",
           records.place(usual.id), to_string(usual.form.input.shape), records.place(odd.id),
           to_string(odd.form.input.shape));
  }
  const Shape other = size_of_input(odd);
  const char* const option = options.like ? "--val-transform" : "--augment";
  // A photo's own size is far larger than models take.
  const bool are_photos = std::max({size[0], size[1], other[0], other[1]}) > 256;
  reject(
      "the images differ in size: {} comes out {}x{} pixels, and {} {}x{}. Give them one size, as "
      "with {} {}.",
      records.place(usual.id), size[0], size[1], records.place(odd.id), other[0], other[1], option,
      are_photos ? "resize:256,center-crop:224" : fmt::format("resize:{}x{}", size[0], size[1]));
}

}  // namespace

Form usual_form(const Records& records, const OpenOptions& options) {
  std::vector<Probe> probes = probe(records, options);
  const auto is_encoded = [](const Probe& probe) { return probe.form.input.kind == Kind::encoded; };
  const bool encoded = is_encoded(commonest(probes, is_encoded));
  std::erase_if(probes, [&](const Probe& probe) { return is_encoded(probe) != encoded; });

  const Probe usual = commonest(probes, size_of_input);
  check_sizes(probes, usual, records, options);
  Form form = usual.form;
  form.label_numbers = commonest(probes, [](const Probe& probe) {
                         return probe.form.label_numbers;
                       }).form.label_numbers;
  for (const Probe& probe : probes) {
    if (probe.form.input.dtype == form.input.dtype) form.input.values.add(probe.form.input.values);
  }
  if (!encoded) return form;
  // One image in color makes all so, unless the model was trained on grey ones.
  std::int64_t channels = 1;
  for (const Probe& probe : probes) channels = std::max(channels, probe.form.input.shape[0]);
  if (const Encoding* const trained = trained_encoding(options);
      trained != nullptr && trained->input.rank() == 3) {
    if (trained->input[0] == 1 || trained->input[0] == 3) channels = trained->input[0];
  }
  form.input.shape = form.input.shape.with(0, channels);
  return form;
}

void check_class(RecordLabel& label, const Form& form) {
  const std::int64_t count = std::ssize(label.numbers);
  if (count == 0 && form.label_numbers == 0) return;
  if (count == 0) {
    reject(
        "the label \"{:.80}\" is text, where the others are numbers. Fix it, or remove the "
        "example.",
        label.name);
  }
  if (count != std::max<std::int64_t>(form.label_numbers, 1)) {
    reject("its label has {}, unlike the others. Fix it, or remove the example.",
           plural(count, "number"));
  }
  label.name = std::to_string(stored_class(label.numbers));
}

void number_values(RecordLabel& label) {
  if (!label.numbers.empty() || name_to_numbers(label)) return;
  reject(
      "the label \"{:.80}\" is no number, as this loss needs. Fix it, or use --loss cross-entropy.",
      label.name);
}

std::map<std::string, std::int64_t> find_classes(const Records& records, const Form& form,
                                                 const OpenOptions& options) {
  const Peers& peers = options.peers;
  const auto beyond = static_cast<double>(std::max(most_inferred_classes, options.classes) +
                                          options.first_label.value_or(0));
  const auto by_rank = on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    std::map<std::string, std::int64_t> mine;
    Record record;
    for (std::int64_t id = 0; id < records.size(); ++id) {
      if (owner_of(id / run_length, records.readers(id), peers) != peers.rank) continue;
      try {
        records.read(id, {.input = false}, record);
        check_class(record.label, form);
        // A wild number is a bad example, and no reason to refuse the others.
        const bool is_wild = form.label_numbers == 1 && record.label.numbers[0] >= beyond;
        if (!is_wild) mine.try_emplace(record.label.name, id);
      } catch (const InputError&) {
        // It is reported when it is read, where --skip-bad can pass it.
      }
      // One too many is enough for Classes to refuse.
      if (std::ssize(mine) > std::max(most_inferred_classes, options.classes)) break;
      heartbeat();
    }
    Packer packer;
    for (const auto& [name, id] : mine) packer.put(name).put(id);
    return packer.take();
  });
  std::map<std::string, std::int64_t> classes;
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
