// IDX and .npy files, which hold one array each. The labels have files of their own.
#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include <lockstep/io/arrays.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/fields.hpp"
#include "data/files/array_files.hpp"
#include "data/files/formats.hpp"
#include "data/files/large_arrays.hpp"
#include "data/files/manifest.hpp"
#include "data/files/remote.hpp"
#include "io/parsers.hpp"

namespace lockstep::data {
namespace {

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

class NpyLoader {
 public:
  NpyLoader(const FileSet& files, const OpenOptions& options)
      : files_(files),
        options_(options),
        open_files_(std::make_shared<const OpenFiles>(files.files)),
        large_(files, options) {
    std::size_t local = 0;
    for (const DataFile& file : files.files) {
      bytes_ += file.bytes;
      local_index_.push_back(file.path.empty() ? 0 : local++);
    }
  }

  std::optional<Arrays> load(std::size_t index, const Heartbeat& heartbeat) {
    std::optional<Array> inputs = inputs_on_disk(index, heartbeat);
    if (!inputs) inputs = read_whole(files_.files[index].name, files_.format);
    if (!options_.labelled) return paired(std::move(*inputs), std::nullopt, options_, heartbeat);
    const std::string name = name_of_labels(index, heartbeat);
    std::optional<Array> labels = labels_on_disk(name, heartbeat);
    if (!labels) labels = read_whole(name, labels_->format);
    return paired(std::move(*inputs), StoredLabels{std::move(*labels)}, options_, heartbeat);
  }

  /// Does only the part of `load` that writes to the cache.
  void unpack(std::size_t index, const Heartbeat& heartbeat) {
    inputs_on_disk(index, heartbeat);
    if (options_.labelled) labels_on_disk(name_of_labels(index, heartbeat), heartbeat);
  }

 private:
  std::string name_of_labels(std::size_t index, const Heartbeat& heartbeat) {
    if (!labels_) {
      labels_ = list_labels(files_, options_, heartbeat);
      for (const Listing::Entry& entry : labels_->entries) prefetch_start(labels_->name(entry));
    }
    return labels_->name(labels_->entries[local_index_[index]]);
  }

  std::optional<Array> inputs_on_disk(std::size_t index, const Heartbeat& heartbeat) {
    const DataFile& file = files_.files[index];
    return io::naming(file.name, [&] {
      io::InputFile input(file.path);
      const io::ArrayHeader header = header_of(input, files_.format);
      // The runs of release 0.1.0 have these on disk too, and their fingerprints depend on it.
      const bool is_plain =
          files_.format == Format::npy && !input.is_gzipped() && !header.big_endian;
      const bool is_large =
          is_plain ? bytes_ > most_array_bytes_in_memory : large_.is_large(header);
      std::optional<Array> array;
      if (is_large) array = on_disk({open_files_, index}, input, header, heartbeat);
      if (array) array->is_large = !is_plain;
      return array;
    });
  }

  std::optional<Array> labels_on_disk(const std::string& name, const Heartbeat& heartbeat) {
    return io::naming(name, [&] {
      io::InputFile input(name);
      const io::ArrayHeader header = header_of(input, labels_->format);
      std::optional<Array> array;
      if (large_.is_large(header)) array = on_disk(open_alone(name), input, header, heartbeat);
      if (array) array->is_large = true;
      return array;
    });
  }

  static io::ArrayHeader header_of(io::InputFile& input, Format format) {
    return format == Format::npy ? io::parse_npy_header(input) : io::parse_idx_header(input);
  }

  static Array read_whole(const std::string& name, Format format) {
    // Booleans must not pass for pixels, which are divided by 255.
    return in_memory(name, format == Format::npy ? io::read_npy(name, /*booleans=*/DType::i8)
                                                 : io::read_idx(name));
  }

  /// `input` has read the header. Returns nothing if the array cannot be read by rows, or the file
  /// has the wrong size. Reading it whole then reports what is wrong with it.
  std::optional<Array> on_disk(const OpenFile& file, io::InputFile& input,
                               const io::ArrayHeader& header, const Heartbeat& heartbeat) {
    const DataFile& facts = file.facts();
    const auto start = static_cast<std::int64_t>(input.offset());
    if (!has_rows(header)) return std::nullopt;
    if (input.is_gzipped()) {
      if (header.bytes() / io::best_deflate_ratio > facts.bytes) return std::nullopt;
      const auto read_some = [&](std::span<std::byte> to) { return input.read_some(to); };
      return large_.unpacked(facts, "", header, read_some, heartbeat);
    }
    if (start + header.bytes() != facts.bytes) return std::nullopt;
    return in_place(file, start, header);
  }

  const FileSet& files_;
  const OpenOptions& options_;
  std::shared_ptr<const OpenFiles> open_files_;
  LargeArrays large_;
  std::int64_t bytes_ = 0;
  /// Each file's place among those that this rank has.
  std::vector<std::size_t> local_index_;
  std::optional<Listing> labels_;
};

}  // namespace

Dataset open_arrays(const FileSet& files, const OpenOptions& given) {
  const OpenOptions options = for_input(0, given);
  NpyLoader loader(files, options);
  unpack_once_per_host(files, options.peers, std::bind_front(&NpyLoader::unpack, &loader));
  Dataset source = open_array_files(files, options, std::bind_front(&NpyLoader::load, &loader));
  if (source->size() == 0) reject("{} holds no examples.", files.name);
  return transform_first_input(standardize(std::move(source), options), options.transforms);
}

}  // namespace lockstep::data
