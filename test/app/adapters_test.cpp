// Which weights a job takes for a language model and its adapters, and what it exports.
#include <filesystem>
#include <fstream>
#include <thread>

#include <lockstep/io/safetensors.hpp>

#include "app/language_session.hpp"
#include "checkpoint/initial_weights.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

const std::string one_step = " --data pairs.jsonl --steps 1 ";

TEST_CASE("adapters keep a base that its own run prunes, rewrites or loses") {
  const LanguageSession space("llama");
  const std::string full =
      "--model model --data pairs.jsonl --lr 0.01 --checkpoint-every 1 --keep-checkpoints 1 ";
  train(space, 1, full + "--steps 2", "full");
  const fs::path checkpoint = fs::directory_iterator(space / "full/checkpoints")->path();
  const std::vector<std::string> starts{"--init full", "--init full/model.safetensors",
                                        "--init " + checkpoint.string(),
                                        "--model model --base full"};
  const std::string start = starts.at(GENERATE(0, 1, 2, 3));
  CAPTURE(start);
  const double before = space.loss_of("full");
  const std::string lora = start + " --lora 2 --data pairs.jsonl --steps 3 --lr 0 --out lora";
  CHECK(space.run(lora + " --stop-at-step 1").exit_code == 75);
  train(space, 1, full + "--steps 5", "full");
  REQUIRE(!fs::exists(checkpoint));
  require_success(space.train(2, start.starts_with("--init") ? lora : "--out lora"));
  fs::remove_all(space / "full");
  train(space, 1, "--init lora --lr 0" + one_step, "next");
  fs::remove_all(space / "lora");
  fs::rename(space / "next", space / "moved");
  CHECK(std::abs(space.loss_of("moved") - before) < 1e-5);
  CHECK_THAT(space.output("export moved --to apart --adapters"), mentions("full, whose folder"));
}

TEST_CASE("the options of LoRA must be those of the adapters that a job starts from") {
  const LanguageSession space("llama");
  train(space, 1, "--model model --lora 2 --lora-alpha 3 --lora-targets v_proj,q_proj" + one_step,
        "run");
  CHECK_THAT(space.output("export run --to apart --adapters"), !mentions("note"));
  for (const std::string init :
       {"run", "run/model.safetensors", "apart", "apart/adapter_model.safetensors"}) {
    const std::string start = "--model model --init " + init + one_step;
    check_refused(space.run(start + "--lora 4"), "have 2.");
    check_refused(space.run(start + "--lora-alpha 4"), "have 3");
    check_refused(space.run(start + "--lora-targets q_proj"), "have q_proj,v_proj.");
    check_refused(space.run(start + "--lora-targets all-linear"), "have q_proj,v_proj.");
    space.output(start + "--lora 2 --lora-alpha 3 --lora-targets q_proj,v_proj");
  }
}

TEST_CASE("exported targets mean exactly the adapted layers") {
  const LanguageSession space("gpt2");
  const std::vector<std::pair<std::string, Json>> cases{
      {"attn", {"h.0.attn.c_attn", "h.0.attn.c_proj", "h.1.attn.c_attn", "h.1.attn.c_proj"}},
      {"mlp.c_proj", {"h.0.mlp.c_proj", "h.1.mlp.c_proj"}},
      {"c_proj,c_fc", {"c_fc", "c_proj"}},
      {"all-linear", {"c_attn", "c_fc", "c_proj"}}};
  for (const auto& [targets, modules] : cases) {
    train(space, 1, "--model model --lora 1 --lora-targets " + targets + one_step, targets);
    space.output("export " + targets + " --adapters --to apart");
    const Json config = Json::parse(read_file(space / "apart/adapter_config.json"));
    CHECK(config.at("target_modules") == modules);
    CHECK(space.loss_of("--model model --init apart") == space.loss_of(targets));
    fs::remove_all(space / "apart");
  }
}

TEST_CASE("export writes to a new or an empty folder, however it is spelt") {
  const LanguageSession space("llama");
  train(space, 1, "--model model" + one_step, "run");
  for (const char* name : {"empty", "slash", "here", "target"}) fs::create_directory(space / name);
  fs::create_directory_symlink("target", space / "link");
  for (const std::string to : {"new", "deep/new/", "dot/.", "empty", "slash/", "link"}) {
    space.output("export run --to " + to);
    CHECK(io::read_weights(space / to).size() == io::read_weights(space / "run").size());
  }
  // The shell must see the files in its own working folder.
  require_success(space.shell(
      R"(env -C here sh -c '"$0" export ../run --to . && test -f config.json' )" + train_app()));
  CHECK_THAT(space.shell("find . -name '*partial*'").out, !mentions("partial"));
}

