#include <algorithm>
#include <utility>

#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "data/distributed.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

/// What a rank tells the others of its arrays.
struct Holding {
  std::int64_t size = 0;
  std::uint64_t fingerprint = 0;
  Storage storage;
  std::vector<Field> fields;

  std::string kind() const {
    return describe(fields) + (storage.input_type == DType::u8 ? ", made of u8" : "") +
           (storage.pixels ? " and scaled as pixels" : "");
  }
};

std::string pack(const Holding& holding) {
  Packer packer;
  packer.put(holding.size).put(holding.fingerprint).put(holding.storage);
  for (const Field& field : holding.fields) {
    packer.put(field.name).put(field.dtype).put(field.shape).put(field.classes);
  }
  return packer.take();
}

Holding unpack(std::string_view bytes) {
  Unpacker from(bytes);
  Holding holding{from.get<std::int64_t>(), from.get<std::uint64_t>(), from.get<Storage>()};
  while (!from.empty()) {
    holding.fields.push_back(
        {std::string(from.text()), from.get<DType>(), from.get<Shape>(), from.get<std::int64_t>()});
  }
  return holding;
}

/// A part per rank, which only that rank can read.
class RankTensors final : public Source {
 public:
  RankTensors(Dataset own, int rank, const std::vector<Holding>& holdings)
      : own_(std::move(own)), rank_(rank) {
    const auto first = std::ranges::find_if(holdings, &Holding::size);
    if (first == holdings.end()) reject("no rank has an example in its tensors");
    fields_ = first->fields;
    storage_ = first->storage;
    for (const Holding& holding : holdings) {
      const auto holder = static_cast<int>(parts_.size());
      parts_.push_back({holding.size, {holder}});
      ids_.add(holding.size);
      fingerprint_ = fingerprint_of("rank", fingerprint_, holding.fingerprint);
      if (holding.size == 0) continue;
      if (holding.kind() != first->kind()) {
        reject(
            "rank {} has examples of {}, but rank {} has {}. Give all ranks tensors of one kind, "
            "or say with the option `pixels` whether they are pixels.",
            first - holdings.begin(), first->kind(), holder, holding.kind());
      }
      storage_.least = std::min(storage_.least, holding.storage.least);
      storage_.most = std::max(storage_.most, holding.storage.most);
      fields_.back().classes = std::max(fields_.back().classes, holding.fields.back().classes);
    }
  }

  std::string name() const override { return "the ranks' tensors"; }
  std::int64_t size() const override { return ids_.total(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::vector<Part> parts() const override { return parts_; }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  Encoding encoding() const override { return {.input = fields_[0].shape, .storage = storage_}; }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    require_example(*this, key.id);
    if (const std::size_t holder = ids_.holding(key.id); std::cmp_not_equal(holder, rank_)) {
      fail("rank {} cannot read example {}, which rank {} holds", rank_, key.id, holder);
    }
    own_->read({key.id - ids_[rank_].begin, key.epoch, key.seed}, to);
  }

 private:
  /// Null where this rank has no example.
  Dataset own_;
  int rank_;
  std::vector<Field> fields_;
  Storage storage_;
  std::vector<Part> parts_;
  Stretches ids_;
  std::uint64_t fingerprint_ = 0;
};

bool has_no_rows(const Tensor& tensor) {
  return tensor.shape().rank() > 0 && tensor.shape()[0] == 0;
}

}  // namespace

Dataset from_rank_tensors(const Peers& peers, Tensor inputs, Tensor labels,
                          const LabelOptions& options) {
  Dataset own;
  const auto open_own = [&](const Heartbeat& /*heartbeat*/) {
    if (has_no_rows(inputs) && has_no_rows(labels)) return pack({});
    const bool are_bytes = inputs.dtype() == DType::u8;
    const std::uint64_t fingerprint = hash_bytes(inputs.bytes(), hash_bytes(labels.bytes()));
    try {
      own = from_tensors(std::move(inputs), std::move(labels), options);
    } catch (const InputError& error) {
      reject("on rank {}, {}", peers.rank, error.what());
    }
    const Storage storage = *own->encoding().storage;
    // The same bytes are other examples if they are scaled otherwise.
    return pack({own->size(), storage.pixels == are_bytes ? fingerprint : own->fingerprint(),
                 storage, own->fields()});
  };
  std::vector<Holding> holdings;
  for (const std::string& bytes : on_each_rank(peers, open_own)) holdings.push_back(unpack(bytes));
  return std::make_shared<RankTensors>(std::move(own), peers.rank, holdings);
}

}  // namespace lockstep::data
