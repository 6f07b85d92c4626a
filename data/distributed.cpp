// Ranks meet in rounds. A round is one all-gather, of each rank's state and a piece of its result.
// The clock decides only when they meet, and never what they return.
#include "data/distributed.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <utility>

#include <lockstep/core/error.hpp>

#include "core/hash.hpp"
#include "core/packing.hpp"

namespace lockstep::data {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds between_rounds{250};
/// The limit on a round's bytes over all ranks.
constexpr std::size_t bytes_per_round = 32U << 20U;

/// A rank has `refused` its input with an InputError, or has `failed` with any other Error.
enum class State : char { busy, done, refused, failed };

/// Unwinds the work of a rank that has learnt of another's failure.
struct Abandoned : std::exception {};

class Rounds {
 public:
  /// With `only`, it keeps just that rank's result.
  explicit Rounds(const Peers& peers, std::optional<int> only = std::nullopt)
      : peers_(peers), only_(only), results_(peers.hosts.size()) {}

  void heartbeat() {
    if (Clock::now() < next_) return;
    try {
      meet(State::busy, {});
    } catch (const Error&) {
      // The all-gather itself has failed, so no round can report this to the others.
      error_ = std::current_exception();
    }
    if (error_) throw Abandoned();
  }

  /// Tells the other ranks of an error. If a round has several, all throw the one of lowest
  /// `order`.
  void report(State state, std::int64_t order, std::string_view message) {
    meet(state, Packer().put(order).put(message).take());
  }

  std::vector<std::string> finish(std::string_view result) {
    for (bool all_done = false; !all_done && !error_;) {
      const std::string_view piece = result.substr(0, bytes_per_round / unfinished_);
      result.remove_prefix(piece.size());
      all_done = meet(result.empty() ? State::done : State::busy, piece);
    }
    if (error_) std::rethrow_exception(error_);
    return std::move(results_);
  }

 private:
  /// Runs one round, and returns whether all ranks are done.
  bool meet(State state, std::string_view piece) {
    const std::vector<std::string> messages =
        peers_.all_gather(std::string(1, static_cast<char>(state)).append(piece));
    next_ = Clock::now() + between_rounds;
    unfinished_ = 0;
    for (std::size_t rank = 0; rank < messages.size(); ++rank) {
      const auto theirs = static_cast<State>(messages[rank].at(0));
      const std::string_view body = std::string_view(messages[rank]).substr(1);
      if (theirs == State::refused || theirs == State::failed) {
        keep_error(theirs, Unpacker(body));
      } else if (!only_ || std::cmp_equal(*only_, rank)) {
        results_[rank] += body;
      }
      if (theirs != State::done) ++unfinished_;
    }
    return unfinished_ == 0;
  }

  void keep_error(State state, Unpacker body) {
    const auto order = body.get<std::int64_t>();
    if (error_ && order >= error_order_) return;
    const std::string message(body.text());
    error_ = state == State::refused ? std::make_exception_ptr(InputError(message))
                                     : std::make_exception_ptr(Error(message));
    error_order_ = order;
  }

  const Peers& peers_;
  std::optional<int> only_;
  Clock::time_point next_ = Clock::now() + between_rounds;
  std::vector<std::string> results_;
  /// The ranks that may have more to send, which share a round's bytes.
  std::size_t unfinished_ = results_.size();
  std::exception_ptr error_;
  std::int64_t error_order_ = 0;
};

/// If the work fails, the value that `order` has then ranks its error among those of other ranks.
std::vector<std::string> run_in_rounds(const Peers& peers, const std::int64_t& order,
                                       const std::function<std::string(const Heartbeat&)>& work) {
  Rounds rounds(peers);
  std::string result;
  try {
    result = work([&rounds] { rounds.heartbeat(); });
  } catch (const Abandoned&) {
    // `finish` throws the other rank's error.
  } catch (const InputError& error) {
    rounds.report(State::refused, order, error.what());
  } catch (const Error& error) {
    rounds.report(State::failed, order, error.what());
  }
  return rounds.finish(result);
}

std::string digest_of(std::string_view bytes) {
  return Packer().put(hash_bytes(std::as_bytes(std::span(bytes)))).take();
}

/// For each rank, the lowest that has the same key.
std::vector<int> first_alike(const std::vector<std::string>& keys) {
  std::map<std::string_view, int> firsts;
  std::vector<int> by_rank;
  for (const std::string& key : keys) {
    by_rank.push_back(firsts.try_emplace(key, static_cast<int>(by_rank.size())).first->second);
  }
  return by_rank;
}

}  // namespace

std::vector<std::string> on_each_rank(const Peers& peers,
                                      const std::function<std::string(const Heartbeat&)>& work) {
  return run_in_rounds(peers, peers.rank, work);
}

std::vector<std::string> share_tasks(
    const Peers& peers, std::span<const int> owners,
    const std::function<std::string(std::size_t task, const Heartbeat&)>& work) {
  std::int64_t task = 0;
  const std::vector<std::string> by_rank =
      run_in_rounds(peers, task, [&](const Heartbeat& heartbeat) {
        Packer mine;
        for (; task < std::ssize(owners); ++task) {
          if (owners[task] != peers.rank) continue;
          mine.put(work(task, heartbeat));
          heartbeat();
        }
        return mine.take();
      });
  std::vector<Unpacker> unpackers(by_rank.begin(), by_rank.end());
  std::vector<std::string> by_task;
  by_task.reserve(owners.size());
  for (const int owner : owners) by_task.emplace_back(unpackers[owner].text());
  return by_task;
}

std::string once_per_host(const Peers& peers, std::string_view view,
                          const std::function<std::string(const Heartbeat&)>& work) {
  std::vector<std::string> views = peers.all_gather(digest_of(view));
  for (int rank = 0; rank < peers.ranks(); ++rank) views[rank] += peers.hosts[rank];
  const std::vector<int> workers = first_alike(views);
  const bool works = workers[peers.rank] == peers.rank;

  std::string result;
  const std::vector<int> sources = first_alike(on_each_rank(peers, [&](const Heartbeat& heartbeat) {
    if (!works) return std::string();
    result = work(heartbeat);
    return digest_of(result);
  }));
  // Of equal results only one travels. Hosts with copies of their own differ in the files' inodes.
  bool sends = false;
  for (int rank = 0; rank < peers.ranks(); ++rank) {
    sends = sends || (workers[rank] != rank && sources[workers[rank]] == peers.rank);
  }
  const int source = works ? -1 : sources[workers[peers.rank]];
  std::vector<std::string> results =
      Rounds(peers, source).finish(sends ? std::string_view(result) : "");
  return works ? std::move(result) : std::move(results[source]);
}

int owner_of(std::size_t task, std::span<const int> readers, const Peers& peers) {
  return readers.empty() ? static_cast<int>(task % peers.hosts.size())
                         : readers[task % readers.size()];
}

}  // namespace lockstep::data
