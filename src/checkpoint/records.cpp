#include "checkpoint/records.hpp"

#include <cerrno>
#include <functional>
#include <memory>
#include <new>
#include <string_view>
#include <system_error>
#include <vector>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <lockstep/io/atomic_file.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "io/descriptor.hpp"
#include "io/input_file.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int format_version = 2;
constexpr std::size_t most_record_bytes = std::size_t{64} << 20;
constexpr std::string_view before_checksum = ",\n  \"checksum\": \"";

[[noreturn]] void damaged(const fs::path& path, std::string_view how) {
  throw Damaged(fmt::format("{} {}", path.filename().string(), how));
}

/// Whether an error of the system tells what is under a name, and not that the storage has failed.
bool means_absent(int error) {
  return error == ENOENT || error == ENOTDIR || error == EISDIR || error == ELOOP;
}

/// Such an error says nothing about the file, which must therefore not be passed over.
[[noreturn]] void unreadable(const fs::path& path, int error) {
  fail(
      "cannot read {}: {}.\nNothing was changed. Launch the same command once it can be read, or "
      "remove its checkpoint if it is lost for good.",
      path.string(), std::generic_category().message(error));
}

/// Returns 0, or the system's error.
int try_to_read(const fs::path& path, const std::function<void(std::string_view)>& take,
                off_t& offset) {
  const io::Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file || (offset > 0 && ::lseek(file.get(), offset, SEEK_SET) < 0)) return errno;
  std::vector<char> buffer(std::size_t{256} << 10);
  while (true) {
    const ssize_t count = ::read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return 0;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return errno;
    take({buffer.data(), static_cast<std::size_t>(count)});
    offset += count;
  }
}

void read_in_pieces(const fs::path& path, const std::function<void(std::string_view)>& take) {
  off_t offset = 0;
  int error = try_to_read(path, take, offset);
  // Opening it anew is the cure for a stale handle of NFS.
  if (error == ESTALE) error = try_to_read(path, take, offset);
  if (error == 0) return;
  if (!means_absent(error)) unreadable(path, error);
  damaged(path, "cannot be read: " + std::generic_category().message(error));
}

/// The first weights may lie in a store, where nothing counts as a damaged checkpoint.
void read_object_in_pieces(const fs::path& url, const std::function<void(std::string_view)>& take) {
  io::naming(url, [&] {
    io::RandomFile(url).read_in_pieces(1 << 20, [&](std::span<const std::byte> piece) {
      take({reinterpret_cast<const char*>(piece.data()), piece.size()});
    });
  });
}

/// Appends the checksum to the text of a record's other members, which lacks the closing brace.
std::string with_checksum(std::string_view members) {
  return fmt::format("{}{}{:016x}\"\n}}\n", members, before_checksum,
                     hash_bytes(std::as_bytes(std::span(members))));
}

}  // namespace

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void write_record(const fs::path& path, const Json& members) {
  Json record{{"format_version", format_version}};
  record.update(members);
  const std::string text = dump_json(record, 2);
  io::write_atomically(path, with_checksum(std::string_view(text).substr(0, text.rfind("\n}"))));
}

Json read_record(const fs::path& path) {
  std::string text;
  read_in_pieces(path, [&](std::string_view piece) {
    if (text.append(piece).size() > most_record_bytes) damaged(path, "is far too large");
  });
  Json record = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!record.is_object()) damaged(path, "is not valid JSON");
  // This comes before the checksum, which a later format may compute in another way.
  if (const Json& version = record["format_version"];
      version.is_number() && version > format_version) {
    reject(
        "{} has format {}, and this release reads up to format {}.\nGo on with the release that "
        "wrote it.",
        path.string(), version.dump(), format_version);
  }
  if (text != with_checksum(std::string_view(text).substr(0, text.rfind(before_checksum)))) {
    damaged(path, "does not match its checksum");
  }
  if (record["format_version"] == 1) migrate_from_format_1(record);
  return record;
}

std::string checksum_of_file(const fs::path& path) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(),
                                                                      XXH3_freeState);
  if (XXH3_64bits_reset(hash.get()) != XXH_OK) throw std::bad_alloc();
  const auto read = io::is_url(path) ? read_object_in_pieces : read_in_pieces;
  read(path, [&](std::string_view piece) {
    // It fails only for null.
    static_cast<void>(XXH3_64bits_update(hash.get(), piece.data(), piece.size()));
  });
  return fmt::format("{:016x}", XXH3_64bits_digest(hash.get()));
}

bool is_there(const fs::path& path) {
  std::error_code error;
  if (fs::exists(fs::symlink_status(path, error))) return true;
  // What is wrong with the path itself also hinders what follows, which reports the cause.
  if (means_absent(error.value()) || error == std::errc::permission_denied ||
      error == std::errc::filename_too_long) {
    return false;
  }
  fail("cannot read {}: {}", path.string(), error.message());
}

void sync_to_disk(const fs::path& path) {
  const io::Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // EINVAL: this file system has no such step for folders.
  if (file && (::fsync(file.get()) == 0 || errno == EINVAL)) return;
  const std::string cause = describe_errno();
  fail("cannot write {}: {}", path.string(), cause);
}

}  // namespace lockstep
