// Reads the members of tar and zip archives with libarchive, for WebDataset, .npz and .pt2 files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/range.hpp>

struct archive;

namespace lockstep::io {

/// Iterates over an archive's regular files. The caller adds the archive's name to any InputError.
class Archive {
 public:
  /// The last two are zip files.
  enum class Kind : std::uint8_t { tar, npz, pt2 };
  /// Fills the span with the file's bytes from an offset on.
  using Read = std::function<void(std::int64_t, std::span<std::byte>)>;

  struct Member {
    std::string name;
    /// Where its headers start.
    std::int64_t start = 0;
    /// Where its contents lie. If it is compressed, only the size is meaningful.
    Range bytes;
    bool is_compressed = false;
  };

  /// Opens the archive that lies in `extent` of the file that `read` reads.
  Archive(Kind kind, Range extent, Read read);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  /// Returns the next member, or nothing at the end.
  std::optional<Member> next();
  /// Fills `to` with the current member's next bytes. Returns fewer only at its end, where a zip
  /// file's checksum is checked.
  std::size_t read(std::span<std::byte> to);

 private:
  struct Callbacks;
  struct Free {
    void operator()(archive* handle) const;
  };

  [[noreturn]] void reject_damage() const;

  Kind kind_;
  Range extent_;
  Read read_;
  std::int64_t offset_;
  std::vector<std::byte> block_;
  /// An exception from `read_` waits here, since it cannot pass through libarchive's C code.
  std::exception_ptr thrown_;
  /// Where the last member ended.
  std::int64_t reached_;
  std::unique_ptr<archive, Free> handle_;
};

}  // namespace lockstep::io
