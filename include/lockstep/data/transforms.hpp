#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <lockstep/core/api.hpp>
#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// What is done to each image before the model gets it. Random choices are a function of the seed,
/// the epoch and the example.
class LOCKSTEP_API Transforms {
 public:
  struct Steps;

  /// None.
  Transforms() = default;
  /// From a list such as "random-resized-crop:224,flip,normalize:imagenet". Throws InputError.
  explicit Transforms(std::string_view list);

  bool empty() const { return steps_ == nullptr; }
  /// The list, in its one spelling.
  std::string to_string() const;
  /// The same without chance: what validation and prediction use unless told otherwise.
  Transforms for_evaluation() const;

 private:
  std::shared_ptr<const Steps> steps_;
};

/// Transforms the first field of each example, which must be an image.
LOCKSTEP_API Dataset transform(Dataset dataset, const Transforms& transforms);

}  // namespace lockstep::data
