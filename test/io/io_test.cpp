#include <algorithm>
#include <csignal>
#include <functional>
#include <numeric>
#include <random>

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <zlib.h>

#include <lockstep/core/error.hpp>
#include <lockstep/io/arrays.hpp>
#include <lockstep/io/atomic_file.hpp>
#include <lockstep/io/safetensors.hpp>

#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::io {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::mentions;
using test::read_file;
using test::TempDir;
using Reader = std::function<void(const fs::path&)>;

void npy_reader(const fs::path& path) {
  read_npy(path);
}

fs::path fixture(const std::string& name) {
  return fs::path(LOCKSTEP_IO_FIXTURES) / name;
}

/// What most fixtures hold.
Tensor counting(DType dtype) {
  std::vector<float> values(24);
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor({2, 3, 4}, values).to(dtype);
}

std::string gzipped(const std::string& bytes) {
  const TempDir dir;
  gzFile file = gzopen((dir / "packed").c_str(), "wb1");
  REQUIRE(gzwrite(file, bytes.data(), bytes.size()) == std::ssize(bytes));
  REQUIRE(gzclose(file) == Z_OK);
  return read_file(dir / "packed");
}

std::string with_length(const std::string& header, int length_bytes) {
  std::string bytes;
  for (int i = 0; i < length_bytes; ++i) bytes += static_cast<char>(header.size() >> 8 * i);
  return bytes + header;
}

std::string npy_header(const std::string& text) {
  return "\x93NUMPY\1\0"s + with_length(text, 2);
}

std::string npy_bytes_header(const std::string& shape) {
  return npy_header("{'descr': '|u1', 'fortran_order': False, 'shape': " + shape + "}");
}

/// The message of the InputError that reading must throw, which must start with the file's name.
std::string refusal_of(const Reader& read, const fs::path& path) {
  try {
    read(path);
  } catch (const InputError& error) {
    REQUIRE_THAT(error.what(), Catch::StartsWith(path.string() + ": "));
    return error.what();
  }
  FAIL("the file was accepted");
  return {};
}

std::string refusal(const Reader& read, const std::string& bytes) {
  const TempDir dir;
  return refusal_of(read, dir.write("file", bytes));
}

/// A sound file of each format.
std::vector<std::pair<Reader, std::string>> samples() {
  return {{npy_reader, read_file(fixture("big_endian_fortran.npy"))},
          {read_idx, "\0\0\x0B\2\0\0\0\2\0\0\0\1\1\2\3\4"s},
          {read_safetensors, read_file(fixture("types.safetensors"))}};
}

std::ptrdiff_t count_files(const TempDir& dir) {
  return std::distance(fs::directory_iterator(dir.path()), {});
}

/// Makes writes fail past a size, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    REQUIRE(getrlimit(RLIMIT_FSIZE, &before_) == 0);
    const rlimit limit{bytes, before_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    static_cast<void>(std::signal(SIGXFSZ, handler_));
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;

 private:
  void (*handler_)(int);
  rlimit before_{};
};

TEST_CASE("an atomic file appears only when committed") {
  const TempDir dir;
  const fs::path path = dir.write("file", "old");
  const fs::perms usual = fs::status(path).permissions();
  const bool commit = GENERATE(false, true);
  {
    AtomicFile file(path);
    file.write("ne");
    file.write("w");
    CHECK(read_file(path) == "old");
    if (commit) file.commit();
  }
  CHECK(read_file(path) == (commit ? "new" : "old"));
  CHECK(fs::status(path).permissions() == usual);
  CHECK(count_files(dir) == 1);
}

TEST_CASE("a failed write names the file and leaves things as they were") {
  const TempDir dir;
  const fs::path path = dir.write("file", "old");
  const auto overfill = [&] {
    const FileSizeLimit limit(100);
    write_atomically(path, std::string(200, 'x'));
  };
  CHECK_THROWS_WITH(overfill(), mentions(path) && mentions("too large"));
  CHECK_THROWS_WITH(write_atomically(dir / "no/file", "x"), mentions("no/file: No such file"));
  CHECK_THROWS_WITH(write_atomically(dir.path(), "x"), mentions("not a regular file"));
  CHECK(read_file(path) == "old");
  CHECK(count_files(dir) == 1);
}

