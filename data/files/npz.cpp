#include "data/files/npz.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/archive.hpp"
#include "io/parsers.hpp"

namespace lockstep::data {
namespace {

constexpr std::size_t most_arrays = 100'000;

Tensor read_elements(const io::ArrayHeader& header, const LargeArrays::ReadSome& read_some) {
  try {
    Tensor stored(header.dtype, header.shape);
    std::array<std::byte, 1> beyond{};
    if (read_some(stored.bytes()) != stored.bytes().size() || read_some(beyond) != 0) {
      reject("it is damaged: it has not the size that the archive states. Save it again.");
    }
    return io::arrange_npy(std::move(stored), header, /*booleans=*/DType::i8);
  } catch (const std::bad_alloc&) {
    reject("its {} do not fit in memory.", format_bytes(header.bytes()));
  }
}

class Npz final : public ArrayFile {
 public:
  Npz(OpenFile file, LargeArrays& large, const Heartbeat& heartbeat)
      : file_(std::move(file)), large_(large), heartbeat_(heartbeat) {
    io::Archive archive = open_archive();
    while (const std::optional<io::Archive::Member> member = archive.next()) {
      const std::string& name = member->name;
      if (name.ends_with(".npy") && !is_junk(name)) {
        names_.push_back(name.substr(0, name.size() - 4));
      }
      if (names_.size() > most_arrays) {
        reject("it has more than {} arrays, which is the limit.", format_count(most_arrays));
      }
    }
  }

  bool has(const std::string& name) const override { return std::ranges::count(names_, name) > 0; }
  const std::vector<std::string>& names() const override { return names_; }

  Array open(const std::string& name) const override { return *find(name, /*loads=*/true); }
  void unpack(const std::string& name) const override { find(name, /*loads=*/false); }

 private:
  /// Unless it `loads`, it returns nothing for an array that belongs in memory.
  std::optional<Array> find(const std::string& name, bool loads) const {
    io::Archive archive = open_archive();
    while (const std::optional<io::Archive::Member> member = archive.next()) {
      if (member->name == name + ".npy") return open_member(archive, *member, loads);
    }
    reject("it is gone. Do not change the file during a run.");
  }

  io::Archive open_archive() const {
    return {io::Archive::Kind::npz,
            {0, file_.facts().bytes},
            [this](std::int64_t offset, std::span<std::byte> to) {
              file_.read(offset, to);
              heartbeat_();
            }};
  }

  std::optional<Array> open_member(io::Archive& archive, const io::Archive::Member& member,
                                   bool loads) const {
    const std::int64_t bytes = member.bytes.size();
    std::vector<std::byte> start(std::min<std::int64_t>(bytes, io::most_npy_header_bytes + 16));
    start.resize(archive.read(start));
    io::InputFile input(start);
    const io::ArrayHeader header = io::parse_npy_header(input);
    const auto header_bytes = static_cast<std::int64_t>(input.offset());
    if (header_bytes + header.bytes() != bytes ||
        bytes / io::best_deflate_ratio > file_.facts().bytes) {
      reject("it is damaged: its header promises {}, which it does not hold. Save it again.",
             format_bytes(header.bytes()));
    }
    const auto read_some = [&](std::span<std::byte> to) {
      const std::size_t count = input.read_some(to);
      return count + archive.read(to.subspan(count));
    };
    if (!large_.is_large(header)) {
      return loads ? std::optional(in_memory("", read_elements(header, read_some))) : std::nullopt;
    }
    if (member.is_compressed || !begins_with(member.bytes, std::span(start).first(header_bytes))) {
      return large_.unpacked(file_.facts(), member.name, header, read_some, heartbeat_);
    }
    Array array = in_place(file_, member.bytes.begin + header_bytes, header);
    array.origin = hash_bytes(bytes_of(member.name), array.origin);
    array.is_large = true;
    return array;
  }

  /// libarchive does not promise where it stands after a member's header, so this checks it.
  bool begins_with(Range member, std::span<const std::byte> expected) const {
    std::vector<std::byte> found(expected.size());
    file_.read(member.begin, found);
    return std::ranges::equal(found, expected);
  }

  OpenFile file_;
  LargeArrays& large_;
  const Heartbeat& heartbeat_;
  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<ArrayFile> open_npz(OpenFile file, LargeArrays& large, const Heartbeat& heartbeat) {
  return std::make_unique<Npz>(std::move(file), large, heartbeat);
}

}  // namespace lockstep::data
