// Published language models: --model DIR, JSONL, --lora, export and generate. The fixtures are tiny
// random models, with what transformers and PEFT computed for them in float64.
#include <cmath>
#include <filesystem>
#include <numeric>

#include <lockstep/app/runs.hpp>
#include <lockstep/data/text.hpp>
#include <lockstep/io/safetensors.hpp>

#include "app/language_session.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

/// Three steps of plain SGD on all examples, as in make_language_models.py.
const std::string three_steps =
    " --data pairs.jsonl --steps 3 --batch-size 64 --optimizer sgd --momentum 0 --lr 0.1 "
    "--schedule constant --clip-norm 0 --dropout 0 ";

/// How far apart two results of training are, relative to what training has changed.
double relative_distance(const TensorMap& ours, const TensorMap& theirs, const TensorMap& start) {
  double apart = 0;
  double moved = 0;
  for (const auto& [name, tensor] : theirs) {
    for (std::size_t at = 0; const float value : tensor.values<float>()) {
      apart += std::pow(value - ours.at(name).values<float>()[at], 2);
      moved += std::pow(value - start.at(name).values<float>()[at++], 2);
    }
  }
  return std::sqrt(apart / moved);
}

TEST_CASE("each family scores, continues and trains as in transformers and PEFT") {
  const std::string family = GENERATE("gpt2", "llama", "qwen2", "qwen3");
  CAPTURE(family);
  const LanguageSession space(family);
  space.check_loss("--model model", "loss");
  space.check_loss("--model model/ --no-pack", "loss");

  const std::string prompt = space.expected.at("prompt");
  const auto greedy = space.expected.at("greedy").get<std::vector<std::int32_t>>();
  CHECK(space.output("generate --model model --top-p 0 --length 20 --prompt '" + prompt + "'") ==
        prompt + data::Tokenizer(space / "model").decode(greedy) + '\n');

  train(space, 2, "--model model" + three_steps, "full");
  space.output("export full --to tuned");
  space.check_loss("--model tuned", "trained");

  train(space, 3, "--model model --init adapters" + three_steps, "lora");
  space.output("export lora --to apart --adapters");
  space.output("export lora --to merged");
  const TensorMap ours = io::read_weights(space / "apart");
  const TensorMap theirs = io::read_weights(space.fixtures / (family + "-trained.safetensors"));
  CHECK(ours.size() == theirs.size());
  CHECK(relative_distance(ours, theirs, io::read_weights(space / "adapters")) < 1e-4);
  for (const char* model : {"lora", "--model merged", "--model model --init apart"}) {
    space.check_loss(model, "adapted");
  }
}

TEST_CASE("a run with adapters saves only those, and resumes on its own base weights alone") {
  const LanguageSession space("llama");
  const std::string options =
      "--model model --data pairs.jsonl --val-split 0.2 --lora 2 --lora-targets q_proj,up_proj "
      "--steps 4 --batch-size 2 --exact --micro-batch 1 ";
  const Json summary = train(space, 2, options, "whole");
  CHECK(io::read_weights(space / "whole").size() == 8);
  CHECK(space.run(options + "--stop-at-step 2 --out parts").exit_code == 75);
  for (const auto& file : fs::recursive_directory_iterator(space / "parts/checkpoints")) {
    if (file.path().extension() != ".safetensors") continue;
    for (const auto& [name, tensor] : io::read_safetensors(file)) {
      CHECK((name.find(".lora_") != std::string::npos || name == "optimizer/steps"));
    }
  }

  fs::rename(space / "model", space / "moved");
  check_refused(space.run("--out parts"), "--base");
  check_refused(space.run("eval whole"), "--base");
  fs::copy(space / "moved", space / "other");
  TensorMap weights = io::read_weights(space / "other");
  weights.at("model.norm.weight").bytes()[0] ^= std::byte{1};
  io::write_safetensors(space / "other/model.safetensors", weights);
  for (const std::string command : {"--out parts", "eval whole", "export whole --to x",
                                    "--init whole --data pairs.jsonl --out next"}) {
    check_refused(space.run(command + " --base other"), "checksum");
  }
  train(space, 3, "--base moved", "parts");
  CHECK(same_model(space / "whole", space / "parts"));
  CHECK(std::abs(space.eval("parts").at("loss").get<double>() -
                 summary.at("val_loss").get<double>()) < 1e-5);
  CHECK_NOTHROW(app::load_run(space / "parts"));

  // A new run goes on from the adapters.
  train(space, 1, "--init parts --data pairs.jsonl --steps 1 --lr 0", "next");
  CHECK(same_model(space / "parts", space / "next"));
}

