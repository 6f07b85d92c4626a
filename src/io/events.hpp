// TensorBoard's event files: TFRecords of the protocol buffer `Event`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace lockstep::io {

/// The path for a new event file. TensorBoard reads a folder's files in the order of their names,
/// so it sorts after all that are there, whatever this host's clock says.
std::filesystem::path next_event_file(const std::filesystem::path& folder);

/// Encodes the records of an event file. A result is valid until the next call. Once its buffers
/// have grown, it allocates nothing.
class EventEncoder {
 public:
  EventEncoder();

  /// Returns a file's first records. TensorBoard drops what older files hold from `first_step` on.
  std::string_view start(std::int64_t first_step);
  /// Adds a point of the curve "GROUP/NAME" to the next `finish`.
  void add(std::string_view group, std::string_view name, double value);
  std::string_view finish(std::int64_t step);

 private:
  void append_event(std::int64_t step, int field, const std::string& content);

  std::string tag_;
  std::string value_;
  std::string summary_;
  std::string event_;
  std::string records_;
};

}  // namespace lockstep::io
