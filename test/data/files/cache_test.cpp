// The copies of gzipped files, and the temporary files behind them.
#include <barrier>
#include <chrono>
#include <csignal>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <zlib.h>

#include <lockstep/io/atomic_file.hpp>

#include "data/files/fixture.hpp"
#include "data/files/hosts.hpp"
#include "io/descriptor.hpp"
#include "io/random_file.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

/// One member, without compression unless asked, so that its size depends only on the text's.
std::string gzipped(std::string text, int level = Z_NO_COMPRESSION) {
  z_stream stream{};
  REQUIRE(deflateInit2(&stream, level, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) == Z_OK);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = static_cast<uInt>(text.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END);
  packed.resize(stream.total_out);
  REQUIRE(deflateEnd(&stream) == Z_OK);
  return packed;
}

void make_older(const fs::path& path, std::chrono::seconds age) {
  const timespec then{std::time(nullptr) - age.count(), 0};
  REQUIRE(::utimensat(AT_FDCWD, path.c_str(), std::array{then, then}.data(), 0) == 0);
}

void make_cache_older(const Files& files, int days) {
  for (const auto& entry : fs::recursive_directory_iterator(files / ".cache")) {
    make_older(entry, std::chrono::days(days));
  }
}

bool is_private(const fs::path& path) {
  return (fs::status(path).permissions() & (fs::perms::group_all | fs::perms::others_all)) ==
         fs::perms::none;
}

TEST_CASE("a gzipped file is unpacked once, though it is touched or moved") {
  const Files files;
  const fs::path path = files.copy("png-0.tar.gz", "a.tgz");
  data::open(path, files.cached());
  const auto first = copies_in(files / ".cache");
  REQUIRE(first.size() == 1);
  const auto written = io::stamp_of(*first.begin());

  make_older(path, std::chrono::hours(1));
  data::open(path, files.cached());
  fs::rename(path, files / "b.tgz");
  CHECK(example(data::open(files / "b.tgz", files.cached()), 0) == expected(0));
  CHECK(copies_in(files / ".cache") == first);
  CHECK(io::stamp_of(*first.begin()) == written);
}

TEST_CASE("a change is noticed where the size, the time and the last checksum stay") {
  const Files files;
  const auto first_of_middle = [&](int value) {
    const fs::path path =
        files.put("a.tfrecord.gz", gzipped(records(0, 500)) + gzipped(records(value, 1)) +
                                       gzipped(records(0, 4000)));
    fs::last_write_time(path, fs::file_time_type());
    return example(data::open(path, files.cached()), 500).input.at(0);
  };
  CHECK(first_of_middle(1) == 1);
  CHECK(first_of_middle(2) == 2);
  CHECK(copies_in(files / ".cache").size() == 1);
}

TEST_CASE("copies are removed when they are outdated or long unused, but not from under a job") {
  const Files files;
  const auto open = [&](const std::string& name, int first) {
    return data::open(files.put(name + ".tfrecord.gz", gzipped(records(first, 3))), files.cached());
  };
  const auto copies = [&] { return copies_in(files / ".cache").size(); };
  data::Dataset running = open("a", 1);
  open("a", 2);
  open("b", 3);
  CHECK(copies() == 3);
  make_cache_older(files, 29);
  open("c", 4);
  CHECK(copies() == 4);

  running = open("a", 1);
  make_cache_older(files, 31);
  open("c", 4);
  CHECK(copies() == 2);
  CHECK(example(running, 0).input == std::vector{1.0F});
  running.reset();
  make_cache_older(files, 31);
  open("c", 4);
  CHECK(copies() == 1);
}

TEST_CASE("no one else can read a copy, or a private file that was replaced") {
  const Files files;
  const fs::path path = files.copy("png-0.tar.gz", "a.tgz");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  data::open(path, files.cached());
  for (const auto& entry : fs::recursive_directory_iterator(files / ".cache")) {
    CAPTURE(entry.path());
    CHECK(is_private(entry));
  }
  io::write_atomically(path, "new");
  CHECK(is_private(path));
}

