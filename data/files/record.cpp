#include "data/files/record.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/parsers.hpp"

namespace lockstep::data {
namespace {

constexpr std::size_t most_name_bytes = 64U << 10U;

void to_floats(const std::byte* from, DType dtype, std::span<float> to) {
  if (dtype != DType::u8) return convert(from, dtype, to.data(), DType::f32, std::ssize(to));
  // For every byte this has the bits of value / 255, as value * (1 / 255) has not, and it is
  // quicker than dividing.
  for (std::size_t i = 0; i < to.size(); ++i) {
    to[i] = static_cast<float>(std::to_integer<int>(from[i]) * 3) * (1.0F / 765);
  }
}

void check_finite(std::span<const float> input) {
  const auto is_bad = [](float x) { return !std::isfinite(x); };
  // Counting has no early exit, so it is vectorized.
  if (std::ranges::count_if(input, is_bad) == 0) return;
  const auto bad = std::ranges::find_if(input, is_bad);
  reject("element {} is {} as an f32. Fill it in, or remove the example.", bad - input.begin(),
         *bad);
}

}  // namespace

bool has_channels_last(const Shape& shape) {
  const auto is_channel_count = [](std::int64_t size) {
    return size == 1 || size == 3 || size == 4;
  };
  return shape.rank() == 4 && is_channel_count(shape[3]) && !is_channel_count(shape[1]);
}

Shape example_shape(const Shape& shape) {
  if (has_channels_last(shape)) return {shape[3], shape[1], shape[2]};
  return shape.rank() == 3 ? shape.with(0, 1) : shape.slice(1, shape.rank());
}

void check_record_size(std::int64_t bytes) {
  if (bytes <= most_record_bytes) return;
  reject("it has {}, and the limit for one example is {}. Remove it, or make it smaller.",
         format_bytes(bytes), format_bytes(most_record_bytes));
}

void set_npy_input(std::string_view npy, Record& record) {
  record.array = io::parse_bytes(bytes_of(npy), [](io::InputFile& file) {
    return io::parse_npy(file, /*booleans=*/DType::i8);
  });
  const Shape& stored = record.array.shape();
  if (stored.elements() == 0) {
    reject("its array has the shape {}, and so no values.", to_string(stored));
  }
  const Shape whole = stored.rank() == 0 ? Shape{1, 1} : stored.prepend(1);
  record.input = {
      has_channels_last(whole) ? RecordInput::Kind::interleaved : RecordInput::Kind::array,
      record.array.bytes(), record.array.dtype(), example_shape(whole)};
}

void set_name(std::string_view text, RecordLabel& label) {
  constexpr std::string_view space = " \t\r\n";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  text = text.substr(0, text.find_last_not_of(space) + 1);
  if (text.empty()) reject("its label is empty. Fill it in, or remove the example.");
  if (text.size() > most_name_bytes || text.find('\0') != text.npos) {
    reject("its label is neither numbers nor UTF-8 text of at most {}. Check --label-key.",
           format_bytes(most_name_bytes));
  }
  label.numbers.clear();
  label.name = text;
}

bool name_to_numbers(RecordLabel& label) {
  constexpr std::string_view between = " \t\r\n,";
  for (std::string_view rest = label.name; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find_first_of(between));
    const char* const end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data(), end, label.numbers.emplace_back());
    if (error != std::errc() || stop != end) {
      label.numbers.clear();
      return false;
    }
    rest.remove_prefix(std::min(rest.find_first_not_of(between, word.size()), rest.size()));
  }
  return true;
}

void write_array(const RecordInput& input, float* to) {
  const std::int64_t count = input.shape.elements();
  if (input.kind == RecordInput::Kind::interleaved && input.shape[0] > 1) {
    thread_local std::vector<float> pixels;
    pixels.resize(count);
    to_floats(input.bytes.data(), input.dtype, pixels);
    const std::int64_t channels = input.shape[0];
    float* next = to;
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      for (std::int64_t i = channel; i < count; i += channels) *next++ = pixels[i];
    }
  } else {
    to_floats(input.bytes.data(), input.dtype, std::span(to, count));
  }
  if (is_floating(input.dtype)) check_finite(std::span(to, count));
}

}  // namespace lockstep::data
