// Finding files, alone and with other ranks, which are threads.
#include <atomic>
#include <functional>
#include <numeric>
#include <thread>

#include <sys/inotify.h>
#include <sys/resource.h>
#include <unistd.h>

#include "data/distributed.hpp"
#include "data/files/fixture.hpp"
#include "data/files/hosts.hpp"
#include "data/files/manifest.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using data::Dataset;
using data::Heartbeat;
using data::open;
using data::OpenOptions;
using data::Part;
using data::Peers;
using data::ShardBy;

std::vector<data::DataFile> files_of(const data::Paths& paths, const OpenOptions& options) {
  return data::to_file_set(data::build_manifest(paths, options)).files;
}

struct Opened {
  std::vector<Dataset> by_rank;
  std::string error;
};

/// Each host has its own folder, in which it opens `name`.
Opened open_on(const Names& hosts, const Files& files, const std::string& name,
               const OpenOptions& options = {}) {
  Opened opened{std::vector<Dataset>(hosts.size())};
  opened.error = run_ranks(hosts, [&](const Peers& peers) {
    const fs::path folder = files / hosts[peers.rank];
    OpenOptions mine = options;
    mine.peers = peers;
    mine.cache = folder / ".cache";
    if (!mine.labels.empty()) mine.labels = folder / mine.labels;
    opened.by_rank[peers.rank] = open(folder / name, mine);
  });
  return opened;
}

Names found_files(const Files& files, const Names& names, const OpenOptions& options = {}) {
  data::Paths paths;
  for (const std::string& name : names) paths.push_back(files / name);
  Names relative;
  for (const data::DataFile& file : files_of(paths, options)) {
    relative.push_back(fs::path(file.name).lexically_relative(files.path()));
  }
  return relative;
}

