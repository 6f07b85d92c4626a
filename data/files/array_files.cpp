// Each rank loads the arrays that its host has, and the ranks exchange summaries of them, so that
// all read the inputs and number the classes alike.
#include "data/files/array_files.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/open_files.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

/// What all ranks have found in their files.
struct ArraySummaries {
  /// One for each file, and empty for a file without examples.
  std::vector<std::optional<ArraySummary>> files;
  std::set<std::int64_t> class_numbers;
};

/// Returns the examples whose labels this rank reads to find the classes. Labels in a file are
/// shared out among its readers, and need no search if the options give the count.
Range labels_to_search(const Array& labels, const DataFile& file, const OpenOptions& options) {
  if (labels.values) return {0, labels.shape[0]};
  if (options.classes > 0) return {};
  const Peers& peers = options.peers;
  const std::vector<int>& readers = file.readers;
  if (readers.empty()) return share_of(labels.shape[0], peers.rank, peers.ranks());
  const auto place = std::ranges::find(readers, peers.rank) - readers.begin();
  return place < std::ssize(readers) ? share_of(labels.shape[0], place, std::ssize(readers))
                                     : Range();
}

/// Loads this rank's files into `arrays`, and gathers the summaries of all ranks.
ArraySummaries summarize_files(const FileSet& set, const OpenOptions& options,
                               const LoadArrays& load, std::vector<std::optional<Arrays>>& arrays) {
  const auto reports = on_each_rank(options.peers, [&](const Heartbeat& heartbeat) {
    std::set<std::int64_t> found;
    Packer report;
    for (std::size_t i = 0; i < set.files.size(); ++i) {
      if (!set.files[i].path.empty()) arrays[i] = load(i, heartbeat);
      heartbeat();
      if (!arrays[i]) continue;
      const ArraySummary summary = summarize(*arrays[i], set.files.size(), options, heartbeat);
      report.put(i).put(summary);
      if (!has_class_numbers(summary, options)) continue;
      const StoredLabels& labels = *arrays[i]->labels;
      find_class_numbers(labels, summary.labels.field.rank() > 0,
                         labels_to_search(labels, set.files[i], options), found, heartbeat);
    }
    return Packer().put(std::vector(found.begin(), found.end())).take() + report.take();
  });
  ArraySummaries summaries{std::vector<std::optional<ArraySummary>>(set.files.size())};
  for (const std::string& report : reports) {
    Unpacker in(report);
    for (const std::int64_t number : in.vector<std::int64_t>())
      summaries.class_numbers.insert(number);
    while (!in.empty()) {
      std::optional<ArraySummary>& file = summaries.files[in.get<std::size_t>()];
      file = file.value_or(in.get<ArraySummary>());
    }
  }
  return summaries;
}

/// Returns a format for each file. Files of one type are judged by all their values together. The
/// first file's format then guides the others, as a trained model's would.
std::vector<InputFormat> resolve_formats(const FileSet& set, const ArraySummaries& summaries,
                                         OpenOptions options) {
  std::map<DType, ValueRange> ranges;
  for (const auto& file : summaries.files) {
    if (file) ranges[file->inputs.dtype].add(file->inputs.values);
  }
  std::vector<InputFormat> formats(set.files.size());
  for (std::size_t i = 0; i < formats.size(); ++i) {
    std::optional<ArraySummary> file = summaries.files[i];
    if (!file) continue;
    file->inputs.values = ranges[file->inputs.dtype];
    formats[i] = io::naming(set.files[i].name, [&] { return resolve_format(*file, options); });
    if (trained_encoding(options) != nullptr) continue;
    options.start_from = Encoding{
        .input = formats[i].shape, .storage = formats[i].storage, .field = formats[i].field};
  }
  return formats;
}

/// Segmentations often mark the object, or what nobody labelled, with 255.
void refuse_void_class(const std::set<std::int64_t>& found, const OpenOptions& options) {
  if (options.classes > 0 || found.empty() || *found.rbegin() != 255 || found.size() > 200) return;
  reject(
      "the labels have only {} values, and 255 is one of them. If it marks the object, store it as "
      "1. If it marks what should not count, store it as -1. If it is a class of its own, give "
      "`OpenOptions::classes = 256`.",
      found.size());
}

/// Only the labels' shape shows which end of a model's output has the classes.
OpenOptions with_model_classes(OpenOptions options, const InputFormat& format) {
  const Shape output = squeezed(options.model_output);
  if (!format.field || output.rank() < 2) return options;
  const bool are_last = output.slice(0, output.rank() - 1) == squeezed(format.field->shape);
  options.classes = are_last ? output[-1] : output[0];
  return options;
}

/// What a rank tells the others about a file that it has turned into examples.
struct LoadedFile {
  std::int64_t size = 0;
  std::uint64_t fingerprint = 0;
  Shape input;
  Shape label;
  std::int64_t classes = 0;
  bool has_large_arrays = false;
};

