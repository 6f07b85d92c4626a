#include <utility>

#include "data/files/packing.hpp"
#include "data/files/shards.hpp"
#include "data/files/tf_example.hpp"
#include "io/tfrecord.hpp"

namespace lockstep::data {
namespace {

class TfRecords final : public Shards {
 public:
  TfRecords(FileSet set, const OpenOptions& options)
      : Shards(std::move(set)), input_key_(options.input_key), label_key_(options.label_key) {
    const auto scan = [](const io::RandomFile& file, const Pulse& pulse) {
      const auto index = io::tfrecord::scan(file.size(), [&](std::int64_t offset, auto to) {
        file.read(offset, to);
        pulse();
      });
      return Packer().put(index.offsets).put(index.digest).take();
    };
    for (const std::string& index : scan_files(options.peers, scan)) {
      Unpacker in(index);
      offsets_.push_back(in.vector<std::int64_t>());
      add_file(std::ssize(offsets_.back()) - 1, in.get<std::uint64_t>());
    }
  }

  void read(std::int64_t id, Wanted wanted, Record& to) const override {
    const Position position = locate(id);
    read_bytes(position.file, extent(position), to.bytes);
    parse_tf_example(io::tfrecord::payload_of(to.bytes), input_key_, label_key_, wanted, to);
  }

 private:
  Range extent(Position position) const override {
    const std::vector<std::int64_t>& offsets = offsets_[position.file];
    return {offsets[position.record], offsets[position.record + 1]};
  }

  std::string input_key_;
  std::string label_key_;
  /// By file.
  std::vector<std::vector<std::int64_t>> offsets_;
};

}  // namespace

std::unique_ptr<Records> index_tfrecords(FileSet files, const OpenOptions& options) {
  return std::make_unique<TfRecords>(std::move(files), options);
}

}  // namespace lockstep::data
