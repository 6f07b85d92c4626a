// The targets for what Lockstep itself makes of HDF5 and .npz files. The first bytes are settings.

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "fuzz/targets.hpp"
#include "io/hdf5/filters.hpp"
#include "io/hdf5/packing.hpp"
#include "support/npz.hpp"

namespace lockstep::fuzz {
namespace {

/// Takes a byte off the front, or gives 0 at the end.
unsigned take_byte(std::string_view& bytes) {
  if (bytes.empty()) return 0;
  const auto byte = static_cast<unsigned char>(bytes.front());
  bytes.remove_prefix(1);
  return byte;
}

}  // namespace

int chunks(std::string_view bytes) {
  using enum io::hdf5::Filter;
  const unsigned filters = take_byte(bytes);
  const unsigned flags = take_byte(bytes);
  const DType dtype = std::array{DType::i8, DType::f16, DType::f32, DType::i64}[flags % 4];
  io::hdf5::Pipeline pipeline{{}, size_of(dtype), take_byte(bytes)};
  pipeline.chunk_bytes += take_byte(bytes) << 8U;
  for (unsigned i = 0; i < filters % 4; ++i) {
    pipeline.filters.push_back(
        std::array{deflate, shuffle, fletcher32, lzf}[(filters >> (2 + 2 * i)) % 4]);
  }
  return takes([&] {
    const std::span stored = std::as_bytes(std::span(bytes));
    const std::vector<std::byte> chunk = pipeline.undo({stored.begin(), stored.end()}, flags / 4);
    require(chunk.size() == pipeline.chunk_bytes, "a chunk has its stated size");
    std::vector<float> values(chunk.size() / size_of(dtype));
    io::hdf5::Packing{dtype, 1e30, 1, flags >= 128, {0}, -1e9, 1e38}.unpack(chunk, values);
  });
}

int windows(std::string_view bytes) {
  const auto take = [&](unsigned choices) { return static_cast<int>(take_byte(bytes) % choices); };
  TensorMap arrays;
  for (const char* name : {"a", "b", "c"}) {
    std::vector<std::int64_t> dims(take(6));
    for (std::int64_t& size : dims) size = take(5);
    const Shape shape(dims);
    if (shape.rank() == 0) continue;
    arrays[name] = Tensor(shape, std::vector<float>(shape.elements(), 1))
                       .to(std::array{DType::u8, DType::f32, DType::f64}[take(3)]);
  }
  data::OpenOptions options{.targets = static_cast<data::Targets>(take(2)),
                            .labelled = take(4) != 3,
                            .grid_axes = take(4),
                            .first_label = 0};
  if (const int axis = take(3); axis < 2)
    options.windows = {axis, 1 + take(3), take(3), take(4) / 4.0};
  if (const int layout = take(3); layout < 2) options.layout = data::ChannelLayout(layout);
  if (take(2) == 1) options.fill_inputs = 0;
  for (std::string* const key : {&options.input_key, &options.label_key, &options.mask_key}) {
    *key = bytes.substr(0, bytes.find(';'));
    bytes.remove_prefix(std::min(key->size() + 1, bytes.size()));
  }
  const std::filesystem::path path = test::save_npz(as_file("series.npz", ""), arrays);
  return takes([&] {
    const data::Split split = data::open_split({path}, options);
    for (const data::Dataset& set : {split.train, split.validation}) {
      if (!set) continue;
      set->will_read({0, set->size()});
      read_some(*set, /*least_label=*/-1);
    }
  });
}

}  // namespace lockstep::fuzz
