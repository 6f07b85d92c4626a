// CIFAR-10's binary version. A file has no header, and a record is a label from 0 to 9 and three
// planes of 32 by 32 bytes.
#include <algorithm>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/formats.hpp"
#include "data/files/records.hpp"

namespace lockstep::data {
namespace {

class Cifar10 final : public Shards {
 public:
  Cifar10(const FileSet& set, const OpenOptions& options) : Shards(set, options) {
    for (const DataFile& file : files()) {
      if (file.bytes % record_bytes != 0) {
        reject(
            "{}: its {} are no whole number of CIFAR-10's records of {}: record {} is cut off. "
            "Download the binary version of CIFAR-10 again.",
            file.name, plural(file.bytes, "byte"), format_count(record_bytes),
            file.bytes / record_bytes);
      }
      add_file(file.bytes / record_bytes, 0);
    }
  }

  void read(std::int64_t id, Wanted /*wanted*/, Record& to) const override {
    const Position position = locate(id);
    read_bytes(position.file, extent(position), to.bytes);
    const int label = static_cast<std::uint8_t>(to.bytes[0]);
    if (label > 9) {
      reject("its label is {}, and CIFAR-10 has 0 to 9. Download the file again.", label);
    }
    to.label.numbers.assign(1, label);
    to.input = {InputKind::cifar10, bytes_of(to.bytes).subspan(1), DType::u8, {3, 32, 32}};
  }

 private:
  static constexpr std::int64_t record_bytes = 1 + 3 * 32 * 32;

  Range extent(Position position) const override {
    return {position.record * record_bytes, (position.record + 1) * record_bytes};
  }
};

}  // namespace

Dataset open_cifar10(FileSet files, Subset subset, const OpenOptions& options) {
  const auto is_test = [](const DataFile& file) {
    return lower_case(base_name(file.name)).starts_with("test_batch.");
  };
  // Given alone, test_batch.bin is like any other file.
  const auto tests = std::ranges::count_if(files.files, is_test);
  if (tests > 0 && tests < std::ssize(files.files)) {
    std::erase_if(files.files,
                  [&](auto& file) { return is_test(file) != (subset == Subset::test); });
    if (subset == Subset::test) {
      files.notes = {fmt::format("The test set of {} is test_batch.bin.", files.name)};
    }
  } else if (subset == Subset::test) {
    return nullptr;
  }
  return record_source(std::make_unique<Cifar10>(files, options), options);
}

}  // namespace lockstep::data
