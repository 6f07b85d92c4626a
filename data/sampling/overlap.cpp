// Detects leakage between training and validation. In coarse data, equal examples occur by chance,
// and two signs tell copies from those. If both sets were drawn alike, equal examples lie anywhere,
// and the sets' sizes give the chance that a pair has one in each. And chance makes more examples
// that are equal in half of their values than in all, which copying does not.
#include "data/sampling/overlap.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/distributed.hpp"
#include "data/sampling/lookahead.hpp"
#include "data/sampling/permutation.hpp"
#include "data/sampling/sources.hpp"
#include "data/sampling/stored.hpp"

namespace lockstep::data {
namespace {

/// The false positive rate: sets that were drawn alike are refused less often than this.
constexpr double false_positive_rate = 1e-3;
/// A smaller share of copies cannot move a score by much, and public data sets have some.
constexpr double least_share_copied = 0.01;
/// The test by halves needs this share of copies, and so many distinct examples among them.
constexpr double least_share_repeated = 0.05;
constexpr std::int64_t least_repeated = 12;
/// Beyond this share of examples with a copy, those without one would be no fair validation set.
constexpr double most_share_left_out = 0.4;
/// Examples that all occur more often than this are points of a coarse grid, and no copied set.
constexpr std::int64_t most_whole_copies = 4;

struct Sampled {
  std::int64_t id = 0;
  Digest digest;
};
using Sample = std::vector<Sampled>;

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

/// How many examples to compare: those in 64 MiB, but at least 4,096 unless that is over 4 GiB.
std::int64_t sample_size(const Source& source) {
  std::int64_t bytes = 1;
  for (const Field& field : source.fields()) bytes += static_cast<std::int64_t>(field.bytes());
  const auto count = std::clamp<std::int64_t>((std::int64_t{64} << 20) / bytes, 1 << 12, 1 << 18);
  return std::min({source.size(), count, (std::int64_t{4} << 30) / bytes + 1});
}

/// Hashes a random sample, without the bad examples. The ranks share the reading, and all get all.
Sample sample_digests(const Source& source, std::uint64_t seed, const Peers& peers) {
  const Permutation order(source.size(), Random(seed, Purpose::named("overlap")));
  const std::vector<std::int64_t> ids = order.sample(sample_size(source));
  const auto by_rank = on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    constexpr std::size_t run_length = 64;
    std::vector<std::int64_t> own;
    std::size_t next = 0;
    std::int64_t end = 0;
    for (const Part& part : source.parts()) {
      for (end += part.size; next < ids.size() && ids[next] < end; ++next) {
        if (owner_of(next / run_length, part.readers, peers) == peers.rank)
          own.push_back(ids[next]);
      }
    }
    Sample mine;
    for_each_example(source, own, [&](std::int64_t id) {
      try {
        mine.push_back({id, digest_of_example(source, id)});
      } catch (const InputError&) {
        // A bad example is reported when training reads it, which may be told to skip it.
      }
      heartbeat();
    });
    return Packer().put(mine).take();
  });
  Sample all;
  for (const std::string& bytes : by_rank) {
    const Sample some = Unpacker(bytes).vector<Sampled>();
    all.insert(all.end(), some.begin(), some.end());
  }
  std::ranges::sort(all, {}, &Sampled::id);
  return all;
}

/// Whether examples hold so much that `repeated` of them cannot occur again by chance: half of an
/// input tells them apart, although the other half varies too.
bool are_high_entropy(const Sample& sample, std::int64_t repeated) {
  if (repeated < least_repeated) return false;
  std::unordered_set<std::uint64_t> wholes;
  std::array<std::unordered_set<std::uint64_t>, 2> halves;
  for (const auto& [id, digest] : sample) {
    wholes.insert(digest.whole);
    halves[0].insert(digest.halves[0]);
    halves[1].insert(digest.halves[1]);
  }
  const auto [fewer, more] = std::minmax({std::ssize(halves[0]), std::ssize(halves[1])});
  const std::int64_t near_misses = std::ssize(wholes) - more;
  return fewer >= least_repeated && 4 * near_misses <= repeated;
}

