// In coarse data, equal examples occur by chance, so the test looks at those that occur exactly
// twice. If both sets were drawn alike, such a pair lies anywhere, and the sets' sizes give the
// chance that it has one example in each. Copying makes only pairs of that kind.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <vector>

#include <lockstep/data/overlap.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/files/packing.hpp"
#include "data/files/together.hpp"
#include "data/sampling/permutation.hpp"
#include "data/sampling/stored.hpp"

namespace lockstep::data {
namespace {

/// Sets that were drawn alike are refused less often than this.
constexpr double false_alarms = 1e-3;
/// A smaller share of copies cannot move a score by much, and public data sets have some.
constexpr double least_share_copied = 0.01;

struct Digest {
  std::int64_t id = 0;
  std::uint64_t hash = 0;
};

/// The least hash of any short run of tokens. A passage that two texts cut into windows at other
/// places still gives many of its windows the digest of one in the other text.
std::uint64_t digest_of_tokens(std::span<const std::byte> tokens) {
  constexpr std::size_t width = sizeof(std::int32_t);
  const std::size_t run = std::clamp<std::size_t>(tokens.size() / width / 2, 1, 32) * width;
  std::uint64_t least = std::numeric_limits<std::uint64_t>::max();
  for (std::size_t at = 0; at + run <= tokens.size(); at += width) {
    least = std::min(least, hash_bytes(tokens.subspan(at, run)));
  }
  return least;
}

/// As many as take 64 MiB, but at least 4,096 unless those take more than 4 GiB.
std::int64_t sample_size(const Source& source) {
  std::int64_t bytes = 1;
  for (const Field& field : source.fields()) bytes += static_cast<std::int64_t>(field.bytes());
  const auto count = std::clamp<std::int64_t>((std::int64_t{64} << 20) / bytes, 1 << 12, 1 << 18);
  return std::min({source.size(), count, (std::int64_t{4} << 30) / bytes + 1});
}

/// Of a random sample, without the bad examples. The ranks share the reading, and all get all.
std::vector<Digest> sample_digests(const Source& source, std::uint64_t seed, const Peers& peers) {
  const Permutation order(source.size(), Random(seed, Purpose::named("overlap")));
  std::vector<std::int64_t> ids(sample_size(source));
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = order[i];
  std::ranges::sort(ids);

  const auto by_rank = on_each_rank(peers, [&](const Pulse& pulse) {
    constexpr std::size_t run_length = 64;
    std::vector<Digest> mine;
    std::size_t next = 0;
    std::int64_t end = 0;
    for (const Part& part : source.parts()) {
      for (end += part.size; next < ids.size() && ids[next] < end; ++next) {
        if (owner_of(next / run_length, part.readers, peers) != peers.rank) continue;
        try {
          mine.push_back({ids[next], digest_of_example(source, ids[next])});
        } catch (const InputError&) {
          // It is reported when training reads it, where --skip-bad can pass it.
        }
        pulse();
      }
    }
    return Packer().put(mine).take();
  });
  std::vector<Digest> all;
  for (const std::string& bytes : by_rank) {
    const std::vector<Digest> some = Unpacker(bytes).vector<Digest>();
    all.insert(all.end(), some.begin(), some.end());
  }
  std::ranges::sort(all, {}, &Digest::id);
  return all;
}

/// What two samples have in common.
struct Overlap {
  /// The sizes of the samples.
  double train = 0;
  double validation = 0;
  /// Of the examples that occur exactly twice: once in each set, or twice in one.
  double pairs_across = 0;
  double pairs_within = 0;
  bool training_repeats = false;
  /// The validation examples that are in the training set, and the ids of the first in both.
  std::int64_t shared = 0;
  std::int64_t first_in_validation = 0;
  std::int64_t first_in_train = 0;
};

Overlap find_overlap(const std::vector<Digest>& train, const std::vector<Digest>& validation) {
  struct Occurrences {
    std::int64_t in_train = 0;
    std::int64_t in_validation = 0;
    std::int64_t train_id = 0;
  };
  std::unordered_map<std::uint64_t, Occurrences> by_hash;
  Overlap overlap{static_cast<double>(train.size()), static_cast<double>(validation.size())};
  for (const Digest& example : train) {
    Occurrences& found = by_hash[example.hash];
    found.train_id = example.id;
    if (++found.in_train > 1) overlap.training_repeats = true;
  }
  for (const Digest& example : validation) {
    Occurrences& found = by_hash[example.hash];
    ++found.in_validation;
    if (found.in_train > 0 && overlap.shared++ == 0) {
      overlap.first_in_validation = example.id;
      overlap.first_in_train = found.train_id;
    }
  }
  for (const auto& [hash, found] : by_hash) {
    if (found.in_train + found.in_validation != 2) continue;
    ++(found.in_train == 1 ? overlap.pairs_across : overlap.pairs_within);
  }
  return overlap;
}

/// Chernoff's bound on the chance of so many successes or more, where each try has the chance `p`.
double binomial_tail(double successes, double tries, double p) {
  const double share = successes / tries;
  if (share <= p) return 1;
  const double failures = tries - successes;
  return std::exp(successes * std::log(p / share) +
                  (failures > 0 ? failures * std::log((1 - p) / (1 - share)) : 0));
}

bool is_beyond_chance(const Overlap& overlap, std::int64_t train_size) {
  if (overlap.pairs_across == 0) return false;
  // However few the examples are, this is no accident.
  const bool all_are_shared = static_cast<double>(overlap.shared) == overlap.validation;
  if (all_are_shared && overlap.shared > 1 && !overlap.training_repeats) return true;

  const double all = overlap.train + overlap.validation;
  const double across = 2 * overlap.train * overlap.validation / (all * all);
  const double pairs = overlap.pairs_across + overlap.pairs_within;
  const double copies = overlap.pairs_across - overlap.pairs_within * across / (1 - across);
  const double share =
      copies / overlap.validation * static_cast<double>(train_size) / overlap.train;
  return share >= least_share_copied &&
         binomial_tail(overlap.pairs_across, pairs, across) < false_alarms;
}

}  // namespace

std::uint64_t digest_of_fields(const Source& source, std::int64_t id) {
  const std::vector<Field>& fields = source.fields();
  std::vector<std::vector<std::byte>> values(fields.size());
  std::vector<void*> destinations;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    values[i].resize(fields[i].bytes());
    destinations.push_back(values[i].data());
  }
  source.read({id}, destinations);
  const bool is_text = fields.front().classes > 0 && fields.front().shape == fields.back().shape;
  if (is_text) return digest_of_tokens(values.front());
  std::uint64_t hash = 0;
  for (const std::vector<std::byte>& value : values) hash = hash_bytes(value, hash);
  return hash;
}