TEST_CASE("the export of a model of bytes says where its examples end") {
  const Session space;
  space.write("a.jsonl", "{\"text\": \"to be\"}\n");
  space.write("a.txt", std::string(300, 'o'));
  for (const std::string kind : {"jsonl", "txt"}) {
    train(space, 1, "--model gpt.toml --steps 1 --data a." + kind, kind);
    space.output("export " + kind + " --to from-" + kind);
    space.output("generate --length 1 --model from-" + kind);
  }
  CHECK(Json::parse(read_file(space / "from-jsonl/generation_config.json")).at("stop_strings") ==
        Json::array({"<|endoftext|>"}));
  CHECK(!fs::exists(space / "from-txt/generation_config.json"));
}

TEST_CASE("no command takes other weights than --model names") {
  const LanguageSession space("gpt2");
  train(space, 1, "--model model --lora 2" + one_step, "run");
  fs::copy(space / "model", space / "gpt2");
  CHECK(space.loss_of("--model ./gpt2 --init run") == space.loss_of("run"));
  TensorMap weights = io::read_weights(space / "gpt2");
  weights.begin()->second.bytes()[0] ^= std::byte{1};
  io::write_safetensors(space / "gpt2/model.safetensors", weights);
  fs::copy(space / "adapters", space / "model");
  for (const std::string command :
       {"train --data pairs.jsonl", "eval --data pairs.jsonl", "generate"}) {
    check_refused(space.run(command + " --model gpt2"), "--model ./gpt2");
    check_refused(space.run(command + " --model ./gpt2 --init run"), "checksum");
    check_refused(space.run(command + " --model model"), "--init model");
  }
  space.check_loss("--model model --init model/model.safetensors", "loss");
  CHECK(space.loss_of("--model model --init model") ==
        space.loss_of("--model model --init adapters"));
}

TEST_CASE("only rank 0 needs to see a folder of adapters") {
  const LanguageSession space("llama");
  fs::create_directory(space / "host");
  fs::copy(space / "model", space / "host/model");
  fs::copy(space / "pairs.jsonl", space / "host");
  const auto on_two_hosts = [&](const std::string& words) {
    const std::string command = train_app() + ' ' + words + " --model model --init adapters";
    const ProcessResult result =
        space.shell(launcher(1) + command + " : -np 1 env -C host " + command);
    require_success(result);
    return result.out;
  };
  on_two_hosts(one_step + "--lr 0 --out run");
  const double loss = Json::parse(on_two_hosts("eval --data pairs.jsonl")).at("loss");
  CHECK(std::abs(loss - space.loss_of("run")) < 1e-5);
}

TEST_CASE("weights are read for their checksum once, and again when they change") {
  const TempDir folder;
  constexpr std::size_t size = 1U << 20U;
  folder.write("a.safetensors", std::string(size, 'a'));
  // The file's time must lie in an earlier tick of the clock.
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const auto bytes_read = [] {
    std::string name;
    std::size_t count = 0;
    std::ifstream("/proc/self/io") >> name >> count;
    return count;
  };
  const std::string first = checksum_of_weights(folder / "a.safetensors");
  const std::size_t before = bytes_read();
  CHECK(checksum_of_weights(folder / "a.safetensors") == first);
  CHECK(bytes_read() - before < size);
  std::fstream(folder / "a.safetensors") << 'b';
  CHECK(checksum_of_weights(folder / "a.safetensors") != first);
}

TEST_CASE("a message about adapters or a model's folder names the cause") {
  const LanguageSession space("llama");
  const auto refused = [&](const std::string& words, const std::string& cause) {
    const ProcessResult result = space.run(words + " --data pairs.jsonl");
    check_refused(result, cause);
    return result.err;
  };
  CHECK_THAT(refused("--model model --out model", "another folder"), !mentions("remove"));
  refused("--init adapters", "only adapters");
  refused("eval --init adapters", "only adapters");
  refused("data", "a language model's folder");
  CHECK_THAT(refused("--model model --lora 2 --lora-targets c_attn", "gate_proj"),
             mentions("all-linear"));

  const std::string name = "adapters/adapter_config.json";
  const double loss = space.loss_of("--model model --init adapters");
  space.edit(name, {{"target_modules", "all-linear"}});
  CHECK(space.loss_of("--model model --init adapters") == loss);
  space.edit(name, {{"target_modules", {"q_proj", "lm_head"}}});
  for (const std::string command : {"train", "eval"}) {
    CHECK_THAT(refused(command + " --model model --init adapters", "config of the adapters"),
               !mentions("--lora-targets"));
  }
  space.edit(name, {{"layers_to_transform", 0}, {"layers_pattern", "layers"}});
  refused("--model model --init adapters", "layers_to_transform");
  space.write(name, "{\n\"r\": 2,\n}");
  refused("--model model --init adapters", "line 3");
}

}  // namespace
}  // namespace lockstep::test
