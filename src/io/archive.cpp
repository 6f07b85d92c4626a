#include "io/archive.hpp"

#include <algorithm>
#include <cstdio>
#include <new>
#include <utility>

#include <archive.h>
#include <archive_entry.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/input_file.hpp"

namespace lockstep::io {
namespace {

constexpr std::int64_t tar_block = 512;

}  // namespace

struct Archive::Callbacks {
  static la_ssize_t read(archive* /*handle*/, void* self, const void** block) {
    Archive& a = *static_cast<Archive*>(self);
    const std::int64_t count = std::min(std::ssize(a.block_), a.extent_.end - a.offset_);
    try {
      a.read_(a.offset_, std::span(a.block_).first(count));
    } catch (...) {
      a.thrown_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    a.offset_ += count;
    *block = a.block_.data();
    return count;
  }

  static la_int64_t skip(archive* /*handle*/, void* self, la_int64_t count) {
    Archive& a = *static_cast<Archive*>(self);
    count = std::min(count, a.extent_.end - a.offset_);
    a.offset_ += count;
    return count;
  }

  static la_int64_t seek(archive* /*handle*/, void* self, la_int64_t offset, int whence) {
    Archive& a = *static_cast<Archive*>(self);
    const Range& all = a.extent_;
    const std::int64_t from = whence == SEEK_SET   ? all.begin
                              : whence == SEEK_CUR ? a.offset_
                                                   : all.end;
    a.offset_ = from + std::clamp<std::int64_t>(offset, all.begin - from, all.end - from);
    return a.offset_ - all.begin;
  }
};

void Archive::Free::operator()(archive* handle) const {
  archive_read_free(handle);
}

// Only the headers of a tar file are read here, so its buffer is small.
Archive::Archive(Kind kind, Range extent, Read read)
    : kind_(kind),
      extent_(extent),
      read_(std::move(read)),
      offset_(extent.begin),
      block_(kind == Kind::tar ? 4U << 10U : 256U << 10U),
      reached_(extent.begin),
      handle_(archive_read_new()) {
  archive* const handle = handle_.get();
  if (handle == nullptr) throw std::bad_alloc();
  // Tar files that were joined with cat would otherwise lose all but the first.
  const bool is_set_up =
      kind != Kind::tar
          ? archive_read_support_format_zip_seekable(handle) == ARCHIVE_OK &&
                archive_read_set_seek_callback(handle, Callbacks::seek) == ARCHIVE_OK
          : archive_read_support_format_tar(handle) == ARCHIVE_OK &&
                archive_read_set_options(handle, "tar:read_concatenated_archives") == ARCHIVE_OK;
  if (!is_set_up) fail("libarchive cannot be set up to read it.");
  if (archive_read_open2(handle, this, nullptr, Callbacks::read, Callbacks::skip, nullptr) ==
      ARCHIVE_OK) {
    return;
  }
  if (thrown_) std::rethrow_exception(thrown_);
  const auto start = std::span(block_).first(std::min<std::int64_t>(extent.size(), 32));
  read_(extent.begin, start);
  const InputFile file(start);
  if (kind != Kind::tar && file.start().starts_with("PK")) {
    reject("the file is cut off: its list of contents is missing. Copy or download it again.");
  }
  file.reject_kind(kind == Kind::tar   ? "a tar file"
                   : kind == Kind::npz ? "a .npz file"
                                       : "a .pt2 file");
}

std::optional<Archive::Member> Archive::next() {
  for (;;) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(handle_.get(), &entry);
    if (status == ARCHIVE_EOF) {
      if (kind_ != Kind::tar || reached_ < extent_.end) return std::nullopt;
      reject(
          "the file is cut off: it lacks the zeros that end a tar file. Copy or write it again.");
    }
    // libarchive warns about a name that the locale cannot spell. The name's raw bytes will do.
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) reject_damage();
    const char* const name = archive_entry_pathname(entry);
    const std::int64_t size = archive_entry_size(entry);
    if (name == nullptr || size < 0) reject_damage();
    Member member{name, reached_, {0, size}};
    const std::int64_t begin = extent_.begin + archive_filter_bytes(handle_.get(), 0);
    if (kind_ == Kind::tar) {
      if (archive_entry_sparse_count(entry) > 0) {
        reject("its member {:.200} is sparse. Write the file without tar's --sparse.", member.name);
      }
      if (size > extent_.end - begin) {
        reject("the file is cut off in its member {:.200}. Copy or download it again.",
               member.name);
      }
      member.bytes = {begin, begin + size};
      reached_ = round_up(member.bytes.end, tar_block);
    } else {
      // libarchive tells a member's method only in words, such as "ZIP 2.0 (uncompressed)".
      const char* const method = archive_format_name(handle_.get());
      member.is_compressed = method == nullptr ||
                             !std::string_view(method).ends_with("(uncompressed)") ||
                             archive_entry_is_encrypted(entry) != 0 || size > extent_.end - begin;
      if (!member.is_compressed) member.bytes = {begin, begin + size};
    }
    if (archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr) {
      return member;
    }
  }
}

std::size_t Archive::read(std::span<std::byte> to) {
  std::size_t done = 0;
  while (done < to.size()) {
    const la_ssize_t got = archive_read_data(handle_.get(), &to[done], to.size() - done);
    if (got < 0) reject_damage();
    if (got == 0) break;
    done += static_cast<std::size_t>(got);
  }
  return done;
}

void Archive::reject_damage() const {
  if (thrown_) std::rethrow_exception(thrown_);
  const char* const words = archive_error_string(handle_.get());
  const std::string_view cause = words == nullptr ? "a bad header" : words;
  reject("the file is damaged or cut off{} ({}). Copy or download it again.",
         kind_ == Kind::tar ? " after byte " + format_count(reached_) : "",
         cause.substr(0, cause.find('\n')));
}

}  // namespace lockstep::io
