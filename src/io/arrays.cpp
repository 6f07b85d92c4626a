// The two formats of a file that holds one array.
//
// .npy: a magic string, a version, a header's length, the header, the data. The header is Python:
//   {'descr': '<f4', 'fortran_order': False, 'shape': (60000, 28, 28), }
// IDX: two zero bytes, a type, a dimension count, a u32 per dimension, the data. All big-endian.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>
#include <vector>

#include <lockstep/io/arrays.hpp>

#include "core/text.hpp"
#include "io/byte_order.hpp"
#include "io/parsers.hpp"

namespace lockstep::io {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";

constexpr std::array<std::pair<std::string_view, DType>, 12> npy_types{{
    {"u1", DType::u8},
    {"i1", DType::i8},
    {"u2", DType::u16},
    {"i2", DType::i16},
    {"u4", DType::u32},
    {"i4", DType::i32},
    {"u8", DType::u64},
    {"i8", DType::i64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"b1", DType::u8},
}};

/// Takes Python literals off the front of a text.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) reject_header(token);
  }

  void expect_end() {
    skip_spaces();
    if (!rest_.empty()) reject_header("its end");
  }

  /// Calls `item` for each of a list's items, up to `close`.
  template <class Item>
  void list(std::string_view open, std::string_view close, Item item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect({&quote, 1});
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  std::int64_t integer() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) reject_header("a size below 2^63");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // Python 2 wrote this.
    return value;
  }

  [[noreturn]] static void reject_header(std::string_view expected) {
    reject("the header is damaged: expected {}. Save the array again.", expected);
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  std::string_view rest_;
};

DType parse_npy_type(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [name, dtype] : npy_types) {
    if (code == name) return dtype;
  }
  if (code.starts_with('O')) {
    reject("it holds pickled Python objects, not numbers. Save array.astype('float32') instead.");
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    reject(
        "it holds text, not numbers. Number the classes with numpy.unique(return_inverse=True).");
  }
  reject("NumPy's type '{:.20}' is not supported. Save array.astype('float32') instead.", descr);
}

ArrayHeader parse_npy_dictionary(std::string_view text) {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  Literals in(text);
  in.list("{", "}", [&] {
    const std::string_view key = in.string();
    in.expect(":");
    if (key == "descr") {
      if (in.accept("[")) {
        reject("it holds a structured array. Save its inputs and its labels as two plain arrays.");
      }
      descr = in.string();
    } else if (key == "fortran_order") {
      fortran_order = in.boolean();
    } else if (key == "shape") {
      std::vector<std::int64_t> dims;
      in.list("(", ")", [&] { dims.push_back(in.integer()); });
      shape = Shape(dims);
    } else {
      Literals::reject_header("descr, fortran_order or shape");
    }
  });
  in.expect_end();
  if (!descr || !fortran_order || !shape) Literals::reject_header("descr, fortran_order and shape");
  return {parse_npy_type(*descr), descr->ends_with("b1"), descr->starts_with('>'), *fortran_order,
          *shape};
}

/// Reorders elements that were stored with the first index running fastest.
Tensor to_row_major(const Tensor& stored) {
  const Shape& shape = stored.shape();
  const auto size = static_cast<std::int64_t>(size_of(stored.dtype()));
  std::vector<std::int64_t> strides{size};
  for (const std::int64_t dim : shape) strides.push_back(strides.back() * dim);

  Tensor result(stored.dtype(), shape);
  std::vector<std::int64_t> index(shape.rank());
  const std::byte* const from = stored.bytes().data();
  std::byte* const to = result.bytes().data();
  for (std::int64_t written = 0, offset = 0; written < strides.back(); written += size) {
    std::memcpy(to + written, from + offset, size);
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++index[axis] < shape.begin()[axis]) break;
      offset -= strides[axis + 1];
      index[axis] = 0;
    }
  }
  return result;
}

