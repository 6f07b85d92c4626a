// Files that change while their data set is open.
#include <chrono>
#include <fstream>
#include <functional>

#include "data/files/fixture.hpp"
#include "data/files/open_files.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t too_large_to_hash = std::uintmax_t{300} << 20U;

void overwrite_byte(const fs::path& path, std::streamoff offset) {
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(offset).put('7');
}

void touch(const fs::path& path) {
  fs::last_write_time(path, fs::last_write_time(path) + std::chrono::seconds(5));
}

/// As chmod and a backup by hard links do.
void change_attributes(const Files& files, const fs::path& path) {
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_hard_link(path, files / ".backup");
}

/// The message of an error that cannot be skipped as a bad example.
std::string fatal_error(const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& error) {
    return std::string("only an InputError: ") + error.what();
  } catch (const Error& error) {
    return std::string("fatal: ") + error.what();
  }
  return "nothing was thrown";
}

struct Sample {
  fs::path data;
  /// Holds the first example, part of which is at `offset`.
  fs::path file;
  std::streamoff offset;
};

Sample write_sample(const Files& files, const std::string& format) {
  if (format == "images") {
    files.copy("images/bee/04.png", "photos/bee/0.png");
    return {files / "photos", files.copy("images/ant/00.png", "photos/ant/0.png"), 60};
  }
  const fs::path path = format == "csv"
                            ? files.put("a.csv", "x,label\n0.5,a\n2.5,b\n1.25,a\n4.5,b\n")
                            : files.put("a.tfrecord", records(0, 3));
  return {path, path, format == "csv" ? 8 : 20};
}

TEST_CASE("a file that is overwritten, replaced, cut or removed stops the reading") {
  const Files files;
  const std::string format = GENERATE("csv", "tfrecord", "images");
  const std::string change = GENERATE("overwrite", "set the time back", "replace", "cut", "remove");
  CAPTURE(format, change);
  const Sample sample = write_sample(files, format);
  const data::Dataset dataset = data::open(sample.data);
  example(dataset, 0);

  const auto time = fs::last_write_time(sample.file);
  if (change == "cut") {
    fs::resize_file(sample.file, fs::file_size(sample.file) - 1);
  } else if (change == "remove") {
    fs::remove(sample.file);
  } else if (change == "replace") {
    overwrite_byte(files.put("new", read_file(sample.file)), sample.offset);
    fs::rename(files / "new", sample.file);
  } else {
    overwrite_byte(sample.file, sample.offset);
    if (change != "overwrite") fs::last_write_time(sample.file, time);
  }
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK_THAT(fatal_error([&] { example(dataset, 0); }),
               mentions("fatal: " + sample.file.string()));
  }
}

TEST_CASE("a file that keeps its bytes is read on") {
  const Files files;
  const Sample sample = write_sample(files, GENERATE("csv", "tfrecord", "images"));
  const data::Dataset dataset = data::open(sample.data);
  const Example before = example(dataset, 0);
  touch(sample.file);
  CHECK(example(dataset, 0) == before);
  change_attributes(files, sample.file);
  CHECK(example(dataset, 0) == before);
  fs::rename(files.put("new", read_file(sample.file)), sample.file);
  CHECK(example(dataset, 0) == before);
}

TEST_CASE("a file that is too large to hash goes by its time") {
  const Files files;
  const fs::path path = files.put("tokens.bin", "abcd");
  fs::resize_file(path, too_large_to_hash);
  const data::OpenFiles open({data::examine_file(path, {})});
  std::array<std::byte, 1> byte{};
  change_attributes(files, path);
  open.read(0, 1, byte);
  CHECK(byte[0] == std::byte{'b'});

  overwrite_byte(path, 1 << 20);
  CHECK_THAT(fatal_error([&] { open.read(0, 1, byte); }),
             mentions("fatal: " + path.string()) && mentions("written to"));
}

TEST_CASE("images that are too large to hash go by their times") {
  const Files files;
  const Sample sample = write_sample(files, "images");
  fs::resize_file(files.put("photos/bee/1.png", ""), too_large_to_hash);
  fs::last_write_time(sample.file, fs::last_write_time(sample.file) - std::chrono::hours(1));
  const data::Dataset dataset = data::open(sample.data);
  change_attributes(files, sample.file);
  CHECK(example(dataset, 0) == expected(0));

  overwrite_byte(sample.file, sample.offset);
  CHECK_THAT(fatal_error([&] { example(dataset, 0); }), mentions("fatal: " + sample.file.string()));
}

}  // namespace
}  // namespace lockstep::test