/// The arrays of several files as one source, with a Part for each. A rank holds only its host's.
class ArrayFiles final : public Source {
 public:
  ArrayFiles(const FileSet& set, const OpenOptions& options, const LoadArrays& load,
             const std::vector<std::string>& notes)
      : name_(set.name),
        notes_(set.notes),
        loaded_(set.files.size()),
        reading_(reading_of(set.files)) {
    std::vector<std::optional<Arrays>> arrays(set.files.size());
    const ArraySummaries summaries = summarize_files(set, options, load, arrays);
    notes_.insert(notes_.end(), notes.begin(), notes.end());
    const auto reports = on_each_rank(options.peers, [&](const Heartbeat& heartbeat) {
      const std::vector<InputFormat> formats = resolve_formats(set, summaries, options);
      const std::optional<ClassNumbers> classes = resolve_encoding(summaries, formats, options);
      Packer report;
      for (std::size_t i = 0; i < set.files.size(); ++i) {
        if (!arrays[i]) continue;
        const auto& [inputs, labels] = *arrays[i];
        const bool has_large_arrays = inputs.is_large || (labels && labels->is_large);
        loaded_[i] = array_source(std::move(*arrays[i]), formats[i], classes, options);
        arrays[i].reset();
        report.put(i).put(describe(*loaded_[i], has_large_arrays));
        heartbeat();
      }
      return report.take();
    });
    // Ranks may know a file by different paths, and must all throw the same message.
    on_each_rank(options.peers, [&](const Heartbeat&) {
      const std::vector<LoadedFile> files = compare(reports, set, options.peers);
      for (std::size_t i = 0; i < files.size(); ++i) add(set.files[i], files[i], options);
      return "";
    });
  }

