// What a command takes from the config.json and preprocessor_config.json that timm and transformers
// save beside pretrained weights: a check of the architecture, and the image transforms.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <lockstep/data/source.hpp>

#include "app/resolve.hpp"

namespace lockstep::app {

/// The two parts of a list of transforms that pretrained weights depend on. Either may be empty.
struct Preprocessing {
  /// Such as "resize:256,center-crop:224".
  std::string size;
  /// Such as "normalize:imagenet".
  std::string normalization;
};

/// Throws InputError, naming the key, if the config.json in `folder` describes another network than
/// `architecture`, which messages call `model`.
void check_architecture(const std::filesystem::path& folder,
                        const models::Architecture& architecture, std::string_view model);

/// Returns what the weights in `folder` expect of an image. Throws InputError.
Preprocessing read_preprocessing(const std::filesystem::path& folder);

/// Adds the size and the normalization of `from` to a valid list of transforms, where it has none.
std::string completed_transforms(const std::string& list, const std::string& from);

/// Checks the model against the config.json beside --init, and gives the transforms its image size
/// and normalization where they have none. A run that resumes takes both from what it stored. All
/// ranks call it together, and only rank 0 reads files. Throws InputError.
void apply_pretrained_config(Communicator& communicator, const CommandLine& line,
                             Resolved& resolved);

/// Throws InputError if that normalization was added to inputs that are not from 0 to 1, such as
/// arrays that are normalized already.
void require_pixels(const Resolved& resolved, const data::Source& source);

}  // namespace lockstep::app
