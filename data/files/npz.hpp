// .npz: a zip archive of .npy files. Errors are InputErrors, to which the caller adds the name.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/files/archive.hpp"
#include "data/files/keys.hpp"
#include "data/files/names.hpp"

namespace lockstep::data {

class Npz {
 public:
  /// The names of two arrays. That of the labels is empty if none are wanted.
  struct Pair {
    std::string inputs;
    std::string labels;
  };

  /// Of a file of `size` bytes.
  Npz(std::int64_t size, Archive::Read read);

  /// The arrays of a set, by the options' keys or else by their names, such as Keras's x_train and
  /// y_test. Nothing if a test set is asked for and there is none.
  std::optional<Pair> choose(Role role, const OpenOptions& options) const;
  /// Booleans come as i8.
  Tensor read(const std::string& name) const;

 private:
  /// The usual name for one part, in the set that `word` marks, or in none.
  std::optional<std::string> find(Key part, std::string_view word) const;

  std::int64_t size_;
  Archive::Read read_;
  std::vector<std::string> names_;
};

}  // namespace lockstep::data
