// train_app on the fixtures, under mpirun.
#include <lockstep/io/safetensors.hpp>

#include "data/files/fixture.hpp"
#include "support/process.hpp"

namespace lockstep::test {
namespace {

/// Trains on two ranks, into the folder `out`.
ProcessResult train(const Files& files, const std::string& out, const Command& data) {
  Command command{"env", "LOCKSTEP_CACHE=" + (files / ".cache").string(), TRAIN_APP};
  command.insert(command.end(), {"--model", "mlp", "--epochs", "2", "--batch-size", "5"});
  command.insert(command.end(), {"--out", files / out, "--data"});
  command.insert(command.end(), data.begin(), data.end());
  return run_process(mpirun(2, command));
}

TEST_CASE("the same examples in every format train to the same weights") {
  const Files files;
  const auto weights = [&](const std::string& out, const Command& data) {
    const ProcessResult result = train(files, out, data);
    INFO(result.out << result.err);
    REQUIRE(result.exit_code == 0);
    return read_file(files / out / "model.safetensors");
  };
  const std::string reference =
      weights("npy", {fixtures / "x.npy", "--labels", fixtures / "y.npy"});
  int run = 0;
  for (const Command& data : std::vector<Command>{
           {fixtures / "keras.npz"},
           {fixtures.parent_path() / "hdf5/pictures.h5"},
           {fixtures / "png-*.tfrecord"},
           {fixtures / "floats.tfrecord.gz"},
           {fixtures / "png-{0..1}.tar.gz"},
           {fixtures / "images"},
           {fixtures / "table.csv.gz", "--scale", "none"},
       }) {
    CAPTURE(data[0]);
    CHECK((weights(std::to_string(++run), data) == reference));
  }
}

TEST_CASE("a run keeps its windows over a NetCDF file, on any number of ranks") {
  const Files files;
  const std::string series = fixtures.parent_path() / "hdf5/series.nc";
  const auto run = [&](int ranks, Command command) {
    command.insert(command.begin(), TRAIN_APP);
    const ProcessResult result = run_process(mpirun(ranks, command));
    INFO(result.out << result.err);
    REQUIRE(result.exit_code == 0);
  };
  for (const int ranks : {1, 3}) {
    run(ranks,
        {"--model=mlp", "--data", series, "--input-key=u+sea", "--time-axis=0", "--history=2",
         "--fill-inputs=-1", "--mask-nan", "--loss=mse", "--scale=standard", "--epochs=2",
         "--val-split=0.375", "--exact", "--out", files / std::to_string(ranks)});
  }
  CHECK((read_file(files / "1/model.safetensors") == read_file(files / "3/model.safetensors")));
  run(2, {"eval", files / "1"});
  run(2, {"predict", files / "1", "--data", series, "--to", files / "next.npy"});
  CHECK(io::read_npy(files / "next.npy").shape() == Shape{7, 2, 4, 4});
}

TEST_CASE("the manual's 3-D U-Net trains from an HDF5 file") {
  const Files files;
  const ProcessResult result = run_process(mpirun(
      2, {TRAIN_APP, "--model", fixtures / "../../../../docs/examples/models/unet3d.toml", "--data",
          fixtures / "../hdf5/oddities.h5", "--input-key=volumes", "--label-key=volumes",
          "--layout=channels-last", "--loss=mse", "--steps=3", "--out", files / "run"}));
  INFO(result.out << result.err);
  REQUIRE(result.exit_code == 0);
  const TensorMap weights = io::read_safetensors(files / "run/model.safetensors");
  CHECK(weights.at("down.conv.weight").shape() == Shape{16, 2, 3, 3, 3});
  CHECK(weights.at("head.weight").shape() == Shape{2, 16, 1, 1, 1});
}

TEST_CASE("a damaged record ends the job by name, unless --skip-bad passes it") {
  const Files files;
  std::string bytes = read_file(fixtures / "raw.tfrecord");
  bytes[bytes.size() - 30] ^= 1;
  const std::string path = files.put("a.tfrecord", bytes);
  const ProcessResult stopped = train(files, "stopped", {path});
  CHECK(stopped.exit_code == 2);
  CHECK_THAT(stopped.err, mentions("a.tfrecord, record 11: its checksum is wrong"));
  const ProcessResult passed = train(files, "passed", {path, "--skip-bad", "1"});
  CHECK(passed.exit_code == 0);
  CHECK_THAT(passed.out + passed.err, mentions("a.tfrecord, record 11"));
}

}  // namespace
}  // namespace lockstep::test
