#include "app/data/outputs.hpp"

#include <cstdio>
#include <iostream>
#include <system_error>

#include <fmt/core.h>

#include "data/sampling/overlap.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// With --format images, a folder may also hold earlier answers, which nothing reads.
bool is_passed_over(const Settings& settings, const fs::path& file, const fs::path& input) {
  std::error_code ignored;
  return settings.format == "images" && fs::is_directory(input, ignored) &&
         data::format_of({file}) != data::Format::images;
}

}  // namespace

void refuse_to_replace_input(std::string_view option, const fs::path& output,
                             const Settings& settings, const std::vector<fs::path>& other_inputs) {
  std::error_code ignored;
  if (!fs::exists(output, ignored)) return;
  data::Paths inputs{settings.labels, settings.val_labels, settings.model, settings.init,
                     settings.config};
  if (!settings.tokenizer.empty()) {
    inputs.insert(inputs.end(),
                  {settings.tokenizer / "vocab.json", settings.tokenizer / "merges.txt"});
  }
  for (const data::Paths* more : {&settings.data, &settings.val_data, &other_inputs}) {
    inputs.insert(inputs.end(), more->begin(), more->end());
  }
  for (const fs::path& input : inputs) {
    if (input.empty()) continue;
    for (const fs::path& file : data::files_of({input})) {
      if (!fs::equivalent(output, file, ignored) || is_passed_over(settings, file, input)) continue;
      throw InputError(fmt::format("{0} {1} would overwrite the input {2}.\nGive {0} another file.",
                                   option, output.string(), file.string()));
    }
  }
}

void print_result(std::string_view text) {
  if (!(std::cout << text << std::flush) || std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw Error("cannot write to the standard output");
  }
}

}  // namespace lockstep::app
