#include "data/images/images.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <zlib.h>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/sheet.hpp>
#include <lockstep/io/safetensors.hpp>

#include "data/allocations.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::data {
namespace {

using test::mentions;

const std::filesystem::path fixtures = LOCKSTEP_IMAGE_FIXTURES;

std::string file(const std::string& name) {
  return test::read_file(fixtures / name);
}

std::span<const std::byte> bytes_of(const std::string& text) {
  return std::as_bytes(std::span(text));
}

const Tensor& expected(const std::string& name) {
  static const TensorMap all = io::read_safetensors(fixtures / "expected.safetensors");
  return all.at(name);
}

/// With the bits of a division.
Tensor unit(const Tensor& pixels) {
  Tensor floats = pixels.to(DType::f32);
  for (float& value : floats.values<float>()) value /= pixels.dtype() == DType::u8 ? 255 : 65535;
  return floats;
}

Tensor load_as(const Shape& shape, const std::string& encoded, const std::string& list = "",
               const ExampleKey& key = {}) {
  Tensor image(DType::f32, shape);
  images::load(bytes_of(encoded), Transforms(list), key, shape, image.values<float>().data());
  return image;
}

Tensor load(const std::string& encoded, const std::string& list = "", const ExampleKey& key = {}) {
  const Shape shape = images::transformed_shape(images::probe(bytes_of(encoded)), Transforms(list));
  return load_as(shape, encoded, list, key);
}

/// Copies of one image, whose labels are their ids.
Dataset copies_of(const Tensor& image, std::int32_t count = 1) {
  Tensor all(image.dtype(), image.shape().prepend(count));
  std::vector<std::int32_t> labels;
  for (std::int32_t id = 0; id < count; ++id) {
    std::ranges::copy(image.bytes(), &all.bytes()[id * image.bytes().size()]);
    labels.push_back(id);
  }
  return from_tensors(all, Tensor({count}, labels), count + 1);
}

Tensor read(const Dataset& dataset, const ExampleKey& key = {}) {
  Tensor image(DType::f32, dataset->fields()[0].shape);
  std::int32_t label = -1;
  dataset->read(key, std::array<void*, 2>{image.bytes().data(), &label});
  if (label != key.id) throw Error("the label is lost");
  return image;
}

/// The largest difference, in steps of a byte.
float distance(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  const std::span<const float> x = a.values<float>();
  const std::span<const float> y = b.values<float>();
  float largest = 0;
  for (std::size_t i = 0; i < x.size(); ++i) largest = std::max(std::abs(x[i] - y[i]), largest);
  return largest * 255;
}

/// Channel 0 holds each pixel's row, and channel 1 its column, counted from 1.
Tensor coordinates(std::int64_t height, std::int64_t width) {
  std::vector<float> values(2 * height * width);
  for (std::int64_t row = 0; row < height; ++row) {
    for (std::int64_t column = 0; column < width; ++column) {
      values[row * width + column] = static_cast<float>(row + 1);
      values[(height + row) * width + column] = static_cast<float>(column + 1);
    }
  }
  return {{2, height, width}, values};
}

/// The message of the BadExample that loading throws. Empty if it succeeds.
std::string complaint(const std::string& encoded, const std::string& list = "") {
  try {
    load(encoded, list);
    return "";
  } catch (const BadExample& error) {
    return error.what();
  }
}

void put_big_endian(std::string& bytes, std::size_t at, int size, std::uint64_t value) {
  for (int i = size - 1; i >= 0; --i, value >>= 8U) bytes[at + i] = static_cast<char>(value);
}

TEST_CASE("every kind of image decodes to the pixels that Pillow reads") {
  const std::string name =
      GENERATE("color.png", "grey.png", "one_bit.png", "palette.png", "palette_alpha.png",
               "color_alpha.png", "grey_alpha.png", "grey_16.png", "color_16.png", "interlaced.png",
               "exif_8.png", "color.jpg", "color_422.jpg", "restarts.jpg", "progressive.jpg",
               "grey.jpg", "cmyk.jpg", "ycck.jpg", "exif_1.jpg", "exif_2.jpg", "exif_3.jpg",
               "exif_4.jpg", "exif_5.jpg", "exif_6.jpg", "exif_7.jpg", "exif_8.jpg");
  CAPTURE(name);
  const std::string encoded = file(name);
  CHECK(images::is_image(bytes_of(encoded)));
  CHECK(images::probe(bytes_of(encoded)) == expected(name).shape());
  CHECK(load(encoded) == unit(expected(name)));

  // Only a part is decoded for a crop, and it must not show.
  const Dataset whole = copies_of(unit(expected(name)));
  for (const char* list : {"random-crop:1", "random-crop:7x3:2,flip", "random-crop:2:9"}) {
    const Dataset cropped = transform(whole, Transforms(list));
    for (std::int64_t epoch = 0; epoch < 25; ++epoch) {
      CAPTURE(list, epoch);
      REQUIRE(load(encoded, list, {.epoch = epoch}) == read(cropped, {.epoch = epoch}));
    }
  }
}

TEST_CASE("grey fills three channels, and color gives its luma to one") {
  CHECK(load_as({1, 37, 53}, file("color.png")) == unit(expected("luma")));
  const Tensor grey = unit(expected("grey.png"));
  const Tensor filled = load_as({3, 11, 13}, file("grey.png"));
  for (std::size_t channel = 0; channel < 3; ++channel) {
    CHECK(std::ranges::equal(filled.values<float>().subspan(channel * 143, 143),
                             grey.values<float>()));
  }
  const Tensor normalized = load(file("grey.png"), "normalize:imagenet");
  CHECK(normalized.shape() == Shape{3, 11, 13});
  CHECK(normalized == read(transform(copies_of(grey), Transforms("normalize:imagenet"))));
}

TEST_CASE("a CMYK JPEG without Adobe's marker is not inverted") {
  std::string plain = file("cmyk.jpg");
  plain.replace(plain.find("Adobe"), 5, "Other");
  const Tensor image = load(plain);
  const Tensor inverted = load(file("cmyk.jpg"));
  // An ink is now high where it was low, so among a pixel's colors the order turns around.
  const auto redder = [](const Tensor& of, int i) {
    return of.values<float>()[i] - of.values<float>()[143 + i];
  };
  float agreement = 0;
  for (int i = 0; i < 143; ++i) {
    CHECK(redder(image, i) * redder(inverted, i) <= 0);
    agreement += redder(image, i) * redder(inverted, i);
  }
  CHECK(agreement < -1);
}

TEST_CASE("transforms give what torchvision's give") {
  // Pillow rounds to bytes after each of its two passes. A JPEG that is decoded at a smaller size
  // has been through a box filter too: the last two have that in their references, the one before
  // not.
  const auto [list, name, bound] = GENERATE(table<std::string, std::string, float>({
      {"center-crop:10x14", "color.png", 0},
      {"center-crop:12x16", "color.png", 0},
      {"center-crop:16x18", "grey.png", 0},
      {"center-crop:8x14", "exif_7.jpg", 0},
      {"resize:16", "color.png", 1},
      {"resize:5x7", "color.png", 1},
      {"resize:45x20", "color.png", 1},
      {"resize:24,center-crop:21,flip:1", "color.png", 1},
      {"flip:1,center-crop:20,resize:13", "color.png", 1},
      {"center-crop:16x18,resize:23", "grey.png", 1},
      {"resize:7,center-crop:12", "grey.png", 1},
      {"resize:8,center-crop:5,flip:1", "exif_6.jpg", 1},
      {"resize:56,center-crop:24", "large.jpg", 4},
      {"resize:30", "large.jpg", 1},
      {"resize:12", "large.jpg", 1},
  }));
  CAPTURE(name, list);
  CHECK(distance(load(file(name), list), unit(expected(name + " " + list))) <= bound);
}

TEST_CASE("normalization gives what torchvision's gives") {
  CHECK(distance(load(file("interlaced.png"), "normalize:imagenet"), expected("normalized")) <
        1e-3);
  CHECK(load(file("color.png"), "normalize:0.5:0.25") ==
        load(file("color.png"), "normalize:0.5/0.5/0.5:0.25/0.25/0.25"));
}

TEST_CASE("a PNG and an array give the same bits, on any thread") {
  const std::string list =
      GENERATE("", "random-resized-crop:16,flip,normalize:cifar10", "random-resized-crop:5x70",
               "resize:20,random-crop:24:4,flip", "resize:64,random-resized-crop:9");
  CAPTURE(list);
  const std::string png = file("color.png");
  const Dataset array = transform(copies_of(expected("color.png"), 8), Transforms(list));
  for (std::int64_t id = 0; id < array->size(); ++id) {
    const ExampleKey key{.id = id, .epoch = 3, .seed = 5};
    Tensor on_new_thread;
    std::thread([&] { on_new_thread = load(png, list, key); }).join();
    CHECK(load(png, list, key) == on_new_thread);
    CHECK(read(array, key) == on_new_thread);
  }
}

TEST_CASE("the seed, the epoch and the example each change the random choices") {
  const Dataset crops =
      transform(copies_of(expected("color.png"), 2), Transforms("random-resized-crop:8"));
  CHECK(read(crops, {}) == read(crops, {}));
  CHECK(read(crops, {}) != read(crops, {.id = 1}));
  CHECK(read(crops, {}) != read(crops, {.epoch = 1}));
  CHECK(read(crops, {}) != read(crops, {.seed = 1}));
}

TEST_CASE("random crops and flips take every position") {
  const Dataset moved = transform(copies_of(coordinates(5, 5)), Transforms("random-crop:5:2,flip"));
  std::set<std::array<float, 3>> seen;
  int flips = 0;
  for (std::int64_t epoch = 0; epoch < 1000; ++epoch) {
    const Tensor image = read(moved, {.epoch = epoch});
    const std::span<const float> rows = image.values<float>().first(25);
    const std::span<const float> columns = image.values<float>().last(25);
    const bool flipped = columns[12] == 5 ? columns[13] == 4 : columns[11] == columns[12] + 1;
    flips += flipped ? 1 : 0;
    seen.insert({rows[12], columns[12], flipped ? 1.0F : 0.0F});
    const float shown = (5 - std::abs(rows[12] - 3)) * (5 - std::abs(columns[12] - 3));
    REQUIRE(static_cast<float>(std::ranges::count(rows, 0.0F)) == 25 - shown);
  }
  CHECK(seen.size() == 5 * 5 * 2);
  CHECK(flips == Approx(500).margin(50));
}

TEST_CASE("random resized crops are distributed as torchvision's are") {
  // An enlarged crop has the values of its corner pixels in its own corners.
  const Dataset crops =
      transform(copies_of(coordinates(60, 100)), Transforms("random-resized-crop:100"));
  std::array<std::vector<float>, 4> boxes;
  constexpr std::int64_t count = 1200;
  for (std::int64_t epoch = 0; epoch < count; ++epoch) {
    const Tensor image = read(crops, {.epoch = epoch});
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const std::span<const float> plane = image.values<float>().subspan(axis * 10000, 10000);
      boxes[axis].push_back(plane.front() - 1);
      boxes[2 + axis].push_back(plane.back() - plane.front() + 1);
    }
  }
  const float* quartile = expected("crop quartiles").values<float>().data();
  for (std::vector<float>& values : boxes) {
    std::ranges::sort(values);
    for (int quarter = 1; quarter < 4; ++quarter) {
      CHECK(values[count * quarter / 4] == Approx(*quartile++).margin(2.5));
    }
  }

