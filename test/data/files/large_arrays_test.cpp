// Arrays that are too large to load, and are read from their files or from unpacked copies.
#include "data/files/large_arrays.hpp"

#include <cstring>
#include <memory>

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include <lockstep/data/pipeline.hpp>

#include "data/files/fixture.hpp"
#include "data/files/hosts.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::test {
namespace {

constexpr std::int64_t large_side = 256;
constexpr std::int64_t large_rows =
    data::most_array_bytes_in_memory / (large_side * large_side * 2) + 1;

/// Zeros, except that the first element of each example is its number modulo `period`.
Tensor large_array(int period) {
  Tensor array(DType::i16, {large_rows, large_side, large_side});
  const std::span<std::int16_t> values = array.values<std::int16_t>();
  for (std::int64_t row = 0; row < large_rows; ++row) {
    values[row * large_side * large_side] = static_cast<std::int16_t>(row % period);
  }
  return array;
}

void write_zip(const std::filesystem::path& path, const std::string& method,
               const std::map<std::string, std::string>& members) {
  const std::unique_ptr<archive, int (*)(archive*)> zip(archive_write_new(), archive_write_free);
  REQUIRE(archive_write_set_format_zip(zip.get()) == ARCHIVE_OK);
  const std::string options = "compression-level=1,compression=" + method;
  REQUIRE(archive_write_set_options(zip.get(), options.c_str()) == ARCHIVE_OK);
  REQUIRE(archive_write_open_filename(zip.get(), path.c_str()) == ARCHIVE_OK);
  for (const auto& [name, bytes] : members) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                         archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_filetype(entry.get(), AE_IFREG);
    archive_entry_set_size(entry.get(), std::ssize(bytes));
    REQUIRE(archive_write_header(zip.get(), entry.get()) == ARCHIVE_OK);
    REQUIRE(archive_write_data(zip.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  }
}

void write_gzipped(const std::filesystem::path& path, const std::string& bytes) {
  gzFile file = gzopen(path.c_str(), "wb1");
  CHECK(gzwrite(file, bytes.data(), bytes.size()) == std::ssize(bytes));
  CHECK(gzclose(file) == Z_OK);
}

std::string as_npy(const Files& files, const Tensor& array) {
  save(files / "scratch.npy", array);
  return read_file(files / "scratch.npy");
}

std::string as_idx(const Tensor& array) {
  std::string bytes("\0\0\x0B\3", 4);
  for (const std::int64_t size : array.shape()) {
    bytes += {0, 0, static_cast<char>(size >> 8), static_cast<char>(size)};
  }
  const std::size_t start = bytes.size();
  bytes.append(reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size());
  for (std::size_t at = start; at < bytes.size(); at += large_side * large_side * 2) {
    std::swap(bytes[at], bytes[at + 1]);
  }
  return bytes;
}

/// The input's and the label's first elements.
std::pair<float, std::int32_t> firsts(const data::Dataset& dataset, std::int64_t id) {
  const data::ExampleBuffer buffer(dataset->fields());
  dataset->read({id}, buffer.addresses);
  return {*static_cast<float*>(buffer.addresses[0]),
          *static_cast<std::int32_t*>(buffer.addresses[1])};
}

/// Opens inputs from large_array(1000) and labels from large_array(500), and returns one rank's.
data::Dataset open_large(const std::filesystem::path& path, const data::OpenOptions& options) {
  data::Dataset dataset;
  REQUIRE(run_ranks({"a", "a"}, [&](const data::Peers& peers) {
            data::OpenOptions own = options;
            own.peers = peers;
            const data::Dataset opened = data::open(path, own);
            if (peers.rank == 0) dataset = opened;
          }).empty());
  CHECK(dataset->size() == large_rows);
  CHECK(data::prefetch(dataset, 1, 1)->reading().has_large_arrays);
  // Only the second rank has seen the highest classes.
  CHECK(dataset->fields()[1].classes == 500);
  CHECK(firsts(dataset, 511) == std::pair(511.0F, 11));
  return dataset;
}

TEST_CASE("large arrays of a .npz file stay on disk, and compressed ones are unpacked once") {
  const std::string method = GENERATE("store", "deflate");
  const Files files;
  const std::filesystem::path path = files / "a.npz";
  write_zip(
      path, method,
      {{"x.npy", as_npy(files, large_array(1000))}, {"y.npy", as_npy(files, large_array(500))}});
  const data::Dataset dataset = open_large(path, files.cached());
  if (method == "store") {
    CHECK(!std::filesystem::exists(files / ".cache"));
    // Labels in a file are judged when they are read.
    const data::Dataset fewer = data::open(path, {.classes = 10});
    CHECK_THAT(refusal<data::BadExample>([&] { firsts(fewer, 20); }), mentions("(y), example 20"));
    std::filesystem::resize_file(path, 1000);
    CHECK_THAT(refusal<Error>([&] { firsts(dataset, 1); }), mentions("has shrunk"));
    return;
  }
  const std::set<std::filesystem::path> copies = copies_in(files / ".cache");
  REQUIRE(copies.size() == 2);
  const auto written = std::filesystem::last_write_time(*copies.begin());
  CHECK(data::open(path, files.cached({.classes = 500}))->fingerprint() == dataset->fingerprint());
  CHECK(std::filesystem::last_write_time(*copies.begin()) == written);
}

TEST_CASE("large IDX files stay on disk, gzipped or not") {
  const Files files;
  const std::string inputs = as_idx(large_array(1000));
  write_gzipped(files / "x.idx.gz", inputs);
  data::OpenOptions options =
      files.cached({.labels = files.put("y.idx", as_idx(large_array(500)))});
  const data::Dataset dataset = open_large(files / "x.idx.gz", options);
  CHECK(copies_in(files / ".cache").size() == 1);

  const std::string packed = read_file(files / "x.idx.gz");
  CHECK_THAT(refusal({files.put("cut.idx.gz", packed.substr(0, packed.size() - 5))}, options),
             mentions("cut.idx.gz: the gzipped data is cut off"));
  CHECK(copies_in(files / ".cache").size() == 1);

  // A run of release 0.1.0 knows its data by the hash of an array in memory.
  const data::Dataset legacy =
      data::open(files.put("x.idx", inputs), {.labelled = false, .start_from = data::Encoding()});
  CHECK(!legacy->reading().has_large_arrays);
  CHECK(legacy->fingerprint() == data::hash_value(hash_bytes(large_array(1000).bytes())));
}

}  // namespace
}  // namespace lockstep::test
