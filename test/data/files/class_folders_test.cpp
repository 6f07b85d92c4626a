#include "data/files/fixture.hpp"

namespace lockstep::test {
namespace {

/// Puts an image in each of these folders.
void fill(const Files& files, const Names& folders) {
  for (const std::string& folder : folders) files.copy("images/ant/00.png", folder + "/0.png");
}

TEST_CASE("every extension that torchvision takes is an image, in any letter case") {
  const Files files;
  const Names extensions{"jpg", "JPEG", "png", "Ppm", "BMP", "pgm", "tif", "TIFF", "WebP"};
  for (const std::string& extension : extensions) {
    files.copy("images/ant/00.png", extension + "/0." + extension);
  }
  const data::Dataset dataset = data::open(files.path(), {.classes = 9});
  REQUIRE(dataset->size() == 9);
  CHECK(dataset->encoding().classes.size() == 9);
  CHECK(example(dataset, 8).input == expected(0).input);
}

TEST_CASE("a class whose images cannot be read does not vanish") {
  const Files files;
  fill(files, {"ash", "elm"});
  for (const char* name : {"ash/1.heic", "annotations/0.xml", "demo.gif"}) files.put(name, "x");
  CHECK(data::open(files.path())->size() == 2);
  files.put("oak/0.HEIC", "x");
  CHECK_THAT(refusal({files.path()}), mentions("oak/0.HEIC is in a format that is not read"));
}

TEST_CASE("the sets of a download do not become classes") {
  const Files files;
  fill(files, {"a/seg_train/ash", "a/seg_train/elm", "a/seg_test/ash", "a/seg_test/elm"});
  CHECK_THAT(refusal({files / "a"}, {.classes = 2}),
             mentions("a training and a test set: seg_train/ and seg_test/"));

  fill(files, {"b/fold1/ash", "b/fold1/elm", "b/fold2/ash", "b/fold2/elm"});
  CHECK_THAT(refusal({files / "b"}),
             mentions("such as ash and elm") && mentions("`OpenOptions::classes = 2`"));
  CHECK(data::open(files / "b", {.classes = 2})->encoding().classes == Names{"fold1", "fold2"});
  CHECK(data::open({files / "b/fold1", files / "b/fold2"})->encoding().classes ==
        Names{"ash", "elm"});

  fill(files, {"c/photos/ash", "c/photos/elm"});
  CHECK_THAT(refusal({files / "c"}), mentions("below one folder") && mentions("c/photos/"));
}

TEST_CASE("a nested copy does not become a class") {
  const Files files;
  fill(files, {"ash", "elm", GENERATE("trees/ash", "trees/old/ash")});
  CHECK_THAT(refusal({files.path()}), mentions("trees/ would be a class") && mentions("class ash"));

  // A run that has these classes goes on with them.
  const data::Encoding trained = data::open(files.path(), {.classes = 3})->encoding();
  CHECK(data::open(files.path(), {.start_from = trained})->size() == 3);
  CHECK(data::open(files.path(), {.like = trained})->size() == 3);
}

TEST_CASE("classes may have folders of their own, and names like those of sets") {
  const Files files;
  fill(files, {"a/n01/images", "a/n02/images", "b/bullet train", "b/test tube", "c/ash/ash",
               "c/ash/2019", "c/elm/2019", "c/elm"});
  for (const char* name : {"a", "b", "c"}) {
    CHECK(data::open(files / name)->encoding().classes.size() == 2);
  }
}

TEST_CASE("a validation folder without class folders is told so") {
  const Files files;
  fill(files, {"flat_val"});
  CHECK_THAT(refusal({files / "flat_val"}, {.like = data::Encoding{{"ash", "elm"}, {3, 5, 6}}}),
             mentions("lie in one folder, flat_val") && mentions("predict"));
}

TEST_CASE("the classes of a run keep their numbers, unless there is a new one") {
  const Files files;
  fill(files, {"all/ash", "all/elm", "all/oak", "some/elm", "some/oak", "other/elm", "other/yew"});
  const data::OpenOptions options{.start_from = data::open(files / "all")->encoding()};
  const data::Dataset some = data::open(files / "some", options);
  CHECK(some->encoding().classes == Names{"ash", "elm", "oak"});
  CHECK(example(some, 0).label == 1);
  const data::Dataset other = data::open(files / "other", options);
  CHECK(other->encoding().classes == Names{"elm", "yew"});
  CHECK(example(other, 0).label == 0);
}

TEST_CASE("class numbers that torchvision orders otherwise are pointed out") {
  const Files files;
  fill(files, {"a/0", "a/1", "a/2", "a/10", "b/00", "b/01", "b/02", "b/10"});
  CHECK_THAT(data::open(files / "a")->notes().at(0),
             mentions("class 2 is the folder 2") && mentions("takes the folder 10"));
  CHECK(data::open(files / "b")->notes().empty());
}

}  // namespace
}  // namespace lockstep::test
