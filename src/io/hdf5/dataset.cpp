#include "io/hdf5/dataset.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/byte_order.hpp"
#include "io/hdf5/attributes.hpp"
#include "io/hdf5/driver.hpp"
#include "io/hdf5/library.hpp"

namespace lockstep::io::hdf5 {
namespace {

constexpr std::int64_t most_chunk_bytes = std::int64_t{2} << 30;

using Extents = std::array<hsize_t, Shape::max_rank>;

Extents to_extents(const Index& index) {
  Extents extents{};
  std::ranges::copy(index, extents.begin());
  return extents;
}

Shape to_shape(const Extents& extents, int rank) {
  return Shape(std::vector<std::int64_t>(extents.begin(), extents.begin() + rank));
}

Shape shape_of(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  if (checked(H5Sget_simple_extent_type(space.get())) == H5S_NULL) return {0};
  const int rank = checked(H5Sget_simple_extent_ndims(space.get()));
  if (rank > Shape::max_rank) reject("it has {} axes, and the limit is {}.", rank, Shape::max_rank);
  Extents extents{};
  checked(H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr));
  return to_shape(extents, rank);
}

/// Returns the type of the numbers that a data set holds. h5py stores booleans as an enumeration.
Handle number_type(hid_t dataset) {
  Handle type(H5Dget_type(dataset));
  switch (checked(H5Tget_class(type.get()))) {
    case H5T_INTEGER:
    case H5T_FLOAT:
    case H5T_BITFIELD:
      return type;
    case H5T_ENUM:
      return Handle(H5Tget_super(type.get()));
    case H5T_STRING:
      reject(
          "it holds text, not numbers. Number the classes with numpy.unique(return_inverse=True).");
    default:
      reject("it holds records, lists or complex numbers. Store each part as a plain array.");
  }
}

/// Returns the DType with the same bits as a type of numbers, in either byte order.
std::optional<DType> plain_type(hid_t stored) {
  const H5T_order_t order = checked(H5Tget_order(stored));
  if (order != H5T_ORDER_LE && order != H5T_ORDER_BE) return std::nullopt;
  const Handle type(H5Tcopy(stored));
  checked(H5Tset_order(type.get(), H5T_ORDER_LE));
  // Only newer versions of the library have a name for f16.
  const Handle half(H5Tcopy(H5T_IEEE_F32LE));
  checked(H5Tset_fields(half.get(), 15, 10, 5, 0, 10));
  checked(H5Tset_size(half.get(), 2));
  checked(H5Tset_ebias(half.get(), 15));
  const auto types = std::to_array<std::pair<hid_t, DType>>({{H5T_STD_U8LE, DType::u8},
                                                             {H5T_STD_I8LE, DType::i8},
                                                             {H5T_STD_B8LE, DType::i8},
                                                             {H5T_STD_U16LE, DType::u16},
                                                             {H5T_STD_I16LE, DType::i16},
                                                             {H5T_STD_U32LE, DType::u32},
                                                             {H5T_STD_I32LE, DType::i32},
                                                             {H5T_STD_U64LE, DType::u64},
                                                             {H5T_STD_I64LE, DType::i64},
                                                             {half.get(), DType::f16},
                                                             {H5T_IEEE_F32LE, DType::f32},
                                                             {H5T_IEEE_F64LE, DType::f64}});
  for (const auto& [id, dtype] : types) {
    if (checked(H5Tequal(type.get(), id)) > 0) return dtype;
  }
  return std::nullopt;
}

struct NamedFilter {
  int number = 0;
  std::string name;
};

std::vector<NamedFilter> filters_of(hid_t creation) {
  std::vector<NamedFilter> filters(checked(H5Pget_nfilters(creation)));
  for (unsigned i = 0; i < filters.size(); ++i) {
    std::array<char, 64> name{};
    filters[i].number = checked(H5Pget_filter2(creation, i, nullptr, nullptr, nullptr,
                                               name.size() - 1, name.data(), nullptr));
    const std::string_view words = name.data();
    filters[i].name = words.substr(0, words.find(';'));
  }
  return filters;
}

/// What another user of the library has registered does not count, so that all ranks agree.
void require_built_in(const NamedFilter& filter) {
  unsigned abilities = 0;
  if (filter.number < H5Z_FILTER_RESERVED && H5Zget_filter_info(filter.number, &abilities) >= 0 &&
      (abilities & H5Z_FILTER_CONFIG_DECODE_ENABLED) != 0) {
    return;
  }
  reject(
      "its filter {} ({:?}) needs a plugin, and none is loaded. Store it with gzip, as h5repack -f "
      "GZIP=1 does.",
      filter.number, filter.name);
}

/// Returns a dataspace of the shape of `whole`, with `part` selected.
Handle selection(const Box& whole, const Box& part) {
  if (whole.rank == 0) return Handle(H5Screate(H5S_SCALAR));
  Handle space(H5Screate_simple(whole.rank, to_extents(whole.size).data(), nullptr));
  Extents start = to_extents(part.start);
  for (int axis = 0; axis < whole.rank; ++axis) start[axis] -= whole.start[axis];
  checked(H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, start.data(), nullptr,
                              to_extents(part.size).data(), nullptr));
  return space;
}

}  // namespace

