// What train_app takes from the config.json beside --init.
#include "app/pretrained.hpp"

#include <iterator>
#include <sstream>

#include <lockstep/data/datasets.hpp>

#include "app/commands.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::app {
namespace {

using test::mentions;

const std::string timms_resnet = R"({"architecture": "resnet18", "num_features": 512,
    "pretrained_cfg": {"input_size": [3, 224, 224], "crop_pct": 0.95, "crop_mode": "center",
                       "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}})";

class Hub : public test::TempDir {
 public:
  explicit Hub(const std::string& config) { write("config.json", config); }

  /// What rank 1 comes to, whose --init leads nowhere.
  Resolved settled(const std::string& options) const {
    std::optional<Resolved> result;
    run_on_threads(2, [&](Communicator& communicator) {
      const std::string init = communicator.rank() == 0 ? *this / "w.safetensors" : "/absent/w";
      std::istringstream text(options + " --init " + init);
      const CommandLine line =
          parse_command_line(commands, {std::istream_iterator<std::string>(text), {}});
      Resolved resolved = resolve(line);
      apply_pretrained_config(communicator, line, resolved);
      if (communicator.rank() == 1) result = resolved;
    });
    return result.value();
  }

  std::string augment(const std::string& options = "") const {
    return settled("--model resnet18 --data photos " + options).settings.augment;
  }
};

TEST_CASE("timm's size and normalization fill in what the user's transforms lack") {
  const Hub hub(timms_resnet);
  const std::string both = "resize:235,center-crop:224,normalize:imagenet";
  CHECK(hub.augment() == both);
  CHECK(hub.augment("--augment none") == both);
  CHECK(hub.augment("--augment Flip") == "resize:235,center-crop:224,Flip,normalize:imagenet");
  CHECK(hub.augment("--augment random-resized-crop:64") ==
        "random-resized-crop:64,normalize:imagenet");
  CHECK(hub.augment("--augment normalise:cifar10") ==
        "resize:235,center-crop:224,normalise:cifar10");
  CHECK(hub.augment("--augment resize:32,normalize:0:1") == "resize:32,normalize:0:1");
  CHECK(hub.augment("--data synthetic").empty());
  CHECK_THROWS_WITH(hub.augment("--augment flop"), mentions("--augment: "));

  const auto validation = [&](const std::string& line) {
    return hub.settled(line + " --model resnet18 --data photos").settings.val_transform;
  };
  CHECK(validation("eval") == both);
  CHECK(validation("predict --val-transform resize:9x9") == "resize:9x9,normalize:imagenet");
  CHECK(validation("--augment normalize:cifar10 --val-transform resize:9x9") ==
        "resize:9x9,normalize:cifar10");
}

TEST_CASE("each form of transformers' preprocessor_config.json gives its transforms") {
  const Hub hub(R"({"model_type": "resnet", "layer_type": "basic", "depths": [2, 2, 2, 2]})");
  const std::string halves = R"(, "image_mean": [0.5, 0.5, 0.5], "image_std": 0.25})";
  for (const auto& [keys, size] : std::vector<std::pair<std::string, std::string>>{
           {R"({"size": 224, "crop_pct": 0.875)", "resize:256,center-crop:224,"},
           {R"({"size": {"shortest_edge": 224}, "crop_pct": 0.875)", "resize:256,center-crop:224,"},
           {R"({"size": {"shortest_edge": 384}, "crop_pct": 0.875)", "resize:384x384,"},
           {R"({"size": 224)", "resize:224x224,"},
           {R"({"size": {"height": 20, "width": 30})", "resize:20x30,"},
           {R"({"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224})",
            "resize:256,center-crop:224,"},
           {R"({"size": 224, "do_resize": false)", ""}}) {
    hub.write("preprocessor_config.json", keys + halves);
    CHECK(hub.augment() == size + "normalize:0.5/0.5/0.5:0.25/0.25/0.25");
  }
  hub.write("preprocessor_config.json", R"({"do_normalize": false)" + halves);
  CHECK(hub.augment().empty());
  hub.write("preprocessor_config.json",
            R"({"do_rescale": false, "image_mean": 51, "image_std": 255})");
  CHECK(hub.augment() == "normalize:0.2:1");
}

