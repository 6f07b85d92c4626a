// Each part is a stream, and belongs to one team of ranks. In a step, a team draws as many examples
// as its ranks' quotas add up to, and the ranks take consecutive slices of them.
//
// By file, a team is one rank. It reads one part after another, each window by window.
// By host, a team draws from all its parts at once, each shuffled as a whole.
//
// Saved positions depend on the order within a part, but on nothing else here.
#include <algorithm>

#include <fmt/core.h>

#include "core/text.hpp"
#include "data/sampling/permutation.hpp"
#include "data/sampling/sharding.hpp"
#include "data/sampling/sources.hpp"
#include "data/sampling/teams.hpp"

namespace lockstep::data {
namespace {

/// Examples in a window: about 100 MB of photographs, which the page cache holds with ease.
constexpr std::int64_t window = 1024;

__extension__ using Wide = __int128;

class ByPart final : public Sharding {
 public:
  ByPart(const std::vector<Part>& parts, const SamplerOptions& options)
      : options_(options),
        teams_(form_teams(parts, options.ranks, options.shard_by)),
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
    for (const Team& team : teams_) {
      Hand hand;
      for (const int rank : team.ranks) {
        if (rank == draw.rank && draw.ids != nullptr)
          hand.listed = {hand.size, hand.size + quotas[rank]};
        hand.size += quotas[rank];
      }
      if (hand.size == 0) continue;
      if (options_.shuffle && !by_file()) {
        draw_from_all(team, hand, draw);
      } else {
        draw_in_turn(team, hand, draw);
      }
      all += hand.size;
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
    const Range part = ids_[ids_.holding(id)];
    const std::int64_t first = id - (id - part.begin) % window;
    return {first, std::min(first + window, part.end)};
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
  /// What one team draws in a step.
  struct Hand {
    std::int64_t size = 0;
    std::int64_t drawn = 0;
    /// Those of them whose ids are wanted.
    Range listed;
  };

  bool by_file() const { return options_.shard_by == ShardBy::file; }

  std::int64_t left_to(const Team& team, std::span<const std::int64_t> used) const {
    std::int64_t left = 0;
    for (const std::size_t part : team.parts) left += sizes_[part] - used[part];
    return left;
  }

  /// Gives each rank an even share of what its team has left.
  void count_left(std::span<const std::int64_t> used, std::span<std::int64_t> by_rank) const {
    for (const Team& team : teams_) {
      const std::int64_t left = left_to(team, used);
      for (std::int64_t i = 0; i < std::ssize(team.ranks); ++i) {
        by_rank[team.ranks[i]] = share_of(left, i, std::ssize(team.ranks)).size();
      }
    }
  }

  void draw_in_turn(const Team& team, Hand& hand, const Draw& draw) const {
    constexpr Purpose ordering = Purpose::named("order of parts");
    const Permutation order = order_of(std::ssize(team.parts), ordering, draw, team.ranks[0]);
    for (std::int64_t i = 0; hand.drawn < hand.size; ++i) {
      const std::size_t part = team.parts[options_.shuffle ? order[i] : i];
      take(part, std::min(hand.size - hand.drawn, sizes_[part] - draw.used[part]), hand, draw);
    }
  }

  /// Systematic sampling: evenly spaced picks, from a random start, along all that is left. So each
  /// example has the same chance, in one pass over the parts.
  void draw_from_all(const Team& team, Hand& hand, const Draw& draw) const {
    constexpr Purpose starting = Purpose::named("draw from parts");
    const std::int64_t left = left_to(team, draw.used);
    Wide reach =
        Wide{left} * Random(options_.seed, starting, draw.epoch, left).bits(team.ranks[0]) >> 32U;
    for (const std::size_t part : team.parts) {
      reach += Wide{sizes_[part] - draw.used[part]} * hand.size;
      if (reach < left) continue;
      take(part, static_cast<std::int64_t>(reach / left), hand, draw);
      reach %= left;
    }
  }

  /// Adds the next examples of a part to a hand.
  void take(std::size_t part, std::int64_t count, Hand& hand, const Draw& draw) const {
    const std::int64_t used = draw.used[part];
    list(part,
         {used + std::max<std::int64_t>(hand.listed.begin - hand.drawn, 0),
          used + std::min(count, hand.listed.end - hand.drawn)},
         draw);
    draw.used[part] += count;
    hand.drawn += count;
  }

  /// Lists the examples at some places of a part's order. By host, the part is one window.
  void list(std::size_t part, Range places, const Draw& draw) const {
    constexpr Purpose of_examples = Purpose::named("shuffle a part");
    constexpr Purpose of_windows = Purpose::named("order of windows");
    const Range ids = ids_[part];
    const std::int64_t width = by_file() ? window : ids.size();
    for (std::int64_t place = places.begin; place < places.end;) {
      const std::int64_t turn = place / width;
      // Whole windows come in any order, at one seek each, and a short one comes last.
      const std::int64_t whole = ids.size() / width;
      const bool moves = options_.shuffle && whole > 1 && turn < whole;
      const std::int64_t first =
          ids.begin + width * (moves ? order_of(whole, of_windows, draw, ids.begin)[turn] : turn);
      const Permutation order =
          order_of(std::min(width, ids.end - first), of_examples, draw, first);
      for (; place < places.end && place / width == turn; ++place) {
        draw.ids->push_back(first + (options_.shuffle ? order[place % width] : place % width));
      }
    }
  }

  /// This epoch's order of something that `key` tells from its like.
  Permutation order_of(std::int64_t size, Purpose purpose, const Draw& draw,
                       std::int64_t key) const {
    return {size, Random(options_.seed, purpose, draw.epoch, key)};
  }

  SamplerOptions options_;
  std::vector<Team> teams_;
  Quotas quotas_;
  /// By part, its size and its ids.
  std::vector<std::int64_t> sizes_;
  Stretches ids_;
};

}  // namespace

std::shared_ptr<const Sharding> shard_by_part(const std::vector<Part>& parts,
                                              const SamplerOptions& options) {
  return std::make_shared<ByPart>(parts, options);
}

}  // namespace lockstep::data
