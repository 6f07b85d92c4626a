// Reads the ids that the linker gave the program and this library.

#include <algorithm>
#include <cstdint>
#include <span>

#include <fmt/core.h>
#include <link.h>

#include "core/hash.hpp"
#include "runtime/backends.hpp"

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

}  // namespace lockstep
