// Records are the JSON files of a run: run.json, and each checkpoint's manifest. They carry a
// format version and a checksum. The functions here tell a damaged file from storage that has
// failed.
#pragma once

#include <filesystem>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include <lockstep/core/error.hpp>

namespace lockstep {

/// It writes numbers that are not finite as null.
using Json = nlohmann::ordered_json;

/// Its text, in which bytes that are not UTF-8 are replaced. With an `indent` of -1 it is one line.
std::string dump_json(const Json& value, int indent = -1);

/// A file that is not as it was written. The message says how.
class Damaged : public InputError {
 public:
  using InputError::InputError;
};

/// Writes an object, whole or not at all, between its "format_version" and its "checksum".
void write_record(const std::filesystem::path& path, const Json& members);
/// Returns it in the present format. Throws Damaged, a plain InputError if a later release wrote
/// the file, or Error if the storage fails.
Json read_record(const std::filesystem::path& path);

/// Changes a record that `read_record` has read.
void migrate_from_format_1(Json& record);

/// The 64-bit XXH3 of a file, in hexadecimal. Throws Damaged if it is missing, and Error if the
/// storage fails.
std::string checksum_of_file(const std::filesystem::path& path);

/// Whether anything has that name, even a broken link. Throws Error if the storage fails.
bool is_there(const std::filesystem::path& path);
/// Puts a folder's names, or a file's bytes, on the disk.
void sync_to_disk(const std::filesystem::path& path);

}  // namespace lockstep
