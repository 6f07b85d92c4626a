// The ids that the linker gives programs and libraries.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace lockstep {

/// Tells builds apart: that of the program, which may have kernels of its own, and the library's,
/// which holds the ids of its modules.
std::string build_id();

/// The id of a shared object in hexadecimal, without loading it. It is empty if the file has none,
/// and nothing if the file cannot be read or is cut short.
std::optional<std::string> build_id_of_file(const std::filesystem::path& path);

}  // namespace lockstep
