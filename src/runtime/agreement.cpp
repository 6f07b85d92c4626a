#include "runtime/agreement.hpp"

#include <algorithm>
#include <chrono>

#include "collectives/activity.hpp"
#include "collectives/engine.hpp"
#include "data/distributed.hpp"

namespace lockstep {
namespace {

/// `check_deadline` aborts the job. It does not throw, since unwinding would wait for the task.
void await(Communicator& communicator, std::future<void>& task,
           const std::function<void()>& check_deadline) {
  data::on_each_rank(data::Peers::of(communicator), [&](const data::Heartbeat& heartbeat) {
    if (!task.valid()) return std::string();
    while (task.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout) {
      check_deadline();
      heartbeat();
    }
    try {
      task.get();
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      throw Error(error.what());
    }
    return std::string();
  });
}

}  // namespace

std::optional<RankMessage> first_message(Communicator& communicator, std::string_view own) {
  const std::vector<std::string> all = communicator.all_gather_text(own);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  if (first == all.end()) return std::nullopt;
  return RankMessage{static_cast<int>(first - all.begin()), *first,
                     static_cast<int>(std::ssize(all) - std::ranges::count(all, ""))};
}

void on_rank_0(Communicator& communicator, Wait wait, const std::function<void()>& work) {
  std::promise<collectives::Activity> started;
  std::future<collectives::Activity> thread = started.get_future();
  std::optional<collectives::Activity> activity;
  std::future<void> task;
  if (communicator.rank() == 0) {
    task = std::async(std::launch::async, [&] {
      started.set_value(collectives::Activity::of_this_thread());
      work();
    });
    activity = thread.get();
  }
  if (wait == Wait::for_disk) return await_rank_0(communicator, task);
  const collectives::Engine& engine = Communicator::Impl::of(communicator);
  await(communicator, task, [&] {
    if (collectives::is_stall(activity->idle_for(), engine.timeout())) {
      engine.job().abort(collectives::asleep(engine.timeout()));
    }
  });
}

void await_rank_0(Communicator& communicator, std::future<void>& task) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::hours(1);
  await(communicator, task, [&] {
    if (std::chrono::steady_clock::now() < deadline) return;
    communicator.abort(ExitCode::failed,
                       "rank 0 has waited an hour for the run's folder.\nCheck its file system.");
  });
}

}  // namespace lockstep
