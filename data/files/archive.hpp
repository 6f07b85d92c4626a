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

namespace lockstep::data {

/// Walks the regular files of a tar or zip archive, with libarchive. It throws InputErrors, to
/// which the caller adds the name.
class Archive {
 public:
  enum class Kind : bool { tar, zip };
  /// Fills its second argument from an offset.
  using Read = std::function<void(std::int64_t, std::span<std::byte>)>;

  struct Member {
    std::string name;
    /// Where its headers start.
    std::int64_t start = 0;
    /// Where its contents lie in a tar file. In a zip file, only the size means anything.
    Range bytes;
  };

  /// The archive that lies in `extent` of what `read` reads.
  Archive(Kind kind, Range extent, Read read);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  /// The next member, or nothing at the end.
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
  /// What `read_` threw, which cannot pass through C.
  std::exception_ptr thrown_;
  /// Where the last member ended.
  std::int64_t reached_;
  std::unique_ptr<archive, Free> handle_;
};

}  // namespace lockstep::data