  // No crop of this area has an allowed ratio, so it takes the middle.
  const Dataset strip = copies_of(coordinates(6, 100));
  CHECK(read(transform(strip, Transforms("random-resized-crop:6x8:0.9"))) ==
        read(transform(strip, Transforms("center-crop:6x8"))));
}

TEST_CASE("a transformed array keeps its facts, and allocates only for its first read") {
  const Dataset plain = copies_of(expected("color.png"), 3);
  const Dataset inner = transform(plain, Transforms("random-resized-crop:12,flip"));
  CHECK(transform(plain, {}) == plain);
  CHECK(inner->fields()[0].shape == Shape{3, 12, 12});
  CHECK(inner->fields()[1] == plain->fields()[1]);
  CHECK(inner->encoding().input == Shape{3, 12, 12});
  CHECK(inner->fingerprint() == plain->fingerprint());
  CHECK(inner->parts() == plain->parts());
  CHECK(read(transform(inner, Transforms("center-crop:4"))) ==
        read(transform(plain, Transforms("random-resized-crop:12,flip,center-crop:4"))));

  std::int64_t allocations = -1;
  std::thread([&] {
    std::vector<float> image(432);
    std::int32_t label = 0;
    const std::array<void*, 2> to{image.data(), &label};
    inner->read({}, to);
    const std::int64_t before = test::allocations();
    for (std::int64_t epoch = 0; epoch < 200; ++epoch) inner->read({.epoch = epoch}, to);
    allocations = test::allocations() - before;
  }).join();
  CHECK(allocations == 0);
}

