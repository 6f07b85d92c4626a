// The folders of labelled images, whose names are their classes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/files/agreement.hpp"

namespace lockstep::data {

/// Of a labelled image's key.
std::string_view class_of(std::string_view key);

/// Refuses folders that are something else than classes, such as the sets of a download.
void check_class_folders(const Agreement& files, const OpenOptions& options);

/// A note if torchvision's ImageFolder would number the classes otherwise.
std::optional<std::string> note_on_class_order(const Listing& listing);

}  // namespace lockstep::data