TEST_CASE("new adapters change nothing, and the same command resumes them over a run's weights") {
  const Session space;
  const std::string family = GENERATE("gpt-nano", "llama-nano");
  space.write("net.toml", "family = \"" + family + "\"\nlayers = 1\nwidth = 16\ncontext = 32\n");
  space.write("a.jsonl", "{\"text\": \"to be\"}\n{\"prompt\": \"or\", \"completion\": \" not\"}\n");
  train(space, 1, "--model net.toml --data a.jsonl --steps 300 --lr 0.01", "first");
  CHECK(space.output("generate first --prompt or --temperature 0") == "or not\n");
  const std::string options = "--init first --data a.jsonl --lora 1 --steps 2 --lr 0 --out second";
  CHECK(space.run(options + " --stop-at-step 1").exit_code == 75);
  space.output(options);
  space.output("export second --to folder");
  const Json scores = space.eval("first --data a.jsonl");
  CHECK(space.eval("second --data a.jsonl") == scores);
  space.write("a.txt", std::string(40, 'o'));
  CHECK(space.eval("--model folder --data a.txt") == space.eval("first --data a.txt"));
}

TEST_CASE("generating with a cache gives the tokens of the plain model, also past the context") {
  const Session space;
  const std::string family = GENERATE("gpt-nano", "llama-nano");
  space.write("net.toml", "family = \"" + family + "\"\nlayers = 2\nwidth = 16\ncontext = 24\n");
  std::string text;
  for (int at = 0; at < 500; ++at) text += static_cast<char>('a' + 9 * noise(at));
  space.write("a.txt", text);
  train(space, 1, "--model net.toml --data a.txt --steps 40 --lr 0.02", "run");
  const std::string made =
      space.output("generate run --temperature 0 --length 12 --prompt " + text.substr(0, 19));
  REQUIRE(made.size() == 32);
  LocalPredictor plain = app::load_run(space / "run");
  for (std::size_t end = 19; end < 31; ++end) {
    const std::string seen =
        made.substr(end - std::min<std::size_t>(end, 24), std::min<std::size_t>(end, 24));
    std::vector<std::int32_t> tokens(seen.begin(), seen.end());
    tokens.resize(24);
    std::vector<float> logits(tokens.size() * 256);
    plain.predict(Tensor({1, 24}, tokens).view(), logits);
    const std::span row = std::span(logits).subspan((seen.size() - 1) * 256, 256);
    CHECK(made[end] == std::ranges::max_element(row) - row.begin());
  }
}

TEST_CASE("a cache that grows gives the tokens of the plain model, on any number of ranks") {
  const LanguageSession space("llama");
  space.edit("model/config.json", {{"max_position_embeddings", 10000000}});
  train(space, 1, "--model model --init adapters --data pairs.jsonl --steps 1", "run");
  space.output("export run --to merged");
  // All ranks load the model again for each larger cache.
  for (const std::string model : {"run", "--model merged", "--model model --init adapters"}) {
    INFO(model);
    const std::string generate = "generate " + model + " --temperature 0 ";
    const ProcessResult result = space.train(2, generate + "--length 300 --prompt 1");
    require_success(result);
    CHECK(result.out == space.output(generate + "--length 300 --prompt 1"));
  }
  space.write("net.toml", "family = \"llama-nano\"\nlayers = 2\nwidth = 16\ncontext = 300\n");
  std::string text;
  for (int at = 0; at < 3000; ++at) text += static_cast<char>('a' + at * at % 23);
  space.write("a.txt", text);
  train(space, 1, "--model net.toml --data a.txt --steps 60 --batch-size 2 --lr 0.02", "bytes");
  const std::string made = space.output("generate bytes --temperature 0 --length 290 --prompt ab");
  REQUIRE(made.size() == 293);
  std::vector<std::int32_t> tokens(made.begin(), made.end());
  tokens.resize(300);
  std::vector<float> logits(tokens.size() * 256);
  app::load_run(space / "bytes").predict(Tensor({1, 300}, tokens).view(), logits);
  for (std::size_t at = 2; at < 292; ++at) {
    const std::span row = std::span(logits).subspan((at - 1) * 256, 256);
    CHECK(row[made[at]] > std::ranges::max(row) - 1e-4F);
  }
}

