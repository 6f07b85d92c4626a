// Chooses among the arrays of a .npz or HDF5 file, by the options' keys or by usual names. The
// caller adds the file's name to any InputError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/arrays/array.hpp"
#include "data/files/paths.hpp"

namespace lockstep::data {

/// A file that holds several arrays by name.
class ArrayFile {
 public:
  virtual ~ArrayFile() = default;
  virtual bool has(const std::string& name) const = 0;
  /// The arrays among which to search. Listing them may take long.
  virtual const std::vector<std::string>& names() const = 0;
  /// Booleans become i8, so that they do not pass for pixels.
  virtual Array open(const std::string& name) const = 0;
  /// Does only the part of `open` that writes to the cache, if there is any.
  virtual void unpack(const std::string& /*name*/) const {}
};

/// Splits `OpenOptions::input_key` at its commas. An empty key gives one empty name.
std::vector<std::string> input_keys(const OpenOptions& options);

/// The names of the arrays that are the channels of one field.
using ChannelNames = std::vector<std::string>;

/// The names of a subset's arrays. Those that the options do not ask for are empty.
struct ArrayChoice {
  std::vector<ChannelNames> inputs;
  ChannelNames labels = {};
  std::string mask = {};
};

/// Usual names are such as Keras's x_train and y_test. The key "u" also finds u_train, train/u and
/// the like. Returns nothing if the test set is asked for and there is none.
std::optional<ArrayChoice> choose_arrays(const ArrayFile& file, Subset subset,
                                         const OpenOptions& options);

}  // namespace lockstep::data
