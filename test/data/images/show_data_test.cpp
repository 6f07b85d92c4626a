// `train_app data`, and training on a folder of images.

#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "data/images/images.hpp"
#include "support/catch.hpp"
#include "support/process.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

/// Six cats and then three dogs, of all sizes and kinds.
class Pets : public TempDir {
 public:
  Pets() {
    int id = 0;
    for (const char* name : {"color.jpg", "grey.jpg", "cmyk.jpg", "exif_6.jpg", "palette.png",
                             "grey_16.png", "large.jpg", "color_alpha.png", "progressive.jpg"}) {
      files_.push_back(*this / "pets" / (id < 6 ? "cat" : "dog") / fmt::format("{}_{}", id, name));
      fs::create_directories(files_.back().parent_path());
      fs::copy_file(fs::path(LOCKSTEP_IMAGE_FIXTURES) / name, files_.back());
      ++id;
    }
  }

  const fs::path& file(int id) const { return files_.at(id); }

  /// Runs train_app on the folder. `words` have no spaces within them.
  ProcessResult run(int ranks, const std::string& words, const Command& more = {}) const {
    Command command{TRAIN_APP};
    std::istringstream stream(words);
    for (std::string word; stream >> word;) command.push_back(word);
    command.insert(command.end(), {"--data", *this / "pets"});
    command.insert(command.end(), more.begin(), more.end());
    return run_process(mpirun(ranks, command));
  }

 private:
  std::vector<fs::path> files_;
};

std::string output_of(const ProcessResult& result) {
  INFO(result.out << result.err);
  REQUIRE(result.exit_code == 0);
  return result.out;
}

/// The ids on the line of a list that begins with `start`.
std::vector<int> ids_after(const std::string& output, const std::string& start) {
  REQUIRE(occurrences(output, start) == 1);
  std::istringstream line(output.substr(output.find(start) + start.size()));
  std::vector<int> ids;
  for (int id = 0; line >> id;) ids.push_back(id);
  return ids;
}

TEST_CASE("data describes a data set once, and the same from any launch") {
  const Pets pets;
  const std::string options =
      "data --augment random-resized-crop:96,flip,normalize:imagenet "
      "--batch-size 4 --list 4 --seed 3";
  const Command sheet{"--sheet", pets / "sheet.png"};
  const std::string output = output_of(pets.run(3, options, sheet));
  for (const char* line : {"format: images\n", "  examples: 9\n", "  input: f32 [3, 96, 96]\n",
                           "  label: i32 [], 2 classes\n", "steps in an epoch: 3\n",
                           "\ncat             6   66.7%\n", "\ndog             3   33.3%\n"}) {
    CAPTURE(output, line);
    CHECK(occurrences(output, line) == 1);
  }
  std::multiset<int> epoch;
  for (int step = 1; step <= 3; ++step) {
    for (int rank = 0; rank < 3; ++rank) {
      const auto ids = ids_after(output, fmt::format("step {}, epoch 1, rank {}:", step, rank));
      epoch.insert(ids.begin(), ids.end());
    }
  }
  CHECK(epoch == std::multiset{0, 1, 2, 3, 4, 5, 6, 7, 8});
  CHECK(ids_after(output, "step 4, epoch 2, rank 0:").size() == 2);
  const std::string drawn = read_file(pets / "sheet.png");
  CHECK(data::images::probe(std::as_bytes(std::span(drawn))) == Shape{3, 296, 296});

  CHECK(output_of(pets.run(1, options + " --ranks 3", sheet)) == output);
  CHECK(read_file(pets / "sheet.png") == drawn);
}

TEST_CASE("training meets an example in the step that data lists") {
  const Pets pets;
  const std::string options = " --model mlp --augment resize:8x8 --batch-size 2 --seed 7";
  const std::string list = output_of(pets.run(2, "data --list 3" + options));
  const fs::path& victim = pets.file(ids_after(list, "step 3, epoch 1, rank 1:").at(0));
  fs::resize_file(victim, fs::file_size(victim) - 20);

  output_of(pets.run(2, "train --steps 2" + options, {"--out", pets / "two"}));
  const ProcessResult third = pets.run(2, "train --steps 3" + options, {"--out", pets / "three"});
  CHECK(third.exit_code == 2);
  CHECK_THAT(third.err, mentions(victim.filename()) && mentions("is cut short"));

  const Command sheet{"--sheet", pets / "sheet.png"};
  CHECK_THAT(pets.run(1, "data" + options, sheet).err, mentions(victim.filename()));
  CHECK_THAT(output_of(pets.run(1, "data --skip-bad 1" + options, sheet)),
             mentions("the first 8 examples"));
}

TEST_CASE("data writes a sheet only to a PNG file") {
  const Pets pets;
  const ProcessResult result = pets.run(2, "data", {"--sheet", pets.file(0)});
  CHECK(result.exit_code == 2);
  CHECK(occurrences(result.err, "End it with .png") == 1);
}

TEST_CASE("the ImageNet recipe takes a step, and validates") {
  const Pets pets;
  fs::create_directories(pets / "val/dog");
  fs::copy_file(pets.file(6), pets / "val/dog/large.jpg");
  const std::string output = output_of(
      pets.run(1, "train --steps 1 --batch-size 2 --warmup-steps 0",
               {"--config", IMAGENET_RECIPE, "--val-data", pets / "val", "--out", pets / "run"}));
  CHECK_THAT(output, !mentions("has no effect"));
  CHECK_THAT(read_file(pets / "run/summary.json"), mentions("\"val_examples\": 1,"));
}

}  // namespace
}  // namespace lockstep::test