/// What two samples have in common.
struct Overlap {
  /// The sizes of the samples.
  double train = 0;
  double validation = 0;
  /// The examples that occur exactly twice: once in each set, or twice in one.
  double pairs_across = 0;
  double pairs_within = 0;
  /// The counts of distinct examples in each set, and in both.
  double distinct_in_train = 0;
  double distinct_in_validation = 0;
  double distinct_in_both = 0;
  /// The validation examples that are in the training set, and the ids of the first in both.
  std::int64_t shared = 0;
  std::int64_t first_in_validation = 0;
  std::int64_t first_in_train = 0;
};

Overlap find_overlap(const Sample& train, const Sample& validation) {
  struct Occurrences {
    std::int64_t in_train = 0;
    std::int64_t in_validation = 0;
    std::int64_t train_id = 0;
  };
  std::unordered_map<std::uint64_t, Occurrences> by_hash;
  Overlap overlap{static_cast<double>(train.size()), static_cast<double>(validation.size())};
  for (const Sampled& example : train) {
    Occurrences& found = by_hash[example.digest.whole];
    found.train_id = example.id;
    if (found.in_train++ == 0) ++overlap.distinct_in_train;
  }
  for (const Sampled& example : validation) {
    Occurrences& found = by_hash[example.digest.whole];
    if (found.in_validation++ == 0) {
      ++overlap.distinct_in_validation;
      if (found.in_train > 0) ++overlap.distinct_in_both;
    }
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
  if (successes == 0) return 1;
  const double share = successes / tries;
  if (share <= p) return 1;
  const double failures = tries - successes;
  return std::exp(successes * std::log(p / share) +
                  (failures > 0 ? failures * std::log((1 - p) / (1 - share)) : 0));
}

/// Whether too many pairs of equal examples lie across the sets, where each does so with the chance
/// `p`. `weight` is the share of the validation set that one such pair stands for.
bool is_excess(double across, double within, double p, double weight) {
  constexpr int tests = 3;
  return (across - within * p / (1 - p)) * weight >= least_share_copied &&
         binomial_tail(across, across + within, p) < false_positive_rate / tests;
}

/// Whether chance cannot explain the overlap. `sampled` is the share of `train` that was compared.
bool is_beyond_chance(const Overlap& overlap, double sampled) {
  if (overlap.shared == 0) return false;
  // However few the examples are, this is no accident.
  const bool all_are_shared = static_cast<double>(overlap.shared) == overlap.validation;
  if (all_are_shared && overlap.shared > 1 && overlap.pairs_across > 0 &&
      overlap.distinct_in_train == overlap.train) {
    return true;
  }

  // One set may repeat its examples on purpose, so each set alone also gives the rate of chance.
  const auto is_excess_for = [&](double size, double distinct, double other_distinct) {
    return is_excess(overlap.distinct_in_both, size - distinct,
                     other_distinct / (other_distinct + size / 2),
                     1 / (overlap.distinct_in_validation * sampled));
  };
  const double all = overlap.train + overlap.validation;
  return is_excess(overlap.pairs_across, overlap.pairs_within,
                   2 * overlap.train * overlap.validation / (all * all),
                   1 / (overlap.validation * sampled)) ||
         is_excess_for(overlap.train, overlap.distinct_in_train, overlap.distinct_in_validation) ||
         is_excess_for(overlap.validation, overlap.distinct_in_validation,
                       overlap.distinct_in_train);
}

/// How the examples of one sample repeat.
struct Repeats {
  /// For each count from 2 on, how many distinct examples occur so often.
  std::map<std::int64_t, std::int64_t> distinct_by_count;
  std::int64_t distinct = 0;
  /// How many examples have an equal, and the ids of the first two.
  std::int64_t examples = 0;
  std::int64_t original = 0;
  std::int64_t copy = 0;
};

Repeats find_repeats(const Sample& sample) {
  struct Occurrences {
    std::int64_t first = 0;
    std::int64_t count = 0;
  };
  std::unordered_map<std::uint64_t, Occurrences> by_hash;
  Repeats repeats;
  for (const auto& [id, digest] : sample) {
    Occurrences& found = by_hash.try_emplace(digest.whole, Occurrences{id}).first->second;
    if (++found.count != 2 || repeats.distinct++ > 0) continue;
    repeats.original = found.first;
    repeats.copy = id;
  }
  for (const auto& [hash, found] : by_hash) {
    if (found.count == 1) continue;
    ++repeats.distinct_by_count[found.count];
    repeats.examples += found.count;
  }
  return repeats;
}

/// Whether the repeats in a sample come from copying. `sampled` is the sample's share of the set.
bool are_copies(const Repeats& repeats, const Sample& sample, double sampled) {
  double with_equal = 0;
  for (const auto& [count, distinct] : repeats.distinct_by_count) {
    // Chance gives about a third of the examples one count at most, and copying a whole set all.
    if (count <= most_whole_copies && distinct >= 4 * least_repeated &&
        4 * count * distinct > 3 * std::ssize(sample)) {
      return true;
    }
    // A sample holds both examples of a pair less often than the whole set does.
    with_equal += static_cast<double>(count * distinct) / (count == 2 ? sampled : 1);
  }
  return with_equal >= least_share_repeated * static_cast<double>(sample.size()) &&
         are_high_entropy(sample, repeats.distinct);
}

/// Throws rank 0's message on all ranks, which may know the data by different paths.
template <class... Args>
void reject_together(const Peers& peers, fmt::format_string<Args...> format, Args&&... args) {
  const std::string message = fmt::format(format, std::forward<Args>(args)...);
  on_each_rank(peers, [&](const Heartbeat&) -> std::string { reject("{}", message); });
}

/// Marks a Dataset that has no copies, as its deleter, so that the source needs no wrapper.
struct WithoutCopies {
  Dataset owner;
  void operator()(const Source* /*source*/) { owner.reset(); }
};

double share_sampled(const Sample& sample, const Source& source) {
  return static_cast<double>(sample.size()) / static_cast<double>(source.size());
}

/// Returns whether examples repeat beyond chance.
bool refuse_copied_examples(const Source& source, const Peers& peers) {
  const Sample sample = sample_digests(source, 0, peers);
  const Repeats repeats = find_repeats(sample);
  if (!are_copies(repeats, sample, share_sampled(sample, source))) return false;
  const bool can_leave_out = sample_size(source) == source.size() &&
                             static_cast<double>(repeats.examples) <
                                 most_share_left_out * static_cast<double>(sample.size());
  if (!can_leave_out) {
    reject_together(peers,
                    "{} repeats its examples, so `HeldOut::fraction` would put them in both sets: "
                    "of {} compared, {} have a copy. Example {} is example {} again, counted from "
                    "0. Remove the copies, or set examples aside for `FitOptions::validation` "
                    "before you oversample the others.",
                    source.name(), format_count(std::ssize(sample)), format_count(repeats.examples),
                    repeats.copy, repeats.original);
  }
  return true;
}

}  // namespace

