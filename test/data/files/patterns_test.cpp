#include <algorithm>

#include "data/files/fixture.hpp"
#include "data/sampling/overlap.hpp"

namespace lockstep::test {
namespace {

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST_CASE("a folder or file that exists is no pattern, whatever its name") {
  const Files files;
  const std::string folder =
      GENERATE("exp[1]", "exp{1..2}", "exp{a,b}", "e*p", "exp[1]/run[2]", R"(exp\[1])");
  CAPTURE(folder);
  for (const std::string decoy : {"exp1", "expa", "exp1/run2"}) {
    files.put(decoy + "/p0.tfrecord", records(50, 3));
  }
  files.put(folder + "/p0.tfrecord", records(0, 3));
  files.put(folder + "/p1.tfrecord", records(3, 3));
  for (const char* rest : {"", "/p*", "/p{0..1}.tfrecord", "/p{0,1}.*", "/p[01].tfrecord"}) {
    CAPTURE(rest);
    const data::Dataset dataset = data::open(files / (folder + rest));
    REQUIRE(dataset->size() == 6);
    CHECK(example(dataset, 0).input == std::vector{0.0F});
  }
  CHECK(data::open(files.put("q{0..1}[a].tfrecord", records(0, 4)))->size() == 4);
}

TEST_CASE("braces that stand for too many paths are refused before they are expanded") {
  const Files files;
  for (const std::string& pattern :
       {repeated("{a,b}", 40), repeated("{a,{b,c}}", 13), repeated("{a,b}", 10) + "{0..999}",
        repeated("{a,b}", 40) + "{", "x/" + repeated("{,}", 30) + "/y"}) {
    CAPTURE(pattern);
    CHECK_THAT(refusal({files / pattern}), mentions("more than 1,000,000 files"));
    CHECK(data::format_of({files / pattern}) == data::Format::by_extension);
  }
  CHECK_THAT(refusal({files / "a{1..600000}", files / "b{1..600000}"}),
             mentions("more than 1,000,000 files"));
  CHECK_THAT(refusal({files / repeated("{0..0}", 20'000)}), mentions("more than 64 braces"));
}

TEST_CASE("paths can be expanded to every file that they stand for") {
  const Files files;
  for (const char* name : {"in/a.csv", "in/sub/b.npy", "p0.csv", "p1.csv", "q.csv", "r.csv"}) {
    files.put(name, "x");
  }
  data::Paths found =
      data::files_of({files / "in", files / "gone.csv", files / "p{0..2}.csv", files / "q*"});
  std::ranges::sort(found);
  CHECK(found == data::Paths{files / "in/a.csv", files / "in/sub/b.npy", files / "p0.csv",
                             files / "p1.csv", files / "q.csv"});
  CHECK(data::files_of({"hdfs://localhost/a.csv"}).empty());
}

}  // namespace
}  // namespace lockstep::test
