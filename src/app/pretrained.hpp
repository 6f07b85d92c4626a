// What a command takes from the files beside --init.
#pragma once

#include <filesystem>
#include <string>

#include <lockstep/data/source.hpp>

#include "app/resolve.hpp"

namespace lockstep::app {

/// Where the files that go with --init lie.
std::filesystem::path folder_of_weights(const std::filesystem::path& init);

/// A valid list of transforms, with the size and the normalization of `from` where it has none.
std::string completed_transforms(const std::string& list, const std::string& from);

/// Checks the model against the config.json beside --init, and gives the transforms its image size
/// and normalization where they have none. A run that resumes takes both from what it stored. All
/// ranks call it together, and only rank 0 reads files. Throws InputError.
void settle_pretrained(Communicator& communicator, const CommandLine& line, Resolved& resolved);

/// Throws InputError if that normalization was added to inputs that are not from 0 to 1, such as
/// arrays that are normalized already.
void require_pixels(const Resolved& resolved, const data::Source& source);

}  // namespace lockstep::app