Digest digest_of_values(std::span<const std::byte> values, std::size_t width) {
  Digest digest{hash_bytes(values)};
  std::vector<std::byte> half;
  for (std::size_t parity = 0; parity < 2; ++parity) {
    half.resize((values.size() / width + 1 - parity) / 2 * width);
    for (std::size_t at = 0; at < half.size(); at += width) {
      std::copy_n(&values[2 * at + parity * width], width, &half[at]);
    }
    digest.halves[parity] = hash_bytes(half);
  }
  return digest;
}

Digest digest_of_fields(const Source& source, std::int64_t id) {
  const std::vector<Field>& fields = source.fields();
  const ExampleBuffer example(fields);
  source.read({id}, example.addresses);
  const std::vector<std::vector<std::byte>>& values = example.bytes;
  const bool is_text = fields.front().classes > 0 && fields.front().shape == fields.back().shape;
  if (is_text) return {digest_of_tokens(values.front())};
  Digest digest = digest_of_values(values.front(), size_of(fields.front().dtype));
  for (std::size_t i = 1; i < values.size(); ++i)
    digest.whole = hash_bytes(values[i], digest.whole);
  return digest;
}

Digest digest_of_example(const Source& source, std::int64_t id) {
  const auto* const stored = dynamic_cast<const StoredExamples*>(&source);
  return stored != nullptr ? stored->digest(id) : digest_of_fields(source, id);
}