TEST_CASE("nothing is kept of a file that cannot be unpacked") {
  const Files files;
  // What follows the long line would be refused too, if it were ever unpacked.
  std::string line = gzipped("x,label\n");
  const std::string mebibyte = gzipped(std::string(1U << 20U, '1'), Z_BEST_SPEED);
  for (int i = 0; i < 20; ++i) line += mebibyte;
  CHECK_THAT(refusal({files.put("a.csv.gz", line + mebibyte.substr(0, 99))}, files.cached()),
             mentions("a.csv.gz: a row may have at most 16.0 MiB"));

  const std::string packed = read_file(fixtures / "npy.tar.gz");
  const fs::path cut = files.put("cut.tgz", packed.substr(0, packed.size() - 4));
  CHECK_THAT(refusal({cut}, files.cached()), mentions("cut.tgz: the gzipped data is cut off"));
  CHECK(copies_in(files / ".cache").empty());
  CHECK_THAT(refusal({cut}, {.cache = cut / "cache"}),
             mentions("cut.tgz: cannot write to the cache") && mentions("LOCKSTEP_CACHE"));
}

TEST_CASE("a table in another encoding is read from a copy in UTF-8") {
  const Files files;
  const std::string text = "x,label\n0.5,caf\xE9\n2.5,\x80\n1.5,caf\xE9\n4.25,\x80\n";
  const fs::path path = files.put("a.csv", GENERATE(false, true) ? gzipped(text) : text);
  const auto classes = [&](const std::string& encoding) {
    return data::open(path, files.cached({.text_encoding = encoding}))->encoding().classes;
  };
  CHECK(classes("cp1252") == std::vector<std::string>{"café", "€"});
  CHECK(classes("cp1251") == std::vector<std::string>{"cafй", "Ђ"});
}

TEST_CASE("a writer that is killed leaves no file") {
  const Files files;
  const io::Descriptor nameless(
      ::open(files.path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600));
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    io::AtomicFile file(files / "answers.csv");
    file.write("half");
    ::_exit(std::raise(SIGKILL));
  }
  REQUIRE(::waitpid(child, nullptr, 0) == child);
  // Other file systems leave it to the next writer, as below.
  CHECK(fs::is_empty(files.path()) == static_cast<bool>(nameless));
}

TEST_CASE("a writer removes the temporary files that killed ones left") {
  const Files files;
  const fs::path abandoned = files.put(".partial-00000000000000aa", "half");
  const fs::path locked = files.put(".partial-00000000000000bb", "half");
  const fs::path recent = files.put(".partial-00000000000000cc", "half");
  const fs::path foreign = files.put(".partial-notes", "mine");
  for (const fs::path& path : {abandoned, locked, foreign}) make_older(path, std::chrono::hours(2));
  const io::Descriptor writer(::open(locked.c_str(), O_WRONLY | O_CLOEXEC));
  REQUIRE(::flock(writer.get(), LOCK_EX) == 0);

  io::write_atomically(files / "answers.csv", "whole");
  CHECK_FALSE(fs::exists(abandoned));
  for (const fs::path& path : {locked, recent, foreign}) CHECK(fs::exists(path));
}

TEST_CASE("of writers that finish together and may not replace, one file stays") {
  const Files files;
  for (int round = 0; round < 100; ++round) {
    const fs::path path = files / std::to_string(round);
    std::array<std::string, 4> seen;
    std::barrier written(std::ssize(seen));
    std::vector<std::jthread> writers;
    for (std::size_t writer = 0; writer < seen.size(); ++writer) {
      writers.emplace_back([&, writer] {
        io::AtomicFile file(path, {.replaces = false});
        file.write(std::to_string(writer));
        written.arrive_and_wait();
        file.commit();
        seen[writer] = read_file(path);
      });
    }
    writers.clear();
    REQUIRE(std::ranges::count(seen, read_file(path)) == std::ssize(seen));
  }
}

}  // namespace
}  // namespace lockstep::test
