#include <algorithm>
#include <utility>

#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

/// A class number or a column must mean the same in both.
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
  if (one.table && another.table && to_json(one) != to_json(another)) {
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
      check_alike(*most_telling_, *member);
      if (most_telling_->encoding().classes.empty() && !member->encoding().classes.empty()) {
        most_telling_ = member;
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
  Encoding encoding() const override { return most_telling_->encoding(); }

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
      all = {std::max(all.threads, asked.threads), std::max(all.prefetch, asked.prefetch),
             std::min(all.skip_bad, asked.skip_bad)};
    }
    return all;
  }

 private:
  /// Each member gets a seed of its own, or examples with one id would be transformed alike.
  std::pair<const Source*, ExampleKey> find(const ExampleKey& key) const {
    require_example(*this, key.id);
    const std::size_t index = ids_.holding(key.id);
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
  Dataset most_telling_ = members_.front();
  Stretches ids_;
};

}  // namespace

Dataset concatenate(std::vector<Dataset> datasets) {
  if (datasets.empty()) reject("expected at least one data set to concatenate");
  return std::make_shared<Concatenation>(std::move(datasets));
}

}  // namespace lockstep::data
