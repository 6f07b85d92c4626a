#include "train/checkpoints/patience.hpp"

#include <array>
#include <chrono>
#include <cstdint>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

enum Outcome : std::int32_t { done, busy, refused, failed };

Outcome look_at(std::future<void>& task, std::string& message) {
  if (!task.valid()) return done;
  if (task.wait_for(20ms) == std::future_status::timeout) return busy;
  try {
    task.get();
    return done;
  } catch (const InputError& error) {
    message = error.what();
    return refused;
  } catch (const std::exception& error) {
    message = error.what();
    return failed;
  }
}

}  // namespace

void await_rank_0(Communicator& communicator, std::future<void>& task) {
  const auto deadline = std::chrono::steady_clock::now() + 1h;
  std::string message;
  std::array<std::int32_t, 1> outcome{busy};
  while (outcome[0] == busy) {
    // Not an exception, since unwinding would wait for the task.
    if (std::chrono::steady_clock::now() > deadline) {
      communicator.abort(ExitCode::failed,
                         "rank 0 has waited an hour for the run's folder.\nCheck its file system.");
    }
    outcome[0] = look_at(task, message);
    communicator.all_reduce(outcome, Reduction::max);
  }
  if (outcome[0] == refused) throw InputError(communicator.broadcast_text(message));
  if (outcome[0] == failed) throw Error(communicator.broadcast_text(message));
}

void patiently_on_rank_0(Communicator& communicator, const std::function<void()>& work) {
  std::future<void> task;
  if (communicator.rank() == 0) task = std::async(std::launch::async, work);
  await_rank_0(communicator, task);
}

}  // namespace lockstep
