// How the commands read JSONL: its keys, its context, its validation set and its notes.
#include <filesystem>

#include <fmt/core.h>

#include <lockstep/data/text.hpp>

#include "app/language_session.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

std::string lines(int first, int end) {
  std::string text;
  for (int at = first; at < end; ++at) text += fmt::format("{{\"text\": \"no. {}\"}}\n", at);
  return text;
}

TEST_CASE("a run is not validated on JSONL that its parent was trained on") {
  const Session space;
  space.write("a.jsonl", lines(0, 200));
  space.write("larger.jsonl", lines(0, 300));
  space.write("seen.jsonl", lines(0, 100));
  space.write("new.jsonl", lines(300, 400));
  train(space, 1, "--model gpt.toml --data a.jsonl --val-split 0.1 --steps 1", "parent");
  const std::string next = "--init parent --steps 1 --data ";
  for (const char* data : {"new.jsonl --val-data seen.jsonl", "a.jsonl --val-split 0.5",
                           "larger.jsonl --val-split 0.5"}) {
    check_refused(space.train(2, next + data), "was trained on");
  }
  train(space, 2, next + "a.jsonl --val-split 0.1", "same");
  train(space, 1, next + "a.jsonl --val-data new.jsonl", "other");
  space.write("a.jsonl", lines(0, 300));
  check_refused(space.run(next + "a.jsonl --val-split 0.1"), "have changed");
  fs::remove(space / "a.jsonl");
  train(space, 2, next + "new.jsonl --val-split 0.1", "gone");
}

TEST_CASE("validation files are left out of a folder or a pattern of JSONL") {
  const Session space;
  fs::create_directory(space / "u");
  space.write("u/train.jsonl", lines(0, 50));
  space.write("u/dev.jsonl", lines(50, 70));
  const std::string data = "data --model gpt.toml --val-data ./u/dev.jsonl --data ";
  for (const char* paths : {"u", "'u/*.jsonl'", "u/*.jsonl"}) {
    CHECK_THAT(space.output(data + paths), mentions("50 examples"));
  }
  check_refused(space.run(data + "u/dev.jsonl"), "not held out");
}

TEST_CASE("a run scores JSONL in its own context") {
  const LanguageSession space("llama");
  train(space, 1, "--model model --data pairs.jsonl --context 24 --steps 1", "run");
  CHECK(space.loss_of("run") == space.loss_of("run --context 24"));
  CHECK(space.loss_of("run") != space.loss_of("run --context 160"));
}

TEST_CASE("data shows the rows of training, and what is in the loss") {
  const LanguageSession space("llama");
  space.edit("model/config.json", {{"max_position_embeddings", 100000}});
  const data::Tokenizer tokenizer(space / "model");
  const std::string leading = tokenizer.decode(tokenizer.leading_tokens());
  const std::string end = tokenizer.decode(tokenizer.end_tokens());
  space.write(
      "a.jsonl",
      "{\"prompt\": \"the cat\\n\", \"completion\": \"went over the river\"}\n{\"text\": \"a\"}\n");
  for (const char* model : {"model", "model --no-pack", "model/config.json"}) {
    const std::string shown = space.output(fmt::format("data --data a.jsonl --model {}", model));
    for (const std::string& line :
         std::vector<std::string>{"format: jsonl\n", "  rows: ", "input: i32 [256]",
                                  "  not in the loss: \"" + leading + "the cat\\n\"\n",
                                  "  in the loss: \"went over the river" + end + "\"\n"}) {
      CHECK_THAT(shown, mentions(line));
    }
    CHECK_THAT(shown, !mentions("doubled"));
  }

  const std::string both = Json{{"prompt", leading + "a"}, {"completion", "b" + end}}.dump();
  space.write("a.jsonl", both + '\n' + Json{{"text", leading + "c"}}.dump());
  // The second job finds the tokens in the cache.
  for (const int ranks : {2, 1}) {
    const std::string shown = space.train(ranks, "data --model model --data a.jsonl").out;
    CHECK_THAT(shown, mentions("leading token is doubled in 2 examples"));
    CHECK_THAT(shown, mentions("end token is doubled in 1 example,"));
  }
}

TEST_CASE("--input-key and --label-key name the prompt and the completion") {
  const LanguageSession space("llama");
  space.write("a.jsonl", R"({"Q": "the cat", "a": "went", "b": "dog"})");
  space.write("b.jsonl", R"({"prompt": "the cat", "completion": "went"})");
  const std::string eval = "--model model --data a.jsonl --input-key q --label-key ";
  CHECK(space.eval(eval + "a") == space.eval("--model model --data b.jsonl"));
  CHECK(space.eval(eval + "a") != space.eval(eval + "b"));
  train(space, 1, eval + "a --steps 1 --lr 0", "run");
  CHECK(space.eval("run --data a.jsonl") == space.eval(eval + "a"));
  space.output("predict run --data a.jsonl --to a.npy");
  check_refused(space.run("eval " + eval + "q"), "one key each");
  check_refused(space.run("eval --model model --data a.jsonl"), "--input-key");
}

TEST_CASE("a message about JSONL gives a remedy that can work") {
  const LanguageSession space("llama");
  const auto refused = [&](const Json& line, const std::string& command, const std::string& cause) {
    space.write("a.jsonl", line.dump());
    check_refused(space.run(command + " --model model --data a.jsonl"), cause);
  };
  refused({{"prompt", "a"}}, "predict --to a.npy", "generate");
  refused({{"prompt", Json::array({{{"role", "user"}}})}, {"completion", "b"}}, "train",
          "apply_chat_template");
  const auto pair = [](std::size_t tokens) {
    return Json{{"prompt", std::string(tokens, '\1')}, {"completion", "b"}};
  };
  refused(pair(100), "train --context 50", "Raise --context");
  refused(pair(200), "train", "at most 160");
  space.write("a.jsonl", pair(200).dump() + '\n' + pair(2).dump());
  CHECK_THAT(space.output("data --model model --data a.jsonl"), mentions("at most 160"));
}

}  // namespace
}  // namespace lockstep::test
