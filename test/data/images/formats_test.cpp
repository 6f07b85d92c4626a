// The formats beside JPEG and PNG, with the files of fixtures/make_other_formats.py.
#include <string>

#include <lockstep/io/safetensors.hpp>

#include "data/images/images.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::data {
namespace {

using test::mentions;

std::string fixture(const std::string& name) {
  return test::read_file(std::filesystem::path(LOCKSTEP_IMAGE_FIXTURES) / name);
}

Tensor decode(const std::string& encoded, const std::string& list = "") {
  const std::span bytes = std::as_bytes(std::span(encoded));
  Tensor image(DType::f32, images::transformed_shape(images::probe(bytes), Transforms(list)));
  images::load(bytes, Transforms(list), {}, image.shape(), image.values<float>().data());
  return image;
}

std::string why_bad(const std::string& encoded, const std::string& list = "") {
  try {
    decode(encoded, list);
    return "";
  } catch (const BadExample& error) {
    return error.what();
  }
}

TEST_CASE("BMP, PNM, TIFF and WebP decode to the pixels that Pillow reads") {
  const TensorMap all = io::read_safetensors(LOCKSTEP_IMAGE_FIXTURES "/formats.safetensors");
  REQUIRE(all.size() == 30);
  for (const auto& entry : all) {
    const std::string& name = entry.first;
    CAPTURE(name);
    Tensor wanted = entry.second.to(DType::f32);
    for (float& value : wanted.values<float>())
      value /= entry.second.dtype() == DType::u8 ? 255 : 65535;
    const std::string encoded = fixture("formats/" + name);
    CHECK(decode(encoded) == wanted);
    // Both sides are odd, so the middle of the image is that of its values.
    const std::int64_t plane = wanted.shape()[1] * wanted.shape()[2];
    CHECK(decode(encoded, "center-crop:1").values<float>()[0] == wanted.values<float>()[plane / 2]);
  }
}

TEST_CASE("a BMP, PNM, TIFF or WebP that is cut short is a bad example") {
  const std::string name =
      GENERATE("color.bmp", "palette.bmp", "runs.bmp", "color.ppm", "text.ppm", "grey_16.pgm",
               "color.tif", "lzw.tif", "grey_16.tif", "color.webp", "lossless.webp");
  const std::string whole = fixture("formats/" + name);
  for (std::size_t size = 20; size < whole.size() - 20; size += 23) {
    CAPTURE(name, size);
    REQUIRE_THAT(why_bad(whole.substr(0, size), "center-crop:1"),
                 mentions(name.ends_with(".tif") ? "the TIFF cannot be decoded" : "is cut short"));
  }
}

TEST_CASE("a header's claim of a huge image is refused") {
  const std::string side("\x60\xEA\0\0", 4);
  CHECK_THAT(why_bad(fixture("formats/color.bmp").replace(18, 8, side + side)),
             mentions("60000x60000 pixels is past the limit"));
  CHECK_THAT(why_bad("P5 60000 60000 255\nabc"), mentions("past the limit"));
  CHECK_THAT(why_bad("P5 10000 10000 255\nabc"), mentions("is cut short"));
  // The first two tags are the width and the height, and WebP's come after its flags.
  CHECK_THAT(why_bad(fixture("formats/color.tif").replace(18, 4, side).replace(30, 4, side)),
             mentions("past the limit"));
  CHECK_THAT(
      why_bad(fixture("formats/frames.webp").replace(24, 6, side.substr(0, 3) + side.substr(0, 3))),
      mentions("past the limit"));
}

TEST_CASE("an image whose shape lies only in alpha is refused, whatever the crop") {
  const std::string name = GENERATE("drawing.png", "drawing_grey.png", "drawing_palette.png",
                                    "drawing.tif", "drawing.webp");
  CAPTURE(name);
  CHECK_THAT(why_bad(fixture(name), "center-crop:1"),
             mentions("only in its alpha") && mentions("Flatten"));
}

TEST_CASE("a TIFF that holds no picture is refused") {
  CHECK_THAT(why_bad(fixture("floats.tif")), mentions("floating-point") && mentions(".npy"));
  CHECK_THAT(why_bad(fixture("bands.tif")), mentions("4 bands"));
}

}  // namespace
}  // namespace lockstep::data
