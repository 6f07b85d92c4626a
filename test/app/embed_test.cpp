// The commands as calls, on a program's own data.
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <lockstep/app/embed.hpp>
#include <lockstep/data/pipeline.hpp>

#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::app {
namespace {

TEST_CASE("a command runs as a call, stops on a signal, and gives the handlers back") {
  const test::TempDir folder;
  const std::string run = (folder.path() / "run").string();
  std::atomic<bool> interrupts = true;
  const auto look_up = [&](const data::ExampleKey& key, data::Example example) {
    if (key.epoch == 1 && interrupts.exchange(false) && std::raise(SIGINT) != 0) std::abort();
    example.field<float>(0)[0] = key.id % 2 == 0 ? -1 : 1;
    example.field<std::int32_t>(1)[0] = static_cast<std::int32_t>(key.id % 2);
  };
  const OwnData own{
      {"signs", data::from_function(16, {{"input", DType::f32, {1}}, {"label", DType::i32, {}, 2}},
                                    look_up)}};
  const std::vector<std::string> train{"--model=mlp",    "--data=own://signs", "--epochs=20",
                                       "--batch-size=8", "--device=cpu",       "--out=" + run};
  const auto handler = std::signal(SIGINT, SIG_IGN);
  std::vector<Reply> replies;
  run_on_threads(1, [&](Communicator& rank) {
    replies.push_back(run_command(rank, train, own));
    replies.push_back(run_command(rank, train, own));
    replies.push_back(run_command(rank, {"eval", run, "--data=own://signs", "--device=cpu"}, own));
  });
  CHECK(std::signal(SIGINT, handler) == SIG_IGN);
  CHECK(replies.at(0).fit.value().ending == Ending::interrupt);
  CHECK(replies.at(1).fit.value().steps == 40);
  CHECK(nlohmann::json::parse(replies.at(2).text).at("accuracy") == 1);

  const auto without_data = [&](Communicator& rank) { run_command(rank, train); };
  CHECK_THROWS_WITH(run_on_threads(1, without_data), test::mentions("held in memory"));
  CHECK_THROWS_AS(check_words({"--epoch=1"}), InputError);
}

}  // namespace
}  // namespace lockstep::app