TEST_CASE("a path that cannot be created is bad input") {
  const TempDir dir;
  for (const fs::path& path :
       {dir / "no/file", dir.path(), dir / std::string(300, 'x'), fs::path()}) {
    CHECK_THROWS_AS(AtomicFile(path), InputError);
    CHECK_THROWS_AS(NpyWriter(path, DType::f32, {1}), InputError);
  }
  CHECK(count_files(dir) == 0);
}

TEST_CASE("a .npy file is written in pieces, and appears only with all its rows") {
  const TempDir dir;
  for (const DType dtype : {DType::u8, DType::i32, DType::f16, DType::f32}) {
    const Tensor whole = counting(dtype);
    const fs::path path = dir / to_string(dtype);
    const std::byte* const data = whole.bytes().data();
    NpyWriter writer(path, dtype, whole.shape());
    writer.append({dtype, {1, 3, 4}, data});
    writer.append({dtype, {0, 3, 4}, nullptr});
    CHECK_THROWS_WITH(writer.commit(), mentions("1 of its 2 rows"));
    CHECK_THROWS_WITH(writer.append(whole.view()), mentions("does not fit"));
    CHECK_THROWS_WITH(writer.append({dtype, {1, 4, 3}, data}), mentions("does not fit"));
    CHECK_THROWS_WITH(writer.append({DType::i8, {1, 3, 4}, data}), mentions("does not fit"));
    writer.append({dtype, {1, 3, 4}, data + whole.bytes().size() / 2});
    CHECK_FALSE(fs::exists(path));
    writer.commit();
    CHECK(read_npy(path) == whole);
    CHECK((fs::file_size(path) - whole.bytes().size()) % 64 == 0);
  }
  CHECK_THROWS_WITH(NpyWriter(dir / "bf16", DType::bf16, {1}), mentions("no type for bf16"));
  CHECK(count_files(dir) == 4);
}

TEST_CASE("NumPy's files are read") {
  for (const std::string code :
       {"u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"}) {
    const Tensor tensor = read_npy(fixture(code + ".npy"));
    CHECK(to_string(tensor.dtype()) == code[0] + std::to_string(8 * (code[1] - '0')));
    CHECK(tensor.to(DType::f32) == counting(DType::f32));
  }
  for (const char* name : {"version2.npy", "version3.npy", "big_endian_fortran.npy", "f4.npy.gz"}) {
    CAPTURE(name);
    CHECK(read_npy(fixture(name)) == counting(DType::f32));
  }
  CHECK(read_npy(fixture("booleans.npy")) == Tensor({2, 2}, std::vector<std::uint8_t>{1, 0, 0, 1}));
  CHECK(read_npy(fixture("scalar.npy")) == Tensor({}, std::vector{2.5}));
}

TEST_CASE("a .npy header may be spelled as other writers do") {
  const TempDir dir;
  const std::string header = npy_header(R"({"shape":(2L,),"fortran_order":True,"descr":"i1"})");
  CHECK(read_npy(dir.write("file", header + "\1\2")) ==
        Tensor({2}, std::vector<std::int8_t>{1, 2}));
  CHECK(read_npy(dir.write("file", npy_bytes_header("(0, 5)"))) == Tensor(DType::u8, {0, 5}));
}

TEST_CASE(".npy files without plain numbers are refused") {
  CHECK_THAT(refusal_of(npy_reader, fixture("objects.npy")), mentions("pickled"));
  CHECK_THAT(refusal_of(npy_reader, fixture("structured.npy")), mentions("a structured array"));
  CHECK_THAT(refusal_of(npy_reader, fixture("text.npy")), mentions("holds text"));
  CHECK_THAT(refusal_of(npy_reader, fixture("complex.npy")), mentions("'<c8'"));
  CHECK_THAT(refusal(npy_reader, "\x93NUMPY\4\0"s), mentions("version 4.0"));
  CHECK_THAT(refusal(npy_reader, npy_header("{'descr': '<f4'}")), mentions("header is damaged"));
}

