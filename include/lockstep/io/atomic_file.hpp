#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include <lockstep/core/api.hpp>

namespace lockstep::io {

class Descriptor;

struct AtomicFileOptions {
  /// Whether only its owner may read it. If not, the umask and the replaced file's mode decide.
  bool is_private = false;
  /// Whether it replaces an existing file. If not, that file stays, and this one is dropped.
  bool replaces = true;
};

/// Writes a file that appears whole or not at all, even if the power fails. Failures throw Error.
class LOCKSTEP_API AtomicFile {
 public:
  /// Starts a temporary file beside `path`, whose folder must exist. Throws InputError if it
  /// cannot.
  explicit AtomicFile(std::filesystem::path path, const AtomicFileOptions& options = {});
  /// Removes the temporary file, unless it was committed.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Appends, without buffering.
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Puts the file on disk under its real name, in place of any earlier one.
  void commit();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  bool replaces_;
  /// Empty while the file has no name.
  std::filesystem::path temporary_;
  std::unique_ptr<Descriptor> file_;
};

/// Writes `bytes` through an AtomicFile.
LOCKSTEP_API void write_atomically(const std::filesystem::path& path, std::string_view bytes);

}  // namespace lockstep::io