TEST_CASE("a file that is cut short is a bad example, wherever the crop lies") {
  const std::string name = GENERATE("color.jpg", "progressive.jpg", "exif_3.jpg", "interlaced.png");
  const std::string whole = file(name);
  for (std::size_t size = whole.size() - 1; size > 8; size -= std::min<std::size_t>(size, 7)) {
    CAPTURE(name, size);
    REQUIRE_THAT(complaint(whole.substr(0, size), "center-crop:1"), mentions("is cut short"));
  }
  CHECK(load(whole + "what a camera appends") == load(whole));
}

TEST_CASE("a damaged file is a bad example") {
  std::string png = file("color.png");
  png[png.size() - 100] ^= 1;
  CHECK_THAT(complaint(png, "center-crop:1"), mentions("the PNG cannot be decoded"));

  const std::string jpeg = file("color.jpg");
  const std::size_t scan = jpeg.find("\xFF\xDA");
  CHECK_THAT(complaint(jpeg.substr(0, scan + 100) + "\xFF\xD9"), mentions("Corrupt JPEG data"));
  std::string restarts = file("restarts.jpg");
  restarts.replace(restarts.find("\xFF\xD2"), 2, "\xFF\xD5");
  CHECK_THAT(complaint(restarts), mentions("Corrupt JPEG data"));
  // Many of ImageNet's files have stray bytes between their segments.
  CHECK(load(std::string(jpeg).insert(scan, "stray")) == load(jpeg));

  CHECK_THAT(complaint(""), mentions("the image is empty"));
  CHECK_THAT(complaint("GIF89a and so on"), mentions("is a GIF"));
  CHECK_THAT(complaint("<html>404</html>"), mentions("is a web page"));
  CHECK_FALSE(images::is_image(bytes_of("GIF89a")));
}

