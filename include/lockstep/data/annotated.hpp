#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep::data {

/// What a source may be besides: one with text beside each example that the model does not get,
/// such as a table's `keep_columns` or an image's file name. Ask with dynamic_cast.
class Annotated {
 public:
  virtual ~Annotated() = default;
  virtual std::vector<std::string> annotation_names() const = 0;
  /// One for each name.
  virtual std::vector<std::string> annotations(std::int64_t id) const = 0;
};

}  // namespace lockstep::data
