// Sharding by file or host, where ranks do not share all examples. Each part (a file) is a stream,
// and belongs to one group of ranks. In a step, a group draws as many examples as its ranks' quotas
// add up to, and the ranks take consecutive slices of them.
//
// By file, a group is one rank. It reads one part after another, shuffling within windows.
// By host, a group draws from all its parts at once, each shuffled as a whole.
//
// Saved positions depend on the order within a part, but on nothing else here.
#include <algorithm>
#include <map>
#include <numeric>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/permutation.hpp"
#include "data/sampling/sharding.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

/// The examples in a shuffle window: about 100 MB of photographs, which the page cache holds.
constexpr std::int64_t window_size = 1024;

__extension__ using Wide = __int128;

/// Ranks that share some parts. Each rank is in one group, and so is each part that has examples.
struct RankGroup {
  std::vector<int> ranks;
  std::vector<std::size_t> parts;
};

/// By rank, the parts that name it as a reader.
std::vector<std::vector<std::size_t>> parts_by_reader(const std::vector<Part>& parts, int ranks) {
  std::vector<std::vector<std::size_t>> named(ranks);
  for (std::size_t part = 0; part < parts.size(); ++part) {
    for (const int rank : parts[part].readers) {
      if (rank < 0 || rank >= ranks) {
        reject("the data set has a part for rank {}, but is read by {}", rank,
               plural(ranks, "rank"));
      }
      if (parts[part].size > 0) named[rank].push_back(part);
    }
  }
  return named;
}

/// By file, each rank is a group and gets every Nth part that it can read. By host, ranks that can
/// read the same parts are a group, and a part that several can read goes to the least loaded.
std::vector<RankGroup> group_ranks(const std::vector<Part>& parts, int ranks, ShardBy shard_by) {
  const bool by_file = shard_by == ShardBy::file;
  const std::vector<std::vector<std::size_t>> named = parts_by_reader(parts, ranks);
  std::vector<RankGroup> groups;
  std::vector<std::size_t> group_of(ranks);
  std::map<std::vector<std::size_t>, std::size_t> alike;
  for (int rank = 0; rank < ranks; ++rank) {
    group_of[rank] =
        by_file ? groups.size() : alike.emplace(named[rank], groups.size()).first->second;
    if (group_of[rank] == groups.size()) groups.emplace_back();
    groups[group_of[rank]].ranks.push_back(rank);
  }

  std::vector<int> everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  const auto readers = [&](std::size_t part) -> const std::vector<int>& {
    return parts[part].readers.empty() ? everyone : parts[part].readers;
  };
  // Parts with the fewest readers are placed first, so that the others can even the loads out.
  std::vector<std::size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t part) { return readers(part).size(); });
  std::vector<std::int64_t> load(groups.size());
  const auto load_of = [&](int rank) {
    return ceil_div(load[group_of[rank]], std::ssize(groups[group_of[rank]].ranks));
  };
  for (const std::size_t part : order) {
    if (parts[part].size == 0) continue;
    const std::size_t group = group_of[*std::ranges::min_element(readers(part), {}, load_of)];
    groups[group].parts.push_back(part);
    load[group] += by_file ? 1 : parts[part].size;
  }
  for (RankGroup& group : groups) std::ranges::sort(group.parts);
  return groups;
}

/// How many examples each rank takes in a step. All get an equal number of slots, and those slots
/// that do not divide evenly go to the ranks with the most examples left, so that none starves.
class Quotas {
 public:
  Quotas(std::int64_t batch_size, int ranks)
      : each_(batch_size / ranks), spare_(batch_size % ranks) {}

  /// The most that a rank takes.
  std::int64_t largest() const { return each_ + (spare_ > 0 ? 1 : 0); }

  /// Replaces what each rank has left by what it takes in the next step.
  void take(std::span<std::int64_t> left) const {
    const auto above = [&](std::int64_t level) {
      return std::ranges::count_if(left, [&](std::int64_t count) { return count > level; });
    };
    // Ranks above this level get a spare slot, and those at it get what spare slots remain.
    const std::int64_t level = bisect(each_, std::ranges::max(left),
                                      [&](std::int64_t tried) { return above(tried) <= spare_; });
    std::int64_t for_ties = spare_ - above(level);
    for (std::int64_t& count : left) {
      const bool gets_spare = count > level || (count == level && for_ties-- > 0);
      count = std::min(count, each_ + (gets_spare ? 1 : 0));
    }
  }

