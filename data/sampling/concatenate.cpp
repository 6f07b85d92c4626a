// Sources that put others end to end: `concatenate` for data sets, as PyTorch's ConcatDataset does,
// and `from_rank_tensors` for the arrays of each rank.
#include <algorithm>
#include <utility>

#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/distributed.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

/// Throws InputError unless a class number and a column mean the same in both sources.
void check_alike(const Source& first, const Source& other) {
  if (describe(first.fields()) != describe(other.fields())) {
    reject("{} has examples of {}, but {} has {}. Map one to the other's fields.", first.name(),
           describe(first.fields()), other.name(), describe(other.fields()));
  }
  const Encoding one = first.encoding();
  const Encoding another = other.encoding();
  if (!one.classes.empty() && !another.classes.empty() && one.classes != another.classes) {
    reject("{} has the classes {}, but {} has {}. Open the second `like` the first.", first.name(),
           format_list(one.classes), other.name(), format_list(another.classes));
  }
  const bool are_tables = one.table && another.table;
  if (are_tables ? to_json(one) != to_json(another) : one.input_scales != another.input_scales) {
    reject(
        "the columns of {} and {} became numbers in different ways. Open the second `like` the "
        "first.",
        first.name(), other.name());
  }
}

class Concatenation final : public Source {
 public:
  explicit Concatenation(std::vector<Dataset> members)
      : members_(std::move(members)), fields_(required(members_.front()).fields()) {
    for (const Dataset& member : members_) {
      if (required(member).size() >= endless - ids_.total()) {
        reject("{} is endless, so it cannot be concatenated. Take some of it.", member->name());
      }
      check_alike(*encoded_like_, *member);
      if (encoded_like_->encoding().classes.empty() && !member->encoding().classes.empty()) {
        encoded_like_ = member;
      }
      for (std::size_t i = 0; i < fields_.size(); ++i) {
        fields_[i].classes = std::max(fields_[i].classes, member->fields()[i].classes);
      }
      ids_.add(member->size());
    }
  }

  std::string name() const override {
    std::vector<std::string> names;
    for (const Dataset& member : members_) names.push_back(member->name());
    return format_list(names, 3);
  }
  std::int64_t size() const override { return ids_.total(); }
  const std::vector<Field>& fields() const override { return fields_; }
  std::vector<Part> parts() const override { return joined(&Source::parts); }
  std::vector<std::string> notes() const override { return joined(&Source::notes); }
  Encoding encoding() const override { return encoded_like_->encoding(); }

  std::uint64_t fingerprint() const override {
    std::uint64_t all = 0;
    for (const Dataset& member : members_) {
      all = fingerprint_of("member", all, member->fingerprint(), member->size());
    }
    return all;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    const auto [member, its_key] = find(key);
    member->read(its_key, to);
  }
  void read_label(const ExampleKey& key, void* to) const override {
    const auto [member, its_key] = find(key);
    member->read_label(its_key, to);
  }
  void will_read(Range ids) const override {
    if (ids.empty()) return;
    const auto [member, first] = find({.id = ids.begin});
    member->will_read({first.id, first.id + ids.size()});
  }

  /// The most that any member asks for. Bad examples are skipped only if all ask for that.
  Reading reading() const override {
    Reading all = members_.front()->reading();
    for (const Dataset& member : members_) {
      const Reading asked = member->reading();
      all = {std::max(all.threads, asked.threads),
             std::max(all.prefetch, asked.prefetch),
             std::min(all.skip_bad, asked.skip_bad),
             all.announce || asked.announce,
             std::max(all.stored_bytes, asked.stored_bytes),
             all.has_large_arrays || asked.has_large_arrays};
    }
    return all;
  }

 private:
  /// Each member gets a seed of its own, or examples with one id would be transformed alike.
  std::pair<const Source*, ExampleKey> find(const ExampleKey& key) const {
    require_example(*this, key.id);
    const std::size_t index = ids_.index_of(key.id);
    return {members_[index].get(),
            {key.id - ids_[index].begin, key.epoch, key.seed + index * 0x9E3779B97F4A7C15}};
  }

