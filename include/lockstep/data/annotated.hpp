#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// Text that goes with each example, and that the model does not get. A table's Source implements
/// this for its `keep_columns`, and dynamic_cast reaches it.
class LOCKSTEP_API Annotated {
 public:
  virtual ~Annotated() = default;
  virtual std::vector<std::string> annotation_names() const = 0;
  /// Returns an example's annotations, one for each name.
  virtual std::vector<std::string> annotations(std::int64_t id) const = 0;
};

/// Returns the path of each image that `open` finds with the same arguments, as the annotation
/// "file". All ranks call it together.
LOCKSTEP_API std::shared_ptr<const Annotated> image_file_names(const Paths& paths,
                                                               const OpenOptions& options);

}  // namespace lockstep::data