TEST_CASE("IDX files of every type are read") {
  const TempDir dir;
  const auto read = [&](char type, const std::string& data) {
    return read_idx(dir.write("file", "\0\0"s + type + "\2\0\0\0\1\0\0\0\1"s + data));
  };
  CHECK(read(0x08, "\xFE") == Tensor({1, 1}, std::vector<std::uint8_t>{254}));
  CHECK(read(0x09, "\xFE") == Tensor({1, 1}, std::vector<std::int8_t>{-2}));
  CHECK(read(0x0B, "\1\2") == Tensor({1, 1}, std::vector<std::int16_t>{0x0102}));
  CHECK(read(0x0C, "\1\2\3\4") == Tensor({1, 1}, std::vector{0x01020304}));
  CHECK(read(0x0D, "\x3F\xC0\0\0"s) == Tensor({1, 1}, std::vector{1.5F}));
  CHECK(read(0x0E, "\xC0\x04\0\0\0\0\0\0"s) == Tensor({1, 1}, std::vector{-2.5}));
}

TEST_CASE("Python's safetensors files are read") {
  const TensorMap tensors = read_safetensors(fixture("types.safetensors"));
  for (int type = 0; type <= static_cast<int>(DType::f64); ++type) {
    const auto dtype = static_cast<DType>(type);
    CHECK(tensors.at(std::string(to_string(dtype))) == counting(dtype));
  }
  CHECK(tensors.at("booleans") == Tensor({2}, std::vector<std::uint8_t>{1, 0}));
  CHECK(tensors.at("scalar") == Tensor({}, std::vector{2.5F}));
  CHECK(tensors.at("empty") == Tensor(DType::f32, {0, 3}));
  CHECK(tensors.size() == 15);
  CHECK_THAT(refusal_of(read_safetensors, fixture("f8.safetensors")),
             mentions("\"narrow\"") && mentions("F8_E4M3"));
}

TEST_CASE("safetensors files come back as they were written") {
  const TempDir dir;
  TensorMap tensors = read_safetensors(fixture("types.safetensors"));
  tensors["a \"quoted\"\\name\n\u00E9"] = counting(DType::u8);
  for (const TensorMap& written : {tensors, TensorMap{}}) {
    write_safetensors(dir / "file", written);
    CHECK(read_safetensors(dir / "file") == written);
  }
  CHECK_THROWS_AS(write_safetensors(dir / "file", {{"__metadata__", {}}}), InputError);
  CHECK_THROWS_AS(write_safetensors(dir / "file", {{"\xFF", {}}}), InputError);
}

TEST_CASE("a safetensors file's bytes are fixed, with wider types first after a padded header") {
  const TempDir dir;
  write_safetensors(dir / "file", {{"a", Tensor({1}, std::vector<std::uint8_t>{7})},
                                   {"b", Tensor({}, std::vector{1.0F})}});
  const std::string header = R"({"__metadata__":{"format":"pt"},)"
                             R"("a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},)"
                             R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}})";
  CHECK(header.size() % 8 == 0);
  CHECK(read_file(dir / "file") == with_length(header, 8) + "\0\0\x80\x3F\7"s);
}

TEST_CASE("a safetensors header whose length starts like gzip is read") {
  const TempDir dir;
  CHECK(read_safetensors(dir.write("file", with_length("{}" + std::string(0x8B1F - 2, ' '), 8)))
            .empty());
}

