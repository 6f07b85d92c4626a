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
  struct Parsed;

  /// No transforms.
  Transforms() = default;
  /// Parses a list such as "random-resized-crop:224,flip,normalize:imagenet". Throws InputError.
  explicit Transforms(std::string_view list);

  bool empty() const { return parsed_ == nullptr; }
  /// The list in canonical form.
  std::string to_string() const;
  /// The list with each random transform replaced by its deterministic form. Validation and
  /// prediction use this by default.
  Transforms for_evaluation() const;

 private:
  std::shared_ptr<const Parsed> parsed_;
};

/// Transforms the first field of each example, which must be an image.
LOCKSTEP_API Dataset transform(Dataset dataset, const Transforms& transforms);

}  // namespace lockstep::data
