// Relates the names in a file of weights to those of a model's variables.
#pragma once

#include <map>
#include <set>
#include <string>

#include <lockstep/core/tensor.hpp>

namespace lockstep {

using Names = std::set<std::string, std::less<>>;

struct StoredTensor {
  /// As the file spells it, for messages.
  std::string name;
  Tensor value;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// The tensors by the names that the model would give them: without the prefix of a module that
/// wrapped it, and with torchvision's names for a ResNet of transformers. Throws InputError if
/// `file` holds the model twice.
StoredTensors match_names(const std::string& file, TensorMap tensors, const Names& variables);

/// Such as "12 blocks in h, and the model has 6". Empty if all lists of blocks that both have are
/// equally long.
std::string compare_depths(const Names& stored, const Names& variables);

}  // namespace lockstep