std::uint64_t digest_of_example(const Source& source, std::int64_t id) {
  const auto* const stored = dynamic_cast<const StoredExamples*>(&source);
  return stored != nullptr ? stored->digest(id) : digest_of_fields(source, id);
}

void require_held_out(const Source& train, const Source& validation, const Peers& peers) {
  for (const std::int64_t size : {train.size(), validation.size()}) {
    if (size == 0 || size == Source::endless) return;
  }
  const std::vector<Digest> of_train = sample_digests(train, 0, peers);
  const Overlap overlap = find_overlap(of_train, sample_digests(validation, 1, peers));
  const bool are_same = train.fingerprint() != 0 &&
                        train.fingerprint() == validation.fingerprint() &&
                        train.size() == validation.size() && overlap.shared > 0;
  if (!are_same && !is_beyond_chance(overlap, train.size())) return;
  // Ranks may know the sets by different paths, and are to give one message.
  on_each_rank(peers, [&](const Pulse&) -> std::string {
    reject(
        "the validation set is not held out: of {} compared, {} has {} in common with {}. Its "
        "example {} is example {} there, counted from 0. Remove them from one of the sets, or use "
        "--val-split.",
        plural(static_cast<std::int64_t>(overlap.validation), "example"), validation.name(),
        format_count(overlap.shared), train.name(), overlap.first_in_validation,
        overlap.first_in_train);
  });
}

}  // namespace lockstep::data
