#include "data/files/hdf5.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"
#include "io/hdf5/dataset.hpp"

namespace lockstep::data {
namespace {

/// A chunk with more examples than this makes shuffled reading slow, unless it stays in the cache.
constexpr std::int64_t most_examples_in_chunk = 8;
/// The chunks that one example lies in may take this much, or as much as the cache holds.
constexpr std::int64_t most_bytes_unpacked_for_example = 256 << 20;

std::int64_t cache_bytes(const OpenOptions& options) {
  return std::clamp<std::int64_t>(options.chunk_cache, 0, 1 << 30) << 20;
}

/// Returns the values that the stored numbers stand for.
Array unpacked_values(Array array, const io::hdf5::Packing& packing) {
  array.dtype = packing.dtype;
  array.marks_missing = packing.marks_missing();
  array.origin = fingerprint_of("unpacked", array.origin);
  if (!packing.is_scaled() && !array.marks_missing) return array;
  array.dtype = DType::f32;
  array.read_elements = [packing, read = std::move(array.read_elements)](std::int64_t first,
                                                                         std::span<std::byte> to) {
    const std::span values(reinterpret_cast<float*>(to.data()), to.size() / sizeof(float));
    std::vector<std::byte> stored(values.size() * size_of(packing.dtype));
    read(first, stored);
    packing.unpack(stored, values);
  };
  return array;
}

class Hdf5File final : public ArrayFile {
 public:
  Hdf5File(const OpenFile& file, Hdf5Reading& reading)
      : facts_(file.facts()),
        reading_(reading),
        file_(std::make_shared<const io::hdf5::File>(io::hdf5::Bytes{
            facts_.bytes,
            [file](std::int64_t offset, std::span<std::byte> to) { file.read(offset, to); },
            [file](Range bytes) { file.will_read(bytes); }})) {}

  bool has(const std::string& name) const override { return file_->has(name); }

  const std::vector<std::string>& names() const override {
    if (!names_) names_ = file_->paths();
    return *names_;
  }

  Array open(const std::string& name) const override {
    const std::string path = name.substr(name.starts_with('/') ? 1 : 0);
    std::shared_ptr<const io::hdf5::Dataset>& dataset = datasets_[path];
    // The inputs and the labels of windows are the same data set, and share its cached chunks.
    if (!dataset) {
      dataset = std::make_shared<io::hdf5::Dataset>(file_, path, reading_.cache);
      note_unwritten_end(path, *dataset);
      check_wide_chunks(path, *dataset);
    }
    Array array{.dtype = dataset->dtype(),
                .shape = dataset->shape(),
                .read_elements = [dataset](std::int64_t first,
                                           std::span<std::byte> to) { dataset->read(first, to); },
                .will_read = [dataset](Range elements) { dataset->will_read(elements); },
                .origin = hash_bytes(bytes_of(path), facts_.fingerprint),
                .axes = dataset->axes()};
    return reading_.options.raw_values ? array
                                       : unpacked_values(std::move(array), dataset->packing());
  }

 private:
  void note_unwritten_end(const std::string& path, const io::hdf5::Dataset& dataset) const {
    if (dataset.shape().elements() == 0 || !dataset.ends_unwritten()) return;
    reading_.note("unwritten",
                  fmt::format("note: the end of {} in {} was never written, and reads as its fill "
                              "value. Check that the file is complete.",
                              path, facts_.name));
  }

  void check_wide_chunks(const std::string& path, const io::hdf5::Dataset& dataset) const {
    const std::optional<Shape> chunk = dataset.packed_chunk();
    const Shape& shape = dataset.shape();
    const int leading = reading_.options.windows.axis.value_or(0) + 1;
    if (!chunk || shape.rank() <= leading) return;
    std::int64_t examples = 1;
    for (int axis = 0; axis < leading; ++axis) examples *= std::min((*chunk)[axis], shape[axis]);
    if (examples <= most_examples_in_chunk) return;
    const std::int64_t unpacked = examples * shape.slice(leading, shape.rank()).elements() *
                                  static_cast<std::int64_t>(size_of(dataset.dtype()));
    if (unpacked > std::max(cache_bytes(reading_.options), most_bytes_unpacked_for_example)) {
      reject(
          "each compressed chunk spans {}, so reading one would unpack {}. Store one example in a "
          "chunk, or raise `OpenOptions::chunk_cache` above that.",
          plural(examples, "example"), format_bytes(unpacked));
    }
    reading_.bytes_in_wide_chunks +=
        static_cast<double>(shape.elements() * size_of(dataset.dtype()));
    if (reading_.bytes_in_wide_chunks <= static_cast<double>(cache_bytes(reading_.options))) return;
    reading_.note("chunks",
                  fmt::format("note: each compressed chunk of {} in {} spans {}, and the cache "
                              "cannot hold all chunks, so shuffled reading is slow. Store one "
                              "example in a chunk, or raise `OpenOptions::chunk_cache`.",
                              path, facts_.name, plural(examples, "example")));
  }

  const DataFile& facts_;
  Hdf5Reading& reading_;
  std::shared_ptr<const io::hdf5::File> file_;
  mutable std::optional<std::vector<std::string>> names_;
  mutable std::map<std::string, std::shared_ptr<const io::hdf5::Dataset>> datasets_;
};

}  // namespace

Hdf5Reading::Hdf5Reading(const OpenOptions& open_options, Note take_note)
    : options(open_options),
      note(std::move(take_note)),
      cache(std::make_shared<io::hdf5::ChunkCache>(cache_bytes(options))) {}

std::unique_ptr<ArrayFile> open_hdf5(const OpenFile& file, Hdf5Reading& reading) {
  return std::make_unique<Hdf5File>(file, reading);
}

}  // namespace lockstep::data
