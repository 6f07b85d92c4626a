#include "io/gunzip.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include <zlib.h>

#include "core/fail.hpp"
#include "io/random_file.hpp"

namespace lockstep::io {
namespace {

constexpr std::size_t packed_bytes = 128U << 10U;
constexpr std::size_t unpacked_bytes = 256U << 10U;
/// zlib's way to ask for gzip's header and checksum.
constexpr int gzip_window_bits = MAX_WBITS + 16;
constexpr Bytef first_of_member = 0x1F;

void check(int status) {
  if (status == Z_OK || status == Z_STREAM_END) return;
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  reject("the gzipped data is {}. Copy or download the file again.",
         status == Z_BUF_ERROR ? "cut off" : "damaged");
}

}  // namespace

void Gunzip::EndStream::operator()(z_stream_s* stream) const {
  inflateEnd(stream);
  std::default_delete<z_stream_s>()(stream);
}

Gunzip::Gunzip(Descriptor file, std::uint64_t size)
    : file_(std::move(file)),
      size_(size),
      stream_(std::make_unique<z_stream_s>().release()),
      packed_(packed_bytes),
      unpacked_(unpacked_bytes) {
  check(inflateInit2(stream_.get(), gzip_window_bits));
}

std::size_t Gunzip::read_some(std::span<std::byte> to) {
  if (ready_.empty() && !unpack()) return 0;
  const std::size_t count = std::min(to.size(), ready_.size());
  std::ranges::copy(ready_.first(count), to.begin());
  ready_ = ready_.subspan(count);
  return count;
}

void Gunzip::seek(std::uint64_t offset) {
  fetched_ = 0;
  stream_->avail_in = 0;
  in_member_ = false;
  ready_ = {};
  while (offset > ready_.size()) {
    offset -= ready_.size();
    if (!unpack()) check(Z_BUF_ERROR);
  }
  ready_ = ready_.subspan(offset);
}

bool Gunzip::fetch() {
  if (stream_->avail_in > 0) return true;
  const std::size_t count = std::min<std::uint64_t>(packed_.size(), size_ - fetched_);
  read_at(file_, static_cast<std::int64_t>(fetched_), std::span(packed_).first(count));
  fetched_ += count;
  stream_->next_in = reinterpret_cast<Bytef*>(packed_.data());
  stream_->avail_in = static_cast<uInt>(count);
  return count > 0;
}

bool Gunzip::unpack() {
  stream_->next_out = reinterpret_cast<Bytef*>(unpacked_.data());
  stream_->avail_out = static_cast<uInt>(unpacked_.size());
  while (stream_->avail_out > 0) {
    const bool has_input = fetch();
    if (!in_member_) {
      // Like gzip, it ignores what follows the last member, such as a tape's padding.
      if (!has_input || *stream_->next_in != first_of_member) break;
      check(inflateReset(stream_.get()));
    }
    // Without input, it gives what it has held back, and then Z_BUF_ERROR.
    const int status = inflate(stream_.get(), Z_NO_FLUSH);
    check(status);
    in_member_ = status != Z_STREAM_END;
  }
  ready_ = std::span(unpacked_).first(unpacked_.size() - stream_->avail_out);
  return !ready_.empty();
}

}  // namespace lockstep::io