TEST_CASE("a config.json of another architecture is refused by its key") {
  const auto [model, config, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"gpt2", R"("model_type": "gpt2", "n_head": 6)", "n_head = 6, and gpt2 has heads = 12"},
      {"gpt2", R"("model_type": "gpt2", "n_layer": 6)",
       "Give the folder of the weights as --model"},
      {"gpt2", R"("model_type": "gpt2", "activation_function": "relu")", "activation_function"},
      {"gpt2", R"("model_type": "gpt2", "layer_norm_epsilon": 1e-12)", "layer_norm_epsilon"},
      {"gpt2", R"("model_type": "gpt2", "scale_attn_weights": false)", "scale_attn_weights"},
      {"gpt2", R"("model_type": "llama")", "\"llama\", which is another network than gpt2"},
      {EXAMPLES "/gpt.toml", R"("model_type": "gpt2", "n_head": 2)", "has heads = 4"},
      {EXAMPLES "/gpt.toml", R"("model_type": "gpt2", "activation_function": "gelu")",
       "has activation = \"gelu_tanh\""},
      {"resnet50", R"("model_type": "resnet", "hidden_act": "silu")", "hidden_act"},
      {"resnet50", R"("model_type": "resnet", "downsample_in_bottleneck": true)", "downsample_in"},
      {"resnet18", R"("model_type": "resnet", "layer_type": "bottleneck")", "layer_type"},
      {"resnet18", R"("architecture": "resnet34", "num_features": 512)", "depths = [3, 4, 6, 3]"},
      {"resnet50", R"("architecture": "resnetblur50", "num_features": 1)", "another network"},
      {"resnet18", R"("architecture": "resnet18", "num_features": 512, "global_pool": "max")",
       "global_pool"},
      {"gpt2", R"("model_type": "gpt2", "n_head": "six")", "cannot use"},
      {"gpt2", R"("model_type": )", "cannot use"},
      {"gpt2", "\"a\": " + std::string(300'000, '['), "the limit is"},
  }));
  CHECK_THROWS_WITH(Hub("{" + config + "}").settled("--data synthetic --model " + model),
                    mentions("config.json") && mentions(cause));
}

TEST_CASE("a config.json that agrees, or is of another program, changes nothing") {
  const Hub gpt(R"({"model_type": "gpt2", "n_layer": 4, "n_head": 4, "n_embd": 128,
      "n_positions": 64, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-05})");
  for (const std::string model : {"gpt-nano", EXAMPLES "/gpt.toml"}) {
    CHECK(gpt.settled("--data a.txt --model " + model).notices.empty());
  }
  CHECK(Hub(R"({"architecture": "mine", "input_size": 64, "lr": 0.1})").augment().empty());
  CHECK(Hub("[1, 2]").augment().empty());
}

TEST_CASE("a run that resumes keeps its own transforms, whatever lies beside --init") {
  const Hub hub(timms_resnet);
  hub.write("summary.json", "{}");
  const std::string again = "--augment flip --out " + hub.path().string();
  // Release 0.1.0 stored the user's list as it was.
  hub.write("config.toml", "init = 'w.safetensors'\naugment = 'flip'");
  CHECK(hub.augment(again) == "flip");
  hub.write("config.toml", "init = 'w.safetensors'\naugment = 'resize:9,flip,normalize:0.5:2'");
  CHECK(hub.augment(again) == "resize:9,flip,normalize:0.5:2");
  std::filesystem::remove(hub / "config.json");
  CHECK(hub.augment(again) == "resize:9,flip,normalize:0.5:2");
}

TEST_CASE("inputs that are no pixels from 0 to 1 are not normalized unasked") {
  const Hub hub(timms_resnet);
  const auto check = [&](float value, const std::string& augment) {
    const Resolved resolved = hub.settled("--model resnet18 --data x.npy --augment " + augment);
    const data::Dataset plain =
        data::from_tensors(Tensor({1, 3, 8, 8}, std::vector(192, value)), Tensor(DType::i32, {1}));
    require_pixels(resolved, *data::transform(plain, data::Transforms(resolved.settings.augment)));
  };
  for (const float pixel : {0.0F, 1.0F}) CHECK_NOTHROW(check(pixel, "resize:2"));
  for (const float other : {-1.5F, 2.0F, 255.0F}) {
    CHECK_THROWS_WITH(check(other, "resize:2"), mentions("normalize:0:1"));
    CHECK_NOTHROW(check(other, "resize:2,normalize:0:1"));
  }
}

}  // namespace
}  // namespace lockstep::app
