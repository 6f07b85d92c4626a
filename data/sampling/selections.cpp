// Sources that show another's examples under other ids: take, hold_out and shuffle.
#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include <lockstep/data/pipeline.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/sampling/permutation.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

/// The most held-out examples, whose ids take 8 bytes each.
constexpr std::int64_t most_held_out = std::int64_t{1} << 28;

/// An example keeps its inner id for its random transforms, so a selection does not change them.
class Selection : public SourceWrapper {
 public:
  using SourceWrapper::SourceWrapper;

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    inner().read(inner_key(key), to);
  }
  void read_label(const ExampleKey& key, void* to) const override {
    inner().read_label(inner_key(key), to);
  }

 protected:
  virtual std::int64_t inner_id(std::int64_t id) const = 0;

 private:
  ExampleKey inner_key(const ExampleKey& key) const {
    require_example(*this, key.id);
    return {inner_id(key.id), key.epoch, key.seed};
  }
};

/// Some examples in their old order, so that each stays in its part.
class Subset final : public Selection {
 public:
  struct Choice {
    std::string name;
    std::int64_t size = 0;
    /// Maps an id to the inner source's. It must be increasing.
    std::function<std::int64_t(std::int64_t)> inner_id;
    /// Tells this choice from others.
    std::uint64_t fingerprint = 0;
    std::vector<std::string> notes;
  };

  Subset(Dataset whole, Choice choice) : Selection(std::move(whole)), choice_(std::move(choice)) {}

  std::string name() const override { return fmt::format("{} ({})", inner().name(), choice_.name); }
  std::int64_t size() const override { return choice_.size; }
  std::uint64_t fingerprint() const override {
    return fingerprint_of("subset", inner().fingerprint(), choice_.fingerprint);
  }

  std::vector<std::string> notes() const override {
    std::vector<std::string> all = inner().notes();
    all.insert(all.end(), choice_.notes.begin(), choice_.notes.end());
    return all;
  }

  std::vector<Part> parts() const override {
    std::vector<Part> parts = inner().parts();
    std::int64_t inner_end = 0;
    std::int64_t begin = 0;
    for (Part& part : parts) {
      inner_end += part.size;
      part.size =
          bisect(begin, size(), [&](std::int64_t id) { return inner_id(id) >= inner_end; }) - begin;
      begin += part.size;
    }
    return parts;
  }

  void will_read(Range ids) const override {
    if (!ids.empty()) inner().will_read({inner_id(ids.begin), inner_id(ids.end - 1) + 1});
  }

 private:
  std::int64_t inner_id(std::int64_t id) const override { return choice_.inner_id(id); }

  Choice choice_;
};

class Shuffled final : public Selection {
 public:
  Shuffled(Dataset whole, std::uint64_t seed) : Selection(std::move(whole)), seed_(seed) {
    if (size() == endless) reject("{} is endless, so it cannot be shuffled", name());
    parts_ = join_by_readers(inner().parts());
    for (const Part& part : parts_) {
      orders_.emplace_back(part.size,
                           Random(seed, Purpose::named("fixed shuffle"), 0, ids_.total()));
      ids_.add(part.size);
    }
  }

  std::vector<Part> parts() const override { return parts_; }
  std::uint64_t fingerprint() const override {
    std::uint64_t all = fingerprint_of("shuffle", inner().fingerprint(), seed_);
    for (const Part& part : parts_) all = fingerprint_of("part", all, part.size);
    return all;
  }
  /// Consecutive ids are far apart in storage, so no sweep would help.
  void will_read(Range ids) const override {
    if (!is_announced_) return;
    for (std::int64_t id = ids.begin; id < ids.end; ++id) {
      inner().will_read({inner_id(id), inner_id(id) + 1});
    }
  }

 private:
  std::int64_t inner_id(std::int64_t id) const override {
    const std::size_t part = ids_.index_of(id);
    return ids_[part].begin + orders_[part][id - ids_[part].begin];
  }

  std::uint64_t seed_;
  std::vector<Part> parts_;
  IdRanges ids_;
  std::vector<Permutation> orders_;
  bool is_announced_ = inner().reading().announce;
};

std::int64_t count_held_out(const std::string& name, std::int64_t size, double fraction) {
  if (std::isnan(fraction) || fraction < 0 || fraction >= 1) {
    reject("`HeldOut::fraction` must be a share from 0 to below 1, such as 0.1, not {}", fraction);
  }
  if (size == Source::endless) {
    reject("{} is endless, so no share of it can be held out. Leave `HeldOut::fraction` out.",
           name);
  }
  const std::int64_t held = std::llround(fraction * static_cast<double>(size));
  if (held == 0 || held == size) {
    reject("`HeldOut::fraction = {}` leaves none of the {} in {} for {}. Choose another share.",
           fraction, plural(size, "example"), name, held == 0 ? "validation" : "training");
  }
  if (held > most_held_out) {
    reject("`HeldOut::fraction = {}` holds out {}, and the limit is {}. Choose a smaller share.",
           fraction, plural(held, "example"), format_count(most_held_out));
  }
  return held;
}

}  // namespace

Dataset shuffle(Dataset dataset, std::uint64_t seed) {
  return std::make_shared<Shuffled>(std::move(dataset), seed);
}

Dataset take(Dataset dataset, std::int64_t count) {
  if (count < 0) reject("cannot take {} examples", count);
  if (count >= required(dataset).size()) return dataset;
  return std::make_shared<Subset>(
      std::move(dataset), Subset::Choice{"first " + format_count(count), count, std::identity(),
                                         fingerprint_of("take", count)});
}

Dataset select(Dataset dataset, std::vector<std::int64_t> ids, std::string note) {
  const std::int64_t size = std::ssize(ids);
  const std::uint64_t fingerprint = hash_bytes(std::as_bytes(std::span(ids)));
  return std::make_shared<Subset>(
      std::move(dataset),
      Subset::Choice{"without copies",
                     size,
                     [ids = std::move(ids)](std::int64_t id) { return ids[id]; },
                     fingerprint,
                     {std::move(note)}});
}

std::vector<std::int64_t> held_out_ids(const std::string& name, std::int64_t size,
                                       const HeldOut& share) {
  const std::int64_t count = count_held_out(name, size, share.fraction);
  // The choice depends on the ids alone, and not on how the examples are cut into files.
  return Permutation(size, Random(share.seed, Purpose::named("hold out"))).sample(count);
}

Split hold_out(const Dataset& dataset, double fraction, std::uint64_t seed) {
  if (fraction == 0) return {.train = dataset};
  const Source& whole = required(dataset);
  const auto held = std::make_shared<const std::vector<std::int64_t>>(
      held_out_ids(whole.name(), whole.size(), {fraction, seed}));
  const std::int64_t count = std::ssize(*held);

  const auto nth_held = [held](std::int64_t id) { return (*held)[id]; };
  const auto nth_other = [held, count](std::int64_t id) {
    // Before the held-out example number `i` come `held[i] - i` others.
    return id + bisect(0, count, [&](std::int64_t i) { return (*held)[i] - i > id; });
  };
  const auto part = [&](const std::string& name, std::int64_t size, const auto& inner_id) {
    return std::make_shared<Subset>(
        dataset, Subset::Choice{name, size, inner_id, fingerprint_of(name, count, seed)});
  };
  return {.train = part("training part", dataset->size() - count, nth_other),
          .validation = part("validation part", count, nth_held)};
}

}  // namespace lockstep::data