std::int64_t count_files(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

TEST_CASE("paths, folders, patterns and ranges give files in one order") {
  const Files files;
  for (const char* name :
       {"a/10.csv", "a/09.csv", "a/08.csv", "a/z/1.csv", "a/README", "a/_SUCCESS", "a/.08.csv.crc",
        "a/09.csv~", "b/part-1", "b/part-0", "b/_SUCCESS", "c[1].csv"}) {
    files.put(name, "x");
  }
  CHECK(found_files(files, {"a"}) == Names{"a/08.csv", "a/09.csv", "a/10.csv", "a/z/1.csv"});
  CHECK(found_files(files, {"a/0*", "c[1].csv", "a/z/"}) ==
        Names{"a/08.csv", "a/09.csv", "c[1].csv", "a/z/1.csv"});
  CHECK(found_files(files, {"a/{09..10}.csv"}) == Names{"a/09.csv", "a/10.csv"});
  CHECK(found_files(files, {"a/{10,08}.csv"}) == Names{"a/08.csv", "a/10.csv"});
  for (const Names& spark : {Names{"b"}, {"b/*"}, {"b/_SUCCESS", "b/part-0", "b/part-1"}}) {
    CHECK(found_files(files, spark, {.format = data::Format::csv}) ==
          Names{"b/part-0", "b/part-1"});
  }

  CHECK_THAT(refusal({files / "b"}),
             mentions("part-0: its name does not tell") && mentions("`OpenOptions::format"));
  CHECK_THAT(refusal({files / "a/{09..11}.csv"}), mentions("11.csv: cannot read it"));
  CHECK_THAT(refusal({files / "a/{0..4000000000}.csv"}), mentions("more than 1,000,000 files"));
  CHECK_THAT(refusal({files / "a/2*"}), mentions("a/2* matches no file"));
  CHECK_THAT(refusal({files / "a", files / "a/./10.csv"}), mentions("10.csv is given twice"));
  CHECK_THAT(refusal({"hdfs://localhost/train-*.tar"}), mentions("URL") && mentions("mount"));
  CHECK_THAT(refusal(data::Paths{}), mentions("no data"));
  files.put("a/x.tar", "");
  CHECK_THAT(refusal({files / "a"}),
             mentions("format csv, but") && mentions("`OpenOptions::format"));
  for (const char* name : {"d/mnist-train.tfrecord-0", "d/mnist-test.tfrecord-0"}) {
    files.put(name, "");
  }
  CHECK_THAT(refusal({files / "d"}), mentions("both a training and a test set"));
  CHECK(found_files(files, {"d/*"}).size() == 2);
}

TEST_CASE("ranks and jobs may race to unpack") {
  const Files files;
  for (const std::string host : {"a/", "b/"}) {
    for (const char* name : {"png-0.tar.gz", "png-1.tar.gz"}) files.copy(name, host + name);
  }
  std::array<Dataset, 4> alone;
  std::vector<std::jthread> jobs;
  for (Dataset& dataset : alone) {
    jobs.emplace_back([&] { dataset = open(files / "a", {.cache = files / "a/.cache"}); });
  }
  const Opened opened = open_on({"a", "a", "b", "b", "b"}, files, "");
  jobs.clear();
  REQUIRE(opened.error.empty());
  for (const Dataset& dataset : opened.by_rank) CHECK(example(dataset, 11) == expected(11));
  for (const Dataset& dataset : alone) CHECK(example(dataset, 11) == expected(11));
  CHECK(copies_in(files / "a/.cache").size() == 2);
}

TEST_CASE("any number of ranks builds the same index") {
  const Files files;
  files.put("a/0.tfrecord", records(0, 3000));
  files.put("a/1.tfrecord", "");
  files.put("a/2.tfrecord", record({3000}, 7));
  const Opened opened = open_on(Names(GENERATE(1, 2, 3, 5), "a"), files, "");
  for (const Dataset& dataset : opened.by_rank) {
    CHECK(dataset->parts() == std::vector<Part>{{3000}, {0}, {1}});
    CHECK(dataset->fields()[1].classes == 8);
    CHECK(dataset->fingerprint() == open(files / "a")->fingerprint());
    for (const int id : {0, 1234, 3000}) CHECK(example(dataset, id).input[0] == id);
  }
  files.put("a/2.tfrecord", records(0, 2).substr(1));
  CHECK_THAT(open_on({"a", "a", "a"}, files, "").error,
             mentions("2.tfrecord: this is not a TFRecord"));
}

TEST_CASE("each task runs once, and long work keeps meeting the other ranks") {
  std::array<std::atomic<int>, 5> runs{};
  std::array<Names, 3> results;
  const std::string large(12 << 20, 'x');
  run_ranks({"a", "a", "a"}, [&](const Peers& peers) {
    int rounds = 0;
    Peers counted = peers;
    counted.all_gather = [&](std::string_view bytes) { return ++rounds, peers.all_gather(bytes); };
    results[peers.rank] = data::share_tasks(counted, std::array{2, 0, 2, 0, 0},
                                            [&](std::size_t task, const Heartbeat& heartbeat) {
                                              ++runs[task];
                                              while (task == 0 && rounds < 2) heartbeat();
                                              return task == 3 ? large : std::to_string(task);
                                            });
  });
  for (const auto& count : runs) CHECK(count == 1);
  for (const Names& result : results) CHECK((result == Names{"0", "1", "2", large, "4"}));

  const std::string error = run_ranks({"a", "a"}, [](const Peers& peers) {
    data::on_each_rank(peers, [&](const Heartbeat& heartbeat) -> std::string {
      while (peers.rank == 0) heartbeat();
      throw InputError("rank 1 is stopping");
    });
  });
  CHECK(error == "rank 1 is stopping");
}

TEST_CASE("one rank works for those of its host that have its view") {
  const Names hosts{"a", "b", "a", "b", "a", "c", "c"};
  const Names views{"x", "x", "x", "x", "y", "x", "x"};
  // The result of host c is that of host a, and takes several rounds.
  const std::string large(34 << 20, 'x');
  const auto result_of = [&](int rank) { return rank == 0 || rank == 5 ? large : hosts[rank]; };
  std::array<int, 7> runs{};
  std::array<bool, 7> right{};
  run_ranks(hosts, [&](const Peers& peers) {
    const std::string result = data::once_per_host(peers, views[peers.rank], [&](const Heartbeat&) {
      ++runs[peers.rank];
      return result_of(peers.rank);
    });
    right[peers.rank] = result == result_of(std::array{0, 1, 0, 1, 4, 5, 5}[peers.rank]);
  });
  CHECK(runs == std::array{1, 1, 0, 0, 1, 1, 0});
  CHECK(std::ranges::count(right, true) == 7);
}

/// How often a folder and the files in it are opened while `work` runs.
int opens_in(const fs::path& folder, const std::function<void()>& work) {
  const io::Descriptor watch(inotify_init1(IN_NONBLOCK));
  // The kernel merges equal events that follow each other, so the closings must come between.
  REQUIRE(inotify_add_watch(watch.get(), folder.c_str(), IN_OPEN | IN_CLOSE) >= 0);
  work();
  int opens = 0;
  alignas(inotify_event) std::array<char, 4096> events{};
  for (ssize_t bytes = 0; (bytes = read(watch.get(), events.data(), events.size())) > 0;) {
    for (ssize_t at = 0; at < bytes;) {
      const auto* event = reinterpret_cast<const inotify_event*>(&events[at]);
      opens += (event->mask & IN_OPEN) != 0 ? 1 : 0;
      at += static_cast<ssize_t>(sizeof *event + event->len);
    }
  }
  return opens;
}

TEST_CASE("the ranks of a host list and hash its files once, unless their paths differ") {
  const Files files;
  for (int i = 0; i < 5; ++i) {
    for (const std::string folder : {"d/", "e/"}) {
      files.put(folder + std::to_string(i) + ".tfrecord", records(i, folder == "d/" ? 1 : 2));
    }
  }
  const std::uint64_t fingerprint =
      data::to_file_set(data::build_manifest({files / "d"}, {})).fingerprint();
  const auto opens_by = [&](const Names& hosts) {
    std::atomic<int> right = 0;
    const int opens = opens_in(files / "d", [&] {
      run_ranks(hosts, [&](const Peers& peers) {
        const data::FileSet set =
            data::to_file_set(data::build_manifest({files / "d"}, {.peers = peers}));
        const data::DataFile& last = set.files.back();
        if (set.fingerprint() == fingerprint && last.snapshot.stamp == io::stamp_of(last.path))
          ++right;
      });
    });
    CHECK(right == std::ssize(hosts));
    return opens;
  };
  const int alone = opens_by({"a"});
  CHECK(alone > 5);
  CHECK(opens_by(Names(6, "a")) == alone);

  CHECK_THAT(run_ranks({"a", "a"},
                       [&](const Peers& peers) {
                         open(files / (peers.rank == 0 ? "d" : "e"), {.peers = peers});
                       }),
             mentions("on rank 1 (a) differs"));
}

TEST_CASE("a missing or different copy is named with its host") {
  const Files files;
  const Names hosts{"a", "a", "b"};
  const std::string many = records(0, 5000);
  files.put("a/d/0.tfrecord", many);
  files.put("a/d/1.tfrecord", records(0, 2));
  CHECK_THAT(open_on(hosts, files, "d").error,
             mentions("missing on rank 2 (b)") && mentions("b/d"));
  files.put("b/d/0.tfrecord", many);
  CHECK_THAT(open_on(hosts, files, "d").error, mentions("1.tfrecord is missing on rank 2 (b)"));
  files.put("b/d/1.tfrecord", records(0, 1));
  CHECK_THAT(open_on(hosts, files, "d").error,
             mentions("1.tfrecord on rank 2 (b) differs") && mentions("bytes"));
  files.put("b/d/1.tfrecord", records(0, 2));
  CHECK(open_on(hosts, files, "d").error.empty());
  // This lies between the sampled blocks.
  files.put("b/d/0.tfrecord", records(0, 700) + records(0, 1) + records(701, 4299));
  CHECK_THAT(open_on(hosts, files, "d").error,
             mentions("0.tfrecord on rank 2 (b) differs") && mentions("same size"));

  for (const std::string host : {"a/", "b/"}) {
    files.copy("x.npy", host + "x.npy");
    for (const char* name : {"i/ant/0.png", "i/bee/0.png"}) {
      files.copy("images/ant/00.png", host + name);
    }
  }
  fs::rename(files / "b/i/bee", files / "b/i/wasp");
  CHECK_THAT(open_on(hosts, files, "i").error, mentions("bee/0.png is missing on rank 2 (b)"));
  std::string labels = read_file(files.copy("y.npy", "a/y.npy"));
  CHECK_THAT(open_on(hosts, files, "x.npy", {"y.npy"}).error,
             mentions("on b: ") && mentions("y.npy"));
  labels[labels.size() - 8] = 1;
  files.put("b/y.npy", labels);
  CHECK_THAT(open_on(hosts, files, "x.npy", {"y.npy"}).error,
             mentions("labels differ") && mentions("rank 2 (b)"));
}

TEST_CASE("sharding by host takes the union of the hosts' files") {
  const Files files;
  const Names hosts{"none", "a", "b", "a"};
  const OpenOptions by_host{.shard_by = ShardBy::host};
  files.put("a/0.tfrecord", records(0, 1));
  files.put("a/1.tfrecord", records(1, 2));
  files.put("b/1.tfrecord", records(1, 2));
  files.put("b/2.tfrecord", records(3, 2) + record({5}, 9));
  const Opened opened = open_on(hosts, files, "*.tfrecord", by_host);
  REQUIRE(opened.error.empty());
  files.put("all/0.tfrecord", records(0, 1));
  for (const char* name : {"1.tfrecord", "2.tfrecord"}) fs::copy(files / "b" / name, files / "all");
  for (const Dataset& dataset : opened.by_rank) {
    CHECK(dataset->parts() == std::vector<Part>{{1, {1, 3}}, {2, {1, 2, 3}}, {3, {2}}});
    CHECK(dataset->fields()[1].classes == 10);
    CHECK(dataset->fingerprint() == open(files / "all")->fingerprint());
  }
  CHECK(example(opened.by_rank[2], 5) == Example{{5}, 9});
  CHECK_THROWS_WITH(example(opened.by_rank[1], 5), mentions("on another host"));

  files.put("b/0.tfrecord", records(6, 1));
  CHECK(open_on(hosts, files, "*.tfrecord", by_host).by_rank[0]->size() == 7);
  CHECK_THAT(open_on(hosts, files, "*.tar", by_host).error, mentions("matches no file"));
}

TEST_CASE("hosts' images and arrays join as well") {
  const Files files;
  const Names hosts{"a", "b", "none"};
  files.copy("images/cow/08.png", "a/i/cow/0.png");
  files.copy("images/ant/00.png", "b/i/ant/0.png");
  const Opened images = open_on(hosts, files, "i", {.shard_by = ShardBy::host});
  REQUIRE(images.error.empty());
  for (const Dataset& dataset : images.by_rank) {
    CHECK(dataset->encoding().classes == Names{"ant", "cow"});
    CHECK(dataset->parts() == std::vector<Part>{{1, {1}}, {1, {0}}});
  }
  CHECK(example(images.by_rank[0], 1) == Example{expected(8).input, 1});

  files.copy("keras.npz", "a/1.npz");
  files.copy("compressed.npz", "b/0.npz");
  const Opened arrays = open_on(hosts, files, "*.npz", {.shard_by = ShardBy::host});
  REQUIRE(arrays.error.empty());
  CHECK(arrays.by_rank[2]->parts() == std::vector<Part>{{12, {1}}, {12, {0}}});
  CHECK(arrays.by_rank[2]->fields() == arrays.by_rank[0]->fields());
  CHECK(example(arrays.by_rank[0], 12 + 5) == expected(5));
}

TEST_CASE("the fingerprint follows the contents, and not their place") {
  const Files files;
  const auto [name, changed] =
      GENERATE(table<std::string, std::string>({{"raw.tfrecord", "png-0.tfrecord"},
                                                {"png-0.tar.gz", "png-1.tar.gz"},
                                                {"keras.npz", "compressed.npz"}}));
  const auto fingerprint = [&](const fs::path& path) {
    return open(path, files.cached({.first_label = 0}))->fingerprint();
  };
  CHECK(fingerprint(files.copy(name, "moved-" + name)) == fingerprint(fixtures / name));
  CHECK(fingerprint(files.copy(changed, name)) != fingerprint(fixtures / name));

  fs::copy(fixtures / "images", files / "moved", fs::copy_options::recursive);
  CHECK(fingerprint(files / "moved") == fingerprint(fixtures / "images"));
  fs::rename(files / "moved/ant/03.png", files / "moved/bee/03.png");
  CHECK(fingerprint(files / "moved") != fingerprint(fixtures / "images"));
}

/// Lowers the process's limit on open files for as long as it lives.
class FileLimit {
 public:
  explicit FileLimit(std::int64_t most) {
    REQUIRE(getrlimit(RLIMIT_NOFILE, &before_) == 0);
    const rlimit lower{static_cast<rlim_t>(most), before_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &lower) == 0);
  }
  FileLimit(const FileLimit&) = delete;
  FileLimit& operator=(const FileLimit&) = delete;
  ~FileLimit() { static_cast<void>(setrlimit(RLIMIT_NOFILE, &before_)); }

 private:
  rlimit before_{};
};

