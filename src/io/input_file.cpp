#include "io/input_file.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>
#include <vector>

#include <zlib.h>

#include "core/text.hpp"

namespace lockstep::io {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view lfs_magic = "version https://git-lfs";
constexpr std::size_t start_bytes = 32;
constexpr std::size_t scratch_bytes = 256U << 10U;
/// A gzipped file has no reliable length. Before more than this is allocated, it is unpacked to
/// count.
constexpr std::uint64_t most_on_trust = 64U << 20U;

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view kind;
};

/// The files that people give by mistake.
constexpr std::array<Signature, 13> signatures{{
    {0, "\x93NUMPY", "a .npy file"},
    {0, "PK\3\4", "a zip archive, such as .npz or what torch.save writes"},
    {8, "{\"", "a safetensors file"},
    {0, "\0\0\x08"sv, "an IDX file"},
    {0, "\x80\x02", "a Python pickle"},
    {0, "\x80\x04", "a Python pickle"},
    {0, "\x89HDF", "an HDF5 file"},
    {0, "\x89PNG", "a PNG image"},
    {0, "\xFF\xD8\xFF", "a JPEG image"},
    {0, gzip_magic, "a file that was gzipped twice"},
    {0, lfs_magic, "a Git LFS pointer. Fetch the real file with `git lfs pull`"},
    {0, "<!", "a web page. Download the file itself"},
    {0, "<html", "a web page. Download the file itself"},
}};

[[noreturn]] void reject_empty() {
  reject("the file is empty. Copy or download it again.");
}

constexpr std::size_t packed_bytes = 128U << 10U;
constexpr std::size_t unpacked_bytes = 256U << 10U;
/// With these window bits, zlib expects gzip's header and checksum.
constexpr int gzip_window_bits = MAX_WBITS + 16;
constexpr Bytef first_of_member = 0x1F;

void check_zlib(int status) {
  if (status == Z_OK || status == Z_STREAM_END) return;
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  reject("the gzipped data is {}. Copy or download the file again.",
         status == Z_BUF_ERROR ? "cut off" : "damaged");
}

}  // namespace

/// Unpacks a gzipped file, which may be several joined. It throws InputErrors. zlib's gzread would
/// be shorter, but by version it misses a cut in the checksum, or reports one in a sound file.
class InputFile::Gunzip {
 public:
  explicit Gunzip(const RandomFile& file) : file_(file), size_(file.size()) {
    check_zlib(inflateInit2(&stream_, gzip_window_bits));
  }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() { inflateEnd(&stream_); }

  /// Fills the start of `to`, and returns how many bytes it got. It gets none only at the end, when
  /// every checksum has been verified.
  std::size_t read_some(std::span<std::byte> to) {
    if (ready_.empty() && !unpack()) return 0;
    const std::size_t count = std::min(to.size(), ready_.size());
    std::ranges::copy(ready_.first(count), to.begin());
    ready_ = ready_.subspan(count);
    return count;
  }

  /// Goes to an offset in the unpacked bytes, by unpacking from the start.
  void seek(std::uint64_t offset) {
    fetched_ = 0;
    stream_.avail_in = 0;
    in_member_ = false;
    ready_ = {};
    while (offset > ready_.size()) {
      offset -= ready_.size();
      if (!unpack()) check_zlib(Z_BUF_ERROR);
    }
    ready_ = ready_.subspan(offset);
  }

 private:
  /// Reads more compressed bytes if zlib has none left, and returns whether it has any.
  bool fetch() {
    if (stream_.avail_in > 0) return true;
    const std::size_t count = std::min<std::uint64_t>(packed_.size(), size_ - fetched_);
    file_.read(static_cast<std::int64_t>(fetched_), std::span(packed_).first(count));
    fetched_ += count;
    stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
    stream_.avail_in = static_cast<uInt>(count);
    return count > 0;
  }

  /// Unpacks the next block, and returns whether there was one.
  bool unpack() {
    stream_.next_out = reinterpret_cast<Bytef*>(unpacked_.data());
    stream_.avail_out = static_cast<uInt>(unpacked_.size());
    while (stream_.avail_out > 0) {
      const bool has_input = fetch();
      if (!in_member_) {
        // Like gzip, it ignores what follows the last member, such as a tape's padding.
        if (!has_input || *stream_.next_in != first_of_member) break;
        check_zlib(inflateReset(&stream_));
      }
      // Without input, inflate returns what it has buffered, and then Z_BUF_ERROR.
      const int status = inflate(&stream_, Z_NO_FLUSH);
      check_zlib(status);
      in_member_ = status != Z_STREAM_END;
    }
    ready_ = std::span(unpacked_).first(unpacked_.size() - stream_.avail_out);
    return !ready_.empty();
  }

  const RandomFile& file_;
  std::uint64_t size_;
  std::uint64_t fetched_ = 0;
  z_stream stream_{};
  bool in_member_ = false;
  std::vector<std::byte> packed_ = std::vector<std::byte>(packed_bytes);
  std::vector<std::byte> unpacked_ = std::vector<std::byte>(unpacked_bytes);
  /// The part of `unpacked_` that is yet to be read.
  std::span<const std::byte> ready_;
};

