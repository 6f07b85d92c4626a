// IDX, .npy and .npz files. Each rank loads the arrays that its host has, and the ranks exchange
// summaries of them, so that all read the inputs and number the classes alike.
#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include <lockstep/io/arrays.hpp>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/array_source.hpp"
#include "data/fields.hpp"
#include "data/files/file_set.hpp"
#include "data/files/formats.hpp"
#include "data/files/manifest.hpp"
#include "data/files/npz.hpp"
#include "data/files/open_files.hpp"
#include "io/parsers.hpp"

namespace lockstep::data {
namespace {

/// If .npy files are larger than this together, they stay on disk and are read a row at a time.
constexpr std::int64_t most_bytes_in_memory = 64 << 20;

using LoadArrays = std::function<std::optional<Arrays>(std::size_t file, const Heartbeat&)>;

/// What all ranks have found in their files.
struct ArraySummaries {
  /// One for each file, and empty for a file without examples.
  std::vector<std::optional<ArraySummary>> files;
  std::set<std::int64_t> class_numbers;
};

/// Loads this rank's files into `arrays`, and gathers the summaries of all ranks.
ArraySummaries summarize_files(const FileSet& set, const OpenOptions& options,
                               const LoadArrays& load, std::vector<std::optional<Arrays>>& arrays) {
  const auto reports = on_each_rank(options.peers, [&](const Heartbeat& heartbeat) {
    std::set<std::int64_t> found;
    Packer report;
    for (std::size_t i = 0; i < set.files.size(); ++i) {
      if (!set.files[i].path.empty()) arrays[i] = load(i, heartbeat);
      if (arrays[i]) report.put(i).put(summarize(*arrays[i], set.files.size(), options, found));
      heartbeat();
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
};

/// The arrays of several files as one source, with a Part for each. A rank holds only its host's.
class ArrayFiles final : public Source {
 public:
  /// `load` gives nothing for a file without examples.
  ArrayFiles(const FileSet& set, const OpenOptions& options, const LoadArrays& load)
      : name_(set.name), notes_(set.notes), loaded_(set.files.size()) {
    std::vector<std::optional<Arrays>> arrays(set.files.size());
    const ArraySummaries summaries = summarize_files(set, options, load, arrays);
    const auto reports = on_each_rank(options.peers, [&](const Heartbeat& heartbeat) {
      const std::vector<InputFormat> formats = resolve_formats(set, summaries, options);
      const std::optional<ClassNumbers> classes = resolve_encoding(summaries, formats, options);
      Packer report;
      for (std::size_t i = 0; i < set.files.size(); ++i) {
        if (!arrays[i]) continue;
        loaded_[i] = array_source(std::move(*arrays[i]), formats[i], classes, options);
        arrays[i].reset();
        report.put(i).put(describe(*loaded_[i]));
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

  void note(std::string line) { notes_.push_back(std::move(line)); }

  std::string name() const override { return name_; }
  std::int64_t size() const override { return starts_.back(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::vector<Part> parts() const override { return parts_; }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  std::vector<std::string> notes() const override { return notes_; }
  Encoding encoding() const override { return encoding_; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    const auto [file, within] = locate(key);
    file->read(within, to);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    const auto [file, within] = locate(key);
    file->read_label(within, to);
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

  static LoadedFile describe(const Source& file) {
    const Field& label = file.fields().back();
    return {file.size(), file.fingerprint(), file.fields()[0].shape, label.shape, label.classes};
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
  std::vector<Field> fields_;
  std::vector<Part> parts_;
  std::vector<std::int64_t> starts_{0};
  std::uint64_t fingerprint_ = 0;
};

NamedArray read_array(const std::string& name, Format format) {
  // Booleans must not pass for pixels, which are divided by 255.
  return {name,
          format == Format::npy ? io::read_npy(name, /*booleans=*/DType::i8) : io::read_idx(name)};
}

/// Opens the inputs of a .npy file in place. Returns nothing if its rows cannot be read as they
/// lie.
std::optional<ArrayInputs> open_on_disk(const std::shared_ptr<const OpenFiles>& files,
                                        std::size_t index) {
  const DataFile& file = files->files()[index];
  return io::naming(file.name, [&]() -> std::optional<ArrayInputs> {
    io::InputFile input(file.path);
    const io::NpyHeader header = io::parse_npy_header(input);
    const auto start = static_cast<std::int64_t>(input.offset());
    const auto bytes = static_cast<std::int64_t>(TensorView{header.dtype, header.shape}.bytes());
    // A damaged file is read in full too, since that reports what is wrong with it.
    if (input.is_gzipped() || header.fortran_order || header.big_endian ||
        header.shape.rank() == 0 || bytes == 0 || start + bytes != file.bytes) {
      return std::nullopt;
    }
    const std::int64_t row_bytes = bytes / header.shape[0];
    return ArrayInputs{file.name,
                       header.boolean ? DType::i8 : header.dtype,
                       header.shape,
                       std::nullopt,
                       file.fingerprint,
                       [=](std::int64_t id) {
                         thread_local std::vector<std::byte> row;
                         row.resize(row_bytes);
                         files->read(index, start + id * row_bytes, row);
                         return std::span(row);
                       }};
  });
}

/// Returns nothing for a file without examples, which is no error if other files have some.
std::optional<Arrays> paired(ArrayInputs inputs, std::optional<StoredLabels> labels) {
  const auto is_empty = [](const Shape& shape) { return shape.rank() > 0 && shape[0] == 0; };
  if (is_empty(inputs.shape) && (!labels || is_empty(labels->values.shape()))) return std::nullopt;
  return Arrays{std::move(inputs), std::move(labels)};
}

/// Lists this rank's files of labels, one for each of its files of inputs.
Listing list_labels(const FileSet& inputs, const OpenOptions& options, const Heartbeat& heartbeat) {
  if (options.labels.empty()) {
    reject("{} comes without labels. Give their file with `OpenOptions::labels`.", inputs.name);
  }
  Listing labels = list_files({options.labels}, options, heartbeat);
  if (labels.entries.empty()) {
    reject("{}{}",
           options.peers.ranks() > 1 ? "on " + options.peers.hosts[options.peers.rank] + ": " : "",
           labels.arguments.front().missing);
  }
  if (labels.format != Format::npy && labels.format != Format::idx) {
    reject("{} has the format {}. Give the labels as IDX or .npy.", options.labels.string(),
           to_string(labels.format));
  }
  const auto is_here = [](const DataFile& file) { return !file.path.empty(); };
  if (const auto count = std::ranges::count_if(inputs.files, is_here);
      count != std::ssize(labels.entries)) {
    reject("{} is {}, but {} is {}. Give one file of labels for each of inputs, with a pattern.",
           inputs.name, plural(count, "file"), options.labels.string(),
           plural(std::ssize(labels.entries), "file"));
  }
  return labels;
}

/// Returns the options for one of the inputs, as if it were alone. The first has the labels.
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

/// Transforms change only the first input, so they must not move it against other fields.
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

/// Reads one input of a .npz file, and with the first input the labels.
class NpzLoader {
 public:
  NpzLoader(const FileSet& files, Subset subset, const OpenOptions& options)
      : files_(files), subset_(subset), options_(options) {}

  std::optional<Arrays> load(std::size_t input, std::size_t index, const Heartbeat& heartbeat) {
    const DataFile& file = files_.files[index];
    return io::naming(file.name, [&]() -> std::optional<Arrays> {
      const io::RandomFile bytes(file.path);
      const Npz npz(bytes.size(), [&](std::int64_t offset, std::span<std::byte> to) {
        bytes.read(offset, to);
        heartbeat();
      });
      const auto named = [&](const std::string& name) {
        return NamedArray{fmt::format("{} ({})", file.name, name), npz.read(name)};
      };
      const std::optional<Npz::Choice> choice = npz.choose(subset_, options_);
      if (!choice) return std::nullopt;
      NamedArray inputs = named(choice->inputs[input]);
      if (choice->inputs.size() > 1) give_feature_axis(inputs.values);
      std::optional<StoredLabels> labels;
      if (options_.labelled && input == 0) labels = StoredLabels{named(choice->labels)};
      if (labels && !choice->mask.empty()) labels->mask = named(choice->mask);
      if (input == 0) take_notes(npz, *choice, labels);
      return paired(in_memory(std::move(inputs)), std::move(labels));
    });
  }

  const std::vector<std::string>& notes() const { return notes_; }

 private:
  /// Beside other inputs, one number an example cannot be mistaken for the labels.
  static void give_feature_axis(Tensor& array) {
    if (array.shape().rank() != 1) return;
    array = Tensor(TensorView{array.dtype(), array.shape().append(1), array.bytes().data()});
  }

  void take_notes(const Npz& npz, const Npz::Choice& choice,
                  const std::optional<StoredLabels>& labels) {
    notes_.clear();
    if (subset_ == Subset::test) {
      notes_.push_back(
          fmt::format("The test set of {} is its array {}.", files_.name, choice.inputs[0]));
    }
    const bool is_used = choice.labels == "mask" || std::ranges::count(choice.inputs, "mask") > 0;
    if (labels && labels->values.shape().rank() > 2 && !labels->mask && npz.has("mask") &&
        !is_used) {
      notes_.push_back(fmt::format(
          "note: the array mask of {} is not used. If it is 1 where a label counts, give "
          "`OpenOptions::mask_key = \"mask\"`.",
          files_.name));
    }
  }

  const FileSet& files_;
  Subset subset_;
  const OpenOptions& options_;
  std::vector<std::string> notes_;
};

}  // namespace

Dataset open_arrays(const FileSet& files, const OpenOptions& given) {
  const OpenOptions options = for_input(0, given);
  std::int64_t total = 0;
  for (const DataFile& file : files.files) total += file.bytes;
  const bool stay_on_disk = files.format == Format::npy && total > most_bytes_in_memory;
  const auto open_files = std::make_shared<const OpenFiles>(files.files);
  std::optional<Listing> listed;
  std::size_t next_labels = 0;
  const auto load = [&](std::size_t index, const Heartbeat& heartbeat) {
    std::optional<ArrayInputs> inputs;
    if (stay_on_disk) inputs = open_on_disk(open_files, index);
    if (!inputs) inputs = in_memory(read_array(files.files[index].name, files.format));
    if (!options.labelled) return paired(std::move(*inputs), std::nullopt);
    if (!listed) listed = list_labels(files, options, heartbeat);
    const std::string labels = listed->name(listed->entries[next_labels++]);
    return paired(std::move(*inputs), StoredLabels{read_array(labels, listed->format)});
  };
  auto source = std::make_shared<ArrayFiles>(files, options, load);
  if (source->size() == 0) reject("{} holds no examples.", files.name);
  return transform_first_input(standardize(std::move(source), options), options.transforms);
}

Dataset open_npz(const FileSet& files, Subset subset, const OpenOptions& options) {
  const std::vector<std::string> keys = input_keys(options);
  NpzLoader loader(files, subset, options);
  std::vector<Dataset> inputs;
  for (std::size_t input = 0; input < keys.size(); ++input) {
    const OpenOptions own = for_input(input, options);
    auto source = std::make_shared<ArrayFiles>(files, own,
                                               [&](std::size_t index, const Heartbeat& heartbeat) {
                                                 return loader.load(input, index, heartbeat);
                                               });
    if (source->size() == 0) {
      if (subset == Subset::test && input == 0) return nullptr;
      reject("{} holds no examples.", files.name);
    }
    for (const std::string& line : loader.notes()) source->note(line);
    inputs.push_back(standardize(std::move(source), own));
  }
  return transform_first_input(join_inputs(std::move(inputs), keys), options.transforms);
}

}  // namespace lockstep::data