Dataset::Dataset(std::shared_ptr<const File> file, std::string path,
                 std::shared_ptr<ChunkCache> cache)
    : file_(std::move(file)), path_(std::move(path)), cache_(std::move(cache)) {
  const LockWithoutPlugins lock;
  const hid_t id = file_->dataset_id(path_);
  shape_ = shape_of(id);
  const Handle type = number_type(id);
  if (const std::optional<DType> plain = plain_type(type.get())) {
    dtype_ = *plain;
    has_plain_type_ = true;
    is_big_endian_ = H5Tget_order(type.get()) == H5T_ORDER_BE;
  }
  const Handle creation(H5Dget_create_plist(id));
  const H5D_layout_t layout = checked(H5Pget_layout(creation.get()));
  if (layout == H5D_CHUNKED) inspect_chunks(creation.get());
  if (layout != H5D_CONTIGUOUS || !has_plain_type_ || ends_unwritten()) return;
  const haddr_t offset = H5Dget_offset(id);
  const auto size = static_cast<haddr_t>(file_->bytes().size);
  if (offset > size || shape_.elements() * size_of(dtype_) > size - offset) {
    reject("its values lie beyond the end of the file. Copy or write the file again.");
  }
  offset_ = static_cast<std::int64_t>(offset);
}

void Dataset::inspect_chunks(std::int64_t creation) {
  Extents extents{};
  const int rank = checked(H5Pget_chunk(creation, Shape::max_rank, extents.data()));
  const Shape chunk = to_shape(extents, std::min(rank, Shape::max_rank));
  const auto width = static_cast<std::int64_t>(size_of(dtype_));
  if (rank != shape_.rank() || chunk.elements() == 0) {
    reject("its chunks are damaged. Copy or write the file again.");
  }
  if (chunk.elements() * width > most_chunk_bytes) {
    reject("a chunk has {}, and the limit is {}. Store it in smaller chunks.",
           format_bytes(chunk.elements() * width), format_bytes(most_chunk_bytes));
  }
  chunk_ = chunk;
  number_in_cache_ = cache_->add_dataset(shape_.elements() * width);

  const std::vector<NamedFilter> filters = filters_of(creation);
  // HDF5 has one option for chunks, with which those at the edges are stored without filters.
  unsigned options = 0;
  checked(H5Pget_chunk_opts(creation, &options));
  if (!has_plain_type_ || options != 0 ||
      !std::ranges::all_of(filters, is_own_filter, &NamedFilter::number)) {
    std::ranges::for_each(filters, require_built_in);
    return;
  }
  pipeline_ = {{}, size_of(dtype_), chunk.elements() * size_of(dtype_)};
  for (const NamedFilter& filter : filters) {
    pipeline_->filters.push_back(static_cast<Filter>(filter.number));
  }
}

std::optional<Shape> Dataset::packed_chunk() const {
  return pipeline_ && pipeline_->filters.empty() ? std::nullopt : chunk_;
}

std::vector<std::string> Dataset::axes() const {
  const LockWithoutPlugins lock;
  const hid_t id = file_->dataset_id(path_);
  // A coordinate gives its own name to its axis.
  if (shape_.rank() == 1 && text_attribute(id, "CLASS") == "DIMENSION_SCALE") {
    return {path_.substr(path_.rfind('/') + 1)};
  }
  return axis_names(id, shape_.rank());
}

Packing Dataset::packing() const {
  const LockWithoutPlugins lock;
  return packing_of(file_->dataset_id(path_), dtype_);
}

bool Dataset::ends_unwritten() const {
  const Lock lock;
  if (!chunk_) return H5Dget_storage_size(file_->dataset_id(path_)) == 0;
  if (shape_.elements() == 0) return true;
  Box last = box_of(*chunk_);
  for (int axis = 0; axis < last.rank; ++axis) {
    last.start[axis] = (shape_[axis] - 1) / last.size[axis] * last.size[axis];
  }
  return !locate(last);
}

