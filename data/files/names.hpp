// What a file's name says about it.
#pragma once

#include <string>
#include <string_view>

#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// What follows the last slash.
std::string_view base_name(std::string_view path);

/// With A to Z in lower case.
std::string lower_case(std::string_view text);

/// By the extension, in any letter case and before any ".gz". Format::by_extension if unknown.
Format format_by_name(std::string_view name);

/// Whether the extension is that of an image which is not read, such as ".heic".
bool is_other_image(std::string_view name);

bool is_jpeg_or_png(std::string_view name);

/// As --format spells it.
std::string_view to_string(Format format);

/// Whether a file or folder is hidden, or is what a system or a tool leaves beside data.
bool is_clutter(std::string_view name);

/// The two sets that a download often holds together.
enum class Role : std::uint8_t { training, test };

/// Whether one of the words in `text` names that set, such as "train" or "val".
bool mentions(std::string_view text, Role role);

}  // namespace lockstep::data
