#include "io/text.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <utility>

#include <iconv.h>
#include <strings.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/input_file.hpp"

namespace lockstep::io {
namespace {

constexpr std::size_t text_block_bytes = 32U << 10U;

iconv_t open_converter(const std::string& encoding) {
  // After a slash, iconv accepts flags such as IGNORE, which would silently drop characters.
  if (encoding.find('/') == std::string::npos) {
    const iconv_t converter = ::iconv_open("UTF-8", encoding.empty() ? "UTF-8" : encoding.c_str());
    if (reinterpret_cast<std::intptr_t>(converter) != -1) return converter;
    if (errno != EINVAL) fail("cannot decode text: {}", describe_errno());
  }
  reject(
      "the encoding \"{}\" is unknown. Give `OpenOptions::text_encoding` a name that `iconv -l` "
      "lists, such as cp1252, latin1 or utf-16.",
      encoding);
}

std::string decode_whole(std::string_view bytes, TextDecoder decoder) {
  std::string text;
  text.reserve(bytes.size());
  decoder.decode(bytes, text);
  decoder.finish(text);
  return text;
}

}  // namespace

BadText::BadText(std::int64_t line, const std::string& cause)
    : InputError(fmt::format("line {}: {}", line, cause)) {}

std::string_view BadText::cause() const {
  const std::string_view message = what();
  return message.substr(message.find(':') + 2);
}

void TextDecoder::Close::operator()(void* converter) const {
  // It fails only for a converter that is not open.
  static_cast<void>(::iconv_close(converter));
}

TextDecoder::TextDecoder()
    : converter_(open_converter("")), cause_("the text is not UTF-8. Save the file as UTF-8.") {}

TextDecoder::TextDecoder(const std::string& encoding)
    : converter_(open_converter(encoding)),
      cause_(fmt::format(
          "the text is not {}. Give `OpenOptions::text_encoding` the one that it has, such as "
          "cp1252 or utf-16, or save it as UTF-8.",
          encoding.empty() ? "UTF-8" : encoding)) {}

void TextDecoder::decode(std::string_view bytes, std::string& text) {
  std::string joined = std::exchange(unfinished_, {});
  if (!joined.empty()) bytes = joined.append(bytes);
  // iconv only reads its input, though it is not declared so.
  char* from = const_cast<char*>(bytes.data());
  std::size_t left = bytes.size();
  std::array<char, text_block_bytes> block;
  while (left > 0) {
    char* to = block.data();
    std::size_t room = block.size();
    const std::size_t result = ::iconv(converter_.get(), &from, &left, &to, &room);
    const int error = result == static_cast<std::size_t>(-1) ? errno : 0;
    append({block.data(), to}, text);
    if (error == EILSEQ) throw BadText(line_, cause_);
    if (error == EINVAL) unfinished_.assign(from, std::exchange(left, 0));
  }
}

void TextDecoder::append(std::string_view decoded, std::string& text) {
  if (decoded.empty()) return;
  const std::size_t nul = decoded.find('\0');
  line_ += std::ranges::count(decoded.substr(0, nul), '\n');
  if (nul != std::string_view::npos) throw BadText(line_, "it has a NUL, so " + cause_);
  if (std::exchange(at_start_, false)) {
    mark_bytes_ = decoded.size() - without_mark(decoded).size();
    decoded.remove_prefix(mark_bytes_);
  }
  text += decoded;
}

void TextDecoder::finish(std::string& text) {
  std::array<char, 64> block{};
  char* to = block.data();
  std::size_t room = block.size();
  const std::size_t result = ::iconv(converter_.get(), nullptr, nullptr, &to, &room);
  if (!unfinished_.empty() || result == static_cast<std::size_t>(-1)) {
    throw BadText(line_, cause_);
  }
  append({block.data(), to}, text);
}

std::string decode_text(std::string_view bytes) {
  return decode_whole(bytes, TextDecoder());
}

std::string decode_text(std::string_view bytes, const std::string& encoding) {
  return decode_whole(bytes, TextDecoder(encoding));
}

bool is_utf8(const std::string& encoding) {
  return encoding.empty() || ::strcasecmp(encoding.c_str(), "utf-8") == 0 ||
         ::strcasecmp(encoding.c_str(), "utf8") == 0;
}

std::string_view without_mark(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  return text.starts_with(byte_order_mark) ? text.substr(byte_order_mark.size()) : text;
}

namespace {

/// Returns the file's bytes, or more than `most_bytes` of them. A local one may be a pipe.
std::string read_start_of(const std::filesystem::path& path, std::size_t most_bytes) {
  std::string bytes;
  if (is_url(path)) {
    const RandomFile object = naming(path, [&] { return RandomFile(path); });
    bytes.resize(std::min<std::uint64_t>(object.size(), most_bytes + 1));
    object.read(0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }
  std::ifstream file(path, std::ios::binary);
  std::array<char, text_block_bytes> block{};
  while (file && bytes.size() <= most_bytes) {
    file.read(block.data(), block.size());
    bytes.append(block.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (!file.is_open() || file.bad()) reject("cannot read {}: {}.", path.string(), describe_errno());
  return bytes;
}

}  // namespace

std::optional<std::string> read_text_file(const std::filesystem::path& path,
                                          std::size_t most_bytes) {
  const std::string bytes = read_start_of(path, most_bytes);
  if (bytes.size() > most_bytes) return std::nullopt;
  try {
    return decode_text(bytes);
  } catch (const BadText& error) {
    reject("{}, {}", without_secrets(path).string(), error.what());
  }
}

}  // namespace lockstep::io
