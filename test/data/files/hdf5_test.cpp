// HDF5 and NetCDF-4 files, against what h5py and netCDF4 read from them. hdf5/make_hdf5.py has
// written them.
#include <algorithm>
#include <cmath>
#include <thread>

#include <fmt/core.h>
#include <hdf5.h>

#include <lockstep/io/safetensors.hpp>

#include "data/files/fixture.hpp"
#include "data/files/hosts.hpp"
#include "io/hdf5/dataset.hpp"

namespace lockstep::test {
namespace {

const std::filesystem::path hdf5_files = fixtures.parent_path() / "hdf5";

/// Reads an array's values, and nothing else.
data::OpenOptions only_input(const std::string& key) {
  return {.labelled = false, .input_key = key, .layout = channels_first, .pixels = false};
}

Floats all_inputs(const data::Dataset& dataset) {
  Floats all;
  for (std::int64_t id = 0; id < dataset->size(); ++id) {
    const Floats input = example(dataset, id).input;
    all.insert(all.end(), input.begin(), input.end());
  }
  return all;
}

TEST_CASE("every type, layout, filter and packing reads as in h5py and netCDF4") {
  constexpr float hole = -12345;
  const std::string name = GENERATE("h5py.h5", "indexes.h5", "netcdf4.nc");
  const std::int64_t cache = GENERATE(0, 256);
  const std::filesystem::path path = hdf5_files / name;
  const TensorMap theirs = io::read_safetensors(hdf5_files / (path.stem() += ".safetensors"));
  REQUIRE(theirs.size() >= 5);
  for (const auto& [key, tensor] : theirs) {
    CAPTURE(name, key, cache);
    data::OpenOptions options = only_input(key);
    options.fill_inputs = hole;
    options.chunk_cache = cache;
    Floats wanted(tensor.values<float>().begin(), tensor.values<float>().end());
    for (float& value : wanted) value = std::isnan(value) ? hole : value;
    CHECK(all_inputs(data::open(path, options)) == wanted);
  }
}

TEST_CASE("any run of a data set's elements reads alike, also from several threads") {
  const std::string bytes = read_file(hdf5_files / "h5py.h5");
  const auto file = std::make_shared<const io::hdf5::File>(
      io::hdf5::Bytes{std::ssize(bytes), [&](std::int64_t offset, std::span<std::byte> to) {
                        bytes.copy(reinterpret_cast<char*>(to.data()), to.size(), offset);
                      }});
  const TensorMap theirs = io::read_safetensors(hdf5_files / "h5py.safetensors");
  const std::string key = GENERATE("chunks/gzip", "chunks/plain", "chunks/szip", "half");
  const std::span<const float> wanted = theirs.at(key).values<float>();
  // It holds two or three chunks.
  const io::hdf5::Dataset dataset(file, key, std::make_shared<io::hdf5::ChunkCache>(900));
  std::array<int, 3> wrong{};
  {
    std::vector<std::jthread> threads;
    for (std::size_t thread = 0; thread < wrong.size(); ++thread) {
      threads.emplace_back([&, thread] {
        for (std::size_t first = thread; first < wanted.size(); first += wrong.size()) {
          for (std::size_t count = 1; first + count <= wanted.size(); count += 13) {
            Floats read(count);
            dataset.read(static_cast<std::int64_t>(first), std::as_writable_bytes(std::span(read)));
            if (!std::ranges::equal(read, wanted.subspan(first, count))) ++wrong[thread];
          }
        }
      });
    }
  }
  CHECK(wrong == std::array{0, 0, 0});
}

TEST_CASE("groups named train and test give the two sets, in more files than stay open") {
  const Files files;
  for (int i = 0; i < 70; ++i) {
    files.put(fmt::format("{:02}.h5", i), read_file(hdf5_files / "pictures.h5"));
  }
  CHECK(run_ranks({"a", "a", "b"}, [&](const data::Peers& peers) {
          const data::Split split = data::open_split({files.path()}, {.peers = peers});
          if (peers.rank > 0) return;
          CHECK((split.train->size() == 70 * 12 && split.validation->size() == 70 * 3));
          for (int n = 0; n < 12; ++n) {
            for (int i = 0; i < 70; ++i) REQUIRE(example(split.train, 12 * i + n) == expected(n));
          }
        }).empty());
  const data::Dataset named =
      data::open(files / "00.h5", {.input_key = "/train/images", .label_key = "train/labels"});
  CHECK(example(named, 7) == expected(7));
}

TEST_CASE("a fill value is never taken for a measurement") {
  const std::filesystem::path series = hdf5_files / "series.nc";
  CHECK_THAT(bad_example(data::open(series, only_input("sea")), 0),
             mentions("series.nc (sea), example 0: element 1 is nan") && mentions("fill_inputs"));

  data::OpenOptions options{.targets = data::Targets::values,
                            .input_key = "u",
                            .label_key = "sea",
                            .layout = channels_first};
  Floats targets(16);
  const auto read = [&] { data::open(series, options)->read_label({2}, targets.data()); };
  CHECK_THAT(refusal<data::BadExample>(read), mentions("a fill value") && mentions("mask_nan"));
  options.mask_nan = true;
  read();
  CHECK((targets[0] == 200 && std::isnan(targets[1]) && targets[2] == 202));

  options = {.targets = data::Targets::values,
             .input_key = "u",
             .label_key = "v",
             .mask_key = "wet",
             .layout = channels_first};
  read();
  CHECK((std::isnan(targets[0]) && targets[1] == -201 && std::isnan(targets[2])));

  const std::filesystem::path odd = hdf5_files / "oddities.h5";
  options = only_input("marked");
  CHECK_THAT(bad_example(data::open(odd, options), 1), mentions("raw_values"));
  const std::uint64_t fingerprint = data::open(odd, options)->fingerprint();
  options.raw_values = true;
  CHECK(all_inputs(data::open(odd, options)) == Floats{1, 1, 1, -9999, -9999, -9999});
  CHECK(data::open(odd, options)->fingerprint() != fingerprint);

  options = only_input("bounded");
  options.fill_inputs = 0;
  CHECK(all_inputs(data::open(odd, options)) == Floats{0, 200, 215});
  options.input_key = "rounded";
  CHECK(all_inputs(data::open(odd, options)) == Floats{0, -10, 10, 0});
  CHECK_THAT(refusal({odd}, only_input("worded")), mentions("scale_factor is not one number"));
  CHECK_THAT(data::open(hdf5_files / "h5py.h5", only_input("half"))->notes().at(0),
             mentions("the end of half in") && mentions("was never written"));
}

TEST_CASE("an unclear or contrary order of axes is refused") {
  const std::filesystem::path series = hdf5_files / "series.nc";
  CHECK_THAT(refusal({series}, only_input("u+turned")), mentions("Store both in one order"));
  CHECK_THAT(refusal({series},
                     {.targets = data::Targets::values, .input_key = "u", .label_key = "turned"}),
             mentions("(turned) has the axis \"x\" before \"y\""));
  CHECK_THAT(refusal({series}, {.labelled = false, .input_key = "u", .windows = {.axis = 1}}),
             mentions("has its axis \"time\" at 0"));
  // The coordinates x and y are no inputs and labels.
  CHECK_THAT(refusal({series}, {.input_key = "u"}), mentions("no one array is plainly the label"));

  data::OpenOptions options{.labelled = false, .input_key = "volumes"};
  CHECK_THAT(refusal({hdf5_files / "oddities.h5"}, options), mentions("OpenOptions::layout"));
  options.layout = channels_last;
  CHECK(data::open(hdf5_files / "oddities.h5", options)->fields()[0].shape == Shape{2, 4, 4, 4});
}

TEST_CASE("the variables of a NetCDF file give windows, with a constant among their channels") {
  const data::Dataset dataset =
      data::open(hdf5_files / "series.nc", {.targets = data::Targets::values,
                                            .input_key = "u+v+depth",
                                            .windows = {.axis = 0, .history = 2, .lead = 3}});
  REQUIRE(dataset->size() == 4);
  REQUIRE(dataset->fields()[0].shape == Shape{5, 4, 4});
  REQUIRE(dataset->fields()[1].shape == Shape{2, 4, 4});
  Floats input(80);
  Floats label(32);
  dataset->will_read({0, 4});
  dataset->read({3}, std::array<void*, 2>{input.data(), label.data()});
  CHECK(Floats{input[6], input[22], input[38], input[54], input[70], label[6], label[22]} ==
        Floats{312, -312, 412, -412, 12, 712, -712});
}

TEST_CASE("a constant serves both sets, and the names of axes tell it from a series") {
  data::OpenOptions options{
      .targets = data::Targets::values, .input_key = "w+depth", .windows = {.axis = 0}};
  const data::Split split = data::open_split({hdf5_files / "series.nc"}, options);
  Floats input(32);
  Floats label(16);
  split.validation->read({1}, std::array<void*, 2>{input.data(), label.data()});
  CHECK(Floats{input[6], input[22], label[6]} == Floats{512, 12, 612});
  options.input_key = "w,y";
  CHECK_THAT(refusal({hdf5_files / "series.nc"}, options), mentions("neither the steps nor"));
}

TEST_CASE("HDF5 files beside other data are left out, unless they are the majority") {
  const Files files;
  files.put("table.csv", "a,label\n1,0\n2,1\n");
  files.put("model.h5", read_file(hdf5_files / "pictures.h5"));
  CHECK(data::format_of({files.path()}) == data::Format::csv);
  CHECK(data::open(files.path())->size() == 2);
  files.put("other.h5", read_file(hdf5_files / "pictures.h5"));
  CHECK_THAT(refusal({files.path()}), mentions("Name files of one format"));
  CHECK(data::open(files.path(), {.format = data::Format::hdf5})->size() == 24);
}

TEST_CASE("chunks that would make each example unpack the whole array are refused") {
  CHECK_THAT(refusal({hdf5_files / "oddities.h5"}, only_input("columns")),
             mentions("would unpack 343.0 MiB"));
}

TEST_CASE("nothing in an HDF5 file reaches another file or a plugin") {
  const Files files;
  const auto path = files.put("odd.h5", read_file(hdf5_files / "oddities.h5"));
  files.put("other.h5", read_file(hdf5_files / "pictures.h5"));
  const auto [key, words] = GENERATE(table<std::string, std::string>({
      {"external", "a link to another file"},
      {"folder/images", "a link to another file"},
      {"indirect", "a link to another file"},
      {"stored_outside", "stored in another file"},
      {"virtual", "a virtual data set"},
      {"plugin", "its filter 305"},
      {"loop", "it has no array \"loop\""},
      {"text", "it holds text"},
      {"complex", "complex numbers"},
  }));
  CHECK_THAT(refusal({path}, only_input(key)), mentions("odd.h5: ") && mentions(words));
}

TEST_CASE("another user of the HDF5 library keeps its settings") {
  const auto settings = [] {
    unsigned plugins = 0;
    H5E_auto2_t printer = nullptr;
    REQUIRE(H5PLget_loading_state(&plugins) >= 0);
    REQUIRE(H5Eget_auto2(H5E_DEFAULT, &printer, nullptr) >= 0);
    return std::pair(plugins, printer != nullptr);
  };
  const auto before = settings();
  CHECK(before.second);
  CHECK(example(data::open(hdf5_files / "pictures.h5"), 3) == expected(3));
  CHECK_THAT(refusal({hdf5_files / "oddities.h5"}, only_input("virtual")), mentions("virtual"));
  CHECK(settings() == before);
  CHECK(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL) == 0);
}

TEST_CASE("a damaged HDF5 file is refused, and a damaged chunk spoils only its examples") {
  const Files files;
  std::string bytes = read_file(hdf5_files / "oddities.h5");
  const auto refusal_of = [&](std::string_view contents) {
    return refusal({files.put("a.h5", contents)}, only_input("checked"));
  };
  CHECK_THAT(refusal_of(bytes.substr(0, bytes.size() - 1)), mentions("a.h5: the file is damaged"));
  CHECK_THAT(refusal_of(read_file(fixtures / "x.npy")), mentions("It looks like a .npy file"));
  CHECK_THAT(refusal_of(read_file(hdf5_files / "classic.nc")), mentions("nccopy"));
  CHECK_THAT(refusal_of(""), mentions("empty"));

  bytes[bytes.find("ZZZZZZZZ")] = 'Y';
  const data::Dataset dataset = data::open(files.put("b.h5", bytes), only_input("checked"));
  CHECK_THAT(bad_example(dataset, 0), mentions("b.h5 (checked), example 0: a chunk is damaged"));
  CHECK(example(dataset, 1).input == Floats(8, 'Z'));
  files.put("b.h5", bytes + "more");
  CHECK_THAT(refusal<Error>([&] { example(dataset, 2); }), mentions("b.h5: the file has changed"));
}

}  // namespace
}  // namespace lockstep::test