  /// How many steps use up what the ranks have left.
  std::int64_t steps(std::span<const std::int64_t> left) const {
    // Serving the ranks with the most left first is optimal. So the epoch ends as soon as the spare
    // slots hold what the ranks' own do not, with no rank needing two in one step.
    const auto suffice = [&](std::int64_t steps) {
      std::int64_t overflow = 0;
      for (const std::int64_t count : left)
        overflow += std::max<std::int64_t>(count - steps * each_, 0);
      return overflow <= steps * spare_;
    };
    const std::int64_t most = std::ranges::max(left);
    const std::int64_t all = std::accumulate(left.begin(), left.end(), std::int64_t{0});
    return bisect((most - 1) / largest() + 1, each_ > 0 ? (most - 1) / each_ + 1 : all, suffice);
  }

 private:
  std::int64_t each_;
  std::int64_t spare_;
};

class ByPart final : public Sharding {
 public:
  ByPart(const std::vector<Part>& parts, const SamplerOptions& options)
      : options_(options),
        groups_(group_ranks(parts, options.ranks, options.shard_by)),
        quotas_(options.batch_size, options.ranks) {
    for (const Part& part : parts) {
      sizes_.push_back(part.size);
      ids_.add(part.size);
    }
  }

  std::span<const std::int64_t> streams() const override { return sizes_; }

  std::int64_t draw(const Draw& draw) const override {
    const std::span<std::int64_t> quotas = draw.scratch;
    count_left(draw.used, quotas);
    quotas_.take(quotas);
    std::int64_t all = 0;
    for (const RankGroup& group : groups_) {
      GroupDraw taken;
      for (const int rank : group.ranks) {
        if (rank == draw.rank && draw.ids != nullptr)
          taken.listed = {taken.size, taken.size + quotas[rank]};
        taken.size += quotas[rank];
      }
      if (taken.size == 0) continue;
      if (options_.shuffle && !by_file()) {
        draw_from_all(group, taken, draw);
      } else {
        draw_in_order(group, taken, draw);
      }
      all += taken.size;
    }
    return all;
  }

  std::int64_t steps_left(std::span<const std::int64_t> used) const override {
    std::vector<std::int64_t> left(options_.ranks);
    count_left(used, left);
    return quotas_.steps(left);
  }

  std::int64_t largest_share() const override { return std::min(quotas_.largest(), ids_.total()); }

  Range window_of(std::int64_t id) const override {
    if (!by_file()) return {};
    const Range part = ids_[ids_.index_of(id)];
    const std::int64_t first = id - (id - part.begin) % window_size;
    return {first, std::min(first + window_size, part.end)};
  }

  std::vector<std::string> notes() const override {
    std::vector<std::string> lines{
        fmt::format("{}, so the training depends on the rank count",
                    by_file() ? "each rank reads whole files"
                              : "each rank reads the examples that it can reach")};
    std::vector<std::int64_t> held(options_.ranks);
    count_left(std::vector<std::int64_t>(sizes_.size()), held);
    const auto [least, most] = std::ranges::minmax_element(held);
    if (*most - *least > std::max(largest_share(), *most / 10)) {
      lines.push_back(fmt::format(
          "rank {} has {} and rank {} has {}: ranks that run out wait for the epoch's end, and "
          "batches are smaller until then",
          most - held.begin(), plural(*most, "example"), least - held.begin(),
          format_count(*least)));
    }
    return lines;
  }

 private:
  /// What one group draws in a step.
  struct GroupDraw {
    std::int64_t size = 0;
    std::int64_t drawn = 0;
    /// Which of these examples belong to the rank whose ids are wanted.
    Range listed;
  };

  bool by_file() const { return options_.shard_by == ShardBy::file; }

  std::int64_t left_to(const RankGroup& group, std::span<const std::int64_t> used) const {
    std::int64_t left = 0;
    for (const std::size_t part : group.parts) left += sizes_[part] - used[part];
    return left;
  }