TEST_CASE("an image past a limit is refused") {
  std::string jpeg = file("progressive.jpg");
  put_big_endian(jpeg, jpeg.find("\xFF\xC2") + 5, 4, 0xFF00FF00);
  CHECK_THROWS_WITH(images::probe(bytes_of(jpeg)),
                    mentions("65280x65280 pixels is past the limit"));

  std::string png = file("grey.png");
  put_big_endian(png, 16, 8, std::uint64_t{900000} << 32U | 900000U);
  put_big_endian(png, 29, 4, crc32(0, reinterpret_cast<const Bytef*>(&png[12]), 17));
  CHECK_THROWS_WITH(load_as({1, 8, 8}, png, "resize:8"), mentions("past the limit of 134,217,728"));

  // A first scan of all the blocks' means, in full precision, may be repeated.
  std::string scans = file("progressive.jpg");
  const std::size_t first = scans.find("\xFF\xDA");
  std::string scan = scans.substr(first, scans.find("\xFF\xC4", first) - first);
  scan[13] = 0;
  scans.resize(first);
  for (int copy = 0; copy < 200; ++copy) scans += scan;
  CHECK_THAT(complaint(scans + "\xFF\xD9"), mentions("past the limit of 100 scans"));
}

TEST_CASE("an image that does not fit is told from transforms that cannot work") {
  CHECK_THROWS_AS(load_as({3, 32, 32}, file("color.png")), BadExample);
  CHECK_THROWS_WITH(
      load_as({3, 32, 32}, file("color.png")),
      mentions("37x53") && mentions("`OpenOptions::transforms = Transforms(\"resize:32x32\")`"));
  CHECK_THAT(complaint(file("grey.png"), "random-crop:16:2"),
             mentions("11x13 pixels is too small"));
  CHECK_THROWS_WITH(images::transformed_shape({784}, Transforms("flip")), mentions("need images"));
  CHECK_THROWS_WITH(images::transformed_shape({4, 8, 8}, Transforms("normalize:cifar10")),
                    mentions("3 means, but the images have 4 channels"));
}

