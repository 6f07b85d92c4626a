#include "data/files/record.hpp"

#include <algorithm>
#include <charconv>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/parsers.hpp"

namespace lockstep::data {
namespace {

constexpr std::size_t most_name_bytes = 64U << 10U;

}  // namespace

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
  record.input = {InputKind::array, record.array.bytes(), record.array.dtype(),
                  stored.rank() == 0 ? Shape{1} : stored};
}

void set_name(std::string_view text, RecordLabel& label) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  text = text.substr(0, text.find_last_not_of(space) + 1);
  if (text.empty()) reject("its label is empty. Fill it in, or remove the example.");
  if (text.size() > most_name_bytes || text.find('\0') != text.npos) {
    reject("its label is neither numbers nor text of at most {}. Check --label-key and --encoding.",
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

}  // namespace lockstep::data