  /// Gives each rank an even share of what its group has left.
  void count_left(std::span<const std::int64_t> used, std::span<std::int64_t> by_rank) const {
    for (const RankGroup& group : groups_) {
      const std::int64_t left = left_to(group, used);
      for (std::int64_t i = 0; i < std::ssize(group.ranks); ++i) {
        by_rank[group.ranks[i]] = share_of(left, i, std::ssize(group.ranks)).size();
      }
    }
  }

  void draw_in_order(const RankGroup& group, GroupDraw& taken, const Draw& draw) const {
    constexpr Purpose ordering = Purpose::named("order of parts");
    const Permutation order = order_of(std::ssize(group.parts), ordering, draw, group.ranks[0]);
    for (std::int64_t i = 0; taken.drawn < taken.size; ++i) {
      const std::size_t part = group.parts[options_.shuffle ? order[i] : i];
      take(part, std::min(taken.size - taken.drawn, sizes_[part] - draw.used[part]), taken, draw);
    }
  }

  /// Systematic sampling: evenly spaced picks, from a random start, along all that is left. So each
  /// example has the same chance, in one pass over the parts.
  void draw_from_all(const RankGroup& group, GroupDraw& taken, const Draw& draw) const {
    constexpr Purpose starting = Purpose::named("draw from parts");
    const std::int64_t left = left_to(group, draw.used);
    Wide reach =
        Wide{left} * Random(options_.seed, starting, draw.epoch, left).bits(group.ranks[0]) >> 32U;
    for (const std::size_t part : group.parts) {
      reach += Wide{sizes_[part] - draw.used[part]} * taken.size;
      if (reach < left) continue;
      take(part, static_cast<std::int64_t>(reach / left), taken, draw);
      reach %= left;
    }
  }

  /// Draws the next `count` examples of a part.
  void take(std::size_t part, std::int64_t count, GroupDraw& taken, const Draw& draw) const {
    const std::int64_t used = draw.used[part];
    append_ids(part,
               {used + std::max<std::int64_t>(taken.listed.begin - taken.drawn, 0),
                used + std::min(count, taken.listed.end - taken.drawn)},
               draw);
    draw.used[part] += count;
    taken.drawn += count;
  }

  /// Appends the ids at some indices of a part's order. By host, the part is one window.
  void append_ids(std::size_t part, Range indices, const Draw& draw) const {
    constexpr Purpose of_examples = Purpose::named("shuffle a part");
    constexpr Purpose of_windows = Purpose::named("order of windows");
    const Range ids = ids_[part];
    const std::int64_t width = by_file() ? window_size : ids.size();
    for (std::int64_t index = indices.begin; index < indices.end;) {
      const std::int64_t turn = index / width;
      // Whole windows come in any order, at one seek each, and a short one comes last.
      const std::int64_t whole = ids.size() / width;
      const bool moves = options_.shuffle && whole > 1 && turn < whole;
      const std::int64_t first =
          ids.begin + width * (moves ? order_of(whole, of_windows, draw, ids.begin)[turn] : turn);
      const Permutation order =
          order_of(std::min(width, ids.end - first), of_examples, draw, first);
      for (; index < indices.end && index / width == turn; ++index) {
        draw.ids->push_back(first + (options_.shuffle ? order[index % width] : index % width));
      }
    }
  }

  /// This epoch's order of parts, windows or examples. Different keys give independent orders.
  Permutation order_of(std::int64_t size, Purpose purpose, const Draw& draw,
                       std::int64_t key) const {
    return {size, Random(options_.seed, purpose, draw.epoch, key)};
  }

  SamplerOptions options_;
  std::vector<RankGroup> groups_;
  Quotas quotas_;
  /// By part, its size and its ids.
  std::vector<std::int64_t> sizes_;
  IdRanges ids_;
};

}  // namespace

std::shared_ptr<const Sharding> shard_by_part(const std::vector<Part>& parts,
                                              const SamplerOptions& options) {
  return std::make_shared<ByPart>(parts, options);
}

}  // namespace lockstep::data
