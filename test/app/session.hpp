#pragma once

#include <functional>
#include <string>
#include <vector>

#include "app/checks.hpp"

namespace lockstep::test {

/// A workspace for tests of several commands in a row. It also holds net.toml, a tiny MLP, and
/// gpt.toml, a tiny language model.
class Session : public Workspace {
 public:
  Session();

  /// Runs `train_app WORDS` as a lone rank.
  ProcessResult run(const std::string& words) const;
  /// The stdout of a command that must succeed.
  std::string output(const std::string& words) const;
  /// What `eval WORDS` prints.
  Json eval(const std::string& words) const;
  /// The cells of a CSV file that has no quotes.
  std::vector<std::vector<std::string>> cells(const std::string& name) const;

  /// Writes a header, and then `row(i)` for each i below `rows`.
  void write_table(const std::string& name, const std::string& header, int rows,
                   const std::function<std::string(int)>& row) const;
  /// Writes an image of one grey level, and makes its folder.
  void write_image(const std::string& name, float level) const;
  /// Writes train/ash, train/elm and train/oak, whose images are dark, grey and light.
  void write_trees() const;
};

/// A number from 0 to 1 that looks random, and is the same in every run.
double noise(int index);

}  // namespace lockstep::test
