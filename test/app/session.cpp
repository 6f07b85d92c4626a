#include "app/session.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include <lockstep/core/random.hpp>
#include <lockstep/data/datasets.hpp>
#include <lockstep/data/sheet.hpp>

namespace lockstep::test {

Session::Session() {
  write("net.toml", "family = 'mlp'\nhidden = [16]\n");
  write("gpt.toml", "family = 'gpt-nano'\nlayers = 1\nheads = 2\nwidth = 32\ncontext = 16\n");
}

ProcessResult Session::run(const std::string& words) const {
  return shell(train_app() + " " + words);
}

std::string Session::output(const std::string& words) const {
  CAPTURE(words);
  const ProcessResult result = run(words);
  require_success(result);
  return result.out;
}

Json Session::eval(const std::string& words) const {
  return Json::parse(output("eval " + words));
}

std::vector<std::vector<std::string>> Session::cells(const std::string& name) const {
  std::vector<std::vector<std::string>> rows;
  for (const std::string& line : split(read_file(path() / name), '\n')) {
    rows.push_back(split(line, ','));
  }
  return rows;
}

void Session::write_table(const std::string& name, const std::string& header, int rows,
                          const std::function<std::string(int)>& row) const {
  std::string text = header + '\n';
  for (int index = 0; index < rows; ++index) text += row(index) + '\n';
  std::filesystem::create_directories((path() / name).parent_path());
  write(name, text);
}

void Session::write_image(const std::string& name, float level) const {
  Tensor pixels(DType::f32, {1, 3, 8, 8});
  std::ranges::fill(pixels.values<float>(), level);
  const data::Dataset one = data::from_tensors(std::move(pixels), Tensor(DType::i32, {1}));
  std::filesystem::create_directories((path() / name).parent_path());
  data::write_sheet(path() / name, *one, std::array{data::ExampleKey{}}, {});
}

void Session::write_trees() const {
  for (float level = 0.1F; const char* const tree : {"ash", "elm", "oak"}) {
    for (int index = 0; index < 4; ++index) {
      write_image(fmt::format("train/{}/{}.png", tree, index),
                  level + 0.02F * static_cast<float>(index));
    }
    level += 0.35F;
  }
}

double noise(int index) {
  return 0x1p-32 * Random(1, Purpose::named("test"), 0, index).bits(0);
}

}  // namespace lockstep::test