Dataset check_copies(const Dataset& dataset, const Peers& peers) {
  if (refuse_copied_examples(*dataset, peers)) return dataset;
  return {dataset.get(), WithoutCopies{dataset}};
}

Split hold_out(const Dataset& dataset, const HeldOut& share, const Peers& peers) {
  Split split = hold_out(dataset, share.fraction, share.seed);
  if (!split.validation || sample_size(*dataset) < dataset->size()) return split;
  if (std::get_deleter<WithoutCopies>(dataset) != nullptr) return split;
  const Sample all = sample_digests(*dataset, 0, peers);
  if (!are_copies(find_repeats(all), all, 1)) return split;

  const std::vector<std::int64_t> held = held_out_ids(dataset->name(), dataset->size(), share);
  std::unordered_set<std::uint64_t> in_training;
  for (const auto& [id, digest] : all) {
    if (!std::ranges::binary_search(held, id)) in_training.insert(digest.whole);
  }
  std::vector<std::int64_t> kept;
  for (std::int64_t index = 0; index < std::ssize(held); ++index) {
    // A bad example has no digest, and stays to be reported.
    const auto found = std::ranges::lower_bound(all, held[index], {}, &Sampled::id);
    const bool has_digest = found != all.end() && found->id == held[index];
    if (!has_digest || !in_training.contains(found->digest.whole)) kept.push_back(index);
  }
  if (kept.size() == held.size()) return split;
  if (kept.empty()) {
    reject(
        "each example that `HeldOut::fraction` holds out has a copy among the others. Remove the "
        "copies.");
  }
  std::string note = fmt::format("{}: validation leaves out {} of its {}, which training has too",
                                 dataset->name(), format_count(std::ssize(held) - std::ssize(kept)),
                                 plural(std::ssize(held), "example"));
  split.validation = select(split.validation, std::move(kept), std::move(note));
  return split;
}

void require_held_out(const Source& train, const Source& validation, const Peers& peers) {
  const auto* const train_rows = dynamic_cast<const RowsOfExamples*>(&train);
  const auto* const validation_rows = dynamic_cast<const RowsOfExamples*>(&validation);
  if (train_rows != nullptr && validation_rows != nullptr) {
    return require_held_out(train_rows->examples(), validation_rows->examples(), peers);
  }
  for (const std::int64_t size : {train.size(), validation.size()}) {
    if (size == 0 || size == Source::endless) return;
  }
  Sample both = sample_digests(train, 0, peers);
  const Sample of_validation = sample_digests(validation, 1, peers);
  const Overlap overlap = find_overlap(both, of_validation);
  const double sampled = share_sampled(both, train);
  both.insert(both.end(), of_validation.begin(), of_validation.end());
  const bool are_copied =
      overlap.distinct_in_both >= least_share_repeated * overlap.distinct_in_validation * sampled &&
      are_high_entropy(both, static_cast<std::int64_t>(overlap.distinct_in_both));
  const bool are_same = train.fingerprint() != 0 &&
                        train.fingerprint() == validation.fingerprint() &&
                        train.size() == validation.size() && overlap.shared > 0;
  if (!are_same && !are_copied && !is_beyond_chance(overlap, sampled)) return;
  reject_together(
      peers,
      "the validation set is not held out: of {} compared, {} has {} in common with "
      "{}. Its example {} is example {} there, counted from 0. {}",
      plural(std::ssize(of_validation), "example"), validation.name(), format_count(overlap.shared),
      train.name(), overlap.first_in_validation, overlap.first_in_train,
      train.name() == validation.name()
          ? "The data repeats itself, as when files overlap in time. Remove the repeats."
          : "Remove them from one of the sets, or use `HeldOut::fraction`.");
}

}  // namespace lockstep::data
