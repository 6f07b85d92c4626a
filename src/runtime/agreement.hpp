// Ways for the ranks to reach the same conclusion. All ranks make each call together.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "core/packing.hpp"

namespace lockstep {

/// The bits of `StepOptions::flags` that `fit` uses. One rank sets a bit to ask something of all,
/// and all find it in the result of the same step.
namespace request {
constexpr std::uint16_t save = 1 << 0;
constexpr std::uint16_t bad_example = 1 << 1;
constexpr std::uint16_t stop_file = 1 << 2;
constexpr std::uint16_t interrupt = 1 << 3;
constexpr std::uint16_t terminate = 1 << 4;
constexpr std::uint16_t user_signal = 1 << 5;
constexpr std::uint16_t max_time = 1 << 6;
constexpr std::uint16_t time_limit = 1 << 7;
constexpr std::uint16_t hangup = 1 << 8;
constexpr std::uint16_t read_error = 1 << 9;
}  // namespace request

/// Fills in the other ranks' elements of `by_rank`. It allocates nothing.
template <Plain T>
void all_gather_in_place(Communicator& communicator, std::vector<T>& by_rank) {
  const auto bytes = static_cast<std::int64_t>(by_rank.size() * sizeof(T));
  communicator.all_gather({by_rank.data(), bytes, DType::u8});
}

/// Every rank's value, by rank.
template <Plain T>
std::vector<T> all_gather_value(Communicator& communicator, const T& own) {
  std::vector<T> by_rank(communicator.size(), own);
  all_gather_in_place(communicator, by_rank);
  return by_rank;
}

struct RankMessage {
  int rank = 0;
  std::string text;
  /// How many ranks had a message, this one included.
  int senders = 0;
};

/// The message of the lowest rank whose `own` is not empty.
std::optional<RankMessage> first_message(Communicator& communicator, std::string_view own);

/// How long the ranks wait for work of rank 0. The timeout of a collective does not apply to it.
enum class Wait : std::uint8_t {
  /// For any time, until the work has used neither the processor nor a file for the timeout.
  while_active,
  /// For an hour. It is for saving: a sync to disk shows no activity, and giving up would lose it.
  for_disk,
};

/// Runs `work` on a thread of rank 0, so it must not use the device. What it throws, all ranks
/// throw.
void on_rank_0(Communicator& communicator, Wait wait, const std::function<void()>& work);

/// Waits in the same way, as for the disk, for a task that rank 0 may have started earlier.
void await_rank_0(Communicator& communicator, std::future<void>& task);

}  // namespace lockstep