TEST_CASE("shards stay open if the limit allows, and are closed with their data set") {
  const Files files;
  constexpr int shards = 300;
  for (int i = 0; i < shards; ++i) files.put(std::to_string(1000 + i) + ".tfrecord", records(i, 1));
  const FileLimit limit(1024);
  const std::int64_t before = count_files("/proc/self/fd");
  Dataset dataset = open(files.path());
  const auto read_all = [&] {
    for (int id = 0; id < shards; ++id) REQUIRE(example(dataset, id).input[0] == id);
  };
  read_all();
  CHECK(count_files("/proc/self/fd") == before + shards);
  CHECK(opens_in(files.path(), read_all) == 0);
  dataset.reset();
  CHECK(count_files("/proc/self/fd") == before);
}

TEST_CASE("threads read more shards than the limit lets stay open") {
  const Files files;
  constexpr int shards = 300;
  for (int i = 0; i < shards; ++i) {
    files.put(std::to_string(1000 + i) + ".tfrecord", records(2 * i, 2));
  }
  const std::int64_t before = count_files("/proc/self/fd");
  const FileLimit limit(before + 64);
  const Dataset dataset = open(files.path());
  const Dataset other = open(files.path());
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    for (const int stride : {1, 7, 11, 13}) {
      threads.emplace_back([&, stride] {
        for (int i = 0; i < 2 * shards; ++i) {
          const int id = i * stride % (2 * shards);
          other->will_read({id, id + 1});
          right += example(dataset, id) == Example{{static_cast<float>(id)}, id % 3} ? 1 : 0;
        }
      });
    }
  }
  CHECK(right == 4 * 2 * shards);
  CHECK(count_files("/proc/self/fd") <= before + 48);

  fs::resize_file(files / "1000.tfrecord", 1);
  CHECK_THROWS_WITH(example(dataset, 0), mentions("1000.tfrecord: the file has"));
}

}  // namespace
}  // namespace lockstep::test
