#include "train/checkpoints/patience.hpp"

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>

#include "collectives/activity.hpp"
#include "collectives/verdict.hpp"
#include "collectives/engine.hpp"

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

/// `check_deadline` aborts the job. It does not throw, since unwinding would wait for the task.
void await(Communicator& communicator, std::future<void>& task,
           const std::function<void()>& check_deadline) {
  std::string message;
  std::array<std::int32_t, 1> outcome{busy};
  while (outcome[0] == busy) {
    outcome[0] = look_at(task, message);
    if (outcome[0] == busy) check_deadline();
    communicator.all_reduce(outcome, Reduction::max);
  }
  if (outcome[0] == refused) throw InputError(communicator.broadcast_text(message));
  if (outcome[0] == failed) throw Error(communicator.broadcast_text(message));
}

}  // namespace

void on_thread_of_rank_0(Communicator& communicator, const std::function<void()>& work) {
  using collectives::Activity;
  std::promise<Activity> started;
  std::future<Activity> thread = started.get_future();
  std::optional<Activity> activity;
  std::future<void> task;
  if (communicator.rank() == 0) {
    task = std::async(std::launch::async, [&] {
      started.set_value(Activity::of_this_thread());
      work();
    });
    activity = thread.get();
  }
  const collectives::Engine& engine = Communicator::Impl::of(communicator);
  await(communicator, task, [&] {
    if (collectives::is_stall(activity->idle_for(), engine.timeout())) {
      engine.job().abort(collectives::asleep(engine.timeout()));
    }
  });
}

void await_rank_0(Communicator& communicator, std::future<void>& task) {
  const auto deadline = std::chrono::steady_clock::now() + 1h;
  await(communicator, task, [&] {
    if (std::chrono::steady_clock::now() < deadline) return;
    communicator.abort(ExitCode::failed,
                       "rank 0 has waited an hour for the run's folder.\nCheck its file system.");
  });
}

void patiently_on_rank_0(Communicator& communicator, const std::function<void()>& work) {
  std::future<void> task;
  if (communicator.rank() == 0) task = std::async(std::launch::async, work);
  await_rank_0(communicator, task);
}

}  // namespace lockstep
