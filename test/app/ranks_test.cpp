// The ways in which train_app splits its work, as users start them.
#include "app/checks.hpp"

namespace lockstep::test {
namespace {

const std::string cnn = " --model cnn --batch-size 16 --epochs 2" + files;

/// The library with one letter of a message changed, and so with another id if the linker gave any.
std::string other_build(std::string library) {
  library.at(library.find("timed out in adopt")) = 'T';
  // The note's type and owner, which its checksum follows.
  constexpr std::string_view note("\3\0\0\0GNU\0", 8);
  if (const std::size_t at = library.find(note); at != std::string::npos) {
    library.at(at + note.size()) ^= 1;
  }
  return library;
}

TEST_CASE("--exact writes one model alone, under mpirun, balanced and with --replicas") {
  const Workspace space;
  const std::string exact = cnn + " --exact --micro-batch 4 --out ";
  require_success(space.train(1, exact + "alone"));
  require_success(space.train(3, " --balance" + exact + "processes"));
  const std::string threads = train_app() + exact + "threads --replicas ";
  const ProcessResult stopped = space.shell(threads + "2 --stop-at-step 4");
  CHECK(stopped.exit_code == 75);
  CHECK(occurrences(stopped.out, "2 ranks on 1 host") == 1);
  require_success(space.shell(threads + "4"));
  for (const char* const run : {"processes", "threads"}) {
    CHECK(read_file(space / run / "model.safetensors") ==
          read_file(space / "alone/model.safetensors"));
  }
}

TEST_CASE("--replicas reports an error once, and refuses a launcher") {
  const Workspace space;
  const ProcessResult missing =
      space.shell(train_app() + " --replicas 3 --data missing.npy --labels y.npy");
  CHECK(missing.exit_code == 2);
  CHECK(occurrences(missing.err, "missing.npy") == 1);
  const ProcessResult both = space.train(2, cnn + " --replicas 2");
  CHECK(both.exit_code == 2);
  CHECK(occurrences(both.err, "either --replicas or the launcher") == 1);
}

TEST_CASE("two builds with unlike threads share the update, and stay mirrored") {
  const Workspace space;
  require_success(space.shell("cp \"$(dirname " + train_app() + ")\"/liblockstep.so.*[0-9] ."));
  for (const auto& file : std::filesystem::directory_iterator(space.path())) {
    const std::string name = file.path().filename();
    if (name.starts_with("liblockstep")) space.write(name, other_build(read_file(file)));
  }
  require_success(space.shell("cp " + train_app() + " other"));
  require_success(space.shell("cp \"$(dirname " + train_app() + ")\"/liblockstep-*.so ."));
  const std::string other = "env LD_LIBRARY_PATH=\"$PWD:$LD_LIBRARY_PATH\" ./other";
  const std::string options = cnn + " --out run --threads ";
  const ProcessResult result =
      space.shell(launcher(1) + train_app() + options + "2 : -np 2 " + other + options + "1");
  require_success(result);
  CHECK(occurrences(result.out, "each weight is updated by one of them") == 1);
  const Json hashes = Json::parse(read_file(space / "run/summary.json"))["replica_hashes"];
  CHECK((hashes.size() == 3 && hashes[0] == hashes[1] && hashes[0] == hashes[2]));
}

}  // namespace
}  // namespace lockstep::test
