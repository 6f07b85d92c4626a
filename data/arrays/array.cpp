#include "data/arrays/array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <new>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {

std::uint64_t Array::fingerprint() const {
  return values ? hash_bytes(values->bytes()) : origin;
}

void Array::read(std::int64_t first, std::span<std::byte> to) const {
  if (!values) return read_elements(first, to);
  std::ranges::copy(values->bytes().subspan(first * size_of(values->dtype()), to.size()),
                    to.begin());
}

void Array::read_as(DType type, std::int64_t first, std::int64_t count, void* to) const {
  const DType own = element_type();
  if (values) return convert(values->bytes().data() + first * size_of(own), own, to, type, count);
  if (type == own) return read_elements(first, {static_cast<std::byte*>(to), count * size_of(own)});
  std::vector<std::byte> elements(count * size_of(own));
  read_elements(first, elements);
  convert(elements.data(), own, to, type, count);
}

std::span<const std::byte> Array::row(std::int64_t index, std::vector<std::byte>& buffer) const {
  const std::int64_t count = shape.elements() / shape[0];
  const std::size_t bytes = count * size_of(element_type());
  if (values) return values->bytes().subspan(index * bytes, bytes);
  buffer.resize(bytes);
  read_elements(index * count, buffer);
  return buffer;
}

void Array::will_read_rows(Range rows) const {
  const std::int64_t count = row_shape().elements();
  will_read({rows.begin * count, rows.end * count});
}

Array in_memory(std::string name, Tensor values) {
  return {std::move(name), values.dtype(), values.shape(),
          std::make_shared<Tensor>(std::move(values))};
}

Array loaded(Array array, const Heartbeat& heartbeat) {
  if (array.values) return array;
  constexpr std::int64_t rows_at_once = 1 << 14;
  const std::size_t width = size_of(array.dtype);
  const std::size_t step = rows_at_once * array.row_shape().elements() * width;
  array.values = io::naming(array.name, [&] {
    try {
      auto values = std::make_shared<Tensor>(array.dtype, array.shape);
      const std::span<std::byte> bytes = values->bytes();
      for (std::size_t done = 0; done < bytes.size(); done += step) {
        array.read_elements(static_cast<std::int64_t>(done / width),
                            bytes.subspan(done, std::min(step, bytes.size() - done)));
        heartbeat();
      }
      return values;
    } catch (const std::bad_alloc&) {
      reject("its {} do not fit in memory.", format_bytes(array.shape.elements() * width));
    }
  });
  array.is_large = false;
  array.read_elements = nullptr;
  array.will_read = [](Range) {};
  return array;
}

Array from_rows(std::string name, DType dtype, const Shape& shape,
                std::function<void(std::int64_t, std::span<std::byte>)> read_row) {
  Array array{std::move(name), dtype, shape};
  array.read_elements = [count = array.row_shape().elements(), width = size_of(dtype),
                         read_row = std::move(read_row)](std::int64_t first,
                                                         std::span<std::byte> to) {
    if (first % count != 0 || to.size() % (count * width) != 0) fail("a row must be read whole");
    for (std::int64_t row = first / count; !to.empty(); ++row, to = to.subspan(count * width)) {
      read_row(row, to.first(count * width));
    }
  };
  return array;
}

Array with_nan_as(float value, const Array& array) {
  if (!is_floating(array.dtype)) return array;
  Array filled = array;
  filled.dtype = DType::f32;
  filled.values = nullptr;
  filled.origin =
      fingerprint_of("filled", array.fingerprint(), std::bit_cast<std::uint32_t>(value));
  filled.read_elements = [array, value](std::int64_t first, std::span<std::byte> to) {
    const std::span floats(reinterpret_cast<float*>(to.data()), to.size() / sizeof(float));
    array.read_as(DType::f32, first, std::ssize(floats), floats.data());
    for (float& element : floats) element = std::isnan(element) ? value : element;
  };
  return filled;
}

}  // namespace lockstep::data
