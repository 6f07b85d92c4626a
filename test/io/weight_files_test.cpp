#include <lockstep/io/safetensors.hpp>

#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::io {
namespace {

using test::mentions;
using test::TempDir;

const TensorMap first{{"a", Tensor({1}, std::vector{1.0F})}};
const TensorMap second{{"b", Tensor({1}, std::vector{2.0F})}};

TEST_CASE("a folder stands for its one file of weights") {
  const TempDir dir;
  CHECK_THROWS_WITH(read_weights(dir.path()), mentions("has no model.safetensors"));
  dir.write("pytorch_model.bin", "PK\3\4");
  CHECK_THROWS_WITH(read_weights(dir.path()), mentions("Load pytorch_model.bin in PyTorch"));
  write_safetensors(dir / "net.safetensors", first);
  CHECK(read_weights(dir.path()) == first);
  write_safetensors(dir / "ema.safetensors", first);
  CHECK_THROWS_WITH(read_weights(dir.path()), mentions("ema.safetensors and net.safetensors"));
  write_safetensors(dir / "model.safetensors", second);
  CHECK(read_weights(dir.path()) == second);
  CHECK_THROWS_WITH(read_weights(dir.write("config.json", "{}")), mentions("Give its folder"));
}

TEST_CASE("shards are read by their index or their folder") {
  const TempDir dir;
  const std::string one = "model-00001-of-00002.safetensors";
  const std::string two = "model-00002-of-00002.safetensors";
  write_safetensors(dir / one, first);
  CHECK_THROWS_WITH(read_weights(dir.path()), mentions("It has shards, but not"));
  CHECK_THROWS_WITH(read_weights(dir / one), mentions("one of several shards"));
  const auto index_of = [&](const std::string& text) {
    return dir.write("model.safetensors.index.json", text);
  };
  const auto index = index_of(R"({"weight_map": {"a": ")" + one + R"(", "b": ")" + two + "\"}}");
  CHECK_THROWS_WITH(read_weights(index), mentions(two + ", which is not there"));
  write_safetensors(dir / two, first);
  CHECK_THROWS_WITH(read_weights(index), mentions("a is in an earlier shard too"));
  write_safetensors(dir / two, second);
  const TensorMap both{*first.begin(), *second.begin()};
  CHECK(read_weights(index) == both);
  CHECK(read_weights(dir.path()) == both);
  CHECK(weight_files(index) == std::vector{dir / one, dir / two});

  for (const char* text : {"", "[]", "{}", R"({"weight_map": {"a": 1}})"}) {
    CHECK_THROWS_WITH(read_weights(index_of(text)), mentions("is no index of shards"));
  }
  CHECK_THROWS_WITH(read_weights(index_of(R"({"weight_map": {"a": "../a"}})")),
                    mentions("not in its own folder"));
  CHECK_THROWS_WITH(read_weights(index_of(std::string(300'000, '['))), mentions("the limit"));
}

}  // namespace
}  // namespace lockstep::io
