#include "data/sampling/teams.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/least_that.hpp"

namespace lockstep::data {
namespace {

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

}  // namespace

std::vector<Team> form_teams(const std::vector<Part>& parts, int ranks, ShardBy shard_by) {
  const bool by_file = shard_by == ShardBy::file;
  const std::vector<std::vector<std::size_t>> named = parts_by_reader(parts, ranks);
  std::vector<Team> teams;
  std::vector<std::size_t> team_of(ranks);
  std::map<std::vector<std::size_t>, std::size_t> alike;
  for (int rank = 0; rank < ranks; ++rank) {
    team_of[rank] = by_file ? teams.size() : alike.emplace(named[rank], teams.size()).first->second;
    if (team_of[rank] == teams.size()) teams.emplace_back();
    teams[team_of[rank]].ranks.push_back(rank);
  }

  std::vector<int> everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  const auto readers = [&](std::size_t part) -> const std::vector<int>& {
    return parts[part].readers.empty() ? everyone : parts[part].readers;
  };
  // Parts with the least choice are placed first, so that the others can even the burdens out.
  std::vector<std::size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t part) { return readers(part).size(); });
  std::vector<std::int64_t> burden(teams.size());
  const auto burden_of = [&](int rank) {
    return ceil_div(burden[team_of[rank]], std::ssize(teams[team_of[rank]].ranks));
  };
  for (const std::size_t part : order) {
    if (parts[part].size == 0) continue;
    const std::size_t team = team_of[*std::ranges::min_element(readers(part), {}, burden_of)];
    teams[team].parts.push_back(part);
    burden[team] += by_file ? 1 : parts[part].size;
  }
  for (Team& team : teams) std::ranges::sort(team.parts);
  return teams;
}

Quotas::Quotas(std::int64_t batch_size, int ranks)
    : each_(batch_size / ranks), spare_(batch_size % ranks) {}

void Quotas::take(std::span<std::int64_t> left) const {
  const auto above = [&](std::int64_t level) {
    return std::ranges::count_if(left, [&](std::int64_t count) { return count > level; });
  };
  // Ranks above this level get a spare slot, and those at it get what spare slots remain.
  const std::int64_t level = least_that(each_, std::ranges::max(left),
                                        [&](std::int64_t tried) { return above(tried) <= spare_; });
  std::int64_t for_ties = spare_ - above(level);
  for (std::int64_t& count : left) {
    const bool gets_spare = count > level || (count == level && for_ties-- > 0);
    count = std::min(count, each_ + (gets_spare ? 1 : 0));
  }
}

std::int64_t Quotas::steps(std::span<const std::int64_t> left) const {
  // Serving those with the most left first is an optimal schedule. So it ends as soon as the spare
  // slots suffice for what the ranks' own do not hold, with no rank needing two in one step.
  const auto suffice = [&](std::int64_t steps) {
    std::int64_t overflow = 0;
    for (const std::int64_t count : left)
      overflow += std::max<std::int64_t>(count - steps * each_, 0);
    return overflow <= steps * spare_;
  };
  const std::int64_t most = std::ranges::max(left);
  const std::int64_t all = std::accumulate(left.begin(), left.end(), std::int64_t{0});
  return least_that((most - 1) / largest() + 1, each_ > 0 ? (most - 1) / each_ + 1 : all, suffice);
}

}  // namespace lockstep::data
