#include <utility>

#include "core/packing.hpp"
#include "data/files/shards.hpp"
#include "data/files/tf_example.hpp"
#include "io/tfrecord.hpp"

namespace lockstep::data {
namespace {

class TfRecords final : public Shards {
 public:
  TfRecords(FileSet set, const OpenOptions& options)
      : Shards(std::move(set)),
        options_{.input_key = options.input_key,
                 .label_key = options.label_key,
                 .bare_type = bare_type(options),
                 .input_shape = options.input_shape,
                 .expects_raw = options.input_type || options.input_shape.rank() > 0,
                 .text_encoding = options.text_encoding} {
    const auto scan = [](const io::RandomFile& file, const Heartbeat& heartbeat) {
      const auto index = io::tfrecord::scan(file.size(), [&](std::int64_t offset, auto to) {
        file.read(offset, to);
        heartbeat();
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
    parse_tf_example(io::tfrecord::payload_of(to.bytes), options_, wanted, to);
  }

 private:
  Range extent(Position position) const override {
    const std::vector<std::int64_t>& offsets = offsets_[position.file];
    return {offsets[position.record], offsets[position.record + 1]};
  }

  ExampleOptions options_;
  /// By file.
  std::vector<std::vector<std::int64_t>> offsets_;
};

}  // namespace

std::unique_ptr<Records> index_tfrecords(FileSet files, const OpenOptions& options) {
  return std::make_unique<TfRecords>(std::move(files), options);
}

}  // namespace lockstep::data