TEST_CASE("a list of transforms has one spelling, and a deterministic form") {
  const auto [typed, spelt, fixed] = GENERATE(table<std::string, std::string, std::string>({
      {"", "", ""},
      {"none", "", ""},
      {"flip:0.5", "flip", ""},
      {"random-resized-crop:224,flip,normalize:imagenet",
       "random-resized-crop:224,flip,normalize:imagenet",
       "resize:256,center-crop:224,normalize:imagenet"},
      {" Random_Crop:32x32:4 , normalise:CIFAR-10", "random-crop:32:4,normalize:cifar10",
       "center-crop:32,normalize:cifar10"},
      {"resize:8x8,centre-crop:4x6,flip:1", "resize:8x8,center-crop:4x6,flip:1",
       "resize:8x8,center-crop:4x6,flip:1"},
      {"RandomResizedCrop:28:0.25,normalize:.2860:0.353",
       "random-resized-crop:28:0.25,normalize:0.286:0.353",
       "resize:32,center-crop:28,normalize:0.286:0.353"},
  }));
  CHECK(Transforms(typed).to_string() == spelt);
  CHECK(Transforms(spelt).to_string() == spelt);
  CHECK(Transforms(typed).for_evaluation().to_string() == fixed);
  CHECK(Transforms(typed).for_evaluation().empty() == fixed.empty());
}

TEST_CASE("a bad list of transforms is refused with its cause") {
  const auto [list, cause] = GENERATE(table<std::string, std::string>({
      {"random-resize-crop:224", "Did you mean random-resized-crop?"},
      {"rotate:15", "Choose among resize, center-crop"},
      {"resize", "a value is missing. Write resize:"},
      {"resize:0", "expected a size from 1 to 8192, found \"0\""},
      {"center-crop:99999999999999999999", "expected a size"},
      {"center-crop:2x3x4", "one side or two"},
      {"random-crop:32:4:1", "too many values"},
      {"flip:nan", "expected a chance from 0 to 1"},
      {"flip,", "a comma too many"},
      {"normalize:mnist", "normalize:imagenet, normalize:cifar10"},
      {"normalize:0.5/0.5:1", "each mean needs a standard deviation"},
      {"normalize:0.5:0", "expected a standard deviation"},
      {"normalize:imagenet,flip", "follows normalize, which must be the last"},
      {std::string(99, ','), "up to 16 transforms"},
  }));
  CHECK_THROWS_AS(Transforms(list), InputError);
  CHECK_THROWS_WITH(Transforms(list), mentions(cause));
}

TEST_CASE("a sheet shows the examples as they were before normalization") {
  const test::TempDir folder;
  const Transforms transforms("center-crop:20x96,normalize:imagenet");
  const Dataset dataset = transform(copies_of(expected("color.png"), 3), transforms);
  const std::array<ExampleKey, 3> keys{{{0}, {1}, {2}}};
  write_sheet(folder / "three.png", *dataset, keys, transforms);
  CHECK(load(test::read_file(folder / "three.png")).shape() == Shape{3, 2 * 22 + 2, 2 * 98 + 2});
  write_sheet(folder / "one.png", *dataset, std::span(keys).first(1), transforms);
  CHECK(load(test::read_file(folder / "one.png"), "center-crop:20x96") ==
        load(file("color.png"), "center-crop:20x96"));

  CHECK_THROWS_WITH(write_sheet(folder / "no.png", *copies_of(Tensor(DType::f32, {5})), keys),
                    mentions("a sheet shows images"));
}

}  // namespace
}  // namespace lockstep::data
