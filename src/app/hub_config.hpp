// The config.json and preprocessor_config.json that timm and transformers save beside weights.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <lockstep/models/model_file.hpp>

namespace lockstep::app {

/// Two parts of a list of transforms. Either may be empty.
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

/// What the weights in `folder` expect of an image. Throws InputError.
Preprocessing read_preprocessing(const std::filesystem::path& folder);

}  // namespace lockstep::app
