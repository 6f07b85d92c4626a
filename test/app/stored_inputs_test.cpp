// A run remembers how its arrays, records and tokens were stored.
#include <lockstep/io/arrays.hpp>

#include "app/session.hpp"

namespace lockstep::test {
namespace {

const std::string small_batches = " --model net.toml --steps 5 --batch-size 4 --lr 0.02 ";

void save(const Session& space, const std::string& name, const Tensor& array) {
  io::NpyWriter writer(space / name, array.dtype(), array.shape());
  writer.append(array.view());
  writer.commit();
}

/// Whole numbers from `least` to below `end`.
Tensor whole_numbers(const Shape& shape, int least, int end) {
  std::vector<std::int32_t> values(shape.elements());
  for (int index = 0; std::int32_t & value : values) {
    value = least + static_cast<int>((end - least) * noise(index++));
  }
  return {shape, values};
}

/// From [examples, positions, 2] to [examples, 2, positions], in the shape given.
Tensor with_channels_first(const Tensor& array, const Shape& shape) {
  const Tensor stored = array.to(DType::f32);
  const std::int64_t size = shape.elements() / shape[0];
  std::vector<float> values(shape.elements());
  for (std::int64_t i = 0; i < shape.elements(); ++i) {
    values[i - i % size + i % 2 * (size / 2) + i % size / 2] = stored.values<float>()[i];
  }
  return {shape, values};
}

TEST_CASE("a run of pixels and labels from 1 gives the same answers for u8 and for f32") {
  const Session space;
  const Tensor pixels = whole_numbers({12, 4, 4}, 0, 256);
  save(space, "u8.npy", pixels.to(DType::u8));
  save(space, "f32.npy", pixels.to(DType::f32));
  save(space, "labels.npy", whole_numbers({12}, 1, 3));
  space.output(small_batches + "--data u8.npy --labels labels.npy --first-label 1 --out a");
  CHECK(space.eval("a --data f32.npy --labels labels.npy") ==
        space.eval("a --data u8.npy --labels labels.npy"));
  space.output("predict a --data u8.npy --to u8.csv");
  space.output("predict a --data f32.npy --to f32.csv");
  const auto answers = space.cells("u8.csv");
  CHECK(space.cells("f32.csv") == answers);
  for (int row = 1; row <= 12; ++row) CHECK((answers[row][0] == "1" || answers[row][0] == "2"));
}

TEST_CASE("fields with their channels last train as the others do, and are predicted as stored") {
  const Session space;
  const Tensor inputs = whole_numbers({8, 5, 5, 2}, -3, 3);
  const Tensor targets = whole_numbers({8, 50}, 0, 5);
  save(space, "x-last.npy", inputs);
  save(space, "y-last.npy", targets);
  save(space, "x-first.npy", with_channels_first(inputs, {8, 2, 5, 5}));
  save(space, "y-first.npy", with_channels_first(targets, {8, 50}));
  const std::string last =
      small_batches + "--loss mse --data x-last.npy --labels y-last.npy --out last";
  CHECK_THAT(space.run(last).err, mentions("--layout channels-last"));
  space.output(last + " --layout channels-last");
  space.output(small_batches + "--loss mse --data x-first.npy --labels y-first.npy --out first");
  CHECK(read_file(space / "last/model.safetensors") ==
        read_file(space / "first/model.safetensors"));

  space.output("predict last --data x-last.npy --to last.npy");
  space.output("predict first --data x-first.npy --to first.npy");
  save(space, "turned.npy", with_channels_first(io::read_npy(space / "last.npy"), {8, 50}));
  CHECK(read_file(space / "turned.npy") == read_file(space / "first.npy"));
}

TEST_CASE("bare tokens train alike in any width") {
  const Session space;
  const Tensor tokens = whole_numbers({200}, 0, 256);
  for (const DType type : {DType::u16, DType::u32}) {
    const std::string name(to_string(type));
    const Tensor stored = tokens.to(type);
    space.write(name + ".bin",
                {reinterpret_cast<const char*>(stored.bytes().data()), stored.bytes().size()});
  }
  const std::string options = "--model gpt.toml --steps 2 --batch-size 2 --val-split 0.2 ";
  CHECK_THAT(space.run(options + "--data u32.bin").err, mentions("--input-type u32"));
  space.output(options + "--data u32.bin --input-type u32 --out wide");
  space.output(options + "--data u16.bin --out narrow");
  CHECK(space.eval("wide") == space.eval("narrow"));
}

}  // namespace
}  // namespace lockstep::test
