// What a run's files are made with.
#pragma once

#include <filesystem>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include <lockstep/core/error.hpp>

namespace lockstep {

/// It writes numbers that are not finite as null.
using Json = nlohmann::ordered_json;

/// A file that is not as it was written. The message says how.
class Damaged : public InputError {
 public:
  using InputError::InputError;
};

/// Writes an object, whole or not at all, between its "format_version" and its "checksum".
void write_record(const std::filesystem::path& path, const Json& members);
/// Throws Damaged, a plain InputError if a later release wrote the file, or Error if the storage
/// fails.
Json read_record(const std::filesystem::path& path);

/// The 64-bit XXH3 of a file, in hexadecimal. Throws Damaged if it is missing, and Error if the
/// storage fails.
std::string checksum_of_file(const std::filesystem::path& path);

/// Whether anything has that name, even a broken link. Throws Error if the storage fails.
bool is_there(const std::filesystem::path& path);
/// Puts a folder's names, or a file's bytes, on the disk.
void sync_to_disk(const std::filesystem::path& path);
/// Removes the half-written files and folders that a killed job has left in a folder.
void remove_leftovers(const std::filesystem::path& folder);

}  // namespace lockstep