TEST_CASE("generate needs no memory for text that it never writes") {
  const LanguageSession space("qwen2");
  space.edit("model/config.json", {{"max_position_embeddings", 1000000}});
  const std::string generate = "generate --model model --temperature 0 --prompt 1 --length ";
  std::vector<std::int32_t> all(data::Tokenizer(space / "model").vocabulary());
  std::iota(all.begin(), all.end(), 0);
  space.write("model/generation_config.json", Json{{"eos_token_id", all}}.dump());
  const auto peak_of = [&](const std::string& length) {
    require_success(
        space.shell("/usr/bin/env python3 -c 'import resource, subprocess, sys; "
                    "subprocess.run(sys.argv[1:], check=True); "
                    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, "
                    "file=open(\"peak\", \"w\"))' " +
                    train_app() + ' ' + generate + length));
    return std::stod(read_file(space / "peak"));
  };
  CHECK(peak_of("900000") < 1.5 * peak_of("10"));
}

TEST_CASE("generate stops at any end token of the model") {
  const LanguageSession space("qwen2");
  const auto greedy = space.expected.at("greedy").get<std::vector<std::int32_t>>();
  space.write("model/generation_config.json", Json{{"eos_token_id", {0, greedy[3]}}}.dump());
  const std::string prompt = space.expected.at("prompt");
  CHECK(space.output("generate --model model --temperature 0 --prompt '" + prompt + "'") ==
        prompt + data::Tokenizer(space / "model").decode(std::span(greedy).first(3)) + '\n');
}

TEST_CASE("the rows of a published model are as long as its examples need") {
  const LanguageSession space("llama");
  space.edit("model/config.json", {{"max_position_embeddings", 100000}});
  const auto context_for = [&](int words) {
    std::string text;
    while (words-- > 0) text += "\n1";
    space.write("val.jsonl", Json{{"text", text}}.dump());
    const std::string out = "run" + std::to_string(text.size());
    train(space, 1, "--model model --data pairs.jsonl --val-data val.jsonl --steps 1", out);
    return Json::parse(read_file(space / out / "model.json")).at("input").at(0);
  };
  CHECK(context_for(5) == 256);
  CHECK(context_for(200) == 512);
  CHECK(context_for(3000) == 2048);
}

TEST_CASE("a key that would change the arithmetic is refused by name") {
  const LanguageSession space("qwen3");
  const std::string config = read_file(space / "model/config.json");
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"model_type": "gemma2"})", ".pt2"},
      {R"({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true})", "inverse_layer"},
      {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {R"({"hidden_act": "relu2"})", "hidden_act"},
      {R"({"rope_scaling": {"type": "longrope"}})", "longrope"},
      {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"({"layer_types": ["sliding_attention"]})", "layer_types"},
      {R"({"layer_types": null, "use_sliding_window": true, "max_window_layers": 1})",
       "use_sliding"},
      {R"({"num_key_value_heads": 3})", "num_key_value_heads"},
      {R"({"hidden_size": "16"})", "hidden_size"},
      {R"({"vocab_size": 399})", "has only 399"},
      {R"({"tie_word_embeddings": false})", "lm_head.weight"}};
  for (const auto& [changes, cause] : cases) {
    space.write("model/config.json", config);
    space.edit("model/config.json", Json::parse(changes));
    check_refused(space.run("--model model --data pairs.jsonl --out run"), cause);
  }
}

TEST_CASE("folders and options that do not go together get a message") {
  const LanguageSession space("llama");
  const auto refused = [&](const std::string& words, const std::string& cause) {
    check_refused(space.run(words + " --data pairs.jsonl"), cause);
  };
  refused("--model adapters", "--init");
  refused("--model llama-nano --lora 2", "pretrained weights");
  refused("--model model --lora 2 --lora-targets qproj", "qproj");
  refused("--model mlp --lora 2", "language models");
  refused("eval model", "--model model");
  fs::copy(space / "model", space / "other");
  space.edit("other/config.json", {{"rms_norm_eps", 0.5}});
  refused("--model model --init other", "rms_norm_eps");
  space.edit("adapters/adapter_config.json", {{"use_dora", true}});
  refused("--model model --init adapters", "use_dora");

  train(space, 1, "--model model --data pairs.jsonl --steps 1", "run");
  check_refused(space.run("export run --to model"), "no empty folder");
  check_refused(space.run("export run --to new --adapters"), "without --lora");
  CHECK(!fs::exists(space / "new"));
}

}  // namespace
}  // namespace lockstep::test
