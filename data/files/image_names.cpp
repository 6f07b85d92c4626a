#include <utility>

#include <lockstep/data/annotated.hpp>

#include "data/files/agreement.hpp"

namespace lockstep::data {
namespace {

class FileNames final : public Annotated {
 public:
  explicit FileNames(Listing listing) : listing_(std::move(listing)) {}

  std::vector<std::string> annotation_names() const override { return {"file"}; }
  std::vector<std::string> annotations(std::int64_t id) const override {
    return {listing_.name(listing_.entries.at(id))};
  }

 private:
  Listing listing_;
};

}  // namespace

std::shared_ptr<const Annotated> image_file_names(const Paths& paths, const OpenOptions& options) {
  return std::make_shared<FileNames>(agree_on_files(paths, options).listing);
}

}  // namespace lockstep::data