/// All that comes before the data, in version 1.0.
std::string make_npy_header(DType dtype, const Shape& shape) {
  const auto type = std::find_if(npy_types.begin(), npy_types.end(),
                                 [&](const auto& entry) { return entry.second == dtype; });
  if (type == npy_types.end())
    fail("NumPy has no type for {}. Write f32 instead.", to_string(dtype));
  if (shape.rank() == 0) fail("a .npy file is written by rows, and a scalar has none");
  std::string dims;
  for (const std::int64_t dim : shape) dims += fmt::format("{}, ", dim);
  std::string text =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", type->first, dims);
  // Spaces and a newline align the data to 64 bytes.
  const std::size_t unpadded = npy_magic.size() + 4 + text.size() + 1;
  text.append((64 - unpadded % 64) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size()),
                                       static_cast<char>(text.size() >> 8U)};
  return std::string(npy_magic) + version_and_length + text;
}

DType read_idx_type(InputFile& file) {
  switch (big_endian(file.read(3))) {  // clang-format off
    case 0x08: return DType::u8;
    case 0x09: return DType::i8;
    case 0x0B: return DType::i16;
    case 0x0C: return DType::i32;
    case 0x0D: return DType::f32;
    case 0x0E: return DType::f64;
    default: file.reject_kind("an IDX file");
  }  // clang-format on
}

}  // namespace

ArrayHeader parse_npy_header(InputFile& file) {
  if (!npy_magic.starts_with(file.start().substr(0, npy_magic.size())))
    file.reject_kind("a .npy file");
  file.read(npy_magic.size());
  const std::uint64_t major = little_endian(file.read(1));
  const std::uint64_t minor = little_endian(file.read(1));
  if (major < 1 || major > 3 || minor != 0) {
    reject("it has version {}.{} of the .npy format, and 1.0 to 3.0 are supported.", major, minor);
  }
  const std::size_t bytes = little_endian(file.read(major == 1 ? 2 : 4));
  if (bytes > most_npy_header_bytes) {
    reject("the header is damaged: it claims {}, and the limit is {}.", format_bytes(bytes),
           format_bytes(most_npy_header_bytes));
  }
  return parse_npy_dictionary(file.read(bytes));
}

Tensor arrange_npy(Tensor stored, const ArrayHeader& header, DType booleans) {
  if (header.boolean) stored = stored.to(booleans);
  if (header.big_endian) swap_bytes(stored);
  if (header.fortran_order) return to_row_major(stored);
  return stored;
}

Tensor parse_npy(InputFile& file, DType booleans) {
  const ArrayHeader header = parse_npy_header(file);
  return arrange_npy(file.read_tensor(header.dtype, header.shape), header, booleans);
}

Tensor read_npy(const std::filesystem::path& path, DType booleans) {
  return parse_file(path, [&](InputFile& file) { return parse_npy(file, booleans); });
}

NpyWriter::NpyWriter(const std::filesystem::path& path, DType dtype, const Shape& whole)
    : file_(path), dtype_(dtype), whole_(whole) {
  file_.write(make_npy_header(dtype, whole));
}

void NpyWriter::append(const TensorView& rows) {
  if (rows.dtype != dtype_ || rows.shape.rank() == 0 || rows.shape.with(0, whole_[0]) != whole_ ||
      rows.shape[0] > whole_[0] - rows_) {
    fail("{} {} does not fit into a .npy file of {} {} after {}", to_string(rows.dtype),
         to_string(rows.shape), to_string(dtype_), to_string(whole_), plural(rows_, "row"));
  }
  file_.write(std::span(static_cast<const std::byte*>(rows.data), rows.bytes()));
  rows_ += rows.shape[0];
}

void NpyWriter::commit() {
  if (rows_ != whole_[0]) fail("a .npy file has {} of its {}", rows_, plural(whole_[0], "row"));
  file_.commit();
}

ArrayHeader parse_idx_header(InputFile& file) {
  const DType dtype = read_idx_type(file);
  std::vector<std::int64_t> dims(big_endian(file.read(1)));
  for (std::int64_t& size : dims) size = static_cast<std::int64_t>(big_endian(file.read(4)));
  return {.dtype = dtype, .big_endian = true, .shape = Shape(dims)};
}

Tensor parse_idx(InputFile& file) {
  const ArrayHeader header = parse_idx_header(file);
  Tensor tensor = file.read_tensor(header.dtype, header.shape);
  swap_bytes(tensor);
  return tensor;
}

Tensor read_idx(const std::filesystem::path& path) {
  return parse_file(path, parse_idx);
}

}  // namespace lockstep::io