TEST_CASE("a safetensors header must describe its data exactly") {
  const auto entry = [](const char* name, const char* shape, const char* offsets) {
    return fmt::format(R"("{}":{{"dtype":"U8","shape":{},"data_offsets":{}}})", name, shape,
                       offsets);
  };
  const std::string first = entry("a", "[2]", "[0,2]") + ",";
  std::string long_shape = "[1";
  for (int axis = 0; axis < 100'000; ++axis) long_shape += ",1";
  const std::vector<std::pair<std::string, std::string>> cases{
      {entry("a", (long_shape + "]").c_str(), "[0,4]"), "more than 100,000 values"},
      {R"("a":[{},{}])", "nests too deeply"},
      {std::string(16U << 20U, ' '), "the limit is 16"},
      {first + entry("b", "[3]", "[1,4]"), "\"b\" overlaps"},
      {first + entry("b", "[1]", "[3,4]"), "\"b\" follows a gap"},
      {first + entry("a", "[2]", "[2,4]"), "\"a\" is used twice"},
      {entry("a", "[3]", "[0,4]"), "takes 3 bytes"},
      {entry("a", "[4]", "[4,0]"), "takes 4 bytes"},
      {entry("a", "[3]", "[0,3]"), "goes on after"},
      {entry("a", "[-4]", "[0,4]"), "list of sizes"},
      {entry("a", "[4.0]", "[0,4]"), "list of sizes"},
      {entry("a", "[4]", "[0]"), "a start and an end"},
      {entry("a", "[4294967296,4294967296]", "[0,0]"), "not a possible shape"},
      {entry("a", "[1000000000000000]", "[0,1000000000000000]"), "cut off"},
      {entry("\xFF", "[4]", "[0,4]"), "not valid JSON"},
      {first, "not valid JSON"},
      {R"("a":1)", "no dtype"},
      {R"("a":[])", "no dtype"},
      {R"("__metadata__":{"step":1})", "strings to strings"},
      {R"("__metadata__":"text")", "strings to strings"},
      {R"("a":)" + std::string(100'000, '['), "nests too deeply"},
  };
  for (const auto& [entries, cause] : cases) {
    CHECK_THAT(refusal(read_safetensors, with_length("{" + entries + "}", 8) + "data"),
               mentions(cause));
  }
}

TEST_CASE("a safetensors header has a limit on its tensors") {
  std::string header = R"({"__metadata__":null)";
  for (int tensor = 0; tensor < 100'000; ++tensor) {
    header += fmt::format(R"(,"{}":{{"dtype":"U8","shape":[0],"data_offsets":[0,0]}})", tensor);
  }
  CHECK_THAT(refusal(read_safetensors, with_length(header + "}", 8)), mentions("100,000 tensors"));
}

TEST_CASE("a file cut at any length is called cut off") {
  const TempDir dir;
  for (const auto& [read, plain] : samples()) {
    for (const std::string& bytes : {plain, gzipped(plain)}) {
      const fs::path path = dir.write("file", bytes);
      read(path);
      for (std::size_t length = bytes.size() - 1; length > 0; --length) {
        CAPTURE(length);
        fs::resize_file(path, length);
        REQUIRE_THAT(refusal_of(read, path), mentions("cut off"));
      }
    }
  }
}

TEST_CASE("a large gzipped file is checked up to its last byte") {
  const TempDir dir;
  // The second ends where the reader's buffer does, so that only a further read meets the checksum.
  const std::size_t header_bytes = npy_bytes_header("(1000000,)").size();
  for (const std::size_t count : {std::size_t{1'000'000}, (1U << 20U) - header_bytes}) {
    const std::string packed =
        gzipped(npy_bytes_header("(" + std::to_string(count) + ",)") + std::string(count, 'x'));
    for (const std::string& sound : {packed, packed + gzipped(""), packed + std::string(99, 0)}) {
      CHECK(read_npy(dir.write("file", sound)).bytes().size() == count);
    }
    for (std::size_t length = packed.size() - 12; length < packed.size(); ++length) {
      CHECK_THAT(refusal(npy_reader, packed.substr(0, length)), mentions("cut off"));
    }
    std::string wrong_checksum = packed;
    wrong_checksum[packed.size() - 8] ^= 1;
    CHECK_THAT(refusal(npy_reader, wrong_checksum), mentions("damaged"));
  }
}

TEST_CASE("a gzipped file too large to take on trust is read") {
  const TempDir dir;
  std::string bytes = gzipped(npy_bytes_header("(65, 1048576)"));
  const std::string row = gzipped("\1" + std::string((1U << 20U) - 1, '\2'));
  for (int i = 0; i < 64; ++i) bytes += row;
  CHECK_THAT(refusal(npy_reader, bytes), mentions("cut off"));
  const Tensor tensor = read_npy(dir.write("file", bytes + row));
  CHECK(tensor.shape() == Shape{65, 1 << 20});
  CHECK(tensor.values<std::uint8_t>().front() == 1);
  CHECK(tensor.values<std::uint8_t>().back() == 2);
}

TEST_CASE("a file with a changed byte is read, or refused by name") {
  const TempDir dir;
  std::mt19937 random(1);
  for (const auto& [read, sound] : samples()) {
    int refused = 0;
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = sound;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      try {
        read(dir.write("file", bytes));
      } catch (const InputError& error) {
        REQUIRE_THAT(error.what(), mentions(dir / "file"));
        ++refused;
      }
    }
    CHECK(refused > 50);
  }
}

TEST_CASE("what is not a whole file of the right kind is named for what it is") {
  const TempDir dir;
  REQUIRE(mkfifo((dir / "pipe").c_str(), 0600) == 0);
  for (const auto& [read, sound] : samples()) {
    CHECK_THAT(refusal_of(read, dir / "missing"), mentions("No such file"));
    CHECK_THAT(refusal_of(read, dir.path()), mentions("a folder"));
    CHECK_THAT(refusal_of(read, dir / "pipe"), mentions("a pipe"));
    CHECK_THAT(refusal(read, ""), mentions("empty"));
    CHECK_THAT(refusal(read, sound + "\n"), mentions("goes on after"));
    CHECK_THAT(refusal(read, gzipped(sound + sound)), mentions("goes on after"));
    CHECK_THAT(refusal(read, gzipped(gzipped(sound))), mentions("gzipped twice"));
    CHECK_THAT(refusal(read, "PK\3\4 and so on"), mentions("zip archive"));
    CHECK_THAT(refusal(read, "<!DOCTYPE html>"), mentions("web page"));
    CHECK_THAT(refusal(read, "version https://git-lfs.github.com/spec/v1"), mentions("Git LFS"));
    CHECK_THAT(refusal(read, "label,pixel1,pixel2\n"), mentions("this is not"));
  }
  CHECK_THAT(refusal_of(read_idx, fixture("f4.npy")), mentions("looks like a .npy file"));
  CHECK_THAT(refusal_of(npy_reader, fixture("f8.safetensors")), mentions("like a safetensors"));
}

TEST_CASE("absurd sizes are refused before they are allocated") {
  const std::string petabyte = npy_bytes_header("(1000000000000000,)");
  CHECK_THAT(refusal(npy_reader, petabyte), mentions("cut off"));
  CHECK_THAT(refusal(npy_reader, gzipped(petabyte)), mentions("cannot hold"));
  CHECK_THAT(refusal(npy_reader, npy_bytes_header("(-1,)")), mentions("not a possible shape"));
  CHECK_THAT(refusal(npy_reader, npy_bytes_header("(99999999999999999999,)")), mentions("2^63"));
  CHECK_THAT(refusal(npy_reader, "\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s), mentions("limit"));
  CHECK_THAT(refusal(read_idx, "\0\0\x08\3"s + std::string(12, '\xFF')), mentions("shape"));
  CHECK_THAT(refusal(read_idx, "\0\0\x08\x09"s + std::string(36, '\0')), mentions("9 dimensions"));
  CHECK_THAT(refusal(read_safetensors, std::string(8, '\xFF') + "{}"), mentions("limit"));
}

}  // namespace
}  // namespace lockstep::io
