#include "runtime/build_id.hpp"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <span>
#include <vector>

#include <fmt/core.h>
#include <link.h>

#include "core/hash.hpp"

namespace lockstep {
namespace {

using Bytes = std::span<const std::byte>;
using Segment = ElfW(Phdr);
using Note = ElfW(Nhdr);

Bytes bytes_of(const dl_phdr_info& object, const Segment& segment) {
  return {reinterpret_cast<const std::byte*>(object.dlpi_addr + segment.p_vaddr), segment.p_filesz};
}

/// The checksum that the linker left among these notes, or nothing.
Bytes find_id(Bytes notes, std::size_t alignment) {
  const auto padded = [&](std::size_t bytes) { return (bytes + alignment - 1) & ~(alignment - 1); };
  while (notes.size() >= sizeof(Note)) {
    const auto& note = *reinterpret_cast<const Note*>(notes.data());
    const std::size_t start = padded(sizeof(Note) + note.n_namesz);
    if (start + note.n_descsz > notes.size()) break;
    const Bytes owner = notes.subspan(sizeof(Note), note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID &&
        std::ranges::equal(owner, std::as_bytes(std::span(ELF_NOTE_GNU)))) {
      return notes.subspan(start, note.n_descsz);
    }
    notes = notes.subspan(std::min(notes.size(), padded(start + note.n_descsz)));
  }
  return {};
}

/// Hashes the build id. Without one it hashes the code and constants, which loading does not
/// change.
std::uint64_t hash_of(const dl_phdr_info& object) {
  const std::span segments(object.dlpi_phdr, object.dlpi_phnum);
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const Bytes id = find_id(bytes_of(object, segment), segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return hash_bytes(id);
  }
  std::uint64_t hash = 0;
  for (const Segment& segment : segments) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R) {
      hash = hash_bytes(bytes_of(object, segment), hash);
    }
  }
  return hash;
}

bool is_this_library(const dl_phdr_info& object) {
  const auto offset = reinterpret_cast<ElfW(Addr)>(&is_this_library) - object.dlpi_addr;
  return std::ranges::any_of(std::span(object.dlpi_phdr, object.dlpi_phnum), [&](const auto& one) {
    return one.p_type == PT_LOAD && offset - one.p_vaddr < one.p_memsz;
  });
}

}  // namespace

std::string build_id() {
  struct Hashes {
    int objects = 0;
    std::uint64_t program = 0;
    std::uint64_t library = 0;
  } hashes;
  const auto visit = [](dl_phdr_info* object, std::size_t /*size*/, void* context) {
    Hashes& found = *static_cast<Hashes*>(context);
    // The program comes first, and has the library inside if that was linked statically.
    if (found.objects++ == 0) {
      found.program = hash_of(*object);
    } else if (is_this_library(*object)) {
      found.library = hash_of(*object);
    }
    return 0;
  };
  dl_iterate_phdr(visit, &hashes);
  return fmt::format("{:016x}{:016x}", hashes.program, hashes.library);
}

std::optional<std::string> build_id_of_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](std::uint64_t offset, void* to, std::size_t bytes) {
    file.seekg(static_cast<std::streamoff>(offset));
    return file.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes)).good();
  };
  ElfW(Ehdr) header{};
  if (error || !read(0, &header, sizeof(header))) return std::nullopt;
  std::vector<Segment> segments(header.e_phnum);
  if (!read(header.e_phoff, segments.data(), segments.size() * sizeof(Segment)))
    return std::nullopt;

  std::string id;
  for (const Segment& segment : segments) {
    // The dynamic loader would crash on a file that is cut short.
    if (segment.p_offset > size || segment.p_filesz > size - segment.p_offset) return std::nullopt;
    if (segment.p_type != PT_NOTE) continue;
    std::vector<std::byte> notes(segment.p_filesz);
    if (!read(segment.p_offset, notes.data(), notes.size())) return std::nullopt;
    for (const std::byte byte : find_id(notes, segment.p_align == 8 ? 8 : 4)) {
      id += fmt::format("{:02x}", std::to_integer<int>(byte));
    }
  }
  return id;
}

}  // namespace lockstep