InputFile::~InputFile() = default;

InputFile::InputFile(const std::filesystem::path& path, Empty empty) {
  const RandomFile& file = file_.emplace(path);
  size_on_disk_ = static_cast<std::uint64_t>(file.size());
  read_start();
  if (start_.starts_with(gzip_magic)) {
    gzip_ = std::make_unique<Gunzip>(file);
    read_start();
  }
  if (start_.empty() && empty == Empty::refused) reject_empty();
}

InputFile::InputFile(std::span<const std::byte> bytes)
    : memory_(bytes), size_on_disk_(bytes.size()) {
  read_start();
  if (start_.empty()) reject_empty();
}

void InputFile::read_start() {
  start_.resize(start_bytes);
  start_.resize(read_some(std::as_writable_bytes(std::span(start_))));
  seek(0);
}

void InputFile::reject_kind(std::string_view wanted) const {
  if (start_.size() < gzip_magic.size()) reject_cut_off(gzip_magic.size(), start_.size());
  for (const auto& [offset, bytes, kind] : signatures) {
    if (offset < start_.size() && start().substr(offset).starts_with(bytes) && kind != wanted) {
      reject("this is not {}. It looks like {}.", wanted, kind);
    }
  }
  reject("this is not {}, or its start is damaged.", wanted);
}

bool InputFile::has_long_signature() const {
  return std::any_of(signatures.begin(), signatures.end(), [this](const Signature& signature) {
    return signature.bytes.size() >= 4 && start_.starts_with(signature.bytes);
  });
}

void InputFile::expect_text() const {
  if (start_.starts_with(lfs_magic)) reject_kind("the text itself");
}

std::string InputFile::read(std::size_t count) {
  expect_more(count);
  std::string bytes(count, '\0');
  read_all(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Tensor InputFile::read_tensor(DType dtype, const Shape& shape) {
  const std::size_t bytes = TensorView{dtype, shape}.bytes();
  expect_more(bytes);
  try {
    Tensor tensor(dtype, shape);
    read_all(tensor.bytes());
    return tensor;
  } catch (const std::bad_alloc&) {
    reject("its {} do not fit in memory.", format_bytes(bytes));
  }
}

std::optional<std::string> InputFile::read_rest(std::size_t most) {
  std::uint64_t end = size_on_disk_;
  if (gzip_) {
    const std::uint64_t here = offset_;
    std::vector<std::byte> scratch(scratch_bytes);
    while (offset_ - here <= most && read_some(scratch) > 0) continue;
    end = offset_;
    seek(here);
  }
  if (end - offset_ > most) return std::nullopt;
  std::string bytes(end - offset_, '\0');
  read_all(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> to) const {
  if (file_) return file_->read(static_cast<std::int64_t>(offset), to);
  std::ranges::copy(memory_.subspan(offset, to.size()), to.begin());
}

void InputFile::expect_end() {
  const auto expected = static_cast<std::int64_t>(offset_);
  std::array<std::byte, 1> extra{};
  if (read_some(extra) > 0) {
    reject(
        "the file goes on after the {} that its header describes. It is damaged, or several "
        "files were joined.",
        plural(expected, "byte"));
  }
}

std::size_t InputFile::read_some(std::span<std::byte> to) {
  std::size_t done = 0;
  if (gzip_) {
    while (done < to.size()) {
      const std::size_t got = gzip_->read_some(to.subspan(done));
      if (got == 0) break;
      done += got;
    }
  } else {
    done = std::min<std::uint64_t>(to.size(), size_on_disk_ - offset_);
    read_at(offset_, to.first(done));
  }
  offset_ += done;
  return done;
}

void InputFile::read_all(std::span<std::byte> to) {
  const std::uint64_t needed = offset_ + to.size();
  if (read_some(to) < to.size()) reject_cut_off(needed, offset_);
}

void InputFile::seek(std::uint64_t offset) {
  if (gzip_) gzip_->seek(offset);
  offset_ = offset;
}

void InputFile::expect_more(std::uint64_t bytes) {
  const std::uint64_t here = offset_;
  const std::uint64_t needed = here + bytes;
  if (!gzip_) {
    if (needed > size_on_disk_) reject_cut_off(needed, size_on_disk_);
  } else if (bytes > most_on_trust) {
    if (needed / best_deflate_ratio > size_on_disk_) {
      reject("the file is cut off or damaged: {} of gzipped data cannot hold the {} it promises.",
             format_bytes(size_on_disk_), format_bytes(needed));
    }
    std::vector<std::byte> scratch(scratch_bytes);
    while (offset_ < needed) {
      if (read_some(scratch) == 0) reject_cut_off(needed, offset_);
    }
    seek(here);
  }
}

void InputFile::reject_cut_off(std::uint64_t needed, std::uint64_t found) const {
  reject("the file is cut off: it {} {}, and needs at least {}. Copy or download it again.",
         gzip_ ? "unpacks to" : "has", plural(static_cast<std::int64_t>(found), "byte"),
         format_count(static_cast<std::int64_t>(needed)));
}

}  // namespace lockstep::io
