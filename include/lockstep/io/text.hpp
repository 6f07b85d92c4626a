#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include <lockstep/core/api.hpp>

namespace lockstep::io {

/// The text of a UTF-8 file or pipe without its byte-order mark, or nothing if it has more than
/// `most_bytes`. Throws an InputError that names the file if it cannot be read or is not UTF-8.
LOCKSTEP_API std::optional<std::string> read_text_file(const std::filesystem::path& path,
                                                       std::size_t most_bytes);

}  // namespace lockstep::io