std::optional<Dataset::StoredChunk> Dataset::locate(const Box& chunk) const {
  const Lock lock;
  const hid_t id = file_->dataset_id(path_);
  const Extents start = to_extents(chunk.start);
  std::uint32_t skipped = 0;
  std::byte untouched{};
  const std::optional<Range> bytes = intercept_raw_read([&] {
#if H5_VERSION_GE(2, 0, 0)
    auto room = static_cast<std::size_t>(file_->bytes().size);
    return H5Dread_chunk2(id, H5P_DEFAULT, start.data(), &skipped, &untouched, &room);
#else
    return H5Dread_chunk(id, H5P_DEFAULT, start.data(), &skipped, &untouched);
#endif
  });
  return bytes ? std::optional(StoredChunk{*bytes, skipped}) : std::nullopt;
}

void Dataset::read(std::int64_t first, std::span<std::byte> to) const {
  const auto width = static_cast<std::int64_t>(size_of(dtype_));
  if (offset_) {
    file_->bytes().read(*offset_ + first * width, to);
  } else {
    std::byte* next = to.data();
    for_each_box(shape_, {first, first + std::ssize(to) / width}, [&](const Box& box) {
      read_box(box, next);
      next += box.elements() * width;
    });
  }
  if (is_big_endian_) swap_bytes(to, width);
}

void Dataset::will_read(Range elements) const {
  const Bytes& file = file_->bytes();
  const auto width = static_cast<std::int64_t>(size_of(dtype_));
  if (offset_) file.will_read({*offset_ + elements.begin * width, *offset_ + elements.end * width});
  if (!chunk_) return;
  try {
    for_each_box(shape_, elements, [&](const Box& box) {
      for_each_chunk(box, *chunk_, [&](const Box& chunk) {
        if (const auto stored = locate(chunk)) file.will_read(stored->bytes);
      });
    });
  } catch (const Error&) {
    // The read itself will say what is wrong.
  }
}

void Dataset::read_box(const Box& box, std::byte* to) const {
  if (!chunk_) return read_with_library(box, box, to);
  for_each_chunk(box, *chunk_, [&](const Box& chunk) {
    const Box part = intersection(chunk, box);
    read_part(chunk, part, box, to + box.offset_of(part.start) * size_of(dtype_));
  });
}

void Dataset::read_part(const Box& chunk, const Box& part, const Box& box, std::byte* to) const {
  const auto width = static_cast<std::int64_t>(size_of(dtype_));
  const Range wanted = chunk.span_of(part);
  const auto copy_from = [&](const std::byte* from) {
    copy_part(part, width, chunk, from, box, to);
  };
  // A chunk that only this example needs would push useful ones out of the cache. But an array that
  // is read whole is a constant, which every example needs.
  const bool is_constant = shape_[0] > 1 && box.elements() == shape_.elements();
  if (!is_constant && part.elements() == intersection(chunk, box_of(shape_)).elements()) {
    return copy_from(load(chunk).data());
  }
  if (!packed_chunk() && !cache_->holds_all()) {
    if (const auto stored = locate(chunk); stored && stored->bytes.size() >= wanted.end * width) {
      std::vector<std::byte> bytes(wanted.size() * width);
      file_->bytes().read(stored->bytes.begin + wanted.begin * width, bytes);
      return copy_from(bytes.data());
    }
  }
  const ChunkCache::Key key{number_in_cache_, box_of(shape_).offset_of(chunk.start)};
  const ChunkCache::Chunk cached = cache_->get(key, [&] { return load(chunk); });
  copy_from(cached->data() + wanted.begin * width);
}

std::vector<std::byte> Dataset::load(const Box& chunk) const {
  const std::optional<StoredChunk> stored = pipeline_ ? locate(chunk) : std::nullopt;
  if (!stored) {
    // The library also fills a chunk that was never written, and says why one cannot be found.
    std::vector<std::byte> bytes(chunk.elements() * size_of(dtype_));
    read_with_library(intersection(chunk, box_of(shape_)), chunk, bytes.data());
    return bytes;
  }
  std::vector<std::byte> bytes(stored->bytes.size());
  file_->bytes().read(stored->bytes.begin, bytes);
  return pipeline_->undo(std::move(bytes), stored->skipped_filters);
}

void Dataset::read_with_library(const Box& part, const Box& box, std::byte* to) const {
  // A file may say that unwritten elements get no value at all.
  std::fill_n(to, box.elements() * size_of(dtype_), std::byte());
  const LockWithoutPlugins lock;
  const hid_t id = file_->dataset_id(path_);
  const Handle type(has_plain_type_ ? H5Dget_type(id) : H5Tcopy(H5T_NATIVE_DOUBLE));
  const Handle in_memory = selection(box, part);
  const Handle in_file = selection(box_of(shape_), part);
  checked(H5Dread(id, type.get(), in_memory.get(), in_file.get(), H5P_DEFAULT, to));
}

}  // namespace lockstep::io::hdf5
