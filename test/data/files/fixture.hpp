// The examples of fixtures/make_formats.py, and ways to write and read more.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>
#include <lockstep/io/arrays.hpp>

#include "io/tfrecord.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {

using Names = std::vector<std::string>;
using Floats = std::vector<float>;
using enum data::ChannelLayout;

inline const std::filesystem::path fixtures = LOCKSTEP_FILES_FIXTURES;

/// A folder of files that a test writes or copies, with a cache of its own.
class Files : public TempDir {
 public:
  /// Like `write`, with the folders on the way.
  std::filesystem::path put(const std::string& name, std::string_view bytes) const {
    std::filesystem::create_directories((*this / name).parent_path());
    return write(name, bytes);
  }
  std::filesystem::path copy(const std::string& fixture, const std::string& name) const {
    return put(name, read_file(fixtures / fixture));
  }
  data::OpenOptions cached(data::OpenOptions options = {}) const {
    options.cache = *this / ".cache";
    return options;
  }
};

inline void save(const std::filesystem::path& path, const Tensor& array) {
  io::NpyWriter writer(path, array.dtype(), array.shape());
  writer.append(array.view());
  writer.commit();
}

struct Example {
  std::vector<float> input;
  std::int32_t label = -1;

  bool operator==(const Example&) const = default;
};

inline Example example(const data::Dataset& dataset, std::int64_t id) {
  Example result{std::vector<float>(dataset->fields()[0].shape.elements())};
  const std::array<void*, 2> to{result.input.data(), &result.label};
  dataset->read({id}, std::span(to).first(dataset->fields().size()));
  return result;
}

/// What every fixture's example `n` must read as.
inline Example expected(int n) {
  Example result{.label = n / 4};
  for (int i = 0; i < 90; ++i) {
    result.input.push_back(static_cast<float>((37 * n + 11 * i) % 256) / 255);
  }
  return result;
}

/// The message of the exception that `act` must throw.
template <class Exception = InputError, class Act>
std::string refusal(Act act) {
  try {
    act();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

inline std::string refusal(const data::Paths& paths, const data::OpenOptions& options = {}) {
  return refusal([&] { data::open(paths, options); });
}

inline std::string bad_example(const data::Dataset& dataset, std::int64_t id) {
  return refusal<data::BadExample>([&] { example(dataset, id); });
}

/// A field of a protobuf message that holds fewer than 128 bytes.
inline std::string field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

/// A TFRecord with the floats "x" and the class "label", which is below 128.
inline std::string record(const std::vector<float>& x, int label) {
  const std::string floats(reinterpret_cast<const char*>(x.data()), x.size() * sizeof(float));
  const auto feature = [](const std::string& name, int type, const std::string& packed) {
    return field(1, field(1, name) + field(2, field(type, field(1, packed))));
  };
  return io::tfrecord::frame(
      field(1, feature("x", 2, floats) + feature("label", 3, {static_cast<char>(label)})));
}

/// Records whose one float counts from `first`.
inline std::string records(int first, int count) {
  std::string bytes;
  for (int n = first; n < first + count; ++n) bytes += record({static_cast<float>(n)}, n % 3);
  return bytes;
}

}  // namespace lockstep::test
