#pragma once

#include <cmath>
#include <filesystem>
#include <string>

#include "app/session.hpp"

namespace lockstep::test {

/// It has one family's model in model/, its adapters in adapters/, and pairs.jsonl.
struct LanguageSession : Session {
  explicit LanguageSession(const std::string& family) {
    std::filesystem::copy(fixtures / family, *this / "model");
    std::filesystem::copy(std::filesystem::path(SOURCE_ROOT) / "test/data/text/fixtures/llama3",
                          *this / "model");
    std::filesystem::copy(fixtures / (family + "-adapters"), *this / "adapters");
    std::filesystem::copy(fixtures / "pairs.jsonl", path());
    expected = Json::parse(read_file(fixtures / "expected.json"));
    expected.update(Json(expected.at(family)));
  }

  double loss_of(const std::string& model) const {
    return eval(model + " --data pairs.jsonl").at("loss");
  }
  void check_loss(const std::string& model, const char* key) const {
    INFO(model);
    CHECK(std::abs(loss_of(model) - expected.at(key).get<double>()) < 2e-5);
  }
  void edit(const std::string& name, const Json& changes) const {
    Json contents = Json::parse(read_file(*this / name));
    contents.update(changes);
    write(name, contents.dump());
  }

  const std::filesystem::path fixtures = std::filesystem::path(FIXTURES) / "language";
  Json expected;
};

}  // namespace lockstep::test
