#include "data/files/cifar10.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/shards.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace cifar10 {

std::int64_t count_records(std::int64_t bytes) {
  if (bytes % record_bytes == 0) return bytes / record_bytes;
  reject(
      "its {} are no whole number of CIFAR-10's records of {}: record {} is cut off. Download the "
      "binary version of CIFAR-10 again.",
      plural(bytes, "byte"), format_count(record_bytes), bytes / record_bytes);
}

void parse(std::string_view bytes, Record& to) {
  if (std::ssize(bytes) != record_bytes) reject("it is cut off. Download the file again.");
  const int label = static_cast<std::uint8_t>(bytes[0]);
  if (label > 9) {
    reject("its label is {}, and CIFAR-10 has 0 to 9. Download the file again.", label);
  }
  to.label.numbers.assign(1, label);
  to.input = {InputKind::planar, bytes_of(bytes.substr(1)), DType::u8, {3, 32, 32}};
}

}  // namespace cifar10

namespace {

class Cifar10 final : public Shards {
 public:
  explicit Cifar10(FileSet set) : Shards(std::move(set)) {
    for (const DataFile& file : files()) {
      add_file(io::naming(file.name, [&] { return cifar10::count_records(file.bytes); }), 0);
    }
  }

  bool numbers_classes_from_zero() const override { return true; }

  void read(std::int64_t id, Wanted /*wanted*/, Record& to) const override {
    const Position position = locate(id);
    read_bytes(position.file, extent(position), to.bytes);
    cifar10::parse(to.bytes, to);
  }

 private:
  Range extent(Position position) const override {
    return {position.record * cifar10::record_bytes, (position.record + 1) * cifar10::record_bytes};
  }
};

}  // namespace

std::unique_ptr<Records> index_cifar10(FileSet files) {
  return std::make_unique<Cifar10>(std::move(files));
}

}  // namespace lockstep::data