  std::string name() const override { return name_; }
  std::int64_t size() const override { return starts_.back(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::vector<Part> parts() const override { return parts_; }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  std::vector<std::string> notes() const override { return notes_; }
  Encoding encoding() const override { return encoding_; }
  Reading reading() const override { return reading_; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    const auto [file, within] = locate(key);
    file->read(within, to);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    const auto [file, within] = locate(key);
    file->read_label(within, to);
  }

  void will_read(Range ids) const override {
    if (ids.empty()) return;
    const auto start = std::ranges::upper_bound(starts_, ids.begin) - 1;
    const Dataset& file = loaded_.at(start - starts_.begin());
    if (file) file->will_read({ids.begin - *start, std::min(ids.end - *start, file->size())});
  }

 private:
  /// Takes the encoding from the first file with examples. Returns the classes, if the labels are
  /// any.
  std::optional<ClassNumbers> resolve_encoding(const ArraySummaries& summaries,
                                               const std::vector<InputFormat>& formats,
                                               const OpenOptions& options) {
    const auto first =
        std::ranges::find_if(summaries.files, &std::optional<ArraySummary>::has_value);
    if (first == summaries.files.end()) return std::nullopt;
    const InputFormat& format = formats[first - summaries.files.begin()];
    encoding_.input = format.shape;
    encoding_.field = format.field;
    if (options.like) encoding_.classes = options.like->classes;
    Storage storage = format.storage;
    std::optional<ClassNumbers> classes;
    if (options.labelled && options.targets == Targets::classes) {
      std::int64_t width = 1;
      for (const auto& file : summaries.files)
        width = std::max(width, file ? file->labels.width : 1);
      io::naming(options.labels.empty() ? name_ : options.labels.string(), [&] {
        if (format.field) refuse_void_class(summaries.class_numbers, options);
        classes.emplace(summaries.class_numbers, width, with_model_classes(options, format));
      });
      encoding_.classes = classes->names();
      storage.first_label = classes->first_label();
    }
    if (!uses_legacy_rules(options) || format.field) encoding_.storage = storage;
    return classes;
  }

  static LoadedFile describe(const Source& file, bool has_large_arrays) {
    const Field& label = file.fields().back();
    return {file.size(), file.fingerprint(), file.fields()[0].shape,
            label.shape, label.classes,      has_large_arrays};
  }

  /// Refuses a file whose fingerprint differs between ranks. Unlike the manifest's hashes, it
  /// covers the labels, and every byte of an array in memory.
  static std::vector<LoadedFile> compare(const std::vector<std::string>& reports,
                                         const FileSet& set, const Peers& peers) {
    std::vector<LoadedFile> files(set.files.size());
    std::vector<int> firsts(set.files.size(), -1);
    for (int rank = 0; rank < peers.ranks(); ++rank) {
      for (Unpacker in(reports[rank]); !in.empty();) {
        const auto file = in.get<std::size_t>();
        const auto loaded = in.get<LoadedFile>();
        if (firsts[file] < 0) {
          firsts[file] = rank;
          files[file] = loaded;
        } else if (loaded.fingerprint != files[file].fingerprint) {
          reject("{} or its labels differ between {} and {}. Copy them again.",
                 set.files[file].name, name_of_rank(peers.hosts, firsts[file]),
                 name_of_rank(peers.hosts, rank));
        }
      }
    }
    return files;
  }

  void add(const DataFile& file, const LoadedFile& loaded, const OpenOptions& options) {
    parts_.push_back({loaded.size, file.readers});
    starts_.push_back(starts_.back() + loaded.size);
    if (loaded.size == 0) return;
    fingerprint_ = hash_value(loaded.fingerprint, fingerprint_);
    reading_.has_large_arrays = reading_.has_large_arrays || loaded.has_large_arrays;
    if (fields_.empty()) {
      first_name_ = file.name;
      fields_.push_back({"input", DType::f32, loaded.input});
      const DType label = options.targets == Targets::classes ? DType::i32 : DType::f32;
      if (options.labelled) fields_.push_back({"label", label, loaded.label});
    }
    for (const auto& [field, shape] :
         {std::pair{&fields_.front(), loaded.input}, {&fields_.back(), loaded.label}}) {
      if (field->shape == shape) continue;
      reject("one {} has the shape {} in {}, but {} in {}. Check that the files belong together.",
             field->name, to_string(field->shape), first_name_, to_string(shape), file.name);
    }
    fields_.back().classes = std::max(fields_.back().classes, loaded.classes);
  }

  std::pair<const Source*, ExampleKey> locate(ExampleKey key) const {
    if (key.id < 0 || key.id >= size()) fail("{} has no example {}", name_, key.id);
    const auto start = std::ranges::upper_bound(starts_, key.id) - 1;
    const Dataset& file = loaded_[start - starts_.begin()];
    if (!file) fail("example {} of {} is on another host", key.id, name_);
    key.id -= *start;
    return {file.get(), key};
  }

  std::string name_;
  std::string first_name_;
  std::vector<std::string> notes_;
  Encoding encoding_;
  std::vector<Dataset> loaded_;
  Reading reading_;
  std::vector<Field> fields_;
  std::vector<Part> parts_;
  std::vector<std::int64_t> starts_{0};
  std::uint64_t fingerprint_ = 0;
};

}  // namespace

Dataset open_array_files(const FileSet& files, const OpenOptions& options, const LoadArrays& load,
                         const std::vector<std::string>& notes) {
  return std::make_shared<ArrayFiles>(files, options, load, notes);
}

std::optional<Arrays> paired(Array inputs, std::optional<StoredLabels> labels,
                             const OpenOptions& options, const Heartbeat& heartbeat) {
  const auto is_empty = [](const Shape& shape) { return shape.rank() > 0 && shape[0] == 0; };
  if (is_empty(inputs.shape) && (!labels || is_empty(labels->shape))) return std::nullopt;
  if (options.fill_inputs) inputs = with_nan_as(*options.fill_inputs, inputs);
  // Such labels take no more memory than an index, and in memory they are checked before training.
  if (labels && labels->shape.rank() > 0 && labels->row_shape().elements() == 1) {
    Array& array = *labels;
    array = loaded(std::move(array), heartbeat);
  }
  return Arrays{narrowed(std::move(inputs)), std::move(labels)};
}

OpenOptions for_input(std::size_t index, OpenOptions options) {
  const bool holds_ids = index < options.holds_ids.size() && options.holds_ids[index];
  options.holds_ids = {holds_ids};
  if (index < options.model_inputs.size())
    options.model_inputs = {Shape(options.model_inputs[index])};
  if (holds_ids || (options.standardize && !options.pixels)) options.pixels = false;
  if (index == 0) return options;
  options.labelled = false;
  options.autoencoder = false;
  options.input_shape = {};
  options.grid_axes = 0;
  for (std::optional<Encoding>* const trained : {&options.like, &options.start_from}) {
    if (!*trained) continue;
    const std::vector<Encoding> others = std::move((*trained)->more_inputs);
    trained->reset();
    if (index <= others.size()) *trained = others[index - 1];
  }
  return options;
}

Dataset transform_first_input(Dataset dataset, const Transforms& transforms) {
  const std::string list = transforms.to_string();
  const bool moves = list.find("crop") != list.npos || list.find("flip") != list.npos;
  for (const Field& field : std::span(dataset->fields()).subspan(1)) {
    if (!moves || field.shape.rank() < 2) continue;
    reject(
        "the transforms {} would move the input of {}, and not its field \"{}\". Keep only resize "
        "and normalize.",
        list, dataset->name(), field.name);
  }
  return transform(std::move(dataset), transforms);
}

}  // namespace lockstep::data
