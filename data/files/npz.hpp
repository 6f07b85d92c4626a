// Reads .npz files, which are zip archives of .npy files. The caller adds the file's name to any
// InputError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/files/archive.hpp"
#include "data/files/paths.hpp"
#include "data/files/records.hpp"

namespace lockstep::data {

class Npz {
 public:
  /// The names of two arrays. `labels` is empty if the data set is not labelled.
  struct Pair {
    std::string inputs;
    std::string labels;
  };

  /// Lists the arrays in a file of `size` bytes.
  Npz(std::int64_t size, Archive::Read read);

  /// Chooses a subset's arrays by the options' keys, or else by usual names such as Keras's x_train
  /// and y_test. Returns nothing if the test set is asked for and there is none.
  std::optional<Pair> choose(Subset subset, const OpenOptions& options) const;
  /// Reads booleans as i8, so that they do not pass for pixels.
  Tensor read(const std::string& name) const;

 private:
  /// Finds the only array with a usual name, in the subset that `word` marks, if it is not empty.
  std::optional<std::string> find(KeyKind kind, std::string_view word) const;

  std::int64_t size_;
  Archive::Read read_;
  std::vector<std::string> names_;
};

}  // namespace lockstep::data