  template <class T>
  std::vector<T> joined(std::vector<T> (Source::*list)() const) const {
    std::vector<T> all;
    for (const Dataset& member : members_) {
      for (T& item : (*member.*list)()) all.push_back(std::move(item));
    }
    return all;
  }

  std::vector<Dataset> members_;
  std::vector<Field> fields_;
  /// The first member that names its classes, or else the first.
  Dataset encoded_like_ = members_.front();
  IdRanges ids_;
};

/// What a rank tells the others of its arrays.
struct RankArrays {
  std::int64_t size = 0;
  std::uint64_t fingerprint = 0;
  Storage storage;
  std::vector<Field> fields;

  std::string kind() const {
    return describe(fields) + (storage.input_type == DType::u8 ? ", made of u8" : "") +
           (storage.pixels ? " and scaled as pixels" : "");
  }
};

std::string pack(const RankArrays& arrays) {
  Packer packer;
  packer.put(arrays.size).put(arrays.fingerprint).put(arrays.storage);
  for (const Field& field : arrays.fields) {
    packer.put(field.name).put(field.dtype).put(field.shape).put(field.classes);
  }
  return packer.take();
}

RankArrays unpack(std::string_view bytes) {
  Unpacker from(bytes);
  RankArrays arrays{from.get<std::int64_t>(), from.get<std::uint64_t>(), from.get<Storage>()};
  while (!from.empty()) {
    arrays.fields.push_back(
        {std::string(from.text()), from.get<DType>(), from.get<Shape>(), from.get<std::int64_t>()});
  }
  return arrays;
}

/// Has a part for each rank, which only that rank can read.
class RankTensors final : public Source {
 public:
  RankTensors(Dataset own, int rank, const std::vector<RankArrays>& by_rank)
      : own_(std::move(own)), rank_(rank) {
    const auto first = std::ranges::find_if(by_rank, &RankArrays::size);
    if (first == by_rank.end()) reject("no rank has an example in its tensors");
    fields_ = first->fields;
    storage_ = first->storage;
    for (const RankArrays& arrays : by_rank) {
      const auto holder = static_cast<int>(parts_.size());
      parts_.push_back({arrays.size, {holder}});
      ids_.add(arrays.size);
      fingerprint_ = fingerprint_of("rank", fingerprint_, arrays.fingerprint);
      if (arrays.size == 0) continue;
      if (arrays.kind() != first->kind()) {
        reject(
            "rank {} has examples of {}, but rank {} has {}. Give all ranks tensors of one kind, "
            "or say with the option `pixels` whether they are pixels.",
            first - by_rank.begin(), first->kind(), holder, arrays.kind());
      }
      storage_.least = std::min(storage_.least, arrays.storage.least);
      storage_.most = std::max(storage_.most, arrays.storage.most);
      fields_.back().classes = std::max(fields_.back().classes, arrays.fields.back().classes);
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
    if (const std::size_t holder = ids_.index_of(key.id); std::cmp_not_equal(holder, rank_)) {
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
  IdRanges ids_;
  std::uint64_t fingerprint_ = 0;
};

bool has_no_rows(const Tensor& tensor) {
  return tensor.shape().rank() > 0 && tensor.shape()[0] == 0;
}

}  // namespace

Dataset concatenate(std::vector<Dataset> datasets) {
  if (datasets.empty()) reject("expected at least one data set to concatenate");
  return std::make_shared<Concatenation>(std::move(datasets));
}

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
  std::vector<RankArrays> by_rank;
  for (const std::string& bytes : on_each_rank(peers, open_own)) by_rank.push_back(unpack(bytes));
  return std::make_shared<RankTensors>(std::move(own), peers.rank, by_rank);
}

}  // namespace lockstep::data
