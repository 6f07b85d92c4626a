// Python's arrays and data sets as sources. The package's own code has checked the arguments.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <pybind11/pybind11.h>

#include <lockstep/data/source.hpp>

namespace lockstep::python {

namespace py = pybind11;

/// Borrows a dense array through the buffer protocol. It is made and destroyed under the GIL.
class Array {
 public:
  explicit Array(py::handle object, bool writable = false)
      : info_(py::reinterpret_borrow<py::buffer>(object).request(writable)) {
    if (PyBuffer_IsContiguous(info_.view(), 'C') == 0) throw Error("an array is not contiguous");
  }

  char* data() const { return static_cast<char*>(info_.ptr); }
  std::int64_t elements() const { return info_.size; }
  std::int64_t bytes() const { return info_.size * info_.itemsize; }

  DType dtype() const {
    const char code = info_.format.back();
    if (code == 'e') return DType::f16;
    if (code == 'f') return DType::f32;
    if (code == 'd') return DType::f64;
    // The integer types come in pairs by size, with the unsigned one first.
    const int pair = std::countr_zero(static_cast<unsigned>(info_.itemsize));
    if (std::string_view("?BHILQ").find(code) != std::string_view::npos) return DType(2 * pair);
    if (std::string_view("bhilq").find(code) != std::string_view::npos) return DType(2 * pair + 1);
    throw InputError("an array of the format \"" + info_.format + "\" holds no real numbers");
  }

 private:
  py::buffer_info info_;
};

/// What both kinds of source know without reading an example.
struct Description {
  std::string name;
  std::int64_t size = 0;
  std::vector<data::Field> fields;
  /// How many of the fields are inputs. One more is the label.
  std::size_t inputs = 0;
  /// Whether each label belongs to a point of a field, whose classes or channels come first.
  bool has_label_field = false;
};

class DescribedSource : public data::Source {
 public:
  explicit DescribedSource(Description description) : about_(std::move(description)) {}

  std::string name() const override { return about_.name; }
  std::int64_t size() const override { return about_.size; }
  const std::vector<data::Field>& fields() const override { return about_.fields; }

  data::Encoding encoding() const override {
    data::Encoding all{.input = fields().front().shape};
    if (about_.inputs > 1) all.input_name = fields().front().name;
    for (std::size_t index = 1; index < about_.inputs; ++index) {
      all.more_inputs.push_back(
          {.input = fields()[index].shape, .input_name = fields()[index].name});
    }
    if (const data::Field& label = fields().back(); about_.has_label_field) {
      const bool has_channels = label.dtype == DType::f32 && label.shape.rank() > 2;
      all.field = data::LabelField{label.shape, label.shape, has_channels ? label.shape[0] : 1};
    }
    return all;
  }

 protected:
  /// Writes one field of an example from the numbers at `from`.
  void write(std::int64_t id, std::size_t index, const void* from, DType dtype, void* to) const {
    const data::Field& field = fields()[index];
    try {
      convert(from, dtype, to, field.dtype, field.shape.elements());
    } catch (const InputError& error) {
      throw data::BadExample(name() + "[" + std::to_string(id) + "], " + field.name + ": " +
                             error.what());
    }
  }

 private:
  Description about_;
};

/// An array for each field, whose rows are converted as they are read. Reading needs no GIL.
class ArraySource final : public DescribedSource {
 public:
  ArraySource(Description description, const py::list& arrays, std::uint64_t fingerprint)
      : DescribedSource(std::move(description)), fingerprint_(fingerprint) {
    for (const py::handle array : arrays) arrays_.emplace_back(array);
    if (arrays_.size() != fields().size()) throw Error("each field needs an array");
    for (std::size_t index = 0; index < arrays_.size(); ++index) {
      dtypes_.push_back(arrays_[index].dtype());
      if (arrays_[index].elements() != size() * fields()[index].shape.elements()) {
        throw Error("an array does not have the shape of its field");
      }
    }
  }

  std::uint64_t fingerprint() const override { return fingerprint_; }

  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    for (std::size_t index = 0; index < arrays_.size(); ++index) {
      const Array& array = arrays_[index];
      write(key.id, index, array.data() + key.id * (array.bytes() / size()), dtypes_[index],
            to[index]);
    }
  }

 private:
  std::vector<Array> arrays_;
  std::vector<DType> dtypes_;
  std::uint64_t fingerprint_;
};

/// Calls `read(id, epoch, seed)`, which returns an array for each field, or what is wrong as text.
class FunctionSource final : public DescribedSource {
 public:
  FunctionSource(Description description, py::function read, int threads)
      : DescribedSource(std::move(description)), read_(std::move(read)), threads_(threads) {}

  data::Reading reading() const override { return {.threads = threads_}; }

  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    const py::gil_scoped_acquire gil;
    try {
      const py::object example = read_(key.id, key.epoch, key.seed);
      if (py::isinstance<py::str>(example)) throw data::BadExample(example.cast<std::string>());
      for (std::size_t index = 0; index < fields().size(); ++index) {
        const Array array(example[py::int_(index)]);
        if (array.elements() != fields()[index].shape.elements()) {
          throw Error("an example does not have the shape of its field");
        }
        write(key.id, index, array.data(), array.dtype(), to[index]);
      }
    } catch (const py::error_already_set& error) {
      // The ranks share only the library's own errors.
      throw Error(error.what());
    }
  }

 private:
  py::function read_;
  int threads_;
};

}  // namespace lockstep::python
