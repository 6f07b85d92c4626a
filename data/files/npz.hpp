// Reads .npz files, which are zip archives of .npy files. The caller adds the file's name to any
// InputError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/files/paths.hpp"
#include "data/files/records.hpp"
#include "io/archive.hpp"

namespace lockstep::data {

/// Splits `OpenOptions::input_key` at its commas. An empty key gives one empty name.
std::vector<std::string> input_keys(const OpenOptions& options);

class Npz {
 public:
  /// The names of a subset's arrays. Those that the options do not ask for are empty.
  struct Choice {
    std::vector<std::string> inputs;
    std::string labels = {};
    std::string mask = {};
  };

  /// Lists the arrays in a file of `size` bytes.
  Npz(std::int64_t size, io::Archive::Read read);

  /// Chooses a subset's arrays by the options' keys, or else by usual names such as Keras's x_train
  /// and y_test. The key "u" also finds u_train and u_test. Returns nothing if the test set is
  /// asked for and there is none.
  std::optional<Choice> choose(Subset subset, const OpenOptions& options) const;
  bool has(std::string_view name) const;
  /// Reads booleans as i8, so that they do not pass for pixels.
  Tensor read(const std::string& name) const;

 private:
  /// Finds the only array with a usual name, in the subset that `word` marks, if it is not empty.
  std::optional<std::string> find(KeyKind kind, std::string_view word) const;
  /// Does the same for the array that `key` names, unless the key is empty.
  std::optional<std::string> find(KeyKind kind, const std::string& key,
                                  std::string_view word) const;
  std::optional<Choice> choose_test_set(const OpenOptions& options) const;
  /// Throws InputError unless the subset has a mask, or the file one for all.
  std::string choose_mask(const std::string& key, std::string_view word) const;

  std::int64_t size_;
  io::Archive::Read read_;
  std::vector<std::string> names_;
};

}  // namespace lockstep::data
