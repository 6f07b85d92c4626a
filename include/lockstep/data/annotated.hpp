#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// Text beside each example that the model does not get. A table's source is one too, with its
/// `keep_columns`: ask with dynamic_cast.
class LOCKSTEP_API Annotated {
 public:
  virtual ~Annotated() = default;
  virtual std::vector<std::string> annotation_names() const = 0;
  /// One for each name.
  virtual std::vector<std::string> annotations(std::int64_t id) const = 0;
};

/// The annotation "file" for the images that `open` finds with the same arguments. All ranks call
/// it together.
LOCKSTEP_API std::shared_ptr<const Annotated> image_file_names(const Paths& paths,
                                                               const OpenOptions& options);

}  // namespace lockstep::data
